//! The least release of hipBLASLt that can hold a logic file or a solution.

use super::{
    Release,
    file::{Logic, Selection},
    settings::Settings,
};
use crate::{
    log::ElementType,
    tensile::{document::Node, error::Result, meaning::BASE_CHIP},
};

/// The least release that can hold something, and that thing.
pub(super) type Need = (Release, &'static str);

impl Logic<'_, '_> {
    /// The least release whose tools can have written the file.
    pub(super) fn origin(&self) -> Release {
        let major = self.version.and_then(|it| it.split('.').next()?.parse::<u32>().ok());
        match self.problem_type.origin {
            _ if self.defaults.is_some() => Release::Develop,
            origin if major >= Some(5) => origin.max(Release::V1_1),
            origin => origin,
        }
    }

    pub(super) fn need(&self) -> Option<Need> {
        let problem = &self.problem_type;
        let metric = self.metric.and_then(Node::as_text);
        greatest([
            (problem.block_scales != [None; 2], Release::Develop, "block scales"),
            (
                problem.stored.iter().any(|&it| it >= ElementType::F6),
                Release::Develop,
                "6- and 4-bit floats",
            ),
            (problem.epilogue.gate_types.is_some(), Release::Develop, "a gate"),
            (problem.epilogue.all_to_all == Some(true), Release::Develop, "a fused all-to-all"),
            (
                !self.chips.is_empty() && !self.chips.contains(&BASE_CHIP),
                Release::Develop,
                "logic for one chip",
            ),
            (
                matches!(self.selection, Selection::Predicted),
                Release::V1_1,
                "a `Prediction` library",
            ),
            (self.has_ranges(), Release::V1_1, "a `Range` library"),
            (problem.swizzled != [false; 2], Release::V0_12, "swizzled tensors"),
            (metric == Some("ExperimentalStreamK"), Release::V0_12, "`ExperimentalStreamK`"),
        ])
    }
}

impl Settings<'_> {
    pub(super) fn need(&self) -> Result<Option<Need>> {
        Ok(greatest([
            (self.ring_shift()?.is_some(), Release::Develop, "`AssertKRingShiftTailWrapOnly`"),
            (self.number("StreamK")? > 3, Release::Develop, "Stream-K with a work queue"),
            (self.is("StreamKForceDPOnly")?, Release::Develop, "a persistent kernel"),
            (self.number("GlobalSplitU")? == -1, Release::V1_1, "a `GlobalSplitU` of -1"),
        ]))
    }
}

fn greatest<const N: usize>(needs: [(bool, Release, &'static str); N]) -> Option<Need> {
    needs.into_iter().filter(|need| need.0).map(|(_, release, what)| (release, what)).max()
}
