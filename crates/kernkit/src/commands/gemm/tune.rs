//! `gemm tune` and `gemm merge`.

use std::path::PathBuf;

use anyhow::Result;
use kernkit_gemm::{Error, Executor, Problem, TunedLibrary, bench, problems::Item};

use super::{
    Batch,
    machine::{Selection, read_library},
    problem, soundness, status,
};
use crate::{
    Verdict, files,
    report::{Format, Report, rounded, row},
};

#[derive(clap::Args)]
pub(crate) struct Tune {
    /// The problems, as for `gemm run`
    problems: PathBuf,
    /// The library to write; it also gets the choices of --library
    #[arg(long, short, value_name = "LIB")]
    output: PathBuf,
    /// How many of the cost model's best configurations are timed for each problem
    #[arg(long, default_value_t = 48)]
    candidates: usize,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub(crate) struct Merge {
    /// Libraries from `gemm tune`; where they differ, the faster choice wins
    #[arg(required = true, value_name = "LIB")]
    libraries: Vec<PathBuf>,
    /// The library to write
    #[arg(long, short, value_name = "LIB")]
    output: PathBuf,
}

impl Tune {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        files::output_format(&self.output, &["json"])?;
        let batch = Batch::read(&self.problems, &self.selection)?;
        let gpu = self.selection.gpu()?;
        let mut libraries = vec![gpu.selector().library.clone()];
        let mut tune = |listed: &Item, problem: &Problem| -> Result<_, Error> {
            let tuned = bench::tune_on(&gpu, listed.operands(problem)?, self.candidates)?;
            if let Some(tuned) = tuned {
                libraries.push(TunedLibrary::of(
                    gpu.selector(),
                    problem,
                    tuned.config,
                    tuned.time_us,
                )?);
            }
            Ok(tuned)
        };
        let outcomes = batch.each_row("tuning", |listed| {
            let Some(shape) = listed.layer else { return tune(listed, problem(listed)?) };
            // A layer's row has the times of both its products, and the first one's configuration.
            let tuned = shape
                .layer()?
                .problems()
                .map(|it| tune(listed, &it))
                .collect::<Result<Vec<_>, _>>()?;
            Ok(tuned.into_iter().flatten().reduce(|first, second| bench::Tuned {
                time_us: first.time_us + second.time_us,
                default_us: first.default_us + second.default_us,
                ..first
            }))
        });
        let mut report =
            Report::new(&["name", "config", "status", "time_us", "default_us", "calls"]);
        for (listed, outcome) in batch.problems.iter().zip(&outcomes) {
            let tuned = outcome.as_ref().ok().copied().flatten();
            let [time_us, default_us] = [tuned.map(|it| it.time_us), tuned.map(|it| it.default_us)]
                .map(|time| time.map(|time| rounded(time, 5)));
            report.push(row![
                listed.name.as_str(),
                tuned.map(|it| it.config.to_string()),
                status(outcome),
                time_us,
                default_us,
                listed.calls
            ]);
        }
        report.print(format)?;
        if outcomes.iter().any(Result::is_ok)
            && files::may_write(&self.output, soundness(&outcomes))
        {
            files::write(&self.output, TunedLibrary::merge(libraries).to_string())?;
        }
        batch.verdict(&outcomes)
    }
}

impl Merge {
    pub(super) fn run(self) -> Result<Verdict> {
        files::output_format(&self.output, &["json"])?;
        let libraries: Vec<_> =
            self.libraries.iter().map(|path| read_library(path)).collect::<Result<_>>()?;
        files::write(&self.output, TunedLibrary::merge(libraries).to_string())?;
        Ok(Verdict::Passed)
    }
}
