//! Proves that a kernel has no race, hang or missing fence for any arguments, or finds a launch
//! that has one.
//!
//! [`KernelGraph::check`] runs these checks, and [`verify`] runs them alone. `docs/checks.md` has
//! the rules and the method.
//!
//! ```
//! use kgraph::{Builder, Target, Type, safety::Rule};
//!
//! let builder = Builder::new("reverse", Target::SM_80, 64);
//! let row = builder.shared("row", 256, 4);
//! (row + builder.thread() * 4).store(1.0);
//! (row + (-builder.thread() + 63) * 4).load(Type::F32);
//! let status = builder.finish().check();
//! assert_eq!(status.violations[0].constraint, Rule::NoRaces.name());
//! ```

mod areas;
mod demands;
mod evaluator;
mod facts;
mod findings;
mod interner;
mod names;
mod order;
mod program;
mod registers;
mod slice;
mod structure;
mod term;
mod trace;
mod variation;
mod walk;
mod witness;

pub use findings::Rule;
use program::Program;
use registers::Registers;
use slice::{Slice, Writers};
use walk::{Precision, Stop, Subject, Walk};

use crate::{ConstraintStatus, KernelGraph, Schedule, Violation, constraint};

/// The [`constraint`](Violation::constraint) of the row that says why a kernel is undecided.
pub(crate) const UNDECIDED: &str = "Undecided";

/// Each attempt at a proof, and the steps that the search for a fault gets if it fails.
const ATTEMPTS: [(Precision, u64); 4] = [
    (Precision { peeled_trips: 1, forks_always: false }, 2_000_000),
    (Precision { peeled_trips: 4, forks_always: true }, 0),
    (Precision { peeled_trips: 40, forks_always: true }, 0),
    (Precision { peeled_trips: 1 << 20, forks_always: true }, 20_000_000),
];
/// The steps that each attempt may take, beyond those that the kernel's length calls for.
const PROOF_STEPS: u64 = 4_000_000;
/// The first attempt's, which proves nearly every safe kernel. One whose ping-pong consumers each
/// choose among four results with barriers of their own takes 25 million.
const FIRST_PROOF_STEPS: u64 = 40_000_000;

/// What the safety checks make of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// No rule is broken, for any arguments in their declared ranges.
    Safe,
    /// These are, by the launch that each names.
    Unsafe(Vec<Violation>),
    /// There is neither a proof nor a faulty launch. This says what stands in the way.
    Undecided(Violation),
}

impl Verdict {
    /// Its rows in a report: none if the kernel is safe.
    fn into_violations(self) -> Vec<Violation> {
        match self {
            Self::Safe => Vec::new(),
            Self::Unsafe(violations) => violations,
            Self::Undecided(reason) => vec![reason],
        }
    }
}

impl KernelGraph {
    /// Checks all the default constraints. The safety of memory and synchronisation is examined
    /// once the graph is walkable and well formed.
    pub fn check(&self) -> ConstraintStatus {
        let (mut status, schedule) = self.structure();
        status.extend(
            schedule.into_iter().flat_map(|schedule| verdict(self, &schedule).into_violations()),
        );
        self.located(status)
    }
}

/// Runs the safety checks alone, or says why the graph is not fit for them.
///
/// ```
/// use kgraph::{Builder, Target, Type, safety::{Verdict, verify}};
///
/// let k = Builder::new("meet", Target::SM_80, 64);
/// k.for_range(0, k.param("n", Type::I32, 1..=1 << 30), 1, |_| k.barrier());
/// assert_eq!(verify(&k.finish()), Ok(Verdict::Safe));
/// ```
pub fn verify(graph: &KernelGraph) -> Result<Verdict, ConstraintStatus> {
    constraint::well_formed(graph).into_result()?;
    let schedule = graph.control.schedule().map_err(|_| graph.check())?;
    Ok(verdict(graph, &schedule))
}

/// For a graph that is walkable and well formed.
fn verdict(graph: &KernelGraph, schedule: &Schedule) -> Verdict {
    let writers = Writers::new(graph);
    let mut violations: Vec<_> = structure::shared_limit(graph).into_iter().collect();
    violations.extend(structure::scratch_resets(graph, &writers));
    match decide(&Program::new(Slice::new(graph, schedule, &writers))) {
        Verdict::Unsafe(found) => violations.extend(found),
        Verdict::Undecided(reason) if violations.is_empty() => {
            return Verdict::Undecided(reason.located(graph));
        }
        _ if violations.is_empty() => return Verdict::Safe,
        _ => {}
    }
    Verdict::Unsafe(violations.into_iter().map(|violation| violation.located(graph)).collect())
}

fn decide(program: &Program<'_>) -> Verdict {
    let (graph, root) = (program.graph, program.slice.schedule.root());
    if graph.target.lanes.max(graph.signature.cluster) > term::Mask::BITS
        || !program.demands.is_complete()
    {
        let cause =
            "the checks follow at most 64 lanes, 64 workgroups in a cluster and 62 accumulators";
        return Verdict::Undecided(Violation::new(UNDECIDED, [root], cause));
    }
    let registers = &Registers::new(program);
    // A lane that kernels do not single out knows the least, so it stands for all where it can.
    let unremarkable = (graph.target.lanes - 1) * 5 / 8;
    let mut elected = match registers.variation.depends_on_elected_lane(program) {
        true => 0..graph.target.lanes,
        false => unremarkable..unremarkable + 1,
    };
    let (mut search, mut reason) = (None, None::<Violation>);
    for (precision, search_steps) in ATTEMPTS {
        let attempt = |lane| prove(program, registers, Subject::AllLaunches(precision, lane));
        let Some((failed, obstacle)) =
            elected.clone().find_map(|lane| Some((lane, attempt(lane).err()?)))
        else {
            return Verdict::Safe;
        };
        (elected.start, reason) = (failed, reason.or(obstacle));
        let search = search.get_or_insert_with(|| witness::Search::new(program, registers));
        if let Some(violations) = search.run(search_steps) {
            return Verdict::Unsafe(violations);
        }
    }
    let too_long = || {
        Violation::new(UNDECIDED, [root], "the kernel has more states than the checks can follow")
    };
    Verdict::Undecided(reason.unwrap_or_else(too_long))
}

/// Fails with what stands in the way, or with nothing if it ran out of steps.
fn prove(
    program: &Program<'_>,
    registers: &Registers,
    subject: Subject<'_>,
) -> Result<(), Option<Violation>> {
    let graph = program.graph;
    let size = (program.lines.len() + graph.exprs.ids().len() / 4) as u64;
    let is_first = matches!(subject, Subject::AllLaunches(precision, _) if !precision.forks_always);
    let limit = if is_first { FIRST_PROOF_STEPS } else { PROOF_STEPS }
        + (8 * size * u64::from(graph.waves() * graph.signature.cluster)).min(16 * PROOF_STEPS);
    let suspect = |rule: &str, nodes, cause: &str| {
        Some(Violation::new(
            UNDECIDED,
            nodes,
            format!("{rule} is not proved, and no launch was found to break it: perhaps {cause}"),
        ))
    };
    let (mut trace, _, outcome) = Walk::run(program, registers, subject, limit);
    match outcome {
        Ok(()) => {}
        // No launch is legal.
        Err(Stop::Illegal) => return Ok(()),
        Err(Stop::Unknown(site, why)) => {
            return Err(Some(Violation::new(UNDECIDED, [site.node], why)));
        }
        Err(Stop::OutOfSteps | Stop::Pause(_)) => return Err(None),
        Err(Stop::Alarm) => {
            return Err(trace.alarms.last().and_then(|alarm| {
                suspect(
                    alarm.rule.name(),
                    alarm.sites.iter().map(|site| site.node).collect(),
                    &alarm.cause,
                )
            }));
        }
    }
    let (violations, steps) = order::check(program, &mut trace, false, limit);
    match violations.into_iter().next() {
        Some(found) => Err(suspect(found.constraint, found.nodes, &found.cause)),
        None => steps.map(drop).ok_or(None),
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/checks.md")]
struct Manual;
