//! Why a mutant that neither the checks nor the simulator found is a right kernel too.

use kgraph::{
    KernelGraph, Op,
    op::{Fence, Queue},
};

use crate::mutation::{Kind, Mutant};

/// `None` for a survivor that is not known to be harmless. `graph` is the unmutated one.
pub(crate) fn reason(graph: &KernelGraph, mutant: &Mutant) -> Option<&'static str> {
    let (control, schedule) = (&graph.control, graph.control.schedule().ok()?);
    let tag = mutant.nodes[0];
    let inside = || schedule.subtree(tag)[1..].iter().map(|&tag| &control[tag]);
    let around = || std::iter::successors(Some(tag), |&tag| Some(schedule.parent(tag)?.0));
    let is_producer =
        around().any(|tag| matches!(&control[tag], Op::Scope(label) if label == "producer"));
    let is_in_loop =
        around().any(|tag| matches!(control[tag], Op::ForLoop { .. } | Op::DoWhile { .. }));
    let is_sole_await = control.nodes().filter(|(_, op)| **op == Op::AwaitLaunches).count() == 1;
    let is_copy =
        !control.nodes().any(|(_, op)| matches!(op, Op::Matrix { .. } | Op::MatrixAsync { .. }));
    Some(match (mutant.kind, &control[tag]) {
        (_, Op::WaveBarrier) if is_producer => "it only keeps the producer's idle lanes in step",
        (_, Op::WaveBarrier | Op::Barrier { .. }) => "other barriers order the same accesses",
        (_, Op::PhaseArrive { .. }) if !is_in_loop => "it frees a stage that is not filled again",
        (_, Op::ClusterWait) if !is_in_loop => "the wave has nothing left to do but end",
        (_, Op::Fence(Fence::PhaseInit)) if graph.signature.cluster == 1 => {
            "no other workgroup uses the barriers"
        }
        (_, Op::AwaitLaunches) if is_sole_await => "without it the kernel does not start early",
        (_, Op::AwaitLaunches) if !is_producer => "the producer's wait reaches it through the ring",
        (_, Op::Commit(Queue::TensorStore)) => {
            "a later commit closes the group before any wait needs it"
        }
        (_, Op::Wait { queue: Queue::Copy, pending: 0 }) => "only empty groups are left",
        (Kind::WidenBound, Op::ForLoop { .. } | Op::Conditional { .. })
            if inside().any(|op| matches!(op, Op::PrefetchTile(_)))
                && !inside().any(|op| matches!(op, Op::TensorLoad { .. })) =>
        {
            "another tile is asked of the cache"
        }
        (Kind::WidenBound, _) if inside().any(|op| matches!(op, Op::CopyAsync { .. })) => {
            "one more step is copied, which is zeros or is not used"
        }
        (Kind::WidenBound, Op::Conditional { .. }) if is_copy => {
            "the grid or an inner bound stops the same threads, or they only prefetch"
        }
        (Kind::WidenBound, Op::ForLoop { .. }) if is_copy => {
            "at worst a vector is copied twice, with the same bytes"
        }
        (Kind::WidenBound, Op::Load { .. }) => {
            "the extra bytes are inside the buffer, and are not used"
        }
        _ => return None,
    })
}
