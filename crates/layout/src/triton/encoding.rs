//! Triton's layout attributes, field by field.

use alloc::{boxed::Box, vec::Vec};

/// For each bit of an input, how far it moves along each axis of the tensor.
pub type Bases = Vec<Vec<i64>>;

/// One of Triton's layout attributes. It prints as Triton 3.9 does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of Triton's attributes")]
pub enum Encoding {
    /// `#ttg.blocked`.
    Blocked {
        size_per_thread: Vec<i64>,
        threads_per_warp: Vec<i64>,
        warps_per_cta: Vec<i64>,
        order: Vec<i64>,
        cga: Bases,
    },
    /// `#ttg.linear`.
    Linear { register: Bases, lane: Bases, warp: Bases, block: Bases },
    /// `#ttg.nvidia_mma`: version 2 for `mma`, 3 for `wgmma`.
    NvidiaMma { version: i64, warps_per_cta: Vec<i64>, instr_shape: Vec<i64>, cga: Bases },
    /// `#ttg.amd_mfma`.
    Mfma {
        version: i64,
        warps_per_cta: Vec<i64>,
        instr_shape: Vec<i64>,
        transposed: bool,
        tiles_per_warp: Vec<i64>,
        element_bits: i64,
        cga: Bases,
    },
    /// `#ttg.dot_op`: operand 0 is A, and 1 is B.
    DotOperand { operand: i64, parent: Box<Self>, k_width: i64 },
    /// `#ttg.slice`.
    Slice { dim: i64, parent: Box<Self> },
    /// `#ttg.swizzled_shared`.
    SwizzledShared { vec: i64, per_phase: i64, max_phase: i64, order: Vec<i64>, cga: Bases },
    /// `#ttg.nvmma_shared`.
    NvmmaShared {
        swizzle_bytes: i64,
        element_bits: i64,
        transposed: bool,
        fp4_padded: bool,
        rank: i64,
        cga: Bases,
    },
    /// `#ttg.shared_linear`.
    SharedLinear { offset: Bases, block: Bases },
    /// `#ttg.padded_shared`: after each interval of elements comes its padding.
    PaddedShared { paddings: Vec<[i64; 2]>, offset: Bases, block: Bases },
}

impl Encoding {
    /// Whether it lays a tensor out in shared memory, and not in registers.
    pub const fn is_shared(&self) -> bool {
        matches!(
            self,
            Self::SwizzledShared { .. }
                | Self::NvmmaShared { .. }
                | Self::SharedLinear { .. }
                | Self::PaddedShared { .. }
        )
    }
}

/// An encoding with what is known of its tensor. It prints as a `tensor` or `!ttg.memdesc` type if
/// the shape is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    /// The attribute.
    pub encoding: Encoding,
    /// Without one, the encoding's own [tile](Encoding::tile) is taken.
    pub shape: Option<Vec<i64>>,
    /// The width of an element.
    pub element_bits: Option<i64>,
}

impl From<Encoding> for Encoded {
    fn from(encoding: Encoding) -> Self {
        let element_bits = match encoding {
            Encoding::NvmmaShared { element_bits, .. } => Some(element_bits),
            _ => None,
        };
        Self { encoding, shape: None, element_bits }
    }
}
