//! `kernkit ccl`, as a script would drive it.
#![cfg(feature = "ccl")]

use std::fs;

use assert_cmd::Command;
use insta::assert_snapshot;
use tempfile::TempDir;

/// A folder that holds the samples.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for sample in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/samples/ccl")).unwrap() {
            let sample = sample.unwrap();
            fs::copy(sample.path(), folder.path().join(sample.file_name())).unwrap();
        }
        Self(folder)
    }

    /// Standard output and standard error of a command that must exit with `code`.
    fn run(&self, code: i32, arguments: &str) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernkit"));
        command
            .current_dir(self.0.path())
            .args(["ccl", "--format", "csv"])
            .args(arguments.split(' '));
        let output = command.assert().code(code).get_output().clone();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }
}

fn first_lines(text: &str, count: usize) -> String {
    text.lines().take(count).collect::<Vec<_>>().join("\n")
}

#[test]
fn neighbors_lists_directions() {
    let desk = Desk::new();
    assert_snapshot!(desk.run(0, "neighbors mesh:2x3 --rank 1"), @r"
    rank,direction,neighbor
    1,E,2
    1,W,0
    1,S,4
    ");
    assert_snapshot!(desk.run(2, "neighbors mesh_2d --ranks 5"), @r"error: this topology needs a square number of ranks, not 5");
    assert!(desk.run(2, "neighbors fully_connected --ranks 4000000000 --rank 0").contains("limit"));
}

#[test]
fn topo_lists_paths_and_checks_networks() {
    let desk = Desk::new();
    assert_snapshot!(first_lines(&desk.run(0, "topo machine.xml"), 8), @r"
    src_rank,dst_rank,path_type,gbytes_per_s
    0,1,XGMI,72.0
    0,2,PHB,24.0
    0,3,XGMI,36.0
    0,4,SYS,16.0
    0,5,SYS,16.0
    0,6,SYS,16.0
    0,7,XGMI,36.0
    ");
    assert!(desk.run(0, "topo machine.xml --wires").contains("GPU 11000,GPU 12000,XGMI,72"));
    assert_snapshot!(desk.run(1, "topo --topology ring_1d_unidir --ranks 3 --fail 1:2"), @r"
    ranks,switches,links,one_way_links,unreachable_ranks
    3,0,2,0>1 2>0,1 2
    ");
    desk.write(
        "cloud.xml",
        r#"<system><cpu numaid="0"><pci busid="0000:00:01.0"/></cpu></system>"#,
    );
    assert!(
        desk.run(2, "topo cloud.xml").starts_with("error: cloud.xml: this is a cloud template")
    );
}

#[test]
fn verify_gives_a_verdict_for_each_placement() {
    let desk = Desk::new();
    assert_snapshot!(desk.run(1, "verify racy.xml"), @r#"
    placement,verdict,fifo_slots_needed,loads_in,detail
    inplace,race,1,rccl msccl,"race: nothing orders rank 1 block 0 step 0 and rank 1 block 1 step 0, which both touch o[0], one to write it"
    outofplace,ok,1,rccl msccl,
    "#);
    desk.write(
        "old.xml",
        &desk.read("racy.xml").replace(r#"inplace="1" outofplace="1""#, r#"inplace="0""#),
    );
    assert!(desk.run(0, "verify old.xml").contains("outofplace,ok,1,msccl,"));
    assert!(desk.run(1, "verify old.xml --runtime rccl").contains("rccl cannot load"));
    desk.write("bad.xml", &desk.read("racy.xml").replace("rrc", "add"));
    assert_snapshot!(desk.run(2, "verify bad.xml"), @r#"error: bad.xml: line 8: <step>: unknown type="add""#);
}

#[test]
fn a_timed_schedule_is_written_and_proved() {
    let desk = Desk::new();
    let job = "--links dgx1.csv --collective allgather --chunk-bytes 1000000 --chunks 6";
    assert_snapshot!(desk.run(0, &format!("synth {job} -o out.csv")), @r"
    collective,ranks,algorithm,transfers,time_us,lower_bound_us
    allgather,8,synthesized,336,289.8,289.8
    ");
    let rows = desk.read("out.csv");
    assert_eq!((rows.lines().next(), rows.lines().count()), (Some("chunk,src,dst,start_us"), 337));
    assert!(desk.run(0, &format!("verify out.csv {job}")).contains("\nok,"));
    desk.write("short.csv", &first_lines(&rows, 336));
    assert!(desk.run(1, &format!("verify short.csv {job}")).contains("\nwrong,"));
    assert!(desk.run(0, &format!("synth {job} --steps 3 --rounds 7")).contains(",336,"));
    assert!(desk.run(1, &format!("synth {job} --steps 3 --rounds 6")).contains("no schedule"));
}

#[test]
fn a_program_is_written_proved_costed_and_run() {
    let desk = Desk::new();
    desk.run(0, "synth --ranks 6 --algorithm double-tree --collective all_reduce -o tree.xml");
    assert_snapshot!(desk.run(0, "verify tree.xml --runtime rccl"), @r"
    placement,verdict,fifo_slots_needed,loads_in,detail
    inplace,ok,1,rccl msccl,
    outofplace,ok,1,rccl msccl,
    ");
    assert_snapshot!(desk.run(0, "cost tree.xml --topology ring --bytes 1K,1MiB"), @r"
    bytes,algorithm,protocol,chunks,time_us,lower_bound_us
    1024,allreduce double-tree,Simple,2,25.46144,2.1
    1048576,allreduce double-tree,Simple,2,88.31456,18.0762667
    ");
    assert_eq!(desk.run(0, "run tree.xml --bytes 4K").matches(",6,4096,ok,").count(), 2);
    assert!(desk.run(2, "run tree.xml --bytes 1T").contains("more than the limit"));
    assert!(desk.run(1, "run racy.xml").starts_with("failed: racy.xml: race"));
}

#[test]
fn what_the_runtime_cannot_load_is_refused_and_destroys_nothing() {
    let desk = Desk::new();
    desk.write("kept.xml", "old");
    let job = "synth --ranks 70 --algorithm all-pairs -o kept.xml";
    assert_snapshot!(desk.run(1, job), @r"failed: rccl allows 64 blocks on a rank, but rank 0 needs 70");
    assert_eq!(desk.read("kept.xml"), "old");
    desk.run(0, &format!("{job} --runtime msccl"));
}

#[test]
fn one_command_goes_from_a_machine_to_proved_files() {
    let desk = Desk::new();
    let report = desk.run(0, "synth --topo machine.xml --collective allreduce --out-dir plan");
    let files: Vec<_> = report.lines().skip(1).filter_map(|row| row.split(',').next()).collect();
    assert!(files.len() > 1, "{report}");
    for file in files {
        desk.run(0, &format!("verify plan/{file} --runtime rccl"));
    }
    assert!(
        desk.run(2, "synth --topo machine.xml --collective reduce --out-dir plan")
            .contains("every root")
    );
    assert_snapshot!(desk.run(0, "cost --topology hypercube --ranks 8 --bytes 1K,1G"), @r"
    bytes,algorithm,protocol,chunks,time_us,lower_bound_us
    1024,synthesized,,8,1.50768,1.5
    1073741824,synthesized,,64,6384.84208,6263.49397
    ");
}

#[test]
fn show_draws_whatever_it_is_given() {
    let desk = Desk::new();
    desk.run(0, "synth --ranks 3 -o timed.csv");
    for (input, element, count) in [
        ("machine.xml", "<circle", 8),
        ("dgx1.csv --fail 0:1", "<path", 15),
        ("--topology torus:3x3", "<path", 18),
        ("racy.xml", "<title", 2),
        ("timed.csv --ranks 3", "<title", 6),
    ] {
        desk.run(0, &format!("show {input} -o out.svg"));
        assert_eq!(desk.read("out.svg").matches(element).count(), count, "{input}");
    }
}
