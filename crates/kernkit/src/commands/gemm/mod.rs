//! `kernkit gemm`.

mod bench;
mod chart;
pub(crate) mod doctor;
mod emit;
mod explain;
mod fit;
mod folder;
mod machine;
mod prepack;
mod run;
mod tune;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kernkit_gemm::{Error, Problem, problems::Item};

use crate::{
    Verdict,
    files::{self, InFile},
    report::Format,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run each problem on random operands and check the result, or compute an expression of tensors
    Run(Box<run::Run>),
    /// Rearrange a quantised weight once, for products with 16-bit activations
    Prepack(prepack::Prepack),
    /// Check each problem's kernel, then time it beside cuBLASLt
    Bench(bench::Bench),
    /// Time each problem's candidate kernels and write the fastest to a library
    Tune(tune::Tune),
    /// Join tuned libraries
    Merge(tune::Merge),
    /// Time many kinds of kernel for each problem, for `gemm fit`
    Measure(fit::Measure),
    /// Find the cost model's rates from timings
    Fit(fit::Fit),
    /// Write each problem's kernels as PTX or LLVM IR, graph and launch description
    Emit(emit::Emit),
    /// Say why each problem gets its kernel
    Explain(explain::Explain),
}

impl Command {
    pub(crate) fn run(self, format: Format) -> Result<Verdict> {
        match self {
            Self::Run(command) => command.run(format),
            Self::Prepack(command) => command.run(format),
            Self::Bench(command) => command.run(format),
            Self::Tune(command) => command.run(format),
            Self::Merge(command) => command.run(),
            Self::Measure(command) => command.run(),
            Self::Fit(command) => command.run(format),
            Self::Emit(command) => command.run(format),
            Self::Explain(command) => command.run(format),
        }
    }
}

/// A list of problems being worked through. One that fails does not stop the rest.
struct Batch {
    path: PathBuf,
    problems: Vec<Item>,
}

impl Batch {
    fn read(path: &Path, selection: &machine::Selection) -> Result<Self> {
        let problems = kernkit_gemm::problems::read_items_for(
            files::open_text(path)?,
            selection.nominal().target,
        )
        .in_file(path)?;
        Ok(Self { path: path.into(), problems })
    }

    /// `work` on each problem in turn, behind a progress bar.
    fn each<T>(
        &self,
        label: &str,
        mut work: impl FnMut(&Item, &Problem) -> Result<T, Error>,
    ) -> Vec<Result<T, Error>> {
        self.each_row(label, |listed| work(listed, problem(listed)?))
    }

    /// As [`each`](Self::each), for work that takes expert layers too.
    fn each_row<T>(
        &self,
        label: &str,
        mut work: impl FnMut(&Item) -> Result<T, Error>,
    ) -> Vec<Result<T, Error>> {
        let bar = crate::progress::bar(self.problems.len(), label);
        let outcomes = bar.wrap_iter(self.problems.iter()).map(|listed| {
            bar.set_message(listed.name.replace(char::is_control, " "));
            work(listed)
        });
        outcomes.collect()
    }

    /// An error if some problem was unusable, and otherwise whether every check passed.
    fn verdict<T>(&self, outcomes: &[Result<T, Error>]) -> Result<Verdict> {
        let mut errors = self
            .problems
            .iter()
            .zip(outcomes)
            .filter_map(|(listed, outcome)| Some((listed.line, outcome.as_ref().err()?)));
        match errors.find(|(_, error)| !error.is_failed_check()) {
            Some((line, error)) => Err(anyhow!("line {line}: {error}")).in_file(&self.path),
            None => Ok(Verdict::passed_if(outcomes.iter().all(Result::is_ok))),
        }
    }
}

fn problem(listed: &Item) -> Result<&Problem, Error> {
    Ok(listed.problem.as_ref().map_err(Clone::clone)?)
}

/// `ok`, or the fault on one line.
fn status<T>(outcome: &Result<T, Error>) -> String {
    outcome.as_ref().map_or_else(|error| error.to_string().replace('\n', "; "), |_| "ok".into())
}

/// Whether a run's output may replace an earlier one: something worked, and no check failed.
fn soundness<T>(outcomes: &[Result<T, Error>]) -> Verdict {
    let has_failed = outcomes.iter().any(|it| it.as_ref().is_err_and(Error::is_failed_check));
    Verdict::passed_if(!has_failed && outcomes.iter().any(Result::is_ok))
}
