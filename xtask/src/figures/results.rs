//! The three benchmarks' CSV files, as times beside a peer's.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context, Result, ensure};

/// One run of a benchmark.
pub(super) struct Results {
    pub(super) label: String,
    /// The ways in which each row was timed. An only way has no name.
    pub(super) methods: &'static [&'static str],
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) group: String,
    pub(super) name: String,
    /// Ours and the peer's, for each method.
    pub(super) times_us: Vec<[f64; 2]>,
    pub(super) floor_us: Option<f64>,
    /// Our error over the peer's.
    pub(super) error_ratio: Option<f64>,
}

impl Row {
    pub(super) fn speedup(&self, method: usize) -> f64 {
        self.times_us[method][1] / self.times_us[method][0]
    }
}

pub(super) fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

/// The geometric mean of the speed-ups, and the least.
pub(super) fn mean_and_worst(rows: &[&Row], method: usize) -> [f64; 2] {
    let speedups = || rows.iter().map(|row| row.speedup(method));
    [geometric_mean(speedups()), speedups().fold(f64::INFINITY, f64::min)]
}

impl Results {
    /// The first file's columns say which benchmark wrote it. Any others hold peers' times.
    pub(super) fn read(label: &str, paths: &[PathBuf]) -> Result<Self> {
        let files: Vec<_> = paths.iter().map(Record::read).collect::<Result<_>>()?;
        let records = files.first().filter(|it| !it.is_empty()).context("there are no rows")?;
        let (methods, rows): (&[_], _) = if records[0].0.contains_key("backend") {
            (&[""], models(records)?)
        } else if records[0].0.contains_key("peer") {
            (&[""], beside_best_peer(&files)?)
        } else {
            (&["back to back", "apart"], products(records)?)
        };
        ensure!(!rows.is_empty(), "no row has both our time and a peer's");
        Ok(Self { label: label.into(), methods, rows })
    }

    /// The groups in the order of their first rows, and then all rows.
    pub(super) fn groups(&self) -> Vec<(&str, Vec<&Row>)> {
        let mut groups = Vec::<(&str, Vec<_>)>::new();
        for row in &self.rows {
            match groups.iter_mut().find(|(name, _)| *name == row.group) {
                Some((_, rows)) => rows.push(row),
                None => groups.push((&row.group, vec![row])),
            }
        }
        groups.push(("all", self.rows.iter().collect()));
        groups
    }
}

struct Record(HashMap<String, String>);

impl Record {
    /// A header may come again, where runs were joined.
    fn read(path: &PathBuf) -> Result<Vec<Self>> {
        let mut reader =
            csv::Reader::from_path(path).with_context(|| path.display().to_string())?;
        let mut records: Vec<_> =
            reader.deserialize().map(|it| it.map(Self)).collect::<Result<_, _>>()?;
        records.retain(|record| record.text("time_us") != "time_us");
        Ok(records)
    }

    fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    fn number(&self, column: &str) -> Result<f64> {
        let number = self.text(column).parse().ok().filter(|&it: &f64| it > 0.0 && it.is_finite());
        number.with_context(|| format!("no `{column}` in {:?}", self.0))
    }

    fn agrees(&self, other: &Self, columns: &[&str]) -> bool {
        columns.iter().all(|column| self.text(column) == other.text(column))
    }
}

/// `kernkit gemm bench --format csv`. A problem that cuBLASLt does not take is left out.
fn products(records: &[Record]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for record in records {
        let (name, group) = (record.text("name"), record.text("group"));
        ensure!(record.text("status") == "ok", "{name} failed: {}", record.text("status"));
        if record.text("cublas_us").is_empty() {
            continue;
        }
        let pair = |ours, peer| anyhow::Ok([record.number(ours)?, record.number(peer)?]);
        let prefix = name.split_once('-').map_or(name, |(prefix, _)| prefix);
        rows.push(Row {
            group: if group.is_empty() { prefix } else { group }.into(),
            name: name.into(),
            times_us: vec![pair("time_us", "cublas_us")?, pair("apart_us", "cublas_apart_us")?],
            floor_us: Some(record.number("floor_us")?),
            error_ratio: None,
        });
    }
    Ok(rows)
}

/// Steps of models, with a row for each back end.
fn models(records: &[Record]) -> Result<Vec<Row>> {
    let of = |backend| records.iter().filter(move |record| record.text("backend") == backend);
    let rows = of("kernkit").map(|ours| {
        let peer = of("inductor").find(|it| it.agrees(ours, &["model", "sequences", "tokens"]));
        let peer = peer.with_context(|| format!("Inductor did not run {:?}", ours.0))?;
        Ok(Row {
            group: ours.text("model").into(),
            name: format!("{} x {}", ours.text("sequences"), ours.text("tokens")),
            times_us: vec![[ours.number("time_us")?, peer.number("time_us")?]],
            floor_us: None,
            error_ratio: Some(ours.number("rel_error")? / peer.number("rel_error")?),
        })
    });
    rows.collect()
}

/// Layers, with a row for each peer. A peer's time is that of the first file that has it.
fn beside_best_peer(files: &[Vec<Record>]) -> Result<Vec<Row>> {
    let rows = files[0].iter().filter(|record| record.text("peer") == "kernkit").map(|ours| {
        let mut times = HashMap::new();
        for record in files.iter().flatten().filter(|it| it.agrees(ours, &["kind", "name"])) {
            if let Ok(time) = record.number("time_us") {
                times.entry(record.text("peer")).or_insert(time);
            }
        }
        let [floor_us, _] = ["floor", "kernkit"].map(|no_peer| times.remove(no_peer));
        let best = times.into_values().reduce(f64::min);
        let best = best.with_context(|| format!("no peer ran {:?}", ours.0))?;
        Ok(Row {
            group: ours.text("kind").into(),
            name: ours.text("name").into(),
            times_us: vec![[ours.number("time_us")?, best]],
            floor_us,
            error_ratio: None,
        })
    });
    rows.collect()
}
