//! Reductions of a tile's rows and columns.

use std::ops;

use kgraph::Value;

use crate::{Footprint, Lifetime, Tile, distribution::lane_bits};

impl Footprint<'_> {
    /// With what [`Tile::reduce_columns`] takes for so many waves down so many columns.
    pub fn reduced_columns(self, down: u32, columns: u32) -> Self {
        self.allocate(column_bytes(down, columns), Lifetime::Kernel)
    }
}

fn column_bytes(down: u32, columns: u32) -> u32 {
    down.saturating_mul(columns).saturating_mul(4)
}

impl<'k> Tile<'k> {
    /// The greatest of each row.
    #[track_caller]
    pub fn row_max(&self) -> Self {
        self.reduce_own(Value::max).reduce_lanes(Value::max)
    }

    /// The sum of each row.
    #[track_caller]
    pub fn row_sum(&self) -> Self {
        self.reduce_own(ops::Add::add).reduce_lanes(ops::Add::add)
    }

    /// The greatest of each column. All consumers call it together.
    #[track_caller]
    pub fn column_max(&self) -> Self {
        self.reduce_columns(Value::max)
    }

    /// The sum of each column. All consumers call it together.
    #[track_caller]
    pub fn column_sum(&self) -> Self {
        self.reduce_columns(ops::Add::add)
    }

    /// Each lane's reduction of its own part of each row. A loop can gather these, and leave
    /// [`reduce_lanes`](Self::reduce_lanes) to its end.
    pub fn reduce_own(&self, function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>) -> Self {
        // A few chains keep the arithmetic units busy, and need few registers.
        const CHAINS: usize = 2;
        let columns = self.distribution.0.offsets[1].len();
        self.distribution.tile([self.varies[0], false], |[row, _]| {
            let chain = |first| {
                (first..columns)
                    .step_by(CHAINS)
                    .map(|column| self.at([row, column]))
                    .reduce(&function)
            };
            (0..CHAINS).filter_map(chain).reduce(&function).unwrap_or(self.at([row, 0]))
        })
    }

    /// Reduces what the lanes of each row hold, by shuffles, and gives the result to all of them.
    #[track_caller]
    pub fn reduce_lanes(&self, function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>) -> Self {
        let spread = &self.distribution.0;
        spread
            .k
            .require(spread.waves[1] == 1, || "a row is reduced only if one wave holds it".into());
        self.shuffle_over(spread.row_lanes.iter().copied(), function)
    }

    /// Reduces each column within the threads, then by shuffles, and then through shared memory.
    #[track_caller]
    pub fn reduce_columns(&self, function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>) -> Self {
        let (distribution, spread) = (&self.distribution, &self.distribution.0);
        let (k, [down, across], width) = (spread.k, spread.waves, spread.shape[1]);
        k.require(down * across == k.workgroup.consumers, || {
            "a column is reduced only if all consumers hold its tile".into()
        });
        let of_wave = self
            .reduce_own_rows(&function)
            .shuffle_over(lane_bits(k).filter(|bit| !spread.row_lanes.contains(bit)), &function);
        if down == 1 {
            return of_wave;
        }
        let place = k.allocate("columns", column_bytes(down, width), 4, Lifetime::Kernel)
            + distribution.origin()[1] * 4;
        let at =
            |wave: Value<'k>, column: usize| place + (wave * width + spread.offsets[1][column]) * 4;
        for (column, &value) in of_wave.values.iter().enumerate() {
            at(k.wave() / across, column).store_if(spread.lane[0].equals(0), &[value], 4);
        }
        k.sync_waves(k.workgroup.consumers);
        let all = distribution.tile([false, true], |[_, column]| {
            let load = |wave: u32| at(k.value(wave), column).load(of_wave.ty());
            (1..down).fold(load(0), |all, wave| function(all, load(wave)))
        });
        // A loop may come round to the stores again.
        k.sync_waves(k.workgroup.consumers);
        all
    }

    /// Each lane's reduction of its own part of each column.
    pub(crate) fn reduce_own_rows(
        &self,
        function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> Self {
        self.distribution.tile([false, true], |[_, column]| {
            (1..self.distribution.0.offsets[0].len())
                .fold(self.at([0, column]), |all, row| function(all, self.at([row, column])))
        })
    }

    /// Reduces over the lanes that differ in these bits.
    #[track_caller]
    pub(crate) fn shuffle_over(
        &self,
        bits: impl Iterator<Item = u32>,
        function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> Self {
        let (k, mut reduced) = (self.distribution.0.k, self.keep("own"));
        for bit in bits {
            let mut others = reduced.clone();
            for value in &mut others.values {
                *value = k.shuffle(*value, k.lane() ^ bit);
            }
            reduced = reduced.zip(others, &function).keep("reduced");
        }
        reduced
    }
}
