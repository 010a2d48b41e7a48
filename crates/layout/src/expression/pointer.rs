//! Pointers, and chains of `o`.

use alloc::{boxed::Box, format, vec::Vec};

use super::Term;
use crate::{
    Swizzle, SwizzleUnit, Tensor, element_bits,
    error::add,
    eval_error::{EvalError, quoted},
    tensor::Spelling,
};

/// What a pointer says about the tensor behind it.
#[derive(Clone, Copy)]
pub(crate) struct Pointer {
    pub(super) element_bits: Option<i64>,
    pub(super) address: u64,
    /// Of byte addresses.
    pub(super) swizzle: Swizzle,
}

impl Pointer {
    pub(super) const UNKNOWN: Self =
        Self { element_bits: None, address: 0, swizzle: Swizzle::NONE };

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

    /// The tensor with this pointer in front.
    fn before(self, mut tensor: Tensor) -> Result<Tensor, EvalError> {
        tensor.element_bits = tensor.element_bits(self.element_bits)?;
        let has_own_swizzle = !tensor.layout.swizzle.steps().is_empty();
        if self.swizzle.steps().is_empty() {
            if has_own_swizzle && !matches!(tensor.spelling, Spelling::Settled(_)) {
                tensor.spelling = Spelling::Settled(SwizzleUnit::Elements);
            }
            return Ok(tensor);
        }
        let untyped =
            || EvalError::new("a pointer's swizzle acts on bytes, so the pointer needs a type");
        let bits = tensor.element_bits.ok_or_else(untyped)?;
        let swizzle = self.swizzle.for_element_bits(bits)?;
        // The swizzle reads the address itself, as far as its highest bit.
        let read = self
            .swizzle
            .steps()
            .iter()
            .fold(0, |all, step| all | step.source_mask() | step.target_mask());
        let start = u128::from(self.address % (read as u64 + 1).next_power_of_two()) * 8;
        let base = i64::try_from(start / bits as u128).ok().filter(|_| start % bits as u128 == 0);
        let base = base.filter(|&base| base == 0 || !has_own_swizzle);
        let unaligned = || {
            EvalError::new(format!(
                "the address {:#x} is not aligned for this tensor",
                self.address
            ))
        };
        tensor.layout.base = add(tensor.layout.base, base.ok_or_else(unaligned)?)?;
        tensor.layout.swizzle = tensor.layout.swizzle.then(&swizzle)?;
        tensor.spelling = Spelling::Settled(SwizzleUnit::Bytes);
        Ok(tensor)
    }
}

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
                return Ok(Self::Coordinates(Box::new(layout.starting_at(&origin)?)));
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
