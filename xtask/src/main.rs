//! `cargo xtask`: tests, benchmarks and conformance of the workspace.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use xshell::{Shell, cmd};

/// The crates with a `conformance` example, which checks the keys in the folder of the same name.
const KEYED_CRATES: [&str; 5] = ["layout", "scratch", "kgraph", "predicate-lib", "ccl-topo"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the unit, doc, integration and snapshot tests of every crate
    Test,
    /// Run the criterion benchmarks of one crate, or of all
    Bench {
        #[arg(value_name = "CRATE")]
        package: Option<String>,
    },
    /// Check the answer keys under DIR
    Conformance { dir: PathBuf },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match task {
        Task::Test => cmd!(sh, "cargo test --workspace --locked").run()?,
        Task::Bench { package: Some(package) } => cmd!(sh, "cargo bench -p {package}").run()?,
        Task::Bench { package: None } => cmd!(sh, "cargo bench --workspace").run()?,
        Task::Conformance { dir } => conformance(&sh, &std::path::absolute(dir)?)?,
    }
    Ok(())
}

fn conformance(sh: &Shell, dir: &Path) -> Result<()> {
    ensure!(dir.is_dir(), "{} is not a folder", dir.display());
    let failed: Vec<_> = KEYED_CRATES
        .into_iter()
        .filter(|package| {
            let keys = dir.join(package);
            cmd!(sh, "cargo run --release -p {package} --example conformance -- {keys}")
                .run()
                .is_err()
        })
        .collect();
    ensure!(failed.is_empty(), "keys failed for {}", failed.join(", "));
    Ok(())
}
