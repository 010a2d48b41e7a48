//! `gemm measure` and `gemm fit`.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use core_types::table::Table;
use kernkit_gemm::{Executor, Hardware, Selector, Timings, bench};

use super::{Batch, machine::Selection, soundness};
use crate::{
    Verdict,
    files::{self, InFile},
    progress,
    report::{Format, Report, rounded, row},
};

const COLUMNS: [&str; 4] = ["name", "config", "time_us", "gbytes_per_s"];

#[derive(clap::Args)]
pub(crate) struct Measure {
    /// The problems, as for `gemm run`, each with a name of its own
    problems: PathBuf,
    /// The timings to write
    #[arg(long, short, value_name = "TIMINGS.csv")]
    output: PathBuf,
    /// How many configurations are timed for each problem
    #[arg(long, default_value_t = 70)]
    candidates: usize,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub(crate) struct Fit {
    /// The problems that were measured
    problems: PathBuf,
    /// Files from `gemm measure`
    #[arg(required = true, value_name = "TIMINGS.csv")]
    timings: Vec<PathBuf>,
    /// The rates to write, for --rates; without it, only say how well the present ones do
    #[arg(long, short, value_name = "RATES.json")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

impl Measure {
    pub(super) fn run(self) -> Result<Verdict> {
        files::output_format(&self.output, &["csv"])?;
        let batch = read_named(&self.problems, &self.selection)?;
        let (gpu, mut report) = (self.selection.gpu()?, Report::new(&COLUMNS));
        let gbytes_per_s = gpu.selector().hardware.bandwidth / 1_000_000_000;
        let outcomes = batch.each("measuring", |listed, problem| {
            for (config, time_us) in bench::measure(&gpu, problem, self.candidates)? {
                report.push(row![
                    listed.name.as_str(),
                    config.to_string(),
                    rounded(time_us, 4),
                    gbytes_per_s
                ]);
            }
            Ok(())
        });
        if files::may_write(&self.output, soundness(&outcomes)) {
            files::write_with(&self.output, |out| Ok(report.write(Format::Csv, out)?))?;
        }
        batch.verdict(&outcomes)
    }
}

impl Fit {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        self.output.as_deref().map(|path| files::output_format(path, &["json"])).transpose()?;
        let (batch, selector) =
            (read_named(&self.problems, &self.selection)?, self.selection.local_selector()?);
        let mut timings = Vec::new();
        for path in &self.timings {
            timings.extend(read_timings(path, &batch, &selector).in_file(path)?);
        }
        let count: usize = timings.iter().map(Timings::count).sum();
        ensure!(count > 0, "no timing is of a configuration that its problem can have");
        progress::note(format_args!("{count} timings of {} problems", timings.len()));

        let present = selector.hardware.rates;
        let fitted = self.output.as_ref().map(|path| (path, present.fit(&mut timings)));
        let mut report = Report::new(&["rates", "mean_loss", "worst_loss", "error"]);
        for (name, rates) in
            [("present", present)].into_iter().chain(fitted.map(|it| ("fitted", it.1)))
        {
            let quality = rates.quality(&mut timings);
            let [mean, worst, error] =
                [quality.mean_loss, quality.worst_loss, quality.error].map(|it| rounded(it, 4));
            report.push(row![name, mean, worst, error]);
        }
        report.print(format)?;
        fitted.map_or(Ok(()), |(path, rates)| files::write(path, rates.to_string()))?;
        Ok(Verdict::Passed)
    }
}

/// Timings find their problems by name.
fn read_named(path: &Path, selection: &Selection) -> Result<Batch> {
    let (batch, mut lines) = (Batch::read(path, selection)?, HashMap::new());
    for listed in &batch.problems {
        if let Some(first) = lines.insert(listed.name.clone(), listed.line) {
            let (line, name) = (listed.line, &listed.name);
            return Err(anyhow!("line {line}: the name `{name}` is on line {first} too"))
                .in_file(path);
        }
    }
    Ok(batch)
}

fn read_timings(path: &Path, batch: &Batch, selector: &Selector) -> Result<Vec<Timings>> {
    let text = files::read_text(path)?;
    let mut table = Table::open(&text, &COLUMNS.each_ref().map(std::slice::from_ref))?;
    let [name, config, time, bandwidth] = COLUMNS.map(|it| table.required(&[it]));
    let (name, config, time, bandwidth) = (name?, config?, time?, bandwidth?);
    let positions: HashMap<_, _> =
        batch.problems.iter().enumerate().map(|(at, it)| (it.name.as_str(), at)).collect();
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    while let Some(row) = table.next_row()? {
        let at = *positions
            .get(row.text(name))
            .ok_or_else(|| row.error(name, "is no problem of the list"))?;
        let (time_us, gbytes_per_s) = (row.number(time)?, row.integer::<u32>(bandwidth)?);
        if !(1e-3..1e12).contains(&time_us) {
            return Err(row.error(time, "is no time of a kernel").into());
        }
        if gbytes_per_s == 0 {
            return Err(row.error(bandwidth, "must not be 0").into());
        }
        rows.entry((at, gbytes_per_s)).or_default().push((row.text(config).to_owned(), time_us));
    }
    let timings = rows.iter().map(|(&(at, gbytes_per_s), timed)| {
        let hardware =
            Hardware { bandwidth: u64::from(gbytes_per_s) * 1_000_000_000, ..selector.hardware };
        let problem = batch.problems[at].problem.as_ref().map_err(Clone::clone)?;
        let timed = timed.iter().map(|(config, time_us)| (config.as_str(), *time_us));
        Ok(Timings::new(&Selector { hardware, ..selector.clone() }, problem, timed)?)
    });
    timings.collect()
}
