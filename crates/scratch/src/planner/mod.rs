//! Static planning: an offset for every buffer.
//!
//! [`aliases`] are merged into plain buffers. Each policy gets an [`arena`], which falls into parts that do not meet in time. The highest part
//! is lowered by a [`portfolio`] of methods built on [`sweep`], [`fusion`], [`embedding`],
//! [`repair`] and [`search`].

mod aliases;
mod arena;
mod bound;
mod effort;
mod embedding;
mod first_fit;
mod fuser;
mod fusion;
mod instance;
mod method;
mod offers;
mod outcome;
mod pairwise;
mod placer;
pub mod pools;
mod portfolio;
mod repair;
mod rounds;
mod search;
mod solve;
mod sweep;

use self::{
    bound::Bound,
    effort::Effort,
    solve::{Solution, solve},
};
use crate::{Buffer, MAX_BUFFERS, MAX_BYTES, View, alias, check::find_overlap};

#[cfg(feature = "tflite")]
pub(crate) use self::first_fit::place_in_order;
pub use self::{
    method::Method,
    outcome::{Blame, Fit, Options, Plan, PlanError},
};

/// Blame that only a search can find is narrowed down when it falls on no more buffers than this.
const MAX_NARROWED: usize = 64;

/// Gives each buffer an offset, so that no two need the same byte at once and the peak is low.
///
/// Aliases are merged into plain buffers, with several choices of reuse. The input is cut where no
/// buffer crosses, and the highest part is worked on until it meets the bound or the effort is
/// spent. These methods take turns, and the more promising get more.
///
/// | Method | Idea | Best on |
/// |---|---|---|
/// | Sweep | Goes up through memory and gives each free span of time the longest buffer that fits. The next pass weighs time more where this one ended too high | Real models, at any size |
/// | Rows | A sweep that fills each free span with the best row of buffers: one that leaves no slivers and has a level top | Full memory with hundreds of buffers live |
/// | Largest first | Plans the largest buffers by themselves, then gives each of the rest the lowest hole | Large inputs with slack |
/// | Fusion | Joins a stack of buffers that ends to an equally tall one that starts, until few blocks are left | Full memory that straight cuts divide |
/// | Pinned fusion | Fuses the pins too. A pin leaves its block a few offsets, and the search chooses among them | Small hard inputs with pins |
/// | Embedding | A plan that wastes nothing is a plane drawing of the graph of handovers. A PQ-tree finds one, going forwards and backwards through time in turn | Full memory that no straight cut divides |
/// | Search | Complete depth-first search with restarts, on up to 2,048 buffers or blocks | Small hard inputs, and proofs |
/// | Repair | Searches afresh among the buffers round one that sticks out. Up to 20,000 buffers | Plans that nearly fit |
///
/// The search does not try plans in which policies alternate, or in which one buffer tucks in under
/// another's window. For up to 32 rectangles, a slower search that does has the last word.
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
    plan_with_progress(buffers, options, |_| ())
}

/// Like [`plan`], and tells `on_peak` the peak of each better plan as it is found.
pub fn plan_with_progress(
    buffers: &[Buffer],
    options: &Options,
    mut on_peak: impl FnMut(u64),
) -> Result<Plan, PlanError> {
    let effort = &mut Effort::of(buffers, options);
    plan_within(buffers, options.capacity, effort, &mut on_peak)
}

/// Like [`plan`], with one method turned off and with a part of the effort. It is for measuring.
#[doc(hidden)]
pub fn plan_without(
    buffers: &[Buffer],
    options: &Options,
    method: Option<Method>,
    share: f64,
) -> Result<Plan, PlanError> {
    let mut effort = Effort::of(buffers, options).without(method);
    effort.share(share.clamp(0.0, 1.0), |part| {
        plan_within(buffers, options.capacity, part, &mut |_| ())
    })
}

fn plan_within(
    buffers: &[Buffer],
    capacity: Option<u64>,
    effort: &mut Effort,
    on_peak: &mut dyn FnMut(u64),
) -> Result<Plan, PlanError> {
    let roots = validate(buffers)?;
    if alias::has_aliases(buffers) {
        return aliases::plan(buffers, &roots, capacity, effort, on_peak);
    }
    if let Some(([first, second], _)) = find_overlap(buffers, &roots, |i| buffers[i].pinned) {
        return Err(PlanError::PinsOverlap(first, second));
    }
    drop(roots);
    let bound = Bound::of(buffers).ok_or(PlanError::Overflow)?;
    let goal = capacity.unwrap_or(0).max(bound.bytes());
    let Solution { offsets, peak, proved, culprits } = solve(buffers, goal, effort, on_peak);
    // A buffer that never needs memory still lies within the plan.
    let peak = peak.max(bound.bytes());
    if peak > MAX_BYTES {
        return Err(PlanError::Overflow);
    }
    let fit = match capacity {
        Some(capacity) if capacity < bound.bytes() => {
            Fit::CannotFit(bound.blame(buffers, capacity))
        }
        Some(capacity) if capacity < proved => {
            let buffers = narrow(buffers, culprits, capacity, effort);
            Fit::CannotFit(Blame { instant: None, buffers })
        }
        Some(capacity) if capacity < peak => Fit::NotFound,
        _ => Fit::Fits,
    };
    let lower_bound = bound.bytes();
    Ok(Plan { offsets, peak, lower_bound, optimal: peak <= proved.max(lower_bound), fit })
}

/// Checks each buffer and its aliases, and returns their [roots](alias::roots).
fn validate(buffers: &[Buffer]) -> Result<Vec<View>, PlanError> {
    if buffers.iter().map(|buffer| 1 + buffer.gaps.len()).sum::<usize>() > MAX_BUFFERS {
        return Err(PlanError::TooMany);
    }
    for (index, buffer) in buffers.iter().enumerate() {
        buffer.validate().map_err(|cause| PlanError::Buffer(index, cause))?;
    }
    alias::roots(buffers).map_err(|(index, cause)| PlanError::Buffer(index, cause))
}

/// Drops each culprit without which the rest still cannot fit.
fn narrow(
    buffers: &[Buffer],
    mut culprits: Vec<usize>,
    capacity: u64,
    effort: &mut Effort,
) -> Vec<usize> {
    if culprits.len() <= MAX_NARROWED {
        for place in (0..culprits.len()).rev() {
            let spared = culprits.remove(place);
            let rest: Vec<Buffer> = culprits.iter().map(|&index| buffers[index].clone()).collect();
            let solution = effort.share(0.25, |share| solve(&rest, capacity, share, &mut |_| ()));
            if solution.proved <= capacity {
                culprits.insert(place, spared);
            }
        }
    }
    culprits
}
