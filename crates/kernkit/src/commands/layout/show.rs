use anyhow::{Context, Result};
use layout::picture::Picture;

use super::{draw::Drawing, evaluate_layout};
use crate::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A layout, or an expression that gives one
    layout: String,
    /// Read the layout as (thread, value) -> row + ROWS * column in a tile of this shape
    #[arg(long, value_name = "ROWSxCOLS", value_parser = shape)]
    tile: Option<[i64; 2]>,
    #[command(flatten)]
    drawing: Drawing,
}

impl Args {
    pub(super) fn run(self) -> Result<Verdict> {
        let layout = evaluate_layout(&self.layout)?;
        self.drawing.draw(match self.tile {
            Some(shape) => Picture::thread_values(&layout, shape).context("--tile")?,
            None => Picture::offsets(&layout),
        })?;
        Ok(Verdict::Passed)
    }
}

fn shape(text: &str) -> Result<[i64; 2]> {
    let (rows, cols) = text.split_once(['x', 'X', ',']).context("expected ROWSxCOLS")?;
    Ok([rows.trim().parse()?, cols.trim().parse()?])
}
