//! Lowers the peak of one instance by giving each method turns, in proportion to its promise.

use fastrand::Rng;

use super::{
    effort::{Effort, Work},
    embedding::{Embedder, Outlook},
    fuser::{Fuser, Shrinkage, place_with_pins},
    instance::Instance,
    method::Method,
    placer::{Best, Placer, Turn},
    repair::Repair,
    rounds::place_largest_first,
};

const SHORTEST_TURN_PER_ITEM: Work = 1_000;
const LONGEST_TURN: Work = 40_000_000;
/// Up to this many items, search is quickest.
const FEW_ITEMS: usize = 16;

pub(super) struct Portfolio {
    placer: Placer,
    fuser: Fuser,
    repair: Repair,
    rng: Rng,
    /// The work that each method has had.
    spent: [Work; Method::ALL.len()],
    /// The lowest peak that each has reached.
    lowest: [u64; Method::ALL.len()],
    /// The method that found the best plan.
    leader: Option<Method>,
    /// Whether memory is nearly full most of the time, which is when sweeps waste most.
    is_dense: bool,
    can_embed: bool,
}

impl Portfolio {
    /// Makes a first plan, whatever effort is left.
    pub(super) fn new(instance: Instance, effort: &mut Effort) -> Self {
        let mut rng = Rng::with_seed(0);
        let busiest = instance.busiest();
        let full = instance.loads.iter().filter(|&&load| load >= busiest - busiest / 10).count();
        let (is_dense, can_embed) = (2 * full > instance.loads.len(), Embedder::suits(&instance));
        let placer = Placer::new(instance, &mut Turn { goal: 0, rng: &mut rng, effort });
        let mut lowest = [u64::MAX; _];
        lowest[Method::Sweep as usize] = placer.best.peak;
        Self {
            is_dense,
            can_embed,
            placer,
            fuser: Fuser::default(),
            repair: Repair::default(),
            rng,
            spent: [0; _],
            lowest,
            leader: None,
        }
    }

    pub(super) fn best(&self) -> &Best {
        &self.placer.best
    }

    /// Gives the method that is furthest behind its due a turn at reaching `goal`.
    pub(super) fn improve(&mut self, goal: u64, effort: &mut Effort) {
        let shortest = SHORTEST_TURN_PER_ITEM * self.placer.instance.items.len() as Work;
        let lead = |&method: &Method| {
            let spent = shortest + self.spent[method as usize];
            spent.checked_div(self.promise(method, effort)).unwrap_or(Work::MAX)
        };
        let method = Method::ALL.into_iter().min_by_key(lead).unwrap_or(Method::Sweep);
        let work = (shortest + self.spent[method as usize] / 4).min(LONGEST_TURN);
        let (peak, spent) = (self.best().peak, effort.spent());
        let turn = &mut Turn { goal: goal.max(self.best().bound), rng: &mut self.rng, effort };
        match method {
            Method::Sweep => self.placer.sweep(work, turn),
            Method::Rows => self.placer.sweep_in_rows(work, turn),
            Method::LargestFirst => place_largest_first(&mut self.placer, work, turn),
            Method::Fusion => self.fuser.place(&mut self.placer, work, turn),
            Method::Embedding => self.placer.embed(work, turn),
            Method::Repair => self.repair.lower(&mut self.placer, work, turn),
            Method::PinnedFusion => place_with_pins(&mut self.placer, work, turn),
            Method::Search => self.placer.search(u64::MAX, work, turn),
        }
        // Even a turn that found nothing to do counts, so that planning always ends.
        effort.spend(shortest / 100);
        self.spent[method as usize] += effort.spent() - spent;
        let offered = std::mem::replace(&mut self.placer.best.offered, u64::MAX);
        self.lowest[method as usize] = self.lowest[method as usize].min(offered);
        if self.best().peak < peak {
            self.leader = Some(method);
        }
    }

    /// Whether a method has made plans, and all waste half as much again as the best.
    fn trails(&self, method: Method) -> bool {
        let (Best { peak, bound, .. }, lowest) = (self.best(), self.lowest[method as usize]);
        lowest < u64::MAX && lowest.saturating_sub(*peak) > peak.saturating_sub(*bound) / 2
    }

    /// How large a part of the work a method deserves.
    fn promise(&self, method: Method, effort: &Effort) -> Work {
        let (items, can_search) = (self.placer.instance.items.len(), self.placer.can_search());
        let beats_sweeps = self.lowest[method as usize] < self.lowest[Method::Sweep as usize];
        let is_shrinking = self.fuser.is_shrinking;
        let has_pins = !self.placer.instance.walls.is_empty();
        let promise = match (method, self.fuser.shrinkage(items)) {
            _ if effort.omits(method) => 0,
            (Method::Search, _) if !can_search => 0,
            (Method::Search, _) if items <= FEW_ITEMS => 64,
            (Method::Sweep, _) if items <= FEW_ITEMS => 4,
            _ if items <= FEW_ITEMS => 0,
            // Pins leave little to the methods that do not search.
            (Method::Repair, _) if !Repair::suits(&self.placer) => 0,
            (Method::PinnedFusion, _) if has_pins && can_search => return 40,
            (Method::Repair, _) if has_pins && can_search => return 20,
            (Method::PinnedFusion, _) => 0,
            (Method::Embedding, _) if !self.can_embed => 0,
            (Method::Search, _) => 6,
            _ if has_pins && can_search => 1,
            (Method::Sweep, _) if self.is_dense => 2,
            (Method::Sweep, _) => 8,
            (Method::Rows, _) if self.trails(method) => 2,
            (Method::Rows, _) if self.is_dense && can_search => 6,
            (Method::Rows, _) if self.is_dense => 12,
            (Method::Rows, _) => 2,
            (Method::LargestFirst, _) if can_search || self.trails(method) => 2,
            (Method::LargestFirst, _) => 16,
            (Method::Fusion, None) if self.is_dense => 32,
            (Method::Fusion, Some(Shrinkage::Vast)) if is_shrinking || beats_sweeps => 256,
            (Method::Fusion, Some(Shrinkage::Vast | Shrinkage::Useful)) if !self.trails(method) => {
                32
            }
            (Method::Fusion, _) if can_search => 8,
            (Method::Fusion, _) => 1,
            (Method::Embedding, _) => match self.placer.outlook(effort) {
                Outlook::Good => 96,
                Outlook::Open => 12,
                Outlook::Poor => 1,
            },
            (Method::Repair, _) if can_search => 6,
            (Method::Repair, _) => 1,
        };
        if self.leader == Some(method) { 2 * promise } else { promise }
    }
}
