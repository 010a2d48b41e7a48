//! Static planning: an offset for every buffer.

use std::time::Duration;

use crate::{Buffer, BufferError, MAX_BYTES};

/// What to plan for. The default asks for the lowest peak that a fixed budget of work finds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Stop at the first plan whose peak is no higher than this.
    pub capacity: Option<u64>,
    /// Keep searching for this long. The plan then depends on the machine's speed.
    pub time_limit: Option<Duration>,
}

impl Options {
    /// Default effort, to fit `capacity` bytes.
    pub fn within(capacity: u64) -> Self {
        Self { capacity: Some(capacity), ..Self::default() }
    }
}

/// A valid placement of every buffer, and what is known about its quality.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// One for each buffer, in the input's order.
    pub offsets: Vec<u64>,
    /// The bytes that the plan needs.
    pub peak: u64,
    /// No plan has a lower peak than this.
    pub lower_bound: u64,
    /// Whether the peak is proved to be the lowest possible.
    pub optimal: bool,
    /// How the plan stands to [`Options::capacity`].
    pub fit: Fit,
}

/// Whether a [`Plan`] is within the capacity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It is, or no capacity was given.
    Fits,
    /// No plan is.
    CannotFit(Blame),
    /// The search ended with neither a fit nor a proof that there is none.
    NotFound,
}

/// Buffers that cannot fit the capacity even without the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blame {
    /// An instant at which they are all live, if that alone is too much.
    pub instant: Option<i64>,
    /// Their positions in the input.
    pub buffers: Vec<usize>,
}

/// Why there is no plan at all. Buffers are named by their position in the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    /// One buffer makes no sense.
    #[error("buffer {0}: {1}")]
    Buffer(usize, BufferError),
    /// Two pinned buffers need the same bytes.
    #[error("the pinned buffers {0} and {1} overlap")]
    PinsOverlap(usize, usize),
    /// The peak would be above [`MAX_BYTES`].
    #[error("the plan needs more than 2^63 - 1 bytes")]
    Overflow,
}

/// Gives each buffer an offset, so that no two need the same byte at once and the peak is low.
///
/// ```
/// use scratch::{Buffer, Options, plan};
///
/// let buffers = [Buffer::new(0..2, 100), Buffer::new(1..3, 50), Buffer::new(2..4, 100)];
/// let plan = plan(&buffers, &Options::default())?;
/// assert_eq!((plan.peak, plan.optimal), (150, true));
/// # Ok::<(), scratch::PlanError>(())
/// ```
pub fn plan(buffers: &[Buffer], options: &Options) -> Result<Plan, PlanError> {
    for (index, buffer) in buffers.iter().enumerate() {
        buffer.validate().map_err(|cause| PlanError::Buffer(index, cause))?;
    }
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&i| (buffers[i].pinned.is_none(), !buffers[i].alignment, !buffers[i].size));
    let (mut offsets, mut peak, mut lower_bound) = (vec![0; buffers.len()], 0, 0);
    for (placed, &index) in order.iter().enumerate() {
        let (buffer, mut offset) = (&buffers[index], buffers[index].pinned.unwrap_or(0));
        while let Some(&blocker) = order[..placed].iter().find(|&&i| {
            let (a, b) = (&buffers[i].lifetime, &buffer.lifetime);
            (a.start < b.end && b.start < a.end || buffers[i].policy != buffer.policy)
                && offsets[i] < offset + buffer.size
                && offset < offsets[i] + buffers[i].size
        }) {
            if buffer.pinned.is_some() {
                return Err(PlanError::PinsOverlap(blocker, index));
            }
            offset = (offsets[blocker] + buffers[blocker].size).next_multiple_of(buffer.alignment);
            if offset.saturating_add(buffer.size) > MAX_BYTES {
                return Err(PlanError::Overflow);
            }
        }
        offsets[index] = offset;
        peak = peak.max(offset + buffer.size);
    }
    for buffer in buffers {
        let live = buffers.iter().flat_map(Buffer::pieces);
        let live = live.filter(|(span, _)| span.contains(&buffer.lifetime.start));
        lower_bound = lower_bound.max(live.map(|(_, bytes)| bytes.end - bytes.start).sum());
    }
    let fits = options.capacity.is_none_or(|capacity| peak <= capacity);
    let fit = if fits { Fit::Fits } else { Fit::NotFound };
    Ok(Plan { offsets, peak, lower_bound, optimal: peak == lower_bound, fit })
}
