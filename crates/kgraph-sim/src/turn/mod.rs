//! One wave runs some instructions, with its lanes in step.

mod access;
mod atomic;
mod barrier;
mod matrix;
mod memory;
mod operands;
mod phase;
mod queue;
mod tensor;

use std::array::from_fn;

use kgraph::{
    ExprId, Id, Op,
    op::{Fence, Queue},
};

pub(crate) use matrix::Block;

use crate::{
    Fault, FaultKind,
    cluster::{Cluster, Poll, Status, Wave},
    lanes::{self, Mask},
    machine::Machine,
    order::{Class, Knowledge, Stamp, Strand},
    program::{Action, Program, Trip},
    registers::{self, Slot},
};

type Outcome<T = ()> = Result<T, Fault>;

pub(crate) struct Turn<'t, 'a, const LANES: usize> {
    program: &'a Program<'a>,
    machine: &'t mut Machine<'a, LANES>,
    cluster: &'t mut Cluster,
    /// The machine's number for the cluster's first wave.
    first: usize,
    /// The wave's index in its cluster.
    me: usize,
    rank: usize,
    pc: usize,
    active: Mask,
    /// Where the wave goes on.
    next: usize,
}

impl<'t, 'a, const LANES: usize> Turn<'t, 'a, LANES> {
    const ALL: Mask = lanes::below(LANES);

    pub(crate) fn new(
        machine: &'t mut Machine<'a, LANES>,
        cluster: &'t mut Cluster,
        wave: usize,
    ) -> Self {
        let program = machine.program;
        let me = wave % program.grid.cluster_waves();
        machine.registers.select(wave);
        cluster.waves[me].status = Status::Ready;
        let Wave { pc, active, .. } = cluster.waves[me];
        let rank = me / program.grid.waves;
        Self { program, machine, cluster, first: wave - me, me, rank, pc, active, next: pc }
    }

    /// Runs until the wave must wait, or for `length` instructions.
    pub(crate) fn run(mut self, length: u32) -> Outcome {
        for _ in 0..length {
            self.step()?;
            self.pc = self.next;
            if self.wave().status != Status::Ready {
                break;
            }
        }
        (self.wave().pc, self.wave().active) = (self.pc, self.active);
        if self.wave().status == Status::Ready {
            self.machine.ready.push(self.first + self.me);
        }
        Ok(())
    }

    fn step(&mut self) -> Outcome {
        let (instruction, slots) = (&self.program.code[self.pc], &self.program.slots);
        self.next = self.pc + 1;
        self.cluster.work += 1 + instruction.steps.len() as u64;
        if instruction.whole_wave && self.active != Self::ALL {
            let cause = format!("it needs the whole wave, but lanes {:#010x} run it", self.active);
            return Err(self.fault(FaultKind::Divergence, cause));
        }
        if !instruction.touched.is_empty() {
            self.touch_accumulators(&slots.touched[instruction.touched.clone()])?;
        }
        if !instruction.steps.is_empty() {
            let steps = &slots.steps[instruction.steps.clone()];
            registers::evaluate(&mut self.machine.registers, steps);
        }
        let active = self.active;
        match (&instruction.action, instruction.op) {
            (Action::Run, op) => self.operate(op)?,
            (&Action::Role(end), Op::Role { waves, .. }) => {
                if !waves.contains(&((self.me % self.program.grid.waves) as u32)) {
                    self.next = end;
                }
            }
            (&Action::If(otherwise), &Op::Conditional { condition }) => {
                let taken = self.holds(condition)?;
                self.wave().saved.push((active, active & !taken));
                self.narrow(taken, otherwise);
            }
            (&Action::Else(end), _) => {
                let others = self.wave().saved.last().map_or(0, |saved| saved.1);
                self.narrow(others, end);
            }
            (Action::Loop, _) => {
                self.wave().saved.push((active, 0));
                self.wave().last_poll = None;
            }
            (&Action::Test(end), &(Op::ForLoop { condition } | Op::DoWhile { condition })) => {
                self.narrow(self.holds(condition)?, end);
            }
            (Action::Repeat(top, trip), _) => self.repeat(*top, trip)?,
            (Action::Join, _) => {
                self.active = self.wave().saved.pop().map_or(Self::ALL, |saved| saved.0)
            }
            (Action::End, _) => self.end()?,
            (Action::Role(_) | Action::If(_) | Action::Test(_), _) => {}
        }
        Ok(())
    }

    fn operate(&mut self, op: &Op) -> Outcome {
        let active = self.active;
        match *op {
            Op::Assert { condition } => {
                let failing = active & !self.holds(condition)?;
                if failing != 0 {
                    let cause = format!("the condition is false in lane {}", lanes::first(failing));
                    return Err(self.fault(FaultKind::Assertion, cause));
                }
            }
            Op::Assign { dest, value } => {
                let source = self.operand(value, active)?;
                self.machine.registers.assign(dest.index() as Slot, active, source);
            }
            Op::Shuffle { dest, value, lane } => self.shuffle(dest.index() as Slot, value, lane)?,
            Op::Matrix { shape, acc, ref a, ref b, accumulate } => {
                self.matrix(shape, acc, [a, b], accumulate)?;
            }
            Op::Load { dest, ref from, bytes, guard, acquire } => {
                self.load(dest, from, bytes as usize, guard, acquire)?;
            }
            Op::Store { ref to, ref values, bytes, guard } => {
                self.store(to, values, bytes as usize, guard)?;
            }
            Op::AtomicAdd { dest, ref at, value } => self.atomic(dest, at, value, atomic::add)?,
            Op::AtomicMax { dest, ref at, value } => self.atomic(dest, at, value, atomic::max)?,
            Op::LoadMatrix { dest, ref from, transpose } => {
                self.load_matrix(dest, from, transpose)?
            }
            Op::StoreMatrix { ref to, ref values, transpose } => {
                self.store_matrix(to, values, transpose)?;
            }
            Op::CopyAsync { ref to, ref from, source_bytes } => {
                self.copy(to, from, source_bytes)?
            }
            Op::StoreAsync { ref to, ref values, stride, ref barrier } => {
                self.store_async(to, values, stride as usize, barrier)?
            }
            Op::TensorLoad { ref to, ref from, ref barrier, multicast } => {
                for lane in lanes::each(active) {
                    self.tensor_load(lane, to, from, barrier, multicast)?;
                }
            }
            Op::TensorStore { ref to, ref from } => {
                lanes::each(active).try_for_each(|lane| self.tensor_store(lane, to, from))?;
            }
            Op::PrefetchTile(ref tile) => {
                lanes::each(active).try_for_each(|lane| self.origin(lane, tile).map(drop))?;
            }
            Op::Commit(queue) => self.commit(queue),
            Op::Wait { queue, pending } => self.wait(queue, pending),
            Op::Fence(Fence::AsyncProxy) => self.knowledge().fence_proxy(active),
            Op::Fence(Fence::Matrix) => {
                self.wave().matrix_fences = self.wave().matrix_fences.saturating_add(1);
            }
            Op::Fence(Fence::PhaseInit) => {
                let time = self.knowledge().tick();
                self.knowledge().finish(Strand::FencedInit, active, time);
            }
            Op::Barrier { id, waves } => self.barrier(id, waves)?,
            Op::WaveBarrier => self.knowledge().synchronise(),
            Op::ClusterArrive { release } => self.cluster_arrive(release)?,
            Op::ClusterWait => self.cluster_wait()?,
            Op::PhaseInit { ref barrier, arrivals } => self.phase_init(barrier, arrivals)?,
            Op::PhaseArrive { ref barrier, expect_bytes, scope } => {
                self.phase_arrive(barrier, expect_bytes, scope)?;
            }
            Op::PhaseWait { ref barrier, parity, scope } => {
                self.phase_wait(barrier, parity, scope)?
            }
            Op::AwaitLaunches => {
                let launches = self.program.grid.actors.launches();
                self.knowledge().learner(active).local.raise(launches, lanes::ALL, 1);
            }
            Op::Prefetch(_) | Op::PrefetchMap(_) | Op::ReleaseLaunches => {}
            // These have actions of their own, or none.
            Op::Kernel | Op::Scope(_) | Op::SetCoordinate { .. } | Op::Nop | Op::Role { .. } => {}
            Op::ForLoop { .. } | Op::DoWhile { .. } | Op::Conditional { .. } => {}
        }
        Ok(())
    }

    fn narrow(&mut self, lanes: Mask, if_none: usize) {
        self.active = lanes;
        if lanes == 0 {
            self.next = if_none;
        }
    }

    fn repeat(&mut self, top: usize, trip: &Trip) -> Outcome {
        self.next = top;
        match trip {
            Trip::Futile => {
                let cause = "nothing in the loop changes its condition";
                return Err(self.fault(FaultKind::EndlessLoop, cause));
            }
            _ if self.cluster.work > self.machine.patience => {
                let patience = self.machine.patience;
                let cause = format!("{patience} units of work have written no new global byte");
                return Err(self.fault(FaultKind::EndlessLoop, cause));
            }
            Trip::Anything => {}
            Trip::Polling(slots) => {
                let poll = Some(Poll {
                    pc: self.pc,
                    active: self.active,
                    memory_version: self.machine.memory_version,
                    registers: slots.iter().flat_map(|&s| self.machine.registers.wide(s)).collect(),
                });
                // A trip that changed nothing repeats itself until memory changes.
                if self.wave().last_poll == poll {
                    self.machine.polling.push(self.first + self.me);
                    self.block(Status::Polling);
                }
                self.wave().last_poll = poll;
            }
        }
        Ok(())
    }

    fn shuffle(&mut self, dest: Slot, value: ExprId, lane: ExprId) -> Outcome {
        let sources = self.row(lane, Self::ALL)?;
        if let Some(&source) = sources.iter().find(|&&source| source >= LANES as u32) {
            let cause = format!("there is no lane {}", source as i32);
            return Err(self.fault(FaultKind::OutOfBounds, cause));
        }
        let values = self.row(value, sources.iter().fold(0, |asked, lane| asked | 1 << lane))?;
        self.machine.registers.set_row(
            dest,
            Self::ALL,
            &from_fn(|lane| values[sources[lane] as usize]),
        );
        Ok(())
    }

    fn end(&mut self) -> Outcome {
        for queue in [Queue::Matrix, Queue::Copy, Queue::TensorStore] {
            self.check_drained(queue)?;
        }
        self.block(Status::Ended);
        self.leave_cluster();
        self.cluster.workgroups[self.rank].live -= 1;
        if self.cluster.workgroups[self.rank].live == 0 { self.check_visits() } else { Ok(()) }
    }

    /// Stops the wave at this instruction.
    fn block(&mut self, status: Status) {
        self.wave().status = status;
        self.next = self.pc;
    }

    /// Lets each wave that has `status` run its instruction again.
    fn wake(&mut self, status: Status) {
        for (index, wave) in self.cluster.waves.iter_mut().enumerate() {
            if wave.status == status {
                wave.status = Status::Ready;
                self.machine.ready.push(self.first + index);
            }
        }
    }

    /// Lets a wave go on after the instruction at which it waits, which this one has completed.
    fn pass(&mut self, index: usize) {
        if index != self.me {
            let wave = &mut self.cluster.waves[index];
            (wave.status, wave.pc) = (Status::Ready, wave.pc + 1);
            self.machine.ready.push(self.first + index);
        }
    }

    fn wave(&mut self) -> &mut Wave {
        &mut self.cluster.waves[self.me]
    }

    fn knowledge(&mut self) -> &mut Knowledge {
        &mut self.wave().knowledge
    }

    fn stamp(&mut self, strand: Strand, class: Class, lanes: Mask) -> Stamp {
        let pc = self.pc;
        self.knowledge().stamp(strand, class, lanes, pc)
    }

    #[cold]
    fn fault(&self, kind: FaultKind, cause: impl Into<String>) -> Fault {
        Fault::new(kind, cause).at(self.program.site(self.pc, self.cluster.index, self.me))
    }

    /// A fault that `other` has a part in.
    #[cold]
    fn clash(&self, kind: FaultKind, cause: impl Into<String>, other: &Stamp) -> Fault {
        self.fault(kind, cause).at(self.program.site_of(other))
    }
}
