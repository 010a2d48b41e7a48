//! What takes products and other launches in a row: an expert layer, and quantising to fp8.
//! The manual is `docs/moe.md`.
//!
//! ```
//! use kernkit_gemm::{DataType::F32, Hardware, Selector, Simulator, call::Array};
//! use kernkit_gemm::layer::Layer;
//!
//! let (x, mut codes, mut scales) = ([-896f32, 2., 0., 4.], [0u8; 4], [0f32]);
//! let layer = Layer::new(&"quantize(x)".parse()?, &[("x", &Array::dense(F32, [1, 4]))])?;
//! let simulator = Simulator::new(Selector::new(Hardware::H100));
//! let results = &mut [&mut codes[..], bytemuck::cast_slice_mut(&mut scales)];
//! layer.run(&simulator, &[bytemuck::cast_slice(&x)], results)?;
//! assert_eq!((codes, scales), ([0xfe, 0x38, 0, 0x40], [2.]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod fuse;
mod halves;
mod launch;
mod moe;
mod notation;
mod stages;

use self::stages::{Kind, Stage, Stages};
pub use self::{fuse::Fusing, launch::PreparedLayer, notation::LayerExpression};
use crate::{
    DataType, Error, ParseError, Problem, Selector, Step,
    call::{Array, CallError, results_overlap},
};

/// A [`LayerExpression`] and arrays that suit it.
#[derive(Clone, Debug)]
pub struct Layer {
    /// The operands and then the results.
    arrays: Vec<(String, Array)>,
    operand_count: usize,
    /// The size of each buffer between the stages.
    scratch_bytes: Vec<u64>,
    /// With nothing fused that depends on the card.
    stages: Vec<Stage>,
    fusing: Fusing,
}

/// Why a text is no [`LayerExpression`], or arrays do not suit one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LayerError {
    /// The text has neither form.
    #[error("expected {0}")]
    Notation(&'static str),
    /// An expression inside it is malformed.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// An operand is missing or unused, or does not suit one of the products.
    #[error(transparent)]
    Call(#[from] CallError),
    /// An array's shape does not suit its use.
    #[error("`{name}` has the shape {found:?}, but must have {needed}")]
    Shape {
        /// The array.
        name: String,
        /// Its shape.
        found: Vec<u64>,
        /// What would suit.
        needed: String,
    },
    /// An array's type does not suit its use.
    #[error("`{name}` is {found}, but must be {needed}")]
    Element {
        /// The array.
        name: String,
        /// Its type.
        found: DataType,
        /// What would suit.
        needed: &'static str,
    },
    /// A matrix between the stages would be too large.
    #[error("`{0}` makes a matrix past the limit of 2^28 rows, 2^30 columns or 2^36 elements")]
    TooLarge(String),
}

impl Layer {
    /// With row-major results. Memory is later given in the order of `operands`.
    pub fn new(
        expression: &LayerExpression,
        operands: &[(&str, &Array)],
    ) -> Result<Self, LayerError> {
        Self::with_results(expression, operands, None)
    }

    /// With the caller's arrays for the results, if any. They may have any strides.
    pub fn with_results(
        expression: &LayerExpression,
        operands: &[(&str, &Array)],
        out: Option<&[&Array]>,
    ) -> Result<Self, LayerError> {
        let mut stages = Stages::new(expression, operands, out)?;
        match &expression.0 {
            notation::Form::Moe(moe) => stages.moe(moe)?,
            notation::Form::Quantize { source, block } => stages.quantize(source, *block)?,
        }
        Ok(stages.layer)
    }

    /// With these choices in place of the cost model's.
    pub fn fusing(self, fusing: Fusing) -> Self {
        Self { fusing, ..self }
    }

    /// One for each of the expression's [results](LayerExpression::results).
    pub fn results(&self) -> impl ExactSizeIterator<Item = &Array> {
        self.arrays[self.operand_count..].iter().map(|(_, array)| array)
    }

    /// Its launches on aligned arrays, in order, to name or [lower](crate::Kernel::new) their kernels.
    pub fn steps(&self, selector: &Selector) -> Result<Vec<Step>, Error> {
        let mut steps = Vec::new();
        for stage in self.fused(selector, &|_| 0, None)?.layer.stages {
            steps.extend(match stage.kind {
                Kind::Call(call) => selector.plan(&call.problem(), &[])?.steps,
                Kind::Kernel(kernel) => kernel.plan(selector.hardware.target, &stage, &|_| 0).steps,
                Kind::Plan(plan) => plan.steps,
            });
        }
        Ok(steps)
    }

    /// Their kernels' names, joined by `+`.
    pub fn name(&self, selector: &Selector) -> Result<String, Error> {
        Ok(Vec::from_iter(self.steps(selector)?.iter().map(Step::name)).join("+"))
    }

    /// Its products, as a [tuned library](crate::TunedLibrary) knows them.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.stages.iter().filter_map(|stage| match &stage.kind {
            Kind::Call(call) => Some(call.problem()),
            Kind::Kernel(_) | Kind::Plan(_) => None,
        })
    }

    /// Whether a result may share bytes with another array, so that a launch could go wrong.
    /// `addresses` are the operands' and then the results'.
    pub fn may_alias(&self, addresses: &[u64]) -> bool {
        results_overlap(self.arrays.iter().map(|(_, array)| array), self.operand_count, addresses)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/moe.md")]
struct Manual;
