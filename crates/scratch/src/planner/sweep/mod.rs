//! Near-linear placement that learns from its own failures.
//!
//! A pass prefers long items, with time stretched where memory is tight. Wherever it ends too high,
//! the next pass stretches time further and favours the items that stuck out.
//!
//! A pass in rows takes longer, and wastes far less where memory is full most of the time.

mod pass;
mod quadrant;
mod row;
mod rower;

use std::cmp::Reverse;

use fastrand::Rng;

use self::{pass::Indexes, rower::Rower};
use super::{
    effort::{Effort, Work},
    instance::{Instance, round_up},
};

const WORK_PER_ITEM: Work = 120;
/// Keeps the lightest section's weight above the rounding error of a sum of weights.
const LEAST_WEIGHT: f64 = 1e-9;

/// One way to rank items and to learn. No single way suits every workload.
#[derive(Clone, Copy, Debug)]
struct Style {
    /// How much a section's first weight grows as its slack shrinks.
    tightness_power: i32,
    size_power: f64,
    alignment_power: f64,
    /// The most that a pass adds to a section's weight, as a multiple of it.
    section_rate: f64,
    /// The same for an item's favour.
    item_rate: f64,
    /// Passes without a gain before another style is tried.
    patience: u32,
}

impl Style {
    const FIRST: Self = Self {
        tightness_power: 2,
        size_power: 0.0,
        alignment_power: 0.0,
        section_rate: 3.0,
        item_rate: 0.0,
        patience: 2,
    };

    /// The style for a run of passes. Runs take turns at each idea, and later ones last longer.
    fn of_run(run: u32, rng: &mut Rng) -> Self {
        let turn = run as usize;
        Self {
            tightness_power: [2, 1, 2, 0, 1][turn % 5],
            size_power: [0.0, 0.0, 1.0, 0.0, 0.3, 0.0, 4.0][turn % 7],
            alignment_power: 0.5 * rng.f64(),
            section_rate: [3.0, 2.0, 1.0, 0.5][turn % 4],
            item_rate: [0.0, 16.0, 1.0][turn % 3],
            patience: 3 + run,
        }
    }
}

pub(super) struct Sweeper {
    indexes: Indexes,
    /// Made when it is first asked for.
    rower: Option<Option<Box<Rower>>>,
    /// Items in the order that breaks ties: padding is least when strict alignments come first.
    ties: Vec<u32>,
    weights: Vec<f64>,
    favours: Vec<f64>,
    style: Style,
    run: u32,
    run_peak: u64,
    stale_passes: u32,
}

impl Sweeper {
    pub(super) fn new(instance: &Instance, effort: &mut Effort) -> Self {
        effort.spend(3 * WORK_PER_ITEM * instance.items.len() as Work);
        let mut ties: Vec<u32> = (0..instance.items.len() as u32).collect();
        ties.sort_by_cached_key(|&id| {
            let item = &instance.items[id as usize];
            let padding = round_up(item.size, item.alignment) - item.size;
            (Reverse(item.alignment), padding, Reverse(item.size))
        });
        let mut sweeper = Self {
            indexes: Indexes::new(instance),
            rower: None,
            ties,
            weights: Vec::new(),
            favours: Vec::new(),
            style: Style::FIRST,
            run: 0,
            run_peak: u64::MAX,
            stale_passes: 0,
        };
        sweeper.begin_run(instance);
        sweeper
    }

    /// Offsets for every item. The next pass tries harder where these rise above `goal`.
    pub(super) fn pass(
        &mut self,
        instance: &Instance,
        goal: u64,
        rng: &mut Rng,
        effort: &mut Effort,
    ) -> Vec<u64> {
        effort.spend(WORK_PER_ITEM * instance.items.len() as Work);
        let offsets = self.indexes.place(instance, &self.order(instance), None, effort);
        let peak = instance.peak(&offsets);
        self.stale_passes = if peak < self.run_peak { 0 } else { self.stale_passes + 1 };
        self.run_peak = self.run_peak.min(peak);
        if self.stale_passes >= self.style.patience {
            self.run += 1;
            self.style = Style::of_run(self.run, rng);
            self.begin_run(instance);
        } else if peak > goal {
            self.learn(instance, &offsets, goal..peak, rng);
        }
        offsets
    }

    /// Offsets for every item, placed in rows unless that would take too long.
    pub(super) fn pass_in_rows(
        &mut self,
        instance: &Instance,
        rng: &mut Rng,
        effort: &mut Effort,
    ) -> Option<Vec<u64>> {
        let rower =
            self.rower.get_or_insert_with(|| Rower::new(instance).map(Box::new)).as_mut()?;
        effort.spend(3 * WORK_PER_ITEM * instance.items.len() as Work);
        let order = rower.begin(instance);
        let offsets = self.indexes.place(instance, &order, Some(rower), effort);
        rower.learn(instance, &offsets, rng);
        Some(offsets)
    }

    fn begin_run(&mut self, instance: &Instance) {
        let Style { tightness_power, size_power, alignment_power, .. } = self.style;
        let busiest = instance.busiest();
        let slack = |load: u64| (busiest - load) as f64 / busiest as f64;
        let weight = |&load: &u64| (1.0 + 1000.0 * slack(load)).powi(-tightness_power);
        self.weights = instance.loads.iter().map(weight).collect();
        self.favours = (instance.items.iter())
            .map(|i| (i.size as f64).powf(size_power) * (i.alignment as f64).powf(alignment_power))
            .collect();
        (self.run_peak, self.stale_passes) = (u64::MAX, 0);
    }

    fn order(&self, instance: &Instance) -> Vec<u32> {
        let mut before = vec![0.0; self.weights.len() + 1];
        for (section, weight) in self.weights.iter().enumerate() {
            before[section + 1] = before[section] + weight;
        }
        let mut order = self.ties.clone();
        order.sort_by_cached_key(|&id| {
            let spans = instance.items[id as usize].pieces().map(|piece| piece.span.sections());
            let length: f64 = spans.map(|span| before[span.end] - before[span.start]).sum();
            Reverse((length * self.favours[id as usize]).to_bits())
        });
        order
    }

    fn learn(
        &mut self,
        instance: &Instance,
        offsets: &[u64],
        excess: std::ops::Range<u64>,
        rng: &mut Rng,
    ) {
        let sections = self.weights.len();
        // A segment tree: each section's blame is the largest on its path to the root.
        let mut blames = vec![0.0f64; 2 * sections];
        for ((item, offset), favour) in instance.items.iter().zip(offsets).zip(&mut self.favours) {
            let over = offset.saturating_add(item.size).saturating_sub(excess.start);
            if over == 0 {
                continue;
            }
            let blame = over as f64 / (excess.end - excess.start) as f64;
            *favour *= 1.0 + self.style.item_rate * (0.3 + blame) * (0.5 + rng.f64());
            for span in item.pieces().map(|piece| piece.span.sections()) {
                let (mut left, mut right) = (span.start + sections, span.end + sections);
                while left < right {
                    for node in [left, right - 1] {
                        blames[node] = blames[node].max(blame);
                    }
                    (left, right) = (left.div_ceil(2), right / 2);
                }
            }
        }
        for node in 2..blames.len() {
            blames[node] = blames[node].max(blames[node / 2]);
        }
        for (weight, blame) in self.weights.iter_mut().zip(&blames[sections..]) {
            *weight *= 1.0 + self.style.section_rate * blame;
        }
        let heaviest = self.weights.iter().copied().fold(0.0, f64::max);
        self.weights.iter_mut().for_each(|weight| *weight = (*weight / heaviest).max(LEAST_WEIGHT));
    }
}
