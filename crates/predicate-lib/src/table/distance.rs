//! How far a problem's size is from a tuned one.

use std::{cmp::Ordering, hash::BuildHasher};

use rustc_hash::FxBuildHasher;

use super::entry::Entry;

/// Above this, a size is not counted in whole tiles of a cell.
const TILED_UP_TO: f64 = 32768.0;

/// How a [`Table`](crate::Table) finds the entry for a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    /// The same key only: its fastest usable entry.
    Exact,
    /// The same key only: its fastest entry, or nothing if that one is not usable.
    Equality,
    /// The sum of squared differences.
    Euclidean,
    /// The sum of absolute differences.
    Manhattan,
    /// One plus the sum of the absolute logarithms of the ratios.
    Ratio,
    /// The Jensen-Shannon divergence of the sizes, each key scaled to a sum of one.
    JensenShannon,
    /// Any usable entry, by a hash of the two keys, so that a problem always gets the same one.
    Random,
    /// For keys (M, N, K) or (M, N, batch, K) on a grid: the next cell up in M and N, and in it
    /// the nearest K. A batch is first folded into the larger of M and N.
    Grid,
    /// For keys (M, N, batch, K) on a grid: the next cell up in M, N and batch, and in it the
    /// nearest K, the last on ties. The batch is folded as in `Grid` only if that cell has none.
    BatchGrid,
    /// For keys that are pairs of a least and a most value, so each property is listed twice: the
    /// first entry that takes the problem in, or nothing if that one is not usable.
    Range,
}

impl Distance {
    /// In the key of a [`Distance::Range`], no bound. It sorts before every bound.
    pub const UNBOUNDED: u64 = u64::MAX;

    /// Whether only an entry with the problem's own key, or a range round it, can answer.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Exact | Self::Equality | Self::Range)
    }

    pub(crate) fn is_grid(self) -> bool {
        matches!(self, Self::Grid | Self::BatchGrid)
    }

    /// The order of a table: by key, then by falling speed.
    pub(crate) fn order<S>(self, a: &Entry<S>, b: &Entry<S>) -> Ordering {
        let bound = |size: &u64| size.wrapping_add(1);
        let by_key = match self {
            Self::Range => a.key.iter().map(bound).cmp(b.key.iter().map(bound)),
            _ => a.key.cmp(&b.key),
        };
        by_key.then(b.speed.total_cmp(&a.speed))
    }

    /// The distance from a problem's key to an entry's key of the same length.
    pub(super) fn between(self, problem: &[u64], entry: &[u64]) -> f64 {
        let differences = || problem.iter().zip(entry).map(|(p, e)| p.abs_diff(*e) as f64);
        let pairs = || problem.iter().zip(entry).map(|(&p, &e)| (p as f64, e as f64));
        match self {
            Self::Exact | Self::Equality | Self::Euclidean => differences().map(|d| d * d).sum(),
            Self::Manhattan => differences().sum(),
            Self::Range => 0.0,
            Self::BatchGrid => differences().next_back().unwrap_or_default(),
            Self::Ratio => pairs().fold(1.0, |sum, (p, e)| sum + (p / e).ln().abs()),
            Self::JensenShannon => divergences(problem, entry).sum(),
            Self::Random => (FxBuildHasher.hash_one((problem, entry)) >> 11) as f64,
            Self::Grid => with_depth(waste(problem, entry), problem, entry),
        }
    }

    /// What the first size alone adds. A scan stops where this reaches the best distance so far.
    pub(super) fn of_first_size(self, problem: &[u64], entry: &[u64]) -> f64 {
        match self {
            Self::Euclidean | Self::Manhattan => self.between(&problem[..1], &entry[..1]),
            Self::JensenShannon => divergences(problem, entry).next().unwrap_or_default(),
            _ => f64::NEG_INFINITY,
        }
    }
}

pub(super) fn is_in_range(problem: &[u64], bounds: &[u64]) -> bool {
    problem.chunks_exact(2).zip(bounds.chunks_exact(2)).all(|(size, bounds)| {
        (bounds[0] == Distance::UNBOUNDED || size[0] >= bounds[0]) && size[1] <= bounds[1]
    })
}

fn divergences(problem: &[u64], entry: &[u64]) -> impl Iterator<Item = f64> {
    fn shares(key: &[u64]) -> impl Iterator<Item = f64> {
        let total: f64 = key.iter().map(|&size| size as f64).sum();
        key.iter().map(move |&size| size as f64 / total)
    }
    shares(problem).zip(shares(entry)).map(|(p, e)| {
        let mean = 0.5 * (p + e);
        0.5 * (p * (p / mean).ln()) + 0.5 * (e * (e / mean).ln())
    })
}

/// How badly whole tiles of the entry's M and N cover the problem's.
pub(super) fn waste(problem: &[u64], entry: &[u64]) -> f64 {
    let [m, n, cell_m, cell_n] = [problem[0], problem[1], entry[0], entry[1]].map(|it| it as f64);
    let steps = |size: f64, cell: f64| if size <= TILED_UP_TO { (size / cell).ceil() } else { 1.0 };
    let (steps_m, steps_n) = (steps(m, cell_m), steps(n, cell_n));
    let waste = if m <= TILED_UP_TO && n <= TILED_UP_TO {
        100.0 * steps_m * steps_n / (m * n / (steps_m * cell_m * steps_n * cell_n)).powi(2)
    } else {
        10000.0 * steps_m * steps_n * ((m - cell_m).powi(2) + (n - cell_n).powi(2)).sqrt()
    };
    waste.round()
}

/// Adds K's share and then the batch's: the order of the additions decides ties.
pub(super) fn with_depth(waste: f64, problem: &[u64], entry: &[u64]) -> f64 {
    let rest = problem[2..].iter().zip(&entry[2..]).rev().map(|(&p, &e)| (p as f64, e as f64));
    rest.fold(waste, |sum, (p, e)| sum + (e - p).abs() / (e + p * 8.0))
}
