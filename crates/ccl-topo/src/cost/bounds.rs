//! Times that no algorithm can beat.

use super::cuts::{self, Cut};
use crate::{
    Collective, Error, Rank, Shape,
    network::{Link, Network, Node},
};

/// A lower bound for any algorithm, however finely it cuts its data and however it routes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    /// The latency between the two ranks furthest apart that must hear from each other.
    pub latency_us: f64,
    /// The time that each byte of the larger buffer takes at the tightest cut.
    pub us_per_byte: f64,
    /// What comes on top of the greater of the two.
    pub overhead_us: f64,
}

impl Bound {
    /// The bound of a collective on a network.
    pub fn new(network: &Network, collective: Collective) -> Result<Self, Error> {
        let ranks = network.ranks();
        network.check_carries(Shape::new(collective, ranks, 1)?)?;
        let shares = f64::from(collective.shares(ranks));
        let per_byte = |cut: Cut| cut.shares / shares / (cut.gbytes_per_s() * 1e3);
        let cuts = cuts::ports(network, collective).chain(cuts::grown(network, collective));
        Ok(Self {
            overhead_us: 0.0,
            latency_us: furthest_us(network, collective, |link| link.speed.latency_us),
            us_per_byte: cuts
                .chain([all_ports(network, collective)])
                .map(per_byte)
                .fold(0.0, f64::max),
        })
    }

    /// The bound for programs, whose last message must be signalled in some protocol.
    pub fn for_programs_on(self, network: &Network) -> Self {
        let overheads = network.overheads();
        let signal_us = overheads.signal_us.into_iter().fold(f64::MAX, f64::min);
        Self {
            overhead_us: overheads.launch_us + if self.us_per_byte > 0.0 { signal_us } else { 0.0 },
            us_per_byte: self.us_per_byte / overheads.payload.into_iter().fold(0.0, f64::max),
            ..self
        }
    }

    /// The bound when the larger buffer holds `bytes`.
    pub fn time_us(self, bytes: u64) -> f64 {
        self.latency_us.max(self.us_per_byte * bytes as f64) + self.overhead_us
    }
}

/// A lower bound for schedules that send one chunk a message, and that store a chunk whole at
/// each rank on its way, as the synthesiser's do.
pub fn whole_chunk_bound_us(
    network: &Network,
    shape: Shape,
    chunk_bytes: u64,
) -> Result<f64, Error> {
    network.check_carries(shape)?;
    let (collective, bytes) = (shape.collective(), chunk_bytes as f64);
    // Switches pass a message on as it comes.
    let hop = |link: &Link| match network.rank(link.src) {
        Some(_) => link.speed.time_us(bytes),
        None => link.speed.latency_us,
    };
    let cuts = cuts::grown(network, collective).chain([all_ports(network, collective)]);
    let tightest = cuts.map(|cut| crossing_us(&cut, shape, bytes)).fold(0.0, f64::max);
    Ok(tightest
        .max(port_bound_us(network, shape, chunk_bytes))
        .max(furthest_us(network, collective, hop)))
}

/// The part of [`whole_chunk_bound_us`] that takes no search.
pub(crate) fn port_bound_us(network: &Network, shape: Shape, chunk_bytes: u64) -> f64 {
    let ports = cuts::ports(network, shape.collective());
    ports.map(|cut| crossing_us(&cut, shape, chunk_bytes as f64)).fold(0.0, f64::max)
}

/// All links into ranks. For all to know a sum of n terms takes 2(n - 1) messages, as in gossip.
fn all_ports(network: &Network, collective: Collective) -> Cut {
    let others = f64::from(network.ranks() - 1);
    let links = network.links().iter().filter(|link| network.rank(link.dst).is_some());
    let shares = if collective == Collective::AllReduce { 2.0 * others } else { others };
    Cut { shares, links: links.map(|link| link.speed).collect() }
}

/// The first time by which the cut's links can have carried all its chunks.
fn crossing_us(cut: &Cut, shape: Shape, bytes: f64) -> f64 {
    let chunks = cut.shares * f64::from(shape.share());
    if chunks == 0.0 || cut.links.is_empty() {
        return 0.0;
    }
    let holds: Vec<_> =
        cut.links.iter().map(|link| link.time_us(bytes).max(f64::MIN_POSITIVE)).collect();
    // By the time that a fluid would take, each link is short of its part by less than a chunk.
    let fluid_us = chunks / holds.iter().map(|hold| 1.0 / hold).sum::<f64>();
    let carried = |hold: &f64| (fluid_us / hold * (1.0 + 1e-12)).floor();
    let short = chunks - holds.iter().map(carried).sum::<f64>();
    if short < 1.0 {
        return fluid_us;
    }
    let mut next: std::collections::BinaryHeap<_> = holds
        .iter()
        .map(|hold| std::cmp::Reverse((((carried(hold) + 1.0) * hold).to_bits(), hold.to_bits())))
        .collect();
    let mut time_us = fluid_us;
    for _ in 0..(short as usize).min(holds.len()) {
        let Some(mut first) = next.peek_mut() else { break };
        time_us = f64::from_bits(first.0.0);
        first.0.0 = (time_us + f64::from_bits(first.0.1)).to_bits();
    }
    time_us
}

/// The longest of the shortest ways that data must travel.
///
/// On a large network only some sources are tried, each the rank furthest from those before.
fn furthest_us(network: &Network, collective: Collective, hop_us: impl Fn(&Link) -> f64) -> f64 {
    const MOST_LINK_VISITS: usize = 1 << 17;
    let sources = match collective {
        Collective::Broadcast(_) => 1,
        _ => (MOST_LINK_VISITS / network.links().len().max(1)).max(2).min(network.ranks() as usize),
    };
    let longest_hop = network.links().iter().map(&hop_us).fold(0.0, f64::max);
    let unit_us = (longest_hop / (1u64 << 44) as f64).max(f64::MIN_POSITIVE);
    let mut nearest_source = vec![u64::MAX; network.ranks() as usize];
    let (mut source, mut furthest) = (collective.root().unwrap_or_default(), 0);
    for _ in 0..sources {
        let distances = network.distances(source.into(), |link| (hop_us(link) / unit_us) as u64);
        for (rank, nearest) in Rank::all(network.ranks()).zip(&mut nearest_source) {
            let Some(distance) = distances[Node::from(rank).index()] else { continue };
            *nearest = distance.min(*nearest);
            if !matches!(collective, Collective::Reduce(root) if root != rank) {
                furthest = distance.max(furthest);
            }
        }
        source =
            Rank::all(network.ranks()).max_by_key(|r| nearest_source[r.index()]).unwrap_or(source);
    }
    furthest as f64 * unit_us
}
