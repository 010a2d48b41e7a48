//! The different problems of a list, with their calls, in little memory.

use std::{cmp::Reverse, hash::BuildHasher};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Problem, Request};

/// Repeats are merged once there are this many more records than twice the different ones.
const SLACK: usize = 1 << 18;

/// Counts the calls of each different problem of a list.
///
/// A problem takes 88 bytes, since all but its sizes and leading dimensions is shared with others.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Problems without sizes. A matrix's `stride` is what it has above the packed one, and its `ld`
    /// is 0 if the stride is 0, as logs have it where there is no batch.
    kinds: IndexSet<Problem, FxBuildHasher>,
    records: Vec<Record>,
    /// How many records the latest merge left.
    merged: usize,
}

#[derive(Clone, Copy, Debug)]
struct Record {
    shape: Shape,
    line: u64,
    count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Shape {
    sizes: [u64; 4],
    leading: [u64; 4],
    kind: usize,
}

/// Each different problem of a list, with its first line and the sum of its calls, the most called
/// first.
#[derive(Clone, Debug)]
pub struct Ranking(Workload);

impl Workload {
    /// Counts a request's calls.
    pub fn add(&mut self, Request { line, count, mut problem }: Request) {
        let (stored, leading) = (problem.stored_shapes(), problem.matrices.map(|it| it.ld));
        for (matrix, (_, columns)) in problem.matrices.iter_mut().zip(stored) {
            (matrix.ld, matrix.stride) = match matrix.stride {
                0 => (0, 0),
                stride => (1, stride.wrapping_sub(matrix.ld.wrapping_mul(columns))),
            };
        }
        let sizes = std::mem::take(&mut problem.sizes);
        let latest = self.records.last().map(|record| record.shape.kind);
        let kind = latest.filter(|&kind| self.kinds[kind] == problem);
        let kind = kind.unwrap_or_else(|| self.kinds.insert_full(problem).0);
        self.records.push(Record { shape: Shape { sizes, leading, kind }, line, count });
        if self.records.len() >= 2 * self.merged + SLACK {
            self.merge();
        }
    }

    /// Ends the count.
    pub fn rank(mut self) -> Ranking {
        self.merge();
        self.records.sort_unstable_by_key(|it| (Reverse(it.count), it.line, it.shape));
        Ranking(self)
    }

    /// Adds each record to the first of its shape. Sorting small hashes finds those in a fraction of
    /// the time of a hash table that is larger than the cache.
    fn merge(&mut self) {
        let records = &mut self.records;
        let bits = records.len().next_power_of_two().ilog2();
        // A hash above, and a position below.
        let key = |(at, it): (usize, &Record)| FxBuildHasher.hash_one(it.shape) << bits | at as u64;
        let mut keys: Vec<_> = records.iter().enumerate().map(key).collect();
        keys.sort_unstable();
        let (mut is_repeat, mut firsts) = (vec![false; records.len()], FxHashMap::default());
        for alike in keys.chunk_by(|a, b| a >> bits == b >> bits).filter(|it| it.len() > 1) {
            firsts.clear();
            for at in alike.iter().map(|key| (key & ((1 << bits) - 1)) as usize) {
                let first = *firsts.entry(records[at].shape).or_insert(at);
                if first != at {
                    records[first].count = records[first].count.saturating_add(records[at].count);
                    is_repeat[at] = true;
                }
            }
        }
        let mut is_repeat = is_repeat.into_iter();
        records.retain(|_| is_repeat.next() == Some(false));
        self.merged = records.len();
    }
}

impl Ranking {
    /// How many different problems there are.
    pub fn len(&self) -> usize {
        self.0.records.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.records.is_empty()
    }

    /// The calls of all problems.
    pub fn calls(&self) -> u64 {
        self.0.records.iter().fold(0, |sum, record| sum.saturating_add(record.count))
    }

    /// The problem at a rank, from 0.
    pub fn get(&self, rank: usize) -> Option<Request> {
        let &Record { shape, line, count } = self.0.records.get(rank)?;
        let mut problem = Problem { sizes: shape.sizes, ..self.0.kinds[shape.kind] };
        let layouts = problem.stored_shapes().into_iter().zip(shape.leading);
        for (matrix, ((_, columns), ld)) in problem.matrices.iter_mut().zip(layouts) {
            let stride = ld.wrapping_mul(columns).wrapping_add(matrix.stride);
            (matrix.ld, matrix.stride) = (ld, if matrix.ld == 0 { 0 } else { stride });
        }
        Some(Request { line, count, problem })
    }

    /// The problems in order.
    pub fn iter(&self) -> impl Iterator<Item = Request> {
        (0..).map_while(|rank| self.get(rank))
    }
}
