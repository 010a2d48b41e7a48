use core::ops::Deref;

use arrayvec::ArrayVec;

use super::{Node, Tree};
use crate::{Leaf, TileLayout};

impl TileLayout {
    /// The flat layout with the fewest leaves and the same offsets; `1:0` if the size is 1.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// assert_eq!(layout!("(2,(1,6)):(1,(6,2))").coalesce(), layout!("12:1"));
    /// ```
    #[inline]
    pub fn coalesce(&self) -> Self {
        self.rewritten(|out| {
            let mut flat = Flat::new();
            flat.extend(self.leaves());
            flat.write(out);
        })
    }

    /// The same leaves without nesting.
    pub fn flatten(&self) -> Self {
        self.rewritten(|out| out.push_flat(self.leaves()))
    }
}

/// A flat layout that stays coalesced as leaves are added.
///
/// The product of its extents fits `i64`, so it never holds 64 leaves.
pub(crate) struct Flat(ArrayVec<Leaf, 64>);

impl Flat {
    pub(crate) const fn new() -> Self {
        Self(ArrayVec::new_const())
    }

    #[inline]
    pub(crate) fn push(&mut self, leaf: Leaf) {
        if leaf.extent > 1 {
            self.push_even_if_unit(leaf);
        }
    }

    #[inline]
    pub(super) fn push_even_if_unit(&mut self, leaf: Leaf) {
        match self.0.last_mut() {
            Some(last) if last.extent.checked_mul(last.stride) == Some(leaf.stride) => {
                last.extent *= leaf.extent;
            }
            _ => self.0.push(leaf),
        }
    }

    #[inline]
    pub(crate) fn extend(&mut self, leaves: &[Leaf]) {
        leaves.iter().for_each(|&leaf| self.push(leaf));
    }

    /// Writes it as one mode.
    #[inline]
    pub(crate) fn write(&self, out: &mut Tree) {
        out.push_flat(self);
    }
}

impl Deref for Flat {
    type Target = [Leaf];

    fn deref(&self) -> &[Leaf] {
        &self.0
    }
}

impl Tree {
    /// Copies a mode into a result, where every leaf of extent 1 has stride 0.
    pub(super) fn append_unchanged(&mut self, mode: Node<'_>) {
        for (at, &Leaf { extent, stride }) in mode.leaves.iter().enumerate() {
            let stride = if extent == 1 { 0 } else { stride };
            self.push_within(mode.parens(at), Leaf { extent, stride });
        }
    }

    /// Writes one mode: `1:0` for no leaves, a bare leaf for one, and a tuple for more.
    #[inline]
    pub(crate) fn push_flat(&mut self, leaves: &[Leaf]) {
        match leaves {
            [] => self.push(Leaf { extent: 1, stride: 0 }),
            [only] => self.push(*only),
            _ => {
                self.open(1);
                leaves.iter().for_each(|&leaf| self.push(leaf));
                self.close(1);
            }
        }
    }
}
