//! Remembering answers, within a bound and across threads.

use std::hash::Hash;

use quick_cache::{UnitWeighter, sync};
use rustc_hash::FxBuildHasher;

use crate::{Library, ProblemOf, Solution};

/// A bounded, thread-safe map from problems to answers. It drops the least used first.
///
/// ```
/// let cache = predicate_lib::Cache::new(1024);
/// assert_eq!(cache.get_or_insert_with(&(64, 64), || "small"), "small");
/// assert_eq!(cache.get_or_insert_with(&(64, 64), || unreachable!()), "small");
/// ```
#[derive(Debug)]
pub struct Cache<K, V>(sync::Cache<K, V, UnitWeighter, FxBuildHasher>);

impl<K: Clone + Eq + Hash, V: Clone> Cache<K, V> {
    /// A cache of about `capacity` answers.
    pub fn new(capacity: usize) -> Self {
        let lifecycle = Default::default();
        Self(sync::Cache::with(capacity, capacity as u64, UnitWeighter, FxBuildHasher, lifecycle))
    }

    /// The remembered answer, or else `answer()`, which runs with no lock held.
    pub fn get_or_insert_with(&self, key: &K, answer: impl FnOnce() -> V) -> V {
        self.0.get(key).unwrap_or_else(|| {
            let value = answer();
            self.0.insert(key.clone(), value.clone());
            value
        })
    }

    /// How many answers it holds.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it holds no answer.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A library behind a [`Cache`]. The key is the whole problem, so nothing that a predicate reads
/// can be left out of it. Misses are remembered too.
pub struct Cached<'a, S: Solution> {
    library: &'a Library<S>,
    cache: Cache<ProblemOf<S>, Option<&'a S>>,
}

impl<S: Solution<Predicate: crate::Predicate<Problem: Clone + Eq + Hash>>> Library<S> {
    /// This library, remembering about `capacity` answers.
    pub fn cached(&self, capacity: usize) -> Cached<'_, S> {
        Cached { library: self, cache: Cache::new(capacity) }
    }
}

impl<'a, S: Solution<Predicate: crate::Predicate<Problem: Clone + Eq + Hash>>> Cached<'a, S> {
    /// What [`Library::best`] answers.
    pub fn best(&self, problem: &ProblemOf<S>) -> Option<&'a S> {
        self.cache.get_or_insert_with(problem, || self.library.best(problem))
    }
}
