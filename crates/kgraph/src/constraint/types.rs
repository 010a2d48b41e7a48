//! Which expressions are well typed, and what the rest of a graph may ask of its operands.

use super::outcome::{Outcome, require};
use crate::{
    ExprId, Feature, IdVec, KernelGraph, Type,
    expr::{Binary, Expr, Range, Scalar, Ternary, Unary},
};

/// A graph, and for each of its expressions a faulty subexpression if it has one.
pub(super) struct Typed<'g> {
    pub(super) graph: &'g KernelGraph,
    faults: IdVec<ExprId, Option<(ExprId, &'static str)>>,
}

impl<'g> Typed<'g> {
    pub(super) fn new(graph: &'g KernelGraph) -> Self {
        let mut faults = IdVec::default();
        for id in graph.exprs.ids() {
            let inherited = graph.exprs[id].operands().find_map(|operand| faults[operand]);
            faults.push(inherited.or_else(|| Some((id, own_fault(graph, id)?))));
        }
        Self { graph, faults }
    }

    /// `id` exists, is well typed and has one of `types`.
    pub(super) fn expr(&self, what: &str, id: ExprId, types: &[Type]) -> Outcome {
        match self.faults.get(id) {
            None => Err(format!("{what} is no expression of this graph")),
            Some(&Some((at, fault))) => Err(format!("in {what}, {} {fault}", self.describe(at))),
            Some(None) => one_of(what, self.graph.exprs.ty(id), types),
        }
    }

    fn describe(&self, id: ExprId) -> String {
        let exprs = &self.graph.exprs;
        let types: Vec<_> = exprs[id].operands().map(|operand| exprs.ty(operand)).collect();
        match exprs[id] {
            Expr::Unary(op, _) => format!("{op:?} of {types:?}"),
            Expr::Binary(op, ..) => format!("{op:?} of {types:?}"),
            Expr::Ternary(op, ..) => format!("{op:?} of {types:?}"),
            leaf => format!("{leaf:?}"),
        }
    }

    pub(super) fn feature(&self, feature: Feature) -> Outcome {
        let target = &self.graph.target;
        require!(target.has(feature), "{} lacks the feature {feature:?}", target.name);
        Ok(())
    }
}

pub(super) fn one_of(what: &str, ty: Type, types: &[Type]) -> Outcome {
    let names = || types.iter().map(|ty| format!("{ty:?}")).collect::<Vec<_>>().join(" or ");
    require!(types.contains(&ty), "{what} is {ty:?}, but must be {}", names());
    Ok(())
}

fn own_fault(graph: &KernelGraph, id: ExprId) -> Option<&'static str> {
    let KernelGraph { exprs, signature, target, .. } = graph;
    let (ty, range) = (exprs.ty(id), exprs.range(id));
    let unless = |holds: bool, fault| (!holds).then_some(fault);
    match exprs[id] {
        Expr::Constant(_) => None,
        Expr::Var(var) => unless(
            graph.vars.get(var).is_some_and(|var| var.ty == ty),
            "is no register of its type",
        ),
        Expr::Param(param) => unless(
            signature.params.get(param).is_some_and(|p| p.ty == ty && range.covers(p.range)),
            "is no parameter of its type and range",
        ),
        Expr::Hardware(which) => {
            let all = Range::new(0, i64::from(graph.hardware_count(which)) - 1);
            unless(range.covers(all), "assumes fewer threads or workgroups than there are")
        }
        Expr::Unary(Unary::Unpack(element), _) | Expr::Binary(Binary::Pack(element), ..)
            if !target.converts(element) =>
        {
            Some("converts a type that the target cannot")
        }
        expr => {
            // An operation has a value on ones exactly if its operands' types suit it.
            let result = expr.apply(|operand| Some(Scalar::from_int(exprs.ty(operand), 1)));
            let suits = match expr {
                Expr::Ternary(Ternary::Select, _, a, b) => exprs.ty(a) == exprs.ty(b),
                Expr::Unary(Unary::Not | Unary::Cast(_), _) => true,
                Expr::Binary(
                    Binary::And | Binary::Or | Binary::Xor | Binary::Eq | Binary::Ne,
                    ..,
                ) => true,
                _ => expr.operands().all(|operand| exprs.ty(operand) != Type::Bool),
            };
            unless(suits && result.map(Scalar::ty) == Some(ty), "has operands of the wrong type")
        }
    }
}
