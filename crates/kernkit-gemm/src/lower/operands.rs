//! The tiles of A and B in one k-block of a stage: those of A, and then those of B.
//!
//! The parts of a split `f32` operand follow each other.

use kgraph::Place;
use ktile::{Alignment, DataType, Global, Kernel, Shared, SharedLayout, Value};

use super::{Argument, Declarations, GemmSpec, K_BLOCK_BYTES, Slot};
use crate::{
    Config,
    command::{K_AXIS, Major},
};

/// One tile of A or B.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) slot: Slot,
    /// 0 for A, and 1 for B.
    pub(super) side: usize,
    pub(super) element: DataType,
    pub(super) major: Major,
    /// Its rows of A, or columns of B.
    pub(super) extent: u32,
    /// From the start of the k-block.
    offset: u32,
    /// Whether it comes in pieces along its rows or columns, and along k.
    is_in_pieces: [bool; 2],
}

/// By side, then by position.
pub(super) fn operands(spec: &GemmSpec, config: &Config) -> [Vec<Operand>; 2] {
    let mut end = 0;
    [0, 1].map(|side| {
        let extent = config.tile[side];
        let operand = |(index, &(element, major))| {
            let offset = end;
            end += spec.parts() * extent * K_BLOCK_BYTES;
            let (slot, is_in_pieces) = (
                Slot::Operand(side, index),
                [side, K_AXIS].map(|it| spec.pieces_along(it).is_some()),
            );
            Operand { slot, side, element, major, extent, offset, is_in_pieces }
        };
        spec.operands[side].iter().enumerate().map(operand).collect()
    })
}

impl Operand {
    /// The same tile, from the tensor of one of a concatenation's pieces.
    pub(super) fn of_piece(&self, spec: &GemmSpec, piece: u32) -> Self {
        let Slot::Operand(side, index) = self.slot else { return *self };
        Self {
            slot: Slot::Operand(side, piece as usize * spec.operands[side].len() + index),
            ..*self
        }
    }

    /// With only the first columns, if it is a K-major B. Its place stays.
    pub(super) fn narrowed(&self, width: u32) -> Self {
        Self { extent: if self.side == 1 { width } else { self.extent }, ..*self }
    }

    /// Its elements along k.
    pub(super) fn block_k(&self) -> u32 {
        K_BLOCK_BYTES / self.element.bytes()
    }

    /// Values along m or n, and along k, in the order in which it is stored.
    pub(super) fn stored<T>(&self, outer: T, k: T) -> [T; 2] {
        if self.major == Major::K { [outer, k] } else { [k, outer] }
    }

    pub(super) fn layout(&self) -> SharedLayout {
        SharedLayout { element: self.element, shape: self.stored(self.extent, self.block_k()) }
    }

    /// One part's tile as it is stored, in the k-block that starts at `block`.
    pub(super) fn tile<'k>(&self, k: &'k Kernel, block: Place<'k>, part: u32) -> Shared<'k> {
        k.shared_tile_at(block + (self.offset + part * self.extent * K_BLOCK_BYTES), self.layout())
    }

    /// That tile as a product takes it: `m x k`, or `k x n`.
    pub(super) fn matrix<'k>(&self, k: &'k Kernel, block: Place<'k>, part: u32) -> Shared<'k> {
        let tile = self.tile(k, block, part);
        if (self.major == Major::K) == (self.side == 0) { tile } else { tile.t() }
    }

    /// Its tensor of so many matrices, as it is stored.
    pub(super) fn global<'k>(
        &self,
        declared: &Declarations<'k>,
        matrices: Value<'k>,
    ) -> Global<'k, 3> {
        let (&Self { slot, element, .. }, k) = (self, declared.k);
        let [outer, depth] =
            [(0, Argument::Extent(self.side)), (1, Argument::K)].map(|(axis, whole)| {
                declared.argument(if self.is_in_pieces[axis] {
                    Argument::Size(slot, axis)
                } else {
                    whole
                })
            });
        let [rows, columns] = self.stored(outer, depth);
        Global {
            k,
            place: declared.buffer(slot),
            element,
            shape: [matrices, rows, columns],
            strides: [
                declared.stride(slot, 2),
                declared.stride(slot, self.stored(0, 1)[0]),
                k.value(element.bytes()).wide(),
            ],
            alignment: Alignment { rows: true, vector: 1 },
            prefetches_maps: true,
        }
    }
}
