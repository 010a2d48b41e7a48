//! Nodes that are free to interleave, although their order matters.

use std::{cell::LazyCell, collections::BTreeMap};

use rustc_hash::FxHashSet;

use crate::{
    Access, ControlEdge, Id, KernelGraph, NodeOrder, Op, Order, Region, Schedule,
    expr::{VarId, Vars},
    signature::BufferId,
    violation::Violation,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Register(VarId),
    Buffer(BufferId),
    /// Each access reads this, and each barrier, wait or fence writes it.
    Synchronisation,
}

/// Sorts by resource, and then in program order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    resource: Resource,
    position: u32,
    writes: bool,
}

/// Unordered pairs of which one writes a register or buffer that the other uses, or synchronises
/// while the other accesses memory. Without them, every schedule of the graph means the same.
pub(super) fn ambiguous_nodes(graph: &KernelGraph, schedule: &Schedule) -> Vec<Violation> {
    if is_total(graph, schedule) {
        return Vec::new();
    }
    let mut uses = Vec::new();
    for (tag, op) in graph.control.nodes() {
        let position = schedule.span(tag).start as u32;
        for_each_use(graph, op, |resource, writes| uses.push(Use { resource, position, writes }));
    }
    uses.sort_unstable();
    let order = LazyCell::new(|| Order::new(&graph.control, schedule));
    let node = |used: &Use| schedule.nodes()[used.position as usize];
    let mut clashes = BTreeMap::new();
    for uses in uses.chunk_by(|a, b| a.resource == b.resource) {
        // The order is transitive, so it is enough to look back as far as the last write.
        let mut last_write = None;
        for (index, used) in uses.iter().enumerate() {
            let earlier = match last_write {
                _ if used.writes => &uses[last_write.replace(index).unwrap_or(0)..index],
                Some(write) => &uses[write..=write],
                None => &[],
            };
            let unordered =
                |&other: &_| order.compare(other, node(used)) == Some(NodeOrder::Undefined);
            if let Some(other) = earlier.iter().map(node).find(unordered) {
                clashes.entry(node(used)).or_insert((other, used.resource));
            }
        }
    }
    let violation = |(tag, (other, resource))| {
        Violation::new("Ambiguous Order", [other, tag], cause(graph, resource))
    };
    clashes.into_iter().map(violation).collect()
}

/// Whether each region is one chain, as a builder makes them.
fn is_total(graph: &KernelGraph, schedule: &Schedule) -> bool {
    let regions =
        schedule.nodes().iter().flat_map(|&tag| Region::ALL.map(|r| schedule.region(tag, r)));
    regions.flat_map(<[_]>::array_windows).all(|&[first, second]| {
        graph.control.incoming(second).any(|edge| edge == (ControlEdge::Sequence, first))
    })
}

/// Visits each resource of `op`, with whether it writes it.
fn for_each_use(graph: &KernelGraph, op: &Op, mut visit: impl FnMut(Resource, bool)) {
    op.for_each_read(&graph.exprs, &mut FxHashSet::default(), |var| {
        visit(Resource::Register(var), false)
    });
    op.written()
        .into_iter()
        .flat_map(Vars::iter)
        .for_each(|var| visit(Resource::Register(var), true));
    op.for_each_buffer(&graph.signature, |buffer, access| {
        visit(Resource::Buffer(buffer), access != Access::Read);
        visit(Resource::Synchronisation, false);
    });
    if op.synchronises() {
        visit(Resource::Synchronisation, true);
    }
}

fn cause(graph: &KernelGraph, resource: Resource) -> String {
    let what = match resource {
        Resource::Register(var) => {
            format!("one sets register {} ({:?})", var.index(), graph.vars[var].name)
        }
        Resource::Buffer(buffer) => {
            format!("one writes {:?}", graph.signature.buffers[buffer].name)
        }
        Resource::Synchronisation => "one synchronises memory".into(),
    };
    format!("no edge orders these nodes, but {what}, which the other uses")
}
