//! The values of a product's operands, and the experts of their rows, as the formats define them.

use kgraph::number;
use rustc_hash::FxHashMap;

use super::{bounds::round, products::read};
use crate::{Code, DataType, Format, Problem, expression::Form};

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
    /// By matrix and row, the packed rows of a prepacked weight that has an order.
    packed_rows: FxHashMap<[u64; 2], Vec<u64>>,
}

impl<'m> Matrix<'m> {
    pub(super) fn new(problem: &'m Problem, inputs: &'m [&'m [u8]], position: usize) -> Self {
        let form = problem.expression.form_of(position);
        let form =
            form.map(|(number, form)| (*form, form.block(number).map(|it| problem.unit(it))));
        let mut packed_rows = FxHashMap::<_, Vec<_>>::default();
        if let Some((Form { format: Format::Prepacked(_), group_index: Some(at), .. }, _)) = form {
            for matrix in 0..problem.matrices(at) {
                for packed in 0..problem.shape(at)[1] {
                    let row = read(inputs[at], &problem.inputs[at], [0, packed, matrix]) as i64;
                    packed_rows.entry([matrix, row as u64]).or_default().push(packed);
                }
            }
        }
        Self { problem, inputs, position, form, packed_rows }
    }

    /// Whether a kernel can give a matrix's values this type by rounding each once: the type has the
    /// scales, and no value is a sum of packed rows.
    pub(super) fn rounds_once(&self, element: DataType, matrix: u64) -> bool {
        let Some((form, _)) = self.form else { return true };
        let ([rows, columns], at) = (self.problem.shape(form.scales), form.scales);
        let stored = |index| {
            read(
                self.inputs[at],
                &self.problem.inputs[at],
                [index / columns, index % columns, matrix],
            )
        };
        let scale = |stored: f64| match form.format {
            Format::Mxfp4 | Format::Prepacked(Code::Mxfp4) => 1.0,
            Format::Prepacked(_) => prepacked_scale(stored as i64 as u32),
            _ => stored,
        };
        self.packed_rows
            .iter()
            .all(|(&[_, row], packed)| packed.len() == 1 || row >= self.problem.k_of(form.codes))
            && (0..rows * columns).map(stored).map(scale).all(|it| round(element, it) == it)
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
        if let Format::Prepacked(code) = form.format {
            let value = |row: u64| {
                let scale = stored(form.scales, [row / block[0], column]) as i64 as u32;
                prepacked(code, [row, column], scale, |at| stored(form.codes, at) as i64 as u32)
            };
            return match form.group_index {
                Some(_) => self
                    .packed_rows
                    .get(&[matrix, row])
                    .into_iter()
                    .flatten()
                    .copied()
                    .map(value)
                    .sum(),
                None => value(row),
            };
        }
        let nibble = |word: f64, index: u64| (word as i64 >> (4 * index)) & 15;
        let group = form.group_index.map_or(row / block[0], |position| {
            let groups = form.turned(self.problem.shape(form.scales))[0];
            (input(position, [0, row, matrix]) as u64).min(groups - 1)
        });
        let scale = stored(form.scales, [group, column / block[1]]);
        let zeros = form.zeros.map_or(0.0, |position| stored(position, [group, column / 8]));
        match form.format {
            Format::Plain | Format::Scaled | Format::Prepacked(_) => {
                stored(form.codes, [row, column]) * scale
            }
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

/// One element of a prepacked weight, from its word of scales and the words of its codes.
fn prepacked(
    code: Code,
    [row, column]: [u64; 2],
    scale: u32,
    word: impl Fn([u64; 2]) -> u32,
) -> f64 {
    let (bits, lane) = (u64::from(code.bits()), column % 8 * 4 + row % 8 / 2);
    let pair = row % 128 / 8 * 2 + column % 16 / 8;
    let (index, first_bit) = (pair * bits / 16, pair * bits % 16 + row % 2 * 16);
    let at = column / 16 * 64 * bits + index / 4 * 128 + lane * 4 + index % 4;
    let stored = (word([row / 128, at]) >> first_bit) & ((1 << bits) - 1);
    let value = match code {
        Code::Mxfp4 => {
            let exponent = scale.to_le_bytes()[(row % 128 / 32) as usize];
            let sign = if stored.is_multiple_of(2) { 1.0 } else { -1.0 };
            return sign * E2M1[stored as usize / 2] * 2f64.powi(i32::from(exponent) - 127);
        }
        Code::Int4 => stored as f32 - (scale % 32) as f32,
        Code::Int8 => number::decode(DataType::I8, stored),
        Code::E4m3 => number::decode(DataType::E4m3, stored),
        Code::E5m2 => number::decode(DataType::E5m2, stored),
    };
    f64::from(value) * prepacked_scale(scale)
}

fn prepacked_scale(word: u32) -> f64 {
    f32::from_bits(word / 32 * 32).into()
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
