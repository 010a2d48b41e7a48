//! How long the planner may go on.

use std::time::{Duration, Instant};

/// Work is counted in units of about a nanosecond, never measured, so it is the same on every run.
pub(super) type Work = u64;

const BUDGET_PER_PAIR: Work = 150_000;
const FULL_BUDGET: Work = 2_000_000_000;
/// Beyond this many buffers the caches overflow and a unit takes longer, so there are fewer.
const CACHED_BUFFERS: Work = 20_000;
const UNCACHED_BUDGET: Work = 1_900_000_000;
const BUDGET_PER_BUFFER: Work = 14_000;

/// A budget of work, a deadline, or both.
#[derive(Debug)]
pub(super) struct Effort {
    budget: Work,
    spent: Work,
    deadline: Option<Instant>,
}

impl Effort {
    /// Without a time limit, small inputs get little work and huge ones get work in proportion.
    pub(super) fn new(buffers: usize, time_limit: Option<Duration>) -> Self {
        let buffers = buffers as Work;
        let default = match buffers {
            ..=CACHED_BUFFERS => FULL_BUDGET.min(BUDGET_PER_PAIR * buffers * buffers),
            _ => UNCACHED_BUDGET.max(BUDGET_PER_BUFFER * buffers),
        };
        Self {
            budget: if time_limit.is_some() { Work::MAX } else { default },
            spent: 0,
            deadline: time_limit.and_then(|limit| Instant::now().checked_add(limit)),
        }
    }

    pub(super) fn spend(&mut self, work: Work) {
        self.spent = self.spent.saturating_add(work);
    }

    pub(super) fn spent(&self) -> Work {
        self.spent
    }

    /// The work that is left, which under a time limit is all but endless.
    pub(super) fn left(&self) -> Work {
        self.budget.saturating_sub(self.spent)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent >= self.budget || self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    /// Runs `job` on a fraction of the work and time that are left.
    pub(super) fn share<T>(&mut self, fraction: f64, job: impl FnOnce(&mut Self) -> T) -> T {
        let budget = (self.left() as f64 * fraction) as Work;
        let deadline = self
            .deadline
            .map(|end| end - end.saturating_duration_since(Instant::now()).mul_f64(1.0 - fraction));
        let mut part = Self { budget, spent: 0, deadline };
        let result = job(&mut part);
        self.spend(part.spent);
        result
    }
}
