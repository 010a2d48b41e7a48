//! Graphs that are deep, endless or extreme get their verdict quickly.

use kgraph::{ControlEdge, ControlTag, Op, Region, Type};

use super::{is_undecided, kernel, passes};

#[test]
fn no_depth_of_nesting_or_of_expression_overflows_the_stack() {
    let mut graph = kernel(64, 1, |b| {
        let address = (0..100_000).fold(b.lane(), |value, by| (value ^ by) + b.wave());
        (b.shared("row", 128, 4) + (address & 124)).store_if(b.thread().lt(1), &[address], 4);
    });
    let (condition, id) = (graph.exprs.int(Type::Bool, 1), graph.exprs.int(Type::I32, 0));
    let mut owner = graph.control.schedule().unwrap().root();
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
fn an_endless_loop_does_not_pass() {
    is_undecided(&kernel(64, 1, |b| b.while_loop(b.value(true), || b.barrier())), "never get past");
}

#[test]
fn a_spent_budget_does_not_pass() {
    let graph = kernel(64, 1, |b| {
        // Inside a loop, each path is told apart.
        b.for_range(0, b.param("trips", Type::I32, 0..=1000), 1, |_| branches(b));
    });
    is_undecided(&graph, "more states");
}

#[test]
fn a_long_row_of_branches_passes() {
    passes(&kernel(64, 1, branches));
}

fn branches(b: &kgraph::Builder) {
    for flag in 0..40 {
        b.when(b.param(&format!("flag{flag}"), Type::I32, 0..=1).equals(1), || b.barrier());
    }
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
        b.role(0..1, None, || (row + b.lane() * step * 4).store(0));
    });
    let status = graph.check();
    assert!(status.explanation.contains("Shared Bounds"), "{status}");
}
