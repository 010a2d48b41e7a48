//! Checks that find a kernel's races, hangs and missing fences with no data and no launch.
//!
//! [`KernelGraph::check`] runs them all. They cut the kernel down to what decides its
//! synchronisation and its shared addresses, choose a few small launches that take its branches and
//! wrap its rings, and follow one cluster through each. [`explore`] also tells how far that went.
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
mod clock;
mod cluster;
mod demands;
mod evaluator;
mod findings;
mod lanes;
mod program;
mod scout;
mod slice;
mod structure;
mod walker;
mod witness;

use cluster::{Cluster, Explorer, Stop};
use demands::DemandTable;
use evaluator::{Evaluator, Launch};
pub use findings::Rule;
use program::{Program, Step};
use rustc_hash::FxHashSet;
use slice::{Slice, Writers};

use crate::{
    ConstraintStatus, ControlTag, KernelGraph, Schedule, Violation, constraint,
    expr::{Expr, Hardware},
};

/// The steps after which no further launch is begun: a few milliseconds.
const BUDGET: u64 = 200_000;
/// The steps after which a launch is given up: a fraction of a second.
const LIMIT: u64 = 6_000_000;

/// The most arguments that a cause names.
const NAMED_ARGUMENTS: usize = 16;

/// What the safety checks found, and how much of the kernel they saw.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exploration {
    /// All that is unsafe.
    pub violations: Vec<Violation>,
    /// The launches that were followed, each as its arguments that matter: `k = 385, n = 1`.
    pub launches: Vec<String>,
    /// Whether there were any, and each was followed to its end or to a fault.
    pub complete: bool,
    /// The nodes that synchronise or reach shared memory, but in none of those launches.
    pub unreached: Vec<ControlTag>,
    /// The work that it took, in steps of one wave. It does not depend on the machine.
    pub steps: u64,
}

/// Runs the safety checks alone, or says why the graph is not fit for them.
pub fn explore(graph: &KernelGraph) -> Result<Exploration, ConstraintStatus> {
    constraint::well_formed(graph).into_result()?;
    let schedule = graph.control.schedule().map_err(|_| graph.check())?;
    Ok(run(graph, &schedule))
}

/// All that is unsafe in a graph that is walkable and well formed.
pub(crate) fn check(graph: &KernelGraph, schedule: &Schedule) -> Vec<Violation> {
    run(graph, schedule).violations
}

fn run(graph: &KernelGraph, schedule: &Schedule) -> Exploration {
    let writers = Writers::new(graph);
    let mut exploration = Exploration::default();
    if graph.target.lanes.max(graph.signature.cluster) <= lanes::Mask::BITS {
        let (table, empty) = (DemandTable::new(graph), || Slice::new(graph, schedule, &writers));
        let mut evaluator = Evaluator::new(graph);
        let merged = Program::protocol(empty(), &table, FxHashSet::default());
        let launches = witness::choose(empty(), &merged, &mut evaluator);
        let doubts;
        (exploration, doubts) = follow(&merged, &table, &mut evaluator, &launches, BUDGET);
        if !doubts.is_empty() {
            let finer = Program::protocol(empty(), &table, doubts);
            let (second, _) = follow(&finer, &table, &mut evaluator, &launches, LIMIT);
            // It is slower, and may have been given up before it came to all the faults.
            if second.complete || second.violations.len() >= exploration.violations.len() {
                exploration = second;
            }
        }
    }
    let structural = structure::shared_limit(graph)
        .into_iter()
        .chain(structure::scratch_resets(graph, &writers));
    exploration.violations.splice(..0, structural);
    exploration
}

/// Follows the launches in turn, until it has taken `budget` steps. Also returns the merged
/// accesses that are, or may be, at fault.
fn follow<'g>(
    program: &Program<'g>,
    table: &DemandTable<'g>,
    evaluator: &mut Evaluator<'g>,
    launches: &[Launch],
    budget: u64,
) -> (Exploration, FxHashSet<ControlTag>) {
    let start = evaluator.work;
    let mut explorer = Explorer {
        program,
        table,
        evaluator,
        areas: Default::default(),
        findings: Default::default(),
        doubts: FxHashSet::default(),
        reached: vec![false; program.lines.len()],
    };
    let (mut followed, mut complete) = (Vec::new(), true);
    for launch in launches {
        if explorer.evaluator.work > start + budget {
            break;
        }
        let known = explorer.findings.violations.len();
        explorer.evaluator.start(launch);
        let outcome = Cluster::new(&mut explorer).run(start + LIMIT);
        if outcome == Err(Stop::Illegal) {
            explorer.findings.truncate(known);
            continue;
        }
        complete &= outcome != Err(Stop::Undecided);
        let launch = describe(&program.slice, launch);
        if !launch.is_empty() {
            let found = explorer.findings.violations[known..].iter_mut();
            found.for_each(|found| found.cause += &format!(", when {launch}"));
        }
        followed.push(launch);
    }
    let unreached = program.lines.iter().zip(explorer.reached).filter_map(|(line, reached)| {
        (!reached && matches!(line.step, Step::Effect(_))).then_some(line.node)
    });
    let exploration = Exploration {
        violations: explorer.findings.violations,
        complete: complete && !followed.is_empty(),
        launches: followed,
        unreached: unreached.collect(),
        steps: explorer.evaluator.work,
    };
    (exploration, explorer.doubts)
}

fn describe(slice: &Slice<'_>, launch: &Launch) -> String {
    let signature = &slice.graph.signature;
    let params = signature.params.iter().filter(|&(id, _)| slice.reads(Expr::Param(id)));
    let mut parts: Vec<_> = params
        .take(NAMED_ARGUMENTS)
        .map(|(id, param)| format!("{} = {}", param.name.escape_debug(), launch.arguments[id]))
        .collect();
    if launch.cluster != 0 && slice.reads(Expr::Hardware(Hardware::Workgroup)) {
        parts.push(format!("workgroup = {}", launch.cluster * i64::from(signature.cluster)));
    }
    if launch.guess != 0 {
        parts.push(format!("data = {}", launch.guess));
    }
    parts.join(", ")
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/checks.md")]
struct Manual;
