//! Tensile's solution libraries, as rocBLAS and hipBLASLt use them: build, load and ask.
//!
//! ```
//! use predicate_lib::{
//!     log::{ElementType::F16, Transpose::{N, T}},
//!     tensile::{self, Device, Problem, Source},
//! };
//!
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernkit/samples/logic");
//! let built = tensile::build(&tensile::logic_files(&[folder])?, Default::default())?;
//! let catalog = Source::from_bytes(built.into_dat())?.load()?;
//!
//! let device = Device { arch: "gfx942".parse()?, cu_count: 304, is_apu: false };
//! let problem = Problem::new(device, [T, N], [F16, F16], [4096, 4096, 1, 4096]);
//! let kernel = catalog.library.best(&problem).expect("the sample has a fallback");
//! assert!(kernel.name().starts_with("Cijk_Alik_Bljk_HHS_BH_MT256x128x32"));
//! # Ok::<(), tensile::Error>(())
//! ```

mod compare;
mod condition;
mod difference;
mod document;
mod error;
mod files;
mod kernel;
mod kernel_reader;
mod lint;
mod logic;
mod meaning;
mod predicate;
mod prediction;
mod problem;
mod property;
mod quantity;
mod replay;
mod requests;
mod source;
mod ties;
mod tree;
mod witness;
mod workload;

pub use compare::{Change, diff, problems_of_both};
pub use difference::{Difference, differences};
pub use error::{Cause, Error};
pub use files::logic_files;
pub use kernel::{Kernel, Library};
pub use lint::{Fault, Finding, lint};
pub use logic::{
    BuildOptions, Built, LazyFile, LazyLibrary, MergeOptions, MergedLogic, Release, build,
    build_lazy, copy_logic, merge_logic,
};
pub use predicate::Predicate;
pub use problem::{
    Activation, Arch, BlockScales, Device, Metric, Operand, Problem, Scalar, Scaling,
};
pub use property::Property;
pub use replay::{Answer, Fit, NEAR};
pub use requests::{Assumptions, Request, RequestError, read_requests};
pub use source::{Catalog, Source};
pub use tree::distance_name;
pub use witness::tuned_problems;
pub use workload::{Ranking, Workload};
