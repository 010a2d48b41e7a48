//! What the planner is asked, and what it answers.

use std::time::Duration;

use crate::{BufferError, MAX_BUFFERS, buffer::by_position};

/// What to plan for. The default asks for the lowest peak that a fixed budget of work finds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Stop at the first plan whose peak is no higher than this. With pins among 64 to 2,048
    /// buffers, it also raises the default effort fivefold.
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
    /// No plan has a lower peak than this: the most bytes live at once, summed over the policies, or
    /// the top of the highest single buffer if that is more.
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
#[error("{}", self.describe(by_position))]
pub enum PlanError {
    /// One buffer makes no sense.
    Buffer(usize, BufferError),
    /// Two pinned buffers need the same bytes.
    PinsOverlap(usize, usize),
    /// The peak would be above [`MAX_BYTES`](crate::MAX_BYTES).
    Overflow,
    /// There are more buffers and gaps than [`MAX_BUFFERS`].
    TooMany,
    /// A buffer has no request, or asks for a pool that is not there, or for another than its base.
    Pool(usize),
    /// A pinned buffer does not say in which of several pools.
    PinWithoutPool(usize),
    /// A buffer's weight is negative or not finite.
    Weight(usize),
}

impl PlanError {
    /// The message, with buffers named by `label`.
    pub fn describe(&self, label: impl Fn(usize) -> String) -> String {
        match *self {
            Self::Buffer(index, cause) => format!("{}: {cause}", label(index)),
            Self::PinsOverlap(a, b) => format!("the pins of {} and {} overlap", label(a), label(b)),
            Self::Pool(index) => format!(
                "{}: its pool is unknown, or not that of the buffers that it shares bytes with",
                label(index)
            ),
            Self::PinWithoutPool(index) => format!("{} has an offset but no pool", label(index)),
            Self::Weight(index) => {
                format!("{}: its weight is negative or not finite", label(index))
            }
            Self::Overflow => "the plan needs more than 2^63 - 1 bytes".into(),
            Self::TooMany => format!("more than {MAX_BUFFERS} buffers and gaps"),
        }
    }
}
