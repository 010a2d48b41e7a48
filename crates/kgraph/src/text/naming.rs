//! Which expressions get a line and a name of their own.

use crate::{ExprId, IdVec, KernelGraph};

/// How an expression is written where it is used.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naming {
    InPlace,
    /// By a name, which no line has defined yet.
    Due,
    Named(u32),
}

/// Names what is large, or used twice and not tiny, so that the text is linear in the graph.
pub(super) fn namings(graph: &KernelGraph) -> IdVec<ExprId, Naming> {
    let exprs = &graph.exprs;
    let mut uses = IdVec::<ExprId, u8>::filled(exprs.ids().len(), 0);
    let mut count = |id| {
        if exprs.contains(id) {
            uses[id] = uses[id].saturating_add(1);
        }
    };
    graph.control.nodes().for_each(|(_, op)| op.for_each_expr(&mut count));
    for id in exprs.ids().rev() {
        if uses[id] > 0 {
            exprs[id].operands().for_each(|id| uses[id] = uses[id].saturating_add(1));
        }
    }
    let mut sizes = IdVec::<ExprId, u32>::default();
    let naming = |id: ExprId| {
        let size = 1 + exprs[id].operands().map(|id| sizes[id]).sum::<u32>();
        let named = size > 16 || size > 3 && uses[id] > 1;
        sizes.push(if named { 1 } else { size });
        if named { Naming::Due } else { Naming::InPlace }
    };
    exprs.ids().map(naming).collect()
}
