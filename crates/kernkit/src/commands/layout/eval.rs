use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Result, ensure};
use layout::{EvalError, Value, evaluate};

use crate::{
    Verdict,
    report::{Format, Report, row},
};

const MAX_LINE_BYTES: usize = 1 << 16;

#[derive(clap::Args)]
#[command(after_help = format!("Functions: {}", layout::function_names().collect::<Vec<_>>().join(", ")))]
pub(crate) struct Args {
    /// Such as 'composition((6,2):(8,2), (4,3):(3,1))', or '-' for one a line from standard input
    expression: String,
}

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let mut report = Report::new(&["expression", "result", "error"]);
        let mut answer =
            |out: &mut dyn Write, expression: &str, result: Result<Value, EvalError>| {
                match (format, result) {
                    (Format::Table, Ok(value)) => writeln!(out, "{value}")?,
                    (Format::Table, Err(error)) => writeln!(out, "error: {error}")?,
                    (_, Ok(value)) => report.push(row![expression, cell(value), ()]),
                    (_, Err(error)) => report.push(row![expression, (), error.to_string()]),
                }
                Ok(())
            };
        if self.expression == "-" {
            for_each_line(&mut out, |out, line| match line.trim() {
                // A blank line keeps its place, so that answers line up with questions.
                "" if format == Format::Table => writeln!(out),
                "" => Ok(()),
                expression => answer(out, expression, evaluate(line)),
            })?;
        } else {
            answer(&mut out, &self.expression, Ok(evaluate(&self.expression)?))?;
        }
        if format != Format::Table {
            report.write(format, &mut out)?;
        }
        out.flush()?;
        Ok(Verdict::Passed)
    }
}

fn cell(value: Value) -> serde_json::Value {
    match value {
        Value::Integer(integer) => integer.into(),
        Value::Bool(answer) => answer.into(),
        Value::Layout(layout) => layout.to_string().into(),
    }
}

/// Flushes `out` before it waits for input, so that a person or a program can converse with it.
fn for_each_line(
    out: &mut dyn Write,
    mut answer: impl FnMut(&mut dyn Write, &str) -> io::Result<()>,
) -> Result<()> {
    let mut input =
        BufReader::with_capacity(1 << 16, encoding_rs_io::DecodeReaderBytes::new(io::stdin()));
    let mut line = Vec::new();
    for number in 1u64.. {
        if input.buffer().is_empty() {
            out.flush()?;
        }
        line.clear();
        if input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        ensure!(line.len() <= MAX_LINE_BYTES, "standard input, line {number}: longer than 64 KiB");
        answer(out, core_types::table::decode(&line).trim_end())?;
    }
    Ok(())
}
