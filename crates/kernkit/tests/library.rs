//! `kernkit library`, on the sample logic files.
#![cfg(feature = "library")]

use std::{fs, path::Path};

use assert_cmd::cargo::cargo_bin_cmd;
use tempfile::TempDir;

const FILE: &str = "Cijk_Alik_Bljk_HHS_BH.yaml";

/// The exit code, and standard output followed by standard error. `OUT` stands for the folder.
fn run(arguments: &str, out: &Path) -> (i32, String) {
    let out = out.to_str().unwrap();
    let output = cargo_bin_cmd!("kernkit")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/samples"))
        .arg("library")
        .args(arguments.split(' ').map(|argument| argument.replace("OUT", out)))
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.replace(out, "OUT"))
}

/// Runs the commands in turn, with one folder for their files.
fn transcript(commands: &[&str]) -> String {
    let out = TempDir::new().unwrap();
    let entry = |command: &&str| {
        let (code, text) = run(command, out.path());
        format!("$ {command}\n{text}[exit {code}]\n\n")
    };
    commands.iter().map(entry).collect()
}

#[test]
fn building_and_selecting() {
    insta::assert_snapshot!(transcript(&[
        "build logic -o OUT/lib.dat --format csv",
        "select OUT/lib.dat library-problems.csv --format csv",
        "explain OUT/lib.dat library-problems.csv --line 5",
        "explain OUT/lib.dat library-problems.csv --line 7",
        "replay OUT/lib.dat rocblas.log",
        "replay OUT/lib.dat rocblas.log --summary --arch gfx1100",
    ]));
}

#[test]
fn maintaining_logic() {
    insta::assert_snapshot!(transcript(&[
        "merge-logic logic tuned -o OUT/merged --format csv",
        &format!("diff logic/gfx942/{FILE} OUT/merged --check --format csv"),
        "diff logic logic rocblas.log --check",
        "lint logic",
        "lint logic/gfx942/equality",
        "lint logic/gfx942/equality --allow missing-fallback",
    ]));
}

#[test]
fn bad_input_names_the_file_and_the_cause() {
    insta::assert_snapshot!(transcript(&[
        "build logic rocblas.log -o OUT/lib.dat",
        "build OUT -o OUT/lib.dat",
        "build logic -o OUT/lib.dat.gz",
        "select library-problems.csv rocblas.log",
        &format!("select logic logic/gfx942/{FILE}"),
        "explain logic rocblas.log --line 4",
        &format!("merge-logic logic tuned/gfx942/{FILE} -o OUT/merged"),
    ]));
}

#[test]
fn the_order_of_inputs_and_the_form_of_the_library_change_nothing() {
    let out = TempDir::new().unwrap();
    let run = |arguments: &str| run(arguments, out.path());
    run("build logic/gfx942 ./logic/fallback -o OUT/a.dat");
    run("build logic -o OUT/b.dat");
    let [a, b] = ["a.dat", "b.dat"].map(|name| fs::read(out.path().join(name)).unwrap());
    assert!(a == b);

    let expected = run("select logic library-problems.csv --top 3");
    assert_eq!((expected.0, expected.1.lines().count()), (0, 14));
    for name in ["lib.dat", "lib.dat.zlib", "lib.yaml"] {
        run(&format!("build logic -o OUT/{name}"));
        assert_eq!(run(&format!("select OUT/{name} library-problems.csv --top 3")), expected);
    }
}

#[test]
fn a_log_needs_an_architecture_where_the_library_has_several() {
    let out = TempDir::new().unwrap();
    let logic = include_str!("../samples/logic/gfx942/Cijk_Alik_Bljk_HHS_BH.yaml");
    for arch in ["gfx90a", "gfx942"] {
        fs::write(out.path().join(format!("{arch}.yaml")), logic.replace("gfx942", arch)).unwrap();
    }
    let (code, text) = run("select OUT rocblas.log", out.path());
    assert!(code == 2 && text.contains("pass --arch") && text.contains("gfx90a, gfx942"), "{text}");
    assert_eq!(run("select OUT rocblas.log --arch gfx90a:xnack-", out.path()).0, 0);
}

#[test]
fn a_failed_build_and_an_output_that_is_an_input_destroy_nothing() {
    let out = TempDir::new().unwrap();
    let kept = out.path().join("kept.yaml");
    let logic = include_str!("../samples/logic/fallback/Cijk_Alik_Bljk_HHS_BH.yaml");
    fs::write(&kept, logic).unwrap();
    for inputs in ["rocblas.log", "OUT"] {
        assert_eq!(run(&format!("build {inputs} -o OUT/kept.yaml"), out.path()).0, 2);
        assert_eq!(fs::read_to_string(&kept).unwrap(), logic);
    }
}
