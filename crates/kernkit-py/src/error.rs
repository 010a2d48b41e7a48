//! Rust's errors as Python's exceptions.

use kernkit_gemm::{
    ParseError, ProblemError,
    call::{CallError, PrepackError},
    layer::LayerError,
};
use pyo3::{
    PyErr,
    exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError},
};

/// An exception, which `?` can make of the libraries' errors.
pub(crate) struct Raised(PyErr);

pub(crate) type Result<T> = std::result::Result<T, Raised>;

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> Self {
        raised.0
    }
}

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<ParseError> for Raised {
    fn from(error: ParseError) -> Self {
        Self(PyValueError::new_err(error.to_string()))
    }
}

impl From<CallError> for Raised {
    fn from(error: CallError) -> Self {
        Self(match error {
            CallError::Missing(_)
            | CallError::Unused(_)
            | CallError::Mixed { .. }
            | CallError::ResultType { .. }
            | CallError::Problem(ProblemError::Element { .. }) => {
                PyTypeError::new_err(error.to_string())
            }
            _ => PyValueError::new_err(error.to_string()),
        })
    }
}

impl From<LayerError> for Raised {
    fn from(error: LayerError) -> Self {
        match error {
            LayerError::Call(error) => error.into(),
            LayerError::Element { .. } => Self(PyTypeError::new_err(error.to_string())),
            _ => Self(PyValueError::new_err(error.to_string())),
        }
    }
}

impl From<PrepackError> for Raised {
    fn from(error: PrepackError) -> Self {
        match error {
            PrepackError::Call(error) => error.into(),
            _ => Self(PyValueError::new_err(error.to_string())),
        }
    }
}

impl From<kernkit_gemm::Error> for Raised {
    fn from(error: kernkit_gemm::Error) -> Self {
        Self(match error {
            kernkit_gemm::Error::HostMemory(_) => PyMemoryError::new_err(error.to_string()),
            _ if error.is_failed_check() => PyRuntimeError::new_err(error.to_string()),
            _ => PyValueError::new_err(error.to_string()),
        })
    }
}

impl From<kernkit_gemm::cuda::Error> for Raised {
    fn from(error: kernkit_gemm::cuda::Error) -> Self {
        kernkit_gemm::Error::from(error).into()
    }
}

impl From<kernkit_attention::Error> for Raised {
    fn from(error: kernkit_attention::Error) -> Self {
        use kernkit_attention::Error::{CopyTooLarge, HostMemory, Problem};
        Self(match error {
            HostMemory(_) => PyMemoryError::new_err(error.to_string()),
            Problem(_) | CopyTooLarge { .. } => PyValueError::new_err(error.to_string()),
            _ => PyRuntimeError::new_err(error.to_string()),
        })
    }
}
