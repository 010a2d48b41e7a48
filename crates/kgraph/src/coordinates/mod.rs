//! The coordinate graph: index spaces, and the transforms that lead from some to others.

mod element;
mod mapper;
mod transformer;

pub use element::{
    Affine, CoordinateTag, Dimension, DimensionKind, Element, Flow, Piecewise, Transform,
};
pub use mapper::{Argument, Connection, IndexRole, Mapper};
use petgraph::{Direction, graph::DiGraph};
pub use transformer::Transformer;

/// A hypergraph whose nodes are dimensions and whose edges are transforms.
#[derive(Clone, Debug, Default)]
pub struct CoordinateGraph {
    /// Transforms are nodes too, between their inputs and outputs. A tag that a text skips is `None`.
    graph: DiGraph<Option<Element>, ()>,
}

/// Why a transform cannot be added, or an index derived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CoordinateError {
    /// The tag names no dimension.
    #[error("coordinate {0} is no dimension")]
    NoDimension(CoordinateTag),
    /// The transform has the wrong number of inputs, outputs or strides.
    #[error("the transform cannot have {inputs} inputs and {outputs} outputs")]
    Arity {
        /// How many inputs were given.
        inputs: usize,
        /// How many outputs were given.
        outputs: usize,
    },
    /// A transform needs this dimension's size.
    #[error("coordinate {0} has no size")]
    NoSize(CoordinateTag),
    /// A transform needs this dimension's stride.
    #[error("coordinate {0} has no stride")]
    NoStride(CoordinateTag),
    /// This transform cannot be evaluated in the direction asked for.
    #[error("transform {0} gives no index in this direction")]
    NoInverse(CoordinateTag),
    /// The selector of this `Sunder` is no literal that names a part.
    #[error("the selector of transform {0} is no literal that names a part")]
    Selector(CoordinateTag),
    /// No path leads to this dimension from those that have values.
    #[error("coordinate {0} has no value, and none follows from those that have")]
    Unbound(CoordinateTag),
}

impl CoordinateGraph {
    /// Adds a dimension.
    pub fn add(&mut self, dimension: Dimension) -> CoordinateTag {
        CoordinateTag::of(self.graph.add_node(Some(Element::Dimension(dimension))))
    }

    /// Adds a transform between dimensions, each list slowest first.
    pub fn connect(
        &mut self,
        inputs: &[CoordinateTag],
        transform: Transform,
        outputs: &[CoordinateTag],
    ) -> Result<CoordinateTag, CoordinateError> {
        if let Some(&tag) = inputs.iter().chain(outputs).find(|&&tag| self.dimension(tag).is_none())
        {
            return Err(CoordinateError::NoDimension(tag));
        }
        if !transform.accepts(inputs.len(), outputs.len()) {
            return Err(CoordinateError::Arity { inputs: inputs.len(), outputs: outputs.len() });
        }
        let edge = Element::Edge { inputs: inputs.into(), transform, outputs: outputs.into() };
        let edge = self.graph.add_node(Some(edge));
        inputs.iter().for_each(|input| _ = self.graph.add_edge(input.node(), edge, ()));
        outputs.iter().for_each(|output| _ = self.graph.add_edge(edge, output.node(), ()));
        Ok(CoordinateTag::of(edge))
    }

    /// Counts the first `count` tags as given out.
    #[cfg(feature = "text")]
    pub(crate) fn reserve_tags(&mut self, count: usize) {
        (self.tag_count()..count).for_each(|_| _ = self.graph.add_node(None));
    }

    /// The dimension or transform of this tag.
    pub fn get(&self, tag: CoordinateTag) -> Option<&Element> {
        self.graph.node_weight(tag.node())?.as_ref()
    }

    /// The dimension of this tag.
    pub(crate) fn dimension(&self, tag: CoordinateTag) -> Option<&Dimension> {
        match self.get(tag)? {
            Element::Dimension(dimension) => Some(dimension),
            Element::Edge { .. } => None,
        }
    }

    /// How many tags were given out.
    #[cfg(feature = "text")]
    pub(crate) fn tag_count(&self) -> usize {
        self.graph.node_count()
    }

    /// Every dimension and transform, in the order of their tags.
    pub fn elements(&self) -> impl Iterator<Item = (CoordinateTag, &Element)> {
        let tags = self.graph.node_indices().map(CoordinateTag::of);
        tags.filter_map(|tag| Some((tag, self.get(tag)?)))
    }

    /// The transforms that have a dimension as an output.
    pub(crate) fn producers(&self, tag: CoordinateTag) -> impl Iterator<Item = CoordinateTag> {
        self.neighbours(tag, Direction::Incoming)
    }

    /// The transforms that have a dimension as an input.
    pub(crate) fn consumers(&self, tag: CoordinateTag) -> impl Iterator<Item = CoordinateTag> {
        self.neighbours(tag, Direction::Outgoing)
    }

    fn neighbours(
        &self,
        tag: CoordinateTag,
        side: Direction,
    ) -> impl Iterator<Item = CoordinateTag> {
        self.graph.neighbors_directed(tag.node(), side).map(CoordinateTag::of)
    }
}
