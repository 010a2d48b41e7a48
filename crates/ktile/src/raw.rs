//! Tiles whose shape and strides are launch arguments, copied into shared memory as they lie.
//!
//! Each byte keeps its address modulo 16, so `cp.async` moves whole vectors whatever the alignment.

use kgraph::{DataType, Op, Place, Source, Value, op::Queue};

use crate::{Kernel, Lifetime, Registers, transfer::VECTOR_BYTES};

/// Longer than any tile: rows that are copied as one run count as one row of this length.
const ENDLESS: u32 = 1 << 20;
/// What the cache fetches when it is asked for a byte.
const LINE_BYTES: u32 = 128;

/// Shared memory for [`RawTile`]s.
#[derive(Clone, Copy)]
pub struct RawBuffer<'k> {
    pub(crate) k: &'k Kernel,
    place: Place<'k>,
    bytes: u32,
}

/// Some matrices of any alignment, and where their copy lies in shared memory.
///
/// If the rows' pitch is their stride, the tile is one run, gaps and all, and the matrices' pitch is
/// their stride too. Otherwise the matrices follow on evenly, each row is copied alone, and its pitch
/// equals its stride modulo 16 and leaves 15 bytes after it unless it is aligned.
#[derive(Clone, Copy)]
pub struct RawTile<'k> {
    /// Its first element, in a global buffer that starts at a multiple of 16 bytes.
    pub from: Place<'k>,
    /// The type of its elements.
    pub element: DataType,
    /// Its matrices, rows and columns, at least one of each. Columns are contiguous.
    pub shape: [Value<'k>; 3],
    /// The bytes from one row to the next in global memory, as `I32`.
    pub stride: Value<'k>,
    /// A power of two of bytes, at whose multiples all rows start.
    pub alignment: u32,
    /// Whether a product's k runs along its rows.
    pub is_k_major: bool,
    /// The most rows of A, or columns of B, that one wave multiplies.
    pub held: u32,
    /// Where it goes.
    pub buffer: RawBuffer<'k>,
    /// Its place there: a multiple of [`UNIT`](Self::UNIT). It takes [`bytes`](Self::bytes).
    pub start: Value<'k>,
    /// The bytes from one matrix to the next there, and from one row to the next.
    pub pitches: [Value<'k>; 2],
}

impl Kernel {
    /// Closes a group of this thread's copies.
    #[track_caller]
    pub fn commit_copies(&self) {
        self.push(Op::Commit(Queue::Copy));
    }

    /// All waves wait until their lanes can read all but the last `pending` groups of copies.
    #[track_caller]
    pub fn wait_copies(&self, pending: u32) {
        self.push(Op::Wait { queue: Queue::Copy, pending });
        self.sync_waves(self.workgroup.consumers);
    }

    /// Declares a buffer of so many bytes, a multiple of [`RawTile::UNIT`].
    pub fn raw_buffer(&self, name: &str, bytes: u32) -> RawBuffer<'_> {
        RawBuffer { k: self, place: self.allocate(name, bytes, 128, Lifetime::Kernel), bytes }
    }
}

impl<'k> RawBuffer<'k> {
    /// One of so many equal parts, as a stage of a pipeline.
    pub fn stage(&self, index: Value<'k>, stages: u32) -> Self {
        let bytes = self.bytes / stages.max(1) / RawTile::UNIT * RawTile::UNIT;
        Self { place: self.place + index * bytes, bytes, ..*self }
    }

    /// The place at an offset, held so far inside that `reach` bytes from it are too.
    pub fn at(&self, offset: Value<'k>, reach: u32) -> Place<'k> {
        self.place + offset.min(self.bytes.saturating_sub(reach)).max(0)
    }

    /// All waves start copying two tiles, the first to the buffer's start. They are there after
    /// [`Kernel::commit_copies`] and [`Kernel::wait_copies`].
    #[track_caller]
    pub fn copy(&self, tiles: &[RawTile<'k>; 2]) {
        let (k, [_, last]) = (self.k, tiles);
        let end = last.start + last.span() + RawTile::margin(last.held * last.element.bytes());
        let own = k.wave() * RawTile::UNIT;
        let ends = [last.start, end.min(self.bytes)].map(|end| k.keep("end", end - own));
        let cursors = tiles.map(|tile| tile.cursor(k.thread() * VECTOR_BYTES - tile.start));
        self.copy_from(0, &cursors, ends, &Source::caller());
    }

    /// Unrolled, because the checks could not tell one trip's copies from the next one's.
    fn copy_from(&self, first: u32, cursors: &[Cursor<'k>; 2], ends: [Value<'k>; 2], at: &Source) {
        let (k, threads) = (self.k, self.k.workgroup.consumers * self.k.target().lanes);
        let copy = |cursor: &Cursor<'k>| {
            let (from, bytes) = cursor.source(k.value(first));
            let to = (self.place + k.thread() * VECTOR_BYTES + first).address();
            let source_bytes = bytes.min(VECTOR_BYTES).max(0).id();
            k.push_at(Op::CopyAsync { to, from: from.address(), source_bytes }, at.clone());
        };
        let next = first + threads * VECTOR_BYTES;
        k.when(k.value(first).lt(ends[1]) | (first == 0), || {
            k.branch(k.value(first).lt(ends[0]), || copy(&cursors[0]), || copy(&cursors[1]));
            if next < self.bytes {
                self.copy_from(next, cursors, ends, at);
            }
        });
    }
}

impl<'k> RawTile<'k> {
    /// What one wave copies at a time.
    pub const UNIT: u32 = 512;

    /// The shared memory of a tile that has `span` bytes there from its first element to its last.
    /// Products read on past that, by `held_bytes` at most.
    ///
    /// ```
    /// assert_eq!(ktile::RawTile::bytes(600, 64), 1024);
    /// ```
    pub const fn bytes(span: u64, held_bytes: u32) -> u64 {
        (span + Self::margin(held_bytes) as u64).next_multiple_of(Self::UNIT as u64)
    }

    const fn margin(held_bytes: u32) -> u32 {
        3 * VECTOR_BYTES + held_bytes
    }

    /// All waves ask the cache for it. That is no access, so it may precede the wait for other launches.
    pub fn prefetch(&self) {
        let k = self.buffer.k;
        let (round, cursor) = (
            LINE_BYTES * k.workgroup.consumers * k.target().lanes,
            self.cursor(k.thread() * LINE_BYTES),
        );
        k.for_range(0, self.lead() + self.span(), round, |ahead| {
            let (from, bytes) = cursor.source(ahead);
            k.when(k.value(0).lt(bytes), || _ = k.push(Op::Prefetch(from.address())));
        });
    }

    /// The bytes of its first vector that precede it.
    pub(crate) fn lead(&self) -> Value<'k> {
        let k = self.buffer.k;
        match self.alignment >= VECTOR_BYTES {
            true => k.value(0),
            false => k.value(self.from.address().offset).cast(kgraph::Type::I32) & 15,
        }
    }

    fn span(&self) -> Value<'k> {
        let ([matrices, rows, columns], [between, pitch]) = (self.shape, self.pitches);
        (matrices - 1) * between + (rows - 1) * pitch + columns * self.element.bytes()
    }

    /// At an offset of the copy.
    fn cursor(&self, offset: Value<'k>) -> Cursor<'k> {
        let (k, [_, pitch]) = (self.buffer.k, self.pitches);
        let (is_one_run, offset) =
            (self.stride.equals(pitch), k.keep("offset", offset - self.lead()));
        let length = is_one_run.select(ENDLESS, self.shape[2] * self.element.bytes());
        Cursor {
            from: self.from + offset.wide(),
            offset,
            pitch: is_one_run.select(ENDLESS, pitch),
            skipped: self.stride - pitch,
            left: [length, self.span()].map(|bytes| k.keep("left", bytes - offset)),
        }
    }
}

/// A thread's position in the copy of a tile.
struct Cursor<'k> {
    /// Its source if the tile is one run, and its bytes from the first element.
    from: Place<'k>,
    offset: Value<'k>,
    /// The bytes from one run to the next, and how many more the source has.
    pitch: Value<'k>,
    skipped: Value<'k>,
    /// The bytes to the end of the first run, and of the last.
    left: [Value<'k>; 2],
}

impl<'k> Cursor<'k> {
    /// Where the vector so many bytes ahead comes from, and how many bytes its run has from there.
    fn source(&self, ahead: Value<'k>) -> (Place<'k>, Value<'k>) {
        let run = (self.offset + ahead + (VECTOR_BYTES - 1)) / self.pitch;
        let bytes = (self.left[0] + run * self.pitch).min(self.left[1]) - ahead;
        (self.from + run.wide() * self.skipped.wide() + ahead.wide(), bytes)
    }
}

impl<'k> Registers<'k> {
    /// Each wave adds the sums of the waves `apart`, twice `apart` and so on after it, in that order,
    /// until it has `count` of them. All waves call it. They pass their sums through `buffer`.
    #[track_caller]
    pub fn add_over_waves(&self, buffer: RawBuffer<'k>, apart: Value<'k>, count: Value<'k>) {
        let (k, vectors) = (buffer.k, self.vars.len / 4);
        let (waves, bytes) = (k.workgroup.consumers, vectors * RawTile::UNIT);
        let fours = || (0..vectors).map(|at| (at * RawTile::UNIT, self.vars.slice(4 * at, 4)));
        k.require(self.vars.len.is_multiple_of(4), || "waves add up a product's sums".into());
        k.sync_waves(waves);
        for (offset, sums) in fours() {
            let to = buffer.place + k.wave() * bytes + k.lane() * VECTOR_BYTES + offset;
            to.store_if(true, &k.values(sums), VECTOR_BYTES);
        }
        k.sync_waves(waves);
        k.for_range(1, count, 1, |other| {
            let wave = (k.wave() + other * apart).min(waves - 1).max(0);
            for (offset, sums) in fours() {
                let from = buffer.place + wave * bytes + k.lane() * VECTOR_BYTES + offset;
                let theirs = from.load_if(true, self.ty(), VECTOR_BYTES);
                sums.iter().zip(theirs.iter()).for_each(|(sum, it)| k.set(sum, k.value(sum) + it));
            }
        });
    }
}
