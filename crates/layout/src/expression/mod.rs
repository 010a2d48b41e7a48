//! Expressions in the spellings of CuTe C++, its Python DSL and Triton, evaluated as they are read.

mod arguments;
mod atom;
mod coordinates;
mod cursor;
mod functions;
mod layouts;
mod mismatch;
mod parser;
mod pointer;
mod printed;
mod term;

use alloc::{collections::BTreeMap, string::String};
use core::fmt;

use crate::{
    Arch, Coord, SwizzledLayout, Tensor, ThreadValues, TileLayout, eval_error::EvalError,
    triton::Encoded,
};
use parser::Parser;

pub(crate) use atom::Atom;
pub use functions::function_names;
pub(crate) use term::Term;

/// Evaluates what CuTe, its DSL or Triton print or spell.
///
/// ```
/// let value = layout::evaluate("size(zipped_divide((8,8):(8,1), <2,4>))")?;
/// assert_eq!(value, layout::Value::Integer(64));
/// let tile = layout::evaluate("using Tile = Layout<Shape<_8,_64>, Stride<_64,_1>>;")?;
/// assert_eq!(tile.to_string(), "(8,64):(64,1)");
/// # Ok::<(), layout::EvalError>(())
/// ```
pub fn evaluate(text: &str) -> Result<Value, EvalError> {
    Evaluator::default().evaluate(text)
}

/// Evaluates one text after another, and remembers the names that they define.
///
/// ```
/// let mut evaluator = layout::Evaluator::default();
/// evaluator.evaluate("auto bM = Int<128>{};")?;
/// let tile = evaluator.evaluate("cute.make_layout((bM, 64), stride=(64, 1))")?;
/// assert_eq!(tile.to_string(), "(128,64):(64,1)");
/// # Ok::<(), layout::EvalError>(())
/// ```
#[derive(Clone, Default)]
pub struct Evaluator {
    definitions: BTreeMap<String, Term>,
    arch: Option<Arch>,
    /// The width of the elements, if the DSL's swizzles act on bytes.
    swizzled_bytes: Option<i64>,
}

impl Evaluator {
    /// The most names that are remembered.
    pub const MAX_DEFINITIONS: usize = 4096;

    /// An evaluator that reads the names of instructions for this architecture, if one is given.
    pub fn for_arch(arch: Option<Arch>) -> Self {
        Self { arch, ..Self::default() }
    }

    /// Reads the DSL's `S<B,M,S> o layout` as a swizzle of byte addresses, over elements of this width.
    pub fn with_swizzles_on_bytes(self, element_bits: i64) -> Self {
        Self { swizzled_bytes: Some(element_bits), ..self }
    }

    /// The value of the last statement of `text`. Those before it must be definitions.
    pub fn evaluate(&mut self, text: &str) -> Result<Value, EvalError> {
        self.term(text)?.into_value()
    }

    /// `text` as a layout in memory. `shape` is that of the tensor, for one of Triton's encodings.
    pub fn tensor(&mut self, text: &str, shape: Option<&[i64]>) -> Result<Tensor, EvalError> {
        match (self.term(text)?, shape) {
            (Term::Encoded(encoded, _), _) if !encoded.encoding.is_shared() => Err(EvalError::new(
                "expected a layout in memory, and found an encoding of registers",
            )),
            (encoded @ Term::Encoded(..), Some(shape)) => encoded.over(shape)?.tensor(),
            (_, Some(_)) => Err(EvalError::new("this layout has its own shape: give none besides")),
            (term, None) => term.tensor(),
        }
    }

    /// `text` as threads and values. `shape` is that of their tile, if the text does not say.
    pub fn thread_values(
        &mut self,
        text: &str,
        shape: Option<&[i64]>,
    ) -> Result<ThreadValues, EvalError> {
        self.term_over(text, shape)?.thread_values()
    }

    /// `text` as one of Triton's encodings. A layout without a tile is taken as one of shared
    /// memory. Warps have `lanes` lanes: by default those of the instruction, or 32.
    pub fn encoded(
        &mut self,
        text: &str,
        shape: Option<&[i64]>,
        lanes: Option<i64>,
    ) -> Result<Encoded, EvalError> {
        self.term_over(text, shape)?.encoded(lanes)
    }

    fn term_over(&mut self, text: &str, shape: Option<&[i64]>) -> Result<Term, EvalError> {
        let term = self.term(text)?;
        if let Some(shape) = shape { term.over(shape) } else { Ok(term) }
    }

    pub(crate) fn term(&mut self, text: &str) -> Result<Term, EvalError> {
        Parser::new(text, self).statements()
    }
}

/// What an expression gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A size or an offset.
    Integer(i64),
    /// The answer to a query.
    Bool(bool),
    /// A layout, swizzled or not. Its swizzle acts on elements.
    Layout(SwizzledLayout),
    /// A shape or a coordinate.
    Tuple(Coord),
    /// A thread-value layout with its tile.
    ThreadValues(ThreadValues),
    /// Anything else, as it prints: a swizzle, a tiler, a tensor of coordinates, an atom, an
    /// encoding or the price of a conversion.
    Text(String),
}

impl Value {
    /// The layout, if it is one.
    pub const fn as_layout(&self) -> Option<&SwizzledLayout> {
        if let Self::Layout(layout) = self { Some(layout) } else { None }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Bool(answer) => answer.fmt(f),
            Self::Layout(layout) => layout.fmt(f),
            Self::Tuple(tuple) => tuple.fmt(f),
            Self::ThreadValues(pairs) => pairs.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl From<TileLayout> for Value {
    fn from(layout: TileLayout) -> Self {
        Self::Layout(layout.into())
    }
}
