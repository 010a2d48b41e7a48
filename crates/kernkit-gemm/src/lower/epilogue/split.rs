//! A cluster that split k adds up through shared memory, in the order of its ranks.
//!
//! Each workgroup lays its fragments over its idle pipeline. The fragments are then dealt round the
//! cluster's waves, which each read every rank's copy of theirs and store the result.

use kgraph::{Op, Type, Value};

use super::{Epilogue, Spot};
use crate::lower::{
    Context,
    accumulators::{Accumulators, FRAGMENT_COLS, half_row, pair},
    fixup::vectors,
    geometry::BLOCK_ROWS,
};

/// Registers that remote loads may fill at once.
const IN_FLIGHT: u32 = 64;

impl<'b> Epilogue<'_, 'b> {
    pub(super) fn reduce_and_store(&self, acc: &Accumulators<'b>, parts: u32) {
        let Context { k, spec, geometry, shared, .. } = self.context;
        let (waves, fragment_bytes) = (geometry.consumers, 16 * spec.target.lanes);
        let across = acc.cols / FRAGMENT_COLS;
        let wave_bytes = geometry.exchange_bytes / waves;
        let own = shared.exchange + k.lane() * 16;

        k.push(Op::Barrier { id: k.value(1).id(), waves });
        for (offset, vars) in vectors(self.context, acc.vars) {
            (own + k.wave() * wave_bytes + offset).store_if(
                true,
                &vars.iter().map(|var| k.value(var)).collect::<Vec<_>>(),
                16,
            );
        }
        k.push(Op::ClusterArrive { release: true });
        k.push(Op::ClusterWait);

        // A wave takes fragments of its counterparts only, so that it needs no other origin.
        let turns: Vec<_> = (0..acc.blocks * across).step_by(parts as usize).collect();
        let batches: Vec<_> =
            turns.chunks((IN_FLIGHT / (4 * parts * acc.products)).max(1) as usize).collect();
        for (index, turns) in batches.iter().enumerate() {
            let load = |&turn: &u32| {
                let fragment = (k.rank() + k.wave()) % parts + turn;
                let (block, col, exists) =
                    (fragment / across, fragment % across, fragment.lt(acc.blocks * across));
                let sums = (0..acc.products).map(|product| {
                    let at = own
                        + k.wave() * wave_bytes
                        + ((block * acc.products + product) * across + col) * fragment_bytes;
                    let copies: Vec<_> = (0..parts)
                        .map(|rank| at.of_rank(rank).load_if(exists, Type::F32, 16))
                        .collect();
                    [0, 1].map(|half| {
                        [0, 1].map(|side| sum(copies.iter().map(|&copy| pair(k, copy, half)[side])))
                    })
                });
                let origin =
                    [acc.origin[0] + block * acc.block_pitch, acc.origin[1] + col * FRAGMENT_COLS];
                (exists, self.lane_base(origin), sums.collect::<Vec<_>>())
            };
            let loaded: Vec<_> = turns.iter().map(load).collect();
            if index + 1 == batches.len() {
                k.push(Op::ClusterArrive { release: false });
            }
            for (exists, base, sums) in loaded {
                k.when(exists, || {
                    for half in 0..BLOCK_ROWS / half_row(1) {
                        let spot = Spot { base, offset: [half_row(half), 0] };
                        let products: Vec<_> =
                            sums.iter().map(|halves| halves[half as usize]).collect();
                        self.store_pair(spot, &self.evaluate(spot, &products, &[]));
                    }
                });
            }
        }
        k.push(Op::ClusterWait);
    }
}

fn sum<'b>(parts: impl Iterator<Item = Value<'b>>) -> Value<'b> {
    parts.reduce(|sum, part| sum + part).expect("a cluster has a rank")
}
