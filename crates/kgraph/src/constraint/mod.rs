//! What must hold of a kernel graph, and the report of what does not.
//!
//! A constraint is any function from a graph to a [`ConstraintStatus`]:
//!
//! ```
//! use kgraph::{Builder, ConstraintStatus, KernelGraph, Op, Target, Violation};
//!
//! fn no_nops(graph: &KernelGraph) -> ConstraintStatus {
//!     let nops = graph.control.nodes().filter(|(_, op)| **op == Op::Nop);
//!     nops.map(|(tag, _)| Violation::new("No Nops", [tag], "it does nothing")).collect()
//! }
//!
//! let builder = Builder::new("idle", Target::SM_80, 32);
//! builder.push(Op::Nop);
//! let graph = builder.finish();
//! assert!(graph.check().satisfied);
//! assert_eq!(graph.check_constraints(&[&no_nops]).explanation, "No Nops: it does nothing (node 2)");
//! ```

mod ambiguity;
mod budgets;
mod nodes;
mod signature;
mod structure;
mod types;

use std::fmt;

pub use budgets::register_raises;
pub use nodes::well_formed;
pub use structure::{
    no_dangling_mappings, no_redundant_set_coordinates, single_control_root, walkable_control_graph,
};

use crate::{ControlTag, KernelGraph, Schedule, Source, safety};

/// A condition on a whole graph.
pub type Constraint<'a> = dyn Fn(&KernelGraph) -> ConstraintStatus + 'a;

impl KernelGraph {
    /// Checks all the default constraints. The safety of memory and synchronisation is examined
    /// once the graph is walkable and well formed.
    pub fn check(&self) -> ConstraintStatus {
        let (mut status, schedule) = self.structure();
        status.extend(
            schedule
                .into_iter()
                .flat_map(|schedule| safety::verdict(self, &schedule).into_violations()),
        );
        self.located(status)
    }

    /// Checks the default constraints but for safety: all that a pass may rely on.
    pub fn check_structure(&self) -> ConstraintStatus {
        self.located(self.structure().0)
    }

    /// The same violations, each with the sources of its nodes.
    fn located(&self, status: ConstraintStatus) -> ConstraintStatus {
        status.violations.into_iter().map(|violation| violation.located(self)).collect()
    }

    /// Also gives the schedule, if the graph is walkable and well formed.
    fn structure(&self) -> (ConstraintStatus, Option<Schedule>) {
        let mut status = well_formed(self);
        let is_well_formed = status.satisfied;
        status.merge(no_dangling_mappings(self));
        let Ok(schedule) = self.control.schedule() else {
            status.merge(self.check_constraints(&[&single_control_root, &walkable_control_graph]));
            return (status, None);
        };
        status.extend(structure::redundant_set_coordinates(self, &schedule));
        if is_well_formed {
            status.extend(ambiguity::ambiguous_nodes(self, &schedule));
        }
        (status, is_well_formed.then_some(schedule))
    }

    /// Checks these constraints, and no others.
    pub fn check_constraints(&self, constraints: &[&Constraint<'_>]) -> ConstraintStatus {
        let mut status = ConstraintStatus::default();
        constraints.iter().for_each(|constraint| status.merge(constraint(self)));
        status
    }
}

/// One place where a constraint does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The constraint's name, such as `Single Control Root`.
    pub constraint: &'static str,
    /// The nodes at fault, the most telling first.
    pub nodes: Vec<ControlTag>,
    /// What is wrong, in one line.
    pub cause: String,
    /// Where the first few nodes were written, as far as that is known.
    pub sources: Vec<Source>,
}

/// The most nodes that a violation's line names, and that its sources are given for.
const SHOWN: usize = 8;

impl Violation {
    /// A violation of `constraint` by `nodes`.
    pub fn new(
        constraint: &'static str,
        nodes: impl IntoIterator<Item = ControlTag>,
        cause: impl Into<String>,
    ) -> Self {
        Self {
            constraint,
            nodes: nodes.into_iter().collect(),
            cause: cause.into(),
            sources: Vec::new(),
        }
    }

    /// Looks its sources up in the graph that has its nodes.
    #[must_use]
    pub(crate) fn located(mut self, graph: &KernelGraph) -> Self {
        for source in self.nodes.iter().filter_map(|&node| graph.control.source(node)) {
            if self.sources.len() < SHOWN && !self.sources.contains(source) {
                self.sources.push(source.clone());
            }
        }
        self
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.constraint, self.cause)?;
        let shown: Vec<_> = self.nodes.iter().take(SHOWN).map(ToString::to_string).collect();
        match self.nodes.len() {
            0 => Ok(()),
            1 => write!(f, " (node {})", shown[0]),
            2..=SHOWN => write!(f, " (nodes {})", shown.join(", ")),
            len => write!(f, " (nodes {} and {} more)", shown.join(", "), len - SHOWN),
        }?;
        let mut sources = [" at "].into_iter().chain(std::iter::repeat(", ")).zip(&self.sources);
        sources.try_for_each(|(lead, source)| write!(f, "{lead}{source}"))
    }
}

/// Whether some constraints hold, and why not. The default is satisfied, with no explanation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{explanation}")]
#[must_use]
pub struct ConstraintStatus {
    /// Whether all hold.
    pub satisfied: bool,
    /// A line for each violation, and for each other text that was combined in.
    pub explanation: String,
    /// The violations, in the order in which they were found.
    pub violations: Vec<Violation>,
}

impl Default for ConstraintStatus {
    fn default() -> Self {
        Self { satisfied: true, explanation: String::new(), violations: Vec::new() }
    }
}

impl ConstraintStatus {
    /// Stays satisfied only if `satisfied`, and adds `explanation`, unless empty, on a new line.
    pub fn combine(&mut self, satisfied: bool, explanation: &str) {
        self.satisfied &= satisfied;
        if !self.explanation.is_empty() && !explanation.is_empty() {
            self.explanation.push('\n');
        }
        self.explanation.push_str(explanation);
    }

    /// Combines all of `other` into this.
    pub fn merge(&mut self, other: Self) {
        self.combine(other.satisfied, &other.explanation);
        self.violations.extend(other.violations);
    }

    /// This status as an error, unless it is satisfied.
    pub fn into_result(self) -> Result<(), Self> {
        if self.satisfied { Ok(()) } else { Err(self) }
    }
}

impl Extend<Violation> for ConstraintStatus {
    fn extend<I: IntoIterator<Item = Violation>>(&mut self, violations: I) {
        for violation in violations {
            self.combine(false, &violation.to_string());
            self.violations.push(violation);
        }
    }
}

impl FromIterator<Violation> for ConstraintStatus {
    fn from_iter<I: IntoIterator<Item = Violation>>(violations: I) -> Self {
        let mut status = Self::default();
        status.extend(violations);
        status
    }
}

/// The cause of a violation, where only the first in each place is reported.
type Outcome<T = ()> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($cause:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($cause)*));
        }
    };
}
use require;
