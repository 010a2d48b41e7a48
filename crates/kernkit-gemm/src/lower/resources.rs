//! What a kernel needs: waves, registers and stages. Selection asks this without building the kernel.

use std::ops::Range;

use kgraph::signature::SHARED_ALIGN;
use ktile::{Footprint, Lifetime, SplitK, StoreMethod, StreamKScratch, Workgroup};

use super::{GemmSpec, StageLayout, has_mfma, mfma, spec::Access};
use crate::{Cluster, Config, Store, command::CLASSES};

/// The bytes along k of a k-block: the widest swizzle.
pub(crate) const K_BLOCK_BYTES: u32 = 128;
/// A tile that hangs over an edge by no more rows is loaded whole, with zeros for them.
pub(crate) const MOST_MASKED_ROWS: u32 = 16;
/// With no more, a stage that is released late holds up the loads.
const FEW_STAGES: u32 = 5;
/// More of split-K's partial sums take the stages' place, which costs a barrier of the cluster.
const MOST_SEPARATE_BYTES: u32 = 16 << 10;
/// Registers that each thread needs beside its accumulators.
const WORKING_REGISTERS: u32 = 40;
/// And for the pieces in flight of a matrix operand of the epilogue, or of Stream-K's partial sums.
const OPERAND_REGISTERS: u32 = 12;
/// For each scale that a thread needs in a step. Some of the working registers are free for them.
const SCALE_REGISTERS: u32 = 3;
const FREE_IN_MAIN_LOOP: u32 = 8;
/// The most for the sums of scaled products that run together.
const NARROW_PARTIAL_REGISTERS: u32 = 32;
/// What a producer keeps under Stream-K's schedule or a grouped one, or beside three consumer warpgroups.
const AMPLE_PRODUCER_REGISTERS: u32 = 40;

#[derive(Clone, Debug)]
pub(crate) struct Resources {
    pub(super) workgroup: Workgroup,
    pub(crate) fits_registers: bool,
    /// Each thread's share of the tile, over all products.
    pub(super) sums: u32,
    /// The instructions' sums that are on their way to being scaled at once.
    pub(crate) partials: u32,
    /// Elements along k in one stage.
    pub(crate) step: u32,
    /// The most elements before k = 0 at which a tile starts.
    pub(super) lead: u32,
    pub(crate) stage_bytes: u32,
    pub(crate) stages: u32,
    /// The matrix operands of the epilogue that come through the pipeline, after a tile's last k-block.
    pub(super) loads: Vec<EpilogueLoad>,
    pub(crate) epilogue_stages: u32,
    /// The waves that share one copy of the epilogue's vectors.
    pub(super) vector_waves: u32,
    /// The most bytes of partial sums that a workgroup of a cluster that splits k receives.
    pub(crate) received_bytes: u32,
    /// Of those, and of the buffers that stage the result.
    pub(crate) staging_lifetime: Lifetime,
}

/// One chunk of one operand, and where it lands.
#[derive(Clone, Debug)]
pub(super) struct EpilogueLoad {
    pub(super) operand: usize,
    pub(super) chunk: usize,
    pub(super) columns: Range<u32>,
    pub(super) stage: u32,
    pub(super) offset: u32,
}

impl Resources {
    pub(crate) fn new(spec: &GemmSpec, config: &Config) -> Self {
        let (target, is_asynchronous) = (&spec.target, spec.is_asynchronous());
        let ([rows, columns], products) = (config.tile, spec.products.len() as u32);
        let consumers = config.tile_waves() * config.ping_pong_consumers;
        let each = rows * columns / (config.tile_waves() * target.lanes);
        let weights = spec.is_weight_only().then(|| StageLayout::new(spec, config));
        let fragments = spec.transposed_operands() * config.k_blocks * rows * K_BLOCK_BYTES
            / (4 * config.tile_waves() * target.lanes);
        let held = each * products
            + fragments
            + weights.as_ref().map_or(0, |it| it.registers(is_asynchronous));
        let (workgroup, fits_registers) = workgroup(spec, config, consumers, held);

        let stage_bytes = match weights {
            Some(layout) => layout.bytes.next_multiple_of(SHARED_ALIGN),
            None => (rows * spec.row_bytes(0) + columns * spec.row_bytes(1)) * config.k_blocks,
        };
        let row_bytes = columns / config.waves[1] * spec.output.element.bytes();
        let vector_waves = if is_asynchronous { target.warpgroup_waves } else { consumers };
        let axes = spec.epilogue_operands.iter().filter_map(Access::axis);
        let splits_k = matches!(config.cluster, Cluster::Split(_));
        let received_bytes =
            if splits_k { SplitK::bytes(target, workgroup, each * products) } else { 0 };
        // A producer loads the next tile during the epilogue, unless a cluster has only one. Its barrier
        // publishes no writes, and an interleaved tile's stage has had some.
        let reuses_stages =
            !is_asynchronous || received_bytes > MOST_SEPARATE_BYTES && !config.interleave;
        let staging_lifetime = if reuses_stages { Lifetime::Epilogue } else { Lifetime::Kernel };
        let mut others = Footprint::new(target, workgroup)
            .staging(store_method(config), row_bytes, staging_lifetime)
            .shared_vectors(config.tile, axes, vector_waves, vector_lifetime(spec));
        if splits_k {
            others = others.split_k(each * products, staging_lifetime);
        }
        if spec.fusion.quantizes.is_some() && config.swap {
            others = others.reduced_columns(config.waves[0], columns);
        }
        if config.ping_pong_consumers > 1 {
            others = others.ping_pong();
        }
        let fits = |&stages: &u32| match is_asynchronous {
            true => others.pipeline(stages, stage_bytes).fits(),
            false => others.allocate(stages * stage_bytes, Lifetime::MainLoop).fits(),
        };
        let most = workgroup.shared_capacity(target).checked_div(stage_bytes).unwrap_or(u32::MAX);
        let stages = match has_mfma(target) {
            // The second is in registers.
            true if others
                .allocate(stage_bytes + mfma::scale_bytes(spec, config), Lifetime::MainLoop)
                .fits() =>
            {
                2
            }
            true => 0,
            false => (1..=most.min(config.stages)).rfind(fits).unwrap_or(0),
        };

        let loads = epilogue_loads(spec, config, stage_bytes, stages);
        Self {
            workgroup,
            fits_registers,
            sums: each * products,
            partials: partials(spec, config),
            step: config.k_blocks * K_BLOCK_BYTES / spec.element().bytes()
                * if spec.is_mxfp4() { 2 } else { 1 },
            lead: if config.interleave { CLASSES - 1 } else { 0 },
            stage_bytes,
            stages,
            epilogue_stages: loads.last().map_or(0, |load| load.stage + 1),
            loads,
            vector_waves,
            received_bytes,
            staging_lifetime,
        }
    }

    /// The bytes of Stream-K's partial sums for so many workgroups, and those of its counters.
    pub(crate) fn stream_k_bytes(&self, spec: &GemmSpec, workgroups: u32) -> [u64; 2] {
        StreamKScratch::bytes(
            &spec.target,
            u64::from(workgroups) * u64::from(self.workgroup.consumers),
            self.sums,
        )
    }

    /// How many of the epilogue's matrices come through the pipeline. The others are loaded directly.
    pub(crate) fn pipelined_operands(&self) -> usize {
        self.loads.iter().filter(|load| load.chunk == 0).count()
    }

    /// Whether shared memory holds a pipeline.
    pub(crate) fn fits_shared(&self) -> bool {
        self.stages >= 2
    }

    /// Whether the main loop waits for a stage's products and releases it, before it takes the next.
    pub(crate) fn releases_at_once(&self, config: &Config) -> bool {
        config.tile_waves() > 4 && self.stages <= FEW_STAGES
    }

    /// A whole tile's steps.
    pub(crate) fn steps(&self, depth: u64) -> u64 {
        (depth + u64::from(self.lead)).div_ceil(self.step.into()).max(1)
    }
}

/// The workgroup, which trades registers if the consumers need that, and whether they have enough.
fn workgroup(
    spec: &GemmSpec,
    config: &Config,
    consumers: u32,
    accumulators: u32,
) -> (Workgroup, bool) {
    let (target, cluster, occupancy) = (&spec.target, config.cluster.size(), config.occupancy);
    let producers =
        if spec.fusion.gathers { target.warpgroup_waves } else { spec.is_asynchronous().into() };
    let plain = Workgroup { consumers, producers, registers: None, cluster, occupancy };
    let share = plain.launch_registers(target);
    let [by_row, by_column] = spec.scales_per_thread(config);
    let scales = (SCALE_REGISTERS * (by_row + by_column)).saturating_sub(FREE_IN_MAIN_LOOP);
    if has_mfma(target) {
        // A step's partial sums, and the scales' products on their way to them.
        let sums = if spec.is_scaled() { accumulators * 5 / 2 } else { accumulators };
        let scales = SCALE_REGISTERS * (by_row + by_column);
        return (plain, sums + scales + mfma::registers(spec, config) <= share);
    }
    if !spec.is_asynchronous() {
        let sums = match spec.is_fma() {
            true => 2 * accumulators + WORKING_REGISTERS,
            false => accumulators * (1 + u32::from(spec.is_scaled())) + scales,
        };
        return (plain, sums + 2 * WORKING_REGISTERS <= share);
    }
    let partial_sums =
        if spec.promotes() { partials(spec, config) * config.tile[1] / 2 } else { 0 };
    let matrices = spec.epilogue_matrices();
    let in_flight = OPERAND_REGISTERS * (matrices.min(2) + u32::from(config.stream));
    let needed = accumulators + partial_sums + WORKING_REGISTERS + in_flight.max(scales);
    let workgroup = match (consumers / target.warpgroup_waves, occupancy) {
        _ if needed + WORKING_REGISTERS / 2 <= share => plain,
        (groups @ (2 | 4), 1) if !config.stream && (groups == 4 || spec.grouped_axis.is_none()) => {
            plain.with_trade(target, Workgroup::LEAST_PRODUCER_REGISTERS)
        }
        (2 | 3, 1) => plain.with_trade(target, AMPLE_PRODUCER_REGISTERS),
        _ => plain,
    };
    let widest = (config.tile[1] * spec.products.len() as u32).min(spec.max_matrix_columns()) / 2;
    let fits = needed <= workgroup.consumer_registers(target)
        && widest + 32 <= workgroup.launch_registers(target);
    (workgroup, fits)
}

fn partials(spec: &GemmSpec, config: &Config) -> u32 {
    let most = if spec.is_split { 1 } else { config.k_blocks };
    (2 * NARROW_PARTIAL_REGISTERS / config.tile[1]).min(most).max(1)
}

pub(super) fn store_method(config: &Config) -> StoreMethod {
    match config.store {
        Store::Direct => StoreMethod::Direct,
        Store::Shifted | Store::Partials => StoreMethod::Shifted,
        Store::Bulk(buffers) => StoreMethod::Tma(buffers),
    }
}

/// The MFMA kernel's largest stage leaves no shared memory over.
pub(super) fn vector_lifetime(spec: &GemmSpec) -> Lifetime {
    if has_mfma(&spec.target) { Lifetime::Epilogue } else { Lifetime::Kernel }
}

/// Sends as many matrix operands through the pipeline as its stages hold at once.
fn epilogue_loads(
    spec: &GemmSpec,
    config: &Config,
    stage_bytes: u32,
    stages: u32,
) -> Vec<EpilogueLoad> {
    // Each output then reads the same chunks.
    let are_alike = spec.outputs.iter().all(|(output, access)| {
        output.reduction.is_none() && output.piece == 0 && access.element == spec.output.element
    });
    if !matches!(config.store, Store::Bulk(_))
        || config.stream
        || !are_alike
        || !matches!(config.cluster, Cluster::Single | Cluster::Down | Cluster::Across)
    {
        return Vec::new();
    }
    let can_travel = |&at: &usize| {
        let Access { element, is_aligned, is_aligned_transposed, .. } = spec.epilogue_operands[at];
        is_aligned_transposed
            || is_aligned && element.bytes() == 2 && config.tile[1].is_multiple_of(16)
    };
    let operands: Vec<_> = (0..spec.epilogue_operands.len()).filter(can_travel).collect();
    let pack = |count: usize| {
        let (mut loads, mut stage, mut end) = (Vec::new(), 0, 0);
        for (chunk, columns) in StoreMethod::chunks(config.tile[1], spec.output.element).enumerate()
        {
            for &operand in &operands[..count] {
                let bytes = config.tile[0] * columns.len() as u32 * 2;
                if bytes > stage_bytes {
                    return None;
                }
                if end + bytes > stage_bytes {
                    (stage, end) = (stage + 1, 0);
                }
                loads.push(EpilogueLoad {
                    operand,
                    chunk,
                    columns: columns.clone(),
                    stage,
                    offset: end,
                });
                end += bytes;
            }
        }
        (stage < stages).then_some(loads)
    };
    (1..=operands.len()).rev().find_map(pack).unwrap_or_default()
}
