//! Which tiles, and which of their steps along k, each worker takes. A worker is a cluster.

use kgraph::{Builder, Value, coordinates::DimensionKind};

use super::{Argument, Declarations, GemmSpec, Geometry, Slot};
use crate::{Cluster, Config, command::CLASSES};

pub(super) struct Work<'b> {
    k: &'b Builder,
    declared: &'b Declarations<'b>,
    config: Config,
    /// The result's rows and columns.
    pub(super) extent: [Value<'b>; 2],
    /// A whole tile's steps.
    pub(super) steps: Value<'b>,
    pub(super) worker: Value<'b>,
    workers: Value<'b>,
    /// Clusters' tiles down, across and through the batch.
    counts: [Value<'b>; 3],
    band: Value<'b>,
    /// The first so many tiles are dealt by steps, and the rest whole.
    streamed: Value<'b>,
}

/// Some steps of one tile: at least one.
#[derive(Clone, Copy)]
pub(super) struct Segment<'b> {
    pub(super) tile: Value<'b>,
    /// This workgroup's first row and column.
    pub(super) origin: [Value<'b>; 2],
    /// The rows and columns of its matrix.
    pub(super) extent: [Value<'b>; 2],
    pub(super) batch: Value<'b>,
    pub(super) first_step: Value<'b>,
    pub(super) end_step: Value<'b>,
}

impl<'b> Work<'b> {
    pub(super) fn new(
        spec: &GemmSpec,
        config: Config,
        geometry: &Geometry,
        declared: &'b Declarations<'b>,
    ) -> Self {
        let k = declared.k;
        let [rows, cols, batch] = [0, 1, 2].map(|axis| declared.size(Slot::Output, axis));
        let [down, across] = [0, 1].map(|axis| {
            [rows, cols][axis].div_ceil(config.tile[axis] * config.cluster.tiles()[axis])
        });
        let tiles = down * across * batch;
        let mut steps = if spec.products.is_empty() {
            k.value(1)
        } else {
            (declared.argument(Argument::Depth) + geometry.lead).div_ceil(geometry.step)
        };
        let (workers, streamed) = match config.cluster {
            Cluster::Split(parts) => {
                // Steps past the end of k load zeros.
                steps = steps.max(parts);
                (tiles, k.value(0))
            }
            _ if config.stream => {
                let streamed = declared.argument(Argument::StreamedTiles).min(tiles);
                (
                    streamed
                        .equals(0)
                        .select(tiles, streamed * steps)
                        .min(declared.argument(Argument::Workers)),
                    streamed,
                )
            }
            _ => (tiles.min(declared.argument(Argument::Workers)), k.value(0)),
        };
        k.set_workgroups(workers * config.cluster.size());
        let (worker, band) =
            (k.workgroup() / config.cluster.size(), declared.argument(Argument::Band).min(down));
        Self {
            k,
            declared,
            config,
            extent: [rows, cols],
            steps,
            worker,
            workers,
            counts: [down, across, batch],
            band,
            streamed,
        }
    }

    fn tiles(&self) -> Value<'b> {
        self.counts[0] * self.counts[1] * self.counts[2]
    }

    /// The worker's first segment.
    pub(super) fn first(&self) -> Segment<'b> {
        let (zero, rank) = (self.k.value(0), self.k.rank());
        match self.config.cluster {
            Cluster::Split(parts) => {
                let boundary = |rank: Value<'b>| rank * self.steps / parts;
                self.segment(self.worker, boundary(rank), boundary(rank + 1))
            }
            _ if self.config.stream => {
                self.next_segment(self.share_start(self.worker), self.streamed + self.worker)
            }
            _ => self.segment(self.worker, zero, self.steps),
        }
    }

    /// Runs `body` for every `teams`-th of the worker's segments, from number `team`.
    pub(super) fn for_each(&self, team: Value<'b>, teams: u32, body: impl FnOnce(Segment<'b>)) {
        let k = self.k;
        if let Cluster::Split(_) = self.config.cluster {
            return body(self.first());
        }
        if !self.config.stream {
            let first = self.worker + team * self.workers;
            k.for_range(first, self.tiles(), self.workers * teams, |tile| {
                body(self.segment(tile, k.value(0), self.steps))
            });
            return;
        }
        let (step, whole) = (
            k.var("step", self.share_start(self.worker)),
            k.var("whole", self.streamed + self.worker),
        );
        let is_streaming = k.value(step).lt(self.share_start(self.worker + 1));
        k.while_loop(is_streaming | k.value(whole).lt(self.tiles()), || {
            let segment = self.next_segment(k.value(step), k.value(whole));
            k.set(whole, k.value(whole) + is_streaming.select(0, self.workers));
            k.set(
                step,
                k.value(step) + is_streaming.select(segment.end_step - segment.first_step, 0),
            );
            body(segment);
        });
    }

    /// The segment at streamed step `step` or, once the worker's share is done, tile `whole`.
    fn next_segment(&self, step: Value<'b>, whole: Value<'b>) -> Segment<'b> {
        let (k, left) = (self.k, self.share_start(self.worker + 1) - step);
        let is_streaming = k.value(0).lt(left);
        let first = k.keep("first_step", is_streaming.select(step % self.steps, 0));
        let end =
            k.keep("end_step", is_streaming.select((first + left).min(self.steps), self.steps));
        self.segment(k.keep("tile", is_streaming.select(step / self.steps, whole)), first, end)
    }

    /// Each worker's steps of the streamed tiles, and how many workers get one more.
    fn share(&self) -> (Value<'b>, Value<'b>) {
        let total = self.streamed * self.steps;
        (total / self.workers, total % self.workers)
    }

    fn share_start(&self, worker: Value<'b>) -> Value<'b> {
        let (each, longer) = self.share();
        worker * each + worker.min(longer)
    }

    /// The first and the last worker that have steps of a streamed tile.
    pub(super) fn contributors(&self, tile: Value<'b>) -> [Value<'b>; 2] {
        let (each, longer) = self.share();
        [tile * self.steps, (tile + 1) * self.steps - 1]
            .map(|step| (step / (each + 1)).max((step - longer).max(0) / each))
    }

    /// Tiles run down bands of rows, which turn at each side, so that those in flight share operands.
    fn segment(&self, tile: Value<'b>, first_step: Value<'b>, end_step: Value<'b>) -> Segment<'b> {
        let (k, [down, across, batches]) = (self.k, self.counts);
        let axes =
            [(DimensionKind::Adhoc, batches), (DimensionKind::MacroTileNumber, down * across)];
        let [batch, in_matrix] = k.unflatten(DimensionKind::Linear, tile, axes);
        let (band, in_band) = (in_matrix / (self.band * across), in_matrix % (self.band * across));
        let is_short = band.equals(down / self.band);
        let col = is_short.select(in_band / (down % self.band), in_band / self.band);
        let row = band * self.band + in_band - col * is_short.select(down % self.band, self.band);
        let col = (band & 1).equals(0).select(col, across - 1 - col);
        let origin = [0, 1].map(|axis| {
            let tiles = self.config.cluster.tiles()[axis];
            k.keep("origin", ([row, col][axis] * tiles + k.rank() % tiles) * self.config.tile[axis])
        });
        let batch = k.keep("batch", batch);
        let rows =
            if self.config.interleave { class_rows(self.declared, batch) } else { self.extent[0] };
        Segment { tile, origin, extent: [rows, self.extent[1]], batch, first_step, end_step }
    }
}

/// The rows in one class of an interleaved result.
pub(super) fn class_rows<'b>(declared: &Declarations<'b>, class: Value<'b>) -> Value<'b> {
    (declared.argument(Argument::AllRows) + (CLASSES - 1) - class) / CLASSES
}
