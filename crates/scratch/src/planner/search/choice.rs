//! Which item the search tries next. Every restart chooses differently.

use fastrand::Rng;

use super::rules::{Rules, Waiting, extent};
use crate::planner::instance::Instance;

/// Which section to cover next, among those where something can be placed.
#[derive(Clone, Copy, Debug)]
enum Focus {
    LowestFirst,
    LowestLast,
    LowestTightest,
    /// The fewest choices for the most failures.
    Troubled,
}

/// How often each section was where a branch failed, recent failures counting most.
pub(super) struct Trouble {
    scores: Vec<f64>,
    increment: f64,
}

impl Trouble {
    pub(super) fn new(sections: usize) -> Self {
        Self { scores: vec![0.0; sections], increment: 1.0 }
    }

    pub(super) fn note(&mut self, section: usize) {
        self.scores[section] += self.increment;
        self.increment *= 1.02;
        if self.increment > 1e100 {
            self.scores.iter_mut().for_each(|score| *score /= self.increment);
            self.increment = 1.0;
        }
    }

    fn at(&self, section: usize) -> f64 {
        self.scores[section] / self.increment + 0.01
    }

    pub(super) fn of(&self, group: &[Waiting]) -> f64 {
        self.scores[extent(group).sections()].iter().copied().fold(0.0, f64::max)
    }
}

pub(super) struct Chooser {
    focus: Focus,
    priorities: Vec<f64>,
    /// The gain in priority for each edge of an item that lines up with the skyline.
    snugness: f64,
    choices: Vec<u16>,
}

impl Chooser {
    pub(super) fn new(instance: &Instance, rng: &mut Rng) -> Self {
        use Focus::*;
        let foci = [LowestFirst, LowestLast, LowestTightest, Troubled];
        let (size_power, noise) = (rng.f64(), [0.1, 0.5, 5.0, 20.0][rng.usize(..4)]);
        let priorities = instance.items.iter().map(|item| {
            let area = item.span.sections().len() as f64 * (item.size as f64).powf(size_power);
            area * (1.0 + noise * rng.f64())
        });
        Self {
            priorities: priorities.collect(),
            focus: foci[rng.usize(..foci.len())],
            snugness: [1.0, 2.0, 4.0][rng.usize(..3)],
            choices: vec![0; instance.loads.len()],
        }
    }

    /// One of `ready`, the positions in `group` of the items that can be placed now.
    pub(super) fn choose(
        &mut self,
        group: &[Waiting],
        ready: &[usize],
        rules: &Rules,
        trouble: &Trouble,
    ) -> Option<usize> {
        let extent = extent(group).sections();
        let spans = |index: usize| rules.item(&group[index]).pieces().map(|p| p.span.sections());
        self.choices[extent.clone()].fill(0);
        for span in ready.iter().flat_map(|&index| spans(index)) {
            self.choices[span].iter_mut().for_each(|choices| *choices += 1);
        }
        let open = extent.clone().filter(|&section| self.choices[section] > 0);
        let section = open.min_by_key(|&section| {
            let (floor, room) = (rules.floors[section], rules.room[section] as u64);
            match self.focus {
                Focus::LowestFirst => (floor, 0),
                Focus::LowestLast => (floor, !section as u64),
                Focus::LowestTightest => (floor, room),
                Focus::Troubled => {
                    let choices = self.choices[section] + u16::from(room > floor);
                    ((f64::from(choices) / trouble.at(section)).to_bits(), 0)
                }
            }
        })?;
        let covering = ready.iter().filter(|&&index| spans(index).any(|s| s.contains(&section)));
        covering.copied().max_by_key(|&index| {
            let waiting = &group[index];
            let (span, top) = (waiting.span.sections(), waiting.rest + rules.item(waiting).size);
            let lined_up = [span.start.wrapping_sub(1), span.end].map(|side| {
                let floor = if extent.contains(&side) { rules.floors[side] } else { u64::MAX };
                i32::from(floor > waiting.rest) + i32::from(floor == top)
            });
            let bonus = self.snugness.powi(lined_up[0] + lined_up[1]);
            (self.priorities[usize::from(waiting.id)] * bonus).to_bits()
        })
    }
}
