//! Each pass against the same kernel without it, or against the host.

use kgraph::{
    Builder, ConstraintStatus, ControlTag, KernelGraph, Op, Place, Region, Target, Type, Value,
    Violation,
    op::Queue,
    passes::{
        CleanUp, FuseLoops, Pass, PassError, Pipeline, PlaceBarriers, SoftwarePipeline, Unroll,
    },
    signature::Usage,
};

use crate::run;

const THREADS: i32 = 64;

fn input() -> Vec<u32> {
    (0..8192u32).map(|index| index.wrapping_mul(2_654_435_761) >> 8).collect()
}

fn buffers(b: &Builder) -> (Place<'_>, Place<'_>) {
    (b.global("x", Usage::Input, 16), b.global("y", Usage::Output, 4) + b.thread() * 4)
}

fn count(graph: &KernelGraph, owner: ControlTag, wanted: fn(&Op) -> bool) -> usize {
    let schedule = graph.control.schedule().unwrap();
    schedule
        .region(owner, Region::Body)
        .iter()
        .flat_map(|&tag| schedule.subtree(tag))
        .filter(|&&tag| wanted(&graph.control[tag]))
        .count()
}

fn is_barrier(op: &Op) -> bool {
    matches!(op, Op::Barrier { .. })
}

fn is_loop(op: &Op) -> bool {
    matches!(op, Op::ForLoop { .. })
}

const ROOT: ControlTag = ControlTag::new(1);

/// In each of two rounds, hashes the opposite thread's word of tiles `first`, `first + 2` and so on
/// below `end`. One buffer is addressed by the counter, the other by a pointer that the loop moves.
fn naive_tiles(stages: u32) -> (KernelGraph, ControlTag) {
    let b = Builder::new("tiles", Target::SM_80, THREADS as u32);
    let (x, y) = buffers(&b);
    let [first, end] = ["first", "end"].map(|name| b.param(name, Type::I32, 0..=32));
    let [left, right] = ["left", "right"].map(|name| b.shared(name, 1024 * stages, 16));
    let (hash, own, mut tiles) = (b.var("hash", 0), b.thread() * 16, None);
    let copy = |to: Place<'_>, from: Place<'_>| {
        let source_bytes = b.value(16).id();
        b.push(Op::CopyAsync { to: to.address(), from: from.address(), source_bytes });
    };
    b.for_range(0, 2, 1, |round| {
        let pointer = b.var("pointer", round * 1024);
        tiles = Some(b.for_range(first, end, 2, |tile| {
            let start = b.keep("start", tile * 1024);
            copy(left + own, x + start + own);
            b.scope("by pointer", || {
                copy(right + own, x + pointer + own);
                b.set(pointer, b.value(pointer) + 1024);
            });
            let [p, q] = [left, right].map(|tile| (tile + (b.value(1008) - own)).load(Type::I32));
            b.set(hash, b.value(hash) * 31 + (p ^ q) + start + pointer);
        }));
    });
    y.store(hash);
    (b.finish(), tiles.unwrap())
}

fn hashes(x: &[u32], first: i32, end: i32) -> Vec<u32> {
    let hash = |thread: u32| {
        let word = |tile: u32| x[(tile * 256 + 252 - thread * 4) as usize];
        let trips = (0..2).flat_map(|round| (first as u32..end as u32).step_by(2).zip(round..));
        trips.fold(0u32, |hash, (tile, at)| {
            hash.wrapping_mul(31).wrapping_add((word(tile) ^ word(at)) + (tile + at + 1) * 1024)
        })
    };
    (0..THREADS as u32).map(hash).collect()
}

#[test]
fn a_pipelined_loop_has_one_barrier_and_takes_any_number_of_trips() {
    let x = input();
    for (stages, unroll) in [(1, 1), (2, 1), (3, 1), (3, 3), (5, 2)] {
        let (mut graph, for_loop) = naive_tiles(stages);
        Pipeline::new()
            .then(SoftwarePipeline { for_loop, stages })
            .then(PlaceBarriers)
            .then(Unroll::by(for_loop, unroll))
            .then(CleanUp)
            .run(&mut graph)
            .unwrap_or_else(|error| panic!("{error}\n{graph}"));
        let per_trip = if stages == 1 { 2 } else { 1 };
        assert_eq!(count(&graph, for_loop, is_barrier), per_trip * unroll as usize, "{graph}");
        for (first, end) in [(0, 0), (5, 3), (1, 2), (0, 4), (1, 7), (0, 8), (3, 32)] {
            assert_eq!(run(&graph, &[first, end], &x, 64), hashes(&x, first, end), "{graph}");
        }
    }
}

#[test]
fn a_pipeline_without_barriers_is_refused_by_name() {
    let (mut graph, for_loop) = naive_tiles(3);
    let pipeline = Pipeline::new().then(SoftwarePipeline { for_loop, stages: 3 });
    let error = pipeline.run(&mut graph).unwrap_err().to_string();
    assert!(error.starts_with("after pass SoftwarePipeline: "), "{error}");
}

#[test]
fn unsuitable_loops_are_refused() {
    let (graph, for_loop) = naive_tiles(2);
    let refusal = |pass: &dyn Pass, edit: &dyn Fn(&mut KernelGraph)| {
        let mut graph = graph.clone();
        edit(&mut graph);
        pass.apply(&mut graph).unwrap_err().to_string()
    };
    let body = graph.control.schedule().unwrap().region(for_loop, Region::Body).to_vec();
    let two = SoftwarePipeline { for_loop, stages: 2 };
    let commit =
        |graph: &mut KernelGraph| _ = graph.control.insert_after(body[1], Op::Commit(Queue::Copy));
    let read_first = |graph: &mut KernelGraph| {
        graph.control.unlink(body[3]);
        graph.control.link_before(body[0], body[3]);
    };
    let read_after = |graph: &mut KernelGraph| {
        graph.control.insert_after(for_loop, graph.control[body[3]].clone());
    };
    for (found, expected) in [
        (refusal(&two, &read_after), "after the loop"),
        (refusal(&SoftwarePipeline { stages: 3, ..two }, &|_| ()), "not sized for 3 stages"),
        (refusal(&SoftwarePipeline { stages: 0, ..two }, &|_| ()), "cannot have 0 stages"),
        (refusal(&two, &commit), "already commits"),
        (refusal(&two, &read_first), "before it is read"),
        (refusal(&Unroll::fully(for_loop), &|_| ()), "no literal number of trips"),
        (refusal(&Unroll::by(for_loop, u32::MAX), &|_| ()), "cannot be unrolled"),
        (refusal(&Unroll::by(ROOT, 2), &|_| ()), "node 1 is no loop"),
    ] {
        assert!(found.contains(expected), "{found}");
    }
}

/// Neighbouring loops over two registers, each with a loop inside; `link` feeds the later ones.
fn neighbours(link: impl for<'b> Fn(Value<'b>) -> Value<'b>) -> KernelGraph {
    let b = Builder::new("neighbours", Target::SM_80, THREADS as u32);
    let (x, y) = buffers(&b);
    let n = b.param("n", Type::I32, 0..=9);
    let sums = [1, 2, 3].map(|start| b.var("sum", start));
    for (index, &sum) in sums.iter().enumerate() {
        let extra = if index == 0 { b.value(0) } else { link(b.value(sums[0])) };
        b.for_each(n, |i| {
            b.for_each(3, |j| {
                let word = (x + (i * 3 + j + b.thread()) * 4).load(Type::I32);
                b.set(sum, b.value(sum) * 7 + word + extra);
            });
        });
    }
    y.store(b.value(sums[0]) ^ sums[1] ^ sums[2]);
    b.finish()
}

#[test]
#[expect(clippy::erasing_op, reason = "it builds an expression")]
fn only_independent_loops_are_fused() {
    for (graph, loops) in [(neighbours(|first| first * 0), 2), (neighbours(|first| first), 4)] {
        let mut fused = graph.clone();
        Pipeline::new().then(FuseLoops).run(&mut fused).unwrap();
        assert_eq!(count(&fused, ROOT, is_loop), loops);
        assert_eq!(run(&fused, &[5], &input(), 64), run(&graph, &[5], &input(), 64));
    }
}

#[test]
fn clean_up_leaves_only_what_has_an_effect() {
    let b = Builder::new("idle", Target::SM_80, THREADS as u32);
    let (x, y) = buffers(&b);
    let (kept, unused) = (b.var("kept", 5), b.var("unused", 0));
    b.for_range(0, 9, 1, |i| b.set(unused, (x + i * 4).load(Type::I32) + unused));
    b.for_range(7, 7, 1, |_| y.store(0));
    b.for_range(2, 3, 1, |i| b.set(kept, i * kept));
    let rows = b.for_each(2, |i| b.when(i.equals(1), || y.store(kept)));
    b.scope("empty", || b.push(Op::Nop));
    let mut graph = b.finish();
    Pipeline::new().then(Unroll::fully(rows)).then(CleanUp).run(&mut graph).unwrap();
    assert_eq!(run(&graph, &[], &input(), 64), [10; 64]);
    assert_eq!(count(&graph, ROOT, |op| !matches!(op, Op::Assign { .. })), 2, "{graph}");
    assert_eq!(count(&graph, ROOT, |_| true), 6, "{graph}");
}

#[test]
fn barriers_go_outside_loops_and_divergence_and_are_not_doubled() {
    let b = Builder::new("broadcast", Target::SM_80, THREADS as u32);
    let (x, y) = buffers(&b);
    let (table, sum) = (b.shared("table", 256, 4), b.var("sum", 0));
    (table + b.thread() * 4).store((x + b.thread() * 4).load(Type::I32));
    let reads = b.for_each(64, |i| {
        b.when(b.lane().lt(i), || b.set(sum, (table + i * 4).load(Type::I32) + sum));
    });
    y.store(sum);
    let mut graph = b.finish();
    Pipeline::new().then(PlaceBarriers).then(PlaceBarriers).run(&mut graph).unwrap();
    assert_eq!([ROOT, reads].map(|owner| count(&graph, owner, is_barrier)), [1, 0]);
    assert_eq!(run(&graph, &[], &input(), 64)[3], input()[4..64].iter().sum::<u32>());
}

struct AddNop;
struct RemoveNops;

fn no_nops(graph: &KernelGraph) -> ConstraintStatus {
    let nops = graph.control.nodes().filter(|(_, op)| **op == Op::Nop);
    nops.map(|(tag, _)| Violation::new("No Nops", [tag], "it is idle")).collect()
}

impl Pass for AddNop {
    fn name(&self) -> &str {
        "AddNop"
    }
    fn apply(&self, graph: &mut KernelGraph) -> Result<(), PassError> {
        graph.control.insert_before(ControlTag::new(2), Op::Nop);
        Ok(())
    }
    fn preconditions(&self) -> Vec<&kgraph::Constraint<'_>> {
        vec![&no_nops]
    }
}

impl Pass for RemoveNops {
    fn name(&self) -> &str {
        "RemoveNops"
    }
    fn apply(&self, graph: &mut KernelGraph) -> Result<(), PassError> {
        no_nops(graph).violations.iter().for_each(|nop| graph.remove(nop.nodes[0]));
        Ok(())
    }
    fn postconditions(&self) -> Vec<&kgraph::Constraint<'_>> {
        vec![&no_nops]
    }
}

#[test]
fn users_passes_and_constraints_take_part() {
    let outcome = |pipeline: Pipeline<'_>| {
        let b = Builder::new("one", Target::SM_80, 32);
        b.barrier();
        pipeline.run(&mut b.finish()).map_err(|error| error.to_string())
    };
    let failure =
        |place: &str, node| Err(format!("{place} AddNop: No Nops: it is idle (node {node})"));
    let added = || Pipeline::new().then(AddNop);
    assert_eq!(outcome(added().then(RemoveNops)), Ok(()));
    assert_eq!(outcome(added().then(AddNop)), failure("before pass", 3));
    assert_eq!(outcome(added().then(RemoveNops).then(AddNop)), failure("after pass", 4));
    assert_eq!(outcome(added().then(RemoveNops).require(no_nops)), failure("after pass", 3));
}
