//! The problem that a call of a log or a row of a table states.

use core_types::DataType;
use predicate_lib::log::{Api, Call, ElementType, Matrix, Transpose};

use super::{
    Unusable,
    kinds::{self, Kind},
};
use crate::{Expression, Operand, Output, Problem, ProblemError, Role, Tensor};

pub(super) fn problem(call: &Call) -> Result<Problem, Unusable> {
    refuse_unsupported(call)?;
    name_assumptions(call);
    let kind = Kind::of(call)?;
    let text = call.expression.as_deref().or(kind.as_ref().map(|it| it.expression.as_str()));
    let size = [call.m, call.n, call.k];
    let mut problem = Problem::sized(expression(call, text)?, size, call.batch);
    kinds::set_further_sizes(&mut problem, call)?;
    let expression = &problem.expression;
    let matrix = |name: &str, role: Role, matrix: &Matrix, is_row_major, element| {
        let (given, least) = (matrix.ld, role.shape(size)[usize::from(is_row_major)]);
        if given < least {
            return Err(ProblemError::LeadingDimension { name: name.into(), given, least });
        }
        let strides = if is_row_major { [given, 1] } else { [1, given] };
        Ok(Tensor { element, strides, batch_stride: matrix.stride })
    };
    let (listed, d) = ([factor(call, &call.a)?, factor(call, &call.b)?], element(call.d.element)?);
    let [a, b] =
        [0, 1].map(|side| kind.as_ref().map_or(listed[side], |it| it.element(side, listed[side])));
    // The type of the operands outside products that only a table's expression names.
    let usual = match text {
        Some(_) if a.bytes() > 1 && !d.is_integer() => d,
        _ => DataType::F32,
    };
    let is_stated = text.is_none() || call.c.element != call.d.element;
    let c = if is_stated { call.c.element.into() } else { None };
    let input = |(at, Operand { name, role, .. }): (usize, &Operand)| -> Result<_, Unusable> {
        if let Some(tensor) = problem.checkpoint_tensor(at, a) {
            // A log counts 4-bit values, and the problem pairs of them.
            let pairs =
                |it: &Matrix, strides| Tensor { strides, batch_stride: it.stride / 2, ..tensor };
            return Ok(match role {
                Role::Left if is_mxfp4(call) => pairs(&call.a, [call.a.ld / 2, 1]),
                Role::Right if is_mxfp4(call) => pairs(&call.b, [1, call.b.ld / 2]),
                _ => tensor,
            });
        }
        let [a, b] = [a, b].map(|side| expression.format(at).code_element(side));
        let vector = Tensor::shared_vector;
        Ok(match (role, call.bias) {
            (Role::Left, _) => matrix(name, *role, &call.a, call.trans_a != Transpose::N, a)?,
            (Role::Right, _) => matrix(name, *role, &call.b, call.trans_b != Transpose::N, b)?,
            (Role::Matrix, _) => {
                matrix(name, *role, &call.c, call.row_major, c.map_or(Ok(usual), element)?)?
            }
            (_, Some(bias)) if name == "bias" => vector(element(bias)?),
            _ => vector(usual),
        })
    };
    let result = |Output { name, role, .. }: &Output| match role {
        Role::Matrix => Ok(matrix(name, *role, &call.d, call.row_major, d)?),
        _ => Ok(Tensor::reduction(role.shape(size))),
    };
    let (inputs, results) = (expression.operands().iter().enumerate(), expression.results().iter());
    let tensors = inputs.map(input).chain(results.map(result)).collect::<Result<_, _>>()?;
    Ok(problem.with_tensors(tensors)?)
}

/// Older releases of AMD's libraries log gfx942's 8-bit floats without their `fnuz`.
pub(super) fn with_fnuz(mut call: Call) -> Call {
    if matches!(call.api, Api::Rocblas | Api::HipblasLt) {
        for matrix in [&mut call.a, &mut call.b, &mut call.c, &mut call.d] {
            matrix.element = matrix.element.without_negative_zero();
        }
    }
    call
}

/// Whether hipBLASLt's A and B are both MXFP4.
fn is_mxfp4(call: &Call) -> bool {
    [call.a.element, call.b.element] == [ElementType::F4; 2] && call.scales[..2] == [3; 2]
}

fn refuse_unsupported(call: &Call) -> Result<(), Unusable> {
    let is_in_pairs = |it: &Matrix| it.ld >= call.k && (it.ld | it.stride).is_multiple_of(2);
    let is_k_major = call.trans_a != Transpose::N && call.trans_b == Transpose::N;
    let narrowest = call.a.element.bits().min(call.b.element.bits());
    let is_beta_usable = call.beta.is_finite() || (call.beta.is_nan() && call.api == Api::CublasLt);
    let refusals = [
        (
            is_mxfp4(call) && !(is_k_major && is_in_pairs(&call.a) && is_in_pairs(&call.b)),
            "MXFP4 whose A or B is not rows of whole bytes along k",
        ),
        (call.gradient, "a gradient epilogue"),
        (call.auxiliary, "an epilogue with an auxiliary matrix (`use_e`)"),
        (call.amax_d, "the largest magnitude of D (`amaxD`)"),
        (call.sparse != 0, "a sparse operand"),
        (call.imaginary != [false; 2], "a complex alpha or beta"),
        (!(call.alpha.is_finite() && is_beta_usable), "an alpha or beta that is not finite"),
        (call.compute == ElementType::F64 && narrowest < 64, "a `compute_type` of f64"),
        (
            call.fast_input.is_some_and(|input| input.bits() < narrowest.min(16)),
            "a `compute_type` that rounds its inputs to 8 bits",
        ),
    ];
    if let Some((_, what)) = refusals.iter().find(|(applies, _)| *applies) {
        return Err(Unusable::Unsupported((*what).into()));
    }
    Ok(())
}

fn name_assumptions(call: &Call) {
    if !call.strided && call.batch > 1 {
        log::warn!("a batch behind an array of pointers is computed at fixed strides");
    }
    match call.api {
        Api::CublasLt => log::warn!("cuBLASLt logs no alpha, so it is taken to be 1"),
        Api::TunableOp => {
            log::warn!("TunableOp keeps no alpha, beta or activation, so none is used")
        }
        _ => {}
    }
}

pub(super) fn element(logged: ElementType) -> Result<DataType, Unusable> {
    logged.data_type().ok_or_else(|| Unusable::Unsupported(format!("the type {logged}")))
}

/// A caller that lets `F32` be rounded to 16 bits gets `Tf32`, which keeps at least as many. MXFP4's
/// form has its own types.
fn factor(call: &Call, matrix: &Matrix) -> Result<DataType, Unusable> {
    if is_mxfp4(call) {
        return Ok(DataType::Bf16);
    }
    Ok(match element(matrix.element)? {
        DataType::F32 if call.fast_input.is_some_and(|it| it != ElementType::F32) => DataType::Tf32,
        element => element,
    })
}

/// `text` is what a table says is computed.
fn expression(call: &Call, text: Option<&str>) -> Result<Expression, Unusable> {
    let activation =
        call.activation.as_deref().map_or("", |name| if name == "swish" { "silu" } else { name });
    // Each part of the epilogue, and a word that an expression with that part has.
    let parts = [
        (call.alpha != 1.0 || call.scale_alpha_vector, "alpha"),
        (call.beta != 0.0, "beta"),
        (call.bias.is_some(), "bias"),
        (!activation.is_empty(), activation),
        (call.scales != [0; 4], "scale"),
    ];
    let mut parts = parts.into_iter().filter(|(is_used, _)| *is_used).map(|(_, word)| word);
    match text.filter(|text| *text != "a@b") {
        Some(text) => match parts.find(|word| !text.contains(word)) {
            Some(word) => Err(Unusable::Contradiction(word.into())),
            None => Ok(text.parse()?),
        },
        None if call.api == Api::Table && parts.next().is_none() => Ok(Expression::default()),
        None if !activation.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') => {
            Err(Unusable::Unsupported(format!("the activation `{activation}`")))
        }
        None => epilogue(call, activation).parse().map_err(|error: crate::ParseError| {
            Unusable::Unsupported(format!("the epilogue ({})", error.cause))
        }),
    }
}

/// Tuned libraries find a problem by this text, so it must not change.
fn epilogue(call: &Call, activation: &str) -> String {
    let along = if call.row_major { "n" } else { "m" };
    let scale = |index: usize, name: &str, axis: &str| match call.scales[index] {
        0 => String::new(),
        1 => format!(" * {name}"),
        _ => format!(" * {name}[{axis}]"),
    };
    let mut sum = match is_mxfp4(call) {
        true => format!("{} * mxfp4(a, sa)@mxfp4(b, sb).T", call.alpha),
        false => format!("{} * a@b{}{}", call.alpha, scale(0, "sa", "m"), scale(1, "sb", "n")),
    };
    if call.scale_alpha_vector {
        sum += &format!(" * alphas[{along}]");
    }
    if call.beta != 0.0 {
        let beta = if call.beta.is_nan() { "beta".into() } else { call.beta.to_string() };
        sum += &format!(" + {beta} * c[m,n]{}", scale(2, "sc", along));
    }
    if call.bias.is_some() {
        sum += &format!(" + bias[{along}]");
    }
    format!("{activation}({sum}){}", scale(3, "sd", along))
}
