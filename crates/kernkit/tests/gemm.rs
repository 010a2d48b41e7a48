//! `kernkit gemm` and `kernkit doctor`.
#![cfg(feature = "gemm")]

use std::fs;

use assert_cmd::Command;
use serde_json::Value;

/// The exit code, standard output and standard error. No GPU is visible, so all machines agree.
fn kernkit(args: &[&str], input: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kernkit"));
    let output =
        command.args(args).env("CUDA_VISIBLE_DEVICES", "").write_stdin(input).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn run_falls_back_to_the_simulator_and_says_so() {
    let list = "name,m,n,k\n=cmd(),33,65,129\nlarge,8192,8192,64\n";
    let (code, out, err) = kernkit(&["gemm", "run", "-", "--format", "csv"], list);
    assert_eq!(code, 0, "{out}{err}");
    assert!(err.contains("CPU simulator"), "{err}");
    let lines: Vec<_> = out.lines().collect();
    assert_eq!(lines[0], "name,m,n,k,device,kernel,status,rel_error,workgroups,judged,calls");
    assert!(
        lines[1].starts_with("'=cmd(),33,65,129,sim,") && lines[1].ends_with(",all,2145 of 2145,1"),
        "{out}"
    );
    assert!(lines[2].contains(",ok,") && !lines[2].contains(",all,"), "{out}");
}

#[test]
fn a_type_that_the_target_lacks_is_bad_input_but_the_rest_runs() {
    let list = "m,n,k,dtype\n16,16,16,e4m3\n16,16,16,bf16\n";
    let (code, out, err) =
        kernkit(&["gemm", "run", "-", "--target", "sm_80", "--format", "json"], list);
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&out).unwrap()[1]["status"]),
        (2, &"ok".into())
    );
    assert!(err.contains("line 2: sm_80 has no instructions for e4m3"), "{err}");
}

#[test]
fn emit_writes_three_files_a_kernel_whatever_the_names() {
    let folder = tempfile::tempdir().unwrap();
    let list = "name,m,n,k\n\"../<x>\"\"\",256,256,256\nodd,256,256,255\n";
    let (code, _, err) = kernkit(
        &["gemm", "emit", "-", "--target", "sm_90a", "--out", folder.path().to_str().unwrap()],
        list,
    );
    assert_eq!(code, 0, "{err}");
    let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut problems = Vec::new();
    for path in files.iter().filter(|path| path.extension().unwrap() == "json") {
        let description: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let ptx = fs::read_to_string(path.with_extension("ptx")).unwrap();
        for launch in description["launches"].as_array().unwrap() {
            assert_eq!(
                launch["arguments"].as_array().unwrap().len(),
                ptx.matches("\t.param").count()
            );
            problems.push(launch["problem"].as_str().unwrap().to_owned());
        }
        if cfg!(feature = "graph") {
            assert_eq!(
                kernkit(&["graph", "check", path.with_extension("kgraph").to_str().unwrap()], "").0,
                0
            );
        }
    }
    problems.sort();
    assert_eq!(problems, ["../<x>\"", "odd", "odd"]);
}

#[test]
fn explain_names_the_kernel_that_runs() {
    let list = "m,n,k\n8,512,1024\n";
    let first = |command| {
        serde_json::from_str::<Value>(&kernkit(&["gemm", command, "-", "--format", "json"], list).1)
            .unwrap()[0]
            .take()
    };
    let (explained, run) = (first("explain"), first("run"));
    assert!(explained["why"].as_str().unwrap().starts_with("chosen"));
    assert!(run["kernel"].as_str().unwrap().contains(explained["config"].as_str().unwrap()));
}

#[test]
fn without_a_gpu_timing_is_refused_and_nothing_is_overwritten() {
    let library = tempfile::NamedTempFile::new().unwrap();
    fs::write(&library, "kept").unwrap();
    let path = library.path().to_str().unwrap();
    for args in [
        &["gemm", "bench", "-"][..],
        &["gemm", "tune", "-", "-o", path],
        &["gemm", "run", "-", "--device", "cuda"],
    ] {
        let (code, _, err) = kernkit(args, "m,n,k\n1,1,1\n");
        assert!(code == 2 && err.contains("needs a GPU"), "{err}");
    }
    assert_eq!(kernkit(&["gemm", "merge", path, "-o", path], "").0, 2);
    assert_eq!(fs::read_to_string(path).unwrap(), "kept");
    assert!(kernkit(&["doctor", "--format", "csv"], "").1.contains("device,sim,"));
}

#[test]
fn the_built_in_rates_choose_well_on_their_timings_and_bad_timings_are_refused() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernkit-gemm/timings");
    let [problems, timings] = ["problems.csv", "h100.csv.gz"].map(|it| format!("{folder}/{it}"));
    let (code, out, err) = kernkit(&["gemm", "fit", &problems, &timings, "--format", "json"], "");
    assert_eq!(code, 0, "{err}");
    let report: Value = serde_json::from_str(&out).unwrap();
    assert!((1.0..1.04).contains(&report[0]["mean_loss"].as_f64().unwrap()), "{out}");

    for (row, cause) in [("nobody,x,1,3000", "no problem of the list"), ("m1,x,0,3000", "no time")]
    {
        let input = format!("name,config,time_us,gbytes_per_s\n{row}\n");
        let (code, _, err) = kernkit(&["gemm", "fit", &problems, "-"], &input);
        assert!(code == 2 && err.contains(cause), "{err}");
    }
}
