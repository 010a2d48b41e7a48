//! The control graph: operations, what contains them and what they follow.

mod edit;
mod order;
mod schedule;
mod source;

use std::ops;

pub use order::{NodeOrder, Order};
use petgraph::{Direction, graph::DiGraph, visit::EdgeRef};
pub use schedule::{Schedule, ScheduleError};
pub use source::Source;

use crate::{Id, Op, id::define_tag};

define_tag! {
    /// Names a control node. Tags count from 1 and are never reused.
    ControlTag
}

/// The parts of a node that contain other nodes, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Region {
    /// Once, before a loop.
    Initialize,
    /// The main part.
    Body,
    /// When a condition is false.
    Else,
    /// After each trip of a loop.
    ForLoopIncrement,
}

impl Region {
    /// All four, in order.
    pub const ALL: [Self; 4] = [Self::Initialize, Self::Body, Self::Else, Self::ForLoopIncrement];
}

/// How one control node relates to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ControlEdge {
    /// The target runs after the source and all that it contains.
    Sequence,
    /// The target, and all that follows it, is in this region of the source.
    Contains(Region),
}

/// Operations and the edges that order them.
///
/// Any edges may be added; [`KernelGraph::check`](crate::KernelGraph::check) says whether they make
/// sense. Indexing by a tag that the graph does not have panics, unlike [`get`](Self::get).
#[derive(Clone, Debug, Default)]
pub struct ControlGraph {
    /// A removed node stays as `None`, so that its tag is not given out again.
    graph: DiGraph<Option<Op>, ControlEdge>,
    /// By tag.
    sources: Vec<Option<Source>>,
}

impl ControlGraph {
    /// Adds a node without edges.
    pub fn add(&mut self, op: Op) -> ControlTag {
        ControlTag::of(self.graph.add_node(Some(op)))
    }

    /// Gives a tag, used or not, its operation, and returns the one that it had.
    #[cfg(feature = "text")]
    pub(crate) fn put(&mut self, tag: ControlTag, op: Op) -> Option<Op> {
        self.reserve_tags(tag.node().index() + 1);
        self.graph[tag.node()].replace(op)
    }

    /// Counts the first `count` tags as given out.
    #[cfg(feature = "text")]
    pub(crate) fn reserve_tags(&mut self, count: usize) {
        (self.tag_count()..count).for_each(|_| _ = self.graph.add_node(None));
    }

    /// Adds an edge.
    ///
    /// # Panics
    /// If either node is not in this graph.
    pub fn connect(&mut self, from: ControlTag, edge: ControlEdge, to: ControlTag) {
        assert!(self.contains(from) && self.contains(to), "no edge can join {from} and {to}");
        self.graph.add_edge(from.node(), to.node(), edge);
    }

    /// The node's operation, unless it was never added or has been removed.
    pub fn get(&self, tag: ControlTag) -> Option<&Op> {
        self.graph.node_weight(tag.node())?.as_ref()
    }

    /// Whether the graph has this node.
    pub(crate) fn contains(&self, tag: ControlTag) -> bool {
        self.get(tag).is_some()
    }

    /// How many tags were given out: the length of a table with a place for every node.
    pub(crate) fn tag_count(&self) -> usize {
        self.graph.node_count()
    }

    /// Every node, in the order of their tags.
    pub fn nodes(&self) -> impl Iterator<Item = (ControlTag, &Op)> {
        let tags = self.graph.node_indices().map(ControlTag::of);
        tags.filter_map(|tag| Some((tag, self.get(tag)?)))
    }

    /// Every edge, between its source and its target.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (ControlTag, ControlEdge, ControlTag)> {
        let edges = self.graph.raw_edges().iter();
        edges.map(|e| (ControlTag::of(e.source()), e.weight, ControlTag::of(e.target())))
    }

    /// The edges into a node, with their sources.
    pub fn incoming(&self, tag: ControlTag) -> impl Iterator<Item = (ControlEdge, ControlTag)> {
        let edges = self.graph.edges_directed(tag.node(), Direction::Incoming);
        edges.map(|edge| (*edge.weight(), ControlTag::of(edge.source())))
    }

    /// The edges out of a node, with their targets.
    pub fn outgoing(&self, tag: ControlTag) -> impl Iterator<Item = (ControlEdge, ControlTag)> {
        self.graph.edges(tag.node()).map(|edge| (*edge.weight(), ControlTag::of(edge.target())))
    }

    /// The nodes that no edge leads to.
    pub(crate) fn roots(&self) -> impl Iterator<Item = ControlTag> {
        let sources = self.graph.externals(Direction::Incoming).map(ControlTag::of);
        sources.filter(|&tag| self.contains(tag))
    }

    /// Where a node was written, if that is known.
    pub fn source(&self, tag: ControlTag) -> Option<&Source> {
        self.sources.get(tag.index())?.as_ref()
    }

    /// Says where a node of this graph was written.
    pub fn set_source(&mut self, tag: ControlTag, source: Option<Source>) {
        self.sources.resize(self.tag_count(), None);
        if let Some(known) = self.sources.get_mut(tag.index()) {
            *known = source;
        }
    }

    /// Forgets all sources, so that the graph's text no longer changes with the code that built it.
    pub fn forget_sources(&mut self) {
        self.sources.clear();
    }
}

impl ops::Index<ControlTag> for ControlGraph {
    type Output = Op;
    fn index(&self, tag: ControlTag) -> &Op {
        self.get(tag).expect("the control node exists")
    }
}

impl ops::IndexMut<ControlTag> for ControlGraph {
    fn index_mut(&mut self, tag: ControlTag) -> &mut Op {
        self.graph[tag.node()].as_mut().expect("the control node exists")
    }
}
