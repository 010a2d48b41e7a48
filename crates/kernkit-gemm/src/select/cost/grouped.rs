//! What a grouped product takes beyond a batch of as many tiles. The constants are not fitted, but read
//! off the timings of 16 problems of mixtures of experts on an H100.

use super::{CLOCK, Launch, Profile, operand_bytes};

/// The share of an expert's weights that its second tile, and its third, read from device memory again.
const REREAD: f64 = 0.3;
/// What any byte costs that is read again, beside one from device memory. Workers drift apart, so the
/// cache serves few of their reads together.
const UNSHARED: f64 = 0.08;
/// The host does not know how many tiles there are, so so much of a round may come on top.
const SPARE_ROUND: f64 = 0.5;
/// A tile is oversized past so many rows and so many mean groups, and then takes this share longer.
const OVERSIZED: [f64; 3] = [16.0, 4.0, 0.2];

impl Launch<'_> {
    /// In bytes.
    pub(super) fn weights_read_again(&self) -> f64 {
        let Some(axis) = self.command.grouped_axis() else { return 0.0 };
        let later_tiles = self.command.expected_tiles_each(axis, &self.profile.config) - 1.0;
        REREAD * later_tiles.min(2.0) * operand_bytes(self.command)[1 - axis]
    }

    /// For one whose tiles would else take so long.
    pub(super) fn grouped_us(&self, tiles_us: f64) -> f64 {
        let (command, Profile { config, loaded_bytes, .. }) = (self.command, self.profile);
        let Some(axis) = command.grouped_axis() else { return 0.0 };
        let each_step = f64::from(config.cluster.size()) * loaded_bytes.iter().sum::<f64>();
        let again =
            self.tiles * self.steps * each_step - operand_bytes(command).iter().sum::<f64>();
        let ([rows, groups, share], mean) =
            (OVERSIZED, command.sizes[axis] as f64 / command.expected_experts());
        let is_oversized = f64::from(config.cluster_tile()[axis]) > rows.max(groups * mean);
        UNSHARED * again.max(0.0) * 1e6 / command.hardware.bandwidth as f64
            + SPARE_ROUND * self.own_cycles(self.workers, 1.0, self.steps, 0.0) / CLOCK
            + if is_oversized { share * tiles_us } else { 0.0 }
    }
}
