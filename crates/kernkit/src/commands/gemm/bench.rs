//! `gemm bench`.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Result, bail};
use kernkit_gemm::{Executor, bench, verify::LayerOperands};

use super::{
    Batch, chart,
    machine::{DeviceChoice, Selection},
    problem, soundness, status,
};
use crate::{
    Verdict, files, progress,
    report::{Format, Report, rounded, row},
};

#[derive(clap::Args)]
pub(crate) struct Bench {
    /// The problems, as for `gemm run`
    problems: PathBuf,
    /// Also draw the table
    #[arg(long, value_name = "OUT.svg")]
    chart: Option<PathBuf>,
    /// Which GPU
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: DeviceChoice,
    #[command(flatten)]
    selection: Selection,
}

impl Bench {
    pub(super) fn run(mut self, format: Format) -> Result<Verdict> {
        self.chart.as_deref().map(|path| files::output_format(path, &["svg"])).transpose()?;
        self.selection.default_to_card(self.device)?;
        let batch = Batch::read(&self.problems, &self.selection)?;
        // The floor is a Hopper card's, and the only peer is NVIDIA's.
        let mut floors = HashMap::new();
        let (outcomes, nvidia) = match self.device {
            DeviceChoice::Sim => bail!("the simulator has no speed; give --device cuda or hip"),
            DeviceChoice::Hip if self.chart.is_some() => bail!("--chart needs cuBLASLt as a peer"),
            DeviceChoice::Hip => {
                let gpu = self.selection.hip_gpu()?;
                (
                    batch.each("timing", |listed, problem| {
                        bench::measure_on_hip(&gpu, &listed.operands(problem)?)
                    }),
                    None,
                )
            }
            DeviceChoice::Auto | DeviceChoice::Cuda => {
                let gpu = self.selection.gpu()?;
                let hardware = gpu.selector().hardware;
                let outcomes = batch.each_row("timing", |listed| {
                    if let Some(shape) = listed.layer {
                        let operands = LayerOperands::random(shape)?;
                        floors.insert(listed.line, hardware.layer_floor_us(&operands));
                        return bench::time_layer(&gpu, &operands);
                    }
                    floors.insert(listed.line, hardware.floor_us(problem(listed)?));
                    bench::compare_on(&gpu, listed.operands(problem(listed)?)?)
                });
                (outcomes, Some(gpu))
            }
        };

        let mut report = Report::new(&[
            "name",
            "kernel",
            "status",
            "time_us",
            "cublas_us",
            "floor_us",
            "compile_ms",
            "speedup",
            "apart_us",
            "cublas_apart_us",
            "apart_speedup",
            "calls",
            "group",
        ]);
        let mut bars = Vec::new();
        for (listed, outcome) in batch.problems.iter().zip(&outcomes) {
            let (measured, floor_us) = (outcome.as_ref().ok(), floors.get(&listed.line).copied());
            let (time_us, cublas_us) =
                (measured.map(|it| it.time_us), measured.and_then(|it| it.cublas_us));
            let speedup = cublas_us.zip(time_us).map(|(peer, own)| peer / own);
            let [apart_us, cublas_apart_us] = measured.map_or([None; 2], |it| it.apart_us);
            let figures = [
                (time_us, 5),
                (cublas_us, 5),
                (floor_us, 4),
                (measured.map(|it| it.compile_ms), 3),
                (speedup, 3),
                (apart_us, 5),
                (cublas_apart_us, 5),
                (cublas_apart_us.zip(apart_us).map(|(peer, own)| peer / own), 3),
            ];
            let mut cells =
                row![listed.name.as_str(), measured.map(|it| it.kernel.as_str()), status(outcome)];
            cells.extend(
                figures.map(|(figure, digits)| figure.map(|figure| rounded(figure, digits)).into()),
            );
            cells.extend([listed.calls.into(), listed.group.as_deref().into()]);
            report.push(cells);
            bars.extend(speedup.map(|speedup| chart::Bar {
                name: &listed.name,
                group: listed.group.as_deref(),
                speedup,
            }));
        }
        report.print(format)?;
        let Some(gpu) = nvidia else { return batch.verdict(&outcomes) };
        if bars.is_empty() {
            progress::note("cuBLASLt is not on the library path, or takes none of these problems");
        } else {
            progress::note(format_args!(
                "geometric mean of the speed-ups: {:.3}",
                chart::geometric_mean(&bars)
            ));
        }
        if let Some(path) = &self.chart
            && files::may_write(path, soundness(&outcomes))
        {
            files::write(path, chart::draw(&gpu.device().properties().name, &bars))?;
        }
        batch.verdict(&outcomes)
    }
}
