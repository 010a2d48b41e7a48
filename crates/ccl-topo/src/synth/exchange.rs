//! All-to-all: each chunk takes a shortest path, by way of the least loaded hops.

use std::{cmp::Reverse, collections::BinaryHeap};

use smallvec::SmallVec;

use super::hops::Hops;
use crate::{Error, Rank, Shape, limits, schedule::Transfer, time::Time};

/// All routes are made again, knowing the others, while that takes no more than so many hops.
const EFFORT: usize = 1 << 21;
const MOST_PASSES: usize = 8;

/// The transfers, those with furthest still to go first.
pub(super) fn route_all(hops: &Hops, shape: Shape) -> Result<Vec<Transfer>, Error> {
    let ranks = shape.ranks();
    let mut loads = vec![0.0; hops.all.len()];
    let mut by_goal = vec![Vec::<Leg>::new(); ranks as usize];
    let mut legs = 0;
    for pass in 1..=MOST_PASSES {
        for (goal, own) in Rank::all(ranks).zip(&mut by_goal) {
            own.iter().for_each(|leg| loads[leg.hop as usize] -= 1.0);
            legs -= own.len();
            *own = route_to(goal, hops, shape, &mut loads)?;
            legs += own.len();
            limits::MOVES.check(legs)?;
        }
        if (legs + ranks as usize * hops.all.len()).saturating_mul(pass + 1) > EFFORT {
            break;
        }
    }
    let mut legs = by_goal.concat();
    let ends = |leg: &Leg| (hops.all[leg.hop as usize].src, hops.all[leg.hop as usize].dst);
    // Equal offsets form a permutation, so no port of a switch is asked for twice at once.
    let offset = |(src, dst): (Rank, Rank)| (dst.0 + ranks - src.0) % ranks;
    legs.sort_by_cached_key(|leg| (Reverse(leg.to_go), offset(ends(leg))));
    Ok(legs.iter().map(|leg| Transfer::copy(leg.chunk, ends(leg).0, ends(leg).1)).collect())
}

/// One chunk on one hop.
#[derive(Clone, Copy)]
struct Leg {
    chunk: u32,
    hop: u32,
    /// The sender's place when ranks are ordered by their distance from the goal, ties being equal.
    to_go: u32,
}

/// Routes every rank's share for `goal`. `loads` counts the chunks on each hop.
fn route_to(goal: Rank, hops: &Hops, shape: Shape, loads: &mut [f64]) -> Result<Vec<Leg>, Error> {
    // So steep a price makes the busiest hop of a path matter most.
    let price = |id: u32, loads: &[f64]| {
        ((loads[id as usize] + 1.0) * hops.all[id as usize].transit.micros()).powi(6)
    };
    let distances = distances_to(hops, goal);
    let mut nearest_first: Vec<_> = Rank::all(shape.ranks()).collect();
    nearest_first.sort_by_key(|rank| distances[rank.index()]);

    // For each rank: its hops along shortest paths, the price of the cheapest, and its `to_go`.
    let mut ways = vec![(SmallVec::<[u32; 4]>::new(), 0.0, 0); nearest_first.len()];
    let levels = nearest_first.chunk_by(|a, b| distances[a.index()] == distances[b.index()]);
    for (to_go, level) in (0..).zip(levels).skip(1) {
        for rank in level {
            let is_onward = |&id: &u32| {
                let hop = &hops.all[id as usize];
                distances[hop.dst.index()].map(|rest| rest + hop.transit) == distances[rank.index()]
            };
            let onward: SmallVec<_> =
                hops.out_of[rank.index()].iter().copied().filter(is_onward).collect();
            let total = |&id: &u32| price(id, loads) + ways[hops.all[id as usize].dst.index()].1;
            let cheapest = onward.iter().map(total).fold(f64::MAX, f64::min);
            ways[rank.index()] = (onward, cheapest, to_go);
        }
    }

    let mut legs = Vec::new();
    for origin in nearest_first {
        for part in 0..shape.share() {
            let (chunk, mut at) =
                (shape.input_chunk(origin, goal.0 * shape.share() + part), origin);
            while at != goal {
                let (onward, _, to_go) = &ways[at.index()];
                let total =
                    |&id: &u32| (price(id, loads) + ways[hops.all[id as usize].dst.index()].1, id);
                let cheapest = onward.iter().map(total).min_by(|a, b| a.0.total_cmp(&b.0));
                let (total, hop) = cheapest.ok_or(Error::Unreachable { src: at, dst: goal })?;
                legs.push(Leg { chunk, hop, to_go: *to_go });
                loads[hop as usize] += 1.0;
                ways[at.index()].1 = total;
                at = hops.all[hop as usize].dst;
            }
            limits::MOVES.check(legs.len())?;
        }
    }
    Ok(legs)
}

fn distances_to(hops: &Hops, goal: Rank) -> Vec<Option<Time>> {
    let mut distances = vec![None; hops.into.len()];
    let mut open = BinaryHeap::from([Reverse((Time::ZERO, goal))]);
    distances[goal.index()] = Some(Time::ZERO);
    while let Some(Reverse((distance, rank))) = open.pop() {
        if distances[rank.index()] != Some(distance) {
            continue;
        }
        for hop in hops.entering(rank) {
            let (known, further) = (&mut distances[hop.src.index()], distance + hop.transit);
            if known.is_none_or(|known| further < known) {
                *known = Some(further);
                open.push(Reverse((further, hop.src)));
            }
        }
    }
    distances
}
