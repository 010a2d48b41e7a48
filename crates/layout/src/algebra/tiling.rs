//! The divides and the products.

use core::iter;

use super::{Flat, Node, TilerRef, Tree, complement::complement, compose::Composer};
use crate::{Error, Leaf, TileLayout, error::mul, tile::count, tree};

impl TileLayout {
    /// Splits the layout, or each mode that a tiler reaches, into `(tile, rest)`.
    ///
    /// If the tiles do not divide the layout evenly, the last ones overhang its last leaf.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// assert_eq!(layout!("24:1").logical_divide(&layout!("4:2"))?, layout!("(4,(2,3)):(2,(1,8))"));
    /// # Ok::<(), layout::Error>(())
    /// ```
    pub fn logical_divide<'a>(&self, tiler: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        tiler.into().by_mode(self, divide)
    }

    /// [`logical_divide`](Self::logical_divide) grouped as `((tiles...), (rests...))`.
    pub fn zipped_divide<'a>(&self, tiler: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        let tiler = tiler.into();
        regroup(&self.logical_divide(tiler)?, tiler, Grouping::Zipped)
    }

    /// [`logical_divide`](Self::logical_divide) grouped as `((tiles...), rests...)`.
    pub fn tiled_divide<'a>(&self, tiler: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        let tiler = tiler.into();
        regroup(&self.logical_divide(tiler)?, tiler, Grouping::Tiled)
    }

    /// [`logical_divide`](Self::logical_divide) grouped as `(tiles..., rests...)`.
    pub fn flat_divide<'a>(&self, tiler: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        let tiler = tiler.into();
        regroup(&self.logical_divide(tiler)?, tiler, Grouping::Flat)
    }

    /// Repeats the layout, or each mode that a tiler reaches, in a pattern: `(tile, repeats)`.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// assert_eq!(layout!("4:1").logical_product(&layout!("3:2"))?, layout!("(4,3):(1,8)"));
    /// # Ok::<(), layout::Error>(())
    /// ```
    pub fn logical_product<'a>(&self, pattern: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        pattern.into().by_mode(self, product)
    }

    /// [`logical_product`](Self::logical_product) grouped as `((tiles...), (repeats...))`.
    pub fn zipped_product<'a>(&self, pattern: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        let pattern = pattern.into();
        regroup(&self.logical_product(pattern)?, pattern, Grouping::Zipped)
    }

    /// [`logical_product`](Self::logical_product) grouped as `((tiles...), repeats...)`.
    pub fn tiled_product<'a>(&self, pattern: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        let pattern = pattern.into();
        regroup(&self.logical_product(pattern)?, pattern, Grouping::Tiled)
    }

    /// [`logical_product`](Self::logical_product) grouped as `(tiles..., repeats...)`.
    pub fn flat_product<'a>(&self, pattern: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        let pattern = pattern.into();
        regroup(&self.logical_product(pattern)?, pattern, Grouping::Flat)
    }

    /// A grid of whole copies of this layout: each mode is `(tile, repeats)`.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// let grid = layout!("(2,2):(2,1)").blocked_product(&layout!("(3,4):(1,3)"))?;
    /// assert_eq!(grid, layout!("((2,3),(2,4)):((2,4),(1,12))"));
    /// # Ok::<(), layout::Error>(())
    /// ```
    pub fn blocked_product(&self, pattern: &Self) -> Result<Self, Error> {
        self.interleaved_product(pattern, |tile, repeats| [tile, repeats])
    }

    /// A grid of interleaved copies of this layout: each mode is `(repeats, tile)`.
    pub fn raked_product(&self, pattern: &Self) -> Result<Self, Error> {
        self.interleaved_product(pattern, |tile, repeats| [repeats, tile])
    }

    fn interleaved_product(
        &self,
        pattern: &Self,
        pair: for<'a> fn(Node<'a>, Node<'a>) -> [Node<'a>; 2],
    ) -> Result<Self, Error> {
        let (rank, unit) = (self.rank().max(pattern.rank()), Self::leaf(1, 0)?);
        let padded = |layout: &Self| {
            Self::build(|out| {
                out.append_tuple(layout.root().modes().chain(iter::repeat(unit.root())).take(rank));
                Ok(())
            })
        };
        let product = padded(self)?.logical_product(&padded(pattern)?)?;
        let [tile, repeats] = [0, 1].map(|half| product.root().modes().skip(half).take(1));
        let pairs = tile.flat_map(Node::modes).zip(repeats.flat_map(Node::modes));
        Self::build(|out| {
            out.open(1);
            pairs.for_each(|(tile, repeats)| out.append_tuple(pair(tile, repeats)));
            out.close(1);
            Ok(())
        })
    }
}

fn divide(layout: Node<'_>, tile: Node<'_>, out: &mut Tree) -> Result<(), Error> {
    let mut rest = Flat::new();
    complement(tile, count(layout.leaves), &mut rest, out)?;
    Composer::with(layout.leaves, |composer| {
        out.open(1);
        composer.tree(tile, out)?;
        composer.flat(&rest, out)?;
        out.close(1);
        Ok(())
    })
}

fn product(tile: Node<'_>, pattern: Node<'_>, out: &mut Tree) -> Result<(), Error> {
    let reach = |leaf: &Leaf| (leaf.extent - 1) * leaf.stride.max(0);
    let cosize = 1 + pattern.leaves.iter().map(reach).sum::<i64>();
    let mut places = Flat::new();
    complement(tile, mul(count(tile.leaves), cosize)?, &mut places, out)?;
    out.open(1);
    out.append_unchanged(tile);
    Composer::with(&places, |composer| composer.tree(pattern, out))?;
    out.close(1);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Grouping {
    Zipped,
    Tiled,
    Flat,
}

/// Gathers the first halves of the pairs that `tiler` made, and then the second halves.
fn regroup(pairs: &TileLayout, tiler: TilerRef<'_>, how: Grouping) -> Result<TileLayout, Error> {
    TileLayout::build(|out| {
        out.open(1);
        gather(pairs.root(), tiler.profile, Half::Tile, how != Grouping::Flat, out);
        gather(pairs.root(), tiler.profile, Half::Rest, how == Grouping::Zipped, out);
        out.close(1);
        Ok(())
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    Tile,
    /// Also takes the modes that the tiler does not reach.
    Rest,
}

/// Writes one half of every pair: as one mode if `grouped`, or else that mode's own modes.
fn gather(pairs: Node<'_>, profile: tree::Node<'_, ()>, half: Half, grouped: bool, out: &mut Tree) {
    let mut modes = pairs.modes();
    if profile.is_tuple() {
        out.open(grouped.into());
        profile
            .modes()
            .zip(&mut modes)
            .for_each(|(entry, mode)| gather(mode, entry, half, true, out));
        if half == Half::Rest {
            modes.for_each(|untouched| out.append(untouched));
        }
        out.close(grouped.into());
    } else if let Some(mode) = modes.nth(half as usize) {
        if grouped { out.append(mode) } else { mode.modes().for_each(|mode| out.append(mode)) }
    }
}
