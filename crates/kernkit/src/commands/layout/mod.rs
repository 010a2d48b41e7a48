//! `kernkit layout`.

mod banks;
mod draw;
mod eval;
mod fragment;
mod show;

use anyhow::{Context, Result};
use layout::SwizzledLayout;

use crate::{Verdict, report::Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Evaluate an expression of the layout algebra
    Eval(eval::Args),
    /// Draw a layout's offsets, or who holds what under a thread-value layout
    Show(show::Args),
    /// Show which lane and register hold each element of a matrix instruction
    Fragment(fragment::Args),
    /// Count a tile's bank conflicts and suggest a swizzle
    Banks(banks::Args),
}

impl Command {
    pub(crate) fn run(self, format: Format) -> Result<Verdict> {
        match self {
            Self::Eval(args) => args.run(format),
            Self::Show(args) => args.run(),
            Self::Fragment(args) => args.run(format),
            Self::Banks(args) => args.run(format),
        }
    }
}

fn evaluate_layout(expression: &str) -> Result<SwizzledLayout> {
    let value = layout::evaluate(expression)?;
    value.as_layout().copied().with_context(|| format!("expected a layout, not {value}"))
}
