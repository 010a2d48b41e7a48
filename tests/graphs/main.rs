//! Kernel graphs that are built with kgraph and run on the simulator.

mod async_stores;
mod layouts;
mod passes;
mod random;
mod readme;
mod tutorial;
mod verdicts;

use kgraph::{KernelGraph, expr::Scalar};
use kgraph_sim::{Global, Options, explore};

/// The `len` words that a kernel writes to its second buffer, with `input` as its first.
#[track_caller]
fn run(graph: &KernelGraph, arguments: &[i32], input: &[u32], len: usize) -> Vec<u32> {
    let arguments: Vec<_> = arguments.iter().copied().map(Scalar::I32).collect();
    let input: Vec<_> = input.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut output = vec![0; len * 4];
    let globals = &mut [Global::ReadOnly(&input), Global::Writable(&mut output)];
    if let Err(fault) = explore(graph, &arguments, globals, &Options::default(), 2) {
        panic!("{fault}\n{graph}");
    }
    output.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}
