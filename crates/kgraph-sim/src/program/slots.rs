//! Gives each expression a slot, and each instruction the steps that fill those of its operands.

use kgraph::{
    ExprId, Id, KernelGraph, Op, Type,
    expr::{Expr, Hardware, LaunchValues, Scalar, Time},
    op::Fence,
};

use super::{Action, Instruction, Trip, malformed, validate::Uses};
use crate::{
    Fault,
    registers::{Operation, Slot, Step},
};

const MAX_STEPS: usize = 1 << 24;

/// Longer loops are not searched for polling, so that deep nests cost no quadratic time.
const MAX_POLLING_LOOP: usize = 64;

#[derive(Default)]
pub(crate) struct Slots {
    /// For each slot. A register's slot is its index.
    pub types: Vec<Type>,
    /// How many slots each wave has its own copy of.
    pub own: usize,
    /// For each expression that an instruction needs.
    pub of: Vec<Slot>,
    pub constants: Vec<(Slot, Scalar)>,
    pub hardware: Vec<(Slot, Hardware)>,
    /// Run once as a wave starts: what depends only on its indices and has several users.
    pub prologue: Vec<Step>,
    pub steps: Vec<Step>,
    /// For each register that some `MatrixAsync` accumulates in, its position among those.
    pub accumulators: Vec<Option<u32>>,
    /// The positions of the accumulators that instructions read or write.
    pub touched: Vec<u32>,
}

/// Where an expression gets its value.
#[derive(Clone, Copy)]
enum Source {
    /// Before any instruction.
    Ready,
    Register,
    Step(Step),
}

impl Slots {
    pub(super) fn new(
        graph: &KernelGraph,
        values: &LaunchValues,
        code: &mut [Instruction<'_>],
        uses: &[Uses],
    ) -> Result<Self, Fault> {
        let mut slots = Self::default();
        let sources = slots.assign(graph, values, uses)?;
        slots.find_accumulators(graph, code);
        slots.link(graph, &sources, code, uses)?;
        Ok(slots)
    }

    fn assign(
        &mut self,
        graph: &KernelGraph,
        values: &LaunchValues,
        uses: &[Uses],
    ) -> Result<Vec<Source>, Fault> {
        let exprs = &graph.exprs;
        let mut users = vec![0usize; exprs.ids().len()];
        uses.iter().flat_map(|uses| &uses.exprs).for_each(|id| users[id.index()] += 1);
        for id in exprs.ids().rev() {
            if users[id.index()] > 0 && exprs.time(id) > Time::Launch {
                exprs[id].operands().for_each(|operand| users[operand.index()] += 1);
            }
        }
        // All that a prologue's step reads must be in the prologue too.
        let mut early = vec![false; users.len()];
        for id in exprs.ids().rev().filter(|&id| exprs.time(id) == Time::Start) {
            let is_offset = exprs.split_constant(id).1 != 0;
            early[id.index()] |= users[id.index()] > 1 && !is_offset;
            if early[id.index()] {
                exprs[id].operands().for_each(|operand| early[operand.index()] = true);
            }
        }
        let used = || exprs.ids().filter(|id| users[id.index()] > 0);
        let is_own = |id: ExprId| {
            matches!(exprs[id], Expr::Hardware(_))
                || (exprs.time(id) == Time::Start && early[id.index()])
        };
        self.types = graph.vars.values().iter().map(|var| var.ty).collect();
        self.own = self.types.len() + used().filter(|&id| is_own(id)).count();
        self.of = vec![0; users.len()];
        for id in used().filter(|&id| is_own(id)).chain(used().filter(|&id| !is_own(id))) {
            self.of[id.index()] = match exprs[id] {
                Expr::Var(var) => var.index() as Slot,
                _ => {
                    self.types.push(exprs.ty(id));
                    self.types.len() as Slot - 1
                }
            };
        }
        let mut sources = vec![Source::Ready; users.len()];
        for id in used() {
            let slot = self.of[id.index()];
            let mistyped = || malformed(format!("expression {} is mistyped", id.index()));
            let (operation, operands) = match exprs[id] {
                Expr::Var(var) => {
                    graph
                        .vars
                        .get(var)
                        .filter(|var| var.ty == exprs.ty(id))
                        .ok_or_else(mistyped)?;
                    sources[id.index()] = Source::Register;
                    continue;
                }
                Expr::Hardware(which) => {
                    self.hardware.push((slot, which));
                    continue;
                }
                Expr::Unary(op, a) if exprs.time(id) > Time::Launch => {
                    (Operation::Unary(op), [a; 3])
                }
                Expr::Binary(op, a, b) if exprs.time(id) > Time::Launch => {
                    (Operation::Binary(op), [a, b, b])
                }
                Expr::Ternary(op, a, b, c) if exprs.time(id) > Time::Launch => {
                    (Operation::Ternary(op), [a, b, c])
                }
                _ => {
                    let value = values.get(id).ok().filter(|value| value.ty() == exprs.ty(id));
                    self.constants.extend(value.map(|value| (slot, value)));
                    continue;
                }
            };
            // One is in the domain of every operation, so only a wrong type has no result.
            let types = operands.map(|id| exprs.ty(id));
            let result = operation.apply(types.map(|ty| Scalar::from_int(ty, 1)));
            if result.map(Scalar::ty) != Some(exprs.ty(id)) || types[1] != types[2] {
                return Err(mistyped());
            }
            let step =
                Step { dest: slot, operation, operands: operands.map(|id| self.of[id.index()]) };
            if is_own(id) {
                self.prologue.push(step);
            } else {
                sources[id.index()] = Source::Step(step);
            }
        }
        Ok(sources)
    }

    fn find_accumulators(&mut self, graph: &KernelGraph, code: &[Instruction<'_>]) {
        self.accumulators = vec![None; graph.vars.len()];
        for instruction in code {
            if let Op::MatrixAsync { acc, .. } = instruction.op {
                self.accumulators[acc.first.index()..][..acc.len as usize].fill(Some(0));
            }
        }
        self.accumulators.iter_mut().flatten().zip(0..).for_each(|(at, position)| *at = position);
    }

    fn link(
        &mut self,
        graph: &KernelGraph,
        sources: &[Source],
        code: &mut [Instruction<'_>],
        uses: &[Uses],
    ) -> Result<(), Fault> {
        let exprs = &graph.exprs;
        let mut elects = Vec::with_capacity(sources.len());
        for id in exprs.ids() {
            let inherited = exprs[id].operands().any(|operand| elects[operand.index()]);
            elects.push(inherited || exprs[id] == Expr::Hardware(Hardware::Elected));
        }
        let mut seen_at = vec![usize::MAX; sources.len()];
        let mut written_at = vec![None; graph.vars.len()];
        let (mut needed, mut read, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
        for (pc, instruction_uses) in uses.iter().enumerate() {
            let Uses { exprs: roots, reads, writes, whole_wave } = instruction_uses;
            needed.clear();
            let mut visit = |id: ExprId, needed: &mut Vec<ExprId>| {
                if std::mem::replace(&mut seen_at[id.index()], pc) != pc {
                    needed.push(id);
                }
            };
            roots.iter().for_each(|&id| visit(id, &mut needed));
            let mut next = 0;
            while let Some(&id) = needed.get(next) {
                if let Source::Step(_) = sources[id.index()] {
                    exprs[id].operands().for_each(|id| visit(id, &mut needed));
                }
                next += 1;
            }
            needed.sort_unstable();

            let (first_step, first_touched) = (self.steps.len(), self.touched.len());
            read.clear();
            for id in &needed {
                match sources[id.index()] {
                    Source::Ready => {}
                    Source::Register => read.push(self.of[id.index()] as usize),
                    Source::Step(step) => self.steps.push(step),
                }
            }
            if self.steps.len() > MAX_STEPS {
                return Err(malformed("the nodes' expressions have over 2^24 operations in all"));
            }
            let named = reads.iter().chain(writes).flat_map(|vars| vars.iter()).map(Id::index);
            let vars = read.iter().copied().chain(named);
            self.touched.extend(vars.filter_map(|var| self.accumulators[var]));
            let accumulated = match code[pc].op {
                Op::MatrixAsync { acc, .. } => Some(*acc),
                _ => *writes,
            };
            accumulated
                .iter()
                .flat_map(|v| v.iter())
                .for_each(|v| written_at[v.index()] = Some(pc));

            match code[pc].action {
                Action::Test(_) => conditions.push(read.clone()),
                Action::Repeat(top, _) => {
                    let condition = conditions.pop().unwrap_or_default();
                    let futile = condition.iter().all(|&var| written_at[var] < Some(top));
                    let trip =
                        if futile { Trip::Futile } else { trip(&code[top..pc], &uses[top..pc]) };
                    code[pc].action = Action::Repeat(top, trip);
                }
                _ => {}
            }
            code[pc].steps = first_step..self.steps.len();
            code[pc].touched = first_touched..self.touched.len();
            code[pc].whole_wave = *whole_wave || roots.iter().any(|id| elects[id.index()]);
        }
        Ok(())
    }
}

fn trip(body: &[Instruction<'_>], uses: &[Uses]) -> Trip {
    let polls = |op: &Op| matches!(op, Op::Load { acquire: true, .. } | Op::AtomicAdd { .. });
    let is_silent = |instruction: &Instruction<'_>| {
        !matches!(instruction.action, Action::Run)
            || matches!(
                instruction.op,
                Op::Assign { .. }
                    | Op::Assert { .. }
                    | Op::Exchange { .. }
                    | Op::Load { .. }
                    | Op::AtomicAdd { .. }
                    | Op::WaveBarrier
                    | Op::Fence(Fence::AsyncProxy)
            )
    };
    if body.len() > MAX_POLLING_LOOP
        || !body.iter().all(is_silent)
        || !body.iter().any(|instruction| polls(instruction.op))
    {
        return Trip::Anything;
    }
    let written = uses.iter().filter_map(|uses| uses.writes).flat_map(|vars| vars.iter());
    Trip::Polling(written.map(|var| var.index() as Slot).collect())
}
