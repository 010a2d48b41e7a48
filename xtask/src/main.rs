//! `cargo xtask`: tests, benchmarks, checks and packaging of the workspace.

mod dist;
mod emit;
mod examples;
mod figures;
mod gpu;
mod installs;
mod llc;
mod ptxas;
mod workspace;

use std::path::{Path, PathBuf, absolute};

use anyhow::{Result, ensure};
use clap::Parser;
use xshell::cmd;

use crate::workspace::{LIBRARIES, Workspace};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the unit, doc, integration and snapshot tests of every crate
    Test,
    /// Build the tests that need a GPU as one program, target/gpu-tests, and run it
    Gpu {
        /// Only build it. On any machine with a card, run `gpu-tests --ignored`
        #[arg(long)]
        no_run: bool,
    },
    /// Run the criterion benchmarks of one crate, or of all
    Bench {
        #[arg(value_name = "CRATE")]
        package: Option<String>,
        /// For criterion, such as `--quick` or a filter
        #[arg(last = true)]
        options: Vec<String>,
    },
    /// Check the answer keys under DIR
    Conformance { dir: PathBuf },
    /// Assemble the kernels of problem lists; a spill or a warning fails
    Ptxas {
        #[arg(required = true)]
        problems: Vec<PathBuf>,
        /// Each `ptxas` to use [default: the one on PATH]
        #[arg(long, value_name = "PTXAS")]
        with: Vec<PathBuf>,
    },
    /// Compile the kernels of problem lists for AMD's targets; a spill or a missing wait fails
    Llc {
        #[arg(required = true)]
        problems: Vec<PathBuf>,
        /// The `llc` to use
        #[arg(long, value_name = "LLC", default_value = "llc-22")]
        with: PathBuf,
    },
    /// Run every `sh` block of README.md, docs/ and the released manual
    Examples,
    /// Rewrite the tables and the chart of README.md and docs/ from the CSV files in docs/figures
    Figures {
        /// Write nothing, and fail if one is stale
        #[arg(long)]
        check: bool,
    },
    /// Build each of the five libraries alone, without and with its default features, and the GEMM with each of its own
    Features,
    /// Pack the binary, C library, licence, shell completions and samples into target/dist
    Dist,
    /// Use the archive, and the last commit by its git URL, outside the checkout
    Installs,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let workspace = Workspace::open()?;
    let sh = &workspace.sh;
    match task {
        Task::Test => cmd!(sh, "cargo test --workspace --locked --no-fail-fast").run()?,
        Task::Gpu { no_run: true } => {
            gpu::build(&workspace)?.iter().for_each(|path| println!("{}", path.display()))
        }
        Task::Gpu { no_run: false } => gpu::build(&workspace)?
            .iter()
            .try_for_each(|path| sh.cmd(path).arg("--ignored").run())?,
        Task::Bench { package, options } => {
            let which = package.map_or("--workspace".into(), |name| format!("--package={name}"));
            cmd!(sh, "cargo bench {which} --bench * -- {options...}").run()?
        }
        Task::Conformance { dir } => conformance(&workspace, &absolute(dir)?)?,
        Task::Ptxas { problems, with } => ptxas::check(&workspace, &problems, &with)?,
        Task::Llc { problems, with } => llc::check(&workspace, &problems, &with)?,
        Task::Examples => examples::run(&workspace)?,
        Task::Figures { check } => figures::update(&workspace, check)?,
        Task::Features => features(&workspace)?,
        Task::Dist => println!("{}", dist::pack(&workspace)?.display()),
        Task::Installs => installs::check(&workspace)?,
    }
    Ok(())
}

/// Each library's `conformance` example checks the keys in the folder of the same name.
fn conformance(Workspace { sh, .. }: &Workspace, dir: &Path) -> Result<()> {
    ensure!(dir.is_dir(), "{} is not a folder", dir.display());
    let failed: Vec<_> = LIBRARIES
        .into_iter()
        .filter(|package| {
            let keys = dir.join(package);
            cmd!(sh, "cargo run --release -p {package} --example {package}-conformance -- {keys}")
                .run()
                .is_err()
        })
        .collect();
    ensure!(failed.is_empty(), "keys failed for {}", failed.join(", "));
    Ok(())
}

fn features(Workspace { sh, .. }: &Workspace) -> Result<()> {
    for package in LIBRARIES {
        cmd!(sh, "cargo build --locked -p {package} --no-default-features").run()?;
        cmd!(sh, "cargo build --locked -p {package}").run()?;
    }
    for features in ["", "cublaslt", "safetensors"] {
        let package = ["--locked", "-p", "kernkit-gemm", "--features", features];
        cmd!(sh, "cargo clippy {package...} -- -D warnings").run()?;
        let format = "{p} {f}";
        let tree = cmd!(sh, "cargo tree {package...} --edges normal --format {format}").read()?;
        for (feature, sign) in [("cublaslt", "cublaslt"), ("safetensors", "safetensors v")] {
            let is_right = tree.contains(sign) == (features == feature);
            anyhow::ensure!(is_right, "kernkit-gemm must use {feature} only with that feature");
        }
    }
    Ok(())
}
