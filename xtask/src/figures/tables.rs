//! Results as Markdown tables.

use anyhow::{Result, bail};

use super::results::{Results, Row, geometric_mean, mean_and_worst};

/// How many rows `losses` shows at most.
const LOSSES: usize = 5;

/// The header, and then the rows.
type Table = Vec<Vec<String>>;

pub(super) fn write(kind: &str, sources: &[Results]) -> Result<String> {
    let mut table = match (kind, sources) {
        ("summary", _) => summary(sources),
        ("groups", [results]) => groups(results),
        ("rows", [results]) => rows(results, results.rows.iter()),
        ("losses", [results]) => losses(results),
        _ => bail!(
            "a region is a `chart` or a `summary`, or `groups`, `rows` or `losses` of one run"
        ),
    };
    let rule = (0..table[0].len()).map(|column| if column == 0 { "---" } else { "--:" }.into());
    table.insert(1, rule.collect());
    let line = |cells: &Vec<String>| {
        cells.iter().map(|cell| format!("| {} ", cell.replace('|', "\\|"))).collect::<String>()
            + "|\n"
    };
    Ok(table.iter().map(line).collect())
}

fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}

fn speedups(rows: &[&Row], method: usize) -> [String; 2] {
    mean_and_worst(rows, method).map(|speedup| format!("{speedup:.2}x"))
}

/// `text`, and which of the ways of timing is meant.
fn qualified(text: &str, method: &str) -> String {
    if method.is_empty() { text.into() } else { format!("{text}, {method}") }
}

fn summary(sources: &[Results]) -> Table {
    let mut table = vec![cells(["", "Rows", "Geometric mean", "Worst row"])];
    for results in sources {
        let all: Vec<_> = results.rows.iter().collect();
        for (index, method) in results.methods.iter().enumerate() {
            let [mean, worst] = speedups(&all, index);
            let label = qualified(&results.label, method);
            table.push(vec![label, all.len().to_string(), format!("**{mean}**"), worst]);
        }
    }
    table
}

fn groups(results: &Results) -> Table {
    let mut header = cells(["Group", "Rows"]);
    header
        .extend(results.methods.iter().flat_map(|it| [qualified("Mean", it), "Worst row".into()]));
    let has_floors = results.rows.iter().all(|row| row.floor_us.is_some());
    header.extend(has_floors.then(|| "Share of the hardware's limit".into()));
    let lines = results.groups().into_iter().map(|(name, rows)| {
        let mut line = vec![name.into(), rows.len().to_string()];
        line.extend((0..results.methods.len()).flat_map(|method| speedups(&rows, method)));
        let shares = rows.iter().map(|row| row.floor_us.unwrap_or(0.0) / row.times_us[0][0]);
        line.extend(has_floors.then(|| format!("{:.0}%", 100.0 * geometric_mean(shares))));
        line
    });
    [header].into_iter().chain(lines).collect()
}

fn rows<'r>(results: &Results, rows: impl Iterator<Item = &'r Row>) -> Table {
    let mut header = cells(["Group", "Row", "Peer", "kernkit"]);
    header.extend(results.methods.iter().map(|method| qualified("Speed-up", method)));
    header.extend(results.rows[0].error_ratio.map(|_| "Our error over the peer's".into()));
    let lines = rows.map(|row| {
        let [ours, peer] = row.times_us[0].map(|time| format!("{time:.1} us"));
        let mut line = vec![row.group.clone(), row.name.clone(), peer, ours];
        line.extend(
            (0..results.methods.len()).map(|method| format!("{:.2}x", row.speedup(method))),
        );
        line.extend(row.error_ratio.map(|ratio| format!("{ratio:.2}")));
        line
    });
    [header].into_iter().chain(lines).collect()
}

fn losses(results: &Results) -> Table {
    let worst =
        |row: &Row| (0..results.methods.len()).map(|it| row.speedup(it)).fold(1.0, f64::min);
    let mut slower: Vec<_> = results.rows.iter().filter(|row| worst(row) < 1.0).collect();
    slower.sort_by(|a, b| worst(a).total_cmp(&worst(b)));
    rows(results, slower.into_iter().take(LOSSES))
}
