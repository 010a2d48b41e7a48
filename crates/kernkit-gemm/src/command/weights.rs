//! What the weight-only main loop needs first: its weight prepacked, and the activations' columns in
//! the order of that weight's rows.

use kgraph::Feature;
use scratch::Allocator;

use super::{Command, Encoding, Factor, Source, Split, VECTOR_BYTES, View, WHOLE_AXIS};
use crate::{
    Code, DataType, Error, Format, MAX_SIZE, ProblemError,
    lower::{BLOCK_COLUMNS, BLOCK_DEPTH, LEAST_GROUP},
};

/// The rows that may share a word of scales, the most first.
pub(crate) const GROUPS: [u64; 3] = [BLOCK_DEPTH as u64, 64, LEAST_GROUP as u64];

/// What a weight is once prepacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packing {
    pub(crate) code: Code,
    pub(crate) group: u64,
    /// Its columns, its rows and its matrices.
    pub(crate) sizes: [u64; 3],
    /// Its rows are sorted by group, and each group is padded.
    pub(crate) is_reordered: bool,
}

/// A weight as a checkpoint has it, written out prepacked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prepacking {
    pub(crate) from: Factor,
    /// Its group index is the order of its rows.
    pub(crate) to: Factor,
}

/// The order of a weight's rows, from its group index.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub(crate) group_index: View,
    /// Scratch memory for each group's count of rows.
    pub(crate) counts: View,
    /// Groups start at multiples of this.
    pub(crate) unit: u64,
    pub(crate) to: View,
}

/// Activations with their columns in an [`Order`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gather {
    pub(crate) from: View,
    pub(crate) order: View,
    /// If each expert has an order of its own.
    pub(crate) ends: Option<View>,
    pub(crate) to: View,
}

impl Packing {
    /// For any group index. `None` unless it is quantised, with groups along k that a stage can hold.
    pub(crate) fn of((codes, encoding): Factor) -> Option<Self> {
        let code = match (encoding.format, encoding.packing) {
            (Format::Gptq, [1, _]) | (Format::Awq, [_, 1]) => Code::Int4,
            (Format::Mxfp4, [1, _]) => Code::Mxfp4,
            (Format::Plain | Format::Scaled, _) => Code::of_bytes(codes.element)?,
            _ => return None,
        };
        let [columns, mut rows] = [0, 1].map(|axis| codes.sizes[axis] * encoding.packing[axis]);
        let group = match (encoding.scales, encoding.group_index) {
            (Some(scales), Some(_)) => {
                let group = u64::from(LEAST_GROUP);
                rows = (rows + scales.sizes[1].min(rows) * (group - 1)) / group * group;
                group
            }
            (Some(_), None) if code != Code::Mxfp4 => {
                GROUPS.into_iter().find(|&group| encoding.block[1].is_multiple_of(group))?
            }
            _ => BLOCK_DEPTH.into(),
        };
        let matrices = encoding.views().fold(codes.sizes[2], |most, it| most.max(it.sizes[2]));
        let is_reordered = encoding.group_index.is_some();
        Some(Self { code, group, sizes: [columns, rows, matrices], is_reordered })
    }

    /// The words in a row, the rows and the matrices of the codes, and those of the scales.
    pub(crate) fn tensors(&self) -> [[u64; 3]; 2] {
        let [columns, rows, matrices] = self.sizes;
        let words = columns.div_ceil(BLOCK_COLUMNS.into()) * u64::from(self.code.block_words());
        [
            [words, rows.div_ceil(BLOCK_DEPTH.into()), matrices],
            [columns, rows.div_ceil(self.group), matrices],
        ]
    }

    /// The operand that has these [`tensors`](Self::tensors).
    pub(crate) fn factor(&self, [codes, scales]: [View; 2], order: Option<View>) -> Factor {
        let encoding = Encoding {
            format: Format::Prepacked(self.code),
            packing: [BLOCK_COLUMNS, BLOCK_DEPTH].map(u64::from),
            block: [1, self.group],
            scales: Some(scales),
            zeros: None,
            group_index: order,
        };
        (codes, encoding)
    }
}

impl Order {
    /// Of a weight that has a group index.
    pub(crate) fn new(
        allocator: &mut Allocator,
        from: &Encoding,
        unit: u64,
        to: View,
    ) -> Result<Option<Self>, Error> {
        let Some((group_index, scales)) = from.group_index.zip(from.scales) else {
            return Ok(None);
        };
        let counts = View::in_scratch(allocator, DataType::I32, [1, scales.sizes[1], to.sizes[2]])?;
        Ok(Some(Self { group_index, counts, unit, to }))
    }
}

impl Split {
    /// A product's factors as the weight-only main loop takes them, if it does. The left one is plain,
    /// of 16 bits.
    pub(super) fn weight_only(
        &mut self,
        allocator: &mut Allocator,
        [(mut activations, plain), weight]: [Factor; 2],
        ends: Option<View>,
    ) -> Result<Option<[Factor; 2]>, Error> {
        let (codes, mut encoding) = match (weight.1.format, Packing::of(weight)) {
            (Format::Prepacked(_), _) | (Format::Plain, Some(_)) => weight,
            (_, Some(packing)) => self.prepacked(allocator, weight, packing)?,
            (_, None) => return Ok(None),
        };
        if encoding.block[1] == WHOLE_AXIS {
            encoding.block[1] = BLOCK_DEPTH.into();
        }
        if let Some(order) = encoding.group_index.take() {
            let ends = ends.filter(|_| order.sizes[2] > 1);
            activations = self.gathered(allocator, activations, order, ends)?;
        }
        Ok(Some([(activations, plain), (codes, encoding)]))
    }

    fn prepacked(
        &mut self,
        allocator: &mut Allocator,
        from: Factor,
        packing: Packing,
    ) -> Result<Factor, Error> {
        if let Some(known) = self.prepackings.iter().find(|it| it.from == from) {
            return Ok(known.to);
        }
        if let Some(size) =
            packing.tensors()[0].into_iter().chain(packing.sizes).find(|&it| it > MAX_SIZE)
        {
            return Err(ProblemError::Size(size).into());
        }
        let [codes, scales] = packing.tensors().map(|[words, rows, matrices]| {
            View::in_scratch(allocator, DataType::I32, [rows, words, matrices])
                .map(View::transposed)
        });
        let mut order = None;
        if let Some((group_index, scales)) = from.1.group_index.zip(from.1.scales) {
            let is_same = |it: &&Order| {
                (it.group_index, it.counts.sizes[1]) == (group_index, scales.sizes[1])
            };
            order = self.orders.iter().find(is_same).map(|it| it.to);
            if order.is_none() {
                let sizes = [1, packing.sizes[1], group_index.sizes[2]];
                let to = *order.insert(View::in_scratch(allocator, DataType::I32, sizes)?);
                self.orders.extend(Order::new(allocator, &from.1, packing.group, to)?);
            }
        }
        let to = packing.factor([codes?, scales?], order);
        self.prepackings.push(Prepacking { from, to });
        Ok(to)
    }

    fn gathered(
        &mut self,
        allocator: &mut Allocator,
        from: View,
        order: View,
        ends: Option<View>,
    ) -> Result<View, Error> {
        if let Some(known) = self.gathers.iter().find(|it| (it.from, it.order) == (from, order)) {
            return Ok(known.to);
        }
        let matrices = if ends.is_some() { 1 } else { from.sizes[2].max(order.sizes[2]) };
        let to =
            View::in_scratch(allocator, from.element, [from.sizes[0], order.sizes[1], matrices])?;
        self.gathers.push(Gather { from, order, ends, to });
        Ok(to)
    }
}

impl Command {
    /// Which side has the weights, if the weight-only main loop takes it.
    pub(crate) fn weight_side(&self) -> Option<usize> {
        let side = usize::from(!self.is_transposed);
        let [weight, activations] = [side, 1 - side].map(|side| self.operands[side].first());
        (activations?.element_bytes() == 2 && weight?.element_bytes() != 2).then_some(side)
    }

    /// Copies the codes and scales of prepacked weights that are not aligned rows.
    pub(super) fn with_aligned_words(mut self) -> Result<Self, Error> {
        let has_tma = self.hardware.target.has(Feature::TensorCopy);
        let encodings = self.encodings.iter_mut().flatten();
        for (codes, encoding) in self.operands.iter_mut().flatten().zip(encodings) {
            let Encoding { format: Format::Prepacked(_), scales: Some(scales), .. } = encoding
            else {
                continue;
            };
            for view in [codes, scales] {
                // A thread's copy of 16 bytes must not pass the end of the caller's tensor.
                let ends_whole = matches!(view.source, Source::Scratch(_))
                    || (view.sizes[0] * view.element_bytes()).is_multiple_of(VECTOR_BYTES);
                if !(view.is_aligned(0, VECTOR_BYTES) && (has_tma || ends_whole)) {
                    let from = view.transposed();
                    let to = View::in_scratch(&mut self.allocator, from.element, from.sizes)?;
                    self.copies.push((from, to));
                    *view = to.transposed();
                }
            }
        }
        Ok(self)
    }
}
