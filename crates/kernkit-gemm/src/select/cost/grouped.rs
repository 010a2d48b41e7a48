//! The cost model of a grouped product, whose row counts the host does not know.
//!
//! It weighs two routers alike: one whose experts are equally popular, and one as uneven as is usual.
//! Workers drift apart, so there are no rounds, and the cache serves few of their reads together.

use super::{CLOCK, Estimate, Profile, copy_us, operand_bytes, overlapped, slowest};
use crate::command::Command;

/// The middles of the sixteenths of a normal distribution, and in an order that is not correlated.
const NORMAL: [f64; 16] = [
    -0.58, 1.32, 0.08, -1.01, 0.78, -1.86, 0.40, -0.24, 1.86, -0.40, 1.01, -1.32, 0.24, 0.58,
    -0.78, -0.08,
];
/// Those of a log-normal one with a deviation of 0.6, as shares of their mean.
const UNEVEN: [f64; 16] = [
    0.28, 0.38, 0.46, 0.53, 0.60, 0.66, 0.73, 0.81, 0.89, 0.98, 1.08, 1.20, 1.35, 1.55, 1.87, 2.59,
];
/// The cycles that a tile takes to count its rows in, and to add up those that are last. They are read
/// off `examples/fusing.rs`.
const COMBINING: f64 = 4000.0;

/// The tiles that an expert with rows has along them, on average.
struct Cut {
    tiles: f64,
    /// Its second and its third, which may read its weights from device memory again.
    later: f64,
    /// The share of a tile's rows that is loaded and multiplied.
    filled: f64,
}

pub(super) fn estimate(command: &Command, profile: &Profile, axis: usize) -> Estimate {
    let (experts, config) = (command.expected_experts(), &profile.config);
    let mean = command.sizes[axis] as f64 / experts;
    let (height, unit) = (config.cluster_tile()[axis], command.spec().group_unit(config));
    let least = if unit < height { *command.spec().widths(config).start() } else { height };
    let bytes = operand_bytes(command);
    let [even, uneven] = [[1.0; 16], UNEVEN].map(|shares| {
        let rows =
            shares.iter().zip(NORMAL).map(|(share, by)| mean * share + by * (mean * share).sqrt());
        let cut = Cut::new(rows, [least, unit, height].map(f64::from));
        under(command, profile, (axis, experts, bytes), &cut)
    });
    let mean = |of: fn(&Estimate) -> f64| (of(&even) * of(&uneven)).sqrt();
    Estimate {
        total_us: mean(|it| it.total_us) + copy_us(command),
        multiply_us: mean(|it| it.multiply_us),
        memory_us: mean(|it| it.memory_us),
        finish_us: mean(|it| it.finish_us),
    }
}

impl Cut {
    /// A tile's rows go from the least to the most in units.
    fn new(groups: impl ExactSizeIterator<Item = f64>, [least, unit, most]: [f64; 3]) -> Self {
        let (count, [mut tiles, mut later, mut taken]) = (groups.len() as f64, [0.0; 3]);
        // Without SSE4 `ceil` is a call, and selection does this for every configuration.
        let runs = |rows: f64, length: f64| ((rows.max(1.0) - 0.5) / length) as u64 as f64 + 1.0;
        for rows in groups {
            let own = runs(rows, most);
            tiles += own;
            later += (own - 1.0).min(2.0);
            taken += (runs(rows, unit) * unit).max(own * least);
        }
        Self { tiles: tiles / count, later: later / count, filled: taken / (tiles * most) }
    }
}

/// Under one router, which gives rows to so many experts. `bytes` are those of A and of B.
fn under(
    command: &Command,
    profile: &Profile,
    (axis, experts, bytes): (usize, f64, [f64; 2]),
    cut: &Cut,
) -> Estimate {
    let Profile { config, resources, loaded_bytes, places, slots, .. } = profile;
    let (hardware, rates) = (&command.hardware, &command.hardware.rates);
    let across = command.sizes[1 - axis].div_ceil(config.cluster_tile()[1 - axis].into());
    let (tiles, steps) = (experts * cut.tiles * across as f64, resources.steps(command.k) as f64);

    let received = [0, 1].map(|side| f64::from(config.tile[side] * command.spec().row_bytes(side)));
    let stage_share = (received[0] + cut.filled * received[1]) / (received[0] + received[1]);
    let sharing = (tiles / slots).ceil().min(config.occupancy.into());
    let busy = sharing * profile.busy_cycles * (cut.filled * stage_share).sqrt();
    let each = steps * slowest([busy, rates.group_waiting_share * profile.waiting_cycles]);
    let (store, combining) =
        (cut.filled * profile.store_cycles, command.fusion.combines.map_or(0.0, |_| COMBINING));
    let tile_us = match config.ping_pong_consumers {
        1 => each + store + combining,
        _ => slowest([each, (each + rates.group_slowed_store * store + combining) / 2.0]),
    } / CLOCK;

    let (all_steps, byte_us) =
        (tiles * steps * f64::from(config.cluster.size()), 1e6 / hardware.bandwidth as f64);
    let loaded = all_steps * (loaded_bytes[0] + cut.filled * loaded_bytes[1]);
    let written: f64 = command.matrices().map(|it| it.dense_bytes() as f64).sum();
    let others: f64 = command.epilogue_operands.iter().map(|it| it.1.dense_bytes() as f64).sum();
    let read =
        bytes[axis] + bytes[1 - axis] * (1.0 + rates.group_reread_share * cut.later) + others;
    let memory_us = rates.group_memory_share * (read + rates.group_write_share * written) * byte_us;
    let energy =
        all_steps * cut.filled * profile.matrix_cycles + rates.group_load_energy * loaded / 128.0;
    let power_us = energy / f64::from(hardware.multiprocessors) / rates.group_power_cycles;

    let multiply_us = tiles / places * tile_us;
    // Fewer tiles than workers still take one tile's time.
    let finish_us = tile_us * rates.group_spare_tiles.max(1.0 - tiles / places);
    let busy_us =
        overlapped([multiply_us, memory_us, power_us, loaded / rates.group_cache_rate / CLOCK]);
    let total_us =
        2.0 * rates.launch_us + busy_us + rates.group_load_share * loaded * byte_us + finish_us;
    Estimate { total_us, multiply_us, memory_us, finish_us }
}
