//! What several test modules need.

use std::num::NonZeroU32;

use ccl_topo::{
    Rank,
    execute::{Executor, Reference},
    network::{Link, Network, Node, Speed},
    program::Program,
    topology::resolve_topology,
};

/// A chunk of 1,000 bytes takes a microsecond.
pub(crate) const UNIT: Speed = Speed { gbytes_per_s: 1.0, latency_us: 0.0 };

pub(crate) fn count(value: u32) -> NonZeroU32 {
    NonZeroU32::new(value).unwrap()
}

pub(crate) fn built_in(name: &str, ranks: u32) -> Network {
    Network::from_topology(&resolve_topology(name).unwrap(), ranks, UNIT).unwrap()
}

/// Two-way cables with their GB/s. Nodes from `ranks` up are switches.
pub(crate) fn cabled(ranks: u32, cables: impl IntoIterator<Item = (u32, u32, f64)>) -> Network {
    let both_ways = cables.into_iter().flat_map(|(a, b, speed)| [(a, b, speed), (b, a, speed)]);
    let link = |(a, b, gbytes_per_s)| Link {
        src: Node(a),
        dst: Node(b),
        speed: Speed { gbytes_per_s, ..UNIT },
    };
    let links: Vec<_> = both_ways.map(link).collect();
    let nodes = links.iter().map(|link| link.src.0 + 1).max().unwrap_or(0);
    Network::new(ranks, (ranks..nodes).map(|node| format!("sw{node}")).collect(), links).unwrap()
}

/// A one-way ring through all nodes, so that it is connected, and random links of random speeds.
pub(crate) fn random_network(random: &mut fastrand::Rng) -> Network {
    let (ranks, switches) = (random.u32(1..9), random.u32(0..3));
    let nodes = ranks + switches;
    let mut ends: Vec<_> = (0..nodes).map(|node| (node, (node + 1) % nodes)).collect();
    ends.extend((0..random.u32(..3 * nodes)).map(|_| (random.u32(..nodes), random.u32(..nodes))));
    let link = |(src, dst)| {
        let speed = Speed {
            gbytes_per_s: f64::from(random.u8(1..5)),
            latency_us: f64::from(random.u8(..3)) / 4.0,
        };
        Link { src: Node(src), dst: Node(dst), speed }
    };
    let names = (0..switches).map(|switch| format!("sw{switch}")).collect();
    Network::new(ranks, names, ends.into_iter().map(link).collect()).unwrap()
}

/// Proves the program in each placement that it claims, and runs it on numbers.
pub(crate) fn prove_and_run(program: &Program) {
    let header = program.header();
    let mut random = fastrand::Rng::with_seed(1);
    let input = |_| (0..2 * header.shape.input_chunks()).map(|_| random.u64(..)).collect();
    let inputs: Vec<Vec<u64>> = Rank::all(header.shape.ranks()).map(input).collect();
    let reference = Reference::new(header.shape.collective(), &inputs, u64::wrapping_add);
    for &placement in &header.placements {
        let executor =
            Executor::new(program, placement).unwrap_or_else(|e| panic!("{header:?}: {e}"));
        let outputs = executor.run(&inputs, u64::wrapping_add).unwrap();
        for (rank, output) in Rank::all(header.shape.ranks()).zip(outputs) {
            assert!(reference.accepts(rank, &output), "{header:?}");
        }
    }
}
