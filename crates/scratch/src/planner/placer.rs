//! One instance, its best plan so far, and the ways to lower that without changing the instance.

use fastrand::Rng;

use super::{
    bundle::bundle,
    effort::{Effort, Work},
    embedding::{Drawing, Embedder, Outlook, stack},
    instance::{Instance, Item, Piece},
    search::{Outcome, Search},
    sweep::Sweeper,
};

/// The fewest and the most items that are taken as the largest.
const LARGEST: [f64; 2] = [24.0, 360.0];
/// Items are ranked by their size times some power of their length, up to this.
const MAX_LENGTH_POWER: f64 = 0.6;
/// The most by which the sizes of bundled items differ.
const MAX_MISMATCH: f64 = 0.25;
const SEARCH_WORK_PER_ITEM: Work = 2_000;
const WORK_PER_ITEM: Work = 300;

/// The best plan so far.
pub(super) struct Best {
    pub(super) offsets: Vec<u64>,
    pub(super) peak: u64,
    /// It is proved that no plan is below this.
    pub(super) bound: u64,
}

impl Best {
    pub(super) fn offer(&mut self, instance: &Instance, offsets: Vec<u64>) {
        let peak = instance.peak(&offsets);
        if peak < self.peak {
            (self.offsets, self.peak) = (offsets, peak);
        }
    }

    fn meets(&self, goal: u64) -> bool {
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
    sweeper: Sweeper,
    search: Option<Search>,
    embedder: Option<Box<Embedder>>,
}

impl Placer {
    /// Makes a first plan, whatever effort is left.
    pub(super) fn new(instance: Instance, turn: &mut Turn<'_>) -> Self {
        let (mut sweeper, bound) = (Sweeper::new(&instance, turn.effort), instance.lower_bound());
        let offsets = sweeper.pass(&instance, bound, turn.rng, turn.effort);
        let best = Best { peak: instance.peak(&offsets), offsets, bound };
        Self { search: Search::new(&instance), embedder: None, instance, sweeper, best }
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
            let offsets = (!best.meets(*goal)).then(|| sweeper.pass_in_rows(instance, rng, effort));
            offsets.flatten().map(|offsets| best.offer(instance, offsets)).is_some()
        });
    }

    /// Draws the items in the plane, and sweeps those that seem lost in round the others.
    pub(super) fn embed(&mut self, work: Work, turn: &mut Turn<'_>) {
        let Self { instance, best, embedder, .. } = self;
        let embedder = embedder.get_or_insert_with(|| Embedder::new(instance).into());
        turn.repeat(work, |turn| {
            let items = &instance.items;
            let Some(Drawing { order, lost }) = embedder.step(items, turn.rng, turn.effort) else {
                return true;
            };
            best.offer(instance, stack(items, &order));
            let (lost, found): (Vec<_>, Vec<_>) = order.iter().partition(|&&id| lost[id as usize]);
            if !best.meets(turn.goal) && (1..items.len() / 3).contains(&lost.len()) {
                turn.effort.spend(WORK_PER_ITEM * items.len() as Work);
                let offsets = stack(items, &found);
                let is_low = |&id: &u32| {
                    offsets[id as usize] < best.peak.saturating_sub(items[id as usize].size)
                };
                if found.iter().all(is_low) {
                    best.offer(
                        instance,
                        place_round(instance, offsets, [&found, &lost], work / 8, turn),
                    );
                }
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
            if best.meets(*goal) || best.bound >= ceiling {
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

    /// Searches for the best plan of a few of the largest items, in bundles, and sweeps the rest in round them.
    pub(super) fn place_largest_first(&mut self, work: Work, turn: &mut Turn<'_>) {
        let Self { instance, best, .. } = self;
        let Instance { items, walls, .. } = &*instance;
        turn.repeat(work, |turn| {
            if best.meets(turn.goal) || items.len() < 2 {
                return false;
            }
            turn.effort.spend(WORK_PER_ITEM * items.len() as Work);
            let (length_power, [fewest, most]) = (MAX_LENGTH_POWER * turn.rng.f64(), LARGEST);
            let count = (fewest * (most / fewest).powf(turn.rng.f64())) as usize;
            let mut order: Vec<u32> = (0..items.len() as u32).collect();
            order.sort_by_cached_key(|&id| {
                let Item { span, size, .. } = items[id as usize];
                !(size as f64 * (span.sections().len() as f64).powf(length_power)).to_bits()
            });
            let (large, small) = order.split_at(count.min(items.len() / 2));

            let tolerance = MAX_MISMATCH * turn.rng.f64();
            let (bundles, homes) =
                bundle(subset(items, large, walls.clone()), tolerance, best.bound, turn.effort);
            let mut first = Placer::new(bundles, turn);
            first.search(
                best.peak,
                (work / 8).min(SEARCH_WORK_PER_ITEM * items.len() as Work),
                &mut Turn { goal: 0, rng: turn.rng, effort: turn.effort },
            );
            if first.best.peak >= best.peak {
                return true;
            }
            let mut offsets = vec![0; items.len()];
            large
                .iter()
                .zip(homes.expand(&first.best.offsets))
                .for_each(|(&id, at)| offsets[id as usize] = at);
            best.offer(instance, place_round(instance, offsets, [large, small], work / 32, turn));
            true
        });
    }
}

fn subset(items: &[Item], ids: &[u32], walls: Vec<Piece>) -> Instance {
    Instance::new(ids.iter().map(|&id| items[id as usize].clone()).collect(), walls)
}

/// Keeps the offsets of the items that are `placed`, and sweeps the `rest` in round them.
fn place_round(
    instance: &Instance,
    mut offsets: Vec<u64>,
    [placed, rest]: [&[u32]; 2],
    work: Work,
    turn: &mut Turn<'_>,
) -> Vec<u64> {
    let Instance { items, walls, .. } = instance;
    turn.effort.spend(WORK_PER_ITEM * placed.len() as Work);
    let mut walls = walls.clone();
    for &id in placed {
        walls.extend(items[id as usize].pieces().map(|piece| piece.raised(offsets[id as usize])));
    }
    let mut placer = Placer::new(subset(items, rest, walls), turn);
    placer.sweep(work, turn);

    rest.iter().zip(placer.best.offsets).for_each(|(&id, offset)| offsets[id as usize] = offset);
    offsets
}
