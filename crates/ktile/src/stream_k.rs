//! Stream-K's reduction of partial sums. No wave ever waits for another workgroup.
//!
//! Each contributor to a tile stores its sums in scratch memory and counts itself in. Whoever comes
//! last adds them up, always in the workers' order, and clears the counter. The first contributor
//! usually ends last, so it looks at the counter before it stores anything.

use kgraph::{Op, Place, Target, Type, Value, expr::Vars};

use crate::{Registers, Schedule, Work};

/// Registers that loads of partial sums may fill at once.
const IN_FLIGHT: u32 = 64;

/// The global buffers of a Stream-K launch, at multiples of 16 bytes.
#[derive(Clone, Copy)]
pub struct StreamKScratch<'k> {
    /// The partial sums: `Usage::Scratch`.
    pub partials: Place<'k>,
    /// The counters: `Usage::ZeroedScratch`.
    pub counters: Place<'k>,
}

impl StreamKScratch<'_> {
    /// The sizes of both, for a launch of so many consumer waves with so many sums in each thread.
    pub fn bytes(target: &Target, waves: u64, sums: u32) -> [u64; 2] {
        [u64::from(sums) * 8 * u64::from(target.lanes), 4].map(|each| waves.saturating_mul(each))
    }
}

struct Reduction<'k> {
    schedule: Schedule<'k>,
    scratch: StreamKScratch<'k>,
    /// The sums in fours, each with its offset when a wave stores them side by side.
    vectors: Vec<(u32, Vars)>,
}

impl<'k> Schedule<'k> {
    /// Joins this work's sums with those of the tile's other workers. Returns whether this wave now
    /// holds its share of the finished tile, and so must store it.
    pub fn reduce(
        self,
        work: Work<'k>,
        sums: &[Registers<'k>],
        scratch: StreamKScratch<'k>,
    ) -> Value<'k> {
        let k = self.k;
        let fours = sums
            .iter()
            .flat_map(|sums| (0..sums.vars.len / 4).map(|index| sums.vars.slice(4 * index, 4)));
        k.require(sums.iter().all(|sums| sums.vars.len % 4 == 0), || {
            "Stream-K reduces a product's sums".into()
        });
        let vectors = (0..).step_by(16 * k.target().lanes as usize).zip(fours).collect();
        let reduction = Reduction { schedule: self, scratch, vectors };
        let is_finished =
            k.var("is_finished", (work.end_block - work.first_block).equals(self.k_blocks()));
        k.when(!k.value(is_finished), || {
            let [first, last] =
                self.contributors(work.tile).map(|worker| k.keep("contributor", worker));
            let (is_first, is_leader) = (work.first_block.equals(0), k.lane().equals(0));
            let counter = scratch.counters + reduction.wave_index(first) * 4;
            let seen = k.vars("seen", Type::I32, 1);
            let all_others_came = || {
                let count = k.shuffle(seen.first, 0);
                k.push(Op::WaveBarrier);
                k.set(is_finished, count.equals(last - first));
            };
            let load = |dest: Vars, from: Place<'k>, guard: Value<'k>, acquire| {
                k.push(Op::Load {
                    dest,
                    from: from.address(),
                    bytes: 4 * dest.len,
                    guard: guard.id(),
                    acquire,
                });
            };
            load(seen, counter, is_first & is_leader, true);
            all_others_came();
            k.when(!k.value(is_finished), || {
                let own = reduction.partials(self.worker, is_first);
                for &(offset, vars) in &reduction.vectors {
                    (own + offset).store_if(true, &k.values(vars), 16);
                }
                k.push(Op::WaveBarrier);
                k.when(is_leader, || {
                    k.push(Op::AtomicAdd {
                        dest: seen.first,
                        at: counter.address(),
                        value: k.value(1).id(),
                    });
                });
                all_others_came();
                k.when(k.value(is_finished) & !is_first, || {
                    let from = reduction.partials(first, k.value(true));
                    for &(offset, dest) in &reduction.vectors {
                        load(dest, from + offset, k.value(true), false);
                    }
                });
            });
            k.when(k.value(is_finished), || {
                counter.store_if(is_leader, &[k.value(0)], 4);
                reduction.add(first + 1, last);
            });
        });
        k.value(is_finished)
    }
}

impl<'k> Reduction<'k> {
    /// Adds the sums of the workers from `first` to `last`, several at a time if they are small.
    fn add(&self, first: Value<'k>, last: Value<'k>) {
        let (k, together) =
            (self.schedule.k, (IN_FLIGHT / 4 / self.vectors.len().max(1) as u32).max(1));
        k.for_range(first, last + 1, together, |worker| {
            for vectors in self.vectors.chunks(IN_FLIGHT as usize / 8) {
                let mut loaded = Vec::new();
                for ahead in 0..together {
                    let from = self.partials(worker + ahead, k.value(false));
                    let exists = if ahead == 0 { k.value(true) } else { (worker + ahead).le(last) };
                    loaded.extend(vectors.iter().map(|&(offset, sums)| {
                        (sums, (from + offset).load_if(exists, k.value(sums.first).ty(), 16))
                    }));
                }
                for (sums, parts) in loaded {
                    sums.iter()
                        .zip(parts.iter())
                        .for_each(|(sum, part)| k.set(sum, k.value(sum) + part));
                }
            }
        });
    }

    /// This wave's counterpart in `worker`, counted over the launch.
    fn wave_index(&self, worker: Value<'k>) -> Value<'k> {
        let k = self.schedule.k;
        (worker * k.workgroup.cluster + k.rank()) * k.workgroup.consumers + k.wave()
    }

    /// This lane's place for a worker's sums: it has one for the tile that it joins and one for the tile that it starts.
    fn partials(&self, worker: Value<'k>, starts_tile: Value<'k>) -> Place<'k> {
        let k = self.schedule.k;
        let wave_bytes = self.vectors.len() as u32 * 16 * k.target().lanes;
        let index = self.wave_index(worker) * 2 + starts_tile.cast(Type::I32);
        self.scratch.partials + (index.wide() * wave_bytes + k.lane() * 16)
    }
}
