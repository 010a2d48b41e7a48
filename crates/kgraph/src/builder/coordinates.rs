//! Dimensions, their transforms, and the indices that follow.

use super::{Builder, Operand, Place, Value, memory::Bounds};
use crate::{
    Access, ControlTag, CoordinateTag, Op, Region,
    coordinates::{Argument, Connection, CoordinateError, Dimension, DimensionKind, Transform},
};

/// A buffer seen as `N` strided axes.
#[derive(Clone, Copy)]
pub struct Tensor<'b, const N: usize> {
    start: Place<'b>,
    /// Each axis's size and stride.
    extents: [(Value<'b>, Value<'b>); N],
    /// The dimension whose index is a byte offset. Each node that accesses the buffer maps to it.
    pub bytes: CoordinateTag,
    /// The axes, into which `bytes` is [split](Transform::Split).
    pub axes: [CoordinateTag; N],
}

impl<'b, const N: usize> Tensor<'b, N> {
    /// The element at these indices. The simulator faults on an access there unless each index is
    /// within its axis. A wide access, or one that is moved by `+`, must also stay within the
    /// contiguous axis: the one with the least literal stride, if that is at most 16 bytes.
    pub fn at(&self, indices: [Value<'b>; N]) -> Place<'b> {
        let builder = self.start.builder();
        self.axes.iter().zip(indices).for_each(|(&axis, index)| builder.bind(axis, index));
        let offset = builder.reverse(self.bytes).expect("each axis has a value and a stride");
        let mut place = self.start + offset;
        place.bounds = Some(self.bounds(indices));
        place
    }

    fn bounds(&self, indices: [Value<'b>; N]) -> Bounds<'b> {
        let strides = (0..N).filter_map(|axis| Some((self.extents[axis].1.as_int()?, axis)));
        let contiguous = strides.filter(|(stride, _)| (1..=16).contains(stride)).min();
        let mut bounds = Bounds { outside: self.start.builder().value(0), row: None };
        for (axis, (index, (size, stride))) in indices.into_iter().zip(self.extents).enumerate() {
            if contiguous.is_some_and(|(_, contiguous)| axis == contiguous) {
                bounds.row = Some((axis, index.wide() * stride, size.wide() * stride));
            } else {
                let has_left = index.lt(0) | size.le(index);
                bounds.outside = has_left.select(-1 - axis as i64, bounds.outside);
            }
        }
        bounds
    }
}

impl Builder {
    /// Declares a dimension whose indices are below `size`.
    pub fn dimension<'b>(&'b self, kind: DimensionKind, size: impl Operand<'b>) -> CoordinateTag {
        let size = Some(size.value(self).id());
        self.edit(|graph| graph.coordinates.add(Dimension { kind, size, stride: None }))
    }

    /// Adds a transform between dimensions, each list slowest first.
    pub fn transform(
        &self,
        inputs: &[CoordinateTag],
        transform: Transform,
        outputs: &[CoordinateTag],
    ) -> Result<CoordinateTag, CoordinateError> {
        self.edit(|graph| graph.coordinates.connect(inputs, transform, outputs))
    }

    /// Gives a dimension a value from here on.
    pub fn bind<'b>(&'b self, dimension: CoordinateTag, value: impl Operand<'b>) {
        self.bound.borrow_mut().bind(dimension, value.value(self).id());
    }

    /// Gives a dimension a value within `body`, under an [`Op::SetCoordinate`].
    #[track_caller]
    pub fn set_coordinate<'b, T>(
        &'b self,
        coordinate: CoordinateTag,
        value: impl Operand<'b>,
        body: impl FnOnce() -> T,
    ) -> T {
        let value = value.value(self).id();
        let outside = self.bound.borrow_mut().bind(coordinate, value);
        let node = self.push(Op::SetCoordinate { coordinate, value });
        let result = self.fill(node, Region::Body, body);
        match outside {
            Some(value) => self.bind(coordinate, value),
            None => self.bound.borrow_mut().unbind(coordinate),
        }
        result
    }

    /// The index of `target`, along the transforms that lead to it from dimensions with values.
    pub fn forward(&self, target: CoordinateTag) -> Result<Value<'_>, CoordinateError> {
        Ok(self.value(self.edit(|graph| self.bound.borrow().forward(graph, target))?))
    }

    /// The index of `target`, against the transforms that lead from it to dimensions with values.
    pub fn reverse(&self, target: CoordinateTag) -> Result<Value<'_>, CoordinateError> {
        Ok(self.value(self.edit(|graph| self.bound.borrow().reverse(graph, target))?))
    }

    /// [Tiles](Transform::Tile) `index`, of a new dimension of `kind`, into new dimensions of these
    /// kinds and sizes, slowest first, and gives their indices.
    ///
    /// ```
    /// use kgraph::{Builder, Target, Type, coordinates::DimensionKind::*};
    ///
    /// let b = Builder::new("tiles", Target::SM_80, 128);
    /// let [batches, rows, columns] = ["b", "m", "n"].map(|name| b.param(name, Type::I32, 1..=1000));
    /// let parts = [(Adhoc, batches), (MacroTileNumber, rows), (MacroTileNumber, columns)];
    /// let [batch, row, column] = b.unflatten(Workgroup, b.workgroup(), parts);
    /// ```
    pub fn unflatten<'b, const N: usize>(
        &'b self,
        kind: DimensionKind,
        index: impl Operand<'b>,
        parts: [(DimensionKind, Value<'b>); N],
    ) -> [Value<'b>; N] {
        const { assert!(N > 0) };
        let whole = self.edit(|graph| graph.coordinates.add(kind.into()));
        let parts = parts.map(|(kind, size)| self.dimension(kind, size));
        self.transform(&[whole], Transform::Tile, &parts).expect("the dimensions exist");
        self.bind(whole, index);
        parts.map(|part| self.forward(part).expect("the whole has a value and each part a size"))
    }

    /// Views the buffer from `start` as axes of these sizes and strides in bytes. Offsets are as wide
    /// as the strides, so give `I64` strides where they can pass 2 GiB.
    pub fn tensor<'b, const N: usize>(
        &'b self,
        start: Place<'b>,
        axes: [(Value<'b>, Value<'b>); N],
    ) -> Tensor<'b, N> {
        const { assert!(N > 0) };
        let (bytes, extents) = (self.buffer_dimension(start), axes);
        let axes = axes.map(|(size, stride)| {
            let (size, stride) = (Some(size.id()), Some(stride.id()));
            let axis = Dimension { kind: DimensionKind::SubDimension, size, stride };
            self.edit(|graph| graph.coordinates.add(axis))
        });
        self.transform(&[bytes], Transform::Split, &axes).expect("the dimensions exist");
        Tensor { start, extents, bytes, axes }
    }

    /// Declares a `User` or `Shared` dimension for a buffer, to which each later node that accesses
    /// the buffer is mapped.
    pub fn buffer_dimension(&self, place: Place<'_>) -> CoordinateTag {
        let tag = self.edit(|graph| {
            let shared = graph.signature.buffers[place.buffer()].shared().is_some();
            let kind = if shared { DimensionKind::Shared } else { DimensionKind::User };
            graph.coordinates.add(kind.into())
        });
        self.buffer_dimensions.borrow_mut().insert(place.buffer(), tag);
        tag
    }

    /// Runs `body` for each index of a new `ForLoop` dimension of `size`, to which the loop is mapped.
    #[track_caller]
    pub fn for_each<'b>(
        &'b self,
        size: impl Operand<'b>,
        body: impl FnOnce(Value<'b>),
    ) -> ControlTag {
        let size = size.value(self);
        let node = self.for_range(0, size, 1, body);
        let dimension = self.dimension(DimensionKind::ForLoop, size);
        self.edit(|graph| graph.mapper.connect(node, dimension, Connection::Plain));
        node
    }

    /// Maps a node to the dimensions of the buffers that it accesses.
    pub(super) fn map_accesses(&self, node: ControlTag) {
        let dimensions = self.buffer_dimensions.borrow();
        self.edit(|graph| {
            let mut sources = [Argument::Lhs, Argument::Rhs].into_iter();
            let mut map = |buffer, access| {
                let argument = match access {
                    Access::Read => sources.next(),
                    Access::Write | Access::Atomic => Some(Argument::Dest),
                    Access::Phase => None,
                };
                if let Some((argument, &tag)) = argument.zip(dimensions.get(&buffer)) {
                    graph.mapper.connect(node, tag, Connection::Argument(argument));
                }
            };
            graph.control[node].for_each_buffer(&graph.signature, &mut map);
        });
    }
}
