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
mod outcome;
mod signature;
mod structure;
mod types;

use crate::{KernelGraph, Schedule, violation::ConstraintStatus};

pub use budgets::register_raises;
pub use nodes::well_formed;
pub use structure::{
    no_dangling_mappings, no_redundant_set_coordinates, single_control_root, walkable_control_graph,
};

/// A condition on a whole graph.
pub type Constraint<'a> = dyn Fn(&KernelGraph) -> ConstraintStatus + 'a;

impl KernelGraph {
    /// Checks the default constraints but for safety: all that a pass may rely on.
    pub fn check_structure(&self) -> ConstraintStatus {
        self.located(self.structure().0)
    }

    /// The same violations, each with the sources of its nodes.
    pub(crate) fn located(&self, status: ConstraintStatus) -> ConstraintStatus {
        status.violations.into_iter().map(|violation| violation.located(self)).collect()
    }

    /// Also gives the schedule, if the graph is walkable and well formed.
    pub(crate) fn structure(&self) -> (ConstraintStatus, Option<Schedule>) {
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
