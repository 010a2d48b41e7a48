//! Compares node order with rocRoller's answer counts in `DIR/order-baseline.md`.

#[path = "../tests/kgraph/inputs.rs"]
mod inputs;

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use inputs::Input;

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("usage: conformance DIR")?);
    let path = folder.join("order-baseline.md");
    let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let table = text.lines().skip_while(|line| !line.contains("| LeftFirst |")).skip(2);
    let (mut rows, mut equal) = (0, 0);
    for line in table.take_while(|line| line.starts_with('|')) {
        let mut cells = line.trim_matches('|').split('|').map(str::trim);
        let kind = cells.next().unwrap_or_default();
        let numbers: Vec<u32> =
            cells.map(|cell| cell.replace(',', "").parse()).collect::<Result<_, _>>()?;
        let (mut input, expected) = match (kind, &numbers[..]) {
            ("nested", [nodes, counts @ ..]) => (Input::nested(*nodes), counts),
            ("chain", [nodes, counts @ ..]) => (Input::chain(*nodes), counts),
            _ => bail!("unknown row: {line}"),
        };
        let (queries, mut counts) = (input.queries(), [0; 5]);
        let order = input.graph.control.order()?;
        for [a, b] in queries {
            counts[order.compare(a, b).context("a query has no answer")? as usize] += 1;
        }
        rows += 1;
        equal += usize::from(counts == expected);
        if counts != expected {
            writeln!(std::io::stderr(), "{line} but found {counts:?}")?;
        }
    }
    writeln!(
        std::io::stdout(),
        "order-baseline.md: {equal} of {rows} graphs have the same answer counts"
    )?;
    ensure!(rows > 0 && equal == rows, "the counts differ");
    Ok(())
}
