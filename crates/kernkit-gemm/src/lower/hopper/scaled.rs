//! The main loop of block-scaled operands. Each step's sums leave the tensor cores, and are scaled as
//! they are added up. The other warpgroup's products hide the adding.

use ktile::{Reader, Work};

use super::{Gemm, Run};
use crate::lower::{K_BLOCK_BYTES, scales::Scales};

impl<'k> Gemm<'_, 'k> {
    pub(super) fn multiply_and_scale(
        &self,
        reader: &Reader<'k, 0>,
        work: Work<'k>,
        runs: &[Run<'k>],
        scales: &Scales<'k>,
    ) {
        let Self { k, spec, config, resources, .. } = *self;
        let (length, blocks) =
            (spec.scaled_step(), Vec::from_iter(runs.iter().map(|it| it.sums.blocks())));
        let steps = config.k_blocks * K_BLOCK_BYTES / length;
        // One instruction's sums in one step.
        let mut turns = Vec::new();
        for (step, rows) in
            (0..steps).flat_map(|it| (0..blocks[0].len()).map(move |rows| (it, rows)))
        {
            turns.extend(runs.iter().zip(&blocks).map(|(run, own)| (step, run, &own[rows])));
        }
        let partial = |_| spec.sum_registers(blocks[0][0].distribution(), "partial");
        let partials: Vec<_> = (0..resources.partials).map(partial).collect();

        k.for_range(work.first_block, work.end_block, 1, |_| {
            let (stage, mut taken) = (reader.take(), Vec::new());
            // Narrow products are bound by their latency, so several run together.
            let mut groups = turns.chunks(partials.len()).peekable();
            while let Some(group) = groups.next() {
                let partials = group.iter().zip(&partials);
                let partials =
                    partials.map(|(turn, it)| (turn, it.spread_as(turn.2.distribution())));
                let partials: Vec<_> = partials.collect();
                let start = || {
                    k.product_group(|| {
                        for ((step, run, _), partial) in &partials {
                            let (block, first) =
                                (step * length / K_BLOCK_BYTES, step * length % K_BLOCK_BYTES);
                            let product =
                                self.product(run, partial, self.block(stage, block), [0; 2]);
                            k.multiply_along(&[product], first..first + length, false);
                        }
                    })
                };
                let mut new_steps = taken.len() as u32..=group[group.len() - 1].0;
                match new_steps.next() {
                    Some(step) => taken.push(scales.take_around(step, steps, &start)),
                    None => start(),
                }
                taken.extend(new_steps.map(|step| scales.take(step, steps)));
                k.wait_products(0);
                stage.release_if(groups.peek().is_none());
                for (&(step, run, sums), partial) in partials {
                    taken[step as usize].promote(run.operands, &partial, sums);
                }
            }
        });
    }
}
