use crate::{
    Error, Gpu, Plan, Problem, Selector, Simulator,
    call::Prepack,
    verify::{Checked, Operands},
};

/// What runs kernels: a [`Gpu`](crate::Gpu) or a [`Simulator`](crate::Simulator).
pub trait Executor: Sync {
    /// How it chooses kernels.
    fn selector(&self) -> &Selector;

    /// The GPU that it is, if it is one.
    fn gpu(&self) -> Option<&Gpu> {
        None
    }

    /// The simulator that it is, if it is one.
    fn simulator(&self) -> Option<&Simulator> {
        None
    }

    /// Computes `d` from host memory, with one slice for each of the problem's inputs. Bytes of `d`
    /// between its elements keep their values.
    fn run(&self, problem: &Problem, inputs: &[&[u8]], d: &mut [u8]) -> Result<(), Error> {
        self.run_all(problem, inputs, &mut [d])
    }

    /// As [`run`](Self::run), with a slice for each result.
    fn run_all(
        &self,
        problem: &Problem,
        inputs: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error>;

    /// As [`Prepack::run`]. Unless an executor has its own way, the simulator does it.
    fn prepack(
        &self,
        prepack: &Prepack,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        Simulator::new(self.selector().clone()).prepack(prepack, operands, results)
    }

    /// Runs a plan for the operands' problem, and compares its result with the reference.
    fn check_plan(&self, plan: &Plan, operands: &Operands) -> Result<Checked, Error>;
}

impl Problem {
    /// Checks that each slice holds its tensor.
    pub(crate) fn check_slices(
        &self,
        inputs: &[&[u8]],
        results: &[&mut [u8]],
    ) -> Result<(), Error> {
        self.validate()?;
        self.check_counts(inputs.len(), results.len())?;
        let lengths = inputs.iter().map(|it| it.len()).chain(results.iter().map(|it| it.len()));
        for (((name, ..), needed), given) in self.tensors().zip(self.spans()).zip(lengths) {
            if (given as u64) < needed {
                return Err(Error::ShortBuffer { name: name.into(), needed, given });
            }
        }
        Ok(())
    }

    pub(crate) fn check_counts(&self, inputs: usize, results: usize) -> Result<(), Error> {
        let (expected, given) = (self.tensors().count(), inputs + results);
        match inputs == self.inputs.len() {
            false => Err(Error::InputCount { expected: self.inputs.len(), given: inputs }),
            true if given != expected => Err(Error::TensorCount { expected, given }),
            true => Ok(()),
        }
    }
}
