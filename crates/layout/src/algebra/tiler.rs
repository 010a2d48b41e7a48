use core::fmt;

use super::{Node, Tree};
use crate::{Error, Leaf, TileLayout, tree};

/// Layouts that act on the modes of another layout one by one: `<a,b>`.
///
/// A tiler may nest, and may be shorter than the rank.
///
/// ```
/// use layout::{Tiler, layout};
///
/// let tiler: Tiler = "<2:1,4:1>".parse()?;
/// assert_eq!(tiler, Tiler::of_shape(&[2, 4])?);
/// let tiles = layout!("(8,8):(8,1)").zipped_divide(&tiler)?;
/// assert_eq!(tiles, layout!("((2,4),(4,2)):((8,1),(16,4))"));
/// # Ok::<(), layout::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tiler {
    /// The angle brackets, with one leaf for each layout.
    profile: tree::Tree<()>,
    /// The layouts, one after another.
    layouts: Tree,
}

impl Tiler {
    /// The tiler with one of `modes` for each mode.
    pub fn tuple(modes: impl IntoIterator<Item = impl Into<Self>>) -> Result<Self, Error> {
        Self::try_tuple(modes.into_iter().map(|mode| Ok(mode.into())))
    }

    /// `<extent:1, ...>`: cuts out blocks of this shape.
    pub fn of_shape(shape: &[i64]) -> Result<Self, Error> {
        Self::try_tuple(shape.iter().map(|&extent| TileLayout::leaf(extent, 1).map(Self::from)))
    }

    pub(crate) fn try_tuple<E: From<Error>>(
        modes: impl Iterator<Item = Result<Self, E>>,
    ) -> Result<Self, E> {
        let (mut profile, mut layouts) = (tree::Tree::new(()), Tree::new(Leaf::UNUSED));
        profile.open(1);
        for mode in modes {
            let mode = mode?;
            profile.append(mode.profile.root());
            mode.layouts.root().alone().for_each(|layout| layouts.append(layout));
            layouts.check()?;
        }
        profile.close(1);
        profile.check()?;
        Ok(Self { profile, layouts })
    }
}

static WHOLE: tree::Tree<()> = {
    let mut profile = tree::Tree::new(());
    profile.push(());
    profile
};

/// The tiler that acts on a whole layout.
impl From<TileLayout> for Tiler {
    fn from(layout: TileLayout) -> Self {
        let mut layouts = Tree::new(Leaf::UNUSED);
        layouts.append(layout.root());
        Self { profile: WHOLE, layouts }
    }
}

impl fmt::Display for Tiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut layouts = self.layouts.root().alone();
        let next = |_: &(), f: &mut fmt::Formatter<'_>| {
            layouts.next().map_or(Ok(()), |layout| write!(f, "{layout}"))
        };
        self.profile.root().write(f, ["<", ">"], next)
    }
}

impl fmt::Debug for Tiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The second argument of a composition, divide or product: a `&TileLayout` or a `&Tiler`.
#[derive(Clone, Copy)]
pub struct TilerRef<'a> {
    pub(super) profile: tree::Node<'a, ()>,
    layouts: Node<'a>,
}

impl<'a> From<&'a TileLayout> for TilerRef<'a> {
    #[inline]
    fn from(layout: &'a TileLayout) -> Self {
        Self { profile: WHOLE.root(), layouts: layout.root() }
    }
}

impl<'a> From<&'a Tiler> for TilerRef<'a> {
    #[inline]
    fn from(tiler: &'a Tiler) -> Self {
        Self { profile: tiler.profile.root(), layouts: tiler.layouts.root() }
    }
}

/// Writes what one mode of a layout and one layout of a tiler give.
type Operation = fn(Node<'_>, Node<'_>, &mut Tree) -> Result<(), Error>;

impl TilerRef<'_> {
    /// `layout` with each mode that the tiler reaches replaced by what `operation` writes.
    #[inline]
    pub(super) fn by_mode(
        self,
        layout: &TileLayout,
        operation: Operation,
    ) -> Result<TileLayout, Error> {
        TileLayout::build(|out| {
            if self.profile.is_tuple() {
                descend(layout.root(), self.profile, &mut self.layouts.alone(), operation, out)
            } else {
                operation(layout.root(), self.layouts, out)
            }
        })
    }
}

fn descend(
    layout: Node<'_>,
    profile: tree::Node<'_, ()>,
    layouts: &mut tree::Modes<'_, Leaf>,
    operation: Operation,
    out: &mut Tree,
) -> Result<(), Error> {
    let mut modes = layout.modes();
    out.open(1);
    for entry in profile.modes() {
        let Some(mode) = modes.next() else {
            let (given, rank) = (profile.rank(), layout.rank());
            return Err(Error::TilerRank { mode: out.next_path(), given, rank });
        };
        if entry.is_tuple() {
            descend(mode, entry, layouts, operation, out)?;
        } else if let Some(tile) = layouts.next() {
            operation(mode, tile, out)?;
        }
    }
    modes.for_each(|untouched| out.append_unchanged(untouched));
    out.close(1);
    Ok(())
}
