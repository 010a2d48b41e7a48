//! Tensor layouts for kernel authors: an algebra that refuses what it cannot get right.
//!
//! | To | Use |
//! |---|---|
//! | say how a matrix is stored | [`Layout`] |
//! | compose, divide, invert and evaluate CuTe's layouts | [`TileLayout`], [`Tiler`] |
//! | read what CuTe, its DSL and Triton print or spell | `evaluate` and `Evaluator`, with the `alloc` feature |
//! | convert Triton's encodings, and price a conversion | `triton`, with the `alloc` feature |
//! | XOR address bits | [`Swizzle`], [`SwizzledLayout`], [`LinearLayout`] |
//! | find which thread holds which element | [`fragment`] |
//! | count bank conflicts and remove them | `banks`, with the `alloc` feature |
//! | draw any of these | `picture`, with the `pictures` feature |
//!
//! Without features the crate is `no_std` and needs no allocator.
//!
//! ```
//! use layout::{Tiler, layout};
//!
//! let matrix = layout!("(128,64):(64,1)");
//! let tiles = matrix.zipped_divide(&Tiler::of_shape(&[32, 16])?)?;
//! assert_eq!(tiles.to_string(), "((32,16),(4,4)):((64,1),(2048,16))");
//! # Ok::<(), layout::Error>(())
//! ```
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

#[cfg(all(doctest, feature = "alloc"))]
#[doc = include_str!("../../../docs/layout.md")]
struct Manual;

/// `?` for `const fn`.
macro_rules! tri {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return Err(error),
        }
    };
}

mod algebra;
mod arch;
#[cfg(feature = "alloc")]
pub mod banks;
mod coord;
mod element;
mod error;
#[cfg(feature = "alloc")]
mod eval_error;
#[cfg(feature = "alloc")]
mod expression;
pub mod fragment;
mod leaf;
pub mod linear;
mod notation;
mod order;
#[cfg(feature = "pictures")]
pub mod picture;
mod swizzle;
#[cfg(feature = "alloc")]
mod symbolic;
#[cfg(feature = "alloc")]
mod tensor;
#[cfg(feature = "alloc")]
mod thread_values;
mod tile;
mod tree;
#[cfg(feature = "alloc")]
pub mod triton;

pub use algebra::{Tiler, TilerRef};
pub use arch::Arch;
pub use coord::Coord;
pub use element::element_bits;
pub use error::Error;
#[cfg(feature = "alloc")]
pub use eval_error::EvalError;
#[cfg(feature = "alloc")]
pub use expression::{Evaluator, Value, evaluate, function_names};
pub use fragment::Fragment;
pub use leaf::{Leaf, MAX_DEPTH, MAX_LEAVES, ModePath};
pub use linear::LinearLayout;
pub use order::{Layout, Operand};
pub use swizzle::{Swizzle, SwizzleStep, SwizzledLayout};
#[cfg(feature = "alloc")]
pub use tensor::{SwizzleUnit, Tensor};
#[cfg(feature = "alloc")]
pub use thread_values::ThreadValues;
pub use tile::TileLayout;
