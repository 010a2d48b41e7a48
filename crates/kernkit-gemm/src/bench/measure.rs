//! Timing many kinds of configuration, for [`Rates::fit`](crate::Rates::fit).

use std::time::Duration;

use rayon::prelude::*;

use super::{Bench, Effort};
use crate::{Axis, Config, Error, Executor, Gpu, Plan, Problem, Selector, verify::Operands};

/// A configuration whose estimate is this many times the best one's teaches little.
const MOST_ESTIMATE_RATIO: f64 = 1.5;
/// The deviations of the logarithms of experts' shares, under an even router and under a usual one.
const ROUTERS: [f64; 2] = [0.0, 0.6];
/// From this floor on, in microseconds, the clock falls as it does in a benchmark only in a long graph.
const POWER_BOUND_US: f64 = 40.0;

/// The microseconds of up to `most` of a problem's configurations. A kind is a configuration but for
/// its width and its store: the most promising kinds get three each, and the others one. A grouped
/// product's time is the geometric mean for two routers, since selection cannot tell them apart.
pub fn measure(gpu: &Gpu, problem: &Problem, most: usize) -> Result<Vec<(Config, f64)>, Error> {
    let configs = varied(gpu.selector(), problem, most)?;
    let plans = compile(gpu, problem, &configs)?;
    let routed = |deviation| {
        let mut operands = Operands::random(problem, &[], 0)?;
        operands.set_ends(&routed_ends(problem, deviation))?;
        Bench::of(gpu, operands)
    };
    let benches: Vec<_> = match problem.expression.ends {
        Some(_) => ROUTERS.into_iter().map(routed).collect::<Result<_, _>>()?,
        None => vec![Bench::new(gpu, problem)?],
    };
    let effort = effort(gpu.selector().hardware.floor_us(problem));
    let time = |(config, plan)| {
        let each = benches.iter().map(|it| Ok(it.time(std::slice::from_ref(&plan), effort)?[0]));
        Ok((config, each.product::<Result<f64, Error>>()?.powf(1.0 / benches.len() as f64)))
    };
    configs.into_iter().zip(plans).map(time).collect()
}

/// The card cools for longer than it works, as it does between the replays of a benchmark.
fn effort(floor_us: f64) -> Effort {
    let (graph_us, replays) = if floor_us < POWER_BOUND_US { (200.0, 3) } else { (900.0, 1) };
    let pause = Duration::from_secs_f64(2.5 * floor_us.max(graph_us) / 1e6);
    Effort { graph_us, replays, pause, ..Effort::QUICK }
}

/// Each row chooses on its own, among experts whose shares are log-normal.
fn routed_ends(problem: &Problem, deviation: f64) -> Vec<i32> {
    let (mut random, mut total) = (fastrand::Rng::with_seed(problem.size[0]), 0.0);
    let mut next_sum = |_| {
        let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
        total += (deviation * radius * (std::f64::consts::TAU * random.f64()).cos()).exp();
        total
    };
    let sums: Vec<_> = (0..problem.extent(Axis::Experts)).map(&mut next_sum).collect();
    let mut draws: Vec<_> = (0..problem.size[0]).map(|_| random.f64() * total).collect();
    draws.sort_unstable_by(f64::total_cmp);
    sums.iter().map(|sum| draws.partition_point(|draw| draw <= sum) as i32).collect()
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
    let kind = |it: &Config| Config { tile: [it.tile[0], 0], store: Config::PLAIN.store, ..*it };
    let mut configs: Vec<Config> = Vec::new();
    for config in ranked.iter().filter(|it| it.estimate.total_us < limit).map(|it| it.config) {
        let alike = || configs.iter().filter(|it| kind(it) == kind(&config));
        let is_wanted = match alike().count() {
            0 => true,
            1 => configs.len() < most / 2,
            2 => configs.len() < most / 2 && alike().all(|it| it.tile != config.tile),
            _ => false,
        };
        if is_wanted && configs.len() < most {
            configs.push(config);
        }
    }
    Ok(configs)
}
