//! `kernkit gemm` and `kernkit doctor`.
#![cfg(feature = "gemm")]

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};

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
    let problems = format!("{folder}/problems.csv");
    for (list, timings) in [
        ("problems", "h100"),
        ("problems", "h200"),
        ("groups", "h200-groups"),
        ("weights", "h200-weights-held-out"),
    ] {
        let [list, timings] =
            [format!("{folder}/{list}.csv"), format!("{folder}/{timings}.csv.gz")];
        let (_, out, err) = kernkit(&["gemm", "fit", &list, &timings, "--format", "json"], "");
        let report: Value = serde_json::from_str(&out).expect(&err);
        assert!((1.0..1.04).contains(&report[0]["mean_loss"].as_f64().unwrap()), "{out}");
    }

    for (row, cause) in [("nobody,x,1,3000", "no problem of the list"), ("m1,x,0,3000", "no time")]
    {
        let input = format!("name,config,time_us,gbytes_per_s\n{row}\n");
        let (code, _, err) = kernkit(&["gemm", "fit", &problems, "-"], &input);
        assert!(code == 2 && err.contains(cause), "{err}");
    }
}

/// A safetensors file of names, types, shapes and bytes.
fn safetensors(tensors: &[(&str, &str, &[u64], Vec<u8>)]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::<u8>::new());
    for (name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets });
        data.extend(bytes);
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

#[test]
fn a_prepacked_file_gives_the_product_and_refuses_another_k() {
    let folder = tempfile::tempdir().unwrap();
    let [stored, prepacked, result] = ["stored", "prepacked", "result"]
        .map(|name| format!("{}/{name}.safetensors", folder.path().display()));
    // Each code is 9 and each zero point 1. Even rows have the scale 1, and odd ones 2.
    let [one, two] = [[0, 0x3c], [0, 0x40]];
    let file = safetensors(&[
        ("q", "I32", &[8, 8], vec![0x99; 256]),
        ("z", "I32", &[2, 1], vec![0; 8]),
        ("s", "F16", &[2, 8], [one.repeat(8), two.repeat(8)].concat()),
        ("g", "I32", &[64], [0, 0, 0, 0, 1, 0, 0, 0].repeat(32)),
        ("x", "F16", &[1, 64], [[0, 0], one].concat().repeat(32)),
        ("short", "F16", &[1, 62], one.repeat(62)),
    ]);
    fs::write(&stored, file).unwrap();
    let gemm = |command, expression, from: &str, to: &str| {
        kernkit(&["gemm", command, "--expr", expression, "--inputs", from, "-o", to], "")
    };

    let (code, _, err) = gemm("prepack", "gptq(q, z, s) + 1", &stored, &prepacked);
    assert!(code == 2 && err.contains("is not a weight to prepack"), "{err}");
    let (code, out, err) = gemm("prepack", "gptq(q, z, s, g)", &stored, &prepacked);
    let form = "prepacked_int4(w_codes, w_scales, w_header, w_rows)";
    assert!(code == 0 && out.contains(form), "{out}{err}");

    let [right, wrong] = ["x", "short"].map(|name| format!("{name} @ {form}"));
    let (code, _, err) = gemm("run", &wrong, &prepacked, &result);
    let cause = "`short` has the shape [1, 62], but its use needs [1, 64] to match `w_header`";
    assert!(code == 2 && err.contains(cause) && !fs::exists(&result).unwrap(), "{err}");
    let (code, _, err) = gemm("run", &right, &prepacked, &result);
    assert_eq!(code, 0, "{err}");
    // Each is 512.
    assert!(fs::read(&result).unwrap().ends_with(&[0, 0x60].repeat(8)));
}
