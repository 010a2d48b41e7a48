//! A k-d tree that finds the nearest usable entries by Euclidean distance.
//!
//! When a candidate fails a predicate, every entry that requires it is struck out at once, and
//! the search passes over the subtrees that have none left. So a problem that most kernels refuse
//! costs little more than any other.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    entry::Entry,
    guards::{Guards, Verdicts},
};
use crate::Predicate;

pub(super) const MAX_DIMENSIONS: usize = 4;
/// Entries to a leaf, and leaves to a word of struck-out entries.
const LEAF: usize = 16;
const WORD: usize = 64 / LEAF;

type Point = [f64; MAX_DIMENSIONS];

#[derive(Clone, Debug)]
pub(super) struct Space {
    /// The least and greatest corner of each node. The children of node n are 2n + 1 and 2n + 2.
    boxes: Vec<[Point; 2]>,
    leaves: Vec<Leaf>,
    /// For each predicate, the entries that require it: a word's position, and its bits.
    requiring: Vec<Vec<(u32, u64)>>,
}

#[derive(Clone, Debug)]
struct Leaf {
    /// By dimension. The last leaf is filled up with points at infinity.
    sizes: [[f64; LEAF]; MAX_DIMENSIONS],
    entries: [u32; LEAF],
}

impl Space {
    pub(super) fn new<S, P: Predicate>(entries: &[Entry<S>], guards: &Guards<P>) -> Self {
        let mut points: Vec<_> = entries.iter().map(|entry| point(&entry.key)).zip(0..).collect();
        let nodes = 2 * points.len().div_ceil(LEAF).next_power_of_two();
        let mut boxes = vec![[[0.0; MAX_DIMENSIONS]; 2]; nodes];
        divide(&mut points, 0, &mut boxes);
        let leaf = |points: &[(Point, u32)]| Leaf {
            sizes: std::array::from_fn(|axis| {
                std::array::from_fn(|at| points.get(at).map_or(f64::INFINITY, |it| it.0[axis]))
            }),
            entries: std::array::from_fn(|at| points.get(at).map_or(0, |it| it.1)),
        };
        let mut requiring = vec![Vec::new(); guards.predicate_count()];
        for (slot, &(_, entry)) in (0u32..).zip(&points) {
            for &id in guards.required_by(entry as usize) {
                let (words, word, bit) = (&mut requiring[id as usize], slot / 64, 1 << (slot % 64));
                match words.last_mut() {
                    Some((last, bits)) if *last == word => *bits |= bit,
                    _ => words.push((word, bit)),
                }
            }
        }
        Self { boxes, leaves: points.chunks(LEAF).map(leaf).collect(), requiring }
    }

    /// The usable and wanted entries at the least distance from the key, in the table's order.
    pub(super) fn nearest<P: Predicate>(
        &self,
        key: &[u64],
        verdicts: &mut Verdicts<P>,
        is_wanted: &dyn Fn(usize) -> bool,
    ) -> SmallVec<[usize; 8]> {
        let (struck, nearest) = (SmallVec::new(), SmallVec::new());
        let mut search = Search {
            space: self,
            key: point(key),
            verdicts,
            is_wanted,
            struck,
            least: f64::MAX,
            nearest,
        };
        search.visit(0, 0..self.leaves.len());
        search.nearest.sort_unstable();
        search.nearest
    }
}

fn point(key: &[u64]) -> Point {
    std::array::from_fn(|axis| key.get(axis).map_or(0.0, |&size| size as f64))
}

/// Orders the points into leaves, by halving each node across its longest side.
fn divide(points: &mut [(Point, u32)], node: usize, boxes: &mut [[Point; 2]]) {
    let (mut low, mut high) = ([f64::MAX; MAX_DIMENSIONS], [0f64; MAX_DIMENSIONS]);
    for (point, _) in &*points {
        low = std::array::from_fn(|axis| low[axis].min(point[axis]));
        high = std::array::from_fn(|axis| high[axis].max(point[axis]));
    }
    boxes[node] = [low, high];
    if points.len() > LEAF {
        let side = |axis: &usize| high[*axis] - low[*axis];
        let axis = (0..MAX_DIMENSIONS).max_by(|a, b| side(a).total_cmp(&side(b))).unwrap_or(0);
        let middle = points.len().div_ceil(LEAF) / 2 * LEAF;
        points.select_nth_unstable_by(middle, |a, b| a.0[axis].total_cmp(&b.0[axis]));
        let (left, right) = points.split_at_mut(middle);
        divide(left, 2 * node + 1, boxes);
        divide(right, 2 * node + 2, boxes);
    }
}

struct Search<'a, 'p, P: Predicate> {
    space: &'a Space,
    key: Point,
    verdicts: &'a mut Verdicts<'p, P>,
    is_wanted: &'a dyn Fn(usize) -> bool,
    /// A bit for each entry that is known to be unusable. Empty until there is one.
    struck: SmallVec<[u64; 128]>,
    least: f64,
    nearest: SmallVec<[usize; 8]>,
}

impl<P: Predicate> Search<'_, '_, P> {
    fn visit(&mut self, node: usize, leaves: Range<usize>) {
        if leaves.is_empty() || (!self.struck.is_empty() && self.are_struck(leaves.clone())) {
            return;
        }
        if leaves.len() == 1 {
            return self.search_leaf(leaves.start);
        }
        let middle = leaves.start + leaves.len() / 2;
        let child = |node, leaves| (self.distance_to_box(node), node, leaves);
        let mut children =
            [child(2 * node + 1, leaves.start..middle), child(2 * node + 2, middle..leaves.end)];
        if children[1].0 < children[0].0 {
            children.reverse();
        }
        for (distance, node, leaves) in children {
            if distance <= self.least {
                self.visit(node, leaves);
            }
        }
    }

    fn search_leaf(&mut self, position: usize) {
        let leaf = &self.space.leaves[position];
        let mut distances = [0.0; LEAF];
        for (sizes, wanted) in leaf.sizes.iter().zip(self.key) {
            for (distance, size) in distances.iter_mut().zip(sizes) {
                *distance += (wanted - size) * (wanted - size);
            }
        }
        let within =
            |least| (0..LEAF).fold(0u16, |bits, at| bits | u16::from(distances[at] <= least) << at);
        let mut candidates = within(self.least) & self.open(position);
        while candidates != 0 {
            let at = nearest_of(candidates, &distances);
            let entry = leaf.entries[at] as usize;
            candidates &= !(1 << at);
            if let Some(predicate) = self.verdicts.failed_by(entry) {
                self.strike(predicate);
                candidates &= self.open(position);
                continue;
            }
            if !(self.is_wanted)(entry) {
                continue;
            }
            if distances[at] < self.least {
                self.least = distances[at];
                self.nearest.clear();
                candidates &= within(self.least);
            }
            self.nearest.push(entry);
        }
    }

    fn strike(&mut self, predicate: u32) {
        self.struck.resize(self.space.leaves.len().div_ceil(WORD), 0);
        let struck = &mut self.struck[..];
        for &(word, bits) in &self.space.requiring[predicate as usize] {
            struck[word as usize] |= bits;
        }
    }

    fn are_struck(&self, leaves: Range<usize>) -> bool {
        let is_struck = |leaf| self.open(leaf) == 0;
        let words = leaves.start.div_ceil(WORD)..leaves.end / WORD;
        if words.is_empty() {
            return leaves.into_iter().all(is_struck);
        }
        let mut ends = (leaves.start..words.start * WORD).chain(words.end * WORD..leaves.end);
        self.struck[words].iter().all(|&bits| bits == u64::MAX) && ends.all(is_struck)
    }

    /// The entries of a leaf that are not struck out.
    fn open(&self, leaf: usize) -> u16 {
        !(self.struck.get(leaf / WORD).map_or(0, |bits| bits >> (leaf % WORD * LEAF)) as u16)
    }

    fn distance_to_box(&self, node: usize) -> f64 {
        let [low, high] = &self.space.boxes[node];
        // `f64::max` minds NaN, which costs more than the rest of this.
        let larger = |a: f64, b: f64| if a > b { a } else { b };
        let gap = |axis: usize| {
            larger(larger(low[axis] - self.key[axis], self.key[axis] - high[axis]), 0.0)
        };
        let gaps: Point = std::array::from_fn(gap);
        gaps.iter().fold(0.0, |sum, gap| sum + gap * gap)
    }
}

fn nearest_of(mut candidates: u16, distances: &[f64; LEAF]) -> usize {
    let (mut nearest, mut least) = (0, f64::INFINITY);
    while candidates != 0 {
        let at = candidates.trailing_zeros() as usize % LEAF;
        (nearest, least) = std::hint::select_unpredictable(
            distances[at] < least,
            (at, distances[at]),
            (nearest, least),
        );
        candidates &= candidates - 1;
    }
    nearest
}
