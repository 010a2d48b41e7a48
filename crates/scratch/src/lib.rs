//! Scratch policies and static memory planning.
