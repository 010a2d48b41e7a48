//! Why a library cannot be made or merged.

/// Why a table or a forest cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    /// A key has more or fewer sizes than the table has properties.
    #[error("a key of {found} sizes in a table of {expected} properties")]
    KeyLength {
        /// The number of properties.
        expected: usize,
        /// The length of the key.
        found: usize,
    },
    /// The distance cannot compare keys of this length.
    #[error("the {distance:?} distance cannot compare keys of {properties} sizes")]
    Properties {
        /// The table's distance.
        distance: crate::Distance,
        /// The number of properties.
        properties: usize,
    },
    /// A tree is empty, or a split reads a missing feature or does not lead to a later split.
    #[error("tree {tree}, split {split}: it must read a listed feature and lead to a later split")]
    Split {
        /// The tree's position in the forest.
        tree: usize,
        /// The split's position in the tree.
        split: usize,
    },
}

/// Why two libraries cannot be joined.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    /// Different kinds of node stand under the same predicates.
    #[error("{0} and {1} stand under the same predicates")]
    Kinds(&'static str, &'static str),
    /// Two maps or two tables under the same predicates read different properties.
    #[error("two maps or tables under the same predicates have different keys")]
    Properties,
    /// Two tables under the same predicates measure distance differently.
    #[error("tables under the same predicates use the {0:?} and the {1:?} distance")]
    Distances(crate::Distance, crate::Distance),
    /// Two different forests stand under the same predicates.
    #[error("two decision forests stand under the same predicates")]
    Forests,
}
