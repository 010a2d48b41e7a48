//! Kernel selection by predicate libraries.
