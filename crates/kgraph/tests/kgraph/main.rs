//! kgraph through its public API.

mod structure;
