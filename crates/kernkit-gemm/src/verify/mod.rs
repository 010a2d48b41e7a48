//! Checking a kernel's result against a reference in `f64`, on random operands.

mod bounds;
mod forms;
mod layer;
mod operands;
mod products;
mod reference;
mod sample;

use std::ops::Range;

use kgraph_sim::Written;
pub use layer::{LayerOperands, LayerShape};
pub use operands::Operands;
pub(crate) use operands::{GUARD_BYTES, POISON, zeroed};

use self::{reference::compare, sample::Sample};
use crate::Tensor;

/// A result that agreed with the reference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checked {
    /// `|result - reference| / |reference|` over the judged elements that are finite, for the worst result.
    pub rel_error: f64,
    /// How many of how many compared elements were judged. Rounding leaves the rest too wide a range,
    /// as next to a division by zero.
    pub judged: [u64; 2],
    /// How many of how many workgroups ran, if the simulator took a sample.
    pub sampled: Option<[u32; 2]>,
}

/// How a result is wrong, or why it cannot be called right.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    /// An element is further from the reference than rounding explains.
    #[error("wrong result: d[{}, {}] of matrix {} is {found}, not {expected}", at[0], at[1], at[2])]
    Value {
        /// Row, column and matrix.
        at: [u64; 3],
        /// The kernel's.
        found: f64,
        /// The reference's.
        expected: f64,
    },
    /// An element was never written.
    #[error("wrong result: an element of d at or after byte {0} is not written")]
    Unwritten(usize),
    /// A byte that is no element of the result was written.
    #[error("wrong result: a byte outside d's elements is written")]
    Stray,
    /// The copy of an unaligned operand differs from it.
    #[error("wrong result: the copy of an operand differs at byte {0}")]
    Copy(usize),
    /// The steps of the tile at this row, column and matrix are not each taken once.
    #[error("wrong result: the schedule does not cover the tile at {0:?} exactly once")]
    Schedule([u64; 3]),
    /// Too many elements could be almost anything in a right result too.
    #[error(
        "undecided: only {judged} of {compared} elements can be judged; rounding leaves the rest almost any value"
    )]
    Undecided {
        /// The elements that a fault would have shown in.
        judged: u64,
        /// Those that were compared.
        compared: u64,
    },
    /// One of several results is wrong.
    #[error("{1}, where d is the result `{0}`")]
    Of(String, Box<Mismatch>),
}

/// One result of a problem, in a buffer that starts with its misalignment.
struct Found<'f> {
    operands: &'f Operands,
    index: usize,
    tensor: &'f Tensor,
    /// Its rows, columns and matrices.
    sizes: [u64; 3],
}

impl Operands {
    /// Judges result buffers that, with a guard on each side, were all [`POISON`] before the launch.
    pub(crate) fn judge_poisoned(&self, buffers: &[Vec<u8>]) -> Result<Checked, Mismatch> {
        self.judge(|found| found.judge_poisoned(&buffers[found.index]))
    }

    /// Judges result buffers of which exactly `written` was written, by all workgroups or by some.
    pub(crate) fn judge_written(
        &self,
        buffers: &[Vec<u8>],
        written: &[(Written, bool)],
    ) -> Result<Checked, Mismatch> {
        let has_any = written.iter().any(|(written, _)| written.bytes() > 0);
        self.judge(|found| match &written[found.index] {
            // The sampled workgroups may all have been at other results.
            (written, false) if written.bytes() == 0 && has_any => Ok(Checked::NOTHING),
            (written, is_whole) => found.judge_written(&buffers[found.index], written, *is_whole),
        })
    }

    fn judge(
        &self,
        one: impl Fn(Found<'_>) -> Result<Checked, Mismatch>,
    ) -> Result<Checked, Mismatch> {
        let (problem, mut all) = (self.problem(), Checked::NOTHING);
        for (index, (tensor, output)) in
            problem.results().zip(problem.expression.results()).enumerate()
        {
            let [rows, columns] = problem.shape(problem.inputs.len() + index);
            let found =
                Found { operands: self, index, tensor, sizes: [rows, columns, problem.batch] };
            let checked =
                one(found).map_err(|mismatch| match problem.other_results.is_empty() {
                    true => mismatch,
                    false => Mismatch::Of(output.name.clone(), mismatch.into()),
                })?;
            all.rel_error = all.rel_error.max(checked.rel_error);
            all.judged = [0, 1].map(|at| all.judged[at] + checked.judged[at]);
        }
        Ok(all)
    }
}

impl Checked {
    const NOTHING: Self = Self { rel_error: 0.0, judged: [0; 2], sampled: None };
}

impl Found<'_> {
    fn judge_poisoned(&self, buffer: &[u8]) -> Result<Checked, Mismatch> {
        fn has_poison<const BYTES: usize>(bytes: &[u8]) -> bool {
            bytes
                .as_chunks::<BYTES>()
                .0
                .iter()
                .fold(false, |found, element| found | (*element == [POISON; BYTES]))
        }
        let start = self.operands.result_start(self.index);
        let has_poison = [has_poison::<1>, has_poison::<2>, has_poison::<4>]
            [self.tensor.element.bytes().ilog2() as usize];
        let is_poison = |bytes: &[u8]| bytes.iter().all(|&byte| byte == POISON);
        let ((guard, buffer), mut end) = (buffer.split_at(GUARD_BYTES as usize), 0);
        for run in self.runs() {
            if !is_poison(&buffer[end..run.start]) {
                return Err(Mismatch::Stray);
            }
            // All ones is a number in an integer or a `fnuz` float, where only the comparison finds a gap.
            if kgraph::number::decode(
                self.tensor.element,
                u32::MAX >> (32 - self.tensor.element.bits()),
            )
            .is_nan()
                && has_poison(&buffer[run.clone()])
            {
                return Err(Mismatch::Unwritten(run.start - start));
            }
            end = run.end;
        }
        if !is_poison(guard) || !is_poison(&buffer[end..]) {
            return Err(Mismatch::Stray);
        }
        compare(self, &Sample::spread(self), &buffer[start..], |_| true)
    }

    fn judge_written(
        &self,
        buffer: &[u8],
        written: &Written,
        is_whole: bool,
    ) -> Result<Checked, Mismatch> {
        let start = self.operands.result_start(self.index);
        let (mut runs, mut run) = (self.runs(), 0..0);
        for range in written.ranges() {
            if run.end < range.end {
                run = runs.find(|run| range.end <= run.end).ok_or(Mismatch::Stray)?;
            }
            if range.start < run.start {
                return Err(Mismatch::Stray);
            }
        }
        if (is_whole || written.bytes() == 0)
            && let Some(run) = self.runs().find(|run| !written.contains(run.clone()))
        {
            return Err(Mismatch::Unwritten(run.start - start));
        }
        let ranges: Vec<_> =
            written.ranges().map(|range| range.start - start..range.end - start).collect();
        let sample = if is_whole { Sample::spread(self) } else { Sample::within(self, &ranges) };
        compare(self, &sample, &buffer[start..], |offset| {
            written.contains(start + offset..start + offset + 1)
        })
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let (problem, start) = (self.operands.problem(), self.operands.result_start(self.index));
        operands::runs(problem, problem.inputs.len() + self.index, self.tensor)
            .map(move |run| start + run.start..start + run.end)
    }
}
