//! `gemm run`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Result, bail};
use kernkit_gemm::{
    DataType, Expression,
    layer::{LayerError, LayerExpression},
    tensors::{self, TensorError},
    verify::LayerOperands,
};

use super::{
    Batch,
    machine::{DeviceChoice, Selection},
    problem, status,
};
use crate::{
    Verdict,
    files::{self, InFile},
    progress,
    report::{Format, Report, rounded, row},
};

#[derive(clap::Args)]
pub(crate) struct Run {
    /// A CSV list with columns m, n, k and more, or a log of cuBLASLt, TunableOp, hipBLASLt or rocBLAS
    #[arg(required_unless_present = "expr", conflicts_with = "expr")]
    problems: Option<PathBuf>,
    /// What to compute from --inputs, such as `gelu(x@w.T + bias[n])`, `moe(x, gate_up, down, ids, p)` or `quantize(x)`
    #[arg(long, requires_all = ["inputs", "output"], allow_hyphen_values = true)]
    expr: Option<Computed>,
    /// A safetensors file with the expression's tensors
    #[arg(long, requires = "expr", value_name = "IN.safetensors")]
    inputs: Option<PathBuf>,
    /// Where the results are written
    #[arg(long, short, requires = "expr", value_name = "OUT.safetensors")]
    output: Option<PathBuf>,
    /// The type of the results [default: the products' type, but bf16 for 8 bits]
    #[arg(long, requires = "expr")]
    out_dtype: Option<DataType>,
    /// Round F32 factors to tf32, which is faster and keeps only three digits
    #[arg(long, requires = "expr")]
    tf32: bool,
    /// Where kernels run
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: DeviceChoice,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone)]
enum Computed {
    Products(Box<Expression>),
    Layer(LayerExpression),
}

impl FromStr for Computed {
    type Err = LayerError;

    fn from_str(text: &str) -> Result<Self, LayerError> {
        Ok(match LayerExpression::is_meant(text) {
            true => Self::Layer(text.parse()?),
            false => Self::Products(Box::new(text.parse()?)),
        })
    }
}

impl Run {
    pub(super) fn run(mut self, format: Format) -> Result<Verdict> {
        self.selection.default_to_card(self.device)?;
        match (&self.problems, &self.expr, &self.inputs, &self.output) {
            (Some(problems), ..) => self.check(problems, format),
            (_, Some(expression), Some(inputs), Some(output)) => {
                self.compute(expression, inputs, output)
            }
            _ => bail!("give a list of problems, or --expr with --inputs and --output"),
        }
    }

    fn check(&self, problems: &Path, format: Format) -> Result<Verdict> {
        let batch = Batch::read(problems, &self.selection)?;
        let (executor, device) = self.selection.executor(self.device)?;
        let mut kernels = HashMap::new();
        let outcomes = batch.each_row("checking", |listed| {
            if let Some(shape) = listed.layer {
                kernels.insert(listed.line, shape.layer()?.name(executor.selector())?);
                return LayerOperands::random(shape)?.check(&*executor);
            }
            let problem = problem(listed)?;
            let plan = executor.selector().plan(problem, &[])?;
            kernels.insert(listed.line, plan.name());
            executor.check_plan(&plan, &listed.operands(problem)?)
        });
        let mut report = Report::new(&[
            "name",
            "m",
            "n",
            "k",
            "device",
            "kernel",
            "status",
            "rel_error",
            "workgroups",
            "judged",
            "calls",
        ]);
        for (listed, outcome) in batch.problems.iter().zip(&outcomes) {
            let [m, n, k] = listed.size.map_or([None; 3], |size| size.map(Some));
            let kernel = kernels.get(&listed.line).cloned();
            let checked = outcome.as_ref().ok();
            let workgroups = checked.map(|checked| {
                checked.sampled.map_or("all".into(), |[run, all]| format!("{run} of {all}"))
            });
            let judged =
                checked.map(|checked| format!("{} of {}", checked.judged[0], checked.judged[1]));
            let rel_error = checked.map(|checked| rounded(checked.rel_error, 3));
            report.push(row![
                listed.name.as_str(),
                m,
                n,
                k,
                device,
                kernel,
                status(outcome),
                rel_error,
                workgroups,
                judged,
                listed.calls
            ]);
        }
        report.print(format)?;
        batch.verdict(&outcomes)
    }

    fn compute(&self, expression: &Computed, inputs: &Path, output: &Path) -> Result<Verdict> {
        files::output_format(output, &["safetensors"])?;
        let file = std::fs::read(inputs).in_file(inputs)?;
        let (executor, _) = self.selection.executor(self.device)?;
        let types = tensors::Types { output: self.out_dtype, tf32: self.tf32 };
        let _spinner = progress::spinner("computing");
        let result = match expression {
            Computed::Products(it) => tensors::run_with(&*executor, it, &file, types),
            Computed::Layer(_) if types != tensors::Types::default() => {
                bail!("`moe` and `quantize` take neither --out-dtype nor --tf32")
            }
            Computed::Layer(it) => tensors::run_layer(&*executor, it, &file),
        };
        match result {
            Err(TensorError::Run(error)) if error.is_failed_check() => {
                progress::note(format_args!("error: {error}"));
                Ok(Verdict::Failed)
            }
            result => files::write(output, result.in_file(inputs)?).map(|()| Verdict::Passed),
        }
    }
}
