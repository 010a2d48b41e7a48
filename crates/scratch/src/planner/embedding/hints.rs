//! What one pass's tree said of each item's place as the item ended.

use std::ops::Range;

use super::{
    evidence::{Member, Neighbour},
    tree::Tree,
};
use crate::planner::{instance::Item, offers::Side};

/// See [`Member`].
#[derive(Clone)]
struct Hint {
    cluster: u32,
    run: u32,
    rank: u32,
    neighbours: Range<u32>,
}

pub(super) struct Hints {
    items: Vec<Hint>,
    neighbours: Vec<Neighbour>,
}

impl Hints {
    /// Hints by which any item could be anywhere.
    pub(super) fn new(items: usize) -> Self {
        let unknown = |item| Hint { cluster: 0, run: item, rank: item, neighbours: 0..0 };
        Self { items: (0..items as u32).map(unknown).collect(), neighbours: Vec::new() }
    }

    /// Notes the places of all the items that end at one instant.
    pub(super) fn note(&mut self, ending: &[u32], tree: &mut Tree) {
        let (ending, runs): (Vec<_>, Vec<_>) = tree.runs(ending).into_iter().unzip();
        for (rank, cluster) in tree.clusters(&ending).into_iter().enumerate() {
            let first = self.neighbours.len() as u32;
            tree.neighbours(ending[rank], &mut self.neighbours);
            self.items[ending[rank] as usize] = Hint {
                cluster: cluster as u32,
                run: runs[rank] as u32,
                rank: rank as u32,
                neighbours: first..self.neighbours.len() as u32,
            };
        }
    }

    pub(super) fn neighbours(&self, item: u32) -> &[Neighbour] {
        let Range { start, end } = self.items[item as usize].neighbours;
        &self.neighbours[start as usize..end as usize]
    }

    pub(super) fn member(&self, item: u32, side: Side, items: &[Item]) -> Member<'_> {
        let (Hint { cluster, run, rank, .. }, size) =
            (self.items[item as usize].clone(), items[item as usize].size);
        Member { item, size, side, cluster, run, rank, neighbours: self.neighbours(item) }
    }
}
