//! Stores rows of any alignment 16 bytes at a time.
//!
//! A wave stages the rows of one register, each shifted by its global address modulo 16, so that aligned vectors in
//! shared memory are aligned in the result too. Only a row's two ends go element by element.
//! TMA cannot do this, since it writes all of a row's last 16 bytes.

use kgraph::{Op, Place, Target, Type, Value, signature::Memory};

use super::{Epilogue, PAIRS_IN_FLIGHT, Staging, StoreMethod, result};
use crate::{Distribution, GlobalTile, element, fragment::SumFragment, global::moved};

/// The most bytes of a row that are staged at once.
pub(super) const MOST_BYTES: u32 = 512;

/// The rows staged at once.
pub(super) fn rows(target: &Target) -> u32 {
    SumFragment::of(target).map_or(1, |fragment| fragment.register_rows())
}

/// One staged row.
struct Row<'k> {
    /// The aligned addresses at or before its first element.
    staged: Place<'k>,
    global: Place<'k>,
    /// Its first element's indices in the tile.
    first: [Value<'k>; 2],
    /// Its bytes, counted from those.
    start: Value<'k>,
    end: Value<'k>,
}

impl<'k> Staging<'k> {
    #[track_caller]
    pub(super) fn store_shifted(
        &self,
        spread: &Distribution<'k>,
        to: &GlobalTile<'k>,
        epilogue: &impl Epilogue<'k>,
    ) {
        let (k, bytes, columns) = (self.k, to.element.bytes(), spread.wave_columns());
        let memory = k.edit(|graph| graph.signature.buffers[to.place.buffer()].memory);
        let suits = to.is_contiguous() && matches!(memory, Memory::Global { align: 16.., .. });
        if !k.require(suits, || {
            "shifted stores need contiguous rows, in a buffer at a multiple of 16 bytes".into()
        }) || !k.require(
            StoreMethod::Shifted.wave_bytes(&k.target(), columns * bytes) <= self.bytes,
            || "the staging was declared for shorter rows".into(),
        ) {
            return;
        }
        let (widest, run) = (MOST_BYTES / bytes, spread.vector_length(to));
        let in_flight = PAIRS_IN_FLIGHT * k.target().wave_tile()[1];
        for &down in &spread.0.offsets[0] {
            for first in (0..columns).step_by(widest as usize) {
                let count = widest.min(columns - first);
                let row = |index| self.row(to, spread.0.wave, index, [down, first], count);
                let own = row(spread.0.lane[0]);
                for from in (first..first + count).step_by(in_flight as usize) {
                    let tile = result(
                        epilogue,
                        &spread.part([down..down + 1, from..(from + in_flight).min(first + count)]),
                    );
                    for (index, column) in
                        tile.distribution.0.offsets[1].iter().enumerate().step_by(run as usize)
                    {
                        let place =
                            own.staged + own.start + (spread.0.lane[1] + (column - first)) * bytes;
                        place.store_if(
                            true,
                            &element::pack_run(to.element, &tile.values, index, run as usize),
                            run * bytes,
                        );
                    }
                }
                k.push(Op::WaveBarrier);
                self.copy_out(spread, to, &own, row, count * bytes);
                k.push(Op::WaveBarrier);
            }
        }
    }

    /// Staged row `index`, of so many columns, where row 0 is at `offset` from the wave's origin.
    fn row(
        &self,
        to: &GlobalTile<'k>,
        wave: [Value<'k>; 2],
        index: Value<'k>,
        offset: [u32; 2],
        columns: u32,
    ) -> Row<'k> {
        let (k, base) = (self.k, [wave[0] + index, wave[1]]);
        let global = to.place_of(base, offset);
        let start = if to.alignment.rows {
            k.value(0)
        } else {
            k.value(global.address().offset).cast(Type::I32) & 15
        };
        let exists = k.value(offset[0]).lt(to.remaining(0, base[0]));
        let length =
            (to.remaining(1, base[1]) - offset[1]).min(columns).max(0) * to.element.bytes();
        Row {
            staged: self.start + k.wave() * self.bytes + index * (self.bytes / rows(&k.target())),
            global: global + -start.wide(),
            first: moved(base, offset),
            start,
            end: start + exists.select(length, 0),
        }
    }

    fn copy_out(
        &self,
        spread: &Distribution<'k>,
        to: &GlobalTile<'k>,
        own: &Row<'k>,
        row: impl Fn(Value<'k>) -> Row<'k>,
        row_bytes: u32,
    ) {
        let k = self.k;
        let (lanes, bytes, vectors) =
            (k.target().lanes, to.element.bytes(), row_bytes.div_ceil(16));
        let mut moves = Vec::new();
        let write = |(place, at, exists, words, bytes): (_, _, _, Vec<_>, _)| {
            to.write(place, at, exists, &words, bytes)
        };
        let mut plan = |row: &Row<'k>, at: Value<'k>, bytes: u32, exists: Value<'k>| {
            let words = k.values((row.staged + at).load_if(exists, Type::I32, bytes));
            let column = row.first[1] + ((at - row.start) >> to.element.bytes().ilog2());
            moves.push((row.global + at, [row.first[0], column], exists, words, bytes));
            if moves.len() == 4 {
                moves.drain(..).for_each(write);
            }
        };
        let across = if vectors.is_multiple_of(16) { 16 } else { 8 };
        for first_row in (0..rows(&k.target())).step_by((lanes / across) as usize) {
            let row = row(k.lane() / across + first_row);
            for first in (0..vectors).step_by(across as usize) {
                let at = (k.lane() % across + first) * 16;
                plan(&row, at, 16, (row.start.le(at) | (first > 0)) & (at + 16).le(row.end));
            }
        }
        // The lanes that staged a row share its two ends.
        let (sharers, head_end) = (1 << spread.0.row_lanes.len(), (own.start + 15) & -16);
        for first in (0..16).step_by((sharers * bytes) as usize) {
            let at = k.lane() / spread.0.row_lanes[0] % sharers * bytes + first;
            if !to.alignment.rows {
                plan(own, own.start + at, bytes, (own.start + at).lt(head_end.min(own.end)));
            }
            let tail = (own.end & -16).max(head_end) + at;
            plan(own, tail, bytes, tail.lt(own.end));
        }
        moves.into_iter().for_each(write);
    }
}
