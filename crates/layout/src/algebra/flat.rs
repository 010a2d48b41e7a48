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
        let mut flat = Flat::new();
        flat.extend(self.leaves());
        // With a known length the result is built in place and not copied, which halves the time.
        match *flat {
            [a] => self.rewritten(|out| out.push_flat(&[a])),
            [a, b] => self.rewritten(|out| out.push_flat(&[a, b])),
            [a, b, c] => self.rewritten(|out| out.push_flat(&[a, b, c])),
            _ => self.rewritten(|out| flat.write(out)),
        }
    }

    /// The same leaves without nesting.
    pub fn flatten(&self) -> Self {
        self.rewritten(|out| out.push_flat(self.leaves()))
    }
}

impl Leaf {
    /// One leaf that counts like this one and then `next`, if `next` starts where this one ends.
    #[inline]
    fn merged(self, next: Self) -> Option<Self> {
        let continues = self.extent.checked_mul(self.stride) == Some(next.stride);
        continues.then(|| Self { extent: self.extent * next.extent, stride: self.stride })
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
            Some(last) if let Some(merged) = last.merged(leaf) => *last = merged,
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
    #[inline(always)]
    pub(crate) fn push_flat(&mut self, leaves: &[Leaf]) {
        let start = self.leaves().len();
        leaves.iter().for_each(|&leaf| self.push(leaf));
        if leaves.is_empty() {
            self.push(Leaf::UNIT);
        }
        self.group_from(start);
    }
}
