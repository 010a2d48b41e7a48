//! Selects the heaviest buffers whose load stays within a capacity: a knapsack through time.
//!
//! Each section has a price for a byte. Buffers are taken greedily by weight over cost, and prices
//! rise where buffers were turned away.

use std::ops::Range;

use fastrand::Rng;

use super::loads::Loads;
use crate::{
    Buffer,
    planner::{
        effort::{Effort, Work},
        instance::{round_up, sections_of},
    },
};

const ROUNDS: u32 = 120;
/// Rounds with ever the same prices try random orders near the best.
const PLAIN_ROUNDS: u32 = 30;
const WORK_PER_PIECE: Work = 400;
const PRICE_STEP: f64 = 0.5;

pub(super) struct Selector<'a> {
    claims: &'a [Claim],
    /// For each buffer, the sections and the bytes of its pieces.
    pieces: Vec<Vec<(Range<usize>, u64)>>,
    required: Loads,
    prices: Vec<f64>,
    optional: Vec<usize>,
    rng: Rng,
}

/// The optional buffers in order of preference, each with whether it is taken.
pub(super) type Selection = Vec<(usize, bool)>;

impl<'a> Selector<'a> {
    pub(super) fn new(buffers: &[Buffer], claims: &'a [Claim], capacity: u64) -> Self {
        let spans = sections_of(buffers.iter().flat_map(Buffer::pieces).map(|(time, _)| time));
        let sections = spans.iter().map(|span| span.end as usize).max().unwrap_or(0);
        let mut spans = spans.into_iter();
        let pieces: Vec<Vec<_>> = (buffers.iter())
            .map(|buffer| {
                let padded = |bytes: Range<u64>| {
                    round_up(bytes.end - bytes.start, buffer.alignment)
                        .min(buffer.size.max(capacity))
                };
                let pieces = buffer.pieces().zip(&mut spans);
                pieces.map(|((_, bytes), span)| (span.sections(), padded(bytes))).collect()
            })
            .collect();
        let mut required = Loads::new(sections);
        for (pieces, _) in pieces.iter().zip(claims).filter(|(_, claim)| claim.is_required) {
            pieces.iter().for_each(|(sections, bytes)| required.add(sections, *bytes));
        }
        let is_optional = |&i: &usize| !claims[i].is_required && buffers[i].size <= capacity;
        let optional = (0..buffers.len()).filter(is_optional).collect();
        let (prices, rng) = (vec![1.0; sections], Rng::with_seed(0));
        Self { claims, pieces, required, prices, optional, rng }
    }

    /// The best selection that some rounds find. There is always one round.
    pub(super) fn select(&mut self, capacity: u64, effort: &mut Effort) -> Selection {
        let mut best = (-1.0, Vec::new());
        for round in 0..ROUNDS {
            let noise = if round < PLAIN_ROUNDS { 0.0 } else { 2.0 * self.rng.f64().powi(2) };
            let selection = self.round(capacity, noise, effort);
            let taken = selection.iter().filter(|&&(_, is_taken)| is_taken);
            let (weight, count) =
                (taken.clone().map(|&(i, _)| self.claims[i].weight).sum(), taken.count());
            if weight > best.0 {
                best = (weight, selection);
            }
            if count == self.optional.len() || effort.is_spent() {
                break;
            }
        }
        best.1
    }

    fn round(&mut self, capacity: u64, noise: f64, effort: &mut Effort) -> Selection {
        let mut before = vec![0.0; self.prices.len() + 1];
        for (section, price) in self.prices.iter().enumerate() {
            before[section + 1] = before[section] + price;
        }
        let mut ranked = Vec::new();
        for &index in &self.optional {
            effort.spend(WORK_PER_PIECE * (1 + self.pieces[index].len() as Work));
            let cost = |(at, bytes): &(Range<usize>, u64)| {
                *bytes as f64 * (before[at.end] - before[at.start])
            };
            let cost = self.pieces[index].iter().map(cost).sum::<f64>().max(f64::MIN_POSITIVE);
            ranked.push((self.claims[index].weight / cost * (noise * self.rng.f64()).exp(), index));
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

        // For each section, the weight for each byte of the best buffer that it turned away.
        let (mut loads, mut refused) = (self.required.clone(), vec![0.0f64; self.prices.len()]);
        let take = |(worth, index): (f64, usize)| {
            let pieces = &self.pieces[index];
            let full = pieces.iter().find_map(|(at, bytes)| match capacity.checked_sub(*bytes) {
                Some(limit) => loads.find_above(at, limit),
                None => Some(at.start),
            });
            match full {
                Some(section) => refused[section] = refused[section].max(worth),
                None => pieces.iter().for_each(|(sections, bytes)| loads.add(sections, *bytes)),
            }
            (index, full.is_none())
        };
        let selection = ranked.into_iter().map(take).collect();
        if noise == 0.0 {
            let most = refused.iter().copied().fold(f64::MIN_POSITIVE, f64::max).min(f64::MAX);
            for (price, refused) in self.prices.iter_mut().zip(refused) {
                *price = (*price
                    * (1.0 - PRICE_STEP / 2.0 + PRICE_STEP * (refused / most).min(1.0)))
                .max(1e-6);
            }
        }
        selection
    }
}

/// A buffer's claim to a pool.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) is_required: bool,
    pub(super) weight: f64,
}
