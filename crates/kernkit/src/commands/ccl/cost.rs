//! `kernkit ccl cost`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ccl_topo::{
    choose,
    cost::{Bound, Workload},
    program::Runtime,
};

use super::{
    figure,
    inputs::{CollectiveArgs, NetworkArgs, bytes, read_program},
};
use crate::{
    Verdict,
    files::InFile,
    progress,
    report::{Format, Report, row},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The MSCCL file to time. Without one, the algorithms compete
    #[arg(conflicts_with_all = ["collective", "runtime"])]
    file: Option<PathBuf>,
    /// Sizes of the larger buffer
    #[arg(long, value_delimiter = ',', default_value = "1K,16K,256K,4M,64M,1G", value_parser = bytes)]
    bytes: Vec<u64>,
    /// Let only programs that rccl or msccl can load compete, with their protocols' overheads
    /// [default: rccl with --topo, whose files give no latencies]
    #[arg(long)]
    runtime: Option<Runtime>,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    collective: CollectiveArgs,
}

const COLUMNS: [&str; 6] =
    ["bytes", "algorithm", "protocol", "chunks", "time_us", "lower_bound_us"];

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let spinner = progress::spinner("timing");
        let report = self.file.as_deref().map_or_else(|| self.contest(), |path| self.time(path))?;
        drop(spinner);
        report.print(format)?;
        Ok(Verdict::Passed)
    }

    fn time(&self, path: &Path) -> Result<Report> {
        let program = read_program(path)?;
        let (header, shape) = (program.header(), program.header().shape);
        let network = self.network.load(Some(shape.ranks()))?;
        let workload = Workload::of_program(&program, &network).in_file(path)?;
        let bound = Bound::new(&network, shape.collective())?.for_programs();
        let mut report = Report::new(&COLUMNS);
        for &bytes in &self.bytes {
            let [time, bound] = [workload.time_us(bytes), bound.time_us(bytes)].map(figure);
            report.push(row![
                bytes,
                &*header.name,
                header.protocol.to_string(),
                shape.buffer_chunks(),
                time,
                bound
            ]);
        }
        Ok(report)
    }

    fn contest(&self) -> Result<Report> {
        let runtime = self.runtime.or(self.network.topo().map(|_| Runtime::Rccl));
        let mut report = Report::new(&COLUMNS);
        for choice in
            choose::best(&self.network.load(None)?, self.collective.get(), &self.bytes, runtime)?
        {
            report.push(row![
                choice.bytes,
                choice.method.to_string(),
                choice.protocol.map(|protocol| protocol.to_string()),
                choice.schedule.shape().buffer_chunks(),
                figure(choice.time_us),
                figure(choice.lower_bound_us),
            ]);
        }
        Ok(report)
    }
}
