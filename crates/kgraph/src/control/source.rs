//! Where in its author's code each node was written.

use std::{borrow::Cow, fmt, panic::Location};

/// A line of a file. [`Builder`](crate::Builder) records its caller's for each node.
///
/// ```
/// let k = kgraph::Builder::new("idle", kgraph::Target::SM_80, 32);
/// let (node, line) = (k.push(kgraph::Op::Nop), line!());
/// assert_eq!(k.finish().control.source(node).unwrap().line, line);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The file's path.
    pub file: Cow<'static, str>,
    /// Counted from 1.
    pub line: u32,
}

impl Source {
    /// The nearest caller that is not itself `#[track_caller]`.
    #[track_caller]
    pub fn caller() -> Self {
        let location = Location::caller();
        Self { file: location.file().into(), line: location.line() }
    }
}

/// `file:line`, on one line whatever the path holds.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.replace(char::is_control, " "), self.line)
    }
}
