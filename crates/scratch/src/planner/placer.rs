//! One instance, its best plan so far, and the ways to lower that without changing the instance.

use fastrand::Rng;

use super::{
    Method,
    effort::{Effort, Work},
    embedding::{Drawing, Embedder, Outlook, stack},
    first_fit::{RANKING_WORK_PER_ITEM, place_rest},
    instance::Instance,
    search::{Outcome, Search},
    sweep::Sweeper,
};

/// The best plan so far.
pub(super) struct Best {
    pub(super) offsets: Vec<u64>,
    pub(super) peak: u64,
    /// It is proved that no plan is below this.
    pub(super) bound: u64,
    /// The lowest peak that was offered, whether or not it was taken. Its reader resets it.
    pub(super) offered: u64,
}

impl Best {
    pub(super) fn offer(&mut self, instance: &Instance, offsets: Vec<u64>) {
        let peak = instance.peak(&offsets);
        self.offered = self.offered.min(peak);
        if peak < self.peak {
            (self.offsets, self.peak) = (offsets, peak);
        }
    }

    pub(super) fn meets(&self, goal: u64) -> bool {
        self.peak <= goal.max(self.bound)
    }
}

/// What a method is asked to do, and with what.
pub(super) struct Turn<'a> {
    /// A peak that is good enough.
    pub(super) goal: u64,
    pub(super) rng: &'a mut Rng,
    pub(super) effort: &'a mut Effort,
}

impl Turn<'_> {
    /// Repeats `step` while it returns true, for about `work`. A step is never cut short to keep
    /// to that, or a large instance would never finish one.
    pub(super) fn repeat(&mut self, work: Work, mut step: impl FnMut(&mut Self) -> bool) {
        let until = self.effort.spent().saturating_add(work);
        while self.effort.spent() < until && !self.effort.is_spent() && step(self) {}
    }
}

pub(super) struct Placer {
    pub(super) instance: Instance,
    pub(super) best: Best,
    /// The part of the items that [`rounds`](super::rounds) takes as the largest next.
    pub(super) largest_share: f64,
    sweeper: Sweeper,
    search: Option<Search>,
    embedder: Option<Box<Embedder>>,
}

impl Placer {
    /// Makes a first plan, whatever effort is left.
    pub(super) fn new(instance: Instance, turn: &mut Turn<'_>) -> Self {
        let (mut sweeper, bound) = (Sweeper::new(&instance, turn.effort), instance.lower_bound());
        let offsets = sweeper.pass(&instance, bound, turn.rng, turn.effort);
        let best = Best { peak: instance.peak(&offsets), offsets, bound, offered: u64::MAX };
        Self {
            search: Search::new(&instance),
            embedder: None,
            largest_share: 0.25,
            instance,
            sweeper,
            best,
        }
    }

    pub(super) fn can_search(&self) -> bool {
        self.search.is_some()
    }

    pub(super) fn sweep(&mut self, work: Work, turn: &mut Turn<'_>) {
        let Self { instance, best, sweeper, .. } = self;
        turn.repeat(work, |Turn { goal, rng, effort }| {
            let is_open = !best.meets(*goal);
            if is_open {
                best.offer(instance, sweeper.pass(instance, best.bound.max(*goal), rng, effort));
            }
            is_open
        });
    }

    pub(super) fn sweep_in_rows(&mut self, work: Work, turn: &mut Turn<'_>) {
        let Self { instance, best, sweeper, .. } = self;
        turn.repeat(work, |Turn { goal, rng, effort }| {
            if !best.meets(*goal)
                && !effort.omits(Method::Rows)
                && let Some(offsets) = sweeper.pass_in_rows(instance, rng, effort)
            {
                best.offer(instance, offsets);
                return true;
            }
            false
        });
    }

    /// Draws the items in the plane, and fits those that seem lost in round the others.
    pub(super) fn embed(&mut self, work: Work, turn: &mut Turn<'_>) {
        let Self { instance, best, embedder, .. } = self;
        let embedder = embedder.get_or_insert_with(|| Embedder::new(instance).into());
        turn.repeat(work, |turn| {
            if let Some(drawing) = embedder.step(&instance.items, turn.rng, turn.effort) {
                best.offer(instance, stack(&instance.items, &drawing.order));
                place_found_first(instance, best, &drawing, turn);
            }
            !best.meets(turn.goal)
        });
    }

    /// What is to be expected of [`embed`](Self::embed).
    pub(super) fn outlook(&self, effort: &Effort) -> Outlook {
        let outlook = |embedder: &Embedder| embedder.outlook(self.instance.items.len(), effort);
        self.embedder.as_deref().map_or(Outlook::Good, outlook)
    }

    /// Searches for a plan below both the best one and `ceiling`.
    pub(super) fn search(&mut self, ceiling: u64, work: Work, turn: &mut Turn<'_>) {
        let Self { instance, best, search: Some(search), .. } = self else { return };
        turn.repeat(work, |Turn { goal, rng, effort }| {
            if best.meets(*goal) || best.bound >= ceiling || effort.omits(Method::Search) {
                return false;
            }
            let highest = best.peak.min(ceiling) - 1;
            let goal = (*goal).clamp(best.bound, highest);
            // No room to spare prunes hardest, so the lowest capacity is often the easiest.
            let capacity = [best.bound, goal, rng.u64(goal..=highest), highest][rng.usize(..4)];
            match search.restart(instance, capacity, rng, effort) {
                Outcome::Found(offsets) => best.offer(instance, offsets),
                Outcome::Impossible => best.bound = capacity + 1,
                Outcome::Unknown => {}
            }
            true
        });
    }
}

/// Stacks the items of a drawing that are not lost, if that is most of them, and fits in the rest.
fn place_found_first(instance: &Instance, best: &mut Best, drawing: &Drawing, turn: &mut Turn<'_>) {
    let (Drawing { order, lost }, items) = (drawing, &instance.items);
    let (mut lost, found): (Vec<u32>, Vec<_>) = order.iter().partition(|&&id| lost[id as usize]);
    if best.meets(turn.goal) || !(1..items.len() / 3).contains(&lost.len()) {
        return;
    }
    turn.effort.spend(RANKING_WORK_PER_ITEM * items.len() as Work);
    let offsets = stack(items, &found);
    lost.sort_by_key(|&id| !items[id as usize].size);
    if instance.peak(&offsets) < best.peak
        && let Some(offsets) = place_rest(instance, offsets, [&found, &lost], turn.effort)
    {
        best.offer(instance, offsets);
    }
}
