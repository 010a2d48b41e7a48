//! All that decides a kernel's code, and so the key under which it is cached.

use std::hash::BuildHasher;

use core_types::DataType;
use kgraph::{Feature, Target};

use crate::{
    Config,
    command::{Command, Major, VECTOR_BYTES, View},
    expression::Formula,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spec {
    /// Copies factors that the matrix units cannot read where they lie.
    Pack(Target, Vec<Pack>),
    Gemm(GemmSpec, Config),
}

/// The copy of one factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pack {
    pub(crate) element_bytes: u32,
    /// The source's lines are contiguous, so whole vectors can be read and shifted.
    pub(crate) is_contiguous: bool,
}

/// A command without its sizes and addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GemmSpec {
    pub(crate) target: Target,
    pub(crate) factors: [Vec<(DataType, Major)>; 2],
    pub(crate) products: Vec<[usize; 2]>,
    pub(crate) addends: Vec<Access>,
    pub(crate) output: Access,
    pub(crate) formula: Formula,
}

/// What a kernel may assume of an addend or the result.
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
            Self::Gemm(spec, config) => format!("{}_{config}_{}", spec.element(), digest(spec)),
        }
    }
}

impl GemmSpec {
    /// For a command whose factors are all readable.
    pub(crate) fn new(target: Target, command: &Command) -> Self {
        let factor = |view: &View| (view.element, view.major().unwrap_or(Major::Depth));
        Self {
            target,
            factors: command.factors.each_ref().map(|views| views.iter().map(factor).collect()),
            products: command.products.clone(),
            addends: command
                .addends
                .iter()
                .map(|(varies, view)| Access::new(*varies, view))
                .collect(),
            output: Access::new([true; 2], &command.output),
            formula: command.formula.clone(),
        }
    }

    /// Whether a producer wave feeds asynchronous matrix instructions.
    pub(crate) fn is_asynchronous(&self) -> bool {
        self.target.has(Feature::AsyncMatrix) && !self.products.is_empty()
    }

    pub(crate) fn element(&self) -> DataType {
        self.factors[0].first().map_or(self.output.element, |&(element, _)| element)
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
