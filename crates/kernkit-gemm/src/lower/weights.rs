//! Quantised weights as the weight-only main loop reads them: their codes, and how those become
//! 16-bit floats. `docs/quantised.md` has the prepacked order.

use kgraph::{
    DataType, Value,
    expr::{Binary, Ternary, Unary},
};

use super::GemmSpec;
use crate::{Code, Format};

/// Prepacked weights come in blocks of so many columns, and of so many rows along k.
pub(crate) const BLOCK_COLUMNS: u32 = 16;
pub(crate) const BLOCK_DEPTH: u32 = 128;
/// The rows that share one of `mxfp4`'s exponents, and the fewest that share any scale.
pub(crate) const LEAST_GROUP: u32 = 32;
/// The bits of a scale's word that hold the zero point.
pub(crate) const ZERO_MASK: i32 = 31;

/// A weight without its sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Weight {
    pub(crate) code: Code,
    /// The rows for each word of scales, if it is prepacked. Otherwise it is plain K-major bytes.
    pub(crate) group: Option<u32>,
}

/// Where a pair of neighbours along k lies among a lane's words.
#[derive(Clone, Copy)]
pub(crate) struct PairPlace {
    pub(crate) word: u32,
    /// In each half of that word.
    pub(crate) bit: u32,
}

impl Code {
    /// That of a plain tensor of this type.
    pub(crate) fn of_bytes(element: DataType) -> Option<Self> {
        match element {
            DataType::I8 => Some(Self::Int8),
            DataType::E4m3 => Some(Self::E4m3),
            DataType::E5m2 => Some(Self::E5m2),
            _ => None,
        }
    }

    pub(crate) const fn bits(self) -> u32 {
        if matches!(self, Self::Int4 | Self::Mxfp4) { 4 } else { 8 }
    }

    /// The words of one block.
    pub(crate) const fn block_words(self) -> u32 {
        BLOCK_COLUMNS * BLOCK_DEPTH * self.bits() / 32
    }

    /// A lane's pairs are numbered as the registers of a left operand are: four for each 16 of k.
    pub(crate) fn place(self, pair: u32) -> PairPlace {
        let in_word = 16 / self.bits();
        PairPlace { word: pair / in_word, bit: pair % in_word * self.bits() }
    }
}

impl GemmSpec {
    /// The weights of one piece, if it is weight-only and they are its A operands.
    pub(crate) fn weights(&self) -> impl Iterator<Item = Weight> {
        let is_wide = self.operands[1].first().is_some_and(|(element, _)| element.bytes() == 2);
        let all = self.operands[0].iter().zip(&self.encodings[0]).filter(move |_| is_wide);
        all.filter_map(|(&(element, _), encoding)| match encoding.format {
            Format::Prepacked(code) => Some(Weight { code, group: Some(encoding.block[1]) }),
            _ => Code::of_bytes(element).map(|code| Weight { code, group: None }),
        })
    }

    /// Whether the weight-only main loop takes it as it is turned.
    pub(crate) fn is_weight_only(&self) -> bool {
        self.weights().next().is_some()
    }
}

/// Arithmetic on pairs of the activations' type.
#[derive(Clone, Copy)]
pub(super) struct Unpacker {
    pub(super) code: Code,
    pub(super) element: DataType,
}

impl Unpacker {
    /// The two weights at `bit` of a word's halves, in row `row` along k of a block. `scale` is their
    /// word of scales.
    pub(super) fn pair<'k>(
        self,
        word: Value<'k>,
        bit: u32,
        scale: Option<Value<'k>>,
        row: u32,
    ) -> Value<'k> {
        let Some(scale) = scale else { return self.unscaled(word, bit, None) };
        let (pair, scale) = match (self.code, self.element) {
            (Code::Mxfp4, _) => {
                let factors = self.powers(scale, row % BLOCK_DEPTH / LEAST_GROUP).into_iter();
                return factors.fold(self.e2m1(word, bit), |pair, it| self.multiply(pair, it));
            }
            // The scales of `e4m3` are too small for `f16` as they are.
            (Code::E4m3, DataType::F16) => {
                let (pair, power) = self.rebiased(word, bit, None);
                (pair, scale_of(scale) * 2f32.powi(power))
            }
            _ => (self.unscaled(word, bit, Some(scale)), scale_of(scale)),
        };
        self.multiply(pair, scale.binary(Binary::Pack(self.element), scale))
    }

    /// As [`pair`](Self::pair), but it takes only the zero point from the word of scales. It is exact.
    pub(super) fn unscaled<'k>(
        self,
        word: Value<'k>,
        bit: u32,
        scale: Option<Value<'k>>,
    ) -> Value<'k> {
        match self.rebiased(word, bit, scale) {
            (pair, 0) => pair,
            (pair, power) => {
                self.multiply(pair, word.builder().value(both(self.power_of_two(power))))
            }
        }
    }

    /// A pair whose exponents have the code's bias, and the power of two that corrects that.
    fn rebiased<'k>(self, word: Value<'k>, bit: u32, scale: Option<Value<'k>>) -> (Value<'k>, i32) {
        let (pair, bias) = match self.code {
            Code::Int4 => (self.int4(word, bit, scale), self.bias()),
            Code::Mxfp4 => (self.e2m1(word, bit), 1),
            Code::Int8 => (self.int8(word >> bit), self.bias()),
            Code::E4m3 => (self.float8(word, bit, 4, 0x7f), 7),
            Code::E5m2 => (self.float8(word, bit, 5, 0x7c), 15),
        };
        (pair, self.bias() - bias)
    }

    /// A code in the fraction of a power of two is that power plus the code.
    fn int4<'k>(self, word: Value<'k>, bit: u32, scale: Option<Value<'k>>) -> Value<'k> {
        // An `f16` has room for two codes, which saves a shift.
        let at = if self.element == DataType::F16 { bit % 8 } else { 0 };
        let base = self.power_of_two(self.fraction_bits() - at as i32);
        let zero = scale.map_or(word.builder().value(0), |scale| scale & ZERO_MASK);
        let biased = select_bits(0xf << at, word >> (bit - at), base);
        self.add(biased, zero * both(1 << at) + both(base | SIGN))
    }

    /// The low seven bits, less the sign's 128.
    fn int8(self, word: Value<'_>) -> Value<'_> {
        let base = self.power_of_two(self.fraction_bits());
        self.add(select_bits(0x7f, word, base), select_bits(0x80, word, base | SIGN))
    }

    /// One multiplication moves the sign and the magnitude to their places. The exponent keeps its bias of 1.
    fn e2m1(self, word: Value<'_>, bit: u32) -> Value<'_> {
        let (at, magnitude) = (bit as i32 % 8, self.fraction_bits() - 1);
        let code = (word >> (bit - bit % 8)) & both(0xf << at);
        let spread = code * ((1 << (magnitude - 1 - at)) + (1 << (15 - at)));
        spread & both(SIGN | 7 << magnitude)
    }

    /// Two factors that take an [`e2m1`](Self::e2m1) to its value under one of a word's exponents. No one
    /// number of the type could, at either end. The first product is exact.
    fn powers(self, exponents: Value<'_>, byte: u32) -> [Value<'_>; 2] {
        if self.element == DataType::Bf16 {
            let half = (exponents >> 1) & 0x7f7f_7f7f;
            let own =
                |bytes| Value::ternary(bytes, Ternary::PermuteBytes, 0, 0x4040 + byte * 0x0101);
            return [half + 0x7f7f_7f7f, exponents - half + 0x7e7e_7e7e].map(|it| own(it) << 7);
        }
        // Up to 99 each code rounds to zero. From 144 on, all but zero overflow under the largest factors.
        let exponent = (exponents >> (8 * byte)) & 0xff;
        let biased = exponent.lt(144).select(exponent.max(99), 145) + (3 * self.bias() - 128);
        let half = biased >> 1;
        [half, biased - half].map(|it| (it << 10).min(0x7bff) * both(1))
    }

    /// A byte whose `special` bits are all set is an infinity or a NaN.
    fn float8<'k>(self, word: Value<'k>, bit: u32, exponent_bits: i32, special: i32) -> Value<'k> {
        let bytes = |word: Value<'k>, nibbles: i32| {
            word.ternary(Ternary::PermuteBytes, 0, nibbles + bit as i32 / 8 * 0x1111)
        };
        let shift = self.fraction_bits() - (7 - exponent_bits);
        let finite = (bytes(word, 0xa280) << shift) & both(SIGN | 0x7f << shift);
        if shift == 8 {
            return finite;
        }
        let carried = (word & (special * 0x0101_0101)) + (0x80 - special) * 0x0101_0101;
        let exponent = both(0x7fff >> self.fraction_bits() << self.fraction_bits());
        finite | bytes(carried, 0xaa88) & exponent
    }

    fn add<'k>(self, a: Value<'k>, b: Value<'k>) -> Value<'k> {
        a.ternary(Ternary::PairFma(self.element), both(self.power_of_two(0)), b)
    }

    fn multiply<'k>(self, a: Value<'k>, b: Value<'k>) -> Value<'k> {
        a.ternary(Ternary::PairFma(self.element), b, both(SIGN))
    }

    fn power_of_two(self, exponent: i32) -> i32 {
        (self.bias() + exponent) << self.fraction_bits()
    }

    fn bias(self) -> i32 {
        (1 << (14 - self.fraction_bits())) - 1
    }

    fn fraction_bits(self) -> i32 {
        if self.element == DataType::F16 { 10 } else { 7 }
    }
}

const SIGN: i32 = 0x8000;

/// The `f32` in a word of scales.
pub(super) fn scale_of(word: Value<'_>) -> Value<'_> {
    (word & !ZERO_MASK).unary(Unary::Bitcast)
}

/// 16 bits in both halves of a word.
fn both(half: i32) -> i32 {
    half | half << 16
}

/// In each half, the word's bits under the mask and else those of `rest`.
fn select_bits(mask: i32, word: Value<'_>, rest: i32) -> Value<'_> {
    word.builder().value(both(mask)).ternary(Ternary::BitSelect, word, both(rest))
}
