//! The result of an expression.

use alloc::string::{String, ToString};
use core::fmt;

use super::term::{Notation, Term};
use crate::{Coord, SwizzledLayout, ThreadValues, TileLayout, element_bits, eval_error::EvalError};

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

impl Term {
    pub(super) fn into_value(self) -> Result<Value, EvalError> {
        Ok(match self {
            Self::Integer(integer) => Value::Integer(integer),
            Self::Bool(answer) => Value::Bool(answer),
            Self::Tensor(tensor) => Value::Layout(tensor.layout),
            Self::Tuple(_) if let Ok(coord) = self.coord() => Value::Tuple(coord),
            Self::Encoded(ref encoded, Notation::Cute) if encoded.encoding.is_shared() => {
                Value::Layout(encoded.offsets()?)
            }
            Self::Atom(atom) if atom.operand.is_none() && atom.thread_values().is_err() => {
                Value::Text(atom.describe()?)
            }
            Self::ThreadValues(..) | Self::Atom(_) | Self::Encoded(_, Notation::Cute) => {
                Value::ThreadValues(self.thread_values()?)
            }
            Self::Name(name)
                if element_bits(&name).is_some() || name.ends_with(".shared_memory") =>
            {
                Value::Text(name)
            }
            Self::Pointer(_) => {
                return Err(EvalError::new(
                    "this is a pointer; a tensor goes on with ` o ` and its layout",
                ));
            }
            _ if let Some(unknown) = self.unknown() => return Err(unknown),
            other => Value::Text(other.to_string()),
        })
    }
}
