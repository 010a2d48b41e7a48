//! Which clusters of a large launch are simulated.

use crate::{
    Cluster, Step,
    command::Source,
    lower::{MOST_STREAMED_TILES, Resources, Slot, Spec, chiplets},
};

/// What the simulator does in a fraction of a second, in multiply-adds.
const WORK_BUDGET: u64 = 4 << 30;
/// What loading one element of A or B costs it, and storing one of the result.
const LOAD_WORK: u64 = 40;
const STORE_WORK: u64 = 400;
/// And loading one an element at a time, as a thin kernel may.
const GATHER_WORK: u64 = 400;
/// What an `f32` multiply-add costs it, split or not.
const F32_WORK: u64 = 6;
/// A copy of more bytes than this is sampled too.
const COPY_BUDGET: u64 = 4 << 20;

/// A cluster of a launch whose size is not known yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pick {
    At(u32),
    Middle,
    Last,
}

/// The clusters to run if all are too many: those of the first tile and the last, and one between.
pub(super) fn sample(step: &Step) -> (Step, Option<Vec<Pick>>) {
    let mut step = step.clone();
    // What a later launch reads must be there whole. The host can complete only a copy of inputs.
    let is_result = |index| matches!(step.view(Slot::Output(index)).source, Source::Output(_));
    let (spec, config) = match &step.spec {
        Spec::Gemm(spec, config) if (0..spec.outputs.len()).all(is_result) => (spec, *config),
        Spec::Thin(spec, _) if (0..spec.gemm.outputs.len()).all(is_result) => {
            let ([rows, columns, matrices], k) = step.extents();
            let work = (k * (rows + columns))
                .saturating_mul(GATHER_WORK)
                .saturating_add((rows * columns).saturating_mul(k + STORE_WORK));
            let is_large = work.saturating_mul(matrices) > WORK_BUDGET;
            return (step, is_large.then(|| vec![Pick::At(0), Pick::Middle, Pick::Last]));
        }
        Spec::Pack(..)
            if step.copies().all(|(from, _)| matches!(from.source, Source::Input(_))) =>
        {
            let is_large = step.copies().map(|it| it.0.dense_bytes()).sum::<u64>() > COPY_BUDGET;
            return (step, is_large.then(|| vec![Pick::At(0), Pick::Middle, Pick::Last]));
        }
        _ => return (step, None),
    };
    let (resources, (sizes, k)) = (Resources::new(spec, &config), step.extents());
    let (tiles, steps) = (config.tiles(sizes), resources.steps(k));
    let most_grouped = spec.grouped_axis.map(|_| {
        let [extent, tile] = [[sizes[0], sizes[1]], config.cluster_tile().map(u64::from)]
            .map(|it| spec.grouped_first(it));
        ktile::Groups::most_tiles(step.view(Slot::Ends).sizes[1], extent, tile.map(|it| it as u32))
    });
    let tiles = most_grouped.unwrap_or(tiles);
    let [rows, cols] = config.tile.map(u64::from);
    let step_work = u64::from(resources.step)
        * spec.products.len() as u64
        * if spec.is_split || spec.is_fma() { F32_WORK } else { 1 }
        * (rows * cols + LOAD_WORK * (rows + cols));
    let tile_work = (steps * step_work + STORE_WORK * rows * cols)
        * u64::from(config.cluster.tiles().into_iter().product::<u32>());
    let affordable = (WORK_BUDGET / tile_work).max(1);
    if tiles <= affordable {
        return (step, None);
    }
    let (grid, is_split) = (&mut step.grid, matches!(config.cluster, Cluster::Split(_)));
    if !is_split && tiles / u64::from(grid.workers) > affordable {
        // One worker's tiles alone are too many, so they are spread over more workers.
        if grid.streamed_tiles == 0 {
            grid.workers = tiles.div_ceil(2) as u32;
        } else {
            // Two thirds of a tile each, so that some join one tile and start the next.
            grid.streamed_tiles = tiles.min(MOST_STREAMED_TILES.into()) as u32;
            grid.workers = (u64::from(grid.streamed_tiles) * steps.min(3) / steps.min(2)) as u32;
        }
    }
    if most_grouped.is_some() {
        // The last tiles that it may have seldom exist.
        let later = grid.workers / 4;
        return (step, Some(vec![Pick::At(0), Pick::At(later)]));
    }
    let [workers, streamed] = [grid.workers, grid.streamed_tiles].map(u64::from);
    let (each, longer) = (streamed * steps / workers, streamed * steps % workers);
    let worker_of = |step: u64| (step / (each + 1)).max(step.saturating_sub(longer) / each.max(1));
    let workers_of = |tile: u64| match tile.checked_sub(streamed) {
        Some(whole) => whole % workers..=whole % workers,
        None => worker_of(tile * steps)..=worker_of((tile + 1) * steps - 1),
    };
    let wanted = (affordable / tiles.div_ceil(workers)).clamp(2, 3) as usize;
    let mut clusters: Vec<_> = [tiles - 1, 0, tiles / 2]
        .into_iter()
        .take(wanted)
        .flat_map(workers_of)
        .map(|worker| Pick::At(cluster_of(worker, workers, chiplets(&spec.target).into()) as u32))
        .collect();
    clusters.sort_unstable();
    (step, Some(clusters))
}

/// Each chiplet has a run of workers, and the chiplets get clusters in turn.
fn cluster_of(worker: u64, workers: u64, chiplets: u64) -> u64 {
    let start = |chiplet: u64| chiplet * (workers / chiplets) + chiplet.min(workers % chiplets);
    let chiplet = (0..chiplets).rfind(|&it| start(it) <= worker).unwrap_or(0);
    (worker - start(chiplet)) * chiplets + chiplet
}
