//! A time that the estimate is never below, and that is much quicker to work out.
//!
//! It only spares estimates: any valid bound, 0 too, gives the same choices.

use super::{CLOCK, Profile, Reads, copy_us, gpc, operand_bytes, overlapped, power_us, traffic_us};
use crate::{Store, command::Command};

/// What all of a command's configurations share.
pub(crate) struct Bound<'c> {
    command: &'c Command,
    fixed_us: f64,
    /// Those of A and of B.
    bytes: [f64; 2],
    /// The traffic of each tensor once, and of each byte more.
    memory_us: f64,
    byte_us: f64,
}

impl<'c> Bound<'c> {
    pub(crate) fn new(command: &'c Command) -> Self {
        let fixed_us = copy_us(command) + command.hardware.rates.launch_us;
        let bytes @ [left, right] = operand_bytes(command);
        let memory_us = traffic_us(command, left + right);
        let byte_us = (memory_us - traffic_us(command, 0.0)) / (left + right).max(1.0);
        Self { command, fixed_us, bytes, memory_us, byte_us }
    }

    /// As one round, in which no load is slowed, and the cache serves all that it may.
    pub(crate) fn total_us(&self, profile: &Profile) -> f64 {
        if self.command.ends.is_some() {
            return 0.0;
        }
        let Profile { config, places, parts, store_cycles, .. } = profile;
        let ((sizes, k), rates) = (self.command.extents(config), &self.command.hardware.rates);
        let [down, across] = config.tile_counts(sizes);
        let counts = [down as f64, across as f64];
        let (tiles, steps) =
            (counts[0] * counts[1] * sizes[2] as f64, profile.resources.steps(k) as f64);
        let is_in_parts = config.store == Store::Partials;
        let rounds =
            if config.stream || is_in_parts { tiles / places } else { (tiles / places).ceil() };
        let reads @ Reads { port_bytes, .. } = Reads::least(rates, profile, counts);
        // The port passes all tiles' bytes, in whichever rounds.
        let port_cycles = gpc::port_cycles(rates, profile, tiles, port_bytes);
        let own_us = steps / parts * f64::max(rounds * profile.least_cycles, port_cycles) / CLOCK;
        let power_us = power_us(self.command, profile, tiles * steps, port_bytes);
        let repeated_bytes = rates.repeat_share * reads.repeated_bytes(self.bytes, counts);
        let memory_us = self.memory_us + repeated_bytes * self.byte_us;
        let overlapped_us = overlapped([own_us, memory_us * profile.memory_factor, power_us]);
        let ends_us = profile.first_stage_us
            + if tiles > places / 2.0 && !config.stream {
                rates.handover_us.min(rates.late_start_us)
            } else {
                0.0
            }
            + store_cycles / CLOCK
            + if is_in_parts { rates.sum_launch_us } else { profile.split_us };
        // Rounding must not lift it past an estimate that it equals.
        0.999 * (self.fixed_us + overlapped_us + ends_us)
    }
}
