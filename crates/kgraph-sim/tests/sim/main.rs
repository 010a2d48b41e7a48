//! Each rule is tested by a small kernel that keeps it, and by the same kernel breaking it.

mod arithmetic;
mod asynchrony;
mod atomics;
mod axes;
mod clusters;
mod control;
mod integer_products;
mod kernels;
mod launches;
mod memory;
mod mfma;
mod mutation;
mod oracle;
mod phases;
mod products;
mod races;
mod wide_waves;

use kgraph::{Builder, KernelGraph, Place, Target, signature::Usage};
use kgraph_sim::{Fault, FaultKind, Global, Options, explore};

/// The size of each global buffer that [`run`] provides.
const BYTES: usize = 4096;

/// A kernel for Hopper of one cluster.
fn kernel(ranks: u32, waves: u32, body: impl FnOnce(&Builder)) -> KernelGraph {
    let builder = Builder::clustered("test", Target::SM_90A, 32 * waves, ranks);
    builder.set_workgroups(ranks);
    body(&builder);
    builder.finish()
}

fn output(builder: &Builder) -> Place<'_> {
    builder.global("out", Usage::Output, 16)
}

/// Runs `graph` on zeroed buffers under four seeds, and returns the words of the first buffer.
fn run(graph: &KernelGraph, options: &Options) -> Result<Vec<i32>, Fault> {
    let buffers = graph.signature.buffers.values().iter();
    let mut memory = vec![vec![0; BYTES]; buffers.filter(|b| b.shared().is_none()).count()];
    let mut globals: Vec<_> = memory.iter_mut().map(|bytes| Global::Writable(bytes)).collect();
    explore(graph, &[], &mut globals, options, 4)?;
    let words = memory.first().map_or(&[][..], |bytes| bytes.as_chunks().0);
    Ok(words.iter().map(|&word| i32::from_le_bytes(word)).collect())
}

#[track_caller]
fn passes(graph: &KernelGraph) -> Vec<i32> {
    run(graph, &Options::default()).unwrap_or_else(|fault| panic!("{fault}"))
}

/// Every seed must find a fault, of one of `kinds`. Returns one of the first kind.
#[track_caller]
fn fails(graph: &KernelGraph, kinds: &[FaultKind]) -> Fault {
    let fault = |seed| run(graph, &Options { seed, ..Options::default() }).expect_err("no fault");
    let faults: Vec<_> = (0..16).map(fault).collect();
    faults.iter().for_each(|fault| assert!(kinds.contains(&fault.kind), "{fault}"));
    faults.into_iter().find(|fault| fault.kind == kinds[0]).expect("the first kind never comes")
}

/// The kernel passes when `body` is told to be right, and otherwise [`fails`].
#[track_caller]
fn needs(kinds: &[FaultKind], ranks: u32, waves: u32, body: impl Fn(&Builder, bool)) -> Fault {
    passes(&kernel(ranks, waves, |builder| body(builder, true)));
    fails(&kernel(ranks, waves, |builder| body(builder, false)), kinds)
}

/// The operations that a fault names.
fn ops(fault: &Fault) -> Vec<&str> {
    fault.sites.iter().map(|site| site.op.as_str()).collect()
}
