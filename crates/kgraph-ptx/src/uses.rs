//! What, anywhere in a kernel, changes how other parts of it are printed.

use kgraph::{
    KernelGraph, Op,
    signature::{BufferId, Memory, Usage},
};

pub(crate) struct Uses {
    pub(crate) roles: bool,
    pub(crate) farthest_load: Option<Reach>,
    /// Stores to another workgroup's shared memory.
    pub(crate) remote_stores: bool,
    /// `mma.sync` on 8-bit floats, or `wgmma` on integers of mixed sign.
    pub(crate) needs_ptx_8_4: bool,
}

impl Uses {
    pub(crate) fn of(graph: &KernelGraph) -> Self {
        let any = |holds: &dyn Fn(&Op) -> bool| graph.control.nodes().any(|(_, op)| holds(op));
        Self {
            roles: any(&|op| matches!(op, Op::Role { .. })),
            farthest_load: graph.control.nodes().filter_map(|(_, op)| Reach::of(graph, op)).max(),
            remote_stores: any(&|op| match op {
                Op::Store { to, .. } => to.rank.is_some(),
                // The wider fence is slow, and partial sums need none.
                Op::StoreAsync { to, .. } => any(&|op| is_proxied_access(op, to.buffer)),
                _ => false,
            }),
            needs_ptx_8_4: any(&|op| match *op {
                Op::Matrix { a, b, .. } if op.is_async_product() => {
                    a.element().is_integer() && a.element() != b.element()
                }
                Op::Matrix { a, .. } => a.element().is_float8(),
                _ => false,
            }),
        }
    }
}

fn is_proxied_access(op: &Op, buffer: BufferId) -> bool {
    let mut reaches = false;
    op.for_each_address(|at, _| reaches |= at.buffer == buffer);
    reaches && matches!(op, Op::Matrix { .. } | Op::TensorLoad { .. } | Op::TensorStore { .. })
}

/// What an ordinary load reads, by how many kinds of release need a fence for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// The workgroup's own shared memory.
    Own,
    /// A `Scratch` buffer, whose reads a phase passes to peers only at cluster scope.
    Scratch,
    /// A peer's shared memory, or any other global buffer that may be written.
    Far,
}

impl Reach {
    /// `None` but for a load that a later write could overtake. Nothing overtakes one that acquires.
    pub(crate) fn of(graph: &KernelGraph, op: &Op) -> Option<Self> {
        let (Op::Load { from, acquire: false, .. } | Op::LoadMatrix { from, .. }) = op else {
            return None;
        };
        match graph.signature.buffers[from.buffer].memory {
            Memory::Global { usage: Usage::Input, .. } => None,
            Memory::Global { usage: Usage::Scratch, .. } => Some(Self::Scratch),
            Memory::Shared { .. } if from.rank.is_none() => Some(Self::Own),
            Memory::Global { .. } | Memory::Shared { .. } => Some(Self::Far),
        }
    }
}
