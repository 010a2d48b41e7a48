//! Interned expressions, simplified as they are built.
//!
//! An expression has no effects, and reads registers as they are when its node runs. Integers are
//! signed and wrap; floats round to nearest and are never contracted or reassociated.

mod bounds;
mod eval;
mod hoist;
mod range;
mod scalar;
mod simplify;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;

use core_types::DataType;
use rustc_hash::FxHashMap;

use crate::{Id, IdVec, id::define_id};

pub use eval::{EvalError, LaunchExprs, LaunchValues};
pub use range::Range;
pub use scalar::{Scalar, Type};
pub(crate) use walk::Substitution;

define_id! {
    /// Names a [`Param`](crate::signature::Param).
    ParamId
}
define_id! {
    /// Names an expression in [`Exprs`]. Equal expressions have equal ids, and operands lower ones.
    ExprId
}
define_id! {
    /// Names a [`Var`].
    VarId
}

/// A register that each thread has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Var {
    /// For readers; it need not be unique.
    pub name: Arc<str>,
    /// Its type.
    pub ty: Type,
}

/// Consecutive registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vars {
    /// The first.
    pub first: VarId,
    /// How many.
    pub len: u32,
}

impl From<VarId> for Vars {
    fn from(first: VarId) -> Self {
        Self { first, len: 1 }
    }
}

impl Vars {
    /// The register at `index`.
    pub fn at(self, index: u32) -> VarId {
        VarId(self.first.0.saturating_add(index))
    }

    /// `len` of them, from `start`.
    pub fn slice(self, start: u32, len: u32) -> Self {
        Self { first: self.at(start), len }
    }

    /// Each, in order.
    pub fn iter(self) -> impl Iterator<Item = VarId> {
        (0..self.len).map(move |index| self.at(index))
    }
}

/// A value that the hardware gives each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hardware {
    /// `I32`: the thread's index in its wave.
    Lane,
    /// `I32`: the wave's index in its workgroup.
    Wave,
    /// `I32`: the workgroup's index in the launch.
    Workgroup,
    /// `I32`: the workgroup's index in its cluster.
    Rank,
    /// `Bool`: true in one lane of the wave, always the same. The whole wave must evaluate it.
    Elected,
}

/// An operation on one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Minus.
    Neg,
    /// The magnitude.
    Abs,
    /// Logical or bitwise not.
    Not,
    /// The same number in another type: widened, wrapped, rounded, or 0 and 1 for a `Bool`.
    /// An `F32` becomes an integer by rounding towards zero and saturating, with 0 for a NaN. It
    /// cannot become a `Bool`.
    Cast(Type),
    /// The whole `F32` that is nearest, with ties to even.
    #[doc(alias = "rint")]
    Round,
    /// The same 32 bits as the other of `I32` and `F32`.
    Bitcast,
    /// The least `s` with `2^s` at least this positive `I32`.
    CeilLog2,
    /// `2^x`, to two units in the last place, with subnormals as zero.
    Exp2,
    /// The logarithm to base 2, to `2^-22` of its size or of 1, with subnormals as zero.
    Log2,
    /// `1 / x`, to one unit in the last place, with subnormals as zero.
    Recip,
    /// `1 / sqrt(x)`, to two units in the last place, with subnormals as zero.
    Rsqrt,
    /// The 8- or 16-bit float in the low bits of an `I32`, as `F32`.
    Unpack(DataType),
    /// The bits of an `F32` rounded to `Tf32`, ties away from zero, as `I32`. A NaN only loses its
    /// 13 low bits, so one that has no others becomes an infinity.
    RoundTf32,
}

/// An operation on two values of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// Sum.
    Add,
    /// Difference.
    Sub,
    /// Product.
    Mul,
    /// Quotient. An integer dividend must not be negative, and its divisor must be positive.
    Div,
    /// The remainder of an integer [`Div`](Self::Div).
    Rem,
    /// The smaller; NaN if either is.
    Min,
    /// The larger; NaN if either is.
    Max,
    /// Logical or bitwise and.
    And,
    /// Logical or bitwise or.
    Or,
    /// Logical or bitwise exclusive or.
    Xor,
    /// Shift left, by less than the width.
    Shl,
    /// Shift right, by less than the width, filling with zeros.
    Shr,
    /// The high half of the product of two `I32` read as unsigned.
    MulHigh,
    /// Less than.
    Lt,
    /// At most.
    Le,
    /// Equal.
    Eq,
    /// Not equal.
    Ne,
    /// Two `F32` rounded to an 8- or 16-bit float, side by side in an `I32`, the first lowest.
    Pack(DataType),
}

/// An operation on three values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ternary {
    /// The second if the first is true, else the third. Both are evaluated.
    Select,
    /// `a * b + c` in `F32`, rounded once.
    Fma,
    /// The low `I32` of the pair (low, high) shifted right by the third, modulo 32.
    FunnelShift,
    /// The bits of the second `I32` where the first has ones, and those of the third elsewhere.
    #[doc(alias = "lop3")]
    BitSelect,
    /// Four bytes of the pair (low, high), each chosen by a nibble of the third, the lowest first.
    /// A nibble from 8 on fills its byte with the top bit of byte `nibble - 8`.
    #[doc(alias = "prmt")]
    PermuteBytes,
    /// `a * b + c` on both halves of three `I32`, as `F16` or `Bf16`, rounded once and with
    /// subnormals. A NaN is `0x7fff`.
    #[doc(alias("f16x2", "bf16x2", "hfma2"))]
    PairFma(DataType),
}

/// One expression, over the ids of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// A literal.
    Constant(Scalar),
    /// A scalar argument.
    Param(ParamId),
    /// An index of the thread.
    Hardware(Hardware),
    /// A register.
    Var(VarId),
    /// An operation on one value.
    Unary(Unary, ExprId),
    /// An operation on two.
    Binary(Binary, ExprId, ExprId),
    /// An operation on three.
    Ternary(Ternary, ExprId, ExprId, ExprId),
}

impl Expr {
    /// Its operands, in order.
    pub fn operands(self) -> impl Iterator<Item = ExprId> {
        let operands = match self {
            Self::Unary(_, a) => [Some(a), None, None],
            Self::Binary(_, a, b) => [Some(a), Some(b), None],
            Self::Ternary(_, a, b, c) => [Some(a), Some(b), Some(c)],
            _ => [None; 3],
        };
        operands.into_iter().flatten()
    }
}

/// The earliest time at which an expression's value is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Time {
    /// It is a constant.
    Compile,
    /// It depends on arguments alone.
    Launch,
    /// It depends on the thread's indices, and never changes.
    Start,
    /// It depends on registers.
    Run,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    expr: Expr,
    ty: Type,
    time: Time,
    range: Range,
}

/// The expressions of one graph.
#[derive(Clone, Debug, Default)]
pub struct Exprs {
    entries: IdVec<ExprId, Entry>,
    ids: FxHashMap<Expr, ExprId>,
}

impl Exprs {
    /// A literal.
    pub fn constant(&mut self, value: Scalar) -> ExprId {
        let range = value.as_int().map_or(Range::of(value.ty()), Range::point);
        self.leaf(Expr::Constant(value), value.ty(), Time::Compile, range)
    }

    /// `value` as a literal of type `ty`.
    pub fn int(&mut self, ty: Type, value: i64) -> ExprId {
        self.constant(Scalar::from_int(ty, value))
    }

    /// A scalar argument, as it was declared.
    pub(crate) fn param(&mut self, id: ParamId, ty: Type, range: Range) -> ExprId {
        self.leaf(Expr::Param(id), ty, Time::Launch, range)
    }

    /// An index of the thread, which is below `count`.
    pub(crate) fn hardware(&mut self, which: Hardware, count: u32) -> ExprId {
        let ty = if which == Hardware::Elected { Type::Bool } else { Type::I32 };
        self.leaf(Expr::Hardware(which), ty, Time::Start, Range::new(0, i64::from(count) - 1))
    }

    /// A register, as it was declared.
    pub fn var(&mut self, id: VarId, ty: Type) -> ExprId {
        self.leaf(Expr::Var(id), ty, Time::Run, Range::of(ty))
    }

    /// Whether `id` is one of these.
    pub(crate) fn contains(&self, id: ExprId) -> bool {
        id.index() < self.entries.len()
    }

    /// The expression's type.
    pub fn ty(&self, id: ExprId) -> Type {
        self.entries[id].ty
    }

    /// When its value is known.
    pub fn time(&self, id: ExprId) -> Time {
        self.entries[id].time
    }

    /// Bounds on its value, if it is an integer or a `Bool`.
    pub fn range(&self, id: ExprId) -> Range {
        self.entries[id].range
    }

    /// Its value, if it is an integer or `Bool` literal.
    pub fn as_int(&self, id: ExprId) -> Option<i64> {
        match self[id] {
            Expr::Constant(value) => value.as_int(),
            _ => None,
        }
    }

    /// The expression as a part that varies, if any, plus an integer literal.
    pub fn split_constant(&self, id: ExprId) -> (Option<ExprId>, i64) {
        match self[id] {
            _ if let Some(value) = self.as_int(id) => (None, value),
            Expr::Binary(Binary::Add, a, b) if let Some(value) = self.as_int(b) => (Some(a), value),
            _ => (Some(id), 0),
        }
    }

    /// Every id, operands before their users.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ExprId> + ExactSizeIterator + use<> {
        (0..self.entries.len()).map(ExprId::from_index)
    }

    fn leaf(&mut self, expr: Expr, ty: Type, time: Time, range: Range) -> ExprId {
        *self.ids.entry(expr).or_insert_with(|| self.entries.push(Entry { expr, ty, time, range }))
    }

    /// Interns an operation as it stands, or the one value that it can have.
    pub(crate) fn verbatim(&mut self, expr: Expr) -> ExprId {
        if let Some(&id) = self.ids.get(&expr) {
            return id;
        }
        let ty = match expr {
            Expr::Unary(Unary::Cast(ty), _) => ty,
            Expr::Unary(Unary::Bitcast, a) if self.ty(a) == Type::F32 => Type::I32,
            Expr::Unary(Unary::Bitcast | Unary::Unpack(_), _) => Type::F32,
            Expr::Unary(Unary::RoundTf32, _) | Expr::Binary(Binary::Pack(_), ..) => Type::I32,
            Expr::Binary(Binary::Lt | Binary::Le | Binary::Eq | Binary::Ne, ..) => Type::Bool,
            Expr::Unary(_, a) | Expr::Binary(_, a, _) | Expr::Ternary(_, _, a, _) => self.ty(a),
            _ => unreachable!("leaves have constructors of their own"),
        };
        let range = self.range_of(expr, ty);
        if ty != Type::F32 && range.min == range.max {
            return self.int(ty, range.min);
        }
        let time = expr.operands().map(|id| self.time(id)).fold(Time::Launch, Time::max);
        self.leaf(expr, ty, time, range)
    }
}

impl std::ops::Index<ExprId> for Exprs {
    type Output = Expr;
    fn index(&self, id: ExprId) -> &Expr {
        &self.entries[id].expr
    }
}
