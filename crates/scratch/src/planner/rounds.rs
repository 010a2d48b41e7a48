//! Plans in two rounds: some items get their offsets first, and the rest go into the holes between
//! them, largest first.

use super::{
    Method,
    effort::Work,
    first_fit::{RANKING_WORK_PER_ITEM, place_rest},
    instance::{Instance, Item},
    placer::{Placer, Turn},
};

/// The least and the most of the items that the first round takes.
const SHARES: [f64; 2] = [0.001, 0.9];
/// The most by which that part changes from one attempt to the next.
const SHARE_STEP: f64 = 2.5;
/// Items are ranked by their size times some power of their length, up to this.
const MAX_LENGTH_POWER: f64 = 0.3;
const SWEEP_WORK_PER_ITEM: Work = 3_000;

/// The first round plans the largest items by themselves. It takes more of them next time if the
/// rest found too few holes, and fewer if they all found one.
pub(super) fn place_largest_first(placer: &mut Placer, work: Work, turn: &mut Turn<'_>) {
    let Placer { instance, best, largest_share: share, .. } = placer;
    let Instance { items, walls, .. } = &*instance;
    turn.repeat(work, |turn| {
        if best.meets(turn.goal) || turn.effort.omits(Method::LargestFirst) {
            return false;
        }
        turn.effort.spend(RANKING_WORK_PER_ITEM * items.len() as Work);
        let length_power = MAX_LENGTH_POWER * turn.rng.f64();
        let mut order: Vec<u32> = (0..items.len() as u32).collect();
        order.sort_by_cached_key(|&id| {
            let Item { span, size, .. } = items[id as usize];
            !(size as f64 * (span.sections().len() as f64).powf(length_power)).to_bits()
        });
        let (large, small) = order.split_at((*share * items.len() as f64).ceil() as usize);
        let largest = large.iter().map(|&id| items[id as usize].clone()).collect();
        let mut first = Placer::new(Instance::new(largest, walls.clone()), turn);
        let sweeps = SWEEP_WORK_PER_ITEM * large.len() as Work;
        let lowest = &mut Turn { goal: 0, rng: turn.rng, effort: turn.effort };
        first.sweep(sweeps, lowest);
        first.sweep_in_rows(2 * sweeps, lowest);
        first.search(best.peak, SWEEP_WORK_PER_ITEM * items.len() as Work / 2, lowest);

        let mut is_too_few = false;
        if first.best.peak < best.peak {
            let mut offsets = vec![0; items.len()];
            large.iter().zip(&first.best.offsets).for_each(|(&id, &at)| offsets[id as usize] = at);
            if let Some(offsets) = place_rest(instance, offsets, [large, small], turn.effort) {
                let excess = |peak: u64| peak.saturating_sub(best.bound);
                is_too_few = excess(first.best.peak) < excess(instance.peak(&offsets)) / 2;
                best.offer(instance, offsets);
            }
        }
        let step = SHARE_STEP.powf(0.3 + 0.7 * turn.rng.f64());
        *share = if is_too_few { *share * step } else { *share / step };
        if !(SHARES[0]..=SHARES[1]).contains(share) || *share * (items.len() as f64) < 4.0 {
            *share = SHARES[1] * turn.rng.f64().max(SHARES[0]);
        }
        true
    });
}
