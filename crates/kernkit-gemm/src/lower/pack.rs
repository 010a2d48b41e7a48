//! Copies operands with odd strides or addresses into aligned rows, which TMA can address,
//! and splits `f32` operands into their parts.

use kgraph::{Builder, Feature, Op, Place, Target, Type, Value, expr::Ternary};
use ktile::{Alignment, DataType, Global, Workgroup};

use super::{Argument, Declarations, PARTS, Pack, Slot, parts};

const THREADS: u32 = 256;
/// Enough loads in flight to cover the latency of device memory.
const OCCUPANCY: u32 = 4;
/// Vectors that each thread has in flight when it shifts.
const SHIFTED_VECTORS: u32 = 4;
/// Elements that each thread has in flight when it gathers, and the rows of a workgroup's tile.
const GATHERED_ELEMENTS: u32 = 16;
const GATHERED_ROWS: u32 = 64;

pub(super) fn workgroup(target: &Target, packs: &[Pack]) -> Workgroup {
    // Splitting needs more registers.
    let occupancy = OCCUPANCY - u32::from(packs.iter().any(|pack| pack.is_split));
    Workgroup { occupancy, ..Workgroup::new(THREADS / target.lanes) }
}

/// One launch serves all operands, each with its own run of workgroups.
pub(super) fn lower(declared: &Declarations<'_>, packs: &[Pack]) {
    let (k, target) = (declared.k, declared.k.target());
    let starts_early = target.has(Feature::EarlyLaunch);
    if starts_early {
        k.push(Op::ReleaseLaunches);
    }
    let (mut start, mut tile) = (k.value(0), None);
    for (index, pack) in packs.iter().enumerate() {
        let from = Slot::Unpacked(index);
        let sizes = [0, 1, 2].map(|axis| declared.size(from, axis));
        let copy = Copy {
            k,
            declared,
            from,
            to: Slot::Packed(index),
            element_bytes: pack.element_bytes,
            is_split: pack.is_split,
            sizes,
            starts_early,
        };
        let count = match pack.is_contiguous {
            true => (copy.vectors() * sizes[0] * sizes[2]).div_ceil(THREADS * SHIFTED_VECTORS),
            false => copy.tile_counts().into_iter().fold(sizes[2], |count, tiles| count * tiles),
        };
        let own = k.workgroup() - start;
        k.when(k.value(0).le(own) & own.lt(count), || {
            if pack.is_contiguous {
                return copy.shift(own);
            }
            // A workgroup copies from one operand only, so all can turn their tiles in one buffer.
            copy.gather(own, *tile.get_or_insert_with(|| k.shared("tile", tile_bytes(packs), 16)));
            if packs[index + 1..].iter().any(|later| !later.is_contiguous) {
                k.barrier();
            }
        });
        start = start + count;
    }
    k.set_workgroups(start);
}

/// For the widest elements. One vector of padding keeps both directions off each other's banks.
fn tile_bytes(packs: &[Pack]) -> u32 {
    let widest = packs.iter().map(|pack| pack.element_bytes).max().unwrap_or(0);
    GATHERED_ELEMENTS * THREADS * widest + GATHERED_ROWS * 16
}

/// A row, a vector of 16 bytes in it, and a matrix.
type Position<'b> = [Value<'b>; 3];

struct Copy<'d, 'b> {
    k: &'b Builder,
    declared: &'d Declarations<'b>,
    from: Slot,
    to: Slot,
    element_bytes: u32,
    is_split: bool,
    /// Rows, elements in each, and matrices.
    sizes: [Value<'b>; 3],
    starts_early: bool,
}

impl<'b> Copy<'_, 'b> {
    /// Reads the two aligned vectors round each one that it writes, and shifts them.
    fn shift(&self, workgroup: Value<'b>) {
        let (k, [rows, length, batch]) = (self.k, self.sizes);
        let (source, misalignment) = (self.declared.buffer(self.from), self.misalignment().wide());
        let end = self.row(self.from, rows - 1, batch - 1)
            + misalignment
            + length.wide() * self.element_bytes;
        let locate = |piece: Value<'b>| {
            let (row, vector) = (piece / self.vectors(), piece % self.vectors());
            let at = [row % rows, vector, row / rows];
            let offset = self.row(self.from, at[0], at[2]) + misalignment + vector.wide() * 16;
            (
                at,
                offset,
                at[2].lt(batch),
                misalignment.le(offset & -16) & ((offset & -16) + 32).le(end),
            )
        };
        let first = workgroup * (THREADS * SHIFTED_VECTORS) + k.thread();
        let pieces: Vec<_> =
            (0..SHIFTED_VECTORS).map(|trip| locate(first + trip * THREADS)).collect();
        self.await_launches(pieces.iter().map(|&(_, offset, exists, _)| (source + offset, exists)));

        let load = |&(_, offset, exists, fits): &(_, Value<'b>, Value<'b>, _)| {
            [0, 16]
                .map(|half| (source + (offset & -16) + half).load_if(exists & fits, Type::I32, 16))
        };
        let loaded: Vec<_> = pieces.iter().map(load).collect();
        for (&(at, offset, exists, fits), halves) in pieces.iter().zip(loaded) {
            let mut words: Vec<_> = halves.into_iter().flat_map(|half| k.values(half)).collect();
            let offset = offset.cast(Type::I32);
            for skip in [2, 1] {
                let skips = (offset & (4 * skip as i32)).differs(0);
                words = (0..words.len() - skip)
                    .map(|index| skips.select(words[index + skip], words[index]))
                    .collect();
            }
            let shifted = words
                .windows(2)
                .map(|pair| pair[0].ternary(Ternary::FunnelShift, pair[1], (offset & 3) * 8));
            self.store(at, exists & fits, &shifted.collect::<Vec<_>>());
        }
        // At the tensor's two ends the window would reach outside it.
        let has_edge =
            pieces.iter().fold(k.value(false), |any, &(.., exists, fits)| any | (exists & !fits));
        k.when(has_edge, || {
            k.for_range(first, first + SHIFTED_VECTORS * THREADS, THREADS, |piece| {
                let (at, _, exists, fits) = locate(piece);
                k.when(exists & !fits, || self.store(at, k.value(true), &self.elements(at)));
            });
        });
    }

    /// Reads a tile with neighbouring threads on neighbouring rows, which are neighbours in a
    /// transposed source, and turns it in shared memory so that they write along the rows.
    fn gather(&self, workgroup: Value<'b>, tile: Place<'b>) {
        let (k, [down, across], width) = (self.k, self.tile_counts(), self.tile_vectors());
        let (first_row, first_vector) =
            (workgroup % down * GATHERED_ROWS, workgroup / down % across * width);
        let position =
            |row, vector| [first_row + row, first_vector + vector, workgroup / down / across];
        let pieces =
            || (0..GATHERED_ROWS * width).step_by(THREADS as usize).map(|first| k.thread() + first);

        // Each thread asks for a different element's run of rows.
        let elements = width * self.per_vector();
        let [row, _, batch] = position(k.thread() / elements * GATHERED_ELEMENTS, k.value(0));
        self.await_launches([self.element(
            row,
            first_vector * self.per_vector() + k.thread() % elements,
            batch,
        )]);

        let read = |piece: Value<'b>| {
            let (row, vector) = (piece % GATHERED_ROWS, piece / GATHERED_ROWS);
            (tile + (row * (width + 1) + vector) * 16, self.elements(position(row, vector)))
        };
        pieces()
            .map(read)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|(to, words)| to.store_if(true, &words, 16));
        k.barrier();
        for piece in pieces() {
            let (row, vector) = (piece / width, piece % width);
            let words = (tile + (row * (width + 1) + vector) * 16).load_if(true, Type::I32, 16);
            let (at, words) = (position(row, vector), k.values(words));
            self.store(at, at[0].lt(self.sizes[0]) & at[1].lt(self.vectors()), &words);
        }
    }

    /// Waits for the previous launch, with those of these places that exist on their way to the cache.
    fn await_launches(&self, places: impl IntoIterator<Item = (Place<'b>, Value<'b>)>) {
        if self.starts_early {
            places.into_iter().for_each(|(place, exists)| {
                self.k.when(exists, || _ = self.k.push(Op::Prefetch(place.address())))
            });
            self.k.push(Op::AwaitLaunches);
        }
    }

    /// One vector, an element at a time, with zeros outside the tensor.
    fn elements(&self, [row, vector, batch]: Position<'b>) -> [Value<'b>; 4] {
        let Self { declared, from, sizes: [rows, length, matrices], .. } = *self;
        let source = Global {
            k: declared.k,
            place: declared.buffer(from) + self.misalignment(),
            // Only the width matters to a copy.
            element: match self.element_bytes {
                1 => DataType::U8,
                2 => DataType::F16,
                _ => DataType::I32,
            },
            shape: [matrices, rows, length],
            strides: [2, 0, 1].map(|axis| declared.stride(from, axis)),
            alignment: Alignment { rows: false, vector: 1 },
            prefetches_maps: false,
        };
        source.at([batch, row, vector * self.per_vector()]).load_vector()
    }

    /// Where an element of the source is, and whether it exists.
    fn element(
        &self,
        row: Value<'b>,
        index: Value<'b>,
        batch: Value<'b>,
    ) -> (Place<'b>, Value<'b>) {
        let offset = self.row(self.from, row, batch)
            + self.misalignment()
            + self.declared.stride(self.from, 1) * index;
        (self.declared.buffer(self.from) + offset, row.lt(self.sizes[0]) & index.lt(self.sizes[1]))
    }

    /// Writes one vector of the source, or its parts.
    fn store(&self, [row, vector, batch]: Position<'b>, exists: Value<'b>, words: &[Value<'b>]) {
        let place = |matrix, bytes: u32| {
            self.declared.buffer(self.to) + self.row(self.to, row, matrix) + vector.wide() * bytes
        };
        if !self.is_split {
            return place(batch, 16).store_if(exists, words, 16);
        }
        let [first, second] = [0, 2].map(|at| parts::split_pair([words[at], words[at + 1]]));
        for (part, (first, second)) in (0..PARTS).zip(first.into_iter().zip(second)) {
            let plane = self.declared.stride(self.to, 2) * part;
            (place(batch * PARTS, 8) + plane).store_if(exists, &[first, second], 8);
        }
    }

    fn row(&self, slot: Slot, row: Value<'b>, batch: Value<'b>) -> Value<'b> {
        self.declared.stride(slot, 0) * row + self.declared.stride(slot, 2) * batch
    }

    fn misalignment(&self) -> Value<'b> {
        self.declared.argument(Argument::Misalignment(self.from))
    }

    fn per_vector(&self) -> u32 {
        16 / self.element_bytes
    }

    /// The vectors in a row.
    fn vectors(&self) -> Value<'b> {
        self.sizes[1].div_ceil(self.per_vector())
    }

    fn tile_vectors(&self) -> u32 {
        GATHERED_ELEMENTS * THREADS / GATHERED_ROWS / self.per_vector()
    }

    /// Gathered tiles down and across one matrix.
    fn tile_counts(&self) -> [Value<'b>; 2] {
        [self.sizes[0].div_ceil(GATHERED_ROWS), self.vectors().div_ceil(self.tile_vectors())]
    }
}
