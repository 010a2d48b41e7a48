//! The gate and the up projection as two operands, each a view of half of `gate_up`'s tensors.

use super::{notation::Weights, stages::Placed};
use crate::{call::Array, expression::NIBBLES, lower::BLOCK_COLUMNS};

/// For valid `tensors` of these weights, whose matrices give `2 * n` columns: each one's two halves, or
/// none if both share it. `None` if the halves meet inside a word or a block.
pub(super) fn halves(
    weights: &Weights,
    tensors: &[Placed],
    n: u64,
) -> Option<Vec<Option<[Placed; 2]>>> {
    let format = weights.format.as_deref().map(str::to_ascii_lowercase);
    let half = |(position, placed): (usize, &Placed)| {
        let (shape, strides) = (placed.array.shape(), placed.array.strides());
        // Which axis from the last has n, and the least that can be cut from it.
        let (back, unit) = match (format.as_deref(), position) {
            (Some("mxfp4"), 0) => (3, 1),
            (None | Some("mxfp4"), _) | (Some("scaled"), 0) => (2, 1),
            (Some("scaled"), _) => match shape.iter().rev().nth(1) {
                Some(&count @ 2..) => (2, (2 * n).div_ceil(count).next_power_of_two()),
                _ => return Some(None),
            },
            (Some("gptq" | "awq"), ..3) => (1, NIBBLES),
            (_, ..2) => (1, BLOCK_COLUMNS.into()),
            // A header, or the order of the rows along k.
            _ => return Some(None),
        };
        let axis = shape.len().checked_sub(back)?;
        let (element, size) = (placed.array.element(), shape[axis] / 2);
        let axes = shape.iter().zip(strides).enumerate();
        let axes = axes.map(|(at, (&own, &stride))| (if at == axis { size } else { own }, stride));
        let array = Array::strided(element, axes);
        let view = |index: u64| Placed {
            memory: placed.memory,
            offset: index * size * strides[axis] * u64::from(element.bytes()),
            array: array.clone(),
        };
        (n.is_multiple_of(unit) && shape[axis].is_multiple_of(2)).then(|| Some([0, 1].map(view)))
    };
    tensors.iter().enumerate().map(half).collect()
}
