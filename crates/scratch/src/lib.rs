//! Scratch policies and static memory planning.
//!
//! - [`plan`] gives offsets to buffers with lifetimes, reusing memory; [`check()`] verifies them.
//! - [`pools`] does so for several memories, and `model` reads the buffers of ONNX and TFLite files.
//! - [`Allocator`] adds up sizes that are known only at launch, for each [`ScratchPolicy`].
//! - [`Pool`] lends zeroed memory to launches.
//! - [`Command`] holds a kernel's operations, [`Scratch`] among them.

mod alias;
mod allocator;
mod buffer;
mod check;
mod command;
#[cfg(feature = "csv")]
pub mod csv;
mod header;
#[cfg(any(feature = "onnx", feature = "tflite"))]
pub mod model;
#[cfg(feature = "svg")]
mod picture;
mod planner;
mod policy;
mod pool;
mod tag;

pub use allocator::{AllocError, Allocator};
pub use buffer::{Buffer, BufferError, Gap, MAX_BUFFERS, MAX_BYTES, View};
pub use check::{Violation, check};
pub use command::{Command, CommandError, Operation, Scratch};
pub use core_types::Expr;
pub use header::{HeaderPool, c_header};
#[cfg(feature = "svg")]
pub use picture::{picture, picture_of_pools};
pub use planner::{Blame, Fit, Options, Plan, PlanError, plan, plan_with_progress, pools};
#[doc(hidden)]
pub use planner::{Method, plan_without};
pub use policy::{ScratchPolicy, UnknownPolicy};
pub use pool::{Lease, Memory, Pool};
pub use tag::OperationTag;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/scratch.md")]
struct Manual;
