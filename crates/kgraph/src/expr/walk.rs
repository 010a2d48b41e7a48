//! Walking and rebuilding expressions of any depth.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Expr, ExprId, Exprs, Time, VarId};

impl Exprs {
    /// Visits the registers that `id` reads, leaving out subexpressions that are in `seen` and
    /// adding the others to it.
    pub fn for_each_var(
        &self,
        id: ExprId,
        seen: &mut FxHashSet<ExprId>,
        mut visit: impl FnMut(VarId),
    ) {
        let (mut next, mut pending) = (Some(id), Vec::new());
        while let Some(id) = next.take().or_else(|| pending.pop()) {
            if self.time(id) == Time::Run && seen.insert(id) {
                match self[id] {
                    Expr::Var(var) => visit(var),
                    expr => pending.extend(expr.operands()),
                }
            }
        }
    }

    /// The operation of `expr` on other operands, simplified; `None` for a leaf.
    fn rebuild(&mut self, expr: Expr, new: impl Fn(ExprId) -> ExprId) -> Option<ExprId> {
        match expr {
            Expr::Unary(op, a) => Some(self.unary(op, new(a))),
            Expr::Binary(op, a, b) => Some(self.binary(op, new(a), new(b))),
            Expr::Ternary(op, a, b, c) => Some(self.ternary(op, new(a), new(b), new(c))),
            _ => None,
        }
    }
}

/// Puts values in the place of registers, and simplifies. It remembers what it has rebuilt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Substitution {
    values: FxHashMap<VarId, ExprId>,
    rebuilt: FxHashMap<ExprId, ExprId>,
}

impl Substitution {
    /// Replaces each register by a value of its type.
    pub(crate) fn new(values: impl IntoIterator<Item = (VarId, ExprId)>) -> Self {
        Self { values: values.into_iter().collect(), rebuilt: FxHashMap::default() }
    }

    /// `id` with the registers replaced.
    pub(crate) fn apply(&mut self, exprs: &mut Exprs, id: ExprId) -> ExprId {
        if let Some(done) = self.known(exprs, id) {
            return done;
        }
        let mut pending = vec![id];
        while let Some(&id) = pending.last() {
            let expr = exprs[id];
            if let Some(next) = expr.operands().find(|&id| self.known(exprs, id).is_none()) {
                pending.push(next);
                continue;
            }
            let new = |id| self.rebuilt.get(&id).copied().unwrap_or(id);
            let value = match expr {
                Expr::Var(var) => self.values.get(&var).copied(),
                _ if expr.operands().all(|id| new(id) == id) => None,
                _ => exprs.rebuild(expr, new),
            };
            self.rebuilt.insert(id, value.unwrap_or(id));
            pending.pop();
        }
        self.rebuilt[&id]
    }

    fn known(&self, exprs: &Exprs, id: ExprId) -> Option<ExprId> {
        if exprs.time(id) < Time::Run { Some(id) } else { self.rebuilt.get(&id).copied() }
    }
}
