//! Prints any kernel graph as PTX. It knows nothing of what the kernel computes.
//!
//! ```
//! use kgraph::{Builder, Target, signature::Usage};
//!
//! let k = Builder::new("iota", Target::SM_80, 128);
//! let out = k.global("out", Usage::Output, 4);
//! (out + k.thread() * 4).store(k.thread());
//! let module = kgraph_ptx::print(&k.finish())?;
//! assert!(module.text.contains("st.global.b32"));
//! # Ok::<(), kgraph_ptx::Error>(())
//! ```

/// Appends one instruction.
macro_rules! emit {
    ($printer:expr, $($format:tt)*) => {
        $printer.instruction(format_args!($($format)*))
    };
}

mod control;
mod expr;
mod matrix;
mod memory;
mod printer;
mod sync;
mod uses;

pub use kgraph::launch::Module;
use kgraph::{KernelGraph, ScheduleError, Target, Violation, constraint::register_raises};

/// Why a graph has no PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The control graph is malformed.
    #[error(transparent)]
    Schedule(#[from] ScheduleError),
    /// The target is not one of NVIDIA's.
    #[error("PTX has no target `{0}`")]
    Target(&'static str),
    /// A register budget could hang or is undefined, as [`KernelGraph::check`] also reports.
    #[error("{0}")]
    Budget(Violation),
}

/// The PTX ISA version printed, which needs a driver of CUDA 12.1 or later. A kernel with an `mma.sync`
/// of 8-bit floats, or a `wgmma` of `I8` with `U8`, has version 8.4, and needs CUDA 12.4.
pub const PTX_VERSION: &str = "8.1";

/// Prints a graph that has passed [`KernelGraph::check`].
///
/// The entry's arguments are the graph's tensor maps, then its global buffers, then its scalars.
pub fn print(graph: &KernelGraph) -> Result<Module, Error> {
    if !graph.target.name.starts_with("sm_") || graph.target.lanes != Target::SM_80.lanes {
        return Err(Error::Target(graph.target.name));
    }
    let schedule = graph.control.schedule()?;
    let raises = register_raises(graph, &schedule).map_err(Error::Budget)?;
    let mut printer = printer::Printer::new(graph, raises.into_iter().collect());
    printer.walk(&schedule);
    Ok(printer.finish())
}
