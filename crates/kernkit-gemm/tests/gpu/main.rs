//! The tests that need a GPU. `cargo xtask gpu` runs them; plain `cargo test` runs only their
//! simulated halves.
#![expect(unsafe_code, reason = "launches on buffers of its own")]

#[path = "../gemm/arithmetic.rs"]
mod arithmetic;
mod captures;
mod case;
#[path = "../gemm/experts.rs"]
mod experts;
mod expressions;
mod groups;
mod job;
mod matrices;
mod operations;
mod prepared;
mod products;
#[path = "../gemm/random.rs"]
mod random;
mod runtime;
mod tiles;
#[path = "../../../../tests/tutorial/kernel.rs"]
mod tutorial;
#[path = "../gemm/weights.rs"]
mod weights;

use std::sync::{Mutex, MutexGuard, PoisonError};

use kernkit_gemm::cuda::Device;

/// The first GPU, for one test at a time: some fill it, and some measure its free memory.
fn card() -> (MutexGuard<'static, ()>, Device) {
    static TURN: Mutex<()> = Mutex::new(());
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), Device::open(0).unwrap())
}
