use arrayvec::ArrayVec;

use super::{Flat, Node, Tree, compose::div_rem};
use crate::{
    Error, Leaf, MAX_LEAVES, ModePath, TileLayout,
    error::{mul, require},
};

impl TileLayout {
    /// The increasing layout that fills the gaps of this one and repeats it up to `size`.
    ///
    /// Together they reach each offset once, up to `size` rounded up to whole repeats. Modes of
    /// stride 0 are ignored. A layout whose gaps cannot be filled exactly is refused.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// assert_eq!(layout!("4:2").complement(24), Ok(layout!("(2,3):(1,8)")));
    /// assert!(layout!("(2,2):(1,3)").complement(12).is_err());
    /// ```
    pub fn complement(&self, size: i64) -> Result<Self, Error> {
        require(size >= 1, "the size to fill", size, "at least 1")?;
        Self::build(|out| {
            let mut gaps = Flat::new();
            complement(self.root(), size, &mut gaps, out)?;
            gaps.write(out);
            Ok(())
        })
    }
}

/// Fills `gaps` with the complement of `layout`. A refusal names a mode below where `out` stands.
pub(super) fn complement(
    layout: Node<'_>,
    size: i64,
    gaps: &mut Flat,
    out: &Tree,
) -> Result<(), Error> {
    let mut sorted = ByStride::new();
    sort_by_stride(layout.leaves, &mut sorted);
    let (mut below, mut span) = (Leaf { extent: 1, stride: 1 }, 1);
    for &Placed { leaf, at, .. } in sorted.iter().filter(|placed| placed.leaf.stride != 0) {
        let (extent @ 1.., 0) = div_rem(leaf.stride, span) else {
            return Err(unnested(layout.path_to(at, out.next_path()), leaf, below, span));
        };
        gaps.push(Leaf { extent, stride: span });
        (below, span) = (leaf, mul(leaf.extent, leaf.stride)?);
    }
    let repeats = div_rem(size - 1, span).0 + 1;
    mul(repeats, span)?;
    gaps.push(Leaf { extent: repeats, stride: span });
    Ok(())
}

/// Why `leaf` cannot follow `below`, given that its stride is no positive multiple of `unit`.
#[cold]
pub(super) fn unnested(mode: ModePath, leaf: Leaf, below: Leaf, unit: i64) -> Error {
    if leaf.stride < 0 {
        Error::NegativeStride { mode, leaf }
    } else if leaf.stride % below.stride == 0 && leaf.stride / below.stride < below.extent {
        Error::Overlap { mode, leaf, offset: leaf.stride }
    } else {
        Error::Unnested { mode, leaf, below, unit }
    }
}

/// A leaf and its place in its layout.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub(super) leaf: Leaf,
    pub(super) at: usize,
    /// What one step of the leaf adds to the index.
    pub(super) index_stride: i64,
}

pub(super) type ByStride = ArrayVec<Placed, MAX_LEAVES>;

/// Fills `sorted` with the leaves of extent above 1, by rising stride.
#[inline]
pub(super) fn sort_by_stride(leaves: &[Leaf], sorted: &mut ByStride) {
    let mut index_stride = 1;
    for (at, &leaf) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.extent > 1) {
        sorted.push(Placed { leaf, at, index_stride });
        index_stride *= leaf.extent;
    }
    sorted.sort_unstable_by_key(|placed| placed.leaf.stride);
}
