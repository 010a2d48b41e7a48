//! What the host can tell of a grouped product, whose row counts only the device knows.

use ktile::Groups;

use super::Command;
use crate::Config;

/// The sizes of eight groups, as shares of their mean: the octiles of a log-normal distribution with
/// a deviation of 0.6, which is about how unevenly routers choose. It only guides selection.
const SHARES: [f64; 8] = [0.35, 0.52, 0.66, 0.8, 0.97, 1.18, 1.5, 2.02];

/// In a group of more tiles, uneven ones were measured to gain nothing.
const MOST_UNEVEN_TILES: f64 = 5.0;

impl Command {
    /// The axis that is cut into the experts' groups.
    pub(crate) fn grouped_axis(&self) -> Option<usize> {
        self.ends.map(|_| self.is_transposed.into())
    }

    /// How many experts are expected to get a row; 1 if it is not grouped.
    pub(crate) fn expected_experts(&self) -> f64 {
        let (Some(ends), Some(axis)) = (self.ends, self.grouped_axis()) else { return 1.0 };
        let experts = ends.sizes[1] as f64;
        experts * (1.0 - (1.0 - experts.recip()).powf(self.sizes[axis] as f64))
    }

    /// How many tiles an expert that gets rows is expected to have along them.
    pub(crate) fn expected_tiles_each(&self, axis: usize, config: &Config) -> f64 {
        let experts = self.expected_experts();
        let filled = self.sizes[axis] as f64 / experts / f64::from(config.cluster_tile()[axis]);
        match SHARES.map(|share| (share * filled).ceil()).iter().sum::<f64>() {
            _ if experts <= 1.0 => filled.ceil(),
            // With many tiles each, half of the last is empty.
            _ if filled > 1.0 => filled + 0.5,
            sum => sum / SHARES.len() as f64,
        }
    }

    /// The rows, columns and matrices of a batch that has as many tiles as its groups are expected to.
    pub(super) fn expected_sizes(&self, axis: usize, config: &Config) -> [u64; 3] {
        let (height, experts) = (config.cluster_tile()[axis], self.expected_experts());
        let down = self.expected_tiles_each(axis, config);
        // A tile that multiplies only its own rows costs less, though it loads all its weights.
        let [unit, length, weights] =
            [self.spec().group_unit(config), height, config.tile[0]].map(f64::from);
        let own = ((self.sizes[axis] as f64 / experts + unit / 2.0) / down).clamp(unit, length);
        let cost =
            if down > MOST_UNEVEN_TILES { 1.0 } else { (weights + own) / (weights + length) };
        let mut sizes = [self.sizes[0], self.sizes[1], (experts * down * cost).ceil() as u64];
        sizes[axis] = height.into();
        sizes
    }

    /// The most tiles of clusters that any ends give it, if it is grouped.
    pub(crate) fn most_tiles(&self, config: &Config) -> Option<u64> {
        let (ends, spec) = (self.ends?, self.spec());
        let extent = spec.grouped_first([self.sizes[0], self.sizes[1]]);
        Some(Groups::most_tiles(ends.sizes[1], extent, spec.grouped_first(config.cluster_tile())))
    }
}
