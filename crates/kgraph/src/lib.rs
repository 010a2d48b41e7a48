//! Kernel graphs and their constraints.

mod builder;
mod control;
pub mod expr;
mod graph;
mod id;
pub mod number;
pub mod op;
pub mod signature;
mod target;

pub use builder::{Builder, Operand, Place, Value};
pub use control::{ControlEdge, ControlGraph, ControlTag, Region, Schedule, ScheduleError};
pub use core_types::DataType;
pub use expr::{ExprId, Exprs, Type};
pub use graph::KernelGraph;
pub use id::{Id, IdVec};
pub use op::Op;
pub use target::{Feature, MatrixShape, Target};
