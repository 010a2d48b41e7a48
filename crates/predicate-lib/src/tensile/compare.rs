//! Which problems change kernel between two libraries.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Kernel, Library, Problem, tuned_problems};

/// A problem for which two libraries select different kernels.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    /// The problem's position among those compared.
    pub position: usize,
    /// What the old library selects.
    pub old: Option<&'a Kernel>,
    /// What the new library selects.
    pub new: Option<&'a Kernel>,
}

/// The problems whose kernel changes. A kernel that was only renumbered or renamed is no change.
pub fn diff<'a, 'p>(
    old: &'a Library,
    new: &'a Library,
    problems: impl IntoIterator<Item = &'p Problem>,
) -> Vec<Change<'a>> {
    let mut compared = FxHashMap::default();
    let answers = problems.into_iter().enumerate().map(|(position, problem)| {
        let [old, new] = [old, new].map(|library| library.best(problem).map(|kernel| &**kernel));
        Change { position, old, new }
    });
    let differ = |change: &Change<'a>| match (change.old, change.new) {
        (Some(old), Some(new)) => {
            let pair = (std::ptr::from_ref(old), std::ptr::from_ref(new));
            *compared.entry(pair).or_insert_with(|| !old.is_same_as(new))
        }
        (old, new) => old.is_some() || new.is_some(),
    };
    answers.filter(differ).collect()
}

/// A problem for each size that either library is tuned for, once each.
pub fn problems_of_both(old: &Library, new: &Library) -> Vec<Problem> {
    let mut seen = FxHashSet::default();
    let all = [old, new].into_iter().flat_map(tuned_problems);
    all.filter(|problem| seen.insert(problem.clone())).collect()
}
