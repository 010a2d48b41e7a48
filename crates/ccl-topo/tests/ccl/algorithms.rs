//! Generators, lowering and execution.

use ccl_topo::{
    Collective::{self, *},
    Error, Rank,
    execute::{Executor, Reference},
    generate::Algorithm,
    program::{Lowering, Op, Placement, Program, Protocol, Runtime},
    verify,
};

use crate::support::{count, prove_and_run};

fn lowered(algorithm: Algorithm, collective: Collective, ranks: u32) -> Result<Program, Error> {
    Lowering::default().lower(&algorithm.generate(collective, ranks, 1)?)
}

#[test]
fn every_algorithm_gives_every_collective_for_any_world() {
    let mut random = fastrand::Rng::with_seed(0);
    for ranks in (1..=9).chain([13, 16]) {
        for collective in Collective::all(Rank(ranks / 2)) {
            for algorithm in Algorithm::all(count(3)) {
                let schedule = algorithm.generate(collective, ranks, random.u32(1..4)).unwrap();
                assert_eq!(verify::schedule(&schedule), Ok(()), "{algorithm} {collective} {ranks}");
                let in_place = random.bool() && collective != AllToAll;
                let lowering = Lowering {
                    protocol: if random.bool() { Protocol::Simple } else { Protocol::Ll },
                    placement: if in_place { Placement::InPlace } else { Placement::OutOfPlace },
                    instances: count(random.u32(1..3)),
                    runtime: Some(Runtime::Msccl),
                };
                prove_and_run(&lowering.lower(&schedule).unwrap());
            }
        }
    }
}

#[test]
fn the_reference_follows_the_definitions() {
    let inputs = [vec![1, 2], vec![10, 20]];
    for (collective, expected) in [
        (AllReduce, Some(&[11, 22][..])),
        (AllGather, Some(&[1, 2, 10, 20])),
        (ReduceScatter, Some(&[22])),
        (Broadcast(Rank(0)), Some(&[1, 2])),
        (Reduce(Rank(0)), None),
        (AllToAll, Some(&[2, 20])),
    ] {
        let reference = Reference::new(collective, &inputs, |a, b| a + b);
        assert_eq!(reference.output(Rank(1)).as_deref(), expected, "{collective}");
    }
}

#[test]
fn a_ring_is_fused_as_nccl_runs_it() {
    let program = lowered(Algorithm::Ring, AllReduce, 4).unwrap();
    let [block] = &program.ranks()[2].blocks[..] else { panic!("one block") };
    let ops: Vec<_> = block.steps.iter().map(|step| step.op.name()).collect();
    assert_eq!(ops, ["s", "rrs", "rrs", "rrcs", "rcs", "rcs", "r"]);
    assert_eq!(program.ranks()[2].buffer_chunks, [4, 4, 0]);
}

#[test]
fn halving_doubling_sends_a_logarithmic_number_of_messages() {
    let schedule = Algorithm::HalvingDoubling.generate(AllReduce, 32, 1).unwrap();
    assert_eq!((schedule.transfers().len(), schedule.moves()), (32 * 2 * 5, 32 * 2 * 31));
}

#[test]
fn a_hierarchy_crosses_to_each_host_once() {
    let schedule = Algorithm::Hierarchical(count(4)).generate(AllGather, 12, 1).unwrap();
    let crossings = schedule.transfers().iter().filter(|t| t.src.0 / 4 != t.dst.0 / 4);
    assert_eq!(crossings.map(|transfer| transfer.count).sum::<u32>(), 12 * 2);
}

#[test]
fn large_worlds_are_fitted_into_rccl() {
    for algorithm in [Algorithm::Ring, Algorithm::AllPairs, Algorithm::HalvingDoubling] {
        let program = lowered(algorithm, AllReduce, 64).unwrap();
        assert_eq!(Runtime::Rccl.check(&program), Ok(()));
        prove_and_run(&program);
    }
}

#[test]
fn what_cannot_fit_is_refused_with_the_limit() {
    assert_eq!(
        lowered(Algorithm::AllPairs, AllReduce, 70).unwrap_err().to_string(),
        "rccl allows 64 blocks on a rank, but rank 0 needs 69"
    );
    let huge = Algorithm::Ring.generate(AllGather, 1 << 13, 1);
    assert!(matches!(huge, Err(Error::TooLarge { .. })));
}

#[test]
fn an_input_apart_from_the_output_is_left_alone() {
    let program = lowered(Algorithm::HalvingDoubling, ReduceScatter, 6).unwrap();
    assert!(!verify::program(&program, Placement::OutOfPlace).overwrites_input);
    let steps = program.ranks().iter().flat_map(|rank| &rank.blocks).flat_map(|b| &b.steps);
    assert!(steps.clone().any(|step| step.op == Op::RecvReduceCopy));
}

#[test]
fn inputs_that_do_not_fit_are_errors() {
    let program = lowered(Algorithm::Ring, AllReduce, 2).unwrap();
    let run = |inputs: &[&[i32]]| {
        let executor = Executor::new(&program, Placement::InPlace).unwrap();
        executor.run(inputs, i32::max).map_err(|error| error.to_string())
    };
    assert_eq!(run(&[&[1, 5], &[3, 2]]), Ok(vec![vec![3, 5]; 2]));
    assert_eq!(run(&[&[], &[]]), Ok(vec![vec![]; 2]));
    assert_eq!(
        run(&[&[1], &[3]]).unwrap_err(),
        "rank 0 brings 1 elements, but they must divide into 2 chunks"
    );
    assert_eq!(run(&[&[1, 2], &[]]).unwrap_err(), "rank 1 brings 0 elements, but rank 0 brings 2");
    assert!(run(&[]).is_err());
}
