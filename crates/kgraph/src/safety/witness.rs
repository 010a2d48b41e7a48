//! Chooses a few small launches that together take every branch and wrap every ring.
//!
//! From the least arguments, each input that steers control flow is raised in turn for as long as
//! that exercises more. A second climb looks for what needs several inputs raised at once. The
//! launches seen on the way are then thinned to those that add something.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    evaluator::{Evaluator, Launch},
    program::{Program, Step},
    scout::{Goals, Reach, Scout},
    slice::Slice,
};
use crate::{
    ExprId, KernelGraph, Op, Type,
    expr::{Binary, Expr, Hardware, Range, Time},
    signature::{Param, ParamId},
};

/// The steps after which a climb settles for what it has.
const BUDGET: u64 = 70_000;
/// The steps for which an input is raised further without any gain.
const PATIENCE: u64 = 5_000;
/// The most launches that are chosen for their control flow.
const MOST: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Argument(ParamId),
    Cluster,
    Guess,
}

impl Input {
    fn of(self, launch: &mut Launch) -> &mut i64 {
        match self {
            Self::Argument(param) => &mut launch.arguments[param],
            Self::Cluster => &mut launch.cluster,
            Self::Guess => &mut launch.guess,
        }
    }
}

/// Launches to explore, the most telling first. `empty` is an empty slice of the graph.
pub(super) fn choose<'g>(
    empty: Slice<'g>,
    protocol: &Program<'g>,
    evaluator: &mut Evaluator<'g>,
) -> Vec<Launch> {
    let params = &empty.graph.signature.params;
    let mut search = Search::new(empty, protocol, evaluator);
    let arguments = params.values().iter().map(|param| least(range(param))).collect();
    let lowest = Launch { arguments, cluster: 0, guess: 0 };
    let mut met = search.scout.no_goals();
    let best = search.climb(lowest.clone(), &met);
    met.include(&search.trials[best].1.goals);
    if !search.scout.has_taken_all(&met) {
        let mut next = lowest.clone();
        for (id, param) in params.iter().filter(|&(id, _)| search.steers(id)) {
            next.arguments[id] = next.arguments[id].saturating_add(1).min(range(param).max);
        }
        search.climb(next, &met);
    }

    // Arguments that only move addresses are tried ragged, greatest and least.
    let with = |launch: &Launch, pick: fn(Range) -> i64| {
        let mut launch = launch.clone();
        for (id, param) in params.iter() {
            if protocol.slice.reads(Expr::Param(id)) && !search.steers(id) {
                launch.arguments[id] = pick(range(param));
            }
        }
        launch
    };
    let mut chosen = search.cover();
    if let Some(first) = chosen.first_mut() {
        let Reach { legal, telling, .. } = search.trials[0].1;
        let small = if legal && telling { lowest } else { first.clone() };
        *first = with(first, |range| (least(range) | 1).saturating_add(2).min(range.max));
        chosen.extend([with(&small, |range| range.max), with(&small, |range| range.min)]);
    }
    let is_new = |index: usize| !chosen[..index].contains(&chosen[index]);
    (0..chosen.len()).filter(|&index| is_new(index)).map(|index| chosen[index].clone()).collect()
}

fn range(param: &Param) -> Range {
    if param.ty == Type::F32 { Range::new(-1, 1) } else { param.range }
}

/// The value nearest to zero.
fn least(range: Range) -> i64 {
    0.max(range.min).min(range.max)
}

/// The sizes that a launch must make positive.
fn sizes(graph: &KernelGraph) -> Vec<ExprId> {
    let maps = graph.signature.tensor_maps.values();
    let sizes = maps.iter().flat_map(|map| &map.sizes).copied();
    distinct(sizes.chain([graph.signature.workgroups]).collect())
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

struct Search<'s, 'g> {
    evaluator: &'s mut Evaluator<'g>,
    scout: Scout<'g>,
    inputs: Vec<Input>,
    sizes: Vec<ExprId>,
    /// The launch-time expressions that running threads read: launches alike in these run alike.
    frontier: Vec<ExprId>,
    /// Those that something is tested for equality with.
    targets: Vec<ExprId>,
    trials: Vec<(Launch, Reach)>,
    /// Finds the trial that a launch is like.
    likenesses: FxHashMap<u64, usize>,
}

impl<'s, 'g> Search<'s, 'g> {
    fn new(mut slice: Slice<'g>, protocol: &Program<'g>, evaluator: &'s mut Evaluator<'g>) -> Self {
        let (graph, sizes) = (slice.graph, sizes(slice.graph));
        sizes.iter().for_each(|&size| slice.need(size));
        let scout = Scout::new(slice, protocol);
        let (slice, exprs) = (&scout.program.slice, &graph.exprs);
        let (mut frontier, mut targets, mut guesses) = (Vec::new(), Vec::new(), false);
        for (id, _) in slice.exprs.iter().filter(|&(_, &needed)| needed) {
            if exprs.time(id) > Time::Launch {
                frontier.extend(exprs[id].operands());
            }
            if let Expr::Binary(Binary::Eq | Binary::Ne, a, b) = exprs[id] {
                targets.extend([a, b].into_iter().filter(|&id| exprs.time(id) <= Time::Launch));
            }
        }
        for line in &scout.program.lines {
            match line.step {
                Step::If(id) | Step::Test(id) | Step::Poll(id) | Step::Assert(id) => {
                    frontier.push(id)
                }
                Step::Define(op) => {
                    op.for_each_expr(|id| frontier.push(id));
                    guesses |= !matches!(op, Op::Assign { .. } | Op::Exchange { .. });
                }
                _ => {}
            }
        }
        frontier.retain(|&id| exprs.time(id) == Time::Launch);
        let params = graph.signature.params.iter().map(|(id, _)| id);
        let params = params.filter(|&id| slice.reads(Expr::Param(id))).map(Input::Argument);
        let placed = protocol.slice.reads(Expr::Hardware(Hardware::Workgroup));
        let others = [placed.then_some(Input::Cluster), guesses.then_some(Input::Guess)];
        Self {
            inputs: params.chain(others.into_iter().flatten()).collect(),
            evaluator,
            scout,
            sizes,
            frontier: distinct(frontier),
            targets: distinct(targets),
            trials: Vec::new(),
            likenesses: FxHashMap::default(),
        }
    }

    fn steers(&self, param: ParamId) -> bool {
        self.scout.program.slice.reads(Expr::Param(param))
    }

    /// Raises the inputs, round and round, until none adds to the goals that are not yet `met`.
    /// Returns the best trial.
    fn climb(&mut self, mut from: Launch, met: &Goals) -> usize {
        let score = |search: &Self, trial: usize| {
            let reach = &search.trials[trial].1;
            let gain = if reach.legal { reach.goals.beyond(met) } else { 0 };
            (reach.legal, reach.telling, reach.conditions, gain)
        };
        let (mut best, mut settled) = (self.attempt(&mut from), 0);
        let limit = self.evaluator.work + BUDGET;
        // The inputs that were raised for a gain, each with its value before.
        let mut raised: Vec<(Input, i64)> = Vec::new();
        for input in self.inputs.clone().into_iter().cycle() {
            if settled == self.inputs.len() || self.evaluator.work > limit {
                break;
            }
            settled += 1;
            let mut last_gain = self.evaluator.work;
            for value in self.rungs(&mut from, input) {
                if self.evaluator.work > limit {
                    break;
                }
                let (launch, trial) = self.attempt_with(&from, input, value);
                let (reach, record) = (&self.trials[trial].1, &self.trials[best].1);
                if trial == best {
                    // Of launches that run alike, the largest has the fewest lanes past an edge.
                    from = launch;
                } else if score(self, trial) > score(self, best) {
                    if raised.iter().all(|&(other, _)| other != input) {
                        raised.push((input, *input.of(&mut from)));
                    }
                    (from, best, settled) = (launch, trial, 1);
                    // Sizes multiply, so take back what this one has made needless.
                    raised.retain(|&(other, before)| {
                        let (launch, trial) = self.attempt_with(&from, other, before);
                        let is_needed = score(self, trial) < score(self, best);
                        if !is_needed {
                            (from, best) = (launch, trial);
                        }
                        is_needed
                    });
                    last_gain = self.evaluator.work;
                } else if record.legal
                    && record.telling
                    && (!reach.telling
                        || self.evaluator.work > last_gain + PATIENCE && !reach.open_ended)
                {
                    break;
                }
                self.trials[best].0.clone_from(&from);
            }
        }
        best
    }

    fn attempt_with(&mut self, from: &Launch, input: Input, value: i64) -> (Launch, usize) {
        let mut launch = from.clone();
        *input.of(&mut launch) = value;
        let trial = self.attempt(&mut launch);
        (launch, trial)
    }

    /// The values above the present one that an input is tried at.
    fn rungs(&mut self, from: &mut Launch, input: Input) -> Vec<i64> {
        let signature = &self.evaluator.graph.signature;
        let range = match input {
            Input::Argument(param) => range(&signature.params[param]),
            Input::Cluster | Input::Guess => Range::new(0, i32::MAX.into()),
        };
        // Round and ragged sizes, about half as large again each time.
        let mut rungs: Vec<_> = (0..21).flat_map(|log| [1 << log, (3 << log >> 1) | 1]).collect();
        rungs.extend([signature.cluster.into(), least(range).saturating_add(1), range.max]);
        self.evaluator.start(from);
        self.evaluator.work += (rungs.len() + self.targets.len()) as u64;
        for target in self.targets.iter().filter_map(|&id| self.evaluator.at_launch(id)) {
            rungs.extend([target.saturating_sub(1), target]);
        }
        rungs.retain(|&value| *input.of(from) < value && value <= range.max);
        distinct(rungs)
    }

    /// Brings a launch's cluster into its grid, and scouts it unless one like it was.
    fn attempt(&mut self, launch: &mut Launch) -> usize {
        let (evaluator, signature) =
            (&mut *self.evaluator, &self.scout.program.slice.graph.signature);
        evaluator.start(launch);
        let size = launch.arguments.len()
            + self.frontier.len()
            + self.sizes.len()
            + self.scout.program.lines.len() / 8;
        evaluator.work += 1 + size as u64 / 4;
        let cluster = i64::from(signature.cluster);
        let workgroups = evaluator.at_launch(signature.workgroups).unwrap_or(0);
        launch.cluster = launch.cluster.min(workgroups / cluster - 1).max(0);
        let held = self.sizes.iter().filter(|&&size| evaluator.at_launch(size) > Some(0)).count()
            + usize::from(workgroups % cluster == 0);
        let values: Vec<_> = self.frontier.iter().map(|&id| evaluator.at_launch(id)).collect();
        let has_others = self.inputs.contains(&Input::Cluster) && workgroups > cluster;
        let likeness =
            FxBuildHasher.hash_one((values, held, has_others, launch.cluster, launch.guess));
        *self.likenesses.entry(likeness).or_insert_with(|| {
            let mut reach = self.scout.run(evaluator, launch);
            reach.conditions += held;
            reach.legal &= held > self.sizes.len();
            self.trials.push((launch.clone(), reach));
            self.trials.len() - 1
        })
    }

    /// Greedily, the legal launches that between them meet every goal that any has met.
    fn cover(&self) -> Vec<Launch> {
        let legal = self.trials.iter().filter(|(_, reach)| reach.legal);
        let any_telling = legal.clone().any(|(_, reach)| reach.telling);
        let fit = legal.filter(|(_, reach)| reach.telling == any_telling).rev();
        let (mut met, mut chosen) = (self.scout.no_goals(), Vec::new());
        while let Some((launch, reach)) =
            fit.clone().max_by_key(|(_, reach)| reach.goals.beyond(&met))
            && (chosen.is_empty() || reach.goals.beyond(&met) > 0 && chosen.len() < MOST)
        {
            met.include(&reach.goals);
            chosen.push(launch.clone());
        }
        chosen
    }
}
