//! Layouts as index expressions of symbolic coordinates.

use core_types::Expr;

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
    pub fn index_expr(&self, coord: &[Expr]) -> Result<Expr, Error> {
        let mut sum = Sum::new();
        match coord {
            [index] => sum.add_mode(self.leaves(), index),
            _ if coord.len() == self.rank() => {
                self.root().modes().zip(coord).for_each(|(mode, at)| sum.add_mode(mode.leaves, at));
            }
            _ => return Err(Error::Rank { given: coord.len(), rank: self.rank() }),
        }
        Ok(sum.finish())
    }
}

impl Swizzle {
    /// [`apply`](Self::apply) for a symbolic offset.
    pub fn apply_expr(&self, offset: Expr) -> Expr {
        self.steps().iter().fold(offset, |offset, step| {
            let source = offset.clone() & step.source_mask();
            let distance = 1 << step.shift.unsigned_abs();
            offset ^ if step.shift > 0 { source / distance } else { source * distance }
        })
    }
}

impl SwizzledLayout {
    /// As [`TileLayout::index_expr`].
    pub fn index_expr(&self, coord: &[Expr]) -> Result<Expr, Error> {
        Ok(self.swizzle.apply_expr(self.layout.index_expr(coord)? + self.base))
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
    pub fn position_expr(&self, thread: Expr, value: impl Into<Expr>) -> [Expr; 2] {
        let coord = [thread, value.into()];
        [self.row_layout(), self.col_layout()].map(|axis| {
            let mut sum = Sum::new();
            axis.root().modes().zip(&coord).for_each(|(mode, at)| sum.add_mode(mode.leaves, at));
            sum.finish()
        })
    }
}

/// Keeps constant terms apart, so that a back end can make them an immediate offset.
struct Sum {
    symbolic: Expr,
    constant: Expr,
}

impl Sum {
    fn new() -> Self {
        Self { symbolic: 0.into(), constant: 0.into() }
    }

    fn add_mode(&mut self, leaves: &[Leaf], index: &Expr) {
        let size = count(leaves);
        let mut below = 1;
        for &Leaf { extent, stride } in leaves {
            let digit = index.clone() / below;
            below *= extent;
            if stride != 0 && extent > 1 {
                let term = if below == size { digit } else { digit % extent } * stride;
                let is_constant = term.as_constant().is_some();
                let sum = if is_constant { &mut self.constant } else { &mut self.symbolic };
                *sum = sum.clone() + term;
            }
        }
    }

    fn finish(self) -> Expr {
        self.symbolic + self.constant
    }
}
