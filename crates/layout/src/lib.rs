//! Tensor layouts and their algebra.
