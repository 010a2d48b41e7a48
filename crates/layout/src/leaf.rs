//! The leaves of a layout, and where each stands in its nested tuples.

use core::fmt;

/// One digit of an index: it counts to `extent`, and each step moves the offset by `stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Leaf {
    /// How many values the digit takes.
    pub extent: i64,
    /// What one step adds to the offset.
    pub stride: i64,
}

impl Leaf {
    pub(crate) const UNUSED: Self = Self { extent: 0, stride: 0 };
    pub(crate) const UNIT: Self = Self { extent: 1, stride: 0 };
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.extent, self.stride)
    }
}

/// The most leaves that a layout, tiler or coordinate holds.
pub const MAX_LEAVES: usize = 32;

/// The deepest that a layout, tiler or coordinate nests.
pub const MAX_DEPTH: usize = 32;

/// How many tuples open just before a leaf and close just after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Parens {
    pub(crate) open: u8,
    pub(crate) close: u8,
}

/// Where a mode stands in a layout. It prints as `mode 1.0`: the first mode of the second mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModePath {
    indices: [u8; MAX_DEPTH],
    depth: u8,
}

impl ModePath {
    pub(crate) const ROOT: Self = Self { indices: [0; MAX_DEPTH], depth: 0 };

    /// The mode's index in each tuple around it, outermost first.
    pub fn indices(&self) -> &[u8] {
        &self.indices[..MAX_DEPTH.min(self.depth.into())]
    }

    pub(crate) fn enter(&mut self, tuples: u8) {
        self.depth = self.depth.saturating_add(tuples);
    }

    /// Moves past one leaf.
    pub(crate) fn pass(&mut self, parens: Parens) {
        self.enter(parens.open);
        self.depth = self.depth.saturating_sub(parens.close);
        let depth = self.indices().len();
        let (outer, left) = self.indices.split_at_mut(depth);
        left.fill(0);
        if let Some(index) = outer.last_mut() {
            *index += 1;
        }
    }
}

impl fmt::Display for ModePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, inner) = self.indices().split_first().unwrap_or((&0, &[]));
        write!(f, "mode {first}")?;
        inner.iter().try_for_each(|index| write!(f, ".{index}"))
    }
}
