//! Why a text has no value.

use alloc::{
    boxed::Box,
    format,
    string::{String, ToString},
};
use core::fmt;

use crate::Error;

/// Why a text has no value. It prints as one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct EvalError {
    /// The innermost call that failed.
    pub function: Option<&'static str>,
    /// What went wrong in it.
    pub cause: Error,
    /// Printed in the place of the cause: what was recognised, and what is missing.
    pub(crate) explanation: Option<Box<str>>,
}

impl EvalError {
    pub(crate) fn new(explanation: impl Into<String>) -> Self {
        Self::explaining(Error::Unreadable, explanation)
    }

    pub(crate) fn explaining(cause: Error, explanation: impl Into<String>) -> Self {
        let explanation = explanation.into().replace(char::is_control, " ");
        Self { function: None, cause, explanation: Some(explanation.into()) }
    }

    /// Says what was being read.
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self::explaining(self.cause, format!("{context}: {self}"))
    }
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = self.function {
            write!(f, "{function}: ")?;
        }
        match &self.explanation {
            Some(explanation) => explanation.fmt(f),
            None => self.cause.fmt(f),
        }
    }
}

impl From<Error> for EvalError {
    fn from(cause: Error) -> Self {
        Self { function: None, cause, explanation: None }
    }
}

/// `text` between backticks, cut short if it is long.
pub(crate) fn quoted(text: impl fmt::Display) -> String {
    let text = text.to_string();
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
