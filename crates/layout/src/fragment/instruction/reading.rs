//! What the readers of instruction names share.

use crate::{Arch, Error, fragment::Fragment};

/// What a name stands for.
pub(super) struct Found {
    pub(super) arch: Arch,
    pub(super) lanes: i64,
    /// A, B, C and D.
    pub(super) fragments: [Option<Fragment>; 4],
}

pub(super) const UNKNOWN: Error = Error::Unsupported(
    "not an instruction like mma.m16n8k16.f32.f16, wgmma.m64n128k16.f32.bf16, ldmatrix.x4, \
     tcgen05.ld.16x256b.x2, SM80_16x8x16_F32F16F16F32_TN, v_mfma_f32_32x32x8_f16 or \
     v_wmma_f32_16x16x16_f16",
);
pub(super) const NO_SUCH_FORM: Error =
    Error::Unsupported("the instruction has no form with this shape and these types");
pub(super) const NOT_ON_ARCH: Error =
    Error::Unsupported("this architecture does not have the instruction");
pub(super) const NOT_COVERED: Error =
    Error::Unsupported("this is a sparse or block-scaled instruction, and those are not covered");

pub(super) fn ensure(holds: bool, otherwise: Error) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Splits off the number that `text` starts with. No dimension of an instruction needs 16 bits.
pub(super) fn leading_number(text: &str) -> Option<(i64, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse::<u16>().ok()?.into(), rest))
}

/// Reads M, N and K, each after its own mark, and gives what follows them.
pub(super) fn shape<'a>(mut text: &'a str, marks: [&str; 3]) -> Option<([i64; 3], &'a str)> {
    let mut shape = [0; 3];
    for (extent, mark) in shape.iter_mut().zip(marks) {
        (*extent, text) = leading_number(text.strip_prefix(mark)?)?;
    }
    Some((shape, text))
}
