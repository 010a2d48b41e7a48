//! The formula's functions, from the hardware's exponential and reciprocal. Each is good to about 1e-6.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use kgraph::{Builder, Id, Value, expr::Unary};

use crate::expression::{Arithmetic, Formula, Function, Node};

/// The formula's value for one element, from those of its products, operands and parameters in its order.
pub(super) fn evaluate<'b>(k: &'b Builder, formula: &Formula, leaves: &[Value<'b>]) -> Value<'b> {
    let (mut leaves, truth) = (leaves.iter().copied(), |holds: Value<'b>| holds.select(1.0, 0.0));
    formula.evaluate(&mut Vec::new(), |node, values: &[Value<'b>]| match node {
        Node::Number(bits) => k.value(f32::from_bits(bits)),
        Node::Product(_) | Node::EpilogueOperand(_) | Node::Parameter(_) => {
            leaves.next().unwrap_or(k.value(f32::NAN))
        }
        Node::Where(condition, then, otherwise) => values[condition.index()]
            .equals(0.0)
            .select(values[otherwise.index()], values[then.index()]),
        Node::Function(function, x) => apply(function, values[x.index()]),
        Node::Arithmetic(op, first, second) => {
            let (a, b) = (values[first.index()], values[second.index()]);
            match op {
                Arithmetic::Add | Arithmetic::Min | Arithmetic::Max => reduce(op, a, b),
                Arithmetic::Sub => a - b,
                Arithmetic::Mul => a * b,
                Arithmetic::Silence => a.equals(0.0).select(0.0, b),
                Arithmetic::Div => match formula.reciprocal(second) {
                    Some(reciprocal) => a * reciprocal,
                    None => divide(a, b),
                },
                Arithmetic::Pow => power(a, b),
                Arithmetic::Less => truth(a.lt(b)),
                Arithmetic::LessOrEqual => truth(a.le(b)),
                Arithmetic::Equal => truth(a.equals(b)),
                Arithmetic::NotEqual => truth(!a.equals(b)),
            }
        }
    })
}

/// By `Min`, `Max` or else `Add`.
pub(super) fn reduce<'b>(op: Arithmetic, a: Value<'b>, b: Value<'b>) -> Value<'b> {
    match op {
        Arithmetic::Min => a.min(b),
        Arithmetic::Max => a.max(b),
        _ => a + b,
    }
}

pub(super) fn apply(function: Function, x: Value<'_>) -> Value<'_> {
    match function {
        Function::Neg => -x,
        Function::Abs => x.unary(Unary::Abs),
        Function::Relu => x.max(0.0),
        Function::Exp => exp(x),
        Function::Sigmoid => logistic(x * -LOG2_E),
        Function::Silu => x * logistic(x * -LOG2_E),
        Function::Gelu => {
            // (1 + tanh u) / 2 is the sigmoid of 2u, which does not cancel for negative u.
            let slope = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * LOG2_E;
            x * logistic(x * polynomial(x * x, &[slope, slope * 0.044715]))
        }
        Function::GeluErf => {
            let tail = half_erfc(x, FRAC_1_SQRT_2);
            x * x.lt(0.0).select(tail, -tail + 1.0)
        }
        Function::Erf => {
            let series = [1.0, -1.0 / 3.0, 1.0 / 10.0, -1.0 / 42.0].map(|it| it * FRAC_2_SQRT_PI);
            let far = half_erfc(x, 1.0).fma(-2.0, 1.0);
            x.unary(Unary::Abs)
                .lt(0.3)
                .select(x * polynomial(x * x, &series), x.lt(0.0).select(-far, far))
        }
        Function::Rsqrt => {
            let (x, was_tiny) = without_subnormals(x);
            x.unary(Unary::Rsqrt) * was_tiny.select(2f32.powi(32), 1.0)
        }
        Function::Sqrt => {
            let (scaled, was_tiny) = without_subnormals(x);
            let reciprocal = scaled.unary(Unary::Rsqrt);
            let root = scaled * reciprocal;
            let refined = (-root).fma(root, scaled).fma(reciprocal * 0.5, root);
            (x.equals(0.0) | x.equals(f32::INFINITY))
                .select(x, refined * was_tiny.select(2f32.powi(-32), 1.0))
        }
        Function::Log => log(x),
        Function::Tanh => {
            // The closed form cancels near 0, where the series is short.
            let series = x * polynomial(x * x, &[1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0]);
            x.unary(Unary::Abs).lt(0.25).select(series, logistic(x * (2.0 * LOG2_E)).fma(-2.0, 1.0))
        }
    }
}

/// Half of `erfc(|x| * scale)`, by Abramowitz and Stegun 7.1.26.
fn half_erfc(x: Value<'_>, scale: f32) -> Value<'_> {
    let t = x.unary(Unary::Abs).fma(0.3275911 * scale, 1.0).unary(Unary::Recip);
    let series = [0.2548296, -0.28449672, 1.4214138, -1.4531521, 1.0614054].map(|term| term / 2.0);
    t * polynomial(t, &series) * (x * x * (-scale * scale * LOG2_E)).unary(Unary::Exp2)
}

/// `x`, times `2^64` if it is tiny, and whether it is. The hardware's functions take a subnormal as 0.
fn without_subnormals(x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let is_tiny = x.unary(Unary::Abs).lt(2f32.powi(-64));
    (x * is_tiny.select(2f32.powi(64), 1.0), is_tiny)
}

fn log(x: Value<'_>) -> Value<'_> {
    // Near 1 the hardware's error does not shrink with the result, so a series takes over.
    let ratio = (x - 1.0) * (x + 1.0).unary(Unary::Recip);
    let series = ratio * polynomial(ratio * ratio, &[2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0]);
    let (scaled, was_tiny) = without_subnormals(x);
    let far = (scaled.unary(Unary::Log2) - was_tiny.select(64.0, 0.0)) * LN_2;
    (x - 1.06).unary(Unary::Abs).lt(0.35).select(series, far)
}

/// With the special cases of C's `pow`.
fn power<'b>(base: Value<'b>, exponent: Value<'b>) -> Value<'b> {
    let (size, is_whole) = (base.unary(Unary::Abs), |x: Value<'b>| x.unary(Unary::Round).equals(x));
    let is_one = exponent.equals(0.0) | base.equals(1.0) | (size.equals(1.0) & is_whole(exponent));
    let magnitude =
        is_one.select(1.0, exponent.equals(1.0).select(size, exp(exponent * log(size))));
    let is_odd = is_whole(exponent) & !is_whole(exponent * 0.5);
    let signed = (base.unary(Unary::Bitcast).lt(0) & is_odd).select(-magnitude, magnitude);
    (base.lt(0.0) & size.lt(f32::INFINITY) & !is_whole(exponent)).select(f32::NAN, signed)
}

/// Within one unit in the last place, over all of `f32`. `Binary::Div` would branch at each element.
pub(super) fn divide<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    // The hardware's reciprocal neither takes nor gives a subnormal.
    let (size, power) = (b.unary(Unary::Abs), |exponent| 2f32.powi(exponent));
    let scale = size.lt(power(-64)).select(power(64), size.le(power(64)).select(1.0, power(-64)));
    let (a, b) = (a * scale, b * scale);
    let reciprocal = b.unary(Unary::Recip);
    let estimate = a * reciprocal;
    let refined = (-estimate).fma(b, a).fma(reciprocal, estimate);
    // Refining would make a NaN of an infinity, and lose the sign of a zero.
    a.builder().value(0.0).lt(refined.unary(Unary::Abs)).select(refined, estimate)
}

/// The square of `e^(x/2)`, since the hardware's exponential gives no subnormal.
fn exp(x: Value<'_>) -> Value<'_> {
    const LOG2_E_REST: f32 = (std::f64::consts::LOG2_E - LOG2_E as f64) as f32;
    let x = x.max(-128.0).min(128.0);
    let power = x * (LOG2_E / 2.0);
    // What rounding took from the power would cost a large result six bits.
    let lost = x.fma(LOG2_E_REST / 2.0, x.fma(LOG2_E / 2.0, -power));
    let root = power.unary(Unary::Exp2);
    root * (root * lost.fma(2.0 * LN_2, 1.0))
}

/// `1 / (1 + 2^power)`.
fn logistic(power: Value<'_>) -> Value<'_> {
    (power.unary(Unary::Exp2) + 1.0).unary(Unary::Recip)
}

/// From the constant term up.
fn polynomial<'b>(x: Value<'b>, terms: &[f32]) -> Value<'b> {
    let terms = terms.iter().rev().map(|&term| x.builder().value(term));
    terms.reduce(|sum, term| sum.fma(x, term)).unwrap_or(x)
}
