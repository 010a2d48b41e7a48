//! Assembles emitted kernels with NVIDIA's `ptxas`.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace::Workspace;

/// Each target, and the types whose rows it cannot take.
const TARGETS: [(&str, &[&str]); 2] = [("sm_90a", &[]), ("sm_80", &["e4m3", "e5m2"])];

pub(crate) fn check(workspace: &Workspace, problems: &Path) -> Result<()> {
    let (sh, kernkit) = (&workspace.sh, workspace.kernkit()?);
    let problems = sh.read_file(problems)?;
    let mut faults = 0;
    for (target, lacking) in TARGETS {
        let rows: String = problems
            .split_inclusive('\n')
            .filter(|row| !lacking.iter().any(|element| row.contains(element)))
            .collect();
        let folder = workspace.target.join("kernels").join(target);
        sh.remove_path(&folder)?;
        cmd!(sh, "{kernkit} gemm emit - --target {target} --out {folder}").stdin(rows).run()?;
        let mut kernels = sh.read_dir(&folder)?;
        kernels.retain(|file| file.extension().is_some_and(|extension| extension == "ptx"));
        ensure!(!kernels.is_empty(), "no kernel was emitted for {target}");
        let mut clean = 0;
        for kernel in &kernels {
            clean += usize::from(assembles_silently(sh, target, kernel)?);
        }
        println!("{target}: {clean} of {} kernels assemble cleanly", kernels.len());
        faults += kernels.len() - clean;
    }
    ensure!(faults == 0, "ptxas objects to {faults} kernels");
    Ok(())
}

/// Any message is a fault: `ptxas` reports serialised `wgmma` as mere information.
fn assembles_silently(sh: &Shell, target: &str, kernel: &Path) -> Result<bool> {
    let cubin = kernel.with_extension("cubin");
    let output = cmd!(sh, "ptxas --gpu-name {target} --warn-on-spills {kernel} -o {cubin}")
        .ignore_status()
        .output()?;
    let messages = [output.stdout, output.stderr].concat();
    let is_clean = output.status.success() && messages.is_empty();
    if !is_clean {
        eprintln!("{}:\n{}", kernel.display(), String::from_utf8_lossy(&messages));
    }
    Ok(is_clean)
}
