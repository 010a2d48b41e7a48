use arrayvec::ArrayVec;

use super::{
    Flat,
    complement::{ByStride, Placed, sort_by_stride, unnested},
    compose::div_rem,
};
use crate::{Error, Leaf, MAX_LEAVES, ModePath, TileLayout, error::mul};

impl TileLayout {
    /// The largest layout `R` with `self(R(i)) = i`: it finds the index of each offset from 0 up to
    /// the first gap.
    ///
    /// Where leaves of non-zero stride overlap or run backwards, `R` is still an inverse, and the
    /// largest of those that step along one leaf at a time.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// assert_eq!(layout!("(4,8):(8,1)").right_inverse(), layout!("(8,4):(4,1)"));
    /// ```
    pub fn right_inverse(&self) -> Self {
        let mut sorted = ByStride::new();
        sort_by_stride(self.leaves(), &mut sorted);
        // Keep the leaves that a chain from stride 1 leads to, and note which gets furthest.
        let (mut kept, mut best, mut size) = (0, None, 1);
        for at in 0..sorted.len() {
            let leaf = sorted[at].leaf;
            if leaf.stride == 1 || predecessor(&sorted[..kept], leaf).is_some() {
                let end = leaf.extent.saturating_mul(leaf.stride);
                if end > size {
                    (best, size) = (Some(kept), end);
                }
                sorted[kept] = sorted[at];
                kept += 1;
            }
        }
        let mut chain = ArrayVec::<Leaf, MAX_LEAVES>::new();
        let mut next = best.map(|at| (at, sorted[at].leaf.extent));
        while let Some((at, extent)) = next {
            chain.push(Leaf { extent, stride: sorted[at].index_stride });
            next = predecessor(&sorted[..at], sorted[at].leaf);
        }
        let inverse = Self::build(|out| {
            let mut flat = Flat::new();
            chain.iter().rev().for_each(|&leaf| flat.push(leaf));
            flat.write(out);
            Ok(())
        });
        inverse.expect("its extents and offsets are within those of the layout's indices")
    }

    /// A layout `R` with `R(self(i)) = i`. Offsets that `self` skips map to arbitrary indices.
    ///
    /// No offset may be reached twice, and once coalesced each stride must divide the next larger.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// assert_eq!(layout!("(4,8):(1,5)").left_inverse(), Ok(layout!("(5,8):(1,4)")));
    /// assert!(layout!("(4,8):(0,1)").left_inverse().is_err());
    /// ```
    pub fn left_inverse(&self) -> Result<Self, Error> {
        let mut sorted = ByStride::new();
        sort_by_stride(self.leaves(), &mut sorted);
        let mut flat = Flat::new();
        let (mut below, mut stride) = (Leaf { extent: 1, stride: 1 }, 0);
        for &Placed { leaf, at, index_stride } in &sorted {
            match div_rem(leaf.stride, below.stride) {
                // Leaves that coalesce count as one, whose stride divides more.
                (extent, 0) if extent == below.extent && index_stride == extent * stride => {
                    below.extent *= leaf.extent;
                    continue;
                }
                (extent, 0) if extent >= below.extent => flat.push(Leaf { extent, stride }),
                _ => {
                    let mode = self.root().path_to(at, ModePath::ROOT);
                    return Err(unnested(mode, leaf, below, below.stride));
                }
            }
            (below, stride) = (leaf, index_stride);
        }
        mul(below.extent, below.stride)?;
        flat.push(Leaf { extent: below.extent, stride });
        Self::build(|out| {
            flat.write(out);
            Ok(())
        })
    }
}

/// A leaf of `earlier` that steps exactly to the stride of `leaf`, and in how many steps.
#[inline]
fn predecessor(earlier: &[Placed], leaf: Leaf) -> Option<(usize, i64)> {
    earlier.iter().enumerate().rev().find_map(|(at, below)| {
        let (steps, rest) = div_rem(leaf.stride, below.leaf.stride);
        (rest == 0 && steps <= below.leaf.extent).then_some((at, steps))
    })
}
