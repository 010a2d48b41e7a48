use std::ops::Range;

use crate::ScratchPolicy;

/// The largest size, offset or peak: what a signed 64-bit integer holds.
pub const MAX_BYTES: u64 = i64::MAX as u64;
/// The most pools that a plan may have.
pub const MAX_POOLS: usize = 4096;

/// The most buffers and gaps, counted together, that one plan may have.
pub const MAX_BUFFERS: usize = 1 << 23;

/// A block of memory that is needed for a span of time.
///
/// ```
/// use scratch::{Buffer, Gap};
///
/// let tile = Buffer::new(0..10, 4096).aligned(1024).with_gap(Gap::new(3..6));
/// assert_eq!(tile.pinned, None);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    /// When it is live. A buffer that ends at `t` may share bytes with one that starts at `t`.
    pub lifetime: Range<i64>,
    /// Its bytes; may be 0.
    pub size: u64,
    /// Its offset is a multiple of this, which is at least 1.
    pub alignment: u64,
    /// The offset that it must have.
    pub pinned: Option<u64>,
    /// Buffers of different policies never share a byte, whatever their lifetimes.
    pub policy: ScratchPolicy,
    /// Spans within its lifetime, in order and apart, when it needs fewer bytes.
    pub gaps: Vec<Gap>,
    /// The buffer whose bytes it shares.
    pub view: Option<View>,
    /// The positions of buffers that it may overwrite. It may start at the offset of one whose
    /// last instant is its own first.
    pub in_place_of: Vec<usize>,
}

/// Where a [`Buffer`] lies within another. The two may have any lifetimes: the view's bytes are
/// kept from the one to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The other's position among the buffers.
    pub base: usize,
    /// How many bytes into it.
    pub offset: u64,
}

/// A span of time in which a [`Buffer`] keeps its offset but needs only some of its bytes, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gap {
    /// When.
    pub span: Range<i64>,
    /// The buffer's own bytes that it still needs then; empty for none.
    pub window: Range<u64>,
}

impl Gap {
    /// A span in which the buffer needs no memory.
    pub fn new(span: Range<i64>) -> Self {
        Self { span, window: 0..0 }
    }
}

/// Why a [`Buffer`] makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BufferError {
    /// The lifetime runs backwards.
    #[error("the lifetime ends at {1}, before it starts at {0}")]
    Lifetime(i64, i64),
    /// The alignment is 0 or above [`MAX_BYTES`].
    #[error("the alignment {0} is not between 1 and 2^63 - 1")]
    Alignment(u64),
    /// The buffer reaches past [`MAX_BYTES`].
    #[error("the buffer ends past 2^63 - 1 bytes")]
    TooLarge,
    /// The pinned offset breaks the buffer's own alignment.
    #[error("the offset {0} is not a multiple of the alignment {1}")]
    MisalignedPin(u64, u64),
    /// A gap is out of place in time.
    #[error("the gap {0}-{1} runs backwards, leaves the lifetime or overlaps an earlier gap")]
    GapSpan(i64, i64),
    /// A gap keeps bytes that the buffer does not have.
    #[error("the gap's window {0}:{1} runs backwards or leaves the buffer")]
    GapWindow(u64, u64),
    /// An alias names a position past the last buffer.
    #[error("there is no buffer {0}")]
    NoSuchBuffer(usize),
    /// A view reaches out of its base, which has this size.
    #[error("it reaches past the {0} bytes of the buffer that it is an alias of")]
    ViewOutside(u64),
    /// A view's policy is not that of its base.
    #[error("its policy is not that of the buffer that it is an alias of")]
    ViewPolicy,
    /// A chain of views leads back to its start.
    #[error("it is an alias of itself, directly or through others")]
    ViewCycle,
    /// No offset suits both a view and those that it shares bytes with.
    #[error("no offset suits both its own alignment and pin and those of its aliases")]
    ViewConflict,
}

impl Buffer {
    /// An unaligned, unpinned buffer under [`ScratchPolicy::None`].
    pub fn new(lifetime: Range<i64>, size: u64) -> Self {
        let policy = ScratchPolicy::None;
        let (gaps, in_place_of) = Default::default();
        Self { lifetime, size, alignment: 1, pinned: None, policy, gaps, view: None, in_place_of }
    }

    /// This buffer at a multiple of `alignment`.
    pub fn aligned(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    /// This buffer at exactly `offset`.
    pub fn pinned_at(self, offset: u64) -> Self {
        Self { pinned: Some(offset), ..self }
    }

    /// This buffer under `policy`.
    pub fn with_policy(self, policy: ScratchPolicy) -> Self {
        Self { policy, ..self }
    }

    /// This buffer with one more gap, later than those it has.
    pub fn with_gap(mut self, gap: Gap) -> Self {
        self.gaps.push(gap);
        self
    }

    /// This buffer as a view, `offset` bytes into the buffer at position `base`.
    ///
    /// ```
    /// use scratch::{Buffer, Options, plan};
    ///
    /// let buffers = [Buffer::new(0..2, 64), Buffer::new(1..3, 16).alias_of(0, 48)];
    /// assert_eq!(plan(&buffers, &Options::default())?.offsets, [0, 48]);
    /// # Ok::<(), scratch::PlanError>(())
    /// ```
    pub fn alias_of(self, base: usize, offset: u64) -> Self {
        Self { view: Some(View { base, offset }), ..self }
    }

    /// This buffer with leave to overwrite the one at position `input`.
    ///
    /// ```
    /// use scratch::{Buffer, Options, plan};
    ///
    /// let buffers = [Buffer::new(0..2, 64), Buffer::new(1..3, 64).in_place_of(0)];
    /// assert_eq!(plan(&buffers, &Options::default())?.peak, 64);
    /// # Ok::<(), scratch::PlanError>(())
    /// ```
    pub fn in_place_of(mut self, input: usize) -> Self {
        self.in_place_of.push(input);
        self
    }

    /// Checks that the fields agree with each other.
    pub fn validate(&self) -> Result<(), BufferError> {
        let (Range { start, end }, offset) = (self.lifetime.clone(), self.pinned.unwrap_or(0));
        if end < start {
            return Err(BufferError::Lifetime(start, end));
        }
        if !(1..=MAX_BYTES).contains(&self.alignment) {
            return Err(BufferError::Alignment(self.alignment));
        }
        if offset.saturating_add(self.size) > MAX_BYTES {
            return Err(BufferError::TooLarge);
        }
        if !offset.is_multiple_of(self.alignment) {
            return Err(BufferError::MisalignedPin(offset, self.alignment));
        }
        let mut now = start;
        for Gap { span, window } in &self.gaps {
            if ![now, span.start, span.end, end].is_sorted() {
                return Err(BufferError::GapSpan(span.start, span.end));
            }
            if ![window.start, window.end, self.size].is_sorted() {
                return Err(BufferError::GapWindow(window.start, window.end));
            }
            now = span.end;
        }
        Ok(())
    }

    /// The rectangles that the buffer needs, in order of time: when, and which of its own bytes.
    pub fn pieces(&self) -> impl Iterator<Item = (Range<i64>, Range<u64>)> {
        let last = Gap::new(self.lifetime.end..self.lifetime.end);
        let mut now = self.lifetime.start;
        (self.gaps.iter().cloned().chain([last]))
            .flat_map(move |Gap { span, window }| {
                let before = std::mem::replace(&mut now, span.end)..span.start;
                [(before, 0..self.size), (span, window)]
            })
            .filter(|(span, bytes)| !span.is_empty() && !bytes.is_empty())
    }
}

/// How messages name a buffer that has no id.
pub(crate) fn by_position(index: usize) -> String {
    format!("buffer {index}")
}
