//! A PQ-tree: every order of the live items that keeps each past handover in one piece.

mod adjacency;
mod gather;

use self::gather::Gathering;
use super::history::{Direction, Splice};
use crate::planner::effort::Work;

/// The first nodes are the leaves, and have the numbers of their items.
type NodeId = u32;

const NO_PARENT: NodeId = NodeId::MAX;
/// A stray is put back beside no more leaves than this, to keep the record short.
const MAX_ANCHOR: usize = 512;
const WORK_PER_NODE: Work = 17;

#[derive(Clone, Default)]
struct Node {
    parent: NodeId,
    children: Vec<NodeId>,
    /// Whether the children can only be reversed (a Q-node), or go in any order (a P-node).
    is_chain: bool,
    /// How many marked leaves are beneath, and how many children have no others.
    marked: u32,
    full_children: u32,
}

pub(super) struct Tree {
    nodes: Vec<Node>,
    root: Option<NodeId>,
    touched: Vec<NodeId>,
    pub(super) work: Work,
}

impl Tree {
    pub(super) fn new(items: usize) -> Self {
        Self { nodes: vec![Node::default(); items], root: None, touched: Vec::new(), work: 0 }
    }

    /// Adds items that may go at either end.
    pub(super) fn add(&mut self, items: &[u32]) {
        let children = self.root.into_iter().chain(items.iter().copied()).collect();
        let root = self.branch(children, false);
        self.node_mut(root).parent = NO_PARENT;
        self.root = Some(root);
    }

    /// Makes `ending` neighbours, if they can be, and puts `starting` in their place.
    pub(super) fn replace(&mut self, ending: &[u32], starting: &[u32]) -> Option<Splice> {
        let Gathering { top, children, flanks: [low, high], middle } = self.gather(ending)?;
        let gone: Vec<_> = low.full.into_iter().rev().chain(middle).chain(high.full).collect();
        let items = self.leaves(&gone, usize::MAX);
        let new = self.branch(starting.to_vec(), false);
        let mut row: Vec<_> = low.kept.iter().filter_map(|&node| self.unmarked(node)).collect();
        let mut at = row.len();
        row.push(new);
        row.extend(high.kept.iter().rev().filter_map(|&node| self.unmarked(node)));

        let chain = if self.is_full(top) {
            self.substitute(top, new);
            None
        } else if self.node(top).is_chain {
            row.iter().for_each(|&child| self.nodes[child as usize].parent = top);
            at += children.start;
            self.node_mut(top).children.splice(children, row);
            Some(top)
        } else {
            let chain = self.branch(row, true);
            self.drop_marked_children(top);
            self.node_mut(chain).parent = top;
            self.node_mut(top).children.push(chain);
            self.collapse(top);
            (chain != new).then_some(chain)
        };
        let landmark = chain.map(|chain| self.landmark(chain, at));
        Some(Splice { items, anchor: starting.to_vec(), replaces_anchor: true, landmark })
    }

    /// Takes out an item that hands over to nothing.
    pub(super) fn remove(&mut self, item: u32) -> Splice {
        let parent = self.node(item).parent;
        let mut splice = Splice {
            items: vec![item],
            anchor: Vec::new(),
            replaces_anchor: false,
            landmark: None,
        };
        if parent == NO_PARENT {
            self.root = None;
            return splice;
        }
        let at = self.place(item);
        let Node { children, is_chain, .. } = self.node_mut(parent);
        children.remove(at);
        let (beside, is_rigid) = (at.saturating_sub(1), *is_chain && children.len() > 1);
        splice.anchor = self.leaves(&[self.node(parent).children[beside]], MAX_ANCHOR);
        if is_rigid {
            // It goes back below its anchor, so the chain is read from the item's side.
            let (leaf, side) = self.landmark(parent, beside);
            splice.landmark = Some((leaf, if at == 0 { side } else { side.opposite() }));
        }
        self.collapse(parent);
        splice
    }

    /// The live items in one of their orders.
    pub(super) fn frontier(&mut self) -> Vec<u32> {
        let root = self.root;
        self.leaves(root.as_slice(), usize::MAX)
    }

    /// A leaf of a neighbour of the chain's child `at`, and which way it lies from that child.
    fn landmark(&mut self, chain: NodeId, at: usize) -> (u32, Direction) {
        let children = &self.node(chain).children;
        let (node, side) = match at.checked_sub(1) {
            Some(before) => (children[before], Direction::Below),
            None => (children[1], Direction::Above),
        };
        (self.leaves(&[node], 1)[0], side)
    }

    /// The first leaves beneath these nodes, up to `limit`.
    fn leaves(&mut self, nodes: &[NodeId], limit: usize) -> Vec<u32> {
        let (mut pending, mut leaves) = (vec![nodes.iter()], Vec::new());
        while leaves.len() < limit
            && let Some(siblings) = pending.last_mut()
        {
            self.work += WORK_PER_NODE;
            match siblings.next().map(|&id| (id, &self.nodes[id as usize].children[..])) {
                Some((id, [])) => leaves.push(id),
                Some((_, children)) => pending.push(children.iter()),
                None => drop(pending.pop()),
            }
        }
        leaves
    }

    /// A node over `children`, or the only one of them.
    fn branch(&mut self, children: Vec<NodeId>, is_chain: bool) -> NodeId {
        if let [only] = children[..] {
            return only;
        }
        let id = self.nodes.len() as NodeId;
        children.iter().for_each(|&child| self.node_mut(child).parent = id);
        self.nodes.push(Node { children, is_chain, ..Node::default() });
        id
    }

    /// What is left of a node without its marked children.
    fn unmarked(&mut self, id: NodeId) -> Option<NodeId> {
        if self.node(id).marked == 0 {
            return Some(id);
        }
        self.drop_marked_children(id);
        match self.node(id).children[..] {
            [] => None,
            [only] => Some(only),
            _ => Some(id),
        }
    }

    fn drop_marked_children(&mut self, id: NodeId) {
        let mut children = std::mem::take(&mut self.node_mut(id).children);
        children.retain(|&child| self.node(child).marked == 0);
        self.node_mut(id).children = children;
    }

    /// Replaces a node that has one child by that child.
    fn collapse(&mut self, id: NodeId) {
        if let [only] = self.node(id).children[..] {
            self.substitute(id, only);
        }
    }

    fn substitute(&mut self, old: NodeId, new: NodeId) {
        let parent = self.node(old).parent;
        if parent == NO_PARENT {
            self.root = Some(new);
        } else {
            let at = self.place(old);
            self.node_mut(parent).children[at] = new;
        }
        self.node_mut(new).parent = parent;
    }

    /// Where a node is among its parent's children.
    fn place(&mut self, id: NodeId) -> usize {
        let siblings = &self.node(self.node(id).parent).children;
        let at = siblings.iter().take_while(|&&sibling| sibling != id).count();
        self.work += at as Work / 2;
        at
    }

    fn is_full(&self, id: NodeId) -> bool {
        let node = self.node(id);
        node.marked > 0 && node.full_children as usize == node.children.len()
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}

#[cfg(test)]
mod tests;
