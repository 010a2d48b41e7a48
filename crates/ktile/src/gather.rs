//! Copies of rows that indices name. TMA has no such load on `sm_90a`, so a wave uses `cp.async`.

use kgraph::{Op, Value};

use crate::{Global, Shared, transfer::VECTOR_BYTES};

/// Some rows of a matrix, in any order, which one wave copies into shared tiles.
pub struct GatheredRows<'k> {
    matrix: Global<'k, 2>,
    /// Where each row starts, in vectors. Lanes hold the rows in turn.
    starts: Vec<Value<'k>>,
    count: Value<'k>,
}

impl<'k> Global<'k, 2> {
    /// So many of its rows, for tiles of `height`. `index` gives the row for each of a tile's, and is
    /// told whether that is among the first `count`. One outside the matrix stands for the nearest.
    ///
    /// The matrix spans less than 32 GiB, and its rows consist of whole aligned vectors of 16 bytes.
    #[track_caller]
    pub fn gather(
        &self,
        height: u32,
        count: Value<'k>,
        index: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> GatheredRows<'k> {
        let k = self.k;
        k.require(self.alignment.rows, || "only aligned rows can be gathered".into());
        let count = k.keep("count", count);
        let pitch = (self.strides[0] >> VECTOR_BYTES.ilog2()).cast(count.ty());
        let rows = (0..height).step_by(k.target().lanes as usize).map(|first| k.lane() + first);
        let indices: Vec<_> = rows.map(|row| index(row, row.lt(count))).collect();
        let start = |row: Value<'k>| k.keep("start", row.max(0).min(self.shape[0] - 1) * pitch);
        GatheredRows { matrix: *self, starts: indices.into_iter().map(start).collect(), count }
    }
}

impl<'k> GatheredRows<'k> {
    /// Starts copying the columns from `first_column` on into tiles of one layout, side by side. Rows
    /// past the count become zeros, but from row `needed` on they may be left as they are.
    #[track_caller]
    pub fn copy(&self, tiles: &[Shared<'k>], first_column: Value<'k>, needed: Value<'k>) {
        let (Self { matrix, starts, count }, k) = (self, self.matrix.k);
        let (lanes, bytes) = (k.target().lanes, matrix.element.bytes());
        let Some(layout) = tiles.first().map(|it| it.layout) else { return };
        let [height, width] = layout.shape;
        let suits = tiles.iter().all(|it| it.layout == layout && !it.is_transposed)
            && (layout.element, layout.panel_columns()) == (matrix.element, width)
            && height as usize <= starts.len() * lanes as usize;
        if !k.require(suits, || "gathered rows need tiles of their type, one swizzle wide".into()) {
            return;
        }
        let (own, offsets) = tiles[0].vectors(height, (k.lane(), lanes));
        let (offsets, column) = (Vec::from_iter(offsets), k.keep("column", first_column + own[1]));
        let from = matrix.place + k.keep("along", column.wide() * bytes);
        let limit = |ahead: u32| {
            k.keep("limit", (column + ahead * width).lt(matrix.shape[1]).select(*count - own[0], 0))
        };
        let limits: Vec<_> = (0..tiles.len() as u32).map(limit).collect();
        for (offsets, &starts) in offsets.chunk_by(|a, b| a[0] / lanes == b[0] / lanes).zip(starts)
        {
            let is_needed =
                if offsets[0][0] == 0 { k.value(true) } else { k.value(offsets[0][0]).lt(needed) };
            k.when(is_needed, || {
                let start = |[row, _]: &[u32; 2]| k.shuffle(starts, own[0] + row % lanes);
                for (start, &offset) in
                    Vec::from_iter(offsets.iter().map(start)).into_iter().zip(offsets)
                {
                    for ((ahead, tile), &limit) in (0..).zip(tiles).zip(&limits) {
                        k.push(Op::CopyAsync {
                            to: tile.vector_place(own, offset).address(),
                            from: (from + start.wide() * VECTOR_BYTES + ahead * width * bytes)
                                .address(),
                            source_bytes: k.value(offset[0]).lt(limit).select(VECTOR_BYTES, 0).id(),
                        });
                    }
                }
            });
        }
    }
}
