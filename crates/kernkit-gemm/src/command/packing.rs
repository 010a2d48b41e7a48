//! Which of A and B a pack kernel must copy before the tensor cores can read them.

use kgraph::Feature;
use scratch::Allocator;

use super::{CLASSES, Command, Major, VECTOR_BYTES, View};
use crate::{
    DataType, Error,
    lower::{PARTS, has_mfma},
};

/// A shorter operand is copied K-major, which leaves tiles of any width open to it.
const LEAST_MN_MAJOR_RUN: u64 = 256;

impl Command {
    /// How the main loop reads an operand of this side where it lies. A warpgroup takes its A from
    /// registers too, so it can transpose `Tf32` on the way.
    pub(crate) fn major(&self, side: usize, operand: &View) -> Option<Major> {
        operand.major().or_else(|| {
            let is_transposed = (side, operand.element) == (0, DataType::Tf32)
                && self.hardware.target.has(Feature::AsyncMatrix)
                && self.is_plain()
                && self.concatenation.is_none()
                && operand.is_aligned(Major::Mn as usize, VECTOR_BYTES);
            is_transposed.then_some(Major::Mn)
        })
    }

    /// Copies each operand that cannot be read where it lies.
    pub(crate) fn packed(self) -> Result<Self, Error> {
        let (target, is_weight_only) = (self.hardware.target, self.weight_side().is_some());
        self.with_aligned_words()?.copying(|command, side, operand| {
            let has_tma = target.has(Feature::TensorCopy) && operand.element != DataType::F32;
            // A thread's copy counts as 16 bytes however few it reads, and would pass the tensor's end.
            let ends_whole = |major: Major| {
                (operand.sizes[major as usize] * operand.element_bytes())
                    .is_multiple_of(VECTOR_BYTES)
            };
            // An MFMA's lanes read runs along k, and nothing turns them on the way.
            let needs_k_major = is_weight_only || has_mfma(&target);
            let major =
                command.major(side, operand).filter(|&major| major == Major::K || !needs_k_major);
            let is_readable = major.is_some_and(|major| has_tma || ends_whole(major));
            (!is_readable).then(|| if needs_k_major { Major::K } else { copy_major(operand) })
        })
    }

    /// For a thin kernel, which needs no copies.
    pub(crate) fn in_place(&self, swap: bool) -> Self {
        let command = self.clone();
        if swap { command.swapped() } else { command }
    }

    /// Copies A and B, which are `F32`, into the parts that the tensor cores multiply.
    pub(crate) fn split(mut self) -> Result<Self, Error> {
        self.is_split = true;
        self.copying(|_, _, operand| Some(copy_major(operand)))
    }

    /// Reads a misaligned A where it lies, if [`interleaved`](Self::interleaved) suits it.
    /// B must then be free to start at any k, so it is MN-major.
    pub(crate) fn interleaved_and_packed(self) -> Option<Self> {
        let [left] = self.operands[0][..] else { return None };
        let is_unaligned_along_k =
            left.major().is_none() && left.element_bytes() == 2 && left.is_contiguous(1);
        let [rows, k, _] = left.sizes;
        let spans_fit =
            (2 * k..1 << 27).contains(&left.strides[0]) && rows >= CLASSES.into() && k > 1;
        if !(is_unaligned_along_k
            && spans_fit
            && self.sizes[2] == 1
            && self.concatenation.is_none()
            && self.is_plain()
            && self.matrices().count() == self.outputs.len()
            && self.hardware.target.has(Feature::TensorCopy))
        {
            return None;
        }
        let copy_as = |_: &Self, side, operand: &View| {
            (side == 1 && operand.major() != Some(Major::Mn)).then_some(Major::Mn)
        };
        self.interleaved().copying(copy_as).ok()
    }

    /// `copy_as` says, by side, how an operand's copy is contiguous if it needs one.
    fn copying(
        mut self,
        copy_as: impl Fn(&Self, usize, &View) -> Option<Major>,
    ) -> Result<Self, Error> {
        for side in 0..2 {
            let each_piece = self.operands[side].len() / self.pieces(side);
            for index in 0..self.operands[side].len() {
                if self.encodings[side][index].packing != [1; 2] && !has_mfma(&self.hardware.target)
                {
                    continue;
                }
                let first = self.operands[side][index % each_piece].major();
                let is_grouped = self.grouped_axis() == Some(side);
                let operand = &self.operands[side][index];
                // Later pieces pass through the same stages as the first, so they lie as it does.
                let major = match index < each_piece {
                    // A group may start at any row, which runs along the rows cannot.
                    true if is_grouped => {
                        let is_copied = copy_as(&self, side, operand).is_some();
                        (is_copied || operand.major() != Some(Major::K)).then_some(Major::K)
                    }
                    true => copy_as(&self, side, operand),
                    false => first.filter(|&it| !operand.is_aligned(it as usize, VECTOR_BYTES)),
                };
                let Some(major) = major else { continue };
                let orient = |view: View| if major == Major::Mn { view.transposed() } else { view };
                let from = orient(*operand);
                let to = copy_of(from, self.is_split, &mut self.allocator)?;
                self.copies.push((from, to));
                self.operands[side][index] = orient(to);
            }
        }
        Ok(self)
    }
}

/// How an operand's copy is contiguous: as the operand is, if kernels can read that well.
fn copy_major(operand: &View) -> Major {
    let is_long_run = operand.is_contiguous(0) && operand.sizes[0] >= LEAST_MN_MAJOR_RUN;
    if is_long_run && operand.may_be_transposed() { Major::Mn } else { Major::K }
}

/// A split copy has the parts of each matrix one after the other along its batch axis.
fn copy_of(from: View, is_split: bool, allocator: &mut Allocator) -> Result<View, Error> {
    let (element, parts) = if is_split { (DataType::Bf16, PARTS) } else { (from.element, 1) };
    let [rows, length, batch] = from.sizes;
    View::in_scratch(allocator, element, [rows, length, batch * u64::from(parts)])
}
