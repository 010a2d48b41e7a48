//! Compiles any kernel graph with AMD's comgr and launches it through HIP. Both are loaded at run
//! time, from ROCm 6.0 or later. No launch of this crate's has been tried on a card.
//!
//! ```no_run
//! use kgraph::{Builder, signature::Usage};
//! use kgraph_hip::Device;
//!
//! let device = Device::open(0)?;
//! let k = Builder::new("iota", device.target(), 128);
//! (k.global("out", Usage::Output, 4) + k.thread() * 4).store(k.thread());
//! let graph = k.finish();
//! let kernel = device.load(&graph, &kgraph_amdgpu::print(&graph)?)?;
//! let out = device.allocate(512)?;
//! // SAFETY: the kernel writes 512 bytes.
//! unsafe { kernel.bind(&[])?.launch(&[out.address()])? };
//! let mut bytes = [0; 512];
//! out.download_into(&mut bytes)?;
//! assert_eq!(bytes[4], 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![expect(unsafe_code, reason = "this crate is the boundary with ROCm")]

mod buffer;
mod comgr;
mod device;
mod error;
mod kernel;
mod library;
mod runtime;

pub use buffer::DeviceBuffer;
pub use comgr::compile;
pub use device::{Device, Properties};
pub use error::Error;
pub use kernel::{Kernel, Launch};
