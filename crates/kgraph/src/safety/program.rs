//! A slice of a graph as a list of steps with jumps, which a wave walks without recursion.

use std::ops::Range;

use super::{
    demands::{DemandTable, Demands, WHOLE_WAVE},
    slice::{Slice, is_shared},
};
use crate::{ControlTag, ExprId, IdVec, Op, Region};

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
}

pub(super) struct Program<'g> {
    pub(super) lines: Vec<Line<'g>>,
    pub(super) slice: Slice<'g>,
}

enum Task<'g> {
    Nodes(&'g [ControlTag]),
    Step(ControlTag, Step<'g>),
}

impl<'g> Program<'g> {
    /// All of a kernel that bears on its safety.
    pub(super) fn protocol(mut slice: Slice<'g>, table: &DemandTable<'_>) -> Self {
        let graph = slice.graph;
        let has_effect = |op: &Op| {
            let mut shared = false;
            op.for_each_address(|address, _| shared |= is_shared(graph, address));
            shared || synchronises(op)
        };
        let mut needs = IdVec::filled(graph.control.tag_count(), (false, 0));
        for (tag, op) in graph.control.nodes() {
            needs[tag] = (has_effect(op), table.of(op));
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
        for &tag in slice.schedule.nodes().iter().rev() {
            if let Some((parent, _)) = slice.schedule.parent(tag) {
                needs[parent].0 |= needs[tag].0;
            }
        }
        Self::new(slice, |tag| needs[tag])
    }

    /// `needs` says whether a node of the slice has or contains an effect, and what it demands.
    pub(super) fn new(mut slice: Slice<'g>, needs: impl Fn(ControlTag) -> (bool, Demands)) -> Self {
        slice.close();
        let (graph, schedule) = (slice.graph, slice.schedule);
        let mut writer = Writer::default();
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
                    if effect {
                        writer.push(tag, Step::Effect(op));
                    }
                    if slice.definitions[tag] {
                        writer.push(tag, Step::Define(op));
                    }
                }
            }
            tasks[before..].reverse();
        }
        Self { lines: writer.lines, slice }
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
}

impl<'g> Writer<'g> {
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
        self.lines.push(Line { step, jump, node, stretch: self.stretch });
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
