use petgraph::{Direction, algo::toposort, visit::EdgeRef};
use rustc_hash::FxHashMap;

use super::{ControlEdge, ControlGraph, ControlTag, Region};

/// One order of each region's nodes that respects the graph: what back ends walk.
#[derive(Clone, Debug)]
pub struct Schedule {
    root: ControlTag,
    regions: FxHashMap<(ControlTag, Region), Vec<ControlTag>>,
}

/// The control graph is no tree of regions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the control graph cannot be walked")]
pub struct ScheduleError;

impl Schedule {
    /// The node that contains all others.
    pub fn root(&self) -> ControlTag {
        self.root
    }

    /// The nodes directly in one region of `owner`, in the order in which they run.
    pub fn region(&self, owner: ControlTag, region: Region) -> &[ControlTag] {
        self.regions.get(&(owner, region)).map_or(&[], Vec::as_slice)
    }
}

impl ControlGraph {
    /// Orders each region's nodes.
    pub fn schedule(&self) -> Result<Schedule, ScheduleError> {
        let order = toposort(&self.graph, None).map_err(|_| ScheduleError)?;
        let (&root, rest) = order.split_first().ok_or(ScheduleError)?;
        let mut homes = FxHashMap::default();
        let mut regions: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for &node in rest {
            let edge = self.graph.edges_directed(node, Direction::Incoming).next();
            let home = edge.and_then(|edge| match *edge.weight() {
                ControlEdge::Contains(region) => Some((ControlTag(edge.source()), region)),
                ControlEdge::Sequence => homes.get(&edge.source()).copied(),
            });
            let home = home.ok_or(ScheduleError)?;
            homes.insert(node, home);
            regions.entry(home).or_default().push(ControlTag(node));
        }
        Ok(Schedule { root: ControlTag(root), regions })
    }
}
