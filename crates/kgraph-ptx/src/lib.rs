//! Prints a kernel graph as PTX.
