//! What each node depends on through registers and control flow, whatever the order of the nodes.

use petgraph::{
    graph::{DiGraph, NodeIndex},
    visit::{Dfs, IntoNeighbors, NodeFiltered, Reversed, Visitable},
};

use crate::{
    ControlTag, ExprId, Id, IdVec, KernelGraph, Op, Schedule,
    expr::{Expr, Hardware, Time, VarId, Vars},
};

/// A graph over control nodes, registers and expressions, with an edge to each from its users.
pub(super) struct Dependencies<'g> {
    kernel: &'g KernelGraph,
    graph: DiGraph<(), ()>,
}

impl<'g> Dependencies<'g> {
    pub(super) fn new(kernel: &'g KernelGraph, schedule: &Schedule) -> Self {
        let KernelGraph { control, vars, exprs, .. } = kernel;
        let count = control.tag_count() + vars.len() + exprs.ids().len();
        let mut graph = DiGraph::with_capacity(count, 3 * count);
        (0..count).for_each(|_| _ = graph.add_node(()));
        let mut depends = |user, used| _ = graph.add_edge(user, used, ());
        for id in exprs.ids().filter(|&id| exprs.time(id) > Time::Launch) {
            match exprs[id] {
                Expr::Var(read) if read.index() < vars.len() => {
                    depends(expr(kernel, id), var(kernel, read))
                }
                other => {
                    other.operands().for_each(|used| depends(expr(kernel, id), expr(kernel, used)))
                }
            }
        }
        for (tag, op) in control.nodes() {
            op.for_each_expr(|id| depends(node(tag), expr(kernel, id)));
            op.fragments()
                .flat_map(Vars::iter)
                .for_each(|read| depends(node(tag), var(kernel, read)));
            op.written()
                .into_iter()
                .flat_map(Vars::iter)
                .for_each(|set| depends(var(kernel, set), node(tag)));
            schedule.parent(tag).into_iter().for_each(|(owner, _)| depends(node(tag), node(owner)));
        }
        Self { kernel, graph }
    }

    /// Which nodes `roots` need, themselves included, by way of nodes that are `within` reach.
    pub(super) fn needed(
        &self,
        roots: impl Iterator<Item = ControlTag>,
        within: impl Fn(ControlTag) -> bool,
    ) -> IdVec<ControlTag, bool> {
        let tags = self.kernel.control.tag_count();
        let allowed = |at: NodeIndex| at.index() >= tags || within(Id::from_index(at.index()));
        self.reached(&NodeFiltered(&self.graph, allowed), roots.map(node))
    }

    /// Which nodes may run, or see values, differently in two threads of a workgroup.
    pub(super) fn divergent(&self) -> IdVec<ControlTag, bool> {
        let KernelGraph { control, exprs, .. } = self.kernel;
        let indices = exprs.ids().filter(|&id| {
            matches!(exprs[id], Expr::Hardware(Hardware::Lane | Hardware::Wave | Hardware::Elected))
        });
        let nodes = control.nodes().filter(|(_, op)| match op {
            Op::Role { waves, .. } => waves.len() < self.kernel.waves() as usize,
            Op::Load { acquire, .. } => *acquire,
            Op::Assign { .. } | Op::Exchange { .. } => false,
            _ => op.written().is_some(),
        });
        let sources =
            indices.map(|id| expr(self.kernel, id)).chain(nodes.map(|(tag, _)| node(tag)));
        self.reached(Reversed(&self.graph), sources)
    }

    fn reached<G>(&self, view: G, from: impl Iterator<Item = NodeIndex>) -> IdVec<ControlTag, bool>
    where
        G: IntoNeighbors<NodeId = NodeIndex> + Visitable,
    {
        let mut reached = IdVec::filled(self.kernel.control.tag_count(), false);
        let mut search = Dfs::from_parts(from.collect(), view.visit_map());
        while let Some(at) = search.next(view) {
            if at.index() < reached.len() {
                reached[Id::from_index(at.index())] = true;
            }
        }
        reached
    }
}

fn node(tag: ControlTag) -> NodeIndex {
    NodeIndex::new(tag.index())
}

fn var(kernel: &KernelGraph, id: VarId) -> NodeIndex {
    NodeIndex::new(kernel.control.tag_count() + id.index())
}

fn expr(kernel: &KernelGraph, id: ExprId) -> NodeIndex {
    NodeIndex::new(kernel.control.tag_count() + kernel.vars.len() + id.index())
}
