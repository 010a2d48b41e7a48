//! `--device hip`, on a stand-in for HIP whose kernels do nothing.
#![cfg(feature = "default")]

use std::{env, fs, path::Path, process};

use assert_cmd::Command;
use tempfile::TempDir;

const KERNKIT: &str = env!("CARGO_BIN_EXE_kernkit");

/// A folder with the stand-in, and with a list and a tensor file for it.
fn idle_hip() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut cc = process::Command::new("cc");
    cc.args(["-shared", "-fPIC", "tests/idle_hip.c", "-o"])
        .arg(folder.path().join("libamdhip64.so"));
    assert!(cc.status().unwrap().success());
    fs::write(folder.path().join("list.csv"), "m,n,k\n16,16,16\n").unwrap();
    let header = br#"{"a":{"dtype":"F16","shape":[1,1],"data_offsets":[0,2]}}"#;
    let tensors = [&(header.len() as u64).to_le_bytes()[..], header, &[0, 0x3c]].concat();
    fs::write(folder.path().join("in.safetensors"), tensors).unwrap();
    folder
}

/// The exit code and all that is printed. Only comgr comes from `ROCM_PATH`.
fn gemm(folder: &TempDir, architecture: &str, line: &str) -> (Option<i32>, String) {
    let rocm = env::var_os("ROCM_PATH").map(|root| Path::new(&root).join("lib"));
    let libraries = env::join_paths([folder.path().into()].into_iter().chain(rocm)).unwrap();
    let output = Command::new(KERNKIT)
        .arg("gemm")
        .args(line.split(' '))
        .args(["--device", "hip"])
        .current_dir(folder)
        .env_remove("ROCM_PATH")
        .env("LD_LIBRARY_PATH", libraries)
        .env("ARCHITECTURE", architecture)
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_card_runs_only_its_own_target() {
    let folder = idle_hip();
    for (architecture, line, cause) in [
        ("gfx90a:xnack-", "run list.csv", "is a gfx90a, but the kernels are for gfx942 or gfx950"),
        ("gfx942", "bench list.csv --target gfx950", "is a gfx942, but the kernels are for gfx950"),
        ("gfx950", "run list.csv --target sm_80", "is a gfx950, but the kernels are for sm_80"),
    ] {
        let (code, text) = gemm(&folder, architecture, line);
        assert!(code == Some(2) && text.contains(cause), "{text}");
    }
}

#[test]
fn a_missing_rocm_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(KERNKIT);
    command.args(["gemm", "run", "-", "--device", "hip"]).env("ROCM_PATH", folder.path());
    let output = command.write_stdin("m,n,k\n1,1,1\n").assert().code(2).get_output().clone();
    assert!(String::from_utf8(output.stderr).unwrap().contains("libamdhip64.so"));
}

#[test]
#[ignore = "needs ROCm"]
fn no_result_goes_unverified() {
    let folder = idle_hip();
    for line in [
        "run list.csv",
        "bench list.csv",
        "run --expr a@a --inputs in.safetensors -o out.safetensors",
    ] {
        let (code, text) = gemm(&folder, "gfx942:sramecc+:xnack-", line);
        assert!(code == Some(1) && text.contains("is not written"), "{text}");
    }
    assert!(!folder.path().join("out.safetensors").exists());
}
