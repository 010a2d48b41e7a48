//! Running a layer, on host memory or on the caller's device pointers.
#![expect(unsafe_code, reason = "launches work on device pointers")]

use std::sync::Arc;

use kgraph_cuda::{DeviceBuffer, Stream, check_addresses};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::{
    Layer,
    fuse::Fused,
    stages::{Kind, Memory, Placed, Stage},
};
use crate::{
    Error, Executor, Gpu, Prepared, Simulator,
    call::{PreparedCall, check_count},
    command::VECTOR_BYTES,
    verify::zeroed,
};

/// Each buffer in the workspace starts at a multiple of this.
const BUFFER_ALIGNMENT: u64 = 256;

/// A layer whose kernels are loaded, for arrays at certain alignments. Threads may share it.
pub struct PreparedLayer {
    /// Each with where its inputs and then its outputs start.
    stages: Vec<(PreparedStage, Vec<(Memory, u64)>)>,
    misalignments: Vec<u8>,
    /// Where each buffer starts in the workspace, and last where the calls' own workspace does.
    offsets: Vec<u64>,
    workspace_bytes: u64,
}

enum PreparedStage {
    Call(Box<PreparedCall>),
    Plan(Arc<Prepared>),
}

impl Layer {
    /// Computes the results from host memory: a slice for each operand, and for each result. Bytes
    /// between a result's elements keep their values.
    pub fn run(
        &self,
        executor: &dyn Executor,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        check_count(self.operand_count, operands.len())?;
        check_count(self.results().len(), results.len())?;
        let lengths = operands.iter().map(|it| it.len()).chain(results.iter().map(|it| it.len()));
        for ((name, array), given) in self.arrays.iter().zip(lengths) {
            if (given as u64) < array.span() {
                return Err(Error::ShortBuffer { name: name.clone(), needed: array.span(), given });
            }
        }
        if let Some(gpu) = executor.gpu() {
            return self.run_on(gpu, operands, results);
        }
        let (selector, aligned) = (executor.selector(), |_: &Placed| 0);
        let (fused, spare) =
            (self.fused(selector, &aligned, None)?.layer, Simulator::new(selector.clone()));
        let simulator = executor.simulator().unwrap_or(&spare);
        let scratch = fused.scratch_bytes.iter().map(|&bytes| zeroed(bytes));
        let mut scratch = scratch.collect::<Result<Vec<_>, _>>()?;
        for stage in &fused.stages {
            // A stage writes whole memories, and none that it reads.
            let all = results
                .iter_mut()
                .map(|it| &mut **it)
                .zip((self.operand_count..).map(Memory::Given));
            let all = all
                .chain(scratch.iter_mut().map(Vec::as_mut_slice).zip((0..).map(Memory::Scratch)));
            let position = |memory| stage.outputs.iter().position(|it| it.memory == memory);
            let (mut written, others): (Vec<_>, Vec<_>) =
                all.partition(|&(_, memory)| position(memory).is_some());
            written.sort_by_key(|&(_, memory)| position(memory));
            let read = |placed: &Placed| {
                let bytes =
                    match (others.iter().find(|(_, it)| *it == placed.memory), placed.memory) {
                        (Some((bytes, _)), _) => &**bytes,
                        (None, Memory::Given(position)) => operands[position],
                        (None, Memory::Scratch(_)) => &[],
                    };
                &bytes[placed.offset as usize..]
            };
            let inputs: Vec<_> = stage.inputs.iter().map(read).collect();
            let mut outputs: Vec<_> = written.into_iter().map(|(bytes, _)| bytes).collect();
            match &stage.kind {
                Kind::Call(call) => call.run(executor, &inputs, &mut outputs)?,
                Kind::Kernel(kernel) => {
                    let plan = kernel.plan(selector.hardware.target, stage, &aligned);
                    simulator.run_plan(&plan, &inputs, &mut outputs)?;
                }
                Kind::Plan(plan) => simulator.run_plan(plan, &inputs, &mut outputs)?,
            }
        }
        Ok(())
    }

    fn run_on(
        &self,
        gpu: &Gpu,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        let prepared = self.prepare(gpu, &vec![0; self.arrays.len()])?;
        let (from, to) = (gpu.upload(operands)?, gpu.upload(&*results)?);
        let addresses: Vec<_> = from.iter().chain(&to).map(DeviceBuffer::address).collect();
        let workspace = gpu.device().allocate(prepared.workspace_bytes())?;
        // SAFETY: the slices hold their arrays, and the downloads wait for the launches.
        unsafe { prepared.launch(&addresses, workspace.address(), gpu.stream()?)? };
        Ok(to.iter().zip(results).try_for_each(|(buffer, to)| buffer.download_into(to))?)
    }

    /// Chooses and loads the kernels. `misalignments` are the addresses of the operands and then
    /// of the results, modulo 16.
    pub fn prepare(&self, gpu: &Gpu, misalignments: &[u8]) -> Result<PreparedLayer, Error> {
        check_count(self.arrays.len(), misalignments.len())?;
        for ((name, array), &misalignment) in self.arrays.iter().zip(misalignments) {
            if u64::from(misalignment) >= VECTOR_BYTES
                || !u32::from(misalignment).is_multiple_of(array.element().bytes())
            {
                return Err(Error::Misaligned(name.clone()));
            }
        }
        let misalignment = |it: &Placed| it.misalignment(misalignments);
        let Fused { layer, choices, .. } = self.fused(gpu.selector(), &misalignment, None)?;
        let refusal = match layer.load(gpu, misalignments) {
            Err(refusal @ Error::NotLoaded(_)) => refusal,
            loaded => return loaded.inspect(|_| gpu.remember_layer(choices)),
        };
        // The routing kernel is made for its products' tiles, so only what was loaded together can serve.
        let earlier = gpu.remembered_layers();
        let others = earlier.iter().map(|it| self.fused(gpu.selector(), &misalignment, Some(it)));
        let mut others: Vec<_> = others.flatten().collect();
        others.sort_by(|a, b| a.estimate_us.total_cmp(&b.estimate_us));
        others.iter().find_map(|it| it.layer.load(gpu, misalignments).ok()).ok_or(refusal)
    }

    /// With its stages as they are.
    fn load(&self, gpu: &Gpu, misalignments: &[u8]) -> Result<PreparedLayer, Error> {
        let misalignment = |it: &Placed| it.misalignment(misalignments);
        let prepare = |stage: &Stage| {
            let own: Vec<_> = stage.tensors().map(misalignment).collect();
            let prepared = match &stage.kind {
                Kind::Call(call) => PreparedStage::Call(call.prepare(gpu, &own)?.into()),
                Kind::Kernel(kernel) => {
                    let plan = kernel.plan(gpu.selector().hardware.target, stage, &misalignment);
                    PreparedStage::Plan(gpu.prepare_plan(&plan, &own)?)
                }
                Kind::Plan(plan) => PreparedStage::Plan(gpu.prepare_plan(plan, &own)?),
            };
            Ok((prepared, stage.tensors().map(|it| (it.memory, it.offset)).collect()))
        };
        let stages: Vec<_> = self.stages.par_iter().map(prepare).collect::<Result<_, Error>>()?;
        let (mut offsets, mut end) = (vec![0], 0);
        for bytes in &self.scratch_bytes {
            end += bytes.next_multiple_of(BUFFER_ALIGNMENT);
            offsets.push(end);
        }
        let of_calls = stages.iter().map(|(stage, _)| match stage {
            PreparedStage::Call(call) => call.workspace_bytes(),
            PreparedStage::Plan(plan) => plan.workspace_bytes(),
        });
        let workspace_bytes = of_calls.max().map_or(0, |bytes| end + bytes);
        Ok(PreparedLayer { stages, misalignments: misalignments.into(), offsets, workspace_bytes })
    }
}

impl PreparedLayer {
    /// The device memory that a launch needs beside its arrays.
    pub fn workspace_bytes(&self) -> u64 {
        self.workspace_bytes
    }

    /// Enqueues the layer on a stream, which may be being captured. `arrays` are the addresses of the
    /// operands and then of the results. Other alignments than it was prepared for are refused.
    ///
    /// # Safety
    /// As [`Prepared::launch`](crate::Prepared::launch); see also [`Layer::may_alias`].
    pub unsafe fn launch(
        &self,
        arrays: &[u64],
        workspace: u64,
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        check_addresses(arrays, &self.misalignments, workspace, self.workspace_bytes)?;
        let rest = workspace + self.offsets.last().copied().unwrap_or(0);
        let address = |&(memory, offset): &(Memory, u64)| match memory {
            Memory::Given(position) => arrays[position].wrapping_add(offset),
            Memory::Scratch(index) => workspace + self.offsets[index] + offset,
        };
        self.stages.iter().try_for_each(|(stage, starts)| {
            let addresses: SmallVec<[_; 16]> = starts.iter().map(address).collect();
            // SAFETY: the caller vouches for the arrays and the workspace, in which each stage's lie.
            unsafe {
                match stage {
                    PreparedStage::Call(call) => call.launch(&addresses, rest, stream),
                    PreparedStage::Plan(plan) => plan.launch(&addresses, rest, stream),
                }
            }
        })
    }
}
