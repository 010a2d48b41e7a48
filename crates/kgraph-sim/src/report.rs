//! What a launch did.

use std::ops::Range;

/// The outcome of a launch without a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// How many workgroups ran.
    pub workgroups_run: u32,
    /// How many the whole launch has.
    pub workgroups: u32,
    /// For each global buffer, in order, the bytes that were written.
    pub written: Vec<Written>,
}

/// A set of bytes of one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written(Vec<Range<usize>>);

impl Written {
    /// Whether every byte of `bytes` is in the set.
    pub fn contains(&self, bytes: Range<usize>) -> bool {
        let covers = |range: &Range<usize>| range.start <= bytes.start && bytes.end <= range.end;
        bytes.is_empty() || self.reaching_past(bytes.start).is_some_and(covers)
    }

    /// Whether any byte of `bytes` is in the set.
    pub fn overlaps(&self, bytes: Range<usize>) -> bool {
        !bytes.is_empty()
            && self.reaching_past(bytes.start).is_some_and(|range| range.start < bytes.end)
    }

    /// The set as rising ranges, with a gap between any two.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().cloned()
    }

    /// How many bytes it has.
    pub fn bytes(&self) -> usize {
        self.ranges().map(|range| range.len()).sum()
    }

    /// The bytes that are in either set.
    pub fn union(&self, other: &Self) -> Self {
        let (mut ranges, mut all) = ([&self.0[..], &other.0].concat(), Self::default());
        ranges.sort_by_key(|range| range.start);
        for range in ranges {
            let start = all.0.last().map_or(range.start, |last| last.end.max(range.start));
            all.push(start..range.end.max(start));
        }
        all
    }

    /// Adds bytes that lie after all others.
    pub(crate) fn push(&mut self, bytes: Range<usize>) {
        match self.0.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => self.0.push(bytes),
        }
    }

    /// The values that `memory` has in the set.
    pub(crate) fn gather(&self, memory: &[u8]) -> Vec<u8> {
        self.ranges().map(|range| &memory[range]).collect::<Vec<_>>().concat()
    }

    fn reaching_past(&self, byte: usize) -> Option<&Range<usize>> {
        self.0.get(self.0.partition_point(|range| range.end <= byte))
    }
}
