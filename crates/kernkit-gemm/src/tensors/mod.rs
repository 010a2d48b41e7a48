//! An expression over the tensors of a safetensors file.

mod broadcast;

use std::cmp::Reverse;

use core_types::DataType;
use safetensors::{Dtype, SafeTensorError, SafeTensors, tensor::TensorView};

use self::broadcast::{Broadcast, batch_axes};
use crate::{Error, Executor, Expression, Operand, Problem, Role, Tensor, problem::result_element};

const TYPES: [(Dtype, DataType); 5] = [
    (Dtype::BF16, DataType::Bf16),
    (Dtype::F16, DataType::F16),
    (Dtype::F32, DataType::F32),
    (Dtype::F8_E4M3, DataType::E4m3),
    (Dtype::F8_E5M2, DataType::E5m2),
];

/// Why a file's tensors do not suit an expression.
#[derive(Debug, thiserror::Error)]
pub enum TensorError {
    /// The file is malformed.
    #[error("not a safetensors file: {0}")]
    File(#[from] SafeTensorError),
    /// The expression names a tensor that the file lacks.
    #[error("there is no tensor `{name}`; the file has {known}")]
    Missing {
        /// The name.
        name: String,
        /// The first names that it has.
        known: String,
    },
    /// A tensor's type is not one that kernels read.
    #[error("`{0}` is {1}; it may be BF16, F16, F32, F8_E4M3 or F8_E5M2")]
    Type(String, Dtype),
    /// A tensor's shape does not suit its use.
    #[error("`{name}` has the shape {found:?}, but its use needs {needed:?}{}{hint}", other.as_ref().map(|other| format!(" to match `{other}`")).unwrap_or_default())]
    Shape {
        /// The tensor.
        name: String,
        /// Its shape.
        found: Vec<usize>,
        /// What would suit, without the batch.
        needed: Vec<u64>,
        /// A tensor that has the size in which it differs.
        other: Option<String>,
        /// What may have been meant.
        hint: &'static str,
    },
    /// A tensor's batch axes do not broadcast with those of an earlier one.
    #[error(
        "`{name}` has the batch axes {found:?}, which do not broadcast with the {others:?} of `{other}`"
    )]
    Batch {
        /// The tensor.
        name: String,
        /// Its axes before the last two.
        found: Vec<usize>,
        /// The earlier one.
        other: String,
        /// That one's.
        others: Vec<usize>,
    },
    /// The problem cannot be run.
    #[error(transparent)]
    Run(#[from] Error),
}

/// The types that a file does not decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Types {
    /// The result's. By default it is A's, but `Bf16` for 8 bits.
    pub output: Option<DataType>,
    /// `F32` A and B are rounded to `Tf32`, which is faster and keeps only three digits.
    pub tf32: bool,
}

/// [`run_with`], for `F32` A and B multiplied in full.
pub fn run(
    executor: &dyn Executor,
    expression: &Expression,
    file: &[u8],
    output: Option<DataType>,
) -> Result<Vec<u8>, TensorError> {
    run_with(executor, expression, file, Types { output, tf32: false })
}

/// Computes `expression` from the tensors in `file`, and returns a file with the row-major tensor `d`.
///
/// Axes before a tensor's last two are its batch, and broadcast as in NumPy.
pub fn run_with(
    executor: &dyn Executor,
    expression: &Expression,
    file: &[u8],
    types: Types,
) -> Result<Vec<u8>, TensorError> {
    let (file, operands) = (SafeTensors::deserialize(file)?, expression.operands());
    let views: Vec<_> =
        operands.iter().map(|operand| find(&file, &operand.name)).collect::<Result<_, _>>()?;
    let uses = || operands.iter().zip(&views);
    let (size @ [m, n, _], givers) = agreed_size(expression, &views);
    let inputs: Vec<_> = uses()
        .map(|(operand, view)| tensor(operand, view, size, givers, types))
        .collect::<Result<_, _>>()?;
    let batch = Broadcast::of(uses().map(|(operand, view)| (operand.name.as_str(), view)))?;
    let element = result_element(inputs[expression.products[0].operands[0]].element, types.output);
    let d = Tensor { element, strides: [n, 1], batch_stride: m.saturating_mul(n) };
    let problem =
        Problem { inputs, d, ..Problem::sized(expression.clone(), size, count(&batch.shape)) };
    let result = batch.run(executor, problem, &views)?;
    let dtype = TYPES
        .into_iter()
        .find(|&(_, known)| known == element)
        .map_or(Dtype::F32, |(dtype, _)| dtype);
    let shape = [&batch.shape[..], &[m as usize, n as usize]].concat();
    Ok(safetensors::serialize([("d", TensorView::new(dtype, shape, &result)?)], None)?)
}

/// The `[m, n, k]` that most operands have, so that the odd one out is blamed, and one that has each.
fn agreed_size<'e>(
    expression: &'e Expression,
    views: &[TensorView<'_>],
) -> ([u64; 3], [&'e str; 3]) {
    let mut claims: [Vec<_>; 3] = Default::default();
    let mut uses: Vec<_> = expression.operands().iter().zip(views).collect();
    uses.sort_by_key(|(operand, _)| !operand.role.is_product_operand());
    for (operand, view) in uses {
        let [rows, cols] = matrix_shape(operand, view);
        let sizes = match operand.role {
            Role::Left => [Some(rows), None, Some(cols)],
            Role::Right => [None, Some(cols), Some(rows)],
            Role::Matrix => [Some(rows), Some(cols), None],
            Role::PerRow => [Some(rows.saturating_mul(cols)), None, None],
            Role::PerColumn => [None, Some(rows.saturating_mul(cols)), None],
            Role::Scalar | Role::NormWeight => [None; 3],
        };
        for (claims, size) in claims.iter_mut().zip(sizes) {
            claims.extend(size.map(|size| (size, operand.name.as_str())));
        }
    }
    let winners = claims.map(|claims| {
        let votes = |size| claims.iter().filter(|claim| claim.0 == size).count();
        claims.iter().copied().min_by_key(|claim| Reverse(votes(claim.0))).unwrap_or_default()
    });
    (winners.map(|(size, _)| size), winners.map(|(_, name)| name))
}

fn find<'f>(file: &SafeTensors<'f>, name: &str) -> Result<TensorView<'f>, TensorError> {
    file.tensor(name).map_err(|_| {
        let mut names = file.names();
        names.sort_unstable();
        names.truncate(12);
        TensorError::Missing { name: name.into(), known: format!("`{}`", names.join("`, `")) }
    })
}

fn count(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
}

/// Rows and columns as the expression uses them. A vector is a row on the left and a column on the right.
fn matrix_shape(operand: &Operand, view: &TensorView<'_>) -> [u64; 2] {
    let shape = match *view.shape() {
        [.., rows, cols] if operand.transposed => [cols, rows],
        [.., rows, cols] => [rows, cols],
        [length] if operand.role == Role::Right => [length, 1],
        [length] => [1, length],
        [] => [1, 1],
    };
    shape.map(|size| size as u64)
}

/// `givers` are tensors that have the problem's m, n and k.
fn tensor(
    operand: &Operand,
    view: &TensorView<'_>,
    size: [u64; 3],
    givers: [&str; 3],
    types: Types,
) -> Result<Tensor, TensorError> {
    let element = match TYPES.into_iter().find(|&(dtype, _)| dtype == view.dtype()) {
        Some((_, DataType::F32)) if operand.role.is_product_operand() && types.tf32 => {
            DataType::Tf32
        }
        Some((_, element)) => element,
        None => return Err(TensorError::Type(operand.name.clone(), view.dtype())),
    };
    let (needed @ [rows, cols], found) = (operand.role.shape(size), matrix_shape(operand, view));
    let is_matrix = operand.role.is_product_operand() || operand.role == Role::Matrix;
    let (each, is_transposed) = (rows.saturating_mul(cols), found == [cols, rows]);
    if found == needed || (is_transposed && !is_matrix) {
        let strides = match (is_matrix, operand.transposed) {
            (false, _) => [1, 1],
            (true, true) => [1, rows],
            (true, false) => [cols, 1],
        };
        let is_shared = count(batch_axes(view)) == 1;
        return Ok(Tensor { element, strides, batch_stride: if is_shared { 0 } else { each } });
    }
    let hint = match operand.role {
        Role::Scalar => "; write `[m]`, `[n]` or `[m,n]` after its name",
        _ if is_matrix && found[1] == rows && found[0] != rows => {
            "; `.T` after its name transposes it"
        }
        _ => "",
    };
    let axis = match operand.role {
        Role::Scalar => None,
        Role::PerRow => Some(0),
        Role::PerColumn => Some(1),
        role => Some(role.shape([0, 1, 2])[usize::from(found[0] == rows)] as usize),
    };
    let needed = match (is_matrix, operand.transposed) {
        (false, _) => vec![each],
        (true, true) => vec![cols, rows],
        (true, false) => needed.into(),
    };
    Err(TensorError::Shape {
        name: operand.name.clone(),
        found: view.shape().into(),
        needed,
        other: axis.map(|axis| givers[axis].into()),
        hint,
    })
}
