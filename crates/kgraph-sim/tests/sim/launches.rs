//! Arguments, memories, options, tensor maps and the launch before.

use kgraph::{
    DataType, Op, Type,
    expr::Scalar,
    op::{Swizzle, Tile},
    signature::{TensorMap, Usage},
};
use kgraph_sim::{FaultKind, Global, Options, simulate};

use crate::{
    kernel,
    kernels::{arrive, copy, wait},
    needs, output,
    phases::phase_barrier,
};

#[test]
fn a_launch_must_fit_its_graph() {
    let graph = kernel(2, 1, |b| {
        b.set_workgroups(b.param("workgroups", Type::I32, 0..=8));
        b.global("flags", Usage::ZeroedScratch, 4);
    });
    let launch = |arguments: &[Scalar], globals: &mut [Global<'_>], clusters, resident| {
        let options = Options { clusters, resident, ..Options::default() };
        let outcome = simulate(&graph, arguments, globals, &options);
        outcome.map(|report| report.workgroups_run).map_err(|fault| fault.kind)
    };
    let (four, refused) = ([Scalar::I32(4)], Err(FaultKind::Launch));
    let zeroed = &mut [Global::Writable(&mut [0; 4])];
    assert_eq!(launch(&four, zeroed, None, 1), Ok(4));
    assert_eq!(launch(&[Scalar::I32(0)], zeroed, None, 1), Ok(0));
    for argument in [Scalar::I32(3), Scalar::I32(10), Scalar::I64(4)] {
        assert_eq!(launch(&[argument], zeroed, None, 1), refused);
    }
    assert_eq!(launch(&[], zeroed, None, 1), refused);
    assert_eq!(launch(&four, &mut [], None, 1), refused);
    assert_eq!(launch(&four, &mut [Global::ReadOnly(&[0; 4])], None, 1), refused);
    assert_eq!(launch(&four, &mut [Global::Writable(&mut [1; 4])], None, 1), refused);
    assert_eq!(launch(&four, zeroed, Some(vec![2]), 1), refused);
    assert_eq!(launch(&four, zeroed, Some(vec![1, 1]), 1), refused);
    assert_eq!(launch(&four, zeroed, None, 0), refused);
}

#[test]
fn a_sample_reports_what_its_clusters_wrote() {
    let (from, mut to) = (vec![1; 1000], vec![0; 1000]);
    let options = Options { clusters: Some(vec![3, 0]), ..Options::default() };
    let globals = &mut [Global::ReadOnly(&from), Global::Writable(&mut to)];
    let report = simulate(&copy(1000, 1), &[], globals, &options).unwrap();
    assert_eq!((report.workgroups_run, report.workgroups), (2, 4));
    assert_eq!(report.written[1].ranges().collect::<Vec<_>>(), [0..256, 768..1000]);
}

#[test]
fn a_kernel_that_starts_early_awaits_before_each_global_access() {
    needs(&[FaultKind::EarlyAccess], 1, 2, |b, right| {
        b.when(b.thread().equals(0), || _ = b.push(Op::AwaitLaunches));
        b.when(b.value(right), || b.barrier());
        b.global("in", Usage::Input, 4).load(Type::I32);
    });
}

#[test]
fn a_tile_of_three_dimensions_is_filled_with_zeros_outside_its_tensor() {
    let graph = kernel(1, 1, |b| {
        let (out, input) = (output(b), b.global("in", Usage::Input, 16));
        let [rows, stride] = ["rows", "stride"].map(|name| b.param(name, Type::I32, 0..=99));
        let map = TensorMap {
            buffer: input.buffer(),
            element: DataType::I32,
            sizes: vec![b.value(3).id(), rows.id(), b.value(2).id()],
            strides: vec![stride.id(), b.value(48).id()],
            tile: vec![8, 2, 2],
            swizzle: Swizzle::None,
            evict_first: None,
        };
        let map = b.edit(|graph| graph.signature.tensor_maps.push(map));
        let (data, barrier) = (b.shared("tile", 128, 128), phase_barrier(b, 1));
        b.when(b.elected(), || {
            let from = Tile { map, origin: [-4, 1, 0].map(|at| b.value(at).id()).into() };
            b.push(Op::TensorLoad {
                to: data.address(),
                from,
                barrier: barrier.address(),
                multicast: None,
            });
            b.push(arrive(barrier, Some(b.value(128))));
        });
        b.push(wait(barrier, b.value(0)));
        (out + b.lane()).store_if(true, &[(data + b.lane() * 4).load(Type::I32)], 1);
    });
    let input: Vec<_> = (0..24i32).flat_map(i32::to_le_bytes).collect();
    let launch = |arguments: [i32; 2]| {
        let mut out = [9; 32];
        let globals = &mut [Global::Writable(&mut out), Global::ReadOnly(&input)];
        let outcome = simulate(&graph, &arguments.map(Scalar::I32), globals, &Options::default());
        outcome.map(|_| out.to_vec()).map_err(|fault| fault.kind)
    };
    let lines = [[0, 0, 0, 0, 4, 5, 6, 0], [0; 8], [0, 0, 0, 0, 16, 17, 18, 0], [0; 8]];
    assert_eq!(launch([2, 16]), Ok(lines.concat()));
    assert_eq!(launch([0, 16]), Err(FaultKind::TensorMap));
    assert_eq!(launch([2, 24]), Err(FaultKind::TensorMap));
}
