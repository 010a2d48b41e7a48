//! Tensors as kernels see them.

use core_types::DataType;
use scratch::{AllocError, Allocator, ScratchPolicy};

use crate::{Error, Problem, Tensor};

/// What TMA and vector accesses need of addresses and strides, in bytes.
pub(crate) const VECTOR_BYTES: u64 = 16;
/// The most bytes of one tensor in scratch memory: a kernel counts its vectors in 32 bits.
pub(crate) const MOST_SCRATCH_BYTES: u64 = VECTOR_BYTES << 30;

/// Memory that a launch is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Source {
    Input(usize),
    Output(usize),
    /// This many bytes into the `None` scratch memory.
    Scratch(u64),
    /// This many bytes into the `ZeroedBeforeAndAfter` scratch memory.
    Zeroed(u64),
}

/// Three axes over some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub(crate) source: Source,
    pub(crate) element: DataType,
    pub(crate) sizes: [u64; 3],
    /// In bytes; 0 along an axis of size 1.
    pub(crate) strides: [u64; 3],
    /// The address, modulo [`VECTOR_BYTES`].
    pub(crate) misalignment: u64,
}

/// The axis along which an A or B operand's elements are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Major {
    /// MN-major: along the row or column index.
    Mn = 0,
    /// K-major: along k.
    K = 1,
}

impl View {
    /// Each of a valid problem's inputs, and then each of its results.
    pub(crate) fn all_of(problem: &Problem, misalignments: &[u8]) -> Vec<Self> {
        let view = |(position, (_, _, tensor)): (usize, (_, _, &Tensor))| {
            let [rows, columns] = problem.shape(position);
            let matrices = if tensor.batch_stride == 0 { 1 } else { problem.matrices(position) };
            let sizes = [rows, columns, matrices];
            let bytes = u64::from(tensor.element.bytes());
            Self {
                source: position
                    .checked_sub(problem.inputs.len())
                    .map_or(Source::Input(position), Source::Output),
                element: tensor.element,
                sizes,
                // An empty tensor may have any strides.
                strides: std::array::from_fn(|axis| match sizes[axis] {
                    0 | 1 => 0,
                    _ => tensor.all_strides()[axis].saturating_mul(bytes),
                }),
                misalignment: misalignments.get(position).copied().unwrap_or(0).into(),
            }
        };
        problem.tensors().enumerate().map(view).collect()
    }

    /// Aligned rows in new scratch memory.
    pub(crate) fn in_scratch(
        allocator: &mut Allocator,
        element: DataType,
        sizes @ [rows, length, batch]: [u64; 3],
    ) -> Result<Self, Error> {
        // Long rows start on cache lines; short ones on sectors.
        let row_bytes = length * u64::from(element.bytes());
        let pitch = row_bytes.next_multiple_of(if row_bytes >= 512 { 128 } else { 32 });
        let bytes = pitch.saturating_mul(rows).saturating_mul(batch);
        if bytes > MOST_SCRATCH_BYTES {
            return Err(Error::CopyTooLarge(bytes));
        }
        let source = Source::Scratch(allocate(allocator, ScratchPolicy::None, bytes as i64)?);
        let strides = [pitch, element.bytes().into(), if batch > 1 { pitch * rows } else { 0 }];
        Ok(Self { source, element, sizes, strides, misalignment: 0 })
    }

    pub(crate) fn transposed(mut self) -> Self {
        self.sizes.swap(0, 1);
        self.strides.swap(0, 1);
        self
    }

    pub(crate) fn element_bytes(&self) -> u64 {
        self.element.bytes().into()
    }

    /// The bytes of its elements, gaps left out.
    pub(crate) fn dense_bytes(&self) -> u64 {
        self.sizes.into_iter().fold(self.element_bytes(), u64::saturating_mul)
    }

    pub(crate) fn is_contiguous(&self, axis: usize) -> bool {
        self.sizes[axis] == 1 || self.strides[axis] == self.element_bytes()
    }

    /// Whether it is made of distinct runs along `axis` that each start at a multiple of `bytes`.
    pub(crate) fn is_aligned(&self, axis: usize, bytes: u64) -> bool {
        let steps = |other: usize| {
            self.sizes[other] == 1
                || (self.strides[other] > 0 && self.strides[other].is_multiple_of(bytes))
        };
        self.is_contiguous(axis)
            && self.misalignment.is_multiple_of(bytes)
            && steps(1 - axis)
            && steps(2)
    }

    /// Whether this A or B need not be K-major. Tensor cores transpose only 16-bit
    /// types, and do not read `F32` itself.
    pub(crate) fn may_be_transposed(&self) -> bool {
        self.element_bytes() == 2 || self.element == DataType::F32
    }

    /// An axis of this A or B along which its elements are neighbours; a long one if it can be.
    pub(crate) fn contiguous_axis(&self) -> Option<Major> {
        let axes = [Major::Mn, Major::K].into_iter().filter(|&it| self.is_contiguous(it as usize));
        axes.max_by_key(|&axis| self.sizes[axis as usize] > 1)
    }

    /// How a kernel can read this A or B where it lies.
    pub(crate) fn major(&self) -> Option<Major> {
        let is_readable = |major: &Major| {
            (*major == Major::K || self.may_be_transposed())
                && self.is_aligned(*major as usize, VECTOR_BYTES)
        };
        [Major::K, Major::Mn].into_iter().find(is_readable)
    }
}

pub(crate) fn allocate(
    allocator: &mut Allocator,
    policy: ScratchPolicy,
    bytes: i64,
) -> Result<u64, AllocError> {
    Ok(allocator.allocate_aligned(policy, bytes, 256)?.eval(|_| None)?.unsigned_abs())
}
