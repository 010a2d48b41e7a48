//! The header, and C programs on the shared library. They need the `cc` that Rust links with.
#![cfg(unix)]

use std::{env, fs, path::Path, process::Command};

/// Builds a program, runs it, and gives what it printed.
fn run(source: &str, arguments: &[&str]) -> String {
    let libraries = env::current_exe().unwrap().parent().unwrap().display().to_string();
    let name = format!("{}{}", source.replace(['/', '.'], "-"), arguments.concat());
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut cc = Command::new("cc");
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Iinclude", source, "-o"]);
    cc.arg(&program).args(["-L", &libraries, "-lkernkit_c", "-ldl"]);
    assert!(cc.arg(format!("-Wl,-rpath,{libraries}")).status().unwrap().success());
    let output =
        Command::new(program).env_remove("LD_LIBRARY_PATH").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate();
    let was_stale = bindings.unwrap().write_to_file("include/kernkit.h");
    assert!(!was_stale, "include/kernkit.h was stale and has been rewritten: commit it");
}

#[test]
fn the_manuals_example_runs() {
    assert_eq!(run("examples/linear.c", &[]), "321.5 0\n");
    let [manual, example] =
        ["../../docs/c.md", "examples/linear.c"].map(|path| fs::read_to_string(path).unwrap());
    let shown = manual.split("```c\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(shown.lines().all(|line| example.contains(line)), "docs/c.md shows another program");
}

#[test]
fn a_program_passes_on_the_simulator() {
    assert!(run("tests/program.c", &[]).ends_with("passes on the simulator\n"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_program_passes_on_a_gpu() {
    assert!(run("tests/program.c", &["gpu"]).ends_with("passes on gpu\n"));
}
