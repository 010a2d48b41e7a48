//! Tables of tuned sizes.

mod distance;
mod entry;
mod grid;
mod guards;
mod space;

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range, sync::OnceLock};

pub use distance::Distance;
pub use entry::{Entry, Key};

use self::{
    guards::{Guards, Verdicts},
    space::Space,
};
use crate::{MergeError, ProblemOf, Property, PropertyOf, ShapeError, Solution, top::Top};

/// Up to this many solutions, a search for each is faster than ranking every entry.
const FEW: usize = 16;

/// Tuned sizes, searched for the same or the nearest one.
///
/// It indexes itself on its first lookup: each different predicate is then evaluated at most once a
/// lookup, and a Euclidean search runs on a k-d tree in which one failed predicate strikes out all
/// the entries that need it.
#[derive(Clone, Debug)]
pub struct Table<S: Solution> {
    properties: Vec<PropertyOf<S>>,
    distance: Distance,
    entries: Vec<Entry<S>>,
    /// Both are built by the first lookup that needs them, since most of a library's tables are
    /// for other devices and types.
    guards: OnceLock<Box<Guards<S::Predicate>>>,
    space: OnceLock<Box<Space>>,
}

impl<S: Solution> PartialEq for Table<S> {
    fn eq(&self, other: &Self) -> bool {
        (&self.properties, self.distance, &self.entries)
            == (&other.properties, other.distance, &other.entries)
    }
}

impl<S: Solution> Table<S> {
    /// A table whose keys are the values of `properties`.
    pub fn new(
        properties: impl IntoIterator<Item = PropertyOf<S>>,
        distance: Distance,
        entries: impl IntoIterator<Item = Entry<S>>,
    ) -> Result<Self, ShapeError> {
        let properties: Vec<_> = properties.into_iter().collect();
        let mut entries: Vec<_> = entries.into_iter().collect();
        let expected = properties.len();
        let is_comparable = match distance {
            Distance::Grid => (3..=4).contains(&expected),
            Distance::BatchGrid => expected == 4,
            Distance::Range => expected > 0 && expected % 2 == 0,
            _ => expected > 0,
        };
        if !is_comparable {
            return Err(ShapeError::Properties { distance, properties: expected });
        }
        if let Some(entry) = entries.iter().find(|entry| entry.key.len() != expected) {
            return Err(ShapeError::KeyLength { expected, found: entry.key.len() });
        }
        entries.sort_by(|a, b| distance.order(a, b));
        Ok(Self { properties, distance, entries, guards: OnceLock::new(), space: OnceLock::new() })
    }

    /// What the keys hold.
    pub fn properties(&self) -> &[PropertyOf<S>] {
        &self.properties
    }

    /// How the table is searched.
    pub fn distance(&self) -> Distance {
        self.distance
    }

    /// The entries by key, then by falling speed.
    pub fn entries(&self) -> &[Entry<S>] {
        &self.entries
    }

    /// A problem's key in this table.
    pub fn key(&self, problem: &ProblemOf<S>) -> Key {
        let key = self.properties.iter().map(|property| property.size(problem)).collect();
        if self.distance == Distance::Grid { grid::folded(key) } else { key }
    }

    /// A problem's key as it compares with that of the entry which answered it.
    pub fn key_beside(&self, problem: &ProblemOf<S>, entry: &Entry<S>) -> Key {
        let is_folded = self.distance == Distance::BatchGrid && entry.key.get(2) == Some(&1);
        if is_folded { grid::folded(self.key(problem)) } else { self.key(problem) }
    }

    pub(crate) fn merge(mut self, other: Self) -> Result<Self, MergeError> {
        if self.distance != other.distance {
            return Err(MergeError::Distances(self.distance, other.distance));
        }
        if self.properties != other.properties {
            return Err(MergeError::Properties);
        }
        self.entries.extend(other.entries);
        self.entries.sort_by(|a, b| other.distance.order(a, b).then(a.solution.cmp(&b.solution)));
        self.entries.dedup();
        Ok(Self { guards: OnceLock::new(), space: OnceLock::new(), ..self })
    }

    /// The different solutions, in their order.
    pub(crate) fn solutions(&self) -> impl Iterator<Item = &S> {
        self.guards().representatives().map(|entry| &self.entries[entry].solution)
    }

    /// The different usable solutions, in their order.
    pub(crate) fn usable(&self, problem: &ProblemOf<S>) -> Vec<&S> {
        let Some(mut verdicts) = self.guards().verdicts(problem) else { return Vec::new() };
        let usable = self.guards().representatives().filter(|&entry| verdicts.is_usable(entry));
        usable.map(|entry| &self.entries[entry].solution).collect()
    }

    pub(crate) fn best(&self, problem: &ProblemOf<S>) -> Option<&Entry<S>> {
        let key = self.key(problem);
        if self.distance.is_exact() {
            return self.entries[self.same_key(&key)]
                .iter()
                .find(|it| it.solution.is_usable(problem));
        }
        let mut verdicts = self.guards().verdicts(problem)?;
        let found = match self.distance {
            grid if grid.is_grid() => {
                grid::groups(&self.entries, grid, &key, 1, Some(&mut verdicts))
                    .find_map(|cell| grid::nearest(&self.entries, grid, cell, &key, &mut verdicts))
            }
            _ if let Some(space) = self.space() => {
                self.nearest_in(space, &key, &mut verdicts, &|_| true)
            }
            _ => self.scan(&key, 0..self.entries.len(), |entry| verdicts.is_usable(entry)),
        };
        found.map(|entry| &self.entries[entry])
    }

    pub(crate) fn fill<'a>(&'a self, problem: &ProblemOf<S>, top: &mut Top<'a, S>) {
        let Some(mut verdicts) = self.guards().verdicts(problem) else { return };
        let (key, solution) = (self.key(problem), |entry: usize| &self.entries[entry].solution);
        if self.distance.is_grid() {
            let (entries, grid) = (&self.entries, self.distance);
            let cells = grid::groups(entries, grid, &key, top.missing(), Some(&mut verdicts));
            let nearest = |cell| grid::nearest(entries, grid, cell, &key, &mut verdicts);
            return top.extend(cells.filter_map(nearest).map(solution));
        }
        if let Some(space) = self.space().filter(|_| top.missing() <= FEW) {
            while top.missing() > 0
                && let Some(entry) =
                    self.nearest_in(space, &key, &mut verdicts, &|it| !top.has(solution(it)))
            {
                top.extend([solution(entry)]);
            }
            return;
        }
        top.extend(self.best(problem).map(|entry| &entry.solution));
        if top.missing() > 0 {
            top.extend(
                self.in_order(&key, problem)
                    .filter(|&entry| verdicts.is_usable(entry))
                    .map(solution),
            );
        }
    }

    /// The unusable entries that would have come before the best one, then the best one.
    pub(crate) fn tried(&self, problem: &ProblemOf<S>) -> Vec<&Entry<S>> {
        let (key, best) = (self.key(problem), self.best(problem));
        self.in_order(&key, problem)
            .map(|entry| &self.entries[entry])
            .take_while(|&entry| best.is_none_or(|best| !std::ptr::eq(best, entry)))
            .filter(|entry| !entry.solution.is_usable(problem))
            .chain(best)
            .collect()
    }

    fn guards(&self) -> &Guards<S::Predicate> {
        self.guards.get_or_init(|| Guards::new(&self.entries).into())
    }

    fn space(&self) -> Option<&Space> {
        let fits =
            self.distance == Distance::Euclidean && self.properties.len() <= space::MAX_DIMENSIONS;
        fits.then(|| &**self.space.get_or_init(|| Space::new(&self.entries, self.guards()).into()))
    }

    fn nearest_in(
        &self,
        space: &Space,
        key: &Key,
        verdicts: &mut Verdicts<S::Predicate>,
        is_wanted: &dyn Fn(usize) -> bool,
    ) -> Option<usize> {
        match space.nearest(key, verdicts, is_wanted)[..] {
            [only] => Some(only),
            ref tied => self.scan(key, tied.iter().copied(), |_| true),
        }
    }

    /// The entries that can answer a key, the most promising first.
    fn in_order<'a>(
        &'a self,
        key: &'a Key,
        problem: &ProblemOf<S>,
    ) -> Box<dyn Iterator<Item = usize> + 'a> {
        match self.distance {
            exact if exact.is_exact() => Box::new(self.same_key(key)),
            grid if grid.is_grid() => {
                let mut verdicts = self.guards().verdicts(problem);
                let cells = grid::groups(&self.entries, grid, key, 1, verdicts.as_mut());
                Box::new(cells.flat_map(|it| self.nearest_first(it, key)))
            }
            _ => Box::new(self.nearest_first(0..self.entries.len(), key)),
        }
    }

    /// A heap, since callers mostly stop after a few.
    fn nearest_first(&self, entries: Range<usize>, key: &Key) -> impl Iterator<Item = usize> {
        // The bits of a float that is not negative sort as it does.
        let rank = |at: usize| {
            let Entry { key: tuned, speed, .. } = &self.entries[at];
            let distance = self.distance.between(key, tuned).abs();
            (Reverse(distance.to_bits()), speed.max(0.0).to_bits(), Reverse(at))
        };
        let mut heap: BinaryHeap<_> = entries.map(rank).collect();
        std::iter::from_fn(move || heap.pop().map(|(_, _, Reverse(at))| at))
    }

    fn same_key(&self, key: &Key) -> Range<usize> {
        if self.distance == Distance::Range {
            let first = self.entries.iter().position(|it| distance::is_in_range(key, &it.key));
            return first.map_or(0..0, |at| at..at + 1);
        }
        let start = self.entries.partition_point(|entry| entry.key < *key);
        let limit = if self.distance == Distance::Equality { 1 } else { usize::MAX };
        let same = self.entries[start..].iter().take(limit).take_while(|entry| entry.key == *key);
        start..start + same.count()
    }

    /// Tensile's search, which also settles ties as it does: up from the key and then down, each
    /// way until the first size alone is as far off as the best entry so far.
    fn scan(
        &self,
        key: &Key,
        candidates: impl DoubleEndedIterator<Item = usize> + Clone,
        mut is_usable: impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        let start = self.entries.partition_point(|entry| entry.key < *key);
        let (mut best, mut least, mut fastest) = (None, f64::MAX, 0.0);
        let directions: [&mut dyn Iterator<Item = usize>; 2] = [
            &mut candidates.clone().skip_while(|&at| at < start),
            &mut candidates.rev().skip_while(|&at| at >= start),
        ];
        for direction in directions {
            for at in direction {
                let entry = &self.entries[at];
                if self.distance.of_first_size(key, &entry.key) >= least && entry.key != *key {
                    break;
                }
                let distance = self.distance.between(key, &entry.key);
                if (distance < least || (distance == least && entry.speed > fastest))
                    && is_usable(at)
                {
                    (best, least, fastest) = (Some(at), distance, entry.speed);
                }
            }
        }
        best
    }
}
