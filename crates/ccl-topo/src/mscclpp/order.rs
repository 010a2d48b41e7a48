//! Tells for many pairs of events whether a path leads from the one to the other.
//!
//! A sweep through the events marks those that follow each of a few hundred others. Sweeping all
//! ranks for every such batch would take long. But nearly every path leaves its first rank at once
//! and then stays in its last, so that rank alone is swept first. A longer one, as round a ring,
//! mostly follows a chunk from one access to the next, so each chunk's accesses are swept second.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{trace::Trace, unroll::undecided};
use crate::{Rank, cost::followers, verify::Fault};

/// The most events that the sweeps for one question may visit.
const EFFORT: usize = 1 << 30;
/// The most events that are visited in search of a way out of a rank, and how many more for
/// each of its peers, as it may signal them all in turn.
const NEARBY: usize = 1 << 11;
const NEARBY_PER_PEER: usize = 16;
/// A bit for each of the events whose followers one sweep finds.
type Marks = [u128; 2];
const WIDTH: usize = 8 * size_of::<Marks>();

/// Two events that must come in this order.
#[derive(Clone, Copy)]
pub(super) struct Pair<T> {
    pub(super) earlier: u32,
    pub(super) later: u32,
    pub(super) about: T,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edges {
    All,
    Strong,
}

/// The pairs without a path from the earlier event to the later.
pub(super) fn unordered<T>(
    trace: &Trace,
    pairs: Vec<Pair<T>>,
    edges: Edges,
) -> Result<Vec<Pair<T>>, Fault> {
    let mut graph = Graph::new(trace, edges, &pairs)?;
    graph.settle_globally(&pairs)?;
    Ok(graph.unsettled(pairs))
}

/// The same for accesses to memory, of which `stores` need strong edges and `others` any.
/// `own_stores` need no path, as one thread makes both accesses, but may be part of another's.
pub(super) fn unordered_accesses<T>(
    trace: &Trace,
    [others, stores]: [Vec<Pair<T>>; 2],
    own_stores: &[Pair<()>],
) -> Result<Vec<Pair<T>>, Fault> {
    let any = Graph::new(trace, Edges::All, &others)?;
    let strong = Graph::new(trace, Edges::Strong, &stores)?;
    if any.follows.iter().chain(&strong.follows).all(|&follows| follows) {
        return Ok(Vec::new());
    }
    let own = Graph::new(trace, Edges::Strong, own_stores)?;
    let flow: Vec<_> = strong.settled(&stores).chain(own.settled(own_stores)).collect();
    let mut found = Vec::new();
    for (mut graph, pairs) in [(any, others), (strong, stores)] {
        graph.settle_along(&flow, &pairs)?;
        graph.settle_globally(&pairs)?;
        found.extend(graph.unsettled(pairs));
    }
    Ok(found)
}

/// The trace with one kind of edges, and what is known of one list of pairs.
struct Graph<'t> {
    trace: &'t Trace<'t>,
    edges: Edges,
    /// For each pair, whether a path is found.
    follows: Vec<bool>,
    effort: usize,
}

impl<'t> Graph<'t> {
    /// With the short paths found.
    fn new<T>(trace: &'t Trace, edges: Edges, pairs: &[Pair<T>]) -> Result<Self, Fault> {
        let mut graph = Self { trace, edges, follows: Vec::new(), effort: 0 };
        // A packet leads straight to its reader, among a few other sources.
        let is_edge =
            |pair: &Pair<T>| graph.sources(pair.later).take(16).any(|from| from == pair.earlier);
        graph.follows = pairs.iter().map(is_edge).collect();
        graph.settle_locally(pairs)?;
        Ok(graph)
    }

    fn sources(&self, event: u32) -> impl Iterator<Item = u32> + use<'t> {
        sources(self.trace, self.edges, event)
    }

    /// The pairs that may still have a path, each about its index.
    fn open<T>(&self, pairs: &[Pair<T>]) -> Vec<Pair<usize>> {
        let numbered = pairs.iter().enumerate();
        numbered
            .filter(|&(at, pair)| !self.follows[at] && pair.earlier != pair.later)
            .map(|(about, pair)| Pair { earlier: pair.earlier, later: pair.later, about })
            .collect()
    }

    /// The later and the earlier event of each pair that has a path.
    fn settled<T>(&self, pairs: &[Pair<T>]) -> impl Iterator<Item = (u32, u32)> {
        let answered = pairs.iter().zip(&self.follows);
        answered.filter_map(|(pair, follows)| follows.then_some((pair.later, pair.earlier)))
    }

    fn unsettled<T>(self, pairs: Vec<Pair<T>>) -> Vec<Pair<T>> {
        let answered = pairs.into_iter().zip(self.follows);
        answered.filter_map(|(pair, follows)| (!follows).then_some(pair)).collect()
    }

    fn settle_locally<T>(&mut self, pairs: &[Pair<T>]) -> Result<(), Fault> {
        let mut open = self.open(pairs);
        if open.is_empty() {
            return Ok(());
        }
        let mut by_rank = vec![Vec::new(); self.trace.plan.starts.len()];
        // Each event's rank, and its position among that rank's.
        let locate = |event| {
            let rank = self.trace.rank_of(event);
            by_rank[rank.index()].push(event);
            (rank, by_rank[rank.index()].len() as u32 - 1)
        };
        let places: Vec<(Rank, u32)> = (0..self.trace.events.len() as u32).map(locate).collect();
        let mut search = Search::new(self, &places);
        open.sort_by_cached_key(|pair| search.start_for(pair.earlier));
        let mut questions = vec![Vec::new(); by_rank.len()];
        for Pair { earlier, later, about } in open {
            let (rank, later) = places[later as usize];
            let entry = search.entry(earlier, rank).map(|event| places[event as usize].1);
            questions[rank.index()].extend(entry.map(|earlier| Pair { earlier, later, about }));
        }
        let (trace, edges) = (self.trace, self.edges);
        for ((rank, events), questions) in (0..).map(Rank).zip(by_rank).zip(questions) {
            self.sweep(questions, |position| {
                let sources = sources(trace, edges, events[position as usize]);
                let places = sources.map(|event| places[event as usize]);
                places.filter_map(move |(other, position)| (other == rank).then_some(position))
            })?;
        }
        Ok(())
    }

    /// Looks for paths made of the steps in `flow`, each a later event and one known to precede it.
    fn settle_along<T>(&mut self, flow: &[(u32, u32)], pairs: &[Pair<T>]) -> Result<(), Fault> {
        let mut open = self.open(pairs);
        let component = components(self.trace.events.len(), flow);
        open.retain(|pair| component[pair.earlier as usize] == component[pair.later as usize]);
        let mut events: Vec<u32> = flow.iter().flat_map(|&step| <[_; 2]>::from(step)).collect();
        events.sort_unstable_by_key(|&event| (component[event as usize], event));
        events.dedup();
        let mut positions = vec![0; component.len()];
        (0..).zip(&events).for_each(|(position, &event)| positions[event as usize] = position);
        let position = |event: u32| positions[event as usize];
        for pair in &mut open {
            (pair.earlier, pair.later) = (position(pair.earlier), position(pair.later));
        }
        let steps: Vec<_> = flow.iter().map(|&(a, b)| (position(a), position(b))).collect();
        let (first, sources) = followers(events.len(), &steps);
        self.sweep(open, |at| {
            sources[first[at as usize] as usize..first[at as usize + 1] as usize].iter().copied()
        })
    }

    fn settle_globally<T>(&mut self, pairs: &[Pair<T>]) -> Result<(), Fault> {
        let (trace, edges) = (self.trace, self.edges);
        self.sweep(self.open(pairs), |event| sources(trace, edges, event))
    }

    /// Answers questions about positions in a list of events, by paths that stay within the list.
    fn sweep<Positions: Iterator<Item = u32>>(
        &mut self,
        mut questions: Vec<Pair<usize>>,
        sources_at: impl Fn(u32) -> Positions,
    ) -> Result<(), Fault> {
        questions.retain(|pair| pair.earlier <= pair.later);
        questions.sort_by_key(|pair| pair.earlier);
        let mut marks: Vec<Marks> = Vec::new();
        let groups: Vec<_> = questions.chunk_by(|a, b| a.earlier == b.earlier).collect();
        for batch in groups.chunks(WIDTH) {
            let first = batch[0][0].earlier;
            let last = batch.iter().copied().flatten().map(|pair| pair.later).fold(first, u32::max);
            self.effort += (last - first) as usize;
            if self.effort > EFFORT {
                return Err(undecided("it is too large to look for races in"));
            }
            marks.clear();
            let mut starts = batch.iter().map(|group| group[0].earlier).enumerate().peekable();
            for position in first..=last {
                let earlier = sources_at(position)
                    .filter_map(|from| marks.get(from.checked_sub(first)? as usize));
                let mut own =
                    earlier.fold([0; 2], |own, theirs| [own[0] | theirs[0], own[1] | theirs[1]]);
                if let Some((bit, _)) = starts.next_if(|&(_, start)| start == position) {
                    own[bit / 128] |= 1 << (bit % 128);
                }
                marks.push(own);
            }
            for (bit, group) in batch.iter().enumerate() {
                for pair in *group {
                    self.follows[pair.about] =
                        marks[(pair.later - first) as usize][bit / 128] >> (bit % 128) & 1 == 1;
                }
            }
        }
        Ok(())
    }
}

fn sources<'t>(trace: &'t Trace, edges: Edges, event: u32) -> impl Iterator<Item = u32> + use<'t> {
    let after = trace.events[event as usize].after.iter();
    after.filter(move |edge| edges == Edges::All || !edge.relaxed).map(|edge| edge.from)
}

/// For each node, the least one that `links` connect it to.
fn components(nodes: usize, links: &[(u32, u32)]) -> Vec<u32> {
    let mut parent: Vec<u32> = (0..nodes as u32).collect();
    for &link in links {
        let [a, b] = <[_; 2]>::from(link).map(|mut node| {
            while parent[node as usize] != node {
                parent[node as usize] = parent[parent[node as usize] as usize];
                node = parent[node as usize];
            }
            node
        });
        parent[a.max(b) as usize] = a.min(b);
    }
    (0..nodes).for_each(|node| parent[node] = parent[parent[node] as usize]);
    parent
}

/// A breadth-first search within one event's rank, which goes on when it is asked for more.
struct Search<'s> {
    places: &'s [(Rank, u32)],
    /// Each event's followers, through `first_follower`.
    followers: Vec<u32>,
    first_follower: Vec<u32>,
    /// The last event of one rank that leads straight to another.
    last_exits: FxHashMap<[Rank; 2], u32>,
    /// For each rank, the most visits of one search.
    most_visits: Vec<usize>,
    start: Option<u32>,
    open: VecDeque<u32>,
    /// For each event, the start of the search that last reached it.
    seen_from: Vec<u32>,
    visits: usize,
    entries: FxHashMap<Rank, u32>,
}

impl<'s> Search<'s> {
    fn new(graph: &Graph, places: &'s [(Rank, u32)]) -> Self {
        let mut edges = Vec::with_capacity(2 * places.len());
        let mut last_exits = FxHashMap::default();
        for later in (0..places.len() as u32).rev() {
            for earlier in graph.sources(later) {
                edges.push((earlier, later));
                let ranks = [earlier, later].map(|event| places[event as usize].0);
                if ranks[0] != ranks[1] {
                    let last = last_exits.entry(ranks).or_insert(earlier);
                    *last = earlier.max(*last);
                }
            }
        }
        let mut most_visits = vec![NEARBY; graph.trace.plan.starts.len()];
        last_exits.keys().for_each(|[own, _]| most_visits[own.index()] += NEARBY_PER_PEER);
        let (first_follower, followers) = followers(places.len(), &edges);
        let seen_from = vec![u32::MAX; places.len()];
        Self {
            places,
            followers,
            first_follower,
            last_exits,
            most_visits,
            start: None,
            open: VecDeque::new(),
            seen_from,
            visits: 0,
            entries: FxHashMap::default(),
        }
    }

    /// An event of the rank that is `from` or follows it closely.
    fn entry(&mut self, from: u32, rank: Rank) -> Option<u32> {
        let own = self.places[from as usize].0;
        if own == rank {
            return Some(from);
        }
        let from = self.start_for(from);
        self.last_exits.get(&[own, rank]).filter(|&&last| from <= last)?;
        if self.start.replace(from) != Some(from) {
            (self.open, self.visits) = (VecDeque::from([from]), 0);
            self.entries.clear();
        }
        let most_visits = self.most_visits[own.index()];
        while !self.entries.contains_key(&rank) && self.visits < most_visits {
            let event = self.open.pop_front()?;
            for at in self.followers_of(event).take(most_visits) {
                let next = self.followers[at];
                self.visits += 1;
                match self.places[next as usize].0 {
                    other if other != own => _ = self.entries.entry(other).or_insert(next),
                    _ if std::mem::replace(&mut self.seen_from[next as usize], from) != from => {
                        self.open.push_back(next)
                    }
                    _ => {}
                }
            }
        }
        self.entries.get(&rank).copied()
    }

    /// All moves before a meeting of threads lead only there, and so share one search.
    fn start_for(&self, event: u32) -> u32 {
        match self.followers[self.followers_of(event)] {
            [only] if self.places[only as usize].0 == self.places[event as usize].0 => only,
            _ => event,
        }
    }

    fn followers_of(&self, event: u32) -> std::ops::Range<usize> {
        self.first_follower[event as usize] as usize
            ..self.first_follower[event as usize + 1] as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Collective, generate::Algorithm, mscclpp::Lowering};

    fn has_path(trace: &Trace, edges: Edges, pair: &Pair<usize>) -> bool {
        let mut follows = vec![false; pair.later as usize + 1];
        for event in pair.earlier + 1..=pair.later {
            follows[event as usize] = sources(trace, edges, event)
                .any(|from| from == pair.earlier || follows[from as usize]);
        }
        follows[pair.later as usize]
    }

    #[test]
    fn the_shortcuts_agree_with_a_search_for_each_pair() {
        let mut random = fastrand::Rng::with_seed(0);
        for algorithm in [Algorithm::Ring, Algorithm::DoubleTree, Algorithm::AllPairs] {
            let schedule = algorithm.generate(Collective::AllReduce, 7, 1).unwrap();
            let unrolled = Lowering::default().lower(&schedule).unwrap().unroll(16).unwrap();
            let trace = Trace::any(&unrolled).unwrap();
            let mut pair = |about| {
                let later = random.u32(..trace.events.len() as u32);
                Pair { earlier: random.u32(..=later), later, about }
            };
            let [others, stores, own] =
                [0..2000, 2000..4000, 0..300].map(|ids| ids.map(&mut pair).collect::<Vec<_>>());
            let own: Vec<_> = own
                .iter()
                .map(|p| Pair { earlier: p.earlier, later: p.later, about: () })
                .collect();
            let lacking = |pairs: &[Pair<usize>], edges| -> Vec<_> {
                pairs.iter().filter(|p| !has_path(&trace, edges, p)).map(|p| p.about).collect()
            };
            let expected = [lacking(&others, Edges::All), lacking(&stores, Edges::Strong)].concat();
            let found = unordered_accesses(&trace, [others, stores], &own).unwrap();
            assert_eq!(found.iter().map(|pair| pair.about).collect::<Vec<_>>(), expected);
            assert!((400..3600).contains(&expected.len()), "{}", expected.len());
        }
    }
}
