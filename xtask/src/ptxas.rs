//! Assembles emitted kernels with NVIDIA's `ptxas`.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    emit::{emit, emit_layers},
    workspace::Workspace,
};

/// Each target, and the types whose rows it cannot take.
const TARGETS: [(&str, &[&str]); 2] = [("sm_90a", &[]), ("sm_80", &["e4m3", "e5m2"])];

pub(crate) fn check(
    workspace: &Workspace,
    lists: &[PathBuf],
    assemblers: &[PathBuf],
) -> Result<()> {
    let mut assemblers: Vec<_> = assemblers.iter().map(absolute).collect::<Result<_, _>>()?;
    if assemblers.is_empty() {
        assemblers.push("ptxas".into());
    }
    let mut faults = 0;
    let mut assemble = |target: &str, kernels: &[PathBuf]| -> Result<()> {
        for ptxas in &assemblers {
            let mut clean = 0;
            for kernel in kernels {
                clean += usize::from(assembles_silently(&workspace.sh, ptxas, target, kernel)?);
            }
            let (all, ptxas) = (kernels.len(), ptxas.display());
            println!("{target}: {clean} of {all} kernels assemble cleanly with {ptxas}");
            faults += all - clean;
        }
        Ok(())
    };
    for list in lists {
        for (target, lacking) in TARGETS {
            assemble(target, &emit(workspace, &absolute(list)?, target, lacking, "ptx")?)?;
        }
    }
    assemble("sm_90a", &emit_layers(workspace)?)?;
    ensure!(faults == 0, "ptxas objects to {faults} kernels");
    Ok(())
}

/// Any message is a fault: `ptxas` reports serialised `wgmma` (C7515) as mere information.
fn assembles_silently(sh: &Shell, ptxas: &Path, target: &str, kernel: &Path) -> Result<bool> {
    let cubin = kernel.with_extension("cubin");
    let output = cmd!(sh, "{ptxas} --gpu-name {target} --warn-on-spills {kernel} -o {cubin}")
        .ignore_status()
        .output()?;
    let messages = [output.stdout, output.stderr].concat();
    let is_clean = output.status.success() && messages.is_empty();
    if !is_clean {
        eprintln!("{}:\n{}", kernel.display(), String::from_utf8_lossy(&messages));
    }
    Ok(is_clean)
}
