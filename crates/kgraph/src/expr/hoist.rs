//! Division by a value that is known at launch, with the slow part left to the host.

use super::{Binary, ExprId, Exprs, Time, Type, Unary};

impl Exprs {
    /// `op(a, b)` in the wider of their types. Division by what is known at launch becomes a
    /// multiplication.
    pub(crate) fn arithmetic(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        let [a, b] = self.widened(a, b);
        let by_launch =
            self.ty(a) == Type::I32 && self.time(a) > Time::Launch && self.time(b) == Time::Launch;
        match op {
            Binary::Div if by_launch => self.divide_by_multiplying(a, b),
            Binary::Rem if by_launch => {
                let quotient = self.divide_by_multiplying(a, b);
                let whole = self.binary(Binary::Mul, quotient, b);
                self.binary(Binary::Sub, a, whole)
            }
            _ => self.binary(op, a, b),
        }
    }

    /// Both, cast to the wider of their types.
    pub(crate) fn widened(&mut self, a: ExprId, b: ExprId) -> [ExprId; 2] {
        let ty = self.ty(a).max(self.ty(b));
        [a, b].map(|id| self.unary(Unary::Cast(ty), id))
    }

    /// `dividend / divisor` for `I32`s, by one multiplication and one shift. The factor and the shift
    /// depend on the divisor alone, so a back end hoists them to the host with it.
    ///
    /// With `s = ceil(log2 d)` and `f = ceil(2^(31+s) / d)`, which fits 32 bits, `x * f >> (31 + s)`
    /// is exact for `x` below `2^31`: the factor's error, under 1, adds less than `1 / d`.
    pub(crate) fn divide_by_multiplying(&mut self, dividend: ExprId, divisor: ExprId) -> ExprId {
        let one = self.int(Type::I32, 1);
        // The host evaluates this even when no thread divides, so a divisor of 0 must do no harm.
        let divisor = self.binary(Binary::Max, divisor, one);
        let shift = self.unary(Unary::CeilLog2, divisor);
        let [wide_shift, wide_divisor, wide_one] =
            [shift, divisor, one].map(|id| self.unary(Unary::Cast(Type::I64), id));
        let base = self.int(Type::I64, 1 << 31);
        let power = self.binary(Binary::Shl, base, wide_shift);
        let below = self.binary(Binary::Sub, power, wide_one);
        let floor = self.binary(Binary::Div, below, wide_divisor);
        let factor = self.binary(Binary::Add, floor, wide_one);
        let factor = self.unary(Unary::Cast(Type::I32), factor);
        let doubled = self.binary(Binary::Shl, dividend, one);
        let high = self.binary(Binary::MulHigh, doubled, factor);
        self.binary(Binary::Shr, high, shift)
    }
}
