//! Planning for several memories, such as a small fast one and a large slow one.
//!
//! ```
//! use scratch::{Buffer, pools::{self, Request}};
//!
//! let buffers = [Buffer::new(0..2, 64), Buffer::new(1..3, 64), Buffer::new(0..3, 8)];
//! let requests = [Request::anywhere(1.0), Request::anywhere(5.0), Request::in_pool(0)];
//! let plan = pools::plan(&buffers, &requests, &[Some(100), None], None)?;
//! assert_eq!(plan.pool_of, [1, 0, 0]);
//! assert_eq!(pools::check(&buffers, &plan.pool_of, &plan.offsets), Ok(vec![72, 64]));
//! # Ok::<(), scratch::PlanError>(())
//! ```

mod fill;
mod loads;
mod select;

use std::time::Duration;

use self::{fill::fill, select::Claim};
use super::{Fit, Plan, PlanError, aliases, effort::Effort, plan_within, validate};
use crate::{Buffer, View};

pub use crate::{buffer::MAX_POOLS, check::check_pools as check};

/// Where a buffer is to go. Pools are numbered from 0, the fastest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    /// Its pool, or `None` to leave the choice to the planner. Views go with their base.
    pub pool: Option<usize>,
    /// What it is worth to have the whole buffer in a faster pool.
    pub weight: f64,
}

impl Request {
    /// In this pool and no other.
    pub fn in_pool(pool: usize) -> Self {
        Self { pool: Some(pool), weight: 0.0 }
    }

    /// In the fastest pool that `weight` earns it.
    pub fn anywhere(weight: f64) -> Self {
        Self { pool: None, weight }
    }
}

/// A pool and an offset for every buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PooledPlan {
    /// Each buffer's pool, in the input's order.
    pub pool_of: Vec<usize>,
    /// Each buffer's offset within its pool.
    pub offsets: Vec<u64>,
    /// Each pool's own plan, with the offsets of its buffers only. Blame names positions in the input.
    pub pools: Vec<Plan>,
}

impl PooledPlan {
    /// Whether every pool is within its capacity.
    pub fn fits(&self) -> bool {
        self.pools.iter().all(|plan| plan.fit == Fit::Fits)
    }
}

/// Plans `buffers`, one of `requests` each, in pools with these capacities. Each pool in turn is
/// filled with the most weight that is found to fit, and the last takes what is left.
///
/// If the last then overflows, the weights give way to a fit.
pub fn plan(
    buffers: &[Buffer],
    requests: &[Request],
    capacities: &[Option<u64>],
    time_limit: Option<Duration>,
) -> Result<PooledPlan, PlanError> {
    let roots = validate(buffers)?;
    let required = required_pools(buffers, requests, &roots, capacities.len())?;
    let effort = &mut Effort::new(buffers.len(), time_limit);
    let weights: Vec<f64> = requests.iter().map(|request| request.weight).collect();
    let may_overflow = required.contains(&None) && !capacities.contains(&None);
    let share = if may_overflow { 0.6 } else { 1.0 };
    let first = effort.share(share, |e| assign(buffers, &required, &weights, capacities, e))?;
    if !may_overflow || first.fits() {
        return Ok(first);
    }
    // A fit comes before speed, so take as much as possible off the last pool.
    let area = |b: &Buffer| b.size as f64 * b.lifetime.end.abs_diff(b.lifetime.start) as f64;
    for weight in [area, |buffer: &Buffer| buffer.size as f64] {
        let weights: Vec<f64> = buffers.iter().map(weight).collect();
        let other = effort.share(0.6, |e| assign(buffers, &required, &weights, capacities, e))?;
        if other.fits() {
            return Ok(other);
        }
    }
    Ok(first)
}

/// The pool that each buffer must be in, because it or an alias says so.
fn required_pools(
    buffers: &[Buffer],
    requests: &[Request],
    roots: &[View],
    pools: usize,
) -> Result<Vec<Option<usize>>, PlanError> {
    if requests.len() != buffers.len() || pools > MAX_POOLS {
        return Err(PlanError::Pool(requests.len().min(buffers.len())));
    }
    let mut of_root = vec![(pools == 1).then_some(0); buffers.len()];
    for (index, (request, root)) in requests.iter().zip(roots).enumerate() {
        if !(request.weight >= 0.0 && request.weight.is_finite()) {
            return Err(PlanError::Weight(index));
        }
        let is_torn =
            request.pool.is_some_and(|pool| *of_root[root.base].get_or_insert(pool) != pool);
        if is_torn || request.pool.unwrap_or(0) >= pools {
            return Err(PlanError::Pool(index));
        }
    }
    let required: Vec<_> = roots.iter().map(|root| of_root[root.base]).collect();
    match (0..buffers.len()).find(|&i| buffers[i].pinned.is_some() && required[i].is_none()) {
        Some(index) => Err(PlanError::PinWithoutPool(index)),
        None => Ok(required),
    }
}

fn assign(
    buffers: &[Buffer],
    required: &[Option<usize>],
    weights: &[f64],
    capacities: &[Option<u64>],
    effort: &mut Effort,
) -> Result<PooledPlan, PlanError> {
    let mut by_pool = vec![Vec::new(); capacities.len()];
    let mut free = Vec::new();
    for (index, pool) in required.iter().enumerate() {
        pool.map_or(&mut free, |pool| &mut by_pool[pool]).push(index);
    }
    let (pool_of, offsets) = (vec![0; buffers.len()], vec![0; buffers.len()]);
    let mut whole = PooledPlan { pool_of, offsets, pools: Vec::new() };
    let mut waiting = buffers.len();
    for (pool, (mut members, &capacity)) in by_pool.into_iter().zip(capacities).enumerate() {
        let (fixed, mut witness) = (members.len(), None);
        members.append(&mut free);
        let has_choice = members.len() > fixed;
        members.sort_unstable();
        if let Some(capacity) = capacity.filter(|_| has_choice && pool + 1 < capacities.len()) {
            let claim = |&index: &usize| Claim {
                is_required: required[index].is_some(),
                weight: weights[index],
            };
            let (offered, claims) =
                (subset(buffers, &members), members.iter().map(claim).collect::<Vec<_>>());
            let places = effort.share(0.7, |share| choose(&offered, &claims, capacity, share));
            let places = places.map_err(|error| error.among(&members))?;
            let (taken, left): (Vec<_>, Vec<_>) =
                members.iter().zip(places).partition(|(_, at)| at.is_some());
            free = left.into_iter().map(|(&index, _)| index).collect();
            witness = taken.iter().map(|&(_, at)| at).collect::<Option<Vec<u64>>>();
            members = taken.into_iter().map(|(&index, _)| index).collect();
        }
        let own = subset(buffers, &members);
        let share = members.len() as f64 / waiting.max(1) as f64;
        waiting -= members.len();
        let plan = effort.share(share, |share| plan_within(&own, capacity, share, &mut |_| ()));
        let mut plan = plan.map_err(|error| error.among(&members))?;
        if let Some(offsets) = witness
            && let Some(peak) =
                offsets.iter().zip(&own).map(|(at, b)| at.saturating_add(b.size)).max()
            && peak < plan.peak
        {
            let fit = if Some(peak) <= capacity { Fit::Fits } else { plan.fit };
            plan = Plan { offsets, peak, optimal: peak == plan.lower_bound, fit, ..plan };
        }
        if let Fit::CannotFit(blame) = &mut plan.fit {
            blame.buffers.iter_mut().for_each(|index| *index = members[*index]);
            // A buffer that could have gone elsewhere proves nothing, unless it fits nowhere.
            let is_forced = |&index: &usize| {
                required[index].is_some()
                    || capacities.iter().all(|room| room.is_some_and(|r| r < buffers[index].size))
            };
            if !blame.buffers.iter().all(is_forced) {
                plan.fit = Fit::NotFound;
            }
        }
        for (&index, &offset) in members.iter().zip(&plan.offsets) {
            (whole.pool_of[index], whole.offsets[index]) = (pool, offset);
        }
        whole.pools.push(plan);
    }
    Ok(whole)
}

/// The offsets of the buffers that go into a pool. Reuse in place saves room there, but makes its
/// buffers go in or stay out together, so both are tried.
fn choose(
    buffers: &[Buffer],
    claims: &[Claim],
    capacity: u64,
    effort: &mut Effort,
) -> Result<Vec<Option<u64>>, PlanError> {
    let extremes = aliases::extremes(buffers, &validate(buffers)?)?;
    let mut best = None;
    for (done, blocks) in extremes.iter().enumerate() {
        let unclaimed = |block: &Buffer| Claim { is_required: block.pinned.is_some(), weight: 0.0 };
        let mut joint: Vec<_> = blocks.buffers.iter().map(unclaimed).collect();
        for (claim, block) in claims.iter().zip(&blocks.homes).filter_map(|(c, h)| Some((c, h.0?)))
        {
            joint[block].is_required |= claim.is_required;
            joint[block].weight += claim.weight;
        }
        let share = 1.0 / (extremes.len() - done) as f64;
        let found = effort.share(share, |share| fill(&blocks.buffers, &joint, capacity, share));
        let place = |&(block, within): &(Option<usize>, u64)| {
            Some(block.map_or(Some(0), |block| found[block])?.saturating_add(within))
        };
        let places: Vec<_> = blocks.homes.iter().map(place).collect();
        let merit = fill::merit(buffers, claims, &places, capacity);
        if best.as_ref().is_none_or(|(most, _)| merit > *most) {
            best = Some((merit, places));
        }
    }
    Ok(best.map(|(_, places)| places).unwrap_or_default())
}

/// The buffers at these sorted positions, among which are the bases of their views.
fn subset(buffers: &[Buffer], members: &[usize]) -> Vec<Buffer> {
    let position = |index: &usize| members.binary_search(index).ok();
    let renumbered = |&index: &usize| {
        let buffer = &buffers[index];
        let view = buffer.view.and_then(|view| Some(View { base: position(&view.base)?, ..view }));
        let in_place_of = buffer.in_place_of.iter().filter_map(position).collect();
        Buffer { view, in_place_of, ..buffer.clone() }
    };
    members.iter().map(renumbered).collect()
}

impl PlanError {
    /// An error about a [`subset`], in terms of the whole.
    fn among(self, members: &[usize]) -> Self {
        match self {
            Self::Buffer(index, cause) => Self::Buffer(members[index], cause),
            Self::PinsOverlap(first, second) => Self::PinsOverlap(members[first], members[second]),
            other => other,
        }
    }
}
