//! Swizzled tiles in shared memory.

use std::ops::Range;

use kgraph::{
    DataType, Place, Value,
    op::{SharedMatrix, Swizzle},
    signature::SHARED_ALIGN,
};

use crate::{Kernel, Lifetime};

/// The rows after which every swizzle repeats.
pub(crate) const SWIZZLE_ROWS: u32 = 8;

/// The type and shape of a [`Shared`] tile. It is cut into panels of columns, each as wide as the
/// widest swizzle that divides a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedLayout {
    /// The type of its elements.
    pub element: DataType,
    /// Its rows, a multiple of 8 up to 256, and its columns, a multiple of 32 bytes.
    pub shape: [u32; 2],
}

impl SharedLayout {
    /// `rows` by `columns` elements.
    pub const fn new(element: DataType, rows: u32, columns: u32) -> Self {
        Self { element, shape: [rows, columns] }
    }

    /// Its size.
    pub const fn bytes(self) -> u32 {
        self.shape[0].saturating_mul(self.row_bytes())
    }

    const fn row_bytes(self) -> u32 {
        self.shape[1].saturating_mul(self.element.bytes())
    }

    pub(crate) fn swizzle(self) -> Swizzle {
        let fits = |swizzle: &Swizzle| self.row_bytes().is_multiple_of(swizzle.width());
        [Swizzle::B128, Swizzle::B64, Swizzle::B32].into_iter().find(fits).unwrap_or(Swizzle::None)
    }

    /// The columns of a panel.
    pub(crate) fn panel_columns(self) -> u32 {
        self.swizzle().width() / self.element.bytes()
    }

    /// Itself, or a small layout once the kernel has been told what is wrong with it.
    #[track_caller]
    pub(crate) fn checked(self, k: &Kernel) -> Self {
        let (rows, row_bytes) = (self.shape[0], self.row_bytes());
        let fits = (1..=256).contains(&rows)
            && rows.is_multiple_of(SWIZZLE_ROWS)
            && (1..=1 << 15).contains(&row_bytes)
            && row_bytes.is_multiple_of(32);
        let cause = || {
            format!(
                "a shared tile cannot be {rows} rows of {row_bytes} bytes: rows come in eights, up to 256, and their bytes in multiples of 32"
            )
        };
        if k.require(fits, cause) { self } else { Self::new(self.element, SWIZZLE_ROWS, 32) }
    }
}

/// A tile in shared memory, or its transpose.
#[derive(Clone, Copy)]
pub struct Shared<'k> {
    pub(crate) k: &'k Kernel,
    pub(crate) place: Place<'k>,
    pub(crate) layout: SharedLayout,
    pub(crate) is_transposed: bool,
    /// The tiles side by side that an operand spans.
    pub(crate) tiles: u32,
}

impl Kernel {
    /// Declares a shared tile.
    #[track_caller]
    pub fn shared_tile(&self, name: &str, layout: SharedLayout) -> Shared<'_> {
        let layout = layout.checked(self);
        Shared::new(
            self,
            self.allocate(name, layout.bytes(), SHARED_ALIGN, Lifetime::Kernel),
            layout,
        )
    }

    /// The tile that starts at a place in shared memory, a multiple of 1,024 bytes.
    #[track_caller]
    pub fn shared_tile_at<'k>(&'k self, place: Place<'k>, layout: SharedLayout) -> Shared<'k> {
        Shared::new(self, place, layout.checked(self))
    }
}

impl<'k> Shared<'k> {
    pub(crate) fn new(k: &'k Kernel, place: Place<'k>, layout: SharedLayout) -> Self {
        Self { k, place, layout, is_transposed: false, tiles: 1 }
    }

    /// The same memory with rows and columns exchanged, as an operand of a product.
    pub fn t(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// As B of a warpgroup's product: this tile and those that follow it in memory, side by side.
    #[track_caller]
    pub fn joined(self, tiles: u32) -> Self {
        let is_one_panel = self.layout.shape[1] == self.layout.panel_columns();
        self.k.require(!self.is_transposed || is_one_panel, || {
            "K-major tiles are joined only up to 128 bytes of k".into()
        });
        Self { tiles, ..self }
    }

    /// Its rows and columns.
    pub fn shape(self) -> [u32; 2] {
        let [rows, columns] = self.layout.shape;
        let [rows, columns] = if self.is_transposed { [columns, rows] } else { [rows, columns] };
        [rows, columns.saturating_mul(self.tiles)]
    }

    /// Where the stored element at these indices would be without the swizzle.
    fn unswizzled(self, [row, column]: [Value<'k>; 2]) -> Place<'k> {
        let (layout, width) = (self.layout, self.layout.swizzle().width());
        let (panel, within) = (column / layout.panel_columns(), column % layout.panel_columns());
        self.place
            + panel * (layout.shape[0] * width)
            + row * width
            + within * layout.element.bytes()
    }

    /// Where the stored element at `base + offset` is. The base's row is a multiple of 8, and the offset
    /// stays in its panel. The base is outside the swizzle, so that nearby addresses differ by literals.
    pub fn place_of(self, base: [Value<'k>; 2], offset: [Value<'k>; 2]) -> Place<'k> {
        let (columns, width) = (self.layout.panel_columns(), self.layout.swizzle().width());
        let swizzle = layout::Swizzle::spanning(width.into()).unwrap_or(layout::Swizzle::NONE);
        let within =
            offset[0] * width + (base[1] % columns + offset[1]) * self.layout.element.bytes();
        self.place
            + base[1] / columns * (self.layout.shape[0] * width)
            + base[0] * width
            + swizzle.apply_expr(within)
    }

    /// The stored row that this lane addresses when `ldmatrix` or `stmatrix` moves 16 rows of 8 or 16
    /// columns.
    pub(crate) fn matrix_row(self, row: Value<'k>, columns: Range<u32>) -> Place<'k> {
        let (lane, column) =
            (self.k.lane() % (2 * columns.len() as u32), self.k.value(columns.start));
        match self.is_transposed {
            false => self.place_of([row, column], [lane % 16, lane / 16 * 8]),
            true => self.place_of([column, row], [lane / 16 * 8 + lane % 8, lane / 8 % 2 * 8]),
        }
    }

    /// The operand of an asynchronous product that starts at `outer`, along m or n, and at `k`.
    pub(crate) fn matrix(self, is_k_major: bool, outer: Value<'k>, k: u32) -> SharedMatrix {
        let (SharedLayout { element, shape }, swizzle, k) =
            (self.layout, self.layout.swizzle(), self.k.value(k));
        let at = self.unswizzled(if is_k_major { [outer, k] } else { [k, outer] }).address();
        let panel_stride = (!is_k_major).then_some(shape[0] * swizzle.width());
        SharedMatrix {
            at,
            element,
            swizzle,
            group_stride: SWIZZLE_ROWS * swizzle.width(),
            panel_stride,
        }
    }
}
