//! Which thread holds which element of a matrix instruction's operands.

pub mod nvidia;

use crate::{Error, Leaf, TileLayout, tree::Tree};

/// A matrix spread over threads: a layout from `(thread, value)` to a position in the matrix.
///
/// A is M x K, B is K x N, and C and D are M x N.
///
/// ```
/// use layout::fragment::nvidia;
///
/// let accumulator = nvidia::wgmma_accumulator(256)?;
/// assert_eq!((accumulator.threads(), accumulator.values()), (128, 128));
/// assert_eq!(accumulator.position(37, 6)?, [25, 10]);
/// # Ok::<(), layout::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    /// From `(thread, value)` to `row + rows * (column + cols * block)`.
    layout: TileLayout,
    threads: i64,
    rows: i64,
    cols: i64,
}

/// One digit of a thread or value number: its extent, and the axis that it steps along.
#[derive(Clone, Copy)]
enum Digit {
    /// The extent, and the rows that one step moves.
    Row(i64, i64),
    /// The extent, and the columns that one step moves.
    Col(i64, i64),
}

impl Fragment {
    /// From the digits of the thread number and of the value number, each lowest first.
    fn new([rows, cols]: [i64; 2], thread: &[Digit], value: &[Digit]) -> Result<Self, Error> {
        let mode = |digits: &[Digit]| {
            let mut tree = Tree::new(Leaf::UNUSED);
            tree.open(1);
            for &digit in digits {
                tree.push(match digit {
                    Digit::Row(extent, step) => Leaf { extent, stride: step },
                    Digit::Col(extent, step) => Leaf { extent, stride: step * rows },
                });
            }
            tree.close(1);
            TileLayout::from_tree(&tree)
        };
        let (thread, value) = (mode(thread)?, mode(value)?);
        Ok(Self {
            layout: TileLayout::tuple(&[thread, value])?,
            threads: thread.size(),
            rows,
            cols,
        })
    }

    /// The thread-value layout: from `(thread, value)` to `row + rows * column`.
    pub const fn layout(&self) -> &TileLayout {
        &self.layout
    }

    /// The `[rows, columns]` of the matrix.
    pub const fn shape(&self) -> [i64; 2] {
        [self.rows, self.cols]
    }

    /// How many threads share the matrix.
    pub const fn threads(&self) -> i64 {
        self.threads
    }

    /// How many values each thread holds.
    pub const fn values(&self) -> i64 {
        self.layout.size() / self.threads
    }

    /// The `[row, column]` of a thread's value.
    pub const fn position(&self, thread: i64, value: i64) -> Result<[i64; 2], Error> {
        let index = tri!(self.layout.at(&[thread, value]));
        Ok([index % self.rows, index / self.rows % self.cols])
    }

    /// The layout from `(thread, value)` to the row.
    pub fn row_layout(&self) -> TileLayout {
        self.axis(1, self.rows)
    }

    /// The layout from `(thread, value)` to the column.
    pub fn col_layout(&self) -> TileLayout {
        self.axis(self.rows, self.cols)
    }

    fn axis(&self, unit: i64, extent: i64) -> TileLayout {
        let (root, mut tree) = (self.layout.root(), Tree::new(Leaf::UNUSED));
        for (at, leaf) in root.leaves.iter().enumerate() {
            tree.open(root.parens(at).open);
            tree.push(Leaf { stride: leaf.stride / unit % extent, ..*leaf });
            tree.close(root.parens(at).close);
        }
        TileLayout::from_tree(&tree).expect("no stride has grown")
    }
}
