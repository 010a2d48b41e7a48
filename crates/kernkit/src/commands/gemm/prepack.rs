//! `gemm prepack`.

use std::path::PathBuf;

use anyhow::Result;
use kernkit_gemm::tensors;

use super::machine::{DeviceChoice, Selection};
use crate::{
    Verdict,
    files::{self, InFile},
    progress,
    report::{Format, Report, row},
};

#[derive(clap::Args)]
pub(crate) struct Prepack {
    /// The weight as it would stand on the right of `@`, such as `gptq(q, z, s)` or `mxfp4(b, s).T`
    #[arg(long)]
    expr: String,
    /// A safetensors file with the weight's tensors
    #[arg(long, value_name = "IN.safetensors")]
    inputs: PathBuf,
    /// Where the prepacked weight is written, with the input's other tensors
    #[arg(long, short, value_name = "OUT.safetensors")]
    output: PathBuf,
    /// What the new tensors' names start with
    #[arg(long, default_value = "w")]
    name: String,
    /// Where kernels run
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: DeviceChoice,
    #[command(flatten)]
    selection: Selection,
}

impl Prepack {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        files::output_format(&self.output, &["safetensors"])?;
        let file = std::fs::read(&self.inputs).in_file(&self.inputs)?;
        let (executor, _) = self.selection.executor(self.device)?;
        let spinner = progress::spinner("prepacking");
        let (form, prepacked) =
            tensors::prepack(&*executor, &self.expr, &file, &self.name).in_file(&self.inputs)?;
        drop(spinner);
        files::write(&self.output, prepacked)?;
        let mut report = Report::new(&["form"]);
        report.push(row![form]);
        report.print(format)?;
        Ok(Verdict::Passed)
    }
}
