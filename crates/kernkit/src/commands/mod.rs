//! One module for each family of commands.

#[cfg(feature = "ccl")]
mod ccl;

#[cfg(feature = "gemm")]
mod gemm;

#[cfg(feature = "graph")]
mod graph;

#[cfg(feature = "layout")]
mod layout;

#[cfg(feature = "library")]
mod library;

mod samples;

#[cfg(feature = "scratch")]
mod scratch;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::{CommandFactory, Subcommand};

use crate::{Cli, Verdict, report::Format};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Compile, run, time and tune GEMM kernels
    #[cfg(feature = "gemm")]
    #[command(subcommand)]
    Gemm(gemm::Command),
    /// Check and draw kernel graphs
    #[cfg(feature = "graph")]
    #[command(subcommand)]
    Graph(graph::Command),
    /// Evaluate and draw layouts, fragments and bank conflicts
    #[cfg(feature = "layout")]
    #[command(subcommand)]
    Layout(layout::Command),
    /// Plan, check and draw static memory plans
    #[cfg(feature = "scratch")]
    #[command(subcommand)]
    Scratch(scratch::Command),
    /// Build and query Tensile solution libraries
    #[cfg(feature = "library")]
    #[command(subcommand)]
    Library(library::Command),
    /// Read topologies; make, prove and run collectives
    #[cfg(feature = "ccl")]
    #[command(subcommand)]
    Ccl(ccl::Command),
    /// Say which device and target will be used, and why
    #[cfg(feature = "gemm")]
    Doctor,
    /// Write the sample inputs into a folder
    Samples { dir: PathBuf },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub(crate) fn run(self, format: Format) -> Result<Verdict> {
        match self {
            #[cfg(feature = "gemm")]
            Self::Gemm(command) => command.run(format),
            #[cfg(feature = "graph")]
            Self::Graph(command) => command.run(format),
            #[cfg(feature = "layout")]
            Self::Layout(command) => command.run(format),
            #[cfg(feature = "scratch")]
            Self::Scratch(command) => command.run(format),
            #[cfg(feature = "library")]
            Self::Library(command) => command.run(format),
            #[cfg(feature = "ccl")]
            Self::Ccl(command) => command.run(format),
            #[cfg(feature = "gemm")]
            Self::Doctor => gemm::doctor::run(format),
            Self::Samples { dir } => samples::run(&dir, format),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "kernkit", &mut script);
                std::io::stdout().write_all(&script)?;
                Ok(Verdict::Passed)
            }
        }
    }
}
