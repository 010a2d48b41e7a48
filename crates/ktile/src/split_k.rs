//! Split-K's reduction: a cluster adds up through distributed shared memory, in the order of its ranks.
//!
//! Each wave deals its fragments round its counterparts in the cluster. It then adds up the copies of
//! those that it was dealt, and stores the result.

use kgraph::{Op, Place, Target, Value};

use crate::{Distribution, Footprint, Kernel, Lifetime, Tile};

/// The sums that a lane has of one fragment.
const FRAGMENT_VALUES: u32 = 4;

/// The shared memory in which a cluster's partial sums arrive.
pub struct SplitK<'k> {
    distribution: Distribution<'k>,
    /// This wave's part.
    place: Place<'k>,
    tiles: u32,
}

impl<'k> Distribution<'k> {
    /// Declares it for so many tiles of sums, before [`Kernel::specialize`]. The consumers use it once.
    #[track_caller]
    pub fn split_k(&self, tiles: u32) -> SplitK<'k> {
        let (k, sums) = (self.0.k, self.0.order.len() as u32);
        let (parts, waves) = (k.workgroup.cluster, k.workgroup.consumers);
        k.require(self.0.blocks.is_some(), || "split-K reduces a product's sums".into());
        k.has_split_k.set(true);
        let bytes = SplitK::wave_bytes(&k.target(), parts, sums, tiles);
        let place = k.allocate("partial sums", bytes.saturating_mul(waves), 16, Lifetime::Kernel);
        SplitK { distribution: self.clone(), place: place + k.wave() * bytes, tiles }
    }
}

impl Footprint<'_> {
    /// With the buffer of [`Distribution::split_k`], for tiles of so many sums in each thread.
    pub fn split_k(self, sums: u32, tiles: u32) -> Self {
        let bytes = SplitK::wave_bytes(self.target, self.workgroup.cluster, sums, tiles);
        self.allocate(bytes.saturating_mul(self.workgroup.consumers), Lifetime::Kernel)
    }
}

impl<'k> SplitK<'k> {
    /// What each consumer wave needs, in a cluster of `parts`, for tiles of so many sums in each thread.
    fn wave_bytes(target: &Target, parts: u32, sums: u32, tiles: u32) -> u32 {
        let fragments = (sums / FRAGMENT_VALUES).div_ceil(parts.max(1));
        [parts, tiles, 4 * FRAGMENT_VALUES, target.lanes]
            .into_iter()
            .fold(fragments, u32::saturating_mul)
    }

    /// Adds up each of `sums` over the cluster. `finish` gets the totals a part at a time, to store them.
    #[track_caller]
    pub fn reduce(&self, sums: &[Tile<'k>], finish: impl Fn(&Distribution<'k>, &[Tile<'k>])) {
        let (spread, k) = (&self.distribution, self.distribution.0.k);
        let (parts, target) = (k.workgroup.cluster, k.target());
        let Some(blocks) = spread.0.blocks else { return };
        if !k.require(sums.len() == self.tiles as usize, || {
            format!("split-K was declared for {} tiles", self.tiles)
        }) {
            return;
        }
        let types: Vec<_> = sums.iter().map(Tile::ty).collect();
        let sums: Vec<_> = sums.iter().map(|sums| spread.in_register_order(sums)).collect();
        let (across, fragments) = (
            spread.wave_columns() / target.wave_tile()[1],
            spread.0.order.len() as u32 / FRAGMENT_VALUES,
        );
        for fragment in 0..fragments {
            for (tile, sums) in (0..).zip(&sums) {
                let values =
                    &sums[(fragment * FRAGMENT_VALUES) as usize..][..FRAGMENT_VALUES as usize];
                let to = self.copy(fragment / parts * self.tiles + tile, k.rank());
                to.of_rank((k.wave() + fragment % parts) % parts).store_if(true, values, 16);
            }
        }
        k.sync_cluster(true);

        let first = spread.part([0..target.wave_tile()[0], 0..target.wave_tile()[1]]);
        for turn in 0..fragments.div_ceil(parts) {
            let fragment =
                (k.rank() + parts * k.workgroup.consumers - k.wave()) % parts + turn * parts;
            k.when(fragment.lt(fragments), || {
                let part = first.moved([
                    fragment / across * blocks.pitch,
                    fragment % across * target.wave_tile()[1],
                ]);
                let total = |tile: u32| {
                    let copy = |rank| {
                        let from = self.copy(turn * self.tiles + tile, k.value(rank));
                        part.of_registers(&k.values(from.load_if(true, types[tile as usize], 16)))
                    };
                    (1..parts).fold(copy(0), |sum, rank| sum + copy(rank))
                };
                finish(&part, &(0..self.tiles).map(total).collect::<Vec<_>>());
            });
        }
    }

    /// This lane's place for `sender`'s copy of the `index`-th fragment that its wave is dealt.
    fn copy(&self, index: u32, sender: Value<'k>) -> Place<'k> {
        let k = self.distribution.0.k;
        self.place + ((sender + index * k.workgroup.cluster) * k.target().lanes + k.lane()) * 16
    }
}

impl Kernel {
    /// A barrier of all the cluster's waves. With `release` it publishes their writes.
    #[track_caller]
    pub(crate) fn sync_cluster(&self, release: bool) {
        self.push(Op::ClusterArrive { release });
        self.push(Op::ClusterWait);
    }
}
