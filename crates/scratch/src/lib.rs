//! Scratch policies and static memory planning.
//!
//! - [`plan`] gives offsets to buffers with lifetimes, reusing memory.
//! - [`Allocator`] adds up sizes that are known only at launch, for each [`ScratchPolicy`].
//! - [`Pool`] lends zeroed memory to launches.
//! - [`Command`] holds a kernel's operations, [`Scratch`] among them.

mod allocator;
mod buffer;
mod command;
mod planner;
mod policy;
mod pool;

pub use allocator::{AllocError, Allocator};
pub use buffer::{Buffer, BufferError, Gap, MAX_BYTES};
pub use command::{Command, CommandError, Operation, Scratch};
pub use core_types::{Expr, OperationTag};
pub use planner::{Blame, Fit, Options, Plan, PlanError, plan};
pub use policy::ScratchPolicy;
pub use pool::{Lease, Memory, Pool};
