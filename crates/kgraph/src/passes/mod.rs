//! Passes that rewrite any kernel graph, and the pipeline that checks their work.
//!
//! ```
//! use kgraph::{Builder, Target, passes::{CleanUp, Pipeline, Unroll}, signature::Usage};
//!
//! let b = Builder::new("fill", Target::SM_80, 32);
//! let y = b.global("y", Usage::Output, 4);
//! let rows = b.for_each(4, |row| (y + (row * 32 + b.lane()) * 4).store(1.0));
//! let mut graph = b.finish();
//! Pipeline::new().then(Unroll::fully(rows)).then(CleanUp).run(&mut graph)?;
//! assert!(graph.control.get(rows).is_none());
//! # Ok::<(), kgraph::passes::PipelineError>(())
//! ```

mod barriers;
mod clean_up;
mod copy;
mod counted;
mod dependencies;
mod fuse;
mod prefetch;
mod unroll;

pub use barriers::PlaceBarriers;
pub use clean_up::CleanUp;
pub use fuse::FuseLoops;
pub use prefetch::SoftwarePipeline;
pub use unroll::Unroll;

use crate::{Constraint, ConstraintStatus, ControlTag, KernelGraph, ScheduleError};

/// A rewrite of a kernel graph.
pub trait Pass {
    /// What a failure calls it.
    fn name(&self) -> &str;

    /// Rewrites a graph that passes [`KernelGraph::check_structure`] and the preconditions.
    fn apply(&self, graph: &mut KernelGraph) -> Result<(), PassError>;

    /// What must hold before it.
    fn preconditions(&self) -> Vec<&Constraint<'_>> {
        Vec::new()
    }

    /// What must hold after it, and after every later pass.
    fn postconditions(&self) -> Vec<&Constraint<'_>> {
        Vec::new()
    }
}

/// Why a pass cannot do its work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PassError {
    /// The control graph cannot be walked.
    #[error(transparent)]
    Unwalkable(#[from] ScheduleError),
    /// A node is not what the pass needs.
    #[error("node {node} {cause}")]
    Unsuitable {
        /// The node.
        node: ControlTag,
        /// What is wrong with it, to follow its name.
        cause: String,
    },
}

impl PassError {
    /// An [`Unsuitable`](Self::Unsuitable) node.
    pub(crate) fn at(node: ControlTag, cause: impl Into<String>) -> Self {
        Self::Unsuitable { node, cause: cause.into() }
    }
}

/// Where and why a [`Pipeline`] stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PipelineError {
    /// A constraint does not hold before any pass has run.
    #[error("before the first pass: {0}")]
    Input(ConstraintStatus),
    /// A pass's precondition does not hold.
    #[error("before pass {0}: {1}")]
    Precondition(String, ConstraintStatus),
    /// A pass gave up.
    #[error("in pass {0}: {1}")]
    Pass(String, PassError),
    /// A constraint does not hold after a pass.
    #[error("after pass {0}: {1}")]
    Postcondition(String, ConstraintStatus),
}

/// Passes in order, with constraints checked between them.
///
/// The graph's structure is checked at the start and after each pass. Its safety is checked after
/// the last, since earlier passes may leave barriers to later ones.
#[derive(Default)]
#[must_use]
pub struct Pipeline<'a> {
    passes: Vec<Box<dyn Pass + 'a>>,
    constraints: Vec<Box<Constraint<'a>>>,
}

impl<'a> Pipeline<'a> {
    /// No passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a pass after the others.
    pub fn then(mut self, pass: impl Pass + 'a) -> Self {
        self.passes.push(Box::new(pass));
        self
    }

    /// Adds a constraint that must hold at the start and after each pass.
    pub fn require(mut self, constraint: impl Fn(&KernelGraph) -> ConstraintStatus + 'a) -> Self {
        self.constraints.push(Box::new(constraint));
        self
    }

    /// Runs the passes, after which the graph passes [`KernelGraph::check`]. On failure the graph is
    /// left as it then was, to be printed or drawn.
    pub fn run(&self, graph: &mut KernelGraph) -> Result<(), PipelineError> {
        let mut constraints: Vec<&Constraint<'_>> = self.constraints.iter().map(|c| &**c).collect();
        let check = |graph: &KernelGraph, constraints: &[&Constraint<'_>], done: usize| {
            let is_last = done == self.passes.len();
            if is_last { graph.check() } else { graph.check_structure() }.into_result()?;
            graph.check_constraints(constraints).into_result()
        };
        check(graph, &constraints, 0).map_err(PipelineError::Input)?;
        for (pass, done) in self.passes.iter().zip(1..) {
            let name = || pass.name().to_owned();
            let ready = graph.check_constraints(&pass.preconditions()).into_result();
            ready.map_err(|status| PipelineError::Precondition(name(), status))?;
            pass.apply(graph).map_err(|error| PipelineError::Pass(name(), error))?;
            constraints.extend(pass.postconditions());
            check(graph, &constraints, done)
                .map_err(|s| PipelineError::Postcondition(name(), s))?;
        }
        Ok(())
    }
}
