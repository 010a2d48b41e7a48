//! A time that the estimate is never below, and that is much quicker to work out.
//!
//! It only spares estimates: any valid bound, 0 too, gives the same choices.

use super::{CLOCK, Profile, copy_us, operand_bytes, overlapped, power_us, slowest, traffic_us};
use crate::{Store, command::Command};

/// What all of a command's configurations share.
pub(crate) struct Bound<'c> {
    command: &'c Command,
    fixed_us: f64,
    memory_us: f64,
}

impl<'c> Bound<'c> {
    pub(crate) fn new(command: &'c Command) -> Self {
        let fixed_us = copy_us(command) + command.hardware.rates.launch_us;
        Self {
            command,
            fixed_us,
            memory_us: traffic_us(command, operand_bytes(command).iter().sum()),
        }
    }

    /// As one round, in which no load is slowed and the cache costs nothing.
    pub(crate) fn total_us(&self, profile: &Profile) -> f64 {
        if self.command.ends.is_some() {
            return 0.0;
        }
        let Profile { config, places, parts, store_cycles, .. } = profile;
        if config.store == Store::Partials {
            return 0.0;
        }
        let (sizes, k) = self.command.extents(config);
        let (tiles, steps) = (config.tiles(sizes) as f64, profile.resources.steps(k) as f64);
        let rounds = if config.stream { tiles / places } else { (tiles / places).ceil() };
        let own_us = rounds * steps / parts
            * slowest([profile.busy_cycles, profile.receiving_cycles, profile.waiting_cycles])
            / CLOCK;
        let rates = &self.command.hardware.rates;
        let least_bytes = profile.loaded_bytes.iter().sum::<f64>()
            * (1.0 - rates.coalescing.max(rates.cluster_coalescing)).max(0.0);
        let power_us = power_us(self.command, profile, tiles * steps, least_bytes);
        let overlapped_us = overlapped([own_us, self.memory_us, power_us]);
        // Rounding must not lift it past an estimate that it equals.
        0.999 * (self.fixed_us + overlapped_us + store_cycles / CLOCK + profile.split_us)
    }
}
