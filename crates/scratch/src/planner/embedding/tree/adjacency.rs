//! Which live items can be next to which.

use super::{NO_PARENT, Node, Tree, WORK_PER_NODE};
use crate::planner::{effort::Work, embedding::evidence::Neighbour};

/// A neighbour in fewer of the tree's orders than this is not worth noting.
const LEAST_ODDS: f32 = 0.06;

/// Nor is one that is more levels of the tree away than this.
const MAX_LEVELS: usize = 64;

impl Tree {
    /// The items in an order that the tree allows, each with the place where its run begins. A run
    /// is in one piece in every order.
    pub(in crate::planner::embedding) fn runs(&mut self, items: &[u32]) -> Vec<(u32, usize)> {
        let mut found = Vec::with_capacity(items.len());
        // Each node with whether it goes on the run before it.
        let mut pending: Vec<_> = self.mark(items).map(|top| (top, false)).into_iter().collect();
        while let Some((id, continues)) = pending.pop() {
            if self.is_full(id) {
                let run = found.last().filter(|_| continues).map_or(found.len(), |&(_, run)| run);
                found.extend(self.leaves(&[id], usize::MAX).into_iter().map(|item| (item, run)));
                continue;
            }
            self.work += self.node(id).children.len() as Work;
            let Node { children, is_chain, .. } = self.node(id);
            let marked =
                children.iter().enumerate().filter(|&(_, &child)| self.node(child).marked > 0);
            let follows_full = |at: usize| *is_chain && at > 0 && self.is_full(children[at - 1]);
            pending.extend(marked.rev().map(|(at, &child)| (child, follows_full(at))));
        }
        found
    }

    /// Labels the items so that any two that can be neighbours have the same label.
    pub(in crate::planner::embedding) fn clusters(&mut self, items: &[u32]) -> Vec<usize> {
        // Each place where an item can touch a subtree that it is not in.
        let mut contacts = Vec::new();
        for (index, &item) in items.iter().enumerate() {
            let mut child = item;
            for _ in 0..MAX_LEVELS {
                let parent = self.node(child).parent;
                if parent == NO_PARENT {
                    break;
                }
                self.work += 3 * WORK_PER_NODE;
                if self.node(parent).is_chain {
                    let at = self.place(child);
                    contacts.extend([at, at + 1].map(|edge| ((parent, edge), child, index)));
                    if at > 0 && at + 1 < self.node(parent).children.len() {
                        break;
                    }
                } else {
                    contacts.push(((parent, 0), child, index));
                }
                child = parent;
            }
        }
        contacts.sort_unstable();
        let mut labels: Vec<usize> = (0..items.len()).collect();
        let find = |labels: &mut [usize], mut index: usize| {
            while labels[index] != index {
                labels[index] = labels[labels[index]];
                index = labels[index];
            }
            index
        };
        for shared in contacts.chunk_by(|a, b| a.0 == b.0) {
            if shared[0].1 != shared[shared.len() - 1].1 {
                for &(.., index) in shared {
                    let [a, b] = [shared[0].2, index].map(|index| find(&mut labels, index));
                    labels[b] = a;
                }
            }
        }
        (0..items.len()).map(|index| find(&mut labels, index)).collect()
    }

    /// Items that are likely to be next to `item`, each with the share of orders in which it is.
    pub(in crate::planner::embedding) fn neighbours(
        &mut self,
        item: u32,
        found: &mut Vec<Neighbour>,
    ) {
        let mut pending = Vec::new();
        // How many of the subtree's two ends the item is at, on average.
        let (mut child, mut ends) = (item, 2.0);
        while self.node(child).parent != NO_PARENT && ends > LEAST_ODDS {
            let parent = self.node(child).parent;
            let at = if self.node(parent).is_chain { self.place(child) } else { 0 };
            let Node { children, is_chain, .. } = self.node(parent);
            if *is_chain {
                let beside = [at.wrapping_sub(1), at + 1].map(|at| children.get(at));
                pending.extend(beside.into_iter().flatten().map(|&node| (node, ends / 2.0)));
                ends *= if beside.contains(&None) { 0.5 } else { 0.0 };
            } else {
                ends /= children.len() as f32;
                if ends > LEAST_ODDS {
                    pending.extend(children.iter().filter(|&&c| c != child).map(|&c| (c, ends)));
                }
            }
            child = parent;
        }
        while let Some((id, odds)) = pending.pop() {
            self.work += WORK_PER_NODE;
            match (&self.node(id).children[..], self.node(id).is_chain) {
                ([], _) => found.push(Neighbour { item: id, odds }),
                ([first, .., last], true) if odds / 2.0 > LEAST_ODDS => {
                    pending.extend([(*first, odds / 2.0), (*last, odds / 2.0)]);
                }
                (children, false) if odds / children.len() as f32 > LEAST_ODDS => {
                    pending.extend(children.iter().map(|&c| (c, odds / children.len() as f32)));
                }
                _ => {}
            }
        }
    }
}
