//! Stores rows of any alignment 16 bytes at a time.
//!
//! A wave stages 8 rows, each shifted by its global address modulo 16, so that aligned vectors in
//! shared memory are aligned in the result too. Only a row's two ends go element by element.

use kgraph::{Op, Place, Type, Value};

use super::{Epilogue, PAIRS_IN_FLIGHT, write_pair};
use crate::lower::{
    Context, Slot,
    accumulators::{Accumulators, FRAGMENT_COLS, lane_position},
    geometry::SHIFTED_BYTES,
};

/// The rows staged at once: half a block.
const ROWS: u32 = 8;

/// One staged row.
struct Row<'b> {
    /// The aligned addresses at or before its first element.
    staged: Place<'b>,
    global: Place<'b>,
    /// Its bytes, counted from those.
    start: Value<'b>,
    end: Value<'b>,
}

impl<'b> Epilogue<'_, 'b> {
    pub(super) fn store_shifted(&self, acc: &Accumulators<'b>) {
        let (k, bytes) = (self.context.k, self.context.spec.output.element.bytes());
        let [lane_row, lane_col] = lane_position(k);
        let widest = SHIFTED_BYTES / bytes;
        for (block, half) in (0..2 * acc.blocks).map(|index| (index / 2, index % 2)) {
            for first in (0..acc.cols).step_by(widest as usize) {
                let count = widest.min(acc.cols - first);
                let row = |index| self.row(acc, index, [acc.row(block, half), first], count);
                let own = row(lane_row);
                let cols: Vec<_> = (0..count).step_by(FRAGMENT_COLS as usize).collect();
                for cols in cols.chunks(PAIRS_IN_FLIGHT) {
                    let results: Vec<_> = cols
                        .iter()
                        .map(|col| (col, self.result(acc, block, half, first + col, &[]).1))
                        .collect();
                    for (col, words) in results {
                        let place =
                            |side| own.staged + own.start + (lane_col + (col + side)) * bytes;
                        write_pair(&self.context.spec.output, &words, |side| {
                            (place(side), k.value(true))
                        });
                    }
                }
                k.push(Op::WaveBarrier);
                self.copy_out(&own, row, count * bytes);
                k.push(Op::WaveBarrier);
            }
        }
    }

    /// Staged row `index`, of `cols` elements, where row 0 is at `offset` from the wave's origin.
    fn row(
        &self,
        acc: &Accumulators<'b>,
        index: Value<'b>,
        offset: [u32; 2],
        cols: u32,
    ) -> Row<'b> {
        let Context { k, spec, geometry, .. } = self.context;
        let base = [acc.origin[0] + index, acc.origin[1]];
        let global = self.global_offset(Slot::Output, &spec.output, base, offset);
        let start = if spec.output.is_aligned { k.value(0) } else { global.cast(Type::I32) & 15 };
        let exists = k.value(offset[0]).lt(self.remaining(0, base[0]));
        let length =
            (self.remaining(1, base[1]) - offset[1]).min(cols).max(0) * spec.output.element.bytes();
        Row {
            staged: self.context.shared.staging
                + k.wave() * geometry.wave_staging_bytes
                + index * (geometry.wave_staging_bytes / ROWS),
            global: self.context.declared.buffer(Slot::Output) + (global - start),
            start,
            end: start + exists.select(length, 0),
        }
    }

    fn copy_out(&self, own: &Row<'b>, row: impl Fn(Value<'b>) -> Row<'b>, row_bytes: u32) {
        let Context { k, spec, .. } = self.context;
        let (lanes, bytes, vectors) =
            (spec.target.lanes, spec.output.element.bytes(), row_bytes.div_ceil(16));
        let mut moves = Vec::new();
        let mut plan = |row: &Row<'b>, at: Value<'b>, bytes: u32, exists: Value<'b>| {
            let words = k.values((row.staged + at).load_if(exists, Type::I32, bytes));
            moves.push((row.global + at, exists, words, bytes));
            if moves.len() == 4 {
                moves
                    .drain(..)
                    .for_each(|(to, exists, words, bytes)| to.store_if(exists, &words, bytes));
            }
        };
        let across = if vectors.is_multiple_of(16) { 16 } else { 8 };
        for first_row in (0..ROWS).step_by((lanes / across) as usize) {
            let row = row(k.lane() / across + first_row);
            for first in (0..vectors).step_by(across as usize) {
                let at = (k.lane() % across + first) * 16;
                plan(&row, at, 16, (row.start.le(at) | (first > 0)) & (at + 16).le(row.end));
            }
        }
        // The lanes that staged a row share its two ends.
        let (sharers, head_end) = (lanes / ROWS, (own.start + 15) & -16);
        for first in (0..16).step_by((sharers * bytes) as usize) {
            let at = k.lane() % sharers * bytes + first;
            if !spec.output.is_aligned {
                plan(own, own.start + at, bytes, (own.start + at).lt(head_end.min(own.end)));
            }
            let tail = (own.end & -16).max(head_end) + at;
            plan(own, tail, bytes, tail.lt(own.end));
        }
        moves.into_iter().for_each(|(to, exists, words, bytes)| to.store_if(exists, &words, bytes));
    }
}
