use core_types::DataType;

use crate::{Axis, MAX_INT8_K, MAX_SIZE};

/// Which types may meet in products.
pub(crate) const MIXING: &str =
    "the operands of 16 or 32 bits have one type, and only those of 16 may meet quantised ones";

/// Why a [`Problem`](super::Problem) makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProblemError {
    /// A size is past [`MAX_SIZE`].
    #[error("the size {0} is past the limit of {MAX_SIZE}")]
    Size(u64),
    /// A tensor is past [`MAX_TENSOR_BYTES`](super::MAX_TENSOR_BYTES).
    #[error("`{0}` spans more than the limit of 256 GiB")]
    Span(String),
    /// A leading dimension is shorter than a row, or a column if those are contiguous.
    #[error("the leading dimension of `{name}` is {given}, but its lines have {least} elements")]
    LeadingDimension {
        /// The tensor.
        name: String,
        /// What was given.
        given: u64,
        /// The packed value.
        least: u64,
    },
    /// Two elements of a result have one address.
    #[error("the strides of a result make its elements overlap")]
    Overlap,
    /// `other_n`, `other_k` or `other_results` does not match the expression.
    #[error("the expression has {expected} {what}, but the problem has {given}")]
    Count {
        /// What is counted.
        what: &'static str,
        /// How many it has.
        expected: usize,
        /// How many were given.
        given: usize,
    },
    /// `rmsnorm` would have to round its result to 8 bits.
    #[error("`rmsnorm` of `{0}` is unsupported, since it has only 8 bits")]
    NarrowNorm(String),
    /// `inputs` does not match the expression.
    #[error("the expression has {operands} operands, but there are {inputs} inputs")]
    Inputs {
        /// How many it has.
        operands: usize,
        /// How many were given.
        inputs: usize,
    },
    /// A tensor has a type that its role does not take.
    #[error("`{name}` cannot be {element}; it may be {}bf16, f16, e4m3, e5m2 or f32", if *wide == DataType::Tf32 { "i8, tf32, " } else { "" })]
    Element {
        /// The tensor.
        name: String,
        /// Its type.
        element: DataType,
        /// `Tf32` for an operand of a product, which may have that type or `I8` too, and else `F32`.
        wide: DataType,
    },
    /// The products' operands differ in type.
    #[error("the products mix {0} and {1}; {MIXING}")]
    Mixed(DataType, DataType),
    /// A tensor of a form, or the ends of `grouped`, has a type that its place does not take.
    #[error("`{name}` cannot be {element}; in `{form}` it may be {}", allowed.iter().map(|it| it.name()).collect::<Vec<_>>().join(", "))]
    FormElement {
        /// The tensor.
        name: String,
        /// Its type.
        element: DataType,
        /// The form's name.
        form: &'static str,
        /// The types that it takes there.
        allowed: &'static [DataType],
    },
    /// A size does not fill a form's last element.
    #[error("`{name}` has an element for each {unit} of {axis}, which therefore cannot be {size}")]
    Packing {
        /// The tensor.
        name: String,
        /// The axis.
        axis: Axis,
        /// Its size.
        size: u64,
        /// What that must be a multiple of.
        unit: u64,
    },
    /// A form's blocks or groups have a size that it does not take.
    #[error("{axis} of `{name}` cannot be {size}, but must be {rule}")]
    Block {
        /// The scales.
        name: String,
        /// Which size.
        axis: Axis,
        /// What it is.
        size: u64,
        /// What it may be.
        rule: &'static str,
    },
    /// `grouped` has no expert, or is in a batch.
    #[error("`grouped` needs at least one expert, and no batch")]
    Grouped,
    /// A product of `I8` operands is longer than [`MAX_INT8_K`].
    #[error(
        "the exact i32 sum of i8 products could overflow, since k is {0}, past the limit of {MAX_INT8_K}; multiply parts of k apart"
    )]
    Overflow(u64),
    /// A result is `I32`, but is not an exact sum.
    #[error(
        "`{0}` can be i32 only if it is a product of two plain i8 operands, with nothing done to it"
    )]
    IntegerResult(String),
    /// A prepacked weight whose rows are reordered has fewer than k.
    #[error("`{name}` is of a prepacked weight with {rows} rows, but k is {k}")]
    Rows {
        /// One of its tensors.
        name: String,
        /// Its rows, with their padding.
        rows: u64,
        /// That of the activations.
        k: u64,
    },
}
