//! Where things are.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// The crates that stand alone.
pub(crate) const LIBRARIES: [&str; 5] =
    ["layout", "scratch", "kgraph", "predicate-lib", "ccl-topo"];

pub(crate) struct Workspace {
    /// Starts in the repository's root.
    pub(crate) sh: Shell,
    /// Cargo's build folder.
    pub(crate) target: PathBuf,
}

impl Workspace {
    pub(crate) fn open() -> Result<Self> {
        let sh = Shell::new()?;
        sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no root")?);
        // This program is TARGET/debug/xtask.
        let target = env::current_exe()?.ancestors().nth(2).context("no build folder")?.into();
        Ok(Self { sh, target })
    }

    /// README.md and the pages of docs/.
    pub(crate) fn pages(&self) -> Result<Vec<PathBuf>> {
        let mut pages = self.sh.read_dir("docs")?;
        pages.retain(|page| page.extension().is_some_and(|found| found == "md"));
        pages.insert(0, self.sh.current_dir().join("README.md"));
        Ok(pages)
    }

    /// Builds the release binary as `cargo run --release` does, so that the two share one build.
    pub(crate) fn kernkit(&self) -> Result<PathBuf> {
        cmd!(self.sh, "cargo build --release --locked --bin kernkit").run()?;
        Ok(self.target.join("release").join(binary_name()))
    }
}

pub(crate) fn binary_name() -> String {
    format!("kernkit{}", env::consts::EXE_SUFFIX)
}
