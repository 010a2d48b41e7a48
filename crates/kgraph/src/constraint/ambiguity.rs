//! Nodes that are free to interleave, although their order matters.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Violation;
use crate::{
    Access, ControlEdge, ControlTag, Id, KernelGraph, NodeOrder, Op, Order, Region, Schedule,
    expr::VarId, signature::BufferId,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource {
    Register(VarId),
    Buffer(BufferId),
    /// Each access reads this, and each barrier, wait or fence writes it.
    Synchronisation,
}

/// The last writer of a resource, and its readers since.
#[derive(Default)]
struct Users {
    writer: Option<ControlTag>,
    readers: Vec<ControlTag>,
}

/// Unordered pairs of which one writes a register or buffer that the other uses, or synchronises
/// while the other accesses memory. Without them, every schedule of the graph means the same.
pub(super) fn ambiguous_nodes(graph: &KernelGraph, schedule: &Schedule) -> Vec<Violation> {
    if is_total(graph, schedule) {
        return Vec::new();
    }
    let order = Order::new(&graph.control, schedule);
    let mut users: FxHashMap<Resource, Users> = FxHashMap::default();
    let (mut violations, mut uses) = (Vec::new(), Vec::new());
    for &tag in schedule.nodes() {
        let mut reported = false;
        list_uses(graph, &graph.control[tag], &mut uses);
        for (resource, writes) in uses.drain(..) {
            let Users { writer, readers } = users.entry(resource).or_default();
            let mut earlier = writer.iter().chain(if writes { &readers[..] } else { &[] });
            let unordered = |&&other: &&_| order.compare(other, tag) == Some(NodeOrder::Undefined);
            if !reported && let Some(&other) = earlier.find(unordered) {
                reported = true;
                violations.push(Violation::new(
                    "Ambiguous Order",
                    [other, tag],
                    cause(graph, resource),
                ));
            }
            if writes {
                *writer = Some(tag);
                readers.clear();
            } else {
                readers.push(tag);
            }
        }
    }
    violations
}

/// Whether each region is one chain, as a builder makes them.
fn is_total(graph: &KernelGraph, schedule: &Schedule) -> bool {
    let regions =
        schedule.nodes().iter().flat_map(|&tag| Region::ALL.map(|r| schedule.region(tag, r)));
    regions.flat_map(<[_]>::array_windows).all(|&[first, second]| {
        graph.control.incoming(second).any(|edge| edge == (ControlEdge::Sequence, first))
    })
}

/// Lists each resource of `op`, and whether it writes it.
fn list_uses(graph: &KernelGraph, op: &Op, uses: &mut Vec<(Resource, bool)>) {
    let mut seen = FxHashSet::default();
    op.for_each_read(&graph.exprs, &mut seen, |var| uses.push((Resource::Register(var), false)));
    uses.extend(
        op.written().iter().flat_map(|vars| vars.iter()).map(|var| (Resource::Register(var), true)),
    );
    op.for_each_buffer(&graph.signature, |buffer, access| {
        uses.extend([
            (Resource::Buffer(buffer), access != Access::Read),
            (Resource::Synchronisation, false),
        ]);
    });
    if op.synchronises() {
        uses.push((Resource::Synchronisation, true));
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
