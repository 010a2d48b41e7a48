//! The kernel for thin and tiny problems, which are bound by memory.
//!
//! A workgroup copies one block of A and of B as they lie, whatever their alignment, and its waves
//! take the block's tiles in turn. Several workgroups share a multiprocessor, so that some multiply
//! while others wait. With one stage the block has all its k at once; with more it passes through a
//! pipeline, and has at most one tile for each wave. If there are fewer tiles than waves, each
//! tile's waves share its k.

mod epilogue;
mod spec;
pub(super) mod sum;
pub(super) mod vector;

use kgraph::{Feature, Op, Type};
use ktile::{Distribution, Kernel, Lifetime, MatrixScope, RawBuffer, RawProduct, RawTile, Value};
pub(super) use spec::workgroup;
pub(crate) use spec::{Raw, STEP_BYTES, ThinShape, ThinSpec};

use self::epilogue::Epilogue;
use super::{Argument, Declarations, Slot};
use crate::{Config, command::Major};

/// What a workgroup computes.
struct Block<'a, 'k> {
    declared: &'a Declarations<'k>,
    shape: &'a ThinShape,
    buffer: RawBuffer<'k>,
    /// Its first row, column and matrix, and how many it has of each.
    origin: [Value<'k>; 3],
    sizes: [Value<'k>; 3],
    /// Where its A and B start in their buffers.
    offsets: [Value<'k>; 2],
    /// Its part of k, of so many, and its trips along k. The parts take trips in turn, so that the
    /// launch reads neighbouring bytes together.
    split: Value<'k>,
    splits: Value<'k>,
    trips: Value<'k>,
}

pub(super) fn lower<'k>(declared: &Declarations<'k>, spec: &ThinSpec, config: &Config) {
    let (k, shape, waves) = (declared.k, &spec.shape, config.tile_waves());
    let (method, row_bytes) = shape.staging(config);
    let staging = k.staging_for(method, row_bytes, Lifetime::Kernel);
    let block = Block::new(declared, shape, config);
    let first = block.tiles(k.value(0), block.buffer);
    if k.target().has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        // Only those that start beside the previous launch have time to spare.
        k.when(k.workgroup().lt(declared.argument(Argument::Workers)), || {
            first.iter().for_each(RawTile::prefetch);
        });
        k.push(Op::AwaitLaunches);
    }

    let [down, across] =
        [0, 1].map(|axis| declared.argument(Argument::Block(axis)).div_ceil(config.tile[axis]));
    let tiles = down * across * declared.argument(Argument::Block(2));
    let slices = match shape.may_slice(config) {
        true => declared.argument(Argument::Slices),
        false => k.value(1),
    };
    let at_once = tiles.min(waves).max(1);
    let (slice, own) = (k.wave() / at_once, k.wave() % at_once);
    let spread = Distribution::accumulator_on(k, config.tile, [1, 1], MatrixScope::Wave);
    let sums = spread.registers("sums");
    let each_round = |round: Value<'k>| {
        let tile = round + own;
        let within = [
            tile / across % down * config.tile[0],
            tile % across * config.tile[1],
            tile / across / down,
        ];
        let within @ [row, column, matrix] = within.map(|index| k.keep("within", index));
        let exists =
            (0..3).fold(slice.lt(slices), |all, axis| all & within[axis].lt(block.sizes[axis]));
        sums.set(0.0);
        let multiply = |tiles| {
            let (origin, is_shallow) = ([row, column], shape.is_shallow);
            let product = RawProduct { tiles, matrix, origin, slice, slices, is_shallow };
            k.when(exists, || sums.mma_raw(&product));
        };
        match config.stages {
            1 => multiply(first),
            stages => block.pipelined(stages, multiply),
        }
        k.when(k.value(1).lt(slices), || {
            sums.add_over_waves(block.buffer, at_once, slice.equals(0).select(slices, 1));
        });
        k.when(exists & slice.equals(0), || {
            let [row, column, matrix] = [0, 1, 2].map(|axis| block.origin[axis] + within[axis]);
            let matrix = matrix * splits(declared, config) + block.split;
            let epilogue = Epilogue { declared, spec: &spec.gemm, matrix, origin: [row, column] };
            epilogue.store(&staging, &sums);
        });
    };
    if config.stages > 1 {
        return each_round(k.value(0));
    }
    block.buffer.copy(&first);
    k.commit_copies();
    k.wait_copies(0);
    k.for_range(0, tiles, waves, each_round);
}

/// Into how many parts k is split among workgroups.
fn splits<'k>(declared: &Declarations<'k>, config: &Config) -> Value<'k> {
    match config.stream {
        true => declared.argument(Argument::Splits),
        false => declared.k.value(1),
    }
}

impl<'a, 'k> Block<'a, 'k> {
    /// Blocks that read the same A or B are neighbours in the launch.
    fn new(declared: &'a Declarations<'k>, shape: &'a ThinShape, config: &Config) -> Self {
        let (k, splits): (&Kernel, _) = (declared.k, splits(declared, config));
        let most = [0, 1, 2].map(|axis| declared.argument(Argument::Block(axis)));
        let [down, across, groups] =
            [0, 1, 2].map(|axis| (declared.extent(axis) - 1) / most[axis] + 1);
        k.set_workgroups(down * across * splits * groups);
        let (index, matrix_part) = (k.workgroup(), k.workgroup() / across / down);
        let indices = [index / across % down, index % across, matrix_part / splits];
        let origin = [0, 1, 2].map(|axis| k.keep("origin", indices[axis] * most[axis]));
        let split = matrix_part % splits;
        let last_block = (declared.argument(Argument::K) - 1) / declared.argument(Argument::BlockK);
        let size = |axis: usize| (declared.extent(axis) - origin[axis]).min(most[axis]);
        let offset = |side: usize| {
            let (slot, first) = (Slot::Operand(side, 0), [origin[side], k.value(0), origin[2]]);
            let start = declared.argument(Argument::Misalignment(slot)).wide();
            k.keep(
                "offset",
                (0..3).fold(start, |sum, axis| sum + declared.stride(slot, axis) * first[axis]),
            )
        };
        Self {
            declared,
            shape,
            buffer: k.raw_buffer("operands", shape.buffer_bytes),
            origin,
            sizes: [0, 1, 2].map(|axis| k.keep("size", size(axis))),
            split,
            offsets: [0, 1].map(offset),
            splits,
            trips: k.keep("trips", ((last_block - split) / splits).max(0) + 1),
        }
    }

    /// Gives `multiply` the A and B of each trip, while those of the next ones are on their way.
    fn pipelined(&self, stages: u32, multiply: impl Fn([RawTile<'k>; 2])) {
        let k = self.declared.k;
        let start = |trip: Value<'k>| {
            let buffer = self.buffer.stage(trip % stages, stages);
            k.when(trip.lt(self.trips), || buffer.copy(&self.tiles(trip, buffer)));
            k.commit_copies();
        };
        (0..stages - 1).for_each(|trip| start(k.value(trip)));
        k.for_range(0, self.trips, 1, |trip| {
            k.wait_copies(stages - 2);
            start(trip + (stages - 1));
            multiply(self.tiles(trip, self.buffer.stage(trip % stages, stages)));
        });
        k.wait_copies(0);
    }

    /// Its A and B in one trip along k.
    fn tiles(&self, trip: Value<'k>, buffer: RawBuffer<'k>) -> [RawTile<'k>; 2] {
        let (declared, k) = (self.declared, self.declared.k);
        let most = declared.argument(Argument::BlockK);
        let at = (trip * self.splits + self.split) * most;
        let depth = (declared.argument(Argument::K) - at).min(most);
        [0, 1].map(|side| {
            let (Raw { element, major, alignment, held }, slot) =
                (self.shape.operands[side], Slot::Operand(side, 0));
            let stored =
                |outer, depth| if major == Major::K { [outer, depth] } else { [depth, outer] };
            let [rows, columns] = stored(self.sizes[side], depth);
            let stride = declared.stride(slot, 1 - major as usize).cast(Type::I32);
            let along_k = if major == Major::K { k.value(element.bytes()) } else { stride };
            let offset = k.keep("offset", self.offsets[side] + along_k.wide() * at.wide());
            RawTile {
                from: declared.buffer(slot) + offset,
                element,
                shape: [self.sizes[2], rows, columns],
                stride,
                alignment,
                is_k_major: major == Major::K,
                held,
                buffer,
                start: if side == 0 { k.value(0) } else { declared.argument(Argument::RightStart) },
                pitches: [0, 1].map(|axis| declared.argument(Argument::Pitch(side, axis))),
            }
        })
    }
}
