//! The producer of a product that gathers its tokens.

use ktile::{Stage, Value, Work, Writer};

use super::{Gemm, Load};
use crate::lower::{gather, tiles::Position};

impl<'k> Gemm<'_, 'k> {
    pub(super) fn gather(&self, writer: &Writer<'k, 0>, work: Work<'k>, position: Position<'k>) {
        let Self { k, declared, spec, config, resources, .. } = *self;
        let side = usize::from(config.swap);
        let tiles = |stage| {
            let tile = |block| self.operands[side][0].tile(k, self.block(stage, block), 0);
            (0..config.k_blocks).map(tile).collect()
        };
        let weights = |stage: Stage<'k>, step: Value<'k>| {
            self.loads(position, step, config.tile[1], &|load| {
                let Load { operand, block, part, from, multicast } = load;
                if operand.side != side {
                    stage.load(operand.tile(k, self.block(stage, block), part), &from, multicast);
                }
            });
        };
        let (writer, steps) = ((writer, resources.stage_bytes), work.first_block..work.end_block);
        gather::fill(declared, (spec, config), writer, (position, steps), &tiles, &weights);
    }
}
