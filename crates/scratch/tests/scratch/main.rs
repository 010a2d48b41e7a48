//! Tests of the public interface.

mod brute_force;
mod check;
#[cfg(feature = "csv")]
mod csv;
#[cfg(feature = "svg")]
mod picture;
mod planner;
mod pool;
mod seed;
mod workloads;
