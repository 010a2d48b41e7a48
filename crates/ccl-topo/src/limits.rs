//! The sizes past which this crate refuses at once.

/// The most there may be of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// What is counted.
    pub what: &'static str,
    /// The largest count allowed.
    pub most: u64,
}

/// Ranks of a network or a collective.
pub const RANKS: Limit = Limit { what: "ranks", most: 1 << 14 };
/// Switches of a network, and nodes of a machine.
pub const SWITCHES: Limit = Limit { what: "switches and other nodes", most: 1 << 14 };
/// Directed links, and rank pairs that switches join.
pub const LINKS: Limit = Limit { what: "links", most: 1 << 22 };
/// Chunks in the buffers of all ranks together.
pub const CHUNKS: Limit = Limit { what: "chunks over all ranks", most: 1 << 26 };
/// Chunks moved by a schedule, or handled by a program's steps.
pub const MOVES: Limit = Limit { what: "chunk moves", most: 1 << 25 };
/// Chunks in a program's buffers, beyond two for each chunk that its steps handle.
pub const UNUSED_CHUNKS: Limit = Limit { what: "unused chunks", most: 1 << 22 };
/// Nesting of an XML file.
pub const XML_DEPTH: Limit = Limit { what: "levels of nesting", most: 64 };
/// GPUs in a topology file.
pub const GPUS: Limit = Limit { what: "GPUs", most: 1 << 10 };
/// Memory for the buffers of a run.
pub const RUN_BYTES: Limit = Limit { what: "bytes of buffers", most: 1 << 33 };
/// Links in a picture.
pub const DRAWN_LINKS: Limit = Limit { what: "links to draw", most: 1 << 17 };
