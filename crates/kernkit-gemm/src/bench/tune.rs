//! Finding a problem's fastest configuration by timing.

use super::{Bench, Effort, measure::compile};
use crate::{Config, Error, Executor, Gpu, Problem, verify::Operands};

/// The fastest few of the quick round, and the cost model's choice, are timed again in full.
const FINALISTS: usize = 3;

/// The outcome of tuning one problem.
#[derive(Clone, Copy, Debug)]
pub struct Tuned {
    /// The fastest configuration; its result has been checked.
    pub config: Config,
    /// Its time.
    pub time_us: f64,
    /// The time of the cost model's choice.
    pub default_us: f64,
}

/// Times the `candidates` configurations that the cost model ranks first. `None` for a problem that
/// needs no kernel.
pub fn tune(gpu: &Gpu, problem: &Problem, candidates: usize) -> Result<Option<Tuned>, Error> {
    tune_on(gpu, Operands::random(problem, &[], 0)?, candidates)
}

/// As [`tune`], on these operands.
pub fn tune_on(gpu: &Gpu, operands: Operands, candidates: usize) -> Result<Option<Tuned>, Error> {
    let problem = operands.problem();
    let mut ranked = gpu.selector().explain(problem, &[])?.ranked;
    ranked.truncate(candidates.max(1));
    let plans = compile(gpu, problem, &ranked.iter().map(|it| it.config).collect::<Vec<_>>())?;
    if plans.is_empty() {
        return Ok(None);
    }

    let bench = Bench::of(gpu, operands)?;
    let mut sifted = Vec::new();
    for (rank, plan) in plans.iter().enumerate().skip(1) {
        sifted.push((bench.time(std::slice::from_ref(plan), Effort::QUICK)?[0], rank));
    }
    sifted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ranks: Vec<_> =
        [0].into_iter().chain(sifted.into_iter().take(FINALISTS).map(|(_, rank)| rank)).collect();
    let times = bench
        .time(&ranks.iter().map(|&rank| plans[rank].clone()).collect::<Vec<_>>(), Effort::FULL)?;
    let (time_us, rank) =
        times.iter().copied().zip(ranks).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    bench.check(&plans[rank])?;
    Ok(Some(Tuned { config: ranked[rank].config, time_us, default_us: times[0] }))
}
