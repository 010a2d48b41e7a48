//! Which value each of the graph's registers and expressions has at the point that is being printed.

use kgraph::{
    ExprId, IdVec, KernelGraph, Op, Schedule,
    expr::{Expr, Time, VarId, Vars},
};
use rustc_hash::FxHashMap;

use crate::{
    ir::{Function, Ty, Value},
    module::Arguments,
    uniformity::Uniformity,
};

/// An element of a vector, or element 0 of a scalar. It is extracted only when it is used alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Element(Value, u32);

impl From<Value> for Element {
    fn from(scalar: Value) -> Self {
        Self(scalar, 0)
    }
}

pub(crate) struct Printer<'g> {
    pub(crate) graph: &'g KernelGraph,
    pub(crate) schedule: &'g Schedule,
    pub(crate) ir: Function,
    pub(crate) arguments: Arguments,
    pub(crate) uniformity: Uniformity,
    pub(crate) vars: IdVec<VarId, Element>,
    /// For each register, those that cross branches with it as one vector.
    pub(crate) vectors: IdVec<VarId, Vars>,
    pub(crate) has_atomics: bool,
    /// Whether a store to global memory may be under way that another wave's atomic must release.
    pub(crate) has_open_stores: bool,
    /// Whether the nearest loop round this point holds other loops.
    pub(crate) is_in_outer_loop: bool,
    held: FxHashMap<ExprId, Value>,
    /// The keys of `held` in the order they came, so that leaving a branch can drop its own.
    history: Vec<ExprId>,
    users: FxHashMap<ExprId, Vec<ExprId>>,
    var_exprs: FxHashMap<VarId, ExprId>,
}

impl<'g> Printer<'g> {
    pub(crate) fn new(graph: &'g KernelGraph, schedule: &'g Schedule) -> Self {
        let var_expr = |id| match graph.exprs[id] {
            Expr::Var(var) => Some((var, id)),
            _ => None,
        };
        let unset = graph.vars.values().iter().map(|var| Ty::from(var.ty).literal("undef").into());
        let is_atomic = |op: &Op| matches!(op, Op::AtomicAdd { .. } | Op::AtomicMax { .. });
        Self {
            graph,
            schedule,
            ir: Function::default(),
            arguments: Arguments::new(&graph.signature),
            uniformity: Uniformity::of(graph, schedule),
            vars: unset.collect(),
            vectors: vectors(graph),
            has_atomics: graph.control.nodes().any(|(_, op)| is_atomic(op)),
            has_open_stores: false,
            is_in_outer_loop: false,
            held: FxHashMap::default(),
            history: Vec::new(),
            users: FxHashMap::default(),
            var_exprs: graph.exprs.ids().filter_map(var_expr).collect(),
        }
    }

    pub(crate) fn held(&self, id: ExprId) -> Option<Value> {
        self.held.get(&id).copied()
    }

    pub(crate) fn hold(&mut self, id: ExprId, value: Value) {
        let exprs = &self.graph.exprs;
        self.held.insert(id, value);
        self.history.push(id);
        for operand in exprs[id].operands().filter(|&operand| exprs.time(operand) == Time::Run) {
            self.users.entry(operand).or_default().push(id);
        }
    }

    /// Prints blocks that do not dominate what follows them.
    pub(crate) fn apart<T>(&mut self, print: impl FnOnce(&mut Self) -> T) -> T {
        let marks = (self.history.len(), self.ir.mark());
        let result = print(self);
        self.history.drain(marks.0..).for_each(|id| _ = self.held.remove(&id));
        self.ir.forget_since(marks.1);
        result
    }

    pub(crate) fn set(&mut self, var: VarId, element: Element) {
        self.vars[var] = element;
        let mut changed = Vec::from_iter(self.var_exprs.get(&var).copied());
        while let Some(id) = changed.pop() {
            self.held.remove(&id);
            changed.extend(self.users.remove(&id).unwrap_or_default());
        }
    }

    /// Gives registers the bits of a vector of as many words.
    pub(crate) fn set_all(&mut self, vars: Vars, vector: Value) {
        let vector = self.ir.bitcast(vector, self.type_of(vars));
        (0..vars.len).for_each(|index| self.set(vars.at(index), Element(vector, index)));
    }

    pub(crate) fn type_of(&self, vars: Vars) -> Ty {
        Ty::from(self.graph.vars[vars.first].ty).times(vars.len)
    }

    pub(crate) fn read_all(&mut self, vars: Vars) -> Value {
        let elements: Vec<_> = vars.iter().map(|var| self.vars[var]).collect();
        self.gather(&elements)
    }

    /// One vector, of the first element's type.
    pub(crate) fn gather(&mut self, elements: &[Element]) -> Value {
        let Element(first, _) = elements[0];
        if (0..first.ty.len).map(|index| Element(first, index)).eq(elements.iter().copied()) {
            return first;
        }
        let scalars = elements.iter().map(|&Element(vector, index)| {
            let scalar = self.ir.extract(vector, index);
            self.ir.bitcast(scalar, first.ty.times(1))
        });
        let scalars: Vec<_> = scalars.collect();
        self.ir.vector(&scalars)
    }

    /// An expression's value, still within its vector if it is a register.
    pub(crate) fn element(&mut self, id: ExprId) -> Element {
        match self.graph.exprs[id] {
            Expr::Var(var) => self.vars[var],
            _ => self.value(id).into(),
        }
    }
}

/// Instructions need adjacent registers. Phis of single ones would cost a move each on every trip.
fn vectors(graph: &KernelGraph) -> IdVec<VarId, Vars> {
    let mut vectors: IdVec<VarId, Vars> = graph.vars.iter().map(|(var, _)| var.into()).collect();
    for vars in graph.control.nodes().filter_map(|(_, op)| op.written()) {
        if vars.iter().all(|var| vectors[var].len == 1) {
            vars.iter().for_each(|var| vectors[var] = vars);
        }
    }
    vectors
}
