//! Which elements of a result are compared.

use std::ops::Range;

use super::Found;
use crate::{Axis, Problem};

/// The elements of operands that one comparison may read.
const MOST_READS: u64 = 1 << 22;
/// The most rows, and the most columns, that it takes of each matrix.
pub(super) const MOST_ROWS: u64 = 512;
const MOST_MATRICES: u64 = 8;

/// Each of some rows in each of some columns of some matrices.
pub(super) struct Sample(pub(super) [Vec<u64>; 3]);

impl Sample {
    /// Everything if it is small, and otherwise an even spread that includes the edges.
    pub(super) fn spread(found: &Found<'_>) -> Self {
        let (sizes, counts) = (found.sizes, Self::counts(found.operands.problem()));
        Self([0, 1, 2].map(|axis| spread(sizes[axis], counts[axis]).collect()))
    }

    /// The rows and columns of some elements in these byte ranges of the result.
    pub(super) fn within(found: &Found<'_>, ranges: &[Range<usize>]) -> Self {
        let (d, sizes) = (found.tensor, found.sizes);
        let mut slowest_first = [0, 1, 2];
        slowest_first.sort_by_key(|&axis| std::cmp::Reverse(d.all_strides()[axis]));
        let (mut sample, mut random) = (Self(Default::default()), fastrand::Rng::with_seed(0));
        let count = Self::counts(found.operands.problem())[0].min(128) as usize;
        for turn in 0..count {
            let Some(range) = ranges.get(turn * ranges.len().saturating_sub(1) / (count - 1))
            else {
                break;
            };
            let byte = if turn == 0 {
                range.start
            } else if turn + 1 == count {
                range.end - 1
            } else {
                random.usize(range.clone())
            };
            let mut rest = byte as u64 / u64::from(d.element.bytes());
            for axis in slowest_first {
                let index = if sizes[axis] > 1 { rest / d.all_strides()[axis] } else { 0 };
                rest -= index * d.all_strides()[axis];
                sample.0[axis].push(index);
            }
        }
        for indices in &mut sample.0 {
            indices.sort_unstable();
            indices.dedup();
        }
        sample
    }

    fn counts(problem: &Problem) -> [u64; 3] {
        let matrices = problem.batch.clamp(1, MOST_MATRICES);
        let lengths =
            problem.expression.products.iter().map(|it| problem.extents(it.operands[0])[1]);
        let read = matrices.max(problem.extent(Axis::Experts).min(MOST_MATRICES));
        let rows = (MOST_READS / (2 * read * lengths.fold(1, u64::max))).clamp(16, MOST_ROWS);
        [rows, rows, matrices]
    }
}

/// `count` indices below `size`, one from each of as many even stretches, with the first and the last.
fn spread(size: u64, count: u64) -> impl Iterator<Item = u64> {
    let (count, mut random) = (count.min(size), fastrand::Rng::with_seed(size));
    (0..count).map(move |turn| match turn {
        0 => 0,
        _ if turn + 1 == count => size - 1,
        _ => random.u64(turn * size / count..(turn + 1) * size / count),
    })
}
