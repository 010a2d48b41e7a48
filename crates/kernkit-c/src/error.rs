//! How failures and panics reach C.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use kernkit_gemm::{ParseError, call::CallError, cuda};

/// What became of a call. `kernkit_last_error` has the cause of a failure.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernkitStatus {
    /// It worked.
    Ok = 0,
    /// An argument is wrong, or the problem is not one that this device can solve.
    Invalid = 1,
    /// There is no such GPU, or it or its driver is too old.
    NoGpu = 2,
    /// The GPU or the host lacks the memory.
    OutOfMemory = 3,
    /// The plan needs a new kernel, after `kernkit_stop_loading`.
    NotLoaded = 4,
    /// A call of the driver failed.
    Driver = 5,
    /// A fault in this library.
    Internal = 6,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Argument(String),
    #[error(transparent)]
    Expression(#[from] ParseError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Layer(#[from] kernkit_gemm::layer::LayerError),
    #[error(transparent)]
    Prepack(#[from] kernkit_gemm::call::PrepackError),
    #[error(transparent)]
    Gemm(#[from] kernkit_gemm::Error),
    #[error("a fault in kernkit: {0}")]
    Panic(String),
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's latest failed call failed; empty if none has. The text lives until another
/// call fails on this thread, or the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn kernkit_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The body of every function that can fail.
pub(crate) fn guarded(work: impl FnOnce() -> Result<(), Error>) -> KernkitStatus {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().map(|&text| text.to_owned());
        Err(Error::Panic(literal.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default()))
    });
    let Err(error) = outcome else { return KernkitStatus::Ok };
    let text = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    // A thread's destructors may call in after its variables are gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    error.status()
}

impl Error {
    fn status(&self) -> KernkitStatus {
        use cuda::Error::*;
        use kernkit_gemm::Error::{Cuda, HostMemory, NotLoaded};
        match self {
            Self::Argument(_)
            | Self::Expression(_)
            | Self::Call(_)
            | Self::Layer(_)
            | Self::Prepack(_) => KernkitStatus::Invalid,
            Self::Gemm(Cuda(NoDriver | OldDriver(_) | NoDevice | OldCard { .. })) => {
                KernkitStatus::NoGpu
            }
            Self::Gemm(Cuda(OutOfMemory) | HostMemory(_)) => KernkitStatus::OutOfMemory,
            Self::Gemm(Cuda(_)) => KernkitStatus::Driver,
            Self::Gemm(NotLoaded(_)) => KernkitStatus::NotLoaded,
            Self::Gemm(error) if !error.is_failed_check() => KernkitStatus::Invalid,
            Self::Gemm(_) | Self::Panic(_) => KernkitStatus::Internal,
        }
    }
}

/// Returns `Error::Argument` with this text, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::Argument(format!($($text)+)));
        }
    };
}
pub(crate) use require;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_text() {
        for (work, words) in [
            ((|| panic!("plain")) as fn() -> _, c"a fault in kernkit: plain"),
            (|| panic!("{}\0!", std::hint::black_box(7)), c"a fault in kernkit: 7 !"),
        ] {
            assert_eq!(guarded(work), KernkitStatus::Internal);
            LAST_ERROR.with_borrow(|text| assert_eq!(text.as_c_str(), words));
        }
    }
}
