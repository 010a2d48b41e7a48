//! The types of expressions, and their values.

/// The type of a register or an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Type {
    /// True or false.
    Bool,
    /// A signed integer, or 32 bits of data.
    I32,
    /// A signed integer.
    I64,
    /// IEEE binary32.
    F32,
}

/// A value of any [`Type`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// A 32-bit integer.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// The bits of an `f32`.
    F32(u32),
}

impl Scalar {
    /// `value` cast to `ty`.
    pub fn from_int(ty: Type, value: i64) -> Self {
        match ty {
            Type::Bool => Self::Bool(value != 0),
            Type::I32 => Self::I32(value as i32),
            Type::I64 => Self::I64(value),
            Type::F32 => (value as f32).into(),
        }
    }

    /// Its type.
    pub fn ty(self) -> Type {
        match self {
            Self::Bool(_) => Type::Bool,
            Self::I32(_) => Type::I32,
            Self::I64(_) => Type::I64,
            Self::F32(_) => Type::F32,
        }
    }

    /// The number, unless it is a float.
    pub fn as_int(self) -> Option<i64> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            Self::F32(_) => None,
        }
    }

    /// The number, if it is a float.
    pub fn as_float(self) -> Option<f32> {
        match self {
            Self::F32(bits) => Some(f32::from_bits(bits)),
            _ => None,
        }
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::F32(value.to_bits())
    }
}
