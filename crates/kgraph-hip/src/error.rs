/// Why the GPU cannot do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// One of ROCm's libraries is not installed, or is too old.
    #[error("ROCm 6.0 or later is needed, on the library path or at ROCM_PATH: {0}")]
    NoRocm(String),
    /// HIP sees no such GPU.
    #[error("HIP sees no GPU")]
    NoDevice,
    /// The card does not run the kernel's target, or any.
    #[error("{name} is a {architecture}, but the kernels are for {wanted}")]
    OtherCard {
        /// The card.
        name: String,
        /// Its instruction set.
        architecture: String,
        /// The one that is needed.
        wanted: &'static str,
    },
    /// An allocation failed.
    #[error("the GPU's memory is full")]
    OutOfMemory,
    /// comgr is older than the card.
    #[error("this ROCm's compiler does not know {0}")]
    UnknownTarget(&'static str),
    /// comgr refused the IR.
    #[error("comgr cannot compile the kernel: {0}")]
    Compile(String),
    /// The launch's arguments do not suit the kernel.
    #[error(transparent)]
    Arguments(#[from] kgraph::expr::EvalError),
    /// HIP counts a launch's threads in 32 bits.
    #[error("a launch of {0} threads is past HIP's limit of 2^32 - 1")]
    Threads(u64),
    /// A buffer is missing, or is not aligned as the kernel declares.
    #[error("buffer {0} is missing or misaligned")]
    Buffer(usize),
    /// A copy would pass the end of a buffer.
    #[error("{wanted} bytes do not fit a device buffer of {size}")]
    Size {
        /// The copy's size.
        wanted: u64,
        /// The buffer's.
        size: u64,
    },
    /// Any other failure of a call.
    #[error("{call} failed: {code}")]
    Call {
        /// The function.
        call: &'static str,
        /// Its library's name for the error.
        code: String,
    },
}
