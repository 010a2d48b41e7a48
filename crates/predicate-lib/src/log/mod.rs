//! GEMM calls from the logs of rocBLAS and hipBLASLt.
//!
//! A log holds `rocblas-bench` or `hipblaslt-bench` command lines, or profile lines such as
//! `- { rocblas_function: "rocblas_sgemm", M: 96, ..., call_count: 17 }`, among any other text.
//! A number in front of a command, as `sort | uniq -c` leaves, is its call count.
//!
//! ```
//! use predicate_lib::log::{self, ElementType, Transpose};
//!
//! let text = "starting\n  12 ./rocblas-bench -f gemm -r f16_r --transposeA T -m 96 -n 8 -k 72\n";
//! assert!(log::is_log(text));
//! let call = &log::read(text)?[0];
//! assert_eq!((call.line, call.count, call.m), (2, 12, 96));
//! assert_eq!((call.trans_a, call.a.element, call.a.ld), (Transpose::T, ElementType::F16, 72));
//! # Ok::<(), log::LogError>(())
//! ```

mod call;
mod element;
mod fields;

pub use call::{Api, Call, Matrix, Transpose};
pub use element::ElementType;

use self::fields::Fields;

/// Why a line that logs a GEMM cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: `{field}` {cause}")]
pub struct LogError {
    /// Counted from 1.
    pub line: u64,
    /// The option or key at fault.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

/// Whether any line is a bench command or a profile entry, of a GEMM or of another function.
pub fn is_log(text: &str) -> bool {
    records(text).next().is_some()
}

/// The GEMM calls of a log, in order. Other functions and other lines are skipped.
pub fn read(text: &str) -> Result<Vec<Call>, LogError> {
    let mut calls = Vec::new();
    for fields in records(text) {
        for member in 0..fields.group_size() {
            calls.extend(Call::from_fields(&fields, member)?);
        }
    }
    Ok(calls)
}

fn records(text: &str) -> impl Iterator<Item = Fields<'_>> {
    let (mut rest, mut line) = (text, 1);
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (record, after) = rest.split_at(record_length(rest));
            let fields = Fields::parse(record, line);
            line += record.matches('\n').count().max(1) as u64;
            rest = after;
            if fields.is_some() {
                return fields;
            }
        }
        None
    })
}

/// The length of the first line, with the lines that a closing backslash joins to it.
fn record_length(text: &str) -> usize {
    let mut length = 0;
    while let Some(end) = text[length..].find(['\n', '\r']) {
        let is_continued = text[length..length + end].trim_end().ends_with('\\');
        length += end + if text[length + end..].starts_with("\r\n") { 2 } else { 1 };
        if !is_continued {
            return length;
        }
    }
    text.len()
}
