//! Arrays as C describes them.

use std::{ffi::c_char, fmt::Display};

use kernkit_gemm::{DataType, call::Array};

use crate::{
    error::{Error, require},
    pointer,
};

/// IEEE binary32.
pub const KERNKIT_F32: u32 = 1;
/// IEEE binary16.
pub const KERNKIT_F16: u32 = 2;
/// The top half of a binary32.
pub const KERNKIT_BF16: u32 = 3;
/// OCP 8-bit float with 4 exponent bits.
pub const KERNKIT_E4M3: u32 = 4;
/// OCP 8-bit float with 5 exponent bits.
pub const KERNKIT_E5M2: u32 = 5;
/// Signed 8-bit integer.
pub const KERNKIT_I8: u32 = 6;
/// Unsigned 8-bit integer, for the tensors of `mxfp4`.
pub const KERNKIT_U8: u32 = 7;
/// Signed 32-bit integer, for packed 4-bit numbers, indices and exact sums.
pub const KERNKIT_I32: u32 = 8;

const ELEMENTS: [(u32, DataType); 8] = [
    (KERNKIT_F32, DataType::F32),
    (KERNKIT_F16, DataType::F16),
    (KERNKIT_BF16, DataType::Bf16),
    (KERNKIT_E4M3, DataType::E4m3),
    (KERNKIT_E5M2, DataType::E5m2),
    (KERNKIT_I8, DataType::I8),
    (KERNKIT_U8, DataType::U8),
    (KERNKIT_I32, DataType::I32),
];

/// Plans are made for addresses modulo this.
pub(crate) const ALIGNMENT: u64 = 16;

/// How an array lies in memory. Its last two axes are a matrix, and those before them its batch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct KernkitArray {
    /// Its name in the expression.
    pub name: *const c_char,
    /// `KERNKIT_F32` or another type.
    pub element: u32,
    /// How many axes it has.
    pub rank: usize,
    /// The size of each axis.
    pub shape: *const i64,
    /// Elements from one index of each axis to the next; null for row-major without gaps.
    pub strides: *const i64,
    /// Its address modulo 16, which is 0 for the start of an allocation.
    pub misalignment: u32,
}

impl KernkitArray {
    /// The array and its misalignment.
    ///
    /// # Safety
    /// `shape` and `strides` are null, or have `rank` items.
    pub(crate) unsafe fn read(&self, name: &str) -> Result<(Array, u8), Error> {
        let element = element(self.element, format_args!("the type of `{name}`"))?;
        let sizes = |list, what: &str| {
            // SAFETY: the caller vouches for it.
            let list =
                unsafe { pointer::list(list, self.rank, format_args!("`{name}`'s {what}")) }?;
            require!(
                list.iter().all(|&it| it >= 0),
                "`{name}`'s {what} {list:?} must not be negative"
            );
            Ok(list.iter().map(|&it: &i64| it.cast_unsigned()))
        };
        let (misalignment, bytes) = (self.misalignment, element.bytes());
        require!(
            u64::from(misalignment) < ALIGNMENT && misalignment.is_multiple_of(bytes),
            "`{name}`'s misalignment is {misalignment}, but must be a multiple of {bytes} below {ALIGNMENT}"
        );
        let shape = sizes(self.shape, "shape")?;
        let array = match self.strides.is_null() {
            true => Array::dense(element, shape),
            false => Array::strided(element, shape.zip(sizes(self.strides, "strides")?)),
        };
        Ok((array, misalignment as u8))
    }

    /// Points into its arguments.
    pub(crate) fn describe(name: *const c_char, array: &Array, misalignment: u8) -> Self {
        let code = ELEMENTS.iter().find(|(_, element)| *element == array.element());
        Self {
            name,
            element: code.map_or(0, |&(code, _)| code),
            rank: array.shape().len(),
            shape: array.shape().as_ptr().cast(),
            strides: array.strides().as_ptr().cast(),
            misalignment: misalignment.into(),
        }
    }
}

pub(crate) fn element(code: u32, what: impl Display) -> Result<DataType, Error> {
    let found = ELEMENTS.iter().find(|&&(known, _)| known == code).map(|&(_, element)| element);
    found.ok_or_else(|| {
        Error::Argument(format!("{what} is {code}, which is none of KERNKIT_F32 to KERNKIT_I32"))
    })
}
