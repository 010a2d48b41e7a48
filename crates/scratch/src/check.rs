//! The verifier of plans. It shares no logic with the planner.
//!
//! It walks through time holding the live byte ranges in address order. As long as those are
//! disjoint, a new range can only overlap the last one that starts before its end.

use std::{collections::BTreeMap, ops::Range};

use crate::{Buffer, BufferError, buffer::by_position};

/// The first thing found wrong with a plan. Buffers are named by their position in the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.describe(by_position))]
pub enum Violation {
    /// There is not one offset for each buffer.
    Count {
        /// How many buffers there are.
        buffers: usize,
        /// How many offsets there are.
        offsets: usize,
    },
    /// A buffer makes no sense, or is misaligned or out of range at its offset.
    Buffer(usize, BufferError),
    /// A pinned buffer is somewhere else.
    Moved(usize),
    /// Two buffers need the same byte at the same time.
    Overlap {
        /// The two, in the input's order.
        buffers: [usize; 2],
        /// When the overlap begins.
        instant: i64,
    },
    /// Two buffers of different policies use the same byte, at whatever times.
    MixedPolicies([usize; 2]),
}

impl Violation {
    /// The message, with buffers named by `label`.
    pub fn describe(&self, label: impl Fn(usize) -> String) -> String {
        match *self {
            Self::Count { buffers, offsets } => format!("{offsets} offsets for {buffers} buffers"),
            Self::Buffer(index, cause) => format!("{}: {cause}", label(index)),
            Self::Moved(index) => format!("{} is not at its pinned offset", label(index)),
            Self::Overlap { buffers: [a, b], instant } => {
                format!("{} and {} overlap at time {instant}", label(a), label(b))
            }
            Self::MixedPolicies([a, b]) => {
                format!("{} and {} share bytes but not a policy", label(a), label(b))
            }
        }
    }
}

/// Verifies that `offsets` is a valid plan for `buffers`, and returns its peak.
///
/// ```
/// use scratch::{Buffer, Violation, check};
///
/// let buffers = [Buffer::new(0..2, 100), Buffer::new(1..3, 50)];
/// assert_eq!(check(&buffers, &[0, 100]), Ok(150));
/// assert_eq!(check(&buffers, &[0, 99]), Err(Violation::Overlap { buffers: [0, 1], instant: 1 }));
/// ```
pub fn check(buffers: &[Buffer], offsets: &[u64]) -> Result<u64, Violation> {
    if buffers.len() != offsets.len() {
        return Err(Violation::Count { buffers: buffers.len(), offsets: offsets.len() });
    }
    let mut peak = 0;
    for (index, (buffer, &offset)) in buffers.iter().zip(offsets).enumerate() {
        if buffer.pinned.is_some_and(|pinned| pinned != offset) {
            return Err(Violation::Moved(index));
        }
        let placed = buffer.clone().pinned_at(offset);
        placed.validate().map_err(|cause| Violation::Buffer(index, cause))?;
        peak = peak.max(offset + buffer.size);
    }
    match find_overlap(buffers, |index| Some(offsets[index])) {
        Some((buffers, Some(instant))) => Err(Violation::Overlap { buffers, instant }),
        Some((buffers, None)) => Err(Violation::MixedPolicies(buffers)),
        None => Ok(peak),
    }
}

struct Rectangle {
    buffer: usize,
    time: Range<i64>,
    bytes: Range<u64>,
}

/// Two of the buffers that have an offset and collide, and when, unless it is their policies that
/// collide. The buffers must be valid at those offsets.
pub(crate) fn find_overlap(
    buffers: &[Buffer],
    offset_of: impl Fn(usize) -> Option<u64>,
) -> Option<([usize; 2], Option<i64>)> {
    let placed = (0..buffers.len()).filter_map(|buffer| Some((buffer, offset_of(buffer)?)));
    let mut rectangles: Vec<Rectangle> = placed
        .flat_map(|(buffer, at)| {
            let shifted = move |bytes: Range<u64>| at + bytes.start..at + bytes.end;
            (buffers[buffer].pieces()).map(move |(time, bytes)| Rectangle {
                buffer,
                time,
                bytes: shifted(bytes),
            })
        })
        .collect();
    let pair = |a: usize, b: usize| [a.min(b), a.max(b)];

    rectangles.sort_unstable_by_key(|new| (new.time.start, new.buffer));
    // Ranges that have expired are dropped only when a new one runs into them.
    let mut live: BTreeMap<u64, &Rectangle> = BTreeMap::new();
    for new in &rectangles {
        while let Some((&start, old)) = live.range(..new.bytes.end).next_back()
            && old.bytes.end > new.bytes.start
        {
            if old.time.end > new.time.start {
                return Some((pair(old.buffer, new.buffer), Some(new.time.start)));
            }
            live.remove(&start);
        }
        live.insert(new.bytes.start, new);
    }

    rectangles.sort_unstable_by_key(|new| (new.bytes.start, new.buffer));
    let mut highest = rectangles.first()?;
    for new in &rectangles {
        let is_mixed = buffers[new.buffer].policy != buffers[highest.buffer].policy;
        if is_mixed && new.bytes.start < highest.bytes.end {
            return Some((pair(highest.buffer, new.buffer), None));
        }
        highest = std::cmp::max_by_key(highest, new, |rectangle| rectangle.bytes.end);
    }
    None
}
