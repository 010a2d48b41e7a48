//! A long k in parts, which are a batch of products whose sums a later launch adds up.

use super::{Command, Output, Source, View};
use crate::{
    Config, DataType,
    expression::{Formula, Node},
};

/// A shorter part spends more on its sums than it saves. It is at least a stage.
const LEAST_LENGTH: u64 = 512;

impl Command {
    /// As many as give each multiprocessor a tile, if it is one plain product with enough k for that.
    pub(crate) fn parts(&self, config: &Config) -> Option<u64> {
        let tiles = config.tiles(self.sizes).max(1);
        let count = (u64::from(self.hardware.multiprocessors) / tiles).min(self.k / LEAST_LENGTH);
        let suits = count > 1
            && self.sizes[2] == 1
            && self.products.len() == 1
            && self.concatenation.is_none()
            && self.is_plain()
            && !self.is_split
            && !self.operands[0][0].element.is_integer()
            && self.outputs.iter().all(|(output, _)| output.reduction.is_none());
        suits.then_some(count)
    }

    /// The bytes of the sums of so many parts of k.
    pub(crate) fn partial_bytes(&self, count: u64) -> u64 {
        4 * self.sizes.into_iter().product::<u64>() * count
    }

    /// Those sums at `start` in scratch memory: dense, and each matrix's parts one after the other.
    pub(crate) fn partial_sums(&self, start: u64, count: u64) -> View {
        let [rows, columns, matrices] = self.sizes;
        View {
            source: Source::Scratch(start),
            element: DataType::F32,
            sizes: [rows, columns, matrices * count],
            strides: [4 * columns, 4, 4 * rows * columns],
            misalignment: 0,
        }
    }

    /// The bare product, with a matrix of `sums` for each part. Its k is still all of it.
    pub(crate) fn in_parts(&self, sums: View) -> Self {
        let mut formula = Formula::default();
        formula.push(Node::Product(0));
        Self {
            sizes: sums.sizes,
            epilogue_operands: Vec::new(),
            outputs: vec![(Output { formula, piece: 0, reduction: None }, sums)],
            ..self.clone()
        }
    }
}
