//! The kernel for targets without bulk copies: all waves copy, and all waves multiply.
//!
//! The loop along k is written as if copies finished at once. Generic passes pipeline it and place
//! its barriers.

use super::{Context, Epilogue, accumulators::Accumulators, geometry::BLOCK_ROWS};

pub(super) fn lower(context: &Context<'_>) {
    let Context { k, spec, config, work, .. } = context;
    let extent = [0, 1].map(|axis| config.tile[axis] / config.waves[axis]);
    let origin = [k.wave() / config.waves[1] * extent[0], k.wave() % config.waves[1] * extent[1]];
    let acc = Accumulators::new(
        origin,
        extent[0] / BLOCK_ROWS,
        BLOCK_ROWS,
        extent[1],
        spec.products.len() as u32,
    );
    work.for_each(k.value(0), 1, |segment| {
        let epilogue = Epilogue::begin(context, segment);
        acc.clear();
        epilogue.finish(&acc, None);
    });
}
