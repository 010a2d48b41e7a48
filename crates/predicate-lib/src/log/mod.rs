//! GEMM calls from tables, and from the logs of cuBLASLt, hipBLASLt, rocBLAS and PyTorch.
//!
//! [`read_list`] reads every kind, and tells them apart itself. [`read`] is the short way for a
//! log: its commands, profile entries, traces and results may stand among any other text, and a
//! number in front of a command, as `sort | uniq -c` leaves, is its call count.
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

mod bench;
mod call;
mod element;
mod epilogue;
mod fields;
mod keys;
mod lines;
mod list;
mod meaning;
mod parts;
mod quantisation;
mod rows;
mod text;
mod trace;
mod tunable;

pub use call::{Call, Matrix, Selection, Transpose};
pub use element::ElementType;
pub use keys::{Api, Purpose};
pub use list::{ListError, read_list};
pub use quantisation::Quantisation;

use self::{fields::Fields, keys::Key, lines::LogReader, rows::Header, text::Lines};

/// One GEMM of a list.
pub type Entry = Result<Call, Box<Refusal>>;

/// A GEMM of a list that gives no [`Call`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its line, and the cause.
    pub error: LogError,
    /// Whether a value is no value of its kind, as opposed to asking for what cannot be done.
    pub is_malformed: bool,
    /// M, N, K and the batch count, if they can be read.
    pub sizes: Option<[u64; 4]>,
    /// How often it was called.
    pub count: u64,
    /// Who wrote it down.
    pub api: Api,
    /// A table's name for it.
    pub name: Option<String>,
}

/// Why a line that names a GEMM gives no [`Call`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: `{field}` {cause}")]
pub struct LogError {
    /// Counted from 1.
    pub line: u64,
    /// The option, key or column at fault.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

/// Whether any line is a log's, of a GEMM or of another function.
pub fn is_log(text: &str) -> bool {
    Lines(text).filter(|line| !text::is_comment(line)).any(|line| {
        bench::commands(line, 0).is_some()
            || trace::library(line).is_some()
            || tunable::entry(line, 0).is_some()
            || bench::profile_entry(line, 0).is_some()
            || rows::bench_program(line).is_some()
    })
}

/// The GEMM calls of a log, in order. Other functions and other lines are skipped.
pub fn read(text: &str) -> Result<Vec<Call>, LogError> {
    calls(text).collect()
}

/// Each GEMM of a log: its call, or why it has none.
pub fn calls(text: &str) -> impl Iterator<Item = Result<Call, LogError>> {
    let mut entries = Vec::new();
    let Ok(_) = LogReader::new(Purpose::Select).read(text, &mut 1, true, &mut |entry: Entry| {
        entries.push(entry.map_err(|refusal| refusal.error));
        Ok::<_, std::convert::Infallible>(())
    });
    entries.into_iter()
}

/// What a line's values come to, unless they are of another function.
fn entry(fields: &Fields, purpose: Purpose, header: Option<&Header>) -> Option<Entry> {
    let call = meaning::call(fields, &meaning::Variant::of(fields)?, purpose);
    Some(call.map_err(|fault| {
        let field = header.map_or(&*fault.field, |header| header.spelling(&fault.field)).into();
        Box::new(Refusal {
            error: LogError { line: fields.line, field, cause: fault.cause },
            is_malformed: fault.is_malformed,
            sizes: meaning::sizes(fields).ok(),
            count: fields.integer(Key::Count).ok().flatten().unwrap_or(1),
            api: fields.api,
            name: fields.text(Key::Name).map(String::from),
        })
    }))
}
