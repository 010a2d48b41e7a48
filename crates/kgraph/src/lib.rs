//! Kernel graphs and their constraints.

mod builder;
pub mod constraint;
mod control;
pub mod coordinates;
pub mod expr;
mod graph;
mod id;
pub mod number;
pub mod op;
mod parts;
pub mod passes;
#[cfg(feature = "pictures")]
pub mod picture;
pub mod safety;
pub mod signature;
mod target;
#[cfg(feature = "text")]
pub mod text;

pub use builder::{Builder, Operand, Place, Tensor, Value};
pub use constraint::{Constraint, ConstraintStatus, Violation};
pub use control::{
    ControlEdge, ControlGraph, ControlTag, NodeOrder, Order, Region, Schedule, ScheduleError,
};
pub use coordinates::{CoordinateGraph, CoordinateTag, Mapper};
pub use core_types::DataType;
pub use expr::{ExprId, Exprs, Type};
pub use graph::KernelGraph;
pub use id::{Id, IdVec};
pub use op::Op;
pub use parts::Access;
pub use target::{Feature, MatrixShape, Target};
