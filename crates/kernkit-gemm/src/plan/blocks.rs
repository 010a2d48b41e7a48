//! How a thin kernel's launch cuts a problem into blocks, and where they lie in shared memory.

use ktile::RawTile;

use crate::{
    Config,
    command::{Command, Major, VECTOR_BYTES, View},
    lower::{Raw, STEP_BYTES, ThinShape, Walk},
};

/// The most rows, columns, matrices or k of a block.
pub(crate) const MOST_IN_BLOCK: u64 = 1 << 17;
/// The widest gap between rows, and between matrices, that is copied along with them.
const ROW_GAP: u64 = 16;
const MATRIX_GAP: u64 = 64;
/// The least work that is worth a sum: of a further workgroup, and of a further wave.
const LEAST_PART_BYTES: u64 = 4096;
const LEAST_SLICE_STEPS: u64 = 4;

/// The launch-time choices of a thin kernel. Each workgroup has one block and one part of k.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks {
    /// Rows, columns and matrices.
    pub(crate) sizes: [u64; 3],
    /// How much of k is in shared memory at once.
    pub(crate) depth: u64,
    /// The waves that share one tile's k.
    pub(crate) slices: u64,
    /// The workgroups that do.
    pub(crate) splits: u64,
    /// Of A and B.
    pub(crate) copies: [Copied; 2],
    pub(crate) workgroups: u64,
    /// What a workgroup reads at once.
    pub(crate) trip_bytes: u64,
}

/// A block of A or B in shared memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Copied {
    /// The bytes from one matrix to the next, and from one stored row to the next.
    pub(crate) pitches: [u64; 2],
    pub(crate) bytes: u64,
}

impl Blocks {
    /// `None` if not even one tile fits.
    pub(crate) fn new(command: &Command, config: &Config, shape: &ThinShape) -> Option<Self> {
        if config.is_vector() {
            return Self::of_vector(command, config, shape.operands[0]);
        }
        let (cutter, k) = (Cutter::new(command, config, shape), command.k);
        let block = cutter.block();
        let (sizes @ [rows, columns, matrices], count) = (cutter.sizes(block), cutter.count(block));
        let bytes = command.operands[0][0].element_bytes();
        // Partial sums must be few beside the operands.
        let least_bytes = (4 * 4 * rows * columns).max(LEAST_PART_BYTES);
        let splits = splits(command, config, count, k * (rows + columns) * bytes / least_bytes);
        let depth = cutter.depth(block, splits);
        let trips = k.div_ceil(depth).div_ceil(splits);
        let splits = k.div_ceil(depth).div_ceil(trips);
        if trips > 1 && config.stages == 1 {
            return None;
        }
        let spare = match shape.may_slice(config) {
            true => u64::from(config.tile_waves()) / block.iter().product::<u64>(),
            false => 1,
        };
        let steps = depth * bytes / STEP_BYTES;
        Some(Self {
            sizes,
            depth,
            slices: spare.min(steps).min(trips * steps / LEAST_SLICE_STEPS).max(1),
            splits,
            copies: cutter.copies(block, depth)?,
            workgroups: count * splits,
            trip_bytes: (rows + columns) * matrices * depth * bytes,
        })
    }

    fn of_vector(command: &Command, config: &Config, left: Raw) -> Option<Self> {
        let depth = Walk::new(config, left.element, left.major, left.alignment)?.depth().into();
        let (count, trips) = (config.tiles(command.sizes), command.k.div_ceil(depth));
        let (splits, rows) =
            (splits(command, config, count, trips).min(trips), config.tile[0].into());
        (command.sizes[1] <= config.tile[1].into()).then_some(Self {
            sizes: [rows, command.sizes[1], 1],
            depth,
            slices: 1,
            splits,
            copies: Default::default(),
            workgroups: count * splits,
            trip_bytes: rows * depth * u64::from(left.element.bytes()),
        })
    }
}

/// The parts of k for so many blocks: enough for each multiprocessor to have as many workgroups as
/// the others, and more than one only up to the `worthwhile` count.
fn splits(command: &Command, config: &Config, blocks: u64, worthwhile: u64) -> u64 {
    let multiprocessors = u64::from(command.hardware.multiprocessors);
    let each =
        (worthwhile.saturating_mul(blocks) / multiprocessors).clamp(1, config.occupancy.into());
    if config.stream { (each * multiprocessors / blocks).max(1) } else { 1 }
}

/// Measures blocks in tiles.
struct Cutter<'a> {
    command: &'a Command,
    config: &'a Config,
    sides: [Side; 2],
    /// A tile's rows, columns and matrices, and the problem's tiles along each.
    tile: [u64; 3],
    counts: [u64; 3],
    stage_bytes: u64,
}

impl<'a> Cutter<'a> {
    fn new(command: &'a Command, config: &'a Config, shape: &ThinShape) -> Self {
        let tile = [config.tile[0].into(), config.tile[1].into(), 1];
        Self {
            command,
            config,
            sides: [0, 1].map(|side| Side::new(&command.operands[side][0], shape.operands[side])),
            tile,
            counts: [0, 1, 2].map(|axis| command.sizes[axis].div_ceil(tile[axis])),
            stage_bytes: (shape.buffer_bytes / config.stages).into(),
        }
    }

    fn sizes(&self, block: [u64; 3]) -> [u64; 3] {
        [0, 1, 2].map(|axis| (block[axis] * self.tile[axis]).min(self.command.sizes[axis]))
    }

    fn count(&self, block: [u64; 3]) -> u64 {
        (0..3).map(|axis| self.counts[axis].div_ceil(block[axis])).product()
    }

    /// If so much of k fits.
    fn copies(&self, block: [u64; 3], depth: u64) -> Option<[Copied; 2]> {
        let ([rows, columns, matrices], [left, right]) = (self.sizes(block), &self.sides);
        if rows.max(columns).max(matrices).max(depth) > MOST_IN_BLOCK {
            return None;
        }
        let both = [left.copied(rows, depth, matrices)?, right.copied(columns, depth, matrices)?];
        (both[0].bytes + both[1].bytes <= self.stage_bytes).then_some(both)
    }

    /// It grows until all blocks run at once, or no more fits. The shorter side grows first, so that
    /// the longer one is read fewer times.
    fn block(&self) -> [u64; 3] {
        let (Self { config, counts, .. }, mut block) = (self, [1; 3]);
        let (waves, multiprocessors) =
            (config.tile_waves().into(), self.command.hardware.multiprocessors);
        let resident = u64::from(multiprocessors * config.occupancy);
        let fits = |block: [u64; 3]| match config.stream || config.stages > 1 {
            true => block.iter().product::<u64>() <= waves && block[2] == 1,
            false => self.copies(block, self.command.k).is_some(),
        };
        loop {
            let open = (0..2).filter(|&axis| block[axis] < counts[axis]);
            let axis = open.min_by_key(|&axis| block[axis] * self.tile[axis]).unwrap_or(2);
            let (tiles, count) = (block.iter().product::<u64>(), self.count(block));
            let mut larger = block;
            larger[axis] = (2 * block[axis]).min(counts[axis]);
            if tiles >= waves && !config.stream {
                // No more whole rounds than it takes.
                let others = count / counts[axis].div_ceil(block[axis]);
                let needed = counts[axis].div_ceil((resident / others).max(1));
                let rounds = (needed * tiles / block[axis]).div_ceil(waves);
                larger[axis] = larger[axis].min(rounds * waves * block[axis] / tiles);
            }
            // Idle waves still help to copy, so they get tiles only if that leaves workgroups enough.
            let is_wanted = config.stream
                || count > resident
                || tiles < waves
                    && self.count(larger) >= resident.min(3 * u64::from(multiprocessors));
            if larger[axis] <= block[axis] || !is_wanted || !fits(larger) {
                break;
            }
            block = larger;
        }
        let even = [0, 1, 2].map(|axis| counts[axis].div_ceil(counts[axis].div_ceil(block[axis])));
        if fits(even) { even } else { block }
    }

    /// The k of a trip, such that each of so many parts has as few trips as can be, and even ones.
    fn depth(&self, block: [u64; 3], splits: u64) -> u64 {
        let (k, bytes) = (self.command.k, self.command.operands[0][0].element_bytes());
        let (step, share) = (STEP_BYTES / bytes, k.div_ceil(splits));
        let fits = |depth| self.copies(block, depth).is_some();
        let whole = share.next_multiple_of(step).min(k);
        if fits(whole) {
            return whole;
        }
        let (mut fitting, mut beyond) = (1, share.min(MOST_IN_BLOCK).div_ceil(step));
        while beyond > fitting + 1 {
            let middle = fitting.midpoint(beyond);
            *if fits(middle * step) { &mut fitting } else { &mut beyond } = middle;
        }
        // Runs along k are best whole cache lines.
        let has_runs = self.sides.iter().any(|side| side.raw.major == Major::K);
        let unit = if has_runs && fitting >= 4 { 4 * step } else { step };
        let most = fitting * step / unit * unit;
        let even = share.div_ceil(share.div_ceil(most)).next_multiple_of(unit);
        if fits(even) { even } else { fitting * step }
    }
}

/// A or B.
#[derive(Clone, Copy)]
struct Side {
    raw: Raw,
    /// Between stored rows, and between matrices.
    stride: u64,
    matrix_stride: u64,
    /// Whether waves can read its rows well at their own stride.
    spreads_over_banks: bool,
}

impl Side {
    fn new(view: &View, raw: Raw) -> Self {
        let stride = view.strides[1 - raw.major as usize];
        // A narrow operand takes few of the loads, and padding its rows costs more than they do.
        let spreads_over_banks = raw.bank_conflicts(stride) <= if raw.held <= 16 { 4 } else { 2 };
        Self { raw, stride, matrix_stride: view.strides[2], spreads_over_banks }
    }

    /// Of so many rows or columns, k and matrices; `None` if one copy cannot take those matrices.
    fn copied(&self, outer: u64, depth: u64, matrices: u64) -> Option<Copied> {
        let (Self { raw, stride, .. }, bytes) = (*self, self.raw.element.bytes());
        let [rows, columns] = if raw.major == Major::K { [outer, depth] } else { [depth, outer] };
        let length = columns * u64::from(bytes);
        let is_one_run = stride <= length + ROW_GAP && self.spreads_over_banks;
        let pitch = if is_one_run { stride } else { self.padded(length) };
        let span = (rows - 1) * pitch + length;
        let between = match self.matrix_stride {
            own if own == 0 || matrices == 1 => 0,
            own if is_one_run && own <= span + MATRIX_GAP => own,
            own if !is_one_run && own == rows * stride => rows * pitch,
            _ => return None,
        };
        let bytes = RawTile::bytes((matrices - 1) * between + span, raw.held * bytes);
        Some(Copied { pitches: [between, pitch], bytes })
    }

    /// The pitch of rows that are copied one by one: no vector has bytes of two.
    fn padded(&self, length: u64) -> u64 {
        let is_aligned = u64::from(self.raw.alignment) == VECTOR_BYTES;
        let least = length + if is_aligned { 0 } else { VECTOR_BYTES - 1 };
        let pitch = least + self.stride.wrapping_sub(least) % VECTOR_BYTES;
        std::cmp::min_by_key(pitch, pitch + VECTOR_BYTES, |&it| self.raw.bank_conflicts(it))
    }
}
