//! Tensor layouts and their algebra.
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

/// `?` for `const fn`.
macro_rules! tri {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return Err(error),
        }
    };
}

mod error;
pub mod fragment;
mod order;
mod parse;
mod swizzle;
#[cfg(feature = "alloc")]
mod symbolic;
mod tile;
mod tree;

pub use error::Error;
pub use fragment::Fragment;
pub use order::{Layout, Operand};
pub use swizzle::{Swizzle, SwizzleStep, SwizzledLayout};
pub use tile::{Leaf, TileLayout};
pub use tree::{MAX_DEPTH, MAX_LEAVES};
