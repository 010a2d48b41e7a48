//! Composition.
//!
//! A layout adds up over indices as long as no digit carries. So each leaf of the inner layout is
//! cut into runs along which no digit of the outer layout carries, and the digits that all runs use
//! together must still fit their extents. Then the result is right at every coordinate.

use arrayvec::ArrayVec;

use super::{Flat, Node, TilerRef, Tree};
use crate::{
    Error, Leaf, MAX_LEAVES, TileLayout,
    error::{add, mul},
};

impl TileLayout {
    /// The layout `R` with `R(i) = self(inner(i))` and the form of `inner`.
    ///
    /// Past its size, the last leaf of `self` keeps counting. A [`Tiler`](crate::Tiler) composes
    /// mode by mode and keeps the modes that it does not reach.
    ///
    /// ```
    /// use layout::layout;
    ///
    /// let composed = layout!("20:2").compose(&layout!("(5,4):(4,1)"));
    /// assert_eq!(composed, Ok(layout!("(5,4):(8,2)")));
    /// // Rows of 4 with a pitch of 10: no layout gives the first 6 offsets.
    /// assert!(layout!("(4,4):(1,10)").compose(&layout!("6:1")).is_err());
    /// ```
    pub fn compose<'a>(&self, inner: impl Into<TilerRef<'a>>) -> Result<Self, Error> {
        inner.into().by_mode(self, |outer, inner, out| {
            Composer::with(outer.leaves, |composer| composer.tree(inner, out))
        })
    }
}

/// Composes leaves with one outer layout, and refuses them once they carry together.
pub(super) struct Composer<'a> {
    bounded: &'a [Leaf],
    /// The stride of the outer layout's last leaf, which never carries.
    last_stride: i64,
    /// The largest digit so far in each bounded leaf.
    sums: &'a mut [i64],
}

impl Composer<'_> {
    /// Lends a composer for `outer` to `body`, which saves moving its buffers.
    #[inline]
    pub(super) fn with<T>(outer: &[Leaf], body: impl FnOnce(&mut Composer<'_>) -> T) -> T {
        let mut flat = Flat::new();
        if let Some((&last, lower)) = outer.split_last() {
            flat.extend(lower);
            flat.push_even_if_unit(last);
        }
        let (last_stride, bounded) =
            flat.split_last().map_or((0, &[][..]), |(last, bounded)| (last.stride, bounded));
        body(&mut Composer { bounded, last_stride, sums: &mut [0; MAX_LEAVES] })
    }

    /// Writes `inner` with each leaf replaced by its image.
    pub(super) fn tree(&mut self, inner: Node<'_>, out: &mut Tree) -> Result<(), Error> {
        for (at, &leaf) in inner.leaves.iter().enumerate() {
            let parens = inner.parens(at);
            out.open(parens.open);
            self.leaf(leaf, out)?;
            out.close(parens.close);
        }
        Ok(())
    }

    /// As [`tree`](Self::tree) for a flat layout.
    pub(super) fn flat(&mut self, inner: &[Leaf], out: &mut Tree) -> Result<(), Error> {
        if inner.is_empty() {
            out.push_flat(inner);
        }
        let tuples = u8::from(inner.len() > 1);
        out.open(tuples);
        inner.iter().try_for_each(|&leaf| self.leaf(leaf, out))?;
        out.close(tuples);
        Ok(())
    }

    #[inline]
    fn leaf(&mut self, inner: Leaf, out: &mut Tree) -> Result<(), Error> {
        if inner.stride < 0 && inner.extent > 1 {
            return Err(Error::NegativeStride { mode: out.next_path(), leaf: inner });
        }
        let mut image = Flat::new();
        let Leaf { extent: mut steps, stride: mut step } = inner;
        while steps > 1 {
            // Split one step into digits, and find the longest run in which none of them carries.
            let mut digits = ArrayVec::<i64, MAX_LEAVES>::new();
            let (mut run, mut ends_in, mut stride, mut rest) = (steps, Leaf::UNUSED, 0, step);
            for &outer in self.bounded {
                if rest == 0 {
                    break;
                }
                let digit;
                (rest, digit) = div_rem(rest, outer.extent);
                if (run - 1) * digit >= outer.extent {
                    (run, ends_in) = (div_rem(outer.extent - 1, digit).0 + 1, outer);
                }
                stride += digit * outer.stride;
                digits.push(digit);
            }
            let (runs, 0) = div_rem(steps, run) else {
                let mode = out.next_path();
                return Err(Error::Indivisible { mode, inner, outer: ends_in, run, steps });
            };
            for ((digit, sum), &outer) in digits.iter().zip(&mut *self.sums).zip(self.bounded) {
                *sum = sum.saturating_add((run - 1) * digit);
                if *sum >= outer.extent {
                    return Err(Error::Carry { mode: out.next_path(), inner, outer, sum: *sum });
                }
            }
            image.push(Leaf { extent: run, stride: add(stride, mul(rest, self.last_stride)?)? });
            // This can wrap only after the last run.
            (steps, step) = (runs, step.wrapping_mul(run));
        }
        image.write(out);
        Ok(())
    }
}

/// The quotient and remainder of `a >= 0` and `b > 0`, without dividing in the common cases.
#[inline]
pub(super) fn div_rem(a: i64, b: i64) -> (i64, i64) {
    if a < b {
        (0, a)
    } else if b & (b - 1) == 0 {
        (a >> b.trailing_zeros(), a & (b - 1))
    } else {
        ((a as u64 / b as u64) as i64, (a as u64 % b as u64) as i64)
    }
}
