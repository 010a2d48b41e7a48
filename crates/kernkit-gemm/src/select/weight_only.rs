//! The weight-only main loop's configurations.

mod cost;

use std::sync::LazyLock;

pub(super) use self::cost::estimate;
use super::{
    Candidate,
    needs::{self, Solution, guard},
};
use crate::{
    Cluster, Config, Store,
    command::Command,
    lower::{GemmSpec, K_BLOCK_BYTES},
};

/// A tile's rows, which are the weight's columns, and its waves.
const SHAPES: [(u32, u32); 6] = [(64, 4), (128, 4), (128, 8), (192, 12), (256, 8), (256, 16)];
const WIDTHS: [u32; 21] =
    [8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 128, 144, 160, 192, 208, 224, 256];
/// Up to this width, a kernel may be bound by memory or by latency.
const NARROW: u32 = 64;
/// Of 4-bit codes: what a multiprocessor unpacks while a load takes. With more in flight, some
/// multiprocessors are served last and cannot catch up.
const BYTES_IN_FLIGHT: u32 = 56 << 10;

pub(super) fn catalog(spec: &GemmSpec) -> &'static [Solution] {
    static CATALOGS: LazyLock<[Vec<Solution>; 2]> = LazyLock::new(|| {
        [false, true]
            .map(|it| configs().filter(|config| is_well_formed(config, it)).map(guard).collect())
    });
    &CATALOGS[usize::from(spec.is_asynchronous())]
}

fn configs() -> impl Iterator<Item = Config> {
    use {Cluster::*, Store::*};
    let mut configs = Vec::new();
    for (&(rows, waves), &columns) in
        SHAPES.iter().flat_map(|it| WIDTHS.iter().map(move |own| (it, own)))
    {
        let mut schedules = vec![(Single, false, Direct), (Single, true, Direct)];
        schedules.extend([2, 3, 4, 6, 8].map(|parts| (Split(parts), false, Direct)));
        if columns > 16 {
            schedules.extend([(Single, false, Bulk(1)), (Single, true, Bulk(1))]);
            schedules.extend([2, 3, 4].map(|parts| (Split(parts), false, Bulk(1))));
        }
        if columns >= NARROW {
            schedules.push((Single, false, Bulk(2)));
        }
        let stagings = [(1, 2), (2, 2), (1, 4), (2, 4)];
        for &(occupancy, k_blocks) in &stagings[..if columns <= NARROW { 4 } else { 1 }] {
            for &(cluster, stream, store) in &schedules {
                let (tile, waves) = ([rows, columns], [waves, 1]);
                let plain = Config {
                    tile,
                    waves,
                    k_blocks,
                    occupancy,
                    stages: stages(tile, k_blocks),
                    ..Config::PLAIN
                };
                configs.extend([true, false].map(|swap| Config {
                    swap,
                    cluster,
                    stream,
                    store,
                    ..plain
                }));
            }
        }
    }
    configs.into_iter()
}

/// Where memory is the limit, a pipeline is only deep enough to cover its latency. With more loads in
/// flight some multiprocessors are served last, and cannot unpack fast enough to catch up.
fn stages([rows, columns]: [u32; 2], k_blocks: u32) -> u32 {
    let each = rows * k_blocks * K_BLOCK_BYTES / 4;
    // One warpgroup unpacks about two thirds as fast as several.
    let in_flight = if rows == 64 { BYTES_IN_FLIGHT * 2 / 3 } else { BYTES_IN_FLIGHT };
    if columns <= NARROW / 2 { 1 + in_flight.div_ceil(each) } else { 24 }
}

/// Whether the main loop can be lowered with it, on a target with TMA or on one without.
pub(super) fn is_well_formed(config: &Config, is_asynchronous: bool) -> bool {
    let Config { tile: [rows, columns], waves: [down, across], k_blocks, .. } = *config;
    // Its waves and its stage aside, it has the other main loops' rules.
    let usual = Config {
        tile: if is_asynchronous { [64, columns] } else { [64, columns.next_multiple_of(16)] },
        waves: [4, across],
        k_blocks: if is_asynchronous { k_blocks } else { 1 },
        ..*config
    };
    SHAPES.contains(&(rows, down))
        && (across, config.ping_pong_consumers, config.interleave) == (1, 1, false)
        && (k_blocks == 2 || k_blocks == 4 && is_asynchronous)
        && columns.is_multiple_of(8)
        && config.cluster.tiles() == [1, 1]
        && (config.occupancy == 1 || down <= 8 && !(is_asynchronous && config.stream))
        && !matches!(config.store, Store::Shifted | Store::Partials)
        && usual.is_well_formed(is_asynchronous)
}

/// Each legal configuration of a command whose weights are its A operands.
pub(super) fn candidates(command: &Command) -> Vec<Candidate> {
    // A wider tile than the first that has all columns can only be slower.
    let widest =
        WIDTHS.into_iter().find(|&it| u64::from(it) >= command.sizes[1]).unwrap_or(u32::MAX);
    let configs = catalog(command.spec()).iter().map(|it| it.value);
    let legal = configs.filter(|&it| it.tile[1] <= widest && needs::all_hold(it, command));
    legal.map(|config| Candidate { config, estimate: estimate(command, &config) }).collect()
}
