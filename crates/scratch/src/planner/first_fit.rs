//! Gives items, one at a time, the lowest offset at which they hit nothing.

use std::ops::Range;

use super::{
    effort::{Effort, Work},
    instance::{Instance, Item, Piece, Span, round_up},
};

/// The work of putting the items in order for [`place_rest`].
pub(super) const RANKING_WORK_PER_ITEM: Work = 200;
const WORK_PER_LIST: Work = 45;
const WORK_PER_STEP: Work = 6;

/// Keeps the offsets of the items that are `placed`, and gives each of the `rest` in turn the lowest
/// that is free; unless the effort runs out.
pub(super) fn place_rest(
    instance: &Instance,
    mut offsets: Vec<u64>,
    [placed, rest]: [&[u32]; 2],
    effort: &mut Effort,
) -> Option<Vec<u64>> {
    let Instance { items, walls, loads, .. } = instance;
    let pieces = |&id: &u32| {
        items[id as usize].pieces().map({
            let at = offsets[id as usize];
            move |p| p.raised(at)
        })
    };
    let mut taken = FirstFit::round(
        placed.iter().flat_map(pieces).chain(walls.iter().copied()),
        loads.len(),
        effort,
    );
    for &id in rest {
        if effort.is_spent() {
            return None;
        }
        let item = &items[id as usize];
        offsets[id as usize] = taken.lowest(item, effort);
        item.pieces().for_each(|piece| taken.take(piece.raised(offsets[id as usize]), effort));
    }
    Some(offsets)
}

/// The same for plain lifetimes and sizes, with no limit of effort. No lifetime may be empty.
#[cfg(feature = "tflite")]
pub(crate) fn place_in_order(
    buffers: &[(Range<i64>, u64)],
    offsets: Vec<u64>,
    placed_and_rest: [&[u32]; 2],
) -> Vec<u64> {
    let spans = super::instance::sections_of(buffers.iter().map(|(lifetime, _)| lifetime.clone()));
    let items = spans.into_iter().zip(buffers).map(|(span, &(_, size))| Item::solid(span, size, 1));
    let instance = Instance::new(items.collect(), Vec::new());
    let endless = &mut Effort::new(0, Some(std::time::Duration::MAX));
    place_rest(&instance, offsets, placed_and_rest, endless).expect("the effort has no end")
}

/// Ranges of bytes in order, with none touching the next.
type Ranges = Vec<Range<u64>>;

/// The bytes that are taken, in a segment tree over the sections. Neighbours in memory merge, so
/// the tighter a plan is, the less there is to look through.
pub(super) struct FirstFit {
    /// For each node, what is taken in all of its sections, and in any of them.
    nodes: Vec<[Ranges; 2]>,
}

const THROUGHOUT: usize = 0;
const ANYWHERE: usize = 1;

impl FirstFit {
    /// With these pieces taken.
    pub(super) fn round(
        pieces: impl Iterator<Item = Piece>,
        sections: usize,
        effort: &mut Effort,
    ) -> Self {
        let mut taken = Self { nodes: vec![Default::default(); 2 * sections.next_power_of_two()] };
        // From the lowest up, each range goes at the end of its lists.
        let mut pieces: Vec<_> = pieces.collect();
        pieces.sort_by_key(|piece| piece.low);
        pieces.into_iter().for_each(|piece| taken.take(piece, effort));
        taken
    }

    /// Visits the nodes that make up `span`, and with `false` those above them.
    fn visit(leaves: usize, span: Span, mut visit: impl FnMut(usize, bool)) {
        let (start, end) = (span.start as usize + leaves, span.end as usize + leaves);
        let (mut left, mut right) = (start, end);
        while left < right {
            if left % 2 == 1 {
                visit(left, true);
            }
            if right % 2 == 1 {
                visit(right - 1, true);
            }
            (left, right) = (left.div_ceil(2), right / 2);
        }
        for level in 1..=leaves.ilog2() {
            let [first, last] =
                [start, end].map(|edge| (edge >> level << level != edge).then_some(edge >> level));
            first
                .into_iter()
                .chain(last.filter(|_| last != first))
                .for_each(|node| visit(node, false));
        }
    }

    pub(super) fn take(&mut self, Piece { span, low, high }: Piece, effort: &mut Effort) {
        Self::visit(self.nodes.len() / 2, span, |node, is_within| {
            for ranges in &mut self.nodes[node][usize::from(!is_within)..] {
                let first = ranges.partition_point(|range| range.end < low);
                let count = ranges[first..].iter().take_while(|range| range.start <= high).count();
                effort.spend(WORK_PER_LIST + (ranges.len() - first) as Work / 8);
                if count == 0 {
                    ranges.insert(first, low..high);
                } else {
                    ranges[first] =
                        ranges[first].start.min(low)..ranges[first + count - 1].end.max(high);
                    ranges.drain(first + 1..first + count);
                }
            }
        });
    }

    /// The lowest offset at which `item` hits nothing that is taken.
    pub(super) fn lowest(&self, item: &Item, effort: &mut Effort) -> u64 {
        let mut lists = Vec::new();
        for piece in item.pieces() {
            Self::visit(self.nodes.len() / 2, piece.span, |node, is_within| {
                let ranges = &self.nodes[node][if is_within { ANYWHERE } else { THROUGHOUT }];
                lists.extend((!ranges.is_empty()).then_some((&ranges[..], piece.low, piece.high)));
            });
        }
        let (mut offset, mut steps, mut is_moving) = (0u64, 0, true);
        while std::mem::take(&mut is_moving) && offset < u64::MAX {
            for (ranges, low, high) in &mut lists {
                steps += 1;
                while let [range, rest @ ..] = ranges
                    && range.start < offset.saturating_add(*high)
                {
                    if range.end > offset.saturating_add(*low) {
                        (offset, is_moving) = (round_up(range.end - *low, item.alignment), true);
                    }
                    (*ranges, steps) = (rest, steps + 1);
                }
            }
        }
        effort.spend(WORK_PER_LIST * lists.len() as Work + WORK_PER_STEP * steps);
        offset
    }
}
