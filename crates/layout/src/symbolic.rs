//! Layouts as index expressions of symbolic coordinates, in the caller's own [`Integer`] type.

use core_types::Integer;

use crate::{Error, Fragment, Leaf, Swizzle, SwizzledLayout, TileLayout, tile::count};

impl TileLayout {
    /// The offset of a symbolic coordinate: one expression for each top-level mode, or a single
    /// index through them all. Coordinates are taken to be in range; constants are added last.
    ///
    /// ```
    /// use core_types::Expr;
    ///
    /// let tile = layout::layout!("(8,(2,4)):(2,(1,16))");
    /// let offset = tile.index_expr(&[Expr::symbol("row"), 3.into()])?;
    /// assert_eq!(offset.to_string(), "((row * 2) + 17)");
    /// # Ok::<(), layout::Error>(())
    /// ```
    pub fn index_expr<I: Integer>(&self, coord: &[I]) -> Result<I, Error> {
        let wrong_rank = || Error::Rank { given: coord.len(), rank: self.rank() };
        let mut sum = Sum::new(coord.first().ok_or_else(wrong_rank)?);
        match coord {
            [index] => sum.add_mode(self.leaves(), index),
            _ if coord.len() == self.rank() => {
                self.root().modes().zip(coord).for_each(|(mode, at)| sum.add_mode(mode.leaves, at));
            }
            _ => return Err(wrong_rank()),
        }
        Ok(sum.finish())
    }
}

impl Swizzle {
    /// [`apply`](Self::apply) for a symbolic offset.
    pub fn apply_expr<I: Integer>(&self, offset: I) -> I {
        self.steps().iter().fold(offset, |offset, step| {
            let source = offset.clone() & step.source_mask();
            let distance = 1 << step.shift.unsigned_abs();
            offset ^ if step.shift > 0 { source / distance } else { source * distance }
        })
    }
}

impl SwizzledLayout {
    /// As [`TileLayout::index_expr`].
    pub fn index_expr<I: Integer>(&self, coord: &[I]) -> Result<I, Error> {
        let offset = self.layout.index_expr(coord)?;
        let base = offset.constant(self.base);
        Ok(self.swizzle.apply_expr(offset + base))
    }
}

impl Fragment {
    /// The `[row, column]` of a value of a symbolic thread, which is taken to be in range.
    ///
    /// With a constant `value`, each is an expression of the thread alone plus a constant.
    ///
    /// ```
    /// use core_types::Expr;
    ///
    /// let accumulator = layout::fragment::nvidia::wgmma_accumulator(64)?;
    /// let [_, column] = accumulator.position_expr(Expr::symbol("t"), 5);
    /// assert_eq!(column.to_string(), "(((t % 4) * 2) + 9)");
    /// # Ok::<(), layout::Error>(())
    /// ```
    pub fn position_expr<I: Integer>(&self, thread: I, value: impl Into<I>) -> [I; 2] {
        let coord = [thread, value.into()];
        [self.row_layout(), self.col_layout()].map(|axis| {
            let mut sum = Sum::new(&coord[0]);
            axis.root().modes().zip(&coord).for_each(|(mode, at)| sum.add_mode(mode.leaves, at));
            sum.finish()
        })
    }
}

/// Keeps constant terms apart, so that a back end can make them an immediate offset.
struct Sum<I> {
    symbolic: I,
    constant: I,
}

impl<I: Integer> Sum<I> {
    fn new(like: &I) -> Self {
        Self { symbolic: like.constant(0), constant: like.constant(0) }
    }

    fn add_mode(&mut self, leaves: &[Leaf], index: &I) {
        let size = count(leaves);
        let mut below = 1;
        for &Leaf { extent, stride } in leaves {
            if stride != 0 && extent > 1 {
                let digit = index.clone() / below;
                let term = if below * extent == size { digit } else { digit % extent } * stride;
                let sum = if term.is_constant() { &mut self.constant } else { &mut self.symbolic };
                *sum = sum.clone() + term;
            }
            below *= extent;
        }
    }

    fn finish(self) -> I {
        self.symbolic + self.constant
    }
}
