//! Copies of rows that indices name. TMA has no such load on `sm_90a`, so the producer's waves use
//! `cp.async`. One wave alone would start them too slowly.

use kgraph::{Op, Value};

use crate::{Global, Kernel, Shared, SharedLayout, transfer::VECTOR_BYTES};

/// Some rows of a matrix, in any order, which the producer's waves copy into shared tiles.
pub struct GatheredRows<'k> {
    matrix: Global<'k, 2>,
    layout: SharedLayout,
    /// Where each of this thread's rows starts, in vectors.
    starts: Vec<Value<'k>>,
    /// The rows that exist, from this thread's first on.
    remaining: Value<'k>,
}

impl<'k> Global<'k, 2> {
    /// So many of its rows, for tiles of one swizzle's width. `index` gives the row for each of a tile's,
    /// and is told whether that is among the first `count`. One outside the matrix stands for the nearest.
    ///
    /// The matrix spans less than 32 GiB, and its rows consist of whole aligned vectors of 16 bytes.
    #[track_caller]
    pub fn gather(
        &self,
        layout: SharedLayout,
        count: Value<'k>,
        index: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> GatheredRows<'k> {
        let (k, layout) = (self.k, layout.checked(self.k));
        let suits = (layout.element, layout.panel_columns()) == (self.element, layout.shape[1]);
        k.require(self.alignment.rows && suits, || {
            "a gather needs aligned rows, and tiles of their type that are one swizzle wide".into()
        });
        let ([first, _], offsets) = layout.vectors(layout.shape[0], sharers(k));
        let remaining = k.keep("remaining", count.min(layout.shape[0]) - first);
        let index = |[row, _]: [u32; 2]| index(first + row, k.value(row).lt(remaining));
        let indices: Vec<_> = offsets.map(index).collect();
        let pitch = (self.strides[0] >> VECTOR_BYTES.ilog2()).cast(count.ty());
        let start = |row: Value<'k>| k.keep("start", row.max(0).min(self.shape[0] - 1) * pitch);
        let starts = indices.into_iter().map(start).collect();
        GatheredRows { matrix: *self, layout, starts, remaining }
    }
}

impl<'k> GatheredRows<'k> {
    /// Starts copying the columns from `first_column` on into a tile. Rows past the count become zeros.
    #[track_caller]
    pub fn copy(&self, to: Shared<'k>, first_column: Value<'k>) {
        let (Self { matrix, layout, starts, remaining }, k) = (self, self.matrix.k);
        let suits = to.layout == *layout && !to.is_transposed;
        if !k.require(suits, || "the rows were gathered for another tile".into()) {
            return;
        }
        let (own, offsets) = layout.vectors(layout.shape[0], sharers(k));
        let column = first_column + own[1];
        let from = matrix.place + k.keep("along", column.wide() * matrix.element.bytes());
        let limit = k.keep("limit", column.lt(matrix.shape[1]).select(*remaining, 0));
        for (offset @ [row, _], start) in offsets.zip(starts) {
            let copy = Op::CopyAsync {
                to: to.vector_place(own, offset).address(),
                from: (from + start.wide() * VECTOR_BYTES).address(),
                source_bytes: k.value(row).lt(limit).select(VECTOR_BYTES, 0).id(),
            };
            k.when(own[0].lt(layout.shape[0] - row), || _ = k.push(copy));
        }
    }
}

/// This thread's number among the producer's, and their count.
fn sharers(k: &Kernel) -> (Value<'_>, u32) {
    let (lanes, waves) = (k.target().lanes, k.workgroup.producers.max(1));
    (k.wave() % waves * lanes + k.lane(), waves * lanes)
}
