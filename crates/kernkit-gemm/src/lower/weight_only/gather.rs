//! The producer of a weight-only product that gathers its tokens.

use ktile::{Stage, Value, Work, Writer};

use super::{Destination, Gemm};
use crate::lower::{gather, tiles::Position};

impl<'k> Gemm<'_, 'k> {
    pub(super) fn gather(&self, writer: &Writer<'k, 0>, work: Work<'k>, position: Position<'k>) {
        let Self { k, declared, spec, config, .. } = *self;
        let tokens = self.operands[1][0].layout();
        let tiles = |stage: Stage<'k>| {
            let tile = |block| k.shared_tile_at(stage.place() + block * tokens.bytes(), tokens);
            (0..config.k_blocks).map(tile).collect()
        };
        let weights = |stage: Stage<'k>, step: Value<'k>| {
            self.loads(position, step, stage.place(), &|to, from| match to {
                Destination::Tile(_, layout) if layout == tokens => {}
                _ => to.load(k, stage, from),
            });
        };
        let (writer, steps) = ((writer, self.layout.bytes), work.first_block..work.end_block);
        gather::fill(declared, (spec, config), writer, (position, steps), &tiles, &weights);
    }
}
