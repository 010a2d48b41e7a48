use core::{fmt, str::FromStr};

use crate::{Error, MAX_LEAVES, TileLayout, error::mul};

/// The order of a matrix's elements in memory.
///
/// ```
/// use layout::{Layout, Operand};
///
/// const STRIDES: Option<[i64; 2]> = Layout::Row.strides(32, 64);
/// assert_eq!(STRIDES, Some([64, 1]));
/// assert_eq!("auto".parse::<Layout>()?.resolve(Operand::B), Layout::Col);
/// # Ok::<(), layout::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layout {
    /// Each row is contiguous.
    Row,
    /// Each column is contiguous.
    Col,
    /// Not chosen yet: see [`resolve`](Self::resolve) and [`from_strides`](Self::from_strides).
    #[default]
    Auto,
}

/// A tensor's role in `D = A x B + C`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operand {
    /// The left factor, M x K.
    A,
    /// The right factor, K x N.
    B,
    /// The addend, M x N.
    C,
    /// The result, M x N.
    D,
}

impl Layout {
    /// `Row`, `Col` or `Auto`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Row => "Row",
            Self::Col => "Col",
            Self::Auto => "Auto",
        }
    }

    /// Whether this describes a tensor of `rank`: `Row` and `Col` describe matrices, `Auto` nothing.
    pub const fn is_valid_for_rank(self, rank: usize) -> bool {
        rank == 2 && !matches!(self, Self::Auto)
    }

    /// The stride between rows for `Row` and between columns for `Col`; `None` for `Auto`.
    pub const fn leading_dim_stride(self, strides: [i64; 2]) -> Option<i64> {
        match self {
            Self::Row => Some(strides[0]),
            Self::Col => Some(strides[1]),
            Self::Auto => None,
        }
    }

    /// The row and column strides of a matrix without padding; `None` for `Auto`.
    pub const fn strides(self, rows: i64, cols: i64) -> Option<[i64; 2]> {
        match self {
            Self::Row => Some([cols, 1]),
            Self::Col => Some([1, rows]),
            Self::Auto => None,
        }
    }

    /// A tensor of any rank without padding: the last mode is fastest for `Row`, the first for `Col`.
    ///
    /// ```
    /// use layout::{Layout, layout};
    ///
    /// assert_eq!(Layout::Row.packed(&[2, 3, 4]), Ok(layout!("(2,3,4):(12,4,1)")));
    /// ```
    pub const fn packed(self, shape: &[i64]) -> Result<TileLayout, Error> {
        if matches!(self, Self::Auto) {
            return Err(Error::Unsupported("Auto has no strides: resolve it first"));
        } else if shape.len() > MAX_LEAVES {
            return Err(Error::TooManyLeaves);
        }
        let (mut strides, mut stride, mut done) = ([0; MAX_LEAVES], 1, 0);
        while done < shape.len() {
            let mode = if matches!(self, Self::Row) { shape.len() - 1 - done } else { done };
            strides[mode] = stride;
            stride = tri!(mul(stride, shape[mode]));
            done += 1;
        }
        TileLayout::strided(shape, strides.split_at(shape.len()).0)
    }

    /// The order of the same memory read as the transposed matrix.
    pub const fn transposed(self) -> Self {
        match self {
            Self::Row => Self::Col,
            Self::Col => Self::Row,
            Self::Auto => Self::Auto,
        }
    }

    /// Replaces `Auto` by what matrix units read best: K contiguous in A and B, rows in C and D.
    pub const fn resolve(self, role: Operand) -> Self {
        match (self, role) {
            (Self::Auto, Operand::B) => Self::Col,
            (Self::Auto, _) => Self::Row,
            (chosen, _) => chosen,
        }
    }

    /// The order of a matrix with these strides, padded or not.
    ///
    /// `None` when neither rows nor columns are contiguous, or when they overlap.
    pub const fn from_strides(shape: [i64; 2], strides: [i64; 2]) -> Option<Self> {
        let ([rows, cols], [row_stride, col_stride]) = (shape, strides);
        // The stride of an extent of 1 is never used, so it may be anything.
        let by_rows = (cols <= 1 || col_stride == 1) && (rows <= 1 || row_stride >= cols);
        let by_cols = (rows <= 1 || row_stride == 1) && (cols <= 1 || col_stride >= rows);
        match (by_rows, by_cols) {
            (true, true) if row_stride == 1 && col_stride != 1 => Some(Self::Col),
            (true, _) => Some(Self::Row),
            (false, true) => Some(Self::Col),
            (false, false) => None,
        }
    }
}

impl TileLayout {
    /// [`Layout::from_strides`] if this is a matrix: two modes that each coalesce to one leaf.
    pub fn order(&self) -> Option<Layout> {
        let leaf = |index| match *self.mode(index).ok()?.coalesce().leaves() {
            [leaf] if self.rank() == 2 => Some(leaf),
            _ => None,
        };
        let (rows, cols) = (leaf(0)?, leaf(1)?);
        Layout::from_strides([rows.extent, cols.extent], [rows.stride, cols.stride])
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads `row`, `col`, `column` or `auto` in any case, the first three also with `major` after them.
impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const NAMES: [(&str, Layout); 7] = [
            ("row", Layout::Row),
            ("rowmajor", Layout::Row),
            ("col", Layout::Col),
            ("colmajor", Layout::Col),
            ("column", Layout::Col),
            ("columnmajor", Layout::Col),
            ("auto", Layout::Auto),
        ];
        let letters = text.trim().bytes().filter(|byte| !b" -_".contains(byte));
        let letters = letters.map(|letter| letter.to_ascii_lowercase());
        let known = NAMES.into_iter().find(|(name, _)| letters.clone().eq(name.bytes()));
        known.map(|(_, layout)| layout).ok_or(Error::UnknownOrder)
    }
}
