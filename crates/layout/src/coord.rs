use core::fmt;

use crate::{
    Error, Leaf, TileLayout,
    tile::offset_in,
    tree::{Node, Tree},
};

/// A nested coordinate such as `(1,(0,2))`. One integer may stand for any subtree of a layout, and
/// `_` keeps that subtree in a [slice](TileLayout::slice).
///
/// ```
/// use layout::Coord;
///
/// assert_eq!(Coord::tuple(&[Coord::all(), Coord::index(3)]), "(_,3)".parse());
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Coord(pub(crate) Tree<Option<i64>>);

impl Coord {
    /// One index through all modes.
    pub const fn index(index: i64) -> Self {
        let mut tree = Tree::new(None);
        tree.push(Some(index));
        Self(tree)
    }

    /// `_`.
    pub const fn all() -> Self {
        let mut tree = Tree::new(None);
        tree.push(None);
        Self(tree)
    }

    /// The coordinate with one of `entries` for each mode.
    pub fn tuple(entries: &[Self]) -> Result<Self, Error> {
        let mut tree = Tree::new(None);
        tree.append_tuple(entries.iter().map(|entry| entry.0.root()));
        tree.check().map(|()| Self(tree))
    }
}

impl TileLayout {
    /// The offset of a nested coordinate.
    ///
    /// ```
    /// let tile = layout::layout!("(4,(2,3)):(2,(1,8))");
    /// assert_eq!(tile.eval(&"(1,(1,2))".parse()?), Ok(19));
    /// # Ok::<(), layout::Error>(())
    /// ```
    #[inline]
    pub const fn eval(&self, coord: &Coord) -> Result<i64, Error> {
        self.walk(coord.0.root(), None)
    }

    /// The tuple of the modes that `coord` marks with `_`, and the offset of the others.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// let tile = layout!("(4,(2,3)):(2,(1,8))");
    /// assert_eq!(tile.slice(&"(_,(1,_))".parse()?), Ok((layout!("(4,3):(2,8)"), 1)));
    /// # Ok::<(), layout::Error>(())
    /// ```
    pub fn slice(&self, coord: &Coord) -> Result<(Self, i64), Error> {
        if *coord == Coord::all() {
            return Ok((*self, 0));
        }
        let mut offset = 0;
        let layout = Self::build(|kept| {
            kept.open(1);
            offset = self.walk(coord.0.root(), Some(kept))?;
            if kept.leaves().is_empty() {
                kept.push(Leaf::UNIT);
            }
            kept.close(1);
            Ok(())
        })?;
        Ok((layout, offset))
    }

    /// Adds up the offsets of the integers in `coord`, and writes the subtrees under `_` to `kept`.
    #[inline]
    const fn walk(
        &self,
        coord: Node<'_, Option<i64>>,
        mut kept: Option<&mut Tree<Leaf>>,
    ) -> Result<i64, Error> {
        let (mut modes, mut offset, mut entry) = (self.root().alone(), 0, 0);
        while entry < coord.leaves.len() {
            let Some(mode) = modes.pop_within(coord.parens(entry)) else {
                return Err(Error::CoordinateForm { entry });
            };
            match (coord.leaves[entry], &mut kept) {
                (Some(index), _) => offset += tri!(offset_in(mode.leaves, index)),
                (None, Some(kept)) => kept.append(mode),
                (None, None) => return Err(Error::Wildcard { entry }),
            }
            entry += 1;
        }
        Ok(offset)
    }
}

impl fmt::Display for Coord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.root().write(f, ["(", ")"], |entry, f| match entry {
            Some(index) => write!(f, "{index}"),
            None => f.write_str("_"),
        })
    }
}

impl fmt::Debug for Coord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
