//! From a machine's topology to a proved collective that real runtimes load.

pub mod choose;
mod collective;
pub mod cost;
mod error;
pub mod execute;
pub mod generate;
pub mod limits;
#[cfg(feature = "xml")]
pub mod machine;
pub mod network;
#[cfg(feature = "svg")]
pub mod picture;
pub mod program;
mod rank;
pub mod schedule;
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
