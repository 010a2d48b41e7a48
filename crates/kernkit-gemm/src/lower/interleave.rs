//! Reads an A whose rows are not aligned where it lies, with no copy.
//!
//! Every eighth row of 16-bit elements has the same alignment, and is a multiple of 16 bytes from the
//! next. So each class of rows is a matrix that TMA can address, from the aligned address up to 7
//! elements before it. The tiles of B start as many elements before k = 0, where they read zeros,
//! and the consumers clear what A's tile has there, since it could be a NaN.

use kgraph::{Op, Type, Value, op::Fence};
use ktile::{Alignment, Global, Shared};

use super::{Argument, Declarations, Slot, operands::Operand};
use crate::{Config, command::CLASSES};

const A: Slot = Slot::Operand(0, 0);

/// The rows in one class.
pub(super) fn class_rows<'k>(declared: &Declarations<'k>, class: Value<'k>) -> Value<'k> {
    (declared.argument(Argument::AllRows) + (CLASSES - 1) - class) / CLASSES
}

/// The elements from the buffer's start to a class's first.
fn class_start<'k>(declared: &Declarations<'k>, class: Value<'k>) -> Value<'k> {
    (declared.stride(A, 0).cast(Type::I32) >> 1) * class
        + declared.argument(Argument::Misalignment(A)) / 2
}

/// The elements by which a class's tiles start before k = 0.
pub(super) fn lead<'k>(declared: &Declarations<'k>, class: Value<'k>) -> Value<'k> {
    class_start(declared, class) & (CLASSES - 1)
}

/// The aligned column of its [`global`] at which a class's tiles start.
pub(super) fn first_k<'k>(declared: &Declarations<'k>, class: Value<'k>) -> Value<'k> {
    class_start(declared, class) - lead(declared, class)
}

/// One class's matrix, which starts with the buffer and ends where its rows do.
pub(super) fn global<'k>(declared: &Declarations<'k>, a: &Operand, class: u32) -> Global<'k, 3> {
    let (k, pitch) = (declared.k, (declared.stride(A, 0) * CLASSES) & -16);
    let end = class_start(declared, k.value(class)).wide() + declared.argument(Argument::K);
    Global {
        k,
        place: declared.buffer(A),
        element: a.element,
        shape: [k.value(1), class_rows(declared, k.value(class)).max(1), end],
        strides: [pitch, pitch, k.value(a.element.bytes()).wide()],
        alignment: Alignment { rows: true, vector: 1 },
        // A workgroup may need only one class.
        prefetches_maps: false,
    }
}

/// Clears what precedes k = 0 in this warpgroup's rows of a tile's first stage.
pub(super) fn clear_lead<'k>(
    declared: &Declarations<'k>,
    config: &Config,
    class: Value<'k>,
    a: Shared<'k>,
) {
    let (k, target, lead) = (declared.k, declared.k.target(), lead(declared, class));
    let (waves, zero) = (target.warpgroup_waves, k.value(0));
    let (threads, rows) = (waves * target.lanes, config.tile[0] / config.waves[0] * waves);
    for first in (0..rows).step_by(threads as usize) {
        let row = k.thread() % threads + first;
        let vector = a.place_of([k.wave() % config.tile_waves() / waves * rows, zero], [row, zero]);
        let words = (0..).zip(vector.load_if(row.lt(rows), Type::I32, 16).iter()).map(
            |(index, word): (i32, _)| {
                k.value(word)
                    & lead.le(2 * index).select(-1, lead.equals(2 * index + 1).select(-1 << 16, 0))
            },
        );
        vector.store_if(row.lt(rows), &words.collect::<Vec<_>>(), 16);
    }
    k.push(Op::Fence(Fence::AsyncProxy));
    k.sync_waves(waves);
}
