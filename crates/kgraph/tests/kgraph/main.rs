//! kgraph through its public API.

mod budgets;
mod coordinates;
mod inputs;
mod order;
#[cfg(feature = "pictures")]
mod passes;
#[cfg(feature = "pictures")]
mod pictures;
mod safety;
mod structure;
#[cfg(feature = "text")]
mod text;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[cfg(feature = "text")]
fn edge_count(graph: &kgraph::KernelGraph) -> usize {
    graph.control.nodes().flat_map(|(tag, _)| graph.control.outgoing(tag)).count()
}
