//! Arrays with any number of axes.

use core_types::DataType;
use smallvec::SmallVec;

/// How an array lies in memory. Its last two axes are a matrix, and those before them its batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    element: DataType,
    shape: SmallVec<[u64; 4]>,
    strides: SmallVec<[u64; 4]>,
}

impl Array {
    /// From each axis's size and its stride in elements, the slowest axis first.
    pub fn strided(element: DataType, axes: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let (shape, strides) = axes.into_iter().unzip();
        Self { element, shape, strides }
    }

    /// Row-major, without gaps.
    pub fn dense(element: DataType, shape: impl IntoIterator<Item = u64>) -> Self {
        let shape: SmallVec<[u64; 4]> = shape.into_iter().collect();
        let (mut strides, mut next) = (shape.clone(), 1u64);
        for stride in strides.iter_mut().rev() {
            (*stride, next) = (next, next.saturating_mul((*stride).max(1)));
        }
        Self { element, shape, strides }
    }

    /// The type of its elements.
    pub fn element(&self) -> DataType {
        self.element
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Elements from one index of each axis to the next.
    pub fn strides(&self) -> &[u64] {
        &self.strides
    }

    /// The bytes from its first element to the end of its last. An overflow gives `u64::MAX`.
    pub fn span(&self) -> u64 {
        let reach = |sum: u64, (size, stride): (u64, u64)| {
            Some(sum.saturating_add(size.checked_sub(1)?.saturating_mul(stride)))
        };
        self.axes().try_fold(1, reach).unwrap_or(0).saturating_mul(self.element.bytes().into())
    }

    pub(super) fn axes(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    pub(super) fn batch_shape(&self) -> &[u64] {
        &self.shape[..self.shape.len().saturating_sub(2)]
    }

    /// With another size along one axis. The axes that step over all of that one still do.
    pub(super) fn resized(&self, axis: usize, size: u64) -> Self {
        let (mut resized, stride) = (self.clone(), self.strides[axis]);
        let whole = self.shape[axis].saturating_mul(stride);
        for outer in resized.strides.iter_mut().filter(|it| whole > 0 && it.is_multiple_of(whole)) {
            *outer = (*outer / self.shape[axis]).saturating_mul(size);
        }
        (resized.shape[axis], resized.strides[axis]) = (size, stride);
        resized
    }

    /// Whether some axis steps within the reach of the shorter ones.
    pub(super) fn overlaps_itself(&self) -> bool {
        let mut axes: Vec<_> = self.axes().filter(|&(size, _)| size > 1).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let nest = |reach: u64, (size, stride): (u64, u64)| {
            (stride >= reach).then(|| reach.saturating_add(stride.saturating_mul(size - 1)))
        };
        self.span() > 0 && axes.into_iter().try_fold(1, nest).is_none()
    }
}

/// Whether one of the arrays after the first so many shares bytes with an earlier one.
pub(crate) fn results_overlap<'a>(
    arrays: impl Iterator<Item = &'a Array> + Clone,
    operands: usize,
    addresses: &[u64],
) -> bool {
    let ranges =
        arrays.zip(addresses).map(|(array, &start)| start..start.saturating_add(array.span()));
    ranges.clone().enumerate().skip(operands).any(|(position, own)| {
        ranges
            .clone()
            .take(position)
            .any(|other| own.start.max(other.start) < own.end.min(other.end))
    })
}
