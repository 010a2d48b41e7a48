//! Tensile's logic and TensileLite's.

use super::release::Release;
use crate::tensile::{document::Node, error::Result};

/// Which of the two forks of Tensile a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(super) enum Dialect {
    /// rocBLAS's.
    Tensile,
    /// hipBLASLt's.
    #[strum(to_string = "TensileLite")]
    Lite,
}

impl Dialect {
    /// Only TensileLite's problem types have epilogues.
    pub(super) fn of(problem_type: &Node) -> Self {
        let has_epilogue =
            ["UseBias", "Activation"].iter().any(|key| problem_type.get(key).is_some());
        if has_epilogue { Self::Lite } else { Self::Tensile }
    }

    /// Tensile has nothing of what TensileLite's later releases added.
    pub(super) fn release(self, wanted: Release) -> Release {
        if self == Self::Lite { wanted } else { Release::V0_10 }
    }

    /// The `version` of a library file.
    pub(super) fn version(self, release: Release) -> &'static str {
        match (self, release) {
            (Self::Tensile, _) => "4.44.0",
            (Self::Lite, Release::V0_10 | Release::V0_12) => "4.33.0",
            (Self::Lite, Release::V1_1) => "4",
            (Self::Lite, Release::Develop) => "5",
        }
    }
}

/// A key with a no-break space in it would pass for an unknown one, and its default be taken.
pub(super) fn check_keys(map: &Node) -> Result<()> {
    let mut keys = map.read::<&[(Node, Node)]>()?.iter().map(|(key, _)| key);
    let foreign = keys.find(|key| key.as_text().is_some_and(|text| !text.is_ascii()));
    foreign.map_or(Ok(()), |key| Err(key.unexpected("a key of ASCII letters")))
}
