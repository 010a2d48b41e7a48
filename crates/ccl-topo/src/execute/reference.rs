//! The collectives straight from their definitions, to compare a run with.

use std::borrow::Cow;

use crate::{Collective, Rank};

/// What each rank's output must be.
pub struct Reference<'i, T> {
    collective: Collective,
    inputs: &'i [Vec<T>],
    sum: Vec<T>,
}

impl<'i, T: Copy> Reference<'i, T> {
    /// Reduces in rank order, so only an exact reduction matches every program.
    pub fn new(collective: Collective, inputs: &'i [Vec<T>], reduce: impl Fn(T, T) -> T) -> Self {
        let mut terms = inputs.iter().filter(|_| collective.reduces());
        let mut sum = terms.next().cloned().unwrap_or_default();
        for term in terms {
            sum.iter_mut().zip(term).for_each(|(sum, &term)| *sum = reduce(*sum, term));
        }
        Self { collective, inputs, sum }
    }

    /// Whether the rank's output is right.
    pub fn accepts(&self, rank: Rank, output: &[T]) -> bool
    where
        T: PartialEq,
    {
        self.output(rank).is_none_or(|right| *right == *output)
    }

    /// The rank's output, if the collective defines it.
    pub fn output(&self, rank: Rank) -> Option<Cow<'_, [T]>> {
        let share_of = |buffer: &[T]| {
            let length = buffer.len() / self.inputs.len();
            rank.index() * length..(rank.index() + 1) * length
        };
        self.inputs.get(rank.index())?;
        Some(match self.collective {
            Collective::Reduce(root) if root != rank => return None,
            Collective::AllReduce | Collective::Reduce(_) => self.sum[..].into(),
            Collective::ReduceScatter => self.sum[share_of(&self.sum)].into(),
            Collective::Broadcast(root) => self.inputs.get(root.index())?[..].into(),
            Collective::AllGather => self.inputs.concat().into(),
            Collective::AllToAll => {
                self.inputs.iter().flat_map(|input| &input[share_of(input)]).copied().collect()
            }
        })
    }
}
