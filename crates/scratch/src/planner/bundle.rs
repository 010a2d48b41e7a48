//! Joins items that nearly make a rectangle, at the cost of a little padding.
//!
//! The largest items of a tight input lack the small ones that made their sizes match exactly, so
//! [fusion](super::fusion) leaves them apart. A search among them then finds plans that leave no
//! room for the rest.

use super::{
    effort::{Effort, Work},
    instance::{Homes, Instance, Item, round_up},
};

const LEAST_MISMATCH: f64 = 0.002;
const WORK_PER_ITEM: Work = 200;

/// Bundles of the items, whose sizes differ by up to the fraction `tolerance` and whose padding
/// keeps the load within `capacity`.
pub(super) fn bundle(
    mut instance: Instance,
    tolerance: f64,
    capacity: u64,
    effort: &mut Effort,
) -> (Instance, Homes) {
    let mut homes = Homes((0..instance.items.len()).map(|item| (item, 0)).collect());
    let is_plain = |item: &Item| item.is_solid() && item.alignment == instance.grain;
    if !instance.walls.is_empty() || !instance.items.iter().all(is_plain) {
        return (instance, homes);
    }
    // The closest matches are made first.
    let mut allowed = LEAST_MISMATCH;
    while allowed < tolerance && !effort.is_spent() {
        let Instance { items, grain, .. } = &instance;
        let (mut bundles, mut places) = (Vec::new(), vec![None; items.len()]);
        for [a, b] in pairs(&instance, allowed, capacity, effort) {
            if places[a].is_none() && places[b].is_none() {
                let lift = if items[a].span.meets(items[b].span) {
                    round_up(items[a].size, *grain)
                } else {
                    0
                };
                (places[a], places[b]) = (Some((bundles.len(), 0)), Some((bundles.len(), lift)));
                let size = items[a].size.max(lift.saturating_add(items[b].size));
                bundles.push(Item::solid(items[a].span.hull(items[b].span), size, *grain));
            }
        }
        if bundles.is_empty() {
            allowed *= 2.0;
            continue;
        }
        let places: Vec<_> = (places.into_iter().zip(items))
            .map(|(place, item)| {
                place.unwrap_or_else(|| {
                    bundles.push(item.clone());
                    (bundles.len() - 1, 0)
                })
            })
            .collect();
        for (block, within) in &mut homes.0 {
            (*block, *within) = (places[*block].0, within.saturating_add(places[*block].1));
        }
        (instance, allowed) =
            (Instance::new(bundles, Vec::new()), LEAST_MISMATCH.max(allowed / 4.0));
    }
    (instance, homes)
}

/// Items of one span, and those of like size where one starts as the other ends; closest first.
fn pairs(instance: &Instance, allowed: f64, capacity: u64, effort: &mut Effort) -> Vec<[usize; 2]> {
    let Instance { items, loads, .. } = instance;
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_key(|&id| items[id].span);
    let stacks = order.windows(2).filter(|pair| items[pair[0]].span == items[pair[1]].span);
    let mut pairs: Vec<_> = stacks.map(|pair| (0.0, [pair[0], pair[1]])).collect();
    for (a, first) in items.iter().enumerate() {
        let from = order.partition_point(|&id| items[id].span.start < first.span.end);
        for &b in order[from..].iter().take_while(|&&id| items[id].span.start == first.span.end) {
            effort.spend(5);
            let [low, high] =
                if first.size < items[b].size { [first, &items[b]] } else { [&items[b], first] };
            let padding = high.size - low.size;
            let fits = |load: &u64| load.saturating_add(padding) <= capacity;
            if padding as f64 <= allowed * high.size as f64
                && loads[low.span.sections()].iter().all(fits)
            {
                // Small sizes are the likelier to agree by chance.
                pairs.push(((padding as f64 + 1.0) / high.size as f64, [a, b]));
            }
        }
    }
    effort.spend(WORK_PER_ITEM * (items.len() + pairs.len()) as Work);
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    pairs.into_iter().map(|(_, pair)| pair).collect()
}
