//! Each wave stages 16 rows of a chunk and hands them to the copy engine, so no wave waits for another.

use std::{collections::BTreeSet, ops::Range};

use kgraph::{
    Op, Place, Type, Value,
    op::{Fence, Queue, Tile},
    signature::TensorMapId,
};

use super::Epilogue;
use crate::lower::{
    Context, LINE_BYTES, Slot,
    accumulators::{Accumulators, FRAGMENT_COLS, half_row, lane_position},
    geometry::{BLOCK_ROWS, Parcel},
    shared::swizzled,
};

/// The columns of one matrix load or store: two fragments.
const MATRIX_COLS: u32 = 2 * FRAGMENT_COLS;

/// The pipeline's stages that hold this tile's parcels.
pub(in crate::lower) struct Deliveries<'r, 'b> {
    pub(in crate::lower) stages: Vec<Place<'b>>,
    /// Gives a stage back, by its position in `stages`.
    pub(in crate::lower) release: &'r dyn Fn(usize),
}

/// The map through which a parcel is loaded.
pub(in crate::lower) fn parcel_map(context: &Context<'_>, parcel: &Parcel) -> TensorMapId {
    let tile = [context.config.tile[0], context.geometry.chunks[parcel.chunk].len() as u32];
    let element = context.spec.addends[parcel.addend].element;
    context.declared.tensor_map(Slot::Addend(parcel.addend), element, context.work.extent, 1, tile)
}

fn output_map(context: &Context<'_>, cols: &Range<u32>) -> TensorMapId {
    let (element, tile) = (context.spec.output.element, [BLOCK_ROWS, cols.len() as u32]);
    context.declared.tensor_map(Slot::Output, element, context.work.extent, 1, tile)
}

/// Asks for the epilogue's maps, which would otherwise miss the cache when it starts.
pub(in crate::lower) fn prefetch_maps(context: &Context<'_>) {
    let outputs = context.geometry.chunks.iter().map(|cols| output_map(context, cols));
    let parcels = context.geometry.parcels.iter().map(|parcel| parcel_map(context, parcel));
    for map in BTreeSet::from_iter(outputs.chain(parcels)) {
        context.k.push(Op::PrefetchMap(map));
    }
}

impl<'b> Epilogue<'_, 'b> {
    pub(super) fn store_bulk(
        &self,
        acc: &Accumulators<'b>,
        buffers: u32,
        deliveries: Option<Deliveries<'_, 'b>>,
    ) {
        let Context { k, geometry, shared, .. } = self.context;
        let stages = deliveries.as_ref().map_or(&[][..], |deliveries| &deliveries.stages);
        let mut sequence = 0;
        for (chunk, cols) in geometry.chunks.iter().enumerate() {
            let parcels: Vec<_> =
                geometry.parcels.iter().filter(|parcel| parcel.chunk == chunk).collect();
            for block in 0..acc.blocks {
                let buffer = shared.staging
                    + k.wave() * geometry.wave_staging_bytes
                    + sequence % buffers * BLOCK_ROWS * LINE_BYTES;
                let results = self.chunk_results(acc, block, cols, &parcels, stages);
                if sequence == 0 || sequence >= buffers {
                    let pending = if sequence == 0 { 0 } else { buffers - 1 };
                    k.when(k.elected(), || {
                        _ = k.push(Op::Wait { queue: Queue::TensorStore, pending })
                    });
                    k.push(Op::WaveBarrier);
                }
                self.stage(buffer, cols.len() as u32, &results);
                self.send(buffer, acc.origin[0] + acc.row(block, 0), cols);
                sequence += 1;
            }
            let next = geometry
                .parcels
                .iter()
                .find(|parcel| parcel.chunk > chunk)
                .map_or(geometry.parcel_stages, |parcel| parcel.stage);
            if let Some((deliveries, first)) = deliveries.as_ref().zip(parcels.first()) {
                (first.stage..next).for_each(|stage| (deliveries.release)(stage as usize));
            }
        }
    }

    /// The packed pairs of a chunk, by column and then by half.
    fn chunk_results(
        &self,
        acc: &Accumulators<'b>,
        block: u32,
        cols: &Range<u32>,
        parcels: &[&Parcel],
        stages: &[Place<'b>],
    ) -> Vec<Vec<Value<'b>>> {
        let (k, width) = (self.context.k, cols.len() as u32 * 2);
        let mut results = Vec::new();
        for col in cols.clone().step_by(MATRIX_COLS as usize) {
            let load = |parcel: &&Parcel| {
                let rows = stages[parcel.stage as usize]
                    + parcel.offset
                    + (acc.origin[0] + acc.row(block, 0)) * width;
                let dest = k.vars("delivered", Type::I32, 4);
                k.push(Op::LoadMatrix {
                    dest,
                    from: (rows + self.matrix_row(width, col - cols.start)).address(),
                    transpose: false,
                });
                (parcel.addend, dest)
            };
            let loaded: Vec<_> = parcels.iter().map(load).collect();
            for matrix in 0..4 {
                let delivered: Vec<_> = loaded
                    .iter()
                    .map(|(addend, words)| (*addend, k.value(words.at(matrix))))
                    .collect();
                results.push(
                    self.result(
                        acc,
                        block,
                        matrix % 2,
                        col + matrix / 2 * FRAGMENT_COLS,
                        &delivered,
                    )
                    .1,
                );
            }
        }
        results
    }

    /// The row that this lane addresses when four matrices of 16-bit elements move.
    fn matrix_row(&self, width: u32, col: u32) -> Value<'b> {
        let lane = self.context.k.lane();
        swizzled(lane % BLOCK_ROWS * width + lane / BLOCK_ROWS * 16 + col * 2, width)
    }

    fn stage(&self, buffer: Place<'b>, cols: u32, results: &[Vec<Value<'b>>]) {
        let (k, bytes) = (self.context.k, self.context.spec.output.element.bytes());
        let ([lane_row, lane_col], width) = (lane_position(k), cols * bytes);
        if bytes == 2 {
            for (index, matrices) in (0..).zip(results.chunks(4)) {
                let to = (buffer + self.matrix_row(width, index * MATRIX_COLS)).address();
                k.push(Op::StoreMatrix {
                    to,
                    values: matrices.iter().map(|words| words[0].id()).collect(),
                    transpose: false,
                });
            }
        } else {
            for (index, words) in (0..).zip(results) {
                let offset = (lane_row + half_row(index % 2)) * width
                    + (lane_col + index / 2 * FRAGMENT_COLS) * bytes;
                (buffer + swizzled(offset, width)).store_if(true, words, 2 * bytes);
            }
        }
    }

    fn send(&self, buffer: Place<'b>, row: Value<'b>, cols: &Range<u32>) {
        let (k, map) = (self.context.k, output_map(self.context, cols));
        let [first_row, first_col] = self.segment.origin;
        let origin =
            [first_col + cols.start, first_row + row, self.segment.batch].map(Value::id).into();
        k.push(Op::Fence(Fence::AsyncProxy));
        k.push(Op::WaveBarrier);
        k.when(k.elected(), || {
            k.push(Op::TensorStore { to: Tile { map, origin }, from: buffer.address() });
            k.push(Op::Commit(Queue::TensorStore));
        });
    }
}
