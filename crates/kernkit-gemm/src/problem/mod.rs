//! A GEMM as its user states it.

mod builder;
mod error;
mod validate;

use core_types::DataType;

pub(crate) use self::error::MIXING;
pub use self::{builder::ProblemBuilder, error::ProblemError};
use crate::{
    Axis, Expression, Format, Role,
    expression::{Product, Unit},
};

/// The largest `m`, `n`, `k` or batch count.
pub const MAX_SIZE: u64 = (1 << 31) - 4096;
/// The most bytes that one tensor may span.
pub const MAX_TENSOR_BYTES: u64 = 1 << 38;
/// The largest `k` of a plain `I8` times a plain `I8`. One more term of -128 times -128 would
/// overflow their `i32` sum.
pub const MAX_INT8_K: u64 = (1 << 17) - 1;

/// `d = expression(inputs)`, `batch` times. `d` is m x n, and each product sums over k.
///
/// ```
/// use kernkit_gemm::{DataType, Layout, Problem};
///
/// let problem = Problem::builder([512, 4096, 1024], DataType::Bf16)
///     .expression("gelu(a@b + bias[n])".parse()?)
///     .layouts([Layout::Row, Layout::Row, Layout::Auto])
///     .build()?;
/// assert_eq!(problem.inputs[1].strides, [4096, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// `[m, n, k]` of the first product. Any of them may be 0.
    pub size: [u64; 3],
    /// How many independent results there are. With `grouped`, at most 1.
    pub batch: u64,
    /// What is computed.
    pub expression: Expression,
    /// One for each of the expression's operands, in its [`shape`](Self::shape).
    pub inputs: Vec<Tensor>,
    /// The first result. If it is the only one, it may be the memory of an `[m,n]` operand with the
    /// same type and strides.
    pub d: Tensor,
    /// The size of each [`Axis::N`] after the first.
    pub other_n: Vec<u64>,
    /// The size of each [`Axis::K`] after the first, and then of the expression's
    /// [further axes](Expression::further_axes).
    pub other_k: Vec<u64>,
    /// The results after the first, each in the shape of its [`Role`].
    pub other_results: Vec<Tensor>,
}

/// How a matrix, or a batch of them, lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    /// The type of its elements.
    pub element: DataType,
    /// Elements from one row to the next, and from one column to the next.
    pub strides: [u64; 2],
    /// Elements from one matrix of the batch to the next; 0 for one that all share. With `grouped`,
    /// from one expert's matrix to the next, in an input that has no m.
    pub batch_stride: u64,
}

/// The type that is asked for, or else the products', but `Bf16` for 8 bits and for codes. `Tf32` is stored as `F32`.
pub(crate) fn result_element(operands: DataType, asked: Option<DataType>) -> DataType {
    let is_quantised = operands.bytes() == 1 || operands.is_integer();
    match asked.unwrap_or(if is_quantised { DataType::Bf16 } else { operands }) {
        DataType::Tf32 => DataType::F32,
        element => element,
    }
}

impl Problem {
    /// With every n and every k alike, further sizes of 1, and no tensors yet.
    pub(crate) fn sized(expression: Expression, size: [u64; 3], batch: u64) -> Self {
        let [n_count, k_count] = expression.axis_counts();
        let mut other_k = vec![size[2]; k_count - 1];
        other_k.extend(expression.further_axes().iter().map(|_| 1));
        Self {
            size,
            batch,
            expression,
            inputs: Vec::new(),
            d: Tensor::shared_vector(DataType::F32),
            other_n: vec![size[1]; n_count - 1],
            other_k,
            other_results: Vec::new(),
        }
    }

    /// Validated, with one tensor for each operand and then for each result.
    pub(crate) fn with_tensors(mut self, tensors: Vec<Tensor>) -> Result<Self, ProblemError> {
        let mut tensors = tensors.into_iter();
        self.inputs = tensors.by_ref().take(self.expression.operands().len()).collect();
        self.d = tensors.next().unwrap_or(self.d);
        self.other_results = tensors.collect();
        self.validate().map(|()| self)
    }

    /// The size of one of its expression's axes, and 0 for one that it lacks.
    pub fn extent(&self, axis: Axis) -> u64 {
        match axis {
            Axis::M => self.size[0],
            Axis::N(0) => self.size[1],
            Axis::K(0) => self.size[2],
            Axis::N(index) => self.other_n.get(index - 1).copied().unwrap_or(0),
            _ => self.other_k.get(self.position_in_other_k(axis)).copied().unwrap_or(0),
        }
    }

    /// Sets that size, and leaves the strides as they are. An axis that the expression lacks
    /// makes the problem invalid.
    pub fn set_extent(&mut self, axis: Axis, size: u64) {
        let position = self.position_in_other_k(axis);
        let (others, index) = match axis {
            Axis::M => return self.size[0] = size,
            Axis::N(0) => return self.size[1] = size,
            Axis::K(0) => return self.size[2] = size,
            Axis::N(index) => (&mut self.other_n, index - 1),
            _ => (&mut self.other_k, position),
        };
        match others.get_mut(index) {
            Some(other) => *other = size,
            None => others.push(size),
        }
    }

    /// Past the end for an axis that is not there.
    fn position_in_other_k(&self, axis: Axis) -> usize {
        let further = self.expression.further_axes();
        let first = self.other_k.len().saturating_sub(further.len());
        match axis {
            Axis::K(index) if (1..=first).contains(&index) => index - 1,
            _ => further.iter().position(|&it| it == axis).map_or(usize::MAX, |at| first + at),
        }
    }

    /// The rows and columns of an input, or after those of a result, in elements of its tensor. They
    /// are those after any `.T`, and an `mxfp4`'s blocks have their last two axes as one.
    ///
    /// ```
    /// use kernkit_gemm::{DataType, Problem};
    ///
    /// let linear = Problem::builder([1, 64, 256], DataType::F16).expression("x @ gptq(q, z, s)".parse()?);
    /// let linear = linear.build()?;
    /// assert_eq!([1, 2, 3].map(|at| linear.shape(at)), [[32, 64], [2, 8], [2, 64]]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn shape(&self, position: usize) -> [u64; 2] {
        let Some(units) = self.expression.units.get(position) else { return [0; 2] };
        let extents = self.extents(position);
        [0, 1].map(|axis| units[axis].count(extents[axis], self.unit(units[axis])))
    }

    /// The sizes of the axes that one of the [`tensors`](Self::tensors) runs along.
    pub(crate) fn extents(&self, position: usize) -> [u64; 2] {
        self.expression.axes()[position].map(|axis| axis.map_or(1, |axis| self.extent(axis)))
    }

    pub(crate) fn unit(&self, unit: Unit) -> u64 {
        match unit {
            Unit::Fixed(size) | Unit::Padded { values: size, .. } => size,
            Unit::Block(axis) => self.extent(axis),
        }
    }

    /// The k of the products that have this operand.
    pub(crate) fn k_of(&self, position: usize) -> u64 {
        let product = self.expression.products.iter().find(|it| it.operands.contains(&position));
        product.map_or(0, |it| self.extents(it.operands[0])[1])
    }

    /// How many matrices one of the tensors has, unless its batch stride is 0.
    pub(crate) fn matrices(&self, position: usize) -> u64 {
        match self.expression.is_for_each_expert(position) {
            true => self.batch.min(1) * self.extent(Axis::Experts),
            false => self.batch,
        }
    }

    /// The bytes from each input's first element to the end of its last.
    pub fn input_bytes(&self) -> impl Iterator<Item = u64> {
        self.spans().take(self.inputs.len())
    }

    /// The bytes from each result's first element to the end of its last.
    pub fn result_bytes(&self) -> impl Iterator<Item = u64> {
        self.spans().skip(self.inputs.len())
    }

    /// The first of [`result_bytes`](Self::result_bytes).
    pub fn output_bytes(&self) -> u64 {
        self.result_bytes().next().unwrap_or(0)
    }

    /// The bytes that the inputs and the results span together.
    pub fn bytes(&self) -> u64 {
        self.spans().fold(0, u64::saturating_add)
    }

    /// Twice the multiply-adds of its products.
    pub fn flops(&self) -> f64 {
        let right = |product: &Product| self.extents(product.operands[1]).map(|size| size as f64);
        let each_row: f64 = self.expression.products.iter().map(right).map(|[k, n]| k * n).sum();
        2.0 * each_row * self.size[0] as f64 * self.batch as f64
    }

    pub(crate) fn size_and_batch(&self) -> [u64; 4] {
        let [m, n, k] = self.size;
        [m, n, k, self.batch]
    }

    /// The type of the products' operands that are not quantised, or else of the first one's codes.
    pub(crate) fn element(&self) -> DataType {
        let operands = || self.expression.products.iter().flat_map(|it| it.operands);
        let first = self.expression.products[0].operands[0];
        self.inputs[operands().find(|&at| !self.is_quantised(at)).unwrap_or(first)].element
    }

    /// Whether an operand of a product is a form's codes, or has 8 bits.
    pub(crate) fn is_quantised(&self, position: usize) -> bool {
        self.expression.format(position) != Format::Plain
            || self.inputs[position].element.bytes() == 1
    }

    /// Whether a product is of two plain `I8` operands, and so exact.
    pub(crate) fn is_exact(&self, product: &Product) -> bool {
        product.operands.into_iter().all(|at| {
            self.inputs[at].element == DataType::I8 && self.expression.format(at) == Format::Plain
        })
    }

    pub(crate) fn results(&self) -> impl Iterator<Item = &Tensor> {
        [&self.d].into_iter().chain(&self.other_results)
    }

    /// The inputs, then the results.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&str, Role, &Tensor)> {
        let inputs = self.expression.operands().iter().zip(&self.inputs);
        let results = self.expression.results().iter().zip(self.results());
        let inputs = inputs.map(|(it, tensor)| (it.name.as_str(), it.role, tensor));
        inputs.chain(results.map(|(it, tensor)| (it.name.as_str(), it.role, tensor)))
    }

    /// The [`shape`](Self::shape) of each.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = [u64; 2]> {
        (0..self.expression.axes().len()).map(|position| self.shape(position))
    }

    /// The bytes of each. They saturate, so that an overflow is past the limit.
    pub(crate) fn spans(&self) -> impl Iterator<Item = u64> {
        let reach = |sum: u64, (size, stride): (u64, u64)| {
            Some(sum.saturating_add(size.checked_sub(1)?.saturating_mul(stride)))
        };
        self.tensors().enumerate().map(move |(at, (_, _, tensor))| {
            let [rows, columns] = self.shape(at);
            let mut axes = [rows, columns, self.matrices(at)].into_iter().zip(tensor.all_strides());
            axes.try_fold(1, reach).unwrap_or(0).saturating_mul(tensor.element.bytes().into())
        })
    }
}

impl Tensor {
    /// A packed vector or a scalar that serves the whole batch.
    pub(crate) fn shared_vector(element: DataType) -> Self {
        Self { element, strides: [1, 1], batch_stride: 0 }
    }

    /// A packed result of a reduction.
    pub(crate) fn reduction([rows, columns]: [u64; 2]) -> Self {
        Self { element: DataType::F32, strides: [1, 1], batch_stride: rows.saturating_mul(columns) }
    }

    /// Of rows, columns and the batch.
    pub(crate) fn all_strides(&self) -> [u64; 3] {
        [self.strides[0], self.strides[1], self.batch_stride]
    }

    /// The byte offset of `[row, column, batch]`.
    pub(crate) fn offset(&self, at: [u64; 3]) -> usize {
        let elements: u64 =
            at.into_iter().zip(self.all_strides()).map(|(index, stride)| index * stride).sum();
        (elements * u64::from(self.element.bytes())) as usize
    }

    /// Whether some axis steps within the reach of the shorter ones.
    fn overlaps(&self, sizes: [u64; 3]) -> bool {
        let mut axes: Vec<_> =
            self.all_strides().into_iter().zip(sizes).filter(|&(_, size)| size > 1).collect();
        axes.sort_unstable();
        let nest = |reach, (stride, size): (u64, u64)| {
            (stride >= reach).then(|| reach + stride * (size - 1))
        };
        !sizes.contains(&0) && axes.into_iter().try_fold(1, nest).is_none()
    }
}
