//! The configurations that selection weighs, each behind its needs.

use std::{collections::BTreeMap, sync::LazyLock};

use super::{
    commands::command_for,
    needs::{Solution, guard},
    weight_only,
};
use crate::{Cluster, Config, Store, command::Command, lower::has_mfma};

/// The portable kernel's tiles, each with its waves.
type Shape = ([u32; 2], [u32; 2]);

const MATRIX_SHAPES: [Shape; 8] = [
    ([64, 16], [4, 1]),
    ([64, 32], [4, 1]),
    ([64, 64], [2, 2]),
    ([128, 32], [4, 1]),
    ([128, 64], [2, 2]),
    ([128, 128], [2, 2]),
    ([128, 128], [4, 2]),
    ([256, 128], [4, 2]),
];
/// Plain multiply-adds need more waves to keep busy.
const FMA_SHAPES: [Shape; 9] = [
    ([32, 32], [2, 2]),
    ([64, 16], [4, 1]),
    ([64, 32], [4, 2]),
    ([64, 64], [2, 4]),
    ([128, 16], [8, 1]),
    ([128, 32], [4, 2]),
    ([128, 64], [4, 2]),
    ([128, 128], [2, 4]),
    ([256, 16], [8, 1]),
];

/// MFMAs have twice the registers for each wave.
const MFMA_SHAPES: [Shape; 10] = [
    ([32, 32], [2, 2]),
    ([64, 16], [4, 1]),
    ([64, 32], [4, 1]),
    ([64, 64], [2, 2]),
    ([128, 32], [4, 1]),
    ([128, 64], [2, 2]),
    ([128, 128], [2, 2]),
    ([128, 256], [2, 4]),
    ([256, 128], [4, 2]),
    ([256, 256], [2, 4]),
];

pub(super) fn of(command: &Command) -> &'static [Solution] {
    type Lazy = LazyLock<Vec<Solution>>;
    static ASYNCHRONOUS: Lazy = Lazy::new(|| library(true, interleaving(asynchronous())));
    // A k-block of three parts is a large stage already.
    static SPLIT: Lazy = Lazy::new(|| library(true, [wide(), narrow(&[(1, 1), (2, 1)])].concat()));
    // TMA stores no transposed tile of 32-bit elements.
    static TRANSPOSING: Lazy = Lazy::new(|| {
        let swapped = asynchronous().into_iter().filter(|it| it.swap);
        let direct = swapped.map(|config| Config { store: Store::Direct, ..config });
        library(true, direct.chain(asynchronous()).collect())
    });
    static PORTABLE: Lazy = Lazy::new(|| library(false, portable(&MATRIX_SHAPES)));
    static FMA: Lazy = Lazy::new(|| library(false, portable(&FMA_SHAPES)));
    static MFMA: Lazy = Lazy::new(|| {
        library(false, vary(portable(&MFMA_SHAPES), &[2], |it, stages| Config { stages, ..it }))
    });
    match command.spec() {
        spec if has_mfma(&spec.target) => &MFMA,
        spec if command.weight_side().is_some() => weight_only::catalog(spec),
        spec if spec.is_split => &SPLIT,
        spec if spec.transposed_operands() > 0 => &TRANSPOSING,
        spec if spec.is_asynchronous() => &ASYNCHRONOUS,
        spec if spec.is_fma() => &FMA,
        _ => &PORTABLE,
    }
}

/// Each need that fails first for some configurations, with their number.
pub(super) fn ruled_out(commands: &[Command]) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    if let Some(solutions) = commands.first().map(of) {
        for need in solutions.iter().filter_map(|solution| {
            predicate_lib::Solution::ruled_out_by(solution, command_for(commands, &solution.value)?)
        }) {
            *counts.entry(need.to_string()).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}

fn library(is_asynchronous: bool, mut configs: Vec<Config>) -> Vec<Solution> {
    configs.sort_unstable();
    configs.dedup();
    configs.into_iter().filter(|config| config.is_well_formed(is_asynchronous)).map(guard).collect()
}

/// Every one of `configs` with each of `choices` applied.
fn vary<T: Copy>(
    configs: Vec<Config>,
    choices: &[T],
    apply: impl Fn(Config, T) -> Config,
) -> Vec<Config> {
    let apply = &apply;
    configs
        .into_iter()
        .flat_map(|config| choices.iter().map(move |&choice| apply(config, choice)))
        .collect()
}

/// Adds the interleaved form of those whose B can be MN-major.
fn interleaving(configs: Vec<Config>) -> Vec<Config> {
    let suits = |config: &Config| !config.interleave || config.takes_contiguous_columns();
    vary(configs, &[false, true], |config, interleave| Config { interleave, ..config })
        .into_iter()
        .filter(suits)
        .collect()
}

fn shaped(config: Config, (rows, down, ping_pong_consumers): (u32, u32, u32)) -> Config {
    Config { tile: [rows, config.tile[1]], waves: [down, 1], ping_pong_consumers, ..config }
}

fn of_widths(stages: u32, widths: &[u32]) -> Vec<Config> {
    widths.iter().map(|&cols| Config { tile: [0, cols], stages, ..Config::PLAIN }).collect()
}

fn asynchronous() -> Vec<Config> {
    [wide(), narrow(&[(1, 2), (2, 2), (1, 4)]), paired(), split(), in_parts()].concat()
}

/// For problems with at least a tile for most multiprocessors. Swapped, any m has a width that fits it.
fn wide() -> Vec<Config> {
    use Cluster::{Across, Down, FourAcross, Single};
    let configs = of_widths(12, &Vec::from_iter((32..=256).step_by(8)));
    let shapes = [(64, 4, 1), (64, 4, 2), (128, 4, 2), (128, 8, 1), (192, 12, 1), (256, 8, 1)];
    let configs = vary(
        vary(configs, &shapes, shaped),
        &[Single, Down, Across, FourAcross],
        |config, cluster| Config { cluster, ..config },
    );
    let stores = [(false, Store::Bulk(2)), (false, Store::Shifted), (true, Store::Bulk(2))];
    let mut configs =
        vary(configs, &stores, |config, (swap, store)| Config { swap, store, ..config });
    let is_small = |config: &Config| config.tile[0] + config.tile[1] <= 192;
    configs.retain(|it| {
        (it.swap || it.tile[1].is_multiple_of(16))
            && (it.cluster != FourAcross || it.tile[0] == 64 && it.ping_pong_consumers == 1)
    });
    let variants = configs.iter().filter_map(|&it| match it.waves[0] {
        8 if it.tile[1] >= 128 && it.tile[1].is_multiple_of(16) => {
            Some(Config { stream: true, ..it })
        }
        _ => is_small(&it).then_some(Config { k_blocks: 2, ..it }),
    });
    // In the largest tiles, a second buffer may cost one of few stages.
    let is_large = |it: &&Config| {
        it.store == Store::Bulk(2) && it.ping_pong_consumers == 1 && it.tile[0] + it.tile[1] > 224
    };
    let one_buffer =
        configs.iter().filter(is_large).map(|&it| Config { store: Store::Bulk(1), ..it });
    variants.chain(one_buffer).chain(configs.clone()).collect()
}

/// For problems that are bound by memory or by latency. `stagings` are occupancies, each with a
/// stage's k-blocks.
fn narrow(stagings: &[(u32, u32)]) -> Vec<Config> {
    let configs = vary(
        of_widths(24, &[8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128]),
        &[(64, 4, 1), (128, 8, 1)],
        shaped,
    );
    let configs = vary(configs, &[false, true], |config, swap| Config { swap, ..config });
    let configs = vary(configs, stagings, |config, (occupancy, k_blocks)| Config {
        occupancy,
        k_blocks,
        ..config
    });
    let splits = vary(configs.clone(), &[2, 3, 4, 6, 8], |config, parts| Config {
        cluster: Cluster::Split(parts),
        ..config
    });
    let whole =
        vary(configs.clone(), &[Store::Direct, Store::Shifted, Store::Bulk(2)], |config, store| {
            Config { store, ..config }
        });
    let alone = configs.into_iter().filter(|it| it.occupancy == 1);
    let streams = alone.map(|config| Config { stream: true, ..config }).collect();
    let is_wide = |it: &&Config| it.tile[1] >= 32 && it.occupancy == 2;
    let staged = splits.iter().filter(is_wide).map(|&it| Config { store: Store::Bulk(2), ..it });
    [staged.collect(), splits, whole, streams].concat()
}

/// The tiles of these widths for a workgroup that has a part of k. Small ones take two k-blocks a stage.
fn for_part_of_k(widths: &[u32]) -> Vec<Config> {
    vary(of_widths(12, widths), &[(64, 4, 1), (128, 8, 1), (192, 12, 1)], |config, shape| {
        let config = shaped(config, shape);
        Config { k_blocks: if config.tile[0] + config.tile[1] <= 160 { 2 } else { 1 }, ..config }
    })
}

/// For problems with too few large tiles, where small ones would load too much.
fn split() -> Vec<Config> {
    let configs = for_part_of_k(&Vec::from_iter((32..=256).step_by(8)));
    let configs = vary(configs, &[false, true], |config, swap| Config { swap, ..config });
    vary(configs, &[2, 3, 4], |config, parts| Config {
        cluster: Cluster::Split(parts),
        store: Store::Bulk(2),
        ..config
    })
}

/// For a few tiles and a very long k.
fn in_parts() -> Vec<Config> {
    let configs = for_part_of_k(&[32, 64, 96, 128, 160, 192, 256]);
    configs.into_iter().map(|config| Config { store: Store::Partials, ..config }).collect()
}

/// Two to a multiprocessor, with tiles too wide for stages of two k-blocks.
fn paired() -> Vec<Config> {
    narrow(&[(2, 1)]).into_iter().filter(|it| it.tile[1] >= 64).collect()
}

fn portable(shapes: &[Shape]) -> Vec<Config> {
    let configs =
        vary(vec![Config::PLAIN], shapes, |config, (tile, waves)| Config { tile, waves, ..config });
    let configs = vary(
        configs,
        &[(false, Store::Shifted), (false, Store::Direct), (true, Store::Direct)],
        |config, (swap, store)| Config { swap, store, ..config },
    );
    let configs = vary(configs, &[1, 2], |config, occupancy| Config { occupancy, ..config });
    vary(configs, &[false, true], |config, stream| Config { stream, ..config })
}
