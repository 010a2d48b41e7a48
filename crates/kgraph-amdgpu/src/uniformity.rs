//! Which expressions have one value in all the active lanes of a wave.

use kgraph::{
    ControlTag, ExprId, KernelGraph, Op, Schedule,
    expr::{Expr, Hardware, VarId, Vars},
};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Lanes,
    Expr(ExprId),
    Var(VarId),
    Node(ControlTag),
}

/// All that may differ between lanes. A node does if one of its operands or its parent does, and a
/// register if any node that writes it does.
pub(crate) struct Uniformity(FxHashSet<Item>);

impl Uniformity {
    pub(crate) fn of(graph: &KernelGraph, schedule: &Schedule) -> Self {
        let mut dependents = FxHashMap::<Item, Vec<Item>>::default();
        let mut depend = |item, on| dependents.entry(on).or_default().push(item);
        for id in graph.exprs.ids() {
            match graph.exprs[id] {
                Expr::Hardware(Hardware::Lane | Hardware::Elected) => {
                    depend(Item::Expr(id), Item::Lanes)
                }
                Expr::Var(var) => depend(Item::Expr(id), Item::Var(var)),
                expr => expr.operands().for_each(|it| depend(Item::Expr(id), Item::Expr(it))),
            }
        }
        for &tag in schedule.nodes() {
            let (op, node) = (&graph.control[tag], Item::Node(tag));
            op.for_each_expr(|id| depend(node, Item::Expr(id)));
            if let Some((parent, _)) = schedule.parent(tag) {
                depend(node, Item::Node(parent));
            }
            let source = match op {
                Op::Assign { .. } | Op::Load { .. } => node,
                _ => Item::Lanes,
            };
            op.written()
                .into_iter()
                .flat_map(Vars::iter)
                .for_each(|it| depend(Item::Var(it), source));
        }
        let (mut varying, mut pending) = (FxHashSet::default(), vec![Item::Lanes]);
        while let Some(item) = pending.pop() {
            varying.insert(item);
            pending.extend(dependents.remove(&item).unwrap_or_default());
        }
        Self(varying)
    }

    pub(crate) fn is_uniform(&self, id: ExprId) -> bool {
        !self.0.contains(&Item::Expr(id))
    }
}
