//! Prints how far above the lower bound this planner and the greedy one end on generated inputs.
//!
//! `cargo run --release -p scratch --example quality -- 100 10000`

#[path = "../tests/scratch/workloads.rs"]
mod workloads;

use std::{
    error::Error,
    io::{Write, stdout},
    time::Instant,
};

use fastrand::Rng;
use scratch::{Options, check, plan};

use crate::workloads::{WORKLOADS, greedy_peak};

/// The greedy planner takes quadratic time.
const MAX_GREEDY: usize = 150_000;

fn main() -> Result<(), Box<dyn Error>> {
    writeln!(stdout(), "workload,buffers,percent_over,seconds,greedy_percent_over,greedy_seconds")?;
    for count in std::env::args().skip(1) {
        for (name, generate) in WORKLOADS {
            let buffers = generate(count.parse()?, &mut Rng::with_seed(0));
            let start = Instant::now();
            let plan = plan(&buffers, &Options::default())?;
            let figures = |peak: u64, since: Instant| {
                let over = 100.0 * (peak - plan.lower_bound) as f64 / plan.lower_bound as f64;
                format!("{over:.2},{:.3}", since.elapsed().as_secs_f64())
            };
            let ours = figures(plan.peak, start);
            check(&buffers, &plan.offsets)?;
            let start = Instant::now();
            let greedy =
                (buffers.len() <= MAX_GREEDY).then(|| figures(greedy_peak(&buffers), start));
            writeln!(stdout(), "{name},{},{ours},{}", buffers.len(), greedy.unwrap_or(",".into()))?;
        }
    }
    Ok(())
}
