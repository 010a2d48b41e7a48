//! The kinds of dimensions and transforms.

use crate::{ExprId, expr::Vars, id::define_tag};

define_tag! {
    /// Names a dimension or a transform. Tags count from 1 and are never reused.
    CoordinateTag
}

/// What a [`CoordinateTag`] names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Element {
    /// A node.
    Dimension(Dimension),
    /// An edge, whose lists are slowest first.
    Edge {
        /// The dimensions that it leads from.
        inputs: Vec<CoordinateTag>,
        /// How they relate.
        transform: Transform,
        /// The dimensions that it leads to.
        outputs: Vec<CoordinateTag>,
    },
}

/// An index space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// What it indexes.
    pub kind: DimensionKind,
    /// Its indices are from 0 to below this.
    pub size: Option<ExprId>,
    /// What a step along it adds in a [`Transform::Join`] or [`Transform::Split`].
    pub stride: Option<ExprId>,
}

impl From<DimensionKind> for Dimension {
    fn from(kind: DimensionKind) -> Self {
        Self { kind, size: None, stride: None }
    }
}

/// What a [`Dimension`] indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DimensionKind {
    /// A tensor in a global buffer.
    User,
    /// One axis of a tensor.
    SubDimension,
    /// Several axes as one.
    Linear,
    /// Anything else.
    Adhoc,
    /// The part of a tensor that a workgroup handles.
    MacroTile,
    /// Which macro tile.
    MacroTileNumber,
    /// Where in a macro tile.
    MacroTileIndex,
    /// The part that a wave handles.
    WaveTile,
    /// Which wave tile.
    WaveTileNumber,
    /// Where in a wave tile.
    WaveTileIndex,
    /// Which of one wave's several tiles.
    JammedWaveTileNumber,
    /// The part that a thread handles.
    ThreadTile,
    /// Which thread tile.
    ThreadTileNumber,
    /// Where in a thread tile.
    ThreadTileIndex,
    /// Which of a thread's elements.
    ElementNumber,
    /// The workgroups of a launch.
    Workgroup,
    /// The waves of a workgroup.
    Wave,
    /// The lanes of a wave.
    Lane,
    /// The threads of a workgroup.
    Thread,
    /// A shared buffer.
    Shared,
    /// The trips of a loop.
    ForLoop,
    /// The copies of an unrolled loop's body.
    Unroll,
}

/// How the indices of an edge's outputs follow from those of its inputs (forward), and back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transform {
    /// Many to one: `(i0 * n1 + i1) * n2 + ...`. In reverse the first index is not wrapped.
    Flatten,
    /// One to many: the inverse of [`Flatten`](Self::Flatten).
    Tile,
    /// Many to one: the sum of each index times its stride. Forward only.
    Join,
    /// One to many: the same sum, in reverse only.
    Split,
    /// Parts and then a selector on one side, the whole on the other. The whole's index is that of
    /// the selected part plus the sizes of the earlier parts. The selector must be a literal.
    Sunder,
    /// Many on one side give the one on the other, by one of two affine forms.
    PiecewiseAffineJoin(Box<Piecewise>),
    /// The same index.
    PassThrough,
    /// The same index, for a dimension that takes over from another.
    Inherit,
    /// The same index, for a dimension that is stored.
    MakeOutput,
    /// Drops its inputs; it gives no index.
    Forget,
    /// Axes become a macro tile that is not lowered yet; it gives no index.
    ConstructMacroTile,
    /// The opposite; it gives no index.
    DestructMacroTile,
    /// Says where data goes; indexing passes it by.
    Flow(Flow),
}

/// The kinds of [`Transform::Flow`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The outputs are computed from the inputs.
    Data,
    /// The output uses the input's storage.
    Alias,
    /// The output describes the input's buffer.
    Buffer,
    /// The output is another copy of the input.
    Duplicate,
    /// The output is one part of the input.
    Index,
    /// The output holds an offset into the input.
    Offset,
    /// The output holds a stride of the input.
    Stride,
    /// The output is the input seen in another shape.
    View,
}

/// `condition ? then : otherwise`, over the indices of several dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piecewise {
    /// Registers that stand for the indices in `condition`.
    pub indices: Vars,
    /// A `Bool`.
    pub condition: ExprId,
    /// Where it holds.
    pub then: Affine,
    /// Elsewhere.
    pub otherwise: Affine,
}

/// `offset` plus the sum of each index times its stride.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affine {
    /// The value at zero.
    pub offset: ExprId,
    /// One for each index.
    pub strides: Vec<ExprId>,
}

impl Transform {
    pub(super) fn accepts(&self, inputs: usize, outputs: usize) -> bool {
        let (few, many) = (inputs.min(outputs), inputs.max(outputs));
        match self {
            Self::Flatten | Self::Join => inputs >= 1 && outputs == 1,
            Self::Tile | Self::Split => inputs == 1 && outputs >= 1,
            Self::Sunder => few == 1 && many >= 2,
            Self::PiecewiseAffineJoin(form) => {
                let lens = [
                    form.indices.len as usize,
                    form.then.strides.len(),
                    form.otherwise.strides.len(),
                ];
                few == 1 && lens == [many; 3]
            }
            Self::PassThrough | Self::Inherit | Self::MakeOutput => few >= 1 && few == many,
            Self::Forget | Self::ConstructMacroTile | Self::DestructMacroTile | Self::Flow(_) => {
                few >= 1
            }
        }
    }
}
