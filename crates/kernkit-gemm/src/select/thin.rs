//! When a thin kernel is chosen, and in which configuration.
//!
//! The thresholds are where the faster kernel changes in the timings that the example `thin` prints.

use kgraph::Feature;

use super::{Candidate, Estimate, needs};
use crate::{
    Config, DataType, Selector, Store,
    command::{Command, Major, View},
    lower::{K_BLOCK_BYTES, STEP_BYTES, ThinShape, has_mfma},
    plan::Blocks,
};

/// The most k, strides and workgroups that the kernels' 32-bit indices count.
const MOST_INDICES: u64 = 1 << 29;
/// The most elements of a result whose k is split.
const MOST_SPLIT_ELEMENTS: u64 = 1 << 22;

/// A k up to this fits shared memory whole, and from that on is too long for a cluster's split-K.
const SHORT_K: u64 = 256;
const LONG_K: u64 = 16384;
/// From so many elements of the result on, the general kernel takes a long k faster, in parts.
const FILLED_AREA: u64 = 2048;
/// The multiply-adds for each element of A, B and D up to which memory is the bound: with the
/// tensor cores, and without.
const MOST_REUSE: [u64; 2] = [64, 8];

/// The waves of a workgroup, and how many workgroups share a multiprocessor.
type Workgroup = [u32; 2];

/// A wave's tiles.
const TILES: [[u32; 2]; 18] = [
    [16, 8],
    [16, 16],
    [16, 32],
    [16, 48],
    [16, 64],
    [16, 96],
    [16, 128],
    [32, 8],
    [32, 16],
    [32, 32],
    [32, 48],
    [32, 64],
    [32, 80],
    [32, 96],
    [32, 112],
    [32, 128],
    [64, 8],
    [64, 16],
];
/// The vector kernel's.
const VECTOR_WORKGROUPS: [Workgroup; 4] = [[8, 2], [8, 4], [16, 1], [32, 1]];

impl Config {
    fn thin(tile: [u32; 2], [waves, occupancy]: Workgroup, stages: u32, stream: bool) -> Self {
        Self { thin: true, tile, waves: [waves, 1], stages, occupancy, stream, ..Self::PLAIN }
    }
}

/// Those that leave a tile enough registers: with the most waves in flight, with fewer that each have
/// more shared memory, and for a long k.
fn workgroups([rows, columns]: [u32; 2]) -> [Workgroup; 3] {
    match rows * columns {
        ..=512 => [[4, 8], [4, 4], [8, 2]],
        513..=1024 => [[4, 5], [8, 2], [8, 2]],
        1025..=2048 => [[4, 4], [8, 2], [16, 1]],
        2049..=3584 => [[4, 3], [4, 2], [8, 1]],
        _ => [[4, 2], [8, 1], [8, 1]],
    }
}

/// Every configuration, but for its `swap`.
fn catalog() -> impl Iterator<Item = Config> {
    let blocks = TILES.into_iter().flat_map(|tile| {
        let [many, roomy, long] = workgroups(tile);
        let whole = [(many, 1), (roomy, 1), (many, 2)]
            .map(|(it, stages)| Config::thin(tile, it, stages, false));
        let shifted = whole.map(|config| Config { store: Store::Shifted, ..config });
        whole.into_iter().chain(shifted).chain([Config::thin(tile, long, 3, true)])
    });
    let tiles = [1, 2, 4, 32, 64, 128].into_iter().flat_map(|rows| [1, 2, 4].map(|it| [rows, it]));
    let vectors = tiles.flat_map(|tile| {
        VECTOR_WORKGROUPS
            .into_iter()
            .flat_map(move |it| [false, true].map(|stream| Config::thin(tile, it, 1, stream)))
    });
    blocks.chain(vectors)
}

pub(super) fn is_well_formed(config: &Config) -> bool {
    let Config { tile, waves: [waves, _], occupancy, stages, stream, store, swap, .. } = *config;
    let suits = match config.is_vector() {
        true => {
            tile.iter().all(|size| size.is_power_of_two() && *size <= 128)
                && VECTOR_WORKGROUPS.contains(&[waves, occupancy])
                && stages == 1
        }
        false => {
            TILES.contains(&tile)
                && workgroups(tile).contains(&[waves, occupancy])
                && (1..=3).contains(&stages)
        }
    };
    suits
        && (store == Store::Direct || store == Store::Shifted && !stream && !config.is_vector())
        && *config
            == Config { swap, store, ..Config::thin(tile, [waves, occupancy], stages, stream) }
}

/// Whether a thin kernel can compute a command at all. Its sums are not in the general kernels'
/// order, and the sizes decide between them, so `batch_invariant` rules it out.
pub(super) fn takes(command: &Command) -> bool {
    // They are written for `ldmatrix`.
    if has_mfma(&command.hardware.target) {
        return false;
    }
    let is_readable = |view: &View| {
        !view.element.is_integer()
            && view.contiguous_axis().is_some()
            && view.strides[0].max(view.strides[1]) <= MOST_INDICES
    };
    command.may_split_k
        && command.products.len() == 1
        && command.concatenation.is_none()
        && command.copies.is_empty()
        && command.k <= MOST_INDICES
        && command.is_plain()
        && command.operands.iter().flatten().all(is_readable)
}

/// Whether there are enough registers, shared memory and indices.
pub(super) fn fits(command: &Command, config: &Config) -> bool {
    let (waves, [rows, columns]) = (config.tile_waves() * config.occupancy, config.tile);
    let has_registers = match config.is_vector() {
        true => waves <= 16 || columns == 1 && element_bytes(command) > 1,
        // Each lane sums all the columns of an `f32` tile.
        false => !is_fma(command) || rows * columns * waves <= 4096,
    };
    let reduces = command.matrices().count() < command.outputs.len();
    let elements = command.sizes.into_iter().fold(1, u64::saturating_mul);
    has_registers
        && !(reduces && (config.stream || config.is_vector()))
        && (!config.stream || elements <= MOST_SPLIT_ELEMENTS)
        && config.tiles(command.sizes) <= MOST_INDICES
        && ThinShape::new(command, config)
            .is_some_and(|it| Blocks::new(command, config, &it).is_some())
}

fn element_bytes(command: &Command) -> u64 {
    command.operands[0][0].element_bytes()
}

fn bytes<'v>(views: impl Iterator<Item = &'v View>) -> f64 {
    views.map(|view| view.dense_bytes() as f64).sum()
}

fn is_fma(command: &Command) -> bool {
    command.operands[0][0].element == DataType::F32
}

/// Plain multiply-adds want the shorter side as their columns.
fn swaps(command: &Command, config: &Config) -> bool {
    let [rows, columns, _] = command.sizes;
    rows < columns && (config.is_vector() || is_fma(command) && rows <= 8)
}

/// Each legal configuration whose tile is not mostly empty.
pub(super) fn candidates(command: &Command) -> Vec<Candidate> {
    let [rows, columns, _] = command.sizes;
    if !takes(command) || rows.min(columns).min(command.k) > SHORT_K {
        return Vec::new();
    }
    let commands = [false, true].map(|swap| command.in_place(swap));
    let mut configs: Vec<_> =
        catalog().map(|it| Config { swap: swaps(command, &it), ..it }).collect();
    configs.sort_unstable();
    configs.dedup();
    let candidate = |config: Config| {
        let (command, least) = (
            &commands[usize::from(config.swap)],
            if config.is_vector() { [1, 1] } else { [16, 8] },
        );
        let is_filled = |axis: usize| {
            config.tile[axis] == least[axis]
                || u64::from(config.tile[axis]) < 2 * command.sizes[axis]
        };
        (is_filled(0) && is_filled(1) && needs::all_hold(config, command))
            .then(|| Candidate { config, estimate: estimate(command, &config) })
    };
    configs.into_iter().filter_map(candidate).collect()
}

/// Only for `explain` and `tune`. It counts instructions as the machine code has them: a
/// multiprocessor issues about 3,500 of these in a microsecond.
fn estimate(command: &Command, config: &Config) -> Estimate {
    let (hardware, [rows, columns]) = (&command.hardware, config.tile.map(f64::from));
    let steps = (command.k * element_bytes(command)).div_ceil(STEP_BYTES) as f64;
    let each_step = match config.is_vector() {
        true => rows * (1.0 + columns) / 2.0,
        false => rows + columns + rows * columns / if is_fma(command) { 4.0 } else { 64.0 },
    };
    let tiles = config.tiles(command.sizes) as f64;
    let stores = rows * columns / if config.store == Store::Direct { 4.0 } else { 8.0 };
    // A tile's waves are on one multiprocessor unless its k is split.
    let busy =
        f64::from(hardware.multiprocessors).min(if config.stream { f64::MAX } else { tiles });
    let multiply_us = tiles * (200.0 + steps * each_step + stores) / busy / 3500.0;
    let views = command.operands.iter().flatten().chain(command.matrices());
    let memory_us = bytes(views) * 1e6 / hardware.bandwidth as f64;
    let finish_us = if config.stream { 1.8 } else { 0.0 };
    Estimate {
        total_us: 1.5 + multiply_us.hypot(memory_us) + finish_us,
        multiply_us,
        memory_us,
        finish_us,
    }
}

impl Selector {
    /// A thin kernel's configuration and its command, where that beats the general kernels.
    pub(super) fn thin(&self, command: &Command) -> Option<(Command, Config)> {
        if !takes(command) {
            return None;
        }
        let sizes = Sizes::new(command);
        let suited = |config: Config| {
            let swap = swaps(command, &config);
            let command = command.in_place(swap);
            let stores =
                [Store::Shifted, Store::Direct].map(|store| Config { swap, store, ..config });
            let config = stores.into_iter().find(|&it| needs::all_hold(it, &command))?;
            Some((command, config))
        };
        let blocks = || sizes.blocks_pay().then(|| sizes.blocks()).into_iter().flatten();
        sizes.vector().into_iter().flatten().find_map(suited).or_else(|| blocks().find_map(suited))
    }
}

/// What the choice depends on.
struct Sizes<'c> {
    command: &'c Command,
    multiprocessors: u64,
    /// The fewer and the more of the rows and columns, and the operand that has the more.
    narrow: u64,
    wide: u64,
    matrix: &'c View,
    /// Whether the general kernels would first copy that operand, and much of A and B.
    copies_matrix: bool,
    needs_copy: bool,
}

impl<'c> Sizes<'c> {
    fn new(command: &'c Command) -> Self {
        let ([rows, columns, _], hardware) = (command.sizes, &command.hardware);
        let operands = || command.operands.iter().flatten();
        let [left, right] = [0, 1].map(|side| &command.operands[side][0]);
        let matrix = if rows < columns { right } else { left };
        // They take either as their A.
        let copied = |views: [&View; 2]| {
            let sides = views.into_iter().enumerate();
            bytes(sides.filter(|&(side, view)| command.major(side, view).is_none()).map(|it| it.1))
        };
        let copied = copied([left, right]).min(copied([right, left]));
        let all = bytes(operands().chain(command.matrices()));
        // A copy costs a launch, which is nothing beside some tens of microseconds.
        let is_negligible = all > (16.0 * copied).max(hardware.bandwidth as f64 * 25e-6);
        Self {
            command,
            multiprocessors: hardware.multiprocessors.into(),
            narrow: rows.min(columns),
            wide: rows.max(columns),
            matrix,
            copies_matrix: command.major(0, matrix).is_none(),
            needs_copy: copied > 0.0 && !is_negligible,
        }
    }

    /// Whether a few tiles have so long a k that all multiprocessors must share them.
    fn is_long(&self) -> bool {
        let (k, matrices) = (self.command.k, self.command.sizes[2]);
        // The general kernels split k too, at a cost that grows with it.
        let area = self.narrow * self.wide;
        let fills_a_tile = area >= FILLED_AREA
            && self.command.hardware.target.has(Feature::AsyncMatrix)
            && !is_fma(self.command)
            && self.command.parts(&Config::PLAIN).is_some();
        let beats_split = || self.needs_copy || !fills_a_tile && k >= (4 * LONG_K).max(8 * area);
        self.wide <= 128 && k >= LONG_K && beats_split() && 8 * matrices <= self.multiprocessors
    }

    /// The vector kernel, where the general ones would copy the matrix, multiply mostly zeros
    /// without tensor cores, or leave multiprocessors idle.
    fn vector(&self) -> Option<[Config; 2]> {
        let (command, bytes) = (self.command, element_bytes(self.command));
        let pays = is_fma(command) || self.copies_matrix || self.is_long();
        if self.narrow > 4 || command.k <= SHORT_K || !pays {
            return None;
        }
        let columns = self.narrow.next_power_of_two() as u32;
        let has_few_sums = columns == 1 && bytes > 1;
        let usual = [8, if has_few_sums { 4 } else { 2 }];
        let blocks = |rows: u64| self.wide.div_ceil(rows) * command.sizes[2];
        let (rows, workgroup, least) = match self.matrix.contiguous_axis()? {
            Major::K => (self.wide.next_power_of_two().min(4), usual, self.multiprocessors / 2),
            // A workgroup reads a cache line of each row. A lone one needs more waves.
            Major::Mn => {
                let rows = (128 / bytes).min(64);
                let is_alone =
                    (self.multiprocessors / 2..=self.multiprocessors).contains(&blocks(rows));
                let lone = [if has_few_sums { 32 } else { 16 }, 1];
                let least = self.multiprocessors * if is_alone { 0 } else { 3 };
                (rows <= self.wide).then_some((rows, if is_alone { lone } else { usual }, least))?
            }
        };
        let stream = blocks(rows) < least && command.k >= 4 * SHORT_K;
        // Parts of k make workgroups enough for longer runs, if whole vectors can be loaded.
        let widest = if stream && rows > 4 && self.wide >= 128 { 128 } else { rows };
        Some([widest, rows].map(|rows| Config::thin([rows as u32, columns], workgroup, 1, stream)))
    }

    fn blocks_pay(&self) -> bool {
        let Self { command, narrow, wide, needs_copy, .. } = *self;
        let (k, area) = (command.k, narrow * wide);
        let most_reuse = MOST_REUSE[usize::from(is_fma(command))];
        if area.saturating_mul(k) > most_reuse.saturating_mul(area + (narrow + wide) * k) {
            return false;
        }
        if k > SHORT_K {
            // The general kernel interleaves those rows instead.
            let interleaves = element_bytes(command) == 2
                && self.matrix.is_contiguous(1)
                && command.sizes[2] == 1
                && command.hardware.target.has(Feature::TensorCopy);
            let is_copied = self.copies_matrix && !interleaves;
            let is_few_rows = narrow <= 16 && is_copied && !is_fma(command);
            return self.is_long() || needs_copy && wide <= SHORT_K || is_few_rows;
        }
        // The general kernels fill a k-block and a tile with zeros, which TMA is slow to do.
        let k_bytes = k * element_bytes(command);
        let eighths = if area < 4096 || wide >= LONG_K { 6 } else { 3 };
        let is_mostly_zeros = k_bytes < u64::from(K_BLOCK_BYTES) * eighths / 8;
        narrow <= SHORT_K && (needs_copy || is_mostly_zeros || is_fma(command))
    }

    /// The kernel that copies blocks: the best configuration, and then ones that need less memory.
    fn blocks(&self) -> impl Iterator<Item = Config> {
        let Self { command, multiprocessors, .. } = *self;
        let (mut sizes, [rows, columns, _], k) = (command.sizes, command.sizes, command.k);
        let cover = |size: u64, least, most| size.next_power_of_two().clamp(least, most) as u32;
        let mut tile = [cover(rows, 16, 32), cover(columns, 8, 64)];
        match tile {
            _ if is_fma(command) => {
                sizes = if rows < columns && rows <= 8 { [columns, rows, sizes[2]] } else { sizes };
                tile = [cover(sizes[0], 16, 32), 8];
            }
            // A block of fewer columns has longer runs along k.
            [16, 64] if k > SHORT_K && columns > SHORT_K => tile[1] = 16,
            // Whole rows are stored as one run. With more k, a taller tile gathers B less often.
            [32, 64] if (65..=128).contains(&columns) && (17..=112).contains(&k) => {
                tile[1] = columns.next_multiple_of(16) as u32;
            }
            [32, 64] if (65..=96).contains(&columns) && k <= 64 => tile = [16, 96],
            [32, 64] if columns > 64 && k <= 64 => tile = [16, 128],
            [_, 64] if columns.next_multiple_of(48) < columns.next_multiple_of(64) => tile[1] = 48,
            // A tile must be worth its overhead.
            [32, 8 | 16] if rows > 32 && k <= 32 => tile[0] = 64,
            _ => {}
        }
        let [many, roomy, long] = workgroups(tile);
        let tiles = Config::thin(tile, many, 1, false).tiles(sizes);
        let stream = k > 4 * SHORT_K
            && tiles < 8 * multiprocessors
            && (k >= LONG_K || tiles < multiprocessors || self.wide > SHORT_K);
        let is_large = u64::from(tile[0] + tile[1]) * k * element_bytes(command) > 20 << 10;
        let is_few = tile[0] * tile[1] <= 512 && tiles <= 16 * multiprocessors;
        let usual = if is_large || is_few || is_fma(command) { roomy } else { many };
        let split = stream.then(|| Config::thin(tile, long, 3, true));
        let whole = (k <= 4 * SHORT_K).then(|| Config::thin(tile, usual, 1, false));
        let pipelined = Config::thin(tile, if is_fma(command) { roomy } else { many }, 2, false);
        split.into_iter().chain(whole).chain([pipelined])
    }
}
