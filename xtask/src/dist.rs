//! The release archive.

use std::{
    env::consts::{ARCH, DLL_PREFIX, DLL_SUFFIX, OS},
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use xshell::cmd;

use crate::workspace::{Workspace, binary_name};

/// Each shell, and the name under which it looks for a completion script.
const COMPLETIONS: [(&str, &str); 4] = [
    ("bash", "kernkit.bash"),
    ("fish", "kernkit.fish"),
    ("powershell", "_kernkit.ps1"),
    ("zsh", "_kernkit"),
];

/// The archive's one folder.
pub(crate) fn name() -> String {
    format!("kernkit-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"))
}

/// Writes the archive and gives its path.
pub(crate) fn pack(workspace: &Workspace) -> Result<PathBuf> {
    let (sh, kernkit) = (&workspace.sh, workspace.kernkit()?);
    let staged = sh.create_temp_dir()?;
    let folder = staged.path();
    sh.copy_file(&kernkit, folder.join(binary_name()))?;
    sh.copy_file("LICENSE", folder)?;
    cmd!(sh, "{kernkit} samples {folder}/samples").ignore_stdout().run()?;
    for (shell, file) in COMPLETIONS {
        let script = cmd!(sh, "{kernkit} completions {shell}").output()?.stdout;
        sh.write_file(folder.join("completions").join(file), script)?;
    }
    add_c_library(workspace, folder)?;

    let path = sh.create_dir(workspace.target.join("dist"))?.join(name() + ".tar.gz");
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::best()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all(name(), folder)?;
    archive.into_inner()?.finish()?;
    Ok(path)
}

fn add_c_library(Workspace { sh, target }: &Workspace, folder: &Path) -> Result<()> {
    // `-p` would choose other features than the binary has, and so build everything again.
    cmd!(sh, "cargo build --release --locked --workspace --exclude kernkit-py --lib").run()?;
    let library = target.join("release").join(format!("{DLL_PREFIX}kernkit_c{DLL_SUFFIX}"));
    sh.copy_file(library, sh.create_dir(folder.join("lib"))?)?;
    for file in ["include/kernkit.h", "examples/linear.c"] {
        let contents = sh.read_file(Path::new("crates/kernkit-c").join(file))?;
        sh.write_file(folder.join(file), contents)?;
    }
    Ok(())
}
