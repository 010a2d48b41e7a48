//! What two or more kernkit crates share: data types, checked symbolic integers and a CSV reader.
//!
//! ```
//! use core_types::{DataType, Expr};
//!
//! let element: DataType = "bfloat16".parse()?;
//! let bytes = Expr::symbol("rows") * i64::from(element.bytes());
//! assert_eq!(bytes.eval(|name| (name == "rows").then_some(128))?, 256);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![cfg_attr(not(any(test, feature = "table")), no_std)]

extern crate alloc;

mod data_type;
mod expr;
mod integer;
#[cfg(feature = "table")]
pub mod table;

pub use data_type::{DataType, UnknownDataType};
pub use expr::{BinaryOp, EvalError, Expr};
pub use integer::Integer;
