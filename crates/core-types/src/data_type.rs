use alloc::string::String;
use core::{fmt, str::FromStr};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DataType {
    /// IEEE binary64.
    F64,
    /// IEEE binary32.
    F32,
    /// Stored as `F32`; matrix units read only the top 10 bits of its fraction.
    Tf32,
    /// IEEE binary16.
    F16,
    /// The top half of an `F32`.
    Bf16,
    /// OCP 8-bit float with 4 exponent bits and no infinity.
    E4m3,
    /// OCP 8-bit float with 5 exponent bits.
    E5m2,
    /// Signed 8-bit integer.
    I8,
    /// Unsigned 8-bit integer.
    U8,
    /// Signed 32-bit integer.
    I32,
    /// AMD's 8-bit float with 4 exponent bits: a bias of 8, no infinity, and NaN in place of -0.
    E4m3Fnuz,
    /// The same with 5 exponent bits and a bias of 16.
    E5m2Fnuz,
    /// OCP 4-bit float with 2 exponent bits, the element of MXFP4.
    E2m1,
}

/// A name that no [`DataType`] goes by.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown data type `{0}`")]
pub struct UnknownDataType(pub String);

impl DataType {
    /// Every type.
    pub const ALL: [Self; 13] = {
        use DataType::*;
        [F64, F32, Tf32, F16, Bf16, E4m3, E5m2, I8, U8, I32, E4m3Fnuz, E5m2Fnuz, E2m1]
    };

    /// The width of one element.
    pub const fn bits(self) -> u32 {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Tf32 | Self::I32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::E4m3 | Self::E5m2 | Self::E4m3Fnuz | Self::E5m2Fnuz => 8,
            Self::I8 | Self::U8 => 8,
            Self::E2m1 => 4,
        }
    }

    /// The bytes that one element takes on its own.
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether it holds integers.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I32)
    }

    /// Whether it is one of the 8-bit floats.
    pub const fn is_float8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2 | Self::E4m3Fnuz | Self::E5m2Fnuz)
    }

    /// The short name, such as `bf16`.
    pub const fn name(self) -> &'static str {
        self.names()[0]
    }

    /// The short name, then what other libraries call the type.
    const fn names(self) -> &'static [&'static str] {
        match self {
            Self::F64 => &["f64", "fp64", "float64", "double"],
            Self::F32 => &["f32", "fp32", "float32", "float"],
            Self::Tf32 => &["tf32", "tfloat32", "xf32"],
            Self::F16 => &["f16", "fp16", "float16", "half"],
            Self::Bf16 => &["bf16", "bfloat16"],
            Self::E4m3 => &["e4m3", "e4m3fn", "fp8_e4m3", "f8_e4m3", "float8_e4m3fn"],
            Self::E5m2 => &["e5m2", "fp8_e5m2", "f8_e5m2", "float8_e5m2"],
            Self::I8 => &["i8", "s8", "int8"],
            Self::U8 => &["u8", "uint8"],
            Self::I32 => &["i32", "s32", "int32"],
            Self::E4m3Fnuz => &["e4m3fnuz", "e4m3_fnuz", "f8_e4m3fnuz", "float8_e4m3fnuz"],
            Self::E5m2Fnuz => &["e5m2fnuz", "e5m2_fnuz", "f8_e5m2fnuz", "float8_e5m2fnuz"],
            Self::E2m1 => &["e2m1", "fp4_e2m1", "float4_e2m1fn"],
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads the short name or a common spelling (`BF16`, `fp16`, `torch.bfloat16`) in any case.
impl FromStr for DataType {
    type Err = UnknownDataType;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().trim_start_matches("torch.");
        Self::ALL
            .into_iter()
            .find(|ty| ty.names().iter().any(|known| known.eq_ignore_ascii_case(name)))
            .ok_or_else(|| UnknownDataType(text.into()))
    }
}
