//! The `.kgraph` text form. `docs/kgraph.md` describes it.
//!
//! ```
//! use kgraph::KernelGraph;
//!
//! let text = "kgraph 1
//! target sm_80
//! kernel name=\"fill\", threads=32, cluster=1, occupancy=1
//! buffer @y Global usage=Output, align=4
//! workgroups 1
//!
//! 1 root: Kernel
//!   2 in 1: Store to=@y[lane * 4], values=[1.5], bytes=4, guard=true
//! ";
//! let graph: KernelGraph = text.parse()?;
//! assert!(graph.check().satisfied);
//! assert_eq!(graph.to_string(), text);
//! # Ok::<(), kgraph::text::ParseError>(())
//! ```

mod expr;
mod naming;
mod parse;
mod print;
mod scan;
mod table;
mod value;
mod version1;

pub(crate) use print::Printer;

use crate::{ControlEdge, Region};
use parse::Parser;
use scan::Parsed;

/// The newest version. All are read, and a graph is written as version 1 if it needs no more.
pub(crate) const VERSION: u32 = 2;

/// How deeply one line's expression may nest. Deeper ones are written over several lines.
pub(crate) const MAX_NESTING: usize = 64;

/// A text may have this many tags of each kind and registers, or one for every 8 of its bytes.
pub(crate) const FREE_IDS: usize = 1 << 18;

/// Why a text is no kernel graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

/// A value that has a text form.
trait Text: Sized {
    /// The value that a field has when it is left out.
    const ABSENT: Option<Self> = None;

    fn is_absent(&self) -> bool {
        false
    }
    fn print(&self, out: &mut Printer<'_>);
    fn parse(input: &mut Parser<'_>) -> Parsed<Self>;
}

/// What stands before the source of each kind of edge.
const EDGES: [(&str, ControlEdge); 5] = [
    ("after", ControlEdge::Sequence),
    ("init", ControlEdge::Contains(Region::Initialize)),
    ("in", ControlEdge::Contains(Region::Body)),
    ("else", ControlEdge::Contains(Region::Else)),
    ("step", ControlEdge::Contains(Region::ForLoopIncrement)),
];

pub(crate) fn edge_word(edge: ControlEdge) -> &'static str {
    word(&EDGES, edge)
}

fn word<T: PartialEq>(table: &[(&'static str, T)], value: T) -> &'static str {
    table.iter().find(|(_, known)| *known == value).map_or("?", |(word, _)| word)
}
