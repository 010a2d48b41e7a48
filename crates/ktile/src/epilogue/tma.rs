//! Each wave stages 16 rows of a chunk by `stmatrix`, and hands them to TMA. Transposed, each
//! warpgroup does so with its 64.

use kgraph::{
    Op, Source, Type, Value,
    op::{Fence, Queue},
};

use super::{Epilogue, Staging, StoreMethod, result};
use crate::{
    Distribution, GlobalTile, Shared, SharedLayout, Tile, element, global::moved,
    transfer::VECTOR_BYTES,
};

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
        // It takes a warpgroup's rows to make transposed ones of 128 bytes. But where k is split, its
        // waves may finish a tile in different workgroups.
        let is_together = is_transposed && !k.parts_warpgroups.get();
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
            // A clipped tile's last chunks may lie wholly past its end. Under ping-pong they are not in
            // the way, and the checks would have too many cases.
            let is_needed = match is_transposed && to.is_clipped(0) && !k.has_ping_pong.get() {
                true => k.value(columns.start).lt(to.remaining(0, spread.0.wave[1])),
                false => k.value(true),
            };
            k.when(is_needed, || {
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
                    let store = Op::TensorStore {
                        to: to.tma(origin, layout.shape, layout.swizzle()),
                        from: place.address(),
                    };
                    if to.is_clipped(0) {
                        // TMA stops only at the tensor's own end.
                        let corner = [origin[0], origin[1] - own_row];
                        k.branch(
                            k.value(layout.shape[0]).le(to.remaining(0, corner[0])),
                            || in_one_lane(&[store]),
                            || copy_out(buffer, to, corner, waves),
                        );
                        in_one_lane(&[Op::Commit(Queue::TensorStore)]);
                    } else {
                        in_one_lane(&[store, Op::Commit(Queue::TensorStore)]);
                    }
                    sequence += 1;
                }
            });
            epilogue.chunk_done(chunk);
        }
    }
}

/// So many waves store a buffer themselves, 16 bytes at a time, with its first element at `corner`.
#[track_caller]
fn copy_out<'k>(buffer: Shared<'k>, to: &GlobalTile<'k>, corner: [Value<'k>; 2], waves: u32) {
    let (k, [rows, columns]) = (buffer.k, buffer.layout.shape);
    let (length, threads) = (VECTOR_BYTES / to.element.bytes(), waves * k.target().lanes);
    let (across, thread) = (columns / length, k.thread() % threads);
    let own = [thread / across, thread % across * length];
    let base = [0, 1].map(|axis| corner[axis] + own[axis]);
    let load = |row: u32| {
        let from = buffer.place_of([k.value(row / 8 * 8), k.value(0)], [own[0] + row % 8, own[1]]);
        (row, k.values(from.load_if(own[0].lt(rows - row), Type::I32, VECTOR_BYTES)))
    };
    let loaded: Vec<_> = (0..rows).step_by((threads / across) as usize).map(load).collect();
    for (row, words) in loaded {
        let (place, exists) = (to.place_of(base, [row, 0]), to.has(base, [row, 0]));
        to.write(
            place,
            moved(base, [row, 0]),
            exists & own[0].lt(rows - row),
            &words,
            VECTOR_BYTES,
        );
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
