//! The releases of hipBLASLt that a library can be written for.

/// Which hipBLASLt is to load a library. A loader refuses a file with a predicate that it does not
/// know, and finds a kernel in its code objects only by the name that its own release gave it.
///
/// A library for any of them gets the keys that newer loaders require.
///
/// | Release | Logic is taken for it if it has | What it adds | Checked against |
/// |---|---|---|---|
/// | `0.10` | | | Commit 7d9fb683: its Python's files and its C++'s picks |
/// | `0.12` | `SwizzleTensorA`, `ExperimentalStreamK` | Grid cells for each batch; `WorkgroupNumberCheck` | A third party's copy of 0.12.1: its C++'s picks. Kernel names by its source alone |
/// | `1.1` | Version 5, `Prediction`, `Range`, a `GlobalSplitU` of -1 | Names with a fixed list of parameters; `Float8_fnuz`; workspace in whole tiles | ROCm 7.1.1: the library itself, and its shipped files |
/// | `develop` | `DefaultSolution`, `MacDataTypeA`, 6- and 4-bit floats, block scales, logic for one chip | Rows by PCI id; a mapping for each architecture; names as the logic states them | ROCm/rocm-libraries in late 2026 (009c708c and others): its source, read |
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
