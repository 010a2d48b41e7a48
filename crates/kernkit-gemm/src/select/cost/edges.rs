//! TMA's work in a step, which grows where tiles hang over the edges.

use super::Profile;
use crate::{
    command::{Command, Major},
    lower::MOST_MASKED_ROWS,
};

/// For the slowest workgroup.
pub(super) struct Edges {
    pub(super) tma_cycles: f64,
    /// The share of its tiles that are loaded in small boxes.
    pub(super) boxed: f64,
}

impl Edges {
    /// With several rounds, only some of a workgroup's tiles lie at an edge.
    pub(super) fn new(
        command: &Command,
        profile: &Profile,
        sizes: [u64; 3],
        has_rounds: bool,
    ) -> Self {
        let (rates, counts) = (&command.hardware.rates, profile.config.tile_counts(sizes));
        let (mut issuing, mut overhanging, mut boxed) = (0.0, 0.0, 0.0);
        for side in 0..2 {
            let Some(view) = command.operands[side].first() else { continue };
            let (major, rows) = (command.spec().operands[side][0].1, profile.loaded_rows[side]);
            let straddles = !view.is_aligned(major as usize, 32);
            issuing += rows * if straddles { 1.0 + rates.straddling_cycles } else { 1.0 };

            // The overhang jumps where a box starts, which may be at any eighth row. So an interval
            // of m takes the mean over the middles of its eights.
            let is_m = side == usize::from(command.is_transposed);
            let eights = if is_m { command.shortfall / 8 } else { 0 };
            let weight = if has_rounds { counts[side] } else { 1 } as f64 * eights.max(1) as f64;
            for eight in 0..eights.max(1) {
                let less = if eights == 0 { 0 } else { 8 * eight + 4 };
                let size = sizes[side].saturating_sub(less).max(1);
                let (outside, is_boxed) = overhang(profile, side, major, size);
                let boxes = if is_boxed { (rows / 32.0).ceil() } else { 0.0 };
                overhanging +=
                    (rates.zero_row_cycles * outside * rows + rates.box_cycles * boxes) / weight;
                boxed += f64::from(is_boxed) / weight;
            }
        }
        Self { tma_cycles: f64::max(issuing, profile.receiving_cycles) + overhanging, boxed }
    }
}

/// The share of the last tile's rows that TMA fills with zeros, and whether it is loaded in boxes.
/// Only one of those hangs over, or each if the side is shorter than one.
fn overhang(profile: &Profile, side: usize, major: Major, size: u64) -> (f64, bool) {
    let [tile, whole] =
        [profile.config.tile, profile.config.cluster_tile()].map(|it| u64::from(it[side]));
    let (height, past) =
        (tile.min(if major == Major::K { 32 } else { 64 }), size.next_multiple_of(whole) - size);
    match size % tile {
        _ if past <= MOST_MASKED_ROWS.into() => (past as f64 / tile as f64, false),
        _ if size < height => ((height - size) as f64 / height as f64, true),
        rest => ((rest.next_multiple_of(height).min(tile) - rest) as f64 / tile as f64, true),
    }
}
