//! `gemm explain`.

use std::path::PathBuf;

use anyhow::Result;
use kernkit_gemm::{Candidate, Explanation};
use serde_json::Value;

use super::{Batch, machine::Selection, status};
use crate::{
    Verdict,
    report::{Format, Report, rounded, row},
};

const COLUMNS: [&str; 7] =
    ["name", "config", "estimate_us", "multiply_us", "memory_us", "finish_us", "why"];

#[derive(clap::Args)]
pub(crate) struct Explain {
    /// The problems, as for `gemm run`
    problems: PathBuf,
    /// How many of the best configurations are shown
    #[arg(long, default_value_t = 4)]
    top: usize,
    #[command(flatten)]
    selection: Selection,
}

impl Explain {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let (batch, selector) =
            (Batch::read(&self.problems, &self.selection)?, self.selection.local_selector()?);
        let outcomes = batch.each("ranking", |listed, problem| {
            Ok(rows(&listed.name, &selector.explain(problem, &[])?, self.top))
        });
        let mut report = Report::new(&COLUMNS);
        for (listed, outcome) in batch.problems.iter().zip(&outcomes) {
            let refusal = || vec![remark(&listed.name, None, status(outcome))];
            outcome
                .clone()
                .unwrap_or_else(|_| refusal())
                .into_iter()
                .for_each(|cells| report.push(cells));
        }
        report.print(format)?;
        batch.verdict(&outcomes)
    }
}

fn rows(name: &str, explanation: &Explanation, top: usize) -> Vec<Vec<Value>> {
    let Explanation { tuned, ranked, ruled_out } = explanation;
    let Some(best) = ranked.first() else {
        return vec![remark(name, None, "no kernel is needed, or none fits".into())];
    };
    let tuned = tuned.map(|config| {
        remark(name, Some(config.to_string()), "chosen: the library has it for this size".into())
    });
    let is_tuned = tuned.is_some();
    let candidates =
        ranked.iter().take(top).enumerate().map(|(rank, Candidate { config, estimate })| {
            let why = match rank {
                0 => format!(
                    "{}the {} of {} legal configurations",
                    if is_tuned { "" } else { "chosen: " },
                    if config.thin { "thin kernel for such sizes, out" } else { "lowest estimate" },
                    ranked.len()
                ),
                _ => format!(
                    "expected to be {:.1}% slower",
                    100.0 * (estimate.total_us / best.estimate.total_us - 1.0)
                ),
            };
            let [total, multiply, memory, finish] =
                [estimate.total_us, estimate.multiply_us, estimate.memory_us, estimate.finish_us]
                    .map(|time| rounded(time, 4));
            row![name, config.to_string(), total, multiply, memory, finish, why]
        });
    let refusals = ruled_out
        .iter()
        .map(|(need, count)| remark(name, None, format!("{count} others need {need}")));
    tuned.into_iter().chain(candidates).chain(refusals).collect()
}

fn remark(name: &str, config: Option<String>, why: String) -> Vec<Value> {
    row![name, config, (), (), (), (), why]
}
