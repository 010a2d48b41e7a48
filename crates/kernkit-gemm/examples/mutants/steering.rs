//! Small changes to the expressions that steer a kernel's loops, pipelines and grid.

use std::collections::BTreeMap;

use kgraph::{
    ControlTag, ExprId, Exprs, KernelGraph, Op, Type,
    expr::{Binary, Expr, VarId},
};

use crate::mutation::Kind;

/// How deep into an expression a change may be.
const DEPTH: u32 = 2;

/// A change to one part of an expression.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    /// The expression, and its part.
    whole: ExprId,
    part: ExprId,
    how: How,
}

#[derive(Clone, Copy)]
enum How {
    Add(i64),
    /// It stops at this.
    Cap(i64),
    /// A product or a minimum forgets all but this operand.
    Keep(ExprId),
    Flip,
}

/// Every change, with the node that it is in; a change to the grid is in none.
pub(crate) fn all(graph: &KernelGraph) -> Vec<(Kind, Option<ControlTag>, Change)> {
    let (exprs, Ok(schedule)) = (&graph.exprs, graph.control.schedule()) else { return Vec::new() };
    let (mut roots, mut registers) = (Vec::new(), BTreeMap::<VarId, Kind>::new());
    let mut read_by = |kind, id| {
        exprs.for_each_var(id, &mut Default::default(), |var| {
            _ = registers.entry(var).or_insert(kind)
        })
    };
    for (tag, op) in graph.control.nodes() {
        let synchronises = || {
            schedule.subtree(tag).iter().any(|&inner| {
                let op = &graph.control[inner];
                op.synchronises()
                    || op.is_async_product()
                    || matches!(op, Op::CopyAsync { .. } | Op::TensorStore { .. })
            })
        };
        match *op {
            Op::ForLoop { condition }
            | Op::DoWhile { condition }
            | Op::Conditional { condition }
                if synchronises() =>
            {
                roots.push((Kind::Bound, Some(tag), condition));
                read_by(Kind::Counter, condition);
            }
            Op::PhaseWait { barrier, parity, .. } => {
                roots.push((Kind::Parity, Some(tag), parity));
                read_by(Kind::Parity, parity);
                read_by(Kind::StageIndex, barrier.offset);
            }
            Op::CopyAsync { to: at, .. } | Op::PhaseArrive { barrier: at, .. } => {
                read_by(Kind::StageIndex, at.offset)
            }
            Op::LoadMatrix { from, .. } => read_by(Kind::StageIndex, from.offset),
            _ => {}
        }
    }
    for (tag, op) in graph.control.nodes() {
        if let Op::Assign { dest, value } = *op {
            roots.extend(registers.get(&dest).map(|&kind| (kind, Some(tag), value)));
        }
    }
    roots.push((Kind::Grid, None, graph.signature.workgroups));

    let mut changes = Vec::new();
    for (kind, node, whole) in roots {
        let mut add = |part, how| changes.push((kind, node, Change { whole, part, how }));
        if kind == Kind::Parity {
            add(whole, How::Flip);
            add(whole, How::Cap(0));
        } else {
            parts(exprs, whole, DEPTH, &mut add);
        }
    }
    changes
}

/// Visits the changes to an expression and to its operands.
fn parts(exprs: &Exprs, id: ExprId, depth: u32, visit: &mut impl FnMut(ExprId, How)) {
    let is_integer = exprs.ty(id) == Type::I32;
    if is_integer && (depth == DEPTH || exprs.as_int(id).is_some()) {
        [1, -1].into_iter().for_each(|by| visit(id, How::Add(by)));
    }
    match exprs[id] {
        Expr::Binary(Binary::Mul | Binary::Min, a, b) if is_integer => {
            [a, b].into_iter().for_each(|kept| visit(id, How::Keep(kept)))
        }
        Expr::Binary(Binary::Lt | Binary::Le, _, bound) if exprs.as_int(bound).is_none() => {
            [How::Add(1), How::Add(-1), How::Cap(3), How::Cap(64)]
                .into_iter()
                .for_each(|how| visit(bound, how));
        }
        _ => {}
    }
    // Below a comparison, its operands' own changes are already made.
    let next = if exprs.ty(id) == Type::Bool { Some(DEPTH - 1) } else { depth.checked_sub(1) };
    for (operand, depth) in exprs[id].operands().filter_map(|operand| Some((operand, next?))) {
        parts(exprs, operand, depth, visit);
    }
}

impl Change {
    /// What becomes of an expression of the changed node.
    pub(crate) fn apply(self, exprs: &mut Exprs, id: ExprId) -> ExprId {
        if id == self.whole { self.rebuild(exprs, id, 8) } else { id }
    }

    fn rebuild(self, exprs: &mut Exprs, id: ExprId, depth: u32) -> ExprId {
        if id == self.part {
            let (op, literal) = match self.how {
                How::Add(by) => (Binary::Add, by),
                How::Cap(most) => (Binary::Min, most),
                How::Flip => (Binary::Xor, 1),
                How::Keep(operand) => return operand,
            };
            let literal = exprs.int(exprs.ty(id), literal);
            return exprs.binary(op, id, literal);
        }
        let (expr, Some(depth)) = (exprs[id], depth.checked_sub(1)) else { return id };
        let new: Vec<_> =
            expr.operands().map(|operand| self.rebuild(exprs, operand, depth)).collect();
        match expr {
            _ if expr.operands().eq(new.iter().copied()) => id,
            Expr::Unary(op, _) => exprs.unary(op, new[0]),
            Expr::Binary(op, ..) => exprs.binary(op, new[0], new[1]),
            Expr::Ternary(op, ..) => exprs.ternary(op, new[0], new[1], new[2]),
            _ => id,
        }
    }
}
