//! What one line or row comes to: a call, or why it gives none.

use super::{
    call::Call,
    fields::Fields,
    keys::{Api, Key, Purpose},
    meaning,
};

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

/// What a line's values come to, unless they are of another function.
pub(super) fn entry(fields: &Fields, purpose: Purpose) -> Option<Entry> {
    let call = meaning::call(fields, &meaning::Variant::of(fields)?, purpose);
    Some(call.map_err(|fault| {
        Box::new(Refusal {
            error: LogError { line: fields.line, field: fault.field, cause: fault.cause },
            is_malformed: fault.is_malformed,
            sizes: meaning::sizes(fields).ok(),
            count: fields.integer(Key::Count).ok().flatten().unwrap_or(1),
            api: fields.api,
            name: fields.text(Key::Name).map(String::from),
        })
    }))
}
