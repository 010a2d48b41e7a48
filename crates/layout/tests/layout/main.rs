//! Holds each operation to its definition, by brute force where that is possible.

mod algebra;
mod banks;
mod fragments;
mod linear;
mod notation;
mod order;
mod pictures;
mod support;
mod symbolic;
