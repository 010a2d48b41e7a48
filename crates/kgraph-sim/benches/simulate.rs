//! How fast the simulator runs a pipelined product, a product of fragments and a plain copy.
#![allow(missing_docs, reason = "criterion's macros define undocumented items")]

#[path = "../tests/sim/kernels.rs"]
mod kernels;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use kernels::{Pipeline, copy, encode, numbers, portable};
use kgraph::{DataType, KernelGraph};
use kgraph_sim::{Global, Options, simulate};

/// `elements` are multiply-adds, or pieces copied.
fn time(c: &mut Criterion, name: &str, graph: &KernelGraph, inputs: &[Vec<u8>], elements: u64) {
    let mut output = vec![0; 16 << 20];
    let mut globals: Vec<_> = inputs.iter().map(|input| Global::ReadOnly(input)).collect();
    globals.push(Global::Writable(&mut output));
    let mut group = c.benchmark_group("simulate");
    group.sample_size(10).throughput(Throughput::Elements(elements));
    group.bench_function(name, |bencher| {
        bencher.iter(|| simulate(graph, &[], &mut globals, &Options::default()).unwrap());
    });
}

fn operands(element: DataType, count: u32) -> [Vec<u8>; 2] {
    [1, 2].map(|seed| encode(element, &numbers(count, seed)))
}

fn products(c: &mut Criterion) {
    let large = Pipeline { m: 256, n: 256, k: 14336, stages: 4, ..Pipeline::default() };
    for (name, problem) in [
        ("pipeline_bf16", large),
        ("pipeline_bf16_transposed", Pipeline { transposed: true, ..large }),
        ("pipeline_f16", Pipeline { element: DataType::F16, ..large }),
        ("pipeline_e4m3", Pipeline { element: DataType::E4m3, ..large }),
        ("pipeline_small", Pipeline::default()),
    ] {
        let Pipeline { element, n, k, .. } = problem;
        time(c, name, &problem.graph(), &operands(element, 256 * k), u64::from(256 * n * k));
    }
    let (element, k) = (DataType::Bf16, 14336);
    time(c, "fragments", &portable(element, k), &operands(element, 64 * k), u64::from(64 * 64 * k));
}

fn copies(c: &mut Criterion) {
    for bytes in [2, 16] {
        let input = [vec![1; (bytes as usize) << 20]];
        time(c, &format!("copy_{bytes}_bytes"), &copy(1 << 20, bytes), &input, 1 << 20);
    }
}

criterion_group!(benches, products, copies);
criterion_main!(benches);
