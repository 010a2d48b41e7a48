//! All that decides a kernel's code, and so the key under which it is cached.

use std::hash::BuildHasher;

use core_types::DataType;
use kgraph::{Feature, Target};

use super::{K_BLOCK_BYTES, PARTS};
use crate::{
    Config,
    command::{Command, Major, VECTOR_BYTES, View},
    expression::Formula,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spec {
    /// Copies operands that the tensor cores cannot read where they lie.
    Pack(Target, Vec<Pack>),
    Gemm(GemmSpec, Config),
}

/// The copy of one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pack {
    pub(crate) element_bytes: u32,
    /// The source's rows are contiguous, so whole vectors can be read and shifted.
    pub(crate) is_contiguous: bool,
    /// It is `F32`, and each of its matrices becomes [`PARTS`] of `Bf16`.
    pub(crate) is_split: bool,
}

/// A command without its sizes and addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GemmSpec {
    pub(crate) target: Target,
    pub(crate) operands: [Vec<(DataType, Major)>; 2],
    /// The operands are the [parts](super::parts) of `F32` ones.
    pub(crate) is_split: bool,
    /// The sides of split operands are exchanged. Their terms must still be summed in one order.
    pub(crate) is_split_transposed: bool,
    pub(crate) products: Vec<[usize; 2]>,
    pub(crate) epilogue_operands: Vec<Access>,
    pub(crate) output: Access,
    pub(crate) formula: Formula,
}

/// What a kernel may assume of an epilogue operand or the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub(crate) element: DataType,
    /// Whether it varies along rows, and along columns.
    pub(crate) varies: [bool; 2],
    /// A row's elements are neighbours.
    pub(crate) is_contiguous: bool,
    /// Rows consist of aligned pairs.
    pub(crate) is_paired: bool,
    /// Rows start at multiples of 16 bytes.
    pub(crate) is_aligned: bool,
}

impl Spec {
    /// Says what the kernel is, and ends in a digest of the rest.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Pack(..) => format!("pack_{}", digest(self)),
            Self::Gemm(spec, config) => {
                let element = if spec.is_split { DataType::F32 } else { spec.element() };
                format!("{element}_{config}_{}", digest(spec))
            }
        }
    }
}

impl GemmSpec {
    /// For a command whose operands are all readable.
    pub(crate) fn new(target: Target, command: &Command, is_split: bool) -> Self {
        let operand = |view: &View| (view.element, view.major().unwrap_or(Major::K));
        Self {
            target,
            operands: command.operands.each_ref().map(|views| views.iter().map(operand).collect()),
            is_split,
            is_split_transposed: is_split && command.is_transposed,
            products: command.products.clone(),
            epilogue_operands: command
                .epilogue_operands
                .iter()
                .map(|(varies, view)| Access::new(*varies, view))
                .collect(),
            output: Access::new([true; 2], &command.output),
            formula: command.formula.clone(),
        }
    }

    /// Whether a producer wave feeds asynchronous matrix instructions.
    pub(crate) fn is_asynchronous(&self) -> bool {
        self.target.has(Feature::AsyncMatrix) && !self.products.is_empty() && !self.is_fma()
    }

    /// Whether plain multiply-adds make the products, and not the tensor cores.
    pub(crate) fn is_fma(&self) -> bool {
        !self.products.is_empty() && self.element() == DataType::F32
    }

    /// The most columns that one matrix instruction has.
    pub(crate) fn max_matrix_columns(&self) -> u32 {
        self.target.matrix_instructions.iter().map(|row| row.max_n).max().unwrap_or(0)
    }

    /// Whether short sums leave the tensor cores, to be added up outside them.
    pub(crate) fn promotes(&self) -> bool {
        self.is_split || self.element().bytes() == 1
    }

    /// The tiles that each operand has in a k-block.
    pub(crate) fn parts(&self) -> u32 {
        if self.is_split { PARTS } else { 1 }
    }

    /// The bytes that one row of a tile has in a k-block, over all of a side's operands.
    pub(crate) fn row_bytes(&self, side: usize) -> u32 {
        self.operands[side].len() as u32 * self.parts() * K_BLOCK_BYTES
    }

    pub(crate) fn element(&self) -> DataType {
        self.operands[0].first().map_or(self.output.element, |&(element, _)| element)
    }
}

impl Access {
    fn new(varies: [bool; 2], view: &View) -> Self {
        let is_matrix = varies == [true; 2];
        Self {
            element: view.element,
            varies,
            is_contiguous: is_matrix && view.is_contiguous(1),
            is_paired: is_matrix
                && view.is_aligned(1, 2 * view.element_bytes())
                && view.sizes[1].is_multiple_of(2),
            is_aligned: is_matrix && view.is_aligned(1, VECTOR_BYTES),
        }
    }
}

fn digest(value: impl std::hash::Hash) -> String {
    format!("{:06x}", rustc_hash::FxBuildHasher.hash_one(value) >> 40)
}
