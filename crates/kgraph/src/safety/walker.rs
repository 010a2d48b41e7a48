//! Takes one wave through a program, with a mask of active lanes.

use super::{
    demands::Demands,
    evaluator::{Context, Evaluator, LANEWISE_WORK},
    lanes::{Lanes, Mask, Source, bits},
    program::{Program, Step},
};
use crate::{
    Op,
    expr::{Time, VarId},
    op::Address,
};

/// How far the path that a wave has taken can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trust {
    /// Some launch takes it.
    Sure,
    /// An atomic chose it, so other waves need not take it too.
    Ticket,
    /// Data chose its lanes, and the kernel may know more of that data.
    Unsure,
}

impl Trust {
    pub(super) fn of(condition: Lanes, lanes: Mask) -> Self {
        match condition.source {
            Source::Exact => Self::Sure,
            _ if !condition.is_uniform() && !lanes.is_power_of_two() => Self::Unsure,
            Source::Data => Self::Sure,
            Source::Ticket => Self::Ticket,
        }
    }
}

/// What one step did.
pub(super) enum Event<'g> {
    Nothing,
    Enter,
    /// Whether some lanes took the branch or the trip, and whether some did not.
    Branch {
        taken: bool,
        skipped: bool,
    },
    Assert {
        holds: bool,
    },
    Demand(Demands),
    Effect(&'g Op),
}

/// What to restore at the end of a branch or loop that changed the lanes or the trust.
struct Frame {
    end: usize,
    lanes: Mask,
    trust: Trust,
    /// The lanes that wait for the other side of a branch.
    otherwise: Mask,
}

pub(super) struct Walker {
    pub(super) context: Context,
    pub(super) lanes: Mask,
    pub(super) trust: Trust,
    next: usize,
    frames: Vec<Frame>,
}

impl Walker {
    pub(super) fn new(rank: u32, wave: u32, lanes: Mask) -> Self {
        let context = Context { rank, wave, registers: Default::default() };
        Self { context, lanes, trust: Trust::Sure, next: 0, frames: Vec::new() }
    }

    /// Runs one line and gives its index, unless the wave has ended.
    #[inline]
    pub(super) fn step<'g>(
        &mut self,
        program: &Program<'g>,
        evaluator: &mut Evaluator<'_>,
    ) -> Option<(usize, Event<'g>)> {
        let here = self.next;
        let line = program.lines.get(here)?;
        self.next += 1;
        evaluator.work += 1;
        match line.step {
            Step::Effect(op) => return Some((here, Event::Effect(op))),
            Step::Demand(demands) => return Some((here, Event::Demand(demands))),
            Step::Enter => return Some((here, Event::Enter)),
            Step::Assert(condition) => {
                let holds = self.lanes & !evaluator.test(condition, &self.context).0 == 0;
                return Some((here, Event::Assert { holds }));
            }
            Step::If(condition) | Step::Test(condition) | Step::Poll(condition) => {
                let (mut truth, condition) = evaluator.test(condition, &self.context);
                let mut trust = self.trust.max(Trust::of(condition, self.lanes));
                if matches!(line.step, Step::Poll(_)) && condition.source != Source::Exact {
                    truth = if self.frame(line.jump).is_some() { 0 } else { truth };
                    trust = Trust::Unsure;
                }
                let (taken, skipped) = (self.lanes & truth, self.lanes & !truth);
                let splits = taken != 0 && skipped != 0;
                if splits || trust != self.trust || trust == Trust::Unsure {
                    let is_branch = matches!(line.step, Step::If(_));
                    let end = if is_branch { program.lines[line.jump].jump } else { line.jump };
                    if self.frame(end).is_none() {
                        let (lanes, trust) = (self.lanes, self.trust);
                        self.frames.push(Frame { end, lanes, trust, otherwise: skipped });
                    }
                    self.trust = trust;
                }
                match (taken, line.step) {
                    (0, Step::If(_)) => self.next = line.jump + 1,
                    (0, _) => self.next = line.jump,
                    _ => self.lanes = taken,
                }
                return Some((here, Event::Branch { taken: taken != 0, skipped: skipped != 0 }));
            }
            Step::Role(waves) if waves.contains(&self.context.wave) => {}
            Step::Role(_) => self.next = line.jump,
            Step::Else => match self.frame(line.jump) {
                Some(&Frame { otherwise: lanes @ 1.., .. }) => self.lanes = lanes,
                _ => self.next = line.jump,
            },
            Step::Repeat => self.next = line.jump + 1,
            Step::End => {
                if let Some(frame) = self.frames.pop_if(|frame| frame.end == here) {
                    (self.lanes, self.trust) = (frame.lanes, frame.trust);
                }
            }
            Step::Define(op) => {
                self.define(op, program, evaluator);
                evaluator.forget(Time::Run);
            }
        }
        Some((here, Event::Nothing))
    }

    /// The rank of the workgroup whose memory an address is in.
    pub(super) fn rank(&self, address: &Address, evaluator: &mut Evaluator<'_>) -> Lanes {
        let own = Lanes::uniform(self.context.rank.into(), Source::Exact);
        address.rank.map_or(own, |rank| evaluator.get(rank, &self.context))
    }

    fn frame(&self, end: usize) -> Option<&Frame> {
        self.frames.last().filter(|frame| frame.end == end)
    }

    fn define(&mut self, op: &Op, program: &Program<'_>, evaluator: &mut Evaluator<'_>) {
        let vars = &evaluator.graph.vars;
        let read = op.written().into_iter().flat_map(|vars| vars.iter().zip(0..));
        let read = read.filter(|&(var, _)| program.slice.registers[var]);
        let mut get = |id| evaluator.get(id, &self.context);
        match *op {
            Op::Assign { dest, value } => {
                let value = get(value);
                self.set(dest, value, evaluator);
            }
            Op::Exchange { dest, value, lane } => {
                let (value, from) = (get(value), get(lane));
                let width = i64::from(evaluator.graph.target.lanes);
                let source = value.source.max(from.source);
                evaluator.work += LANEWISE_WORK;
                let taken = evaluator.patterns.gather(source, |patterns, lane| {
                    patterns.int(value, patterns.int(from, lane).rem_euclid(width) as usize)
                });
                self.set(dest, taken, evaluator);
            }
            Op::AtomicAdd { dest, .. } => {
                let ticket = match self.lanes.is_power_of_two() {
                    true => evaluator.guess(vars[dest].ty, Source::Ticket),
                    false => evaluator.scatter(vars[dest].ty, Source::Ticket),
                };
                self.set(dest, ticket, evaluator);
            }
            Op::Load { ref from, guard, .. } => {
                let (offset, guard, rank) =
                    (get(from.offset), get(guard), self.rank(from, evaluator));
                let loading = self.lanes & evaluator.patterns.truth(guard);
                let agreed = |value| {
                    evaluator.patterns.leader(value, if loading == 0 { 1 } else { loading })
                };
                let [(offset, a), (rank, b)] = [offset, rank].map(agreed);
                for (var, word) in read {
                    let place = (rank, from.buffer, offset.wrapping_add(4 * word));
                    let value = match evaluator.mirror.get(&place) {
                        _ if a & b != loading => evaluator.scatter(vars[var].ty, Source::Data),
                        Some(&stored) => Lanes::uniform(stored, Source::Data),
                        None => evaluator.guess_at(vars[var].ty, place.2),
                    };
                    let value = evaluator.merge(loading, value, Lanes::uniform(0, Source::Data));
                    self.set(var, value, evaluator);
                }
            }
            Op::Store { ref to, ref values, guard, .. } => {
                let (offset, guard, rank) = (get(to.offset), get(guard), self.rank(to, evaluator));
                for (&value, word) in values.iter().zip(0..) {
                    let value = evaluator.get(value, &self.context);
                    let Evaluator { patterns, mirror, work, .. } = evaluator;
                    for lane in bits(self.lanes & patterns.truth(guard)) {
                        let [rank, offset, value] =
                            [rank, offset, value].map(|v| patterns.int(v, lane));
                        mirror.insert((rank, to.buffer, offset + 4 * word), value);
                        *work += 1;
                    }
                }
            }
            _ => {
                for (var, _) in read {
                    let value = evaluator.scatter(vars[var].ty, Source::Data);
                    self.set(var, value, evaluator);
                }
            }
        }
    }

    fn set(&mut self, var: VarId, value: Lanes, evaluator: &mut Evaluator<'_>) {
        let register = self.context.registers.entry(var).or_insert(value);
        *register = evaluator.merge(self.lanes, value, *register);
        if self.trust == Trust::Unsure {
            register.source = register.source.max(Source::Data);
        }
    }
}
