//! Reads the control graph as a tree of regions, without recursion.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use super::{ControlEdge, ControlGraph, ControlTag, Region};
use crate::{Id, IdVec};

/// One order of each region's nodes that respects the graph: what back ends walk. Of two nodes
/// that are both free to run, the lower tag goes first.
#[derive(Clone, Debug)]
pub struct Schedule {
    homes: IdVec<ControlTag, Home>,
    /// The regions' nodes, by owner and then by region; `starts` says where each region begins.
    members: Vec<ControlTag>,
    starts: Vec<u32>,
    /// Each node after the sources of its edges; the root first.
    pub(super) topological: Vec<ControlTag>,
    /// Each node before its contents; `spans` says where the node and its contents are.
    nodes: Vec<ControlTag>,
    spans: IdVec<ControlTag, Range<u32>>,
}

/// A node's owner and region. A root has none.
type Home = Option<(ControlTag, Region)>;

/// Why the control graph is no tree of regions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    /// There is not exactly one node without incoming edges.
    #[error("the control graph must have one root node, but has {}", .0.len())]
    Roots(Vec<ControlTag>),
    /// A Sequence edge leaves a root, which is in no region.
    #[error("node {node} follows the root {root}, so nothing contains it")]
    AfterRoot {
        /// The root.
        root: ControlTag,
        /// The edge's target.
        node: ControlTag,
    },
    /// Two edges put a node in different regions.
    #[error("the edges from nodes {} and {} put node {node} in two regions", .from[0], .from[1])]
    TwoRegions {
        /// The node.
        node: ControlTag,
        /// The sources of the two edges.
        from: [ControlTag; 2],
    },
    /// Each of these nodes waits for the one before it, or is inside it.
    #[error("node {} is on a cycle of length {}, so it can never run", .0[0], .0.len())]
    Cycle(Vec<ControlTag>),
}

impl ScheduleError {
    /// The nodes at fault.
    pub fn nodes(&self) -> Vec<ControlTag> {
        match *self {
            Self::Roots(ref nodes) | Self::Cycle(ref nodes) => nodes.clone(),
            Self::AfterRoot { root, node } => vec![node, root],
            Self::TwoRegions { node, from } => vec![node, from[0], from[1]],
        }
    }
}

impl ControlGraph {
    /// Orders each region's nodes, or gives the first reason why that cannot be done.
    pub fn schedule(&self) -> Result<Schedule, ScheduleError> {
        let roots: Vec<_> = self.roots().collect();
        if roots.len() != 1 {
            return Err(ScheduleError::Roots(roots));
        }
        let Walk { order, homes, faults } = self.walk();
        faults.into_iter().next().map_or_else(|| Ok(Schedule::new(order, homes)), Err)
    }

    /// Every node with its depth, in program order; or all at depth 0 if there is no such order.
    #[cfg(feature = "text")]
    pub(crate) fn outline(&self) -> Vec<(ControlTag, usize)> {
        let Ok(schedule) = self.schedule() else {
            return self.nodes().map(|(tag, _)| (tag, 0)).collect();
        };
        let mut depths = IdVec::<ControlTag, _>::filled(self.tag_count(), 0);
        let with_depth = |&tag: &ControlTag| {
            depths[tag] = schedule.parent(tag).map_or(0, |(owner, _)| depths[owner] + 1);
            (tag, depths[tag])
        };
        schedule.nodes().iter().map(with_depth).collect()
    }

    /// Visits each node after the sources of its incoming edges, which must agree on its region.
    pub(crate) fn walk(&self) -> Walk {
        let mut waiting = IdVec::<ControlTag, u32>::filled(self.tag_count(), 0);
        self.edges().for_each(|(_, _, to)| waiting[to] += 1);
        let mut homes: IdVec<_, Home> = IdVec::filled(self.tag_count(), None);
        let mut placed_by = IdVec::<ControlTag, _>::filled(self.tag_count(), None);
        // A sweep finds most nodes ready, in the order of memory; the heap has those that it passed.
        let (mut sweep, mut passed) = (self.nodes().map(|(tag, _)| tag), BinaryHeap::new());
        let mut swept = ControlTag::new(1);
        let (mut order, mut faults) = (Vec::with_capacity(self.tag_count()), Vec::new());
        while let Some(from) =
            passed.pop().map(|Reverse(tag)| tag).or_else(|| sweep.find(|&tag| waiting[tag] == 0))
        {
            swept = swept.max(from);
            order.push(from);
            for (edge, node) in self.outgoing(from) {
                let home = match edge {
                    ControlEdge::Contains(region) => Some((from, region)),
                    ControlEdge::Sequence => homes[from],
                };
                match placed_by[node] {
                    _ if home.is_none() && placed_by[from].is_none() => {
                        faults.push(ScheduleError::AfterRoot { root: from, node });
                        placed_by[node].get_or_insert(from);
                    }
                    Some(first) if homes[node] != home => {
                        faults.push(ScheduleError::TwoRegions { node, from: [first, from] });
                    }
                    _ => (homes[node], placed_by[node]) = (home, Some(from)),
                }
                waiting[node] -= 1;
                if waiting[node] == 0 && node < swept {
                    passed.push(Reverse(node));
                }
            }
        }
        faults.extend(self.cycles(&waiting).map(ScheduleError::Cycle));
        Walk { order, homes, faults }
    }

    /// Disjoint cycles among the nodes that still wait, each of which waits for another of them.
    fn cycles(&self, waiting: &IdVec<ControlTag, u32>) -> impl Iterator<Item = Vec<ControlTag>> {
        let mut seen = IdVec::<ControlTag, _>::filled(self.tag_count(), false);
        waiting.iter().filter(|&(_, &count)| count > 0).filter_map(move |(mut tag, _)| {
            let mut path = Vec::new();
            while !std::mem::replace(&mut seen[tag], true) {
                path.push(tag);
                tag = self.incoming(tag).map(|(_, from)| from).filter(|&f| waiting[f] > 0).min()?;
            }
            let start = path.iter().position(|&visited| visited == tag)?;
            path[start + 1..].reverse();
            Some(path.split_off(start))
        })
    }
}

pub(crate) struct Walk {
    order: Vec<ControlTag>,
    homes: IdVec<ControlTag, Home>,
    pub(crate) faults: Vec<ScheduleError>,
}

fn slot((owner, region): (ControlTag, Region)) -> usize {
    owner.index() * Region::ALL.len() + region as usize
}

impl Schedule {
    fn new(order: Vec<ControlTag>, homes: IdVec<ControlTag, Home>) -> Self {
        let housed = || order.iter().filter_map(|&tag| Some((tag, homes[tag]?)));
        let mut starts = vec![0; homes.len() * Region::ALL.len() + 1];
        housed().for_each(|(_, home)| starts[slot(home)] += 1);
        (1..starts.len()).for_each(|slot| starts[slot] += starts[slot - 1]);
        let mut members = vec![order[0]; order.len() - 1];
        let mut spans = IdVec::filled(homes.len(), 0..1);
        for (tag, home) in housed().rev() {
            starts[slot(home)] -= 1;
            members[starts[slot(home)] as usize] = tag;
            spans[home.0].end += spans[tag].end;
        }
        let mut nodes = order.clone();
        for &owner in &order {
            let first = slot((owner, Region::Initialize));
            let mut next = spans[owner].start + 1;
            for &tag in &members[starts[first] as usize..starts[first + Region::ALL.len()] as usize]
            {
                nodes[next as usize] = tag;
                spans[tag] = next..next + spans[tag].end;
                next = spans[tag].end;
            }
        }
        Self { homes, members, starts, topological: order, nodes, spans }
    }

    /// The node that contains all others.
    pub fn root(&self) -> ControlTag {
        self.nodes[0]
    }

    /// The nodes directly in one region of `owner`, in the order in which they run.
    pub fn region(&self, owner: ControlTag, region: Region) -> &[ControlTag] {
        match self.starts.get(slot((owner, region))..) {
            Some(&[start, end, ..]) => &self.members[start as usize..end as usize],
            _ => &[],
        }
    }

    /// The node that directly contains `tag`, and in which region; `None` for the root.
    pub fn parent(&self, tag: ControlTag) -> Option<(ControlTag, Region)> {
        *self.homes.get(tag)?
    }

    /// Every node in program order, each before its contents.
    pub fn nodes(&self) -> &[ControlTag] {
        &self.nodes
    }

    /// Where a node of the graph, and then all that it contains, stand in [`nodes`](Self::nodes).
    pub(crate) fn span(&self, tag: ControlTag) -> Range<usize> {
        self.spans[tag].start as usize..self.spans[tag].end as usize
    }

    /// A node of the graph, and then all that it contains, in program order.
    pub fn subtree(&self, tag: ControlTag) -> &[ControlTag] {
        &self.nodes[self.span(tag)]
    }

    /// All that is in one region of `owner`, at any depth, in program order.
    pub(crate) fn contents(&self, owner: ControlTag, region: Region) -> &[ControlTag] {
        let members = self.region(owner, region);
        let ends = members.first().zip(members.last());
        ends.map_or(&[], |(&first, &last)| &self.nodes[self.span(first).start..self.span(last).end])
    }
}
