//! The fused epilogue: a function of a product's sums, computed and stored a part at a time.

mod dense;
mod partials;
mod shifted;
mod tma;

use std::ops::Range;

use kgraph::{DataType, Feature, Place, Target, signature::SHARED_ALIGN};

pub use self::partials::Partials;
use crate::{Distribution, Footprint, GlobalTile, Kernel, Lifetime, MatrixScope, Tile};

/// Pairs whose operands are loaded before any of them is stored.
const PAIRS_IN_FLIGHT: u32 = 8;

/// How a tile reaches global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreMethod {
    /// Each thread stores its own elements: any strides, and the least delay.
    Direct,
    /// Contiguous rows of any alignment, in a buffer that starts at a multiple of 16 bytes. They are
    /// shifted in shared memory, and stored 16 bytes at a time.
    Shifted,
    /// As `Shifted`, for a tile that one wave holds and that has whole rows, which follow each other
    /// without gaps. So many rows, a multiple of 8, are stored as one run.
    Dense(u32),
    /// By TMA, through so many buffers a wave, in a [specialized](Kernel::specialize) kernel. That needs
    /// aligned rows, and a tile that is a multiple of 16 wide; or a [transposed](GlobalTile::t) tile of
    /// 16-bit elements, which each warpgroup stages together. Any other is stored directly.
    Tma(u32),
}

impl StoreMethod {
    /// The shared memory of a wave whose rows have so many bytes.
    fn wave_bytes(self, target: &Target, row_bytes: u32) -> u32 {
        match self {
            Self::Direct => 0,
            Self::Dense(rows) => rows.saturating_mul(row_bytes).saturating_add(16),
            Self::Shifted => shifted::rows(target) * (row_bytes.min(shifted::MOST_BYTES) + 16),
            Self::Tma(buffers) => buffers.saturating_mul(target.wave_tile()[0] * tma::ROW_BYTES),
        }
    }

    /// The columns that TMA stores at a time: powers of two, of at most 128 bytes.
    pub fn chunks(columns: u32, element: DataType) -> impl Iterator<Item = Range<u32>> {
        let widest = tma::ROW_BYTES / element.bytes();
        let from = move |start: u32| {
            (start < columns).then(|| start..start + widest.min(1 << (columns - start).ilog2()))
        };
        std::iter::successors(from(0), move |last| from(last.end))
    }
}

/// Each wave's own shared memory for results on their way out.
#[derive(Clone, Copy)]
pub struct Staging<'k> {
    k: &'k Kernel,
    method: StoreMethod,
    /// The start of all waves' parts, and the size of each.
    start: Place<'k>,
    bytes: u32,
}

/// What a fused store computes.
pub trait Epilogue<'k> {
    /// The result in part of the tile. Parts are small, so that few registers are live at once.
    fn result(&self, part: &Distribution<'k>) -> Tile<'k>;

    /// Under [`StoreMethod::Tma`], follows the last part of each of the [chunks](StoreMethod::chunks).
    fn chunk_done(&self, _chunk: usize) {}
}

impl<'k, F: Fn(&Distribution<'k>) -> Tile<'k>> Epilogue<'k> for F {
    fn result(&self, part: &Distribution<'k>) -> Tile<'k> {
        self(part)
    }
}

impl Kernel {
    /// Declares the best stores that the kernel can have. With TMA and a producer, each wave has two
    /// buffers, and fills one while the other is read.
    pub fn staging(&self) -> Staging<'_> {
        let has_tma = self.target().has(Feature::TensorCopy) && self.workgroup.producers > 0;
        let method = if has_tma { StoreMethod::Tma(2) } else { StoreMethod::Direct };
        self.staging_for(method, 0, Lifetime::Kernel)
    }

    /// Declares what `method` needs, where each wave's rows have so many bytes.
    #[track_caller]
    pub fn staging_for(
        &self,
        method: StoreMethod,
        row_bytes: u32,
        lifetime: Lifetime,
    ) -> Staging<'_> {
        let (bytes, is_tma) =
            (method.wave_bytes(&self.target(), row_bytes), matches!(method, StoreMethod::Tma(_)));
        self.require(method != StoreMethod::Tma(0), || "TMA stores need a buffer".into());
        self.has_tma_stores.set(self.has_tma_stores.get() || is_tma);
        let (all, align) = (
            bytes.saturating_mul(self.workgroup.consumers),
            if is_tma { SHARED_ALIGN } else { 16 },
        );
        Staging { k: self, method, start: self.allocate("staging", all, align, lifetime), bytes }
    }
}

impl Footprint<'_> {
    /// With the buffers of [`Kernel::staging_for`].
    pub fn staging(self, method: StoreMethod, row_bytes: u32, lifetime: Lifetime) -> Self {
        let bytes = method.wave_bytes(self.target, row_bytes);
        self.allocate(bytes.saturating_mul(self.workgroup.consumers), lifetime)
    }
}

impl<'k> Staging<'k> {
    /// Writes a tile that is spread as an [accumulator](Distribution::accumulator), rounded to the
    /// tensor's type.
    #[track_caller]
    pub fn store(&self, tile: &Tile<'k>, to: &GlobalTile<'k>) {
        self.store_fused(&tile.distribution, to, &|part: &Distribution<'k>| tile.part(part));
    }

    /// Writes what `epilogue` computes for a tile that is spread as an accumulator.
    #[track_caller]
    pub fn store_fused(
        &self,
        spread: &Distribution<'k>,
        to: &GlobalTile<'k>,
        epilogue: &impl Epilogue<'k>,
    ) {
        let k = self.k;
        if !k.require(spread.0.blocks.is_some(), || "an epilogue stores a product's sums".into())
            || !to.require_held()
        {
            return;
        }
        match self.method {
            StoreMethod::Direct => store_direct(spread, 0..spread.held_columns(), to, epilogue),
            StoreMethod::Dense(rows) => self.store_dense(spread, to, rows, epilogue),
            StoreMethod::Shifted => self.store_shifted(spread, to, epilogue),
            StoreMethod::Tma(buffers)
                if to.suits_tma()
                    && !to.is_clipped(1)
                    && spread.wave_columns().is_multiple_of(16) =>
            {
                self.store_tma(spread, to, false, buffers.max(1), epilogue)
            }
            StoreMethod::Tma(buffers)
                if to.t().suits_tma()
                    && !to.is_clipped(0)
                    && to.element.bytes() == 2
                    && spread.0.blocks.is_some_and(|it| it.scope == MatrixScope::Warpgroup) =>
            {
                self.store_tma(spread, &to.t(), true, buffers.max(1), epilogue)
            }
            StoreMethod::Tma(_) => {
                let chunks = StoreMethod::chunks(spread.wave_columns(), to.element);
                for (chunk, columns) in chunks.enumerate() {
                    store_direct(spread, columns, to, epilogue);
                    epilogue.chunk_done(chunk);
                }
            }
        }
    }
}

/// Each thread stores its own elements in these of its wave's columns.
#[track_caller]
fn store_direct<'k>(
    spread: &Distribution<'k>,
    columns: Range<u32>,
    to: &GlobalTile<'k>,
    epilogue: &impl Epilogue<'k>,
) {
    let fragments = (PAIRS_IN_FLIGHT / spread.0.offsets[0].len() as u32).max(1);
    let width = fragments * to.k.target().wave_tile()[1];
    for first in columns.clone().step_by(width as usize) {
        let part = spread.part([0..u32::MAX, first..columns.end.min(first + width)]);
        result(epilogue, &part).store(to);
    }
}

/// With a value for each element of the part, whatever the epilogue broadcasts.
#[track_caller]
fn result<'k>(epilogue: &impl Epilogue<'k>, part: &Distribution<'k>) -> Tile<'k> {
    part.combine(&[epilogue.result(part)], |values| values[0])
}
