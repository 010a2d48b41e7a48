//! The requirements of a table's solutions, numbered so that a lookup evaluates each at most once.
//!
//! A table has thousands of entries and hundreds of solutions, but only a few dozen different
//! predicates.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::entry::Entry;
use crate::{Predicate, Solution};

#[derive(Clone, Debug)]
pub(super) struct Guards<P> {
    predicates: Vec<P>,
    /// The predicates that every solution requires.
    common: Vec<u32>,
    /// For each different solution, in their order: an entry of it, and what else it requires.
    solutions: Vec<(usize, Vec<u32>)>,
    /// For each entry, its position in `solutions`.
    solution_of: Vec<u32>,
}

impl<P: Predicate> Guards<P> {
    pub(super) fn new<S: Solution<Predicate = P>>(entries: &[Entry<S>]) -> Self {
        let mut by_solution: Vec<_> = entries.iter().map(|it| &it.solution).zip(0..).collect();
        by_solution.sort_by_key(|&(solution, _)| solution);
        let (mut ids, mut predicates, mut uses) = (FxHashMap::default(), Vec::new(), Vec::new());
        let (mut solutions, mut solution_of) = (Vec::new(), vec![0; entries.len()]);
        for same in by_solution.chunk_by(|a, b| a.0 == b.0) {
            let (solution, first) = same[0];
            let id = |predicate| {
                *ids.entry(predicate).or_insert_with(|| {
                    predicates.push(P::clone(predicate));
                    predicates.len() as u32 - 1
                })
            };
            let mut required: Vec<u32> = solution.requirements().iter().map(id).collect();
            required.sort_unstable();
            required.dedup();
            uses.resize(predicates.len(), 0);
            required.iter().for_each(|&id| uses[id as usize] += 1);
            same.iter().for_each(|&(_, entry)| solution_of[entry] = solutions.len() as u32);
            solutions.push((first, required));
        }
        let count = solutions.len();
        solutions.iter_mut().for_each(|(_, ids)| ids.retain(|&id| uses[id as usize] < count));
        let common =
            (0..).zip(&uses).filter(|&(_, &uses)| uses == count).map(|(id, _)| id).collect();
        Self { predicates, common, solutions, solution_of }
    }

    pub(super) fn predicate_count(&self) -> usize {
        self.predicates.len()
    }

    /// An entry of each different solution.
    pub(super) fn representatives(&self) -> impl Iterator<Item = usize> {
        self.solutions.iter().map(|&(entry, _)| entry)
    }

    /// What an entry requires, beyond what all do.
    pub(super) fn required_by(&self, entry: usize) -> &[u32] {
        &self.solutions[self.solution_of[entry] as usize].1
    }

    /// `None` if the problem fails what every solution requires.
    pub(super) fn verdicts<'a>(&'a self, problem: &'a P::Problem) -> Option<Verdicts<'a, P>> {
        let is_possible = self.common.iter().all(|&id| self.predicates[id as usize].holds(problem));
        is_possible.then(|| Verdicts {
            guards: self,
            problem,
            known: smallvec![UNKNOWN; self.predicates.len()],
        })
    }
}

const UNKNOWN: u8 = 0;
const HOLDS: u8 = 1;

/// What is known so far of one problem.
pub(super) struct Verdicts<'a, P: Predicate> {
    guards: &'a Guards<P>,
    problem: &'a P::Problem,
    known: SmallVec<[u8; 256]>,
}

impl<P: Predicate> Verdicts<'_, P> {
    /// A predicate that the entry requires and the problem fails.
    pub(super) fn failed_by(&mut self, entry: usize) -> Option<u32> {
        let known = &mut self.known[..];
        self.guards.required_by(entry).iter().copied().find(|&id| {
            let verdict = &mut known[id as usize];
            if *verdict == UNKNOWN {
                *verdict =
                    HOLDS + u8::from(!self.guards.predicates[id as usize].holds(self.problem));
            }
            *verdict != HOLDS
        })
    }

    pub(super) fn is_usable(&mut self, entry: usize) -> bool {
        self.failed_by(entry).is_none()
    }
}
