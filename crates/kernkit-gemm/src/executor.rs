use crate::{
    Error, Plan, Problem, Selector,
    verify::{Checked, Operands},
};

/// What runs kernels: a [`Gpu`](crate::Gpu) or a [`Simulator`](crate::Simulator).
pub trait Executor: Sync {
    /// How it chooses kernels.
    fn selector(&self) -> &Selector;

    /// Computes `d` from host memory, with one slice for each of the problem's inputs. Bytes of `d`
    /// between its elements keep their values.
    fn run(&self, problem: &Problem, inputs: &[&[u8]], d: &mut [u8]) -> Result<(), Error>;

    /// Runs a plan for the operands' problem, and compares its result with the reference.
    fn check_plan(&self, plan: &Plan, operands: &Operands) -> Result<Checked, Error>;
}

impl Problem {
    /// Checks that each slice holds its tensor.
    pub(crate) fn check_slices(&self, inputs: &[&[u8]], d: &[u8]) -> Result<(), Error> {
        self.check_input_count(inputs.len())?;
        for ((name, role, tensor), slice) in self.tensors().zip(inputs.iter().chain([&d])) {
            let needed = self.span(role, tensor);
            if (slice.len() as u64) < needed {
                return Err(Error::ShortBuffer { name: name.into(), needed, given: slice.len() });
            }
        }
        Ok(())
    }

    pub(crate) fn check_input_count(&self, given: usize) -> Result<(), Error> {
        let expected = self.inputs.len();
        if given == expected { Ok(()) } else { Err(Error::InputCount { expected, given }) }
    }
}
