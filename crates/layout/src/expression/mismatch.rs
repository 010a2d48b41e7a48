//! Saying why a value is not what a function needs.

use alloc::{format, vec::Vec};

use super::term::Term;
use crate::eval_error::{EvalError, quoted};

impl Term {
    /// Says that this is not `wanted`, or else why it has no value at all.
    #[cold]
    pub(crate) fn mismatch(&self, wanted: &str) -> EvalError {
        let kind = match self {
            Self::Integer(_) => "the integer",
            Self::Tuple(_) => "the tuple",
            Self::Swizzle(..) => "the swizzle",
            Self::Tensor(_) => "the layout",
            Self::Coordinates(_) => "the layout of coordinates",
            Self::Encoded(..) => "the encoding",
            Self::Atom(_) => "the instruction",
            _ => "the value",
        };
        let found =
            || EvalError::new(format!("expected {wanted}, and found {kind} {}", quoted(self)));
        self.unknown().unwrap_or_else(found)
    }

    /// Says which of its parts have no value, if there are any.
    pub(super) fn unknown(&self) -> Option<EvalError> {
        Self::unknown_among(self.leaves())
    }

    pub(super) fn unknown_among(terms: Vec<&Self>) -> Option<EvalError> {
        let mut names: Vec<&str> = Vec::new();
        for term in terms {
            if let Self::Name(name) = term
                && names.len() < 4
                && !names.contains(&name.as_str())
            {
                names.push(name);
            }
        }
        let (first, listed) =
            (*names.first()?, names.iter().map(quoted).collect::<Vec<_>>().join(", "));
        Some(EvalError::new(match first.as_bytes() {
            [b'?', ..] | b"int" | b"long" | b"int32_t" | b"int64_t" => {
                format!("only a running kernel knows {listed}: write the numbers in their place")
            }
            [b'#', ..] => format!(
                "the definition of {listed} is missing: give its line `{first} = ...` first"
            ),
            _ if first.contains('<') => {
                format!("{} is no template that is known here", quoted(first))
            }
            _ => format!(
                "the value of {listed} is missing: write it out, or give {} first",
                quoted(format_args!("{first} = ...;"))
            ),
        }))
    }
}
