//! The reference: the problem as it was stated, in `f64`, with a bound on what rounding can change.

use kgraph::Id;
use ndarray::Array2;

use super::{
    Checked, Found, Mismatch,
    bounds::{Bounded, Reduced, round},
    forms::Ends,
    products::{Sum, product, read},
    sample::{MOST_ROWS, Sample},
};
use crate::expression::Node;

/// At most one in so many compared elements may be impossible to judge.
const UNJUDGED_SHARE: u64 = 16;

/// The comparison so far.
struct Tally<'t> {
    found: &'t Found<'t>,
    result: &'t [u8],
    error_squares: f64,
    squares: f64,
    judged: u64,
    compared: u64,
}

/// Judges the sampled elements of `result` that are `is_written`.
pub(super) fn compare(
    found: &Found<'_>,
    Sample([rows, columns, matrices]): &Sample,
    result: &[u8],
    is_written: impl Fn(usize) -> bool,
) -> Result<Checked, Mismatch> {
    let (problem, inputs) = (found.operands.problem(), found.operands.inputs());
    let output = &problem.expression.results()[found.index];
    let mut tally =
        Tally { found, result, error_squares: 0.0, squares: 0.0, judged: 0, compared: 0 };
    // A reduction needs every element along its axes.
    let (keeps, sizes) = (output.role.varies(), [problem.size[0], problem.extent(output.n)]);
    let needed = [0, 1].map(|axis| match keeps[axis] {
        true => [rows, columns][axis].clone(),
        false => (0..sizes[axis]).collect(),
    });
    let blocks = |axis: usize| {
        (0..).step_by(MOST_ROWS as usize).zip(needed[axis].chunks(MOST_ROWS as usize))
    };
    let (mut values, ends) = (Vec::new(), Ends::new(problem, &inputs));
    for &matrix in matrices {
        let mut totals = output
            .reduction
            .map(|op| Array2::from_elem((rows.len(), columns.len()), [Reduced::new(op); 2]));
        for ((first_row, rows), (first_column, columns)) in
            blocks(0).flat_map(|it| blocks(1).map(move |other| (it, other)))
        {
            let mut products = vec![None; problem.expression.products.len()];
            for index in output.formula.products() {
                products[index] = Some(product(found.operands, index, [rows, columns], matrix));
            }
            for (i, j) in ndarray::indices((rows.len(), columns.len())) {
                let at = [rows[i], columns[j], matrix];
                let mut evaluate = |error: fn(Sum) -> f64| {
                    let number = |bits| Bounded::exact(f32::from_bits(bits).into());
                    let value = |node, values: &[Bounded]| match node {
                        Node::Number(bits) => number(bits),
                        Node::Parameter(index) => number(problem.expression.parameters[index]),
                        Node::Product(index) => {
                            products[index].as_ref().map_or(number(0), |sums| {
                                Bounded::within(sums[[i, j]].value, error(sums[[i, j]]))
                            })
                        }
                        Node::EpilogueOperand(position) => {
                            let [rows, columns] = problem.shape(position);
                            let matrix = match &ends {
                                Some(ends) if problem.expression.is_for_each_expert(position) => {
                                    ends.expert_or_last(at[0])
                                }
                                _ => matrix,
                            };
                            let at = [at[0] % rows, at[1] % columns, matrix];
                            Bounded::exact(read(inputs[position], &problem.inputs[position], at))
                        }
                        Node::Function(function, x) => values[x.index()].map(function),
                        Node::Arithmetic(op, a, b) => {
                            Bounded::combine(op, values[a.index()], values[b.index()])
                        }
                        Node::Where(condition, a, b) => {
                            values[condition.index()].select(values[a.index()], values[b.index()])
                        }
                    };
                    output.formula.evaluate(&mut values, value)
                };
                if let Some(totals) = &mut totals {
                    let kept = [(0, first_row + i), (1, first_column + j)];
                    let [right, wrong] =
                        &mut totals[kept.map(|(axis, it)| if keeps[axis] { it } else { 0 })];
                    right.add(evaluate(|sum| sum.error));
                    wrong.add(evaluate(|sum| sum.typical));
                } else if is_written(found.tensor.offset(at)) {
                    tally.judge(at, evaluate(|sum| sum.error), || {
                        evaluate(|sum| sum.typical).width()
                    })?;
                }
            }
        }
        for ((i, j), [right, wrong]) in totals.iter().flat_map(|it| it.indexed_iter()) {
            tally.judge([rows[i], columns[j], matrix], right.total(), || wrong.typical_width())?;
        }
    }
    let Tally { error_squares, squares, judged, compared, .. } = tally;
    if (compared - judged) * UNJUDGED_SHARE > compared || (judged == 0 && !found.sizes.contains(&0))
    {
        return Err(Mismatch::Undecided { judged, compared });
    }
    let rel_error = f64::sqrt(if squares > 0.0 { error_squares / squares } else { error_squares });
    Ok(Checked { rel_error, judged: [judged, compared], sampled: None })
}

impl Tally<'_> {
    /// `fault_width` is how far wrong products would move the element.
    fn judge(
        &mut self,
        at: [u64; 3],
        reference: Bounded,
        fault_width: impl FnOnce() -> f64,
    ) -> Result<(), Mismatch> {
        let tensor = self.found.tensor;
        let (found, expected) = (read(self.result, tensor, at), reference.value);
        let is_right = match tensor.element.is_integer() {
            true => found == expected,
            false => reference.admits(tensor.element, found),
        };
        if !is_right {
            return Err(Mismatch::Value { at, found, expected });
        }
        // The bounds must be narrow beside the value, or beside what a fault would make of it.
        let is_narrow = |beside: f64| beside.is_finite() && reference.width() <= beside / 4.0;
        self.compared += 1;
        if reference.width() > 0.0 && !is_narrow(expected.abs()) && !is_narrow(fault_width()) {
            return Ok(());
        }
        self.judged += 1;
        // Outside the result's range, the nearest that it holds is the right value.
        let nearest = round(tensor.element, expected);
        let expected =
            if (nearest - expected).abs() > expected.abs() / 8.0 { nearest } else { expected };
        if (found - expected).is_finite() {
            self.error_squares += (found - expected).powi(2);
            self.squares += expected.powi(2);
        }
        Ok(())
    }
}
