//! A GEMM compiler: problems in, checked kernels out, run on an NVIDIA GPU or on the CPU simulator.
//!
//! ```
//! use kernkit_gemm::{DataType, Executor, Hardware, Problem, Selector, Simulator};
//!
//! let problem = Problem::builder([2, 1, 3], DataType::F32).build()?;
//! let (a, b, mut d) = ([1f32, 2., 3., 4., 5., 6.], [1f32, 10., 100.], [0f32; 2]);
//! let simulator = Simulator::new(Selector::new(Hardware::H100));
//! let inputs = [bytemuck::cast_slice(&a), bytemuck::cast_slice(&b)];
//! simulator.run(&problem, &inputs, bytemuck::cast_slice_mut(&mut d))?;
//! assert_eq!(d, [321., 654.]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The feature `cublaslt` adds `bench::compare`, and `safetensors` the module `tensors`.

pub mod bench;
pub mod call;
mod card;
mod command;
mod config;
mod emitted;
mod error;
mod executor;
mod expression;
mod gpu;
mod hardware;
pub mod hip;
mod kernel;
pub mod layer;
mod lower;
mod plan;
mod problem;
pub mod problems;
mod select;
mod simulator;
#[cfg(feature = "safetensors")]
pub mod tensors;
pub mod verify;

pub use config::{Cluster, Config, Store};
pub use core_types::DataType;
pub use emitted::Emitted;
pub use error::Error;
pub use executor::Executor;
pub use expression::{
    Axis, Code, Expression, Format, Gradient, GradientSeed, GradientStep, MAX_EPILOGUE_OPERANDS,
    MAX_EXPRESSION_BYTES, MAX_NESTING, MAX_PRODUCTS, MAX_RESULTS, Operand, Output, ParseError,
    ProductGradient, Role,
};
pub use gpu::{Gpu, Prepared};
pub use hardware::Hardware;
pub use kernel::Kernel;
pub use kgraph::Target;
pub use kgraph_cuda as cuda;
pub use layout::Layout;
pub use plan::{Grid, Plan, Step};
pub use problem::{
    MAX_INT8_K, MAX_SIZE, MAX_TENSOR_BYTES, Problem, ProblemBuilder, ProblemError, Tensor,
};
pub use select::{
    Candidate, Estimate, Explanation, LibraryError, Quality, Rates, RatesError, Selector, Timings,
    TunedLibrary,
};
pub use simulator::Simulator;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gemm.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/launching.md")]
struct Launching;
