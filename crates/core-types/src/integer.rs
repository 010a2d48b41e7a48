use core::ops::{Add, BitAnd, BitXor, Div, Mul, Rem};

use crate::Expr;

/// A symbolic integer that index arithmetic can be written in: an [`Expr`], or a compiler's own value.
///
/// ```
/// use core_types::{Expr, Integer};
///
/// fn column<I: Integer>(lane: I) -> I {
///     lane % 4 * 2
/// }
/// assert_eq!(column(Expr::symbol("lane")).to_string(), "((lane % 4) * 2)");
/// ```
pub trait Integer:
    Clone
    + Add<Output = Self>
    + BitXor<Output = Self>
    + Mul<i64, Output = Self>
    + Div<i64, Output = Self>
    + Rem<i64, Output = Self>
    + BitAnd<i64, Output = Self>
{
    /// `value` as a literal that can be combined with this.
    fn constant(&self, value: i64) -> Self;

    /// Whether this is a literal.
    fn is_constant(&self) -> bool;
}

impl Integer for Expr {
    fn constant(&self, value: i64) -> Self {
        value.into()
    }

    fn is_constant(&self) -> bool {
        self.as_constant().is_some()
    }
}
