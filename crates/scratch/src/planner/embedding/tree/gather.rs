//! Whether some leaves can be made neighbours, and how. Nothing but the marks is changed.

use std::ops::Range;

use super::{NO_PARENT, Node, NodeId, Tree, WORK_PER_NODE};
use crate::planner::effort::Work;

/// What is left and what goes when marked leaves are moved to one end of a subtree.
#[derive(Default)]
pub(super) struct Flank {
    /// Outermost first. A marked node here stands for its unmarked children.
    pub(super) kept: Vec<NodeId>,
    /// Those furthest from the kept ones first.
    pub(super) full: Vec<NodeId>,
}

/// How to bring the marked leaves together beneath `top`.
pub(super) struct Gathering {
    pub(super) top: NodeId,
    /// If `top` is a chain, its children that hold marked leaves.
    pub(super) children: Range<usize>,
    pub(super) flanks: [Flank; 2],
    /// The full children of `top`.
    pub(super) middle: Vec<NodeId>,
}

impl Tree {
    /// Marks these leaves. `None` if no order of the tree has them side by side.
    pub(super) fn gather(&mut self, items: &[u32]) -> Option<Gathering> {
        let top = self.mark(items)?;
        let mut gathering =
            Gathering { top, children: 0..0, flanks: Default::default(), middle: Vec::new() };
        if self.is_full(top) {
            gathering.middle.push(top);
            return Some(gathering);
        }
        self.work += self.node(top).children.len() as Work;
        let Node { children, is_chain, .. } = self.node(top);
        let is_marked = |child: &NodeId| self.node(*child).marked > 0;
        let first = children.iter().position(is_marked)?;
        let last = children.iter().rposition(is_marked)?;
        gathering.children = first..last + 1;
        let mut partial = [None; 2];
        for (at, &child) in children.iter().enumerate().take(last + 1).skip(first) {
            match (self.is_full(child), is_marked(&child), is_chain) {
                (true, ..) => gathering.middle.push(child),
                (false, false, false) => {}
                (false, true, false) => *partial.iter_mut().find(|p| p.is_none())? = Some(child),
                (false, true, true) if at == first => partial[0] = Some(child),
                (false, true, true) if at == last => partial[1] = Some(child),
                (false, _, true) => return None,
            }
        }
        gathering.flanks = [self.flank(partial[0])?, self.flank(partial[1])?];
        Some(gathering)
    }

    /// Marks these leaves alone, and returns the lowest node above them all.
    pub(super) fn mark(&mut self, items: &[u32]) -> Option<NodeId> {
        for node in self.touched.drain(..) {
            let node = &mut self.nodes[node as usize];
            (node.marked, node.full_children) = (0, 0);
        }
        let mut top = None;
        for &item in items {
            let (mut id, mut is_newly_full) = (item, false);
            while id != NO_PARENT && top.is_none() {
                let node = &mut self.nodes[id as usize];
                if node.marked == 0 {
                    self.touched.push(id);
                }
                node.marked += 1;
                node.full_children += u32::from(is_newly_full);
                is_newly_full = node.full_children as usize == node.children.len();
                top = (node.marked as usize == items.len()).then_some(id);
                id = node.parent;
                self.work += WORK_PER_NODE;
            }
        }
        top
    }

    /// `None` if the marked leaves cannot all be at one end of the subtree.
    fn flank(&mut self, mut partial: Option<NodeId>) -> Option<Flank> {
        let mut flank = Flank::default();
        while let Some(id) = partial.take() {
            self.work += WORK_PER_NODE + self.node(id).children.len() as Work;
            let Node { children, is_chain, .. } = self.node(id);
            let fullness = |child: NodeId| (self.node(child).marked > 0, self.is_full(child));
            let mut children = children.clone();
            if !is_chain {
                flank.kept.push(id);
            } else if fullness(children[0]) < fullness(children[children.len() - 1]) {
                children.reverse();
            }
            if *is_chain && !children.is_sorted_by(|&a, &b| fullness(a) >= fullness(b)) {
                return None;
            }
            for &child in &children {
                match fullness(child) {
                    (_, true) => flank.full.push(child),
                    (true, _) if partial.replace(child).is_some() => return None,
                    _ => {}
                }
            }
            if *is_chain {
                flank.kept.extend(children.iter().rev().take_while(|&&child| !fullness(child).0));
            }
        }
        Some(flank)
    }
}
