//! Finds the best row of items for a free span of time, by dynamic programming.
//!
//! A row is worth the time that it covers. That counts for more where more bytes are still to
//! come, and for items with a high price. Items that touch leave no sliver between them, and those
//! that are equally tall free their spans together, so both earn a bonus.

use crate::planner::{effort::Work, instance::Span};

/// Beyond these, a span is too costly to fill as a row.
const MAX_SECTIONS: usize = 600;
const MAX_CANDIDATES: usize = 3_000;
/// How many of the rows that end at an instant are tried for a neighbour of the same height.
const MAX_RIVALS: usize = 4;

/// How fast a section's weight falls as its load does, for each typical size.
const STEEPNESS: f32 = 4.2;
/// Bonuses, as parts of a typical length: for touching, and then for like or equal heights.
const TOUCHING: f32 = 0.03;
const ALIKE: f32 = 0.025;
const LEVEL: f32 = 0.2;
/// How fast heights cease to be alike, for each typical size between them.
const SHARPNESS: f32 = 2.4;
/// What an item loses by sticking out above the span's neighbours, which would soon have joined
/// the span: a part of its worth, and a part of a typical length.
const SPIKE: [f32; 2] = [0.12, 0.05];

const WORK_PER_ROW: Work = 100;
const WORK_PER_SECTION: Work = 6;
const WORK_PER_CANDIDATE: Work = 8;
const NONE: u32 = u32::MAX;

/// An item that is waiting for its offset.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) item: u32,
    pub(super) span: Span,
    pub(super) size: f32,
    /// What a unit of its time is worth.
    pub(super) price: f32,
}

/// The best row that ends with some item.
#[derive(Clone, Copy)]
struct Link {
    worth: f32,
    item: u32,
    size: f32,
    previous: u32,
    /// Another link that ends at the same instant.
    rival: u32,
}

/// The rows that end at some instant.
#[derive(Clone, Copy)]
struct Ends {
    /// The best one's worth and link.
    best: (f32, u32),
    latest: u32,
}

pub(super) struct Rows {
    typical_size: f32,
    typical_length: f32,
    /// For each section, the items that start there, shortest first, and where the first ends.
    waiting: Vec<Vec<Candidate>>,
    first_ends: Vec<u32>,
    links: Vec<Link>,
    ends: Vec<Ends>,
    /// The weight of the span up to each instant.
    weights: Vec<f32>,
}

impl Rows {
    pub(super) fn new(sections: usize, typical_size: f32, typical_length: f32) -> Self {
        let (waiting, first_ends) = (vec![Vec::new(); sections], vec![NONE; sections]);
        let (links, ends, weights) = Default::default();
        Self { typical_size, typical_length, waiting, first_ends, links, ends, weights }
    }

    pub(super) fn set_waiting(&mut self, candidate: Candidate, is_waiting: bool) {
        let start = candidate.span.start as usize;
        let (list, key) = (&mut self.waiting[start], |c: &Candidate| (c.span.end, c.item));
        match (list.binary_search_by_key(&key(&candidate), key), is_waiting) {
            (Err(at), true) => list.insert(at, candidate),
            (Ok(at), false) => drop(list.remove(at)),
            _ => {}
        }
        self.first_ends[start] = list.first().map_or(NONE, |first| first.span.end);
    }

    /// The best row within `free`, last item first, or `None` if the span is too large. `loads` are
    /// the bytes still to come in each section, and `sides` how much higher its neighbours reach.
    pub(super) fn best(
        &mut self,
        free: Span,
        loads: &[f32],
        sides: [f32; 2],
        work: &mut Work,
    ) -> Option<Vec<u32>> {
        let length = free.sections().len();
        if length > MAX_SECTIONS {
            return None;
        }
        *work += length as Work;
        if self.waiting[free.sections()].iter().map(Vec::len).sum::<usize>() > MAX_CANDIDATES {
            return None;
        }
        *work += WORK_PER_ROW + WORK_PER_SECTION * length as Work;
        let unit =
            self.weigh(&loads[free.sections()]) * (self.typical_length / length as f32).min(1.0);
        let (sharpness, room) = (SHARPNESS / self.typical_size, sides[0].min(sides[1]));
        let joint = |a: f32, b: f32| {
            let level = if a == b { LEVEL } else { 0.0 };
            unit * (TOUCHING + level + ALIKE / (1.0 + sharpness * (a - b).abs()))
        };

        let Self { waiting, first_ends, links, ends, weights, .. } = self;
        let mut best = (0.0, NONE);
        links.clear();
        ends.clear();
        ends.resize(length + 1, Ends { best, latest: NONE });
        for (at, section) in free.sections().enumerate() {
            let here = ends[at];
            best = if here.best.0 > best.0 { here.best } else { best };
            if first_ends[section] > free.end {
                continue;
            }
            let fitting = waiting[section].iter().take_while(|c| c.span.end <= free.end);
            for &Candidate { item, span, size, price } in fitting {
                *work += WORK_PER_CANDIDATE;
                let end = (span.end - free.start) as usize;
                let sticks_out = (1.0 - room / size).max(0.0);
                let mut own = (weights[end] - weights[at]) * price * (1.0 - SPIKE[0] * sticks_out);
                own -= unit * SPIKE[1] * sticks_out;
                if end == length {
                    own += joint(size, sides[1]);
                }
                // Bonuses at both its ends could not make this row the best.
                let there = &mut ends[end];
                if best.0 + own + 2.0 * unit * (TOUCHING + ALIKE + LEVEL) < there.best.0 {
                    continue;
                }
                *work += 4 * WORK_PER_CANDIDATE;
                let (mut before, mut rival) = (best, here.latest);
                if at == 0 {
                    before.0 = joint(sides[0], size);
                }
                for _ in 0..MAX_RIVALS {
                    let Some(link) = links.get(rival as usize) else { break };
                    let joined = link.worth + joint(link.size, size);
                    before = if joined > before.0 { (joined, rival) } else { before };
                    rival = link.rival;
                }
                let (worth, id) = (before.0 + own, links.len() as u32);
                if worth + unit * (ALIKE + LEVEL) > there.best.0 {
                    links.push(Link { worth, item, size, previous: before.1, rival: there.latest });
                    there.latest = id;
                    there.best = if worth > there.best.0 { (worth, id) } else { there.best };
                }
            }
        }
        let (_, last) = if ends[length].best.0 > best.0 { ends[length].best } else { best };
        let link = |id: u32| links.get(id as usize);
        Some(std::iter::successors(link(last), |l| link(l.previous)).map(|l| l.item).collect())
    }

    /// Sums the sections' weights, and returns the total.
    fn weigh(&mut self, loads: &[f32]) -> f32 {
        // Separate lanes and separate loops let all but the sum be vectorised.
        let higher = |a: f32, b: f32| if b > a { b } else { a };
        let (chunks, rest) = loads.as_chunks::<8>();
        let lanes =
            chunks.iter().fold([f32::MIN; 8], |a, b| std::array::from_fn(|i| higher(a[i], b[i])));
        let busiest = lanes.iter().chain(rest).copied().fold(f32::MIN, higher);
        let (steepness, mut total) = (STEEPNESS / self.typical_size, 0.0);
        self.weights.clear();
        self.weights.push(0.0);
        self.weights.extend(loads.iter().map(|load| 1.0 / (1.0 + steepness * (busiest - load))));
        for weight in &mut self.weights {
            total += *weight;
            *weight = total;
        }
        total
    }
}
