//! `kernkit ccl verify`.

use std::path::PathBuf;

use anyhow::Result;
use ccl_topo::{
    Error, cost,
    program::{Program, Runtime},
    verify,
};

use super::{
    figure,
    inputs::{ChunkArgs, NetworkArgs, is_xml},
};
use crate::{
    Verdict,
    files::{InFile, read_text},
    progress,
    report::{Format, Report, row},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// MSCCL XML, or a timed schedule with the network and collective that it was made for
    file: PathBuf,
    /// The runtime that must be able to load it: rccl or msccl [default: either]
    #[arg(long)]
    runtime: Option<Runtime>,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    chunks: ChunkArgs,
}

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let spinner = progress::spinner("verifying");
        let text = read_text(&self.file)?;
        let (report, passed) = if is_xml(&self.file, &text) {
            self.program(&Program::from_xml(&text).in_file(&self.file)?)
        } else {
            self.timeline(&text)?
        };
        drop(spinner);
        report.print(format)?;
        Ok(Verdict::passed_if(passed))
    }

    fn program(&self, program: &Program) -> (Report, bool) {
        let checks = Runtime::ALL.map(|runtime| (runtime, runtime.check(program)));
        let loaders = checks
            .iter()
            .filter(|(_, check)| check.is_ok())
            .map(|(runtime, _)| runtime.to_string());
        let loaders = loaders.collect::<Vec<_>>().join(" ");
        let wanted =
            checks.iter().filter(|(runtime, _)| self.runtime.is_none_or(|only| only == *runtime));
        let refusals: Option<Vec<_>> = wanted.map(|(_, check)| check.as_ref().err()).collect();

        let mut report =
            Report::new(&["placement", "verdict", "fifo_slots_needed", "loads_in", "detail"]);
        let mut passed = refusals.is_none();
        for (placement, proof) in verify::each_placement(program) {
            passed &= proof.fault.is_none();
            let mut details: Vec<_> = proof.fault.iter().map(ToString::to_string).collect();
            details.extend(refusals.iter().flatten().map(ToString::to_string));
            details.extend(proof.overwrites_input.then(|| "it overwrites its input".into()));
            let (placement, verdict) = (placement.to_string(), proof.verdict().to_string());
            report.push(row![
                placement,
                verdict,
                proof.fifo_slots_needed,
                &*loaders,
                details.join("; ")
            ]);
        }
        (report, passed)
    }

    fn timeline(&self, text: &str) -> Result<(Report, bool)> {
        let network = self.network.load(None)?;
        let timeline = self.chunks.timeline(&self.file, text, &network)?;
        let shape = timeline.schedule().shape();
        let bytes = timeline.chunk_bytes().saturating_mul(shape.buffer_chunks().into());
        let bound = figure(cost::Bound::new(&network, shape.collective())?.time_us(bytes));
        let mut report = Report::new(&["verdict", "time_us", "lower_bound_us", "detail"]);
        let outcome = verify::timeline(&timeline, &network);
        let passed = outcome.is_ok();
        report.push(match outcome {
            Ok(time_us) => row![verify::Verdict::Ok.to_string(), figure(time_us), bound, ""],
            Err(Error::Fault(fault)) => {
                row![fault.verdict().to_string(), (), bound, fault.to_string()]
            }
            Err(other) => return Err(other).in_file(&self.file),
        });
        Ok((report, passed))
    }
}
