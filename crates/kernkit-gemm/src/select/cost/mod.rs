//! The cost model: what a launch takes, from the resources that it leans on.
//!
//! Four things overlap, so the estimate is a norm of their times, near the largest: the busiest
//! multiprocessor's steps, device memory's bytes, its latency, and the energy that holds the clock
//! down. Starting, the last tile's store and the reduction of partial sums come on top.
//! A step is one pipeline stage's k-blocks.

mod bound;
mod profile;

pub(super) use self::{bound::Bound, profile::Profile};
use super::rates::*;
use crate::{
    Cluster, Config, Grid, Hardware,
    command::{CLASSES, Command, Major, View},
    lower::K_BLOCK_BYTES,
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

/// Whether `f32` operands are used often enough to be worth splitting for the tensor cores.
pub(super) fn splitting_pays(hardware: &Hardware, command: &Command) -> bool {
    let sizes = command.sizes.into_iter().chain([command.k, command.products.len() as u64]);
    let multiply_adds: f64 = sizes.map(|size| size as f64).product();
    let saved_us = multiply_adds * SPLIT_SAVING / f64::from(hardware.multiprocessors) / CLOCK;
    let bytes: f64 = command.operands.iter().flatten().map(|view| view.dense_bytes() as f64).sum();
    saved_us > COPY_US + SPLIT_COPY * bytes * 1e6 / hardware.bandwidth as f64
}

pub(super) fn estimate(command: &Command, profile: &Profile) -> Estimate {
    let hardware = &command.hardware;
    let launch = Launch::new(command, profile);
    let (bandwidth, step_cycles) = (hardware.bandwidth as f64 / 1e6, launch.step_cycles());
    let (multiply_us, device_bytes) = (launch.multiply_us(step_cycles), launch.device_bytes());
    let vacancy = launch.vacancy();
    let traffic_us = MEMORY_SHARE * device_bytes / bandwidth
        + shared_reads(&profile.config, launch.sizes, launch.operand_bytes) / CROSSING_BYTES;
    let memory_us = traffic_us * (1.0 + VACANCY_SHARE * vacancy);
    let overlapped = [multiply_us, memory_us, launch.latency_us(), launch.energy_us()];
    let finish_us = profile.store_us + launch.reduction_us();
    let start_us = START_US * (1.0 + launch.rounds) / 2.0
        + VACANCY_US * vacancy
        + CROWDING_US * f64::from(launch.load > 1.0);
    let overlapped_us =
        overlapped.map(|time| time.powf(OVERLAP)).iter().sum::<f64>().powf(OVERLAP.recip());
    let total_us = copy_us(command, bandwidth)
        + start_us
        + overlapped_us
        + launch.tail_us(step_cycles)
        + finish_us;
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
    command: &'l Command,
    profile: &'l Profile,
    config: &'l Config,
    grid: Grid,
    /// The rows, columns and matrices that the tiles cover.
    sizes: [u64; 3],
    multiprocessors: f64,
    workers: f64,
    /// The workgroups of the busiest multiprocessor, and in how many turns they run.
    load: f64,
    rounds: f64,
    tiles: f64,
    steps: f64,
    operand_bytes: [f64; 2],
}

impl<'l> Launch<'l> {
    fn new(command: &'l Command, profile: &'l Profile) -> Self {
        let Profile { config, resources, .. } = profile;
        let grid = Grid::new(&command.hardware, config, resources, command);
        let load = (f64::from(grid.workers) / profile.slots).ceil();
        let (sizes, k) = command.extents(config);
        Self {
            sizes,
            multiprocessors: command.hardware.multiprocessors.into(),
            workers: grid.workers.into(),
            load,
            rounds: (load / f64::from(config.occupancy)).ceil(),
            tiles: config.tiles(sizes) as f64,
            steps: resources.steps(k) as f64,
            operand_bytes: operand_bytes(command),
            command,
            profile,
            config,
            grid,
        }
    }

    /// The steps of all workgroups together.
    fn all_steps(&self) -> f64 {
        self.tiles * self.steps * self.profile.sharers[0] * self.profile.sharers[1]
    }

    /// The cycles that one step keeps the tensor cores busy, and shared memory.
    fn unit_cycles(&self) -> [f64; 2] {
        let [matrix, shared] = self.profile.unit_cycles;
        let is_lone = self.profile.is_fma && f64::from(self.config.tile_waves()) * self.load <= 4.0;
        [if is_lone { LONE_FMA * matrix } else { matrix }, shared]
    }

    fn step_cycles(&self) -> f64 {
        let ([matrix, shared], spec) = (self.unit_cycles(), self.command.spec());
        let received = [0, 1].map(|side| {
            let Some((view, &(_, major))) =
                self.command.operands[side].first().zip(spec.operands[side].first())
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
            let outside = (extent.next_multiple_of(self.config.tile[side].min(32).into()) - extent)
                as f64
                / extent.next_multiple_of(self.config.tile[side].into()) as f64;
            self.profile.stage_bytes[side]
                * (1.0
                    + STRADDLING * straddles
                    + ZERO_FILL * outside
                    + NARROW_PANELS * f64::from(panels - 1))
        });
        let Profile { promotion, multicast_cycles, waiting_cycles, .. } = *self.profile;
        let receiving = (received[0] + received[1]) / RECEIVED_BYTES;
        let busy = [matrix * (1.0 + promotion), shared, receiving, multicast_cycles];
        let waiting = waiting_cycles.map(|cycles| cycles * self.rounds);
        near_largest(busy.map(|cycles| cycles * self.load).into_iter().chain(waiting))
    }

    /// The busiest worker's tiles and steps.
    fn longest_share(&self) -> (f64, f64) {
        let streamed = f64::from(self.grid.streamed_tiles);
        let whole = ((self.tiles - streamed) / self.workers).ceil();
        let steps = whole * (self.steps / self.profile.parts).ceil()
            + (streamed * self.steps / self.workers).ceil();
        (whole + (streamed / self.workers).ceil(), steps)
    }

    fn tail_us(&self, step_cycles: f64) -> f64 {
        let average = self.tiles * self.steps / self.profile.parts / self.workers;
        TAIL * (self.longest_share().1 - average).max(0.0) * step_cycles / CLOCK
    }

    fn multiply_us(&self, step_cycles: f64) -> f64 {
        let (tiles, steps) = self.longest_share();
        let multiplying = steps * step_cycles / CLOCK;
        if self.config.ping_pong_consumers == 1 {
            return multiplying + (tiles * self.rounds - 1.0) * self.profile.store_us;
        }
        let each = multiplying / tiles;
        near_largest([
            multiplying,
            each + (tiles - 1.0) * (each + SLOWED_STORE * self.profile.store_us) / 2.0,
        ])
    }

    fn reduction_us(&self) -> f64 {
        match (self.config.cluster, f64::from(self.grid.streamed_tiles)) {
            (Cluster::Split(_), _) => SPLIT_US + SPLIT_SUM * self.profile.sums * self.load / CLOCK,
            (_, 0.0) => 0.0,
            (_, streamed) => {
                STREAM_US
                    + STREAM_SUM * self.profile.sums * (1.0 + (self.workers / streamed).ceil())
                        / CLOCK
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
        left + right
            + left_again
            + right_again
            + self.drifted_bytes()
            + result_traffic(self.command)
    }

    /// Workers with uneven shares of streamed tiles are at different k, so they share less.
    fn drifted_bytes(&self) -> f64 {
        let streamed = self.grid.streamed_tiles;
        if streamed == 0 || self.grid.workers.is_multiple_of(streamed) {
            return 0.0;
        }
        let cluster_stage = self.profile.stage_bytes[0] * self.profile.sharers[1]
            + self.profile.stage_bytes[1] * self.profile.sharers[0];
        let distinct =
            f64::from(streamed) / self.tiles * (self.operand_bytes[0] + self.operand_bytes[1]);
        DRIFT
            * (f64::from(streamed) * self.steps * cluster_stage - distinct).max(0.0)
            * (distinct / (3.0 * CACHE_BYTES)).min(1.0)
    }

    /// The round trips that the stages in flight need for all steps.
    fn latency_us(&self) -> f64 {
        let resident = (self.workers * f64::from(self.config.cluster.size()))
            .min(self.multiprocessors * f64::from(self.config.occupancy));
        ROUND_TRIP_US * self.all_steps() / (resident * f64::from(self.profile.resources.stages))
    }

    fn energy_us(&self) -> f64 {
        let each_step = self.profile.step_energy(self.unit_cycles());
        self.all_steps() * each_step / self.multiprocessors / POWER
    }

    /// The share of places left free, if they hold only a part of the next launch.
    fn vacancy(&self) -> f64 {
        let taken = self.workers / (self.profile.slots * f64::from(self.config.occupancy));
        if taken > 0.5 { (1.0 - taken).clamp(0.0, 0.25) } else { 0.0 }
    }
}

/// Of all A operands, and of all B operands.
fn operand_bytes(command: &Command) -> [f64; 2] {
    command.operands.each_ref().map(|views| views.iter().map(|it| it.dense_bytes() as f64).sum())
}

fn result_traffic(command: &Command) -> f64 {
    let views = command.epilogue_operands.iter().map(|(_, view)| view).chain(command.matrices());
    RESULT_SHARE * views.map(|view| view.dense_bytes() as f64).sum::<f64>()
}

/// The bytes that several clusters read, which must then reach both halves of the cache.
fn shared_reads(config: &Config, sizes: [u64; 3], [left, right]: [f64; 2]) -> f64 {
    let [down, across] = config.tile_counts(sizes).map(|count| count as f64);
    let down = down * f64::from(if config.interleave { CLASSES } else { 1 });
    left * (1.0 - across.recip()) + right * (1.0 - down.recip())
}

fn near_largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value.powi(8)).sum::<f64>().sqrt().sqrt().sqrt()
}
