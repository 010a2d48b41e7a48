//! Times loading and lookups on your own files: `timings LIBRARY PROBLEMS`.
//!
//! Lookups are the best of several passes. The load is the first of the process, as in real use.

use std::{
    error::Error,
    hint::black_box,
    io::{self, Write},
    time::{Duration, Instant},
};

use predicate_lib::tensile::{Assumptions, Problem, Source, read_requests};

const PASSES: usize = 15;
/// Problems that are timed together: few enough to fit between two interruptions.
const RUN: usize = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, library, problems] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: timings LIBRARY PROBLEMS".into());
    };
    let text = std::fs::read_to_string(problems)?;
    let requests = read_requests(&text, Assumptions::default())?;
    let problems: Vec<_> = requests.into_iter().map(|request| request.problem).collect();
    let mut out = io::stdout().lock();

    let start = Instant::now();
    let catalog = Source::open(library)?.load()?;
    writeln!(out, "load: {:.1?}", start.elapsed())?;
    let library = &catalog.library;
    let first = time(|| problems.iter().for_each(|it| _ = black_box(library.best(it))));
    writeln!(out, "first pass, which indexes the tables: {first:.1?}")?;

    let mean = |lookup: &dyn Fn(&Problem)| {
        best_times(&problems, RUN, lookup).iter().sum::<Duration>() / problems.len().max(1) as u32
    };
    let cached = library.cached(4 * problems.len());
    writeln!(out, "uncached: {:?}", mean(&|it| _ = black_box(library.best(it))))?;
    writeln!(out, "cached: {:?}", mean(&|it| _ = black_box(cached.best(it))))?;
    writeln!(out, "top 4: {:?}", mean(&|it| _ = black_box(library.top(it, 4))))?;
    writeln!(out, "all: {:?}", mean(&|it| _ = black_box(library.all(it))))?;

    let mut each = best_times(&problems, 1, &|it| _ = black_box(library.best(it)));
    each.sort();
    let at = |percent: usize| each.get(each.len().saturating_sub(1) * percent / 100);
    if let (Some(median), Some(p99), Some(most)) = (at(50), at(99), at(100)) {
        writeln!(out, "uncached p50, p99, max: {median:?}, {p99:?}, {most:?}")?;
    }
    Ok(())
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The best time of each run of problems, over passes through them all.
fn best_times(problems: &[Problem], run: usize, lookup: &dyn Fn(&Problem)) -> Vec<Duration> {
    let mut best = vec![Duration::MAX; problems.len().div_ceil(run)];
    for _ in 0..PASSES {
        for (least, problems) in best.iter_mut().zip(problems.chunks(run)) {
            *least = time(|| problems.iter().for_each(lookup)).min(*least);
        }
    }
    best
}
