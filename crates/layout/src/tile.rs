use core::fmt;

use crate::{
    Error,
    error::{add, mul},
    leaf::Leaf,
    tree::{Node, Tree},
};

/// A hierarchical layout, `shape:stride` in CuTe's notation: a map from coordinates to offsets.
///
/// An index is split over the leaves with the leftmost fastest. The size and every offset fit
/// `i64`, or the layout is refused when it is built.
///
/// ```
/// use layout::{TileLayout, layout};
///
/// const TILE: TileLayout = layout!("(4,(2,3)):(2,(1,8))");
/// assert_eq!(TILE.size(), 24);
/// assert_eq!(TILE.at(&[1, 5]), Ok(19));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TileLayout {
    tree: Tree<Leaf>,
    size: i64,
    min_offset: i64,
    cosize: i64,
}

impl TileLayout {
    const UNWRITTEN: Self =
        Self { tree: Tree::new(Leaf::UNUSED), size: 0, min_offset: 0, cosize: 0 };

    /// `extent:stride`.
    pub const fn leaf(extent: i64, stride: i64) -> Result<Self, Error> {
        let mut tree = Tree::new(Leaf::UNUSED);
        tree.push(Leaf { extent, stride });
        Self::from_tree(&tree)
    }

    /// A tensor of any rank: a tuple with one leaf for each extent and stride; `1:0` for rank 0.
    pub const fn strided(shape: &[i64], strides: &[i64]) -> Result<Self, Error> {
        if shape.len() != strides.len() {
            return Err(Error::Rank { given: strides.len(), rank: shape.len() });
        }
        if shape.is_empty() {
            return Self::leaf(1, 0);
        }
        let (mut tree, mut at) = (Tree::new(Leaf::UNUSED), 0);
        tree.open(1);
        while at < shape.len() {
            tree.push(Leaf { extent: shape[at], stride: strides[at] });
            at += 1;
        }
        tree.close(1);
        Self::from_tree(&tree)
    }

    /// `(rows,cols):(cols,1)`.
    pub const fn row_major(rows: i64, cols: i64) -> Result<Self, Error> {
        Self::strided(&[rows, cols], &[cols, 1])
    }

    /// `(rows,cols):(1,rows)`.
    pub const fn col_major(rows: i64, cols: i64) -> Result<Self, Error> {
        Self::strided(&[rows, cols], &[1, rows])
    }

    /// The layout whose modes are `modes`.
    pub const fn tuple(modes: &[Self]) -> Result<Self, Error> {
        let (mut tree, mut at) = (Tree::new(Leaf::UNUSED), 0);
        tree.open(1);
        while at < modes.len() {
            tree.append(modes[at].root());
            at += 1;
        }
        tree.close(1);
        Self::from_tree(&tree)
    }

    pub(crate) const fn from_tree(tree: &Tree<Leaf>) -> Result<Self, Error> {
        let mut layout = Self { tree: *tree, ..Self::UNWRITTEN };
        tri!(layout.measure());
        Ok(layout)
    }

    /// The layout that `write` writes.
    #[inline]
    pub(crate) fn build(
        write: impl FnOnce(&mut Tree<Leaf>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut layout = Self::UNWRITTEN;
        write(&mut layout.tree)?;
        layout.measure()?;
        Ok(layout)
    }

    /// The layout that `write` writes, which has the same offsets as this one in no more leaves.
    #[inline]
    pub(crate) fn rewritten(&self, write: impl FnOnce(&mut Tree<Leaf>)) -> Self {
        let mut layout = Self { tree: Tree::new(Leaf::UNUSED), ..*self };
        write(&mut layout.tree);
        layout
    }

    /// Checks the tree against every limit, and notes its size and range.
    const fn measure(&mut self) -> Result<(), Error> {
        let tree = &self.tree;
        tri!(tree.check());
        let (mut size, mut min_offset, mut cosize, mut leaf) = (1, 0, 1, 0);
        while leaf < tree.leaves().len() {
            let Leaf { extent, stride } = tree.leaves()[leaf];
            if extent < 1 {
                return Err(Error::Extent { leaf, extent });
            }
            size = tri!(mul(size, extent));
            let reach = tri!(mul(extent - 1, stride));
            if reach < 0 {
                min_offset = tri!(add(min_offset, reach));
            } else {
                cosize = tri!(add(cosize, reach));
            }
            leaf += 1;
        }
        (self.size, self.min_offset, self.cosize) = (size, min_offset, cosize);
        Ok(())
    }

    pub(crate) fn from_node(node: Node<'_, Leaf>) -> Result<Self, Error> {
        Self::build(|tree| {
            tree.append(node);
            Ok(())
        })
    }

    pub(crate) const fn root(&self) -> Node<'_, Leaf> {
        self.tree.root()
    }

    /// The leaves from left to right.
    pub const fn leaves(&self) -> &[Leaf] {
        self.tree.leaves()
    }

    /// The number of top-level modes.
    pub const fn rank(&self) -> usize {
        self.root().rank()
    }

    /// The top-level modes. A single leaf is its own only mode.
    pub fn modes(&self) -> impl Iterator<Item = Self> {
        // A part of a layout is within every limit that the whole is.
        self.root().modes().flat_map(Self::from_node)
    }

    /// The top-level mode `index`.
    pub fn mode(&self, index: usize) -> Result<Self, Error> {
        let missing = || Error::NoSuchMode { index, rank: self.rank() };
        Self::from_node(self.root().modes().nth(index).ok_or_else(missing)?)
    }

    /// The number of coordinates.
    pub const fn size(&self) -> i64 {
        self.size
    }

    /// The largest offset plus one.
    pub const fn cosize(&self) -> i64 {
        self.cosize
    }

    /// The smallest offset: 0 unless a stride is negative.
    pub const fn min_offset(&self) -> i64 {
        self.min_offset
    }

    /// Whether the size, the cosize and every offset fit a signed 32-bit integer.
    pub const fn fits_in_32_bits(&self) -> bool {
        self.size <= i32::MAX as i64
            && self.cosize <= i32::MAX as i64
            && self.min_offset >= i32::MIN as i64
    }

    /// The offset of `index`, which counts through all modes, the leftmost fastest.
    pub const fn offset(&self, index: i64) -> Result<i64, Error> {
        offset_in(self.leaves(), index)
    }

    /// The offset of a coordinate with one integer for each top-level mode.
    pub const fn at(&self, coord: &[i64]) -> Result<i64, Error> {
        let (mut modes, mut offset, mut at) = (self.root().modes(), 0, 0);
        loop {
            match modes.pop() {
                Some(mode) if at < coord.len() => offset += tri!(offset_in(mode.leaves, coord[at])),
                None if at == coord.len() => return Ok(offset),
                _ => return Err(Error::Rank { given: coord.len(), rank: self.rank() }),
            }
            at += 1;
        }
    }
}

/// The offset of `index` in a run of a layout's leaves, which cannot overflow.
#[inline]
pub(crate) const fn offset_in(leaves: &[Leaf], index: i64) -> Result<i64, Error> {
    let (mut rest, mut offset, mut remaining) = (index as u64, 0, leaves);
    while let [Leaf { extent, stride }, higher @ ..] = remaining {
        if rest < *extent as u64 {
            return Ok(offset + rest as i64 * *stride);
        }
        offset += (rest % *extent as u64) as i64 * *stride;
        rest /= *extent as u64;
        remaining = higher;
    }
    Err(Error::OutOfRange { value: index, size: count(leaves) })
}

/// The size of a run of a layout's leaves.
pub(crate) const fn count(mut leaves: &[Leaf]) -> i64 {
    let mut size = 1;
    while let [leaf, higher @ ..] = leaves {
        (size, leaves) = (size * leaf.extent, higher);
    }
    size
}

impl fmt::Display for Node<'_, Leaf> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, ["(", ")"], |leaf, f| write!(f, "{}", leaf.extent))?;
        f.write_str(":")?;
        self.write(f, ["(", ")"], |leaf, f| write!(f, "{}", leaf.stride))
    }
}

impl fmt::Display for TileLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.root(), f)
    }
}

impl fmt::Debug for TileLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
