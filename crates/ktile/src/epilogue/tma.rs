//! Each wave stages 16 rows of a chunk by `stmatrix`, and hands them to TMA. Transposed, each
//! warpgroup does so with its 64.

use kgraph::{
    Op, Source, Value,
    op::{Fence, Queue},
};

use super::{Epilogue, Staging, StoreMethod, result};
use crate::{Distribution, GlobalTile, Shared, SharedLayout, Tile, element};

pub(super) const ROW_BYTES: u32 = 128;

impl<'k> Staging<'k> {
    /// `to` is as it is stored.
    #[track_caller]
    pub(super) fn store_tma(
        &self,
        spread: &Distribution<'k>,
        to: &GlobalTile<'k>,
        is_transposed: bool,
        buffers: u32,
        epilogue: &impl Epilogue<'k>,
    ) {
        let (k, rows, at) = (self.k, self.k.target().wave_tile()[0], Source::caller());
        // It takes a warpgroup's rows to make transposed ones of 128 bytes. But under Stream-K its waves
        // may finish a tile in different workgroups.
        let is_together = is_transposed && !k.has_stream_k.get();
        let waves = if is_together { k.target().warpgroup_waves } else { 1 };
        let (own_row, place) =
            (k.wave() % waves * rows, self.start + k.wave() / waves * (waves * self.bytes));
        let in_one_lane = |ops: &[Op]| {
            k.when(own_row.equals(0), || {
                k.when(k.elected(), || ops.iter().for_each(|op| k.push_at(op.clone(), at.clone())));
            })
        };
        let sync = || if is_together { k.sync_waves(waves) } else { _ = k.push(Op::WaveBarrier) };
        let stored =
            |[row, column]: [_; 2]| if is_transposed { [column, row] } else { [row, column] };
        let mut sequence = 0;
        for (chunk, columns) in StoreMethod::chunks(spread.wave_columns(), to.element).enumerate() {
            let mut layout = SharedLayout::new(to.element, waves * rows, columns.len() as u32);
            if is_transposed {
                layout.shape.reverse();
            }
            for row in spread.block_rows() {
                let place = place + sequence % buffers * waves * rows * ROW_BYTES;
                let buffer = Shared { is_transposed, ..Shared::new(k, place, layout) };
                let tile = result(epilogue, &spread.part([row..row + rows, columns.clone()]));
                if sequence == 0 || sequence >= buffers {
                    let pending = if sequence == 0 { 0 } else { buffers - 1 };
                    in_one_lane(&[Op::Wait { queue: Queue::TensorStore, pending }]);
                    sync();
                }
                stage(buffer, own_row, &tile);
                k.push(Op::Fence(Fence::AsyncProxy));
                sync();
                let origin = stored([spread.0.wave[0] + row, spread.0.wave[1] + columns.start]);
                let to = to.tma(origin, layout.shape, layout.swizzle());
                in_one_lane(&[
                    Op::TensorStore { to, from: place.address() },
                    Op::Commit(Queue::TensorStore),
                ]);
                sequence += 1;
            }
            epilogue.chunk_done(chunk);
        }
    }
}

/// Writes one block of a chunk into a buffer of its width, from a row on.
#[track_caller]
fn stage<'k>(buffer: Shared<'k>, first_row: Value<'k>, tile: &Tile<'k>) {
    let (k, element, spread) = (buffer.k, buffer.layout.element, &tile.distribution.0);
    if element.bytes() == 2 {
        let words = element::pack(element, &tile.distribution.in_register_order(tile));
        for (column, matrices) in (0..).step_by(16).zip(words.chunks(4)) {
            let (to, values) = (
                buffer.matrix_row(first_row, column..column + 4 * matrices.len() as u32).address(),
                matrices.iter().map(|word| word.id()).collect(),
            );
            k.push(Op::StoreMatrix { to, values, transpose: buffer.is_transposed });
        }
        return;
    }
    let own = |axis: usize, index: usize| {
        spread.lane[axis] + (spread.offsets[axis][index] - spread.offsets[axis][0])
    };
    for column in (0..spread.offsets[1].len()).step_by(2) {
        for row in 0..spread.offsets[0].len() {
            let pair = element::pack(element, &[0, 1].map(|side| tile.at([row, column + side])));
            buffer.place_of([k.value(0); 2], [own(0, row), own(1, column)]).store_if(
                true,
                &pair,
                2 * element.bytes(),
            );
        }
    }
}
