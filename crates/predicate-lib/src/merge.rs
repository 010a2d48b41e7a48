//! Joining libraries, with the same result in any order.

use std::mem;

use crate::{Library, Map, Predicate, Row, Solution, error::MergeError};

impl<S: Solution> Library<S> {
    /// Joins two libraries. The result does not depend on the order of a series of merges.
    ///
    /// Rows with equal predicates and branches with equal keys merge their libraries. Rows that
    /// meet are sorted by predicate, fallbacks last. Lists and tables that meet are sorted and
    /// lose their duplicates.
    pub fn merge(self, other: Self) -> Result<Self, MergeError> {
        Ok(match (self, other) {
            (Self::List(none), library) | (library, Self::List(none)) if none.is_empty() => library,
            (Self::List(ours), Self::List(theirs)) => Self::List(union(ours, theirs)),
            (Self::Unranked(ours), Self::Unranked(theirs)) => Self::Unranked(union(ours, theirs)),
            (Self::Predicted(ours), Self::Predicted(theirs)) => {
                Self::Predicted(union(ours, theirs))
            }
            (Self::Rows(ours), Self::Rows(theirs)) => Self::Rows(merge_rows(ours, theirs)?),
            (Self::Map(ours), Self::Map(theirs)) => Self::Map(merge_maps(ours, theirs)?),
            (Self::Table(ours), Self::Table(theirs)) => Self::Table(ours.merge(theirs)?),
            (Self::Forest(ours), Self::Forest(theirs)) if ours == theirs => Self::Forest(ours),
            (Self::Forest(_), Self::Forest(_)) => return Err(MergeError::Forests),
            (ours, theirs) => return Err(MergeError::Kinds(ours.kind(), theirs.kind())),
        })
    }

    /// Joins any number of libraries.
    pub fn merge_all(libraries: impl IntoIterator<Item = Self>) -> Result<Self, MergeError> {
        let mut libraries: Vec<Self> = libraries.into_iter().collect();
        // In pairs, so that many small libraries cost n log n.
        while libraries.len() > 1 {
            let mut round = mem::take(&mut libraries).into_iter();
            while let Some(first) = round.next() {
                libraries.push(first.merge(round.next().unwrap_or_default())?);
            }
        }
        Ok(libraries.pop().unwrap_or_default())
    }

    fn absorb(&mut self, other: Self) -> Result<(), MergeError> {
        *self = mem::take(self).merge(other)?;
        Ok(())
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::List(_) => "a list",
            Self::Rows(_) => "predicate rows",
            Self::Map(_) => "a map",
            Self::Table(_) => "a size table",
            Self::Forest(_) => "a decision forest",
            Self::Predicted(_) => "a predicted list",
            Self::Unranked(_) => "an unranked list",
        }
    }
}

fn union<S: Ord>(mut ours: Vec<S>, theirs: Vec<S>) -> Vec<S> {
    ours.extend(theirs);
    ours.sort();
    ours.dedup();
    ours
}

fn merge_rows<S: Solution>(
    mut rows: Vec<Row<S>>,
    theirs: Vec<Row<S>>,
) -> Result<Vec<Row<S>>, MergeError> {
    rows.extend(theirs);
    rows.sort_by(|Row { predicate: a, .. }, Row { predicate: b, .. }| {
        (a.is_always(), a).cmp(&(b.is_always(), b))
    });
    let mut merged: Vec<Row<S>> = Vec::with_capacity(rows.len());
    for row in rows {
        match merged.last_mut() {
            Some(last) if last.predicate == row.predicate => last.library.absorb(row.library)?,
            _ => merged.push(row),
        }
    }
    Ok(merged)
}

fn merge_maps<S: Solution>(mut ours: Map<S>, theirs: Map<S>) -> Result<Map<S>, MergeError> {
    if ours.property != theirs.property {
        return Err(MergeError::Properties);
    }
    for (key, library) in theirs.branches {
        ours.branches.entry(key).or_default().absorb(library)?;
    }
    Ok(ours)
}
