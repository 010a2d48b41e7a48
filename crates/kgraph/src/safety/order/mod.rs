//! Finds what happens before what on every path through a trace, and checks each event against it.
//!
//! Each state has what is known there however it was reached, so following the edges until that
//! stops shrinking covers any number of trips.

mod accesses;
mod conflicts;
mod events;
mod knowledge;
mod layout;

use std::{collections::BTreeMap, ops::Range};

use petgraph::{Direction, graph::NodeIndex, visit::EdgeRef};

use self::{
    conflicts::Overlaps,
    knowledge::{Column, Knowledge},
    layout::{Layout, Record},
};
use super::{
    Rule,
    findings::{Findings, Site},
    names::Names,
    program::Program,
    trace::{AccessId, Event, LineId, Trace},
};
use crate::{Violation, signature::BufferId};

/// A kernel with so many faults is not checked further.
const MOST_VIOLATIONS: usize = 1000;

/// Why a check ends early.
enum Stop {
    /// There is a fault, and no more are wanted.
    Found,
    OutOfSteps,
}

type Flow = Result<(), Stop>;

struct Checker<'c> {
    program: &'c Program<'c>,
    trace: &'c Trace,
    layout: &'c Layout,
    overlaps: &'c Overlaps,
    finds_all: bool,
    findings: Findings,
    work: u64,
    limit: u64,
    /// The line of the event that is being checked, and that which last renewed each column.
    line: LineId,
    last_lines: Vec<LineId>,
    /// Reads of which no byte had been written.
    blank_reads: Vec<AccessId>,
}

/// The faults of a trace, or just the first; and the steps taken, unless they would pass `limit`.
pub(super) fn check(
    program: &Program<'_>,
    trace: &mut Trace,
    finds_all: bool,
    limit: u64,
) -> (Vec<Violation>, Option<u64>) {
    let layout = &Layout::new(program.graph, trace);
    let mut work = (trace.events.len()
        + layout.records.len()
        + layout.words * (layout.rows + layout.lanes.len()) / 8) as u64;
    let Some(overlaps) = &Overlaps::new(trace, layout, &mut work, limit) else {
        return (Vec::new(), None);
    };
    let (findings, last_lines, blank_reads) =
        (Findings::default(), vec![0; 64 * layout.words], Vec::new());
    let mut checker = Checker {
        program,
        trace,
        layout,
        overlaps,
        finds_all,
        findings,
        work,
        limit,
        line: 0,
        last_lines,
        blank_reads,
    };
    let outcome = checker.solve().and_then(|()| checker.check_placement());
    (
        checker.findings.violations,
        (!matches!(outcome, Err(Stop::OutOfSteps))).then_some(checker.work),
    )
}

impl Checker<'_> {
    fn solve(&mut self) -> Flow {
        let graph = &self.trace.graph;
        // Only states with several ways in need to keep what they know.
        let mut joined = vec![None::<Knowledge>; graph.node_count()];
        let (mut pending, mut position) =
            (BTreeMap::from([(Trace::start(), self.initial())]), Trace::start());
        // Nothing follows these, so they wait until what is known is settled.
        let mut last_edges = BTreeMap::new();
        // Round and round, in the order in which the walk came to the states.
        while let Some((&node, _)) = pending.range(position..).next().or(pending.first_key_value())
        {
            let Some(known) = pending.remove(&node) else { break };
            position = NodeIndex::new(node.index() + 1);
            for edge in graph.edges(node) {
                let (mut known, to) = (known.clone(), edge.target());
                if to == Trace::end() {
                    last_edges.insert(edge.id(), known);
                    continue;
                }
                self.follow(edge.weight().clone(), &mut known)?;
                if graph.edges_directed(to, Direction::Incoming).nth(1).is_some() {
                    known = match &mut joined[to.index()] {
                        Some(before) => {
                            let (compared, has_lost) = before.intersect(&known);
                            self.work += compared as u64 / 16;
                            if !has_lost {
                                continue;
                            }
                            before.clone()
                        }
                        first => first.insert(known).clone(),
                    };
                }
                pending.insert(to, known);
            }
        }
        last_edges
            .into_iter()
            .try_for_each(|(edge, mut known)| self.follow(graph[edge].clone(), &mut known))
    }

    fn initial(&self) -> Knowledge {
        let (layout, waves) = (self.layout, self.program.graph.waves() as usize);
        let mut known = Knowledge::new(layout.words, layout.rows);
        known.renew(layout.columns[&Record::LaunchesEnded], []);
        for (rank, waves) in (0..).zip(layout.waves.chunks(waves)) {
            known.renew(
                layout.columns[&Record::Started(rank)],
                waves.iter().map(|wave| wave.rows.start),
            );
            waves
                .iter()
                .for_each(|wave| known.forget(layout::MATRIX_FENCED, wave.rows.start, u64::MAX));
        }
        known
    }

    fn follow(&mut self, events: Range<usize>, known: &mut Knowledge) -> Flow {
        let (mut next, mut open) = (events.start, Vec::new());
        // What the wave knew before the events that were closed last.
        let mut before = Vec::new();
        while next < events.end {
            let event;
            (event, self.line) = self.trace.events[next];
            next += 1;
            self.work += 1 + (self.layout.words / 16 + self.layout.rows / 256) as u64;
            if self.work > self.limit {
                return Err(Stop::OutOfSteps);
            }
            match event {
                Event::Open(wave) | Event::Otherwise(wave) => {
                    let rows = self.layout.waves[wave as usize].rows.clone();
                    self.work += (rows.len() * self.layout.words / 8) as u64;
                    open.push((next, known.save(rows.clone()), rows.clone()));
                    if matches!(event, Event::Otherwise(_)) {
                        known.restore(rows, &before);
                    }
                }
                Event::Close(repeats) => {
                    let Some((start, mut saved, rows)) = open.pop() else { continue };
                    before.clone_from(&saved);
                    if known.intersect_saved(rows.clone(), &mut saved) && repeats {
                        open.push((start, saved, rows));
                        next = start;
                    }
                }
                _ => self.apply(event, known)?,
            }
        }
        Ok(())
    }

    fn renew(&mut self, known: &mut Knowledge, column: Column, row: knowledge::Row) {
        known.renew(column, [row]);
        self.last_lines[column.0] = self.line;
    }

    /// The node of the present event.
    fn site(&self) -> Site {
        self.site_of(self.line)
    }

    fn site_of(&self, line: LineId) -> Site {
        let root = Site { node: self.program.slice.schedule.root(), stretch: 0 };
        self.program.lines.get(line as usize).map_or(root, |line| line.site)
    }

    /// The node that last renewed a column.
    fn last_site(&self, column: Column) -> Site {
        match self.layout.records[column.0] {
            Some(Record::Access(access)) => *self.trace.accesses.derived(access),
            _ => self.site_of(self.last_lines[column.0]),
        }
    }

    #[cold]
    fn report(
        &mut self,
        rule: Rule,
        buffer: Option<BufferId>,
        sites: &[Site],
        cause: impl FnOnce(Names<'_>) -> String,
    ) -> Flow {
        self.work += 16;
        self.findings.report(rule, buffer, sites, || cause(Names(self.program.graph)));
        let goes_on = self.finds_all && self.findings.violations.len() < MOST_VIOLATIONS;
        if goes_on { Ok(()) } else { Err(Stop::Found) }
    }

    /// Reports barriers that are out of step, after which all is mere consequence.
    fn fault(
        &mut self,
        rule: Rule,
        sites: &[Site],
        cause: impl FnOnce(Names<'_>) -> String,
    ) -> Flow {
        self.report(rule, None, sites, cause).and(Err(Stop::Found))
    }
}
