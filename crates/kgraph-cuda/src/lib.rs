//! Launches any kernel graph through the CUDA driver, which is loaded at run time.
//!
//! ```no_run
//! use kgraph::{Builder, signature::Usage};
//! use kgraph_cuda::{Device, Stream};
//!
//! let device = Device::open(0)?;
//! let k = Builder::new("iota", device.target(), 128);
//! (k.global("out", Usage::Output, 4) + k.thread() * 4).store(k.thread());
//! let graph = k.finish();
//! let kernel = device.load(&graph, &kgraph_ptx::print(&graph)?)?;
//! let out = device.allocate(512)?;
//! // SAFETY: the kernel writes 512 bytes.
//! unsafe { kernel.bind(&[])?.launch(&[out.address()], Stream::DEFAULT)? };
//! assert_eq!(out.download()?[4], 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![expect(unsafe_code, reason = "this crate is the boundary with the driver")]

mod addresses;
mod buffer;
mod capture;
mod device;
mod error;
mod kernel;
mod occupancy;
mod pool;
mod recording;
mod stream;
mod workspace;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use addresses::{AddressError, check_addresses};
pub use buffer::DeviceBuffer;
pub use capture::Capture;
pub use device::{Device, MIN_DRIVER, Properties};
pub use error::Error;
pub use kernel::{Kernel, Launch};
pub use recording::Recording;
pub use stream::{OwnedStream, Stream};
pub use workspace::{GraphScratch, Workspaces};

/// A panic leaves none of this crate's state half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
