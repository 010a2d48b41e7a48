//! Taking a value as a layout, a tiler, threads and values or an encoding, and working on any of them.

use alloc::{boxed::Box, format, vec::Vec};

use super::term::Term;
use crate::{
    Coord, Error, SwizzleUnit, Tensor, ThreadValues, TileLayout, Tiler,
    eval_error::{EvalError, quoted},
    tensor::Spelling,
    thread_values::Joined,
    triton::{Encoded, Encoding},
};

impl Term {
    /// A layout with the shape of this shape or layout. Its strides mean nothing.
    pub(super) fn domain(&self) -> Result<TileLayout, EvalError> {
        match self {
            Self::Tuple(entries)
                if self.leaves().iter().any(|leaf| matches!(leaf, Self::Tensor(_))) =>
            {
                Ok(TileLayout::tuple(
                    &entries.iter().map(Self::domain).collect::<Result<Vec<_>, _>>()?,
                )?)
            }
            Self::Integer(_) | Self::Tuple(_) => self.form(),
            Self::Coordinates(layout) => Ok(layout.tagged),
            other => Ok(other.tensor()?.layout.layout),
        }
    }

    pub(crate) fn tensor(&self) -> Result<Tensor, EvalError> {
        match self {
            Self::Tensor(tensor) => Ok(**tensor),
            Self::Encoded(encoded, _) if encoded.encoding.is_shared() => {
                let has_own_shape = matches!(
                    encoded.encoding,
                    Encoding::SharedLinear { .. } | Encoding::PaddedShared { .. }
                );
                Ok(Tensor {
                    layout: encoded.offsets()?,
                    element_bits: encoded.element_bits,
                    spelling: Spelling::Settled(SwizzleUnit::Elements),
                    lacks_shape: encoded.shape.is_none() && !has_own_shape,
                })
            }
            Self::ThreadValues(..) | Self::Atom(_) | Self::Encoded(..) => {
                Ok((*self.thread_values()?.layout()).into())
            }
            Self::Tuple(_) if let Ok(shape) = self.form() => Err(EvalError::new(format!(
                "{} is a shape, and a layout needs strides too: `make_layout` of it gives {}",
                quoted(self),
                quoted(shape.compact())
            ))),
            other => Err(other.mismatch("a layout")),
        }
    }

    pub(crate) fn plain(&self) -> Result<TileLayout, EvalError> {
        let swizzled = || self.mismatch("a layout without a swizzle or a base");
        self.tensor()?.layout.as_plain().copied().ok_or_else(swizzled)
    }

    /// A layout, or a shape with the strides that `make_layout` gives it.
    pub(super) fn plain_or_shape(&self) -> Result<TileLayout, EvalError> {
        if matches!(self, Self::Integer(_) | Self::Tuple(_)) {
            Ok(self.form()?.compact())
        } else {
            self.plain()
        }
    }

    pub(super) fn tiler(&self) -> Result<Tiler, EvalError> {
        match self {
            Self::Integer(extent) => Ok(TileLayout::leaf(*extent, 1)?.into()),
            Self::Tuple(modes) => Tiler::try_tuple(modes.iter().map(Self::tiler)),
            Self::Wildcard => Err(EvalError::new(
                "only `composition` and the logical divide and product take `_` in a tiler",
            )),
            other => Ok(other.plain()?.into()),
        }
    }

    pub(crate) fn thread_values(&self) -> Result<ThreadValues, EvalError> {
        match self {
            Self::ThreadValues(pairs, _) => Ok((**pairs).clone()),
            Self::Atom(atom) => atom.thread_values(),
            Self::Encoded(encoded, _) => Ok(encoded.thread_values()?),
            Self::Tensor(_) => Err(EvalError::new(format!(
                "{} does not say which tile its threads and values cover: add `over (ROWS,COLUMNS)`",
                quoted(self)
            ))),
            other => Err(other.mismatch("a thread-value layout")),
        }
    }

    pub(super) fn encoded(self, lanes: Option<i64>) -> Result<Encoded, EvalError> {
        let own_lanes =
            if let Self::Atom(atom) = &self { atom.instruction.arch().lanes() } else { 32 };
        Ok(match self {
            Self::Encoded(encoded, _) => *encoded,
            Self::Tensor(tensor) => Encoded {
                element_bits: tensor.element_bits,
                ..Encoded::from_offsets(&tensor.layout)?
            },
            Self::Atom(_) | Self::ThreadValues(..) => {
                Encoded::from_thread_values(&self.thread_values()?, lanes.unwrap_or(own_lanes))?
            }
            other => return Err(other.mismatch("one of Triton's encodings, or a layout")),
        })
    }

    /// `self over shape`: an encoding on a tensor, or threads and values on their tile.
    pub(crate) fn over(self, shape: &[i64]) -> Result<Self, EvalError> {
        let own = match self {
            Self::Encoded(mut encoded, notation) if encoded.shape.is_none() => {
                encoded.encoding.linear(shape).map_err(|cause| {
                    EvalError::from(cause)
                        .within(format_args!("on a {} tensor", Joined(shape, "x")))
                })?;
                encoded.shape = Some(shape.into());
                return Ok(Self::Encoded(encoded, notation));
            }
            Self::Tensor(tensor) => {
                return Ok(Self::ThreadValues(
                    Box::new(ThreadValues::new(tensor.layout, shape)?),
                    None,
                ));
            }
            Self::Encoded(ref encoded, _) => encoded.shape()?,
            ref other => other.thread_values()?.shape().into(),
        };
        if own != shape {
            let message =
                format!("its shape is {}, and not {}", Joined(&own, "x"), Joined(shape, "x"));
            return Err(EvalError::new(message));
        }
        Ok(self)
    }

    /// The same kind of value after an operation that only renumbers coordinates, so that a swizzle,
    /// a base and the axes of coordinates stay outside it.
    pub(super) fn renumbered(
        self,
        operation: impl FnOnce(&TileLayout) -> Result<TileLayout, EvalError>,
    ) -> Result<Self, EvalError> {
        let mut tensor = match self {
            Self::Coordinates(layout) => {
                return Ok(Self::Coordinates(Box::new(layout.with(operation(&layout.tagged)?)?)));
            }
            Self::Tensor(tensor) => tensor,
            other => Box::new(other.tensor()?),
        };
        tensor.layout.layout = operation(&tensor.layout.layout)?;
        Ok(Self::Tensor(tensor))
    }

    /// [`renumbered`](Self::renumbered) with a tiler, in which `_` leaves a mode as it is.
    pub(super) fn by_mode(
        self,
        tiler: &Self,
        operation: fn(&TileLayout, &Tiler) -> Result<TileLayout, Error>,
    ) -> Result<Self, EvalError> {
        fn has_wildcard(term: &Term) -> bool {
            matches!(term, Term::Wildcard)
                || matches!(term, Term::Tuple(entries) if entries.iter().any(has_wildcard))
        }
        self.renumbered(|layout| match tiler {
            Self::Wildcard => Ok(*layout),
            Self::Tuple(entries) if has_wildcard(tiler) && entries.len() <= layout.rank() => {
                let entry = |at| entries.get(at).unwrap_or(&Self::Wildcard);
                let modes = layout.modes().enumerate();
                let modes =
                    modes.map(|(at, mode)| Self::from(mode).by_mode(entry(at), operation)?.plain());
                Ok(TileLayout::tuple(&modes.collect::<Result<Vec<_>, _>>()?)?)
            }
            _ => Ok(operation(layout, &tiler.tiler()?)?),
        })
    }

    pub(super) fn sliced(self, coord: &Coord) -> Result<Self, EvalError> {
        if let Self::Coordinates(layout) = self {
            return Ok(Self::Coordinates(Box::new(layout.slice(coord)?)));
        }
        let tensor = self.tensor()?;
        Ok(Tensor { layout: tensor.layout.slice(coord)?, ..tensor }.into())
    }
}
