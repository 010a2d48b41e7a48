//! Timing many kinds of configuration, for [`Rates::fit`](crate::Rates::fit).

use std::time::Duration;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Bench, Effort};
use crate::{Config, Error, Executor, Gpu, Plan, Problem, Selector};

/// A configuration whose estimate is this many times the best one's teaches little.
const MOST_ESTIMATE_RATIO: f64 = 1.5;

/// The microseconds of up to `most` of a problem's configurations. A kind is a configuration but for
/// its width and its store: the most promising kinds get two each, and the others one.
pub fn measure(gpu: &Gpu, problem: &Problem, most: usize) -> Result<Vec<(Config, f64)>, Error> {
    let configs = varied(gpu.selector(), problem, most)?;
    let (plans, bench) = (compile(gpu, problem, &configs)?, Bench::new(gpu, problem)?);
    // The card cools for longer than it works, as it does between the replays of a benchmark.
    let pause =
        Duration::from_secs_f64((2.5 * gpu.selector().hardware.floor_us(problem) + 150.0) / 1e6);
    let effort = Effort { graph_us: 200.0, pause, ..Effort::QUICK };
    let time = |(config, plan)| Ok((config, bench.time(&[plan], effort)?[0]));
    configs.into_iter().zip(plans).map(time).collect()
}

/// The plans of these configurations, loaded on all cores.
pub(super) fn compile(
    gpu: &Gpu,
    problem: &Problem,
    configs: &[Config],
) -> Result<Vec<Plan>, Error> {
    let plan = |&config: &Config| {
        let plan = gpu.selector().plan_with(problem, &[], config)?;
        gpu.compile(&plan).map(|()| plan)
    };
    configs.par_iter().map(plan).collect()
}

fn varied(selector: &Selector, problem: &Problem, most: usize) -> Result<Vec<Config>, Error> {
    let mut ranked = selector.explain(problem, &[])?.ranked;
    // A rule chooses the thin kernels, and not the model.
    ranked.retain(|it| !it.config.thin);
    let limit = ranked.first().map_or(0.0, |best| MOST_ESTIMATE_RATIO * best.estimate.total_us);
    let (mut counts, mut configs) = (FxHashMap::default(), Vec::new());
    for config in ranked.iter().filter(|it| it.estimate.total_us < limit).map(|it| it.config) {
        let kind = Config { tile: [config.tile[0], 0], store: Config::PLAIN.store, ..config };
        let count: &mut usize = counts.entry(kind).or_default();
        *count += 1;
        if configs.len() < most && *count <= 1 + usize::from(configs.len() < most / 3) {
            configs.push(config);
        }
    }
    Ok(configs)
}
