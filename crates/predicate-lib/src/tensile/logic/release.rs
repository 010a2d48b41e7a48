//! The releases of hipBLASLt that a library can be written for.

/// Which hipBLASLt is to load a library. A loader refuses a file with a predicate that it does not
/// know, and finds a kernel in its code objects only by the name that its own release gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Release {
    /// 0.10, with TensileLite 4.33.
    #[strum(to_string = "0.10")]
    V0_10,
    /// 0.12.
    #[strum(to_string = "0.12")]
    V0_12,
    /// 1.1, of ROCm 7.1.
    #[strum(to_string = "1.1")]
    V1_1,
    /// The development branch as of late 2026.
    #[strum(to_string = "develop")]
    Develop,
}
