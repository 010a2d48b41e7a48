//! Makes a state stand for more than itself, so that a walk comes back to it.
//!
//! Whatever it chooses, the new state includes the old one. A poor choice can only make a proof fail.

use num_integer::Integer;
use rustc_hash::FxHashMap;

use super::{Walk, state::Status};
use crate::{
    Id,
    expr::Time,
    safety::{
        evaluator::UNDEFINED,
        facts::{DEPTH, Facts},
        program::Step,
        registers::{Loop, Slot},
        term::{Bounds, Kind, Pattern, Term},
        trace::{BarrierId, WaveId},
    },
    signature::BufferId,
};

/// The most trips before a loop's end that are told apart.
pub(super) const LOOKAHEAD: i64 = 64;
pub(super) const ANY_TRIPS: Bounds = Bounds::new(0, i32::MAX as i128);

#[derive(Default)]
pub(super) struct Cache {
    /// By buffer, and then by wave of a workgroup.
    ends_of_phases: FxHashMap<BufferId, Vec<[usize; 2]>>,
    /// The counts at which loops of a literal length end.
    pub(super) last_trips: Vec<i128>,
    /// The facts that are left of others, given each one's renamed term.
    pub(super) facts: FxHashMap<(Facts, Vec<Option<Term>>), Facts>,
}

/// A wave's loop whose trips are still counted one by one.
struct Candidate {
    wave: WaveId,
    depth: usize,
    /// Loops that run towards the same bound are in step.
    bound: Term,
    /// How much nearer to it each trip comes, and how far it is beyond that bound at present.
    pace: i64,
    lead: i64,
}

impl Walk<'_> {
    pub(super) fn widen(&mut self) {
        self.forget_dead_registers();
        self.forget_dead_phases();
        self.match_products();
        self.widen_trips();
        self.rename();
        self.evaluator.forget(Time::Start);
    }

    fn forget_dead_registers(&mut self) {
        for wave in 0..self.state.waves.len() as WaveId {
            let next = self.state.waves[wave as usize].next;
            for (value, register) in
                self.state.registers_mut(wave).iter_mut().zip(self.registers.all.values())
            {
                if !register.live.contains(&next) {
                    *value = UNDEFINED;
                }
            }
        }
    }

    /// Workgroups that leave their pipelines at different places are then alike again.
    fn forget_dead_phases(&mut self) {
        let (program, waves) = (self.program, self.program.graph.waves() as usize);
        if self.state.phases.is_empty() {
            return;
        }
        // The first line that each wave may still run.
        let first_lines = self.state.waves.iter().map(|wave| {
            let outermost = wave.frames.iter().find_map(|frame| program.loop_ending(frame.end));
            let next = wave.next - usize::from(matches!(wave.status, Status::AtPhase(_)));
            outermost.map_or(next, |lines| lines.start)
        });
        let (first_lines, mut last): (Vec<_>, _) = (first_lines.collect(), None);
        for (index, phase) in self.state.phases.iter_mut().enumerate() {
            let id = BarrierId::from_index(index);
            let key @ (rank, buffer) =
                (self.trace.barriers[id].0, self.trace.barriers.derived(id).buffer);
            let mut is_in_use = || {
                let ends = self.widening.ends_of_phases.entry(buffer).or_insert_with(|| {
                    self.prover.terms.work += (waves * program.lines.len()) as u64 / 4;
                    (0..waves as u32).map(|wave| program.ends_of_phases(wave, buffer)).collect()
                });
                (0..).zip(first_lines.chunks(waves)).any(|(user, lines)| {
                    lines
                        .iter()
                        .zip(&*ends)
                        .any(|(&line, ends)| line < ends[usize::from(user != rank)])
                })
            };
            // A buffer's barriers are set up one after the other.
            last = last.filter(|&(known, _)| known == key).or_else(|| Some((key, is_in_use())));
            *phase = phase.filter(|_| last.is_some_and(|(_, is_in_use)| is_in_use));
        }
        while self.state.phases.pop_if(|phase| phase.is_none()).is_some() {}
    }

    /// How many of a loop's trips are followed one by one. One that has others inside is widened
    /// first, so that their trips are not counted together.
    pub(super) fn peeled_trips(&self, described: &Loop) -> i64 {
        let least = self.precision().map_or(0, |precision| precision.peeled_trips);
        let to_threshold = |&(slot, step): &(Slot, i64)| {
            (self.registers.all[slot].uses.threshold as u64).div_ceil(step.unsigned_abs()) as i64
        };
        described
            .inductions
            .iter()
            .map(to_threshold)
            .fold(least - i64::from(!described.is_innermost), i64::max)
    }

    /// Replaces the counts of trips by symbols, once no wave is held up on its way into a loop.
    fn widen_trips(&mut self) {
        let mut ripe = Vec::new();
        for wave in 0..self.state.waves.len() {
            let state = &self.state.waves[wave];
            if state.status != Status::Paused {
                continue;
            }
            let Step::Test(_) = self.program.lines[state.next].step else { return };
            if let Some(&frame) = state.frames.last().filter(|frame| frame.pauses)
                && let Some(trips) = frame.trips.as_int()
                && let described = self.describe_loop(frame.end)
                && !described.inductions.is_empty()
                && trips >= self.peeled_trips(&described)
            {
                ripe.push(wave as WaveId);
            }
        }
        if ripe.is_empty() {
            return;
        }
        let probe = self.fresh(ANY_TRIPS, Pattern::UNIFORM);
        let mut candidates: Vec<_> = (0..self.state.waves.len() as WaveId)
            .filter_map(|wave| self.candidate(wave, probe))
            .collect();
        while let Some(first) =
            candidates.iter().position(|candidate| ripe.contains(&candidate.wave))
        {
            let first = candidates.remove(first);
            // Workgroups that split a loop between them have similar bounds, but run apart.
            let waves = self.program.graph.waves();
            let is_in_step = |other: &Candidate| {
                other.bound == first.bound
                    && (other.wave / waves == first.wave / waves
                        || self.program.shares_phases
                        || other.lead == first.lead)
            };
            let others: Vec<_> = candidates.extract_if(.., |other| is_in_step(other)).collect();
            self.widen_together(&first, &others);
        }
    }

    /// The wave's innermost loop, if its trips are still counted.
    fn candidate(&mut self, wave: WaveId, probe: Term) -> Option<Candidate> {
        let frames = &self.state.waves[wave as usize].frames;
        let depth =
            frames.iter().rposition(|frame| self.program.loop_ending(frame.end).is_some())?;
        let frame = frames[depth];
        let described = self.describe_loop(frame.end);
        frame.trips.as_int().filter(|_| !described.inductions.is_empty())?;
        let before = self.state.registers(wave).to_vec();
        self.add_trips(wave, &described, probe);
        let gap = self.gap(&described);
        self.state.registers_mut(wave).copy_from_slice(&before);
        let terms = self.terms();
        let (gap, probe) =
            (terms.normal_inequality(gap.unwrap_or(Term::ZERO)), terms.parts(probe)[0].0);
        let ([bound, _], pace) =
            (terms.split(gap, |atom, _| atom != probe), terms.factor(gap, probe).abs());
        match pace {
            _ if bound == Term::ZERO && !frame.pauses => None,
            0 => Some(Candidate {
                wave,
                depth,
                bound: Term::int(frame.end as i64),
                pace: 1,
                lead: 0,
            }),
            _ => Some(Candidate { wave, depth, bound, pace, lead: gap.constant }),
        }
    }

    pub(super) fn add_trips(&mut self, wave: WaveId, described: &Loop, trips: Term) {
        self.switch_to(wave);
        for &(slot, step) in &described.inductions {
            let value = self.state.register(wave, slot);
            if *value != UNDEFINED {
                *value = self.prover.terms.add_multiple(*value, step, trips);
            }
        }
    }

    /// Adds any number of whole periods to some loops that are in step. At present that is 0.
    fn widen_together(&mut self, first: &Candidate, others: &[Candidate]) {
        let end =
            |walk: &Self, of: &Candidate| walk.state.waves[of.wave as usize].frames[of.depth].end;
        let mut unit = 1_i64;
        for member in [first].into_iter().chain(others) {
            for &(slot, step) in &self.describe_loop(end(self, member)).inductions {
                let period = self.registers.all[slot].uses.period;
                let own = member.pace.saturating_mul(period / period.gcd(&(step % period)));
                unit = if unit.max(own) < 1 << 24 { unit.lcm(&own) } else { unit };
            }
        }
        let (periods, described) =
            (self.fresh(ANY_TRIPS, Pattern::UNIFORM), self.describe_loop(end(self, first)));
        self.switch_to(first.wave);
        let before = self.gap(&described);
        for member in [first].into_iter().chain(others) {
            let (trips, described) = (
                self.terms().scale(periods, (unit / member.pace).max(1)),
                self.describe_loop(end(self, member)),
            );
            self.add_trips(member.wave, &described, trips);
            let frame = &mut self.state.waves[member.wave as usize].frames[member.depth];
            (frame.trips, frame.pauses) = (self.prover.terms.add(frame.trips, trips), true);
        }
        self.switch_to(first.wave);
        if let Some((before, after)) = before.zip(self.gap(&described)) {
            let change = self.terms().sub(after, before);
            self.keep_gap(before, change, (unit / first.pace).max(1));
            self.count_remainders_down(before, change);
        }
    }

    /// Keeps what is known of a loop's last few trips, once `change` is added to its gap.
    fn keep_gap(&mut self, gap: Term, change: Term, trips_in_period: i64) {
        let ([atoms, _], stride) =
            (self.terms().split_known(gap), self.prover.terms.summary(change).stride.max(1));
        let (gap, pace) = (
            Term { constant: gap.constant, ..atoms },
            i128::from((stride / trips_in_period).max(1)),
        );
        let (proved, declared) =
            (self.prover.bounds(self.state.facts, gap, DEPTH), self.prover.terms.bounds(gap));
        let near = pace * i128::from(LOOKAHEAD);
        // What the arguments' ranges alone say is rarely needed, and costs a state for each trip.
        let few =
            self.precision().map_or(0, |precision| pace * i128::from(precision.peeled_trips - 1));
        let min = proved.min.min(if proved.min > declared.min { near } else { few.min(near) });
        let max = if proved.max < declared.max.min(near) { proved.max } else { Bounds::INFINITY };
        if let Some(gap) =
            gap.as_int().filter(|&gap| !self.widening.last_trips.contains(&(gap / stride).into()))
        {
            self.widening.last_trips.push((gap / stride).into());
        }
        let widened = self.terms().add(gap, change);
        self.state.facts =
            self.prover.with_bounds(self.state.facts, widened, Bounds::new(min, max));
    }

    /// A wave that has skipped a whole loop's stages of a pipeline is now as far ahead as that loop has
    /// left to run, which needs no state for each length of the loop.
    fn count_remainders_down(&mut self, gap: Term, change: Term) {
        let Some(&(bound, _)) = self.prover.terms.parts(gap).iter().find(|part| part.1 == 1) else {
            return;
        };
        let left = self.prover.terms.add(self.prover.terms.of(bound), change);
        for wave in 0..self.state.waves.len() {
            let Some(end) = self.state.waves[wave].frames.first().map(|frame| frame.end) else {
                continue;
            };
            for &slot in &self.describe_loop(end).written {
                let (value, terms) =
                    (self.state.register(wave as WaveId, slot), &mut self.prover.terms);
                if terms
                    .parts(*value)
                    .iter()
                    .any(|part| matches!(terms.node(part.0).kind, Kind::Mod(_)))
                {
                    *value = terms.substitute(*value, bound, left);
                }
            }
        }
    }
}
