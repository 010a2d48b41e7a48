//! A tile scheduler for grouped products, whose row counts stay on the device.
//!
//! One launch turns the groups' ends into a table of tiles, and the next takes its tiles from that.
//! Its waves all read the same word for their count, which is what lets the checks prove it.

use std::ops::{Add, Range};

use kgraph::{Op, Place, Type, Value};

use crate::{Global, Kernel, Schedule, Split, Work, distribution::lane_bits};

/// The bytes of a table's count, and of each tile after it.
const ENTRY_BYTES: u32 = 16;
/// Keeps the number of a worker's next tile within 32 bits.
const MOST_WORKERS: u32 = 1 << 16;
/// The ends that a lane has in flight.
const ENDS_IN_FLIGHT: u32 = 8;

/// Consecutive groups of a matrix's rows, as the experts of a mixture take them.
///
/// Any ends are safe. One that is less than an earlier one, or negative, makes an empty group, and
/// one past the matrix counts as its end.
#[derive(Clone, Copy)]
pub struct Groups<'k> {
    /// The row after each group's last, as `I32`.
    pub ends: Global<'k, 1>,
    /// The matrix's rows and columns.
    pub extent: [Value<'k>; 2],
    /// The rows and columns of a tile. Each group starts a new one.
    pub tile: [u32; 2],
    /// What a tile's rows are a multiple of. If this is less than all, a group's tiles share its rows
    /// evenly, for a kernel that multiplies only as many units as a tile has.
    pub unit: u32,
}

/// The tiles of [`Groups`], in a global buffer at a multiple of 16 bytes.
#[derive(Clone, Copy)]
pub struct TileTable<'k>(pub Place<'k>);

/// One tile of a [`TileTable`].
#[derive(Clone, Copy)]
pub struct GroupTile<'k> {
    /// Its group, which has at least one of its rows.
    pub group: Value<'k>,
    /// Its first row, which may be any, and its first column.
    pub origin: [Value<'k>; 2],
    /// The row after its last, at most its group's end. [Clip](crate::GlobalTile::clipped) its stores there.
    pub end_row: Value<'k>,
}

impl<'k> Groups<'k> {
    /// The most tiles that so many groups can have, in a matrix of this extent.
    ///
    /// ```
    /// assert_eq!(ktile::Groups::most_tiles(3, [100, 64], [64, 32]), 4 * 2);
    /// ```
    pub fn most_tiles(groups: u64, [rows, columns]: [u64; 2], tile: [u32; 2]) -> u64 {
        let [height, width] = tile.map(|size| u64::from(size.max(1)));
        let padding = groups.min(rows).saturating_mul(height - 1);
        (rows.saturating_add(padding) / height).saturating_mul(columns.div_ceil(width))
    }

    /// Fills the table, which has fewer than `2^31` tiles, and gives the row after the last group's.
    /// All waves of the launch call it, and this is number `wave` of `waves`.
    ///
    /// A group's tiles run down rasterisation groups of at most `raster_group` tiles, so that those
    /// in flight share its weights.
    #[track_caller]
    pub fn write_tiles(
        &self,
        table: TileTable<'k>,
        raster_group: Value<'k>,
        [wave, waves]: [Value<'k>; 2],
    ) -> Value<'k> {
        let (k, count) = (self.ends.k, self.ends.shape[0]);
        k.for_range(wave, count, waves, |group| {
            let end = self.end(group, group + 1);
            let (start, above) = self.before(group);
            self.write_group(table, raster_group, group, start..end, above);
        });
        let (last_end, down) = self.before(count);
        table.0.store_if(wave.equals(0) & k.lane().equals(0), &[down * self.across()], 4);
        last_end
    }

    /// Adds one group's tiles to the table, for a launch that finds each group's rows on its own, and
    /// so cannot read the ends. One wave calls it for each group. Groups lie in the order of their
    /// calls. `counters` are 8 bytes of a `ZeroedScratch` buffer.
    #[track_caller]
    pub fn append_tiles(
        &self,
        table: TileTable<'k>,
        raster_group: Value<'k>,
        (group, rows): (Value<'k>, Range<Value<'k>>),
        counters: Place<'k>,
    ) {
        let k = self.ends.k;
        let (is_leader, above, earlier) =
            (k.lane().equals(0), k.var("above", 0), k.var("earlier", 0));
        let add = |dest, at: Place<'k>, value: Value<'k>| {
            k.push(Op::AtomicAdd { dest, at: at.address(), value: value.id() });
        };
        k.when(is_leader, || {
            add(above, counters, (rows.end - rows.start).max(0).div_ceil(self.tile[0].max(1)));
            add(earlier, counters + 4, k.value(1));
            k.when((k.value(earlier) + 1).equals(self.ends.shape[0]), || {
                table.0.store(counters.load(Type::I32) * self.across());
                counters.store_if(true, &[k.value(0); 2], 8);
            });
        });
        self.write_group(table, raster_group, group, rows, k.shuffle(above, 0));
    }

    fn across(&self) -> Value<'k> {
        self.extent[1].div_ceil(self.tile[1].max(1))
    }

    /// One wave writes a group's tiles, after so many rows of tiles.
    #[track_caller]
    fn write_group(
        &self,
        table: TileTable<'k>,
        raster_group: Value<'k>,
        group: Value<'k>,
        Range { start, end }: Range<Value<'k>>,
        above: Value<'k>,
    ) {
        let (k, [height, width]) = (self.ends.k, self.tile.map(|size| size.max(1)));
        let (unit, across) = (self.unit.max(1), self.across());
        k.require(height.is_multiple_of(unit), || {
            format!("{height} rows are no multiple of {unit}")
        });
        let units = k.keep("units", (end.max(start) - start).div_ceil(unit));
        let down = k.keep("down", units.div_ceil(height / unit));
        let each = k.keep("each", units / down.max(1));
        let row = |tile: Value<'k>| start + (tile * each + tile.min(units - each * down)) * unit;
        let even = k.keep("even", down.div_ceil(down.div_ceil(raster_group).max(1)).max(1));
        k.for_range(k.lane(), down * across, k.target().lanes, |index| {
            let first = k.keep("first", index / (even * across) * even);
            let (within, rows) = (index - first * across, even.min(down - first).max(1));
            let own = k.keep("own", first + within % rows);
            let words = [group, row(own), within / rows * width, row(own + 1).min(end)];
            table.entry(above * across + index).store_if(true, &words, ENTRY_BYTES);
        });
    }

    /// A group's end as it is stored, but inside the matrix; 0 from group `limit` on.
    fn end(&self, group: Value<'k>, limit: Value<'k>) -> Value<'k> {
        let zero = self.ends.k.value(0);
        let end = self.ends.at([zero]).load_one([zero, group], group.lt(limit));
        end.cast(Type::I32).max(0).min(self.extent[0])
    }

    /// The rows of the groups before this one, and the tiles down them.
    #[track_caller]
    fn before(&self, group: Value<'k>) -> (Value<'k>, Value<'k>) {
        let (k, lanes) = (self.ends.k, self.ends.k.target().lanes);
        let (start, tiles) = (k.var("start", 0), k.var("tiles", 0));
        k.for_range(0, group, lanes * ENDS_IN_FLIGHT, |first| {
            let own = first + k.lane() * ENDS_IN_FLIGHT;
            let ends: Vec<_> = (0..ENDS_IN_FLIGHT).map(|at| self.end(own + at, group)).collect();
            let reach =
                k.scan_lanes(ends.iter().copied().fold(k.value(start), Value::max), Value::max);
            let of_lower_lanes = k.shuffle(reach, (k.lane() - 1).max(0));
            let (mut previous, mut sum) =
                (k.lane().equals(0).select(start, of_lower_lanes), k.value(tiles));
            for end in ends {
                sum = sum + (end - previous).max(0).div_ceil(self.tile[0].max(1));
                previous = previous.max(end);
            }
            k.set(tiles, sum);
            k.set(start, k.shuffle(reach, lanes - 1));
        });
        (k.value(start), k.keep("above", k.reduce_lanes(k.value(tiles), Add::add)))
    }
}

impl<'k> TileTable<'k> {
    /// The size of one for [so many](Groups::most_tiles) tiles.
    pub fn bytes(tiles: u64) -> u64 {
        tiles.saturating_add(1).saturating_mul(ENTRY_BYTES.into())
    }

    /// The tile of some work of its [schedule](Kernel::grouped).
    #[track_caller]
    pub fn locate(self, work: Work<'k>) -> GroupTile<'k> {
        let words = self.entry(work.tile).load_if(true, Type::I32, ENTRY_BYTES);
        let [group, row, column, end_row] =
            [0, 1, 2, 3].map(|at| self.0.builder().value(words.at(at)));
        GroupTile { group, origin: [row, column], end_row }
    }

    fn entry(self, tile: Value<'k>) -> Place<'k> {
        self.0 + (tile.wide() + 1) * ENTRY_BYTES
    }
}

impl Kernel {
    /// A persistent schedule of a table's tiles, which an earlier launch has written. This kernel
    /// declares the table as an input. A worker may get no tile, so [`Schedule::first`] tells nothing.
    pub fn grouped<'k>(
        &'k self,
        table: TileTable<'k>,
        k_blocks: Value<'k>,
        workers: Value<'k>,
    ) -> Schedule<'k> {
        let workers = workers.min(MOST_WORKERS);
        let mut schedule = self.schedule(workers, k_blocks, workers, Split::None);
        schedule.tile_count = Some(table.0);
        schedule
    }

    /// The reduction of all lanes' values, in each of them.
    #[track_caller]
    pub fn reduce_lanes<'k>(
        &'k self,
        value: Value<'k>,
        function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> Value<'k> {
        lane_bits(self).fold(self.keep("own", value), |all, bit| {
            self.keep("reduced", function(all, self.shuffle(all, self.lane() ^ bit)))
        })
    }

    /// In each lane, the reduction of its own value and those of the lower lanes: an inclusive scan.
    #[track_caller]
    pub fn scan_lanes<'k>(
        &'k self,
        value: Value<'k>,
        function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> Value<'k> {
        lane_bits(self).fold(self.keep("own", value), |all, step| {
            let lower = self.shuffle(all, (self.lane() - step).max(0));
            self.keep("scanned", self.lane().lt(step).select(all, function(lower, all)))
        })
    }
}
