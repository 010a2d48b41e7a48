//! The main loop of an MN-major A of `Tf32`, which passes through registers.

use kgraph::Op;
use ktile::{Distribution, MatrixScope, Product, Reader, Work};

use super::{Gemm, Run};
use crate::command::Major;

impl<'k> Gemm<'_, 'k> {
    /// One warpgroup reads its fragments while another's products run.
    pub(super) fn transpose_and_multiply(
        &self,
        reader: &Reader<'k, 0>,
        work: Work<'k>,
        runs: &[Run<'k>],
    ) {
        let Self { k, config, operands: [lefts, _], .. } = self;
        let shape = [config.tile[0], lefts[0].block_k()];
        let spread = Distribution::accumulator_on(k, shape, config.waves, MatrixScope::Warpgroup);
        k.for_range(work.first_block, work.end_block, 1, |_| {
            let stage = reader.take();
            let load = |block| {
                let block = self.block(stage, block);
                let fragments = lefts.iter().map(|a| {
                    (a.major == Major::Mn).then(|| spread.load_fragments(a.matrix(k, block, 0)))
                });
                (block, fragments.collect::<Vec<_>>())
            };
            let blocks: Vec<_> = (0..config.k_blocks).map(load).collect();
            k.product_group(|| {
                for (block, fragments) in &blocks {
                    let products = runs.iter().map(|run| {
                        let product = self.product(run, &run.sums, *block, [0; 2]);
                        let a = fragments[run.operands[0]].as_ref().map_or(product.a, Into::into);
                        Product { a, ..product }
                    });
                    k.multiply(&products.collect::<Vec<_>>(), true);
                }
            });
            k.wait_products(0);
            k.push(Op::WaveBarrier);
            stage.release_if(true);
        });
    }
}
