//! The model's terms that no size changes.

use super::near_largest;
use crate::{
    Config, Hardware, Store,
    expression::{Arithmetic, Formula, Function, Node},
    lower::{GemmSpec, K_BLOCK_BYTES, Resources},
    select::rates::*,
};

/// One kernel on one card.
pub(crate) struct Profile {
    pub(crate) config: Config,
    pub(super) resources: Resources,
    pub(super) is_fma: bool,
    /// The clusters that fit at one workgroup a multiprocessor.
    pub(super) slots: f64,
    /// The elements of a tile, over all products.
    pub(super) sums: f64,
    /// For A and B: one stage's bytes, and a cluster's tiles along the other side.
    pub(super) stage_bytes: [f64; 2],
    pub(super) sharers: [f64; 2],
    /// The workgroups of a cluster that split one tile's steps.
    pub(super) parts: f64,
    /// The cycles that one step keeps the tensor cores busy, and shared memory.
    pub(super) unit_cycles: [f64; 2],
    /// The extra share of the former for adding up sums outside them.
    pub(super) promotion: f64,
    pub(super) multicast_cycles: f64,
    /// The least cycles of a step, and its share of a load's round trip.
    pub(super) waiting_cycles: [f64; 2],
    /// For each workgroup of a multiprocessor, if no load is slowed.
    pub(super) least_step_cycles: f64,
    /// Storing one tile.
    pub(super) store_us: f64,
}

impl Profile {
    /// For a configuration that suits the specification.
    pub(crate) fn new(hardware: &Hardware, spec: &GemmSpec, config: Config) -> Self {
        let (resources, size) = (Resources::new(spec, &config), config.cluster.size());
        let sums = f64::from(config.tile[0] * config.tile[1]) * spec.products.len() as f64;
        let stage_bytes = [0, 1]
            .map(|side| f64::from(config.tile[side] * spec.row_bytes(side) * config.k_blocks));
        let sharers = [1, 0].map(|other| f64::from(config.cluster.tiles()[other]));
        let parts = f64::from(size) / (sharers[0] * sharers[1]);
        let multicast: f64 = (0..2).map(|side| stage_bytes[side] * (sharers[side] - 1.0)).sum();
        let lone_warpgroup = if config.tile_waves() == 4 { 3.0 } else { 1.0 };
        let promotion = PROMOTION * 128.0 / f64::from(config.tile[1]) * lone_warpgroup;
        let elements = f64::from(config.tile[0] * config.tile[1]);
        let promotion = if spec.promotes() { promotion * scaling(spec, &config) } else { 0.0 };
        let unit_cycles @ [matrix, shared] = unit_cycles(spec, &config, sums);
        let multicast_cycles = multicast / MULTICAST_BYTES;
        let waiting_cycles = [STEP_CYCLES, LOAD_CYCLES / f64::from(resources.stages - 1)];
        let receiving = (stage_bytes[0] + stage_bytes[1]) / RECEIVED_BYTES;
        let busy = [matrix * (1.0 + promotion), shared, receiving, multicast_cycles];
        let waiting = waiting_cycles.map(|cycles| cycles / f64::from(config.occupancy));
        Self {
            is_fma: spec.is_fma(),
            slots: hardware.slots(size, 1).into(),
            least_step_cycles: near_largest(busy.into_iter().chain(waiting)),
            store_us: (TILE_CYCLES + store_cycles(spec, &config, &resources) * elements / parts)
                / CLOCK,
            config,
            resources,
            sums,
            stage_bytes,
            sharers,
            parts,
            unit_cycles,
            promotion,
            multicast_cycles,
            waiting_cycles,
        }
    }

    /// Of a step that takes these [`unit_cycles`](Self::unit_cycles).
    pub(super) fn step_energy(&self, [matrix, shared]: [f64; 2]) -> f64 {
        let cached = self.stage_bytes[0] / self.sharers[0] + self.stage_bytes[1] / self.sharers[1];
        matrix + SHARED_ENERGY * shared + CACHE_ENERGY * (cached / f64::from(K_BLOCK_BYTES))
    }
}

/// How many times as much work it is to scale sums while adding them up.
fn scaling(spec: &GemmSpec, config: &Config) -> f64 {
    if !spec.is_scaled() {
        return 1.0;
    }
    let [by_row, by_column] = spec.scales_per_thread(config).map(f64::from);
    let sums = config.tile[0] * config.tile[1] / (config.tile_waves() * spec.target.lanes);
    let sums = f64::from(sums) * spec.products.len() as f64;
    let more = SCALE_SHUFFLE * (by_row + by_column) + (by_row * by_column).min(sums);
    (1.0 + more / sums) * f64::from(K_BLOCK_BYTES / spec.scaled_step())
}

fn unit_cycles(spec: &GemmSpec, config: &Config, sums: f64) -> [f64; 2] {
    let (k_blocks, [rows, cols]) = (f64::from(config.k_blocks), config.tile.map(f64::from));
    if spec.is_asynchronous() {
        let k_blocks = if spec.is_split { 6.0 * k_blocks } else { k_blocks };
        return [sums / 32.0 * k_blocks, (rows + sums / 64.0) * k_blocks];
    }
    let [down, across] = config.waves.map(f64::from);
    if spec.is_fma() {
        return [FMA * sums, FMA_LOAD * (rows * across + 2.0 * cols * down)];
    }
    [sums / 16.0, rows * (across + 1.0) + cols * (down + 1.0)]
}

/// For each element of a tile.
fn store_cycles(spec: &GemmSpec, config: &Config, resources: &Resources) -> f64 {
    let outputs = spec.outputs.iter().filter(|(output, _)| output.piece == 0);
    let operations = outputs.clone().map(|(output, _)| operations(&output.formula));
    let matrices = spec.epilogue_operands.iter().filter(|it| it.varies == [true; 2]).count() as f64;
    let store = match config.store {
        Store::Bulk(_) => TMA_STORE,
        Store::Shifted => SHIFTED_STORE,
        Store::Direct => DIRECT_STORE,
    };
    let load =
        if resources.epilogue_stages > 0 { PIPELINED_EPILOGUE_LOAD } else { DIRECT_EPILOGUE_LOAD };
    store * outputs.count() as f64 + OPERATION * operations.sum::<f64>() + load * matrices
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
