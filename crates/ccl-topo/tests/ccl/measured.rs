//! Benchmark logs, the fit, and the tuner file.

use ccl_topo::{
    Collective::{self, *},
    Rank,
    cost::Workload,
    generate::Algorithm,
    measured::{self, Calibration, Known, ProtocolCost, Sample, Setting, Sweep, read_log},
    program::{Lowering, Protocol},
};

use crate::support::built_in;

const DEVICES: &str = "# Using devices
#  Rank  0 Group  0 Pid 10 on a device  0 [0x07] GPU
#  Rank  1 Group  0 Pid 11 on a device  1 [0x08] GPU
#  Rank  2 Group  0 Pid 12 on b device  0 [0x07] GPU
#  Rank  3 Group  0 Pid 13 on b device  1 [0x08] GPU
";

fn read(rows: &str) -> Vec<Sweep> {
    read_log(&format!("{DEVICES}{rows}"), Known::default()).unwrap()
}

#[test]
fn every_generation_of_the_table_is_read() {
    let root = Rank(0);
    for (rows, collective) in [
        ("4096 1024 float sum -1 12.50 0.33 0.49 0 13.0 0.32 0.47 0", AllReduce),
        ("4096 1024 float sum 12.50 0.33 0.49 2e-07 13.0 0.32 0.47 2e-07", AllReduce),
        ("4096 256 float sum -1 12.50 0.33 0.25 0 13.0 0.32 0.24 0", ReduceScatter),
        ("4096 512 half none -1 12.50 0.33 0.25 0 13.0 0.32 0.24 0", AllGather),
        ("4096 256 float none -1 12.50 0.33 0.25 0 13.0 0.32 0.24 N/A", AllToAll),
        ("4096 1024 float 0 12.50 0.33 0.33 N/A 13.0 0.32 0.32 N/A", Broadcast(root)),
        ("4096 1024 float sum 2 12.50 0.33 0.33 0 13.0 0.32 0.32 0", Reduce(root)),
        ("$ ./build/alltoall_perf -g 4\n4096 256 float 12.50 0.33 0.25 N/A", AllToAll),
        ("all_gather_perf comes later\n4096 1024 float sum -1 12.50 0.33 0.49 0", AllReduce),
        ("[1,0]<stdout>:4096 1024 float sum -1 12.50 0.33 0.49 0\r\n", AllReduce),
        ("4096 1024 float sum -1 a:1:1 [0] NCCL INFO Connected\n 12.50 0.33 0.49 0", AllReduce),
    ] {
        let samples = vec![Sample { bytes: 4096, time_us: 12.5, setting: Setting::default() }];
        assert_eq!(
            read(rows),
            [Sweep { collective, ranks: 4, hosts: 2, samples, wrong: 0 }],
            "{rows}"
        );
    }
}

#[test]
fn a_log_that_is_unclear_or_wrong_is_not_trusted() {
    let message =
        |rows| read_log(&format!("{DEVICES}{rows}"), Known::default()).unwrap_err().to_string();
    assert!(message("4096 256 float 12.5 0.33 0.25 N/A").contains("which collective"));
    assert!(message("sendrecv_perf\n8 2 float sum -1 9.0 0.1 0.1 0").contains("sendrecv_perf"));
    assert!(message("4096 1024 float sum -1").starts_with("line 6: the row lacks a time"));
    let sweep = &read("8 2 float sum -1 9.0 0.1 0.1 0 9.0 0.1 0.1 2")[0];
    assert_eq!((sweep.samples.len(), sweep.wrong), (0, 1));
}

#[test]
fn the_tuner_takes_the_fastest_and_leaves_a_good_default_alone() {
    let run = |head: &str, times: [u32; 4], tail: &str| {
        let rows = (0..).zip(times).map(|(at, time)| {
            format!(
                "{} {} float sum -1 {time}.0 0.1 0.1 0 {tail}\n",
                1024 << (2 * at),
                256 << (2 * at)
            )
        });
        format!("{head}\n{}# Avg bus bandwidth : 1\n", rows.collect::<String>())
    };
    let log = [
        run("", [200, 200, 200, 400], ""),
        run(
            "a:1:1 [0] NCCL INFO NCCL_ALGO set by environment to Tree\nNCCL_PROTO=LL",
            [100, 150, 900, 900],
            "",
        ),
        run(
            "# size count type redop root time algbw busbw #wrong algo proto nchannels",
            [300, 149, 199, 200],
            "RING SIMPLE 32",
        ),
    ];
    let mut csv = Vec::new();
    measured::write_tuner_csv(&measured::tune(&read(&log.concat())).unwrap(), &mut csv).unwrap();
    assert_eq!(
        String::from_utf8(csv).unwrap().lines().skip(1).collect::<Vec<_>>(),
        ["allreduce,0,8191,tree,ll,-1,2,4,-1,-1", "allreduce,32768,65536,ring,simple,32,2,4,-1,-1"]
    );
    assert!(measured::tune(&read(&run("NCCL_ALGO=Ring", [1; 4], ""))).is_err());
}

const TRUTH: Calibration = Calibration {
    launch_us: 7.0,
    simple: ProtocolCost { signal_us: 5.0, bus_gbytes_per_s: 0.8 },
    ll: ProtocolCost { signal_us: 0.4, bus_gbytes_per_s: 0.2 },
    ll128: ProtocolCost { signal_us: 2.0, bus_gbytes_per_s: 0.6 },
};

/// The simulator's times for a ring on the true machine, with the best protocol at each size.
fn simulated(collective: Collective, ranks: u32) -> Sweep {
    let network = TRUTH.apply(built_in("ring_1d_unidir", ranks)).unwrap();
    let schedule = Algorithm::Ring.generate(collective, ranks, 1).unwrap();
    let workloads = Protocol::ALL.map(|protocol| {
        let program = Lowering { protocol, ..Lowering::default() }.lower(&schedule).unwrap();
        Workload::of_program(&program, &network).unwrap()
    });
    let sample = |bytes| {
        let time_us = workloads.iter().map(|work| work.time_us(bytes)).fold(f64::MAX, f64::min);
        Sample { bytes, time_us, setting: Setting::default() }
    };
    Sweep {
        collective,
        ranks,
        hosts: 1,
        samples: (3..28).map(|log| sample(1 << log)).collect(),
        wrong: 0,
    }
}

#[test]
fn a_fit_of_many_runs_sees_every_size() {
    // As many runs as there are samples in a fit, so that a stride would be a run's length.
    let sweep = simulated(AllReduce, 8);
    let fitted = Calibration::fit(&vec![sweep.clone(); 2000]).unwrap();
    assert!(fitted.errors(&sweep).all(|error| error < 0.1), "{fitted:?}");
}

#[test]
fn a_fit_recovers_the_simulator_and_carries_over_to_another_job() {
    let worst = |calibration: Calibration, sweep| calibration.errors(&sweep).fold(0.0, f64::max);
    assert!(worst(TRUTH, simulated(AllGather, 6)) < 1e-4);
    let fitted = Calibration::fit(&[simulated(AllReduce, 8), simulated(AllGather, 4)]).unwrap();
    assert!(worst(fitted, simulated(ReduceScatter, 6)) < 0.1, "{fitted:?}");
}
