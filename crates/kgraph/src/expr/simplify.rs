//! The constructors of operations, which simplify as they build.
//!
//! Integer literals move outwards and to the right, so that addresses which differ by a constant
//! share the rest.

use super::{Binary, Expr, ExprId, Exprs, Range, Ternary, Type, Unary};

impl Exprs {
    /// `op(a)`.
    pub fn unary(&mut self, op: Unary, a: ExprId) -> ExprId {
        match (op, self[a]) {
            (Unary::Cast(ty), _) if ty == self.ty(a) => a,
            (Unary::Neg | Unary::Not | Unary::Bitcast, Expr::Unary(inner, x)) if inner == op => x,
            (Unary::Cast(Type::I64), Expr::Binary(Binary::Add, x, c))
                if self.as_int(c).is_some() && self.is_exact(Binary::Add, x, c) =>
            {
                let (x, c) = (self.unary(op, x), self.unary(op, c));
                self.binary(Binary::Add, x, c)
            }
            _ => self.folded(Expr::Unary(op, a)),
        }
    }

    /// `op(a, b)`.
    pub fn binary(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        use Binary::*;
        let operands = self.ty(a);
        if operands == Type::F32
            || operands != self.ty(b)
            || self.as_int(a).and(self.as_int(b)).is_some()
        {
            return self.folded(Expr::Binary(op, a, b));
        }
        let commutes = matches!(op, Add | Mul | Min | Max | And | Or | Xor | Eq | Ne);
        let order = |id| (self.as_int(id).is_some(), id);
        let (a, b) = if commutes && order(b) < order(a) { (b, a) } else { (a, b) };
        let simpler = match self.as_int(b) {
            Some(literal) => self.with_literal(op, a, literal),
            None => self.without_literal(op, a, b),
        };
        simpler
            .or_else(|| self.by_ranges(op, a, b))
            .unwrap_or_else(|| self.verbatim(Expr::Binary(op, a, b)))
    }

    /// `op(a, b, c)`.
    pub fn ternary(&mut self, op: Ternary, a: ExprId, b: ExprId, c: ExprId) -> ExprId {
        match op {
            Ternary::Select if b == c || self.as_int(a) == Some(1) => b,
            Ternary::Select if self.as_int(a) == Some(0) => c,
            Ternary::FunnelShift if self.as_int(c) == Some(0) => a,
            _ => self.folded(Expr::Ternary(op, a, b, c)),
        }
    }

    fn folded(&mut self, expr: Expr) -> ExprId {
        match expr.apply(|id| self[id].apply(|_| None)) {
            Some(value) => self.constant(value),
            None => self.verbatim(expr),
        }
    }

    fn literal(&mut self, op: Binary, a: ExprId, literal: i64) -> ExprId {
        let literal = self.int(self.ty(a), literal);
        self.binary(op, a, literal)
    }

    /// Whether the operation never wraps.
    fn is_exact(&self, op: Binary, a: ExprId, b: ExprId) -> bool {
        Range::binary(op, self.range(a), self.range(b))
            .is_some_and(|r| Range::of(self.ty(a)).covers(r))
    }

    fn with_literal(&mut self, op: Binary, a: ExprId, literal: i64) -> Option<ExprId> {
        use Binary::*;
        let is_bool = self.ty(a) == Type::Bool;
        let inner = match self[a] {
            Expr::Binary(inner, x, c) if !is_bool => {
                self.as_int(c).map(|value| (inner, x, c, value))
            }
            _ => None,
        };
        Some(match (op, literal, inner) {
            (Add | Sub | Or | Xor | Shl | Shr, 0, _) | (Mul | Div, 1, _) => a,
            (And, 1, _) if is_bool => a,
            (Or, 1, _) if is_bool => self.int(Type::Bool, 1),
            (Sub, ..) => self.literal(Add, a, literal.wrapping_neg()),
            (Add, _, Some((Add, x, _, c))) => self.literal(Add, x, c.wrapping_add(literal)),
            (Mul, _, Some((Mul, x, _, c))) => self.literal(Mul, x, c.wrapping_mul(literal)),
            (Mul, _, Some((Add, x, _, c))) => {
                let scaled = self.literal(Mul, x, literal);
                self.literal(Add, scaled, c.wrapping_mul(literal))
            }
            (Div | Rem, 1.., Some((Mul, x, id, c @ 1..)))
                if c % literal == 0 && self.is_exact(Mul, x, id) =>
            {
                self.literal(Mul, x, if op == Div { c / literal } else { 0 })
            }
            _ => return None,
        })
    }

    fn without_literal(&mut self, op: Binary, a: ExprId, b: ExprId) -> Option<ExprId> {
        use Binary::*;
        match (op, self.split_constant(a), self.split_constant(b)) {
            (Min | Max | And | Or, ..) if a == b => Some(a),
            (Sub | Xor, ..) if a == b => Some(self.int(self.ty(a), 0)),
            (Add | Sub, (Some(x), c), (Some(y), d)) if c != 0 || d != 0 => {
                let rest = self.binary(op, x, y);
                Some(self.literal(
                    Add,
                    rest,
                    if op == Add { c.wrapping_add(d) } else { c.wrapping_sub(d) },
                ))
            }
            _ => None,
        }
    }

    fn by_ranges(&self, op: Binary, a: ExprId, b: ExprId) -> Option<ExprId> {
        let (x, y) = (self.range(a), self.range(b));
        let is_mask = y.min == y.max && y.min & y.min.wrapping_add(1) == 0;
        match op {
            Binary::Rem if x.min >= 0 && x.max < y.min => Some(a),
            Binary::And if is_mask && x.min >= 0 && x.max <= y.min => Some(a),
            Binary::Min | Binary::Max if x.max <= y.min => {
                Some(if op == Binary::Min { a } else { b })
            }
            Binary::Min | Binary::Max if y.max <= x.min => {
                Some(if op == Binary::Min { b } else { a })
            }
            _ => None,
        }
    }
}
