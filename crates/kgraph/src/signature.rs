//! What a kernel is launched with: parameters, buffers, tensor maps and its grid.

use core_types::DataType;

use crate::{ExprId, IdVec, Type, expr::Range, id::define_id};

pub use crate::expr::ParamId;

define_id! {
    /// Names a [`Buffer`].
    BufferId
}
define_id! {
    /// Names a [`TensorMap`].
    TensorMapId
}

/// The outside of a kernel. All its expressions are known at launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    /// The entry point's name.
    pub name: String,
    /// Threads in a workgroup: a whole number of waves.
    pub threads: u32,
    /// Workgroups in a cluster, which have consecutive indices; 1 for no clusters.
    pub cluster: u32,
    /// Workgroups that must fit one compute unit together. It caps each thread's registers.
    pub occupancy: u32,
    /// How many workgroups run: a multiple of `cluster`.
    pub workgroups: ExprId,
    /// Scalar arguments.
    pub params: IdVec<ParamId, Param>,
    /// Global and shared memory.
    pub buffers: IdVec<BufferId, Buffer>,
    /// Views of global buffers for bulk copies.
    pub tensor_maps: IdVec<TensorMapId, TensorMap>,
}

/// A scalar argument.
#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// The values that a launch may give an integer; the kernel relies on it.
    pub range: Range,
}

/// A named stretch of memory, addressed in bytes from its start.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    /// Its name.
    pub name: String,
    /// Where it lives.
    pub memory: Memory,
}

/// Where a [`Buffer`] lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Device memory, passed at launch.
    Global {
        /// What it holds before and after.
        usage: Usage,
        /// The launch promises an address that is a multiple of this many bytes.
        align: u32,
    },
    /// A workgroup's own memory, undefined at first. Buffers whose lifetimes differ may overlap.
    Shared {
        /// Its start in the workgroup's memory, which is itself aligned to [`SHARED_ALIGN`].
        offset: u32,
        /// Its size.
        bytes: u32,
    },
}

/// The alignment of a workgroup's shared memory: one period of the widest swizzle.
pub const SHARED_ALIGN: u32 = 1024;

/// What a global buffer holds before and after a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Defined before, and never written.
    Input,
    /// Undefined before; the caller reads what was written.
    Output,
    /// Defined before, and may be read and written; the caller reads the result.
    InPlace,
    /// Undefined before and after.
    Scratch,
    /// All zero before, and left all zero.
    ZeroedScratch,
}

/// A TMA descriptor: a strided view of a global buffer, copied a tile at a time. The first dimension is contiguous.
///
/// In shared memory a tile is dense, first dimension fastest, and then swizzled. Elements outside
/// `sizes` load as zero and are not stored. Stores write 16 bytes at a time, so the first size
/// of a map that is stored to must be a multiple of that. Loading `Tf32` rounds each `f32` to it,
/// ties to even.
#[doc(alias("TMA", "CUtensorMap"))]
#[derive(Clone, Debug, PartialEq)]
pub struct TensorMap {
    /// The buffer viewed from its start, which is aligned to 16 bytes.
    pub buffer: BufferId,
    /// The type of its elements.
    pub element: DataType,
    /// Elements along each of 1 to 5 dimensions: at least 1.
    pub sizes: Vec<ExprId>,
    /// Bytes between neighbours along each dimension but the first: multiples of 16.
    pub strides: Vec<ExprId>,
    /// A tile's elements along each dimension: at most 256, and the first a multiple of 16 bytes.
    pub tile: Vec<u32>,
    /// If there is one, the tile's first dimension spans exactly its width.
    pub swizzle: Swizzle,
    /// A `Bool` that is known at launch. Where it holds, the cache gives up what loads bring before
    /// anything else, as suits a tensor that is read only once.
    pub evict_first: Option<ExprId>,
}

impl Buffer {
    /// Its bytes in the workgroup's memory, if it is shared.
    pub fn shared(&self) -> Option<std::ops::Range<u32>> {
        match self.memory {
            Memory::Shared { offset, bytes } => Some(offset..offset.saturating_add(bytes)),
            Memory::Global { .. } => None,
        }
    }
}

impl TensorMap {
    /// The size of one tile.
    pub fn tile_bytes(&self) -> u32 {
        self.tile.iter().fold(self.element.bytes(), |bytes, &size| bytes.saturating_mul(size))
    }
}

impl Signature {
    /// Whether two buffers have a byte in common. Global buffers that differ have none.
    pub(crate) fn overlap(&self, a: BufferId, b: BufferId) -> bool {
        let shared = self.buffers[a].shared().zip(self.buffers[b].shared());
        a == b || shared.is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
    }

    /// The shared memory that a workgroup needs.
    pub fn shared_bytes(&self) -> u32 {
        self.buffers
            .values()
            .iter()
            .filter_map(|buffer| Some(buffer.shared()?.end))
            .max()
            .unwrap_or(0)
    }
}

/// A permutation of the 16-byte pieces within rows of shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Swizzle {
    /// The identity.
    None,
    /// Rows of 32 bytes.
    B32,
    /// Rows of 64 bytes.
    B64,
    /// Rows of 128 bytes.
    B128,
}

impl Swizzle {
    /// The bytes in a row; 16 for the identity.
    pub const fn width(self) -> u32 {
        16 << self as u32
    }

    /// Where a byte goes, both counted from the start of the workgroup's shared memory.
    #[inline]
    pub(crate) const fn apply(self, address: u32) -> u32 {
        address ^ ((address >> 3) & (self.width() - 16))
    }
}
