//! Running a call, on host memory or on the caller's device pointers.
#![expect(unsafe_code, reason = "launches work on device pointers")]

use std::sync::Arc;

use kgraph_cuda::Stream;
use smallvec::SmallVec;

use super::{
    Call,
    batch::{Launches, PerTensor},
};
use crate::{Error, Executor, Gpu, Prepared, Problem, command::VECTOR_BYTES};

/// The bytes that could be copied to a GPU in the time that one more run on host memory takes.
const RUN_BYTES: u64 = 1 << 20;

type Misalignments = SmallVec<[u8; 8]>;

/// A call whose kernels are loaded, for arrays at certain alignments.
pub struct PreparedCall {
    launches: Launches,
    /// For each of the problem's tensors, which array it lies in.
    positions: Vec<usize>,
    arrays: usize,
    /// One for each alignment that a launch meets.
    variants: SmallVec<[(Misalignments, Arc<Prepared>); 1]>,
}

impl Call {
    /// Computes the results from host memory: a slice for each operand, and for each result. Bytes
    /// between a result's elements keep their values.
    pub fn run(
        &self,
        executor: &dyn Executor,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        check_count(self.operands.len(), operands.len())?;
        check_count(self.results.len(), results.len())?;
        // Each run copies all that its tensors span, so the fewest runs may not be the fastest.
        let launches = (0..self.axes.len())
            .map(|inner| Launches::new(self.problem.clone(), &self.axes, Some(inner)))
            .min_by_key(|it| {
                it.problem.bytes().saturating_add(RUN_BYTES).saturating_mul(it.count())
            })
            .unwrap_or_else(|| self.fewest_launches());
        let problem = &launches.problem;
        // A slice that is too short stays so, for the executor to name.
        let part = |length: usize, offset: u64, bytes: u64| {
            length.min(offset as usize)..length.min((offset + bytes) as usize)
        };
        for offsets in launches.offsets() {
            let (of_inputs, of_results) = offsets.split_at(problem.inputs.len());
            let inputs = self.positions.iter().zip(of_inputs).zip(problem.input_bytes());
            let inputs: Vec<_> = inputs
                .map(|((&at, &offset), bytes)| {
                    &operands[at][part(operands[at].len(), offset, bytes)]
                })
                .collect();
            let outputs = results.iter_mut().zip(of_results).zip(problem.result_bytes());
            let outputs = outputs.map(|((result, &offset), bytes)| {
                let part = part(result.len(), offset, bytes);
                &mut result[part]
            });
            executor.run_all(problem, &inputs, &mut outputs.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Chooses and loads the kernels. `misalignments` are the addresses of the operands and then
    /// of the results, modulo 16.
    pub fn prepare(&self, gpu: &Gpu, misalignments: &[u8]) -> Result<PreparedCall, Error> {
        let (positions, arrays) = (self.tensor_positions(misalignments)?, misalignments.len());
        let mut prepared = PreparedCall {
            launches: self.fewest_launches(),
            positions,
            arrays,
            variants: SmallVec::new(),
        };
        let starts: PerTensor = misalignments.iter().copied().map(u64::from).collect();
        let mut variants = SmallVec::<[(Misalignments, _); 1]>::new();
        for own in prepared.addresses(&starts).map(|addresses| misalignments_of(&addresses)) {
            if variants.iter().all(|(known, _)| *known != own) {
                let variant = gpu.prepare(&prepared.launches.problem, &own)?;
                variants.push((own, variant));
            }
        }
        prepared.variants = variants;
        Ok(prepared)
    }

    /// If one launch does it all: its problem, and for each input which operand it reads.
    pub(crate) fn only_launch(&self) -> Option<(Problem, &[usize])> {
        let launches = self.fewest_launches();
        (launches.count() == 1).then_some((launches.problem, &self.positions))
    }

    /// For each of the problem's tensors, which array it lies in.
    fn tensor_positions(&self, misalignments: &[u8]) -> Result<Vec<usize>, Error> {
        let arrays = self.operands.len() + self.results.len();
        check_count(arrays, misalignments.len())?;
        Ok(self.positions.iter().copied().chain(self.operands.len()..arrays).collect())
    }
}

impl Gpu {
    /// [`Gpu::warm`] for calls of one expression, with `misalignments` as in [`Call::prepare`].
    pub fn warm_calls(&self, calls: &[Call], misalignments: &[u8]) -> Result<usize, Error> {
        let Some(first) = calls.first() else { return Ok(0) };
        let positions = first.tensor_positions(misalignments)?;
        let of_tensors: Vec<_> = positions.into_iter().map(|at| misalignments[at]).collect();
        let kernels = self.warm(&Vec::from_iter(calls.iter().map(Call::problem)), &of_tensors)?;
        // A call's later launches may meet other alignments.
        let mut repeated = calls.iter().filter(|call| call.axes.len() > 1);
        repeated.try_for_each(|call| call.prepare(self, misalignments).map(drop)).map(|()| kernels)
    }
}

impl PreparedCall {
    /// The device memory that a launch needs beside its arrays.
    pub fn workspace_bytes(&self) -> u64 {
        self.variants.iter().map(|(_, it)| it.workspace_bytes()).max().unwrap_or(0)
    }

    /// Enqueues the call. `arrays` are the addresses of the operands and then of the results.
    /// Other alignments than it was prepared for are refused.
    ///
    /// # Safety
    /// As [`Prepared::launch`]; see also [`Call::may_alias`].
    pub unsafe fn launch(
        &self,
        arrays: &[u64],
        workspace: u64,
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        check_count(self.arrays, arrays.len())?;
        self.addresses(arrays).try_for_each(|addresses| {
            let own = misalignments_of(&addresses);
            let variant = self.variants.iter().find(|(known, _)| *known == own);
            // SAFETY: the caller vouches for the arrays, in which each launch's tensors lie. The
            // launches follow each other on one stream, so they can share the workspace.
            unsafe { variant.unwrap_or(&self.variants[0]).1.launch(&addresses, workspace, stream) }
        })
    }

    /// Of each launch's tensors.
    fn addresses(&self, arrays: &[u64]) -> impl Iterator<Item = PerTensor> {
        self.launches.offsets().map(|mut offsets| {
            for (offset, &at) in offsets.iter_mut().zip(&self.positions) {
                *offset = offset.wrapping_add(arrays[at]);
            }
            offsets
        })
    }
}

fn misalignments_of(addresses: &[u64]) -> Misalignments {
    addresses.iter().map(|address| (address % VECTOR_BYTES) as u8).collect()
}

pub(crate) fn check_count(expected: usize, given: usize) -> Result<(), Error> {
    if given == expected { Ok(()) } else { Err(Error::TensorCount { expected, given }) }
}
