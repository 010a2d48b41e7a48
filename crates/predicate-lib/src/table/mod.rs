//! Tables of tuned sizes.

mod distance;
mod grid;

use std::cmp::Ordering;

pub use distance::Distance;

use crate::{MergeError, ProblemOf, Property, PropertyOf, ShapeError, Solution, library::Top};

/// A size: one number for each of a table's properties.
pub type Key = smallvec::SmallVec<[u64; 4]>;

/// A tuned size.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry<S> {
    /// The size.
    pub key: Key,
    /// What was fastest there.
    pub solution: S,
    /// In any unit in which more is better. It breaks ties in distance.
    pub speed: f64,
}

impl<S> Entry<S> {
    /// An entry from its three parts.
    pub fn new(key: &[u64], solution: S, speed: f64) -> Self {
        Self { key: Key::from_slice(key), solution, speed }
    }

    fn by_key_then_speed(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key).then(other.speed.total_cmp(&self.speed))
    }
}

/// Tuned sizes, searched for the same or the nearest one.
#[derive(Clone, Debug, PartialEq)]
pub struct Table<S: Solution> {
    properties: Vec<PropertyOf<S>>,
    distance: Distance,
    entries: Vec<Entry<S>>,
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
        if expected == 0 || (distance == Distance::Grid && !(3..=4).contains(&expected)) {
            return Err(ShapeError::Properties { distance, properties: expected });
        }
        if let Some(entry) = entries.iter().find(|entry| entry.key.len() != expected) {
            return Err(ShapeError::KeyLength { expected, found: entry.key.len() });
        }
        entries.sort_by(Entry::by_key_then_speed);
        Ok(Self { properties, distance, entries })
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

    pub(crate) fn merge(mut self, other: Self) -> Result<Self, MergeError> {
        if self.distance != other.distance {
            return Err(MergeError::Distances(self.distance, other.distance));
        }
        if self.properties != other.properties {
            return Err(MergeError::Properties);
        }
        self.entries.extend(other.entries);
        self.entries.sort_by(|a, b| a.by_key_then_speed(b).then(a.solution.cmp(&b.solution)));
        self.entries.dedup();
        Ok(self)
    }

    pub(crate) fn solutions(&self) -> impl Iterator<Item = &S> {
        self.entries.iter().map(|entry| &entry.solution)
    }

    pub(crate) fn best(&self, problem: &ProblemOf<S>) -> Option<&Entry<S>> {
        let key = self.key(problem);
        let is_usable = |solution: &S| solution.is_usable(problem);
        match self.distance {
            Distance::Exact | Distance::Equality => {
                self.same_key(&key).find(|entry| is_usable(&entry.solution))
            }
            Distance::Grid => grid::cells(&self.entries, &key, 1)
                .find_map(|cell| grid::nearest(cell, &key, is_usable)),
            _ => self.scan(&key, is_usable),
        }
    }

    pub(crate) fn fill<'a>(&'a self, problem: &ProblemOf<S>, top: &mut Top<'a, S>) {
        let key = self.key(problem);
        let is_usable = |solution: &S| solution.is_usable(problem);
        let solution = |entry: &'a Entry<S>| &entry.solution;
        if self.distance == Distance::Grid {
            let cells = grid::cells(&self.entries, &key, top.missing());
            top.extend(cells.filter_map(|it| grid::nearest(it, &key, is_usable)).map(solution));
        } else {
            top.extend(self.best(problem).map(solution));
            top.extend(self.in_order(&key).into_iter().map(solution).filter(|it| is_usable(it)));
        }
    }

    /// The unusable entries that would have come before the best one, then the best one.
    pub(crate) fn tried(&self, problem: &ProblemOf<S>) -> Vec<&Entry<S>> {
        let best = self.best(problem);
        let earlier = self.in_order(&self.key(problem)).into_iter();
        earlier
            .take_while(|&entry| best.is_none_or(|best| !std::ptr::eq(best, entry)))
            .filter(|entry| !entry.solution.is_usable(problem))
            .chain(best)
            .collect()
    }

    /// The entries that can answer a key, the most promising first.
    fn in_order(&self, key: &Key) -> Vec<&Entry<S>> {
        match self.distance {
            Distance::Exact | Distance::Equality => self.same_key(key).collect(),
            Distance::Grid => grid::cells(&self.entries, key, 1)
                .flat_map(|cell| self.nearest_first(cell, key))
                .collect(),
            _ => self.nearest_first(&self.entries, key).collect(),
        }
    }

    fn nearest_first<'a>(
        &self,
        entries: &'a [Entry<S>],
        key: &Key,
    ) -> impl Iterator<Item = &'a Entry<S>> + use<'a, S> {
        let mut measured: Vec<_> =
            entries.iter().map(|entry| (self.distance.between(key, &entry.key), entry)).collect();
        measured.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.speed.total_cmp(&a.1.speed)));
        measured.into_iter().map(|(_, entry)| entry)
    }

    fn same_key<'a>(&'a self, key: &Key) -> impl Iterator<Item = &'a Entry<S>> {
        let start = self.entries.partition_point(|entry| entry.key < *key);
        let limit = if self.distance == Distance::Equality { 1 } else { usize::MAX };
        self.entries[start..].iter().take(limit).take_while(move |entry| entry.key == *key)
    }

    /// Scans up from the key, then down, each until the first size alone is too far off.
    fn scan(&self, key: &Key, is_usable: impl Fn(&S) -> bool) -> Option<&Entry<S>> {
        let (below, above) =
            self.entries.split_at(self.entries.partition_point(|entry| entry.key < *key));
        let (mut best, mut least) = (None::<&Entry<S>>, f64::MAX);
        let directions: [&mut dyn Iterator<Item = &Entry<S>>; 2] =
            [&mut above.iter(), &mut below.iter().rev()];
        for direction in directions {
            for entry in direction {
                if self.distance.of_first_size(key, &entry.key) >= least && entry.key != *key {
                    break;
                }
                let distance = self.distance.between(key, &entry.key);
                let is_faster = || best.is_some_and(|best| entry.speed > best.speed);
                if (distance < least || (distance == least && is_faster()))
                    && is_usable(&entry.solution)
                {
                    (best, least) = (Some(entry), distance);
                }
            }
        }
        best
    }
}
