//! What a pass in rows keeps track of, and what it teaches the next one.

use fastrand::Rng;

use super::row::{Candidate, Rows};
use crate::planner::{
    effort::Work,
    instance::{Instance, Item, Piece, Span},
};

/// The bookkeeping takes time in proportion to an item's length, and to how many start with it.
const MAX_TYPICAL_LENGTH: f32 = 4_000.0;
const MAX_STARTING: u32 = 8_000;

/// How a price's logarithm grows with those of an item's length and size, and with their squares.
const LENGTH_POWERS: [f32; 2] = [0.35, 0.015];
const SIZE_POWERS: [f32; 2] = [0.17, 0.03];
/// And with the part of all memory that the item takes.
const GIANT_POWER: f32 = 2.0;
/// How much of a pass's fault is learnt, and how much of what was learnt is kept.
const RATE: f32 = 0.32;
const MEMORY: f32 = 0.96;

pub(super) struct Rower {
    rows: Rows,
    /// One for each item, at this pass's price.
    candidates: Vec<Candidate>,
    /// Each item's place in this pass's order.
    ranks: Vec<u32>,
    /// The logarithm of each item's first price.
    first_prices: Vec<f32>,
    /// For each section, the bytes that are still to come, and the top of those that have come.
    loads: Vec<f32>,
    tops: Vec<f32>,
    /// What is learnt: bytes to add to each section's load, and to each price's logarithm.
    biases: Vec<f32>,
    favours: Vec<f32>,
}

impl Rower {
    /// `None` if passes in rows would take too long.
    pub(super) fn new(instance: &Instance) -> Option<Self> {
        let (items, sections) = (&instance.items, instance.loads.len());
        let mean =
            |of: fn(&Item) -> f64| (items.iter().map(of).sum::<f64>() / items.len() as f64) as f32;
        let mut starting = vec![0; sections];
        items.iter().for_each(|item| starting[anchor(item).start as usize] += 1);
        let is_crowded = starting.into_iter().any(|count: u32| count > MAX_STARTING);
        if is_crowded || mean(|item| item.span.sections().len() as f64) > MAX_TYPICAL_LENGTH {
            return None;
        }
        let size = mean(|item| item.size as f64);
        let length = mean(|item| anchor(item).sections().len() as f64);
        let bound = instance.lower_bound() as f32;
        let first_price = |item: &Item| {
            let long = (anchor(item).sections().len() as f32 / length).ln();
            let tall = (item.size as f32 / size).ln();
            long * (LENGTH_POWERS[0] + LENGTH_POWERS[1] * long)
                + tall * (SIZE_POWERS[0] + SIZE_POWERS[1] * tall.max(0.0))
                + GIANT_POWER * item.size as f32 / bound.max(item.size as f32)
        };
        let candidate = |(item, of): (u32, &Item)| Candidate {
            item,
            span: anchor(of),
            size: of.size as f32,
            price: 0.0,
        };
        Some(Self {
            rows: Rows::new(sections, size, length),
            candidates: (0..).zip(items).map(candidate).collect(),
            ranks: vec![0; items.len()],
            first_prices: items.iter().map(first_price).collect(),
            loads: Vec::new(),
            tops: vec![0.0; sections],
            biases: vec![0.0; sections],
            favours: vec![0.0; items.len()],
        })
    }

    /// Makes every item wait, and returns them with the most valuable first.
    pub(super) fn begin(&mut self, instance: &Instance) -> Vec<u32> {
        let loads = instance.loads.iter().zip(&self.biases);
        self.loads = loads.map(|(&load, bias)| load as f32 + bias).collect();
        self.tops.fill(0.0);
        for ((candidate, first), favour) in
            self.candidates.iter_mut().zip(&self.first_prices).zip(&self.favours)
        {
            candidate.price = (first + favour).exp();
            self.rows.set_waiting(*candidate, true);
        }
        let mut order: Vec<u32> = (0..self.candidates.len() as u32).collect();
        order.sort_by_cached_key(|&item| {
            let Candidate { span, price, .. } = self.candidates[item as usize];
            !(span.sections().len() as f32 * price).to_bits()
        });
        (0..).zip(&order).for_each(|(rank, &item)| self.ranks[item as usize] = rank);
        order
    }

    pub(super) fn set_waiting(&mut self, item: u32, is_waiting: bool) {
        self.rows.set_waiting(self.candidates[item as usize], is_waiting);
    }

    /// The ranks of the items of [`Rows::best`].
    pub(super) fn row(&mut self, free: Span, sides: [f32; 2], work: &mut Work) -> Option<Vec<u32>> {
        let row = self.rows.best(free, &self.loads, sides, work)?;
        Some(row.into_iter().map(|item| self.ranks[item as usize]).collect())
    }

    /// Notes that a piece of an item or a wall has its place.
    pub(super) fn take(&mut self, Piece { span, low, high }: Piece, work: &mut Work) {
        self.loads[span.sections()].iter_mut().for_each(|load| *load -= (high - low) as f32);
        self.tops[span.sections()].fill(high as f32);
        *work += 100 + span.sections().len() as Work / 3;
    }

    /// Favours the items and the sections that ended highest.
    pub(super) fn learn(&mut self, instance: &Instance, offsets: &[u64], rng: &mut Rng) {
        let total: f64 = self.tops.iter().copied().map(f64::from).sum();
        let mean = (total / self.tops.len() as f64) as f32;
        let excess = (instance.peak(offsets) as f32 - mean).max(1.0);
        for ((item, &offset), favour) in instance.items.iter().zip(offsets).zip(&mut self.favours) {
            let fault = ((offset as f32 + item.size as f32 - mean) / excess).clamp(0.0, 1.0);
            *favour = MEMORY * *favour + RATE * fault * fault.sqrt() * (0.5 + rng.f32());
        }
        for (bias, top) in self.biases.iter_mut().zip(&self.tops) {
            *bias = MEMORY * *bias + RATE * (top - mean);
        }
    }
}

/// The span by which an item is found: that of its longest piece.
pub(super) fn anchor(item: &Item) -> Span {
    let longest = item.shape.iter().max_by_key(|piece| piece.span.sections().len());
    longest.map_or(item.span, |piece| piece.span)
}
