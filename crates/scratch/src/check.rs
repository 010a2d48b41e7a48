//! The verifier of plans. It shares no logic with the planner.
//!
//! It walks through time holding the live byte ranges in address order. As long as those are
//! disjoint, a new range can only overlap the last ones that start before its end. Where views of
//! one buffer overlap, the bytes go to the one that lives longer.

use std::collections::BTreeMap;

use crate::{
    Buffer, BufferError, View,
    alias::{Rectangle, may_overwrite, rectangles, roots},
    buffer::{MAX_POOLS, by_position},
};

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
    /// A view is not where it belongs in its base.
    Detached(usize),
    /// A buffer's pool is not below [`MAX_POOLS`].
    NoSuchPool(usize),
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
    /// The first buffer that it is about.
    pub fn buffer(&self) -> Option<usize> {
        match *self {
            Self::Count { .. } => None,
            Self::Buffer(index, _)
            | Self::Moved(index)
            | Self::Detached(index)
            | Self::NoSuchPool(index)
            | Self::Overlap { buffers: [index, _], .. }
            | Self::MixedPolicies([index, _]) => Some(index),
        }
    }

    /// The message, with buffers named by `label`.
    pub fn describe(&self, label: impl Fn(usize) -> String) -> String {
        match *self {
            Self::Count { buffers, offsets } => format!("{offsets} offsets for {buffers} buffers"),
            Self::Buffer(index, cause) => format!("{}: {cause}", label(index)),
            Self::Moved(index) => format!("{} is not at its pinned offset", label(index)),
            Self::NoSuchPool(index) => format!("{} is in no pool", label(index)),
            Self::Detached(index) => {
                format!("{} is not at its place in the buffer that it is an alias of", label(index))
            }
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
    let peaks = check_pools(buffers, &vec![0; buffers.len()], offsets)?;
    Ok(peaks.first().copied().unwrap_or(0))
}

/// Verifies a plan with a pool and an offset for each buffer. Returns the pools' peaks, up to the
/// last one that is used.
pub fn check_pools(
    buffers: &[Buffer],
    pool_of: &[usize],
    offsets: &[u64],
) -> Result<Vec<u64>, Violation> {
    if let Some(offsets) = [offsets.len(), pool_of.len()].into_iter().find(|&n| n != buffers.len())
    {
        return Err(Violation::Count { buffers: buffers.len(), offsets });
    }
    let mut peaks = Vec::new();
    for (index, (buffer, &offset)) in buffers.iter().zip(offsets).enumerate() {
        if buffer.pinned.is_some_and(|pinned| pinned != offset) {
            return Err(Violation::Moved(index));
        }
        let (placed, pool) = (buffer.clone().pinned_at(offset), pool_of[index]);
        placed.validate().map_err(|cause| Violation::Buffer(index, cause))?;
        if pool >= MAX_POOLS {
            return Err(Violation::NoSuchPool(index));
        }
        peaks.resize(peaks.len().max(pool + 1), 0);
        peaks[pool] = u64::max(peaks[pool], offset + buffer.size);
    }
    let roots = roots(buffers).map_err(|(index, cause)| Violation::Buffer(index, cause))?;
    let is_detached = |&index: &usize| {
        buffers[index].view.is_some_and(|View { base, offset }| {
            (pool_of[index], offsets[index]) != (pool_of[base], offsets[base] + offset)
        })
    };
    if let Some(index) = (0..buffers.len()).find(is_detached) {
        return Err(Violation::Detached(index));
    }
    let mut needed = needed(buffers, |index| Some((pool_of[index], offsets[index])));
    needed.sort_by_key(|rectangle| pool_of[rectangle.buffer]);
    let mut pools = needed.chunk_by_mut(|a, b| pool_of[a.buffer] == pool_of[b.buffer]);
    match pools.find_map(|rectangles| collision(buffers, &roots, rectangles)) {
        Some((buffers, Some(instant))) => Err(Violation::Overlap { buffers, instant }),
        Some((buffers, None)) => Err(Violation::MixedPolicies(buffers)),
        None => Ok(peaks),
    }
}

/// Two of the buffers that have an offset and collide, and when, unless it is their policies that
/// collide. The buffers must be valid at those offsets.
pub(crate) fn find_overlap(
    buffers: &[Buffer],
    roots: &[View],
    offset_of: impl Fn(usize) -> Option<u64>,
) -> Option<([usize; 2], Option<i64>)> {
    collision(buffers, roots, &mut needed(buffers, |index| Some((0, offset_of(index)?))))
}

fn collision(
    buffers: &[Buffer],
    roots: &[View],
    rectangles: &mut [Rectangle],
) -> Option<([usize; 2], Option<i64>)> {
    let pair = |a: usize, b: usize| [a.min(b), a.max(b)];

    rectangles.sort_unstable_by_key(|new| (new.time.start, new.buffer));
    // By first byte, the end and the holder. What has expired is dropped when something runs into it.
    let mut live: BTreeMap<u64, (u64, &Rectangle)> = BTreeMap::new();
    for new in &*rectangles {
        let (low, mut high, mut below) = (new.bytes.start, new.bytes.end, new.bytes.end);
        while let Some((&start, &(end, old))) = live.range(..below).next_back()
            && end > low
        {
            below = start;
            if old.time.end <= new.time.start {
                live.remove(&start);
            } else if roots[old.buffer].base != roots[new.buffer].base {
                return Some((pair(old.buffer, new.buffer), Some(new.time.start)));
            } else if old.time.end > new.time.end {
                live.extend((end < high).then_some((end, (high, new))));
                high = start;
            } else {
                live.remove(&start);
                live.extend((end > high).then_some((high, (end, old))));
                live.extend((start < low).then_some((start, (low, old))));
            }
        }
        live.extend((low < high).then_some((low, (high, new))));
    }

    rectangles.sort_unstable_by_key(|new| (new.bytes.start, new.buffer));
    let mut highest = rectangles.first()?;
    for new in &*rectangles {
        let is_mixed = buffers[new.buffer].policy != buffers[highest.buffer].policy;
        if is_mixed && new.bytes.start < highest.bytes.end {
            return Some((pair(highest.buffer, new.buffer), None));
        }
        highest = std::cmp::max_by_key(highest, new, |rectangle| rectangle.bytes.end);
    }
    None
}

/// What the buffers need in their pools and at their offsets. One that is overwritten in place gives up those bytes
/// for its last instant.
fn needed(buffers: &[Buffer], place_of: impl Fn(usize) -> Option<(usize, u64)>) -> Vec<Rectangle> {
    let mut overwritten = BTreeMap::new();
    for (output, buffer) in buffers.iter().enumerate() {
        for &input in &buffer.in_place_of {
            if place_of(input) == place_of(output) && may_overwrite(buffers, output, input) {
                let bytes = overwritten.entry(input).or_insert(0);
                *bytes = buffer.size.max(*bytes);
            }
        }
    }
    let mut needed = Vec::new();
    for (index, at) in (0..buffers.len()).filter_map(|index| Some((index, place_of(index)?.1))) {
        for mut rectangle in rectangles(buffers, index) {
            let end = rectangle.time.end;
            if let Some(&bytes) = overwritten.get(&index)
                && !rectangle.is_bridge
                && end == buffers[index].lifetime.end
            {
                let (time, bytes) = (end - 1..end, bytes..rectangle.bytes.end);
                needed.push(Rectangle { time, bytes, ..rectangle }.raised(at));
                rectangle.time.end -= 1;
            }
            needed.push(rectangle.raised(at));
        }
    }
    needed.retain(|rectangle| !rectangle.time.is_empty() && !rectangle.bytes.is_empty());
    needed
}
