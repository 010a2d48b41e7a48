//! A time that the estimate is never below, and that is much quicker to work out.
//!
//! It only spares estimates: any valid bound, 0 too, gives the same choices.

use super::{Profile, copy_us, operand_bytes, result_traffic, shared_reads};
use crate::{Cluster, command::Command, select::rates::*};

/// What all of a command's configurations share.
pub(crate) struct Bound<'c> {
    command: &'c Command,
    operand_bytes: [f64; 2],
    fixed_us: f64,
    memory_us: f64,
    /// The least ratio of the model's norm to the Euclidean one.
    norm_ratio: f64,
}

impl<'c> Bound<'c> {
    pub(crate) fn new(command: &'c Command) -> Self {
        let (bandwidth, operand_bytes) =
            (command.hardware.bandwidth as f64 / 1e6, operand_bytes(command));
        let bytes = operand_bytes[0] + operand_bytes[1] + result_traffic(command);
        Self {
            command,
            operand_bytes,
            fixed_us: copy_us(command, bandwidth) + START_US,
            memory_us: MEMORY_SHARE * bytes / bandwidth,
            norm_ratio: 3f64.powf(OVERLAP.recip() - 0.5).min(1.0),
        }
    }

    pub(crate) fn total_us(&self, profile: &Profile) -> f64 {
        let Profile { config, slots, sums, parts, store_us, .. } = profile;
        let (sizes, k) = self.command.extents(config);
        let (tiles, steps) = (config.tiles(sizes), profile.resources.steps(k) as f64);
        let turns = match config.stream {
            true => tiles as f64 / slots,
            false => tiles.div_ceil(*slots as u64) as f64,
        };
        let mut multiply_us = turns * steps / parts * profile.least_step_cycles / CLOCK;
        if config.ping_pong_consumers == 1 {
            multiply_us += (turns / f64::from(config.occupancy) - 1.0).max(0.0) * store_us;
        }
        let memory_us =
            self.memory_us + shared_reads(config, sizes, self.operand_bytes) / CROSSING_BYTES;
        let all_steps = tiles as f64 * steps * profile.sharers[0] * profile.sharers[1];
        let energy_us = all_steps * profile.step_energy(profile.unit_cycles)
            / (f64::from(self.command.hardware.multiprocessors) * POWER);
        let reduction_us = match config.cluster {
            Cluster::Split(_) => SPLIT_US + SPLIT_SUM / CLOCK * sums,
            _ if config.stream && turns < 1.0 => STREAM_US + 2.0 * STREAM_SUM / CLOCK * sums,
            _ => 0.0,
        };
        let squares = [multiply_us, memory_us, energy_us].map(|time| time * time);
        self.fixed_us
            + self.norm_ratio * squares.iter().sum::<f64>().sqrt()
            + store_us
            + reduction_us
    }
}
