//! One pass up the address space: whenever a span of time is free, the best item that fits takes it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use super::{
    quadrant::QuadrantIndex,
    rower::{Rower, anchor},
};
use crate::planner::{
    effort::{Effort, Work},
    instance::{Instance, Item, Piece, Span, round_up},
};

/// How often a pass may put items off, for each item and in all, before it gives up on them.
const DEFERRALS_PER_ITEM: usize = 6;
const EXTRA_DEFERRALS: usize = 400_000;
/// How long a pass may go on with rows, and with putting items off once the effort is spent.
const ROW_WORK_PER_ITEM: Work = 7_000;
const OVERTIME_PER_ITEM: Work = 1_500;
const EXTRA_OVERTIME: Work = 50_000_000;
const WORK_PER_EVENT: Work = 250;
/// With more pieces across the level than this, an event takes twice the work.
const CACHED_PIECES: usize = 512;

/// The indexes that every pass over one instance shares.
pub(super) struct Indexes {
    /// Each item at `(start, end)` of its anchor, to find those within a span.
    items: QuadrantIndex,
    /// Each wall at `(end, start)`, to find those that meet a span.
    walls: QuadrantIndex,
    /// Whether a free anchor is all that an item needs.
    is_plain: bool,
}

impl Indexes {
    pub(super) fn new(instance: &Instance) -> Self {
        let Instance { items, walls, .. } = instance;
        Self {
            items: QuadrantIndex::new(items.iter().map(anchor).map(|span| [span.start, span.end])),
            walls: QuadrantIndex::new(walls.iter().map(|wall| [wall.span.end, wall.span.start])),
            is_plain: walls.is_empty() && items.iter().all(Item::is_solid),
        }
    }

    /// Places every item, preferring those early in `order`, or the rows that `rower` picks.
    pub(super) fn place(
        &mut self,
        instance: &Instance,
        order: &[u32],
        rower: Option<&mut Rower>,
        effort: &mut Effort,
    ) -> Vec<u64> {
        self.items.fill(order.iter().copied());
        self.walls.fill(0..instance.walls.len() as u32);
        let walls = (0..).zip(&instance.walls).map(|(id, wall)| (wall.low, Event::Wall(id)));
        let mut pass = Pass {
            rower,
            instance,
            order,
            has_time_for_rows: true,
            indexes: self,
            level: 0,
            taken: BTreeMap::new(),
            events: walls.map(Reverse).collect(),
            free: Vec::new(),
            offsets: vec![0; order.len()],
            deferrals_left: DEFERRALS_PER_ITEM * order.len() + EXTRA_DEFERRALS,
            abandoned: Vec::new(),
            work: 0,
        };
        pass.run(effort);
        let Pass { mut offsets, mut abandoned, .. } = pass;
        if !abandoned.is_empty() {
            abandoned.sort_unstable();
            let ids: Vec<u32> = abandoned.iter().map(|&rank| order[rank as usize]).collect();
            place_on_top(instance, &ids, &mut offsets, effort);
        }
        offsets
    }
}

/// Places items above all the rest with their gaps ignored, which never has to put one off.
fn place_on_top(instance: &Instance, ids: &[u32], offsets: &mut [u64], effort: &mut Effort) {
    let items = ids.iter().map(|&id| &instance.items[id as usize]);
    let items = items.map(|item| Item::solid(item.span, item.size, item.alignment));
    let span = Span { start: 0, end: instance.loads.len() as u32 };
    let floor = Piece { span, low: 0, high: instance.peak(offsets) };
    let rest = Instance::new(items.collect(), vec![floor]);
    let order: Vec<u32> = (0..ids.len() as u32).collect();
    for (&id, offset) in ids.iter().zip(Indexes::new(&rest).place(&rest, &order, None, effort)) {
        offsets[id as usize] = offset;
    }
}

/// What happens when the pass reaches an address. At one address, they happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The piece that starts at this section ends.
    Release(u32),
    /// This wall begins.
    Wall(u32),
    /// The item of this rank, which was put off, is a candidate again.
    Retry(u32),
}

struct Pass<'a> {
    instance: &'a Instance,
    order: &'a [u32],
    rower: Option<&'a mut Rower>,
    has_time_for_rows: bool,
    indexes: &'a mut Indexes,
    level: u64,
    /// The pieces that cross the level, by first section: their end, and their top.
    taken: BTreeMap<u32, (u32, u64)>,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    free: Vec<Span>,
    offsets: Vec<u64>,
    deferrals_left: usize,
    abandoned: Vec<u32>,
    work: Work,
}

impl Pass<'_> {
    fn run(&mut self, effort: &mut Effort) {
        let (begun, items) = (effort.spent(), self.order.len() as Work);
        let mut overtime = OVERTIME_PER_ITEM * items + EXTRA_OVERTIME;
        let mut changed = vec![Span { start: 0, end: self.instance.loads.len() as u32 }];
        loop {
            while let Some(&Reverse((level, event))) = self.events.peek()
                && level == self.level
            {
                self.events.pop();
                changed.extend(self.apply(event));
            }
            changed.sort_unstable();
            let mut done = 0;
            for span in changed.drain(..) {
                done = done.max(span.start);
                while done < span.end {
                    done = self.fill_around(done);
                }
            }
            let work = std::mem::take(&mut self.work);
            effort.spend(work);
            if effort.is_spent() {
                overtime = overtime.saturating_sub(work);
            }
            if overtime == 0 {
                self.deferrals_left = 0;
            }
            self.has_time_for_rows =
                !effort.is_spent() && effort.spent() - begun < ROW_WORK_PER_ITEM * items;
            let Some(&Reverse((level, _))) = self.events.peek() else { return };
            self.level = level;
        }
    }

    /// Returns the span in which something new may fit.
    fn apply(&mut self, event: Event) -> Option<Span> {
        self.work += WORK_PER_EVENT << u32::from(self.taken.len() > CACHED_PIECES);
        match event {
            Event::Release(start) => self.taken.remove(&start).map(|(end, _)| Span { start, end }),
            Event::Wall(id) => {
                let wall = self.instance.walls[id as usize];
                self.indexes.walls.set(id, None);
                self.take(wall);
                None
            }
            Event::Retry(rank) => {
                let id = self.order[rank as usize];
                self.set_waiting(id, Some(rank));
                let start = anchor(&self.instance.items[id as usize]).start;
                Some(Span { start, end: start + 1 })
            }
        }
    }

    /// Fills the free span that holds `section`, if any. Returns the next section to look at.
    fn fill_around(&mut self, section: u32) -> u32 {
        let start = self.taken.range(..=section).next_back().map_or(0, |(_, &(end, _))| end);
        if start > section {
            return start;
        }
        let next = self.taken.range(section..).next();
        let end = next.map_or(self.instance.loads.len() as u32, |(&start, _)| start);
        self.free.push(Span { start, end });
        while let Some(free) = self.free.pop() {
            if free.start < free.end
                && let Some(rank) = self.indexes.items.best(free.start, free.end, &mut self.work)
            {
                self.fill(free, rank);
            }
        }
        end
    }

    /// Places a row within `free`, or else the item of rank `best`, and notes what is left to fill.
    fn fill(&mut self, free: Span, best: u32) {
        let row = self.row(free);
        let (mut rest, mut may_fit) = (free, row.is_none());
        for &rank in row.as_deref().unwrap_or(&[best]) {
            if let Some(anchor) = self.offer(rank) {
                self.free.extend(may_fit.then_some(Span { start: anchor.end, ..rest }));
                (rest.end, may_fit) = (anchor.start, row.is_none());
            } else {
                may_fit = true;
            }
        }
        self.free.extend(may_fit.then_some(rest));
    }

    /// The rower's row. It is empty only if a neighbour is worth waiting for.
    fn row(&mut self, free: Span) -> Option<Vec<u32>> {
        let rower = self.rower.as_mut().filter(|_| self.has_time_for_rows)?;
        let sides =
            [self.taken.range(..free.start).next_back(), self.taken.range(free.end..).next()];
        let height = |(_, &(_, top)): (_, &(u32, u64))| (top - self.level) as f32;
        let row =
            rower.row(free, sides.map(|side| side.map_or(f32::MAX, height)), &mut self.work)?;
        (!row.is_empty() || !self.taken.is_empty()).then_some(row)
    }

    /// Makes an item a candidate of this rank, or no candidate.
    fn set_waiting(&mut self, id: u32, rank: Option<u32>) {
        self.indexes.items.set(id, rank);
        self.rower.iter_mut().for_each(|rower| rower.set_waiting(id, rank.is_some()));
    }

    /// Places the item of this rank and returns its anchor, which must be free; or puts it off.
    fn offer(&mut self, rank: u32) -> Option<Span> {
        let id = self.order[rank as usize];
        let item = &self.instance.items[id as usize];
        let offset = round_up(self.level, item.alignment);
        self.set_waiting(id, None);
        // At the end of the address space the plan is refused anyway.
        if !self.indexes.is_plain
            && self.level < u64::MAX
            && let Some(top) = item.pieces().filter_map(|piece| self.blocker(piece, offset)).max()
        {
            match self.deferrals_left.checked_sub(item.shape.len().max(1)) {
                Some(left) => {
                    self.deferrals_left = left;
                    self.events.push(Reverse((top, Event::Retry(rank))));
                }
                None => self.abandoned.push(rank),
            }
            return None;
        }
        self.offsets[id as usize] = offset;
        item.pieces().for_each(|piece| self.take(piece.raised(offset)));
        Some(anchor(item))
    }

    /// The top of something in the way of `piece`.
    fn blocker(&mut self, Piece { span, high, .. }: Piece, offset: u64) -> Option<u64> {
        self.work += WORK_PER_EVENT / 4;
        if let Some((_, &(end, top))) = self.taken.range(..span.end).next_back()
            && end > span.start
        {
            return Some(top);
        }
        let lowest = self.indexes.walls.best(span.start + 1, span.end - 1, &mut self.work)?;
        let wall = self.instance.walls[lowest as usize];
        (wall.low < offset.saturating_add(high)).then_some(wall.high)
    }

    fn take(&mut self, piece: Piece) {
        let Piece { span, high: top, .. } = piece;
        if let Some(rower) = &mut self.rower {
            rower.take(piece, &mut self.work);
        }
        self.taken.insert(span.start, (span.end, top));
        self.events.push(Reverse((top, Event::Release(span.start))));
    }
}
