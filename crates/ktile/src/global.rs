//! Tensors in global memory, and tiles of them.

use kgraph::{Builder, DataType, Feature, Op, Operand, Place, Type, Value, op::Address};

use crate::{Kernel, element};

/// A tensor of `N` axes in global memory, the slowest first.
///
/// [`Kernel::input`] declares one, with its strides. A kernel whose host binds the arguments itself
/// fills in the fields.
#[derive(Clone, Copy)]
pub struct Global<'k, const N: usize> {
    /// The kernel.
    pub k: &'k Kernel,
    /// Its first element. TMA serves it only if that is the start of the buffer.
    pub place: Place<'k>,
    /// The type of its elements.
    pub element: DataType,
    /// Its sizes.
    pub shape: [Value<'k>; N],
    /// Its strides in bytes, as `I64`.
    pub strides: [Value<'k>; N],
    /// What accesses may assume.
    pub alignment: Alignment,
    /// Whether its tensor maps are fetched when the kernel starts. That is wasted on one that is
    /// seldom used.
    pub prefetches_maps: bool,
}

/// What accesses may assume of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alignment {
    /// Rows are contiguous, and start at multiples of 16 bytes, as TMA and `cp.async` need.
    pub rows: bool,
    /// Rows consist of aligned vectors of so many elements: a power of two.
    pub vector: u32,
}

/// Part of the last two axes of a [`Global`] tensor, as large as what it is copied to or from.
/// Rows and columns past the tensor's end read as zero, and are not written.
#[derive(Clone)]
pub struct GlobalTile<'k> {
    pub(crate) k: &'k Kernel,
    pub(crate) place: Place<'k>,
    pub(crate) element: DataType,
    pub(crate) alignment: Alignment,
    pub(crate) prefetches_maps: bool,
    /// At least two.
    pub(crate) axes: Vec<TensorAxis<'k>>,
    /// Whether the tensor is one row, which stands for all.
    pub(crate) is_vector: bool,
    /// Whether copies also mask negative rows and columns, as TMA does.
    pub(crate) masks_start: bool,
    /// That of the tensor's rows, if the tile is [transposed](Self::t).
    pub(crate) transposed_alignment: Alignment,
    /// The axis past whose end a TMA load need not give zeros.
    pub(crate) unmasked_axis: Option<usize>,
    pub(crate) evict_first: Option<Value<'k>>,
}

#[derive(Clone, Copy)]
pub(crate) struct TensorAxis<'k> {
    /// Where accesses end, and the tensor's own size, which differs once the tile is clipped.
    pub(crate) size: Value<'k>,
    pub(crate) whole: Value<'k>,
    pub(crate) stride: Value<'k>,
    pub(crate) first: Value<'k>,
}

impl<'k, const N: usize> Global<'k, N> {
    /// The place of one element, for accesses without a mask. The simulator faults on one that
    /// leaves an axis, as it does for the accesses of tiles.
    pub fn element(&self, indices: [Value<'k>; N]) -> Place<'k> {
        let axes = std::array::from_fn(|axis| (self.shape[axis], self.strides[axis]));
        Builder::tensor(self.k, self.place, axes).at(indices)
    }

    /// The tile whose first element has these indices. Those before the last two are inside the
    /// tensor, or have a stride of 0. Only a pipeline's loads may start at a negative one.
    pub fn at(&self, origin: [Value<'k>; N]) -> GlobalTile<'k> {
        const { assert!(N > 0 && N <= 5) };
        let Self { k, place, element, shape, strides, alignment, prefetches_maps } = *self;
        let row = (N == 1).then(|| TensorAxis {
            size: k.value(1),
            whole: k.value(1),
            stride: k.value(16).wide(),
            first: k.value(0),
        });
        let axes = (0..N).map(|axis| TensorAxis {
            size: shape[axis],
            whole: shape[axis],
            stride: strides[axis],
            first: origin[axis],
        });
        GlobalTile {
            k,
            place,
            element,
            alignment,
            prefetches_maps,
            axes: row.into_iter().chain(axes).collect(),
            is_vector: N == 1,
            masks_start: false,
            transposed_alignment: Alignment { rows: false, vector: 1 },
            unmasked_axis: None,
            evict_first: None,
        }
    }
}

impl<'k> GlobalTile<'k> {
    /// The same elements with rows and columns exchanged.
    pub fn t(&self) -> Self {
        let (mut tile, last) = (self.clone(), self.axes.len() - 1);
        tile.axes.swap(last - 1, last);
        (tile.alignment, tile.transposed_alignment) = (self.transposed_alignment, self.alignment);
        Self { is_vector: false, unmasked_axis: self.unmasked_axis.map(|axis| 1 - axis), ..tile }
    }

    /// Lets a load bring any of the tensor's elements for the rows (axis 0) or columns past its end,
    /// as suits those of a product whose results are not stored. TMA is slow to make zeros.
    pub fn unmasked(self, axis: usize) -> Self {
        Self { unmasked_axis: Some(axis.min(1)), ..self }
    }

    /// Where `condition` holds, which is known at launch, the cache gives up what TMA loads bring
    /// before anything else. That suits a tensor that is read only once.
    pub fn evicted_first(self, condition: Value<'k>) -> Self {
        Self { evict_first: Some(condition), ..self }
    }

    /// As if the tensor ended at this row (axis 0) or column, if that is sooner, and which may differ
    /// from tile to tile. Only a TMA load still brings what lies past it.
    pub fn clipped(mut self, axis: usize, end: Value<'k>) -> Self {
        let axis = self.axes.len() - 2 + axis.min(1);
        self.axes[axis].size = self.axes[axis].size.min(end);
        self
    }

    /// Whether its rows, or its columns, are [clipped](Self::clipped).
    pub(crate) fn is_clipped(&self, axis: usize) -> bool {
        let TensorAxis { size, whole, .. } = self.matrix_axes()[axis];
        size.id() != whole.id()
    }

    /// Reads the element at these indices as `F32` or `I32`, or 0 where `guard` is false.
    #[track_caller]
    pub fn load_one(&self, at: [Value<'k>; 2], guard: impl Operand<'k>) -> Value<'k> {
        if !self.require_held() {
            return self.k.value(0.0);
        }
        let (place, exists) = (self.place_of(at, [0; 2]), self.has(at, [0; 2]));
        let words = self.read(place, at, exists & guard, self.element.bytes());
        element::unpack(self.element, &words, 0)
    }

    /// The words of so many bytes at `place`, where the tile's element `at` is; zeros unless `guard` holds.
    #[track_caller]
    pub(crate) fn read(
        &self,
        place: Place<'k>,
        at: [Value<'k>; 2],
        guard: Value<'k>,
        bytes: u32,
    ) -> Vec<Value<'k>> {
        let (dest, from) =
            (self.k.vars("loaded", Type::I32, bytes.div_ceil(4)), self.checked(place, at));
        self.k.push(Op::Load { dest, from, bytes, guard: guard.id(), acquire: false });
        self.k.values(dest)
    }

    /// Writes so many bytes of `words` at `place`, where the tile's element `at` is, if `guard` holds.
    #[track_caller]
    pub(crate) fn write(
        &self,
        place: Place<'k>,
        at: [Value<'k>; 2],
        guard: Value<'k>,
        words: &[Value<'k>],
        bytes: u32,
    ) {
        let (to, values) = (self.checked(place, at), words.iter().map(|word| word.id()).collect());
        self.k.push(Op::Store { to, values, bytes, guard: guard.id() });
    }

    /// The address of `place`, where the tile's element `at` is, with the [room](Address::room) by which
    /// the simulator checks the tensor's axes.
    pub(crate) fn checked(&self, place: Place<'k>, at: [Value<'k>; 2]) -> Address {
        let matrix = self.axes.len() - 2;
        let mut room = self.remaining(1, at[1]).wide() * self.element.bytes();
        let axes = self.axes.iter().enumerate().skip(self.is_vector.into());
        for (number, (position, axis)) in (0_i32..).zip(axes) {
            let has_left = |index: Value<'k>| index.lt(0) | axis.size.le(index);
            let is_outside = match position.checked_sub(matrix) {
                Some(own) => has_left(axis.first + at[own]),
                // With a stride of 0, one matrix serves every index.
                None => has_left(axis.first) & axis.stride.differs(0),
            };
            room = is_outside.select(-1 - number, room);
        }
        Address { room: Some(room.id()), ..place.address() }
    }

    #[track_caller]
    pub(crate) fn require_held(&self) -> bool {
        self.k.require(element::is_held(self.element), || {
            format!("registers cannot hold a tile of {}", self.element)
        })
    }

    pub(crate) fn matrix_axes(&self) -> [TensorAxis<'k>; 2] {
        [2, 1].map(|back| self.axes[self.axes.len() - back])
    }

    /// Whether the target has TMA, and a tensor map can describe the tensor.
    pub(crate) fn suits_tma(&self) -> bool {
        let starts_buffer = self.k.value(self.place.address().offset).as_int() == Some(0);
        self.k.target().has(Feature::TensorCopy) && self.alignment.rows && starts_buffer
    }

    /// The tile that starts so many rows further down.
    pub(crate) fn below(&self, rows: Value<'k>) -> Self {
        let (mut tile, axis) = (self.clone(), self.axes.len() - 2);
        tile.axes[axis].first = tile.axes[axis].first + rows;
        tile
    }

    /// False for a row, or column, before the tensor's first, if those are masked.
    pub(crate) fn has_started(&self, axis: usize, base: Value<'k>, offset: u32) -> Value<'k> {
        match self.masks_start {
            true => self.k.value(-i64::from(offset)).le(self.matrix_axes()[axis].first + base),
            false => self.k.value(true),
        }
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.matrix_axes()[1].stride.as_int() == Some(self.element.bytes().into())
    }

    /// The tensor's rows, or columns, from one of the tile's on; not positive past the edge.
    pub(crate) fn remaining(&self, axis: usize, from: Value<'k>) -> Value<'k> {
        let axis = self.matrix_axes()[axis];
        axis.size - axis.first - from
    }

    /// Where the element at `base + offset` of the tile is. Elements of one base share most of the arithmetic.
    pub(crate) fn place_of(&self, base: [Value<'k>; 2], offset: [u32; 2]) -> Place<'k> {
        let (mut place, axes) = (self.place, self.matrix_axes());
        for axis in &self.axes[..self.axes.len() - 2] {
            place = place + axis.stride * axis.first;
        }
        for (axis, base) in axes.iter().zip(base) {
            place = place + axis.stride * (axis.first + base);
        }
        place + axes[0].stride * offset[0] + axes[1].stride * offset[1]
    }

    /// Where an element is, as the tile's place, which all threads share, and an offset from that.
    /// Under small strides a back end can then keep each thread's offset in 32 bits.
    pub(crate) fn place_near(&self, [row, column]: [Value<'k>; 2]) -> Place<'k> {
        let [rows, columns] = self.matrix_axes();
        self.place_of([self.k.value(0); 2], [0; 2]) + (rows.stride * row + columns.stride * column)
    }

    /// Whether that element comes before the tensor's last row and column have ended.
    pub(crate) fn has(&self, base: [Value<'k>; 2], offset: [u32; 2]) -> Value<'k> {
        let [has_row, has_column] =
            [0, 1].map(|axis| self.k.value(offset[axis]).lt(self.remaining(axis, base[axis])));
        has_row & has_column
    }
}

/// The indices `offset` on from `base`.
pub(crate) fn moved(base: [Value<'_>; 2], offset: [u32; 2]) -> [Value<'_>; 2] {
    [0, 1].map(|axis| base[axis] + offset[axis])
}
