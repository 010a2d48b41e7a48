//! The value of an expression in every lane of a wave, as lane 0's and an interned pattern.
//!
//! Waves, trips and stages mostly differ by a constant, so they share patterns, and what is
//! derived from a pattern is computed once.

use std::{iter, rc::Rc};

use rustc_hash::FxHashMap;

use crate::{Id, IdVec, Type, expr::Scalar, id::define_id};

/// A bit for each lane.
pub(super) type Mask = u64;

/// The set bits of a mask, lowest first.
pub(super) fn bits(mut mask: Mask) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let bit = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        bit
    })
}

define_id! {
    /// Names each lane's difference from lane 0. The first is all zeros.
    #[expect(unreachable_pub)]
    Pattern
}

/// The least dependable thing that a value was computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    /// Arguments and indices.
    Exact,
    /// A stand-in for data, which a launch could really hold.
    Data,
    /// A stand-in for the result of an atomic, which no two waves really share.
    Ticket,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Lanes {
    /// The bits in lane 0.
    pub(super) first: i64,
    pub(super) pattern: Pattern,
    pub(super) source: Source,
}

impl Lanes {
    pub(super) fn uniform(first: i64, source: Source) -> Self {
        Self { first, pattern: Pattern(0), source }
    }

    pub(super) fn is_uniform(self) -> bool {
        self.pattern == Pattern(0)
    }
}

pub(super) fn to_bits(value: Scalar) -> i64 {
    match value {
        Scalar::F32(bits) => i64::from(bits as i32),
        _ => value.as_int().unwrap_or(0),
    }
}

pub(super) fn from_bits(ty: Type, bits: i64) -> Scalar {
    if ty == Type::F32 { Scalar::F32(bits as u32) } else { Scalar::from_int(ty, bits) }
}

pub(super) struct Patterns {
    /// Every lane.
    pub(super) all: Mask,
    /// The differences, and where they are not zero.
    patterns: IdVec<Pattern, (Rc<[i64]>, Mask)>,
    ids: FxHashMap<Rc<[i64]>, Pattern>,
}

impl Patterns {
    /// For waves of 1 to 64 lanes.
    pub(super) fn new(lanes: u32) -> Self {
        let all = Mask::MAX >> (Mask::BITS - lanes);
        let mut patterns = Self { all, patterns: IdVec::default(), ids: FxHashMap::default() };
        patterns.gather(Source::Exact, |_, _| 0);
        patterns
    }

    /// The value whose bits in each lane are what `lane` gives.
    pub(super) fn gather(
        &mut self,
        source: Source,
        mut lane: impl FnMut(&Self, usize) -> i64,
    ) -> Lanes {
        let mut steps = [0; Mask::BITS as usize];
        let steps = &mut steps[..self.all.trailing_ones() as usize];
        let first = lane(self, 0);
        for (index, step) in steps.iter_mut().enumerate().skip(1) {
            *step = lane(self, index).wrapping_sub(first);
        }
        let pattern = self.ids.get(&*steps).copied().unwrap_or_else(|| {
            let differing =
                steps.iter().rev().fold(0, |mask, &step| mask << 1 | Mask::from(step != 0));
            let (steps, pattern) = (Rc::from(&*steps), Pattern::from_index(self.patterns.len()));
            self.patterns.push((Rc::clone(&steps), differing));
            self.ids.insert(steps, pattern);
            pattern
        });
        Lanes { first, pattern, source }
    }

    /// A lane's difference from lane 0.
    pub(super) fn step(&self, pattern: Pattern, lane: usize) -> i64 {
        self.patterns[pattern].0[lane]
    }

    /// A lane's bits, of which those above its type's width mean nothing.
    pub(super) fn bits(&self, value: Lanes, lane: usize) -> i64 {
        value.first.wrapping_add(self.step(value.pattern, lane))
    }

    /// A lane's `I32`.
    pub(super) fn int(&self, value: Lanes, lane: usize) -> i64 {
        i64::from(self.bits(value, lane) as i32)
    }

    /// The lanes in which a `Bool` is true.
    pub(super) fn truth(&self, value: Lanes) -> Mask {
        self.patterns[value.pattern].1 ^ if value.first == 0 { 0 } else { self.all }
    }

    /// The `I32` in the first of some lanes, and which of them share it.
    pub(super) fn leader(&self, value: Lanes, lanes: Mask) -> (i64, Mask) {
        if value.is_uniform() {
            return (value.first, lanes);
        }
        let int = self.int(value, lanes.trailing_zeros() as usize);
        let equal = bits(lanes).filter(|&lane| self.int(value, lane) == int);
        (int, equal.fold(0, |mask, lane| mask | 1 << lane))
    }
}
