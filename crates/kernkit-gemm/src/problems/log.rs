//! Problems from logged BLAS calls.

use core_types::DataType;
use predicate_lib::log::{self, Call, ElementType, Matrix, Transpose};

use super::{ListError, Listed, name_from_sizes};
use crate::{Expression, Problem, Tensor};

pub(super) fn read(text: &str) -> Result<Vec<Listed>, ListError> {
    let listed = |call: Call| {
        let problem = problem(&call).map_err(|what| ListError::Unsupported(call.line, what))?;
        problem.validate().map_err(|error| ListError::Problem(call.line, error))?;
        Ok(Listed { name: name_from_sizes(&problem), group: None, line: call.line, problem })
    };
    log::read(text)?.into_iter().map(listed).collect()
}

/// The call's problem, or what about it has none.
fn problem(call: &Call) -> Result<Problem, String> {
    if call.gradient || call.auxiliary {
        return Err("a gradient or auxiliary epilogue".into());
    }
    let expression: Expression =
        expression(call).parse().map_err(|error| format!("the epilogue ({error})"))?;
    let element =
        |logged: ElementType| logged.data_type().ok_or_else(|| format!("the type {logged}"));
    let matrix = |matrix: &Matrix, transpose| -> Result<_, String> {
        let strides = if transpose == Transpose::N { [1, matrix.ld] } else { [matrix.ld, 1] };
        let element = match element(matrix.element)? {
            DataType::Tf32 => DataType::F32,
            element => element,
        };
        Ok(Tensor { element, strides, batch_stride: matrix.stride })
    };
    let factor = |logged: &Matrix, transpose| {
        let is_rounded = [Some(logged.element), Some(call.compute), call.fast_input]
            .contains(&Some(ElementType::Xf32));
        let tensor = matrix(logged, transpose)?;
        Ok(if is_rounded && tensor.element == DataType::F32 {
            Tensor { element: DataType::Tf32, ..tensor }
        } else {
            tensor
        })
    };
    let vector = |element| Tensor { element, strides: [1, 1], batch_stride: 0 };
    let inputs = expression.operands().iter().map(|operand| match operand.name.as_str() {
        "a" => factor(&call.a, call.trans_a),
        "b" => factor(&call.b, call.trans_b),
        "c" => matrix(&call.c, Transpose::N),
        "bias" => element(call.bias.unwrap_or(ElementType::F32)).map(vector),
        _ => Ok(vector(DataType::F32)),
    });
    let (inputs, d) = (inputs.collect::<Result<_, _>>()?, matrix(&call.d, Transpose::N)?);
    Ok(Problem { size: [call.m, call.n, call.k], batch: call.batch, expression, inputs, d })
}

fn expression(call: &Call) -> String {
    let scale = |index: usize, name: &str, axis: &str| match call.scales[index] {
        0 => String::new(),
        1 => format!(" * {name}"),
        _ => format!(" * {name}[{axis}]"),
    };
    let per_row = if call.scale_alpha_vector { " * alphas[m]" } else { "" };
    let mut sum =
        format!("{} * a@b{}{}{per_row}", call.alpha, scale(0, "sa", "m"), scale(1, "sb", "n"));
    if call.beta != 0.0 {
        sum += &format!(" + {} * c[m,n]{}", call.beta, scale(2, "sc", "m"));
    }
    if call.bias.is_some() {
        sum += " + bias[m]";
    }
    let activation =
        call.activation.as_deref().map_or("", |name| if name == "swish" { "silu" } else { name });
    format!("{activation}({sum}){}", scale(3, "sd", "m"))
}
