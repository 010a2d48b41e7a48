//! Decision forests: one yes-or-no tree for each solution.

use smallvec::SmallVec;

use crate::{ProblemOf, Property, PropertyOf, ShapeError, Solution};

/// Trees that are asked in order, and a fallback for when none says yes.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest<S: Solution> {
    features: Vec<PropertyOf<S>>,
    trees: Vec<Tree<S>>,
    fallback: Option<S>,
}

/// Decides whether its solution suits a problem.
#[derive(Clone, Debug, PartialEq)]
pub struct Tree<S> {
    /// The first is the root.
    pub splits: Vec<Split>,
    /// What a yes selects.
    pub solution: S,
}

/// One comparison in a [`Tree`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    /// A position in the forest's features.
    pub feature: u32,
    /// What the feature is compared with.
    pub threshold: f32,
    /// Where a value up to the threshold leads.
    pub at_most: Branch,
    /// Where any other value leads.
    pub above: Branch,
}

/// Where a [`Split`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    /// To a later split of the same tree.
    Split(u32),
    /// To the tree's answer.
    Answer(bool),
}

impl<S: Solution> Forest<S> {
    /// Checks that every walk through every tree ends in an answer.
    pub fn new(
        features: Vec<PropertyOf<S>>,
        trees: Vec<Tree<S>>,
        fallback: Option<S>,
    ) -> Result<Self, ShapeError> {
        for (tree, Tree { splits, .. }) in trees.iter().enumerate() {
            let is_sound = |at: usize| {
                let leads_on = |branch| match branch {
                    Branch::Split(next) => (at + 1..splits.len()).contains(&(next as usize)),
                    Branch::Answer(_) => true,
                };
                splits.get(at).is_some_and(|split| {
                    (split.feature as usize) < features.len()
                        && leads_on(split.at_most)
                        && leads_on(split.above)
                })
            };
            if let Some(split) = (0..splits.len().max(1)).find(|&at| !is_sound(at)) {
                return Err(ShapeError::Split { tree, split });
            }
        }
        Ok(Self { features, trees, fallback })
    }

    /// What the splits read.
    pub fn features(&self) -> &[PropertyOf<S>] {
        &self.features
    }

    /// The trees, in the order that they are asked.
    pub fn trees(&self) -> &[Tree<S>] {
        &self.trees
    }

    /// The solution for when no tree says yes.
    pub fn fallback(&self) -> Option<&S> {
        self.fallback.as_ref()
    }

    pub(crate) fn solutions(&self) -> impl Iterator<Item = &S> {
        self.trees.iter().map(|tree| &tree.solution).chain(&self.fallback)
    }

    /// The solutions whose trees say yes, then the fallback, usable or not.
    pub(crate) fn proposed(&self, problem: &ProblemOf<S>) -> impl Iterator<Item = &S> + use<'_, S> {
        let values: SmallVec<[f32; 16]> =
            self.features.iter().map(|feature| feature.feature(problem)).collect();
        let agreeing = self.trees.iter().filter(move |tree| tree.says_yes(&values));
        agreeing.map(|tree| &tree.solution).chain(&self.fallback)
    }

    pub(crate) fn ranked<'a>(&'a self, problem: &ProblemOf<S>) -> impl Iterator<Item = &'a S> {
        self.proposed(problem).filter(|solution| solution.is_usable(problem))
    }
}

impl<S> Tree<S> {
    fn says_yes(&self, values: &[f32]) -> bool {
        let mut split = &self.splits[0];
        loop {
            let is_at_most = values[split.feature as usize] <= split.threshold;
            match if is_at_most { split.at_most } else { split.above } {
                Branch::Split(next) => split = &self.splits[next as usize],
                Branch::Answer(answer) => return answer,
            }
        }
    }
}
