//! Times that add up exactly, so that simultaneous events are seen to be.

use std::ops::Add;

/// Whole picoseconds. The range is far beyond what the limits on sizes and speeds can reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Time(u128);

impl Time {
    pub(crate) const ZERO: Self = Self(0);

    /// A duration, rounded up to at least a picosecond so that nothing is planned too early.
    pub(crate) fn lasting(micros: f64) -> Self {
        const ROUNDING_NOISE: f64 = 1e-4;
        let picos = (micros * 1e6 - ROUNDING_NOISE).ceil();
        // The narrow conversion is much the faster.
        Self(if picos < 1e18 { u128::from((picos as u64).max(1)) } else { picos as u128 })
    }

    pub(crate) fn micros(self) -> f64 {
        u64::try_from(self.0).map_or_else(|_| self.0 as f64, |picos| picos as f64) / 1e6
    }
}

impl Add for Time {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}
