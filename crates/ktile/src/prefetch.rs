//! Copies from global to shared memory through registers, for targets without asynchronous copies.

use kgraph::{Op, Type, Value, expr::Vars};

use crate::{GlobalTile, Shared, global::moved, transfer::VECTOR_BYTES};

const VECTOR_WORDS: u32 = VECTOR_BYTES / 4;

/// Registers in which all waves hold the next contents of a shared tile, while its present ones are used.
///
/// ```
/// use ktile::{DataType::F16, Kernel, SharedLayout, Target};
///
/// let k = Kernel::new("prefetch", Target::GFX942, 4);
/// let shape = [k.size("rows"), k.size("columns")];
/// let from = k.input("from", F16, shape);
/// let next = k.shared_tile("tile", SharedLayout::new(F16, 64, 64)).prefetch();
/// next.load(&from.at([k.value(0); 2]));
/// k.for_range(0, shape[1], 64, |column| {
///     next.store();
///     next.load(&from.at([k.value(0), column + 64]));
///     k.barrier();
///     // The tile is used here.
///     k.barrier();
/// });
/// k.finish()?;
/// # Ok::<(), ktile::Error>(())
/// ```
pub struct Prefetch<'k> {
    to: Shared<'k>,
    /// The thread's first row and column.
    own: [Value<'k>; 2],
    /// Each of its vectors, by its rows and columns from there.
    vectors: Vec<([u32; 2], Vars)>,
}

impl<'k> Shared<'k> {
    /// Declares registers for its next contents.
    pub fn prefetch(&self) -> Prefetch<'k> {
        let k = self.k;
        let (own, offsets) = self
            .layout
            .vectors(self.layout.shape[0], (k.thread(), k.workgroup.consumers * k.target().lanes));
        let vectors = offsets.map(|at| (at, k.vars("prefetched", Type::I32, VECTOR_WORDS)));
        Prefetch { to: *self, own, vectors: vectors.collect() }
    }
}

impl<'k> Prefetch<'k> {
    /// Starts loading a tile. Of aligned rows it reads whole vectors, the last one too.
    #[track_caller]
    pub fn load(&self, from: &GlobalTile<'k>) {
        self.load_columns(from, true);
    }

    /// As [`load`](Self::load), for a tile whose columns all lie inside the tensor. A loop along
    /// them then compares nothing.
    #[track_caller]
    pub fn load_inside(&self, from: &GlobalTile<'k>) {
        self.load_columns(from, false);
    }

    /// Writes what was loaded to the shared tile. Barriers must part that from other waves' reads.
    #[track_caller]
    pub fn store(&self) {
        for &(offset, vars) in &self.vectors {
            let place = self.to.vector_place(self.own, offset);
            place.store_if(self.has_row(offset[0]), &self.to.k.values(vars), VECTOR_BYTES);
        }
    }

    /// A small tile has no vector for some threads.
    fn has_row(&self, row: u32) -> Value<'k> {
        self.own[0].lt(self.to.layout.shape[0] - row)
    }

    #[track_caller]
    fn load_columns(&self, from: &GlobalTile<'k>, masks_columns: bool) {
        if !self.to.takes(from) {
            return;
        }
        let (k, bytes) = (self.to.k, from.element.bytes());
        let (length, mut padded) = (VECTOR_BYTES / bytes, from.clone());
        if let Some(columns) = padded.axes.last_mut() {
            columns.size = columns.size.div_ceil(length) * length;
        }
        for &(offset @ [row, column], dest) in &self.vectors {
            if !from.alignment.rows {
                let words = from.gather(self.own, offset);
                dest.iter().zip(words).for_each(|(var, word)| k.set(var, word));
                continue;
            }
            let at = moved(self.own, offset);
            let mut guard = self.has_row(row) & k.value(row).lt(from.remaining(0, self.own[0]));
            if masks_columns {
                guard = guard & k.value(column).lt(from.remaining(1, self.own[1]));
            }
            let address = padded.checked(from.place_near(at), at);
            let (from, bytes, guard) = (address, VECTOR_BYTES, guard.id());
            k.push(Op::Load { dest, from, bytes, guard, acquire: false });
        }
        if masks_columns && from.alignment.rows && from.alignment.vector < length {
            for &([_, column], vars) in &self.vectors {
                let elements = (from.remaining(1, self.own[1]) - column).min(length).max(0);
                for (index, var) in (0..).zip(vars.iter()) {
                    k.set(var, low_bytes(k.value(var), elements * bytes - 4 * index));
                }
            }
        }
    }
}

/// The word with zeros from byte `count` on.
fn low_bytes<'k>(word: Value<'k>, count: Value<'k>) -> Value<'k> {
    let mask = (word.builder().value(1) << (count.max(0).min(3) * 8)) - 1;
    word & count.lt(4).select(mask, -1)
}
