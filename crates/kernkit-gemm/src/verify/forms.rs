//! The values of a product's operands, and the experts of their rows, as the formats define them.

use super::products::read;
use crate::{Format, Problem, expression::Form};

/// The column in each nibble of an AWQ word.
const AWQ_COLUMNS: [u64; 8] = [0, 2, 4, 6, 1, 3, 5, 7];
/// The magnitudes of E2M1.
const E2M1: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// A left or right operand.
pub(super) struct Matrix<'m> {
    problem: &'m Problem,
    inputs: &'m [&'m [u8]],
    position: usize,
    /// With the rows and columns of its blocks, before any `.T`.
    form: Option<(Form, [u64; 2])>,
}

impl<'m> Matrix<'m> {
    pub(super) fn new(problem: &'m Problem, inputs: &'m [&'m [u8]], position: usize) -> Self {
        let form = problem.expression.form_of(position);
        let form =
            form.map(|(number, form)| (*form, form.block(number).map(|it| problem.unit(it))));
        Self { problem, inputs, position, form }
    }

    /// At a row, a column and a matrix.
    pub(super) fn value(&self, at: [u64; 3]) -> f64 {
        let input =
            |position: usize, at| read(self.inputs[position], &self.problem.inputs[position], at);
        let Some((form, block)) = self.form else { return input(self.position, at) };
        let ([row, column], matrix) = (form.turned([at[0], at[1]]), at[2]);
        let stored = |position, at| {
            let [row, column] = form.turned(at);
            input(position, [row, column, matrix])
        };
        let nibble = |word: f64, index: u64| (word as i64 >> (4 * index)) & 15;
        let group = form.group_index.map_or(row / block[0], |position| {
            let groups = form.turned(self.problem.shape(form.scales))[0];
            (input(position, [0, row, matrix]) as u64).min(groups - 1)
        });
        let scale = stored(form.scales, [group, column / block[1]]);
        let zeros = form.zeros.map_or(0.0, |position| stored(position, [group, column / 8]));
        match form.format {
            Format::Plain | Format::Scaled => stored(form.codes, [row, column]) * scale,
            Format::Gptq => {
                let code = nibble(stored(form.codes, [row / 8, column]), row % 8);
                (code - (nibble(zeros, column % 8) + 1)) as f64 * scale
            }
            Format::Awq => {
                let index = AWQ_COLUMNS.iter().take_while(|&&it| it != column % 8).count() as u64;
                let code = nibble(stored(form.codes, [row, column / 8]), index);
                (code - nibble(zeros, index)) as f64 * scale
            }
            Format::Mxfp4 => {
                let code = nibble(stored(form.codes, [row, column / 2]), column % 2) as usize;
                let sign = if code < 8 { 1.0 } else { -1.0 };
                sign * E2M1[code % 8] * 2f64.powi(scale as i32 - 127)
            }
        }
    }
}

/// Where each expert's rows end. An end that decreases leaves its expert no rows.
pub(super) struct Ends(Vec<u64>);

impl Ends {
    /// `None` unless the problem is `grouped`.
    pub(super) fn new(problem: &Problem, inputs: &[&[u8]]) -> Option<Self> {
        let at = problem.expression.ends?;
        let stored =
            (0..problem.shape(at)[1]).map(|it| read(inputs[at], &problem.inputs[at], [0, it, 0]));
        let rising = stored.scan(0, |last, end| {
            *last = (end as u64).max(*last);
            Some(*last)
        });
        Some(Self(rising.collect()))
    }

    /// `None` from the last end on.
    pub(super) fn expert(&self, row: u64) -> Option<u64> {
        let expert = self.0.partition_point(|&end| end <= row);
        (expert < self.0.len()).then_some(expert as u64)
    }

    /// Whose epilogue operands a row meets.
    pub(super) fn expert_or_last(&self, row: u64) -> u64 {
        self.expert(row).unwrap_or(self.0.len() as u64 - 1)
    }
}
