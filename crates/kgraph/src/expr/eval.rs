//! What each operation computes, and the values of expressions at launch.

use std::sync::Arc;

use super::{Binary, Entry, Expr, ExprId, Exprs, Range, Scalar, Ternary, Time, Type, Unary};
use crate::{Id, number, signature::ParamId};

/// Why expressions have no value at a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// An argument is missing, has the wrong type or is outside its range.
    #[error("argument {} is missing, mistyped or outside its declared range", .0.index())]
    Argument(ParamId),
    /// The expression divides or shifts out of range, is mistyped, or needs a running thread.
    #[error("expression {} has no value at this launch", .0.index())]
    Undefined(ExprId),
}

impl Unary {
    /// The result, or `None` for an operand outside the operation's domain.
    pub fn apply(self, a: Scalar) -> Option<Scalar> {
        let flush = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
        let approximate = |f: fn(f32) -> f32| Some(flush(f(flush(a.as_float()?))).into());
        Some(match (self, a) {
            (Self::Neg, Scalar::F32(bits)) => Scalar::F32(bits ^ (1 << 31)),
            (Self::Abs, Scalar::F32(bits)) => Scalar::F32(bits & !(1 << 31)),
            (Self::Neg, _) => Scalar::from_int(a.ty(), a.as_int()?.wrapping_neg()),
            (Self::Abs, _) => Scalar::from_int(a.ty(), a.as_int()?.wrapping_abs()),
            (Self::Not, Scalar::Bool(value)) => Scalar::Bool(!value),
            (Self::Not, _) => Scalar::from_int(a.ty(), !a.as_int()?),
            (Self::Cast(Type::I32), Scalar::F32(bits)) => Scalar::I32(f32::from_bits(bits) as i32),
            (Self::Cast(Type::I64), Scalar::F32(bits)) => Scalar::I64(f32::from_bits(bits) as i64),
            (Self::Round, _) => a.as_float()?.round_ties_even().into(),
            (Self::Cast(ty), _) => Scalar::from_int(ty, a.as_int()?),
            (Self::Bitcast, Scalar::I32(bits)) => Scalar::F32(bits as u32),
            (Self::Bitcast, Scalar::F32(bits)) => Scalar::I32(bits as i32),
            (Self::CeilLog2, Scalar::I32(value @ 1..)) => {
                Scalar::I32(32 - (value - 1).leading_zeros() as i32)
            }
            (Self::Exp2, _) => approximate(f32::exp2)?,
            (Self::Log2, _) => approximate(f32::log2)?,
            (Self::Recip, _) => approximate(f32::recip)?,
            (Self::Rsqrt, _) => approximate(|x| x.sqrt().recip())?,
            (Self::Unpack(element), Scalar::I32(bits)) => {
                number::decode(element, bits as u32).into()
            }
            (Self::RoundTf32, _) => {
                let bits = number::encode(core_types::DataType::Tf32, a.as_float()?);
                Scalar::I32((bits & !0x1fff) as i32)
            }
            _ => return None,
        })
    }
}

impl Binary {
    /// The result, or `None` for operands outside the operation's domain.
    #[inline]
    pub fn apply(self, a: Scalar, b: Scalar) -> Option<Scalar> {
        if a.ty() != b.ty() {
            return None;
        }
        match a.as_int().zip(b.as_int()) {
            Some((x, y)) => self.apply_int(a.ty(), x, y),
            None => self.apply_float(a.as_float()?, b.as_float()?),
        }
    }

    #[inline]
    fn apply_int(self, ty: Type, x: i64, y: i64) -> Option<Scalar> {
        let width = if ty == Type::I64 { 64 } else { 32 };
        let unsigned = |value: i64| value as u64 & (u64::MAX >> (64 - width));
        let value = match self {
            Self::Add => x.wrapping_add(y),
            Self::Sub => x.wrapping_sub(y),
            Self::Mul => x.wrapping_mul(y),
            Self::Div if x >= 0 && y > 0 => x / y,
            Self::Rem if x >= 0 && y > 0 => x % y,
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::Shl if (0..width).contains(&y) => x << y,
            Self::Shr if (0..width).contains(&y) => (unsigned(x) >> y) as i64,
            Self::MulHigh if ty == Type::I32 => ((unsigned(x) * unsigned(y)) >> 32) as i64,
            _ => return self.compare(x, y),
        };
        Some(Scalar::from_int(ty, value))
    }

    fn apply_float(self, x: f32, y: f32) -> Option<Scalar> {
        let value = match self {
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Div => x / y,
            Self::Min | Self::Max if x.is_nan() || y.is_nan() => f32::NAN,
            Self::Min => std::cmp::min_by(x, y, f32::total_cmp),
            Self::Max => std::cmp::max_by(x, y, f32::total_cmp),
            Self::Pack(element) if element.bits() <= 16 && !element.is_integer() => {
                let high = number::encode(element, y) << element.bits();
                return Some(Scalar::I32((number::encode(element, x) | high) as i32));
            }
            _ => return self.compare(x, y),
        };
        Some(value.into())
    }

    fn compare<T: PartialOrd>(self, x: T, y: T) -> Option<Scalar> {
        Some(Scalar::Bool(match self {
            Self::Lt => x < y,
            Self::Le => x <= y,
            Self::Eq => x == y,
            Self::Ne => x != y,
            _ => return None,
        }))
    }
}

impl Ternary {
    /// The result, or `None` for operands of the wrong types.
    pub fn apply(self, a: Scalar, b: Scalar, c: Scalar) -> Option<Scalar> {
        Some(match (self, a, b, c) {
            (Self::Select, Scalar::Bool(first), ..) => [c, b][usize::from(first)],
            (Self::Fma, ..) => a.as_float()?.mul_add(b.as_float()?, c.as_float()?).into(),
            (Self::FunnelShift, Scalar::I32(low), Scalar::I32(high), Scalar::I32(by)) => {
                Scalar::I32((((i64::from(high) << 32) | i64::from(low as u32)) >> (by & 31)) as i32)
            }
            (Self::BitSelect, Scalar::I32(mask), Scalar::I32(ones), Scalar::I32(zeros)) => {
                Scalar::I32(mask & ones | !mask & zeros)
            }
            (Self::PermuteBytes, Scalar::I32(low), Scalar::I32(high), Scalar::I32(nibbles)) => {
                let byte = |index: usize| {
                    let nibble = (nibbles >> (4 * index)) as usize;
                    let byte = [low, high][nibble / 4 % 2].to_le_bytes()[nibble % 4];
                    if nibble & 8 == 0 { byte } else { (byte.cast_signed() >> 7).cast_unsigned() }
                };
                Scalar::I32(i32::from_le_bytes(std::array::from_fn(byte)))
            }
            (Self::PairFma(element), Scalar::I32(a), Scalar::I32(b), Scalar::I32(c))
                if element.bits() == 16 =>
            {
                Scalar::I32(number::pair_fma(element, [a, b, c].map(i32::cast_unsigned)) as i32)
            }
            _ => return None,
        })
    }
}

/// The values that one launch's arguments give the expressions that are known by then.
#[derive(Clone, Debug)]
pub struct LaunchValues {
    values: Vec<Option<Scalar>>,
    positions: Arc<[u32]>,
}

/// The expressions that are known at launch, which are a small part of all, for many launches.
#[derive(Clone, Debug)]
pub struct LaunchExprs {
    entries: Vec<Entry>,
    /// Of each of the graph's expressions among those; past the end for a later one.
    positions: Arc<[u32]>,
}

impl LaunchValues {
    /// The value of an expression.
    pub fn get(&self, id: ExprId) -> Result<Scalar, EvalError> {
        let value = self.positions.get(id.index()).and_then(|&at| *self.values.get(at as usize)?);
        value.ok_or(EvalError::Undefined(id))
    }

    /// The value of an integer expression that must not be negative.
    pub fn size(&self, id: ExprId) -> Result<u64, EvalError> {
        let size = self.get(id)?.as_int().and_then(|value| u64::try_from(value).ok());
        size.ok_or(EvalError::Undefined(id))
    }
}

impl Exprs {
    /// Evaluates all that is known at launch. `arguments` are in the order of the parameters.
    pub fn at_launch(&self, arguments: &[Scalar]) -> Result<LaunchValues, EvalError> {
        self.launch_exprs().evaluate(arguments)
    }

    /// What [`at_launch`](Self::at_launch) evaluates.
    pub fn launch_exprs(&self) -> LaunchExprs {
        let mut entries = Vec::new();
        let positions = self.entries.values().iter().map(|entry| {
            if entry.time > Time::Launch {
                return u32::MAX;
            }
            entries.push(*entry);
            entries.len() as u32 - 1
        });
        LaunchExprs { positions: positions.collect(), entries }
    }
}

impl LaunchExprs {
    /// As [`Exprs::at_launch`].
    pub fn evaluate(&self, arguments: &[Scalar]) -> Result<LaunchValues, EvalError> {
        let mut values: Vec<Option<Scalar>> = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            let value = match entry.expr {
                Expr::Param(param) => {
                    let in_range = |value| entry.range.covers(Range::point(value));
                    let fits = |value: &&Scalar| {
                        value.ty() == entry.ty && value.as_int().is_none_or(in_range)
                    };
                    Some(
                        *arguments
                            .get(param.index())
                            .filter(fits)
                            .ok_or(EvalError::Argument(param))?,
                    )
                }
                expr => expr.apply(|id| *values.get(self.positions[id.index()] as usize)?),
            };
            values.push(value);
        }
        Ok(LaunchValues { values, positions: Arc::clone(&self.positions) })
    }
}

impl Expr {
    /// The value of a literal, or of an operation whose operands have values.
    pub(crate) fn apply(self, operand: impl Fn(ExprId) -> Option<Scalar>) -> Option<Scalar> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Unary(op, a) => op.apply(operand(a)?),
            Self::Binary(op, a, b) => op.apply(operand(a)?, operand(b)?),
            Self::Ternary(op, a, b, c) => op.apply(operand(a)?, operand(b)?, operand(c)?),
            Self::Param(_) | Self::Hardware(_) | Self::Var(_) => None,
        }
    }
}
