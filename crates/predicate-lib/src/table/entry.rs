//! One measured size of a table.

/// A size: one number for each of a table's properties.
pub type Key = smallvec::SmallVec<[u64; 4]>;

/// A tuned size.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry<S> {
    /// The size.
    pub key: Key,
    /// What was fastest there.
    pub solution: S,
    /// In any unit in which more is better. It breaks ties in distance.
    pub speed: f64,
}

impl<S> Entry<S> {
    /// An entry from its three parts.
    pub fn new(key: &[u64], solution: S, speed: f64) -> Self {
        Self { key: Key::from_slice(key), solution, speed }
    }
}
