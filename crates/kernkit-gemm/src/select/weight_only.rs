//! The weight-only main loop's configurations, and what each is expected to take.
//!
//! A step leans on the tensor cores, on the schedulers that issue the unpacking, and on the bytes that
//! a multiprocessor receives. All steps together lean on device memory. The constants are read off
//! timings on an H100.

use std::sync::LazyLock;

use super::{
    Candidate, Estimate,
    needs::{self, Solution, guard},
};
use crate::{
    Cluster, Code, Config, Grid, Store,
    command::{Command, Encoding, View},
    lower::{BLOCK_DEPTH, GemmSpec, Resources, StageLayout, Weight},
};

/// A tile's rows, which are the weight's columns, and its waves.
const SHAPES: [(u32, u32); 6] = [(64, 4), (128, 4), (128, 8), (192, 12), (256, 8), (256, 16)];
const WIDTHS: [u32; 16] = [8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256];
/// Up to this width, a kernel may be bound by memory or by latency.
const NARROW: u32 = 64;

/// Cycles in a microsecond.
const CLOCK: f64 = 1_700.0;
const START_US: f64 = 2.0;
/// What a launch saves by leaving room for the next one to start beside it.
const ROOM_US: f64 = 0.7;
/// Its own workgroups may then share multiprocessors, which costs a share of its time past this.
const CROWDING: (f64, f64) = (0.2, 14.0);
/// The cycles of a warpgroup's instruction for each column, and the share of them in which the
/// unpacking makes no progress.
const COLUMN_CYCLES: f64 = 0.55;
const EXCLUSIVE_SHARE: f64 = 0.72;
/// How much longer they take where a multiprocessor has only one warpgroup.
const LONE_WARPGROUP: f64 = 1.08;
/// A wave's instructions for each stage, and for each product's 16 of k.
const STAGE_INSTRUCTIONS: f64 = 24.0;
const PRODUCT_INSTRUCTIONS: f64 = 3.0;
/// The cycles between one wave's instructions.
const LONE_WAVE_CYCLES: f64 = 2.2;
/// The bytes that a multiprocessor receives in a cycle.
const RECEIVED_BYTES: f64 = 80.0;
/// The cycles from asking for a stage to having it.
const LOAD_CYCLES: f64 = 1_600.0;
/// Cycles for each element that is stored by TMA, and directly.
const TMA_STORE: f64 = 0.08;
const DIRECT_STORE: f64 = 0.3;
/// The reduction of split-K, and of Stream-K: a time, and cycles for each sum.
const SPLIT: [f64; 2] = [0.4, 0.25];
const STREAM: [f64; 2] = [1.1, 0.12];
/// How much slower workers are at different k, where they share less in the cache.
const DRIFT: f64 = 1.1;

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
        }
        if columns >= NARROW {
            schedules.push((Single, false, Bulk(2)));
        }
        let stagings = [(1, 2), (2, 2), (1, 4), (2, 4)];
        for &(occupancy, k_blocks) in &stagings[..if columns <= NARROW { 4 } else { 1 }] {
            for &(cluster, stream, store) in &schedules {
                let (tile, waves) = ([rows, columns], [waves, 1]);
                let plain =
                    Config { tile, waves, k_blocks, occupancy, stages: 24, ..Config::PLAIN };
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
        && config.store != Store::Shifted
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

pub(super) fn estimate(command: &Command, config: &Config) -> Estimate {
    let (hardware, spec) = (&command.hardware, command.spec());
    let (resources, (sizes, k)) = (Resources::new(spec, config), command.extents(config));
    let grid = Grid::new(hardware, config, &resources, command);
    let [workers, streamed, size] =
        [grid.workers, grid.streamed_tiles, config.cluster.size()].map(f64::from);
    let parts = if let Cluster::Split(_) = config.cluster { size } else { 1.0 };
    let (tiles, steps) = (config.tiles(sizes) as f64, resources.steps(k) as f64);
    let [load, rounds] = [1, config.occupancy]
        .map(|it| (workers / f64::from(hardware.slots(config.cluster.size(), it))).ceil());
    let load = load.min(rounds * f64::from(config.occupancy));

    let [matrix, issue] = step_cycles(spec, config, resources.step);
    let is_lone = f64::from(config.tile_waves()) * load <= 4.0;
    let matrix = if is_lone { LONE_WARPGROUP * matrix } else { matrix };
    let bytes = f64::from(StageLayout::new(spec, config).bytes);
    let lone = issue * LONE_WAVE_CYCLES * 4.0 / f64::from(config.tile_waves());
    let waiting = LOAD_CYCLES / (f64::from(resources.stages) - 1.25);
    let busy = [matrix.max(EXCLUSIVE_SHARE * matrix + issue), bytes / RECEIVED_BYTES]
        .map(|cycles| cycles * load);
    let step = near_largest(busy.into_iter().chain([lone, waiting].map(|it| it * rounds)));
    let whole = ((tiles - streamed) / workers).ceil();
    let share = whole * (steps / parts).ceil() + (streamed * steps / workers).ceil();

    let elements = f64::from(config.tile[0] * config.tile[1]);
    let each = if config.store == Store::Direct { DIRECT_STORE } else { TMA_STORE };
    let store_us = each * elements / parts * load / CLOCK;
    let drift = if streamed > 0.0 && tiles > workers { DRIFT } else { 1.0 };
    let multiply_us =
        share * step * drift / CLOCK + (whole + (streamed / workers).ceil() - 1.0) * store_us;
    let memory_us = device_bytes(command) * 1e6 / hardware.bandwidth as f64;
    let sums = elements * spec.products.len() as f64 / CLOCK;
    let finish_us = store_us
        + match config.cluster {
            Cluster::Split(_) => SPLIT[0] + SPLIT[1] * sums * load,
            _ if streamed > 0.0 => {
                STREAM[0] + STREAM[1] * sums * (1.0 + (workers / streamed).ceil())
            }
            _ => 0.0,
        };
    let busy_us = near_largest([multiply_us, memory_us]);
    let room_us = match config.occupancy > 1 && load == 1.0 && spec.is_asynchronous() {
        true => ROOM_US - CROWDING.0 * (busy_us - CROWDING.1).max(0.0),
        false => 0.0,
    };
    let total_us = START_US * (1.0 + rounds) / 2.0 + busy_us + finish_us - room_us;
    Estimate { total_us, multiply_us, memory_us, finish_us }
}

/// For one stage: the cycles of the tensor cores, and each scheduler's instructions.
fn step_cycles(spec: &GemmSpec, config: &Config, depth: u32) -> [f64; 2] {
    let [rows, columns] = config.tile.map(f64::from);
    let (words, products) = (rows / 64.0 * f64::from(depth) / 16.0, spec.products.len() as f64);
    let (matrix, instructions) = match spec.is_asynchronous() {
        true => (COLUMN_CYCLES * columns, PRODUCT_INSTRUCTIONS),
        // Each wave loads all the activations, which takes shared memory as long as the products.
        false => {
            (columns * (1.0 + 0.3 * f64::from(config.tile_waves() * 16) / rows), columns / 6.0)
        }
    };
    let unpacking: f64 = spec.weights().map(unpacking_instructions).sum();
    let stage = STAGE_INSTRUCTIONS * f64::from(config.tile_waves()) / 4.0;
    [words * products * matrix, words * (unpacking + products * instructions) + stage]
}

/// For a lane's eight weights of one matrix instruction.
fn unpacking_instructions(Weight { code, group }: Weight) -> f64 {
    let codes = match code {
        Code::Int4 => 14.0,
        Code::Mxfp4 => 22.0,
        Code::Int8 => 16.0,
        Code::E4m3 | Code::E5m2 => 26.0,
    };
    codes + group.map_or(7.0, |group| 1.5 * f64::from(BLOCK_DEPTH / group))
}

/// Each tensor once, but for the weights of experts that get no rows.
fn device_bytes(command: &Command) -> f64 {
    let bytes = |view: &View| view.dense_bytes() as f64;
    let scales = command.encodings[0].iter().flat_map(Encoding::views);
    let weights: f64 = command.operands[0].iter().copied().chain(scales).map(|it| bytes(&it)).sum();
    let experts = command.ends.map_or(1, |ends| ends.sizes[1]) as f64;
    let others = command.operands[1].iter().chain(command.matrices());
    weights * command.expected_experts() / experts + others.map(bytes).sum::<f64>()
}

fn near_largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value.powi(8)).sum::<f64>().sqrt().sqrt().sqrt()
}
