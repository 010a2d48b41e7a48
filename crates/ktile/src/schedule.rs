//! Tile schedulers: which workgroup takes which k-blocks of which tile. A worker is a cluster.

use kgraph::{Operand, Place, Type, Value};

use crate::Kernel;

/// A worker's next tile must still have a 32-bit number.
const MOST_TILES: i32 = i32::MAX - (1 << 18);

/// Whether workers share a tile's k-blocks.
#[derive(Clone, Copy)]
pub enum Split<'k> {
    /// Persistent workers take whole tiles in turn.
    None,
    /// Split-K: each tile has a cluster, whose workgroups each take a run of its k-blocks. A
    /// [`SplitK`](crate::SplitK) adds them up. Blocks past the end of k may be among them.
    Cluster,
    /// Split-K without clusters: the tiles are so many runs of equal length, and each run takes its
    /// share of the k-blocks, of which it has at least one. Each tile has its own worker.
    Runs(Value<'k>),
    /// Stream-K: the k-blocks of the first so many tiles are dealt evenly, and the other tiles whole.
    /// [`Schedule::reduce`] adds them up. There are fewer than `2^31` of those blocks.
    StreamK(Value<'k>),
}

/// The tiles of a launch, dealt to its workers.
#[derive(Clone, Copy)]
pub struct Schedule<'k> {
    pub(crate) k: &'k Kernel,
    tiles: Value<'k>,
    /// Where their count is instead, if only the device knows it.
    pub(crate) tile_count: Option<Place<'k>>,
    k_blocks: Value<'k>,
    split: Split<'k>,
    pub(crate) worker: Value<'k>,
    workers: Value<'k>,
    /// Of the worker's tiles, the first that is taken, and the step to the next.
    turns: (Value<'k>, u32),
    alternates: bool,
}

/// Some k-blocks of one tile: at least one.
#[derive(Clone, Copy)]
pub struct Work<'k> {
    /// The tile's number.
    pub tile: Value<'k>,
    /// Its first k-block.
    pub first_block: Value<'k>,
    /// The k-block after its last.
    pub end_block: Value<'k>,
}

impl Kernel {
    /// A persistent schedule of whole tiles, for as many workers as the GPU runs at once.
    pub fn persistent<'k>(&'k self, tiles: Value<'k>) -> Schedule<'k> {
        self.schedule(tiles, self.value(1), self.workers(), Split::None)
    }

    /// Sets the grid for fewer than `2^31 - 2^17` tiles of so many k-blocks. Unless each tile has
    /// its own cluster, there are at most `workers`.
    pub fn schedule<'k>(
        &'k self,
        tiles: Value<'k>,
        k_blocks: Value<'k>,
        workers: Value<'k>,
        split: Split<'k>,
    ) -> Schedule<'k> {
        let size = self.workgroup.cluster;
        let (k_blocks, workers, split) = match split {
            Split::None => (k_blocks, tiles.min(workers), split),
            Split::Cluster => (k_blocks.max(size), tiles, split),
            Split::Runs(count) => (k_blocks.max(count), tiles, split),
            Split::StreamK(streamed) => {
                self.parts_warpgroups.set(true);
                let streamed = streamed.min(tiles);
                let shares = streamed.equals(0).select(tiles, streamed * k_blocks);
                (k_blocks, shares.min(workers), Split::StreamK(streamed))
            }
        };
        self.set_workgroups(workers * size);
        let (worker, turns) = (self.workgroup() / size, (self.value(0), 1));
        Schedule {
            k: self,
            tiles,
            tile_count: None,
            k_blocks,
            split,
            worker,
            workers,
            turns,
            alternates: false,
        }
    }
}

impl<'k> Schedule<'k> {
    /// Deals every second round of whole tiles backwards, which evens out tiles that come longest first.
    #[track_caller]
    pub fn alternating(self) -> Self {
        self.require_whole_tiles();
        Self { alternates: true, ..self }
    }

    /// Gives each chiplet a run of neighbouring workers, whose tiles then share operands in its
    /// cache. The GPU deals workgroups to so many chiplets in turn.
    #[doc(alias = "XCD")]
    pub fn over_chiplets(self, chiplets: u32) -> Self {
        if chiplets <= 1 {
            return self;
        }
        // The first chiplets have one more if some are left over.
        let (Self { worker, workers, .. }, chiplet) = (self, self.worker % chiplets);
        let first = chiplet * (workers / chiplets) + chiplet.min(workers % chiplets);
        Self { worker: first + worker / chiplets, ..self }
    }

    /// Every `count`-th of the worker's whole tiles, from number `first`: one ping-pong consumer's.
    #[track_caller]
    pub fn every(self, count: u32, first: Value<'k>) -> Self {
        if count != 1 {
            self.require_whole_tiles();
        }
        Self { turns: (first, count), ..self }
    }

    #[track_caller]
    fn require_whole_tiles(self) {
        self.k.require(
            matches!(self.split, Split::None) && !self.alternates && self.turns.1 == 1,
            || "only a plain schedule of whole tiles can alternate or be taken in turns".into(),
        );
    }

    /// A whole tile's k-blocks.
    pub fn k_blocks(self) -> Value<'k> {
        self.k_blocks
    }

    /// The worker's first work.
    pub fn first(self) -> Work<'k> {
        match self.split {
            Split::None => self.whole(self.worker + self.turns.0 * self.workers),
            Split::Cluster => {
                let rank = self.k.rank();
                let [first_block, end_block] =
                    [rank, rank + 1].map(|rank| rank * self.k_blocks / self.k.workgroup.cluster);
                Work { tile: self.worker, first_block, end_block }
            }
            Split::Runs(count) => {
                let (run, each) =
                    (self.worker / (self.tiles / count).max(1), self.k_blocks / count);
                let longer = self.k_blocks % count;
                let first_block = run * each + run.min(longer);
                // The checks cannot tell that a quotient is not 0.
                let end_block = first_block + (each + run.lt(longer).select(1, 0)).max(1);
                Work { tile: self.worker, first_block, end_block }
            }
            Split::StreamK(streamed) => {
                self.next(self.share_start(self.worker), streamed + self.worker)
            }
        }
    }

    /// Runs `body` with the number of each of this worker's tiles. Each role calls it.
    #[track_caller]
    pub fn for_each(self, body: impl FnOnce(Value<'k>)) {
        self.k.require(matches!(self.split, Split::None), || {
            "a schedule that splits k needs `for_each_work`".into()
        });
        self.for_each_work(|work| body(work.tile));
    }

    /// Runs `body` with each of this worker's pieces of work. Each role calls it.
    #[track_caller]
    pub fn for_each_work(self, body: impl FnOnce(Work<'k>)) {
        let Self { k, tiles, worker, workers, .. } = self;
        let tiles = self.tile_count.map_or(tiles, |at| at.load(Type::I32).max(0).min(MOST_TILES));
        match self.split {
            Split::Cluster | Split::Runs(_) => body(self.first()),
            Split::None if self.alternates => {
                let (tile, step) =
                    (k.var("tile", worker), k.var("step", (workers - worker) * 2 - 1));
                k.while_loop(k.value(tile).lt(tiles), || {
                    body(self.whole(k.value(tile)));
                    k.set(tile, k.value(tile) + step);
                    k.set(step, workers * 2 - step);
                });
            }
            Split::None => {
                _ = k.for_range(self.first().tile, tiles, workers * self.turns.1, |tile| {
                    body(self.whole(tile))
                })
            }
            Split::StreamK(streamed) => {
                let (block, whole) =
                    (k.var("block", self.share_start(worker)), k.var("whole", streamed + worker));
                let is_streaming = k.value(block).lt(self.share_start(worker + 1));
                k.while_loop(is_streaming | k.value(whole).lt(tiles), || {
                    let work = self.next(k.value(block), k.value(whole));
                    k.set(whole, k.value(whole) + is_streaming.select(0, workers));
                    k.set(
                        block,
                        k.value(block) + is_streaming.select(work.end_block - work.first_block, 0),
                    );
                    body(work);
                });
            }
        }
    }

    fn whole(self, tile: Value<'k>) -> Work<'k> {
        Work { tile, first_block: self.k.value(0), end_block: self.k_blocks }
    }

    /// The work at streamed k-block `block` or, once the worker's share is done, tile `whole`.
    fn next(self, block: Value<'k>, whole: Value<'k>) -> Work<'k> {
        let (Self { k, k_blocks, .. }, left) = (self, self.share_start(self.worker + 1) - block);
        let is_streaming = k.value(0).lt(left);
        let first_block = k.keep("first_block", is_streaming.select(block % k_blocks, 0));
        let end_block =
            k.keep("end_block", is_streaming.select((first_block + left).min(k_blocks), k_blocks));
        Work {
            tile: k.keep("tile", is_streaming.select(block / k_blocks, whole)),
            first_block,
            end_block,
        }
    }

    /// Each worker's k-blocks of the streamed tiles, and how many workers get one more.
    fn share(self) -> (Value<'k>, Value<'k>) {
        let Split::StreamK(streamed) = self.split else { return (self.k_blocks, self.k.value(0)) };
        let total = streamed * self.k_blocks;
        (total / self.workers, total % self.workers)
    }

    fn share_start(self, worker: Value<'k>) -> Value<'k> {
        let (each, longer) = self.share();
        worker * each + worker.min(longer)
    }

    /// The first and the last worker that have k-blocks of a streamed tile.
    pub(crate) fn contributors(self, tile: Value<'k>) -> [Value<'k>; 2] {
        let (each, longer) = self.share();
        [tile * self.k_blocks, (tile + 1) * self.k_blocks - 1]
            .map(|block| (block / (each + 1)).max((block - longer).max(0) / each))
    }
}

/// The row and column of a tile's number, in a grid of `counts` tiles. Numbers run down groups of
/// `group` rows, which turn at each side, so that the tiles in flight share operands in the cache.
pub fn rasterize<'k>(
    tile: Value<'k>,
    counts: [Value<'k>; 2],
    group: impl Operand<'k>,
) -> [Value<'k>; 2] {
    let [down, across] = counts;
    let rows = tile.builder().value(group).min(down);
    let (group, within) = (tile / (rows * across), tile % (rows * across));
    // Each divisor is known at launch, and so is cheap.
    let is_short = group.equals(down / rows);
    let column = is_short.select(within / (down % rows), within / rows);
    let row = group * rows + within - column * is_short.select(down % rows, rows);
    [row, (group & 1).equals(0).select(column, across - 1 - column)]
}
