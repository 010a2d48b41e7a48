//! Compiles emitted kernels for AMD's targets with LLVM's `llc`, and reads the assembly.

use std::{
    collections::HashMap,
    path::{Path, PathBuf, absolute},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use crate::{emit::emit, workspace::Workspace};

/// Each target, and the types whose rows it cannot take.
const TARGETS: [(&str, &[&str]); 2] = [("gfx942", &["e4m3,", "e5m2,"]), ("gfx950", &["fnuz"])];

/// What the metadata must count none of.
const SPILLS: [&str; 3] =
    [".vgpr_spill_count:", ".sgpr_spill_count:", ".private_segment_fixed_size:"];

/// Work that must have ended before a later instruction. Instructions are known by how they start.
struct Wait {
    work: &'static [&'static str],
    counter: &'static str,
    before: &'static str,
}

const WAITS: [Wait; 2] = [
    Wait { work: &["ds_read", "ds_write"], counter: "lgkmcnt(0)", before: "s_barrier" },
    Wait { work: &["buffer_wbl2"], counter: "vmcnt(0)", before: "global_atomic" },
];

pub(crate) fn check(workspace: &Workspace, lists: &[PathBuf], llc: &Path) -> Result<()> {
    let mut faults = 0;
    for list in lists {
        for (target, lacking) in TARGETS {
            let kernels = emit(workspace, &absolute(list)?, target, lacking, "ll")?;
            let is_clean = |kernel: &&PathBuf| {
                let outcome = compile(llc, target, kernel).and_then(|assembly| inspect(&assembly));
                outcome.inspect_err(|fault| eprintln!("{}: {fault:#}", kernel.display())).is_ok()
            };
            let (clean, all) = (kernels.par_iter().filter(is_clean).count(), kernels.len());
            println!(
                "{target}: {clean} of {all} kernels compile with no spill and no missing wait"
            );
            faults += all - clean;
        }
    }
    ensure!(faults == 0, "{faults} kernels are faulty");
    Ok(())
}

fn compile(llc: &Path, target: &str, kernel: &Path) -> Result<String> {
    let output = Command::new(llc).args(["-O3", "-o", "-", "-mcpu", target]).arg(kernel).output();
    let output = output.with_context(|| format!("cannot run {}", llc.display()))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && messages.is_empty(), "{}: {messages}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn inspect(assembly: &str) -> Result<()> {
    let lines: Vec<_> =
        assembly.lines().filter_map(|line| line.split(';').next()).map(str::trim).collect();
    for key in SPILLS {
        let count = lines.iter().find_map(|line| line.strip_prefix(key)).map(str::trim);
        ensure!(count == Some("0"), "{key} {}", count.unwrap_or("is missing"));
    }
    WAITS.iter().try_for_each(|wait| wait.check(&lines))
}

impl Wait {
    /// Follows every path from each instruction of the work, up to a wait for its counter.
    fn check(&self, lines: &[&str]) -> Result<()> {
        let labels =
            lines.iter().enumerate().filter_map(|(at, line)| Some((line.strip_suffix(':')?, at)));
        let labels: HashMap<_, _> = labels.collect();
        let is_work = |&at: &usize| self.work.iter().any(|start| lines[at].starts_with(start));
        let (mut pending, mut seen) =
            (Vec::from_iter((0..lines.len()).filter(is_work)), vec![false; lines.len()]);
        while let Some(at) = pending.pop() {
            if at == lines.len() || std::mem::replace(&mut seen[at], true) {
                continue;
            }
            let (name, operands) = lines[at].split_once(' ').unwrap_or((lines[at], ""));
            let goal = || labels.get(operands).copied().context("a branch has no label");
            match name {
                "s_waitcnt" if operands.contains(self.counter) => {}
                "s_endpgm" => {}
                "s_branch" => pending.push(goal()?),
                "s_setpc_b64" => bail!("line {} jumps where this check cannot follow", at + 1),
                _ if name.starts_with("s_cbranch") => pending.extend([goal()?, at + 1]),
                _ if name.starts_with(self.before) => {
                    bail!("the {name} in line {} has no wait for {}", at + 1, self.counter)
                }
                _ => pending.push(at + 1),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `code` has `/` between its lines.
    fn is_clean(code: &str, spills: u32) -> bool {
        let counts = SPILLS.map(|key| format!("  {key} {spills}")).join("\n");
        inspect(&format!("{}\ns_endpgm\n{counts}", code.replace('/', "\n"))).is_ok()
    }

    #[test]
    fn a_wait_must_be_on_every_path() {
        for (code, is_right) in [
            ("s_barrier / ds_read_b32 v0, v0", true),
            ("ds_write_b32 v0, v0 / s_barrier", false),
            ("ds_write_b32 v0, v0 / s_waitcnt vmcnt(0) lgkmcnt(0) / s_barrier", true),
            ("ds_write_b32 v0, v0 / s_waitcnt vmcnt(0) lgkmcnt(1) / s_barrier", false),
            (
                "ds_read_b32 v0, v0 / s_cbranch_execz L / s_waitcnt lgkmcnt(0) / L: / s_barrier",
                false,
            ),
            ("L: ; a loop / s_barrier / ds_read_b32 v0, v0 / s_cbranch_scc1 L", false),
            ("buffer_wbl2 sc1 / s_waitcnt lgkmcnt(0) / global_atomic_add v0, v0", false),
        ] {
            assert_eq!(is_clean(code, 0), is_right, "{code}");
        }
        assert!(!is_clean("s_nop 0", 1));
    }
}
