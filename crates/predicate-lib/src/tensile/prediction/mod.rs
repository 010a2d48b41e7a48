//! The order of a `Prediction` library: kernels by the time that Origami's model gives them.

mod config;
mod hardware;
mod latency;

use std::cmp::Reverse;

pub(super) use config::Config;
pub(super) use hardware::Hardware;

use super::Problem;

/// Kernels within this share of the least latency count as equally fast.
const TIE: f64 = 0.01;

/// The positions of the kernels that suit the problem, the fastest first.
pub(super) fn order(
    configs: impl Iterator<Item = Option<Config>>,
    problem: &Problem,
) -> Vec<usize> {
    let Some(hardware) = Hardware::of(problem) else { return Vec::new() };
    let gemm = latency::Gemm::new(problem, hardware);
    let timed = configs.enumerate().filter_map(|(at, config)| {
        let config = config?;
        Some((gemm.latency(&config)?, config, at))
    });
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    // Of the equally fast the most intense go first, and of those the longest tiles.
    if let Some(&(least, ..)) = timed.first() {
        let tied = timed.partition_point(|it| (it.0 - least) / least < TIE).max(1);
        timed[..tied].sort_by(|a, b| b.1.intensity().total_cmp(&a.1.intensity()));
        let most = timed[0].1.intensity();
        let tied = timed[..tied].partition_point(|it| most - it.1.intensity() < 1e-6);
        timed[..tied].sort_by_key(|it| Reverse(it.1.tile));
    }
    timed.into_iter().map(|(_, _, at)| at).collect()
}
