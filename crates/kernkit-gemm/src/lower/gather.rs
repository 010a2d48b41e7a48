//! A producer that reads each of a tile's sorted rows from its token's. Weights still come by TMA.

use std::ops::Range;

use kgraph::Type;
use ktile::{Global, Shared, Stage, Value, Writer};

use super::{Declarations, GemmSpec, operands::operands, rows::TOKENS, tiles::Position};
use crate::Config;

/// Fills the stages of one tile's steps. `tiles` gives a stage's tiles of the tokens, in their order
/// along k, and `weights` starts a step's other loads. A stage has `bytes` with both.
pub(super) fn fill<'k>(
    declared: &Declarations<'k>,
    (spec, config): (&GemmSpec, &Config),
    (writer, bytes): (&Writer<'k, 0>, u32),
    (position, steps): (Position<'k>, Range<Value<'k>>),
    tiles: &dyn Fn(Stage<'k>) -> Vec<Shared<'k>>,
    weights: &dyn Fn(Stage<'k>, Value<'k>),
) {
    let (k, side) = (declared.k, usize::from(config.swap));
    let (operand, first) = (operands(spec, config)[side][0], position.origin[side]);
    let Global {
        place, element, shape: [.., depth], strides: [_, down, across], alignment, ..
    } = operand.global(declared, k.value(1));
    let (shape, strides) = ([declared.size(operand.slot, 0), depth], [down, across]);
    let tokens = Global { k, place, element, shape, strides, alignment, prefetches_maps: false };
    let count = position.group_end.unwrap_or(position.extent[side]) - first;
    let rows = tokens.gather(operand.layout(), count, |row, exists| {
        let place = declared.buffer(TOKENS) + (first + row).wide() * 4;
        k.value(place.load_if(exists, Type::I32, 4).first)
    });
    let bytes = bytes - operand.layout().bytes() * config.k_blocks;
    writer.fill_with_copies(steps, bytes, weights, |stage, step| {
        for (block, tile) in (0..).zip(tiles(stage)) {
            rows.copy(tile, (step * config.k_blocks + block) * operand.block_k());
        }
    });
}
