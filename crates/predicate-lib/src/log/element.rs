//! The element types of AMD's BLAS libraries.

use std::{fmt, str::FromStr, sync::LazyLock};

use core_types::{DataType, UnknownDataType};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// An element type of rocBLAS or hipBLASLt, in the order of Tensile's type codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ElementType {
    /// IEEE binary32.
    F32,
    /// IEEE binary64.
    F64,
    /// A complex pair of `F32`.
    C32,
    /// A complex pair of `F64`.
    C64,
    /// IEEE binary16.
    F16,
    /// Four `I8` packed along K.
    I8x4,
    /// Signed 32-bit integer.
    I32,
    /// The top half of an `F32`.
    Bf16,
    /// Signed 8-bit integer.
    I8,
    /// Signed 64-bit integer.
    I64,
    /// Stored as `F32`, multiplied with a 10-bit fraction.
    Xf32,
    /// 8-bit float with 4 exponent bits.
    F8,
    /// 8-bit float with 5 exponent bits.
    Bf8,
    /// A is `F8` and B is `Bf8`.
    F8Bf8,
    /// A is `Bf8` and B is `F8`.
    Bf8F8,
    /// `F8` with no negative zero, where a release tells the two apart.
    F8Fnuz,
    /// `Bf8` with no negative zero, where a release tells the two apart.
    Bf8Fnuz,
    /// A is `F8Fnuz` and B is `Bf8Fnuz`.
    F8Bf8Fnuz,
    /// A is `Bf8Fnuz` and B is `F8Fnuz`.
    Bf8F8Fnuz,
    /// 6-bit float with 2 exponent bits.
    F6,
    /// 6-bit float with 3 exponent bits.
    Bf6,
    /// 4-bit float.
    F4,
    /// A block's scale: a power of two in 8 bits.
    E8,
    /// A block's scale: an unsigned 8-bit float with 5 exponent bits.
    E5m3,
}

/// Each type in order, with its bits, its name in Tensile and its other spellings.
const TYPES: [(ElementType, u32, &str, &[&str]); 24] = {
    use ElementType::*;
    [
        (F32, 32, "Float", &["f32", "s", "single", "R_32F"]),
        (F64, 64, "Double", &["f64", "d", "R_64F"]),
        (C32, 64, "ComplexFloat", &["f32_c", "c32", "c", "C_32F", "c10::complex<float>"]),
        (C64, 128, "ComplexDouble", &["f64_c", "c64", "z", "C_64F", "c10::complex<double>"]),
        (F16, 16, "Half", &["f16", "h", "R_16F"]),
        (I8x4, 32, "Int8x4", &["i8x4", "4xi8"]),
        (I32, 32, "Int32", &["i32", "i", "i_r32", "R_32I"]),
        (Bf16, 16, "BFloat16", &["bf16", "b", "R_16BF", "R_16B"]),
        (I8, 8, "Int8", &["i8", "R_8I"]),
        (I64, 64, "Int64", &["i64"]),
        (Xf32, 32, "XFloat32", &["xf32", "x"]),
        (F8, 8, "Float8", &["f8", "fp8", "R_8F_E4M3"]),
        (Bf8, 8, "BFloat8", &["bf8", "b8", "R_8F_E5M2"]),
        (F8Bf8, 8, "Float8BFloat8", &["f8b8"]),
        (Bf8F8, 8, "BFloat8Float8", &["b8f8"]),
        (F8Fnuz, 8, "Float8_fnuz", &["f8_fnuz", "f8n", "float8_e4m3fnuz", "R_8F_E4M3_FNUZ"]),
        (Bf8Fnuz, 8, "BFloat8_fnuz", &["bf8_fnuz", "b8n", "float8_e5m2fnuz", "R_8F_E5M2_FNUZ"]),
        (F8Bf8Fnuz, 8, "Float8BFloat8_fnuz", &["f8b8n"]),
        (Bf8F8Fnuz, 8, "BFloat8Float8_fnuz", &["b8f8n"]),
        (F6, 6, "Float6", &["f6", "R_6F_E2M3"]),
        (Bf6, 6, "BFloat6", &["bf6", "b6", "R_6F_E3M2"]),
        (F4, 4, "Float4", &["f4", "fp4", "R_4F_E2M1"]),
        (E8, 8, "E8", &["e8m0", "ue8m0"]),
        (E5m3, 8, "E5M3", &[]),
    ]
};

impl ElementType {
    /// The size of one element.
    pub const fn bits(self) -> u32 {
        TYPES[self as usize].1
    }

    /// The name in Tensile's library files, such as `BFloat16`.
    pub const fn name(self) -> &'static str {
        TYPES[self as usize].2
    }

    /// The type with this position in the enum, which is TensileLite's code up to `Bf8F8`.
    pub fn from_code(code: u64) -> Option<Self> {
        TYPES.get(usize::try_from(code).ok()?).map(|ty| ty.0)
    }

    /// The types of A and B: itself twice, unless it names a mixed pair.
    pub const fn operands(self) -> [Self; 2] {
        match self {
            Self::F8Bf8 => [Self::F8, Self::Bf8],
            Self::Bf8F8 => [Self::Bf8, Self::F8],
            Self::F8Bf8Fnuz => [Self::F8Fnuz, Self::Bf8Fnuz],
            Self::Bf8F8Fnuz => [Self::Bf8Fnuz, Self::F8Fnuz],
            _ => [self, self],
        }
    }

    /// The type that an A of this type and a B of the other are multiplied in: their mixed pair,
    /// or else the wider.
    pub fn multiplied_with(self, other: Self) -> Self {
        if self == other {
            return self;
        }
        let pair = TYPES.iter().map(|ty| ty.0).find(|ty| ty.operands() == [self, other]);
        pair.unwrap_or(if other.bits() > self.bits() { other } else { self })
    }

    /// The type that sums of this type's products are kept in, unless a caller says otherwise.
    pub const fn usual_compute(self, output: Self) -> Self {
        match (self, output) {
            (Self::F64 | Self::C32 | Self::C64, _) => self,
            (Self::I8 | Self::I8x4, Self::I32) => Self::I32,
            _ => Self::F32,
        }
    }

    /// gfx942's variant of an 8-bit float, and any other type as it is.
    pub const fn without_negative_zero(self) -> Self {
        match self {
            Self::F8 => Self::F8Fnuz,
            Self::Bf8 => Self::Bf8Fnuz,
            Self::F8Bf8 => Self::F8Bf8Fnuz,
            Self::Bf8F8 => Self::Bf8F8Fnuz,
            other => other,
        }
    }

    /// The same type among kernkit's own, if it is one.
    pub fn data_type(self) -> Option<DataType> {
        Some(match self {
            Self::F32 => DataType::F32,
            Self::F64 => DataType::F64,
            Self::F16 => DataType::F16,
            Self::I32 => DataType::I32,
            Self::Bf16 => DataType::Bf16,
            Self::I8 => DataType::I8,
            Self::Xf32 => DataType::Tf32,
            Self::F8 => DataType::E4m3,
            Self::Bf8 => DataType::E5m2,
            Self::F8Fnuz => DataType::E4m3Fnuz,
            Self::Bf8Fnuz => DataType::E5m2Fnuz,
            _ => return None,
        })
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads Tensile's names, the logs' (`bf16_r`, `R_16BF`) and [`DataType`]'s, in any case.
impl FromStr for ElementType {
    type Err = UnknownDataType;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text.strip_suffix("_r").or(text.strip_suffix("_R")).unwrap_or(text);
        // Such as `torch.float16` and `CUDA_R_16F`.
        let bare = bare.bytes().rposition(|byte| byte == b'.').map_or(bare, |at| &bare[at + 1..]);
        let bare = bare.strip_prefix("CUDA_").or(bare.strip_prefix("HIP_")).unwrap_or(bare);
        let lower: SmallVec<[u8; 24]> =
            bare.bytes().map(|byte| byte.to_ascii_lowercase()).collect();
        let common = || {
            let common = bare.parse().ok()?;
            TYPES.iter().map(|ty| ty.0).find(|ty| ty.data_type() == Some(common))
        };
        SPELLINGS.get(&*lower).copied().or_else(common).ok_or_else(|| UnknownDataType(text.into()))
    }
}

static SPELLINGS: LazyLock<FxHashMap<Vec<u8>, ElementType>> = LazyLock::new(|| {
    let spellings = TYPES.iter().flat_map(|(ty, _, name, others)| {
        others.iter().chain([name]).map(|name| (name.to_ascii_lowercase().into_bytes(), *ty))
    });
    spellings.collect()
});
