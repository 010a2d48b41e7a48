//! GPU kernels as graphs, with checks that find their races and passes that rewrite them.
//!
//! A [`Builder`] writes a [`KernelGraph`], [`passes`] rewrite it, and [`KernelGraph::check`] says
//! whether it is sound. The manual is `docs/kgraph.md`.

mod builder;
pub mod constraint;
mod control;
pub mod coordinates;
pub mod expr;
mod graph;
mod id;
pub mod launch;
mod matrix;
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
mod violation;

pub use builder::{Builder, Operand, Place, Tensor, Value};
pub use constraint::Constraint;
pub use control::{
    ControlEdge, ControlGraph, ControlTag, NodeOrder, Order, Region, Schedule, ScheduleError,
    Source,
};
pub use coordinates::{CoordinateGraph, CoordinateTag, Mapper};
pub use core_types::DataType;
pub use expr::{ExprId, Exprs, Type};
pub use graph::KernelGraph;
pub use id::{Id, IdVec};
pub use matrix::{MatrixInstruction, MatrixShape, Storage};
pub use op::Op;
pub use parts::Access;
pub use target::{Feature, Target};
pub use violation::{ConstraintStatus, Violation};

#[cfg(all(doctest, feature = "text"))]
#[doc = include_str!("../../../docs/kgraph.md")]
struct Manual;
