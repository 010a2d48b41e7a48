//! The main loop of 8-bit floats and of block-scaled operands. Each step's sums leave the tensor
//! cores, which keep only 14 bits, and are scaled as they are added up. The other warpgroup's products
//! hide the adding, and a warpgroup's own hide all else.

use kgraph::{Op, Region};
use ktile::{Reader, Registers, Work};

use super::{Gemm, Run};
use crate::lower::{
    K_BLOCK_BYTES,
    scales::{Scales, StepScales},
};

/// One instruction's sums in one step of a stage.
struct Part<'r, 'k> {
    step: u32,
    run: &'r Run<'k>,
    partial: Registers<'k>,
    total: Registers<'k>,
}

impl<'k> Gemm<'_, 'k> {
    /// A stage's last products run while the next stage is awaited, and are added up a trip late.
    pub(super) fn multiply_and_scale(
        &self,
        reader: &Reader<'k, 0>,
        work: Work<'k>,
        runs: &[Run<'k>],
        scales: &Scales<'k>,
    ) {
        let (k, length) = (self.k, self.spec.scaled_step());
        let steps = self.config.k_blocks * K_BLOCK_BYTES / length;
        let parts = self.parts(runs, steps);
        // Narrow products are bound by their latency, so several run together.
        let groups: Vec<_> = parts.chunks(self.resources.partials as usize).collect();
        let (previous, step) = (k.var("previous", 0), k.var("step", work.first_block));
        let add_up = |at: usize, taken: &[StepScales<'k>]| {
            k.wait_products(0);
            self.pipeline.stage(previous).release_if(at + 1 == groups.len());
            for Part { step, run, partial, total } in groups[at] {
                taken[*step as usize].promote(run.operands, partial, total);
            }
        };

        let mut taken = Vec::new();
        let more = k.push(Op::DoWhile { condition: k.value(step).lt(work.end_block).id() });
        k.fill(more, Region::Body, || {
            let (stage, is_later) = (reader.take(), k.value(step).differs(work.first_block));
            let late = k.push(Op::Conditional { condition: is_later.id() });
            for (at, group) in groups.iter().enumerate() {
                if at > 0 {
                    add_up(at - 1, &taken);
                }
                k.product_group(|| {
                    for Part { step, run, partial, .. } in *group {
                        let (block, first) =
                            (step * length / K_BLOCK_BYTES, step * length % K_BLOCK_BYTES);
                        let product = self.product(run, partial, self.block(stage, block), [0; 2]);
                        k.multiply_along(&[product], first..first + length, false);
                    }
                });
                let new_steps = taken.len() as u32..=group[group.len() - 1].step;
                taken.extend(new_steps.map(|step| scales.take(step, steps)));
            }
            k.fill(late, Region::Body, || add_up(groups.len() - 1, &taken));
            k.set(previous, stage.index());
            k.set(step, k.value(step) + 1);
        });
        add_up(groups.len() - 1, &taken);
    }

    /// Those of a stage, in order. They take the partial sums' registers in turn.
    fn parts<'r>(&self, runs: &'r [Run<'k>], steps: u32) -> Vec<Part<'r, 'k>> {
        let blocks: Vec<_> = runs.iter().map(|it| it.sums.blocks()).collect();
        let declare = |_| self.spec.sum_registers(blocks[0][0].distribution(), "partial");
        let partials: Vec<_> = (0..self.resources.partials).map(declare).collect();
        // As for the totals: left unset, they would stay live through the epilogue.
        partials.iter().for_each(|partial| partial.set(0));
        let mut parts = Vec::new();
        for step in 0..steps {
            for rows in 0..blocks[0].len() {
                for (run, own) in runs.iter().zip(&blocks) {
                    let total = own[rows].clone();
                    let partial =
                        partials[parts.len() % partials.len()].spread_as(total.distribution());
                    parts.push(Part { step, run, partial, total });
                }
            }
        }
        parts
    }
}
