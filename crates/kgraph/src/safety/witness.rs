//! Chooses a few small launches that together take every branch and wrap every ring.
//!
//! From the least arguments, each input that steers control flow is raised in turn for as long as
//! that exercises more. The launches seen on the way are then thinned to those that add something.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{
    evaluator::{Evaluator, Launch},
    program::{Program, Step},
    scout::{Reach, Scout},
    slice::Slice,
};
use crate::{
    ExprId, KernelGraph, Op, Type,
    expr::{Binary, Expr, Hardware, Range, Time},
    signature::{Param, ParamId},
};

/// Round and ragged sizes, about half as large again each time.
const LADDER: [i64; 28] = [
    1,
    2,
    3,
    4,
    7,
    8,
    13,
    16,
    25,
    32,
    49,
    64,
    97,
    128,
    193,
    256,
    385,
    512,
    769,
    1024,
    1537,
    2048,
    3073,
    4096,
    6145,
    8192,
    65_537,
    1 << 20,
];
/// The steps after which the search settles for what it has.
const BUDGET: u64 = 200_000;

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Argument(ParamId),
    Cluster,
    Guess,
}

/// Launches to explore, the most telling first. `empty` is an empty slice of the graph.
pub(super) fn choose<'g>(
    empty: Slice<'g>,
    protocol: &Program<'g>,
    evaluator: &mut Evaluator<'g>,
) -> Vec<Launch> {
    let mut search = Search::new(empty, protocol, evaluator);
    search.climb();
    let mut chosen = search.cover();

    // Arguments that only move addresses are tried ragged, greatest and least.
    let params = &search.evaluator.graph.signature.params;
    let moves_addresses = |param| {
        !search.inputs.contains(&Input::Argument(param)) && protocol.slice.reads(Expr::Param(param))
    };
    let idle: Vec<_> = params.iter().filter(|&(id, _)| moves_addresses(id)).collect();
    let with = |launch: &Launch, pick: fn(Range) -> i64| {
        let mut launch = launch.clone();
        idle.iter().for_each(|&(id, param)| launch.arguments[id] = pick(range(param)));
        launch
    };
    let smallest = search.trials.iter().find(|(_, reach)| reach.legal && reach.telling);
    if let Some(first) = chosen.first_mut() {
        let smallest = smallest.map_or_else(|| first.clone(), |(launch, _)| launch.clone());
        *first = with(first, |range| (least(range) | 1).saturating_add(2).min(range.max));
        chosen.insert(1, with(&smallest, |range| range.max));
        chosen.push(with(&smallest, |range| range.min));
    }
    let mut distinct = Vec::new();
    for launch in chosen {
        if !distinct.contains(&launch) {
            distinct.push(launch);
        }
    }
    distinct
}

fn range(param: &Param) -> Range {
    if param.ty == Type::F32 { Range::new(-1, 1) } else { param.range }
}

/// The value nearest to zero.
fn least(range: Range) -> i64 {
    0.max(range.min).min(range.max)
}

/// The sizes that a launch must make positive.
fn sizes(graph: &KernelGraph) -> impl Iterator<Item = ExprId> {
    let maps = graph.signature.tensor_maps.values();
    maps.iter().flat_map(|map| &map.sizes).copied().chain([graph.signature.workgroups])
}

struct Search<'s, 'g> {
    evaluator: &'s mut Evaluator<'g>,
    scout: Scout<'g>,
    inputs: Vec<Input>,
    /// The launch-time expressions that running threads read: launches alike in these run alike.
    frontier: Vec<ExprId>,
    /// Those that something is tested for equality with.
    targets: Vec<ExprId>,
    seen: FxHashSet<u64>,
    trials: Vec<(Launch, Reach)>,
}

impl<'s, 'g> Search<'s, 'g> {
    fn new(mut slice: Slice<'g>, protocol: &Program<'g>, evaluator: &'s mut Evaluator<'g>) -> Self {
        let graph = slice.graph;
        sizes(graph).for_each(|size| slice.need(size));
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
            if let Step::If(_) | Step::Test(_) | Step::Poll(_) | Step::Assert(_) | Step::Define(_) =
                line.step
            {
                let op = &graph.control[line.node];
                op.for_each_expr(|id| frontier.push(id));
                guesses |= op.written().is_some()
                    && !matches!(op, Op::Assign { .. } | Op::Exchange { .. });
            }
        }
        frontier.retain(|&id| exprs.time(id) == Time::Launch);
        frontier.sort_unstable();
        frontier.dedup();
        let params = graph.signature.params.iter().map(|(id, _)| id);
        let params = params.filter(|&id| slice.reads(Expr::Param(id))).map(Input::Argument);
        let placed = protocol.slice.reads(Expr::Hardware(Hardware::Workgroup));
        let others = [placed.then_some(Input::Cluster), guesses.then_some(Input::Guess)];
        let inputs = params.chain(others.into_iter().flatten()).collect();
        Self {
            evaluator,
            scout,
            inputs,
            frontier,
            targets,
            seen: FxHashSet::default(),
            trials: Vec::new(),
        }
    }

    fn climb(&mut self) {
        let params = self.evaluator.graph.signature.params.values();
        let arguments = params.iter().map(|param| least(range(param))).collect();
        self.attempt(Launch { arguments, cluster: 0, guess: 0 });
        let limit = self.evaluator.work + BUDGET;
        let (mut best, mut settled) = (0, 0);
        // Round and round the inputs, until none has helped since it was last raised.
        for input in self.inputs.clone().into_iter().cycle() {
            if settled == self.inputs.len() {
                return;
            }
            settled += 1;
            let from = self.trials[best].0.clone();
            for value in self.rungs(&from, input) {
                if self.evaluator.work > limit {
                    return;
                }
                let mut launch = from.clone();
                *slot(&mut launch, input) = value;
                if !self.attempt(launch) {
                    continue;
                }
                let (reach, record) = (&self.trials[self.trials.len() - 1].1, &self.trials[best].1);
                if score(reach) > score(record) {
                    (best, settled) = (self.trials.len() - 1, 1);
                } else if record.legal && record.telling && !reach.telling
                    || record.legal && reach.work > 2 * record.work && !reach.open_ended
                {
                    break;
                }
            }
        }
    }

    /// The values above the present one that an input is tried at.
    fn rungs(&mut self, from: &Launch, input: Input) -> Vec<i64> {
        let signature = &self.evaluator.graph.signature;
        let range = match input {
            Input::Argument(param) => range(&signature.params[param]),
            Input::Cluster | Input::Guess => Range::new(0, i32::MAX.into()),
        };
        let mut rungs = vec![signature.cluster.into(), least(range).saturating_add(1), range.max];
        rungs.extend(LADDER);
        self.evaluator.start(from);
        for &target in &self.targets {
            rungs.extend(
                self.evaluator
                    .at_launch(target)
                    .into_iter()
                    .flat_map(|at| [at.saturating_sub(1), at]),
            );
        }
        let present = *slot(&mut from.clone(), input);
        rungs.retain(|&value| present < value && value <= range.max);
        rungs.sort_unstable();
        rungs.dedup();
        rungs
    }

    /// Scouts a launch, unless one like it was.
    fn attempt(&mut self, mut launch: Launch) -> bool {
        let graph = self.evaluator.graph;
        self.evaluator.start(&launch);
        let cluster = i64::from(graph.signature.cluster);
        let workgroups = self.evaluator.at_launch(graph.signature.workgroups).unwrap_or(0);
        launch.cluster = launch.cluster.min(workgroups / cluster - 1).max(0);
        let broken = sizes(graph).filter(|&size| self.evaluator.at_launch(size) < Some(1)).count()
            + usize::from(workgroups % cluster != 0);
        let values: Vec<_> = self.frontier.iter().map(|&id| self.evaluator.at_launch(id)).collect();
        let grid = self.inputs.contains(&Input::Cluster).then_some(workgroups.min(2 * cluster));
        if !self.seen.insert(FxBuildHasher.hash_one((
            values,
            broken,
            grid,
            launch.cluster,
            launch.guess,
        ))) {
            return false;
        }
        let mut reach = self.scout.run(self.evaluator, &launch);
        reach.conditions += sizes(graph).count() + 1 - broken;
        reach.legal &= broken == 0;
        self.trials.push((launch, reach));
        true
    }

    /// Greedily, the legal launches that between them meet every goal that any has met.
    fn cover(&self) -> Vec<Launch> {
        const MOST: usize = 6;
        let legal = || self.trials.iter().filter(|(_, reach)| reach.legal);
        let any_telling = legal().any(|(_, reach)| reach.telling);
        let mut met = vec![0u8; 3 * self.scout.program.lines.len()];
        let mut chosen = Vec::new();
        while chosen.len() < MOST {
            let gain = |reach: &Reach| -> u64 {
                let goals = reach.goals.as_flattened().iter().zip(&met);
                goals.map(|(goal, met)| u64::from(goal.saturating_sub(*met))).sum()
            };
            let best = legal().filter(|(_, reach)| reach.telling == any_telling).rev();
            let best = best.max_by_key(|(_, reach)| gain(reach));
            let Some((launch, reach)) =
                best.filter(|(_, reach)| chosen.is_empty() || gain(reach) > 0)
            else {
                break;
            };
            met.iter_mut()
                .zip(reach.goals.as_flattened())
                .for_each(|(met, &goal)| *met = goal.max(*met));
            chosen.push(launch.clone());
        }
        chosen
    }
}

fn slot(launch: &mut Launch, input: Input) -> &mut i64 {
    match input {
        Input::Argument(param) => &mut launch.arguments[param],
        Input::Cluster => &mut launch.cluster,
        Input::Guess => &mut launch.guess,
    }
}

fn score(reach: &Reach) -> (bool, bool, usize, u64) {
    let goals = reach.goals.as_flattened().iter().map(|&goal| u64::from(goal)).sum();
    (reach.legal, reach.telling, reach.conditions, if reach.legal { goals } else { 0 })
}
