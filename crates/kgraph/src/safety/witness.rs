//! Searches for a launch that shows a fault, makes it small, and says who is to blame.

use rustc_hash::FxHashSet;

use super::{
    Rule,
    evaluator::Launch,
    names::Names,
    order,
    program::{Program, Step},
    registers::Registers,
    slice::{Slice, Writers},
    walk::{Stop, Subject, Walk},
};
use crate::{
    ControlTag, Id, Op, Type, Violation,
    expr::{Binary, Expr, Hardware, Range, Scalar, Time},
    signature::{Param, ParamId},
};

/// The steps that one launch may take: most, and the first and the blamed one.
const SHORT_RUN: u64 = 300_000;
const LONG_RUN: u64 = 24_000_000;
/// The steps for making a witness smaller, and for trying other parities.
const POLISH: u64 = 3_000_000;
/// The most arguments that a cause names.
const NAMED_ARGUMENTS: usize = 16;

pub(super) struct Search<'p> {
    program: &'p Program<'p>,
    registers: &'p Registers,
    /// The parameters that the program or the grid depends on.
    params: Vec<ParamId>,
    reads_data: bool,
    /// Those that the program compares with, divides by or counts in.
    literals: Vec<i64>,
    random: fastrand::Rng,
    tried: FxHashSet<Launch>,
    pub(super) steps: u64,
}

fn range(param: &Param) -> Range {
    if param.ty == Type::F32 { Range::new(-1 << 24, 1 << 24) } else { param.range }
}

/// The value nearest to zero.
fn least(range: Range) -> i64 {
    0.max(range.min).min(range.max)
}

/// Whether a kernel may go another way where a value passes a literal operand, or a multiple of it.
fn steers_by_literal(op: Binary) -> bool {
    use Binary::*;
    matches!(op, Div | Rem | And | Min | Max | Lt | Le | Eq | Ne)
}

impl<'p> Search<'p> {
    pub(super) fn new(program: &'p Program<'p>, registers: &'p Registers) -> Self {
        let (graph, mut sizes) = (program.graph, FxHashSet::default());
        let maps =
            graph.signature.tensor_maps.values().iter().flat_map(|map| map.sizes.iter().copied());
        let mut pending: Vec<_> = maps.chain([graph.signature.workgroups]).collect();
        while let Some(id) = pending.pop() {
            pending
                .extend(sizes.insert(id).then(|| graph.exprs[id].operands()).into_iter().flatten());
        }
        let literal = |id| match graph.exprs[id] {
            Expr::Constant(value) => value.as_int().or(value.as_float().map(|float| float as i64)),
            _ => None,
        };
        let (mut params, mut literals) = (Vec::new(), Vec::new());
        for id in graph.exprs.ids().filter(|id| program.slice.exprs[*id] || sizes.contains(id)) {
            match graph.exprs[id] {
                Expr::Param(param) => params.push(param),
                expr @ Expr::Binary(op, ..) if steers_by_literal(op) => {
                    literals.extend(expr.operands().filter_map(literal))
                }
                _ => {}
            }
        }
        for line in &program.lines {
            if let Step::Define(&Op::Assign { value, .. }) = line.step {
                literals.push(graph.exprs.split_constant(value).1);
            }
        }
        literals.sort_unstable();
        literals.dedup();
        let is_data =
            |op: &Op| !matches!(op, Op::Assign { .. } | Op::Shuffle { .. } | Op::Store { .. });
        let reads_data =
            program.lines.iter().any(|line| matches!(line.step, Step::Define(op) if is_data(op)));
        let (random, tried) = (fastrand::Rng::with_seed(1), FxHashSet::default());
        Self { program, registers, params, reads_data, literals, random, tried, steps: 0 }
    }

    /// The violations of some launch, unless none is found within `budget` further steps.
    pub(super) fn run(&mut self, budget: u64) -> Option<Vec<Violation>> {
        let (end, smallest) = (self.steps + budget, self.smallest());
        let mut launch = smallest.clone();
        while self.steps < end {
            self.steps += 200;
            // Most faults show early, so most launches are cut short.
            let limit =
                if launch == smallest { LONG_RUN } else { SHORT_RUN >> self.random.u32(..4) };
            if self.tried.insert(launch.clone())
                && let Some(found) =
                    self.faults(self.program, &launch, false, limit).into_iter().next()
            {
                let launch = self.shrink(launch, &found);
                return Some(self.explain(&launch, found));
            }
            launch = self.draw();
        }
        None
    }

    fn smallest(&self) -> Launch {
        let params = self.program.graph.signature.params.values();
        Launch {
            arguments: params.iter().map(|param| least(range(param))).collect(),
            cluster: 0,
            data: 0,
            elected: 0,
        }
    }

    /// A launch with a few of its values raised.
    fn draw(&mut self) -> Launch {
        let (mut launch, graph) = (self.smallest(), self.program.graph);
        let share = [2, 3, 5][self.random.usize(..3)].min(self.params.len() as u32).max(1);
        for index in 0..self.params.len() {
            let id = self.params[index];
            if self.random.u32(..share) == 0 || self.random.u32(..4) == 0 {
                launch.arguments[id.index()] = self.draw_within(range(&graph.signature.params[id]));
            }
        }
        if self.reads_data && self.random.u32(..4) > 0 {
            launch.data = self.draw_within(Range::of(Type::I32));
        }
        if self.program.slice.reads(Expr::Hardware(Hardware::Elected)) {
            launch.elected = self.random.i64(0..graph.target.lanes.into());
        }
        let last = self.clusters(&launch) - 1;
        if last > 0
            && self.random.bool()
            && self.program.slice.reads(Expr::Hardware(Hardware::Workgroup))
        {
            launch.cluster = self.draw_within(Range::new(0, last));
        }
        launch
    }

    /// Small values, those near the kernel's literals and their products, and those of any size.
    fn draw_within(&mut self, range: Range) -> i64 {
        let Self { random, literals, .. } = self;
        let [a, b] = [(); 2].map(|()| random.choice(&*literals).copied().unwrap_or(1));
        let (bits, near) = (random.u32(1..14), [-1, 0, 0, 1][random.usize(..4)]);
        let value = match random.u32(..16) {
            0..3 => least(range).saturating_add(random.i64(1..=4)),
            3..6 => a.saturating_add(near),
            6..8 => a.saturating_mul(random.i64(1..=8)).saturating_add(near),
            8 => a.saturating_mul(b).saturating_add(near),
            9 => a.saturating_neg().saturating_add(near),
            10 => range.max.saturating_sub(random.i64(0..=1)),
            11 => random.i64(range.min..=range.max),
            _ => least(range).saturating_add(random.i64(0..1 << bits)),
        };
        value.clamp(range.min, range.max)
    }

    fn clusters(&mut self, launch: &Launch) -> i64 {
        let graph = self.program.graph;
        let arguments = graph.signature.params.values().iter().zip(&launch.arguments);
        let arguments: Vec<_> =
            arguments.map(|(param, &value)| Scalar::from_int(param.ty, value)).collect();
        self.steps += graph.exprs.ids().len() as u64 / 8;
        let workgroups = graph
            .exprs
            .at_launch(&arguments)
            .and_then(|values| values.size(graph.signature.workgroups));
        workgroups.map_or(0, |count| (count / u64::from(graph.signature.cluster)) as i64)
    }

    /// What one launch shows within `limit` steps: the first fault, or all with their nodes `apart`.
    fn faults(
        &mut self,
        program: &Program<'_>,
        launch: &Launch,
        apart: bool,
        limit: u64,
    ) -> Vec<Violation> {
        self.outcome(program, self.registers, launch, apart, limit).0
    }

    /// Also says whether the launch was followed to its end.
    fn outcome(
        &mut self,
        program: &Program<'_>,
        registers: &Registers,
        launch: &Launch,
        apart: bool,
        limit: u64,
    ) -> (Vec<Violation>, bool) {
        let (mut trace, steps, outcome) =
            Walk::run(program, registers, Subject::Launch(launch, apart), limit);
        self.steps += steps;
        if matches!(outcome, Err(Stop::Illegal)) || trace.graph.edge_count() == 0 {
            return (Vec::new(), false);
        }
        trace.lacks_writes |= outcome.is_err();
        let (violations, steps) = order::check(program, &mut trace, apart, limit);
        self.steps += steps.unwrap_or(limit);
        (violations, outcome.is_ok() && steps.is_some())
    }

    /// Moves each value towards its least for as long as the same rule is broken.
    fn shrink(&mut self, mut launch: Launch, found: &Violation) -> Launch {
        let (smallest, end) = (self.smallest(), self.steps + POLISH);
        let count = launch.arguments.len() + 3;
        let value = |launch: &mut Launch, index: usize, new: Option<i64>| {
            let place = match index.checked_sub(3) {
                Some(param) => &mut launch.arguments[param],
                None => [&mut launch.cluster, &mut launch.data, &mut launch.elected][index],
            };
            *place = new.unwrap_or(*place);
            *place
        };
        for (bisects, index) in [false, true]
            .into_iter()
            .flat_map(|bisects| (0..count).map(move |index| (bisects, index)))
        {
            let mut clean = i128::from(value(&mut smallest.clone(), index, None));
            let (mut next, least) = (clean, clean);
            while let faulty = i128::from(value(&mut launch, index, None))
                && next != faulty
                && self.steps < end
            {
                let mut smaller = launch.clone();
                value(&mut smaller, index, Some(next as i64));
                let faults = self.faults(self.program, &smaller, false, SHORT_RUN);
                let still =
                    faults.first().is_some_and(|first| first.constraint == found.constraint);
                let faulty = if still { next } else { faulty };
                if still {
                    launch = smaller
                } else {
                    clean = next
                }
                if !bisects || (faulty - clean).abs() <= 1 {
                    break;
                }
                // Small values first, since large ones may be cut short before their fault.
                let reach = 4 * (clean - least).abs() + 1;
                next = clean + ((faulty - clean) / 2).clamp(-reach, reach);
            }
        }
        launch
    }

    /// All that is wrong with a launch, in which `found` is.
    fn explain(&mut self, launch: &Launch, found: Violation) -> Vec<Violation> {
        let mut violations = self.faults(self.program, launch, true, LONG_RUN);
        if violations.is_empty() {
            violations.push(found);
        }
        violations.splice(..0, self.wrong_parity(launch));
        let launch = self.describe(launch);
        if !launch.is_empty() {
            violations.iter_mut().for_each(|found| found.cause += &format!(", when {launch}"));
        }
        violations
    }

    /// The waits whose opposite parity makes a faulty launch sound: one, or all that share a parity.
    fn wrong_parity(&mut self, launch: &Launch) -> Option<Violation> {
        let (graph, end) = (self.program.graph, self.steps + POLISH);
        let waits = self.program.lines.iter().filter_map(|line| match line.step {
            Step::Effect(&Op::PhaseWait { barrier, parity, .. }) => {
                Some((line.site.node, barrier.buffer, parity))
            }
            _ => None,
        });
        let waits: Vec<_> = waits.take(64).collect();
        let sharing = |parity| {
            waits
                .iter()
                .filter(move |wait| wait.2 == parity && graph.exprs.time(parity) == Time::Run)
        };
        let alone = waits.iter().map(|wait| vec![*wait]);
        let together = waits
            .iter()
            .map(|wait| sharing(wait.2).copied().collect::<Vec<_>>())
            .filter(|all| all.len() > 1);
        let blamed = alone.chain(together).find(|waits| {
            self.steps < end && self.is_sound_if_flipped(launch, waits.iter().map(|wait| wait.0))
        })?;
        let cause = format!(
            "this wait on {} has the wrong parity: with the other, the launch has no fault",
            Names(graph).buffer(blamed[0].1)
        );
        Some(Violation::new(Rule::BarrierPhases.name(), blamed.iter().map(|wait| wait.0), cause))
    }

    fn is_sound_if_flipped(
        &mut self,
        launch: &Launch,
        waits: impl Iterator<Item = ControlTag>,
    ) -> bool {
        let mut graph = self.program.graph.clone();
        self.steps += 4 * graph.control.tag_count() as u64;
        let one = graph.exprs.int(Type::I32, 1);
        for node in waits {
            if let Op::PhaseWait { parity, .. } = &mut graph.control[node] {
                *parity = graph.exprs.binary(Binary::Xor, *parity, one);
            }
        }
        let writers = Writers::new(&graph);
        let program = Program::new(Slice::new(&graph, self.program.slice.schedule, &writers));
        let (violations, ended) =
            self.outcome(&program, &Registers::new(&program), launch, false, SHORT_RUN);
        ended && violations.is_empty()
    }

    fn describe(&self, launch: &Launch) -> String {
        let signature = &self.program.graph.signature;
        let params = signature.params.iter().filter(|(id, _)| self.params.contains(id));
        let mut parts: Vec<_> = params
            .take(NAMED_ARGUMENTS)
            .map(|(id, param)| {
                format!("{} = {}", param.name.escape_debug(), launch.arguments[id.index()])
            })
            .collect();
        if launch.cluster != 0 {
            parts.push(format!("workgroup = {}", launch.cluster * i64::from(signature.cluster)));
        }
        if launch.data != 0 {
            parts.push(format!("data = {}", launch.data));
        }
        if launch.elected != 0 {
            parts.push(format!("elected lane = {}", launch.elected));
        }
        parts.join(", ")
    }
}
