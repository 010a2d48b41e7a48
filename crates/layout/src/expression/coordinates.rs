//! Layouts whose strides are steps along axes, such as TMA's `1@0`, and which give coordinates.
//!
//! Each axis stands for a large prime, so that the integer algebra applies: leaves along different
//! axes never coalesce, and a stride tells its axis by the prime that divides it.

use alloc::{vec, vec::Vec};
use core::fmt;

use super::Term;
use crate::{
    Coord, Error, Leaf, TileLayout,
    error::{add, mul},
    eval_error::EvalError,
};

const PRIMES: [i64; 12] = [
    67_108_879,
    79_999_987,
    86_028_121,
    94_418_953,
    104_395_301,
    122_949_823,
    141_650_939,
    160_481_183,
    179_424_673,
    198_491_317,
    217_645_177,
    236_887_691,
];

/// The place of an entry in a nested coordinate, outermost first. `1@1@0` steps along `[0, 1]`.
pub(super) type Axis = Vec<usize>;

#[derive(Clone)]
pub(crate) struct Coordinates {
    /// Each axis, and the coordinate along it at which the layout starts.
    axes: Vec<(Axis, i64)>,
    /// Whether it is a tensor, which prints its start even if that is 0.
    has_start: bool,
    pub(super) tagged: TileLayout,
}

impl Coordinates {
    /// `steps` has one stride for each leaf of `shape`.
    pub(super) fn new(shape: &TileLayout, steps: &[&Term]) -> Result<Self, EvalError> {
        let mut layout = Self { axes: Vec::new(), has_start: false, tagged: *shape };
        let mut strides = Vec::new();
        for step in steps {
            strides.push(match step {
                Term::Integer(0) => 0,
                Term::Basis(scale, axis) => mul(*scale, PRIMES[layout.number(axis)?])?,
                other => {
                    return Err(other
                        .mismatch("a step along an axis, such as `1@0`, like the other strides"));
                }
            });
        }
        layout.with(shape.map_leaves(|at, leaf| Ok(Leaf { stride: strides[at], ..leaf }))?)
    }

    /// The place of `axis` among the axes, which it joins if it is new.
    fn number(&mut self, axis: &Axis) -> Result<usize, Error> {
        if let Some(at) = self.axes.iter().position(|(known, _)| known == axis) {
            return Ok(at);
        }
        if self.axes.iter().any(|(known, _)| known.starts_with(axis) || axis.starts_with(known)) {
            return Err(Error::Unsupported("one axis of the coordinates lies inside another"));
        }
        if self.axes.len() == PRIMES.len() {
            return Err(Error::Unsupported("coordinates have more than 12 axes"));
        }
        self.axes.push((axis.clone(), 0));
        Ok(self.axes.len() - 1)
    }

    /// The same axes and start with another layout, each of whose leaves must follow one axis.
    pub(super) fn with(&self, tagged: TileLayout) -> Result<Self, EvalError> {
        let axes_of = |leaf: &Leaf| PRIMES.iter().filter(|&prime| leaf.stride % prime == 0).count();
        if tagged.leaves().iter().any(|leaf| leaf.stride != 0 && axes_of(leaf) != 1) {
            return Err(EvalError::new("a mode would step along two axes at once"));
        }
        Ok(Self { tagged, ..self.clone() })
    }

    pub(super) fn starting_at(mut self, start: &Term) -> Result<Self, EvalError> {
        let mut pending = vec![(Axis::new(), start)];
        while let Some((axis, term)) = pending.pop() {
            match term {
                Term::Tuple(entries) => pending.extend(
                    entries
                        .iter()
                        .enumerate()
                        .map(|(at, entry)| ([&axis[..], &[at]].concat(), entry)),
                ),
                // One 0 may stand for all the axes of a nested entry.
                Term::Integer(0) if self.axes.iter().any(|(known, _)| known.starts_with(&axis)) => {
                }
                _ => {
                    let at = self.number(&axis)?;
                    self.axes[at].1 = add(self.axes[at].1, term.integer()?)?;
                }
            }
        }
        Ok(Self { has_start: true, ..self })
    }

    pub(super) fn slice(&self, coord: &Coord) -> Result<Self, EvalError> {
        let mut sliced = self.with(self.tagged.slice(coord)?.0)?;
        for ((_, start), prime) in sliced.axes.iter_mut().zip(PRIMES) {
            let along = |stride: i64| if stride % prime == 0 { stride / prime } else { 0 };
            let projected = self
                .tagged
                .map_leaves(|_, leaf| Ok(Leaf { stride: along(leaf.stride), ..leaf }))?;
            *start = add(*start, projected.slice(coord)?.1)?;
            sliced.has_start |= *start != 0;
        }
        Ok(sliced)
    }

    /// The coordinate at which the layout starts.
    pub(super) fn start(&self) -> Term {
        let mut start = Term::Integer(0);
        for (axis, value) in &self.axes {
            place(&mut start, axis, *value);
        }
        start
    }

    pub(super) fn strides(&self) -> Term {
        Term::from_tree(&self.tagged, |Leaf { stride, .. }| {
            let found =
                self.axes.iter().zip(PRIMES).find(|(_, prime)| stride != 0 && stride % prime == 0);
            found.map_or(Term::Integer(0), |((axis, _), prime)| {
                Term::Basis(stride / prime, axis.clone())
            })
        })
    }
}

/// Writes `value` at `axis`, and 0 in the entries before it that are missing.
fn place(entry: &mut Term, axis: &[usize], value: i64) {
    match (&mut *entry, axis) {
        (_, []) => *entry = Term::Integer(value),
        (Term::Tuple(entries), [index, inner @ ..]) => {
            entries.resize(entries.len().max(index + 1), Term::Integer(0));
            place(&mut entries[*index], inner, value);
        }
        _ => {
            *entry = Term::Tuple(Vec::new());
            place(entry, axis, value);
        }
    }
}

impl fmt::Display for Coordinates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_start {
            write!(f, "ArithTuple{} o ", self.start())?;
        }
        write!(f, "{}:{}", Term::shape_of(&self.tagged), self.strides())
    }
}
