//! Walks the waves of one cluster through a program, each until it must wait, and records a trace.
//!
//! One order of the waves stands for all: [`order`](super::order) checks that each arrival and wait
//! falls in the same phase in any other. With a launch, the trace is one line of events. Without,
//! values are symbolic: waves pause where a loop may repeat or a condition is open, the walk forks
//! on one condition at a time, and it stops at each state that it has seen before.

mod barriers;
mod control;
mod memory;
mod operands;
mod phases;
mod rename;
mod skip;
mod state;
mod values;
mod widen;

use std::{cmp::Reverse, collections::VecDeque, rc::Rc};

use petgraph::{
    graph::NodeIndex,
    visit::{Dfs, Reversed, Walker},
};
use rustc_hash::FxHashMap;

pub(super) use self::phases::BARRIER_BYTES;
use self::state::{State, Status, Wave};
use super::{
    Rule,
    evaluator::{Context, Evaluator, Launch},
    facts::Prover,
    findings::{Alarm, Site},
    names::Names,
    program::{Program, Step},
    registers::{Loop, Registers, Slot},
    term::{Mask, Term, Terms},
    trace::{Event, Lanes, LanesId, LineId, Trace, WaveId},
};
use crate::{ExprId, expr::Time, signature::BufferId};

/// How closely a proof follows a kernel. More proves more, and takes longer.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// The trips of a loop that are followed one by one before any number is.
    pub(super) peeled_trips: i64,
    /// Whether to fork on every condition and pipeline stage that the waves share.
    pub(super) forks_always: bool,
}

/// What a walk stands for.
#[derive(Clone, Copy)]
pub(super) enum Subject<'p> {
    /// With this lane as the elected one.
    AllLaunches(Precision, u32),
    /// With each node's accesses kept apart, or not.
    Launch(&'p Launch, bool),
}

/// Why a wave, or the walk, cannot go on.
#[derive(Debug)]
pub(super) enum Stop {
    /// The wave pauses, until it is known whether this is at least 0, or until the next state.
    Pause(Option<Term>),
    /// An assertion fails, so nothing that the launch does counts.
    Illegal,
    /// The trace's last alarm ends it.
    Alarm,
    /// What happens at a node cannot be told, for this reason.
    Unknown(Site, &'static str),
    OutOfSteps,
}

type Flow<T = ()> = Result<T, Stop>;

pub(super) struct Walk<'p> {
    program: &'p Program<'p>,
    registers: &'p Registers,
    subject: Subject<'p>,
    limit: u64,
    prover: Prover,
    evaluator: Evaluator<'p>,
    trace: Trace,
    state: State,

    /// The wave that runs, and its line.
    wave: WaveId,
    line: usize,
    ready: VecDeque<WaveId>,
    /// What each paused wave asks.
    questions: Vec<(WaveId, Term)>,
    /// Whether any line has run since the last state.
    has_moved: bool,
    /// The running wave's branches and loops that are summed up instead of forked on.
    summaries: Vec<control::Summary>,
    fresh_symbols: u32,
    /// Whether counts may be off through a fault that is already recorded.
    is_derailed: bool,

    /// By the line of their end.
    loops: FxHashMap<usize, Rc<Loop>>,
    /// How little can be said of each register that a summed-up loop changes.
    drifts: FxHashMap<Slot, control::Drift>,
    accesses: memory::Cache,
    values: values::Cache,
    widening: widen::Cache,
}

impl<'p> Walk<'p> {
    /// The trace as far as it got within `limit` steps, the steps taken, and why it stopped early.
    pub(super) fn run(
        program: &'p Program<'p>,
        registers: &'p Registers,
        subject: Subject<'p>,
        limit: u64,
    ) -> (Trace, u64, Flow) {
        let graph = program.graph;
        let (launch, elected) = match subject {
            Subject::AllLaunches(_, elected) => (None, elected),
            Subject::Launch(launch, _) => (Some(launch), launch.elected as u32),
        };
        let mut prover = Prover::new(Terms::new(graph.target.lanes));
        prover.terms.work = graph.exprs.ids().len() as u64 / 8;
        let waves = graph.waves() * graph.signature.cluster;
        if u64::from(waves) * registers.all.len() as u64 > limit {
            return (Trace::default(), limit, Err(Stop::OutOfSteps));
        }
        let mut walk = Self {
            program,
            registers,
            subject,
            limit,
            state: State::new(waves, prover.terms.patterns.all, registers.all.len()),
            prover,
            evaluator: Evaluator::new(graph, registers, launch, elected),
            trace: Trace::default(),
            wave: 0,
            line: 0,
            ready: VecDeque::new(),
            questions: Vec::new(),
            has_moved: false,
            summaries: Vec::new(),
            fresh_symbols: 0,
            is_derailed: false,
            loops: FxHashMap::default(),
            drifts: FxHashMap::default(),
            accesses: memory::Cache::default(),
            values: values::Cache::default(),
            widening: widen::Cache::default(),
        };
        (0..2).for_each(|_| _ = walk.trace.graph.add_node(()));
        let outcome = walk.assume_legal_launch().and_then(|()| match subject {
            Subject::AllLaunches(..) => walk.explore(),
            Subject::Launch(..) => walk.follow(),
        });
        (walk.trace, walk.prover.terms.work, outcome)
    }

    /// The grid has this cluster, and no tensor map is empty.
    fn assume_legal_launch(&mut self) -> Flow {
        let signature = &self.program.graph.signature;
        let (size, workgroups) = (i64::from(signature.cluster), self.get(signature.workgroups));
        let cluster = self.evaluator.cluster(&mut self.prover.terms);
        let mut slacks = vec![self.terms().add_multiple(workgroups, -size, cluster)];
        slacks[0] = self.terms().offset(slacks[0], -size);
        for &size in signature.tensor_maps.values().iter().flat_map(|map| &map.sizes) {
            let size = self.get(size);
            slacks.push(self.terms().offset(size, -1));
        }
        if workgroups.as_int().is_some_and(|count| count % size != 0) {
            return Err(Stop::Illegal);
        }
        for slack in slacks {
            match self.terms().bounds(slack) {
                bounds if bounds.max < 0 => return Err(Stop::Illegal),
                bounds if bounds.min < 0 => {
                    self.state.facts = self.prover.with_natural(self.state.facts, slack)
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn follow(&mut self) -> Flow {
        let (mut rounds, is_paused) =
            (skip::Rounds::default(), |wave: &Wave| wave.status == Status::Paused);
        let mut outcome = self.advance();
        while outcome.is_ok() && self.questions.is_empty() && self.state.waves.iter().any(is_paused)
        {
            self.skip_rounds(&mut rounds);
            outcome = self.advance();
        }
        let outcome = outcome.and_then(|()| match self.questions.first() {
            Some(&(wave, _)) => {
                let site = self.program.lines[self.state.waves[wave as usize].next].site;
                Err(Stop::Unknown(site, "it depends on data"))
            }
            None => self.finish(),
        });
        self.trace.graph.add_edge(Trace::start(), Trace::end(), 0..self.trace.events.len());
        outcome
    }

    fn explore(&mut self) -> Flow {
        let mut seen = FxHashMap::<Rc<State>, NodeIndex>::default();
        let mut pending = VecDeque::from([(Trace::start(), Rc::new(self.state.clone()), None)]);
        // The node and the site of each pause, to name if it has no way to the end.
        let mut pauses = Vec::new();
        let (at_launch, mut visits) = (self.state.facts, FxHashMap::default());
        while let Some((from, state, answer)) = pending.pop_front() {
            self.state.clone_from(&state);
            self.prover.terms.work += state.size();
            self.fresh_symbols = 0;
            answer.into_iter().for_each(|slack| self.learn(slack));
            let first = self.trace.events.len();
            let to = match self.advance() {
                Err(Stop::Illegal) => {
                    self.trace.events.truncate(first);
                    Trace::end()
                }
                Err(stop) => return Err(stop),
                Ok(()) if !self.has_moved && answer.is_none() && !self.questions.is_empty() => {
                    let slack = self.best_question();
                    let opposite = self.terms().sub(Term::int(-1), slack);
                    pending.extend(
                        [opposite, slack].map(|answer| (from, Rc::clone(&state), Some(answer))),
                    );
                    continue;
                }
                Ok(()) => {
                    match self.state.waves.iter().find(|wave| wave.status == Status::Paused) {
                        None => self.finish().map(|()| Trace::end())?,
                        Some(&Wave { next, .. }) => {
                            if self.is_crowded_join(next, &mut visits) {
                                self.state.facts = at_launch;
                            }
                            self.widen();
                            self.prover.terms.work += 2 * self.state.size();
                            seen.get(&self.state).copied().unwrap_or_else(|| {
                                let (node, state) =
                                    (self.trace.graph.add_node(()), Rc::new(self.state.clone()));
                                pauses.push((node, self.program.lines[next].site));
                                pending.push_back((node, Rc::clone(&state), None));
                                *seen.entry(state).or_insert(node)
                            })
                        }
                    }
                }
            };
            self.trace.graph.add_edge(from, to, first..self.trace.events.len());
        }
        let backwards = Reversed(&self.trace.graph);
        let mut ends = vec![false; self.trace.graph.node_count()];
        Dfs::new(backwards, Trace::end())
            .iter(backwards)
            .for_each(|node| ends[node.index()] = true);
        let endless = pauses.into_iter().rfind(|(node, _)| !ends[node.index()]);
        endless.map_or(Ok(()), |(_, site)| {
            Err(Stop::Unknown(site, "the waves may never get past this"))
        })
    }

    /// Whether all waves have come to this line, outside any loop, by many paths. A row of branches
    /// has too many to tell apart, so the first attempt forgets what they decided.
    fn is_crowded_join(&self, line: usize, visits: &mut FxHashMap<usize, u32>) -> bool {
        const MOST_PATHS: u32 = 4;
        let is_there = |wave: &Wave| wave.next == line && wave.frames.is_empty();
        let is_first =
            matches!(self.subject, Subject::AllLaunches(precision, _) if !precision.forks_always);
        is_first && self.has_moved && self.state.waves.iter().all(is_there) && {
            *visits.entry(line).and_modify(|count| *count += 1).or_insert(1) > MOST_PATHS
        }
    }

    /// Branches come first, then the deepest loop, then what the most roles ask. So no producer
    /// runs ahead of its consumers, whose states would have to remember its choices.
    fn best_question(&self) -> Term {
        let line = |wave: WaveId| self.state.waves[wave as usize].next;
        let rank = |&&(wave, slack): &&(WaveId, Term)| {
            let is_loop = matches!(self.program.lines[line(wave)].step, Step::Test(_));
            let is_shared = self
                .questions
                .iter()
                .any(|&(other, asked)| asked == slack && line(other) != line(wave));
            (!is_loop, self.state.waves[wave as usize].frames.len(), is_shared, Reverse(wave))
        };
        self.questions.iter().max_by_key(rank).map_or(Term::ZERO, |question| question.1)
    }

    /// Runs the waves until none can go on.
    fn advance(&mut self) -> Flow {
        self.questions.clear();
        self.summaries.clear();
        self.has_moved = false;
        self.ready.clear();
        for (wave, state) in (0..).zip(&self.state.waves) {
            if let Status::Ready | Status::Paused = state.status {
                self.ready.push_back(wave);
            }
        }
        while let Some(wave) = self.ready.pop_front() {
            self.switch_to(wave);
            let mut resumes =
                std::mem::replace(&mut self.me().status, Status::Ready) == Status::Paused;
            while self.me().status == Status::Ready {
                self.prover.terms.work += 1;
                if self.prover.terms.work > self.limit {
                    return Err(Stop::OutOfSteps);
                }
                self.line = self.me().next;
                self.me().next += 1;
                match self.step(std::mem::take(&mut resumes)) {
                    Err(Stop::Pause(question)) => {
                        (self.me().next, self.me().status) = (self.line, Status::Paused);
                        self.questions.extend(question.map(|slack| (wave, slack)));
                    }
                    outcome => self.has_moved = outcome.map(|()| true)?,
                }
            }
        }
        Ok(())
    }

    fn switch_to(&mut self, wave: WaveId) {
        self.wave = wave;
        self.evaluator.forget(Time::Start);
    }

    fn wake(&mut self, wave: WaveId) {
        self.state.waves[wave as usize].status = Status::Ready;
        if wave != self.wave {
            self.ready.push_back(wave);
        }
    }

    fn me(&mut self) -> &mut Wave {
        &mut self.state.waves[self.wave as usize]
    }

    fn terms(&mut self) -> &mut Terms {
        &mut self.prover.terms
    }

    fn rank(&self) -> u32 {
        self.wave / self.program.graph.waves()
    }

    fn waves_of(&self, rank: u32) -> std::ops::Range<WaveId> {
        let waves = self.program.graph.waves();
        rank * waves..(rank + 1) * waves
    }

    fn active(&self) -> Mask {
        self.state.waves[self.wave as usize].lanes
    }

    fn lanes_id(&mut self, mask: Mask) -> LanesId {
        self.trace.lanes.intern(Lanes { wave: self.wave, mask })
    }

    fn precision(&self) -> Option<Precision> {
        if let Subject::AllLaunches(precision, _) = self.subject { Some(precision) } else { None }
    }

    fn get(&mut self, id: ExprId) -> Term {
        let context = Context {
            wave: self.wave,
            lanes: self.active(),
            registers: self.state.registers(self.wave),
        };
        self.evaluator.get(&mut self.prover.terms, id, context)
    }

    fn site(&self) -> Site {
        self.program.lines[self.line].site
    }

    fn emit(&mut self, event: Event) {
        self.trace.events.push((event, self.line as LineId));
    }

    /// Records a fault. One launch goes on to find more, but a proof has failed.
    #[cold]
    fn alarm(
        &mut self,
        rule: Rule,
        buffer: Option<BufferId>,
        sites: &[Site],
        cause: impl FnOnce(Names<'_>) -> String,
    ) -> Flow {
        self.prover.terms.work += 64;
        self.emit(Event::Alarm(self.trace.alarms.len() as u32));
        let cause = cause(Names(self.program.graph));
        self.trace.alarms.push(Alarm { rule, buffer, sites: sites.to_vec(), cause });
        self.precision().map_or(Ok(()), |_| Err(Stop::Alarm))
    }

    /// Records that barriers are out of step, after which all is mere consequence.
    fn fault<T>(
        &mut self,
        rule: Rule,
        sites: &[Site],
        cause: impl FnOnce(Names<'_>) -> String,
    ) -> Flow<T> {
        if !self.is_derailed {
            self.alarm(rule, None, sites, cause)?;
        }
        Err(Stop::Alarm)
    }

    /// Records that lanes which must act together may not.
    fn diverge(&mut self, cause: impl FnOnce(String) -> String) -> Flow {
        self.is_derailed = true;
        let wave = self.wave;
        self.alarm(Rule::Convergence, None, &[self.site()], |names| cause(names.wave(wave)))
    }
}
