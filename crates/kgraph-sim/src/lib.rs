//! Runs any kernel graph on the CPU and checks every access.
//!
//! Races are found by what orders two accesses and not by which came first in one run, so a missing
//! barrier, wait or fence is reported under every seed.
//!
//! ```
//! use kgraph::{Builder, Target, signature::Usage};
//! use kgraph_sim::{FaultKind, Global, Options, simulate};
//!
//! let builder = Builder::new("count", Target::SM_80, 64);
//! let out = builder.global("out", Usage::Output, 4);
//! (out + builder.thread() * 4).store(builder.thread());
//! let graph = builder.finish();
//!
//! let mut bytes = [0; 256];
//! let report = simulate(&graph, &[], &mut [Global::Writable(&mut bytes)], &Options::default())?;
//! assert!(report.written[0].contains(0..256));
//! assert_eq!(bytes[63 * 4], 63);
//!
//! let short = &mut [Global::Writable(&mut bytes[..252])];
//! let fault = simulate(&graph, &[], short, &Options::default()).unwrap_err();
//! assert_eq!(fault.kind, FaultKind::OutOfBounds);
//! # Ok::<(), kgraph_sim::Fault>(())
//! ```

mod cluster;
mod fault;
mod globals;
mod lanes;
mod machine;
mod mfma;
mod order;
mod product;
mod program;
mod registers;
mod report;
mod turn;

pub use fault::{Fault, FaultKind, Site, WaveId};
pub use globals::Global;
use kgraph::{KernelGraph, expr::Scalar, signature::Usage};
pub use report::{Report, Written};

use crate::program::Program;

/// What runs, and in which interleaving.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// Chooses the interleaving of the waves, and the elected lane.
    pub seed: u64,
    /// The clusters that run, in the order in which they start; `None` for all. Cluster `c` holds the
    /// workgroups from `c * signature.cluster`.
    pub clusters: Option<Vec<u32>>,
    /// How many clusters run at once. The next starts when one has ended.
    pub resident: u32,
    /// The work that a cluster may do without writing a new global byte before its loop counts as
    /// endless, besides 8 units for each byte of global memory. A unit is about one lane's access.
    pub patience: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { seed: 0, clusters: None, resident: 4, patience: 1 << 26 }
    }
}

/// Runs one launch. `arguments` are in the order of the parameters, and `globals` in that of the
/// global buffers.
pub fn simulate(
    graph: &KernelGraph,
    arguments: &[Scalar],
    globals: &mut [Global<'_>],
    options: &Options,
) -> Result<Report, Fault> {
    machine::run(&Program::new(graph, arguments)?, globals, options)
}

/// Runs the launch under `runs` seeds, at least one, counting from that of `options`. Every run must
/// write the same values to the same bytes of each [`Usage::Output`] and [`Usage::InPlace`] buffer.
/// The latter starts each run as it was given.
pub fn explore(
    graph: &KernelGraph,
    arguments: &[Scalar],
    globals: &mut [Global<'_>],
    options: &Options,
    runs: u32,
) -> Result<Report, Fault> {
    let program = Program::new(graph, arguments)?;
    let given: Vec<_> = (program.globals().zip(&*globals))
        .map(|((_, usage), global)| {
            (usage == Usage::InPlace && runs > 1).then(|| global.bytes().to_vec())
        })
        .collect();
    let first = machine::run(&program, globals, options)?;
    let expected: Vec<_> = (program.globals().zip(&*globals).zip(&first.written))
        .map(|(((_, usage), global), written)| {
            (matches!(usage, Usage::Output | Usage::InPlace) && runs > 1)
                .then(|| written.gather(global.bytes()))
        })
        .collect();
    let mut report = first.clone();
    for run in 1..runs {
        for (index, (_, usage)) in program.globals().enumerate() {
            match (&mut globals[index], &given[index]) {
                (Global::Writable(bytes), Some(given)) => bytes.copy_from_slice(given),
                // A sample of the clusters need not have left it zero.
                (Global::Writable(bytes), _) if usage == Usage::ZeroedScratch => {
                    report.written[index].ranges().for_each(|range| bytes[range].fill(0));
                }
                _ => {}
            }
        }
        let seed = options.seed.wrapping_add(run.into());
        report = machine::run(&program, globals, &Options { seed, ..options.clone() })?;
        for (index, (name, _)) in program.globals().enumerate() {
            let written = &report.written[index];
            let differs = |expected: &Vec<u8>| {
                *written != first.written[index]
                    || written.gather(globals[index].bytes()) != *expected
            };
            if expected[index].as_ref().is_some_and(differs) {
                let cause = format!("`{name}` differs between seeds {} and {seed}", options.seed);
                return Err(Fault::new(FaultKind::Nondeterministic, cause));
            }
        }
    }
    Ok(report)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/simulator.md")]
struct Manual;
