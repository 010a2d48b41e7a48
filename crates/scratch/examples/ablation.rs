//! Prints by how many percent the peak rises when each of the planner's methods is turned off.
//! A method stays if that is 1% on a public file or 5% on a generated one, at a share of 0.25.
//!
//! `cargo run --release -p scratch --example ablation -- SHARE INPUT...`
//!
//! `SHARE` is a part of the default effort. An input is a number of buffers to generate, a CSV file,
//! or `pinned:FILE` for that file with some pins, to fit in 1 MiB as MiniMalloc's inputs do.

#[path = "../tests/scratch/workloads.rs"]
#[expect(dead_code)]
mod workloads;

use std::{
    error::Error,
    fs,
    io::{Write, stdout},
};

use fastrand::Rng;
use scratch::{Buffer, Method, Options, csv::BufferFile, plan_without};

use crate::workloads::{WORKLOADS, pinned};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let share: f64 = arguments.next().ok_or("usage: ablation SHARE INPUT...")?.parse()?;
    let report = |name: &str, buffers: &[Buffer], capacity: Option<u64>| {
        let options = Options { capacity, time_limit: None };
        let peak = |method| {
            plan_without(buffers, &options, method, share)
                .map(|plan| plan.peak.max(capacity.unwrap_or(0)))
        };
        let with_all = peak(None)? as f64;
        write!(stdout(), "{name}")?;
        for method in Method::ALL {
            // Only pins give that method a turn.
            let is_idle = method == Method::PinnedFusion && capacity.is_none();
            let without = if is_idle { with_all } else { peak(Some(method))? as f64 };
            write!(stdout(), ",{:.2}", 100.0 * (without / with_all - 1.0))?;
        }
        Ok::<_, Box<dyn Error>>(writeln!(stdout())?)
    };
    writeln!(stdout(), "input,{}", Method::ALL.map(|method| format!("{method:?}")).join(","))?;
    for input in arguments {
        if let Ok(count) = input.parse() {
            for (name, generate) in WORKLOADS {
                report(&format!("{name} {count}"), &generate(count, &mut Rng::with_seed(0)), None)?;
            }
            continue;
        }
        let path = input.strip_prefix("pinned:");
        let text = fs::read_to_string(path.unwrap_or(&input))?;
        let file = BufferFile::parse(&text)?;
        if path.is_some() {
            let capacity = 1 << 20;
            report(
                &input,
                &pinned(file.buffers(), capacity, &mut Rng::with_seed(0))?,
                Some(capacity),
            )?;
        } else {
            report(&input, file.buffers(), None)?;
        }
    }
    Ok(())
}
