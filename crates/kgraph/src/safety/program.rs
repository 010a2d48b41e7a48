//! A slice of a graph as a list of steps with jumps, which a wave walks without recursion.

use std::{mem::discriminant, ops::Range};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    demands::{DemandTable, Demands, LAUNCHES_ENDED, WHOLE_WAVE},
    slice::{Slice, is_shared},
};
use crate::{ControlTag, ExprId, Exprs, IdVec, Op, Region};

#[derive(Clone, Copy)]
pub(super) enum Step<'g> {
    /// Jumps to its `End`.
    Role(&'g Range<u32>),
    /// Jumps to its `Else`.
    If(ExprId),
    /// Jumps to its `End`.
    Else,
    /// The start of a loop.
    Enter,
    /// Jumps to its `End`.
    Test(ExprId),
    /// The same, in a loop without effects. If data decides it, one trip stands for any number.
    Poll(ExprId),
    /// Jumps to its `Enter`.
    Repeat,
    End,
    Assert(ExprId),
    /// Sets the registers, or the shared words, that steer later steps.
    Define(&'g Op),
    Demand(Demands),
    /// Something for the walker's owner to look at.
    Effect(&'g Op),
}

#[derive(Clone, Copy)]
pub(super) struct Line<'g> {
    pub(super) step: Step<'g>,
    pub(super) jump: usize,
    pub(super) node: ControlTag,
    /// Counts the runs of lines without control flow or synchronisation.
    pub(super) stretch: u32,
    /// For an access: which of the program's `offsets` it is repeated at.
    pub(super) repeats: u32,
}

pub(super) struct Program<'g> {
    pub(super) lines: Vec<Line<'g>>,
    pub(super) slice: Slice<'g>,
    /// Distinct lists of offsets from an access's own address. The first is 0 alone.
    pub(super) offsets: Vec<Vec<i64>>,
}

enum Task<'g> {
    Nodes(&'g [ControlTag]),
    Step(ControlTag, Step<'g>),
}

impl<'g> Program<'g> {
    /// All of a kernel that bears on its safety. Neighbouring accesses that differ by a literal offset
    /// become one line, which is much quicker to check, unless the first of them is in `apart`.
    pub(super) fn protocol(
        mut slice: Slice<'g>,
        table: &DemandTable<'_>,
        apart: FxHashSet<ControlTag>,
    ) -> Self {
        let (graph, schedule) = (slice.graph, slice.schedule);
        let has_effect = |op: &Op| {
            let mut shared = false;
            op.for_each_address(|address, _| shared |= is_shared(graph, address));
            shared || synchronises(op)
        };
        let mut needs = IdVec::filled(graph.control.tag_count(), (false, 0));
        // What follows an `AwaitLaunches` in its region needs no exploring for that.
        let mut awaited_until = 0;
        for (position, &tag) in schedule.nodes().iter().enumerate() {
            let op = &graph.control[tag];
            if let (Op::AwaitLaunches, Some((owner, region))) = (op, schedule.parent(tag)) {
                let last = schedule.region(owner, region).last();
                awaited_until = awaited_until.max(last.map_or(0, |&last| schedule.span(last).end));
            }
            let met = if position < awaited_until { LAUNCHES_ENDED } else { 0 };
            needs[tag] = (has_effect(op), table.of(op) & !met);
            if needs[tag] != (false, 0) || matches!(op, Op::Assert { .. }) {
                slice.keep(tag);
            }
            if !needs[tag].0 {
                continue;
            }
            op.for_each_address(|address, _| {
                if is_shared(graph, address) {
                    slice.need_address(address);
                }
            });
            if let Op::Load { guard: operand, .. }
            | Op::Store { guard: operand, .. }
            | Op::Barrier { id: operand, .. }
            | Op::TensorLoad { multicast: Some(operand), .. }
            | Op::PhaseArrive { expect_bytes: Some(operand), .. }
            | Op::PhaseWait { parity: operand, .. } = *op
            {
                slice.need(operand);
            }
        }
        for &tag in schedule.nodes().iter().rev() {
            if let Some((parent, _)) = schedule.parent(tag) {
                needs[parent].0 |= needs[tag].0;
            }
        }
        Self::new(slice, apart, |tag| needs[tag])
    }

    /// `needs` says whether a node of the slice has or contains an effect, and what it demands.
    pub(super) fn new(
        mut slice: Slice<'g>,
        apart: FxHashSet<ControlTag>,
        needs: impl Fn(ControlTag) -> (bool, Demands),
    ) -> Self {
        slice.close();
        let (graph, schedule) = (slice.graph, slice.schedule);
        let mut writer = Writer { apart, ..Writer::default() };
        let mut tasks = vec![Task::Nodes(&schedule.nodes()[..1])];
        while let Some(task) = tasks.pop() {
            let tag = match task {
                Task::Step(tag, step) => {
                    if let Step::Test(_) | Step::Poll(_) = step {
                        writer.demand(tag, needs(tag).1);
                    }
                    writer.push(tag, step);
                    continue;
                }
                Task::Nodes(nodes) => {
                    let Some(at) = nodes.iter().position(|&tag| slice.nodes[tag]) else { continue };
                    tasks.push(Task::Nodes(&nodes[at + 1..]));
                    nodes[at]
                }
            };
            let op = &graph.control[tag];
            let (effect, demands) = needs(tag);
            if !matches!(op, Op::ForLoop { .. } | Op::DoWhile { .. }) {
                writer.demand(tag, demands);
            }
            let region = |region| Task::Nodes(schedule.region(tag, region));
            let step = |step| Task::Step(tag, step);
            let test = |id| step(if effect { Step::Test(id) } else { Step::Poll(id) });
            let (body, end, before) = (region(Region::Body), step(Step::End), tasks.len());
            match *op {
                Op::Role { ref waves, .. } => tasks.extend([step(Step::Role(waves)), body, end]),
                Op::Conditional { condition } => tasks.extend([
                    step(Step::If(condition)),
                    body,
                    step(Step::Else),
                    region(Region::Else),
                    end,
                ]),
                Op::ForLoop { condition } => tasks.extend([
                    region(Region::Initialize),
                    step(Step::Enter),
                    test(condition),
                    body,
                    region(Region::ForLoopIncrement),
                    step(Step::Repeat),
                    end,
                ]),
                Op::DoWhile { condition } => tasks.extend([
                    step(Step::Enter),
                    body,
                    test(condition),
                    step(Step::Repeat),
                    end,
                ]),
                Op::Assert { condition } => writer.push(tag, Step::Assert(condition)),
                _ if !op.regions().is_empty() => tasks.push(body),
                _ => {
                    if effect && !writer.merge(&graph.exprs, tag, op) {
                        writer.push(tag, Step::Effect(op));
                    }
                    if slice.definitions[tag] {
                        writer.push(tag, Step::Define(op));
                    }
                }
            }
            tasks[before..].reverse();
        }
        let (mut offsets, mut known) = (vec![vec![0]], FxHashMap::default());
        for (line, list) in writer.merged {
            writer.lines[line].repeats = *known.entry(list).or_insert_with_key(|list| {
                offsets.push(list.clone());
                offsets.len() as u32 - 1
            });
        }
        Self { lines: writer.lines, slice, offsets }
    }
}

fn synchronises(op: &Op) -> bool {
    matches!(
        op,
        Op::Commit(_)
            | Op::Wait { .. }
            | Op::Fence(_)
            | Op::Barrier { .. }
            | Op::WaveBarrier
            | Op::ClusterArrive { .. }
            | Op::ClusterWait
            | Op::PhaseArrive { .. }
            | Op::PhaseWait { .. }
            | Op::AwaitLaunches
    )
}

#[derive(Default)]
struct Writer<'g> {
    lines: Vec<Line<'g>>,
    /// The lines whose jumps are still to be settled, innermost last.
    open: Vec<usize>,
    stretch: u32,
    /// What was demanded since it last could change.
    demanded: Demands,
    /// The lines that stand for several accesses, with their offsets.
    merged: Vec<(usize, Vec<i64>)>,
    apart: FxHashSet<ControlTag>,
}

impl<'g> Writer<'g> {
    /// Adds an access to the last line, if that differs only by a literal offset.
    fn merge(&mut self, exprs: &Exprs, tag: ControlTag, op: &Op) -> bool {
        const MOST: usize = 256;
        let parts = |op: &Op| {
            let (Op::Load { from: at, bytes, guard, .. } | Op::Store { to: at, bytes, guard, .. }) =
                *op
            else {
                return None;
            };
            let (moving, literal) = exprs.split_constant(at.offset);
            Some(((discriminant(op), at.buffer, at.rank, moving, bytes, guard), literal))
        };
        let Some(&Line { step: Step::Effect(first), node, .. }) = self.lines.last() else {
            return false;
        };
        let Some((first, this)) = parts(first).zip(parts(op)).filter(|(a, b)| a.0 == b.0) else {
            return false;
        };
        if self.apart.contains(&node) {
            self.apart.insert(tag);
            return false;
        }
        let (line, offset) = (self.lines.len() - 1, this.1 - first.1);
        match self.merged.last_mut().filter(|(last, _)| *last == line) {
            Some((_, offsets)) if offsets.len() == MOST => return false,
            Some((_, offsets)) => offsets.push(offset),
            None => self.merged.push((line, vec![0, offset])),
        }
        true
    }

    fn demand(&mut self, node: ControlTag, demands: Demands) {
        if demands & !self.demanded != 0 {
            self.push(node, Step::Demand(demands & !self.demanded));
            self.demanded |= demands;
        }
    }

    fn push(&mut self, node: ControlTag, step: Step<'g>) {
        let here = self.lines.len();
        let jump = match step {
            Step::Repeat => self.open.remove(self.open.len() - 2),
            _ => here,
        };
        if let Step::Else | Step::End = step
            && let Some(opener) = self.open.pop()
        {
            self.lines[opener].jump = here;
        }
        if let Step::Role(_)
        | Step::If(_)
        | Step::Else
        | Step::Enter
        | Step::Test(_)
        | Step::Poll(_) = step
        {
            self.open.push(here);
        }
        self.lines.push(Line { step, jump, node, stretch: self.stretch, repeats: 0 });
        match step {
            Step::Effect(op) if synchronises(op) => {
                self.stretch += 1;
                self.demanded &= WHOLE_WAVE;
            }
            Step::Effect(Op::MatrixAsync { .. }) => self.demanded &= WHOLE_WAVE,
            Step::Effect(_) | Step::Assert(_) | Step::Define(_) | Step::Demand(_) => {}
            _ => (self.stretch, self.demanded) = (self.stretch + 1, 0),
        }
    }
}
