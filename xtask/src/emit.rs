//! The kernels of a problem list, as files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::workspace::Workspace;

/// The code of a list's rows, but for those that name a `lacking` type.
pub(crate) fn emit(
    workspace: &Workspace,
    list: &Path,
    target: &str,
    lacking: &[&str],
    extension: &str,
) -> Result<Vec<PathBuf>> {
    let (sh, kernkit) = (&workspace.sh, workspace.kernkit()?);
    let rows: String = sh
        .read_file(list)?
        .split_inclusive('\n')
        .filter(|row| !lacking.iter().any(|element| row.contains(element)))
        .collect();
    let folder = workspace.target.join("kernels").join(target);
    sh.remove_path(&folder)?;
    cmd!(sh, "{kernkit} gemm emit - --target {target} --out {folder}").stdin(rows).run()?;
    let mut kernels = sh.read_dir(&folder)?;
    kernels.retain(|file| file.extension().is_some_and(|own| own == extension));
    ensure!(!kernels.is_empty(), "no kernel was emitted for {target}");
    Ok(kernels)
}

/// The PTX of some expert layers and quantising products, which no list can name.
pub(crate) fn emit_layers(workspace: &Workspace) -> Result<Vec<PathBuf>> {
    let (sh, folder) = (&workspace.sh, workspace.target.join("kernels").join("layers"));
    sh.remove_path(&folder)?;
    sh.create_dir(&folder)?;
    cmd!(sh, "cargo run --locked --example layer_kernels -- {folder}").run()?;
    Ok(sh.read_dir(&folder)?)
}
