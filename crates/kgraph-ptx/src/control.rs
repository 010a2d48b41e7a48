//! The walk over the control graph, with a stack of its own so that any depth prints.

use kgraph::{ControlTag, ExprId, Op, Region, Schedule, Type};

use crate::{
    expr::mov,
    printer::{Label, Operand, Printer},
    uses::Reach,
};

#[derive(Clone, Copy)]
enum Step<'s> {
    Nodes(&'s [ControlTag]),
    /// Roles for different waves, as one chain of alternatives: a register budget needs that.
    Roles(&'s [ControlTag], Label),
    Place(Label),
    Jump(Label),
    JumpIf(ExprId, bool, Label),
    LoopHead(Label),
    /// Jumps back while the condition holds.
    LoopTail(ExprId, Label),
    Enter,
    Leave,
}

impl Printer<'_> {
    pub(crate) fn walk(&mut self, schedule: &Schedule) {
        let mut marks = Vec::new();
        let mut steps = vec![Step::Nodes(schedule.region(schedule.root(), Region::Body))];
        while let Some(step) = steps.pop() {
            match step {
                Step::Nodes([]) => {}
                Step::Nodes(nodes @ [node, rest @ ..]) => match self.leading_roles(nodes) {
                    0 => {
                        steps.push(Step::Nodes(rest));
                        steps.extend(self.node(*node, schedule).into_iter().rev());
                    }
                    count => {
                        let (roles, rest) = nodes.split_at(count);
                        steps.extend([Step::Nodes(rest), Step::Roles(roles, self.new_label())]);
                    }
                },
                Step::Roles([], end) => self.place(end),
                Step::Roles([role, rest @ ..], end) => {
                    let next = self.enter_role(*role);
                    let body = Step::Nodes(schedule.region(*role, Region::Body));
                    steps.extend([Step::Roles(rest, end), Step::Place(next), Step::Jump(end)]);
                    steps.extend([Step::Leave, body, Step::Enter]);
                }
                Step::Place(label) => self.place(label),
                Step::Jump(label) => emit!(self, "bra {label}"),
                Step::JumpIf(condition, holds, label) => {
                    let condition = self.in_register(condition);
                    emit!(self, "@{}{condition} bra {label}", if holds { "" } else { "!" });
                }
                Step::LoopHead(label) => {
                    self.forget_volatile();
                    self.place(label);
                    emit!(self, ".pragma \"nounroll\"");
                    self.open_loops += 1;
                }
                Step::LoopTail(condition, head) => {
                    self.open_loops -= 1;
                    steps.push(Step::JumpIf(condition, true, head));
                }
                Step::Enter => marks.push(self.mark()),
                Step::Leave => self.forget_since(marks.pop().unwrap_or_default()),
            }
        }
    }

    /// How many of the first nodes are roles that share no wave.
    fn leading_roles(&self, nodes: &[ControlTag]) -> usize {
        let mut taken = 0u128;
        let is_apart = |&&node: &&ControlTag| match &self.graph.control[node] {
            Op::Role { waves, .. } => {
                let own =
                    waves.clone().take(128).fold(0u128, |mask, wave| mask | 1 << (wave % 128));
                let apart = taken & own == 0;
                taken |= own;
                apart
            }
            _ => false,
        };
        nodes.iter().take_while(is_apart).count()
    }

    /// Returns the label to which the other waves go.
    fn enter_role(&mut self, role: ControlTag) -> Label {
        let (graph, others) = (self.graph, self.new_label());
        if let Op::Role { waves, registers } = &graph.control[role] {
            let wave = Operand::Named("%wave");
            let index = self.compute(Type::I32, "sub.u32", &[wave, (waves.start as i32).into()]);
            let outside =
                self.compute(Type::Bool, "setp.ge.u32", &[index, (waves.len() as i32).into()]);
            emit!(self, "@{outside} bra {others}");
            if let Some(registers) = *registers {
                let change = if self.raises.contains(&role) { "inc" } else { "dec" };
                emit!(self, "setmaxnreg.{change}.sync.aligned.u32 {registers}");
            }
        }
        others
    }

    /// Prints a node without regions, or returns the steps of one with them.
    fn node<'s>(&mut self, node: ControlTag, schedule: &'s Schedule) -> Vec<Step<'s>> {
        use Step::*;
        let [first, body, otherwise, increment] =
            Region::ALL.map(|region| Nodes(schedule.region(node, region)));
        match &self.graph.control[node] {
            &Op::ForLoop { condition } => {
                let (head, end) = (self.new_label(), self.new_label());
                let (skip, again) = (JumpIf(condition, false, end), LoopTail(condition, head));
                vec![first, skip, Enter, LoopHead(head), body, increment, again, Leave, Place(end)]
            }
            &Op::DoWhile { condition } => {
                let head = self.new_label();
                vec![LoopHead(head), body, LoopTail(condition, head)]
            }
            &Op::Conditional { condition } => {
                let skip = self.new_label();
                let mut steps = vec![JumpIf(condition, false, skip), Enter, body, Leave];
                if matches!(otherwise, Nodes([])) {
                    steps.push(Place(skip));
                } else {
                    let end = self.new_label();
                    steps.extend([Jump(end), Place(skip), Enter, otherwise, Leave, Place(end)]);
                }
                steps
            }
            op => {
                self.leaf(op);
                if matches!(body, Nodes([])) { Vec::new() } else { vec![body] }
            }
        }
    }

    fn leaf(&mut self, op: &Op) {
        self.farthest_load = self.farthest_load.max(Reach::of(self.graph, op));
        match *op {
            Op::Scope(ref label) => self.comment(label),
            Op::Assert { condition } => {
                let holds = self.in_register(condition);
                emit!(self, "@!{holds} trap");
            }
            Op::Assign { dest, value } => {
                let (mov, value) = (mov(self.graph.exprs.ty(value)), self.value(value));
                let dest = self.overwrite(dest);
                emit!(self, "{mov} {dest}, {value}");
            }
            Op::Shuffle { dest, value, lane } => {
                let (value, lane) = (self.in_register(value), self.value(lane));
                let dest = self.overwrite(dest);
                emit!(self, "shfl.sync.idx.b32 {dest}, {value}, {lane}, 31, -1");
            }
            Op::Matrix { shape, acc, a, b, accumulate } => {
                self.matrix(shape, acc, [a, b], accumulate)
            }
            Op::LoadMatrix { dest, from, transpose } => self.load_matrix(dest, from, transpose),
            Op::StoreMatrix { to, ref values, transpose } => {
                self.store_matrix(to, values, transpose)
            }
            Op::Load { dest, from, bytes, guard, acquire } => {
                self.load(dest, from, bytes, guard, acquire)
            }
            Op::Store { to, ref values, bytes, guard } => self.store(to, values, bytes, guard),
            Op::AtomicAdd { dest, at, value } => self.atomic_add(dest, at, value),
            Op::AtomicMax { dest, at, value } => self.atomic_max(dest, at, value),
            Op::CopyAsync { to, from, source_bytes } => self.copy_async(to, from, source_bytes),
            Op::StoreAsync { to, ref values, stride, barrier } => {
                self.store_async(to, values, stride, barrier)
            }
            Op::TensorLoad { to, ref from, barrier, multicast } => {
                self.tensor_load(to, from, barrier, multicast)
            }
            Op::TensorStore { ref to, from } => self.tensor_store(to, from),
            Op::PrefetchTile(ref tile) => self.prefetch_tile(tile),
            Op::Prefetch(at) => self.prefetch(at),
            Op::PrefetchMap(map) => self.prefetch_map(map),
            Op::Commit(queue) => self.commit(queue),
            Op::Wait { queue, pending } => self.wait(queue, pending),
            Op::Fence(fence) => self.fence(fence),
            Op::Barrier { id, waves } => self.barrier(id, waves),
            Op::WaveBarrier => emit!(self, "bar.warp.sync -1"),
            Op::ClusterArrive { release } => self.cluster_arrive(release),
            Op::ClusterWait => emit!(self, "barrier.cluster.wait.aligned"),
            Op::PhaseInit { barrier, arrivals } => self.phase_init(barrier, arrivals),
            Op::PhaseArrive { barrier, expect_bytes, scope } => {
                self.phase_arrive(barrier, expect_bytes, scope)
            }
            Op::PhaseWait { barrier, parity, scope } => self.phase_wait(barrier, parity, scope),
            Op::AwaitLaunches => emit!(self, "griddepcontrol.wait"),
            Op::ReleaseLaunches => emit!(self, "griddepcontrol.launch_dependents"),
            Op::Kernel
            | Op::SetCoordinate { .. }
            | Op::Nop
            | Op::ForLoop { .. }
            | Op::DoWhile { .. }
            | Op::Conditional { .. }
            | Op::Role { .. } => {}
        }
    }
}
