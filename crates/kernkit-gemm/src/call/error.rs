use core_types::DataType;

use crate::{ProblemError, problem::MIXING};

/// Why some arrays do not suit an expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The expression names an operand that was not given.
    #[error("the expression uses `{0}`, which was not given")]
    Missing(String),
    /// An operand was given that the expression does not name, or was given twice.
    #[error("`{0}` was given, but the expression does not use it")]
    Unused(String),
    /// An operand's shape does not suit its use.
    #[error("`{name}` has the shape {found:?}, but its use needs {needed:?}{}{hint}", other.as_ref().map(|other| format!(" to match `{other}`")).unwrap_or_default())]
    Shape {
        /// The operand.
        name: String,
        /// Its shape.
        found: Vec<u64>,
        /// What would suit, without the batch.
        needed: Vec<u64>,
        /// An operand that has the size in which it differs.
        other: Option<String>,
        /// What may have been meant.
        hint: &'static str,
    },
    /// One of a form's tensors cannot be read as that form's, whatever the sizes are.
    #[error("`{name}` has the shape {found:?}, but its use needs {needed}")]
    Layout {
        /// The operand.
        name: String,
        /// Its shape.
        found: Vec<u64>,
        /// What would suit.
        needed: &'static str,
    },
    /// A weight was prepacked by a release with another layout.
    #[error(
        "`{name}` is of a weight prepacked in version {found}, but this release reads version {}; prepack the weight again",
        super::Prepack::VERSION
    )]
    Version {
        /// Its header.
        name: String,
        /// The version that this has.
        found: u64,
    },
    /// A prepacked weight stands in another form than its own.
    #[error("`{name}` is the header of {found}, but stands in {needed}")]
    Header {
        /// The operand.
        name: String,
        /// The form that prepacking gave.
        found: &'static str,
        /// The expression's.
        needed: &'static str,
    },
    /// An operand's batch axes do not broadcast with those of an earlier one.
    #[error(
        "`{name}` has the batch axes {found:?}, which do not broadcast with the {others:?} of `{other}`"
    )]
    Batch {
        /// The operand.
        name: String,
        /// Its axes before the last two.
        found: Vec<u64>,
        /// The earlier one.
        other: String,
        /// That one's.
        others: Vec<u64>,
    },
    /// Two operands of products differ in type.
    #[error("`{name}` is {found}, but `{other}` is {needed}; in products, {MIXING}")]
    Mixed {
        /// The operand.
        name: String,
        /// Its type.
        found: DataType,
        /// An earlier one.
        other: String,
        /// That one's.
        needed: DataType,
    },
    /// The wrong number of arrays was given for the results.
    #[error("the expression has {expected} results, but `out` has {given}")]
    ResultCount {
        /// The expression's.
        expected: usize,
        /// The caller's.
        given: usize,
    },
    /// The array for a result has another shape.
    #[error("`out` has the shape {found:?}, but the result `{name}` has {needed:?}")]
    ResultShape {
        /// The result.
        name: String,
        /// The array's shape.
        found: Vec<u64>,
        /// The result's.
        needed: Vec<u64>,
    },
    /// The array for a result has another type than was asked for, or than an earlier result.
    #[error("`out` is {found}, but the result `{name}` is {needed}")]
    ResultType {
        /// The result.
        name: String,
        /// The array's type.
        found: DataType,
        /// The result's.
        needed: DataType,
    },
    /// Two elements of a result have one address.
    #[error("the strides of `out` make the elements of the result `{0}` overlap")]
    Overlap(String),
    /// An operand has no axis along which m could vary.
    #[error("`{0}` has no axis for m; give it one of size 1")]
    NoRows(String),
    /// A size or a type is not one that kernels take.
    #[error(transparent)]
    Problem(#[from] ProblemError),
}
