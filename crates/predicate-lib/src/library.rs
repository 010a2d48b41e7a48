//! The tree of a library, and the ways to ask it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Entry, Forest, Predicate, ProblemOf, Property, PropertyOf, Solution, Table, top::Top};

/// A tree that leads from a problem to a solution.
#[derive(Clone, Debug, PartialEq)]
pub enum Library<S: Solution> {
    /// The first usable solution. With none, the empty library.
    List(Vec<S>),
    /// The answer of the first row whose predicate holds and whose library has one.
    Rows(Vec<Row<S>>),
    /// The answer of the library that a property of the problem names.
    Map(Map<S>),
    /// The usable solution tuned for the same or the nearest size.
    Table(Table<S>),
    /// The first usable solution whose decision tree says yes.
    Forest(Forest<S>),
    /// The first usable solution in the order of [`Solution::predict`].
    Predicted(Vec<S>),
    /// Solutions that only [`Library::all`] offers.
    Unranked(Vec<S>),
}

/// A library for the problems that pass a predicate.
#[derive(Clone, Debug, PartialEq)]
pub struct Row<S: Solution> {
    /// Which problems enter.
    pub predicate: S::Predicate,
    /// What answers them.
    pub library: Library<S>,
}

/// A library for each value of a property.
#[derive(Clone, Debug, PartialEq)]
pub struct Map<S: Solution> {
    /// Its [`Property::label`] is the key.
    pub property: PropertyOf<S>,
    /// The libraries by key.
    pub branches: BTreeMap<String, Library<S>>,
}

/// A selected solution, and where it was found.
#[derive(Debug)]
pub struct Match<'a, S: Solution> {
    /// What was selected.
    pub solution: &'a S,
    /// The table and the tuned size in it, if a table answered.
    pub tuned: Option<(&'a Table<S>, &'a Entry<S>)>,
}

impl<S: Solution> Default for Library<S> {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

/// A [`Library::List`].
impl<S: Solution> FromIterator<S> for Library<S> {
    fn from_iter<I: IntoIterator<Item = S>>(solutions: I) -> Self {
        Self::List(solutions.into_iter().collect())
    }
}

impl<S: Solution> Library<S> {
    /// Rows that are tried in the given order.
    pub fn rows(rows: impl IntoIterator<Item = (S::Predicate, Self)>) -> Self {
        let rows = rows.into_iter().map(|(predicate, library)| Row { predicate, library });
        Self::Rows(rows.collect())
    }

    /// This library, for only the problems that pass `predicate`.
    #[must_use]
    pub fn when(self, predicate: S::Predicate) -> Self {
        Self::rows([(predicate, self)])
    }

    /// The solution for a problem.
    pub fn best(&self, problem: &ProblemOf<S>) -> Option<&S> {
        self.best_match(problem).map(|found| found.solution)
    }

    /// The solution for a problem, with the tuned size that it came from.
    pub fn best_match(&self, problem: &ProblemOf<S>) -> Option<Match<'_, S>> {
        let untuned = |solution| Match { solution, tuned: None };
        match self {
            Self::List(solutions) => usable(solutions, problem).next().map(untuned),
            Self::Rows(rows) => entered(rows, problem).find_map(|row| row.best_match(problem)),
            Self::Map(map) => map.branch(problem)?.best_match(problem),
            Self::Table(table) => table
                .best(problem)
                .map(|entry| Match { solution: &entry.solution, tuned: Some((table, entry)) }),
            Self::Forest(forest) => forest.ranked(problem).next().map(untuned),
            Self::Predicted(solutions) => {
                usable(predicted(solutions, problem), problem).next().map(untuned)
            }
            Self::Unranked(_) => None,
        }
    }

    /// Up to `count` different solutions, the most promising first.
    pub fn top(&self, problem: &ProblemOf<S>, count: usize) -> Vec<&S> {
        let mut top = Top { found: Vec::new(), seen: BTreeSet::new(), count };
        self.fill(problem, &mut top);
        top.found
    }

    fn fill<'a>(&'a self, problem: &ProblemOf<S>, top: &mut Top<'a, S>) {
        if top.missing() == 0 {
            return;
        }
        match self {
            Self::List(solutions) => top.extend(usable(solutions, problem)),
            Self::Rows(rows) => entered(rows, problem).for_each(|row| row.fill(problem, top)),
            Self::Map(map) => map.branch(problem).into_iter().for_each(|it| it.fill(problem, top)),
            Self::Table(table) => table.fill(problem, top),
            Self::Forest(forest) => top.extend(forest.ranked(problem)),
            Self::Predicted(solutions) => {
                top.extend(usable(predicted(solutions, problem), problem));
            }
            Self::Unranked(_) => {}
        }
    }

    /// Every usable solution that the problem can reach, whatever size it was tuned for: once
    /// each, in the solutions' own order.
    pub fn all(&self, problem: &ProblemOf<S>) -> Vec<&S> {
        let mut found = Vec::new();
        self.collect_usable(problem, &mut found);
        distinct(found)
    }

    fn collect_usable<'a>(&'a self, problem: &ProblemOf<S>, found: &mut Vec<&'a S>) {
        match self {
            Self::Rows(rows) => {
                entered(rows, problem).for_each(|row| row.collect_usable(problem, found));
            }
            Self::Map(map) => {
                map.branch(problem).into_iter().for_each(|it| it.collect_usable(problem, found));
            }
            Self::Table(table) => found.extend(table.usable(problem)),
            leaf => found.extend(usable(leaf.own_solutions(), problem)),
        }
    }

    /// Every solution in the library: once each, in the solutions' own order.
    pub fn solutions(&self) -> Vec<&S> {
        distinct(self.nodes().flat_map(Self::own_solutions).collect())
    }

    /// This node and all below it, parents first.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            match node {
                Self::Rows(rows) => pending.extend(rows.iter().rev().map(|row| &row.library)),
                Self::Map(map) => pending.extend(map.branches.values().rev()),
                _ => {}
            }
            Some(node)
        })
    }

    /// The solutions of a leaf.
    fn own_solutions(&self) -> Vec<&S> {
        match self {
            Self::List(solutions) | Self::Predicted(solutions) | Self::Unranked(solutions) => {
                solutions.iter().collect()
            }
            Self::Table(table) => table.solutions().collect(),
            Self::Forest(forest) => forest.solutions().collect(),
            Self::Rows(_) | Self::Map(_) => Vec::new(),
        }
    }
}

impl<S: Solution> Map<S> {
    pub(crate) fn branch(&self, problem: &ProblemOf<S>) -> Option<&Library<S>> {
        self.branches.get(&*self.property.label(problem))
    }
}

fn entered<'a, S: Solution>(
    rows: &'a [Row<S>],
    problem: &ProblemOf<S>,
) -> impl Iterator<Item = &'a Library<S>> {
    rows.iter().filter(|row| row.predicate.holds(problem)).map(|row| &row.library)
}

pub(crate) fn predicted<'a, S: Solution>(
    solutions: &'a [S],
    problem: &ProblemOf<S>,
) -> impl Iterator<Item = &'a S> + use<'a, S> {
    S::predict(solutions.iter(), problem).into_iter().filter_map(|at| solutions.get(at))
}

fn usable<'a, S: Solution + 'a>(
    solutions: impl IntoIterator<Item = &'a S>,
    problem: &ProblemOf<S>,
) -> impl Iterator<Item = &'a S> {
    solutions.into_iter().filter(|solution| solution.is_usable(problem))
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}
