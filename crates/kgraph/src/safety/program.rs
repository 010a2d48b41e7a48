//! All of a kernel that bears on its safety, as a list of steps with jumps.

use std::{mem::discriminant, ops::Range};

use super::{
    demands::{DemandTable, Demands, LAUNCHES_ENDED, WHOLE_WAVE},
    findings::Site,
    slice::{Slice, is_shared},
};
use crate::{
    ControlTag, ExprId, IdVec, KernelGraph, Op, Region, id::define_id, op::Address,
    signature::BufferId,
};

/// The most accesses in a group, and the most groups that a further access is tried with.
const MOST_MEMBERS: usize = 256;
const MOST_OPEN_GROUPS: usize = 16;

define_id! {
    /// Names some accesses of one kind to one buffer, with nothing that orders memory between them.
    #[expect(unreachable_pub)]
    Group
}

#[derive(Clone, Copy)]
pub(super) enum Step<'g> {
    /// Jumps to its `End`.
    Role(&'g Range<u32>),
    /// Jumps to its `Else`.
    If(ExprId),
    /// Jumps to its `End`.
    Else,
    /// The start of a loop. Jumps to its `End`.
    Enter,
    /// Jumps to its `End`.
    Test(ExprId),
    /// Jumps to its `Enter`.
    Repeat,
    End,
    Assert(ExprId),
    /// Sets the registers, or the shared words, that steer later steps.
    Define(&'g Op),
    Demand(Demands),
    Accesses(Group),
    /// Synchronisation.
    Effect(&'g Op),
}

#[derive(Clone, Copy)]
pub(super) struct Line<'g> {
    pub(super) step: Step<'g>,
    pub(super) jump: usize,
    pub(super) site: Site,
    /// What the lines before it hold.
    before: Contents,
}

/// How many of some lines are of each kind.
#[derive(Clone, Copy, Default)]
pub(super) struct Contents {
    /// Those that other waves count or wait for.
    pub(super) meetings: u32,
    /// Those that write shared memory, or start or order asynchronous work.
    pub(super) changes: u32,
    pub(super) loops: u32,
}

pub(super) struct Program<'g> {
    pub(super) graph: &'g KernelGraph,
    pub(super) lines: Vec<Line<'g>>,
    pub(super) groups: IdVec<Group, Vec<ControlTag>>,
    pub(super) slice: Slice<'g>,
    pub(super) demands: DemandTable<'g>,
    pub(super) has_cluster_barrier: bool,
    /// Whether workgroups arrive at each other's phase barriers or share loads, which keeps them in step.
    pub(super) shares_phases: bool,
    contents: Contents,
}

enum Task<'g> {
    Nodes(&'g [ControlTag]),
    Step(ControlTag, Step<'g>),
}

impl<'g> Program<'g> {
    /// `slice` is empty.
    pub(super) fn new(mut slice: Slice<'g>) -> Self {
        let (graph, schedule, demands) =
            (slice.graph, slice.schedule, DemandTable::new(slice.graph));
        let mut needs = IdVec::filled(graph.control.tag_count(), 0);
        // What follows an `AwaitLaunches` in its region needs no proof of that.
        let mut awaited_until = 0;
        for (position, &tag) in schedule.nodes().iter().enumerate() {
            let op = &graph.control[tag];
            if let (Op::AwaitLaunches, Some((owner, region))) = (op, schedule.parent(tag)) {
                let last = schedule.region(owner, region).last();
                awaited_until = awaited_until.max(last.map_or(0, |&last| schedule.span(last).end));
            }
            let met = if position < awaited_until { LAUNCHES_ENDED } else { 0 };
            needs[tag] = demands.of(op) & !met;
            let has_effect = synchronises(op) || shared_address(graph, op).is_some();
            if has_effect || needs[tag] != 0 || matches!(op, Op::Assert { .. }) {
                slice.keep(tag);
            }
            if has_effect {
                for_each_operand(graph, op, |id| slice.need(id));
            }
        }
        slice.close();
        let (lines, groups, contents) = Default::default();
        let has = |wanted: fn(&Op) -> bool| graph.control.nodes().any(|(_, op)| wanted(op));
        let has_cluster_barrier = has(|op| matches!(op, Op::ClusterArrive { .. }));
        let shares_phases = has(|op| {
            matches!(
                op,
                Op::PhaseArrive { barrier: Address { rank: Some(_), .. }, .. }
                    | Op::TensorLoad { multicast: Some(_), .. }
            )
        });
        let program = Self {
            graph,
            lines,
            groups,
            slice,
            demands,
            has_cluster_barrier,
            shares_phases,
            contents,
        };
        let mut writer =
            Writer { program, open: Vec::new(), open_groups: Vec::new(), stretch: 0, demanded: 0 };
        writer.write(&needs);
        writer.program
    }

    pub(super) fn contents(&self, lines: Range<usize>) -> Contents {
        let [first, last] = [lines.start, lines.end]
            .map(|line| self.lines.get(line).map_or(self.contents, |line| line.before));
        Contents {
            meetings: last.meetings - first.meetings,
            changes: last.changes - first.changes,
            loops: last.loops - first.loops,
        }
    }

    /// The lines of the loop that ends at `end`, from its `Enter`.
    pub(super) fn loop_ending(&self, end: usize) -> Option<Range<usize>> {
        let last = &self.lines[end - 1];
        matches!(last.step, Step::Repeat).then_some(last.jump..end)
    }

    /// The lines from which a wave of each workgroup uses no phase barrier in a buffer's bytes, unless
    /// it loops back: none of its own workgroup, and none of another.
    pub(super) fn ends_of_phases(&self, wave: u32, buffer: BufferId) -> [usize; 2] {
        let (mut at, mut ends) = (0, [0; 2]);
        while let Some(line) = self.lines.get(at) {
            at = match line.step {
                Step::Role(waves) if !waves.contains(&wave) => line.jump,
                _ => at + 1,
            };
            if let Step::Effect(op) = line.step
                && let Some(barrier) = phase_barrier(op)
                && (barrier.buffer == buffer
                    || self.graph.signature.overlap(barrier.buffer, buffer))
            {
                let is_multicast = matches!(op, Op::TensorLoad { multicast: Some(_), .. });
                ends = [at, if barrier.rank.is_some() || is_multicast { at } else { ends[1] }];
            }
        }
        ends
    }

    /// Visits the expressions that a line evaluates.
    pub(super) fn for_each_read(&self, line: &Line<'_>, mut visit: impl FnMut(ExprId)) {
        match line.step {
            Step::If(id) | Step::Test(id) | Step::Assert(id) => visit(id),
            Step::Define(op) => op.for_each_expr(visit),
            Step::Effect(op) => for_each_operand(self.graph, op, visit),
            Step::Accesses(group) => {
                for &tag in &self.groups[group] {
                    for_each_operand(self.graph, &self.graph.control[tag], &mut visit);
                }
            }
            _ => {}
        }
    }
}

/// Visits what decides where, and whether, a node synchronises or reaches shared memory.
fn for_each_operand(graph: &KernelGraph, op: &Op, mut visit: impl FnMut(ExprId)) {
    op.for_each_address(|address, _| {
        if is_shared(graph, address) {
            address.rank.into_iter().chain([address.offset]).for_each(&mut visit);
        }
    });
    if let Op::Load { guard: operand, .. }
    | Op::Store { guard: operand, .. }
    | Op::Barrier { id: operand, .. }
    | Op::TensorLoad { multicast: Some(operand), .. }
    | Op::PhaseArrive { expect_bytes: Some(operand), .. }
    | Op::PhaseWait { parity: operand, .. } = *op
    {
        visit(operand);
    }
}

/// The first shared address of a node.
pub(super) fn shared_address(graph: &KernelGraph, op: &Op) -> Option<Address> {
    let mut first = None;
    op.for_each_address(|address, _| {
        first = first.or(is_shared(graph, address).then_some(*address))
    });
    first
}

/// The shared memory that a tensor load fills, and whom it tells.
struct Fill {
    /// The buffer, the rank, the varying part of the offset, the barrier and the multicast mask.
    place: (BufferId, Option<ExprId>, Option<ExprId>, Address, Option<ExprId>),
    bytes: Range<i64>,
}

impl Fill {
    fn of(graph: &KernelGraph, line: &Line<'_>) -> Option<Self> {
        let Step::Effect(&Op::TensorLoad { to, ref from, barrier, multicast }) = line.step else {
            return None;
        };
        let (base, start) = graph.exprs.split_constant(to.offset);
        let size = graph.signature.tensor_maps[from.map].tile_bytes();
        Some(Self {
            place: (to.buffer, to.rank, base, barrier, multicast),
            bytes: start..start.checked_add(size.into())?,
        })
    }
}

/// Whether both are tensor loads alone, and `pieces` cuts each of `wholes` up, in order.
fn are_pieces_of(graph: &KernelGraph, pieces: &[Line<'_>], wholes: &[Line<'_>]) -> bool {
    let mut pieces = pieces.iter().map(|line| Fill::of(graph, line));
    let mut is_cut_up = |Fill { place, mut bytes }| {
        while !bytes.is_empty() {
            match pieces.next().flatten() {
                Some(piece) if piece.place == place && piece.bytes.start == bytes.start => {
                    bytes.start = piece.bytes.end
                }
                _ => return false,
            }
        }
        bytes.start == bytes.end
    };
    wholes.iter().all(|line| Fill::of(graph, line).is_some_and(&mut is_cut_up))
        && pieces.next().is_none()
}

fn phase_barrier(op: &Op) -> Option<&Address> {
    match op {
        Op::PhaseInit { barrier, .. }
        | Op::PhaseArrive { barrier, .. }
        | Op::PhaseWait { barrier, .. }
        | Op::StoreAsync { barrier, .. }
        | Op::TensorLoad { barrier, .. } => Some(barrier),
        _ => None,
    }
}

fn meets_waves(op: &Op) -> bool {
    phase_barrier(op).is_some()
        || matches!(op, Op::Barrier { .. } | Op::ClusterArrive { .. } | Op::ClusterWait)
}

fn synchronises(op: &Op) -> bool {
    meets_waves(op)
        || matches!(
            op,
            Op::Commit(_) | Op::Wait { .. } | Op::Fence(_) | Op::WaveBarrier | Op::AwaitLaunches
        )
}

struct Writer<'g> {
    program: Program<'g>,
    /// The lines whose jumps are still to be settled, innermost last.
    open: Vec<usize>,
    /// The groups that a further access may join.
    open_groups: Vec<Group>,
    stretch: u32,
    /// What was demanded since it last could change.
    demanded: Demands,
}

impl<'g> Writer<'g> {
    fn write(&mut self, needs: &IdVec<ControlTag, Demands>) {
        let (graph, schedule) = (self.program.graph, self.program.slice.schedule);
        let mut tasks = vec![Task::Nodes(&schedule.nodes()[..1])];
        while let Some(task) = tasks.pop() {
            let tag = match task {
                Task::Step(tag, step) => {
                    match step {
                        Step::Test(_) => self.demand(tag, needs[tag]),
                        Step::End if self.join_equal_arms() => continue,
                        _ => {}
                    }
                    self.push(tag, step);
                    continue;
                }
                Task::Nodes(nodes) => {
                    let is_kept = |&tag: &ControlTag| self.program.slice.nodes[tag];
                    let Some(at) = nodes.iter().position(is_kept) else { continue };
                    tasks.push(Task::Nodes(&nodes[at + 1..]));
                    nodes[at]
                }
            };
            let op = &graph.control[tag];
            if !matches!(op, Op::ForLoop { .. } | Op::DoWhile { .. }) {
                self.demand(tag, needs[tag]);
            }
            let region = |region| Task::Nodes(schedule.region(tag, region));
            let step = |step| Task::Step(tag, step);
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
                    step(Step::Test(condition)),
                    body,
                    region(Region::ForLoopIncrement),
                    step(Step::Repeat),
                    end,
                ]),
                Op::DoWhile { condition } => tasks.extend([
                    step(Step::Enter),
                    body,
                    step(Step::Test(condition)),
                    step(Step::Repeat),
                    end,
                ]),
                Op::Assert { condition } => self.push(tag, Step::Assert(condition)),
                _ if !op.regions().is_empty() => tasks.push(body),
                _ if synchronises(op) => self.push(tag, Step::Effect(op)),
                _ => {
                    if let Some(address) = shared_address(graph, op) {
                        self.access(tag, op, address);
                    }
                    if self.program.slice.definitions[tag] {
                        self.push(tag, Step::Define(op));
                    }
                }
            }
            tasks[before..].reverse();
        }
    }

    /// Adds an access to a group like it, which is much quicker to check than its members.
    fn access(&mut self, tag: ControlTag, op: &Op, at: Address) {
        let Program { graph, groups, .. } = &mut self.program;
        let mut like = None;
        self.open_groups.retain(|&group| {
            let first = &graph.control[groups[group][0]];
            let other = shared_address(graph, first).unwrap_or(at);
            if discriminant(first) != discriminant(op) {
                return !graph.signature.overlap(other.buffer, at.buffer);
            }
            if (other.buffer, other.rank) == (at.buffer, at.rank)
                && groups[group].len() < MOST_MEMBERS
            {
                like = Some(group);
            }
            true
        });
        match like {
            Some(group) => groups[group].push(tag),
            None => {
                let group = groups.push(vec![tag]);
                self.open_groups.truncate(MOST_OPEN_GROUPS);
                self.open_groups.push(group);
                self.push(tag, Step::Accesses(group));
            }
        }
        if op.is_async_product() {
            self.demanded &= WHOLE_WAVE;
        }
    }

    /// Drops a branch that is about to end, if its arms only load tiles, and fill the same bytes.
    ///
    /// The arm with the larger loads stays: what holds for a load holds for its pieces.
    fn join_equal_arms(&mut self) -> bool {
        let (graph, lines) = (self.program.graph, &self.program.lines);
        let Some(&middle) = self.open.last().filter(|&&at| matches!(lines[at].step, Step::Else))
        else {
            return false;
        };
        let Some(start) = lines[..middle].iter().rposition(|line| Fill::of(graph, line).is_none())
        else {
            return false;
        };
        if !matches!(lines[start].step, Step::If(_)) || lines[start].jump != middle {
            return false;
        }
        let mut arms = [&lines[start + 1..middle], &lines[middle + 1..]];
        arms.sort_by_key(|arm| arm.len());
        let [wholes, pieces] = arms;
        if !are_pieces_of(graph, pieces, wholes) {
            return false;
        }
        let kept = wholes.to_vec();
        self.program.contents = lines[start].before;
        self.program.lines.truncate(start);
        self.open.pop();
        kept.into_iter().for_each(|line| self.push(line.site.node, line.step));
        true
    }

    fn demand(&mut self, node: ControlTag, demands: Demands) {
        if demands & !self.demanded != 0 {
            self.push(node, Step::Demand(demands & !self.demanded));
            self.demanded |= demands;
        }
    }

    fn push(&mut self, node: ControlTag, step: Step<'g>) {
        let Program { graph, lines, groups, contents, .. } = &mut self.program;
        let here = lines.len();
        let mut jump = here;
        if let Step::Repeat = step {
            jump = self.open.remove(self.open.len() - 2);
            lines[jump].jump = here + 1;
        }
        if let Step::Else | Step::End = step
            && let Some(opener) = self.open.pop()
        {
            lines[opener].jump = here;
        }
        if let Step::Role(_) | Step::If(_) | Step::Else | Step::Enter | Step::Test(_) = step {
            self.open.push(here);
        }
        lines.push(Line {
            step,
            jump,
            site: Site { node, stretch: self.stretch },
            before: *contents,
        });

        let op = &graph.control[node];
        match step {
            Step::Accesses(_) => {
                contents.meetings += u32::from(op.is_async_product());
                contents.changes +=
                    u32::from(!matches!(op, Op::Load { .. } | Op::LoadMatrix { .. }));
            }
            Step::Demand(_) => self
                .open_groups
                .retain(|&group| !Op::is_async_product(&graph.control[groups[group][0]])),
            Step::Assert(_) | Step::Define(_) => self.open_groups.clear(),
            Step::Effect(_) => {
                contents.meetings += u32::from(meets_waves(op));
                contents.changes +=
                    u32::from(matches!(op, Op::Commit(_) | Op::Wait { .. } | Op::Fence(_)));
                self.open_groups.clear();
                if !matches!(op, Op::PhaseInit { .. } | Op::TensorLoad { .. }) {
                    self.stretch += 1;
                    self.demanded &= WHOLE_WAVE;
                }
            }
            _ => {
                contents.loops += u32::from(matches!(step, Step::Enter));
                self.open_groups.clear();
                (self.stretch, self.demanded) = (self.stretch + 1, 0);
            }
        }
    }
}
