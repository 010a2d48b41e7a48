//! The kernel for targets without TMA, and for `f32` operands that are not split: all waves copy by
//! `cp.async`, and all waves multiply.
//!
//! The loop along k is written as if copies finished at once. Generic passes pipeline it and place
//! its barriers.

use kgraph::{
    passes::{CleanUp, Pipeline as Passes, PlaceBarriers, SoftwarePipeline},
    signature::SHARED_ALIGN,
};
use ktile::{Distribution, Lifetime, MatrixScope, Product, Registers, Tile};

use super::{
    Declarations, GemmSpec, Resources, epilogue::Epilogue, operands::operands, scales::Scales,
    tiles::Tiles,
};
use crate::Config;

/// Returns the passes that complete the graph.
pub(super) fn lower<'k>(
    declared: &Declarations<'k>,
    spec: &GemmSpec,
    config: &Config,
    resources: &Resources,
) -> Passes<'static> {
    let (k, tiles, operands) =
        (declared.k, Tiles::new(declared, spec, config, resources), operands(spec, config));
    let stage = k.allocate(
        "stages",
        resources.stages * resources.stage_bytes,
        SHARED_ALIGN,
        Lifetime::MainLoop,
    );
    let spread = Distribution::accumulator_on(k, config.tile, config.waves, MatrixScope::Wave);
    let epilogue = Epilogue::new(declared, spec, config, resources, &spread, tiles.schedule);
    let multiply = |sums: &[Registers<'k>], along, accumulate: bool| {
        let products = sums.iter().zip(&spec.products).map(|(sums, product)| {
            let [a, b] = [0, 1].map(|side| operands[side][product[side]].matrix(k, stage, 0));
            Product { sums, a: a.into(), b }
        });
        k.multiply_along(&products.collect::<Vec<_>>(), along, accumulate);
    };

    let sums: Vec<_> = spec.products.iter().map(|_| spec.total_registers(&spread)).collect();
    let mut passes = Passes::new();
    tiles.schedule.for_each_work(|work| {
        let position = tiles.locate(work);
        let started = epilogue.start(position);
        if !sums.is_empty() {
            sums.iter().for_each(|sums| sums.set(0));
            let scales = Scales::start(declared, (spec, config), &spread, position, work);
            let for_loop = k.for_range(work.first_block, work.end_block, 1, |block| {
                for operand in operands.iter().flatten() {
                    let [row, column] =
                        operand.stored(position.origin[operand.side], block * resources.step);
                    let tensor = operand.global(declared, declared.matrices(spec, operand.slot));
                    operand.tile(k, stage, 0).copy(&tensor.at([position.batch, row, column]));
                }
                if !spec.is_fma() && !spec.is_scaled() {
                    return multiply(&sums, 0..resources.step, true);
                }
                // A step is summed apart first, to be scaled, or so that the error grows slowly with k.
                scales.multiply(spec, resources.step, &sums, |partial, along| {
                    multiply(partial, along, false)
                });
            });
            passes = Passes::new()
                .then(SoftwarePipeline { for_loop, stages: resources.stages })
                .then(CleanUp)
                .then(PlaceBarriers);
        }
        let products: Vec<_> = sums.iter().map(|sums| Tile::clone(sums)).collect();
        epilogue.finish(started, work, &sums, &products, &[]);
    });
    passes
}
