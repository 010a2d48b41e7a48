//! Reductions as results. Each wave reduces what it holds, and a later launch reduces that.

use kgraph::Value;

use super::{Epilogue, PAIRS_IN_FLIGHT, result};
use crate::{Distribution, Global, Tile, distribution::lane_bits};

/// Where the waves leave their partial results, of a matrix of which they hold a tile.
#[derive(Clone, Copy)]
pub struct Partials<'k> {
    /// For each matrix. Along rows that are reduced it has an element for each 16, and along such
    /// columns one for each run that a wave holds.
    pub to: Global<'k, 3>,
    /// Whether rows are reduced, and whether columns are.
    pub reduces: [bool; 2],
    /// The tile's matrix.
    pub matrix: Value<'k>,
    /// The tile's first row and column.
    pub origin: [Value<'k>; 2],
    /// The matrix's rows and columns.
    pub extent: [Value<'k>; 2],
    /// What stands for an element past those.
    pub identity: f32,
}

impl<'k> Partials<'k> {
    /// Reduces and stores what `epilogue` computes for a tile, or a part, that is spread as an accumulator.
    #[track_caller]
    pub fn store(
        &self,
        spread: &Distribution<'k>,
        epilogue: &impl Epilogue<'k>,
        function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) {
        let (k, [block_rows, fragment]) = (self.to.k, self.to.k.target().wave_tile());
        if !k.require(spread.0.blocks.is_some(), || "an epilogue reduces a product's sums".into()) {
            return;
        }
        let (held, width) = (spread.held_columns(), PAIRS_IN_FLIGHT / 2 * fragment);
        for (block, row) in spread.blocks().iter().zip(spread.block_rows()) {
            // The tile of `to` in which the wave's own indices are right, if it reduces to one.
            let first = [0, 1].map(|axis| {
                let (wave, unit) = (spread.0.wave[axis], [block_rows, held][axis]);
                let start = self.origin[axis] + wave + [row, 0][axis];
                if self.reduces[axis] { start / unit } else { self.origin[axis] }
            });
            let to = self.to.at([self.matrix, first[0], first[1]]);
            let store = |tile: Tile<'k>| {
                let spread = &tile.distribution;
                let is_reduced =
                    |bit: &u32| self.reduces[usize::from(spread.0.row_lanes.contains(bit))];
                let tile = tile.shuffle_over(lane_bits(k).filter(is_reduced), &function);
                let [rows, columns] = [0, 1].map(|axis| {
                    if self.reduces[axis] { &[0][..] } else { &spread.0.offsets[axis][..] }
                });
                let base =
                    [0, 1].map(
                        |axis| if self.reduces[axis] { k.value(0) } else { spread.origin()[axis] },
                    );
                let is_holder = (k.lane() & lane_bits(k).filter(is_reduced).sum::<u32>()).equals(0);
                for (row, &down) in rows.iter().enumerate() {
                    for (column, &across) in columns.iter().enumerate() {
                        let (place, exists) =
                            (to.place_of(base, [down, across]), to.has(base, [down, across]));
                        let at = [base[0] + down, base[1] + across];
                        to.write(place, at, exists & is_holder, &[tile.at([row, column])], 4);
                    }
                }
            };
            let mut so_far: Option<Tile<'k>> = None;
            for start in (0..held).step_by(width as usize) {
                let part = block.part([0..u32::MAX, start..start + width]);
                let mut tile = self.masked(&part, result(epilogue, &part));
                if self.reduces[0] {
                    tile = tile.reduce_own_rows(&function);
                }
                if !self.reduces[1] {
                    store(tile);
                    continue;
                }
                let own = tile.reduce_own(&function);
                so_far =
                    Some(so_far.map_or(own.clone(), |it| it.zip(own, &function)).keep("partial"));
            }
            so_far.into_iter().for_each(store);
        }
    }

    fn masked(&self, part: &Distribution<'k>, tile: Tile<'k>) -> Tile<'k> {
        let [rows, columns] = [0, 1].map(|axis| self.extent[axis] - self.origin[axis]);
        let masks = [part.row_indices().lt(rows), part.columns_below(columns)];
        let needed = masks.into_iter().zip(self.reduces).filter(|&(_, reduces)| reduces);
        needed.fold(tile, |tile, (mask, _)| mask.select(tile, self.identity))
    }
}
