//! Files that commit b70b47e6 saved open whole.
#![cfg(feature = "default")]

use std::{fs, path::Path};

use assert_cmd::Command;
use serde_json::Value;

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released");
const KERNEL: &str = "bf16_64x8t_w4_s24_occ2_direct_2ed215";

/// The standard output of a command that must end with `code`.
#[track_caller]
fn kernkit(line: &str, more: &[&Path], code: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kernkit"));
    command.current_dir(RELEASED).env("CUDA_VISIBLE_DEVICES", "").args(line.split(' ')).args(more);
    String::from_utf8(command.assert().code(code).get_output().stdout.clone()).unwrap()
}

fn saved(name: &str) -> String {
    fs::read_to_string(Path::new(RELEASED).join(name)).unwrap()
}

#[test]
fn graphs_keep_their_verdicts() {
    for name in ["sm80", "split-k", &format!("kernels/{KERNEL}")] {
        kernkit(&format!("graph check {name}.kgraph"), &[], 0);
    }
    assert!(kernkit("graph check softmax-racy.kgraph", &[], 1).contains("No Shared Races"));
}

#[test]
fn graphs_keep_every_node() {
    for name in ["every.kgraph", "sm80.kgraph", "split-k.kgraph"] {
        let text = saved(name);
        let is_node = |line: &&str| line.trim_start().starts_with(|c: char| c.is_ascii_digit());
        let graph: kgraph::KernelGraph = text.parse().unwrap();
        assert_eq!(graph.control.nodes().count(), text.lines().filter(is_node).count(), "{name}");
    }
}

#[test]
fn each_choice_of_a_tuned_library_is_kept_and_used() {
    let merged: Value = kernkit("gemm merge tuned.json -o -", &[], 0).parse().unwrap();
    assert_eq!(merged["choices"], saved("tuned.json").parse::<Value>().unwrap()["choices"]);

    // sm_80 refuses the 8-bit row.
    let used = [("sm_90a", 0), ("sm_80", 2)].map(|(target, code)| {
        let line = format!("gemm explain tuned.csv --library tuned.json --target {target}");
        kernkit(&line, &[], code).matches("chosen: the library").count()
    });
    assert_eq!(used, [10, 2]);
    kernkit("gemm run tuned.csv --library tuned.json", &[], 0);
}

#[test]
fn a_folder_of_launches_can_be_added_to_and_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (out, list) = (folder.path().join("kernels"), folder.path().join("list.csv"));
    let files = ["json", "ptx", "kgraph"].map(|extension| format!("{KERNEL}.{extension}"));
    fs::create_dir(&out).unwrap();
    for name in &files {
        fs::write(out.join(name), saved(&format!("kernels/{name}"))).unwrap();
    }
    let emit = |problem: &str| {
        fs::write(&list, format!("name,m,n,k\n{problem},512,512,512\n")).unwrap();
        kernkit("gemm emit --target sm_90a --out", &[&out, &list], 0);
    };
    emit("other");
    for name in &files {
        assert_eq!(fs::read_to_string(out.join(name)).unwrap(), saved(&format!("kernels/{name}")));
    }
    // The saved launch has this name, so it was read if it goes.
    emit("small");
    assert!(files.iter().all(|name| !out.join(name).exists()));
}
