//! `kernkit scratch`.

use anyhow::Result;

use crate::{Verdict, report::Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) fn run(self, _: Format) -> Result<Verdict> {
        match self {}
    }
}
