//! Takes a wave through branches and loops.
//!
//! One that no other wave takes part in can be summed up: its body is walked once, as something
//! that may or may not happen, on values that stand for every trip.

use std::{ops::Range, rc::Rc};

use super::{Flow, Stop, Walk, state::Frame};
use crate::{
    ExprId, Id, Op,
    expr::Time,
    safety::{
        demands::{Demands, WHOLE_WAVE},
        evaluator::UNDEFINED,
        facts::{DEPTH, Facts, Truth},
        program::Step,
        registers::{Loop, Slot},
        term::{Bounds, Kind, Mask, Pattern, Term},
        trace::Event,
    },
};

/// A loop that is known to be no longer than this is followed to its end.
const SHORT_LOOP: i64 = 32;

/// A branch or loop that is being summed up.
pub(super) struct Summary {
    end: usize,
    condition: Term,
    /// Whether the wave's lanes may take different ways.
    diverges: bool,
    /// What held before it.
    facts: Facts,
    registers: Vec<Term>,
    events: usize,
    /// For a loop, the registers at the start of its one trip.
    at_start: Vec<Term>,
}

/// How a summed-up loop changes a register: each says less than the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Drift {
    /// All lanes add the same amount, which is not negative.
    Rising,
    Uniform,
    Any,
}

impl Walk<'_> {
    /// Runs the wave's line. It `resumes` if it had paused there.
    pub(super) fn step(&mut self, resumes: bool) -> Flow {
        let Some(line) = self.program.lines.get(self.line) else { return self.exit() };
        match line.step {
            Step::Role(waves) if waves.contains(&(self.wave % self.program.graph.waves())) => {}
            Step::Role(_) => self.me().next = line.jump + 1,
            Step::If(condition) => self.branch(condition, line.jump)?,
            Step::Else => self.other_side(line.jump),
            Step::Enter => {
                let runs_first =
                    matches!(self.program.graph.control[line.site.node], Op::DoWhile { .. });
                self.push_frame(line.jump, line.jump, 0).trips = Term::int(runs_first.into());
            }
            Step::Test(condition) => self.test(condition, line.jump, resumes)?,
            Step::Repeat => {
                let counts = !self.frame().pauses
                    || !self.describe_loop(self.line + 1).inductions.is_empty();
                self.frame().trips.constant += i64::from(counts);
                self.me().next = line.jump + 1;
            }
            Step::End => {
                let end = self.line;
                self.close_branch(end);
                if let Some(frame) =
                    self.me().frames.last().copied().filter(|frame| frame.end == end)
                {
                    self.me().frames.pop();
                    self.activate(frame.lanes);
                }
            }
            Step::Assert(condition) => self.assert(condition)?,
            Step::Define(op) => self.define(op),
            Step::Demand(demands) => self.demand(demands)?,
            Step::Accesses(group) => self.access_group(group)?,
            Step::Effect(op) => self.effect(op)?,
        }
        Ok(())
    }

    fn effect(&mut self, op: &Op) -> Flow {
        let lanes = self.lanes_id(self.active());
        match *op {
            Op::Commit(queue) => self.emit(Event::Commit(lanes, queue)),
            Op::Wait { queue, pending } => self.emit(Event::Wait(lanes, queue, pending)),
            Op::Fence(fence) => self.emit(Event::Fence(lanes, fence)),
            Op::AwaitLaunches => self.emit(Event::AwaitLaunches(lanes)),
            Op::WaveBarrier => self.meet(vec![self.wave], None),
            Op::Barrier { id, waves } => self.barrier(id, waves)?,
            Op::ClusterArrive { release } => self.cluster_arrive(release)?,
            Op::ClusterWait => self.cluster_wait()?,
            Op::PhaseInit { ref barrier, arrivals } => self.set_up(barrier, arrivals, lanes)?,
            Op::PhaseArrive { ref barrier, expect_bytes, scope } => {
                self.arrive(barrier, expect_bytes, scope)?
            }
            Op::PhaseWait { ref barrier, parity, .. } => self.phase_wait(barrier, parity)?,
            Op::StoreAsync { ref to, ref values, stride, ref barrier } => {
                self.store_async(to, values.len() as i64 / 4, stride.into(), barrier)?
            }
            Op::TensorLoad { ref to, ref from, ref barrier, multicast } => {
                self.tensor_load(to, from, barrier, multicast)?
            }
            _ => {}
        }
        Ok(())
    }

    fn demand(&mut self, demands: Demands) -> Flow {
        let (lanes, all) = (self.active(), self.prover.terms.patterns.all);
        if demands & WHOLE_WAVE != 0
            && (lanes != all || self.summaries.last().is_some_and(|summary| summary.diverges))
        {
            let [active, all] = [lanes, all].map(Mask::count_ones);
            let active = if active < all { active.to_string() } else { "some".into() };
            self.diverge(|wave| format!("this needs a whole wave, but divergent control flow leaves {active} of the {all} lanes of {wave}"))?;
        }
        if demands != WHOLE_WAVE {
            let lanes = self.lanes_id(lanes);
            self.emit(Event::Demand(lanes, demands));
        }
        Ok(())
    }

    fn assert(&mut self, condition: ExprId) -> Flow {
        let condition = self.get(condition);
        let truth = self.truth(condition);
        match truth.question {
            _ if !self.summaries.is_empty() => Ok(()),
            _ if truth.possibly != self.active() => Err(Stop::Illegal),
            Some(slack) if truth.decided().is_none() => Err(Stop::Pause(Some(slack))),
            _ => Ok(()),
        }
    }

    fn truth(&mut self, condition: Term) -> Truth {
        let facts = self.state.facts;
        self.prover
            .truth(condition, self.active(), &|prover, term| prover.bounds(facts, term, DEPTH))
    }

    /// Keeps what was proved of a condition, since widening may lose what it followed from.
    fn remember(&mut self, condition: Term, taken: Mask) {
        if taken == self.active()
            && self.prover.terms.summary(condition).has_symbols
            && let Some((node, _)) = self.prover.terms.only_part(condition)
            && node.kind == Kind::Natural
            && self.prover.terms.is_uniform(condition, self.prover.terms.patterns.all)
        {
            self.state.facts = self.prover.assume(self.state.facts, condition);
        }
    }

    /// Whether an open condition round some lines is summed up, instead of forked on.
    fn sums_up(&self, condition: ExprId, lines: Range<usize>) -> bool {
        let contents = self.program.contents(lines);
        self.precision().is_some_and(|precision| {
            let forks = self.summaries.is_empty()
                && !self.registers.variation.varies(condition)
                && (contents.changes > 0 || precision.forks_always);
            contents.meetings == 0 && !forks
        })
    }

    fn ask(&mut self, truth: Truth) -> Flow {
        if truth.question.is_none() && self.precision().is_some() {
            self.diverge(|wave| {
                format!("the lanes of {wave} may disagree on this, and then synchronise")
            })?;
        }
        let unknown = Stop::Unknown(self.site(), "it depends on data");
        Err(truth.question.map_or(unknown, |slack| Stop::Pause(Some(slack))))
    }

    fn branch(&mut self, id: ExprId, middle: usize) -> Flow {
        let (condition, end) = (self.get(id), self.program.lines[middle].jump);
        let (truth, lanes) = (self.truth(condition), self.active());
        if truth.decided().is_none() {
            if !self.sums_up(id, self.line..end) {
                return self.ask(truth);
            }
            self.open_summary(end, condition);
        } else {
            self.remember(condition, truth.surely);
        }
        if truth.possibly == 0 {
            self.me().next = middle + 1;
        } else if truth.surely != lanes {
            self.push_frame(end, middle, lanes & !truth.surely);
            self.activate(truth.possibly);
        }
        Ok(())
    }

    fn other_side(&mut self, end: usize) {
        let Some(&frame) = self.me().frames.last().filter(|frame| frame.end == end) else {
            return self.me().next = end;
        };
        let whole = self.summaries.last().filter(|it| it.end == end && !it.diverges);
        let opened = whole.map(|summary| summary.events);
        let condition = self.close_branch(end);
        if end == self.line + 1 {
            return;
        }
        self.frame().rejoin = end;
        if let Some(condition) = condition {
            self.activate(frame.lanes);
            let opposite = self.terms().not(condition);
            // A first side without events has left no `Close`.
            let excludes = opened.is_some_and(|opened| opened < self.trace.events.len());
            self.open_summary(end, opposite);
            if excludes && let Some((event, _)) = self.trace.events.last_mut() {
                *event = Event::Otherwise(self.wave);
            }
        }
        self.activate(frame.otherwise);
    }

    fn open_summary(&mut self, end: usize, condition: Term) {
        let diverges = self.summaries.last().is_some_and(|outer| outer.diverges)
            || !self.prover.terms.is_uniform(condition, self.active());
        let (facts, registers) = (self.state.facts, self.state.registers(self.wave).to_vec());
        self.prover.terms.work += registers.len() as u64 / 2;
        let events = self.trace.events.len();
        self.summaries.push(Summary {
            end,
            condition,
            diverges,
            facts,
            registers,
            events,
            at_start: Vec::new(),
        });
        self.state.facts = self.prover.assume(facts, condition);
        self.emit(Event::Open(self.wave));
    }

    fn close_summary(&mut self, summary: &Summary, repeats: bool) {
        self.state.facts = summary.facts;
        match self.trace.events.len() - summary.events {
            1 => self.trace.events.truncate(summary.events),
            _ => self.emit(Event::Close(repeats)),
        }
        self.evaluator.forget(Time::Run);
    }

    /// Ends a summed-up side of the branch that ends at `end`, if there is one. Gives its condition.
    fn close_branch(&mut self, end: usize) -> Option<Term> {
        let summary = self.summaries.pop_if(|summary| summary.end == end)?;
        self.close_summary(&summary, false);
        for (index, &old) in summary.registers.iter().enumerate() {
            let (slot, new) = (Slot::from_index(index), self.state.registers(self.wave)[index]);
            if new != old && old != UNDEFINED && self.registers.all[slot].live.contains(&self.line)
            {
                *self.state.register(self.wave, slot) =
                    self.terms().select(summary.condition, new, old);
            }
        }
        Some(summary.condition)
    }

    fn test(&mut self, id: ExprId, end: usize, resumes: bool) -> Flow {
        if let Some(summary) = self.summaries.pop_if(|summary| summary.end == end) {
            return self.close_loop(id, summary);
        }
        let condition = self.get(id);
        let truth = self.truth(condition);
        if truth.possibly == 0 {
            self.me().next = end;
            return Ok(());
        }
        if let Some(precision) = self.precision()
            && (self.frame().pauses || !self.is_short(condition, end, precision.peeled_trips))
        {
            let lines = self.program.loop_ending(end).unwrap_or_default();
            if !self.frame().pauses && self.sums_up(id, lines) {
                self.open_loop(id, end);
                return Ok(());
            }
            let described = self.describe_loop(end);
            let peeled = self.peeled_trips(&described);
            let frame = self.frame();
            frame.pauses = true;
            if described.inductions.is_empty() {
                frame.trips = Term::ZERO;
            }
            let is_peeled = !described.inductions.is_empty()
                && frame.trips.as_int().is_some_and(|trips| trips < peeled);
            truth.decided().into_iter().for_each(|taken| self.remember(condition, taken));
            if !resumes && !is_peeled {
                return Err(Stop::Pause(None));
            }
        }
        if self.precision().is_none()
            && !resumes
            && self.frame().trips.constant > SHORT_LOOP
            && self.spare_trips(end).is_some()
        {
            self.frame().pauses = true;
            return Err(Stop::Pause(None));
        }
        match truth.decided() {
            Some(taken) => self.activate(taken),
            None => self.ask(truth)?,
        }
        Ok(())
    }

    /// Whether the loop's test is known, and few trips are left.
    fn is_short(&mut self, condition: Term, end: usize, peeled: i64) -> bool {
        let (described, most) = (self.describe_loop(end), SHORT_LOOP.max(peeled));
        let pace = described.inductions.iter().map(|&(_, step)| step.unsigned_abs()).max();
        self.prover.terms.is_known(condition)
            && self.frame().trips.constant <= most
            && self.gap(&described).is_none_or(|gap| {
                let reach =
                    pace.map_or(Bounds::INFINITY, |pace| i128::from(pace) * i128::from(most));
                self.prover.terms.is_known(gap) && self.prover.terms.bounds(gap).max <= reach
            })
    }

    /// How far the sides of a loop's comparison are apart.
    pub(super) fn gap(&mut self, described: &Loop) -> Option<Term> {
        let [counter, bound] = described.comparison?.map(|side| self.get(side));
        Some(self.terms().sub(bound, counter))
    }

    /// Goes from a loop's test once round to it again, as any of its trips.
    fn open_loop(&mut self, id: ExprId, end: usize) {
        let (before, lanes) = (self.state.registers(self.wave).to_vec(), self.active());
        self.skip_trips(end, false);
        let condition = self.get(id);
        let possibly = self.truth(condition).possibly;
        self.open_summary(end, condition);
        if let Some(summary) = self.summaries.last_mut() {
            summary.at_start = std::mem::replace(&mut summary.registers, before);
        }
        self.activate(if possibly == 0 { lanes } else { possibly });
    }

    fn close_loop(&mut self, id: ExprId, summary: Summary) -> Flow {
        let (described, lanes) = (self.describe_loop(summary.end), self.active());
        let mut holds = true;
        for &slot in &described.written {
            let [old, new] =
                [summary.at_start[slot.index()], *self.state.register(self.wave, slot)];
            if old == UNDEFINED || described.inductions.iter().any(|induction| induction.0 == slot)
            {
                continue;
            }
            let rise = self.terms().sub(new, old);
            let assumed = self.drifts.entry(slot).or_insert(Drift::Rising);
            let found = match *assumed {
                Drift::Rising
                    if self.prover.terms.is_uniform(rise, lanes)
                        && self.prover.bounds(self.state.facts, rise, DEPTH).min >= 0 =>
                {
                    Drift::Rising
                }
                Drift::Rising | Drift::Uniform
                    if [summary.registers[slot.index()], new]
                        .iter()
                        .all(|&value| self.prover.terms.is_uniform(value, lanes)) =>
                {
                    Drift::Uniform
                }
                _ => Drift::Any,
            };
            holds &= std::mem::replace(assumed, found) == found;
        }
        self.close_summary(&summary, true);
        self.state.registers_mut(self.wave).copy_from_slice(&summary.registers);
        let entered = self.frame().lanes;
        self.activate(entered);
        if holds {
            self.skip_trips(summary.end, summary.diverges);
            self.me().next = summary.end;
        } else {
            self.trace.events.truncate(summary.events);
            self.open_loop(id, summary.end);
        }
        Ok(())
    }

    /// Gives the registers that a loop changes their values after any number of trips, which each
    /// lane has its own of if it `diverges`.
    fn skip_trips(&mut self, end: usize, diverges: bool) {
        let described = self.describe_loop(end);
        let each_lane = self.prover.terms.patterns.lane;
        let classes = if diverges { each_lane } else { Pattern::UNIFORM };
        let trips = self.fresh(Bounds::new(0, i32::MAX.into()), classes);
        for &slot in &described.written {
            let (old, register) =
                (*self.state.register(self.wave, slot), &self.registers.all[slot]);
            let whole = Bounds::of(self.program.graph.vars[register.var].ty);
            let step = described.inductions.iter().find(|induction| induction.0 == slot);
            let new = match (step, self.drifts.get(&slot).unwrap_or(&Drift::Rising)) {
                _ if !register.live.contains(&self.line) => UNDEFINED,
                _ if old == UNDEFINED => self.fresh(whole, each_lane),
                (Some(&(_, step)), _) => self.terms().add_multiple(old, step, trips),
                (_, Drift::Rising) => {
                    let rise = self.fresh(Bounds::new(0, whole.max), classes);
                    self.terms().add(old, rise)
                }
                (_, Drift::Uniform) => self.fresh(whole, classes),
                (_, Drift::Any) => self.fresh(whole, each_lane),
            };
            self.set(slot, new);
        }
    }

    pub(super) fn describe_loop(&mut self, end: usize) -> Rc<Loop> {
        let described = self.loops.entry(end).or_insert_with(|| {
            let lines = self.program.loop_ending(end).unwrap_or_default();
            self.prover.terms.work += lines.len() as u64;
            Rc::new(self.registers.describe_loop(self.program, lines))
        });
        Rc::clone(described)
    }

    /// The wave's innermost frame.
    fn frame(&mut self) -> &mut Frame {
        self.me().frames.last_mut().expect("a wave in a loop or a split branch has a frame")
    }

    fn push_frame(&mut self, end: usize, rejoin: usize, otherwise: Mask) -> &mut Frame {
        let lanes = self.active();
        self.me().frames.push(Frame {
            end,
            rejoin,
            lanes,
            otherwise,
            trips: Term::ZERO,
            pauses: false,
        });
        self.frame()
    }

    fn activate(&mut self, lanes: Mask) {
        if std::mem::replace(&mut self.me().lanes, lanes) != lanes {
            self.evaluator.forget(Time::Run);
        }
    }
}
