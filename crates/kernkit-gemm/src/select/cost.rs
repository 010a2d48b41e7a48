//! The cost model: what a launch takes, from the resources that it leans on.
//!
//! Four things overlap, so the estimate is a norm of their times, near the largest: the busiest
//! multiprocessor's steps, device memory's bytes, its latency, and the energy that holds the clock
//! down. Starting, the last tile's store and the reduction of partial sums come on top.
//! A step is one pipeline stage's k-blocks.

use super::{Candidate, catalog, rates::*};
use crate::{
    Cluster, Config, Grid, Hardware, Store,
    command::{CLASSES, Command, Major, View},
    expression::{Arithmetic, Formula, Function, Node},
    lower::{GemmSpec, K_BLOCK_BYTES, Resources},
};

/// What a problem is expected to take, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// All of it, any copy of A and B included.
    pub total_us: f64,
    /// The busiest multiprocessor's tiles.
    pub multiply_us: f64,
    /// The traffic of device memory, which overlaps that.
    pub memory_us: f64,
    /// Storing the last tile and adding partial sums.
    pub finish_us: f64,
}

pub(super) fn candidates(command: &Command) -> impl Iterator<Item = Candidate> {
    let legal = catalog::of(command).all(command).into_iter().map(|solution| solution.value);
    legal.map(|config| Candidate { config, estimate: estimate(command, config) })
}

/// Whether `f32` operands are used often enough to be worth splitting for the tensor cores.
pub(super) fn splitting_pays(hardware: &Hardware, command: &Command) -> bool {
    let sizes = command.sizes.into_iter().chain([command.k, command.products.len() as u64]);
    let multiply_adds: f64 = sizes.map(|size| size as f64).product();
    let saved_us = multiply_adds * SPLIT_SAVING / f64::from(hardware.multiprocessors) / CLOCK;
    let bytes: f64 = command.operands.iter().flatten().map(|view| view.dense_bytes() as f64).sum();
    saved_us > COPY_US + SPLIT_COPY * bytes * 1e6 / hardware.bandwidth as f64
}

fn estimate(command: &Command, config: Config) -> Estimate {
    let hardware = &command.hardware;
    let launch = Launch::new(hardware, command.spec(), command, config);
    let bandwidth = hardware.bandwidth as f64 / 1e6;
    let (multiply_us, device_bytes) = (launch.multiply_us(), launch.device_bytes());
    let vacancy = launch.vacancy();
    let traffic_us =
        MEMORY_SHARE * device_bytes / bandwidth + launch.shared_reads() / CROSSING_BYTES;
    let memory_us = traffic_us * (1.0 + VACANCY_SHARE * vacancy);
    let overlapped = [multiply_us, memory_us, launch.latency_us(), launch.energy_us()];
    let finish_us = launch.store_us() + launch.reduction_us();
    let start_us = START_US * (1.0 + launch.rounds) / 2.0
        + VACANCY_US * vacancy
        + CROWDING_US * f64::from(launch.load > 1.0);
    let overlapped_us =
        overlapped.map(|time| time.powf(OVERLAP)).iter().sum::<f64>().powf(OVERLAP.recip());
    let total_us =
        copy_us(command, bandwidth) + start_us + overlapped_us + launch.tail_us() + finish_us;
    Estimate { total_us, multiply_us, memory_us, finish_us }
}

fn copy_us(command: &Command, bandwidth: f64) -> f64 {
    let traffic = |from: &View, to: &View| {
        (from.dense_bytes() + to.dense_bytes()) as f64 / 2.0
            * if from.is_contiguous(1) { COPY } else { GATHER }
    };
    let bytes =
        command.copies.iter().map(|(from, to)| traffic(from, to)).reduce(|sum, bytes| sum + bytes);
    bytes.map_or(0.0, |bytes| COPY_US + bytes / bandwidth)
}

/// A launch in the model's terms.
struct Launch<'l> {
    spec: &'l GemmSpec,
    command: &'l Command,
    config: Config,
    resources: Resources,
    grid: Grid,
    /// The rows, columns and matrices that the tiles cover.
    sizes: [u64; 3],
    multiprocessors: f64,
    /// The clusters that fit at one workgroup a multiprocessor.
    slots: f64,
    workers: f64,
    /// The workgroups of the busiest multiprocessor, and in how many turns they run.
    load: f64,
    rounds: f64,
    tiles: f64,
    steps: f64,
    /// For A and B: one stage's bytes, the operands' bytes, and a cluster's tiles along the other side.
    stage_bytes: [f64; 2],
    operand_bytes: [f64; 2],
    sharers: [f64; 2],
}

impl<'l> Launch<'l> {
    fn new(hardware: &Hardware, spec: &'l GemmSpec, command: &'l Command, config: Config) -> Self {
        let resources = Resources::new(spec, &config);
        let grid = Grid::new(hardware, &config, &resources, command);
        let (multiprocessors, size) = (f64::from(hardware.multiprocessors), config.cluster.size());
        let slots = (multiprocessors * usable_share(size) / f64::from(size)).floor().max(1.0);
        let load = (f64::from(grid.workers) / slots).ceil();
        let (sizes, k) = command.extents(&config);
        Self {
            sizes,
            multiprocessors,
            slots,
            workers: grid.workers.into(),
            load,
            rounds: (load / f64::from(config.occupancy)).ceil(),
            tiles: config.tiles(sizes) as f64,
            steps: resources.steps(k) as f64,
            stage_bytes: [0, 1]
                .map(|side| f64::from(config.tile[side] * spec.row_bytes(side) * config.k_blocks)),
            operand_bytes: command
                .operands
                .each_ref()
                .map(|views| views.iter().map(|view| view.dense_bytes() as f64).sum()),
            sharers: [1, 0].map(|other| config.cluster.tiles()[other].into()),
            spec,
            command,
            config,
            resources,
            grid,
        }
    }

    /// The elements of a tile, over all products.
    fn sums(&self) -> f64 {
        f64::from(self.config.tile[0] * self.config.tile[1]) * self.spec.products.len() as f64
    }

    /// The steps of all workgroups together.
    fn all_steps(&self) -> f64 {
        self.tiles * self.steps * self.sharers[0] * self.sharers[1]
    }

    /// The cycles that one step keeps the tensor cores busy, and shared memory.
    fn unit_cycles(&self) -> [f64; 2] {
        let (k_blocks, [rows, cols]) =
            (f64::from(self.config.k_blocks), self.config.tile.map(f64::from));
        if self.spec.is_asynchronous() {
            let k_blocks = if self.spec.is_split { 6.0 * k_blocks } else { k_blocks };
            return [self.sums() / 32.0 * k_blocks, (rows + self.sums() / 64.0) * k_blocks];
        }
        let [down, across] = self.config.waves.map(f64::from);
        if self.spec.is_fma() {
            let lone_waves = if down * across * self.load <= 4.0 { LONE_FMA } else { 1.0 };
            return [
                FMA * lone_waves * self.sums(),
                FMA_LOAD * (rows * across + 2.0 * cols * down),
            ];
        }
        [self.sums() / 16.0, rows * (across + 1.0) + cols * (down + 1.0)]
    }

    fn step_cycles(&self) -> f64 {
        let ([matrix, shared], cols) = (self.unit_cycles(), f64::from(self.config.tile[1]));
        let lone_warpgroup = if self.config.tile_waves() == 4 { 3.0 } else { 1.0 };
        let promotion =
            if self.spec.promotes() { PROMOTION * 128.0 / cols * lone_warpgroup } else { 0.0 };
        let received = [0, 1].map(|side| {
            let Some((view, &(_, major))) =
                self.command.operands[side].first().zip(self.spec.operands[side].first())
            else {
                return 0.0;
            };
            let panels = if major == Major::Mn {
                (u64::from(K_BLOCK_BYTES) / view.element_bytes())
                    .div_ceil(1 << self.config.tile[side].trailing_zeros()) as u32
            } else {
                1
            };
            let straddles = f64::from(!view.is_aligned(major as usize, 32));
            let extent = self.sizes[side];
            let outside =
                1.0 - extent as f64 / extent.next_multiple_of(self.config.tile[side].into()) as f64;
            self.stage_bytes[side]
                * (1.0
                    + STRADDLING * straddles
                    + ZERO_FILL * outside
                    + NARROW_PANELS * f64::from(panels - 1))
        });
        let multicast: f64 =
            (0..2).map(|side| self.stage_bytes[side] * (self.sharers[side] - 1.0)).sum();
        let receiving = [(received[0] + received[1]) / RECEIVED_BYTES, multicast / MULTICAST_BYTES];
        let busy = [matrix * (1.0 + promotion), shared, receiving[0], receiving[1]]
            .map(|cycles| cycles * self.load);
        let waiting = [STEP_CYCLES, LOAD_CYCLES / f64::from(self.resources.stages - 1)]
            .map(|cycles| cycles * self.rounds);
        near_largest(busy.into_iter().chain(waiting))
    }

    /// The busiest worker's tiles and steps.
    fn longest_share(&self) -> (f64, f64) {
        let streamed = f64::from(self.grid.streamed_tiles);
        let whole = ((self.tiles - streamed) / self.workers).ceil();
        let steps = whole * (self.steps / self.parts()).ceil()
            + (streamed * self.steps / self.workers).ceil();
        (whole + (streamed / self.workers).ceil(), steps)
    }

    /// The workgroups of a cluster that split one tile's steps.
    fn parts(&self) -> f64 {
        f64::from(self.config.cluster.size()) / (self.sharers[0] * self.sharers[1])
    }

    fn tail_us(&self) -> f64 {
        let average = self.tiles * self.steps / self.parts() / self.workers;
        TAIL * (self.longest_share().1 - average).max(0.0) * self.step_cycles() / CLOCK
    }

    fn multiply_us(&self) -> f64 {
        let (tiles, steps) = self.longest_share();
        let multiplying = steps * self.step_cycles() / CLOCK;
        if self.config.ping_pong_consumers == 1 {
            return multiplying + (tiles * self.rounds - 1.0) * self.store_us();
        }
        let each = multiplying / tiles;
        near_largest([
            multiplying,
            each + (tiles - 1.0) * (each + SLOWED_STORE * self.store_us()) / 2.0,
        ])
    }

    fn store_us(&self) -> f64 {
        let outputs = self.spec.outputs.iter().filter(|(output, _)| output.piece == 0);
        let operations = outputs.clone().map(|(output, _)| operations(&output.formula));
        let matrices =
            self.spec.epilogue_operands.iter().filter(|addend| addend.varies == [true; 2]).count()
                as f64;
        let store = match self.config.store {
            Store::Bulk(_) => TMA_STORE,
            Store::Shifted => SHIFTED_STORE,
            Store::Direct => DIRECT_STORE,
        };
        let load = if self.resources.epilogue_stages > 0 {
            PIPELINED_EPILOGUE_LOAD
        } else {
            DIRECT_EPILOGUE_LOAD
        };
        let each =
            store * outputs.count() as f64 + OPERATION * operations.sum::<f64>() + load * matrices;
        (TILE_CYCLES + each * f64::from(self.config.tile[0] * self.config.tile[1]) / self.parts())
            / CLOCK
    }

    fn reduction_us(&self) -> f64 {
        match (self.config.cluster, f64::from(self.grid.streamed_tiles)) {
            (Cluster::Split(_), _) => SPLIT_US + SPLIT_SUM * self.sums() * self.load / CLOCK,
            (_, 0.0) => 0.0,
            (_, streamed) => {
                STREAM_US
                    + STREAM_SUM * self.sums() * (1.0 + (self.workers / streamed).ceil()) / CLOCK
            }
        }
    }

    /// Each tensor once, and again where the cache cannot hold A or B until its next use.
    fn device_bytes(&self) -> f64 {
        let ([left, right], batch) = (self.operand_bytes, self.sizes[2] as f64);
        let evicted = |bytes: f64| (bytes / CACHE_BYTES - 1.0).clamp(0.0, 1.0);
        let raster_groups =
            self.config.tile_counts(self.sizes)[0].div_ceil(self.grid.raster_group.into()) as f64;
        let waves = self.tiles / batch / self.workers;
        let group_waves = (waves / raster_groups).max(1.0);
        let left_again = evicted((left / raster_groups + right / group_waves) / batch)
            * (group_waves - 1.0)
            * left;
        let right_again = evicted((left + right) / batch)
            * (raster_groups - 1.0)
            * right
            * f64::from(waves > 1.0);
        let written = self
            .command
            .epilogue_operands
            .iter()
            .map(|(_, view)| view)
            .chain(self.command.matrices())
            .map(|view| view.dense_bytes() as f64);
        left + right
            + left_again
            + right_again
            + self.drifted_bytes()
            + RESULT_SHARE * written.sum::<f64>()
    }

    /// Workers with uneven shares of streamed tiles are at different k, so they share less.
    fn drifted_bytes(&self) -> f64 {
        let streamed = self.grid.streamed_tiles;
        if streamed == 0 || self.grid.workers.is_multiple_of(streamed) {
            return 0.0;
        }
        let cluster_stage =
            self.stage_bytes[0] * self.sharers[1] + self.stage_bytes[1] * self.sharers[0];
        let distinct =
            f64::from(streamed) / self.tiles * (self.operand_bytes[0] + self.operand_bytes[1]);
        DRIFT
            * (f64::from(streamed) * self.steps * cluster_stage - distinct).max(0.0)
            * (distinct / (3.0 * CACHE_BYTES)).min(1.0)
    }

    /// The bytes that several clusters read, which must then reach both halves of the cache.
    fn shared_reads(&self) -> f64 {
        let [down, across] = self.config.tile_counts(self.sizes).map(|count| count as f64);
        let down = down * f64::from(if self.config.interleave { CLASSES } else { 1 });
        self.operand_bytes[0] * (1.0 - across.recip())
            + self.operand_bytes[1] * (1.0 - down.recip())
    }

    /// The round trips that the stages in flight need for all steps.
    fn latency_us(&self) -> f64 {
        let resident = (self.workers * f64::from(self.config.cluster.size()))
            .min(self.multiprocessors * f64::from(self.config.occupancy));
        ROUND_TRIP_US * self.all_steps() / (resident * f64::from(self.resources.stages))
    }

    fn energy_us(&self) -> f64 {
        let [matrix, shared] = self.unit_cycles();
        let cached_lines = (self.stage_bytes[0] / self.sharers[0]
            + self.stage_bytes[1] / self.sharers[1])
            / f64::from(K_BLOCK_BYTES);
        let each_step = matrix + SHARED_ENERGY * shared + CACHE_ENERGY * cached_lines;
        self.all_steps() * each_step / self.multiprocessors / POWER
    }

    /// The share of places left free, if they hold only a part of the next launch.
    fn vacancy(&self) -> f64 {
        let taken = self.workers / (self.slots * f64::from(self.config.occupancy));
        if taken > 0.5 { (1.0 - taken).clamp(0.0, 0.25) } else { 0.0 }
    }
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

fn near_largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value.powi(8)).sum::<f64>().sqrt().sqrt().sqrt()
}
