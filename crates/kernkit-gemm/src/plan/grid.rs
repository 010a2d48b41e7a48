//! How a launch assigns tiles to workers, which are its persistent clusters.

use crate::{
    Cluster, Config, Hardware,
    command::{Command, View},
    lower::{Resources, chiplets},
};

/// A worker with fewer steps along k than this spends more on the reduction than it saves.
const LEAST_SHARE: u64 = 4;
/// What all workers together ask the cache for while the previous launch drains.
const PREFETCH_BYTES: u64 = 4 << 20;
/// And of an operand that is read once, up to half of it. Device memory is then all that they wait for.
const STREAMED_PREFETCH_BYTES: u64 = 9 << 20;
/// With more rows on the other side, the tensor cores set the pace, and need both operands at once.
const MOST_STREAMING_ROWS: u64 = 160;
/// From so many bytes that a worker loads on, it gains more from its place than from an early start.
const LEAST_SHARED_BYTES: u64 = 1_600_000;
/// The same for all bytes of a launch that streams an operand past tiles of at most so many columns.
const LEAST_CROWDED_BYTES: u64 = 12_000_000;
const MOST_CROWDED_COLUMNS: u32 = 64;

/// The launch-time choices of a product. None of them changes the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grid {
    /// The most clusters that run. A kernel that splits k in clusters has one for each tile instead.
    pub workers: u32,
    /// The height of a rasterisation group, in clusters' tiles.
    pub raster_group: u32,
    /// The tiles that Stream-K shares out by steps along k.
    pub streamed_tiles: u32,
    /// The steps that each worker asks the cache for before the previous launch has ended.
    pub prefetch_steps: u32,
    /// For A and B as the tile has them: whether it is streamed past a few rows of the other, so that
    /// each element is loaded once. The cache then gives it up first.
    pub is_read_once: [bool; 2],
    /// Whether the next launch's workgroups may take each place as it comes free. That scatters them,
    /// while an idle GPU deals them evenly and in order to its groups of multiprocessors (GPCs).
    pub releases_early: bool,
}

impl Grid {
    pub(crate) fn new(
        hardware: &Hardware,
        config: &Config,
        resources: &Resources,
        command: &Command,
    ) -> Self {
        let (sizes, k) = command.extents(config);
        let ([down, across], tiles) = (config.tile_counts(sizes), config.tiles(sizes));
        let tiles = command.most_tiles(config).unwrap_or(tiles);
        let (steps, size) = (resources.steps(k), config.cluster.size());
        let slots = u64::from(hardware.slots(size, 1));
        let (workers, streamed) = match config.cluster {
            Cluster::Split(_) => (tiles, 0),
            _ if !config.stream => (tiles.min(hardware.slots(size, config.occupancy).into()), 0),
            _ if tiles >= slots => {
                let rest = tiles % slots;
                (
                    slots,
                    if rest == 0 || rest * steps >= slots * LEAST_SHARE * 4 {
                        rest
                    } else {
                        rest + slots
                    },
                )
            }
            _ => {
                // Whole shares of one tile each are reduced once, and keep neighbours at the same k.
                let even = slots / tiles * tiles;
                let workers = if even * 10 >= slots * 9 { even } else { slots };
                (workers.min(tiles * (steps / LEAST_SHARE).max(1)), tiles)
            }
        };
        // The tiles in flight at one cache cover a square, which needs the fewest bytes of both operands.
        let near = workers.div_ceil(chiplets(&hardware.target).into());
        let [rows, cols] = config.cluster_tile().map(u64::from);
        let square = (near * u64::from(config.ping_pong_consumers) * cols / rows).isqrt().max(1);
        let is_lone_round =
            near == workers && tiles <= hardware.slots(size, config.occupancy).into();
        let raster_group = match command.grouped_axis() {
            // Neighbours start together, so they should share the operand that has more to read from
            // device memory, unless there are clusters to share one.
            None if is_lone_round && config.cluster.tiles() == [1; 2] && sizes[0] > sizes[1] => 1,
            None => down.div_ceil(down.div_ceil(square.max(near / across))),
            // It runs along the grouped axis, and the table evens it out in each group.
            Some(0) => square.max(near / across),
            Some(_) => (square * rows / cols).max(near / down).max(1),
        };
        let is_read_once = [is_read_once(command, config, 0), is_read_once(command, config, 1)];
        let (prefetched, step_bytes) = match is_read_once {
            [left, right] if left != right && command.weight_side().is_none() => {
                let side = usize::from(right);
                let bytes = command.operands[side].iter().map(View::dense_bytes).sum::<u64>();
                let rows = config.tile[side] / config.cluster.tiles()[1 - side];
                let step_bytes = rows * command.spec().row_bytes(side) * config.k_blocks;
                (STREAMED_PREFETCH_BYTES.min(bytes / 2), step_bytes)
            }
            _ => (PREFETCH_BYTES, resources.stage_bytes),
        };
        let in_flight = workers * u64::from(size) * u64::from(step_bytes);
        let worker_bytes = (tiles.saturating_mul(steps) / workers.max(1))
            .saturating_mul(resources.stage_bytes.into());
        let needs_order = match is_read_once {
            _ if command.ends.is_some() || command.weight_side().is_some() => false,
            _ if !command.spec().is_asynchronous() => false,
            // Neighbours in one GPC have their common reads served once.
            [false, false] => {
                config.cluster == Cluster::Single && worker_bytes >= LEAST_SHARED_BYTES
            }
            // A launch that only partly fits beside the last one crowds into some of the GPCs.
            _ => {
                let places = u64::from(hardware.slots(size, config.occupancy));
                let bytes = command.operands.iter().flatten().map(View::dense_bytes);
                (places / 2 + 1..places * 4 / 5).contains(&workers)
                    && config.tile[1] <= MOST_CROWDED_COLUMNS
                    && bytes.fold(0, u64::saturating_add) >= LEAST_CROWDED_BYTES
            }
        };
        Self {
            releases_early: !needs_order,
            workers: workers as u32,
            raster_group: raster_group as u32,
            streamed_tiles: streamed as u32,
            prefetch_steps: prefetched.checked_div(in_flight).unwrap_or(0).clamp(1, 64) as u32,
            is_read_once,
        }
    }
}

fn is_read_once(command: &Command, config: &Config, side: usize) -> bool {
    let sizes = command.extents(config).0;
    match command.grouped_axis() {
        Some(axis) => side != axis && command.expected_tiles_each(axis, config) <= 1.0,
        None => {
            let has_own_matrices =
                |it: &View| sizes[2] == 1 || it.sizes[2] > 1 && it.strides[2] > 0;
            config.tile_counts(sizes)[1 - side] == 1
                && sizes[1 - side] <= MOST_STREAMING_ROWS
                && command.operands[side].iter().all(has_own_matrices)
        }
    }
}
