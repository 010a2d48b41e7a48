//! All that decides the code of a thin kernel, and what it needs.

use ktile::{DataType, Footprint, Lifetime, RawTile, StoreMethod, Workgroup};

use crate::{
    Config, Store,
    command::{Command, Major, VECTOR_BYTES, View},
    lower::GemmSpec,
};

/// The bytes along k of one matrix instruction.
pub(crate) const STEP_BYTES: u64 = 32;
/// The most bytes of a dense result that a wave stages at once.
const DENSE_BYTES: u32 = 2048;
const BANK_BYTES: u64 = 128;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ThinSpec {
    /// For its target and its epilogue.
    pub(crate) gemm: GemmSpec,
    pub(crate) shape: ThinShape,
}

/// How a thin kernel reads and stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ThinShape {
    pub(crate) operands: [Raw; 2],
    /// k fills at most half an instruction.
    pub(super) is_shallow: bool,
    /// The rows of the results that are stored as one run, if they can be.
    dense_rows: Option<u32>,
    /// The bytes of a row of a wave's tile, in the widest result.
    row_bytes: u32,
    /// The shared memory for A and B.
    pub(crate) buffer_bytes: u32,
}

/// An A or B that is read as it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Raw {
    pub(crate) element: DataType,
    pub(crate) major: Major,
    /// What its rows start at multiples of, where that allows wider loads.
    pub(crate) alignment: u32,
    /// How many of a tile's rows or columns may exist.
    pub(crate) held: u32,
}

impl ThinShape {
    /// `None` if an operand has no contiguous axis.
    pub(crate) fn new(command: &Command, config: &Config) -> Option<Self> {
        let raw = |side: usize| Raw::new(command.operands[side].first()?, side, config.tile[side]);
        let (operands, [rows, columns]) = ([raw(0)?, raw(1)?], config.tile);
        if config.is_vector() {
            return Self::of_vector(command, operands);
        }
        let element_bytes = command.matrices().map(View::element_bytes).max().unwrap_or(1);
        let row_bytes = columns * element_bytes as u32;
        let is_dense = |view: &View| {
            let pitch = command.sizes[1] * view.element_bytes();
            (view.sizes[0] == 1 || view.strides[0] == pitch) && bank_conflicts(pitch, 8, 16) <= 4
        };
        let is_dense = config.store == Store::Shifted
            && command.sizes[1] <= columns.into()
            && command.matrices().all(is_dense);
        let mut shape = Self {
            operands,
            is_shallow: 2 * command.k * u64::from(operands[0].element.bytes()) <= STEP_BYTES,
            dense_rows: is_dense.then(|| (1 << (DENSE_BYTES / row_bytes).ilog2()).clamp(8, rows)),
            row_bytes,
            buffer_bytes: 0,
        };
        let (target, workgroup) = (&command.hardware.target, workgroup(config));
        let (method, row_bytes) = shape.staging(config);
        let staging =
            Footprint::new(target, workgroup).staging(method, row_bytes, Lifetime::Kernel);
        let left = workgroup.shared_capacity(target).checked_sub(staging.bytes())?;
        shape.buffer_bytes = left / RawTile::UNIT * RawTile::UNIT;
        Some(shape)
    }

    /// Its loads of A are whole vectors or single words, and along k those of B are as wide.
    fn of_vector(command: &Command, [left, right]: [Raw; 2]) -> Option<Self> {
        let has_vectors = |side: usize| {
            let (view, axis) = (&command.operands[side][0], left.major as usize);
            view.is_aligned(axis, VECTOR_BYTES)
                && (view.sizes[axis] * view.element_bytes()).is_multiple_of(VECTOR_BYTES)
        };
        let alignment = match has_vectors(0) && (left.major == Major::Mn || has_vectors(1)) {
            true => VECTOR_BYTES as u32,
            false => Some(left.element.bytes()).filter(|&bytes| bytes == 4)?,
        };
        let operands = [left, right].map(|it| Raw { alignment, held: 0, major: left.major, ..it });
        Some(Self { operands, is_shallow: false, dense_rows: None, row_bytes: 0, buffer_bytes: 0 })
    }

    /// How results are stored, and the bytes of a row.
    pub(super) fn staging(&self, config: &Config) -> (StoreMethod, u32) {
        let method = match (self.dense_rows, config.store) {
            (Some(rows), _) => StoreMethod::Dense(rows),
            (None, Store::Shifted) => StoreMethod::Shifted,
            (None, _) => StoreMethod::Direct,
        };
        (method, self.row_bytes)
    }

    /// Whether the waves can add up their sums through the buffer.
    pub(crate) fn may_slice(&self, config: &Config) -> bool {
        config.tile_waves() * config.tile[0] * config.tile[1] * 4 <= self.buffer_bytes
    }
}

pub(in crate::lower) fn workgroup(config: &Config) -> Workgroup {
    Workgroup { occupancy: config.occupancy, ..Workgroup::new(config.tile_waves()) }
}

impl Raw {
    fn new(view: &View, side: usize, tile: u32) -> Option<Self> {
        let (element, bytes, major) = (view.element, view.element_bytes(), view.contiguous_axis()?);
        let widths: &[u64] = match major {
            Major::K => &[VECTOR_BYTES, 4],
            Major::Mn if bytes == 2 => &[VECTOR_BYTES],
            Major::Mn => &[],
        };
        let alignment = widths.iter().find(|&&width| view.is_aligned(major as usize, width));
        // Multiply-adds are not wasted on columns that do not exist.
        let least = if side == 1 && element == DataType::F32 { 1 } else { 8 };
        let held = match view.sizes[0] {
            size @ ..=8 => (size as u32).next_power_of_two().max(least),
            _ => tile,
        };
        Some(Self { element, major, alignment: *alignment.unwrap_or(&bytes) as u32, held })
    }

    /// How many turns a wave's load of a fragment takes, if the stored rows have this pitch.
    pub(crate) fn bank_conflicts(&self, pitch: u64) -> u64 {
        let bytes = u64::from(self.element.bytes());
        match self.major == Major::K || u64::from(self.alignment) == VECTOR_BYTES {
            true => bank_conflicts(pitch, 8, 16),
            false => bank_conflicts(pitch * (4 / bytes), 4, 8 * bytes),
        }
    }
}

/// About how many of `count` runs of `width` bytes, `pitch` apart, meet in one bank.
fn bank_conflicts(pitch: u64, count: u64, width: u64) -> u64 {
    let at_distance = |apart: u64| {
        let turn = apart * pitch % BANK_BYTES;
        let gap = turn.min(BANK_BYTES - turn);
        match apart * pitch + width > BANK_BYTES && gap < width {
            true => count.div_ceil(apart).min(width.div_ceil(gap.max(1))),
            false => 1,
        }
    };
    (1..count).map(at_distance).max().unwrap_or(1)
}
