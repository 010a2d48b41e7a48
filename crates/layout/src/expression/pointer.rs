//! Pointers, which give a tensor its type, its start and a swizzle of bytes.

use alloc::format;

use crate::{Swizzle, SwizzleUnit, Tensor, error::add, eval_error::EvalError, tensor::Spelling};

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

    /// The tensor with this pointer in front.
    pub(super) fn before(self, mut tensor: Tensor) -> Result<Tensor, EvalError> {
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
