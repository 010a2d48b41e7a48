//! How an A or B operand's stored elements become its values.

use kgraph::Storage;

use super::View;
use crate::{DataType, Format, MAX_INT8_K, Problem, Target};

/// The side of a block that spans its axis, however long that is.
pub(crate) const WHOLE_AXIS: u64 = 1 << 31;

/// Axes are the operand's: (row or column, k, batch or expert). Views count stored elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Encoding {
    pub(crate) format: Format,
    /// The values in one stored element.
    pub(crate) packing: [u64; 2],
    /// The values that share a scale. It is 1 along the axis of a `group_index`.
    pub(crate) block: [u64; 2],
    pub(crate) scales: Option<View>,
    /// Eight in an element, along the axis that does not have the groups.
    pub(crate) zeros: Option<View>,
    /// It has a size of 1 along that axis. An index out of range stands for the nearest group.
    pub(crate) group_index: Option<View>,
}

/// An A or B operand.
pub(crate) type Factor = (View, Encoding);

/// Scales as an epilogue operand: whether they vary along rows and columns, and their view.
pub(super) type OuterScales = ([bool; 2], View);

/// An operand's values, written out into scratch memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decode {
    pub(crate) from: Factor,
    pub(crate) to: View,
}

impl Encoding {
    pub(crate) const PLAIN: Self = Self {
        format: Format::Plain,
        packing: [1; 2],
        block: [1; 2],
        scales: None,
        zeros: None,
        group_index: None,
    };

    /// Its scales, zeros and group index.
    pub(crate) fn views(&self) -> impl Iterator<Item = View> + use<> {
        [self.scales, self.zeros, self.group_index].into_iter().flatten()
    }

    pub(crate) fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        [&mut self.scales, &mut self.zeros, &mut self.group_index].into_iter().flatten()
    }
}

/// The operand at a position of the problem, on the left (0) or the right of `@`.
pub(crate) fn factor(problem: &Problem, views: &[View], position: usize, side: usize) -> Factor {
    let view = |at: usize| if side == 0 { views[at] } else { views[at].transposed() };
    let Some((number, form)) = problem.expression.form_of(position) else {
        return (view(position), Encoding::PLAIN);
    };
    // Where the stored rows are among the operand's axes.
    let rows = side ^ usize::from(form.is_transposed);
    let oriented = |stored: [u64; 2]| [stored[rows], stored[1 - rows]];
    let (sides, extents) = (form.block(number), form.turned(problem.extents(position)));
    let block = [0, 1].map(|axis| match problem.unit(sides[axis]) {
        side if side > 1 && side >= extents[axis] && form.definition().block[axis].is_none() => {
            WHOLE_AXIS
        }
        side => side,
    });
    let group_index = |at: usize| if rows == 1 { views[at] } else { views[at].transposed() };
    let encoding = Encoding {
        format: form.format,
        packing: oriented(form.definition().packing),
        block: oriented(block),
        scales: Some(view(form.scales)),
        zeros: form.zeros.map(view),
        group_index: form.group_index.map(group_index),
    };
    (view(position), encoding)
}

/// Takes away scales that do not vary along k, where the epilogue can apply them to the finished sums.
pub(super) fn take_outer_scales(factors: &mut [Factor; 2]) -> Vec<OuterScales> {
    let mut taken = Vec::new();
    let are_integers = factors.iter().all(|(view, _)| view.element == DataType::I8);
    for (side, (codes, encoding)) in factors.iter_mut().enumerate() {
        if let (Format::Scaled, [outer @ (1 | WHOLE_AXIS), along_k], Some(scales)) =
            (encoding.format, encoding.block, encoding.scales)
            && along_k >= codes.sizes[1]
            && !(are_integers && codes.sizes[1] > MAX_INT8_K)
        {
            let varies = [0, 1].map(|axis| axis == side && outer == 1);
            taken.push((varies, if side == 0 { scales } else { scales.transposed() }));
            *encoding = Encoding::PLAIN;
        }
    }
    taken
}

/// Whether a main loop takes a product's left and right operands as they are stored. Otherwise those
/// that are quantised are decoded first.
pub(super) fn is_multiplied_in_place(target: Target, factors: [Factor; 2]) -> bool {
    if factors.iter().all(|(_, it)| (it.format, it.packing) == (Format::Mxfp4, [1, 2])) {
        return target.matrix_elements(DataType::F32).contains(&DataType::E2m1);
    }
    let [left, right] = factors.map(|(view, _)| view.element);
    let step = target.matrix_instruction(left, Storage::Registers).map_or(1, |it| it.shape.k);
    let is_taken = |(_, it): &Factor| match it.format {
        Format::Plain => true,
        Format::Scaled => it.block[1] >= step.into(),
        _ => false,
    };
    factors.iter().all(is_taken) && (left == right || left.is_float8() && right.is_float8())
}

/// The type into which they are decoded: that of a side which is not quantised, or else one with the
/// range of the scales and more digits than any code.
pub(super) fn decoded_element(factors: [Factor; 2]) -> DataType {
    let is_wide = |(view, it): &Factor| it.format == Format::Plain && view.element_bytes() > 1;
    factors.into_iter().find(is_wide).map_or(DataType::Tf32, |(view, _)| view.element)
}
