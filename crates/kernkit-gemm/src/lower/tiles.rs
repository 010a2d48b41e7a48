//! The result's tiles: their schedule, and where each lies.

use kgraph::{Op, coordinates::DimensionKind};
use ktile::{GroupTile, Kernel, Schedule, Split, TileTable, Value, Work, rasterize};

use super::{Argument, Declarations, GemmSpec, Resources, Slot, chiplets, interleave};
use crate::{Cluster, Config, Store, command::K_AXIS};

pub(super) struct Tiles<'d, 'k> {
    declared: &'d Declarations<'k>,
    config: Config,
    /// The axis and the count of pieces that lie side by side.
    pieces: Option<(usize, u32)>,
    /// The grouped axis, and the table that then has the tiles.
    groups: Option<(usize, TileTable<'k>)>,
    pub(super) schedule: Schedule<'k>,
    /// Clusters' tiles down, across and through the batch.
    counts: [Value<'k>; 3],
}

/// Where a workgroup's tile lies.
#[derive(Clone, Copy)]
pub(super) struct Position<'k> {
    /// Or its expert. A tensor with one matrix has that for all.
    pub(super) batch: Value<'k>,
    /// Of those side by side, and the row and column at which that starts.
    pub(super) piece: Value<'k>,
    pub(super) piece_origin: [Value<'k>; 2],
    /// Its first row and column in that piece.
    pub(super) origin: [Value<'k>; 2],
    /// The rows and columns of its matrix.
    pub(super) extent: [Value<'k>; 2],
    /// Where its group ends, along the grouped axis. Its origin there may be any number.
    pub(super) group_end: Option<Value<'k>>,
}

impl<'d, 'k> Tiles<'d, 'k> {
    pub(super) fn new(
        declared: &'d Declarations<'k>,
        spec: &GemmSpec,
        config: &Config,
        resources: &Resources,
    ) -> Self {
        let k = declared.k;
        let [down, across] = [0, 1].map(|axis| {
            declared.extent(axis).div_ceil(config.tile[axis] * config.cluster.tiles()[axis])
        });
        let batches = declared.extent(2);
        let tiles = down * across * batches;
        let k_blocks = match spec.products.is_empty() {
            true => k.value(1),
            false => (declared.argument(Argument::K) + resources.lead).div_ceil(resources.step),
        };
        let workers = || declared.argument(Argument::Workers);
        let (split, workers) = match config.cluster {
            Cluster::Split(_) => (Split::Cluster, tiles),
            _ if config.store == Store::Partials => (Split::Runs(batches), tiles),
            _ if config.stream => {
                (Split::StreamK(declared.argument(Argument::StreamedTiles)), workers())
            }
            _ => (Split::None, workers()),
        };
        let groups = spec.grouped_axis.map(|axis| (axis, TileTable(declared.buffer(Slot::Tiles))));
        let schedule = match groups {
            Some((_, table)) => k.grouped(table, k_blocks, workers),
            None => k.schedule(tiles, k_blocks, workers, split),
        };
        Self {
            declared,
            groups,
            config: *config,
            pieces: spec.pieces.filter(|&(axis, _)| axis != K_AXIS),
            schedule: schedule.over_chiplets(chiplets(&spec.target)),
            counts: [down, across, batches],
        }
    }

    /// The worker's first work, if that is known before the previous launch has ended.
    pub(super) fn first(&self) -> Option<(Work<'k>, Position<'k>)> {
        let work = self.groups.is_none().then(|| self.schedule.first())?;
        Some((work, self.locate(work)))
    }

    /// The producer's loop. `body` calls [`await_operands`](Self::await_operands) before each stage's loads.
    pub(super) fn for_each_to_load(&self, body: impl FnOnce(Work<'k>, Position<'k>)) {
        let k = self.declared.k;
        if self.groups.is_some() {
            k.push(Op::AwaitLaunches);
        }
        self.schedule.for_each_work(|work| body(work, self.locate(work)));
        // Any sooner, and the next launch would take memory and places from this one.
        let releases = self.declared.argument(Argument::ReleasesEarly).equals(1);
        k.when(releases, || _ = k.push(Op::ReleaseLaunches));
    }

    /// The assembler moves this wait to the start of its block. Anywhere before the loads' own, it
    /// would also hold up working out their addresses.
    pub(super) fn await_operands(&self) {
        if self.groups.is_none() {
            self.declared.k.push(Op::AwaitLaunches);
        }
    }

    pub(super) fn locate(&self, work: Work<'k>) -> Position<'k> {
        if let Some((axis, table)) = self.groups {
            return self.locate_in_group(axis, table.locate(work));
        }
        let (Self { declared, config, .. }, [down, across, batches]) = (self, self.counts);
        let k: &Kernel = declared.k;
        let axes =
            [(DimensionKind::Adhoc, batches), (DimensionKind::MacroTileNumber, down * across)];
        let [batch, in_matrix] = k.unflatten(DimensionKind::Linear, work.tile, axes);
        let cluster =
            rasterize(in_matrix, [down, across], declared.argument(Argument::RasterGroup));
        let origin = [0, 1].map(|axis| {
            let tiles = config.cluster.tiles()[axis];
            k.keep("origin", (cluster[axis] * tiles + k.rank() % tiles) * config.tile[axis])
        });
        let batch = k.keep("batch", batch);
        let rows = if config.interleave {
            interleave::class_rows(declared, batch)
        } else {
            declared.extent(0)
        };
        let (zero, extent) = (k.value(0), [rows, declared.extent(1)]);
        let mut position = Position {
            batch,
            piece: zero,
            piece_origin: [zero; 2],
            origin,
            extent,
            group_end: None,
        };
        if let Some((axis, count)) = self.pieces {
            let piece = k.keep("piece", declared.piece_of(origin[axis], count));
            let own = |of: &dyn Fn(u32) -> Value<'k>| {
                (1..count).fold(of(0), |other, index| piece.equals(index).select(of(index), other))
            };
            position.piece = piece;
            position.piece_origin[axis] = own(&|index| declared.piece_start(index));
            position.origin[axis] =
                k.keep("origin", (origin[axis] - position.piece_origin[axis]).max(0));
            position.extent[axis] = own(&|index| declared.argument(Argument::PieceLength(index)));
        }
        position
    }

    /// Nothing is kept, so that consumers wait for the table's entry only where they use it.
    fn locate_in_group(&self, axis: usize, mut tile: GroupTile<'k>) -> Position<'k> {
        let (Self { declared, config, .. }, zero) = (self, self.declared.k.value(0));
        tile.origin.swap(0, axis);
        let own =
            |axis: usize| declared.k.rank() % config.cluster.tiles()[axis] * config.tile[axis];
        Position {
            batch: tile.group,
            piece: zero,
            piece_origin: [zero; 2],
            origin: [0, 1].map(|axis| tile.origin[axis] + own(axis)),
            extent: [0, 1].map(|axis| declared.extent(axis)),
            group_end: Some(tile.end_row),
        }
    }
}
