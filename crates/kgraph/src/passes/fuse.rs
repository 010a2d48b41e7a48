//! Loop fusion.

use std::{cell::LazyCell, collections::BTreeSet};

use rustc_hash::FxHashSet;

use super::{
    Pass, PassError,
    copy::{replace, take},
    counted::{Counted, written},
};
use crate::{
    Access, KernelGraph, NodeOrder, Op, Order, Region, Schedule,
    expr::{Substitution, VarId},
    signature::BufferId,
};

/// Merges neighbouring counted loops that have the same bounds and step, if neither writes a
/// register or buffer that the other uses, and neither synchronises. The first keeps its tag.
#[derive(Clone, Copy, Debug)]
pub struct FuseLoops;

impl Pass for FuseLoops {
    fn name(&self) -> &str {
        "FuseLoops"
    }

    fn apply(&self, graph: &mut KernelGraph) -> Result<(), PassError> {
        // Fusing two loops can make neighbours of the loops inside them.
        loop {
            let schedule = graph.control.schedule()?;
            let pairs = fusable_pairs(graph, &schedule);
            if pairs.is_empty() {
                return Ok(());
            }
            let read = read_elsewhere(graph, &schedule, &pairs);
            pairs.into_iter().for_each(|pair| fuse(graph, &schedule, pair, &read));
        }
    }
}

/// Pairs that share no nodes.
fn fusable_pairs(graph: &mut KernelGraph, schedule: &Schedule) -> Vec<[Counted; 2]> {
    let (mut pairs, mut position) = (Vec::new(), 0);
    while let Some(&tag) = schedule.nodes().get(position) {
        let next = schedule.nodes().get(schedule.span(tag).end);
        if let Some(&next) = next.filter(|&&next| schedule.parent(next) == schedule.parent(tag))
            && let Some(first) = Counted::header(graph, schedule, tag)
            && let Some(second) = Counted::header(graph, schedule, next)
            && can_fuse(graph, schedule, [first, second])
        {
            pairs.push([first, second]);
            position = schedule.span(next).end;
        } else {
            position += 1;
        }
    }
    // The second body moves into the first loop, so all that it waits for must come before that.
    let order = LazyCell::new(|| Order::new(&graph.control, schedule));
    pairs.retain(|[first, second]| {
        let inherits = |from| {
            from == first.tag || order.compare(from, first.tag) != Some(NodeOrder::Undefined)
        };
        graph.control.incoming(second.tag).all(|(_, from)| inherits(from))
            && order.compare(first.tag, second.tag) == Some(NodeOrder::LeftFirst)
    });
    pairs
}

fn can_fuse(graph: &KernelGraph, schedule: &Schedule, pair: [Counted; 2]) -> bool {
    let [a, b] = pair.map(|counted| (counted.start, counted.end, counted.step));
    if a != b || !pair.iter().all(|counted| counted.is_steady(graph, schedule)) {
        return false;
    }
    let [Some(a), Some(b)] = pair.map(|counted| Effects::of(graph, schedule, &counted)) else {
        return false;
    };
    let mut restarts_alike = true;
    graph.exprs.for_each_var(pair[0].start, &mut FxHashSet::default(), |var| {
        restarts_alike &= var != pair[0].counter && !a.sets.contains(&var);
    });
    restarts_alike && !a.disturbs(&b, graph) && !b.disturbs(&a, graph)
}

/// What a loop does, apart from counting.
struct Effects {
    counter: VarId,
    sets: BTreeSet<VarId>,
    uses: BTreeSet<VarId>,
    buffers: FxHashSet<(BufferId, Access)>,
}

impl Effects {
    /// `None` if it synchronises or starts asynchronous work.
    fn of(graph: &KernelGraph, schedule: &Schedule, counted: &Counted) -> Option<Self> {
        let sets = written(graph, counted.body(schedule));
        let (mut uses, mut buffers, mut seen) =
            (sets.clone(), FxHashSet::default(), FxHashSet::default());
        for op in schedule.subtree(counted.tag).iter().map(|&tag| &graph.control[tag]) {
            if op.synchronises() || op.queue().is_some() {
                return None;
            }
            op.for_each_read(&graph.exprs, &mut seen, |var| _ = uses.insert(var));
            op.for_each_buffer(&graph.signature, |buffer, access| {
                _ = buffers.insert((buffer, access))
            });
        }
        uses.remove(&counted.counter);
        Some(Self { counter: counted.counter, sets, uses, buffers })
    }

    fn disturbs(&self, other: &Self, graph: &KernelGraph) -> bool {
        let mut writes = self.buffers.iter().filter(|(_, access)| *access != Access::Read);
        other.uses.contains(&self.counter)
            || !self.sets.is_disjoint(&other.uses)
            || writes
                .any(|&(a, _)| other.buffers.iter().any(|&(b, _)| graph.signature.overlap(a, b)))
    }
}

fn fuse(
    graph: &mut KernelGraph,
    schedule: &Schedule,
    [first, second]: [Counted; 2],
    read: &FxHashSet<VarId>,
) {
    let mut counter = Substitution::new([(second.counter, first.index)]);
    for &tag in second.body(schedule) {
        graph.control[tag].map_exprs(|id| counter.apply(&mut graph.exprs, id));
    }
    let bodies =
        [first, second].map(|each| take(&mut graph.control, schedule, each.tag, Region::Body));
    graph.control.link_region(first.tag, Region::Body, &bodies.concat());
    let read_outside = first.counter != second.counter && read.contains(&second.counter);
    let copy = Op::Assign { dest: second.counter, value: first.index };
    let copy = read_outside.then(|| graph.control.add(copy));
    replace(graph, second.tag, copy.as_slice());
}

/// The registers that some node reads other than as the counter of the second loop of its pair.
fn read_elsewhere(
    graph: &KernelGraph,
    schedule: &Schedule,
    pairs: &[[Counted; 2]],
) -> FxHashSet<VarId> {
    let (mut read, mut seen, mut from) = (FxHashSet::default(), FxHashSet::default(), 0);
    let spans = pairs.iter().map(|[_, second]| (schedule.span(second.tag), Some(second.counter)));
    let end = schedule.nodes().len();
    for (span, own) in spans.chain([(end..end, None)]) {
        for &tag in &schedule.nodes()[from..span.start] {
            graph.control[tag].for_each_read(&graph.exprs, &mut seen, |var| _ = read.insert(var));
        }
        let mut seen = FxHashSet::default();
        for &tag in &schedule.nodes()[span.clone()] {
            let note = |var| read.extend(Some(var).filter(|&var| Some(var) != own));
            graph.control[tag].for_each_read(&graph.exprs, &mut seen, note);
        }
        from = span.end;
    }
    read
}
