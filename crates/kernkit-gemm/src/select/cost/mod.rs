//! The cost model: how long a launch's slowest workgroup takes.
//!
//! It works in rounds of one tile, of which the last may have fewer workgroups. A round takes about
//! the longest of its own steps and of its share in device memory and in the power limit.
//! Starting, the last tile's store and the reduction of partial sums come on top.

mod bound;
mod edges;
mod gpc;
mod grouped;
mod profile;

pub(super) use self::{bound::Bound, profile::Profile};
use self::{edges::Edges, gpc::Reads};
use crate::{
    Grid, Hardware, Rates, Store,
    command::{Command, View},
};

/// Cycles in a microsecond.
pub(super) const CLOCK: f64 = 1800.0;
/// From so much traffic on, in microseconds, a launch prefetches all that it may.
const LONG_PREFETCH_US: f64 = 6.0;
/// The cycles that splitting `f32` operands saves for each multiply-add. It and the next three are
/// read off timings directly.
const SPLIT_SAVING: f64 = 0.0114;
/// The bytes of traffic for each byte of A or B that is split, shifted or gathered.
const SPLIT_COPY: f64 = 3.0;
const COPY: f64 = 2.3;
const GATHER: f64 = 2.6;

/// What a problem is expected to take, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// All of it, any copy of A and B included.
    pub total_us: f64,
    /// The slowest workgroup's tiles.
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
    let bytes: f64 = operand_bytes(command).iter().sum();
    saved_us > hardware.rates.launch_us + SPLIT_COPY * bytes * 1e6 / hardware.bandwidth as f64
}

pub(super) fn estimate(command: &Command, profile: &Profile) -> Estimate {
    if let Some(axis) = command.grouped_axis() {
        return grouped::estimate(command, profile, axis);
    }
    if profile.config.store == Store::Partials
        && let Some(count) = command.parts(&profile.config)
    {
        let mut part = command.in_parts(command.partial_sums(0, count));
        part.k = command.k.div_ceil(count);
        let (own, rates) = (estimate(&part, profile), &command.hardware.rates);
        let sum_us =
            rates.sum_launch_us + command.partial_bytes(count) as f64 / rates.sum_bytes / CLOCK;
        return Estimate {
            total_us: own.total_us + sum_us,
            finish_us: own.finish_us + sum_us,
            ..own
        };
    }
    let (launch, rates) = (Launch::new(command, profile), &command.hardware.rates);
    let Launch { workers, streamed, tiles, steps, .. } = launch;
    let (whole, rest) = (((tiles - streamed) / workers).floor(), (tiles - streamed) % workers);
    let (whole_steps, last) = ((steps / profile.parts).ceil(), rest.min(1.0));
    let streamed_steps = (streamed * steps / workers).ceil();

    // The full rounds, and the last: the clusters that run, and one's tiles, steps and hidden stores.
    let full_tiles = whole + (streamed / workers).ceil();
    let rounds = [
        (workers, full_tiles, whole * whole_steps + streamed_steps, full_tiles + last - 1.0),
        (rest, last, last * whole_steps, 0.0),
    ];
    let reads @ Reads { port_bytes, .. } = launch.reads();
    let memory_us = launch.memory_us(&reads)
        * (1.0 + rates.box_share * launch.edges.boxed)
        * profile.memory_factor;
    let shared_us = [memory_us, power_us(command, profile, tiles * steps, port_bytes)];
    let (mut multiply_us, mut overlapped_us) = (0.0, 0.0);
    for (clusters, own_tiles, own_steps, stores) in rounds.into_iter().filter(|it| it.1 > 0.0) {
        let own_us =
            launch.own_cycles([clusters, own_tiles, own_steps, stores], port_bytes) / CLOCK;
        let share = clusters * own_steps / (tiles * whole_steps);
        multiply_us += own_us;
        overlapped_us += overlapped(shared_us.map(|all| share * all).into_iter().chain([own_us]));
    }
    let finish_us = profile.store_cycles / CLOCK + launch.reduction_us();
    // A cluster that splits k has one tile, so later ones start afresh.
    let restarts = if profile.parts > 1.0 { whole + last - 1.0 } else { 0.0 };
    let start_us = rates.launch_us
        + restarts * (rates.launch_us / 2.0 + launch.reduction_us())
        + launch.handover_us(memory_us)
        + profile.first_stage_us;
    let total_us = copy_us(command) + start_us + overlapped_us + finish_us;
    Estimate { total_us, multiply_us, memory_us, finish_us }
}

/// The time that the power limit needs for so many steps of clusters' tiles, in each of which a workgroup
/// gets so many bytes from the cache.
fn power_us(command: &Command, profile: &Profile, steps: f64, bytes: f64) -> f64 {
    let Hardware { multiprocessors, rates, .. } = &command.hardware;
    let workgroups = f64::from(profile.config.cluster.size()) / profile.parts;
    let energy = profile.matrix_cycles + rates.load_energy * bytes / 128.0;
    steps * workgroups * energy / f64::from(*multiprocessors) / rates.power_cycles
}

fn copy_us(command: &Command) -> f64 {
    let Hardware { bandwidth, rates, .. } = &command.hardware;
    let traffic = |from: &View, to: &View| {
        (from.dense_bytes() + to.dense_bytes()) as f64 / 2.0
            * if from.is_contiguous(1) { COPY } else { GATHER }
    };
    let bytes =
        command.copies.iter().map(|(from, to)| traffic(from, to)).reduce(|sum, bytes| sum + bytes);
    bytes.map_or(0.0, |bytes| rates.launch_us + bytes * 1e6 / *bandwidth as f64)
}

/// A launch in the model's terms.
struct Launch<'l> {
    command: &'l Command,
    profile: &'l Profile,
    rates: &'l Rates,
    /// The rows, columns and matrices that the tiles cover, and the clusters' tiles down and across.
    sizes: [u64; 3],
    counts: [f64; 2],
    /// All clusters' tiles, those that are streamed, and the steps of each.
    tiles: f64,
    streamed: f64,
    steps: f64,
    /// The clusters that run at once, and the height of their rasterisation group.
    workers: f64,
    group: f64,
    /// The share of the work at which workers are at different k, by Stream-K's uneven shares.
    drifting: f64,
    /// A workgroup's share of A and B in a step, if each is read once.
    streamed_bytes: f64,
    /// Whether it starts while the launch before it, which is taken to be its like, still runs.
    starts_early: bool,
    /// Whether it streams one operand past a few rows of the other.
    reads_once: bool,
    edges: Edges,
}

impl<'l> Launch<'l> {
    fn new(command: &'l Command, profile: &'l Profile) -> Self {
        let Profile { config, resources, .. } = profile;
        let ((sizes, k), grid) =
            (command.extents(config), Grid::new(&command.hardware, config, resources, command));
        let (tiles, streamed) = (config.tiles(sizes) as f64, f64::from(grid.streamed_tiles));
        let (steps, workers) =
            (resources.steps(k) as f64, f64::from(grid.workers).min(profile.places));
        Self {
            command,
            profile,
            rates: &command.hardware.rates,
            sizes,
            counts: config.tile_counts(sizes).map(|count| count as f64),
            tiles,
            streamed,
            steps,
            edges: Edges::new(command, profile, sizes, tiles > workers),
            streamed_bytes: operand_bytes(command).iter().sum::<f64>() * profile.parts
                / (tiles * steps * f64::from(config.cluster.size())),
            starts_early: grid.releases_early,
            reads_once: grid.is_read_once.contains(&true),
            workers,
            group: grid.raster_group.into(),
            drifting: if grid.workers.is_multiple_of(grid.streamed_tiles) {
                0.0
            } else {
                streamed / tiles
            },
        }
    }

    /// The workgroups on the busiest multiprocessor, while so many clusters run.
    fn sharing(&self, clusters: f64) -> f64 {
        (clusters / self.profile.slots).ceil().min(self.profile.config.occupancy.into())
    }

    /// What it loses while it waits for the places of the launch before it.
    fn handover_us(&self, memory_us: f64) -> f64 {
        let (rates, free) = (self.rates, 1.0 - self.workers / self.profile.places);
        // Workgroups that start early prefetch, and so hold up that launch.
        let vacancy_us =
            if self.reads_once { rates.streaming_vacancy_us } else { rates.vacancy_us };
        match self.starts_early {
            true if free >= 0.5 => 0.0,
            true => rates.handover_us + free * vacancy_us * (memory_us / LONG_PREFETCH_US).min(1.0),
            false => rates.late_start_us,
        }
    }

    /// Of one workgroup's tiles, while so many clusters run.
    fn own_cycles(&self, [clusters, tiles, steps, stores]: [f64; 4], port_bytes: f64) -> f64 {
        let Profile { busy_cycles, waiting_cycles, store_cycles, config, .. } = *self.profile;
        let (sharing, rates) = (self.sharing(clusters), self.rates);
        let busy = slowest([
            busy_cycles,
            self.edges.tma_cycles,
            self.streamed_bytes / rates.streamed_bytes,
        ]);
        let port_cycles = gpc::port_cycles(rates, self.profile, clusters, port_bytes);
        let step = slowest([sharing * busy, waiting_cycles, port_cycles]);
        if config.ping_pong_consumers == 1 {
            // Workgroups on one multiprocessor share its way to the cache.
            return steps * step + stores * (rates.tile_cycles + sharing * store_cycles);
        }
        // Each consumer multiplies and then stores every second tile.
        let each = steps * step / tiles;
        (tiles - stores) * each
            + stores * slowest([each, (each + self.rates.slowed_store * store_cycles) / 2.0])
    }

    /// Each tensor once, and again where the cache cannot hold A or B until its next use.
    fn memory_us(&self, reads: &Reads) -> f64 {
        let (config, [left, right]) = (&self.profile.config, operand_bytes(self.command));
        // The classes of interleaved rows all read one B.
        let [batch, classes] = if config.interleave {
            [1.0, self.sizes[2] as f64]
        } else {
            [self.sizes[2] as f64, 1.0]
        };
        let evicted = |bytes: f64| (bytes / batch / self.rates.cache_bytes - 1.0).clamp(0.0, 1.0);
        let rounds = self.tiles / batch / self.workers;
        let groups = ((self.counts[0] / self.group).ceil() * classes).min(rounds.ceil());
        let group_rounds = (rounds / groups).clamp(1.0, self.counts[1]);
        let again = evicted(left / groups + right / group_rounds) * (group_rounds - 1.0) * left
            + evicted(left + right) * (groups - 1.0) * right;
        let again =
            again + self.rates.repeat_share * reads.repeated_bytes([left, right], self.counts);
        let loaded: f64 = self.profile.loaded_bytes.iter().sum();
        let (read, distinct) = (
            self.tiles * self.steps * loaded * f64::from(config.cluster.size())
                / self.profile.parts,
            left + right,
        );
        let missed =
            self.rates.drift_share * (self.drifting * distinct / self.rates.cache_bytes).min(1.0);
        traffic_us(
            self.command,
            distinct + again + missed * self.drifting * (read - distinct).max(0.0),
        )
    }

    fn reduction_us(&self) -> f64 {
        let (rates, sums) = (self.rates, self.profile.sums / CLOCK);
        if self.streamed == 0.0 {
            return self.profile.split_us;
        }
        let contributors = (self.workers / self.streamed).ceil();
        rates.stream_us
            + rates.stream_part_us * contributors
            + rates.stream_sum_cycles * sums * (1.0 + contributors)
    }
}

/// Of all A operands, and of all B operands. An expert that gets no row is not read.
fn operand_bytes(command: &Command) -> [f64; 2] {
    let read = |view: &View| match command.ends {
        Some(_) if view.sizes[2] > 1 => command.expected_experts() / view.sizes[2] as f64,
        _ => 1.0,
    };
    let bytes = |views: &[View]| views.iter().map(|it| it.dense_bytes() as f64 * read(it)).sum();
    [bytes(&command.operands[0]), bytes(&command.operands[1])]
}

/// Of so many bytes of A and B, and of the epilogue's tensors.
fn traffic_us(command: &Command, operand_bytes: f64) -> f64 {
    let Hardware { bandwidth, rates, .. } = &command.hardware;
    let bytes = |view: &View| view.dense_bytes() as f64;
    let read = operand_bytes + command.epilogue_operands.iter().map(|it| bytes(&it.1)).sum::<f64>();
    let written: f64 = command.matrices().map(bytes).sum();
    rates.memory_share * (read + written * rates.write_share) * 1e6 / *bandwidth as f64
}

/// What a multiprocessor's units do side by side takes hardly longer than the slowest.
fn slowest(cycles: impl IntoIterator<Item = f64>) -> f64 {
    cycles.into_iter().map(|value| value.powi(8)).sum::<f64>().sqrt().sqrt().sqrt()
}

/// Waits for what all workgroups share overlap less well.
fn overlapped(times: impl IntoIterator<Item = f64>) -> f64 {
    times.into_iter().map(|value| value.powi(4)).sum::<f64>().sqrt().sqrt()
}
