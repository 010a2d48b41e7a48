//! Random kernels against a brute-force model, in which each thread has the set of accesses that it
//! knows to be over.

use std::ops::Range;

use fastrand::Rng;
use kgraph::{
    Builder, DataType, Op, Type,
    op::{Fence, Queue, Swizzle},
    signature::Usage,
};
use kgraph_sim::{FaultKind, Options};

use crate::{
    kernel,
    kernels::{arrive, drain, map, tile, wait},
    output, run,
};

const WAVES: usize = 3;
/// Lanes 0 to 2 act alone. The other lanes always act together, so the model has one thread for them.
const LANES: usize = 4;
const STEPS: usize = 30;

/// A bit for each access.
type Accesses = u128;

#[derive(Clone, Copy, Default)]
struct Thread {
    over: Accesses,
    fenced: Accesses,
    /// Its unfinished copies to, and tiles from, shared memory.
    started: [Accesses; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Load,
    Store,
    LoadMatrix,
    Copy,
    TensorStore,
}

#[derive(Clone, Default)]
struct Model {
    threads: [Thread; WAVES * LANES],
    /// The bytes of each access, and whether it writes.
    accesses: Vec<(Range<u32>, bool)>,
}

impl Model {
    /// Returns whether the access follows all that it conflicts with.
    fn access(&mut self, thread: usize, kind: Kind, bytes: Range<u32>) -> bool {
        let (me, writes) = (&mut self.threads[thread], matches!(kind, Kind::Store | Kind::Copy));
        let known = if kind == Kind::TensorStore { me.fenced } else { me.over };
        let is_safe = self.accesses.iter().enumerate().all(|(index, (other, wrote))| {
            let overlaps = other.start < bytes.end && bytes.start < other.end;
            !(overlaps && (writes || *wrote)) || known >> index & 1 == 1
        });
        *match kind {
            Kind::Copy => &mut me.started[0],
            Kind::TensorStore => &mut me.started[1],
            _ => &mut me.over,
        } |= 1 << self.accesses.len();
        self.accesses.push((bytes, writes));
        is_safe
    }

    fn tell(&mut self, from: &[usize], to: &[usize]) {
        let before = self.threads;
        for (&from, &to) in from.iter().flat_map(|from| to.iter().map(move |to| (from, to))) {
            self.threads[to].over |= before[from].over;
            self.threads[to].fenced |= before[from].fenced;
        }
    }
}

/// Some lanes of one wave: a bit for each of the model's.
#[derive(Clone, Copy)]
struct Party(usize, u32);

impl Party {
    fn threads(self) -> Vec<usize> {
        (0..LANES).filter(|lane| self.1 >> lane & 1 == 1).map(|l| self.0 * LANES + l).collect()
    }

    fn mask(self) -> i32 {
        (self.1 as i32) << 28 >> 28
    }

    fn runs(self, b: &Builder, body: impl FnOnce()) {
        let is_in = (b.value(self.mask()) >> b.lane() & 1).differs(0);
        b.role(self.0 as u32..self.0 as u32 + 1, None, || b.when(is_in, body));
    }
}

/// Writes a kernel whose accesses are all ordered, but for one if `racy`. Returns whether it races.
fn generate(b: &Builder, random: &mut Rng, racy: bool) -> bool {
    let out = map(b, output(b), DataType::U8, [16, 256], [16, 1], Swizzle::None);
    let (input, data) = (b.global("in", Usage::Input, 16), b.shared("data", 384, 128));
    let barriers = b.shared("barriers", 8 * STEPS as u32, 8);
    let mut party = || Party(random.usize(..WAVES), [random.u32(1..16), 15][random.usize(..2)]);
    let parties = [(); STEPS].map(|()| [party(), party()]);
    (data + b.thread() * 4).store(0);
    b.push(Op::Fence(Fence::AsyncProxy));
    Party(0, 1).runs(b, || {
        for (step, [sender, _]) in (0..).zip(parties) {
            let (barrier, arrivals) = ((barriers + 8 * step).address(), sender.mask().count_ones());
            b.push(Op::PhaseInit { barrier, arrivals });
        }
    });
    b.barrier();

    let (mut model, mut races) = (Model::default(), false);
    for (step, [some, others]) in (0..).zip(parties) {
        let (wave, threads) = (Party(some.0, 15), some.threads());
        match random.u8(..12) {
            0 => {
                wave.runs(b, || _ = b.push(Op::WaveBarrier));
                model.tell(&wave.threads(), &wave.threads());
            }
            1 => {
                let first = some.0 as u32 % 2;
                let barrier = Op::Barrier { id: b.value(1 + first).id(), waves: 2 };
                b.role(first..first + 2, None, || _ = b.push(barrier));
                let both: Vec<_> = (first as usize * LANES..).take(2 * LANES).collect();
                model.tell(&both, &both);
            }
            2..5 => {
                some.runs(b, || _ = b.push(arrive(barriers + 8 * step, None)));
                others.runs(b, || _ = b.push(wait(barriers + 8 * step, b.value(0))));
                model.tell(&threads, &others.threads());
            }
            5 => {
                some.runs(b, || _ = b.push(Op::Fence(Fence::AsyncProxy)));
                threads.iter().for_each(|&t| model.threads[t].fenced = model.threads[t].over);
            }
            6 | 7 => {
                let queue = random.usize(..2);
                some.runs(b, || drain(b, [Queue::Copy, Queue::TensorStore][queue], 0));
                threads
                    .iter()
                    .for_each(|&t| model.threads[t].over |= model.threads[t].started[queue]);
            }
            _ => {
                use Kind::*;
                let kind = [Load, Store, Store, LoadMatrix, Copy, TensorStore][random.usize(..6)];
                let len = if matches!(kind, Load | Store) { 1 << random.u32(..5) } else { 16 };
                let start = random.u32(..16 / len) * len + 128 * random.u32(..2);
                let party =
                    if kind == LoadMatrix { wave } else { Party(some.0, 1 << random.u32(..3)) };
                let mut after = model.clone();
                let threads = party.threads().into_iter();
                let wrong = threads.filter(|&t| !after.access(t, kind, start..start + len)).count();
                if wrong > 0 && (races || !racy || step < STEPS as i32 / 2) {
                    continue;
                }
                (model, races) = (after, races || wrong > 0);
                let place = data + start;
                let (at, zeros) = (place.address(), [b.value(0); 4]);
                party.runs(b, || match kind {
                    Load => _ = place.load_if(true, Type::I32, len),
                    Store => place.store_if(true, &zeros[..len.div_ceil(4) as usize], len),
                    LoadMatrix => {
                        let dest = b.vars("fragment", Type::I32, 1);
                        b.push(Op::LoadMatrix { dest, from: at, transpose: false });
                    }
                    Copy => {
                        let source_bytes = b.value(16).id();
                        b.push(Op::CopyAsync { to: at, from: input.address(), source_bytes });
                    }
                    TensorStore => {
                        b.push(Op::TensorStore {
                            to: tile(out, [zeros[0], b.value(step)]),
                            from: at,
                        });
                    }
                });
            }
        }
    }
    [Queue::Copy, Queue::TensorStore].into_iter().for_each(|queue| drain(b, queue, 0));
    races
}

#[test]
fn a_random_kernel_faults_exactly_if_brute_force_finds_a_race() {
    let mut counts = [0; 2];
    for seed in 0..1500 {
        let (random, mut races) = (&mut Rng::with_seed(seed), false);
        let graph = kernel(1, WAVES as u32, |b| races = generate(b, random, seed % 2 == 1));
        match run(&graph, &Options { seed, ..Options::default() }) {
            Ok(_) => assert!(!races, "seed {seed} has a race"),
            Err(fault) => {
                let is_race = matches!(fault.kind, FaultKind::Race | FaultKind::MissingFence);
                assert!(races && is_race, "seed {seed}: {fault}");
            }
        }
        counts[usize::from(races)] += 1;
    }
    assert!(counts.iter().all(|&count| count > 400), "{counts:?}");
}
