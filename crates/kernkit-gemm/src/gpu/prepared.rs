//! Launches that lack only their addresses.

use std::{fmt, sync::Arc};

use kgraph_cuda::{Stream, Workspaces, check_addresses};
use scratch::ScratchPolicy;

use super::Misalignments;
use crate::{Error, card::Launches};

/// A problem whose kernels are loaded and whose arguments are worked out. Threads may share it.
///
/// ```no_run
/// use kernkit_gemm::{DataType, Gpu, Problem, cuda::{Device, Stream}};
///
/// # let (a, b, d) = (0, 0, 0);
/// let gpu = Gpu::new(Device::open(0)?);
/// let prepared = gpu.prepare(&Problem::builder([8, 4096, 4096], DataType::Bf16).build()?, &[])?;
/// let workspace = gpu.device().allocate(prepared.workspace_bytes())?;
/// // SAFETY: `a`, `b` and `d` are device pointers to the tensors.
/// unsafe { prepared.launch(&[a, b, d], workspace.address(), Stream::DEFAULT)? };
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Prepared {
    pub(super) launches: Launches,
    /// One for each tensor.
    pub(super) misalignments: Misalignments,
    /// Lends the counters, which must be zero and so cannot lie in the caller's workspace.
    pub(super) workspaces: Arc<Workspaces>,
}

impl Prepared {
    /// The size of the workspace that a launch needs, which is often 0.
    pub fn workspace_bytes(&self) -> u64 {
        self.launches.scratch_bytes[ScratchPolicy::None as usize]
    }

    /// Enqueues the problem on a stream, which may be being captured. It waits for no kernel.
    /// `tensors` are the inputs and then the results, aligned as they were prepared. The workspace
    /// is at a multiple of 16 bytes, or better of 256, and may hold anything.
    ///
    /// # Safety
    /// Each pointer holds its tensor, and `workspace` [so many](Self::workspace_bytes) bytes that
    /// nothing else uses, until the work has finished. No input overlaps a result but as
    /// [`Problem::d`](crate::Problem::d) allows. A captured graph must not be run once both this and
    /// its `Gpu` are dropped.
    pub unsafe fn launch(
        &self,
        tensors: &[u64],
        workspace: u64,
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        let [plain, zeroed] = self.launches.scratch_bytes;
        check_addresses(tensors, &self.misalignments, workspace, plain)?;
        self.workspaces.lend(stream, [0, zeroed], |[_, zeros]| {
            // SAFETY: the alignments are the plan's, and the caller vouches for the memory.
            unsafe { self.launches.enqueue(tensors, [workspace, zeros], stream) }
        })
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared")
            .field("misalignments", &self.misalignments)
            .field("workspace_bytes", &self.workspace_bytes())
            .finish_non_exhaustive()
    }
}

impl Launches {
    /// # Safety
    /// The tensors, which are the inputs and then the results, and both kinds of scratch memory
    /// are as the plan has them.
    pub(crate) unsafe fn enqueue(
        &self,
        tensors: &[u64],
        scratch: [u64; 2],
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        self.each(tensors, scratch, |launch, buffers| {
            // SAFETY: the caller vouches for the buffers.
            Ok(unsafe { launch.launch(buffers, stream) }?)
        })
    }
}
