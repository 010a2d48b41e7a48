//! Which coordinates each control node is about.

use std::collections::BTreeMap;

use super::{CoordinateTag, DimensionKind};
use crate::ControlTag;

/// What a coordinate is to a control node. A node has at most one coordinate for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Connection {
    /// Its only coordinate.
    Plain,
    /// One of its operands.
    Argument(Argument),
    /// Its dimension of this kind along this axis.
    Dimension(DimensionKind, u32),
    /// The dimension of this kind of one of its operands.
    ArgumentDimension(DimensionKind, Argument),
    /// A part of its address.
    Index(IndexRole),
}

/// An operand of a control node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Argument {
    /// The result.
    Dest,
    /// The left operand.
    Lhs,
    /// The right operand.
    Rhs,
    /// The left operand's scales.
    LhsScale,
    /// The right operand's scales.
    RhsScale,
}

/// A part of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IndexRole {
    /// What is indexed.
    Target,
    /// The dimension along which it moves.
    Increment,
    /// The offset that it starts from.
    Base,
    /// The offset.
    Offset,
    /// What a step adds.
    Stride,
    /// The buffer.
    Buffer,
}

/// Links control nodes to coordinates. It validates nothing:
/// [`no_dangling_mappings`](crate::constraint::no_dangling_mappings) does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapper {
    coordinates: BTreeMap<(ControlTag, Connection), CoordinateTag>,
}

impl Mapper {
    /// Makes `coordinate` the node's coordinate for `connection`.
    pub fn connect(&mut self, node: ControlTag, coordinate: CoordinateTag, connection: Connection) {
        self.coordinates.insert((node, connection), coordinate);
    }

    /// Forgets all mappings of a node.
    pub(crate) fn purge(&mut self, node: ControlTag) {
        let all: Vec<_> = self.connections(node).collect();
        all.into_iter()
            .for_each(|(connection, _)| _ = self.coordinates.remove(&(node, connection)));
    }

    /// All coordinates of a node.
    pub fn connections(
        &self,
        node: ControlTag,
    ) -> impl Iterator<Item = (Connection, CoordinateTag)> {
        let from = self.coordinates.range((node, Connection::Plain)..);
        from.map_while(move |(&(found, connection), &tag)| {
            (found == node).then_some((connection, tag))
        })
    }

    /// Every mapping, by node.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ControlTag, Connection, CoordinateTag)> {
        self.coordinates.iter().map(|(&(node, connection), &tag)| (node, connection, tag))
    }
}
