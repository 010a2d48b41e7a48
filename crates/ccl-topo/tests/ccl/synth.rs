use ccl_topo::{
    Collective::{self, *},
    Error, Rank, Shape,
    network::{Network, Node},
    program::Lowering,
    synth, verify,
};

use crate::support::{built_in, cabled, prove_and_run, random_network};

/// The proved time and the bound, with chunks that take a microsecond on a unit link.
fn times(network: &Network, collective: Collective, chunks: u32) -> (f64, f64) {
    let shape = Shape::per_rank(collective, network.ranks(), chunks).unwrap();
    let found = synth::synthesize(network, shape, 1000).unwrap();
    (verify::timeline(&found.timeline, network).unwrap(), found.lower_bound_us)
}

/// NVIDIA's hybrid cube-mesh of eight V100s, in NVLinks.
fn dgx1() -> Network {
    let double = [(0, 1), (1, 3), (3, 2), (2, 6), (6, 7), (7, 5), (5, 4), (4, 0)];
    let single = [(0, 2), (2, 1), (1, 5), (5, 6), (6, 4), (4, 7), (7, 3), (3, 0)];
    cabled(8, double.map(|(a, b)| (a, b, 2.0)).into_iter().chain(single.map(|(a, b)| (a, b, 1.0))))
}

#[test]
fn any_collective_on_any_network_is_proved_and_respects_the_bound() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..25 {
        let network = random_network(&mut random);
        for collective in Collective::all(Rank(random.u32(..network.ranks()))) {
            let shape = Shape::new(collective, network.ranks(), random.u32(1..5)).unwrap();
            let found = synth::synthesize(&network, shape, random.u64(1..4000)).unwrap();
            let time_us = verify::timeline(&found.timeline, &network).unwrap();
            assert!(time_us >= found.lower_bound_us - 1e-6, "{shape:?} on {network:?}");
            prove_and_run(&Lowering::default().lower(found.timeline.schedule()).unwrap());
        }
    }
}

#[test]
fn regular_networks_reach_the_bound() {
    // Each rank takes in all other ranks' chunks over its links, or a corner does.
    for (name, ranks, chunks, hops) in [
        ("torus:6x6", 36, 1, 9.0),
        ("hypercube", 32, 2, 13.0),
        ("mesh:5x3", 15, 1, 7.0),
        ("ring", 9, 3, 12.0),
    ] {
        for collective in [AllGather, ReduceScatter] {
            assert_eq!(times(&built_in(name, ranks), collective, chunks), (hops, hops), "{name}");
        }
    }
    assert_eq!(times(&dgx1(), AllGather, 6), (7.0, 7.0));
    assert_eq!(times(&cabled(6, (0..6).map(|rank| (rank, 6, 1.0))), AllGather, 2), (10.0, 10.0));
    assert_eq!(times(&cabled(6, (0..6).map(|rank| (rank, 6, 1.0))), AllToAll, 1), (5.0, 5.0));
}

#[test]
fn very_many_chunks_go_in_batches() {
    assert_eq!(times(&built_in("ring", 3), AllGather, 6000), (6000.0, 6000.0));
}

#[test]
fn a_large_fabric_is_as_fast_as_its_ports() {
    let leaves = (0..72).map(|rank| (rank, 72 + rank / 8, 1.0));
    let fabric = cabled(72, leaves.chain((72..81).map(|leaf| (leaf, 81, 1.0))));
    assert_eq!(times(&fabric, AllGather, 1), (71.0, 71.0));
}

#[test]
fn an_all_to_all_is_spread_over_the_shortest_paths() {
    let (time_us, bound_us) = times(&built_in("mesh:6x6", 36), AllToAll, 1);
    assert!(time_us <= 1.15 * bound_us, "{time_us} against {bound_us}");
}

#[test]
fn a_slow_link_is_left_idle_rather_than_waited_for() {
    let network = cabled(3, [(0, 1, 1.0), (1, 2, 1.0), (0, 2, 0.01)]);
    assert_eq!(times(&network, AllGather, 1).0, 2.0);
}

#[test]
fn failed_links_are_avoided_or_named() {
    let line = built_in("ring", 5).without(&[(Node(0), Node(4))]).unwrap();
    assert_eq!(times(&line, AllGather, 1), (4.0, 4.0));
    let split = line.without(&[(Node(2), Node(3))]).unwrap();
    let found = synth::synthesize(&split, Shape::new(AllGather, 5, 1).unwrap(), 1);
    assert_eq!(found.unwrap_err(), Error::Unreachable { src: Rank(0), dst: Rank(3) });
}

#[test]
fn the_same_input_gives_the_same_schedule() {
    let network = built_in("mesh:4x4", 16).without(&[(Node(5), Node(6))]).unwrap();
    let make = || synth::synthesize(&network, Shape::new(AllReduce, 16, 16).unwrap(), 99).unwrap();
    assert_eq!(make().timeline, make().timeline);
}

#[test]
fn dgx1_reaches_both_pareto_points() {
    let network = dgx1();
    let search = |chunks, steps, rounds| {
        synth::in_steps(&network, Shape::new(AllGather, 8, chunks).unwrap(), steps, rounds)
    };
    for (chunks, steps, rounds) in [(2, 2, 3), (6, 3, 7)] {
        let mut found = search(chunks, steps, rounds).unwrap();
        assert_eq!(verify::stepped(&found, &network), Ok(()));
        assert_eq!(found.steps.len(), steps as usize);
        assert_eq!(found.steps.iter().map(|step| step.1).sum::<u32>(), rounds);
        found.steps.iter_mut().for_each(|step| step.1 = 1);
        assert!(verify::stepped(&found, &network).is_err());
    }
    assert!(search(1, 1, 9).unwrap_err().to_string().contains("more hops away"));
    assert!(search(6, 3, 6).unwrap_err().to_string().contains("cannot bring"));
}
