//! The network as the synthesiser sees it: ranks, and the hops from one straight to another.

use std::ops::Range;

use crate::{
    Rank,
    network::{LinkId, Network, Route},
    time::Time,
};

pub(super) struct Hop {
    pub(super) src: Rank,
    pub(super) dst: Rank,
    /// How long a chunk takes.
    pub(super) transit: Time,
    /// The links that other hops may want too, and for how long a chunk holds each.
    pub(super) shared: Box<[(LinkId, Time)]>,
}

pub(super) struct Hops {
    /// By receiver, fastest first.
    pub(super) all: Vec<Hop>,
    /// For each rank, its part of `all`.
    pub(super) into: Vec<Range<u32>>,
    /// For each rank, the hops that leave it.
    pub(super) out_of: Vec<Vec<u32>>,
    pub(super) links: usize,
}

impl Hops {
    /// `ends` turns each hop round, or leaves it.
    pub(super) fn new(
        network: &Network,
        routes: &[(Rank, Rank, Route)],
        chunk_bytes: u64,
        ends: fn(Rank, Rank) -> (Rank, Rank),
    ) -> Self {
        let (ranks, bytes) = (network.ranks(), chunk_bytes as f64);
        let hold = |&link: &LinkId| (link, Time::lasting(network.link(link).speed.time_us(bytes)));
        let hop = |(src, dst, route): &(Rank, Rank, Route)| {
            let (src, dst) = ends(*src, *dst);
            let shared = if route.len() > 1 { route.iter().map(hold).collect() } else { [].into() };
            Hop { src, dst, transit: Time::lasting(network.speed(route).time_us(bytes)), shared }
        };
        let mut all: Vec<Hop> = routes.iter().map(hop).collect();
        // Among equals, all ranks prefer the same offset, so they ask for different ports of a switch.
        all.sort_unstable_by_key(|hop| (hop.dst, hop.transit, hop.src > hop.dst, !hop.src.0));
        let first = |rank| all.partition_point(|hop| hop.dst.0 < rank) as u32;
        let mut out_of = vec![Vec::new(); ranks as usize];
        for (id, hop) in (0..).zip(&all) {
            out_of[hop.src.index()].push(id);
        }
        let into = (0..ranks).map(|rank| first(rank)..first(rank + 1)).collect();
        Self { all, into, out_of, links: network.links().len() }
    }

    pub(super) fn entering(&self, rank: Rank) -> &[Hop] {
        let Range { start, end } = self.into[rank.index()];
        &self.all[start as usize..end as usize]
    }
}
