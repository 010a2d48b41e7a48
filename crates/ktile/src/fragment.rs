//! The sums of one matrix instruction, as a target spreads them over a wave.

use kgraph::{Target, Value};
use layout::{
    Fragment, Operand,
    fragment::{Instruction, nvidia},
};

/// A fragment in which each lane has neighbouring columns.
#[derive(Clone, Copy)]
pub(crate) struct SumFragment {
    fragment: Fragment,
    /// The instruction gives a lane neighbouring rows. So it gets A and B exchanged, and computes
    /// the transpose.
    pub(crate) is_exchanged: bool,
}

impl SumFragment {
    /// That of the target's smallest instruction, if `layout` knows one of that shape and wave.
    pub(crate) fn of(target: &Target) -> Option<Self> {
        let mfma = || Instruction::new("v_mfma_f32_16x16x4_f32", None, None).ok();
        let suits = |it: &Fragment| {
            it.threads() == i64::from(target.lanes)
                && it.shape() == target.wave_tile().map(i64::from)
        };
        let mma = nvidia::mma(Operand::D, 16, 16, 16).ok().filter(suits);
        let fragment = mma.or_else(|| mfma()?.fragment(Operand::D).copied().filter(suits))?;
        Some(Self { fragment, is_exchanged: fragment.position(0, 1).ok()?[0] > 0 })
    }

    /// The row and column of each of a lane's values.
    pub(crate) fn positions(&self, lane: u32) -> impl Iterator<Item = [u32; 2]> {
        let position = move |value| self.fragment.position(lane.into(), value).ok();
        (0..self.fragment.values())
            .filter_map(position)
            .map(|at| self.oriented(at.map(|at| at as u32)))
    }

    /// The row and column of this lane's first value.
    pub(crate) fn origin<'k>(&self, lane: Value<'k>) -> [Value<'k>; 2] {
        self.oriented(self.fragment.position_expr(lane, lane.builder().value(0)))
    }

    /// The bits in which the lanes of one row differ.
    pub(crate) fn row_lanes(&self) -> impl Iterator<Item = u32> {
        let bits = (0..self.fragment.threads().ilog2()).map(|bit| 1 << bit);
        bits.filter(|&lane| self.positions(lane).next().is_some_and(|[row, _]| row == 0))
    }

    /// The rows that a wave has in one register.
    pub(crate) fn register_rows(&self) -> u32 {
        self.fragment.threads() as u32 >> self.row_lanes().count()
    }

    fn oriented<T>(&self, [row, column]: [T; 2]) -> [T; 2] {
        if self.is_exchanged { [column, row] } else { [row, column] }
    }
}
