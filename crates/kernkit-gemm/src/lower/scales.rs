//! The scales of `scaled` operands, by which each step's sums are multiplied as they are added up.

use std::ops::Range;

use kgraph::Op;
use ktile::{
    Axis, BlockScales, Distribution, Registers, ScaleBlocks, ScaledOperand, Tile, Value, Work,
};
use num_integer::gcd;

use super::{Declarations, GemmSpec, K_BLOCK_BYTES, Slot, decode::block_of, tiles::Position};
use crate::{Config, DataType, Format};

/// Of all operands, for one tile.
pub(super) struct Scales<'k> {
    /// The side and position of each operand that has any.
    operands: Vec<[usize; 2]>,
    scales: Option<BlockScales<'k>>,
}

/// Those of one step, each with its operand.
pub(super) struct StepScales<'k>(Vec<([usize; 2], Tile<'k>)>);

impl GemmSpec {
    /// Whether its operands have 8 bits, and some have scales.
    pub(crate) fn is_scaled(&self) -> bool {
        self.operands.iter().flatten().all(|(element, _)| element.bytes() == 1)
            && self.encodings.iter().flatten().any(|it| it.format == Format::Scaled)
    }

    /// The elements along k that are summed before they are scaled: a k-block, or a shorter block.
    pub(crate) fn scaled_step(&self) -> u32 {
        let sides = self.encodings.iter().flatten().filter(|it| it.scales.is_some());
        sides.map(|it| it.block[1]).fold(K_BLOCK_BYTES, gcd)
    }

    /// The scales that each thread needs in a step, by side and over all its operands.
    pub(crate) fn scales_per_thread(&self, config: &Config) -> [u32; 2] {
        [0, 1].map(|side| {
            let own =
                (0..self.encodings[side].len()).filter_map(|at| self.blocks(config, side, at));
            own.map(|(blocks, _)| {
                blocks.per_thread(&self.target, config.tile[side] / config.waves[side])
            })
            .sum()
        })
    }

    /// An operand's, and the type of its scales.
    fn blocks(&self, config: &Config, side: usize, at: usize) -> Option<(ScaleBlocks, DataType)> {
        let encoding = self.encodings[side][at];
        let alignment = match side {
            // An expert's rows start anywhere.
            _ if self.grouped_axis == Some(side) && encoding.block[0] > 0 => 1,
            0 => self.target.wave_tile()[0],
            _ => config.tile[1] / config.waves[1],
        };
        let blocks = ScaleBlocks {
            axis: [Axis::Rows, Axis::Columns][side],
            side: encoding.block[0],
            steps: encoding.block[1] / self.scaled_step(),
            alignment,
        };
        Some((blocks, encoding.scales?))
    }
}

impl<'k> Scales<'k> {
    /// Loads the first of some work.
    pub(super) fn start(
        declared: &Declarations<'k>,
        (spec, config): (&GemmSpec, &Config),
        spread: &Distribution<'k>,
        position: Position<'k>,
        work: Work<'k>,
    ) -> Self {
        let (zero, steps) =
            (declared.k.value(0), config.k_blocks * K_BLOCK_BYTES / spec.scaled_step());
        let scaled = |[side, at]: [usize; 2]| {
            let (blocks, element) = spec.blocks(config, side, at)?;
            let scales =
                declared.strided(Slot::Scales(side, at), element).at([position.batch, zero, zero]);
            Some(([side, at], ScaledOperand { scales, blocks, origin: position.origin[side] }))
        };
        let all = (0..2).flat_map(|side| (0..spec.encodings[side].len()).map(move |at| [side, at]));
        let (operands, scaled): (Vec<_>, Vec<_>) = all.filter_map(scaled).unzip();
        let load = || spread.block_scales(scaled, work.first_block * steps..work.end_block * steps);
        Self { scales: (!operands.is_empty()).then(load), operands }
    }

    /// One wave asks the cache for the first that a tile needs.
    pub(super) fn prefetch(
        declared: &Declarations<'k>,
        (spec, config): (&GemmSpec, &Config),
        position: Position<'k>,
        first_k: Value<'k>,
    ) {
        let k = declared.k;
        for (side, encodings) in spec.encodings.iter().enumerate() {
            for (at, encoding) in encodings.iter().enumerate() {
                let Some(element) = encoding.scales else { continue };
                let (all, block) =
                    (declared.strided(Slot::Scales(side, at), element), encoding.block);
                // A cache line holds this many of a column.
                let apart = if block[0] == 0 { u32::MAX } else { block[0].saturating_mul(32) };
                for offset in (0..config.tile[side]).step_by(apart as usize) {
                    let row = block_of(position.origin[side] + offset, block[0]);
                    let wanted = [position.batch, row, block_of(first_k, block[1]) + k.lane()];
                    let inside = [0, 1, 2].map(|axis| wanted[axis].min(all.shape[axis] - 1));
                    k.push(Op::Prefetch(all.element(inside).address()));
                }
            }
        }
    }

    /// Adds the next `depth` elements along k to `sums`, a step at a time. `multiply` sets partial
    /// sums to the products over a part of them.
    pub(super) fn multiply(
        &self,
        spec: &GemmSpec,
        depth: u32,
        sums: &[Registers<'k>],
        multiply: impl Fn(&[Registers<'k>], Range<u32>),
    ) {
        let registers = |sums: &Registers<'k>| spec.sum_registers(sums.distribution(), "partial");
        let (partial, length) =
            (Vec::from_iter(sums.iter().map(registers)), spec.scaled_step().min(depth));
        for step in 0..depth / length {
            multiply(&partial, step * length..(step + 1) * length);
            let scales = self.take(step, depth / length);
            for ((sums, partial), &operands) in sums.iter().zip(&partial).zip(&spec.products) {
                scales.promote(operands, partial, sums);
            }
        }
    }

    /// Of the next step, which is number `phase` of the `period` in a trip of the main loop.
    pub(super) fn take(&self, phase: u32, period: u32) -> StepScales<'k> {
        let scales = self.scales.iter().flat_map(|it| it.take(phase, period));
        StepScales(self.operands.iter().copied().zip(scales).collect())
    }
}

impl<'k> StepScales<'k> {
    /// Adds a step's sums, of these A and B operands, to some that are spread alike.
    pub(super) fn promote(&self, operands: [usize; 2], partial: &Tile<'k>, sums: &Registers<'k>) {
        let own = self.0.iter().filter(|&&([side, at], _)| operands[side] == at);
        let scale = own.map(|(_, it)| it.part(sums.distribution())).reduce(|a, b| a * b);
        let partial = partial.cast(sums.ty());
        sums.set(scale.map_or_else(|| sums + &partial, |scale| partial.fma(scale, sums)));
    }
}
