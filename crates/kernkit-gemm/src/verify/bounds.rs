//! What a right kernel may compute: intervals that follow `f32` through rounding, overflow and NaN.

use core_types::DataType;
use kgraph::number;
use smallvec::SmallVec;

use crate::expression::{Arithmetic, Function};

/// The relative error of an approximated function, and of its argument inside it.
const FUNCTION_ERROR: f64 = 4e-6;
const ARGUMENT_ERROR: f64 = 4e-7;
/// The relative error of arithmetic, which may multiply by a rounded reciprocal.
const ARITHMETIC_ERROR: f64 = 2.5e-7;
/// The relative error of a power, for each factor of e in it.
const POWER_ERROR: f64 = 2e-6;
/// Activations may give zero for anything smaller.
const FLUSHED: f64 = 1e-35;
/// Almost half of the least subnormal: what lets a tiny result round either way.
const UNDERFLOW: f64 = 7e-46;

/// A value of the reference, and those that a right kernel may have in its place.
#[derive(Clone, Copy)]
pub(super) struct Bounded {
    pub(super) value: f64,
    /// The least and the greatest, unless it must be NaN.
    ends: Option<[f64; 2]>,
    may_be_nan: bool,
}

impl Bounded {
    pub(super) fn exact(value: f64) -> Self {
        Self::spanning(value, [value])
    }

    pub(super) fn within(value: f64, error: f64) -> Self {
        Self::spanning(value, [value - error, value + error])
    }

    pub(super) fn map(self, function: Function) -> Self {
        use Function::*;
        if let Neg | Abs | Relu = function {
            return self.image(function, None);
        }
        let x = self.widened(|end| ARGUMENT_ERROR * end.abs());
        let lowest = match function {
            Silu => Some(-1.278_464_5),
            Gelu => Some(-0.752_461_4),
            GeluErf => Some(-0.751_791_5),
            _ => None,
        };
        // Only `gelu_erf` has an error that does not shrink with its result.
        let slack = if function == GeluErf { ARGUMENT_ERROR * x.value.abs().min(8.0) } else { 0.0 };
        let y = x.image(function, lowest).widened(|_| slack);
        let flushes = |end: f64| !matches!(function, Exp | Erf) && end.abs() < FLUSHED;
        y.widened(|end| if flushes(end) { end.abs() } else { 0.0 }).rounded(FUNCTION_ERROR)
    }

    pub(super) fn combine(op: Arithmetic, a: Self, b: Self) -> Self {
        let exact = Self::unrounded(op, a, b);
        match op {
            // The logarithm's error is multiplied by the exponent.
            Arithmetic::Pow => {
                let lost = |end: f64| POWER_ERROR * end.abs() * end.abs().ln().abs().min(128.0);
                exact.widened(lost).rounded(FUNCTION_ERROR)
            }
            Arithmetic::Less
            | Arithmetic::LessOrEqual
            | Arithmetic::Equal
            | Arithmetic::NotEqual => exact,
            _ => exact.rounded(ARITHMETIC_ERROR),
        }
    }

    fn unrounded(op: Arithmetic, a: Self, b: Self) -> Self {
        let apply = |x: f64, y: f64| match op {
            Arithmetic::Silence if x == 0.0 => 0.0,
            Arithmetic::Silence => y,
            Arithmetic::Pow => x.powf(y),
            Arithmetic::Less => f64::from(x < y),
            Arithmetic::LessOrEqual => f64::from(x <= y),
            Arithmetic::Equal => f64::from(x == y),
            Arithmetic::NotEqual => f64::from(x != y),
            _ if x.is_nan() || y.is_nan() => f64::NAN,
            Arithmetic::Add => x + y,
            Arithmetic::Sub => x - y,
            Arithmetic::Mul => x * y,
            Arithmetic::Div => x / y,
            Arithmetic::Min => x.min(y),
            Arithmetic::Max => x.max(y),
        };
        let others = b.points();
        let corners = a.points().into_iter().flat_map(|x| others.iter().map(move |&y| apply(x, y)));
        // Two intervals may be equal in between their ends.
        let is_equality = matches!(op, Arithmetic::Equal | Arithmetic::NotEqual);
        let meets =
            is_equality && a.ends.zip(b.ends).is_some_and(|(a, b)| a[0] <= b[1] && b[0] <= a[1]);
        Self::spanning(apply(a.value, b.value), corners.chain(meets.then(|| apply(0.0, 0.0))))
    }

    /// `otherwise` where this is 0, and else `then`.
    pub(super) fn select(self, then: Self, otherwise: Self) -> Self {
        let branch = |condition: f64| if condition == 0.0 { otherwise } else { then };
        Self::spanning(
            branch(self.value).value,
            self.points().into_iter().flat_map(|it| branch(it).points()),
        )
    }

    /// Whether some value within the bounds rounds to `found`.
    pub(super) fn admits(self, element: DataType, found: f64) -> bool {
        let contains =
            |[low, high]: [f64; 2]| (round(element, low)..=round(element, high)).contains(&found);
        if found.is_nan() { self.may_be_nan } else { self.ends.is_some_and(contains) }
    }

    /// From the least to the greatest.
    pub(super) fn width(self) -> f64 {
        self.ends.map_or(0.0, |[low, high]| if low == high { 0.0 } else { high - low })
    }

    fn spanning(value: f64, points: impl IntoIterator<Item = f64>) -> Self {
        let mut bounded = Self { value, ends: None, may_be_nan: false };
        for point in points {
            if point.is_nan() {
                bounded.may_be_nan = true;
                continue;
            }
            let [low, high] = bounded.ends.get_or_insert([point; 2]);
            *low = std::cmp::min_by(*low, point, f64::total_cmp);
            *high = std::cmp::max_by(*high, point, f64::total_cmp);
        }
        bounded
    }

    /// The values between which every operation is monotonic.
    fn points(self) -> SmallVec<[f64; 8]> {
        let mut points: SmallVec<_> = self.ends.into_iter().flatten().collect();
        if self.ends.is_some_and(|[low, high]| low.is_sign_negative() && high.is_sign_positive()) {
            points.extend([-0.0, 0.0]);
        }
        points.extend(self.may_be_nan.then_some(f64::NAN));
        points
    }

    /// `turn` is where the function changes direction, other than at zero.
    fn image(self, function: Function, turn: Option<f64>) -> Self {
        let turn =
            turn.filter(|turn| self.ends.is_some_and(|[low, high]| (low..high).contains(turn)));
        let points = self.points().into_iter().chain(turn);
        Self::spanning(apply(function, self.value), points.map(|x| apply(function, x)))
    }

    /// Moves each finite end outwards.
    fn widened(self, by: impl Fn(f64) -> f64) -> Self {
        let moved = |end: f64, sign: f64| match by(end) {
            distance if distance > 0.0 && end.is_finite() => end + sign * distance,
            _ => end,
        };
        Self { ends: self.ends.map(|[low, high]| [moved(low, -1.0), moved(high, 1.0)]), ..self }
    }

    /// As an operation with this relative error leaves it in `f32`.
    fn rounded(self, error: f64) -> Self {
        let wide = self.widened(|end| error * end.abs() + UNDERFLOW.min(end.abs() / 2.0));
        let narrow = |value: f64| f64::from(value as f32);
        Self {
            value: if (self.value as f32).is_normal() { self.value } else { narrow(self.value) },
            ends: wide.ends.map(|ends| ends.map(narrow)),
            ..self
        }
    }
}

/// A reduction of bounded values, in any order.
#[derive(Clone, Copy)]
pub(super) struct Reduced {
    op: Arithmetic,
    exact: Bounded,
    magnitudes: f64,
    count: f64,
}

impl Reduced {
    pub(super) fn new(op: Arithmetic) -> Self {
        Self { op, exact: Bounded::exact(op.identity().into()), magnitudes: 0.0, count: 0.0 }
    }

    pub(super) fn add(&mut self, term: Bounded) {
        self.exact = Bounded::unrounded(self.op, self.exact, term);
        self.magnitudes += if term.value.is_finite() { term.value.abs() } else { 0.0 };
        self.count += 1.0;
    }

    pub(super) fn total(self) -> Bounded {
        let roundings =
            if self.op == Arithmetic::Add { 16.0 + self.count.sqrt().sqrt() } else { 0.0 };
        self.exact.widened(|_| self.magnitudes * roundings * 2f64.powi(-24)).rounded(0.0)
    }

    /// The width of the total if the terms stray independently.
    pub(super) fn typical_width(self) -> f64 {
        self.exact.width() / if self.op == Arithmetic::Add { self.count.sqrt() } else { 1.0 }
    }
}

/// The nearest `element`.
pub(super) fn round(element: DataType, value: f64) -> f64 {
    number::decode(element, number::encode(element, value as f32)).into()
}

fn apply(function: Function, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match function {
        Function::Neg => -x,
        Function::Abs => x.abs(),
        Function::Relu => {
            if x <= 0.0 {
                0.0
            } else {
                x
            }
        }
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        Function::Sqrt => x.sqrt(),
        Function::Rsqrt => x.sqrt().recip(),
        Function::Erf => libm::erf(x),
        Function::Tanh => x.tanh(),
        Function::Sigmoid => sigmoid(x),
        Function::Silu => x * sigmoid(x),
        Function::Gelu => {
            x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3)))
        }
        Function::GeluErf => 0.5 * x * libm::erfc(-x / std::f64::consts::SQRT_2),
    }
}
