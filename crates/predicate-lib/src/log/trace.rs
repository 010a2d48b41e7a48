//! The trace lines of cuBLASLt and hipBLASLt:
//! `[..][Trace][cublasLtMatmul] A=0X1 Adesc=[type=R_16F rows=32 cols=16 ld=32] .. beta=0`.

use super::{
    Api, Transpose,
    fields::{Fault, Fields, switch},
    keys::Key::{self, *},
    text::leading_count,
};

/// Which library wrote a line, of any level.
pub(super) fn library(line: &str) -> Option<Api> {
    let libraries = [("[cublasLt][", Api::CublasLt), ("[HIPBLASLT][", Api::HipblasLt)];
    libraries.into_iter().find(|(mark, _)| line.contains(mark)).map(|(_, api)| api)
}

/// Whether a line holds more values of the one above it.
pub(super) fn continues(line: &str) -> bool {
    let name = line.trim_start().split_once('=').map(|(name, _)| name);
    name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// A matrix's descriptor, as it is stored.
#[derive(Clone, Copy, Default)]
struct Stored<'a> {
    address: &'a str,
    rows: &'a str,
    columns: &'a str,
    is_row_major: bool,
}

/// The product of a line, unless it is of another level or function.
pub(super) fn product(record: &str, api: Api, line: u64) -> Option<Fields<'_>> {
    let (before, after) = record.split_once("[Trace][")?;
    let (function, body) = after.split_once(']')?;
    let is_other = ["Heuristic", "Algo", "Transform"].iter().any(|word| function.contains(word));
    (function.ends_with("atmul") || (!is_other && body.contains("Adesc="))).then_some(())?;
    let (mut fields, mut stored) = (Fields::new(api, line), [Stored::default(); 4]);
    let mut section = "";
    for word in body.split_ascii_whitespace() {
        let opened = word.split_once("=[");
        section = opened.map_or(section, |(name, _)| name);
        let pair = opened.map_or(word, |(_, pair)| pair).trim_end_matches(']').split_once('=');
        let matrix = |names: [&str; 4], name| names.iter().position(|it| *it == name);
        match (section, pair) {
            ("algo", _) | (_, None) => {}
            (_, Some((name, value))) => {
                if let Some(at) = matrix(["Adesc", "Bdesc", "Cdesc", "Ddesc"], section) {
                    describe_matrix(&mut fields, at, &mut stored[at], name, value);
                } else if let Some(at) = matrix(["A", "B", "C", "D"], name) {
                    stored[at].address = value;
                } else {
                    describe_product(&mut fields, name, value);
                }
            }
        }
        if word.ends_with(']') {
            section = "";
        }
    }
    fields.fault = fields.fault.take().or(set_sizes(&mut fields, stored).err());
    if !fields.has(ComputeType) || !section.is_empty() {
        fields.fault =
            Some(Fault::malformed("computeDesc", "is missing, or the line is cut short"));
    } else if !fields.has(Beta) {
        ::log::warn!("a trace without beta is taken to have a beta of 0");
    }
    fields
        .set(Count, before.split_once('[').and_then(|it| leading_count(it.0)).unwrap_or_default());
    if !stored[3].address.is_empty() && stored[2].address == stored[3].address {
        fields.set(InPlace, "1");
    }
    Some(fields)
}

fn describe_matrix<'a>(
    fields: &mut Fields<'a>,
    at: usize,
    stored: &mut Stored<'a>,
    name: &'a str,
    value: &'a str,
) {
    match (name, value) {
        ("type", _) => fields.set([AType, BType, CType, DType][at], value),
        ("ld", _) => fields.set([Lda, Ldb, Ldc, Ldd][at], value),
        ("rows", _) => stored.rows = value,
        ("cols", _) => stored.columns = value,
        ("order", "ORDER_COL" | "ORDER_ROW") => stored.is_row_major = value == "ORDER_ROW",
        ("batchCount" | "batch_count", _) => {
            fields.set(Batch, value);
            // cuBLASLt leaves out what has its default value, which for a stride is 0.
            let stride = [StrideA, StrideB, StrideC, StrideD][at];
            fields.set(stride, fields.text(stride).unwrap_or("0"));
        }
        ("stridedBatchOffset" | "batch_stride", _) => {
            fields.set([StrideA, StrideB, StrideC, StrideD][at], value);
        }
        ("batchMode", _) if value.contains("POINTER") || value.contains("STRIDED") => {
            fields.set(StridedBatched, if value.contains("POINTER") { "0" } else { "1" })
        }
        _ => {
            let cause = format_args!("is `{value}`: kernkit has no such matrices");
            fields.fault = Some(Fault::unsupported(name, cause));
        }
    }
}

fn describe_product<'a>(fields: &mut Fields<'a>, name: &'a str, value: &'a str) {
    let is_set = || switch(value) != Some(false);
    let scale = |suffix| {
        let at =
            ["a", "b", "c", "d"].iter().position(|it| name.strip_suffix(suffix) == Some(it))?;
        Some([ScaleA, ScaleB, ScaleC, ScaleD][at])
    };
    match (name, value) {
        ("workSpace", _) | ("pointerMode", "1" | "POINTER_MODE_HOST" | "POINTER_MODE_DEVICE") => {}
        ("workSpaceSizeInBytes", _) => fields.set(Workspace, value),
        ("pointerMode", _) if value.contains("ALPHA_DEVICE_VECTOR") => {
            fields.set(ScaleAlphaVector, "1");
        }
        ("amaxDPointer", _) if is_set() => fields.set(AmaxD, "1"),
        // cuBLASLt does not print every value.
        ("beta", "?") => fields.set(Beta, "NaN"),
        ("biasDataType", _) => {
            let codes = [("0", "f32"), ("1", "f64"), ("2", "f16"), ("10", "i32"), ("14", "bf16")];
            fields.set(BiasType, codes.iter().find(|it| it.0 == value).map_or(value, |it| it.1));
        }
        _ => match (scale("ScalePointer"), scale("ScaleMode")) {
            (Some(key), _) if is_set() && !fields.has(key) => fields.set(key, "scalar"),
            (Some(_), _) => {}
            (_, Some(key)) => fields.set(key, value),
            _ => fields.set_named(name, value),
        },
    }
}

/// A trace has no M, N and K, but the shapes of the matrices.
fn set_sizes<'a>(fields: &mut Fields<'a>, [a, b, c, d]: [Stored<'a>; 4]) -> Result<(), Fault> {
    let mut as_read = |key: Key, stored: Stored<'a>| {
        let is_transposed = fields.word(key, "N, T or C")?.is_some_and(|it| Transpose::N != it);
        if stored.is_row_major {
            fields.set(key, if is_transposed { "N" } else { "T" });
        }
        Ok(if is_transposed {
            [stored.columns, stored.rows]
        } else {
            [stored.rows, stored.columns]
        })
    };
    let ([m, k], [inner, n]) = (as_read(TransA, a)?, as_read(TransB, b)?);
    for (key, value) in [(M, m), (N, n), (K, k)] {
        fields.set(key, value);
    }
    let layout = |stored: Stored| if stored.is_row_major { "Row" } else { "Col" };
    fields.set(DLayout, layout(d));
    if !c.rows.is_empty() {
        fields.set(CLayout, layout(c));
    }
    if [inner, d.rows, d.columns] == [k, m, n] && !k.is_empty() {
        Ok(())
    } else {
        Err(Fault::malformed("Ddesc", "is missing, or does not fit `Adesc` and `Bdesc`"))
    }
}
