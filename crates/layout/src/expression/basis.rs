//! Steps along axes such as `4@1`, and the terms that a layout of coordinates is written in.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    coordinates::{Axis, Coordinates},
    term::Term,
};
use crate::{Error, MAX_DEPTH, MAX_LEAVES, TileLayout, error::add, eval_error::EvalError};

impl Term {
    /// `self@index`.
    pub(super) fn along(self, index: u64) -> Result<Self, EvalError> {
        let (scale, mut axis) = match self {
            Self::Basis(scale, axis) => (scale, axis),
            Self::Name(_) => return Ok(self),
            other => (other.integer()?, Axis::new()),
        };
        if index >= MAX_LEAVES as u64 || axis.len() == MAX_DEPTH {
            return Err(Error::TooManyLeaves.into());
        }
        axis.insert(0, index as usize);
        Ok(Self::Basis(scale, axis))
    }

    /// The layout of coordinates with one of `steps` for each leaf of `shape`.
    pub(super) fn coordinates(shape: &TileLayout, steps: &[&Self]) -> Result<Self, EvalError> {
        let steps = steps.iter().map(|step| match step {
            Self::Integer(0) => Ok(None),
            Self::Basis(scale, axis) => Ok(Some((*scale, axis))),
            other => {
                Err(other.mismatch("a step along an axis, such as `1@0`, like the other strides"))
            }
        });
        Ok(Self::Coordinates(Box::new(Coordinates::new(shape, steps)?)))
    }

    pub(super) fn strides_of(layout: &Coordinates) -> Self {
        Self::from_tree(&layout.tagged, |leaf| match layout.step(leaf.stride) {
            Some((scale, axis)) => Self::Basis(scale, axis.clone()),
            None => Self::Integer(0),
        })
    }

    /// The coordinate at which `layout` starts.
    pub(super) fn start_of(layout: &Coordinates) -> Self {
        let mut start = Self::Integer(0);
        for (axis, value) in &layout.axes {
            place(&mut start, axis, *value);
        }
        start
    }

    /// `layout`, with this coordinate added to its start.
    pub(super) fn as_start_of(&self, mut layout: Coordinates) -> Result<Coordinates, EvalError> {
        let mut pending = vec![(Axis::new(), self)];
        while let Some((axis, term)) = pending.pop() {
            match term {
                Self::Tuple(entries) => pending.extend(
                    entries
                        .iter()
                        .enumerate()
                        .map(|(at, entry)| ([&axis[..], &[at]].concat(), entry)),
                ),
                // One 0 may stand for all the axes of a nested entry.
                Self::Integer(0)
                    if layout.axes.iter().any(|(known, _)| known.starts_with(&axis)) => {}
                _ => {
                    let at = layout.number(&axis)?;
                    layout.axes[at].1 = add(layout.axes[at].1, term.integer()?)?;
                }
            }
        }
        Ok(Coordinates { has_start: true, ..layout })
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
