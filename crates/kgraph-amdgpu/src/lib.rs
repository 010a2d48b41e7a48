//! Prints any kernel graph as LLVM IR for AMD's GPUs. LLVM then allocates the registers, and places
//! the wait counts and the no-ops that hazards need.
//!
//! ```
//! use kgraph::{Builder, Target, signature::Usage};
//!
//! let k = Builder::new("iota", Target::GFX942, 128);
//! let out = k.global("out", Usage::Output, 4);
//! (out + k.thread() * 4).store(k.thread());
//! let module = kgraph_amdgpu::print(&k.finish())?;
//! assert!(module.text.contains("define amdgpu_kernel void @kk_iota(ptr addrspace(1)"));
//! # Ok::<(), kgraph_amdgpu::Error>(())
//! ```

mod address;
mod control;
mod expr;
mod float;
mod ir;
mod matrix;
mod memory;
mod module;
mod printer;
mod sync;
mod uniformity;

pub use kgraph::launch::Module;
use kgraph::{KernelGraph, ScheduleError, Target, Violation, constraint::well_formed};

/// Why a graph has no IR.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The control graph is malformed.
    #[error(transparent)]
    Schedule(#[from] ScheduleError),
    /// The target is not one of AMD's, or claims more than that card has.
    #[error("`{0}` is neither gfx942 nor gfx950 as they are built in")]
    Target(&'static str),
    /// The graph is ill-typed or uses what its target lacks, as [`KernelGraph::check`] also reports.
    #[error("{0}")]
    Malformed(Violation),
    /// The graph nests more deeply than [`MAX_NESTING`].
    #[error("regions nest more than {MAX_NESTING} deep")]
    Nesting,
}

/// How deeply loops, branches and scopes may nest.
pub const MAX_NESTING: usize = 512;

/// Prints a graph that has passed [`KernelGraph::check`].
///
/// The IR needs no optimisation before `llc`. The entry's arguments are the graph's global buffers, then
/// its scalars. Its shared memory is static.
pub fn print(graph: &KernelGraph) -> Result<Module, Error> {
    if !Target::AMD.iter().any(|card| can_run(card, &graph.target)) {
        return Err(Error::Target(graph.target.name));
    }
    let schedule = graph.control.schedule()?;
    if let Some(violation) = well_formed(graph).violations.into_iter().next() {
        return Err(Error::Malformed(violation));
    }
    if control::depth(&schedule) > MAX_NESTING {
        return Err(Error::Nesting);
    }
    let mut printer = printer::Printer::new(graph, &schedule);
    printer.node(schedule.root());
    Ok(printer.finish())
}

fn can_run(card: &Target, target: &Target) -> bool {
    let fixed = |it: &Target| (it.name, it.lanes, it.barriers, it.max_cluster);
    fixed(card) == fixed(target)
        && target.shared_bytes <= card.shared_bytes
        && target.max_threads <= card.max_threads
        && target.features.iter().all(|&feature| card.has(feature))
        && target.matrix_instructions.iter().all(|row| card.matrix_instructions.contains(row))
}
