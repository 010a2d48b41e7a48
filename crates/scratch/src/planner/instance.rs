//! The planner's view of its input: time cut into sections, and pinned buffers as walls.

use std::ops::Range;

use num_integer::Integer;

use crate::Buffer;

/// A half-open range of sections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    pub(super) fn sections(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub(super) fn meets(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub(super) fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// The bytes `low..high` during `span`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) span: Span,
    pub(super) low: u64,
    pub(super) high: u64,
}

impl Piece {
    /// The same bytes of an item that is at `offset`, saturating.
    pub(super) fn raised(self, offset: u64) -> Self {
        Self {
            low: self.low.saturating_add(offset),
            high: self.high.saturating_add(offset),
            ..self
        }
    }
}

/// Something to place. Its size is never 0.
#[derive(Clone, Debug)]
pub(super) struct Item {
    /// From the start of the first piece to the end of the last.
    pub(super) span: Span,
    pub(super) size: u64,
    pub(super) alignment: u64,
    /// The pieces in order of time, or none if the item is one solid rectangle.
    pub(super) shape: Box<[Piece]>,
}

impl Item {
    pub(super) fn solid(span: Span, size: u64, alignment: u64) -> Self {
        Self { span, size, alignment, shape: Box::default() }
    }

    pub(super) fn is_solid(&self) -> bool {
        self.shape.is_empty()
    }

    /// Whether whatever lies wholly above it is also above its offset and its size.
    pub(super) fn is_upright(&self) -> bool {
        self.pieces().all(|piece| piece.low == 0) && self.pieces().any(|p| p.high == self.size)
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = Piece> {
        let whole = self.is_solid().then_some(Piece { span: self.span, low: 0, high: self.size });
        whole.into_iter().chain(self.shape.iter().copied())
    }
}

/// `bytes` rounded up to a multiple of `step`, saturating.
pub(super) fn round_up(bytes: u64, step: u64) -> u64 {
    if step == 1 { bytes } else { bytes.checked_next_multiple_of(step).unwrap_or(u64::MAX) }
}

/// The least step that suits every item's alignment, saturating.
pub(super) fn common_alignment<'a>(items: impl IntoIterator<Item = &'a Item>) -> u64 {
    items.into_iter().fold(1u64, |step, item| match step % item.alignment {
        0 => step,
        _ => (step / step.gcd(&item.alignment)).saturating_mul(item.alignment),
    })
}

/// The union of `ranges`, in order, with none touching the next.
pub(super) fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

/// Numbers the sections: the largest sets of `times` that overlap. Two of the spans meet exactly
/// when their times do.
pub(super) fn sections_of(times: impl Iterator<Item = Range<i64>>) -> Vec<Span> {
    let (mut starts, mut ends): (Vec<_>, Vec<_>) =
        times.zip(0u32..).map(|(time, index)| ((time.start, index), (time.end, index))).unzip();
    starts.sort_unstable_by_key(|&(time, _)| time);
    ends.sort_unstable_by_key(|&(time, _)| time);
    let mut spans = vec![Span::default(); starts.len()];
    let (mut starts, mut section) = (starts.into_iter().peekable(), 0);
    for (end, ending) in ends {
        let before = section;
        while let Some((_, starting)) = starts.next_if(|&(start, _)| start < end) {
            spans[starting as usize].start = before;
            section = before + 1;
        }
        spans[ending as usize].end = section;
    }
    spans
}

/// Items to place round fixed walls, over sections numbered from 0.
#[derive(Debug)]
pub(super) struct Instance {
    pub(super) items: Vec<Item>,
    /// At absolute addresses, lowest first. No two overlap.
    pub(super) walls: Vec<Piece>,
    /// Every piece starts at a multiple of this, so sizes may as well be rounded up to it.
    pub(super) grain: u64,
    /// The bytes live in each section, each piece rounded up to the grain.
    pub(super) loads: Vec<u64>,
}

impl Instance {
    /// Numbers the sections afresh, dropping those that tell nothing about these items.
    pub(super) fn new(mut items: Vec<Item>, mut walls: Vec<Piece>) -> Self {
        let pieces = || items.iter().flat_map(Item::pieces).chain(walls.iter().copied());
        let steps = items.iter().map(|item| item.alignment).chain(pieces().map(|piece| piece.low));
        let grain = steps.fold(0, |grain, step| if grain == 1 { 1 } else { step.gcd(&grain) });
        let spans = sections_of(pieces().map(|p| p.span.start.into()..p.span.end.into()));
        let sections = spans.iter().map(|span| span.end as usize).max().unwrap_or(0);

        let mut changes = vec![0i128; sections + 1];
        for (piece, span) in pieces().zip(&spans) {
            let bytes = i128::from(round_up(piece.high - piece.low, grain));
            changes[span.start as usize] += bytes;
            changes[span.end as usize] -= bytes;
        }
        let loads = changes[..sections].iter().scan(0, |load, change| {
            *load += change;
            Some(u64::try_from(*load).unwrap_or(u64::MAX))
        });

        let mut spans = spans.into_iter();
        for item in &mut items {
            item.shape.iter_mut().zip(&mut spans).for_each(|(piece, span)| piece.span = span);
            let hull = item.shape.iter().map(|piece| piece.span).reduce(Span::hull);
            item.span = hull.or_else(|| spans.next()).unwrap_or_default();
        }
        walls.iter_mut().zip(spans).for_each(|(wall, span)| wall.span = span);
        walls.sort_by_key(|wall| wall.low);
        Self { items, walls, grain, loads: loads.collect() }
    }

    /// The load of the busiest section.
    pub(super) fn busiest(&self) -> u64 {
        self.loads.iter().copied().max().unwrap_or(0)
    }

    /// A peak that no plan is below: the highest wall, or the busiest section less the padding of
    /// its topmost piece.
    pub(super) fn lower_bound(&self) -> u64 {
        let Some((busiest, &load)) = (0u32..).zip(&self.loads).max_by_key(|(_, load)| **load)
        else {
            return 0;
        };
        let pieces = self.items.iter().flat_map(Item::pieces).chain(self.walls.iter().copied());
        let live = pieces.filter(|piece| piece.span.sections().contains(&(busiest as usize)));
        let padding = live.map(|piece| round_up(piece.high, self.grain) - piece.high).max();
        self.peak(&[]).max(load - padding.unwrap_or(0))
    }

    /// The top of the highest item or wall.
    pub(super) fn peak(&self, offsets: &[u64]) -> u64 {
        let tops = self.items.iter().zip(offsets).map(|(item, at)| at.saturating_add(item.size));
        tops.chain(self.walls.iter().map(|wall| wall.high)).max().unwrap_or(0)
    }
}

pub(super) fn pins_or_zero(buffers: &[Buffer]) -> Vec<u64> {
    buffers.iter().map(|buffer| buffer.pinned.unwrap_or(0)).collect()
}
