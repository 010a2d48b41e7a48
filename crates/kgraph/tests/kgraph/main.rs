//! kgraph through its public API.

mod coordinates;
mod structure;
