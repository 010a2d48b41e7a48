//! Runs a kernel graph on the CPU and checks every access.
