//! The bits of the floating-point element types.

use core_types::DataType;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

/// The element of type `element` in the low bits of `bits`. Other types read as `f32`.
///
/// ```
/// use kgraph::{DataType, number};
///
/// assert_eq!(number::decode(DataType::Bf16, number::encode(DataType::Bf16, 1.501)), 1.5);
/// ```
#[inline]
pub fn decode(element: DataType, bits: u32) -> f32 {
    match element {
        DataType::Bf16 => f32::from_bits(bits << 16),
        DataType::F16 => f16::from_bits(bits as u16).to_f32(),
        DataType::E4m3 => F8E4M3::from_bits(bits as u8).to_f32(),
        DataType::E5m2 => F8E5M2::from_bits(bits as u8).to_f32(),
        _ => f32::from_bits(bits),
    }
}

/// `value` rounded to the nearest `element`. Ties go to even, but away from zero for `Tf32`, and
/// the 8-bit types saturate at their largest finite value.
#[inline]
pub fn encode(element: DataType, value: f32) -> u32 {
    match element {
        DataType::Bf16 => bf16::from_f32(value).to_bits().into(),
        DataType::F16 => f16::from_f32(value).to_bits().into(),
        DataType::E4m3 => F8E4M3::from_f32(value).to_bits().into(),
        DataType::E5m2 => F8E5M2::from_f32(value).to_bits().into(),
        DataType::Tf32 if value.is_finite() => (value.to_bits() + 0x1000) & !0x1fff,
        _ => value.to_bits(),
    }
}
