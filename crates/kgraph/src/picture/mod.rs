//! Pictures of a kernel graph, as SVG and as DOT, with the faulty nodes marked.
//!
//! ```
//! use kgraph::{Builder, Target, picture::Picture};
//!
//! let graph = Builder::new("empty", Target::SM_80, 32).finish();
//! let status = graph.check();
//! let picture = Picture::folded(&graph, &status.violations);
//! assert!(picture.svg().starts_with("<svg") && picture.dot().starts_with("digraph"));
//! ```

mod dot;
mod svg;

use std::collections::BTreeSet;

use crate::{
    ControlEdge, ControlTag, IdVec, KernelGraph, Op, Region, Schedule, Violation, text::Printer,
};

/// A graph of up to so many nodes is never folded.
const SMALL_GRAPH: usize = 100;
/// Nor is a run of fewer than so many.
const SHORTEST_FOLD: usize = 4;
/// The most characters in a row.
const MAX_LABEL: usize = 140;

/// A graph laid out as rows in program order.
#[derive(Clone, Debug)]
pub struct Picture<'a> {
    graph: &'a KernelGraph,
    violations: &'a [Violation],
    rows: Vec<Row>,
    /// Between different rows, or from a single node to itself.
    edges: Vec<(usize, ControlEdge, usize)>,
}

/// A node, or a run of them.
#[derive(Clone, Debug)]
struct Row {
    label: String,
    depth: usize,
    /// The region that it is in, if the graph is walkable.
    region: Option<Region>,
    kind: Kind,
    /// The violations that name it, counted from 1.
    faults: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Structure,
    Compute,
    Memory,
    Asynchronous,
    Synchronisation,
}

impl Kind {
    fn of(op: &Op) -> Self {
        let mut accesses = false;
        op.for_each_address(|_, _| accesses = true);
        match op {
            _ if !op.regions().is_empty() => Self::Structure,
            _ if op.queue().is_some() || op.tile().is_some() => Self::Asynchronous,
            _ if op.synchronises() => Self::Synchronisation,
            _ if accesses => Self::Memory,
            _ => Self::Compute,
        }
    }
}

impl Row {
    fn colour(&self) -> &'static str {
        match self.kind {
            _ if !self.faults.is_empty() => "#ffb3b3",
            Kind::Structure => "#e6e8ee",
            Kind::Compute => "#ffffff",
            Kind::Memory => "#dcecff",
            Kind::Asynchronous => "#d9f4df",
            Kind::Synchronisation => "#fff0bd",
        }
    }

    /// The label, and the numbers of its violations.
    fn text(&self) -> String {
        let marks = self.faults.iter().take(5).map(|number| format!(" [{number}]"));
        marks.fold(self.label.clone(), |text, mark| text + &mark)
    }
}

const FAULT_COLOUR: &str = "#c00000";

impl<'a> Picture<'a> {
    /// A row for each node.
    pub fn new(graph: &'a KernelGraph, violations: &'a [Violation]) -> Self {
        Self::lay_out(graph, violations, false)
    }

    /// In a large graph, one row stands for each run of nodes that neither synchronise, loop nor
    /// are at fault.
    pub fn folded(graph: &'a KernelGraph, violations: &'a [Violation]) -> Self {
        Self::lay_out(graph, violations, graph.control.nodes().nth(SMALL_GRAPH).is_some())
    }

    fn lay_out(graph: &'a KernelGraph, violations: &'a [Violation], fold: bool) -> Self {
        let control = &graph.control;
        let mut faults = IdVec::<ControlTag, _>::filled(control.tag_count(), BTreeSet::new());
        for (violation, number) in violations.iter().zip(1..) {
            let nodes = violation.nodes.iter().filter(|&&tag| control.contains(tag));
            nodes.for_each(|&tag| _ = faults[tag].insert(number));
        }
        let (outline, schedule) = (control.outline(), control.schedule().ok());
        let folder = schedule.as_ref().filter(|_| fold).map(|s| Folder::new(graph, s, &faults));
        let mut printer = Printer::brief(graph);
        let (mut rows, mut row_of, mut rest) =
            (Vec::new(), IdVec::filled(faults.len(), 0), &outline[..]);
        while let Some(&(tag, depth)) = rest.first() {
            let len = folder.as_ref().map_or(0, |folder| folder.run(tag));
            let (run, after) = rest.split_at(if len < SHORTEST_FOLD { 1 } else { len });
            let ops = || run.iter().map(|&(tag, _)| &control[tag]);
            let label = match run {
                [_, .., (last, _)] => {
                    format!("{tag}…{last} {}", census(ops().map(|op| printer.op(op))))
                }
                _ => format!("{tag} {}", printer.op(&control[tag])),
            };
            run.iter().for_each(|&(tag, _)| row_of[tag] = rows.len());
            rows.push(Row {
                label: one_line(&label, MAX_LABEL),
                depth,
                region: schedule.as_ref().and_then(|schedule| Some(schedule.parent(tag)?.1)),
                kind: ops().map(Kind::of).fold(Kind::Structure, Kind::max),
                faults: std::mem::take(&mut faults[tag]),
            });
            rest = after;
        }
        let edges =
            control.edges().filter(|&(from, _, to)| from == to || row_of[from] != row_of[to]);
        let edges = edges.map(|(from, edge, to)| (row_of[from], edge, row_of[to])).collect();
        Self { graph, violations, rows, edges }
    }

    /// The kernel's name and launch, and then each violation with its number.
    fn heading(&self) -> impl Iterator<Item = String> {
        const SHOWN: usize = 20;
        let (signature, target) = (&self.graph.signature, self.graph.target.name);
        let (name, threads, bytes) = (&signature.name, signature.threads, signature.shared_bytes());
        let title = format!("{name}: {target}, {threads} threads, {bytes} shared bytes");
        let shown =
            self.violations.iter().zip(1..=SHOWN).map(|(found, at)| format!("[{at}] {found}"));
        let more =
            self.violations.len().checked_sub(SHOWN + 1).map(|n| format!("and {} more", n + 1));
        [title].into_iter().chain(shown).chain(more).map(|line| one_line(&line, 2 * MAX_LABEL))
    }
}

/// Finds the runs of nodes that one row can stand for.
struct Folder<'a> {
    graph: &'a KernelGraph,
    schedule: &'a Schedule,
    /// Whether a node, or one inside it, needs a row of its own.
    notable: IdVec<ControlTag, bool>,
}

impl<'a> Folder<'a> {
    fn new(
        graph: &'a KernelGraph,
        schedule: &'a Schedule,
        faults: &IdVec<ControlTag, BTreeSet<usize>>,
    ) -> Self {
        let control = &graph.control;
        let mut notable = IdVec::filled(control.tag_count(), false);
        for &tag in schedule.nodes().iter().rev() {
            let op = &control[tag];
            let plain = op.regions().is_empty()
                || matches!(op, Op::Conditional { .. } | Op::SetCoordinate { .. });
            let forks =
                control.incoming(tag).nth(1).is_some() || successors(graph, tag).nth(1).is_some();
            notable[tag] |= !plain || forks || op.synchronises() || !faults[tag].is_empty();
            if let Some((owner, _)) = schedule.parent(tag) {
                notable[owner] |= notable[tag];
            }
        }
        Self { graph, schedule, notable }
    }

    /// How many nodes, in program order from `first`, can share a row.
    fn run(&self, first: ControlTag) -> usize {
        let start = self.schedule.span(first).start;
        let (mut next, mut end) = (Some(first), start);
        while let Some(tag) =
            next.filter(|&tag| !self.notable[tag] && self.schedule.span(tag).start == end)
        {
            (next, end) = (successors(self.graph, tag).next(), self.schedule.span(tag).end);
        }
        end - start
    }
}

fn successors(graph: &KernelGraph, tag: ControlTag) -> impl Iterator<Item = ControlTag> {
    graph.control.outgoing(tag).filter(|(edge, _)| *edge == ControlEdge::Sequence).map(|(_, to)| to)
}

/// How many there are of each kind, in the order in which they first appear.
fn census(labels: impl Iterator<Item = String>) -> String {
    let mut counts: Vec<(_, usize)> = Vec::new();
    for mut name in labels {
        name.truncate(name.find(' ').unwrap_or(name.len()));
        match counts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, count)) => *count += 1,
            None => counts.push((name, 1)),
        }
    }
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} × {name}"))).join(", ")
}

/// At most `max` characters of `text`, without those that XML forbids.
fn one_line(text: &str, max: usize) -> String {
    let mut line =
        text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    if let Some((end, _)) = line.char_indices().nth(max) {
        line.replace_range(end.., "…");
    }
    line
}
