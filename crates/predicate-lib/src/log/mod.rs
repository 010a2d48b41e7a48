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

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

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

/// How many different lines are remembered, so that their repeats need no parsing.
const REMEMBERED: usize = 1 << 16;

/// Whether any line is a bench command or a profile entry, of a GEMM or of another function.
pub fn is_log(text: &str) -> bool {
    records(text).any(|(line, record)| Fields::parse(record, line).is_some())
}

/// The GEMM calls of a log, in order. Other functions and other lines are skipped.
pub fn read(text: &str) -> Result<Vec<Call>, LogError> {
    calls(text).collect()
}

/// What [`read`] gives, a call at a time.
pub fn calls(text: &str) -> impl Iterator<Item = Result<Call, LogError>> {
    // A bench log repeats a few lines millions of times.
    let mut known = FxHashMap::<&str, Call>::default();
    records(text).flat_map(move |(line, record)| {
        if let Some(call) = known.get(record) {
            return smallvec![Ok(Call { line, ..call.clone() })];
        }
        let Some(fields) = Fields::parse(record, line) else { return SmallVec::new() };
        let members = 0..fields.group_size();
        let calls: SmallVec<[_; 1]> =
            members.filter_map(|it| Call::from_fields(&fields, it).transpose()).collect();
        if let ([Ok(call)], true) = (&calls[..], known.len() < REMEMBERED) {
            known.insert(record, call.clone());
        }
        calls
    })
}

/// Each line and its number.
fn records(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let (mut rest, mut next) = (text, 1);
    std::iter::from_fn(move || {
        let (length, lines) = first_record(rest);
        let (record, line) = (&rest[..length], next);
        (rest, next) = (&rest[length..], next + lines);
        (length > 0).then_some((line, record))
    })
}

/// The bytes and lines of the first line, with those that a closing backslash joins to it.
fn first_record(text: &str) -> (usize, u64) {
    let (mut length, mut lines) = (0, 1);
    while let Some(end) = memchr::memchr2(b'\n', b'\r', &text.as_bytes()[length..]) {
        let is_continued = text[length..length + end].trim_end().ends_with('\\');
        length += end + if text[length + end..].starts_with("\r\n") { 2 } else { 1 };
        if !is_continued {
            return (length, lines);
        }
        lines += 1;
    }
    (text.len(), lines)
}
