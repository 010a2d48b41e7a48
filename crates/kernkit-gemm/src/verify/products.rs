//! Products in `f64`, with a bound on what rounding can change.

use core_types::DataType;
use kgraph::number;
use ndarray::{Array1, Array2, Axis, linalg::general_mat_mul};
use rayon::prelude::*;

use super::{
    Operands,
    bounds::round,
    forms::{Ends, Matrix},
};
use crate::{Format, Problem, Tensor, expression::Product};

/// One element of a product.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    pub(super) value: f64,
    /// How far rounding may move it.
    pub(super) error: f64,
    /// The size of sums of such terms, and so how far a fault moves it.
    pub(super) typical: f64,
}

/// One product of one matrix, at these rows and columns.
pub(super) fn product(
    operands: &Operands,
    index: usize,
    rows: [&[u64]; 2],
    matrix: u64,
) -> Array2<Sum> {
    let Some(ends) = Ends::new(operands.problem(), &operands.inputs()) else {
        return dense_product(operands, index, rows, [matrix; 2]);
    };
    let (mut sums, mut first) = (Array2::default(rows.map(<[_]>::len)), 0);
    for own in rows[0].chunk_by(|&one, &next| ends.expert(one) == ends.expert(next)) {
        if let Some(expert) = ends.expert(own[0]) {
            let part = dense_product(operands, index, [own, rows[1]], [0, expert]);
            sums.slice_axis_mut(Axis(0), (first..first + own.len()).into()).assign(&part);
        }
        first += own.len();
    }
    sums
}

/// Of one matrix on the left, and one on the right.
fn dense_product(
    operands: &Operands,
    index: usize,
    rows: [&[u64]; 2],
    [matrix, right_matrix]: [u64; 2],
) -> Array2<Sum> {
    const STRETCH: u64 = 512;
    let (problem, inputs) = (operands.problem(), operands.inputs());
    let product @ Product { operands: pair, norm } = problem.expression.products[index];
    let (k, element) = (problem.extents(pair[0])[1], problem.inputs[pair[0]].element);
    let [left, right] = pair.map(|position| Matrix::new(problem, &inputs, position));
    let input = |position: usize, at| read(inputs[position], &problem.inputs[position], at);
    // A norm reads all the bits of a type that a product would round.
    let unrounded = |at| {
        let element = if element == DataType::Tf32 { DataType::F32 } else { element };
        read(inputs[pair[0]], &Tensor { element, ..problem.inputs[pair[0]] }, at)
    };
    let scale = |epsilon: u32, &row: &u64| {
        let squares: f64 = (0..k).map(|step| unrounded([row, step, matrix]).powi(2)).sum();
        (squares / k as f64 + f64::from(f32::from_bits(epsilon))).sqrt().recip()
    };
    let scales: Vec<_> =
        norm.iter().flat_map(|norm| rows[0].iter().map(|row| scale(norm.epsilon, row))).collect();
    let element_of = |side: usize, row: usize, step: u64| match (side, norm) {
        (0, None) => left.value([rows[0][row], step, matrix]),
        (0, Some(norm)) => {
            let weight = norm.weight.map_or(1.0, |at| input(at, [0, step, matrix]));
            round(element, unrounded([rows[0][row], step, matrix]) * scales[row] * weight)
        }
        _ => right.value([step, rows[1][row], right_matrix]),
    };
    // A kernel may round a form's values to the other side's type. Where that is all it may do, a second
    // product tells how far the sums then move.
    let rounded_to = wide_element(problem, &product).filter(|&to| {
        has_form(problem, &product)
            && left.rounds_once(to, matrix)
            && right.rounds_once(to, right_matrix)
    });
    let shape = rows.map(<[_]>::len);
    let zeros = || ([shape; 2].map(Array2::<f64>::zeros), shape.map(Array1::<f64>::zeros));
    let add_stretch = |(mut sums, mut squares): ([Array2<f64>; 2], [Array1<f64>; 2]),
                       first: u64| {
        let [left, right] = [0, 1].map(|side| {
            let length = STRETCH.min(k - first) as usize;
            let part = Array2::from_shape_fn((shape[side], length), |(row, step)| {
                element_of(side, row, first + step as u64)
            });
            squares[side] += &part.map_axis(Axis(1), |row| row.dot(&row));
            part
        });
        general_mat_mul(1.0, &left, &right.t(), 1.0, &mut sums[0]);
        if let Some(to) = rounded_to {
            let [left, right] = [left, right].map(|it| it.mapv_into(|value| round(to, value)));
            general_mat_mul(1.0, &left, &right.t(), 1.0, &mut sums[1]);
        }
        (sums, squares)
    };
    // A fixed split keeps the sums' order, and so the reported error, the same on any number of cores.
    let firsts: Vec<_> = (0..k).step_by(STRETCH as usize).collect();
    let parts: Vec<_> = firsts
        .par_chunks(firsts.len().div_ceil(8).max(1))
        .map(|firsts| firsts.iter().copied().fold(zeros(), add_stretch))
        .collect();
    let ([sums, rounded], squares) =
        parts.into_iter().fold(zeros(), |([sums, rounded], [left, right]), (more, squares)| {
            ([sums + &more[0], rounded + &more[1]], [left + &squares[0], right + &squares[1]])
        });

    let relative = rounded_to
        .map_or_else(|| product_error(problem, &product, k as f64), |to| sum_error(to, k as f64))
        + norm.map_or(0.0, |_| norm_error(element, k as f64));
    Array2::from_shape_fn(shape, |(i, j)| {
        let (value, typical) =
            (sums[[i, j]], (squares[0][i] * squares[1][j] / k.max(1) as f64).sqrt());
        // An exact sum is still rounded when it becomes an `f32`.
        let rounding = if relative == 0.0 { (f64::from(value as f32) - value).abs() } else { 0.0 };
        let moved = rounded_to.map(|_| (rounded[[i, j]] - value).abs()).filter(|it| it.is_finite());
        Sum {
            value,
            error: relative * (typical + value.abs()) + rounding + moved.unwrap_or(0.0),
            typical,
        }
    })
}

/// The type of the side that is not quantised.
fn wide_element(problem: &Problem, product: &Product) -> Option<DataType> {
    let wide = product.operands.into_iter().find(|&at| !problem.is_quantised(at));
    wide.map(|at| problem.inputs[at].element)
}

fn has_form(problem: &Problem, product: &Product) -> bool {
    product.operands.into_iter().any(|at| problem.expression.format(at) != Format::Plain)
}

/// The relative error that a product may have.
fn product_error(problem: &Problem, product: &Product, k: f64) -> f64 {
    let has_form = has_form(problem, product);
    match wide_element(problem, product) {
        _ if problem.is_exact(product) => 0.0,
        // A form's values, and its scales before them, may be rounded to the other side's type.
        Some(DataType::Bf16) if has_form => 2f64.powi(-6) + sum_error(DataType::Bf16, k),
        Some(element) if has_form => 2f64.powi(-9) + sum_error(element, k),
        Some(element) => sum_error(element, k),
        // Two forms may both be rounded to `Tf32`.
        None if has_form => 2f64.powi(-10) + sum_error(DataType::E4m3, k),
        None => sum_error(DataType::E4m3, k),
    }
}

/// The relative error that a sum of random terms may have.
fn sum_error(element: DataType, k: f64) -> f64 {
    // Each matrix instruction truncates its sums: to 24 bits, or to 14 within a k-block of 8-bit elements.
    let truncations = k * f64::from(element.bytes()) / 32.0 * 2f64.powi(-23);
    match element {
        DataType::F32 => 2f64.powi(-20) + k.sqrt() * 2f64.powi(-24),
        _ if element.is_float8() => 2f64.powi(-9) + truncations,
        _ => 2f64.powi(-19) + truncations,
    }
}

/// And that of a normalised operand, a few of whose elements may have been rounded the other way.
fn norm_error(element: DataType, k: f64) -> f64 {
    let share = (16.0 / k.sqrt() + 0.03).min(2.0);
    match element {
        DataType::F32 => 2f64.powi(-19),
        DataType::Bf16 => 2f64.powi(-7) * share,
        _ => 2f64.powi(-10) * share,
    }
}

pub(super) fn read(bytes: &[u8], tensor: &Tensor, at: [u64; 3]) -> f64 {
    let bytes = &bytes[tensor.offset(at)..][..tensor.element.bytes() as usize];
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
    match tensor.element {
        DataType::I32 => bits.cast_signed().into(),
        element => number::decode(element, bits).into(),
    }
}
