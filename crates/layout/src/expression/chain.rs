//! Chains of `o`, and the pointers at their heads.

use alloc::{boxed::Box, format, vec::Vec};

use super::{pointer::Pointer, term::Term};
use crate::{
    element_bits,
    error::add,
    eval_error::{EvalError, quoted},
};

impl Term {
    /// `a o b o c`, in which the last applies first.
    pub(super) fn composed(mut chain: Vec<Self>) -> Result<Self, EvalError> {
        let mut inner = chain.pop().unwrap_or(Self::Tuple(Vec::new()));
        while let Some(mut outer) = chain.pop() {
            // A swizzle in front of a pointer acts on the addresses that it gives.
            for term in [&mut outer, &mut inner] {
                while let (Self::Pointer(pointer), Some(Self::Swizzle(swizzle, _))) =
                    (&mut *term, chain.last())
                {
                    pointer.swizzle = pointer.swizzle.then(swizzle)?;
                    chain.pop();
                }
            }
            inner = outer.after(inner)?;
        }
        Ok(inner)
    }

    /// `self o inner`.
    pub(super) fn after(self, inner: Self) -> Result<Self, EvalError> {
        let tensor = match (self, inner) {
            (Self::Integer(0), inner) => return Ok(inner),
            (Self::Swizzle(outer, spelling), Self::Swizzle(inner, _)) => {
                return Ok(Self::Swizzle(inner.then(&outer)?, spelling));
            }
            (Self::Swizzle(swizzle, _), Self::Pointer(pointer)) => {
                return Ok(Self::Pointer(Pointer {
                    swizzle: pointer.swizzle.then(&swizzle)?,
                    ..pointer
                }));
            }
            (origin @ (Self::Tuple(_) | Self::Integer(_)), Self::Coordinates(layout)) => {
                return Ok(Self::Coordinates(Box::new(origin.as_start_of(*layout)?)));
            }
            (Self::Pointer(pointer), inner) => pointer.before(inner.tensor()?)?,
            (Self::Swizzle(swizzle, spelling), inner) => {
                let mut tensor = inner.tensor()?;
                if tensor.layout.swizzle.steps().is_empty() {
                    tensor.spelling = spelling;
                }
                tensor.layout.swizzle = tensor.layout.swizzle.then(&swizzle)?;
                tensor
            }
            (Self::Integer(offset), inner) => {
                let mut tensor = inner.tensor()?;
                if !tensor.layout.swizzle.steps().is_empty() {
                    let message = format!(
                        "the offset {offset} is added after the swizzle of {}, which no layout here does",
                        quoted(inner)
                    );
                    return Err(EvalError::new(message));
                }
                tensor.layout.base = add(tensor.layout.base, offset)?;
                tensor
            }
            (outer, inner) => return outer.by_mode(&inner, |layout, tiler| layout.compose(tiler)),
        };
        Ok(tensor.into())
    }
}

impl Pointer {
    /// From a type, a swizzle or another pointer among `fields`. Memory spaces, alignments and the
    /// names of variables say nothing about offsets.
    pub(super) fn described(fields: impl IntoIterator<Item = Term>) -> Result<Self, EvalError> {
        fields.into_iter().try_fold(Self::UNKNOWN, |pointer, field| {
            Ok(match field {
                Term::Name(name) => {
                    Self { element_bits: element_bits(&name).or(pointer.element_bits), ..pointer }
                }
                Term::Swizzle(swizzle, _) => Self { swizzle, ..pointer },
                Term::Integer(address) => Self { address: address as u64, ..pointer },
                Term::Pointer(inner) => inner,
                Term::Wildcard => pointer,
                other => return Err(other.mismatch("a type, an address or a swizzle")),
            })
        })
    }
}
