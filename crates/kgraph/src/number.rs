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
        DataType::E4m3Fnuz | DataType::E5m2Fnuz if bits as u8 == FNUZ_NAN => f32::NAN,
        DataType::E4m3Fnuz => E4M3_FNUZ.decode(bits),
        DataType::E5m2Fnuz => E5M2_FNUZ.decode(bits),
        DataType::E2m1 => E2M1.decode(bits),
        DataType::I8 => (bits as i8).into(),
        DataType::U8 => (bits as u8).into(),
        DataType::I32 => bits as i32 as f32,
        _ => f32::from_bits(bits),
    }
}

/// `value` rounded to the nearest `element`. Ties go to even, but away from zero for `Tf32`, and
/// integers and floats of 8 bits or fewer saturate at their largest finite value. `E2m1` has no NaN,
/// and takes it for 0.
#[inline]
pub fn encode(element: DataType, value: f32) -> u32 {
    match element {
        DataType::Bf16 => bf16::from_f32(value).to_bits().into(),
        DataType::F16 => f16::from_f32(value).to_bits().into(),
        DataType::E4m3 => F8E4M3::from_f32(value).to_bits().into(),
        DataType::E5m2 => F8E5M2::from_f32(value).to_bits().into(),
        DataType::E4m3Fnuz => E4M3_FNUZ.encode_fnuz(value),
        DataType::E5m2Fnuz => E5M2_FNUZ.encode_fnuz(value),
        DataType::E2m1 if value.is_nan() => 0,
        DataType::E2m1 => E2M1.encode(value),
        DataType::I8 => (value.round_ties_even() as i8).cast_unsigned().into(),
        DataType::U8 => (value.round_ties_even() as u8).into(),
        DataType::I32 => (value.round_ties_even() as i32).cast_unsigned(),
        DataType::Tf32 if value.is_finite() => (value.to_bits() + 0x1000) & !0x1fff,
        _ => value.to_bits(),
    }
}

/// The power of two that the E8M0 scale of a microscaled (MX) block stands for.
///
/// ```
/// assert_eq!(kgraph::number::block_scale(128), 2.0);
/// ```
pub fn block_scale(bits: u8) -> f32 {
    match bits {
        0 => f32::MIN_POSITIVE / 2.0,
        u8::MAX => f32::NAN,
        _ => f32::from_bits(u32::from(bits) << 23),
    }
}

/// A float whose greatest exponent holds numbers like any other.
#[derive(Clone, Copy)]
struct FiniteFloat {
    sign: u32,
    fraction_bits: u32,
    bias: u32,
}

const E4M3_FNUZ: FiniteFloat = FiniteFloat { sign: 0x80, fraction_bits: 3, bias: 8 };
const E5M2_FNUZ: FiniteFloat = FiniteFloat { sign: 0x80, fraction_bits: 2, bias: 16 };
const E2M1: FiniteFloat = FiniteFloat { sign: 0x8, fraction_bits: 1, bias: 1 };
const FNUZ_NAN: u8 = 0x80;

impl FiniteFloat {
    /// The distance between neighbours that have this biased exponent.
    fn step(self, exponent: u32) -> f32 {
        f32::from_bits((127 + exponent - self.bias - self.fraction_bits) << 23)
    }

    fn decode(self, bits: u32) -> f32 {
        let code = bits & (self.sign - 1);
        let exponent = (code >> self.fraction_bits).max(1);
        let size = (code - ((exponent - 1) << self.fraction_bits)) as f32 * self.step(exponent);
        if bits & self.sign == 0 { size } else { -size }
    }

    fn encode(self, value: f32) -> u32 {
        let size = value.abs().min(self.decode(self.sign - 1));
        let exponent = ((size.to_bits() >> 23) + self.bias).saturating_sub(127).max(1);
        let steps = (size / self.step(exponent)).round_ties_even() as u32;
        ((exponent - 1) << self.fraction_bits) + steps + self.sign * (value.to_bits() >> 31)
    }

    fn encode_fnuz(self, value: f32) -> u32 {
        match self.encode(value) {
            _ if value.is_nan() => FNUZ_NAN.into(),
            negative_zero if negative_zero == self.sign => 0,
            bits => bits,
        }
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
