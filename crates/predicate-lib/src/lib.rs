//! Kernel selection by predicate libraries.
//!
//! A [`Library`] is a tree that leads from a problem to a solution. You bring the three types: a
//! problem, a [`Predicate`] on it and a [`Solution`] that predicates guard. The `tensile` module
//! brings them for the libraries of rocBLAS and hipBLASLt, and `log` reads those libraries' logs.
//!
//! ```
//! use predicate_lib::{Distance, Entry, Guarded, Library, Predicate, Property, Table};
//!
//! struct Gemm { m: u64, k: u64 }
//!
//! #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
//! enum Needs { KMultipleOf(u64) }
//!
//! #[derive(Clone, Debug, PartialEq, Eq)]
//! enum Size { M, K }
//!
//! impl Predicate for Needs {
//!     type Problem = Gemm;
//!     type Property = Size;
//!     fn holds(&self, gemm: &Gemm) -> bool {
//!         let Needs::KMultipleOf(step) = self;
//!         gemm.k % step == 0
//!     }
//! }
//!
//! impl Property<Gemm> for Size {
//!     fn size(&self, gemm: &Gemm) -> u64 {
//!         match self { Size::M => gemm.m, Size::K => gemm.k }
//!     }
//! }
//!
//! let wide = Guarded::new("wide", [Needs::KMultipleOf(64)]);
//! let plain = Guarded::new("plain", []);
//! let tuned = [Entry::new(&[4096, 4096], wide, 700.0), Entry::new(&[64, 64], plain, 9.0)];
//! let library = Library::Table(Table::new([Size::M, Size::K], Distance::Euclidean, tuned)?);
//!
//! assert_eq!(library.best(&Gemm { m: 4000, k: 4096 }).unwrap().value, "wide");
//! let odd = Gemm { m: 4000, k: 4001 };
//! assert_eq!(library.best(&odd).unwrap().value, "plain");
//! let explanation = library.explain(&odd);
//! let (ruled_out, by) = explanation.rejections().next().unwrap();
//! assert_eq!((ruled_out.value, by), ("wide", &Needs::KMultipleOf(64)));
//! # Ok::<(), predicate_lib::ShapeError>(())
//! ```

#[cfg(all(doctest, feature = "tensile"))]
#[doc = include_str!("../../../docs/predicate-lib.md")]
struct Manual;

mod cache;
mod error;
mod explain;
mod forest;
mod library;
#[cfg(feature = "log")]
pub mod log;
mod merge;
mod table;
#[cfg(feature = "tensile")]
pub mod tensile;
mod top;
mod traits;

pub use cache::{Cache, Cached};
pub use error::{MergeError, ShapeError};
pub use explain::{Event, Explanation, Step};
pub use forest::{Branch, Forest, Split, Tree};
pub use library::{Library, Map, Match, Row};
pub use table::{Distance, Entry, Key, Table};
pub use traits::{Guarded, Predicate, ProblemOf, Property, PropertyOf, Solution};
