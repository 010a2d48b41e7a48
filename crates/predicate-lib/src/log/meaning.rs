//! The call that a line's values mean. Logs and tables of every kind go through here.

use super::{
    Api, Call, ElementType, Matrix, Quantisation, Selection, Transpose,
    epilogue::{self, Epilogue},
    fields::{Fault, Fields},
    keys::{
        Key::{self, *},
        Purpose,
    },
};

/// What a function's name says.
pub(super) struct Variant {
    precision: Option<ElementType>,
    strided: bool,
    in_place: bool,
}

impl Variant {
    /// `None` for a function that is no GEMM.
    pub(super) fn of(fields: &Fields) -> Option<Self> {
        if fields.api != Api::Rocblas {
            return Some(Self { precision: None, strided: true, in_place: false });
        }
        let name = fields.text(Function)?.trim_start_matches("rocblas_");
        let (letter, variant) = name.split_once("gemm")?;
        let has = |part| variant.split('_').any(|word| word == part);
        let known = ["", "strided", "batched", "ex", "ex3", "64"];
        (letter.len() <= 1 && variant.split('_').all(|word| known.contains(&word))).then(|| Self {
            precision: letter.parse().ok(),
            strided: has("strided") || !has("batched"),
            in_place: !has("ex") && !has("ex3"),
        })
    }
}

/// M, N, K and the batch count.
pub(super) fn sizes(fields: &Fields) -> Result<[u64; 4], Fault> {
    let size =
        |key: Key| fields.integer(key)?.ok_or_else(|| Fault::malformed(key.name(), "is missing"));
    Ok([size(M)?, size(N)?, size(K)?, fields.integer(Batch)?.unwrap_or(1)])
}

pub(super) fn call(fields: &Fields, variant: &Variant, purpose: Purpose) -> Result<Call, Fault> {
    if let Some(fault) = &fields.fault {
        return Err(fault.clone());
    }
    let api = fields.api;
    let is_table = api == Api::Table;
    let ([trans_a, trans_b], row_major) = orders(fields, purpose)?;
    let ([a, b, c, d], compute, fast_input) = types(fields, variant, purpose)?;
    let [a, b, c, d] = [a, b, c, d].map(|element| Matrix { element, ld: 0, stride: 0 });
    let (alpha, alpha_is_complex) = scalar(fields, Alpha, AlphaImaginary, 1.0)?;
    let (beta, beta_is_complex) = scalar(fields, Beta, BetaImaginary, 0.0)?;
    let Epilogue { has_bias, activation, gradient, auxiliary, bias_source } =
        Epilogue::of(fields, purpose)?;
    let bias = match (has_bias, is_table) {
        (false, _) => None,
        (true, true) => {
            let usual = if purpose == Purpose::Select { ElementType::F32 } else { d.element };
            Some(fields.element(BiasType)?.unwrap_or(usual))
        }
        // hipBLASLt does not always log a valid type.
        (true, false) => Some(fields.element(BiasType).ok().flatten().unwrap_or(match d.element {
            narrow if narrow.bits() == 8 && api == Api::CublasLt => ElementType::Bf16,
            element => element,
        })),
    };
    for swizzle in [SwizzleA, SwizzleB] {
        if purpose == Purpose::Compile && fields.is_on(swizzle)? {
            return fields.refuse(swizzle, "swizzled operands");
        }
    }
    let owned = |key| fields.text(key).map(String::from);
    let mut call = Call {
        line: fields.line,
        count: 1,
        api,
        m: 0,
        n: 0,
        k: 0,
        batch: 1,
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
        bias,
        bias_source,
        activation,
        in_place: variant.in_place,
        strided: fields.switch(StridedBatched)?.unwrap_or(variant.strided)
            && !fields.is_on(PointerBatched)?,
        // A result's `grouped_gemm` is the size of the group.
        grouped: fields.is_on(Grouped).or_else(|_| fields.integer::<u64>(Grouped).map(|_| true))?,
        deterministic: fields.is_on(Deterministic)?
            || fields.text(AtomicsMode).is_some_and(|it| it.ends_with("not_allowed")),
        flags: flags(fields)?,
        scales: epilogue::scales(fields, purpose, [a.element, b.element] == [ElementType::F4; 2])?,
        scale_alpha_vector: fields.is_on(ScaleAlphaVector)?,
        gradient,
        auxiliary,
        amax_d: fields.is_on(AmaxD)?,
        sparse: up_to_two(fields, Sparse)?,
        row_major,
        name: owned(Name),
        group: owned(Group),
        expression: owned(Expression),
        quantisation: Quantisation::of(fields)?,
        selection: Selection {
            arch: owned(Arch),
            cu_count: fields.integer(CuCount)?,
            is_apu: fields.switch(IsApu)?,
            workspace: fields.integer(Workspace)?,
            metric: owned(Metric),
            high_precision_accumulate: fields.switch(HighPrecisionAccumulate)?,
            swizzled: [fields.is_on(SwizzleA)?, fields.is_on(SwizzleB)?],
        },
    };
    set_extents(&mut call, fields, variant)?;
    fields.check_unknown().map(|()| call)
}

/// The keys of [`set_extents`], on whose values the rest of a call does not depend.
pub(super) const EXTENTS: [Key; 12] =
    [M, N, K, Lda, Ldb, Ldc, Ldd, StrideA, StrideB, StrideC, StrideD, Count];

/// Sets a call's line, count, sizes and strides.
pub(super) fn set_extents(
    call: &mut Call,
    fields: &Fields,
    variant: &Variant,
) -> Result<(), Fault> {
    let ([m, n, k, batch], is_table) = (sizes(fields)?, call.api == Api::Table);
    let lay_out = |matrix: &mut Matrix, lds: [Key; 2], strides: [Key; 2], (rows, columns)| {
        // In a table, what is said of one of C and D holds for both.
        let pick = |[own, other]: [Key; 2]| if is_table && !fields.has(own) { other } else { own };
        let ld: u64 = fields.integer(pick(lds))?.filter(|&ld| ld > 0).unwrap_or(rows);
        // The bench programs raise a leading dimension that is too short.
        matrix.ld = if is_table { ld } else { ld.max(rows) };
        // A negative stride is legal, and only its length matters to a kernel.
        let stride = fields.integer(pick(strides))?.map(i64::unsigned_abs);
        // Results cannot share one matrix, so the bench programs take a 0 for packed.
        let stride = stride.filter(|&it| it > 0 || batch <= 1 || strides[0] != StrideD);
        matrix.stride = stride.unwrap_or(matrix.ld.saturating_mul(columns));
        Ok(())
    };
    let result = if call.row_major { (n, m) } else { (m, n) };
    lay_out(&mut call.a, [Lda; 2], [StrideA; 2], call.trans_a.stored(m, k))?;
    lay_out(&mut call.b, [Ldb; 2], [StrideB; 2], call.trans_b.stored(k, n))?;
    lay_out(&mut call.c, [Ldc, Ldd], [StrideC, StrideD], result)?;
    if variant.in_place {
        call.d = call.c;
    } else {
        lay_out(&mut call.d, [Ldd, Ldc], [StrideD, StrideC], result)?;
        call.in_place = fields.switch(InPlace)?.unwrap_or(is_table && call.c.ld == call.d.ld);
    }
    (call.line, call.count) = (fields.line, fields.integer(Count)?.unwrap_or(1));
    (call.m, call.n, call.k, call.batch) = (m, n, k, batch);
    Ok(())
}

/// How A and B are read if all is taken to be column-major, and whether C and D are row-major.
fn orders(fields: &Fields, purpose: Purpose) -> Result<([Transpose; 2], bool), Fault> {
    let mut transposes = [fields.word(TransA, "N, T or C")?, fields.word(TransB, "N, T or C")?];
    let mut is_row_major = [None; 4];
    for (slot, key) in is_row_major.iter_mut().zip([ALayout, BLayout, CLayout, DLayout]) {
        *slot = fields.read(key, "Row, Col or Auto", row_major)?.flatten();
    }
    // All in one word: `TN` as in BLAS, or `RCR` for the layouts of A, B and D.
    if let Some(word) = fields.text(Transposes).map(str::to_ascii_uppercase) {
        let fault = || {
            Fault::malformed(Transposes.name(), format_args!("is `{word}`, not such as TN or RCR"))
        };
        match *word.as_bytes() {
            [a @ (b'N' | b'T'), b @ (b'N' | b'T')] => {
                let pair = [a, b].map(|it| if it == b'N' { Transpose::N } else { Transpose::T });
                if transposes.iter().zip(pair).any(|(given, it)| given.is_some_and(|was| was != it))
                {
                    return Err(Fault::malformed(
                        Transposes.name(),
                        "contradicts `transA` or `transB`",
                    ));
                }
                transposes = pair.map(Some);
            }
            [a, b, d]
                if word.bytes().all(|it| b"RC".contains(&it)) && is_row_major == [None; 4] =>
            {
                is_row_major = [a, b, d, d].map(|it| Some(it == b'R'));
            }
            _ => return Err(fault()),
        }
    }
    let [a, b, c, d] = is_row_major;
    let names_layouts = is_row_major != [None; 4] || fields.has(ALayout) || fields.has(DLayout);
    let is_blas = transposes != [None; 2]
        || fields.api != Api::Table
        || (purpose == Purpose::Select && !names_layouts);
    let operand = |key: Key, transpose: Option<Transpose>, row_major: Option<bool>, usual| {
        let is_row_major = transpose.map(|it| it != Transpose::N);
        if is_row_major.zip(row_major).is_some_and(|(one, other)| one != other) {
            return Err(Fault::malformed(key.name(), "contradicts the layout column"));
        }
        let laid_out = if row_major.unwrap_or(usual) { Transpose::T } else { Transpose::N };
        Ok(transpose.unwrap_or(laid_out))
    };
    if c.zip(d).is_some_and(|(c, d)| c != d) {
        return fields.refuse(CLayout, "C that lies otherwise than D");
    }
    let operands =
        [operand(TransA, transposes[0], a, !is_blas)?, operand(TransB, transposes[1], b, false)?];
    Ok((operands, d.or(c).unwrap_or(!is_blas)))
}

/// Whether a layout is row-major, or `None` for `Auto`.
fn row_major(text: &str) -> Option<Option<bool>> {
    let word = text.to_ascii_lowercase().replace(['_', '-', ' '], "");
    match word.trim_end_matches("major") {
        "row" | "r" => Some(Some(true)),
        "col" | "column" | "c" => Some(Some(false)),
        "auto" => Some(None),
        _ => None,
    }
}

/// The types of A to D, of the sums, and what the inputs may be rounded to.
fn types(
    fields: &Fields,
    variant: &Variant,
    purpose: Purpose,
) -> Result<([ElementType; 4], ElementType, Option<ElementType>), Fault> {
    use ElementType::{Bf16, F16, F32, Xf32};
    let named = || fields.text(Type).filter(|name| name.len() > 1)?.parse().ok();
    let precision = fields.element(Precision)?.or(variant.precision).or_else(named);
    let (a, b) = (fields.element(AType)?, fields.element(BType)?);
    let (c, d) = (fields.element(CType)?, fields.element(DType)?);
    let usual = precision.unwrap_or(match fields.api {
        Api::Rocblas => F32,
        Api::HipblasLt => F16,
        _ => a.or(b).unwrap_or(Bf16),
    });
    let inputs = [a.unwrap_or(usual).operands()[0], b.unwrap_or(usual).operands()[1]];
    let input = inputs[0].multiplied_with(inputs[1]);
    let output = match precision {
        _ if fields.api != Api::Table => usual,
        // Beside the types of both A and B, `dtype` can only be D's.
        Some(precision) if a.is_some() && b.is_some() => precision,
        _ if purpose == Purpose::Compile && input.bits() <= 8 => Bf16,
        _ => input,
    };
    let all = [inputs[0], inputs[1], c.or(d).unwrap_or(output), d.or(c).unwrap_or(output)];
    let (compute, fast_input) = match fields.text(ComputeType) {
        Some(text) => compute_type(text).ok_or_else(|| {
            Fault::unsupported(
                ComputeType.name(),
                format_args!("is `{text}`, not a known data type"),
            )
        })?,
        None if fields.api == Api::Rocblas => (usual, None),
        None => (input.usual_compute(all[3]), None),
    };
    let rounded = [fields.element(ComputeInputA)?, fields.element(ComputeInputB)?];
    let rounded = (rounded != [None; 2])
        .then(|| rounded[0].unwrap_or(inputs[0]).multiplied_with(rounded[1].unwrap_or(inputs[1])));
    let is_xf32 = inputs.contains(&Xf32) || fields.is_on(Key::Xf32)?;
    let stored = all.map(|element| if element == Xf32 { F32 } else { element });
    Ok((stored, compute, rounded.or(fast_input).or(is_xf32.then_some(Xf32))))
}

fn compute_type(text: &str) -> Option<(ElementType, Option<ElementType>)> {
    use ElementType::{Bf16, F16, F32, F64, I32, Xf32};
    if let Some(traced) = text.strip_prefix("COMPUTE_") {
        return Some(match traced.trim_end_matches("_PEDANTIC") {
            "32F" | "32F_EMULATED_16BFX9" => (F32, None),
            "32F_FAST_TF32" | "32XF" => (F32, Some(Xf32)),
            "32F_FAST_16F" | "32F_16F" => (F32, Some(F16)),
            "32F_FAST_16BF" | "32F_16BF" => (F32, Some(Bf16)),
            "16F" => (F16, None),
            "64F" => (F64, None),
            "32I" => (I32, None),
            _ => return None,
        });
    }
    let name = text.strip_prefix("c_").unwrap_or(text).replace("_pedantic", "");
    let rounded = || name.strip_prefix("f32_")?.trim_start_matches("fast_").parse().ok();
    match name.parse() {
        Ok(Xf32) => Some((F32, Some(Xf32))),
        Ok(compute) => Some((compute, None)),
        Err(_) if rounded().is_some() => Some((F32, rounded())),
        // The 8-bit mixes, such as `f8_bf8_f32`, all sum in f32.
        Err(_) => (name.contains("f8") && name.contains("f32")).then_some((F32, None)),
    }
}

/// The real part of a scalar, and whether it has an imaginary part.
fn scalar(fields: &Fields, real: Key, imaginary: Key, usual: f64) -> Result<(f64, bool), Fault> {
    let pair =
        fields.text(real).and_then(|it| it.strip_prefix('(')?.strip_suffix(')')?.split_once(','));
    if let Some((Ok(real), Ok(imaginary))) =
        pair.map(|(re, im)| (re.trim().parse(), im.trim().parse::<f64>()))
    {
        return Ok((real, imaginary != 0.0));
    }
    let is_complex = fields.number(imaginary)?.is_some_and(|part| part != 0.0);
    Ok((fields.number(real)?.unwrap_or(usual), is_complex))
}

fn up_to_two(fields: &Fields, key: Key) -> Result<u8, Fault> {
    let read = |text| match super::fields::switch(text) {
        Some(is_on) => Some(is_on.into()),
        None => core_types::table::integer(text).ok().filter(|&value| value == 2),
    };
    Ok(fields.read(key, "0, 1 or 2", read)?.unwrap_or(0))
}

fn flags(fields: &Fields) -> Result<u32, Fault> {
    let logged = match fields.text(Flags).map(|it| it.trim_start_matches("rocblas_gemm_flags_")) {
        // A profile names single flags only, and logs any mix of them as `invalid`.
        None | Some("none" | "invalid") => 0,
        Some("pack_int8x4" | "pack_int") => 1,
        Some("use_cu_efficiency") => 2,
        Some("fp16_alt_impl") => 4,
        Some("check_solution_index") => 8,
        Some("fp16_alt_impl_rnz" | "fp16_alt_impl_round") => 16,
        Some("stochastic_rounding") => 32,
        Some(_) => fields.word(Flags, "a known flag or a number")?.unwrap_or_default(),
    };
    let fp16_alt = [0, 4, 4 | 16][usize::from(up_to_two(fields, Fp16Alt)?)];
    Ok(logged | fp16_alt | if fields.is_on(StochasticRounding)? { 32 } else { 0 })
}
