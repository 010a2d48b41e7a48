//! Masked copies from global to shared memory by the threads themselves: `cp.async`, or plain accesses.

use kgraph::{
    Feature, Op, Place, Source, Value,
    op::{Fence, Queue},
};

use crate::{
    GlobalTile, Kernel, Shared, SharedLayout, element, global::moved, shared::SWIZZLE_ROWS,
    transfer::VECTOR_BYTES,
};

impl<'k> Shared<'k> {
    /// All waves start copying a tile here, with `cp.async`, or by plain accesses if the tensor is not
    /// aligned. It is there after [`Kernel::finish_copies`].
    #[track_caller]
    pub fn copy(&self, from: &GlobalTile<'k>) {
        let k = self.k;
        let threads = k.workgroup.consumers * k.target().lanes;
        if self.takes(from) {
            self.copy_rows(from, self.layout.shape[0], (k.thread(), threads), &Source::caller());
        }
    }

    /// As [`copy`](Self::copy), by this wave alone. It loops, because a producer has few registers.
    #[track_caller]
    pub(crate) fn copy_by_wave(&self, from: &GlobalTile<'k>) {
        let (k, from) = (self.k, GlobalTile { masks_start: true, ..from.clone() });
        if !self.takes(&from) {
            return;
        }
        let at = Source::caller();
        k.for_range(0, self.layout.shape[0], SWIZZLE_ROWS, |row| {
            let to = Self { place: self.place + row * self.layout.swizzle().width(), ..*self };
            to.copy_rows(&from.below(row), SWIZZLE_ROWS, (k.lane(), k.target().lanes), &at);
            // The checks cannot tell one trip's addresses from the next one's.
            k.push(Op::WaveBarrier);
        });
    }

    #[track_caller]
    pub(crate) fn takes(&self, from: &GlobalTile<'k>) -> bool {
        let element = self.layout.element;
        let fits = from.element == element && element::is_held(element) && !self.is_transposed;
        self.k.require(fits, || format!("a copy needs a tensor of {element}, of at most 32 bits, and a tile that is not transposed"))
    }

    /// This thread's share of the first rows, of so many threads. The checks blame `at` for the writes.
    #[track_caller]
    fn copy_rows(&self, from: &GlobalTile<'k>, rows: u32, sharers: (Value<'k>, u32), at: &Source) {
        let (k, element, (own, offsets)) =
            (self.k, self.layout.element, self.layout.vectors(rows, sharers));
        let length = VECTOR_BYTES / element.bytes();
        for offset @ [row, column] in offsets {
            let (source, to) = (from.place_of(own, offset), self.vector_place(own, offset));
            if !from.alignment.rows {
                let values = from.gather(own, offset).map(Value::id).into();
                let (to, guard) = (to.address(), own[0].lt(rows - row).id());
                k.push_at(Op::Store { to, values, bytes: VECTOR_BYTES, guard }, at.clone());
                continue;
            }
            let bytes = (from.remaining(1, own[1]) - column).min(length).max(0) * element.bytes();
            let exists = k.value(row).lt(from.remaining(0, own[0]))
                & from.has_started(0, own[0], row)
                & from.has_started(1, own[1], column);
            let source_bytes = exists.select(bytes, 0).id();
            let copy = Op::CopyAsync {
                to: to.address(),
                from: from.checked(source, moved(own, offset)),
                source_bytes,
            };
            k.when(own[0].lt(rows - row), || k.push_at(copy, at.clone()));
        }
    }

    /// Where one of its [vectors](SharedLayout::vectors) is.
    pub(crate) fn vector_place(&self, own: [Value<'k>; 2], [row, column]: [u32; 2]) -> Place<'k> {
        let octet = row / SWIZZLE_ROWS * SWIZZLE_ROWS;
        self.place_of([octet, column].map(|at| self.k.value(at)), [own[0] + (row - octet), own[1]])
    }
}

impl SharedLayout {
    /// How threads share the vectors of the first rows: this one's first row and column, and the offsets
    /// of all its vectors from there.
    pub(crate) fn vectors<'k>(
        &self,
        rows: u32,
        (thread, threads): (Value<'k>, u32),
    ) -> ([Value<'k>; 2], impl Iterator<Item = [u32; 2]> + use<>) {
        let (panel, length) = (self.panel_columns(), VECTOR_BYTES / self.element.bytes());
        let across = panel / length;
        let down = (0..rows).step_by((threads / across).max(1) as usize);
        let panels = (0..self.shape[1]).step_by(panel as usize);
        let offsets = panels.flat_map(move |column| down.clone().map(move |row| [row, column]));
        ([thread / across, thread % across * length], offsets)
    }
}

impl<'k> GlobalTile<'k> {
    /// The first 16 bytes of its first row, as `I32` words. They are read an element at a time, so the
    /// tensor may have any strides.
    #[track_caller]
    pub fn load_vector(&self) -> [Value<'k>; 4] {
        let zero = self.k.value(0);
        if self.require_held() { self.gather([zero; 2], [0; 2]) } else { [zero; 4] }
    }

    /// The words of the vector at `base + offset`.
    #[track_caller]
    pub(crate) fn gather(&self, base: [Value<'k>; 2], [row, column]: [u32; 2]) -> [Value<'k>; 4] {
        let (k, bytes, mut words) = (self.k, self.element.bytes(), [self.k.value(0); 4]);
        let (mut place, [rows, columns]) = (self.place_of(base, [row, column]), self.matrix_axes());
        let has_row = (rows.first + base[0] + row).lt(rows.size);
        let remaining = (has_row & self.has_started(0, base[0], row))
            .select(self.remaining(1, base[1]) - column, 0);
        for index in 0..VECTOR_BYTES / bytes {
            let exists =
                k.value(index).lt(remaining) & self.has_started(1, base[1], column + index);
            let bits = self.read(place, moved(base, [row, column + index]), exists, bytes)[0];
            let word = &mut words[(index * bytes) as usize / 4];
            *word = *word | bits << (index * bytes % 4 * 8);
            place = place + columns.stride;
        }
        words
    }
}

impl Kernel {
    /// All waves wait until the tiles that they have started to copy can be used, by products too.
    #[track_caller]
    pub fn finish_copies(&self) {
        self.finish_own_copies();
        self.sync_waves(self.workgroup.consumers);
    }

    /// A barrier after this publishes the thread's copies.
    #[track_caller]
    pub(crate) fn finish_own_copies(&self) {
        self.push(Op::Commit(Queue::Copy));
        self.push(Op::Wait { queue: Queue::Copy, pending: 0 });
        if self.target().has(Feature::AsyncMatrix) {
            self.push(Op::Fence(Fence::AsyncProxy));
        }
    }
}
