//! The main calls, on inputs made here.
#![allow(missing_docs)]

use std::{hint::black_box, io, time::Duration};

use ccl_topo::{
    Collective::*,
    Rank, Shape, choose,
    execute::Executor,
    generate::Algorithm,
    network::{Link, Network, Node, Speed},
    program::{Lowering, Placement, Program, Runtime},
    synth,
    topology::resolve_topology,
    verify,
};
use criterion::{Criterion, criterion_group, criterion_main};

const SPEED: Speed = Speed { gbytes_per_s: 50.0, latency_us: 0.5 };

fn network(name: &str, ranks: u32) -> Network {
    Network::from_topology(&resolve_topology(name).unwrap(), ranks, SPEED).unwrap()
}

fn neighbors(c: &mut Criterion) {
    let torus = resolve_topology("torus:16x8x8").unwrap();
    c.bench_function("neighbors/torus", |b| b.iter(|| torus.neighbors(black_box(Rank(77)), 1024)));
}

fn synthesis(c: &mut Criterion) {
    for (name, ranks) in [("torus:4x4", 16), ("hypercube", 256), ("torus:32x32", 1024)] {
        let (network, shape) = (network(name, ranks), Shape::new(AllGather, ranks, 1).unwrap());
        let make = || synth::synthesize(&network, shape, 1 << 20).unwrap().timeline;
        c.bench_function(&format!("synthesize/{ranks}"), |b| b.iter(make));
        c.bench_function(&format!("synthesize_verify_write/{ranks}"), |b| {
            b.iter(|| {
                let timeline = make();
                verify::timeline(&timeline, &network).unwrap();
                timeline.write_csv(&mut io::sink()).unwrap();
            });
        });
    }
}

fn dgx1(c: &mut Criterion) {
    let rings = [([0, 1, 3, 2, 6, 7, 5, 4], 2.0), ([0, 2, 1, 5, 6, 4, 7, 3], 1.0)];
    let links = rings.into_iter().flat_map(|(ring, gbytes_per_s)| {
        let ends = (0..8).flat_map(move |at| [1, 7].map(|by| (ring[at], ring[(at + by) % 8])));
        ends.map(move |(a, b)| Link {
            src: Node(a),
            dst: Node(b),
            speed: Speed { gbytes_per_s, ..SPEED },
        })
    });
    let network = Network::new(8, Vec::new(), links.collect()).unwrap();
    for (chunks, steps, rounds) in [(2, 2, 3), (6, 3, 7)] {
        let shape = Shape::new(AllGather, 8, chunks).unwrap();
        c.bench_function(&format!("dgx1/{chunks},{steps},{rounds}"), |b| {
            b.iter(|| synth::in_steps(&network, shape, steps, rounds).unwrap());
        });
    }
    c.bench_function("dgx1/plan_allreduce", |b| {
        b.iter(|| choose::plan(&network, AllReduce, Runtime::Rccl).unwrap())
    });
}

fn programs(c: &mut Criterion) {
    let make = |algorithm: Algorithm, ranks, chunks| {
        let schedule = algorithm.generate(AllReduce, ranks, chunks).unwrap();
        Lowering { runtime: None, ..Lowering::default() }.lower(&schedule).unwrap()
    };
    for (algorithm, chunks) in
        [(Algorithm::Ring, 1), (Algorithm::AllPairs, 1), (Algorithm::AllPairs, 64)]
    {
        c.bench_function(&format!("generate_verify_64_ranks/{algorithm}x{chunks}"), |b| {
            b.iter(|| verify::all_placements(&make(algorithm, 64, chunks)).unwrap());
        });
    }
    let mut xml = Vec::new();
    make(Algorithm::Ring, 80, 1).write_xml(Runtime::Rccl, &mut xml).unwrap();
    let xml = String::from_utf8(xml).unwrap();
    c.bench_function("read_verify_12720_steps", |b| {
        b.iter(|| verify::all_placements(&Program::from_xml(&xml).unwrap()).unwrap());
    });
    let (ring, inputs) = (make(Algorithm::Ring, 8, 1), vec![vec![1.0f32; 1 << 18]; 8]);
    let executor = Executor::new(&ring, Placement::InPlace).unwrap();
    c.bench_function("run_8_ranks_1MiB", |b| {
        b.iter(|| executor.run(&inputs, |a, b| a + b).unwrap())
    });
}

fn large_jobs(c: &mut Criterion) {
    let (torus, shape) =
        (network("torus:16x16", 256), Shape::new(ccl_topo::Collective::AllToAll, 256, 1).unwrap());
    c.bench_function("alltoall_synthesize_verify/256", |b| {
        b.iter(|| {
            verify::timeline(&synth::synthesize(&torus, shape, 1 << 20).unwrap().timeline, &torus)
                .unwrap()
        });
    });
    let devices = 8.try_into().unwrap();
    let schedule = Algorithm::HierarchicalHalving(devices).generate(AllReduce, 256, 1).unwrap();
    let lowering = ccl_topo::mscclpp::Lowering { host_ranks: Some(devices), ..Default::default() };
    c.bench_function("plan_lower_prove/32_hosts", |b| {
        b.iter(|| lowering.lower(&schedule).unwrap().prove().into_result().unwrap());
    });
    let ring = Algorithm::Ring.generate(AllReduce, 144, 1).unwrap();
    let ring = ccl_topo::mscclpp::Lowering::default().lower(&ring).unwrap();
    c.bench_function("plan_prove/ring_144", |b| b.iter(|| ring.prove().into_result().unwrap()));
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600));
    targets = neighbors, synthesis, dgx1, programs, large_jobs
}
criterion_main!(benches);
