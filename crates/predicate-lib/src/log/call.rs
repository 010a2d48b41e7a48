//! One logged GEMM, with the defaults of the bench programs filled in.

use std::str::FromStr;

use super::{
    ElementType, LogError,
    fields::{Fields, Member},
};

/// The library that logged a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// rocBLAS.
    Rocblas,
    /// hipBLASLt.
    HipblasLt,
}

/// How an operand is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Transpose {
    /// As stored.
    #[default]
    N,
    /// Transposed.
    T,
    /// Transposed and conjugated.
    C,
}

/// How an operand is stored: column-major, as in BLAS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    /// The type of its elements.
    pub element: ElementType,
    /// Elements from one column to the next. Packed if the log does not say.
    pub ld: u64,
    /// Elements from one matrix of a batch to the next. Packed if the log does not say; a logged
    /// 0 repeats one matrix.
    pub stride: u64,
}

/// D = activation(alpha · op(A) · op(B) + beta · C + bias), column-major, `batch` times.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Where the log has it, counted from 1.
    pub line: u64,
    /// How often it was made.
    pub count: u64,
    /// Who logged it.
    pub api: Api,
    /// The rows of D.
    pub m: u64,
    /// The columns of D.
    pub n: u64,
    /// The length of the sum.
    pub k: u64,
    /// The number of matrices.
    pub batch: u64,
    /// With `N`, A is stored M by K; otherwise K by M.
    pub trans_a: Transpose,
    /// With `N`, B is stored K by N; otherwise N by K.
    pub trans_b: Transpose,
    /// The left operand.
    pub a: Matrix,
    /// The right operand.
    pub b: Matrix,
    /// The addend.
    pub c: Matrix,
    /// The result.
    pub d: Matrix,
    /// The type that sums are kept in.
    pub compute: ElementType,
    /// The narrower type that the inputs may be rounded to, such as `Xf32`.
    pub fast_input: Option<ElementType>,
    /// The real part of alpha.
    pub alpha: f64,
    /// The real part of beta.
    pub beta: f64,
    /// Whether alpha and beta have an imaginary part.
    pub imaginary: [bool; 2],
    /// The type of the bias, which has one element for each of the M rows, if there is one.
    pub bias: Option<ElementType>,
    /// The matrix whose sums a bias gradient holds: `a`, `b` or `d`.
    pub bias_source: char,
    /// The activation in lower case, such as `relu` or `gelu`, if there is one.
    pub activation: Option<String>,
    /// Whether the function has no D of its own and overwrites C.
    pub in_place: bool,
    /// Whether a batch lies at fixed strides, and not behind an array of pointers.
    pub strided: bool,
    /// Whether it is a member of a grouped GEMM.
    pub grouped: bool,
    /// Whether the caller forbade atomics.
    pub deterministic: bool,
    /// The bits of `rocblas_gemm_flags`.
    pub flags: u32,
    /// hipBLASLt's scaling of A, B, C and D: 0 for none, 1 for a scalar, 2 for a vector.
    pub scales: [u8; 4],
    /// Whether alpha is scaled by a vector.
    pub scale_alpha_vector: bool,
    /// Whether the epilogue is a backward pass.
    pub gradient: bool,
    /// Whether the epilogue reads or writes the auxiliary matrix E.
    pub auxiliary: bool,
}

/// What a function's name says.
struct Function {
    precision: Option<ElementType>,
    strided: bool,
    in_place: bool,
}

const WHOLE: &str = "a whole number from 0";
const NUMBER: &str = "a number";
const TYPE: &str = "a known data type";

impl Call {
    /// The call of a line, unless it is of another function.
    pub(super) fn from_fields(fields: &Fields, member: usize) -> Result<Option<Self>, LogError> {
        let (api, line, fields) = (fields.api, fields.line, fields.member(member));
        let Some(function) = Function::of(api, fields) else { return Ok(None) };
        let size = |names: &[&str]| {
            fields.get(names, WHOLE)?.ok_or_else(|| fields.error(names[0], "is missing".into()))
        };
        let (m, n, k) = (size(&["m", "sizem"])?, size(&["n", "sizen"])?, size(&["k", "sizek"])?);
        let transpose = |names| Ok(fields.get(names, "N, T or C")?.unwrap_or_default());
        let trans_a: Transpose = transpose(&["transA", "transposeA"])?;
        let trans_b: Transpose = transpose(&["transB", "transposeB"])?;
        let default = if api == Api::Rocblas { ElementType::F32 } else { ElementType::F16 };
        let precision = fields.get(&["precision", "r"], TYPE)?.or(function.precision);
        let precision = precision.unwrap_or(default);
        let a = matrix(fields, ["a_type", "lda", "stride_a"], precision, trans_a.stored(m, k))?;
        let b = matrix(fields, ["b_type", "ldb", "stride_b"], precision, trans_b.stored(k, n))?;
        let c = matrix(fields, ["c_type", "ldc", "stride_c"], precision, (m, n))?;
        let d = match function.in_place {
            true => c,
            false => matrix(fields, ["d_type", "ldd", "stride_d"], c.element, (m, n))?,
        };
        let default = if api == Api::Rocblas { precision } else { ElementType::F32 };
        let (compute, fast_input) = compute_types(fields, default)?;
        let (alpha, alpha_is_complex) = scalar(fields, "alpha", "alphai", 1.0)?;
        let (beta, beta_is_complex) = scalar(fields, "beta", "betai", 0.0)?;
        // hipBLASLt logs a bias type even where there is no bias, and not always a valid one.
        let bias_type = fields.get(&["bias_type"], TYPE).ok().flatten();
        let activation = fields.text(&["activation_type"]).map(str::to_ascii_lowercase);
        let scale = |name| match fields.text(&[name]) {
            Some("v" | "vector") => 2,
            text => text.and_then(|it| it.parse().ok()).unwrap_or(fields.flag(&[name]).into()),
        };
        Ok(Some(Self {
            line,
            count: fields.get(&["call_count"], WHOLE)?.unwrap_or(1),
            api,
            m,
            n,
            k,
            batch: fields.get(&["batch_count", "batch"], WHOLE)?.unwrap_or(1),
            trans_a,
            trans_b,
            a,
            b,
            c,
            d,
            compute,
            fast_input,
            alpha,
            beta,
            imaginary: [alpha_is_complex, beta_is_complex],
            bias: fields.flag(&["bias_vector"]).then(|| bias_type.unwrap_or(d.element)),
            bias_source: fields.get(&["bias_source"], "a, b or d")?.unwrap_or('d'),
            activation: activation.filter(|name| name != "none"),
            in_place: function.in_place || fields.flag(&["c_equal_d"]),
            strided: function.strided,
            grouped: fields.flag(&["grouped_gemm"]),
            deterministic: fields.flag(&["atomics_not_allowed"])
                || fields.text(&["atomics_mode"]).is_some_and(|it| it.ends_with("not_allowed")),
            flags: flags(fields)?,
            scales: ["scaleA", "scaleB", "scaleC", "scaleD"].map(scale),
            scale_alpha_vector: fields.flag(&["scaleAlpha_vector"]),
            gradient: fields.flag(&["gradient"]),
            auxiliary: fields.flag(&["use_e"]),
        }))
    }
}

impl Function {
    fn of(api: Api, fields: Member) -> Option<Self> {
        let name = fields.text(&["f", "function", "rocblas_function"]);
        if api == Api::HipblasLt {
            // `--yaml FILE` and `--help` name no problem.
            let is_gemm = name == Some("matmul") || fields.text(&["m", "sizem"]).is_some();
            return is_gemm.then_some(Self { precision: None, strided: true, in_place: false });
        }
        let (letter, variant) = name?.trim_start_matches("rocblas_").split_once("gemm")?;
        let has = |part| variant.split('_').any(|word| word == part);
        let known = ["", "strided", "batched", "ex", "ex3", "64"];
        (letter.len() <= 1 && variant.split('_').all(|word| known.contains(&word))).then(|| Self {
            precision: letter.parse().ok(),
            strided: has("strided") || !has("batched"),
            in_place: !has("ex") && !has("ex3"),
        })
    }
}

fn matrix(
    fields: Member,
    [element, ld, stride]: [&str; 3],
    default: ElementType,
    (rows, columns): (u64, u64),
) -> Result<Matrix, LogError> {
    let ld = fields.get(&[ld], WHOLE)?.filter(|&ld| ld > 0).unwrap_or(rows);
    // A negative stride is legal, and only its length matters to a kernel.
    let stride = fields.get(&[stride], "a whole number")?.map(i64::unsigned_abs);
    Ok(Matrix {
        element: fields.get(&[element], TYPE)?.unwrap_or(default),
        ld,
        stride: stride.unwrap_or(ld.saturating_mul(columns)),
    })
}

/// The type of the sums, and what the inputs may be rounded to.
fn compute_types(
    fields: Member,
    default: ElementType,
) -> Result<(ElementType, Option<ElementType>), LogError> {
    let unknown = |text| fields.error("compute_type", format!("is `{text}`, not {TYPE}"));
    let Some(text) = fields.text(&["compute_type", "composite_compute_type"]) else {
        return Ok((default, fields.flag(&["math_mode"]).then_some(ElementType::Xf32)));
    };
    let name = text.strip_prefix("c_").unwrap_or(text).replace("_pedantic", "");
    let rounded = name.strip_prefix("f32_").map(|rest| rest.trim_start_matches("fast_"));
    Ok(match (name.parse(), rounded.and_then(|rest| rest.parse().ok())) {
        (Ok(ElementType::Xf32), _) => (ElementType::F32, Some(ElementType::Xf32)),
        (Ok(compute), _) => (compute, fields.flag(&["math_mode"]).then_some(ElementType::Xf32)),
        (_, Some(input)) => (ElementType::F32, Some(input)),
        // The 8-bit mixes, such as `f8_bf8_f32`, all sum in f32.
        _ if name.contains("f8") && name.contains("f32") => (ElementType::F32, None),
        _ => return Err(unknown(text)),
    })
}

/// The real part of a scalar, and whether it has an imaginary part.
fn scalar(
    fields: Member,
    real: &str,
    imaginary: &str,
    default: f64,
) -> Result<(f64, bool), LogError> {
    let pair = fields.text(&[real]).and_then(|text| text.trim_matches(['(', ')']).split_once(','));
    if let Some((Ok(real), Ok(imaginary))) =
        pair.map(|(re, im)| (re.trim().parse(), im.trim().parse::<f64>()))
    {
        return Ok((real, imaginary != 0.0));
    }
    let is_complex = fields.get::<f64>(&[imaginary], NUMBER)?.is_some_and(|part| part != 0.0);
    Ok((fields.get(&[real], NUMBER)?.unwrap_or(default), is_complex))
}

fn flags(fields: Member) -> Result<u32, LogError> {
    Ok(match fields.text(&["flags"]).map(|name| name.trim_start_matches("rocblas_gemm_flags_")) {
        // A profile names single flags only, and logs any mix of them as `invalid`.
        None | Some("none" | "invalid") => 0,
        Some("pack_int8x4" | "pack_int") => 1,
        Some("use_cu_efficiency") => 2,
        Some("fp16_alt_impl") => 4,
        Some("check_solution_index") => 8,
        Some("fp16_alt_impl_rnz" | "fp16_alt_impl_round") => 16,
        Some("stochastic_rounding") => 32,
        Some(_) => fields.get(&["flags"], "a known flag or a number")?.unwrap_or_default(),
    })
}

impl Transpose {
    /// The rows and columns in memory of an operand that is read as `rows` by `columns`.
    pub const fn stored(self, rows: u64, columns: u64) -> (u64, u64) {
        match self {
            Self::N => (rows, columns),
            Self::T | Self::C => (columns, rows),
        }
    }
}

impl FromStr for Transpose {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "N" | "n" => Ok(Self::N),
            "T" | "t" => Ok(Self::T),
            "C" | "c" => Ok(Self::C),
            _ => Err("expected N, T or C"),
        }
    }
}
