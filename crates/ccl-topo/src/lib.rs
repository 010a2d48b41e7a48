//! From a machine's topology to a proved collective that real runtimes load.
//!
//! A [`network`] comes from a [`topology`], an edge list or a machine's topology XML. A
//! [`Schedule`] comes from [`generate`] or [`synth`], and is lowered to a [`program`], which is
//! what MSCCL XML holds, or to an MSCCL++ plan (`mscclpp`). All can be proved ([`verify`]) and timed
//! ([`cost`]), and the last two run ([`execute`]). [`choose`] does it all, for every message size.
//! [`measured`] turns benchmark logs into a calibration of the times, or into a tuner file.
//!
//! ```
//! use ccl_topo::{Collective, Shape, network::*, program::Lowering, synth, verify};
//!
//! let speed = Speed { gbytes_per_s: 50.0, latency_us: 0.5 };
//! let mesh = Network::from_topology(&ccl_topo::topology::resolve_topology("mesh:2x4")?, 8, speed)?;
//! let found = synth::synthesize(&mesh, Shape::per_rank(Collective::AllReduce, 8, 2)?, 1 << 20)?;
//! let program = Lowering::default().lower(found.timeline.schedule())?;
//! verify::all_placements(&program)?;
//! # Ok::<(), ccl_topo::Error>(())
//! ```

pub mod choose;
mod collective;
pub mod cost;
mod error;
pub mod execute;
mod fault;
pub mod generate;
pub mod limits;
#[cfg(feature = "xml")]
pub mod machine;
pub mod measured;
#[cfg(feature = "json")]
pub mod mscclpp;
pub mod network;
#[cfg(feature = "svg")]
pub mod picture;
pub mod program;
mod rank;
mod runtime;
pub mod schedule;
mod step;
pub mod synth;
mod time;
pub mod topology;
pub mod verify;
#[cfg(feature = "xml")]
mod xml;

pub use collective::{Collective, Shape};
pub use error::Error;
pub use rank::Rank;
pub use schedule::{Schedule, Timeline};

#[cfg(all(doctest, feature = "csv", feature = "json", feature = "xml"))]
#[doc = include_str!("../../../docs/ccl-topo.md")]
struct Manual;
