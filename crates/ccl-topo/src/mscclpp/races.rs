//! Finds two accesses to a cell, one a write, that the run's graph does not order.

use super::{
    Plan,
    actions::{Mover, Span},
    order::{Edges, Pair, unordered, unordered_accesses},
    trace::{Trace, Use},
    unroll::undecided,
};
use crate::{
    Rank,
    program::{Buffer, Place},
    verify::Fault,
};

/// An event, and which cell of its operands.
type Access = (u32, u32);

/// A rank's input is there when its kernel starts, and its output is read when that ends.
pub(super) fn check(trace: &Trace, plan: &Plan) -> Result<(), Fault> {
    let (unrolled, ranks) = (trace.plan, Rank::all(plan.ranks()));
    let cells_of = |rank, buffer| {
        let chunks = plan.buffer_lengths(&plan.file.gpus[Rank::index(rank)])[buffer as usize];
        let start = unrolled.buffer_start(rank, buffer);
        start..start + chunks as usize * unrolled.chunk_cells() as usize
    };
    let mut last_write: Vec<Option<Access>> = vec![None; unrolled.cells()];
    ranks
        .clone()
        .for_each(|rank| last_write[cells_of(rank, Buffer::Input)].fill(Some((rank.0, 0))));
    // The reads of a cell are a list through `reads`, newest first.
    let mut last_read: Vec<Option<u32>> = vec![None; unrolled.cells()];
    let mut reads: Vec<(Access, Option<u32>)> = Vec::new();
    // Pairs that any edge orders, and those in which a store must become visible.
    let mut pairs = [Vec::<Pair<(Rank, Place)>>::new(), Vec::new()];
    let mut own_stores = Vec::<Pair<()>>::new();

    for (later, event) in (0..).zip(&trace.events) {
        let Some((step, block)) = trace.work(event) else { continue };
        let is_own_thread = |earlier: u32| {
            let work = trace.work(&trace.events[earlier as usize]);
            earlier == later
                || work.is_some_and(|(other, by)| {
                    by == block && [other.mover, step.mover] == [Mover::Threads; 2]
                })
        };
        let mut conflict = |(earlier, their_cell): Access,
                            span: &Span,
                            cell: u32,
                            is_store: bool| {
            let list = &mut pairs[usize::from(is_store && earlier >= plan.ranks())];
            if list.last().is_some_and(|last| (last.earlier, last.later) == (earlier, later)) {
                return;
            }
            if their_cell != cell || !is_own_thread(earlier) {
                list.push(Pair { earlier, later, about: (span.rank, unrolled.place(span, cell)) });
            } else if is_store
                && own_stores
                    .last()
                    .is_none_or(|last| (last.earlier, last.later) != (earlier, later))
            {
                own_stores.push(Pair { earlier, later, about: () });
            }
        };
        for span in &step.sources {
            for (at, cell) in
                (unrolled.first_cell(span) + event.cells.start as usize..).zip(event.cells.clone())
            {
                last_write[at].into_iter().for_each(|write| conflict(write, span, cell, true));
                let previous = last_read[at].replace(reads.len() as u32);
                reads.push(((later, cell), previous));
            }
        }
        // A copy onto itself changes nothing, as when a multicast includes its source.
        let is_source = |span: &&Span| matches!(&step.sources[..], [only] if unrolled.first_cell(only) == unrolled.first_cell(span));
        for span in step.targets.iter().filter(|span| !is_source(span)) {
            for (at, cell) in
                (unrolled.first_cell(span) + event.cells.start as usize..).zip(event.cells.clone())
            {
                last_write[at]
                    .replace((later, cell))
                    .into_iter()
                    .for_each(|write| conflict(write, span, cell, true));
                let mut next = last_read[at].take();
                while let Some((read, previous)) = next.map(|at| reads[at as usize]) {
                    conflict(read, span, cell, false);
                    next = previous;
                }
            }
        }
    }
    for rank in ranks {
        let mut writes: Vec<_> = (0..)
            .zip(&last_write[cells_of(rank, Buffer::Output)])
            .filter_map(|(cell, write)| Some((cell, (*write)?.0)))
            .collect();
        writes.dedup_by_key(|(_, earlier)| *earlier);
        pairs[0].extend(writes.into_iter().map(|(cell, earlier)| {
            let place =
                Place { buffer: Buffer::Output, offset: (cell / unrolled.chunk_cells()) as i32 };
            Pair { earlier, later: trace.end_of(rank), about: (rank, place) }
        }));
    }

    let found = unordered_accesses(trace, pairs, &own_stores)?;
    let Some(Pair { earlier, later, about: (rank, place) }) =
        found.into_iter().min_by_key(|pair| pair.later)
    else {
        return check_ports(trace);
    };
    Err(match (trace.site(earlier), trace.site(later)) {
        (Some(first), Some(second)) => Fault::Race { first, second, place },
        (Some(site), None) => Fault::OutsideKernel { site, rank, place, edge: "end" },
        (None, site) => {
            let site = site.ok_or_else(|| undecided("a kernel ends before it starts"))?;
            Fault::OutsideKernel { site, rank, place, edge: "start" }
        }
    })
}

/// A port works in the order in which it is asked, so a signal must be asked for after its data.
fn check_ports(trace: &Trace) -> Result<(), Fault> {
    let pairs = trace.assumed.iter().map(|&(earlier, later)| Pair { earlier, later, about: () });
    let found = unordered(trace, pairs.collect(), Edges::All)?;
    let sites = found.first().and_then(|pair| trace.site(pair.earlier).zip(trace.site(pair.later)));
    sites.map_or(Ok(()), |(first, second)| Err(Fault::SharedPort { first, second }))
}

/// The semaphores of which two such uses may come in either order, each with one of the two.
pub(super) fn contested<'t>(
    trace: &'t Trace,
    uses: impl Fn(usize) -> &'t [Use],
) -> Result<Vec<(usize, u32)>, Fault> {
    let pairs = (0..trace.semaphores.len()).flat_map(|about| {
        let neighbours = uses(about).windows(2).filter(|pair| pair[0].by != pair[1].by);
        neighbours.map(move |pair| Pair { earlier: pair[0].issued, later: pair[1].issued, about })
    });
    let found = unordered(trace, pairs.collect(), Edges::All)?;
    let mut found: Vec<_> = found.into_iter().map(|pair| (pair.about, pair.later)).collect();
    found.sort_unstable();
    found.dedup_by_key(|(semaphore, _)| *semaphore);
    Ok(found)
}

/// An access to a rank's memory that may fall before or after that rank's kernel, and the rank.
pub(super) fn outside_kernel(trace: &Trace, plan: &Plan) -> Result<Option<(u32, Rank)>, Fault> {
    let mut pairs = Vec::new();
    for (id, event) in (0..).zip(&trace.events) {
        let Some((step, _)) = trace.work(event) else { continue };
        for span in step.spans() {
            let (is_scratch, about) = (span.buffer == Buffer::Scratch, (id, span.rank));
            if !(is_scratch && plan.file.use_double_scratch_buffer) {
                pairs.push(Pair { earlier: span.rank.0, later: id, about });
            }
            if !is_scratch {
                pairs.push(Pair { earlier: id, later: trace.end_of(span.rank), about });
            }
        }
    }
    let is_own_work = |&(id, rank): &(u32, Rank)| {
        let work = trace.work(&trace.events[id as usize]);
        work.is_some_and(|(step, block)| {
            !matches!(step.mover, Mover::Port(_)) && trace.plan.blocks[block as usize].rank == rank
        })
    };
    pairs.retain(|pair| !is_own_work(&pair.about));
    Ok(unordered(trace, pairs, Edges::All)?.first().map(|pair| pair.about))
}
