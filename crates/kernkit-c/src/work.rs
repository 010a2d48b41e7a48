//! What a plan computes: an expression of products, a layer, or a prepacked weight.

use std::sync::Arc;

use kernkit_gemm::{
    Error, Executor, Gpu, Prepared,
    call::{Array, Call, Prepack, PreparedCall},
    cuda::Stream,
    layer::{Layer, PreparedLayer},
};

pub(crate) enum Work {
    Call(Box<Call>),
    Layer(Layer),
    Prepack(Box<Prepack>),
}

pub(crate) enum PreparedWork {
    Call(Box<PreparedCall>),
    Layer(PreparedLayer),
    Prepack(Arc<Prepared>),
}

impl Work {
    pub(crate) fn results(&self) -> Vec<&Array> {
        match self {
            Self::Call(call) => call.results().iter().collect(),
            Self::Layer(layer) => layer.results().collect(),
            Self::Prepack(prepack) => prepack.results().iter().collect(),
        }
    }

    pub(crate) fn may_alias(&self, addresses: &[u64]) -> bool {
        match self {
            Self::Call(call) => call.may_alias(addresses),
            Self::Layer(layer) => layer.may_alias(addresses),
            Self::Prepack(prepack) => prepack.may_alias(addresses),
        }
    }

    pub(crate) fn prepare(&self, gpu: &Gpu, misalignments: &[u8]) -> Result<PreparedWork, Error> {
        Ok(match self {
            Self::Call(call) => PreparedWork::Call(call.prepare(gpu, misalignments)?.into()),
            Self::Layer(layer) => PreparedWork::Layer(layer.prepare(gpu, misalignments)?),
            Self::Prepack(prepack) => PreparedWork::Prepack(prepack.prepare(gpu, misalignments)?),
        })
    }

    pub(crate) fn run(
        &self,
        executor: &dyn Executor,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        match self {
            Self::Call(call) => call.run(executor, operands, results),
            Self::Layer(layer) => layer.run(executor, operands, results),
            Self::Prepack(prepack) => prepack.run(executor, operands, results),
        }
    }
}

impl PreparedWork {
    pub(crate) fn workspace_bytes(&self) -> u64 {
        match self {
            Self::Call(call) => call.workspace_bytes(),
            Self::Layer(layer) => layer.workspace_bytes(),
            Self::Prepack(prepack) => prepack.workspace_bytes(),
        }
    }

    /// # Safety
    /// As [`PreparedCall::launch`].
    pub(crate) unsafe fn launch(
        &self,
        arrays: &[u64],
        workspace: u64,
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the same.
        unsafe {
            match self {
                Self::Call(call) => call.launch(arrays, workspace, stream),
                Self::Layer(layer) => layer.launch(arrays, workspace, stream),
                Self::Prepack(prepack) => prepack.launch(arrays, workspace, stream),
            }
        }
    }
}
