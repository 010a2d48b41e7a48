//! Graphs that are deep, endless or extreme end, and are not flagged for it.

use kgraph::{ControlEdge, ControlTag, Op, Region, Type, safety};

use super::{kernel, passes};

#[test]
fn no_depth_of_nesting_or_of_expression_overflows_the_stack() {
    let mut graph = kernel(64, 1, |b| {
        let address = (0..100_000).fold(b.lane(), |value, by| (value ^ by) + b.wave());
        (b.shared("row", 128, 4) + (address & 124)).store_if(b.thread().lt(1), &[address], 4);
    });
    let (condition, id) = (graph.exprs.int(Type::Bool, 1), graph.exprs.int(Type::I32, 0));
    let mut owner = graph.control.roots().next().unwrap();
    for op in std::iter::repeat_n(Op::Conditional { condition }, 100_000)
        .chain([Op::Barrier { id, waves: 2 }])
    {
        let inner = graph.control.add(op);
        graph.control.connect(owner, ControlEdge::Contains(Region::Body), inner);
        owner = inner;
    }
    graph.control.connect(ControlTag::new(2), ControlEdge::Sequence, ControlTag::new(3));
    passes(&graph);
}

#[test]
fn an_endless_loop_is_given_up_and_said_to_be() {
    let graph = kernel(64, 1, |b| b.while_loop(b.value(true), || b.barrier()));
    let exploration = safety::explore(&graph).unwrap();
    assert!(exploration.violations.is_empty() && !exploration.complete);
}

#[test]
fn a_spin_on_global_memory_is_no_deadlock() {
    passes(&kernel(64, 1, |b| {
        b.push(Op::AwaitLaunches);
        let (flags, seen) =
            (b.global("flag", kgraph::signature::Usage::Scratch, 4), b.var("seen", 0));
        b.while_loop(b.value(seen).differs(77), || b.set(seen, flags.load(Type::I32)));
        b.barrier();
    }));
}

#[test]
fn extreme_arguments_and_offsets_do_not_overflow() {
    let graph = kernel(64, 1, |b| {
        let wide = b.param("wide", Type::I64, i64::MIN..=i64::MAX);
        let (row, step) = (
            b.shared("row", 128, 4),
            b.param("step", Type::I32, i32::MIN.into()..=i32::MAX.into()),
        );
        b.when((wide * wide / wide).differs(i64::MIN), || b.barrier());
        (row + b.lane() * step * 4).store(0);
    });
    let status = graph.check();
    assert!(status.explanation.contains("Shared Bounds"), "{status}");
}
