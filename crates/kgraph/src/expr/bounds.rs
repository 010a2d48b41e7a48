//! Bounds on integer expressions.

use super::{Binary, Expr, Exprs, Range, Ternary, Type, Unary};

impl Range {
    /// The exact bounds of `op`, or `None` if they are unknown or pass 64 bits.
    pub(super) fn binary(op: Binary, a: Self, b: Self) -> Option<Self> {
        let corners = |f: fn(i64, i64) -> Option<i64>| {
            let all = [f(a.min, b.min)?, f(a.min, b.max)?, f(a.max, b.min)?, f(a.max, b.max)?];
            Some(Self::new(all.into_iter().min()?, all.into_iter().max()?))
        };
        let decided = |always: bool, never: bool| Self::new(always.into(), (!never).into());
        let natural = a.min >= 0 && b.min >= 0;
        let apart = a.max < b.min || b.max < a.min;
        let same = a == b && a.min == a.max;
        Some(match op {
            Binary::Add => corners(i64::checked_add)?,
            Binary::Sub => corners(i64::checked_sub)?,
            Binary::Mul => corners(i64::checked_mul)?,
            Binary::Div => Self::new(a.min.max(0) / b.max.max(1), a.max.max(0) / b.min.max(1)),
            Binary::Rem => Self::new(0, a.max.min(b.max.saturating_sub(1)).max(0)),
            Binary::Min => Self::new(a.min.min(b.min), a.max.min(b.max)),
            Binary::Max => Self::new(a.min.max(b.min), a.max.max(b.max)),
            Binary::And => Self::new(0, [a, b].iter().filter(|r| r.min >= 0).map(|r| r.max).min()?),
            Binary::Or | Binary::Xor if natural => {
                Self::new(0, i64::MAX >> ((a.max | b.max).leading_zeros().saturating_sub(1)))
            }
            Binary::Shl if natural && b.max < 63 => corners(|x, by| x.checked_mul(1 << by))?,
            Binary::Shr if natural && b.max < 64 => corners(|x, by| Some(x >> by))?,
            Binary::Lt => decided(a.max < b.min, a.min >= b.max),
            Binary::Le => decided(a.max <= b.min, a.min > b.max),
            Binary::Eq => decided(same, apart),
            Binary::Ne => decided(apart, same),
            _ => return None,
        })
    }
}

impl Exprs {
    /// Bounds on an operation of type `ty`: the whole type when it may wrap.
    pub(super) fn range_of(&self, expr: Expr, ty: Type) -> Range {
        let exact = match expr {
            Expr::Unary(Unary::Cast(_), a) if ty != Type::Bool => Some(self.range(a)),
            Expr::Unary(Unary::CeilLog2, _) => Some(Range::new(0, 31)),
            Expr::Binary(op, a, b) if self.ty(a) != Type::F32 => {
                Range::binary(op, self.range(a), self.range(b))
            }
            Expr::Ternary(Ternary::Select, _, a, b) => {
                let (a, b) = (self.range(a), self.range(b));
                Some(Range::new(a.min.min(b.min), a.max.max(b.max)))
            }
            _ => None,
        };
        let whole = Range::of(ty);
        exact.filter(|&range| ty != Type::F32 && whole.covers(range)).unwrap_or(whole)
    }
}
