//! Expressions with operators.

use std::ops;

use core_types::Integer;

use super::Builder;
use crate::{
    ExprId, Type,
    expr::{Binary, Scalar, Ternary, Unary, VarId},
};

/// An expression under construction. Mixed operands are cast to the wider type.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    builder: &'b Builder,
    id: ExprId,
}

/// What can stand in an expression: a value, a register or a literal.
pub trait Operand<'b> {
    /// The operand as a value of `builder`.
    fn value(self, builder: &'b Builder) -> Value<'b>;
}

impl<'b> Operand<'b> for Value<'b> {
    fn value(self, _: &'b Builder) -> Value<'b> {
        self
    }
}

impl<'b> Operand<'b> for ExprId {
    fn value(self, builder: &'b Builder) -> Value<'b> {
        Value { builder, id: self }
    }
}

impl<'b> Operand<'b> for VarId {
    fn value(self, builder: &'b Builder) -> Value<'b> {
        builder.edit(|graph| graph.exprs.var(self, graph.vars[self].ty)).value(builder)
    }
}

macro_rules! literals {
    ($($type:ty => $scalar:expr),*) => {$(
        impl<'b> Operand<'b> for $type {
            fn value(self, builder: &'b Builder) -> Value<'b> {
                builder.expr(|exprs| exprs.constant($scalar(self)))
            }
        }
    )*};
}
literals!(bool => Scalar::Bool, i32 => Scalar::I32, u32 => narrowest, i64 => narrowest, f32 => Scalar::from);

fn narrowest(value: impl Into<i64>) -> Scalar {
    let value = value.into();
    i32::try_from(value).map_or(Scalar::I64(value), Scalar::I32)
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $method:ident $op:ident),*) => {$(
        $(#[$doc])*
        pub fn $method(self, other: impl Operand<'b>) -> Self {
            self.binary(Binary::$op, other)
        }
    )*};
}

impl<'b> Value<'b> {
    /// The expression.
    pub fn id(self) -> ExprId {
        self.id
    }

    /// The builder that it belongs to.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// Its type.
    pub fn ty(self) -> Type {
        self.builder.edit(|graph| graph.exprs.ty(self.id))
    }

    /// Its value, if it is an integer or `Bool` literal.
    pub fn as_int(self) -> Option<i64> {
        self.builder.edit(|graph| graph.exprs.as_int(self.id))
    }

    /// Any operation on one value.
    pub fn unary(self, op: Unary) -> Self {
        self.builder.expr(|exprs| exprs.unary(op, self.id))
    }

    /// Any operation on two, in the wider of their types. Division by what is known at launch becomes
    /// a multiplication.
    pub fn binary(self, op: Binary, other: impl Operand<'b>) -> Self {
        let other = other.value(self.builder);
        self.builder.expr(|exprs| exprs.arithmetic(op, self.id, other.id))
    }

    /// Any operation on three.
    pub fn ternary(self, op: Ternary, second: impl Operand<'b>, third: impl Operand<'b>) -> Self {
        let (second, third) = (second.value(self.builder), third.value(self.builder));
        let ty = second.ty().max(third.ty());
        let (second, third) = (second.cast(ty), third.cast(ty));
        self.builder.expr(|exprs| exprs.ternary(op, self.id, second.id, third.id))
    }

    /// The same number in another type.
    pub fn cast(self, ty: Type) -> Self {
        self.unary(Unary::Cast(ty))
    }

    /// The same number as `I64`.
    pub fn wide(self) -> Self {
        self.cast(Type::I64)
    }

    /// `then` where this is true, else `otherwise`.
    pub fn select(self, then: impl Operand<'b>, otherwise: impl Operand<'b>) -> Self {
        self.ternary(Ternary::Select, then, otherwise)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        self.ternary(Ternary::Fma, factor, addend)
    }

    /// The quotient, rounded up.
    pub fn div_ceil(self, divisor: impl Operand<'b>) -> Self {
        let divisor = divisor.value(self.builder);
        (self + divisor - 1) / divisor
    }

    binary_methods! {
        /// The smaller.
        min Min,
        /// The larger.
        max Max,
        /// Whether this is less.
        lt Lt,
        /// Whether this is no greater.
        le Le,
        /// Whether they are equal.
        equals Eq,
        /// Whether they differ.
        differs Ne
    }
}

macro_rules! operators {
    ($($op:ident $method:ident $binary:ident),*) => {$(
        impl<'b, R: Operand<'b>> ops::$op<R> for Value<'b> {
            type Output = Self;
            fn $method(self, other: R) -> Self {
                self.binary(Binary::$binary, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, Shl shl Shl, Shr shr Shr);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

/// So that `layout` computes offsets in values. Its divisions must not see negative numbers.
impl Integer for Value<'_> {
    fn constant(&self, value: i64) -> Self {
        self.builder.value(value)
    }

    fn is_constant(&self) -> bool {
        self.as_int().is_some()
    }
}
