//! Scratch policies and static memory planning.
//!
//! - [`plan`] gives offsets to buffers with lifetimes, reusing memory; [`check()`] verifies them.
//! - [`Allocator`] adds up sizes that are known only at launch, for each [`ScratchPolicy`].
//! - [`Pool`] lends zeroed memory to launches.
//! - [`Command`] holds a kernel's operations, [`Scratch`] among them.

mod allocator;
mod buffer;
mod check;
mod command;
#[cfg(feature = "csv")]
pub mod csv;
#[cfg(feature = "svg")]
mod picture;
mod planner;
mod policy;
mod pool;

pub use allocator::{AllocError, Allocator};
pub use buffer::{Buffer, BufferError, Gap, MAX_BUFFERS, MAX_BYTES};
pub use check::{Violation, check};
pub use command::{Command, CommandError, Operation, Scratch};
pub use core_types::{Expr, OperationTag};
#[cfg(feature = "svg")]
pub use picture::picture;
pub use planner::{Blame, Fit, Options, Plan, PlanError, plan, plan_with_progress};
pub use policy::{ScratchPolicy, UnknownPolicy};
pub use pool::{Lease, Memory, Pool};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/scratch.md")]
struct Manual;
