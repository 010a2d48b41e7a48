//! Finds a plan that wastes nothing, as the plane drawing of a graph.
//!
//! In such a plan, items that end side by side hand their bytes over to items that start. Take
//! handovers as nodes and items as edges: the plans are the drawings in which no edges cross. A
//! PQ-tree finds one in a single walk through time, as in the planarity test of Booth and Lueker.
//!
//! What is not given is which items make a handover, when an instant has several. Equal sums of
//! sizes tell some of it, and the tree knows which ending items are neighbours. Passes go forwards
//! and backwards in turn, so that each also knows the starting items' neighbours, from the last.
//! A wrong guess leaves strays, and makes a plan that is higher but still valid.

mod cover;
mod evidence;
mod handover;
mod hints;
mod history;
mod pass;
mod tree;

use fastrand::Rng;

use self::{
    evidence::Evidence,
    handover::{Handover, sort_out},
    hints::Hints,
    pass::Pass,
};
pub(super) use self::{history::stack, pass::Drawing};
use super::{
    effort::{Effort, Work},
    instance::{Instance, Item},
    offers::Side,
};

/// Both for the walk and for playing it back.
const WORK_PER_ITEM: Work = 800;
/// An instant can take time in proportion to its items times those that are live.
const MAX_PAIRS_PER_ITEM: u64 = 200;
/// After this many passes the rest vary, lest a wrong guess be confirmed by its own effects.
const PLAIN_PASSES: u32 = 3;
/// Shares of the items that are strays: few enough for a low plan, few enough to trace to their
/// causes, and too many for passes to lessen.
const FEW_STRAYS: f64 = 0.04;
const TRACEABLE_STRAYS: f64 = 0.025;
const HOPELESS_STRAYS: f64 = 0.3;
/// By how much a pass divides the strays when all goes well.
const GAIN_PER_PASS: f64 = 5.0;
const PATIENCE: u32 = 4;

/// What more passes are likely to bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outlook {
    Good,
    Open,
    Poor,
}

pub(super) struct Embedder {
    /// The items that end and that start at each instant, as the present pass meets them.
    instants: Vec<Handover>,
    next: usize,
    pass: Pass,
    /// From the last pass, which went the other way.
    hints: Hints,
    evidence: Evidence,
    passes: u32,
    /// The least share of strays in a pass, and how many passes have not bettered it by much.
    fewest_strays: f64,
    stale_passes: u32,
    work: Work,
}

impl Embedder {
    /// Whether the items are plain rectangles, nearly all instants hand over as many bytes as they free,
    /// and no instant could take long.
    pub(super) fn suits(instance: &Instance) -> bool {
        let Instance { items, walls, loads, .. } = instance;
        let steady = loads.windows(2).filter(|pair| pair[0] == pair[1]).count();
        if 20 * (steady + 1) < 19 * loads.len()
            || !walls.is_empty()
            || !items.iter().all(Item::is_solid)
        {
            return false;
        }
        let mut counts = vec![[0u64; 2]; loads.len() + 1];
        for Item { span, .. } in items {
            counts[span.end as usize][0] += 1;
            counts[span.start as usize][1] += 1;
        }
        let mut live = counts[0][1];
        counts[1..loads.len()].iter().all(|&[ending, starting]| {
            live = live + starting - ending;
            ending.max(starting) * (live + ending) <= MAX_PAIRS_PER_ITEM * items.len() as u64
        })
    }

    pub(super) fn new(instance: &Instance) -> Self {
        let items = instance.items.len();
        let mut instants = vec![Handover::default(); instance.loads.len() + 1];
        for (id, item) in (0..).zip(&instance.items) {
            instants[item.span.end as usize][Side::Ending as usize].push(id);
            instants[item.span.start as usize][Side::Starting as usize].push(id);
        }
        Self {
            instants,
            next: 0,
            pass: Pass::new(items),
            hints: Hints::new(items),
            evidence: Evidence::new(items),
            passes: 0,
            fewest_strays: 1.0,
            stale_passes: 0,
            work: 0,
        }
    }

    pub(super) fn outlook(&self, items: usize, effort: &Effort) -> Outlook {
        // The first few items say little.
        let ended = (self.pass.ended + 100) as f64;
        let done = ended / items as f64;
        let strays =
            if self.passes == 0 { self.pass.strays as f64 / ended } else { self.fewest_strays };
        let passes =
            f64::from(self.passes == 0) + (strays / FEW_STRAYS).max(1.0).log(GAIN_PER_PASS).ceil();
        let work = (passes.max(1.0) - done) * self.work as f64 / (f64::from(self.passes) + done);
        if strays > HOPELESS_STRAYS || work > effort.left() as f64 {
            Outlook::Poor
        } else if self.stale_passes < PATIENCE {
            Outlook::Good
        } else if strays < 2.0 * TRACEABLE_STRAYS {
            Outlook::Open
        } else {
            Outlook::Poor
        }
    }

    /// Deals with one more instant, and returns a drawing if that ends a pass.
    pub(super) fn step(
        &mut self,
        items: &[Item],
        rng: &mut Rng,
        effort: &mut Effort,
    ) -> Option<Drawing> {
        let Self { pass, evidence, hints, .. } = self;
        let instant @ [ending, starting] = &self.instants[self.next];
        if ending.len() > 1 && starting.len() > 1 {
            pass.hints.note(ending, &mut pass.tree);
            evidence.crowd = pass.live as f32;
            let ending = ending.iter().map(|&item| pass.hints.member(item, Side::Ending, items));
            let starting = starting.iter().map(|&item| hints.member(item, Side::Starting, items));
            for handover in sort_out(ending.chain(starting).collect(), evidence, rng) {
                pass.hand_over(&handover, items);
            }
        } else {
            pass.hand_over(instant, items);
        }
        let work = std::mem::take(&mut pass.tree.work) + std::mem::take(&mut evidence.work);
        let work = work + WORK_PER_ITEM * starting.len() as Work;
        effort.spend(work);
        (self.work, self.next) = (self.work + work, self.next + 1);
        (self.next + 1 == self.instants.len()).then(|| self.turn_round(items, rng))
    }

    fn turn_round(&mut self, items: &[Item], rng: &mut Rng) -> Drawing {
        let mut pass = std::mem::replace(&mut self.pass, Pass::new(items.len()));
        let drawing = pass.drawing();
        let strays = pass.strays as f64 / items.len() as f64;
        self.stale_passes =
            if strays < 0.875 * self.fewest_strays { 0 } else { self.stale_passes + 1 };
        self.fewest_strays = self.fewest_strays.min(strays);
        self.passes += 1;

        self.evidence.rate = (pass.handovers - self.next + 1) as f32 / self.next as f32;
        if self.passes >= PLAIN_PASSES {
            let suspects = if strays < TRACEABLE_STRAYS { &pass.suspects[..] } else { &[] };
            self.evidence.vary(suspects, rng);
        }
        (self.hints, self.next) = (pass.hints, 0);
        self.instants.reverse();
        self.instants.iter_mut().for_each(|sides| sides.reverse());
        drawing
    }
}
