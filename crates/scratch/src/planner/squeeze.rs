//! Squeezes a plan under a lower ceiling, and moves items one at a time until none overlap.
//!
//! An item goes where it overlaps least. An overlap of two items costs more each time that it
//! outlasts a round of moves, until others make way for them.

use std::ops::Range;

use fastrand::Rng;

use super::{
    effort::{Effort, Work},
    instance::{Instance, Item, Piece, Span, round_up},
    placer::{Best, Turn},
    search::MAX_CAPACITY,
};

/// Each ceiling is lower than the best plan by this part of it.
const STEPS: u64 = 300;
/// With more items, too few of them could be moved to matter.
const MAX_ITEMS: usize = 20_000;
/// The most by which an overlap's cost grows in a round, and the most that it gets.
const GROWTH: f64 = 0.15;
const MAX_COST: f64 = 1e9;
const WORK_PER_BEND: Work = 14;
const WORK_PER_ITEM: Work = 15;

pub(super) struct Squeeze {
    ceiling: u64,
    tallest: u64,
    offsets: Vec<u64>,
    /// Every piece with its item, in order of start. The walls are one more item, at offset 0.
    pieces: Vec<(usize, Piece)>,
    /// The latest end among the pieces up to each.
    reaches: Vec<u32>,
    /// For each item, others that it has overlapped and what that costs, if not 1.
    grudges: Vec<Vec<(usize, f64)>>,
    /// The items that may overlap something.
    unsettled: Vec<usize>,
    /// What each item costs the one that is being moved.
    costs: Vec<f64>,
    /// The offsets at which that one's total cost changes its slope, and by how much.
    bends: Vec<(i64, f64)>,
}

impl Squeeze {
    pub(super) fn suits(instance: &Instance, best: &Best) -> bool {
        let Instance { items, .. } = instance;
        items.len() <= MAX_ITEMS
            && items.iter().map(|item| item.alignment).fold(best.peak, u64::max) <= MAX_CAPACITY
    }

    pub(super) fn new(instance: &Instance) -> Self {
        let Instance { items, walls, .. } = instance;
        let own =
            items.iter().enumerate().flat_map(|(id, item)| item.pieces().map(move |p| (id, p)));
        let mut pieces: Vec<_> = own.chain(walls.iter().map(|&wall| (items.len(), wall))).collect();
        pieces.sort_by_key(|(_, piece)| piece.span.start);
        let reaches = pieces.iter().scan(0, |reach, (_, piece)| {
            *reach = piece.span.end.max(*reach);
            Some(*reach)
        });
        Self {
            ceiling: u64::MAX,
            tallest: items.iter().map(|item| item.size).max().unwrap_or(0),
            offsets: Vec::new(),
            reaches: reaches.collect(),
            pieces,
            grudges: vec![Vec::new(); items.len()],
            unsettled: Vec::new(),
            costs: vec![1.0; items.len() + 1],
            bends: Vec::new(),
        }
    }

    /// Works towards a plan a little below `best`, and offers it once there is one.
    pub(super) fn step(&mut self, instance: &Instance, best: &mut Best, turn: &mut Turn<'_>) {
        let items = &instance.items;
        if self.ceiling >= best.peak {
            turn.effort.spend(WORK_PER_ITEM * items.len() as Work);
            let ceiling = (best.peak - best.peak.div_ceil(STEPS)).max(self.tallest).max(turn.goal);
            (self.ceiling, self.offsets) = (ceiling, [&best.offsets[..], &[0]].concat());
            let is_over = |&id: &usize| best.offsets[id] + items[id].size > ceiling;
            self.unsettled = (0..items.len()).filter(is_over).collect();
            self.unsettled.iter().for_each(|&id| self.offsets[id] = highest(&items[id], ceiling));
            self.grudges.iter_mut().for_each(Vec::clear);
        }
        self.round(items, turn.rng, turn.effort);
        if self.unsettled.is_empty() {
            best.offer(instance, self.offsets[..items.len()].to_vec());
        }
    }

    /// Moves each item that overlaps, and raises the costs of the overlaps that are left.
    fn round(&mut self, items: &[Item], rng: &mut Rng, effort: &mut Effort) {
        effort.spend(WORK_PER_ITEM);
        let mut moved = std::mem::take(&mut self.unsettled);
        rng.shuffle(&mut moved);
        moved.retain(|&id| {
            let overlaps =
                effort.is_spent() || !self.overlapping(id, &items[id], effort).is_empty();
            if overlaps && !effort.is_spent() {
                self.offsets[id] = self.best_offset(id, &items[id], rng, effort);
            }
            overlaps
        });
        if effort.is_spent() {
            self.unsettled = moved;
            return;
        }
        for id in moved {
            for other in self.overlapping(id, &items[id], effort) {
                let growth = 1.0 + GROWTH * rng.f64();
                for (one, other) in [(id, other), (other, id)] {
                    let Some(grudges) = self.grudges.get_mut(one) else { continue };
                    match grudges.iter_mut().find(|(known, _)| *known == other) {
                        Some((_, cost)) => *cost = (*cost * growth).min(MAX_COST),
                        None => grudges.push((other, growth)),
                    }
                    self.unsettled.push(one);
                }
            }
        }
        self.unsettled.sort_unstable();
        self.unsettled.dedup();
    }

    /// Where the pieces that meet `span` are, among others.
    fn near(&self, span: Span, effort: &mut Effort) -> Range<usize> {
        let first = self.reaches.partition_point(|&reach| reach <= span.start);
        let end = self.pieces.partition_point(|(_, piece)| piece.span.start < span.end);
        effort.spend(100 + 2 * (end - first) as Work);
        first..end
    }

    fn overlapping(&self, id: usize, item: &Item, effort: &mut Effort) -> Vec<usize> {
        let mut found = Vec::new();
        for own in item.pieces().map(|own| own.raised(self.offsets[id])) {
            let hits =
                self.pieces[self.near(own.span, effort)].iter().filter(|&&(other, piece)| {
                    let at = self.offsets[other];
                    (own.span.start < piece.span.end)
                        & (at + piece.low < own.high)
                        & (own.low < at + piece.high)
                        & (other != id)
                });
            found.extend(hits.map(|&(other, _)| other));
        }
        found
    }

    fn best_offset(&mut self, id: usize, item: &Item, rng: &mut Rng, effort: &mut Effort) -> u64 {
        let top = highest(item, self.ceiling) as i64;
        self.grudges[id].iter().for_each(|&(other, cost)| self.costs[other] = cost);
        self.bends.clear();
        self.bends.extend([(0, 0.0), (top, 0.0)]);
        for own in item.pieces() {
            let near = self.pieces[self.near(own.span, effort)].iter();
            for &(other, piece) in near.filter(|(other, p)| p.span.meets(own.span) && *other != id)
            {
                let (Piece { low, high, .. }, cost) =
                    (piece.raised(self.offsets[other]), self.costs[other]);
                let (from, to) = (low as i64 - own.high as i64, high as i64 - own.low as i64);
                let most = (own.high - own.low).min(high - low) as i64;
                self.bends.extend([
                    (from, cost),
                    (from + most, -cost),
                    (to - most, -cost),
                    (to, cost),
                ]);
                if item.alignment > 1 {
                    let above = round_up(to.max(0) as u64, item.alignment) as i64;
                    self.bends.extend([
                        (from - from.rem_euclid(item.alignment as i64), 0.0),
                        (above, 0.0),
                    ]);
                }
            }
        }
        self.grudges[id].iter().for_each(|&(other, _)| self.costs[other] = 1.0);
        effort.spend(WORK_PER_BEND * self.bends.len() as Work);
        self.bends.sort_unstable_by_key(|&(offset, _)| offset);
        let (mut cost, mut slope, mut last, mut best) = (0.0, 0.0, 0, (f64::MAX, 0));
        for &(offset, bend) in &self.bends {
            cost += slope * (offset - last) as f64;
            (slope, last) = (slope + bend, offset);
            if cost < best.0
                && (0..=top).contains(&offset)
                && (offset as u64).is_multiple_of(item.alignment)
            {
                // Ties are broken at random.
                let cost = cost + 1e-3 * rng.f64();
                best = if cost < best.0 { (cost, offset as u64) } else { best };
            }
        }
        best.1
    }
}

/// The highest offset at which an item is under `ceiling`.
fn highest(item: &Item, ceiling: u64) -> u64 {
    (ceiling - item.size) / item.alignment * item.alignment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tower_is_squeezed_into_a_pinwheel_round_a_wall() {
        let span = |start, end| Span { start, end };
        let arms = [(0, 2, 4), (2, 3, 6), (1, 3, 8), (0, 1, 10)];
        let items = arms.map(|(start, end, size)| Item::solid(span(start, end), size, 2));
        let instance =
            Instance::new(items.into(), vec![Piece { span: span(1, 2), low: 4, high: 6 }]);
        let mut best =
            Best { offsets: vec![6, 10, 16, 24], peak: 34, bound: 14, offered: u64::MAX };
        let mut squeeze = Squeeze::new(&instance);
        let turn =
            &mut Turn { goal: 14, rng: &mut Rng::with_seed(0), effort: &mut Effort::new(5, None) };
        turn.repeat(Work::MAX, |turn| {
            squeeze.step(&instance, &mut best, turn);
            !best.meets(14)
        });
        assert_eq!(best.offsets, [0, 0, 6, 4]);
    }
}
