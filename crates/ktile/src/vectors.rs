//! Vectors of an epilogue, such as a bias: loaded early, and read back from shared memory, 32 bits each.

use std::cell::Cell;

use kgraph::{Place, Type, Value};

use crate::{Distribution, Footprint, GlobalTile, Kernel, Lifetime, Tile, element};

/// What a vector has a value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Each row.
    Rows,
    /// Each column.
    Columns,
}

/// Shared memory for a tile's part of some vectors. Each group of waves has its own copy.
pub struct SharedVectors<'k> {
    k: &'k Kernel,
    waves: u32,
    /// Each one's axis, length and place.
    vectors: Vec<(Axis, u32, Place<'k>)>,
    /// The type of what each has last fetched.
    types: Vec<Cell<Type>>,
}

/// Vectors on their way from global memory.
pub struct Fetched<'a, 'k> {
    shared: &'a SharedVectors<'k>,
    /// What this thread loaded, where it goes, and whether the vector has it.
    own: Vec<(Value<'k>, Place<'k>, Value<'k>)>,
}

impl Kernel {
    /// Declares vectors along these axes of a tile of `shape`, once for each `waves` consumers.
    pub fn shared_vectors(
        &self,
        shape: [u32; 2],
        axes: &[Axis],
        waves: u32,
        lifetime: Lifetime,
    ) -> SharedVectors<'_> {
        let (waves, bytes) = (waves.max(1), SharedVectors::bytes(shape, axes.iter().copied()));
        let copies = self.workgroup.consumers.div_ceil(waves);
        let mut next = self.allocate("vectors", bytes.saturating_mul(copies), 16, lifetime)
            + self.wave() / waves * bytes;
        let vector = |&axis: &Axis| {
            let (length, place) = (shape[axis as usize], next);
            next = next + length.saturating_mul(4);
            (axis, length, place)
        };
        let types = vec![Cell::new(Type::F32); axes.len()];
        SharedVectors { k: self, waves, types, vectors: axes.iter().map(vector).collect() }
    }
}

impl Footprint<'_> {
    /// With the copies of [`Kernel::shared_vectors`].
    pub fn shared_vectors(
        self,
        shape: [u32; 2],
        axes: impl IntoIterator<Item = Axis>,
        waves: u32,
        lifetime: Lifetime,
    ) -> Self {
        let copies = self.workgroup.consumers.div_ceil(waves.max(1));
        self.allocate(SharedVectors::bytes(shape, axes).saturating_mul(copies), lifetime)
    }
}

impl<'k> SharedVectors<'k> {
    /// The size of one copy.
    fn bytes(shape: [u32; 2], axes: impl IntoIterator<Item = Axis>) -> u32 {
        axes.into_iter().fold(0, |bytes: u32, axis| {
            bytes.saturating_add(shape[axis as usize].saturating_mul(4))
        })
    }

    /// Starts loading the first column, or row, of each of these. They arrive while the tile is multiplied.
    #[track_caller]
    pub fn fetch(&self, from: &[GlobalTile<'k>]) -> Fetched<'_, 'k> {
        let (k, mut own) = (self.k, Vec::new());
        let threads = self.waves.saturating_mul(k.target().lanes);
        k.require(from.len() == self.vectors.len(), || {
            format!("{} vectors were declared", self.vectors.len())
        });
        for ((&(axis, length, place), ty), from) in self.vectors.iter().zip(&self.types).zip(from) {
            ty.set(element::register_type(from.element));
            for first in (0..length).step_by(threads as usize) {
                let (index, mut at) = (k.thread() % threads + first, [k.value(0); 2]);
                at[axis as usize] = index;
                own.push((
                    from.load_one(at, index.lt(length)),
                    place + index * 4,
                    index.lt(length),
                ));
            }
        }
        Fetched { shared: self, own }
    }

    /// The `index`-th vector's values for part of the tile, once they are [published](Fetched::publish).
    #[track_caller]
    pub fn read(&self, index: usize, part: &Distribution<'k>) -> Tile<'k> {
        let k = self.k;
        k.require(index < self.vectors.len(), || format!("there is no vector {index}"));
        let Some(&(axis, _, place)) = self.vectors.get(index) else { return part.row_indices() };
        let (run, mut values) =
            (if axis == Axis::Rows { 1 } else { part.neighbours().min(2) }, Vec::new());
        for &offset in part.0.offsets[axis as usize].iter().step_by(run as usize) {
            let from = place + (part.origin()[axis as usize] + offset) * 4;
            values.extend(k.values(from.load_if(true, self.types[index].get(), 4 * run)));
        }
        Tile {
            distribution: part.clone(),
            varies: [Axis::Rows, Axis::Columns].map(|other| other == axis),
            values,
        }
    }
}

impl Fetched<'_, '_> {
    /// Replaces the previous tile's vectors by these.
    #[track_caller]
    pub fn publish(self) {
        let SharedVectors { k, waves, .. } = *self.shared;
        if self.own.is_empty() {
            return;
        }
        k.sync_waves(waves);
        for (value, to, exists) in self.own {
            to.store_if(exists, &[value], 4);
        }
        k.sync_waves(waves);
    }
}
