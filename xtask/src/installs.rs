//! Gets kernkit in each way that a user does, and uses it outside the checkout.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    dist,
    workspace::{LIBRARIES, Workspace, binary_name},
};

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    let (sh, archive) = (&workspace.sh, dist::pack(workspace)?);
    let url = format!("file://{}", sh.current_dir().display());
    let outside = sh.create_temp_dir()?;
    let _moved = sh.push_dir(outside.path());
    // The third-party crates are built already.
    let _shared = sh.push_env("CARGO_TARGET_DIR", &workspace.target);

    cmd!(sh, "tar -xzf {archive}").run()?;
    {
        let _moved = sh.push_dir(dist::name());
        let kernkit = sh.current_dir().join(binary_name());
        cmd!(sh, "{kernkit} gemm run samples/llama3-8b.csv").run()?;
        let libraries = "-Wl,-rpath,$ORIGIN/lib";
        cmd!(sh, "cc examples/linear.c -Iinclude -Llib -lkernkit_c {libraries} -o linear").run()?;
        let (program, expected) = (sh.current_dir().join("linear"), "321.5 0");
        let printed = cmd!(sh, "{program}").env_remove("LD_LIBRARY_PATH").read()?;
        ensure!(printed == expected, "the C example printed {printed}, not {expected}");
    }

    cmd!(sh, "cargo install --locked --root . --git {url} kernkit").run()?;
    let kernkit = sh.current_dir().join("bin").join(binary_name());
    cmd!(sh, "{kernkit} samples samples").run()?;
    cmd!(sh, "{kernkit} gemm run samples/llama3-8b.csv").run()?;

    LIBRARIES.into_iter().chain(["ktile"]).try_for_each(|library| depend_on(sh, library, &url))
}

/// Builds a new project on one library, and lists what that pulls in.
fn depend_on(sh: &Shell, library: &str, url: &str) -> Result<()> {
    let project = format!("uses-{library}");
    cmd!(sh, "cargo new --quiet --lib --vcs none {project}").run()?;
    let _moved = sh.push_dir(project);
    cmd!(sh, "cargo add --quiet --git {url} {library} --no-default-features").run()?;
    cmd!(sh, "cargo build --quiet --release").run()?;
    cmd!(sh, "cargo tree --edges normal,no-proc-macro").run()?;
    Ok(())
}
