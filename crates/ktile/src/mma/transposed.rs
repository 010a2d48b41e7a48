//! A left operand of `Tf32` that is stored with m along its rows, which neither `wgmma` nor `ldmatrix`
//! can transpose.

use kgraph::{DataType, Type};

use super::Fragments;
use crate::{Distribution, Shared};

/// The k of one instruction.
const STEP: u32 = 8;

impl<'k> Distribution<'k> {
    /// Reads a [transposed](Shared::t) `m x k` tile of `Tf32`, which TMA has loaded and so rounded, as
    /// the left operand of a product. This is an accumulator's distribution of that shape.
    #[track_caller]
    pub fn load_fragments(&self, tile: Shared<'k>) -> Fragments<'k> {
        let (k, element) = (self.0.k, tile.layout.element);
        let vars = k.vars("fragments", Type::I32, self.0.order.len() as u32);
        let fragments = Fragments { distribution: self.clone(), element, vars };
        let suits = self.0.blocks.is_some_and(|blocks| !blocks.is_mfma)
            && self.0.waves[1] == 1
            && (element, tile.is_transposed, tile.shape()) == (DataType::Tf32, true, self.shape());
        if !k.require(suits, || format!("fragments need a transposed {:?} of tf32", self.shape())) {
            return fragments;
        }
        k.has_lane_reads.set(true);
        // A lane has two k that are 4 apart. Odd lanes read the later one first, so that no banks conflict.
        let (row, column, is_odd) = (k.lane() / 4, k.lane() % 4, (k.lane() & 1).equals(1));
        let depths = [0, 1].map(|turn| column + ((k.lane() ^ turn) & 1) * 4);
        for (block, first_row) in (0..).zip(self.block_rows()) {
            for first in (0..self.shape()[1]).step_by(STEP as usize) {
                let base = [k.value(first), self.first_row() + first_row];
                let [upper, lower] = [0, 8].map(|down| {
                    let [early, late] = depths
                        .map(|depth| tile.place_of(base, [depth, row + down]).load(Type::I32));
                    [is_odd.select(late, early), is_odd.select(early, late)]
                });
                let words = [upper[0], lower[0], upper[1], lower[1]];
                for (var, word) in fragments.operand(block, [first, STEP]).iter().zip(words) {
                    k.set(var, word);
                }
            }
        }
        fragments
    }
}
