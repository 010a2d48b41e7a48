//! Each wave stages 16 rows of a chunk by `stmatrix`, and hands them to TMA.

use kgraph::{
    Op, Source,
    op::{Fence, Queue},
};

use super::{Epilogue, Staging, StoreMethod, result};
use crate::{Distribution, GlobalTile, Shared, SharedLayout, Tile, element};

pub(super) const ROW_BYTES: u32 = 128;

impl<'k> Staging<'k> {
    #[track_caller]
    pub(super) fn store_tma(
        &self,
        spread: &Distribution<'k>,
        to: &GlobalTile<'k>,
        buffers: u32,
        epilogue: &impl Epilogue<'k>,
    ) {
        let (k, rows, at) = (self.k, self.k.target().wave_tile()[0], Source::caller());
        let when_elected = |ops: &[Op]| {
            k.when(k.elected(), || ops.iter().for_each(|op| k.push_at(op.clone(), at.clone())))
        };
        let mut sequence = 0;
        for (chunk, columns) in StoreMethod::chunks(spread.wave_columns(), to.element).enumerate() {
            let layout = SharedLayout::new(to.element, rows, columns.len() as u32);
            for row in spread.block_rows() {
                let buffer =
                    Shared::new(k, self.place + sequence % buffers * rows * ROW_BYTES, layout);
                let tile = result(epilogue, &spread.part([row..row + rows, columns.clone()]));
                if sequence == 0 || sequence >= buffers {
                    let pending = if sequence == 0 { 0 } else { buffers - 1 };
                    when_elected(&[Op::Wait { queue: Queue::TensorStore, pending }]);
                    k.push(Op::WaveBarrier);
                }
                stage(buffer, &tile);
                k.push(Op::Fence(Fence::AsyncProxy));
                k.push(Op::WaveBarrier);
                let to = to.tma(
                    [spread.0.wave[0] + row, spread.0.wave[1] + columns.start],
                    layout.shape,
                    layout.swizzle(),
                );
                when_elected(&[
                    Op::TensorStore { to, from: buffer.place.address() },
                    Op::Commit(Queue::TensorStore),
                ]);
                sequence += 1;
            }
            epilogue.chunk_done(chunk);
        }
    }
}

/// Writes one block of a chunk into a buffer of its size.
#[track_caller]
fn stage<'k>(buffer: Shared<'k>, tile: &Tile<'k>) {
    let (k, element, spread) = (buffer.k, buffer.layout.element, &tile.distribution.0);
    if element.bytes() == 2 {
        let words = element::pack(element, &tile.distribution.in_register_order(tile));
        for (column, matrices) in (0..).step_by(16).zip(words.chunks(4)) {
            let (to, values) = (
                buffer.matrix_row(k.value(0), column).address(),
                matrices.iter().map(|word| word.id()).collect(),
            );
            k.push(Op::StoreMatrix { to, values, transpose: false });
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
