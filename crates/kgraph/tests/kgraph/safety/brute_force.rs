//! Races in random kernels, against a comparison of every thread's accesses with every other's.

use kgraph::{Op, Type};
use proptest::prelude::*;

use super::kernel;

const THREADS: i32 = 64;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Threads below `below` reach `bytes` bytes at a place that these numbers and the trip give.
    Access {
        writes: bool,
        bytes: i32,
        below: i32,
        flip: i32,
        stride: i32,
        start: i32,
        moves: bool,
    },
    WaveBarrier,
    Barrier,
}

fn step() -> impl Strategy<Value = Step> {
    let pick = |values: &'static [i32]| proptest::sample::select(values);
    let place = (pick(&[0, 0, 1, 32]), pick(&[16, 32]), 0..4, any::<bool>());
    let access = (any::<bool>(), pick(&[1, 4, 8]), pick(&[1, 20, 64, 64]), place);
    let access = access.prop_map(|(writes, bytes, below, (flip, stride, start, moves))| {
        Step::Access { writes, bytes, below, flip, stride, start: start * 8, moves }
    });
    prop_oneof![5 => access, 1 => Just(Step::WaveBarrier), 1 => Just(Step::Barrier)]
}

/// The body runs for trips 0 to 5, of which every other moves by 2 KiB where it says so.
fn races(body: &[Step]) -> bool {
    let (mut seen, mut meetings) = (Vec::<(i32, usize, bool, i32, i32)>::new(), 0);
    for (trip, &step) in (0..6).flat_map(|trip| body.iter().map(move |step| (trip, step))) {
        match step {
            Step::Barrier => seen.clear(),
            Step::WaveBarrier => meetings += 1,
            Step::Access { writes, bytes, below, flip, stride, start, moves } => {
                for thread in 0..below {
                    let at =
                        (thread ^ flip) * stride + start + i32::from(moves) * (trip % 2) * 2048;
                    let conflicts =
                        |&(other, met, wrote, from, to): &(i32, usize, bool, i32, i32)| {
                            let ordered =
                                other == thread || other / 32 == thread / 32 && met < meetings;
                            !ordered && (writes || wrote) && from < at + bytes && at < to
                        };
                    if seen.iter().any(conflicts) {
                        return true;
                    }
                    seen.push((thread, meetings, writes, at, at + bytes));
                }
            }
        }
    }
    false
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn races_are_exactly_those_of_brute_force(body in proptest::collection::vec(step(), 1..7)) {
        let graph = kernel(THREADS as u32, 1, |b| {
            let memory = b.shared("memory", 8192, 16);
            for row in 0..8 {
                (memory + row * 1024 + b.thread() * 16).store_if(true, &[b.lane(); 4], 16);
            }
            b.barrier();
            b.for_range(0, b.param("trips", Type::I32, 0..=1 << 20), 1, |trip| {
                for &step in &body {
                    match step {
                        Step::Barrier => b.barrier(),
                        Step::WaveBarrier => _ = b.push(Op::WaveBarrier),
                        Step::Access { writes, bytes, below, flip, stride, start, moves } => {
                            let moved = trip % 2 * (2048 * i32::from(moves));
                            let at = memory + (b.thread() ^ flip) * stride + start + moved;
                            let (guard, bytes) = (b.thread().lt(below), bytes as u32);
                            match writes {
                                true => at.store_if(guard, &vec![trip; bytes.div_ceil(4) as usize], bytes),
                                false => _ = at.load_if(guard, Type::I32, bytes),
                            }
                        }
                    }
                }
            });
        });
        let status = graph.check();
        prop_assert_eq!(!status.satisfied, races(&body), "{}", status);
    }
}
