//! A cluster that split k adds up through shared memory, in the order of its ranks.
//!
//! Each wave deals its fragments round its counterparts in the cluster. It then adds up the copies of
//! those that it was dealt, and stores the result.

use kgraph::{Op, Place, Type, Value};

use super::{Epilogue, Spot};
use crate::lower::{
    Context,
    accumulators::{Accumulators, FRAGMENT_COLS, half_row, pair},
};

impl<'b> Epilogue<'_, 'b> {
    pub(super) fn reduce_and_store(&self, acc: &Accumulators<'b>, parts: u32) {
        let Context { k, geometry, .. } = self.context;
        let across = acc.cols / FRAGMENT_COLS;
        let fragments = acc.blocks * across;
        for fragment in 0..fragments {
            for product in 0..acc.products {
                let sums =
                    acc.fragment(fragment / across, product, fragment % across * FRAGMENT_COLS);
                let to = self.inbox(parts, fragment / parts * acc.products + product, k.rank());
                let values = k.values(sums);
                to.of_rank((k.wave() + fragment % parts) % parts).store_if(true, &values, 16);
            }
        }
        k.push(Op::ClusterArrive { release: true });
        k.push(Op::ClusterWait);

        for turn in 0..fragments.div_ceil(parts) {
            let fragment =
                (k.rank() + parts * geometry.consumers - k.wave()) % parts + turn * parts;
            k.when(fragment.lt(fragments), || {
                let copies = |product| {
                    (0..parts).map(move |rank| {
                        self.inbox(parts, turn * acc.products + product, k.value(rank)).load_if(
                            true,
                            Type::F32,
                            16,
                        )
                    })
                };
                let copies: Vec<Vec<_>> =
                    (0..acc.products).map(|product| copies(product).collect()).collect();
                let base = self.lane_base([
                    acc.origin[0] + fragment / across * acc.block_pitch,
                    acc.origin[1] + fragment % across * FRAGMENT_COLS,
                ]);
                let results = [0, 1].map(|half| {
                    let total = |copies: &Vec<_>| {
                        [0, 1].map(|side| sum(copies.iter().map(|&copy| pair(k, copy, half)[side])))
                    };
                    let spot = Spot { base, offset: [half_row(half), 0] };
                    (spot, self.evaluate(spot, &copies.iter().map(total).collect::<Vec<_>>(), &[]))
                });
                results.into_iter().for_each(|(spot, words)| self.store_pair(spot, &words));
            });
        }
    }

    /// This lane's place for `sender`'s copy of the `index`-th fragment that its wave is dealt.
    fn inbox(&self, parts: u32, index: u32, sender: Value<'b>) -> Place<'b> {
        let Context { k, spec, geometry, shared, .. } = self.context;
        let wave = k.wave() * (geometry.exchange_bytes / geometry.consumers);
        shared.exchange + wave + ((sender + index * parts) * spec.target.lanes + k.lane()) * 16
    }
}

fn sum<'b>(parts: impl Iterator<Item = Value<'b>>) -> Value<'b> {
    parts.reduce(|sum, part| sum + part).expect("a cluster has a rank")
}
