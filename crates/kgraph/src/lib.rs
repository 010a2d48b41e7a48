//! Kernel graphs and their constraints.
