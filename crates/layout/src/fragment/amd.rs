//! Fragments of AMD's MFMA and WMMA with default modifiers, for shapes that are known to exist.

use super::{
    Digit::{Block, Col, Copies, Row},
    Fragment, Packing,
};
use crate::{Error, Operand};

/// `blocks` products of `side` x `side` x `k` on a wave of 64.
#[derive(Clone, Copy)]
pub(super) struct Mfma {
    pub(super) side: i64,
    pub(super) k: i64,
    pub(super) blocks: i64,
}

impl Mfma {
    /// The values of A that each lane holds: a run along K.
    pub(super) const fn run(self) -> i64 {
        self.side * self.k * self.blocks / 64
    }

    pub(super) fn input(self, operand: Operand, bits: i64) -> Result<Fragment, Error> {
        let (Self { side, k, blocks }, run) = (self, self.run());
        let lane = [Row(side, 1), Block(blocks, 1), Col(k / run, run)];
        Fragment::input(operand, [side, k], bits, lane, [Col(run, 1)])
    }

    /// Lanes hold strips of rows. Strips fill the wave first and then go on in further registers.
    pub(super) fn accumulator(self, bits: i64) -> Result<Fragment, Error> {
        let Self { side, blocks, .. } = self;
        let strip = if bits == 64 { 1 } else { 4 };
        let blocks_in_wave = (64 * strip / (side * side)).max(1);
        let strips_in_wave = 64 / (side * blocks_in_wave);
        let rows_in_wave = strip * strips_in_wave;
        Fragment::new(
            [side, side],
            Packing::dense(bits),
            [Col(side, 1), Block(blocks_in_wave, 1), Row(strips_in_wave, strip)],
            [
                Row(strip, 1),
                Row(side / rows_in_wave, rows_in_wave),
                Block(blocks / blocks_in_wave, blocks_in_wave),
            ],
        )
    }
}

/// A 16 x 16 x `k` product on RDNA 3 or 4.
#[derive(Clone, Copy)]
pub(super) struct Wmma {
    pub(super) generation: u32,
    pub(super) k: i64,
    /// The wave's runs of 16 lanes: 2 or 4.
    pub(super) runs: i64,
}

impl Wmma {
    pub(super) fn input(self, operand: Operand, bits: i64) -> Result<Fragment, Error> {
        let Self { generation, k, runs } = self;
        let (lane, value) = if generation == 3 {
            ([Copies(runs), Copies(1)], [Col(k, 1), Copies(1)])
        } else if bits == 16 {
            ([Col(runs, 4), Copies(1)], [Col(4, 1), Col(4 / runs, 8)])
        } else {
            // A lane holds at least a whole register, even if that leaves half the wave out.
            let run = (k / runs).max(32 / bits);
            ([Col(2, k / 2), Col(k / 2 / run, run)], [Col(run, 1), Copies(1)])
        };
        Fragment::input(operand, [16, k], bits, [Row(16, 1), lane[0], lane[1]], value)
    }

    pub(super) fn accumulator(self, bits: i64) -> Result<Fragment, Error> {
        let (runs, values) = (self.runs, 16 / self.runs);
        if self.generation == 3 {
            let lane = [Col(16, 1), Row(runs, 1)];
            return Fragment::new([16, 16], Packing { bits, pitch: 32 }, lane, [Row(values, runs)]);
        }
        let lane = [Col(16, 1), Row(2, 8), Row(runs / 2, 4)];
        Fragment::new([16, 16], Packing::dense(bits), lane, [Row(values, 1)])
    }
}
