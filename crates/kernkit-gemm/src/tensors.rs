//! An expression over the tensors of a safetensors file.

use core_types::DataType;
use safetensors::{Dtype, SafeTensorError, SafeTensors, tensor::TensorView};

use crate::{
    Error, Executor, Expression, Operand, Problem, Role, Tensor, problem::result_element,
    verify::zeroed,
};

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
    #[error("`{name}` has the shape {found:?}, but its use needs {needed:?}{hint}")]
    Shape {
        /// The tensor.
        name: String,
        /// Its shape.
        found: Vec<usize>,
        /// What would suit, without the batch.
        needed: Vec<u64>,
        /// What may have been meant.
        hint: &'static str,
    },
    /// The problem cannot be run.
    #[error(transparent)]
    Run(#[from] Error),
}

/// Computes `expression` from the tensors in `file`, and returns a file with the row-major tensor `d`.
///
/// Axes before a matrix's last two are its batch. `F32` factors are multiplied as `Tf32`. The result
/// has the type `output`, or else the factors', but `Bf16` for 8 bits.
pub fn run(
    executor: &dyn Executor,
    expression: &Expression,
    file: &[u8],
    output: Option<DataType>,
) -> Result<Vec<u8>, TensorError> {
    let file = SafeTensors::deserialize(file)?;
    let views: Vec<_> = expression
        .operands()
        .iter()
        .map(|operand| find(&file, &operand.name))
        .collect::<Result<_, _>>()?;
    let uses = || expression.operands().iter().zip(&views);
    let [[m, k], [_, n]] =
        expression.products[0].map(|at| matrix_shape(&expression.operands()[at], &views[at]));
    let matrices =
        uses().filter(|(operand, _)| operand.role.is_factor() || operand.role == Role::Matrix);
    let lead = matrices
        .map(|(_, view)| &view.shape()[..view.shape().len().saturating_sub(2)])
        .max_by_key(|lead| (count(lead) != 1, lead.len()));
    let lead = lead.unwrap_or_default();

    let inputs: Vec<_> = uses()
        .map(|(operand, view)| tensor(operand, view, [m, n, k], lead))
        .collect::<Result<_, _>>()?;
    let element = result_element(inputs[expression.products[0][0]].element, output);
    let d = Tensor { element, strides: [n, 1], batch_stride: m.saturating_mul(n) };
    let problem =
        Problem { size: [m, n, k], batch: count(lead), expression: expression.clone(), inputs, d };
    problem.validate().map_err(Error::from)?;

    let mut result = zeroed(problem.output_bytes())?;
    executor.run(&problem, &views.iter().map(TensorView::data).collect::<Vec<_>>(), &mut result)?;
    let dtype = TYPES
        .into_iter()
        .find(|&(_, known)| known == element)
        .map_or(Dtype::F32, |(dtype, _)| dtype);
    Ok(safetensors::serialize(
        [("d", TensorView::new(dtype, [lead, &[m as usize, n as usize]].concat(), &result)?)],
        None,
    )?)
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

fn tensor(
    operand: &Operand,
    view: &TensorView<'_>,
    size: [u64; 3],
    lead: &[usize],
) -> Result<Tensor, TensorError> {
    let element = match TYPES.into_iter().find(|&(dtype, _)| dtype == view.dtype()) {
        Some((_, DataType::F32)) if operand.role.is_factor() => DataType::Tf32,
        Some((_, element)) => element,
        None => return Err(TensorError::Type(operand.name.clone(), view.dtype())),
    };
    let (needed @ [rows, cols], found) = (operand.role.shape(size), view.shape());
    let is_matrix = operand.role.is_factor() || operand.role == Role::Matrix;
    let (each, own_lead) = (rows.saturating_mul(cols), &found[..found.len().saturating_sub(2)]);
    let is_shared = count(own_lead) == 1;
    let suits = if is_matrix {
        matrix_shape(operand, view) == needed
    } else {
        let last = &found[own_lead.len()..];
        count(last) == each && (last.len() < 2 || last.contains(&1))
    };
    if !suits || !(is_shared || own_lead == lead) {
        let hint = match operand.role {
            Role::Scalar => "; write `[m]`, `[n]` or `[m,n]` after its name",
            _ if is_matrix
                && matrix_shape(operand, view)[1] == rows
                && matrix_shape(operand, view)[0] != rows =>
            {
                "; `.T` after its name transposes it"
            }
            _ => "",
        };
        let needed = if !is_matrix {
            vec![each]
        } else if operand.transposed {
            vec![cols, rows]
        } else {
            needed.into()
        };
        return Err(TensorError::Shape {
            name: operand.name.clone(),
            found: found.into(),
            needed,
            hint,
        });
    }
    let strides = if !is_matrix {
        [1, 1]
    } else if operand.transposed {
        [1, rows]
    } else {
        [cols, 1]
    };
    Ok(Tensor { element, strides, batch_stride: if is_shared { 0 } else { each } })
}
