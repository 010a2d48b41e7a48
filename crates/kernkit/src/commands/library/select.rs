//! `library select` and `library replay`.

use std::{collections::BTreeMap, num::NonZero};

use anyhow::Result;
use predicate_lib::tensile::{Answer, Kernel, Request, by_calls};
use serde_json::Value;

use super::problems::Query;
use crate::{
    Verdict,
    report::{Format, Report, rounded, row},
};

#[derive(clap::Args)]
pub(crate) struct Select {
    #[command(flatten)]
    query: Query,
    /// Print up to this many kernels for each problem, the most promising first
    #[arg(long, value_name = "COUNT")]
    top: Option<NonZero<usize>>,
    /// Print every usable kernel for each problem
    #[arg(long, conflicts_with = "top")]
    all: bool,
}

impl Select {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let (library, requests) = self.query.load()?;
        let mut report = Report::new(&["index", "name", "line"]);
        for Request { line, problem, .. } in &requests {
            let found = match self.top {
                Some(count) => library.top(problem, count.get()),
                None if self.all => library.all(problem),
                None => library.best(problem).into_iter().collect(),
            };
            for position in 0..found.len().max(1) {
                let kernel = found.get(position).map(|kernel| &***kernel);
                report.push(row![index(kernel), kernel.map(Kernel::name), *line]);
            }
        }
        report.print(format)?;
        Ok(Verdict::Passed)
    }
}

#[derive(clap::Args)]
pub(crate) struct Replay {
    #[command(flatten)]
    query: Query,
    /// Print one row for each kind of fit instead
    #[arg(long)]
    summary: bool,
}

impl Replay {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let (library, requests) = self.query.load()?;
        let requests = by_calls(requests);
        let all_calls: f64 = requests.iter().map(|request| request.count as f64).sum();
        let percent = |calls: u64| rounded(100.0 * calls as f64 / all_calls, 3);
        let answers =
            requests.iter().map(|request| (request, Answer::to(&request.problem, &library)));
        let mut report;
        if self.summary {
            let mut totals = BTreeMap::<_, (u64, u64)>::new();
            for (request, answer) in answers {
                let (problems, calls) = totals.entry(answer.fit()).or_default();
                (*problems, *calls) = (*problems + 1, calls.saturating_add(request.count));
            }
            report = Report::new(&["fit", "problems", "calls", "percent"]);
            for (fit, (problems, calls)) in totals {
                report.push(row![fit.to_string(), problems, calls, percent(calls)]);
            }
        } else {
            report = Report::new(&[
                "calls", "percent", "fit", "problem", "tuned", "ratio", "index", "line",
            ]);
            for (Request { line, count, problem }, answer) in answers {
                report.push(row![
                    *count,
                    percent(*count),
                    answer.fit().to_string(),
                    problem.to_string(),
                    answer.tuned.map(|key| sizes(key)),
                    answer.ratio.map(|ratio| rounded(ratio, 3)),
                    index(answer.kernel),
                    *line,
                ]);
            }
        }
        report.print(format)?;
        Ok(Verdict::Passed)
    }
}

/// -1 for none.
pub(super) fn index(kernel: Option<&Kernel>) -> Value {
    kernel.map_or(-1, |kernel| i64::from(kernel.index())).into()
}

pub(super) fn sizes(key: &[u64]) -> String {
    key.iter().map(u64::to_string).collect::<Vec<_>>().join("x")
}
