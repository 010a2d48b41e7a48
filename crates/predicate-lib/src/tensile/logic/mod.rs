//! Logic files: what tuning found for one problem type on one kind of device.

mod build;
mod chain;
mod custom;
mod derived;
mod dialect;
mod draft;
mod file;
mod guards;
mod lazy;
mod lite;
mod merge;
mod naming;
mod needs;
mod problem_type;
mod record;
mod release;
mod settings;
mod shipped;
mod tensile;
mod type_names;

pub(super) use build::build_as_shipped;
pub use build::{Built, build};
pub use draft::BuildOptions;
pub use lazy::{LazyFile, LazyLibrary, build_lazy};
pub use merge::{MergeOptions, MergedLogic, copy_logic, merge_logic};
pub use release::Release;
