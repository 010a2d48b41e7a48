//! The scales of a block-scaled operand, in registers, read far ahead of the steps that need them.
//!
//! Lanes that have the same rows, or columns, of an accumulator each load the scales of a different
//! step, and hand them round by shuffles. So scales of any strides take no shared memory, and a load
//! has at least four steps in which to arrive.

use kgraph::{
    Op, Type, Value,
    expr::{VarId, Vars},
};
use num_integer::gcd;

use crate::{Axis, Distribution, GlobalTile, Tile, element};

/// The rows, or columns, that the lanes of a wave span in an accumulator.
const LANE_SPAN: u32 = 8;
/// The neighbouring lanes that have the same rows.
const QUAD: u32 = 4;

/// Which of an operand's elements share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaleBlocks {
    /// The accumulator's axis that the operand runs along.
    pub axis: Axis,
    /// The rows, or columns, of a block. 0 is all.
    pub side: u32,
    /// The steps along k that a block lasts. 0 is all.
    pub steps: u32,
    /// What the first row, or column, of each wave's tile is a multiple of.
    pub alignment: u32,
}

/// One operand's scales for the steps of one tile.
pub struct BlockScales<'k> {
    spread: Distribution<'k>,
    blocks: ScaleBlocks,
    from: GlobalTile<'k>,
    /// The tile's first row or column, and its first step.
    origin: [Value<'k>; 2],
    /// The first of each run of the thread's rows, or columns, that is known to lie in one block.
    runs: Vec<u32>,
    /// For each run, what this lane has for the present round of steps, and is loading for the next.
    present: Vars,
    loading: Vars,
    taken: VarId,
}

impl ScaleBlocks {
    /// So many neighbouring rows, or columns, are known to have one scale.
    fn run(&self) -> u32 {
        Some(gcd(self.side, self.alignment))
            .filter(|run| run.is_multiple_of(LANE_SPAN))
            .unwrap_or(1)
    }

    /// The scales that a thread needs in each step, if its wave has so many rows, or columns. Each
    /// takes three registers and a shuffle.
    pub fn per_thread(&self, extent: u32) -> u32 {
        let of_thread = if self.axis == Axis::Rows { LANE_SPAN } else { QUAD };
        extent.div_ceil(self.run().max(of_thread))
    }
}

impl<'k> Distribution<'k> {
    /// Starts loading an operand's scales, for the tile of this accumulator whose first row, or column,
    /// and first step along k are `origin`. `from` is all the scales: a row for each block along the
    /// operand's axis, and a column for each along k. Those past its edges are 0.
    #[track_caller]
    pub fn block_scales(
        &self,
        from: &GlobalTile<'k>,
        blocks: ScaleBlocks,
        origin: [Value<'k>; 2],
    ) -> BlockScales<'k> {
        let k = self.0.k;
        k.require(self.0.blocks.is_some() && blocks.alignment > 0 && from.require_held(), || {
            "block scales need an accumulator, and an alignment".into()
        });
        let run = blocks.run().max(1);
        let mut runs: Vec<_> =
            self.0.offsets[blocks.axis as usize].iter().map(|at| at / run * run).collect();
        runs.dedup();
        let count = runs.len() as u32;
        let scales = BlockScales {
            spread: self.clone(),
            blocks,
            from: from.clone(),
            origin,
            runs,
            present: k.vars("scales", Type::F32, count),
            loading: k.vars("next_scales", Type::I32, count),
            taken: k.var("scaled_steps", 0),
        };
        scales.present.iter().for_each(|var| k.set(var, 0.0));
        scales.load(k.value(0));
        scales
    }
}

impl<'k> BlockScales<'k> {
    /// The scales of the next step: a value for each row, or for each column. The steps that were taken
    /// before it are `phase` more than a multiple of `period`, as in a loop that is so often unrolled.
    pub fn take(&self, phase: u32, period: u32) -> Tile<'k> {
        let (k, (sharers, _)) = (self.spread.0.k, self.sharers());
        let taken = k.value(self.taken);
        let turn = taken & (sharers - 1);
        if phase.is_multiple_of(gcd(period, sharers)) {
            k.when(turn.equals(0), || {
                for (present, loaded) in self.present.iter().zip(k.values(self.loading)) {
                    k.set(
                        present,
                        element::unpack(self.from.element, &[loaded], 0).cast(Type::F32),
                    );
                }
                self.load(taken + sharers);
            });
        }
        let holder = match sharers {
            QUAD => k.lane() / QUAD * QUAD + turn,
            LANE_SPAN => k.lane() % QUAD + turn * QUAD,
            _ => turn,
        };
        let own: Vec<_> = self.present.iter().map(|var| k.shuffle(var, holder)).collect();
        k.set(self.taken, taken + 1);
        let axis = self.blocks.axis as usize;
        self.spread.tile([axis == 0, axis == 1], |at| {
            let offset = self.spread.0.offsets[axis][at[axis]];
            own[self.runs.partition_point(|&first| first <= offset) - 1]
        })
    }

    /// How many lanes need the same scales, and this one's number among them.
    fn sharers(&self) -> (u32, Value<'k>) {
        let k = self.spread.0.k;
        match (self.blocks.run(), self.blocks.axis) {
            (1, Axis::Rows) => (QUAD, k.lane() % QUAD),
            (1, Axis::Columns) => (LANE_SPAN, k.lane() / QUAD),
            _ => (k.target().lanes, k.lane()),
        }
    }

    /// Starts this lane's loads for the round that starts after so many steps.
    fn load(&self, after: Value<'k>) {
        let (Self { spread, blocks, from, .. }, k) = (self, self.spread.0.k);
        let block = |index: Value<'k>, side: u32| if side == 0 { k.value(0) } else { index / side };
        let along_k = block(self.origin[1] + after + self.sharers().1, blocks.steps);
        let axis = blocks.axis as usize;
        let first = self.origin[0]
            + if blocks.run() == 1 { spread.origin()[axis] } else { spread.0.wave[axis] };
        for (index, &run) in (0..).zip(&self.runs) {
            // Offsets from one base share most of their arithmetic.
            let (base, offset) = match blocks.side {
                1 => ([first, along_k], [run, 0]),
                side => ([block(first + run, side), along_k], [0; 2]),
            };
            k.push(Op::Load {
                dest: self.loading.slice(index, 1),
                from: from.checked(from.place_of(base, offset), crate::global::moved(base, offset)),
                bytes: from.element.bytes(),
                guard: from.has(base, offset).id(),
                acquire: false,
            });
        }
    }
}
