//! The bits of the element types.

use core_types::DataType;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

/// The element of type `element` in the low bits of `bits`. An integer gives its value, rounded;
/// `Tf32` and `F64` read as `f32`.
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
        DataType::I8 => (bits as i8).into(),
        DataType::U8 => (bits as u8).into(),
        DataType::I32 => bits as i32 as f32,
        _ => f32::from_bits(bits),
    }
}

/// `value` rounded to the nearest `element`. Ties go to even, but away from zero for `Tf32`, and
/// integers and 8-bit floats saturate at their largest finite value.
#[inline]
pub fn encode(element: DataType, value: f32) -> u32 {
    match element {
        DataType::Bf16 => bf16::from_f32(value).to_bits().into(),
        DataType::F16 => f16::from_f32(value).to_bits().into(),
        DataType::E4m3 => F8E4M3::from_f32(value).to_bits().into(),
        DataType::E5m2 => F8E5M2::from_f32(value).to_bits().into(),
        DataType::I8 => (value.round_ties_even() as i8).cast_unsigned().into(),
        DataType::U8 => (value.round_ties_even() as u8).into(),
        DataType::I32 => (value.round_ties_even() as i32).cast_unsigned(),
        DataType::Tf32 if value.is_finite() => (value.to_bits() + 0x1000) & !0x1fff,
        _ => value.to_bits(),
    }
}

/// [`Ternary::PairFma`](crate::expr::Ternary::PairFma) of three words.
///
/// ```
/// use kgraph::{DataType, number};
///
/// // (2, 1) * (3, 3) + (1, -3)
/// let words = [0x3c00_4000, 0x4200_4200, 0xc200_3c00];
/// assert_eq!(number::pair_fma(DataType::F16, words), 0x4700);
/// ```
#[inline]
pub fn pair_fma(element: DataType, words: [u32; 3]) -> u32 {
    let half = |shift: u32| {
        let [a, b, c] = words.map(|word| f64::from(decode(element, word >> shift)));
        let sum = sum_rounded_to_odd(a * b, c);
        if sum.is_nan() { 0x7fff } else { encode(element, sum) }
    };
    half(0) | half(16) << 16
}

/// An inexact sum gets an odd last bit, so that rounding it again to fewer bits is rounding once.
#[inline]
fn sum_rounded_to_odd(a: f64, b: f64) -> f32 {
    let sum = a + b;
    let (nearest, of_b) = (sum as f32, sum - a);
    let rest = (sum - f64::from(nearest)) + ((a - (sum - of_b)) + (b - of_b));
    if rest == 0.0 || !nearest.is_finite() || nearest.to_bits() % 2 == 1 {
        nearest
    } else if rest > 0.0 {
        nearest.next_up()
    } else {
        nearest.next_down()
    }
}
