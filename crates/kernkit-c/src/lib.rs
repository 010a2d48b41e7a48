//! The GEMM compiler as a C library. The manual is `docs/c.md`; `include/kernkit.h` is generated
//! from this crate by its tests.
#![expect(unsafe_code, reason = "this crate is the boundary with C")]

mod array;
mod device;
mod error;
mod plan;
mod pointer;
mod problem;
mod work;

use std::ffi::c_char;

pub use array::*;
pub use device::*;
pub use error::{KernkitStatus, kernkit_last_error};
pub use plan::*;
pub use problem::*;

/// The library's version, such as `0.1.0`.
#[unsafe(no_mangle)]
pub extern "C" fn kernkit_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
