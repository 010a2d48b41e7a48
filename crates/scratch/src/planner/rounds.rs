//! Plans in two rounds: some items get their offsets first, and the rest are swept in round them.

use super::{
    bundle::bundle,
    effort::Work,
    embedding::{Drawing, stack},
    instance::{Instance, Item, Piece},
    placer::{Best, Placer, Turn},
};

/// The fewest and the most items that are taken as the largest.
const LARGEST: [f64; 2] = [24.0, 360.0];
/// Items are ranked by their size times some power of their length, up to this.
const MAX_LENGTH_POWER: f64 = 0.6;
/// The most by which the sizes of bundled items differ.
const MAX_MISMATCH: f64 = 0.25;
const SEARCH_WORK_PER_ITEM: Work = 2_000;
const WORK_PER_ITEM: Work = 300;

/// The first round is a search among a few of the largest items, in bundles.
pub(super) fn place_largest_first(placer: &mut Placer, work: Work, turn: &mut Turn<'_>) {
    let Placer { instance, best, .. } = placer;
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

        let (largest, tolerance) =
            (subset(items, large, walls.clone()), MAX_MISMATCH * turn.rng.f64());
        let (bundles, homes) = bundle(largest, tolerance, best.bound, turn.effort);
        let mut first = Placer::new(bundles, turn);
        let search = (work / 8).min(SEARCH_WORK_PER_ITEM * items.len() as Work);
        first.search(best.peak, search, &mut Turn { goal: 0, rng: turn.rng, effort: turn.effort });
        if first.best.peak < best.peak {
            let (mut offsets, found) = (vec![0; items.len()], homes.expand(&first.best.offsets));
            large.iter().zip(found).for_each(|(&id, offset)| offsets[id as usize] = offset);
            best.offer(instance, place_rest(instance, offsets, [large, small], work / 32, turn));
        }
        true
    });
}

/// The first round stacks the items of a drawing that are not lost, if that is most of them.
pub(super) fn place_found_first(
    instance: &Instance,
    best: &mut Best,
    drawing: &Drawing,
    work: Work,
    turn: &mut Turn<'_>,
) {
    let (Drawing { order, lost }, items) = (drawing, &instance.items);
    let (lost, found): (Vec<_>, Vec<_>) = order.iter().partition(|&&id| lost[id as usize]);
    if best.meets(turn.goal) || !(1..items.len() / 3).contains(&lost.len()) {
        return;
    }
    turn.effort.spend(WORK_PER_ITEM * items.len() as Work);
    let offsets = stack(items, &found);
    if instance.peak(&offsets) < best.peak {
        best.offer(instance, place_rest(instance, offsets, [&found, &lost], work / 8, turn));
    }
}

/// Keeps the offsets of the items that are `placed`, and finds those of the `rest`.
fn place_rest(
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

fn subset(items: &[Item], ids: &[u32], walls: Vec<Piece>) -> Instance {
    Instance::new(ids.iter().map(|&id| items[id as usize].clone()).collect(), walls)
}
