//! Sets of nodes that are hard to enter or to leave.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::{
    Collective, Rank,
    network::{Network, Node, Speed},
};

/// Data that must cross from one side to the other, and the links that it can take.
pub(super) struct Cut {
    /// In shares: see [`Collective::shares`].
    pub(super) shares: f64,
    pub(super) links: Vec<Speed>,
}

impl Cut {
    pub(super) fn gbytes_per_s(&self) -> f64 {
        self.links.iter().map(|link| link.gbytes_per_s).sum()
    }
}

/// The way into and out of each rank.
pub(super) fn ports(network: &Network, collective: Collective) -> impl Iterator<Item = Cut> {
    Rank::all(network.ranks()).flat_map(move |rank| {
        let side = Side { ranks: 1, has_root: collective.root() == Some(rank) };
        let [entering, leaving] = side.demands(collective, network.ranks());
        [
            Cut {
                shares: entering,
                links: network.links_in(rank.into()).map(|l| l.speed).collect(),
            },
            Cut {
                shares: leaving,
                links: network.links_out(rank.into()).map(|l| l.speed).collect(),
            },
        ]
    })
}

/// The tightest cuts met while growing a set, from several ranks, always by the node that is most
/// strongly joined to it. That finds hosts, racks and the halves of a dumb-bell.
pub(super) fn grown(network: &Network, collective: Collective) -> impl Iterator<Item = Cut> {
    const MOST_LINK_VISITS: usize = 1 << 18;
    let starts = (MOST_LINK_VISITS / network.links().len().max(1)).clamp(1, 64) as u32;
    let starts = Rank::all(network.ranks()).step_by(network.ranks().div_ceil(starts) as usize);
    starts.filter_map(move |start| grow(network, collective, start))
}

fn grow(network: &Network, collective: Collective, start: Rank) -> Option<Cut> {
    // When each node joined the set.
    let mut joined = vec![usize::MAX; network.nodes().len()];
    let mut attachment = vec![0.0f64; joined.len()];
    let mut open = BinaryHeap::from([(0, Reverse(Node::from(start)))]);
    let mut side = Side { ranks: 0, has_root: false };
    // The bandwidth into the set, and out of it.
    let mut crossing = [0.0; 2];
    let (mut size, mut tightest) = (0, None::<(f64, f64, usize, usize)>);
    while let Some((_, Reverse(node))) = open.pop() {
        if joined[node.index()] < size {
            continue;
        }
        joined[node.index()] = size;
        size += 1;
        side.ranks += u32::from(network.rank(node).is_some());
        side.has_root |= collective.root().map(Node::from) == Some(node);
        let entering = network.links_in(node).map(|link| (0, link.src, link.speed));
        for (way, other, speed) in
            entering.chain(network.links_out(node).map(|l| (1, l.dst, l.speed)))
        {
            if joined[other.index()] < size {
                crossing[1 - way] -= speed.gbytes_per_s;
            } else {
                crossing[way] += speed.gbytes_per_s;
                attachment[other.index()] += speed.gbytes_per_s;
                open.push((attachment[other.index()].to_bits(), Reverse(other)));
            }
        }
        for (way, shares) in side.demands(collective, network.ranks()).into_iter().enumerate() {
            let time = shares / crossing[way];
            if shares > 0.0 && tightest.is_none_or(|(longest, ..)| time > longest) {
                tightest = Some((time, shares, size, way));
            }
        }
    }
    let (_, shares, size, way) = tightest?;
    let inside = |node: Node| joined[node.index()] < size;
    let crosses =
        network.links().iter().filter(|l| [inside(l.src), inside(l.dst)] == [way == 1, way == 0]);
    Some(Cut { shares, links: crosses.map(|link| link.speed).collect() })
}

/// One side of a cut.
#[derive(Clone, Copy)]
struct Side {
    ranks: u32,
    has_root: bool,
}

impl Side {
    /// The shares that must enter it, and those that must leave it.
    fn demands(self, collective: Collective, world: u32) -> [f64; 2] {
        let other = Self { ranks: world - self.ranks, has_root: !self.has_root };
        [(self, other), (other, self)].map(|(to, from)| {
            f64::from(match collective {
                _ if to.ranks == 0 || from.ranks == 0 => 0,
                Collective::AllReduce => 1,
                Collective::AllGather => from.ranks,
                Collective::ReduceScatter => to.ranks,
                Collective::Broadcast(_) => from.has_root.into(),
                Collective::Reduce(_) => to.has_root.into(),
                Collective::AllToAll => from.ranks * to.ranks,
            })
        })
    }
}
