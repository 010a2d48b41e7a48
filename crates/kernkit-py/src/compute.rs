//! Where work on a framework's arrays runs: on its stream, or from host memory.
#![expect(unsafe_code, reason = "results are written through the arrays' own memory")]

use kernkit_gemm::{Executor, cuda::Stream};
use smallvec::SmallVec;

use crate::{
    error::{Raised, Result},
    framework::{Framework, Held, Place},
    process::{Card, SIMULATOR, check_cuda_is_ours, without_gil},
};

/// Calls `launch` without the GIL, with a workspace and the current stream of a CUDA tensor's device.
pub(crate) fn enqueue<E: Send + Into<Raised>>(
    framework: &Framework,
    like: &Held<'_>,
    workspace_bytes: u64,
    launch: impl Send + FnOnce(u64, Stream<'_>) -> std::result::Result<(), E>,
) -> Result<()> {
    let launch =
        |workspace, stream: Stream<'_>| without_gil(like.object.py(), || launch(workspace, stream));
    framework.with_stream(like, workspace_bytes, launch)?.map_err(Into::into)
}

/// Calls `run` without the GIL, with the bytes of host arrays and what works on them.
///
/// # Safety
/// The results were made for this call, so nothing else refers to their memory.
pub(crate) unsafe fn run_on_host(
    operands: &[Held<'_>],
    results: &mut [Held<'_>],
    run: impl Send
    + FnOnce(
        &dyn Executor,
        &[&[u8]],
        &mut [&mut [u8]],
    ) -> std::result::Result<(), kernkit_gemm::Error>,
) -> Result<()> {
    let (py, place) = (operands[0].object.py(), operands[0].place);
    let inputs = Vec::from_iter(operands.iter().map(Held::bytes));
    // SAFETY: the caller vouches for them.
    let mut outputs = Vec::from_iter(results.iter_mut().map(|it| unsafe { it.bytes_mut() }));
    without_gil(py, || Ok(run(executor(place)?, &inputs, &mut outputs)?))
}

/// The GPU that works on arrays in a place, if one does.
pub(crate) fn card(place: Place) -> Result<Option<&'static Card>> {
    match place {
        Place::Cuda(ordinal) => {
            check_cuda_is_ours()?;
            Ok(Some(Card::open(ordinal)?))
        }
        Place::Cpu => Ok(None),
        Place::Host => Card::first(),
    }
}

/// What works on host arrays in a place.
fn executor(place: Place) -> Result<&'static dyn Executor> {
    Ok(card(place)?.map_or(&*SIMULATOR as _, |card| &card.gemm as _))
}

pub(crate) fn addresses(operands: &[Held<'_>], results: &[Held<'_>]) -> SmallVec<[u64; 16]> {
    operands.iter().chain(results).map(|held| held.address).collect()
}
