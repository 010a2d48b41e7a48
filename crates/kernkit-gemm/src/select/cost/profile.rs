//! The model's terms that no size changes.

use ktile::Lifetime;

use super::{CLOCK, slowest};
use crate::{
    Config, Hardware, Rates, Store,
    command::Major,
    expression::{Arithmetic, Formula, Function, Node},
    lower::{GemmSpec, K_BLOCK_BYTES, Resources},
};

/// Cycles of a step of plain `f32` multiply-adds: for each sum, and for each row that a wave loads.
/// They are read off the timings of single tiles.
const FMA: f64 = 0.38;
const FMA_LOAD: f64 = 4.5;
/// How much slower those are when each scheduler has only one wave.
const LONE_FMA: f64 = 1.4;

/// One kernel on one card. A step is one stage's k-blocks.
pub(crate) struct Profile {
    pub(crate) config: Config,
    pub(super) resources: Resources,
    /// The clusters that fit at one workgroup a multiprocessor, and at the kernel's occupancy.
    pub(super) slots: f64,
    pub(super) places: f64,
    /// The elements of a tile, over all products.
    pub(super) sums: f64,
    /// The workgroups of a cluster that split one tile's steps.
    pub(super) parts: f64,
    /// For A and B: the bytes that a workgroup asks for in a step, and the rows of their boxes.
    pub(super) loaded_bytes: [f64; 2],
    pub(super) loaded_rows: [f64; 2],
    /// The cycles for which a step takes the tensor cores.
    pub(super) matrix_cycles: f64,
    /// The cycles for which it takes its multiprocessor's units, TMA aside.
    pub(super) busy_cycles: f64,
    /// Those in which its stage arrives.
    pub(super) receiving_cycles: f64,
    /// The cycles for which it waits anyway.
    pub(super) waiting_cycles: f64,
    /// The least that a step takes, by those three.
    pub(super) least_cycles: f64,
    /// The first stage's loads, which overlap nothing.
    pub(super) first_stage_us: f64,
    /// How much longer device memory takes, for the short runs of a row that a stage has.
    pub(super) memory_factor: f64,
    /// Storing one tile.
    pub(super) store_cycles: f64,
    /// Adding up over a cluster that splits k, in microseconds.
    pub(super) split_us: f64,
}

impl Profile {
    /// For a configuration that suits the specification.
    pub(crate) fn new(hardware: &Hardware, spec: &GemmSpec, config: Config) -> Self {
        let (rates, resources) = (&hardware.rates, Resources::new(spec, &config));
        let (size, elements) = (config.cluster.size(), f64::from(config.tile[0] * config.tile[1]));
        let sums = elements * spec.products.len() as f64;
        let sharers = [1, 0].map(|other| f64::from(config.cluster.tiles()[other]));
        let parts = f64::from(size) / (sharers[0] * sharers[1]);
        let bytes = [0, 1]
            .map(|side| f64::from(config.tile[side] * spec.row_bytes(side) * config.k_blocks));
        let loaded_bytes = [0, 1].map(|side| bytes[side] / sharers[side]);
        let multicast: f64 =
            (0..2).filter(|&side| sharers[side] > 1.0).map(|side| bytes[side]).sum();
        let [matrix_cycles, shared] = unit_cycles(spec, &config, sums);
        let scales: u32 = spec.scales_per_thread(&config).iter().sum();
        let scale_cycles = match spec.is_scaled() {
            true => rates.scale_cycles * f64::from(scales * (resources.step / spec.scaled_step())),
            false => 0.0,
        };
        let warpgroups = f64::from(config.tile_waves()) / 4.0;
        let promotion = match spec.promotes() {
            true => {
                promotion_cycles(rates, spec, &config, &resources, sums)
                    + scale_cycles
                    + matrix_cycles.max(shared) / warpgroups
            }
            false if spec.transposed_operands() > 0 => {
                rates.fragment_cycles + matrix_cycles.max(shared) / warpgroups
            }
            false => 0.0,
        };
        let waiting =
            [rates.stage_cycles, rates.latency_cycles / f64::from(resources.stages - 1), promotion];
        // The tensor cores pause for some of what passes through registers.
        let paused = match spec.promotes() && !spec.is_split {
            true => rates.promoted_column_cycles * f64::from(config.tile[1]),
            false => {
                rates.fragment_row_cycles * f64::from(spec.transposed_operands() * config.tile[0])
            }
        };
        let shared = shared
            + scale_cycles * warpgroups
            + rates.shared_write_cycles * (bytes[0] + bytes[1]) / 128.0;
        let busy_cycles = slowest([matrix_cycles, shared, multicast / rates.multicast_bytes])
            + paused * f64::from(config.k_blocks);
        let (receiving_cycles, waiting_cycles) =
            ((bytes[0] + bytes[1]) / rates.received_bytes, slowest(waiting));
        let stored = elements * config.stored_share();
        Self {
            slots: hardware.slots(size, 1).into(),
            places: hardware.slots(size, config.occupancy).into(),
            loaded_rows: [0, 1].map(|side| loaded_bytes[side] / box_bytes(spec, &config, side)),
            busy_cycles,
            receiving_cycles,
            waiting_cycles,
            least_cycles: slowest([busy_cycles, receiving_cycles, waiting_cycles]),
            first_stage_us: f64::from(resources.stage_bytes) / rates.first_stage_bytes / CLOCK,
            memory_factor: 1.0 + rates.short_run_share / f64::from(config.k_blocks),
            store_cycles: store_cycles(hardware, spec, &config, &resources) * stored,
            split_us: if parts > 1.0 { split_us(rates, &resources) } else { 0.0 },
            config,
            resources,
            sums,
            parts,
            loaded_bytes,
            matrix_cycles,
        }
    }
}

fn split_us(rates: &Rates, resources: &Resources) -> f64 {
    let meets = resources.staging_lifetime == Lifetime::Epilogue;
    rates.split_us
        + if meets { rates.split_barrier_us } else { 0.0 }
        + f64::from(resources.received_bytes) / rates.split_bytes / CLOCK
}

/// What a warpgroup spends in a step on adding up outside the tensor cores.
fn promotion_cycles(
    rates: &Rates,
    spec: &GemmSpec,
    config: &Config,
    resources: &Resources,
    sums: f64,
) -> f64 {
    let own = sums / f64::from(config.tile_waves() * spec.target.lanes);
    let rounds =
        if spec.is_split { 3 * config.k_blocks } else { resources.step / spec.scaled_step() };
    let groups =
        (f64::from(rounds) * own / f64::from(config.tile[1] / 2 * resources.partials)).ceil();
    let [by_row, by_column] = spec.scales_per_thread(config).map(f64::from);
    let additions = f64::from(rounds) * (own + (by_row * by_column).min(own));
    rates.promotion_cycles * groups + rates.promoted_sum_cycles * additions
}

/// The cycles that one step keeps the tensor cores busy, and shared memory.
fn unit_cycles(spec: &GemmSpec, config: &Config, sums: f64) -> [f64; 2] {
    let (k_blocks, [rows, cols]) = (f64::from(config.k_blocks), config.tile.map(f64::from));
    if spec.is_asynchronous() {
        let k_blocks = if spec.is_split { 6.0 * k_blocks } else { k_blocks };
        return [sums / 32.0 * k_blocks, (rows + sums / 64.0) * k_blocks];
    }
    let [down, across] = config.waves.map(f64::from);
    if spec.is_fma() {
        let lone = if config.tile_waves() * config.occupancy <= 4 { LONE_FMA } else { 1.0 };
        return [FMA * lone * sums, FMA_LOAD * (rows * across + 2.0 * cols * down)];
    }
    [sums / 16.0, rows * (across + 1.0) + cols * (down + 1.0)]
}

/// The bytes of a row of a side's boxes. An MN-major tile may need narrow ones.
fn box_bytes(spec: &GemmSpec, config: &Config, side: usize) -> f64 {
    match spec.operands[side].first() {
        Some(&(element, Major::Mn)) => {
            K_BLOCK_BYTES.min(element.bytes() << config.tile[side].trailing_zeros()).into()
        }
        _ => K_BLOCK_BYTES.into(),
    }
}

/// For each element of a tile.
fn store_cycles(
    hardware: &Hardware,
    spec: &GemmSpec,
    config: &Config,
    resources: &Resources,
) -> f64 {
    let (rates, outputs) = (&hardware.rates, spec.outputs.iter().filter(|(it, _)| it.piece == 0));
    let operations = outputs.clone().map(|(output, _)| operations(&output.formula));
    let matrices = f64::from(spec.epilogue_matrices());
    let store = match config.store {
        Store::Bulk(_) => rates.staged_store_cycles,
        Store::Shifted => rates.staged_store_cycles + rates.shifted_store_cycles,
        Store::Partials => 2.0 * rates.staged_store_cycles,
        Store::Direct => rates.direct_store_cycles,
    };
    let pipelined = resources.pipelined_operands() as f64;
    store * outputs.count() as f64
        + rates.operation_cycles * operations.sum::<f64>()
        + rates.pipelined_load_cycles * pipelined
        + rates.direct_load_cycles * (matrices - pipelined)
}

/// The instructions of a formula for each element, roughly.
fn operations(formula: &Formula) -> f64 {
    let each = formula.nodes().iter().map(|node| match node {
        Node::Arithmetic(Arithmetic::Div, _, by) if formula.reciprocal(*by).is_none() => 8.0,
        Node::Arithmetic(Arithmetic::Pow, ..) => 24.0,
        Node::Function(Function::Neg | Function::Abs | Function::Relu, _)
        | Node::Arithmetic(..)
        | Node::Where(..) => 1.0,
        Node::Function(..) => 8.0,
        _ => 0.0,
    });
    each.sum()
}
