//! The planner's methods, by name.

/// One of the methods that [`plan`](crate::plan) describes.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Sweep,
    Rows,
    LargestFirst,
    Fusion,
    PinnedFusion,
    Embedding,
    Search,
    Repair,
}

impl Method {
    pub const ALL: [Self; 8] = [
        Self::Sweep,
        Self::Rows,
        Self::LargestFirst,
        Self::Fusion,
        Self::PinnedFusion,
        Self::Embedding,
        Self::Search,
        Self::Repair,
    ];
}
