//! Tells cheaply how much of a kernel a launch exercises, by running little but its control flow.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    LIMIT,
    evaluator::{Evaluator, Launch},
    lanes::Source,
    program::{Program, Step},
    slice::{Slice, is_shared},
    walker::{Event, Walker},
};
use crate::{
    ControlTag, ExprId, Op, Region,
    expr::{Expr, Time},
    op::Address,
    signature::Memory,
};

/// Trips that are enough for a loop whose shared addresses do not go round a ring.
const TRIPS: u32 = 3;
/// The most addresses that a ring is taken to have.
const RING: u32 = 64;
/// The steps that one launch may take, beyond those that the kernel's length calls for.
const FUEL: u64 = 30_000;

/// For each line, how far each of three goals was met. A branch is to be taken, skipped and split;
/// a loop to be repeated, skipped and split, and entered again after one trip and after more; a
/// probe to go round, and to stray.
pub(super) struct Goals(Vec<[u8; 3]>);

impl Goals {
    /// How much further these go than `other`.
    pub(super) fn beyond(&self, other: &Self) -> u64 {
        let pairs = self.0.as_flattened().iter().zip(other.0.as_flattened());
        pairs.map(|(met, &other)| u64::from(met.saturating_sub(other))).sum()
    }

    pub(super) fn include(&mut self, other: &Self) {
        let pairs = self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened());
        pairs.for_each(|(met, &other)| *met = other.max(*met));
    }
}

/// What one launch exercised.
pub(super) struct Reach {
    pub(super) goals: Goals,
    /// How many of the launch's conditions held.
    pub(super) conditions: usize,
    /// Whether all did.
    pub(super) legal: bool,
    /// Whether the launch ended, or already went out of bounds.
    pub(super) telling: bool,
    /// Whether some address never came round.
    pub(super) open_ended: bool,
}

/// A shared address in an innermost loop, which is to come round `laps` times at each entry.
#[derive(Clone, Copy)]
struct Probe {
    address: Address,
    within: ControlTag,
    laps: u32,
}

pub(super) struct Scout<'g> {
    pub(super) program: Program<'g>,
    probes: FxHashMap<ControlTag, Probe>,
    /// The first wave of each role.
    waves: Vec<u32>,
}

impl<'g> Scout<'g> {
    /// Follows the control flow of `protocol`. The `slice` may already hold other expressions.
    pub(super) fn new(mut slice: Slice<'g>, protocol: &Program<'g>) -> Self {
        let (mut waves, mut busy_loops) = (vec![0], FxHashSet::default());
        for line in &protocol.lines {
            match line.step {
                Step::Role(role) => waves.push(role.start),
                Step::Test(_) => _ = busy_loops.insert(line.node),
                _ => {}
            }
            if let Step::If(_) | Step::Test(_) | Step::Poll(_) | Step::Assert(_) = line.step {
                slice.keep(line.node);
            }
        }
        waves.sort_unstable();
        waves.dedup();
        let probes = probes(protocol);
        for (&tag, probe) in &probes {
            slice.keep(tag);
            slice.need(probe.address.offset);
        }
        let program = Program::new(slice, FxHashSet::default(), |tag| {
            (probes.contains_key(&tag) || busy_loops.contains(&tag), 0)
        });
        Self { program, probes, waves }
    }

    pub(super) fn no_goals(&self) -> Goals {
        Goals(vec![[0; 3]; self.program.lines.len()])
    }

    /// Whether every loop and both sides of every branch were run.
    pub(super) fn has_taken_all(&self, goals: &Goals) -> bool {
        self.program.lines.iter().zip(&goals.0).all(|(line, &[taken, skipped, _])| {
            match line.step {
                Step::If(_) => taken > 0 && (skipped > 0 || !self.has_else(line.node)),
                Step::Test(_) | Step::Poll(_) => taken > 0,
                _ => true,
            }
        })
    }

    fn has_else(&self, tag: ControlTag) -> bool {
        !self.program.slice.schedule.region(tag, Region::Else).is_empty()
    }

    pub(super) fn run(&self, evaluator: &mut Evaluator<'_>, launch: &Launch) -> Reach {
        let lines = &self.program.lines;
        let (Goals(mut goals), mut conditions) = (self.no_goals(), 0);
        let (mut legal, mut ended, mut strayed, mut open_ended) = (true, true, false, false);
        // For loops their entries and trips, and for probes the entry and the addresses in it.
        let mut loops = FxHashMap::<ControlTag, (u32, u32)>::default();
        let mut visits = FxHashMap::<ControlTag, (u32, u32, FxHashSet<i64>)>::default();

        let limit =
            evaluator.work + FUEL + (4 * (lines.len() * self.waves.len()) as u64).min(LIMIT / 8);
        evaluator.start(launch);

        'waves: for &wave in &self.waves {
            let mut walker = Walker::new(0, wave, evaluator.patterns.all);
            evaluator.forget(Time::Start);
            while let Some((index, event)) = walker.step(&self.program, evaluator) {
                let line = &lines[index];
                let met = match event {
                    Event::Nothing | Event::Demand(_) => continue,
                    Event::Enter => {
                        let (entries, trips) = loops.entry(line.node).or_default();
                        // A loop's test runs once more than its body, unless it comes last.
                        let is_first =
                            matches!(lines[index + 1].step, Step::Test(_) | Step::Poll(_));
                        let before = std::mem::take(trips).saturating_sub(is_first.into());
                        *entries += 1;
                        [(before == 1).into(), (before > 1).into(), 0]
                    }
                    Event::Assert { holds: true } => {
                        conditions += usize::from(goals[index][0] == 0);
                        [1, 0, 0]
                    }
                    Event::Assert { holds: false } => {
                        legal = false;
                        break 'waves;
                    }
                    Event::Branch { taken, skipped } => {
                        let trips = loops
                            .get_mut(&line.node)
                            .map_or(0, |(_, trips)| std::mem::replace(trips, *trips + 1));
                        let repeats = (trips + u32::from(taken)).min(TRIPS);
                        [repeats, (skipped && trips == 0).into(), (taken && skipped).into()]
                    }
                    Event::Effect(_) => {
                        let Probe { address, within, laps } = self.probes[&line.node];
                        let offset = evaluator.get(address.offset, &walker.context);
                        let at =
                            evaluator.patterns.int(offset, walker.lanes.trailing_zeros() as usize);
                        let (entry, count, seen) = visits.entry(line.node).or_default();
                        if std::mem::replace(entry, loops[&within].0) != loops[&within].0 {
                            *count = 0;
                            seen.clear();
                        }
                        *count += 1;
                        seen.insert(at);
                        let ring = seen.len() as u32;
                        let outside = offset.source == Source::Exact
                            && matches!(evaluator.graph.signature.buffers[address.buffer].memory,
                                Memory::Shared { bytes, .. } if at >= bytes.into());
                        strayed |= outside;
                        open_ended |= ring > RING;
                        [(laps * ring.min(RING) + 1).min(*count), outside.into(), 0]
                    }
                };
                for (goal, met) in goals[index].iter_mut().zip(met) {
                    *goal = (*goal).max(met as u8);
                }
                if evaluator.work > limit {
                    ended = false;
                    break 'waves;
                }
            }
        }

        Reach { goals: Goals(goals), conditions, legal, telling: ended || strayed, open_ended }
    }
}

/// In each innermost loop of unknown length, the first moving address in each shared buffer.
fn probes(protocol: &Program<'_>) -> FxHashMap<ControlTag, Probe> {
    let graph = protocol.slice.graph;
    let (mut probes, mut probed) = (FxHashMap::default(), FxHashSet::default());
    let (mut open, mut outer) = (Vec::new(), FxHashSet::default());
    for line in &protocol.lines {
        match line.step {
            Step::Enter if !has_fixed_length(&protocol.slice, line.node) => {
                outer.extend(open.last().copied());
                open.push(line.node);
            }
            Step::Repeat => _ = open.pop_if(|innermost| *innermost == line.node),
            Step::Effect(op) if let Some(&within) = open.last() => {
                op.for_each_address(|&address, _| {
                    if is_shared(graph, &address)
                        && graph.exprs.time(address.offset) == Time::Run
                        && probed.insert((within, address.buffer))
                    {
                        // A loop around this one supplies further laps.
                        let laps = if open.len() == 1 { 2 } else { 1 };
                        probes.entry(line.node).or_insert(Probe { address, within, laps });
                    }
                })
            }
            _ => {}
        }
    }
    probes.retain(|_, probe| !outer.contains(&probe.within));
    probes
}

/// Whether a loop counts from a start that reads no register to a literal.
fn has_fixed_length(slice: &Slice<'_>, tag: ControlTag) -> bool {
    let (control, exprs) = (&slice.graph.control, &slice.graph.exprs);
    let is_fixed = |id: ExprId| matches!(exprs.time(id), Time::Compile | Time::Start);
    match (&control[tag], slice.schedule.region(tag, Region::Initialize)) {
        (&Op::ForLoop { condition }, &[start]) => {
            matches!(exprs[condition], Expr::Binary(_, _, end) if exprs.as_int(end).is_some())
                && matches!(control[start], Op::Assign { value, .. } if is_fixed(value))
        }
        _ => false,
    }
}
