//! Layouts whose strides are steps along axes, such as TMA's `1@0`, and which give coordinates.
//!
//! Each axis stands for a large prime, so that the integer algebra applies: leaves along different
//! axes never coalesce, and a stride tells its axis by the prime that divides it.

use alloc::vec::Vec;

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
    pub(super) axes: Vec<(Axis, i64)>,
    /// Whether it is a tensor, which prints its start even if that is 0.
    pub(super) has_start: bool,
    pub(super) tagged: TileLayout,
}

impl Coordinates {
    /// `steps` has, for each leaf of `shape`, how far it goes along which axis, if it moves.
    pub(super) fn new<'a>(
        shape: &TileLayout,
        steps: impl Iterator<Item = Result<Option<(i64, &'a Axis)>, EvalError>>,
    ) -> Result<Self, EvalError> {
        let mut layout = Self { axes: Vec::new(), has_start: false, tagged: *shape };
        let mut strides = Vec::new();
        for step in steps {
            strides.push(match step? {
                None => 0,
                Some((scale, axis)) => mul(scale, PRIMES[layout.number(axis)?])?,
            });
        }
        layout.with(shape.map_leaves(|at, leaf| Ok(Leaf { stride: strides[at], ..leaf }))?)
    }

    /// The place of `axis` among the axes, which it joins if it is new.
    pub(super) fn number(&mut self, axis: &Axis) -> Result<usize, Error> {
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

    /// How far a stride of [`tagged`](Self::tagged) goes along which axis, if it moves.
    pub(super) fn step(&self, stride: i64) -> Option<(i64, &Axis)> {
        let mut axes = self.axes.iter().zip(PRIMES);
        let ((axis, _), prime) = axes.find(|(_, prime)| stride != 0 && stride % prime == 0)?;
        Some((stride / prime, axis))
    }
}
