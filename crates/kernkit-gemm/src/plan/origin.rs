//! What a plan was made for. Nothing checks a GPU's accesses, so it runs a plan on nothing else.

use super::{Plan, Step};
use crate::{Error, Problem, verify::Operands};

#[derive(Clone, Debug)]
pub(super) struct Origin {
    problem: Problem,
    /// One for each input and each result.
    misalignments: Vec<u8>,
    /// As they were made, since callers can edit the plan's own.
    steps: Vec<Step>,
}

impl Plan {
    pub(crate) fn made_for(self, problem: &Problem, misalignments: &[u8]) -> Self {
        let mut misalignments = misalignments.to_vec();
        misalignments.resize(problem.tensors().count(), 0);
        let origin = Origin { problem: problem.clone(), misalignments, steps: self.steps.clone() };
        Self { inputs: problem.inputs.len(), origin: Some(origin), ..self }
    }

    /// For launches that compute no problem.
    pub(crate) fn without_problem(self, inputs: usize, scratch_bytes: u64) -> Self {
        Self { inputs, scratch_bytes: [scratch_bytes, 0], ..self }
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs
    }

    /// Checks that it was made for the operands' problem and alignments, and is unchanged since.
    pub fn check_made_for(&self, operands: &Operands) -> Result<(), Error> {
        let is_theirs = |it: &&Origin| {
            it.problem == *operands.problem() && it.misalignments == operands.misalignments()
        };
        let origin = self.origin.as_ref().filter(is_theirs).ok_or(Error::ForeignPlan)?;
        if origin.steps == self.steps { Ok(()) } else { Err(Error::EditedPlan) }
    }
}
