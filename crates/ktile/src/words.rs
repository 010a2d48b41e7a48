//! Unswizzled tiles of 32-bit words, for data that is stored in the order in which lanes read it.

use kgraph::{
    DataType, Op, Place, Type, Value,
    op::{Swizzle, Tile},
};

use crate::{GlobalTile, Kernel, transfer::VECTOR_BYTES};

const WORD_BYTES: u32 = 4;
/// The longest side of what TMA loads at once.
const MOST_SIDE: u32 = 256;

/// A row-major tile of `I32` in shared memory. TMA fills it with one load, however wide its rows are.
///
/// ```
/// use ktile::{DataType::I32, Kernel, Target};
///
/// let k = Kernel::new("words", Target::SM_80, 1);
/// let from = k.input("from", I32, [k.size("rows"), k.size("columns")]);
/// let words = k.words_at(k.shared("words", 1024, 128), [2, 128]);
/// words.copy(&from.at([k.value(0); 2]));
/// k.finish_copies();
/// assert_eq!(words.read(k.lane() * 4 + 128, 4).len(), 4);
/// k.finish()?;
/// # Ok::<(), ktile::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Words<'k> {
    k: &'k Kernel,
    pub(crate) place: Place<'k>,
    shape: [u32; 2],
}

impl Kernel {
    /// The tile that starts at a multiple of 128 bytes. It has up to 256 rows, of up to 256 words in fours.
    #[track_caller]
    pub fn words_at<'k>(&'k self, place: Place<'k>, shape: [u32; 2]) -> Words<'k> {
        let fits = shape.iter().all(|side| (1..=MOST_SIDE).contains(side))
            && shape[1].is_multiple_of(VECTOR_BYTES / WORD_BYTES);
        self.require(fits, || {
            format!("a tile of words cannot be {shape:?}: its sides go up to 256, and its rows come in fours")
        });
        Words { k: self, place, shape: if fits { shape } else { [1, 4] } }
    }
}

impl<'k> Words<'k> {
    /// Reads 1, 2 or 4 words from a multiple of that count on. Words are numbered row by row.
    #[track_caller]
    pub fn read(self, first: Value<'k>, count: u32) -> Vec<Value<'k>> {
        self.k.has_lane_reads.set(true);
        self.k.values((self.place + first * WORD_BYTES).load_if(
            true,
            Type::I32,
            count.saturating_mul(WORD_BYTES),
        ))
    }

    /// All waves start copying an aligned tile here, as [`Shared::copy`](crate::Shared::copy) does.
    #[track_caller]
    pub fn copy(self, from: &GlobalTile<'k>) {
        let (k, length) = (self.k, VECTOR_BYTES / WORD_BYTES);
        if !self.takes(from) {
            return;
        }
        let (threads, across) = (k.workgroup.consumers * k.target().lanes, self.shape[1] / length);
        let vectors = self.shape[0] * across;
        for first in (0..vectors).step_by(threads as usize) {
            // Where it can, each trip differs from the first by a literal.
            let (index, below) = match first.is_multiple_of(across) {
                true => (k.thread(), first / across),
                false => (k.thread() + first, 0),
            };
            let own = [index / across, index % across * length];
            let (at, exists) = ([own[0] + below, own[1]], from.has(own, [below, 0]));
            let bytes = from.remaining(1, own[1]).min(length) * WORD_BYTES;
            let copy = Op::CopyAsync {
                to: (self.place + (k.thread() + first) * VECTOR_BYTES).address(),
                from: from.checked(from.place_of(own, [below, 0]), at),
                source_bytes: exists.select(bytes, 0).id(),
            };
            k.when(k.thread().lt(vectors - first), || _ = k.push(copy));
        }
    }

    /// One lane asks the L2 cache for a tile of this shape, as [`GlobalTile::prefetch`] does.
    #[track_caller]
    pub fn prefetch(self, from: &GlobalTile<'k>) {
        if from.suits_tma() {
            self.k.push(Op::PrefetchTile(self.source(from)));
        }
    }

    /// What TMA loads into it.
    #[track_caller]
    pub(crate) fn source(self, from: &GlobalTile<'k>) -> Tile {
        self.takes(from);
        from.tma([self.k.value(0); 2], self.shape, Swizzle::None)
    }

    #[track_caller]
    fn takes(self, from: &GlobalTile<'k>) -> bool {
        self.k.require(from.element == DataType::I32 && from.alignment.rows, || {
            "words come from an aligned tensor of i32".into()
        })
    }
}
