//! The best few solutions of a lookup.

use std::collections::BTreeSet;

use crate::Solution;

/// The different solutions found so far, up to a count.
pub(crate) struct Top<'a, S> {
    pub(crate) found: Vec<&'a S>,
    pub(crate) seen: BTreeSet<&'a S>,
    pub(crate) count: usize,
}

impl<'a, S: Solution> Top<'a, S> {
    pub(crate) fn missing(&self) -> usize {
        self.count - self.found.len()
    }

    pub(crate) fn has(&self, solution: &S) -> bool {
        self.seen.contains(solution)
    }

    pub(crate) fn extend(&mut self, solutions: impl IntoIterator<Item = &'a S>) {
        let mut solutions = solutions.into_iter();
        while self.missing() > 0
            && let Some(solution) = solutions.next()
        {
            if self.seen.insert(solution) {
                self.found.push(solution);
            }
        }
    }
}
