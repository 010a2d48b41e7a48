//! The constructors of operations, which simplify as they build.
//!
//! Integer literals move outwards and to the right, so that addresses which differ by a constant
//! share the rest, and what is known at launch is gathered, so that the host computes it.

use super::{Binary, Expr, ExprId, Exprs, Range, Ternary, Time, Type, Unary};

/// The rewrites that one operation may set off. It bounds the time and the stack that it takes.
const MAX_REWRITES: u32 = 64;

impl Exprs {
    /// `op(a)`.
    pub fn unary(&mut self, op: Unary, a: ExprId) -> ExprId {
        Simplifier { exprs: self, rewrites: 0 }.unary(op, a)
    }

    /// `op(a, b)`.
    pub fn binary(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        Simplifier { exprs: self, rewrites: 0 }.binary(op, a, b)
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

    /// Whether `id` is an operation on two integers that never wraps.
    fn is_exact(&self, id: ExprId) -> bool {
        let Expr::Binary(op, a, b) = self[id] else { return false };
        let exact = Range::binary(op, self.range(a), self.range(b));
        exact.is_some_and(|range| Range::of(self.ty(id)).covers(range))
    }

    /// `id` as an operation on a value and an integer literal.
    fn with_literal(&self, id: ExprId) -> Option<(Binary, ExprId, i64)> {
        match self[id] {
            Expr::Binary(op, a, b) if self.ty(a) != Type::Bool && self.ty(a) == self.ty(b) => {
                Some((op, a, self.as_int(b)?))
            }
            _ => None,
        }
    }

    /// `id` as a value, or nothing for 1, times a positive literal, without wrapping.
    fn as_multiple(&self, id: ExprId) -> Option<(Option<ExprId>, i64)> {
        match self.with_literal(id) {
            Some((Binary::Mul, x, factor @ 1..)) if self.is_exact(id) => Some((Some(x), factor)),
            _ => Some((None, self.as_int(id).filter(|&value| value > 0)?)),
        }
    }
}

struct Simplifier<'e> {
    exprs: &'e mut Exprs,
    rewrites: u32,
}

impl Simplifier<'_> {
    fn may_rewrite(&mut self) -> bool {
        self.rewrites += 1;
        self.rewrites <= MAX_REWRITES
    }

    fn unary(&mut self, op: Unary, a: ExprId) -> ExprId {
        let from = self.exprs.ty(a);
        match (op, self.exprs[a]) {
            (Unary::Cast(ty), _) if ty == from => a,
            (Unary::Neg | Unary::Not | Unary::Bitcast, Expr::Unary(inner, x)) if inner == op => x,
            (Unary::Cast(Type::I32), Expr::Unary(Unary::Cast(Type::I64), x))
                if self.exprs.ty(x) == Type::I32 =>
            {
                x
            }
            (Unary::Cast(Type::I64), Expr::Binary(Binary::Add, x, c))
                if self.exprs.with_literal(a).is_some()
                    && self.exprs.is_exact(a)
                    && self.may_rewrite() =>
            {
                let (x, c) = (self.unary(op, x), self.unary(op, c));
                self.binary(Binary::Add, x, c)
            }
            _ => self.exprs.folded(Expr::Unary(op, a)),
        }
    }

    fn binary(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        use Binary::*;
        let exprs = &*self.exprs;
        let both_literal = exprs.as_int(a).and(exprs.as_int(b)).is_some();
        if exprs.ty(a) == Type::F32 || exprs.ty(a) != exprs.ty(b) || both_literal {
            return self.exprs.folded(Expr::Binary(op, a, b));
        }
        let commutes = matches!(op, Add | Mul | Min | Max | And | Or | Xor | Eq | Ne);
        let order = |id| (exprs.as_int(id).is_some(), id);
        let (a, b) = if commutes && order(b) < order(a) { (b, a) } else { (a, b) };
        let simpler = self.by_ranges(op, a, b).or_else(|| match self.exprs.as_int(b) {
            _ if !self.may_rewrite() => None,
            Some(literal) => self.by_literal(op, a, literal),
            None => self.by_shape(op, a, b),
        });
        simpler.unwrap_or_else(|| self.exprs.verbatim(Expr::Binary(op, a, b)))
    }

    fn literal(&mut self, op: Binary, a: ExprId, literal: i64) -> ExprId {
        let literal = self.exprs.int(self.exprs.ty(a), literal);
        self.binary(op, a, literal)
    }

    fn by_ranges(&self, op: Binary, a: ExprId, b: ExprId) -> Option<ExprId> {
        let (x, y) = (self.exprs.range(a), self.exprs.range(b));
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

    fn by_literal(&mut self, op: Binary, a: ExprId, literal: i64) -> Option<ExprId> {
        use Binary::*;
        let (ty, natural) = (self.exprs.ty(a), self.exprs.range(a).min >= 0);
        let fits = |value: &i64| Range::of(ty).covers(Range::point(*value));
        Some(match (op, literal, self.exprs.with_literal(a)) {
            (Add | Sub | Or | Xor | Shl | Shr, 0, _) | (Mul | Div, 1, _) => a,
            (Or, 1, _) if ty == Type::Bool => self.exprs.int(Type::Bool, 1),
            _ if ty == Type::Bool => return None,
            (Sub, ..) => self.literal(Add, a, literal.wrapping_neg()),
            (Add, _, Some((Add, x, c))) => self.literal(Add, x, c.wrapping_add(literal)),
            (Mul, _, Some((Mul, x, c))) => self.literal(Mul, x, c.wrapping_mul(literal)),
            (Mul, _, Some((Add, x, c))) => {
                let scaled = self.literal(Mul, x, literal);
                self.literal(Add, scaled, c.wrapping_mul(literal))
            }
            (Shl, 1..31, Some((Add | Mul, ..))) => self.literal(Mul, a, 1 << literal),
            (Div, 1.., Some((Div, x, c @ 1..))) => {
                self.literal(Div, x, c.checked_mul(literal).filter(fits)?)
            }
            (Rem, 1.., Some((Rem, x, c @ 1..))) if c % literal == 0 => {
                self.literal(Rem, x, literal)
            }
            (Div | Rem, 1.., _) => self.divide(op, a, literal)?,
            (Shr, 1..31, _) if natural => self.divide(Div, a, 1 << literal)?,
            (And, 1..0x4000_0000, _) if natural && literal & (literal + 1) == 0 => {
                self.divide(Rem, a, literal + 1)?
            }
            (Lt | Le | Eq | Ne, _, Some((Add, x, c))) if self.exprs.is_exact(a) => {
                self.literal(op, x, literal.checked_sub(c).filter(fits)?)
            }
            (Mul, ..) => {
                let literal = self.exprs.int(ty, literal);
                self.gather(Mul, a, literal)?
            }
            _ => return None,
        })
    }

    /// The quotient or remainder of a multiple, or of a sum with one: what undoes a flattening.
    fn divide(&mut self, op: Binary, a: ExprId, divisor: i64) -> Option<ExprId> {
        use Binary::*;
        let exprs = &*self.exprs;
        if let Some((Some(x), factor)) = exprs.as_multiple(a)
            && factor % divisor == 0
        {
            return Some(self.literal(Mul, x, if op == Div { factor / divisor } else { 0 }));
        }
        let Expr::Binary(Add, p, q) = exprs[a] else { return None };
        if !exprs.is_exact(a) || exprs.range(p).min < 0 || exprs.range(q).min < 0 {
            return None;
        }
        for (multiple, rest) in [(q, p), (p, q)] {
            match self.exprs.as_multiple(multiple) {
                Some((_, factor)) if factor % divisor == 0 => {
                    let rest = self.literal(op, rest, divisor);
                    let whole = self.literal(op, multiple, divisor);
                    return Some(self.binary(Add, whole, rest));
                }
                Some((Some(x), factor))
                    if op == Div
                        && divisor % factor == 0
                        && self.exprs.range(rest).max < factor =>
                {
                    return Some(self.literal(Div, x, divisor / factor));
                }
                _ => {}
            }
        }
        None
    }

    fn by_shape(&mut self, op: Binary, a: ExprId, b: ExprId) -> Option<ExprId> {
        use Binary::*;
        let exprs = &*self.exprs;
        Some(match (op, exprs.split_constant(a), exprs.split_constant(b)) {
            (Min | Max | And | Or, ..) if a == b => a,
            (Sub | Xor, ..) if a == b => self.exprs.int(self.exprs.ty(a), 0),
            (Lt | Le | Eq | Ne, ..) if a == b => {
                self.exprs.int(Type::Bool, matches!(op, Le | Eq).into())
            }
            _ if exprs.ty(a) == Type::Bool => return None,
            (Add | Sub, (Some(x), c), (Some(y), d)) if c != 0 || d != 0 => {
                let rest = self.binary(op, x, y);
                self.literal(
                    Add,
                    rest,
                    if op == Add { c.wrapping_add(d) } else { c.wrapping_sub(d) },
                )
            }
            (Sub, ..)
                if let Expr::Binary(Add, x, y) = exprs[a]
                    && (x == b || y == b) =>
            {
                if x == b {
                    y
                } else {
                    x
                }
            }
            (Add, ..) if let Some(whole) = self.rejoined(a, b).or_else(|| self.rejoined(b, a)) => {
                whole
            }
            (Add | Mul, ..) => self.gather(op, a, b).or_else(|| self.gather(op, b, a))?,
            _ => return None,
        })
    }

    /// `x` for `(x - y) + y`, and for `x % c + x / c * c`.
    fn rejoined(&self, rest: ExprId, part: ExprId) -> Option<ExprId> {
        let exprs = &*self.exprs;
        match (exprs[rest], exprs.with_literal(rest), exprs.with_literal(part)) {
            (Expr::Binary(Binary::Sub, x, y), ..) if y == part => Some(x),
            (_, Some((Binary::Rem, x, c)), Some((Binary::Mul, quotient, factor)))
                if c == factor =>
            {
                (exprs.with_literal(quotient) == Some((Binary::Div, x, c))).then_some(x)
            }
            _ => None,
        }
    }

    /// `x op (known op also_known)` for `(x op known) op also_known`. Products of `I64`s are left
    /// alone, since one of two widened `I32`s is a single instruction.
    fn gather(&mut self, op: Binary, a: ExprId, also_known: ExprId) -> Option<ExprId> {
        let exprs = &*self.exprs;
        let Expr::Binary(inner, p, q) = exprs[a] else { return None };
        let (x, known) = if exprs.time(p) > exprs.time(q) { (p, q) } else { (q, p) };
        let gains = inner == op
            && exprs.time(x) > Time::Launch
            && exprs.time(known).max(exprs.time(also_known)) == Time::Launch
            && (op, exprs.ty(a)) != (Binary::Mul, Type::I64);
        gains.then(|| {
            let known = self.binary(op, known, also_known);
            self.binary(op, x, known)
        })
    }
}
