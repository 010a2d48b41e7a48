//! The control graph: operations, what contains them and what they follow.

mod schedule;

use std::{fmt, ops};

use petgraph::stable_graph::{NodeIndex, StableDiGraph};
pub use schedule::{Schedule, ScheduleError};

use crate::{Id, Op};

/// Names a control node. Tags count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ControlTag(NodeIndex);

impl Id for ControlTag {
    fn from_index(index: usize) -> Self {
        Self(NodeIndex::new(index))
    }
    fn index(self) -> usize {
        self.0.index()
    }
}

impl fmt::Display for ControlTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.index() + 1)
    }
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
#[derive(Clone, Debug, Default)]
pub struct ControlGraph {
    graph: StableDiGraph<Op, ControlEdge>,
}

impl ControlGraph {
    /// Adds a node without edges.
    pub fn add(&mut self, op: Op) -> ControlTag {
        ControlTag(self.graph.add_node(op))
    }

    /// Adds an edge between two nodes of this graph.
    pub fn connect(&mut self, from: ControlTag, edge: ControlEdge, to: ControlTag) {
        self.graph.add_edge(from.0, to.0, edge);
    }

    /// Every node, in the order of their tags.
    pub fn nodes(&self) -> impl Iterator<Item = (ControlTag, &Op)> {
        self.graph.node_indices().map(|index| (ControlTag(index), &self.graph[index]))
    }
}

impl ops::Index<ControlTag> for ControlGraph {
    type Output = Op;
    fn index(&self, tag: ControlTag) -> &Op {
        &self.graph[tag.0]
    }
}

impl ops::IndexMut<ControlTag> for ControlGraph {
    fn index_mut(&mut self, tag: ControlTag) -> &mut Op {
        &mut self.graph[tag.0]
    }
}
