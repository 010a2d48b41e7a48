//! One walk through time, which carries out handovers in a tree and keeps a record of them.

use super::{
    evidence::key,
    handover::Handover,
    hints::Hints,
    history::{Step, lost, stacking_order},
    tree::Tree,
};
use crate::planner::instance::Item;

/// What a pass found.
pub(in crate::planner) struct Drawing {
    /// Every item, lowest first.
    pub(in crate::planner) order: Vec<u32>,
    /// Whether each is likely in the wrong place.
    pub(in crate::planner) lost: Vec<bool>,
}

pub(super) struct Pass {
    pub(super) tree: Tree,
    pub(super) hints: Hints,
    steps: Vec<Step>,
    /// For each item, the key of the handover in which it started, unless that one had strays.
    origins: Vec<Option<u64>>,
    /// The keys of handovers that may be why a later one had strays.
    pub(super) suspects: Vec<u64>,
    pub(super) handovers: usize,
    pub(super) live: usize,
    pub(super) ended: usize,
    /// How many items ended away from the rest of their handover.
    pub(super) strays: usize,
}

impl Pass {
    pub(super) fn new(items: usize) -> Self {
        Self {
            tree: Tree::new(items),
            hints: Hints::new(items),
            steps: Vec::new(),
            origins: vec![None; items],
            suspects: Vec::new(),
            handovers: 0,
            live: 0,
            ended: 0,
            strays: 0,
        }
    }

    pub(super) fn hand_over(&mut self, [ending, starting]: &Handover, items: &[Item]) {
        let strays = self.strays;
        if ending.is_empty() {
            self.tree.add(starting);
            self.steps.push(Step::Added(starting.clone()));
        } else if starting.is_empty() {
            self.leave(ending);
        } else {
            self.replace(ending.clone(), starting, items);
        }
        let origin = |item: u32| self.origins[item as usize];
        // Only a first failure says much of its cause.
        if self.strays > strays && ending.iter().all(|&item| origin(item).is_some()) {
            let near = ending.iter().flat_map(|&item| self.hints.neighbours(item)).map(|n| n.item);
            self.suspects.extend(near.chain(ending.iter().copied()).filter_map(origin));
        }
        let origin = (self.strays == strays).then(|| key(ending.iter().chain(starting).copied()));
        starting.iter().for_each(|&item| self.origins[item as usize] = origin);
        self.handovers += 1;
        self.ended += ending.len();
        self.live = self.live + starting.len() - ending.len();
    }

    /// Puts `starting` in the place of as many bytes of `ending` as can be side by side.
    fn replace(&mut self, mut ending: Vec<u32>, starting: &[u32], items: &[Item]) {
        let size = |item: u32| items[item as usize].size;
        loop {
            if let Some(splice) = self.tree.replace(&ending, starting) {
                return self.steps.push(Step::Left(splice));
            }
            let (clusters, mut totals) = (self.tree.clusters(&ending), vec![0; ending.len()]);
            ending.iter().zip(&clusters).for_each(|(&item, &at)| totals[at] += size(item));
            let heaviest = (0..totals.len()).max_by_key(|&cluster| totals[cluster]);
            let mut clusters = clusters.into_iter();
            let mut strays: Vec<_> =
                ending.extract_if(.., |_| clusters.next() != heaviest).collect();
            if strays.is_empty() {
                ending.sort_unstable_by_key(|&item| (size(item), item));
                strays.extend(ending.drain(..ending.len().div_ceil(8)));
            }
            self.leave(&strays);
        }
    }

    fn leave(&mut self, strays: &[u32]) {
        self.strays += strays.len();
        self.steps.extend(strays.iter().map(|&item| Step::Left(self.tree.remove(item))));
    }

    pub(super) fn drawing(&mut self) -> Drawing {
        let items = self.origins.len();
        let order = stacking_order(items, &self.steps, &self.tree.frontier());
        Drawing { order, lost: lost(items, &self.steps) }
    }
}
