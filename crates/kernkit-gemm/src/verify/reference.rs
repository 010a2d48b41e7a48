//! The reference: the problem as it was stated, in `f64`, with a bound on what rounding can change.

use std::ops::Range;

use core_types::DataType;
use kgraph::{Id, number};
use ndarray::{Array1, Array2, Axis, linalg::general_mat_mul};
use rayon::prelude::*;

use super::{Mismatch, Operands};
use crate::{
    Problem, Tensor,
    expression::{Arithmetic, Function, Node},
};

/// The elements of operands that one comparison may read.
const MOST_READS: u64 = 1 << 22;
/// The most rows, and the most columns, that it takes of each matrix.
const MOST_LINES: u64 = 512;
const MOST_MATRICES: u64 = 8;
/// The relative error of one operation in `f32`, or of an approximated function.
const OPERATION_ERROR: f64 = 4e-6;

/// The elements that are compared: each of some rows in each of some columns of some matrices.
pub(super) struct Sample([Vec<u64>; 3]);

/// A value, and how far a right kernel may be from it.
#[derive(Clone, Copy)]
struct Bounded {
    value: f64,
    error: f64,
}

impl Sample {
    /// Everything if it is small, and otherwise an even spread that includes the edges.
    pub(super) fn spread(problem: &Problem) -> Self {
        let (sizes, counts) =
            ([problem.size[0], problem.size[1], problem.batch], Self::counts(problem));
        Self([0, 1, 2].map(|axis| spread(sizes[axis], counts[axis]).collect()))
    }

    /// The rows and columns of some elements in these byte ranges of the result.
    pub(super) fn within(problem: &Problem, ranges: &[Range<usize>]) -> Self {
        let (d, sizes) = (&problem.d, [problem.size[0], problem.size[1], problem.batch]);
        let mut slowest_first = [0, 1, 2];
        slowest_first.sort_by_key(|&axis| std::cmp::Reverse(d.all_strides()[axis]));
        let (mut sample, mut random) = (Self(Default::default()), fastrand::Rng::with_seed(0));
        let count = Self::counts(problem)[0].min(128) as usize;
        for turn in 0..count {
            let Some(range) = ranges.get(turn * ranges.len().saturating_sub(1) / (count - 1))
            else {
                break;
            };
            let byte = if turn == 0 {
                range.start
            } else if turn + 1 == count {
                range.end - 1
            } else {
                random.usize(range.clone())
            };
            let mut rest = byte as u64 / u64::from(d.element.bytes());
            for axis in slowest_first {
                let index = if sizes[axis] > 1 { rest / d.all_strides()[axis] } else { 0 };
                rest -= index * d.all_strides()[axis];
                sample.0[axis].push(index);
            }
        }
        for indices in &mut sample.0 {
            indices.sort_unstable();
            indices.dedup();
        }
        sample
    }

    fn counts(problem: &Problem) -> [u64; 3] {
        let matrices = problem.batch.clamp(1, MOST_MATRICES);
        let lines = (MOST_READS / (2 * matrices * problem.size[2].max(1))).clamp(16, MOST_LINES);
        [lines, lines, matrices]
    }
}

/// `count` indices below `size`, one from each of as many even stretches, with the first and the last.
fn spread(size: u64, count: u64) -> impl Iterator<Item = u64> {
    let (count, mut random) = (count.min(size), fastrand::Rng::with_seed(size));
    (0..count).map(move |turn| match turn {
        0 => 0,
        _ if turn + 1 == count => size - 1,
        _ => random.u64(turn * size / count..(turn + 1) * size / count),
    })
}

/// The relative error of the sampled elements of `result` that are `is_written`.
pub(super) fn compare(
    operands: &Operands,
    sample: &Sample,
    result: &[u8],
    is_written: impl Fn(usize) -> bool,
) -> Result<f64, Mismatch> {
    let (problem, inputs, [rows, cols, matrices]) =
        (operands.problem(), operands.inputs(), &sample.0);
    let (mut error_squares, mut squares, mut values) = (0.0, 0.0, Vec::new());
    for &matrix in matrices {
        let factors = problem
            .expression
            .products
            .iter()
            .map(|pair| pair.map(|at| (inputs[at], &problem.inputs[at])));
        let products: Vec<_> = factors
            .map(|factors| product(factors, [rows, cols], problem.size[2], matrix))
            .collect();
        for (i, j) in ndarray::indices((rows.len(), cols.len())) {
            let at = [rows[i], cols[j], matrix];
            if !is_written(problem.d.offset(at)) {
                continue;
            }
            let reference =
                problem.expression.formula.evaluate(&mut values, |node, values: &[Bounded]| {
                    match node {
                        Node::Number(bits) => Bounded::exact(f32::from_bits(bits).into()),
                        Node::Product(index) => products[index][[i, j]],
                        Node::Addend(position) => {
                            let [rows, cols] =
                                problem.expression.operands()[position].role.shape(problem.size);
                            Bounded::exact(read(
                                inputs[position],
                                &problem.inputs[position],
                                [at[0] % rows, at[1] % cols, matrix],
                            ))
                        }
                        Node::Function(function, x) => {
                            values[x.index()].map(|x| apply(function, x))
                        }
                        Node::Arithmetic(op, a, b) => {
                            Bounded::combine(op, values[a.index()], values[b.index()])
                        }
                    }
                });
            let (found, expected) = (read(result, &problem.d, at), reference.value);
            if !reference.admits(problem.d.element, found) {
                return Err(Mismatch::Value { at, found, expected });
            }
            if (found - expected).is_finite() {
                error_squares += (found - expected).powi(2);
                squares += expected.powi(2);
            }
        }
    }
    Ok(if squares > 0.0 { (error_squares / squares).sqrt() } else { f64::sqrt(error_squares) })
}

fn product(
    factors: [(&[u8], &Tensor); 2],
    lines: [&Vec<u64>; 2],
    depth: u64,
    matrix: u64,
) -> Array2<Bounded> {
    const STRETCH: u64 = 512;
    let shape = lines.map(Vec::len);
    let zeros = || (Array2::<f64>::zeros(shape), shape.map(Array1::<f64>::zeros));
    let add_stretch = |(mut sums, mut squares): (Array2<f64>, [Array1<f64>; 2]), first: u64| {
        let [left, right] = [0, 1].map(|side| {
            let ((bytes, tensor), length) = (factors[side], STRETCH.min(depth - first) as usize);
            let at =
                |line: u64, k: u64| if side == 0 { [line, k, matrix] } else { [k, line, matrix] };
            let part = Array2::from_shape_fn((shape[side], length), |(line, k)| {
                read(bytes, tensor, at(lines[side][line], first + k as u64))
            });
            squares[side] += &part.map_axis(Axis(1), |line| line.dot(&line));
            part
        });
        general_mat_mul(1.0, &left, &right.t(), 1.0, &mut sums);
        (sums, squares)
    };
    // A fixed split keeps the sums' order, and so the reported error, the same on any number of cores.
    let firsts: Vec<_> = (0..depth).step_by(STRETCH as usize).collect();
    let parts: Vec<_> = firsts
        .par_chunks(firsts.len().div_ceil(8).max(1))
        .map(|firsts| firsts.iter().copied().fold(zeros(), add_stretch))
        .collect();
    let (sums, [left, right]) =
        parts.into_iter().fold(zeros(), |(sums, [left, right]), (more, squares)| {
            (sums + more, [left + &squares[0], right + &squares[1]])
        });

    // Matrix units truncate each partial sum: to 24 bits, or to 14 within a line of 8-bit elements.
    let relative = 2f64.powi(if factors[0].1.element.bytes() == 1 { -9 } else { -19 })
        + depth as f64 * 2f64.powi(-25);
    Array2::from_shape_fn(shape, |(i, j)| {
        let typical = (left[i] * right[j] / depth.max(1) as f64).sqrt();
        Bounded { value: sums[[i, j]], error: relative * (typical + sums[[i, j]].abs()) }
    })
}

fn read(bytes: &[u8], tensor: &Tensor, at: [u64; 3]) -> f64 {
    let bytes = &bytes[tensor.offset(at)..][..tensor.element.bytes() as usize];
    number::decode(
        tensor.element,
        bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte)),
    )
    .into()
}

fn apply(function: Function, x: f64) -> f64 {
    match function {
        Function::Neg => -x,
        Function::Abs => x.abs(),
        Function::Relu => x.max(0.0),
        Function::Exp => x.exp(),
        Function::Tanh => x.tanh(),
        Function::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Function::Silu => x / (1.0 + (-x).exp()),
        Function::Gelu => {
            0.5 * x
                * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        Function::GeluErf => 0.5 * x * libm::erfc(-x / std::f64::consts::SQRT_2),
    }
}

impl Bounded {
    fn exact(value: f64) -> Self {
        Self { value, error: 0.0 }
    }

    /// `value` after one more operation, given what it is at the ends of its operands' bounds.
    fn rounded(value: f64, extremes: impl IntoIterator<Item = f64>, slack: f64) -> Self {
        let spread =
            extremes.into_iter().map(|extreme| (extreme - value).abs()).fold(0.0, f64::max);
        // Past the range of `f32`, a kernel has infinities and NaNs where this has numbers.
        let is_in_range = value.abs() + spread < 1e37;
        let error = spread + OPERATION_ERROR * value.abs() + slack + 1e-35;
        Self { value, error: if is_in_range { error } else { f64::INFINITY } }
    }

    fn ends(self) -> [f64; 2] {
        [self.value - self.error, self.value + self.error]
    }

    fn map(self, function: impl Fn(f64) -> f64) -> Self {
        let x = Self { error: self.error + 4e-7 * self.value.abs(), ..self };
        let slack = if x.error.is_finite() { 4e-7 * x.value.abs().min(8.0) } else { f64::INFINITY };
        Self::rounded(function(x.value), x.ends().map(function), slack)
    }

    fn combine(op: Arithmetic, a: Self, b: Self) -> Self {
        let apply = |x: f64, y: f64| match op {
            Arithmetic::Add => x + y,
            Arithmetic::Sub => x - y,
            Arithmetic::Scale if x == 0.0 => 0.0,
            Arithmetic::Mul | Arithmetic::Scale => x * y,
            Arithmetic::Div => x / y,
            Arithmetic::Min => x.min(y),
            Arithmetic::Max => x.max(y),
        };
        let is_unbounded =
            (op == Arithmetic::Div && b.value.abs() <= b.error) || !(a.error + b.error).is_finite();
        let corners = a.ends().into_iter().flat_map(|x| b.ends().map(|y| apply(x, y)));
        Self::rounded(
            apply(a.value, b.value),
            corners,
            if is_unbounded { f64::INFINITY } else { 0.0 },
        )
    }

    /// Whether some value within the bound rounds to `found`.
    fn admits(self, element: DataType, found: f64) -> bool {
        let round = |value: f32| f64::from(number::decode(element, number::encode(element, value)));
        let [low, high] = self.ends().map(|end| end as f32);
        self.error.is_infinite()
            || (round(low.next_down())..=round(high.next_up())).contains(&found)
    }
}
