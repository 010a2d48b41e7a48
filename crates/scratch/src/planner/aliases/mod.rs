//! Plans buffers with views and in-place reuse, by merging them into buffers without.
//!
//! Reuse lowers the load but ties offsets together, so several choices of it are tried.

mod cluster;
mod footprint;

use fastrand::Rng;
use num_integer::Integer;
use rustc_hash::FxHashSet;

use self::{cluster::Clusters, footprint::union};
use super::{
    Blame, Fit, Plan, PlanError,
    bound::Bound,
    effort::{Effort, Work},
    solve::solve,
};
use crate::{
    Buffer, MAX_BYTES, View,
    alias::{Rectangle, may_overwrite, rectangles},
};

pub(super) use self::cluster::Blocks;

const MAX_ATTEMPTS: u32 = 64;
/// The parts of the remaining effort that the first attempt gets, and each later one.
const FIRST_SHARE: f64 = 0.4;
const LATER_SHARE: f64 = 0.25;
const WORK_PER_BUFFER: Work = 1_000;

/// An output that may overwrite an input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Reuse {
    output: usize,
    input: usize,
}

fn possible_reuse(buffers: &[Buffer]) -> Vec<Reuse> {
    let listed = buffers.iter().enumerate().flat_map(|(output, buffer)| {
        buffer.in_place_of.iter().map(move |&input| Reuse { output, input })
    });
    let mut possible: Vec<_> =
        listed.filter(|r| may_overwrite(buffers, r.output, r.input)).collect();
    possible.sort_by_key(|reuse| buffers[reuse.output].lifetime.start);
    possible
}

/// The blocks of valid buffers with no reuse, and with all that is safe if that differs.
pub(super) fn extremes(buffers: &[Buffer], roots: &[View]) -> Result<Vec<Blocks>, PlanError> {
    let mut clusters = Clusters::of_views(buffers, roots)?;
    let none = clusters.blocks()?;
    let taken =
        possible_reuse(buffers).iter().filter(|r| clusters.reuse(r.output, r.input)).count();
    let all = (taken > 0).then(|| clusters.blocks().ok()).flatten();
    Ok(all.into_iter().chain([none]).collect())
}

pub(super) fn plan(
    buffers: &[Buffer],
    roots: &[View],
    capacity: Option<u64>,
    effort: &mut Effort,
    on_peak: &mut dyn FnMut(u64),
) -> Result<Plan, PlanError> {
    let (views, possible) = (Clusters::of_views(buffers, roots)?, possible_reuse(buffers));
    let without_reuse = views.blocks()?;
    let (loose, owners) = loosened(buffers, roots, &without_reuse, &possible);
    let bound = Bound::of(&loose).ok_or(PlanError::Overflow)?;
    let (lower_bound, mut proved) = (bound.bytes(), bound.bytes());

    let (mut offsets, mut peak) = (Vec::new(), u64::MAX);
    let (mut rng, mut tried, mut crowded) = (Rng::with_seed(0), FxHashSet::default(), Vec::new());
    for attempt in 0..MAX_ATTEMPTS {
        let goal = capacity.unwrap_or(0).max(proved);
        if peak <= goal || (peak < u64::MAX && effort.is_spent()) {
            break;
        }
        if attempt == 1 {
            // The padding that alignment leaves often accounts for all that is over the bound.
            proved = effort
                .share(0.0, |none| solve(&loose, u64::MAX, none, &mut |_| ()))
                .proved
                .max(proved);
            crowded = crowded_instants(&without_reuse.buffers, goal);
        }
        let is_needed = |reuse: &Reuse| {
            let instant = buffers[reuse.output].lifetime.start;
            crowded.partition_point(|&edge| edge <= instant) % 2 == 1
        };
        // The odds of taking the reuse without which the goal is out of reach, and the rest.
        let odds = match attempt {
            0 => [1.0, 1.0],
            1 => [1.0, 0.0],
            2 => [0.0, 0.0],
            _ if attempt % 4 == 0 => [rng.f64(); 2],
            _ => [1.0, rng.f64()],
        };
        let mut chosen = possible.clone();
        chosen.retain(|reuse| rng.f64() < odds[usize::from(!is_needed(reuse))]);
        if attempt > 2 {
            chosen.chunk_by_mut(|a, b| a.output == b.output).for_each(|inputs| rng.shuffle(inputs));
        }
        let mut clusters = views.clone();
        chosen.retain(|reuse| clusters.reuse(reuse.output, reuse.input));
        effort.spend(WORK_PER_BUFFER * buffers.len() as Work);
        let Some(blocks) = tried.insert(chosen).then(|| clusters.blocks().ok()).flatten() else {
            continue;
        };
        let Some(least) = Bound::of(&blocks.buffers).map(|b| b.bytes()).filter(|&b| b < peak)
        else {
            continue;
        };
        let share = match attempt {
            _ if possible.is_empty() => 1.0,
            0 => FIRST_SHARE,
            _ => LATER_SHARE,
        };
        let goal = goal.max(proved).max(least);
        let report = &mut |found: u64| on_peak(found.min(peak));
        let solution = effort.share(share, |share| solve(&blocks.buffers, goal, share, report));
        let found = blocks.expand(&solution.offsets);
        let top = found.iter().zip(buffers).map(|(at, b)| at.saturating_add(b.size)).max();
        if let Some(top) = top.filter(|&top| top < peak) {
            (offsets, peak) = (found, top);
        }
        if possible.is_empty() {
            proved = proved.max(if blocks.is_exact { solution.proved.max(least) } else { 0 });
            break;
        }
    }
    if peak > MAX_BYTES {
        return Err(PlanError::Overflow);
    }
    let fit = match capacity {
        Some(capacity) if capacity < lower_bound => {
            let Blame { instant, buffers } = bound.blame(&loose, capacity);
            let mut seen = FxHashSet::default();
            let owners = buffers.into_iter().map(|part| owners[part]);
            Fit::CannotFit(Blame { instant, buffers: owners.filter(|&o| seen.insert(o)).collect() })
        }
        Some(capacity) if capacity < proved => {
            Fit::CannotFit(Blame { instant: None, buffers: (0..buffers.len()).collect() })
        }
        Some(capacity) if capacity < peak => Fit::NotFound,
        _ => Fit::Fits,
    };
    Ok(Plan { offsets, peak, lower_bound, optimal: peak <= proved, fit })
}

/// Unrelated buffers that need no more than the given ones do, whatever reuse is taken; and for
/// each, the given buffer that it is a part of.
fn loosened(
    buffers: &[Buffer],
    roots: &[View],
    blocks: &Blocks,
    possible: &[Reuse],
) -> (Vec<Buffer>, Vec<usize>) {
    const LENT: usize = usize::MAX;
    let mut saved = vec![0; buffers.len()];
    for &Reuse { output, input } in possible {
        saved[output] = buffers[input].size.min(buffers[output].size).max(saved[output]);
    }
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| roots[index].base);
    let (mut loose, mut owners) = (Vec::new(), Vec::new());
    for family in order.chunk_by(|&a, &b| roots[a].base == roots[b].base) {
        // The bytes that an output may find in its input come first, and so are kept from the rest.
        let lent = family.iter().filter(|&&index| saved[index] > 0).map(|&index| {
            let start = buffers[index].lifetime.start;
            let (time, bytes) = (start..start + 1, 0..saved[index]);
            Rectangle { buffer: LENT, time, bytes, is_bridge: false }.raised(roots[index].offset)
        });
        let own =
            |&index: &usize| rectangles(buffers, index).map(move |r| r.raised(roots[index].offset));
        let mut needed: Vec<_> = lent.chain(family.iter().flat_map(own)).collect();
        if needed.len() > 1 {
            needed = union(needed);
            needed.retain(|rectangle| rectangle.buffer != LENT);
        }
        let base = roots[family[0]].base;
        let (root, (_, least)) = (&buffers[base], blocks.homes[base]);
        loose.push(Buffer::new(0..0, least + root.size));
        owners.push(base);
        for Rectangle { buffer, time, bytes, .. } in needed {
            let part = Buffer::new(time, bytes.end - bytes.start).with_policy(root.policy);
            loose.push(part.aligned(root.alignment.gcd(&bytes.start)));
            owners.push(buffer);
        }
    }
    (loose, owners)
}

/// The instants at which the load rises above `limit`, and falls back, in turn.
fn crowded_instants(buffers: &[Buffer], limit: u64) -> Vec<i64> {
    let mut changes = Vec::new();
    for (time, bytes) in buffers.iter().flat_map(Buffer::pieces) {
        let bytes = i128::from(bytes.end - bytes.start);
        changes.extend([(time.start, bytes), (time.end, -bytes)]);
    }
    changes.sort_unstable();
    let (mut load, mut edges) = (0, Vec::new());
    for (instant, change) in changes {
        load += change;
        if (load > limit.into()) != (edges.len() % 2 == 1) {
            edges.push(instant);
        }
    }
    edges
}
