//! Intervals of integers.

use super::Type;

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The least.
    pub min: i64,
    /// The greatest.
    pub max: i64,
}

impl Range {
    /// From `min` to `max`.
    pub(crate) const fn new(min: i64, max: i64) -> Self {
        Self { min, max }
    }

    /// One value.
    pub(crate) const fn point(value: i64) -> Self {
        Self::new(value, value)
    }

    /// All values of a type.
    pub(crate) const fn of(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::new(0, 1),
            Type::I32 => Self::new(i32::MIN as i64, i32::MAX as i64),
            Type::I64 | Type::F32 => Self::new(i64::MIN, i64::MAX),
        }
    }

    /// Whether all of `other` is in this.
    pub(crate) const fn covers(self, other: Self) -> bool {
        self.min <= other.min && other.max <= self.max
    }
}
