//! All-to-all: each chunk takes a shortest path, by way of the least loaded hops.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::hops::Hops;
use crate::{Error, Rank, Shape, limits, schedule::Transfer, time::Time};

/// The transfers, those with furthest still to go first.
pub(super) fn route_all(hops: &Hops, shape: Shape) -> Result<Vec<Transfer>, Error> {
    let ranks = shape.ranks();
    let mut load = vec![Time::ZERO; hops.all.len()];
    let mut transfers = Vec::new();
    for goal in Rank::all(ranks) {
        let distances = distances_to(hops, goal);
        let is_onward = |&&id: &&u32| {
            let hop = &hops.all[id as usize];
            distances[hop.dst.index()].map(|rest| rest + hop.transit) == distances[hop.src.index()]
        };
        let onward: Vec<Vec<u32>> =
            hops.out_of.iter().map(|out| out.iter().filter(is_onward).copied().collect()).collect();
        for (origin, part) in Rank::all(ranks).flat_map(|r| (0..shape.share()).map(move |p| (r, p)))
        {
            let chunk = shape.input_chunk(origin, goal.0 * shape.share() + part);
            let mut at = origin;
            while let Some(&id) = onward[at.index()].iter().min_by_key(|&&id| load[id as usize]) {
                let hop = &hops.all[id as usize];
                load[id as usize] = load[id as usize] + hop.transit;
                let to_go = distances[at.index()].unwrap_or_default().micros();
                let offset = (hop.dst.0 + ranks - at.0) % ranks;
                transfers.push(((!to_go.to_bits(), offset), Transfer::copy(chunk, at, hop.dst)));
                at = hop.dst;
            }
            limits::MOVES.check(transfers.len())?;
        }
    }
    transfers.sort_by_key(|&(order, _)| order);
    Ok(transfers.into_iter().map(|(_, transfer)| transfer).collect())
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
