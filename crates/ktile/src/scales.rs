//! The scales of block-scaled operands, in registers, read far ahead of the steps that need them.
//!
//! Lanes that have the same rows, or columns, of an accumulator each load the scales of a different
//! step, and hand them round by shuffles. So scales of any strides take no shared memory, and a load
//! has at least four steps in which to arrive.

use std::ops::Range;

use kgraph::{
    Op, Target, Type, Value,
    expr::{VarId, Vars},
};
use num_integer::gcd;

use crate::{
    Axis, Distribution, GlobalTile, Tile, distribution::lane_bits, element, fragment::SumFragment,
    global::moved,
};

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

/// An operand's scales.
#[derive(Clone)]
pub struct ScaledOperand<'k> {
    /// All of them: a row for each block along the operand's axis, and a column for each along k. Those
    /// past the edges are 0.
    pub scales: GlobalTile<'k>,
    /// What each serves.
    pub blocks: ScaleBlocks,
    /// The tile's first row, or column.
    pub origin: Value<'k>,
}

/// Some operands' scales for the steps of one tile.
pub struct BlockScales<'k> {
    spread: Distribution<'k>,
    operands: Vec<Held<'k>>,
    steps: Range<Value<'k>>,
    taken: VarId,
}

struct Held<'k> {
    operand: ScaledOperand<'k>,
    /// The first of each run of the thread's rows, or columns, that is known to lie in one block.
    runs: Vec<u32>,
    /// How many lanes need the same scales, and so how many steps a round of loads serves.
    sharers: u32,
    /// From one of those lanes to the next.
    apart: u32,
    /// For each run, what this lane has for the present round, and is loading for the next.
    present: Vars,
    loading: Vars,
}

impl ScaleBlocks {
    /// So many neighbouring rows, or columns, are known to have one scale.
    fn run(&self, target: &Target) -> u32 {
        let span = lanes(target)[0];
        Some(gcd(self.side, self.alignment)).filter(|run| run.is_multiple_of(span)).unwrap_or(1)
    }

    /// The scales that a thread needs in each step, if its wave has so many rows, or columns. Each
    /// takes three registers and a shuffle.
    pub fn per_thread(&self, target: &Target, extent: u32) -> u32 {
        extent.div_ceil(self.run(target).max(lanes(target)[self.axis as usize]))
    }
}

/// An accumulator's lanes down and across. Those down span as many rows as all span columns.
fn lanes(target: &Target) -> [u32; 2] {
    let down = SumFragment::of(target).map_or(1, |fragment| fragment.register_rows());
    [down, (target.lanes / down).max(1)]
}

impl<'k> Distribution<'k> {
    /// Starts loading the first scales for these steps along k of a tile of this accumulator.
    #[track_caller]
    pub fn block_scales(
        &self,
        operands: impl IntoIterator<Item = ScaledOperand<'k>>,
        steps: Range<Value<'k>>,
    ) -> BlockScales<'k> {
        let k = self.0.k;
        let hold = |operand: ScaledOperand<'k>| {
            let (ScaleBlocks { axis, alignment, .. }, run) =
                (operand.blocks, operand.blocks.run(&k.target()));
            let suits = self.0.blocks.is_some() && alignment > 0 && operand.scales.require_held();
            k.require(suits, || "block scales need an accumulator, and an alignment".into());
            let mut runs: Vec<_> =
                self.0.offsets[axis as usize].iter().map(|at| at - at % run.max(1)).collect();
            runs.dedup();
            let is_shared =
                |bit: &u32| run != 1 || self.0.row_lanes.contains(bit) == (axis == Axis::Rows);
            let bits: Vec<_> = lane_bits(k).filter(is_shared).collect();
            let (sharers, apart) = (1 << bits.len(), bits.first().copied().unwrap_or(1));
            let present = k.vars("scales", Type::F32, runs.len() as u32);
            let loading = k.vars("next_scales", Type::I32, present.len);
            Held { operand, runs, sharers, apart, present, loading }
        };
        let operands = operands.into_iter().map(hold).collect();
        let scales =
            BlockScales { spread: self.clone(), operands, steps, taken: k.var("taken", 0) };
        scales.operands.iter().for_each(|held| scales.load(held, k.value(0)));
        scales
    }
}

impl<'k> BlockScales<'k> {
    /// Each operand's scales for the next step: a value for each row, or for each column. The steps
    /// before it are `phase` more than a multiple of `period`, as in a loop that is so often unrolled.
    /// Start the step's products first, which then hide this.
    pub fn take(&self, phase: u32, period: u32) -> Vec<Tile<'k>> {
        let (Self { spread, operands, .. }, k) = (self, self.spread.0.k);
        let (taken, shortest) = (k.value(self.taken), self.shortest_round());
        if phase == 0 {
            k.when(taken.equals(0), || self.start_rounds(k.value(0)));
        }
        let own = |held: &Held<'k>| {
            let (axis, turn) = (held.operand.blocks.axis as usize, taken & (held.sharers - 1));
            let span = held.sharers * held.apart;
            let holder = k.lane() / span * span + k.lane() % held.apart + turn * held.apart;
            let values: Vec<_> = held.present.iter().map(|var| k.shuffle(var, holder)).collect();
            spread.tile([axis == 0, axis == 1], |at| {
                let offset = spread.0.offsets[axis][at[axis]];
                values[held.runs.partition_point(|&first| first <= offset) - 1]
            })
        };
        let scales = operands.iter().map(own).collect();
        // After the shuffles, this branch also keeps the assembler from putting them behind a wait.
        if (phase + 1).is_multiple_of(gcd(period, shortest)) {
            k.when(((taken + 1) & (shortest - 1)).equals(0), || self.start_rounds(taken + 1));
        }
        k.set(self.taken, taken + 1);
        scales
    }

    fn shortest_round(&self) -> u32 {
        self.operands.iter().map(|it| it.sharers).min().unwrap_or(1)
    }

    /// Starts each round that is due after so many steps, as the shortest is, and the loads of its next.
    fn start_rounds(&self, after: Value<'k>) {
        let if_due = |held: &Held<'k>, body: &dyn Fn()| match held.sharers == self.shortest_round()
        {
            true => body(),
            false => self.spread.0.k.when((after & (held.sharers - 1)).equals(0), body),
        };
        // A wave that reads what it has loaded waits for all its loads, so new ones start after that.
        self.operands.iter().for_each(|held| if_due(held, &|| held.start_round()));
        for held in &self.operands {
            if_due(held, &|| self.load(held, after + held.sharers));
        }
    }

    /// Starts this lane's loads for the round that starts after so many steps.
    fn load(&self, held: &Held<'k>, after: Value<'k>) {
        let (ScaledOperand { scales, blocks, origin }, k) = (&held.operand, self.spread.0.k);
        let (axis, block) =
            (
                blocks.axis as usize,
                |index: Value<'k>, side: u32| {
                    if side == 0 { k.value(0) } else { index / side }
                },
            );
        let sharer = k.lane() / held.apart % held.sharers;
        let first = match held.sharers < k.target().lanes {
            true => self.spread.origin()[axis],
            false => self.spread.0.wave[axis],
        };
        let (step, first) = (self.steps.start + after + sharer, *origin + first);
        for (index, &run) in (0..).zip(&held.runs) {
            // Offsets from one base share most of their arithmetic.
            let (base, offset) = match blocks.side {
                1 => ([first, block(step, blocks.steps)], [run, 0]),
                side => ([block(first + run, side), block(step, blocks.steps)], [0; 2]),
            };
            k.push(Op::Load {
                dest: held.loading.slice(index, 1),
                from: scales.checked(scales.place_of(base, offset), moved(base, offset)),
                bytes: scales.element.bytes(),
                guard: (scales.has(base, offset) & step.lt(self.steps.end)).id(),
                acquire: false,
            });
        }
    }
}

impl Held<'_> {
    fn start_round(&self) {
        let GlobalTile { k, element, .. } = self.operand.scales;
        for (present, loaded) in self.present.iter().zip(k.values(self.loading)) {
            // The assembler would put a plain copy after the next load, and so wait for that.
            k.set(present, element::unpack(element, &[loaded], 0).cast(Type::F32) + 0.0);
        }
    }
}
