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
use slice::{Slice, Writers};

use crate::{
    ConstraintStatus, ControlTag, KernelGraph, Schedule, Violation, constraint,
    expr::{Expr, Hardware},
};

/// The steps after which no further launch is begun: a few milliseconds.
const BUDGET: u64 = 400_000;
/// The steps after which a launch is given up: a fraction of a second.
const LIMIT: u64 = 6_000_000;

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
    let mut violations = Vec::from_iter(structure::shared_limit(graph));
    violations.extend(structure::scratch_resets(graph, &writers));
    if graph.target.lanes.max(graph.signature.cluster) > lanes::Mask::BITS {
        return Exploration { violations, ..Exploration::default() };
    }

    let (table, empty) = (DemandTable::new(graph), || Slice::new(graph, schedule, &writers));
    let program = Program::protocol(empty(), &table);
    let mut explorer = Explorer {
        program: &program,
        table: &table,
        evaluator: Evaluator::new(graph),
        areas: Default::default(),
        findings: Default::default(),
        reached: vec![false; program.lines.len()],
    };
    let witnesses = witness::choose(empty(), &program, &mut explorer.evaluator);
    let start = explorer.evaluator.work;

    let (mut launches, mut complete) = (Vec::new(), true);
    for launch in witnesses {
        if explorer.evaluator.work > start + BUDGET {
            break;
        }
        let known = explorer.findings.violations.len();
        explorer.evaluator.start(&launch);
        match Cluster::new(&mut explorer).run(start + LIMIT) {
            Err(Stop::Illegal) => explorer.findings.truncate(known),
            outcome => {
                complete &= outcome != Err(Stop::Undecided);
                let launch = describe(&program.slice, &launch);
                for found in
                    explorer.findings.violations[known..].iter_mut().filter(|_| !launch.is_empty())
                {
                    found.cause += &format!(", when {launch}");
                }
                launches.push(launch);
            }
        }
    }

    let unreached = program.lines.iter().zip(explorer.reached).filter_map(|(line, reached)| {
        (!reached && matches!(line.step, Step::Effect(_))).then_some(line.node)
    });
    violations.extend(explorer.findings.violations);
    Exploration {
        violations,
        complete: complete && !launches.is_empty(),
        launches,
        unreached: unreached.collect(),
        steps: explorer.evaluator.work,
    }
}

fn describe(slice: &Slice<'_>, launch: &Launch) -> String {
    let signature = &slice.graph.signature;
    let params = signature.params.iter().filter(|&(id, _)| slice.reads(Expr::Param(id)));
    let mut parts: Vec<_> = params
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
