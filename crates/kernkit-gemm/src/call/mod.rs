//! An expression over named arrays of any rank and strides, as the command line, Python and C give them.
//!
//! ```
//! use kernkit_gemm::{DataType::F32, Hardware, Selector, Simulator};
//! use kernkit_gemm::call::{Array, Call, Options};
//!
//! let (xs, v) = (Array::dense(F32, [2, 1, 3]), Array::strided(F32, [(3, 2)]));
//! let call = Call::new(&"xs@v".parse()?, &[("xs", &xs), ("v", &v)], Options::default())?;
//! assert_eq!(call.results()[0].shape(), [2, 1]);
//!
//! let (xs, v, mut d) = ([1f32, 2., 3., 4., 5., 6.], [1f32, 0., 10., 0., 100.], [0f32; 2]);
//! let operands = [bytemuck::cast_slice(&xs), bytemuck::cast_slice(&v)];
//! let simulator = Simulator::new(Selector::new(Hardware::H100));
//! call.run(&simulator, &operands, &mut [bytemuck::cast_slice_mut(&mut d)])?;
//! assert_eq!(d, [321., 654.]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array;
mod batch;
mod blocks;
mod error;
mod launch;
mod prepack;
mod sizes;
mod uses;
mod warm;

use core_types::DataType;

pub use self::{
    array::Array,
    error::CallError,
    launch::PreparedCall,
    prepack::{Prepack, PrepackError},
    warm::for_rows,
};
pub(crate) use self::{array::results_overlap, launch::check_count};
use self::{
    batch::{BatchAxis, Launches},
    sizes::Sizes,
    uses::{Use, uses},
};
use crate::{
    Expression, MAX_TENSOR_BYTES, Problem, ProblemError, Role, Tensor, problem::result_element,
};

/// What the operands do not decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// The type of the results that are matrices, or of all if none is. By default a matrix has
    /// the type of the products' operands, or `Bf16` if all are quantised, and a reduction `F32`.
    pub output: Option<DataType>,
    /// `F32` A and B are rounded to `Tf32`, which is faster and keeps only three digits.
    pub tf32: bool,
    /// A vector beside `@` gives the result an axis of size 1, which NumPy would drop.
    pub keep_vector_axes: bool,
}

/// The operand's axis from which a result's axis has its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The operand's position among those that were given.
    pub operand: usize,
    /// Its axis.
    pub axis: usize,
    /// The values that each of its elements holds, which is 1 outside forms.
    pub factor: u64,
}

/// An expression and arrays that suit it.
///
/// Axes before an operand's last two are its batch, and broadcast as in NumPy. A result has the
/// batch's axes and then those of m and n that it keeps.
#[derive(Clone, Debug)]
pub struct Call {
    /// For one matrix of the batch.
    problem: Problem,
    /// For each of the problem's inputs, which operand it reads.
    positions: Vec<usize>,
    operands: Vec<Array>,
    results: Vec<Array>,
    batch: Vec<Origin>,
    /// Of each result's rows and columns.
    origins: Vec<[Option<Origin>; 2]>,
    axes: Vec<BatchAxis>,
}

impl Call {
    /// With row-major results. Memory is later given in the order of `operands`.
    pub fn new(
        expression: &Expression,
        operands: &[(&str, &Array)],
        options: Options,
    ) -> Result<Self, CallError> {
        Self::with_results(expression, operands, None, options)
    }

    /// With the caller's arrays for the results, if any. Their types are then the results'.
    pub fn with_results(
        expression: &Expression,
        operands: &[(&str, &Array)],
        out: Option<&[&Array]>,
        options: Options,
    ) -> Result<Self, CallError> {
        let uses = uses(expression, operands)?;
        let sizes = Sizes::agreed(&uses)?;
        let (batch, expert_strides) = match expression.ends {
            Some(at) => (Vec::new(), batch::expert_strides(expression, &uses, &uses[at])?),
            None => (batch::broadcast(&uses, operands)?, Default::default()),
        };
        let extent = |origin: &Origin| operands[origin.operand].1.shape()[origin.axis];
        let products = product_type(&uses)?;
        let outputs = expression.results();
        if let Some(given) = out.map(<[_]>::len).filter(|&given| given != outputs.len()) {
            return Err(CallError::ResultCount { expected: outputs.len(), given });
        }
        let first_matrix = outputs.iter().position(|output| output.role == Role::Matrix);
        let asked = options.output.or(out.zip(first_matrix).map(|(out, at)| out[at].element()));

        let (mut results, mut origins, mut tensors) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (output, axes)) in outputs.iter().zip(&expression.axes()[uses.len()..]).enumerate()
        {
            let claims = axes.map(|axis| {
                sizes.claim(axis).filter(|it| it.origin.is_some() || options.keep_vector_axes)
            });
            let given = out.map(|out| out[at]);
            let element = match output.role {
                Role::Matrix => result_element(products, asked),
                _ if first_matrix.is_none() && asked.is_some() => result_element(products, asked),
                _ => given.map_or(DataType::F32, Array::element),
            };
            let shape = batch.iter().map(extent).chain(claims.iter().flatten().map(|it| it.size));
            let result = checked_result(&output.name, Array::dense(element, shape), given)?;
            let mut own = result.strides()[batch.len()..].iter().copied();
            let strides = claims.map(|claim| claim.and_then(|_| own.next()).unwrap_or(1));
            tensors.push(Tensor { element, strides, batch_stride: 0 });
            origins.push(claims.map(|claim| claim?.origin));
            results.push(result);
        }

        let input = |(at, it): (usize, &Use<'_>)| {
            let is_rounded = options.tf32 && it.operand.role.is_product_operand();
            let element = match it.array.element() {
                DataType::F32 if is_rounded => DataType::Tf32,
                element => element,
            };
            let batch_stride = expert_strides.get(at).copied().unwrap_or(0);
            Tensor { element, strides: it.strides(), batch_stride }
        };
        let has_work = results.iter().any(|result| result.span() > 0);
        let mut problem = Problem::sized(expression.clone(), [0; 3], has_work.into());
        sizes.all().iter().for_each(|claim| problem.set_extent(claim.axis, claim.size));
        let inputs = uses.iter().enumerate().map(input);
        let mut problem = problem.with_tensors(inputs.chain(tensors).collect())?;

        let stride = |array: &Array, axis: Option<usize>| {
            let is_walked = |&axis: &usize| array.shape()[axis] > 1 && array.span() > 0;
            axis.filter(is_walked).map_or(0, |axis| array.strides()[axis])
        };
        let batch_axis = |(axis, size): (usize, u64)| {
            let own = |array: &Array| (array.batch_shape().len() + axis).checked_sub(batch.len());
            let inputs = uses.iter().map(|it| stride(&it.array, own(&it.array)));
            let strides = inputs.chain(results.iter().map(|it| stride(it, Some(axis)))).collect();
            BatchAxis { size, strides }
        };
        let walked = batch.iter().map(extent).enumerate().filter(|&(_, size)| has_work && size > 1);
        let mut axes = batch::merged(walked.map(batch_axis).collect());
        if axes.len() > 1 {
            axes.retain(|axis| !axis.stack_rows(&mut problem));
        }
        let positions = uses.iter().map(|it| it.position).collect();
        let operands = operands.iter().map(|&(_, array)| array.clone()).collect();
        Ok(Self { problem, positions, operands, results, batch, origins, axes })
    }

    /// One for each of the expression's results.
    pub fn results(&self) -> &[Array] {
        &self.results
    }

    /// Where the sizes of the batch's axes come from, for callers whose sizes are symbols.
    pub fn batch_origins(&self) -> &[Origin] {
        &self.batch
    }

    /// The same for each result's rows and columns. `None` is an axis that the result lacks, or
    /// has only by [`Options::keep_vector_axes`].
    pub fn origins(&self) -> &[[Option<Origin>; 2]] {
        &self.origins
    }

    /// What a GPU is given, once or, if one stride cannot walk the batch, several times.
    pub fn problem(&self) -> Problem {
        self.fewest_launches().problem
    }

    /// Whether a result may share bytes with another array, so that a launch could go wrong.
    /// `addresses` are the operands' and then the results'.
    ///
    /// An only result may be the very array that the expression reads as `[m,n]` and in no other way.
    pub fn may_alias(&self, addresses: &[u64]) -> bool {
        let arrays = || self.operands.iter().chain(&self.results).zip(addresses).enumerate();
        let is_updated = |position: usize| {
            let mut uses = self.problem.expression.operands().iter().zip(&self.positions);
            matches!(&self.results[..], [only] if *only == self.operands[position])
                && uses
                    .all(|(it, &at)| at != position || (it.role == Role::Matrix && !it.transposed))
        };
        arrays().skip(self.operands.len()).any(|(own, (result, &start))| {
            let end = start.saturating_add(result.span());
            arrays().take(own).any(|(position, (array, &other))| {
                start.max(other) < end.min(other.saturating_add(array.span()))
                    && !(start == other && is_updated(position))
            })
        })
    }

    fn fewest_launches(&self) -> Launches {
        let longest = (0..self.axes.len()).max_by_key(|&axis| self.axes[axis].size);
        Launches::new(self.problem.clone(), &self.axes, longest)
    }
}

fn check_span(name: &str, array: &Array) -> Result<(), ProblemError> {
    if array.span() > MAX_TENSOR_BYTES { Err(ProblemError::Span(name.into())) } else { Ok(()) }
}

/// The type of the first operand of a product that is not quantised, or else `Bf16`. Unlike
/// [`Problem::validate`], this names one that cannot meet it.
fn product_type(uses: &[Use<'_>]) -> Result<DataType, CallError> {
    let products = || uses.iter().filter(|it| it.operand.role.is_product_operand());
    let Some(wide) = products().find(|it| !it.is_quantised() && !it.given.element().is_integer())
    else {
        return Ok(DataType::Bf16);
    };
    let needed = wide.given.element();
    let differs = |it: &&Use<'_>| match it.is_quantised() {
        true => needed.bytes() > 2,
        false => it.given.element() != needed && !it.given.element().is_integer(),
    };
    products().find(differs).map_or(Ok(needed), |own| {
        let [name, other] = [own, wide].map(|it| it.operand.name.clone());
        Err(CallError::Mixed { name, found: own.given.element(), other, needed })
    })
}

/// The array that was given for a result, if it can stand for the row-major one.
pub(crate) fn checked_result(
    name: &str,
    dense: Array,
    given: Option<&Array>,
) -> Result<Array, CallError> {
    check_span(name, given.unwrap_or(&dense))?;
    let Some(given) = given else { return Ok(dense) };
    let name = || name.to_owned();
    if given.shape() != dense.shape() {
        let (found, needed) = (given.shape().into(), dense.shape().into());
        Err(CallError::ResultShape { name: name(), found, needed })
    } else if given.element() != dense.element() {
        Err(CallError::ResultType { name: name(), found: given.element(), needed: dense.element() })
    } else if given.overlaps_itself() {
        Err(CallError::Overlap(name()))
    } else {
        Ok(given.clone())
    }
}
