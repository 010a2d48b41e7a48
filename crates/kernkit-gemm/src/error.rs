use core_types::DataType;
use kgraph_cuda::AddressError;

use crate::{Config, ProblemError};

/// Why a problem cannot be compiled or run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The problem makes no sense.
    #[error(transparent)]
    Problem(#[from] ProblemError),
    /// Arrays do not suit a layer.
    #[error(transparent)]
    Layer(#[from] crate::layer::LayerError),
    /// A GEMM of a list gives no problem.
    #[error(transparent)]
    Unusable(#[from] crate::problems::Unusable),
    /// The target has no instructions for a type.
    #[error("{target} has no instructions for {element}; use {}, or bf16, f16, tf32 or f32", converters(*element))]
    Unsupported {
        /// The target's name.
        target: &'static str,
        /// The type.
        element: DataType,
    },
    /// No configuration suits the problem.
    #[error("no kernel fits this problem on {0}: it has too many tiles or too many operands")]
    NoKernel(&'static str),
    /// An A or B operand must be copied, and is too large for that.
    #[error(
        "an operand needs a copy of {0} bytes, past the limit of 16 GiB: it is normalised, or decoded, or a product of another k, or not aligned to 16 bytes, or f32 under batch invariance, or tf32 or 8-bit and not contiguous in k"
    )]
    CopyTooLarge(u64),
    /// The partial results of a reduction need too much scratch memory.
    #[error("a reduction needs {0} bytes for its partial results, past the limit of 4 GiB")]
    ReductionTooLarge(u64),
    /// A chosen configuration does not suit the problem.
    #[error("{config} needs {need}")]
    Illegal {
        /// The configuration.
        config: Config,
        /// What it needs.
        need: String,
    },
    /// A plan was given operands that it was not made for.
    #[error("the plan was made for another problem, or for other alignments")]
    ForeignPlan,
    /// A GPU was given a plan whose steps have been changed.
    #[error("the plan has been edited, so only the simulator may run it")]
    EditedPlan,
    /// [`Gpu::stop_loading`](crate::Gpu::stop_loading) was called, and no loaded kernel will do.
    #[error("the kernel {0} is not loaded, and loading has been stopped")]
    NotLoaded(String),
    /// The wrong number of buffers was given.
    #[error("the problem has {expected} inputs, but {given} were given")]
    InputCount {
        /// The problem's.
        expected: usize,
        /// The caller's.
        given: usize,
    },
    /// The wrong number of pointers was given.
    #[error("the problem has {expected} inputs and results, but {given} were given")]
    TensorCount {
        /// The problem's.
        expected: usize,
        /// The caller's.
        given: usize,
    },
    /// A pointer is not aligned as it was [prepared](crate::Gpu::prepare).
    #[error(
        "tensor {position} is {given} bytes past a multiple of 16, but was prepared for {prepared}"
    )]
    OtherAlignment {
        /// Among the inputs and then the results, from 0.
        position: usize,
        /// The address modulo 16 that was prepared.
        prepared: u8,
        /// The caller's.
        given: u8,
    },
    /// The caller's workspace is null or misaligned.
    #[error("the launch needs a workspace of {0} bytes at a multiple of 16")]
    NoWorkspace(u64),
    /// A slice is shorter than its tensor.
    #[error("`{name}` spans {needed} bytes, but its slice has {given}")]
    ShortBuffer {
        /// The tensor.
        name: String,
        /// Its span.
        needed: u64,
        /// The slice's length.
        given: usize,
    },
    /// A pointer is not a multiple of its element's size.
    #[error("the address of `{0}` is not a multiple of its element's size")]
    Misaligned(String),
    /// The host lacks the memory.
    #[error("{0} bytes of host memory cannot be had")]
    HostMemory(u64),
    /// The kernel's tiles do not fit each other.
    #[error(transparent)]
    Tiles(#[from] ktile::TileError),
    /// The workspace's size overflows.
    #[error(transparent)]
    Workspace(#[from] scratch::AllocError),
    /// The lowered kernel violates a constraint.
    #[error("the kernel is faulty: {0}")]
    Constraint(#[from] kgraph::passes::PipelineError),
    /// The target's kernels do not read prepacked weights.
    #[error(
        "prepacked weights are for NVIDIA's cards; give {0} the weight as its checkpoint has it"
    )]
    Prepacked(&'static str),
    /// The kernel has no PTX.
    #[error(transparent)]
    Ptx(#[from] kgraph_ptx::Error),
    /// The kernel has no LLVM IR.
    #[error(transparent)]
    LlvmIr(#[from] kgraph_amdgpu::Error),
    /// The simulator found a fault.
    #[error("{0}")]
    Fault(Box<kgraph_sim::Fault>),
    /// The driver or the GPU failed.
    #[error(transparent)]
    Cuda(#[from] kgraph_cuda::Error),
    /// ROCm or an AMD GPU failed.
    #[error(transparent)]
    Hip(#[from] kgraph_hip::Error),
    /// A checked result is wrong.
    #[error(transparent)]
    Wrong(#[from] crate::verify::Mismatch),
}

impl Error {
    /// Whether a check failed, as opposed to the input being unusable.
    pub fn is_failed_check(&self) -> bool {
        !matches!(
            self,
            Self::Problem(_)
                | Self::Layer(_)
                | Self::Unusable(_)
                | Self::NoKernel(_)
                | Self::CopyTooLarge(_)
                | Self::ReductionTooLarge(_)
                | Self::HostMemory(_)
                | Self::Unsupported { .. }
                | Self::Prepacked(_)
                | Self::ForeignPlan
                | Self::EditedPlan
                | Self::InputCount { .. }
                | Self::TensorCount { .. }
                | Self::OtherAlignment { .. }
                | Self::NoWorkspace(_)
                | Self::ShortBuffer { .. }
                | Self::Misaligned(_)
        )
    }
}

impl From<kgraph_sim::Fault> for Error {
    fn from(fault: kgraph_sim::Fault) -> Self {
        Self::Fault(fault.into())
    }
}

/// The names of the targets that have an 8-bit float.
fn converters(element: DataType) -> String {
    let targets = kgraph::Target::BUILT_IN.into_iter().filter(|it| it.converts(element));
    targets.map(|it| it.name).collect::<Vec<_>>().join(" or ")
}

impl From<AddressError> for Error {
    fn from(error: AddressError) -> Self {
        match error {
            AddressError::Count { expected, given } => Self::TensorCount { expected, given },
            AddressError::Alignment { position, prepared, given } => {
                Self::OtherAlignment { position, prepared, given }
            }
            AddressError::Workspace(bytes) => Self::NoWorkspace(bytes),
        }
    }
}
