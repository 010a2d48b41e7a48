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
mod entry;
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
pub use entry::{Entry, LogError, Refusal};
pub use keys::{Api, Purpose};
pub use lines::is_log;
pub use list::{ListError, read_list};
pub use quantisation::Quantisation;

use self::lines::LogReader;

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
