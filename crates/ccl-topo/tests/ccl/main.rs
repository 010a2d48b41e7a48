//! Tests of the public interface.

mod topology;
