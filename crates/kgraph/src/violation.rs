//! What a check of a graph finds.

use std::fmt;

use crate::{ControlTag, KernelGraph, Source};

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
