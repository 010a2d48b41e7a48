//! The network as the synthesiser sees it: ranks, and the hops from one straight to another.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{
    Rank,
    network::{Link, LinkId, Network, Route},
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

/// A flood for a reduction runs against the links.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Forward,
    Backward,
}

type Routes = Vec<(Rank, Rank, Route)>;

/// Sets of hops that each connect the ranks.
///
/// Where hops share links, a greedy flood lets near ones crowd out the few that cross a
/// bottleneck. The ring in rank order does not, and is quick to flood, so it comes first.
pub(super) fn worth_flooding(routes: Routes, network: &Network, chunk_bytes: u64) -> Vec<Routes> {
    const SMALL_WORLD: u32 = 64;
    let ranks = network.ranks();
    if !network.has_switches() {
        return vec![routes];
    }
    let connects = |some: &Routes| {
        let link = |(src, dst, route): &(Rank, Rank, Route)| Link {
            src: (*src).into(),
            dst: (*dst).into(),
            speed: network.speed(route),
        };
        let direct = Network::new(ranks, Vec::new(), some.iter().map(link).collect());
        direct.is_ok_and(|direct| direct.validate().unreachable.is_empty())
    };
    let ring =
        routes.iter().filter(|(src, dst, _)| (src.0 + 1) % ranks == dst.0).cloned().collect();
    let thinned = (ranks > SMALL_WORLD).then(|| thinned(&routes, network, chunk_bytes));
    let widest = thinned.filter(connects).unwrap_or(routes);
    Some(ring).filter(connects).into_iter().chain([widest]).collect()
}

/// A flood of a large fabric would try all pairs at every instant. So of each speed, a rank keeps
/// only the hops from its nearest ranks by number, and from those a power of four away.
fn thinned(routes: &Routes, network: &Network, chunk_bytes: u64) -> Routes {
    const NEAREST: u32 = 4;
    let ranks = network.ranks();
    let offset = |(src, dst, _): &(Rank, Rank, Route)| (dst.0 + ranks - src.0) % ranks;
    let mut nearest_first: Vec<_> = routes.iter().collect();
    nearest_first.sort_by_cached_key(|hop| offset(hop).min(ranks - offset(hop)));
    let mut kept_into = FxHashMap::<(Rank, Time), u32>::default();
    let is_power_of_four = |n: u32| n.is_power_of_two() && n.ilog2().is_multiple_of(2);
    let is_kept = |hop: &&(Rank, Rank, Route)| {
        let transit = Time::lasting(network.speed(&hop.2).time_us(chunk_bytes as f64));
        let seen = *kept_into.entry((hop.1, transit)).and_modify(|seen| *seen += 1).or_default();
        seen < NEAREST || hop.2.len() == 1 || is_power_of_four(offset(hop))
    };
    nearest_first.into_iter().filter(is_kept).cloned().collect()
}

impl Hops {
    pub(super) fn new(
        network: &Network,
        routes: &[(Rank, Rank, Route)],
        chunk_bytes: u64,
        way: Way,
    ) -> Self {
        let (ranks, bytes) = (network.ranks(), chunk_bytes as f64);
        let hold = |&link: &LinkId| (link, Time::lasting(network.link(link).speed.time_us(bytes)));
        let hop = |(src, dst, route): &(Rank, Rank, Route)| {
            let (src, dst) = if way == Way::Forward { (*src, *dst) } else { (*dst, *src) };
            let shared = if route.len() > 1 { route.iter().map(hold).collect() } else { [].into() };
            Hop { src, dst, transit: Time::lasting(network.speed(route).time_us(bytes)), shared }
        };
        let mut all: Vec<Hop> = routes.iter().map(hop).collect();
        // Among equals, all ranks prefer the same offset, so they ask for different ports.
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
