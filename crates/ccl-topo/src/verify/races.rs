//! Finds two accesses to a chunk, one a write, that nothing orders.
//!
//! Vector clocks over all blocks would grow with the square of the world. So the conflicts are
//! listed first, and clocks are kept for a few blocks at a time: on all ranks at once while only
//! waits are followed, which settles nearly everything, and then for what is left, messages too.

use super::{
    Fault,
    trace::{Event, Trace},
};
use crate::{
    Rank,
    program::{Memory, Op, Place, Placement, Program},
};

/// How many blocks one sweep follows.
const WIDTH: usize = 16;

/// Numbers the chunks of all ranks' buffers.
pub(super) struct Cells {
    ranks: Vec<(usize, Memory)>,
    pub(super) len: usize,
}

impl Cells {
    pub(super) fn new(program: &Program, placement: Placement) -> Self {
        let mut cells = Self { ranks: Vec::new(), len: 0 };
        for rank in Rank::all(program.header().shape.ranks()) {
            let memory = program.memory(rank, placement);
            let first = cells.len;
            cells.len += memory.chunks();
            cells.ranks.push((first, memory));
        }
        cells
    }

    pub(super) fn at(&self, rank: Rank, place: Place) -> Option<usize> {
        let (first, memory) = &self.ranks[rank.index()];
        Some(first + memory.locate(place)?)
    }
}

/// Two events of different blocks, in the trace's order, and the place as the later names it.
struct Conflict {
    earlier: u32,
    later: u32,
    place: Place,
}

pub(super) fn check(trace: &Trace, cells: &Cells) -> Result<(), Fault> {
    let event = |id: u32| &trace.events[id as usize];
    if let Some(event) = trace.events.iter().find(|event| overlaps_itself(trace, event, cells)) {
        let site = trace.site(event);
        return Err(Fault::Race { first: site, second: site, place: trace.step(event).dst });
    }
    let mut open = conflicts(trace, cells);
    let mut sweep = Sweep { trace, saved: Vec::new() };
    sweep.drop_ordered(&mut open, |event| trace.block(event).id as usize, |_| None);
    sweep.drop_ordered(&mut open, |event| event.block as usize, |event| event.sender);
    open.first().map_or(Ok(()), |&Conflict { earlier, later, place }| {
        Err(Fault::Race {
            first: trace.site(event(earlier)),
            second: trace.site(event(later)),
            place,
        })
    })
}

/// Whether a step writes one of its chunks where it reads another. Its threads would race.
fn overlaps_itself(trace: &Trace, event: &Event, cells: &Cells) -> bool {
    let (step, rank) = (trace.step(event), trace.block(event).rank);
    event.part == 1
        && step.op.reads()
        && step.op.writes()
        && cells
            .at(rank, step.src)
            .zip(cells.at(rank, step.dst))
            .is_some_and(|(src, dst)| (1..step.count as usize).contains(&src.abs_diff(dst)))
}

/// Each access against the last write, and each write against the reads since.
fn conflicts(trace: &Trace, cells: &Cells) -> Vec<Conflict> {
    let mut last_write = vec![None; cells.len];
    // The reads of a cell are a list through `reads`, newest first.
    let mut last_read: Vec<Option<u32>> = vec![None; cells.len];
    let mut reads: Vec<(u32, Option<u32>)> = Vec::new();
    let mut found = Vec::new();
    for (later, event) in (0..).zip(&trace.events) {
        let (step, rank) = (trace.step(event), trace.block(event).rank);
        let mut conflict = |earlier: Option<u32>, place| {
            if let Some(earlier) =
                earlier.filter(|&e| trace.events[e as usize].block != event.block)
            {
                found.push(Conflict { earlier, later, place });
            }
        };
        let (src, dst) = (step.src.after(event.part), step.dst.after(event.part));
        let read = cells.at(rank, src).filter(|_| step.moves() > 0 && step.op.reads());
        let written = cells.at(rank, dst).filter(|_| step.moves() > 0 && step.op.writes());
        // In place, a copy onto itself changes nothing.
        let written = written.filter(|_| step.op != Op::Copy || written != read);
        if let Some(cell) = read.filter(|_| read != written) {
            conflict(last_write[cell], src);
            let previous = last_read[cell].replace(reads.len() as u32);
            reads.push((later, previous));
        }
        if let Some(cell) = written {
            conflict(last_write[cell].replace(later), dst);
            let mut next = last_read[cell].take();
            while let Some((reader, previous)) = next.map(|at| reads[at as usize]) {
                conflict(Some(reader), dst);
                next = previous;
            }
        }
    }
    found
}

/// For each followed block, how many events of the trace lie at or before its latest known one.
type Clock = [u32; WIDTH];

struct Sweep<'t, 'p> {
    trace: &'t Trace<'p>,
    /// The clock after each event that another block sees.
    saved: Vec<Clock>,
}

impl Sweep<'_, '_> {
    /// Drops the conflicts that block order, waits and the `message` edges put in order.
    fn drop_ordered(
        &mut self,
        open: &mut Vec<Conflict>,
        column: impl Fn(&Event) -> usize,
        message: impl Fn(&Event) -> Option<u32>,
    ) {
        let events = &self.trace.events;
        let column_of = |conflict: &Conflict| column(&events[conflict.earlier as usize]);
        // Most conflicts are settled by the later step's own wait.
        open.retain(|conflict| {
            let publisher = events[conflict.later as usize].publisher;
            !publisher.is_some_and(|publisher| {
                publisher >= conflict.earlier
                    && events[publisher as usize].block == events[conflict.earlier as usize].block
            })
        });
        if open.is_empty() {
            return;
        }
        let mut slots = vec![None; events.len()];
        let mut seen = 0;
        for source in events.iter().flat_map(|event| [event.publisher, message(event)]).flatten() {
            seen += u32::from(*slots[source as usize].get_or_insert(seen) == seen);
        }
        self.saved.resize(seen as usize, [0; WIDTH]);

        open.sort_by_cached_key(|conflict| column_of(conflict) / WIDTH);
        let mut unordered = Vec::new();
        let mut pending = std::mem::take(open).into_iter().peekable();
        while let Some(batch) = pending.peek().map(|conflict| column_of(conflict) / WIDTH) {
            let mut clocks = vec![[0; WIDTH]; self.trace.wiring.0.len()];
            for (id, event) in (0..).zip(events) {
                let clock = &mut clocks[event.block as usize];
                for source in [event.publisher, message(event)].into_iter().flatten() {
                    let theirs =
                        slots[source as usize].map_or([0; WIDTH], |s| self.saved[s as usize]);
                    clock.iter_mut().zip(theirs).for_each(|(own, theirs)| *own = theirs.max(*own));
                }
                if column(event) / WIDTH == batch {
                    clock[column(event) % WIDTH] = id + 1;
                }
                if let Some(slot) = slots[id as usize] {
                    self.saved[slot as usize] = *clock;
                }
                let is_due = |c: &Conflict| c.later == id && column_of(c) / WIDTH == batch;
                while let Some(conflict) = pending.next_if(is_due) {
                    if clock[column_of(&conflict) % WIDTH] <= conflict.earlier {
                        unordered.push(conflict);
                    }
                }
            }
        }
        unordered.sort_by_key(|conflict| conflict.later);
        *open = unordered;
    }
}
