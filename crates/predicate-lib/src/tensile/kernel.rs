//! The solutions of a library file.

use std::{
    cmp::Ordering,
    sync::{Arc, OnceLock},
};

use super::{
    Predicate, Problem,
    prediction::{self, Config},
};

/// The generic [`Library`](crate::Library), over Tensile's kernels.
pub type Library = crate::Library<Arc<Kernel>>;

/// A solution of a Tensile library: a kernel, and the predicates that guard it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(super) index: u32,
    pub(super) name: Box<str>,
    pub(super) requirements: Box<[Predicate]>,
    /// The `sizeMapping` in MessagePack: tiles, splits and the other launch parameters.
    pub(super) launch: Box<[u8]>,
    /// Set for the kernels of a `Prediction` library.
    pub(super) config: OnceLock<Config>,
}

impl Kernel {
    /// Its number in the library, as `--solution_index` takes it.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Its name, which lists the parameters that vary over its library.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl crate::Solution for Kernel {
    type Predicate = Predicate;

    fn requirements(&self) -> &[Predicate] {
        &self.requirements
    }

    fn predict<'a>(kernels: impl Iterator<Item = &'a Self>, problem: &Problem) -> Vec<usize> {
        prediction::order(kernels.map(|kernel| kernel.config.get().copied()), problem)
    }
}

impl Ord for Kernel {
    fn cmp(&self, other: &Self) -> Ordering {
        // Names are long, and most comparisons with an equal index are of a kernel with itself.
        if std::ptr::eq(self, other) {
            return Ordering::Equal;
        }
        (self.index, &self.name).cmp(&(other.index, &other.name))
    }
}

impl PartialOrd for Kernel {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kernel {}
