//! One launch of products in the kernel's terms: only what is read, with the results contiguous
//! along columns.

mod encoding;
mod fusion;
mod groups;
mod packing;
mod parts;
mod rounded;
mod split;
mod view;
mod weights;

use std::{cell::OnceCell, rc::Rc};

pub(crate) use encoding::{Decode, Encoding, Factor, WHOLE_AXIS, factor};
pub(crate) use fusion::Fusion;
pub(crate) use rounded::CommandKey;
use scratch::Allocator;
pub(crate) use split::{Norm, Split};
pub(crate) use view::{MOST_SCRATCH_BYTES, Major, Source, VECTOR_BYTES, View, allocate};
pub(crate) use weights::{GROUPS, Gather, Order, Packing, Prepacking};

use crate::{
    Config, Format, Hardware, MAX_SIZE, Problem,
    expression::{Arithmetic, Formula},
    lower::{GemmSpec, K_BLOCK_BYTES},
};

/// The rows of 16-bit elements after which any alignment repeats.
pub(crate) const CLASSES: u32 = 8;

/// The number of k among the axes, after rows and columns.
pub(crate) const K_AXIS: usize = 2;

/// `output[row, col] = formula(products, epilogue operands)` for each output, where a product sums
/// `A[row, k] * B[col, k]`.
///
/// A launch has one for each [`Config::swap`] and [`Config::interleave`] that it allows.
#[derive(Clone, Debug)]
pub(crate) struct Command {
    pub(crate) problem: Rc<Problem>,
    pub(crate) hardware: Hardware,
    /// Whether sums may be taken in an order that depends on the sizes.
    pub(crate) may_split_k: bool,
    is_swapped: bool,
    is_interleaved: bool,
    /// Rows, columns and matrices, and k. Of several pieces, these are the first one's.
    pub(crate) sizes: [u64; 3],
    pub(crate) k: u64,
    /// The rows of one matrix of the result, before they were [interleaved](Self::interleaved).
    pub(crate) all_rows: u64,
    /// If it is [rounded](Self::rounded), over how many m below its own an edge tile is weighed.
    pub(crate) shortfall: u64,
    pub(crate) concatenation: Option<Concatenation>,
    /// The A and the B operands, with axes (row or column, k, batch). Those of any later pieces follow.
    pub(crate) operands: [Vec<View>; 2],
    /// One for each of `operands`.
    pub(crate) encodings: [Vec<Encoding>; 2],
    /// Where each expert's rows end, if it is `grouped`: one row of `I32`. Those rows are its columns
    /// if it is transposed, and the third axis of a view without them is that of the experts.
    pub(crate) ends: Option<View>,
    /// Positions among one piece's `operands`.
    pub(crate) products: Vec<[usize; 2]>,
    /// The epilogue operands, with axes (row, column, batch), and which of the first two they
    /// vary along.
    pub(crate) epilogue_operands: Vec<([bool; 2], View)>,
    pub(crate) outputs: Vec<(Output, View)>,
    pub(crate) fusion: Fusion,
    /// Its A operands are the problem's right ones.
    pub(crate) is_transposed: bool,
    /// A and B are the `Bf16` parts of `F32` operands.
    pub(crate) is_split: bool,
    /// What a pack kernel copies first, from where to where, with axes (row, contiguous, batch).
    pub(crate) copies: Vec<(View, View)>,
    /// The scratch memory that the copies take, and what all the problem's launches share.
    pub(crate) allocator: Allocator,
    spec: SpecCell,
}

/// A command's specification, once it is asked for. A clone is made to be changed, so it starts afresh.
#[derive(Debug, Default)]
struct SpecCell(OnceCell<GemmSpec>);

impl Clone for SpecCell {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Products that a kernel takes as one, though their operands are separate tensors: side by side,
/// each with its own outputs, or one after the other along k, into one sum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Concatenation {
    /// Rows, columns or [`K_AXIS`].
    pub(crate) axis: usize,
    /// Of each piece.
    pub(crate) lengths: Vec<u64>,
}

/// What a kernel computes for one result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Output {
    pub(crate) formula: Formula,
    /// Of those side by side.
    pub(crate) piece: usize,
    /// By what it is reduced, and whether over rows and over columns.
    pub(crate) reduction: Option<(Arithmetic, [bool; 2])>,
}

impl Command {
    /// With the results contiguous along columns, and a batch as one matrix where it can be.
    fn normalised(self) -> Self {
        let is_by_column = self.matrices().next().is_some_and(|view| {
            view.strides[0] == view.element_bytes() && view.strides[1] != view.element_bytes()
        });
        if is_by_column { self.transposed() } else { self }.stacked()
    }

    /// The results that are not reduced.
    pub(crate) fn matrices(&self) -> impl Iterator<Item = &View> {
        self.outputs.iter().filter(|(output, _)| output.reduction.is_none()).map(|(_, view)| view)
    }

    /// Whether it is not grouped, and its operands are plain and of one width.
    pub(crate) fn is_plain(&self) -> bool {
        let mut widths = self.operands.iter().flatten().map(View::element_bytes);
        self.ends.is_none()
            && self.encodings.iter().flatten().all(|it| it.format == Format::Plain)
            && widths.next().is_none_or(|first| widths.all(|it| it == first))
    }

    /// How many pieces a side's operands come in.
    pub(crate) fn pieces(&self, side: usize) -> usize {
        let varied = self.concatenation.as_ref().filter(|it| it.axis != 1 - side);
        varied.map_or(1, |it| it.lengths.len())
    }

    /// Where each piece starts, and the last ends. Each fills whole tiles, or whole stages along k.
    pub(crate) fn piece_starts(&self, config: &Config) -> impl Iterator<Item = u64> {
        let (unit, lengths) = match &self.concatenation {
            None => (1, &[][..]),
            Some(Concatenation { axis: K_AXIS, lengths }) => {
                let bytes = self.operands[0][0].element.bytes();
                (config.k_blocks * K_BLOCK_BYTES / bytes, &lengths[..])
            }
            Some(Concatenation { axis, lengths }) => {
                (config.tile[*axis] * config.cluster.tiles()[*axis], &lengths[..])
            }
        };
        let ends = lengths.iter().scan(0, move |end, length| {
            *end += length.next_multiple_of(unit.max(1).into());
            Some(*end)
        });
        [0].into_iter().chain(ends)
    }

    /// The rows, columns and matrices that a configuration's tiles must cover, and the k. Of a grouped
    /// product they are only [expected](Self::expected_sizes).
    pub(crate) fn extents(&self, config: &Config) -> ([u64; 3], u64) {
        let expected = self.grouped_axis().map(|axis| self.expected_sizes(axis, config));
        let (mut sizes, mut k) = (expected.unwrap_or(self.sizes), self.k);
        if let Some(Concatenation { axis, .. }) = self.concatenation {
            *if axis == K_AXIS { &mut k } else { &mut sizes[axis] } =
                self.piece_starts(config).last().unwrap_or(0);
        }
        (sizes, k)
    }

    /// A batch that shares its B operands as one tall matrix, if its rows follow on evenly.
    fn stacked(self) -> Self {
        let [rows, columns, batch] = self.sizes;
        let keeps_rows = |(output, _): &(Output, _)| output.reduction.is_none_or(|(_, by)| !by[0]);
        let may_stack = batch > 1
            && rows * batch <= MAX_SIZE
            && self.concatenation.as_ref().is_none_or(|it| it.axis != 0)
            && self.operands[1].iter().all(|view| view.sizes[2] == 1)
            && self.encodings[1].iter().flat_map(Encoding::views).all(|view| view.sizes[2] == 1)
            && self.encodings[0]
                .iter()
                .all(|it| matches!(it.format, Format::Plain | Format::Scaled) && it.block[0] == 1)
            && self.outputs.iter().all(keeps_rows);
        if !may_stack {
            return self;
        }
        let stack = |view: &mut View| {
            let pitch = if rows == 1 { view.strides[2] } else { view.strides[0] };
            let follows_on = view.sizes[2] == batch && view.strides[2] == rows * pitch;
            (view.sizes, view.strides) =
                ([rows * batch, view.sizes[1], 1], [pitch, view.strides[1], 0]);
            follows_on
        };
        let mut stacked =
            Self { sizes: [rows * batch, columns, 1], all_rows: rows * batch, ..self.clone() };
        let is_stacked = stacked.operands[0].iter_mut().all(stack)
            && stacked.encodings[0].iter_mut().flat_map(Encoding::views_mut).all(stack)
            && stacked.outputs.iter_mut().all(|(_, view)| stack(view))
            && stacked
                .epilogue_operands
                .iter_mut()
                .all(|(varies, view)| if varies[0] { stack(view) } else { view.sizes[2] == 1 });
        if is_stacked { stacked } else { self }
    }

    /// All but its sizes and addresses, which is what decides a kernel's code. It is worked out
    /// once, so the command must be complete.
    pub(crate) fn spec(&self) -> &GemmSpec {
        self.spec.0.get_or_init(|| GemmSpec::new(self))
    }

    /// Whether it is swapped, and whether it is interleaved.
    pub(crate) fn orientation(&self) -> [bool; 2] {
        [self.is_swapped, self.is_interleaved]
    }

    /// Whether it is swapped and interleaved as a configuration says.
    pub(crate) fn is_oriented_for(&self, config: &Config) -> bool {
        self.orientation() == [config.swap, config.interleave]
    }

    /// One matrix's work as a batch of [`CLASSES`], each of every eighth row. A's view
    /// stays as it is, and the later classes may have one row less than the views say.
    fn interleaved(mut self) -> Self {
        let classes = u64::from(CLASSES);
        let by_row =
            self.epilogue_operands.iter_mut().filter(|(varies, _)| varies[0]).map(|(_, view)| view);
        for View { sizes, strides, .. } in by_row.chain(self.outputs.iter_mut().map(|it| &mut it.1))
        {
            *sizes = [sizes[0].div_ceil(classes), sizes[1], classes];
            *strides = [strides[0] * classes, strides[1], strides[0]];
        }
        let sizes = [self.sizes[0].div_ceil(classes), self.sizes[1], classes];
        Self { is_interleaved: true, sizes, ..self }
    }

    /// The command for [`Config::swap`].
    pub(crate) fn swapped(self) -> Self {
        Self { is_swapped: true, ..self.transposed() }
    }

    /// The same work with rows as columns, and columns as rows.
    fn transposed(mut self) -> Self {
        self.is_transposed ^= true;
        self.sizes.swap(0, 1);
        self.operands.reverse();
        self.encodings.reverse();
        self.products.iter_mut().for_each(|pair| pair.reverse());
        if let Some(Concatenation { axis, .. }) = &mut self.concatenation {
            *axis = [1, 0, K_AXIS][*axis];
        }
        for (varies, view) in &mut self.epilogue_operands {
            varies.reverse();
            *view = view.transposed();
        }
        for (output, view) in &mut self.outputs {
            output.reduction.iter_mut().for_each(|(_, axes)| axes.reverse());
            *view = view.transposed();
        }
        Self { all_rows: self.sizes[0], ..self }
    }
}
