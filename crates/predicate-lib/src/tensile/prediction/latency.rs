//! Origami's estimate of a kernel's cycles, as of rocm-origami 0.0.3.
//!
//! A Stream-K launch takes some rounds over the compute units. In each, a tile's main loop is bound
//! by its matrix instructions or by the slowest level of memory. The weights are Origami's, and the
//! order of the arithmetic is kept, since it decides near ties.

use super::{
    Hardware,
    config::{Config, DOT_PRODUCT},
};
use crate::{
    log::{
        ElementType::{self, Bf16, F32, Xf32},
        Transpose,
    },
    tensile::{Arch, Problem},
};

/// The cache bits of a load that does not stay in the cache.
const NON_TEMPORAL: i64 = 4;
const CACHE_LINE_BITS: u64 = 1024;
/// The least iterations of the main loop that a part of a split tile gets.
const MIN_ITERATIONS: u64 = 8;
/// Above this many tiles, no kernel is offered: the model counts them in 32 bits.
const MAX_TILES: u64 = i32::MAX as u64;

/// A problem on a device.
pub(super) struct Gemm {
    hardware: Hardware,
    /// M, N and K.
    sizes: [u64; 3],
    batch: u64,
    is_transposed: [bool; 2],
    /// The types of A, B and D.
    types: [ElementType; 3],
    /// The type that the matrix instruction takes.
    input: ElementType,
    /// How many tiles along N a group of neighbouring workgroups covers.
    mapping: u64,
}

/// How a kernel's tiles are dealt out.
struct Launch {
    /// Tiles along M and N.
    grid: [u64; 2],
    active_cus: u64,
    rounds: u64,
    /// The parts that each tile's sum is split in.
    splits: u64,
}

impl Gemm {
    pub(super) fn new(problem: &Problem, hardware: Hardware) -> Self {
        // An empty problem is timed as the least one.
        let [m, n, batch, k] = problem.sizes.map(|size| size.clamp(1, u32::MAX.into()));
        let [a, b, _, d] = problem.matrices.map(|matrix| matrix.element);
        let input = match problem.compute_input {
            _ if problem.xf32 => Xf32,
            _ if a.bits() < 8 => a,
            input => input,
        };
        let side = ((hardware.cus / hardware.dies) as f64).sqrt().ceil() as u64;
        Self {
            hardware,
            sizes: [m, n, k],
            batch,
            is_transposed: problem.transposes.map(|it| it != Transpose::N),
            types: [a, b, d],
            input: if hardware.arch == Arch::GFX942 {
                input.without_negative_zero()
            } else {
                input
            },
            mapping: if batch > 1 { 1 } else { side.max(1) },
        }
    }

    /// `None` for a kernel that the model rules out.
    pub(super) fn latency(&self, config: &Config) -> Option<f64> {
        let launch = self.suits(config).then(|| self.launch(config))??;
        Some(self.round_latency(config, &launch) * launch.rounds as f64)
    }

    fn suits(&self, config: &Config) -> bool {
        let ([m, n, k], [tile_m, tile_n, tile_k]) = (self.sizes, config.tile);
        let [a_bits, b_bits, _] = self.types.map(|it| u64::from(it.bits()));
        let is_small_batched = m <= 256 && n <= 256 && k < 1024 && self.batch != 1;
        let has_whole_lines = [k, tile_k].iter().all(|it| it * a_bits % CACHE_LINE_BITS == 0);
        // A much larger operand that is read only once or twice should pass the cache by.
        let streams_b = m <= 2 * tile_m && !self.is_transposed[1] && n * b_bits / (m * a_bits) > 5;
        let streams_a = n <= 2 * tile_n && self.is_transposed[0] && m * a_bits / (n * b_bits) > 5;
        let has_right_hints = match config.cache_hints {
            [_, b] if has_whole_lines && streams_b => b == NON_TEMPORAL,
            [a, _] if has_whole_lines && streams_a => a == NON_TEMPORAL,
            hints => hints == [0, 0],
        };
        has_right_hints
            && self.footprint(config, [1, 1]) <= self.hardware.lds_bytes
            && !(is_small_batched && (tile_m < m || tile_n < n))
            && !(config.instruction == DOT_PRODUCT && m > 2)
    }

    /// The grid that Stream-K would launch with workspace to spare.
    fn launch(&self, config: &Config) -> Option<Launch> {
        let [rows, columns, iterations] =
            [0, 1, 2].map(|at| self.sizes[at].div_ceil(config.tile[at]));
        let tiles = (rows * columns).checked_mul(self.batch).filter(|&it| it <= MAX_TILES)?;
        let cus = self.hardware.cus;
        let workgroups = if tiles > cus {
            let fractions =
                [0.0, 1.0 / 2.0, 1.0 / 8.0, 1.0 / 5.0, 1.0 / 4.0, 1.0 / 3.0].into_iter();
            let mut grids =
                fractions.map(|it| (tiles as f64 / ((tiles / cus) as f64 + it) + 0.5) as u64);
            grids.find(|&grid| grid <= cus && tiles % grid == 0).unwrap_or(cus)
        } else if iterations >= 64 && tiles <= cus / 4 {
            tiles * (cus / tiles).min(iterations / MIN_ITERATIONS)
        } else {
            let fits = |parts: &u64| tiles * parts <= cus && iterations / parts >= MIN_ITERATIONS;
            tiles * [16, 12, 8, 6, 4, 3, 2].into_iter().find(fits).unwrap_or(1)
        };
        Some(Launch {
            grid: [rows, columns],
            active_cus: workgroups.min(cus),
            rounds: workgroups.max(tiles).div_ceil(cus),
            splits: workgroups.div_ceil(tiles),
        })
    }

    fn round_latency(&self, config: &Config, launch: &Launch) -> f64 {
        let ([m, n, k], [_, _, tile_k]) = (self.sizes, config.tile);
        let instructions: u64 =
            (0..3).map(|at| config.tile[at].div_ceil(config.instruction[at])).product();
        let compute = (instructions * self.hardware.cycles(config.instruction, self.input)) as f64;
        let memory = self.memory_latency(config, launch);
        let [padded_m, padded_n, padded_k] =
            [0, 1, 2].map(|at| self.sizes[at].next_multiple_of(config.tile[at]) as f64);
        let useful = (u128::from(m * n) * u128::from(k)) as f64;
        let padding = 1.0 / (useful / (padded_m * padded_n * padded_k));

        let workgroups = launch.grid[0] * launch.grid[1] * self.batch * launch.splits;
        let occupancy = config.occupancy.min(workgroups.div_ceil(self.hardware.cus));
        let unhidden = 0.95_f64.powf(occupancy as f64);
        let prologue = memory * padding * unhidden;
        let (store, reduction) = self.store_latencies(config, launch);
        let tail = (k % tile_k) as f64 / k as f64 * 50000.0;
        let epilogue = (store + compute * padding) * unhidden + reduction + tail;

        let iteration = compute.max(memory) * self.loop_efficiency(config) * padding
            + self.conversion_latency(config);
        let iterations = (k.div_ceil(launch.splits).div_ceil(tile_k) - 1).max(1) as f64;
        let total = iteration * iterations + 1.5 * prologue + 2.0 * epilogue + 1.0;
        (total + 500.0 * iterations) * self.weight(config)
    }

    /// The cycles to load one iteration's A and B, from the slowest level of memory.
    fn memory_latency(&self, config: &Config, launch: &Launch) -> f64 {
        let ([tile_m, tile_n, tile_k], active) = (config.tile, launch.active_cus as f64);
        let loaded = |side: usize, length: u64, is_along_k: bool| {
            let element = self.types[side];
            let (along, across) = if is_along_k { (tile_k, length) } else { (length, tile_k) };
            (in_whole_lines(along, element) * across) as f64 * bytes(element)
        };
        let each =
            loaded(0, tile_m, self.is_transposed[0]) + loaded(1, tile_n, !self.is_transposed[1]);
        let total = each * active;

        let block = self.block(launch, launch.active_cus.div_ceil(self.mapping));
        let tiles = (launch.grid[0] * launch.grid[1]) as f64;
        let least =
            self.footprint(config, block) * (active / tiles).max(1.0).min(self.batch as f64);
        let past_l2 = (1.0 - self.l2_hit_rate(config, launch)) * total;
        let past_last_level = (1.0 - reuse(config, block)) * past_l2;

        let ([l2, last_level, memory], share) = (self.hardware.bandwidths, self.share(launch));
        let from_l2 = total / (l2 * (active / self.hardware.cus as f64));
        let from_last_level = past_l2.max(least) / (last_level * share);
        from_l2.max(from_last_level).max(past_last_level.max(least) / (memory * share) + 200.0)
    }

    fn l2_hit_rate(&self, config: &Config, launch: &Launch) -> f64 {
        let Hardware { cus, dies, l2_bytes, .. } = self.hardware;
        let [rows, columns] = launch.grid;
        let per_die = (rows * columns).min(cus).div_ceil(launch.splits * self.batch).div_ceil(dies);
        let mut block = self.block(launch, per_die.div_ceil(self.mapping.min(columns)));
        while self.footprint(config, block) > l2_bytes && block != [1, 1] {
            block[usize::from(block[0] < block[1])] -= 1;
        }
        let is_held = self.footprint(config, launch.grid) <= l2_bytes * 1024.0;
        let rate = reuse(config, block).min(if is_held { reuse(config, launch.grid) } else { 0.1 });
        if rate == 0.0 { 0.5 } else { rate }
    }

    /// The tiles that neighbouring workgroups cover, if they would fill so many rows.
    fn block(&self, launch: &Launch, wanted_rows: u64) -> [u64; 2] {
        let [rows, columns] = launch.grid;
        let wraps = if wanted_rows > rows { wanted_rows / rows } else { 0 };
        [wanted_rows.min(rows), ((1 + wraps) * self.mapping).min(columns)]
    }

    /// The bytes of A and B that a block of tiles reads in one iteration.
    fn footprint(&self, config: &Config, block: [u64; 2]) -> f64 {
        let side = |at: usize| {
            (block[at] * config.tile[at] * config.tile[2]) as f64 * bytes(self.types[at])
        };
        side(0) + side(1)
    }

    /// The share of the memory's bandwidth that the active compute units can draw.
    fn share(&self, launch: &Launch) -> f64 {
        (self.hardware.share_per_cu * launch.active_cus as f64).min(1.0)
    }

    /// The cycles to write D, and to sum the parts of split tiles.
    fn store_latencies(&self, config: &Config, launch: &Launch) -> (f64, f64) {
        let ([tile_m, tile_n, _], output) = (config.tile, self.types[2]);
        let bandwidth = self.hardware.bandwidths[2] * self.share(launch);
        let tile_bytes = (in_whole_lines(tile_m, output) * tile_n) as f64 * bytes(output);
        let store = (launch.active_cus / launch.splits) as f64 * tile_bytes / bandwidth;
        if launch.splits == 1 {
            return (store, 0.0);
        }
        let moved = (launch.grid[0] * launch.grid[1] * launch.splits) as f64 * tile_bytes;
        let additions = (tile_m * tile_n) as f64 * launch.splits as f64 / 64.0;
        (store, moved / bandwidth + additions + 10000.0)
    }

    /// gfx950 multiplies `F32` inputs as `Bf16` ones. These are the cycles of converting them that
    /// the matrix instructions do not hide.
    fn conversion_latency(&self, config: &Config) -> f64 {
        let is_rounded = self.types[..2] == [F32; 2] && self.input == Bf16;
        if self.hardware.arch != Arch::GFX950 || !(self.input == Xf32 || is_rounded) {
            return 0.0;
        }
        let (tile, instruction) =
            (config.tile.map(|it| it as f64), config.instruction.map(|it| it as f64));
        let cycles = self.hardware.cycles(config.instruction, Bf16) as f64;
        let [a_reads, b_reads] = [0, 1]
            .map(|at| tile[at] / 2.0 * tile[2] * bytes(self.types[at]) / 128.0 / instruction[at]);
        let (per_step, reads) =
            (tile[0] / 2.0 / instruction[0] * (tile[1] / 2.0 / instruction[1]), a_reads + b_reads);
        let (products, conversion) = match is_rounded {
            true => (per_step * (tile[2] / instruction[2]), 0.5 * cycles * reads),
            false => {
                (3.0 * (per_step * (tile[2] / instruction[2]).floor()), 6.5 * cycles * a_reads)
            }
        };
        let spare = (products - reads - a_reads).max(0.0);
        (conversion - (0.5 * cycles * spare + 0.25 * cycles * (reads + a_reads))).max(0.0)
    }

    /// What a hand-scheduled main loop takes, as a share of a generated one.
    fn loop_efficiency(&self, config: &Config) -> f64 {
        const NN: [bool; 2] = [false, false];
        const NT: [bool; 2] = [false, true];
        const TN: [bool; 2] = [true, false];
        let speedup = match (self.input, self.is_transposed, config.tile) {
            _ if !config.has_custom_schedule || self.hardware.arch != Arch::GFX950 => 1.0,
            (Bf16, NT, [160 | 208, 256, 64] | [256, 160 | 192, 64]) => 1.2,
            (Bf16, NT, [256, 256, 64]) => 1.15,
            (Bf16, NT, [192, 256, 64])
            | (Bf16, NN, [160 | 208, 256, 64])
            | (Bf16, TN, [160, 256, 64] | [256, 96 | 192, 64]) => 1.1,
            (Bf16, NN | TN, [256, 256, 64]) | (Bf16, TN, [192, 256, 64] | [256, 224, 64]) => 1.05,
            (Xf32, NN | TN, [192, 256, 32]) => 1.23,
            (Xf32, TN, [128, 256, 32]) => 1.26,
            _ => 1.0,
        };
        1.0 / speedup
    }

    /// Origami's corrections for tiles that it otherwise misjudges.
    fn weight(&self, config: &Config) -> f64 {
        let is_plain = self.is_transposed == [false; 2];
        if config.tile == [64, 32, 32] && is_plain && self.types[..2] == [Bf16; 2] {
            return 10.0;
        }
        if self.hardware.arch != Arch::GFX950 || self.input != Xf32 {
            return 1.0;
        }
        let [m, n, k] = self.sizes.map(|size| size as f64);
        let intensity = 6.0 * m * n * k / ((m * n + n * k + m * k) * bytes(self.types[0]));
        match (config.tile, self.is_transposed) {
            ([256, 256, 32], [true, true]) => 1.0,
            ([256, 256, 32], _) if intensity >= 1000.0 => 0.4,
            ([256, 256, 32], [_, true]) => 0.6,
            ([256, 256, 32], _) => 0.8,
            ([_, _, depth], _) if depth >= 128 && k >= 16.0 * m.max(n) => 0.5,
            _ => 1.0,
        }
    }
}

/// The share of a block's reads that another of its tiles has already made.
fn reuse(config: &Config, [rows, columns]: [u64; 2]) -> f64 {
    let [tile_m, tile_n, tile_k] = config.tile;
    let first = (rows * tile_m + columns * tile_n) as f64 * tile_k as f64;
    let all = (rows * columns * (tile_m + tile_n)) as f64 * tile_k as f64;
    (all - first) / all
}

fn bytes(element: ElementType) -> f64 {
    f64::from(element.bits()) / 8.0
}

/// The least count from `elements` on that fills whole cache lines.
fn in_whole_lines(elements: u64, element: ElementType) -> u64 {
    elements.next_multiple_of(CACHE_LINE_BITS >> element.bits().trailing_zeros())
}
