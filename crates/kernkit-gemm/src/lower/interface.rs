//! What a kernel's parameters and global buffers stand for.

use std::{cell::RefCell, fmt};

use kgraph::{Place, Type, Value, signature::Usage};
use ktile::Kernel;

use super::GemmSpec;
use crate::{MAX_SIZE, MAX_TENSOR_BYTES, command::VECTOR_BYTES, plan::MOST_IN_BLOCK};

/// The most tiles that a launch may deal by steps.
pub(crate) const MOST_STREAMED_TILES: u32 = 1 << 16;

/// A global buffer. It starts at the multiple of 16 bytes at or before its first element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// By side, then by position.
    Operand(usize, usize),
    /// Of that operand's [`Encoding`](crate::command::Encoding).
    Scales(usize, usize),
    Zeros(usize, usize),
    GroupIndex(usize, usize),
    /// Where each expert's rows end.
    Ends,
    /// The table of a grouped product's tiles.
    Tiles,
    EpilogueOperand(usize),
    /// A result, or the partial results of a reduction.
    Output(usize),
    /// What a pack, norm or reduction kernel reads, with axes (row, element, batch).
    Unpacked(usize),
    Packed(usize),
    Partials,
    Counters,
}

/// A scalar parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Argument {
    /// Along an axis.
    Size(Slot, usize),
    /// Along an axis, in bytes.
    Stride(Slot, usize),
    /// The bytes before the first element.
    Misalignment(Slot),
    /// The rows, columns or matrices that the tiles cover.
    Extent(usize),
    K,
    /// Along a concatenation's axis.
    PieceStart(u32),
    PieceLength(u32),
    /// One of the expression's numbers.
    Parameter(usize),
    /// The partial results of each element of a reduction.
    Count,
    Workers,
    RasterGroup,
    /// Of the product that takes one of a routing kernel's tables.
    TableColumns(usize),
    TableRasterGroup(usize),
    StreamedTiles,
    PrefetchSteps,
    /// By side: 1 if no two clusters load the same elements.
    ReadOnce(usize),
    /// 1 if the next launch may start before this one has ended.
    ReleasesEarly,
    /// Of an interleaved result.
    AllRows,
    /// The rows, columns or matrices of a thin kernel's block, and the k that it has at once.
    Block(usize),
    BlockK,
    /// The waves that share one tile's k, and the workgroups that do.
    Slices,
    Splits,
    /// In shared memory: by side, between matrices and between stored rows; and where B starts.
    Pitch(usize, usize),
    RightStart,
}

/// The meaning of a graph's parameters and global buffers, in their order.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) arguments: Vec<Argument>,
    pub(crate) slots: Vec<Slot>,
}

/// Declares each parameter and buffer when it is first used.
pub(super) struct Declarations<'k> {
    pub(super) k: &'k Kernel,
    arguments: RefCell<Vec<(Argument, Value<'k>)>>,
    slots: RefCell<Vec<(Slot, Place<'k>)>>,
}

impl<'k> Declarations<'k> {
    pub(super) fn new(k: &'k Kernel) -> Self {
        Self { k, arguments: RefCell::default(), slots: RefCell::default() }
    }

    pub(super) fn interface(&self) -> Interface {
        Interface {
            arguments: self.arguments.borrow().iter().map(|&(argument, _)| argument).collect(),
            slots: self.slots.borrow().iter().map(|&(slot, _)| slot).collect(),
        }
    }

    pub(super) fn argument(&self, argument: Argument) -> Value<'k> {
        once(&self.arguments, argument, || {
            let (ty, range) = match argument {
                Argument::Stride(..) => (Type::I64, 0..=MAX_TENSOR_BYTES as i64),
                Argument::Misalignment(_) => (Type::I32, 0..=VECTOR_BYTES as i64 - 1),
                Argument::StreamedTiles => (Type::I32, 0..=MOST_STREAMED_TILES.into()),
                Argument::ReadOnce(_) | Argument::ReleasesEarly => (Type::I32, 0..=1),
                Argument::PrefetchSteps => (Type::I32, 0..=1 << 16),
                Argument::Block(_) | Argument::BlockK | Argument::Slices => {
                    (Type::I32, 1..=MOST_IN_BLOCK as i64)
                }
                Argument::Pitch(..) | Argument::RightStart => (Type::I32, 0..=1 << 19),
                Argument::Parameter(_) => (Type::F32, 0..=0),
                Argument::Count => (Type::I32, 0..=MAX_SIZE as i64),
                Argument::Size(..)
                | Argument::Extent(_)
                | Argument::PieceStart(_)
                | Argument::PieceLength(_)
                | Argument::AllRows
                | Argument::K
                | Argument::Splits
                | Argument::Workers
                | Argument::TableColumns(_)
                | Argument::TableRasterGroup(_)
                | Argument::RasterGroup => (Type::I32, 1..=MAX_SIZE as i64),
            };
            self.k.param(&argument.to_string(), ty, range)
        })
    }

    pub(super) fn size(&self, slot: Slot, axis: usize) -> Value<'k> {
        self.argument(Argument::Size(slot, axis))
    }

    pub(super) fn extent(&self, axis: usize) -> Value<'k> {
        self.argument(Argument::Extent(axis))
    }

    pub(super) fn is_read_once(&self, side: usize) -> Value<'k> {
        self.argument(Argument::ReadOnce(side)).equals(1)
    }

    /// How many matrices a tensor has, or can stand for with a stride of 0.
    pub(super) fn matrices(&self, spec: &GemmSpec, slot: Slot) -> Value<'k> {
        if spec.grouped_axis.is_some() { self.size(slot, 2) } else { self.extent(2) }
    }

    /// The piece that has an index along a concatenation of so many.
    pub(super) fn piece_of(&self, index: Value<'k>, pieces: u32) -> Value<'k> {
        let later = |piece, next| self.piece_start(next).le(index).select(next, piece);
        (1..pieces).fold(self.k.value(0), later)
    }

    pub(super) fn piece_start(&self, piece: u32) -> Value<'k> {
        if piece == 0 { self.k.value(0) } else { self.argument(Argument::PieceStart(piece)) }
    }

    pub(super) fn stride(&self, slot: Slot, axis: usize) -> Value<'k> {
        self.argument(Argument::Stride(slot, axis))
    }

    pub(super) fn buffer(&self, slot: Slot) -> Place<'k> {
        let usage = match slot {
            Slot::Operand(..) | Slot::EpilogueOperand(_) | Slot::Unpacked(_) => Usage::Input,
            Slot::Scales(..) | Slot::Zeros(..) | Slot::GroupIndex(..) | Slot::Ends => Usage::Input,
            Slot::Output(_) | Slot::Packed(_) => Usage::Output,
            Slot::Tiles => Usage::Input,
            Slot::Partials => Usage::Scratch,
            Slot::Counters => Usage::ZeroedScratch,
        };
        once(&self.slots, slot, || {
            let buffer = self.k.global(&slot.to_string(), usage, VECTOR_BYTES as u32);
            self.k.buffer_dimension(buffer);
            buffer
        })
    }
}

fn once<K: PartialEq, V: Copy>(
    known: &RefCell<Vec<(K, V)>>,
    key: K,
    make: impl FnOnce() -> V,
) -> V {
    let found = known.borrow().iter().find(|(other, _)| *other == key).map(|&(_, value)| value);
    found.unwrap_or_else(|| {
        let value = make();
        known.borrow_mut().push((key, value));
        value
    })
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Operand(side, index) => write!(f, "{}{index}", ["left", "right"][side]),
            Self::Scales(side, index) => write!(f, "{}_scales", Self::Operand(side, index)),
            Self::Zeros(side, index) => write!(f, "{}_zeros", Self::Operand(side, index)),
            Self::GroupIndex(side, index) => write!(f, "{}_groups", Self::Operand(side, index)),
            Self::Ends => f.write_str("ends"),
            Self::EpilogueOperand(index) => write!(f, "operand{index}"),
            Self::Output(0) => f.write_str("d"),
            Self::Output(index) => write!(f, "d{}", index + 1),
            Self::Unpacked(index) => write!(f, "unpacked{index}"),
            Self::Packed(index) => write!(f, "packed{index}"),
            Self::Tiles => f.write_str("tiles"),
            Self::Partials => f.write_str("partials"),
            Self::Counters => f.write_str("counters"),
        }
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(slot, axis) => write!(f, "{slot}_size{axis}"),
            Self::Stride(slot, axis) => write!(f, "{slot}_stride{axis}"),
            Self::Misalignment(slot) => write!(f, "{slot}_misalignment"),
            Self::Extent(axis) => f.write_str(["rows", "columns", "matrices"][*axis]),
            Self::K => f.write_str("k"),
            Self::PieceStart(piece) => write!(f, "piece{piece}_start"),
            Self::PieceLength(piece) => write!(f, "piece{piece}_length"),
            Self::Parameter(index) => write!(f, "number{index}"),
            Self::Count => f.write_str("count"),
            Self::Workers => f.write_str("workers"),
            Self::RasterGroup => f.write_str("raster_group"),
            Self::TableColumns(index) => write!(f, "table{index}_columns"),
            Self::TableRasterGroup(index) => write!(f, "table{index}_raster_group"),
            Self::StreamedTiles => f.write_str("streamed_tiles"),
            Self::ReadOnce(side) => write!(f, "read_once{side}"),
            Self::ReleasesEarly => f.write_str("releases_early"),
            Self::PrefetchSteps => f.write_str("prefetch_steps"),
            Self::AllRows => f.write_str("all_rows"),
            Self::Block(axis) => write!(f, "block_{}", Self::Extent(*axis)),
            Self::BlockK => f.write_str("block_k"),
            Self::Slices => f.write_str("slices"),
            Self::Splits => f.write_str("splits"),
            Self::Pitch(side, axis) => write!(f, "{}_pitch{axis}", Slot::Operand(*side, 0)),
            Self::RightStart => f.write_str("right_start"),
        }
    }
}
