//! `gemm emit`.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::PathBuf,
    time::Instant,
};

use anyhow::Result;
use kernkit_gemm::{Emitted, Kernel};

use super::{Batch, folder, machine::Selection, status};
use crate::{
    Verdict,
    report::{Format, Report, rounded, row},
};

#[derive(clap::Args)]
pub(crate) struct Emit {
    /// The problems, as for `gemm run`
    problems: PathBuf,
    /// The folder for each kernel's .ptx (for AMD, .ll), .kgraph and .json
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    selection: Selection,
}

impl Emit {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let (batch, selector) =
            (Batch::read(&self.problems, &self.selection)?, self.selection.nominal_selector()?);
        let mut kernels: BTreeMap<String, Emitted> = BTreeMap::new();
        let outcomes = batch.each("compiling", |listed, problem| {
            let name = listed.name.as_str();
            let start = Instant::now();
            let plan = selector.plan(problem, &[])?;
            // All of a problem's kernels must compile before any gets its launch.
            for step in &plan.steps {
                if let Entry::Vacant(new) = kernels.entry(step.name()) {
                    new.insert(Emitted::new(Kernel::new(step)?)?);
                }
            }
            for (position, step) in plan.steps.iter().enumerate() {
                let emitted = kernels.get_mut(&step.name());
                emitted.map_or(Ok(()), |it| it.add_launch(name, problem, &plan, position))?;
            }
            Ok((plan.name(), start.elapsed().as_secs_f64() * 1e3))
        });
        kernels.retain(|_, emitted| emitted.is_launched());
        folder::update(&self.out, kernels)?;

        let mut report = Report::new(&["name", "kernel", "status", "compile_ms", "calls"]);
        for (listed, outcome) in batch.problems.iter().zip(&outcomes) {
            let (kernel, compile_ms) = outcome
                .as_ref()
                .ok()
                .map(|(kernel, ms)| (kernel.as_str(), rounded(*ms, 2)))
                .unzip();
            report.push(row![
                listed.name.as_str(),
                kernel,
                status(outcome),
                compile_ms,
                listed.calls
            ]);
        }
        report.print(format)?;
        batch.verdict(&outcomes)
    }
}
