//! Collective topologies, schedules and their proof.

mod rank;
pub mod topology;

pub use rank::Rank;
