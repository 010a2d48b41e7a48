//! Turns a record of handovers into offsets, by playing it backwards.

use std::collections::BTreeMap;

use crate::planner::instance::{Item, round_up};

/// How far away a landmark is looked for. A miss can only make the plan higher.
const MAX_WALK: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Below,
    Above,
}

impl Direction {
    pub(super) fn opposite(self) -> Self {
        if self == Self::Below { Self::Above } else { Self::Below }
    }
}

/// How to put back items that left the tree.
pub(super) struct Splice {
    /// Lowest first. They go directly below the anchor.
    pub(super) items: Vec<u32>,
    /// Items that were neighbours just afterwards; none if nothing was left.
    pub(super) anchor: Vec<u32>,
    pub(super) replaces_anchor: bool,
    /// An item on one side of the anchor. If it turns out to be on the other, so is everything.
    pub(super) landmark: Option<(u32, Direction)>,
}

/// One change to the live items.
pub(super) enum Step {
    /// These started in nothing's place.
    Added(Vec<u32>),
    Left(Splice),
}

/// An order of all items in which any two that are live at once keep their places, given the
/// order of those that are live at the end.
pub(super) fn stacking_order(items: usize, steps: &[Step], last: &[u32]) -> Vec<u32> {
    // Rings through one extra entry, the floor.
    let floor = items as u32;
    let (mut live, mut next_of_all) = (vec![[floor; 2]; items + 1], vec![floor; items + 1]);
    let mut insert = |live: &mut [[u32; 2]], below: u32, item: u32| {
        let above = std::mem::replace(&mut live[below as usize][1], item);
        (live[item as usize], live[above as usize][0]) = ([below, above], item);
        next_of_all[item as usize] = std::mem::replace(&mut next_of_all[below as usize], item);
    };
    let unlink = |live: &mut [[u32; 2]], item: u32| {
        let [below, above] = live[item as usize];
        (live[below as usize][1], live[above as usize][0]) = (above, below);
    };
    last.iter().rev().for_each(|&item| insert(&mut live, floor, item));
    let mut anchored_at = vec![usize::MAX; items + 1];
    for (at, step) in steps.iter().enumerate().rev() {
        let Splice { items, anchor, replaces_anchor, landmark } = match step {
            Step::Left(splice) => splice,
            Step::Added(items) => {
                items.iter().for_each(|&item| unlink(&mut live, item));
                continue;
            }
        };
        anchor.iter().for_each(|&item| anchored_at[item as usize] = at);
        let outside = [0, 1].map(|way| {
            let mut item = anchor.first().copied().unwrap_or(floor);
            while anchored_at[item as usize] == at {
                item = live[item as usize][way];
            }
            item
        });
        let is_upside_down = landmark.is_some_and(|(landmark, side)| {
            let live = &live;
            let walk = |way: Direction| {
                let next = move |&item: &u32| Some(live[item as usize][way as usize]);
                std::iter::successors(Some(outside[way as usize]), next)
            };
            let mut both = walk(side).zip(walk(side.opposite())).take(MAX_WALK);
            let found = both.find(|&(a, b)| [a, b].iter().any(|&at| at == landmark || at == floor));
            found.is_some_and(|(expected, other)| other == landmark || expected == floor)
        });
        if is_upside_down {
            let top = live[outside[1] as usize][0];
            items.iter().for_each(|&item| insert(&mut live, top, item));
        } else {
            items.iter().rev().for_each(|&item| insert(&mut live, outside[0], item));
        }
        if *replaces_anchor {
            anchor.iter().for_each(|&item| unlink(&mut live, item));
        }
    }
    let next = |&item: &u32| Some(next_of_all[item as usize]).filter(|&next| next != floor);
    std::iter::successors(next(&floor), next).collect()
}

/// Whether each item is likely in the wrong place: it is a stray, or hands over only to such items.
pub(super) fn lost(items: usize, steps: &[Step]) -> Vec<bool> {
    let mut lost = vec![false; items];
    for step in steps.iter().rev() {
        if let Step::Left(Splice { items, anchor, replaces_anchor, .. }) = step
            && (!replaces_anchor || anchor.iter().all(|&item| lost[item as usize]))
        {
            items.iter().for_each(|&item| lost[item as usize] = true);
        }
    }
    lost
}

/// Drops each item of `order` in turn onto those before it. Any others get offset 0.
pub(in crate::planner) fn stack(items: &[Item], order: &[u32]) -> Vec<u64> {
    let mut offsets = vec![0; items.len()];
    // The height from each section on.
    let mut skyline = BTreeMap::from([(0, 0)]);
    for &id in order {
        let Item { span, size, alignment, .. } = items[id as usize];
        let height_at = |section| skyline.range(..=section).next_back().map_or(0, |(_, &top)| top);
        let (first, after) = (height_at(span.start), height_at(span.end));
        let covered = skyline.extract_if(span.start..span.end, |_, _| true);
        let offset = round_up(covered.fold(first, |rest, (_, top)| rest.max(top)), alignment);
        skyline.extend([(span.start, offset.saturating_add(size)), (span.end, after)]);
        offsets[id as usize] = offset;
    }
    offsets
}
