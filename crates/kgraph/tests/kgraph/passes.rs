//! What passes do that needs no simulator. The workspace's tests run their results.

use kgraph::{
    ControlEdge, KernelGraph, Op, Region, Target, Type,
    passes::{CleanUp, FuseLoops, Pipeline, PlaceBarriers},
    picture::Picture,
};

use crate::text::assert_round_trip;

#[test]
fn a_tensor_store_gets_its_fence_and_overlapping_buffers_their_barrier() {
    let mut graph: KernelGraph = r#"kgraph 1
        target sm_90a
        kernel name="staged", threads=64
        buffer @y Global usage=Output, align=16
        buffer @tile Shared offset=0, bytes=256
        buffer @reused Shared offset=0, bytes=256
        tensor_map 0 (buffer=@y, element=f32, sizes=[64], strides=[], tile=[64], swizzle=None)
        #1 = wave * 128 + lane * 4
        1 root: Kernel
        2 in 1: Store to=@reused[252 - #1], values=[0.0], bytes=4, guard=true
        3: Store to=@tile[#1], values=[1.0], bytes=4, guard=true
        4: Conditional condition=elected & (wave == 0)
        5 in 4: TensorStore to=(map=0, origin=[0]), from=@tile[0]
        6: Commit TensorStore
        7: Wait queue=TensorStore, pending=0
        8 after 4: Store to=@tile[#1], values=[2.0], bytes=4, guard=true"#
        .parse()
        .unwrap();
    assert!(!graph.check().satisfied);
    Pipeline::new().then(PlaceBarriers).run(&mut graph).unwrap();
    let schedule = graph.control.schedule().unwrap();
    let letters = schedule.region(schedule.root(), Region::Body).iter().map(|&tag| {
        match graph.control[tag] {
            Op::Barrier { .. } => 'B',
            Op::Fence(_) => 'F',
            _ => '.',
        }
    });
    assert_eq!(String::from_iter(letters), ".B.FB.B.");
}

#[test]
fn no_depth_overflows_the_stack() {
    let mut graph = KernelGraph::new("deep", Target::SM_80);
    let condition = graph.exprs.int(Type::Bool, 1);
    let mut owner = graph.control.add(Op::Kernel);
    for op in std::iter::repeat_n(Op::Conditional { condition }, 20_000).chain([Op::WaveBarrier]) {
        let inner = graph.control.add(op);
        graph.control.connect(owner, ControlEdge::Contains(Region::Body), inner);
        owner = inner;
    }
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    let work = move || {
        let mut graph = assert_round_trip(&graph);
        assert!(Picture::folded(&graph, &[]).svg().contains("WaveBarrier"));
        Pipeline::new().then(FuseLoops).then(PlaceBarriers).then(CleanUp).run(&mut graph).unwrap();
        graph.control.nodes().count()
    };
    assert_eq!(small_stack.spawn(work).unwrap().join().unwrap(), 2);
}
