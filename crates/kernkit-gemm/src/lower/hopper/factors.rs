//! How the factors' tiles lie in a stage: what the producer copies, and what the consumers describe.
//!
//! A stage is a run of lines along k, each with the left tiles and then the right ones. A tile that
//! is contiguous along k is one panel; any other is cut into panels as wide as its swizzle.

use kgraph::{
    DataType, Op, Place, Value,
    op::{SharedMatrix, Tile},
    signature::TensorMapId,
};

use crate::{
    command::Major,
    lower::{Argument, Context, LINE_BYTES, Slot, interface::swizzle, work::Segment},
};

pub(super) struct Factors<'c, 'b> {
    context: &'c Context<'b>,
    pub(super) sides: [Vec<Factor>; 2],
}

pub(super) struct Factor {
    slot: Slot,
    side: usize,
    element: DataType,
    pub(super) major: Major,
    map: TensorMapId,
    /// From the start of a line of the stage.
    offset: u32,
    /// A panel's elements along the tile's own axis, and along k.
    panel: [u32; 2],
    /// The workgroups that each load a share of every panel for all of them.
    sharers: u32,
}

/// One bulk copy.
pub(super) struct Transfer<'b> {
    pub(super) tile: Tile,
    pub(super) offset: Value<'b>,
    /// A bit for each rank that gets it, if that is not this one alone.
    pub(super) receivers: Option<Value<'b>>,
}

impl<'c, 'b> Factors<'c, 'b> {
    pub(super) fn new(context: &'c Context<'b>) -> Self {
        let (config, mut end) = (&context.config, 0);
        let sides = [0, 1].map(|side| {
            let (extent, sharers) = (config.tile[side], config.cluster.tiles()[1 - side]);
            let sizes = [context.work.extent[side], context.declared.argument(Argument::Depth)];
            let factor = |(index, &(element, major)): (usize, &(DataType, Major))| {
                let (slot, line) = (Slot::Factor(side, index), LINE_BYTES / element.bytes());
                let panel = [
                    if major == Major::Depth {
                        extent
                    } else {
                        line.min(1 << extent.trailing_zeros())
                    },
                    line,
                ];
                let mut share = panel;
                share[1 - major as usize] /= sharers;
                let map = context.declared.tensor_map(slot, element, sizes, major as usize, share);
                end += extent * LINE_BYTES;
                Factor {
                    slot,
                    side,
                    element,
                    major,
                    map,
                    offset: end - extent * LINE_BYTES,
                    panel,
                    sharers,
                }
            };
            context.spec.factors[side].iter().enumerate().map(factor).collect()
        });
        Self { context, sides }
    }

    pub(super) fn prefetch_maps(&self) {
        self.sides
            .iter()
            .flatten()
            .for_each(|factor| _ = self.context.k.push(Op::PrefetchMap(factor.map)));
    }

    pub(super) fn line_bytes(&self) -> u32 {
        self.context.geometry.stage_bytes / self.context.config.lines
    }

    /// This workgroup's copies for one step.
    pub(super) fn transfers(&self, segment: Segment<'b>, step: Value<'b>) -> Vec<Transfer<'b>> {
        let Context { k, config, geometry, declared, .. } = self.context;
        let mut transfers = Vec::new();
        for factor in self.sides.iter().flatten() {
            let (along, share) = (factor.major as usize, k.rank() % factor.sharers);
            for line in 0..config.lines {
                for first in (0..config.tile[factor.side]).step_by(factor.panel[0] as usize) {
                    let at = [
                        segment.origin[factor.side] + first,
                        step * geometry.step + line * factor.panel[1],
                    ];
                    let across = at[1 - along] + share * (factor.panel[1 - along] / factor.sharers);
                    let origin =
                        [at[along], across, declared.batch_index(factor.slot, segment.batch)];
                    let start = line * self.line_bytes() + factor.offset + first * LINE_BYTES;
                    transfers.push(Transfer {
                        tile: Tile { map: factor.map, origin: origin.map(Value::id).into() },
                        offset: share * (factor.panel[0] * LINE_BYTES / factor.sharers) + start,
                        receivers: (factor.sharers > 1).then(|| k.value((1 << factor.sharers) - 1)),
                    });
                }
            }
        }
        transfers
    }
}

impl Factor {
    /// The operand that starts at row or column `first`, a multiple of 64, and `depth` elements into a line.
    pub(super) fn matrix<'b>(&self, line: Place<'b>, first: Value<'b>, depth: u32) -> SharedMatrix {
        let bytes = self.element.bytes();
        let (width, depth_pitch, panel_stride) = match self.major {
            Major::Depth => (LINE_BYTES, bytes, None),
            Major::Outer => {
                (self.panel[0] * bytes, self.panel[0] * bytes, Some(self.panel[0] * LINE_BYTES))
            }
        };
        let at = (line + first * LINE_BYTES + (self.offset + depth * depth_pitch)).address();
        SharedMatrix {
            at,
            element: self.element,
            swizzle: swizzle(width),
            group_stride: 8 * width,
            panel_stride,
        }
    }
}
