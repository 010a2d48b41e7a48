//! Stores whole rows that follow each other without gaps as one run, 16 bytes at a time.
//!
//! A wave stages them as they will lie, shifted by their address modulo 16. Only the run's two ends
//! go element by element.

use kgraph::{Op, Type, Value, signature::Memory};

use super::{Epilogue, Staging, StoreMethod, result};
use crate::{Distribution, GlobalTile, element, transfer::VECTOR_BYTES};

impl<'k> Staging<'k> {
    /// So many `rows` at a time.
    #[track_caller]
    pub(super) fn store_dense(
        &self,
        spread: &Distribution<'k>,
        to: &GlobalTile<'k>,
        rows: u32,
        epilogue: &impl Epilogue<'k>,
    ) {
        let (k, bytes, [height, width]) = (self.k, to.element.bytes(), spread.shape());
        let memory = k.edit(|graph| graph.signature.buffers[to.place.buffer()].memory);
        let suits = to.is_contiguous()
            && matches!(memory, Memory::Global { align: 16.., .. })
            && spread.0.waves == [1, 1]
            && rows > 0
            && rows.is_multiple_of(8)
            && StoreMethod::Dense(rows).wave_bytes(&k.target(), width * bytes) <= self.bytes;
        if !k.require(suits, || {
            "dense stores need one wave's tile, staging for eights of its rows, and contiguous rows in a buffer at a multiple of 16 bytes".into()
        }) {
            return;
        }
        let staged = self.start + k.wave() * self.bytes;
        let (zero, run) = (k.value(0), to.alignment.vector.clamp(1, 2));
        let columns = to.matrix_axes()[1].size.min(width).max(1);
        let (pitch, [own_row, own_column]) = (columns * bytes, spread.origin());
        for first in (0..height).step_by(rows as usize) {
            let global = to.place_of([zero; 2], [first, 0]);
            let start = k.value(global.address().offset).cast(Type::I32) & 15;
            let tile = result(epilogue, &spread.part([first..first + rows, 0..width]));
            let [downs, acrosses] = &tile.distribution.0.offsets;
            for (&down, values) in downs.iter().zip(tile.values.chunks(acrosses.len())) {
                let row = staged + start + (own_row + (down - first)) * pitch;
                for (index, &across) in acrosses.iter().enumerate().step_by(run as usize) {
                    let words = element::pack_run(to.element, values, index, run as usize);
                    let exists = k.value(across).lt(columns - own_column);
                    (row + (own_column + across) * bytes).store_if(exists, &words, run * bytes);
                    // The checks cannot tell one row's bytes from the next one's.
                    k.push(Op::WaveBarrier);
                }
            }
            let end = start + (to.remaining(0, zero) - first).min(rows).max(0) * pitch;
            let global = global + -start.wide();
            let (lanes, mut moves) = (k.target().lanes, Vec::new());
            let mut load = |at: Value<'k>, bytes: u32, exists: Value<'k>| {
                let at = at.min(self.bytes - bytes);
                let words = k.values((staged + at).load_if(exists, Type::I32, bytes));
                moves.push((global + at, exists, words, bytes));
            };
            // The last vector that a shifted run touches is never whole.
            for vector in (0..rows * width * bytes / VECTOR_BYTES).step_by(lanes as usize) {
                let at = (k.lane() + vector) * VECTOR_BYTES;
                load(at, VECTOR_BYTES, (start.le(at) | (vector > 0)) & (at + VECTOR_BYTES).le(end));
            }
            let (is_head, head_end) = (k.lane().lt(lanes / 2), (start + 15) & -16);
            let at =
                is_head.select(start, (end & -16).max(head_end)) + k.lane() % (lanes / 2) * bytes;
            load(at, bytes, at.lt(is_head.select(head_end.min(end), end)));
            for (to, exists, words, bytes) in moves {
                to.store_if(exists, &words, bytes);
            }
            k.push(Op::WaveBarrier);
        }
    }
}
