use cudarc::driver::sys::CUresult;

/// Why the GPU cannot do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The driver's library is not installed.
    #[error("no NVIDIA driver is installed")]
    NoDriver,
    /// The driver predates [`MIN_DRIVER`](crate::MIN_DRIVER).
    #[error("the driver is for CUDA {}.{}; 12.1 or later is needed", .0 / 1000, .0 % 1000 / 10)]
    OldDriver(i32),
    /// The driver sees no such GPU.
    #[error("the NVIDIA driver sees no GPU")]
    NoDevice,
    /// The card predates Ampere.
    #[error("{name} has compute capability {major}.{minor}; 8.0 or later is needed")]
    OldCard {
        /// The card.
        name: String,
        /// Its architecture.
        major: u32,
        /// Its revision.
        minor: u32,
    },
    /// An allocation failed.
    #[error("the GPU's memory is full")]
    OutOfMemory,
    /// The driver refused the PTX.
    #[error("the driver cannot compile the kernel ({code}): {log}")]
    Compile {
        /// The driver's name for the error.
        code: String,
        /// The compiler's messages.
        log: String,
    },
    /// The launch's arguments do not suit the kernel.
    #[error(transparent)]
    Arguments(#[from] kgraph::expr::EvalError),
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
    /// A [`Capture`](crate::Capture) was used after its end.
    #[error("the stream's capture has ended or been invalidated")]
    CaptureOver,
    /// Any other failure of a call.
    #[error("{call} failed: {code}")]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// The driver's name for the error.
        code: String,
    },
}

pub(crate) fn status(call: &'static str, result: CUresult) -> Result<(), Error> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory),
        CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE => {
            Err(Error::NoDevice)
        }
        CUresult::CUDA_ERROR_STUB_LIBRARY => Err(Error::NoDriver),
        code => Err(Error::Driver { call, code: format!("{code:?}") }),
    }
}

/// Calls the driver, inside the caller's `unsafe` block, and names the call in any error.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::error::status(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(crate) use driver;

/// A driver function by name: those that CUDA 13's bindings replace with ones that CUDA 12 lacks.
///
/// # Safety
/// `F` is the function's type.
pub(crate) unsafe fn symbol<F: Copy>(name: &'static str) -> Result<F, Error> {
    // SAFETY: the library stays loaded, and the caller gives the type.
    let found = unsafe { cudarc::driver::sys::culib().get::<F>(name.as_bytes()) };
    found
        .map(|function| *function)
        .map_err(|error| Error::Driver { call: name, code: error.to_string() })
}
