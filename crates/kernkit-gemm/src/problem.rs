//! A GEMM as its user states it.

use core_types::DataType;
use layout::Layout;

use crate::{Axis, Expression, Operand, Output, Role, expression::Product};

/// The largest `m`, `n`, `k` or batch count.
pub const MAX_SIZE: u64 = (1 << 31) - 4096;
/// The most bytes that one tensor may span.
pub const MAX_TENSOR_BYTES: u64 = 1 << 38;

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
    /// How many independent results there are.
    pub batch: u64,
    /// What is computed.
    pub expression: Expression,
    /// One for each of the expression's operands, in the shape of its [`Role`].
    pub inputs: Vec<Tensor>,
    /// The first result. If it is the only one, it may be the memory of an `[m,n]` operand with the
    /// same type and strides.
    pub d: Tensor,
    /// The size of each [`Axis::N`] after the first.
    pub other_n: Vec<u64>,
    /// The size of each [`Axis::K`] after the first.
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
    /// Elements from one matrix of the batch to the next; 0 for one that all share.
    pub batch_stride: u64,
}

/// Why a [`Problem`] makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProblemError {
    /// A size is past [`MAX_SIZE`].
    #[error("the size {0} is past the limit of {MAX_SIZE}")]
    Size(u64),
    /// A tensor is past [`MAX_TENSOR_BYTES`].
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
    #[error("`{name}` cannot be {element}; it may be {}bf16, f16, e4m3, e5m2 or f32", if *wide == DataType::Tf32 { "tf32, " } else { "" })]
    Element {
        /// The tensor.
        name: String,
        /// Its type.
        element: DataType,
        /// `Tf32` for an operand of a product, which may have that type too, and else `F32`.
        wide: DataType,
    },
    /// The products' operands differ in type.
    #[error("the products mix {0} and {1}; only e4m3 on one side may meet e5m2 on the other")]
    Mixed(DataType, DataType),
}

/// Makes a [`Problem`] from layouts and leading dimensions.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProblemBuilder {
    size: [u64; 3],
    element: DataType,
    batch: u64,
    output: Option<DataType>,
    expression: Expression,
    layouts: [Layout; 3],
    leading: [Option<u64>; 3],
    extents: Vec<(Axis, u64)>,
}

impl ProblemBuilder {
    /// A strided batch of packed matrices. Vectors and scalars are shared by all.
    pub fn batch(self, batch: u64) -> Self {
        Self { batch, ..self }
    }

    /// The size of one of the expression's axes. Every other n and k is the first one's.
    ///
    /// ```
    /// use kernkit_gemm::{Axis, DataType, Problem};
    ///
    /// let lora = Problem::builder([64, 4096, 4096], DataType::Bf16).extent(Axis::K(1), 16);
    /// assert_eq!(lora.expression("x@w + t@b".parse()?).build()?.inputs[2].strides, [16, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn extent(mut self, axis: Axis, size: u64) -> Self {
        self.extents.push((axis, size));
        self
    }

    /// The type of the results, of which reductions are `F32`. By default it is the inputs', but `Bf16` for 8 bits and `F32` for `Tf32`.
    pub fn output(self, element: DataType) -> Self {
        Self { output: Some(element), ..self }
    }

    /// What to compute. Operands outside products have the result's type, or `F32` beside 8-bit inputs.
    pub fn expression(self, expression: Expression) -> Self {
        Self { expression, ..self }
    }

    /// Of the left operands, the right operands and the result, whose layout `[m,n]` operands share.
    pub fn layouts(self, layouts: [Layout; 3]) -> Self {
        Self { layouts, ..self }
    }

    /// In the order of [`layouts`](Self::layouts); packed where `None`.
    pub fn leading_dimensions(self, leading: [Option<u64>; 3]) -> Self {
        Self { leading, ..self }
    }

    /// The problem, validated.
    pub fn build(self) -> Result<Problem, ProblemError> {
        let output = result_element(self.element, self.output);
        let epilogue = if self.element.bytes() == 1 { DataType::F32 } else { output };
        let mut problem = Problem::sized(self.expression.clone(), self.size, self.batch);
        self.extents.iter().for_each(|&(axis, size)| problem.set_extent(axis, size));
        let input = |(Operand { name, role, .. }, shape): (&Operand, _)| match role {
            Role::Left | Role::Right => self.matrix(name, *role, shape, self.element),
            Role::Matrix => self.matrix(name, *role, shape, epilogue),
            _ => Ok(Tensor::shared_vector(epilogue)),
        };
        let result = |(Output { name, role, .. }, shape): (&Output, _)| match role {
            Role::Matrix => self.matrix(name, *role, shape, output),
            _ => Ok(Tensor::reduction(shape)),
        };
        let (operands, results) = (self.expression.operands(), self.expression.results());
        let inputs = operands.iter().zip(problem.shapes()).map(input);
        let results = results.iter().zip(problem.shapes().skip(operands.len())).map(result);
        let tensors = inputs.chain(results).collect::<Result<_, _>>()?;
        problem.with_tensors(tensors)
    }

    fn matrix(
        &self,
        name: &str,
        role: Role,
        shape: [u64; 2],
        element: DataType,
    ) -> Result<Tensor, ProblemError> {
        let (slot, part) = match role {
            Role::Left => (0, layout::Operand::A),
            Role::Right => (1, layout::Operand::B),
            _ => (2, layout::Operand::D),
        };
        let along = usize::from(self.layouts[slot].resolve(part) == Layout::Row);
        let (least, given) = (shape[along], self.leading[slot].unwrap_or(shape[along]));
        if given < least {
            return Err(ProblemError::LeadingDimension { name: name.into(), given, least });
        }
        let mut strides = [given; 2];
        strides[along] = 1;
        Ok(Tensor { element, strides, batch_stride: given.saturating_mul(shape[1 - along]) })
    }
}

/// The type that is asked for, or else A's, but `Bf16` for 8 bits. `Tf32` is stored as `F32`.
pub(crate) fn result_element(operands: DataType, asked: Option<DataType>) -> DataType {
    match asked.unwrap_or(if operands.bytes() == 1 { DataType::Bf16 } else { operands }) {
        DataType::Tf32 => DataType::F32,
        element => element,
    }
}

impl Problem {
    /// `a@b` of size `[m, n, k]`, with packed Row, Col and Row layouts.
    pub fn builder(size: [u64; 3], element: DataType) -> ProblemBuilder {
        let (layouts, leading) = ([Layout::Auto; 3], [None; 3]);
        ProblemBuilder {
            size,
            element,
            batch: 1,
            output: None,
            expression: Expression::default(),
            layouts,
            leading,
            extents: Vec::new(),
        }
    }

    /// With every n and every k alike, and no tensors yet.
    pub(crate) fn sized(expression: Expression, size: [u64; 3], batch: u64) -> Self {
        let [n_count, k_count] = expression.axis_counts();
        Self {
            size,
            batch,
            expression,
            inputs: Vec::new(),
            d: Tensor::shared_vector(DataType::F32),
            other_n: vec![size[1]; n_count - 1],
            other_k: vec![size[2]; k_count - 1],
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
            Axis::K(index) => self.other_k.get(index - 1).copied().unwrap_or(0),
        }
    }

    /// Sets that size, and leaves the strides as they are. An axis that the expression lacks
    /// makes the problem invalid.
    pub fn set_extent(&mut self, axis: Axis, size: u64) {
        let (others, index) = match axis {
            Axis::M => return self.size[0] = size,
            Axis::N(0) => return self.size[1] = size,
            Axis::K(0) => return self.size[2] = size,
            Axis::N(index) => (&mut self.other_n, index - 1),
            Axis::K(index) => (&mut self.other_k, index - 1),
        };
        match others.get_mut(index) {
            Some(other) => *other = size,
            None => others.push(size),
        }
    }

    /// Checks the sizes, strides and types.
    pub fn validate(&self) -> Result<(), ProblemError> {
        let mut sizes =
            self.size.iter().chain(&self.other_n).chain(&self.other_k).chain([&self.batch]);
        if let Some(&size) = sizes.find(|&&size| size > MAX_SIZE) {
            return Err(ProblemError::Size(size));
        }
        let (operands, inputs) = (self.expression.operands().len(), self.inputs.len());
        if operands != inputs {
            return Err(ProblemError::Inputs { operands, inputs });
        }
        let [n_count, k_count] = self.expression.axis_counts();
        for (what, expected, given) in [
            ("results", self.expression.results().len(), self.other_results.len() + 1),
            ("different n", n_count, self.other_n.len() + 1),
            ("different k", k_count, self.other_k.len() + 1),
        ] {
            if expected != given {
                return Err(ProblemError::Count { what, expected, given });
            }
        }
        for ((name, role, tensor), span) in self.tensors().zip(self.spans()) {
            use DataType::*;
            let (element, wide) =
                (tensor.element, if role.is_product_operand() { Tf32 } else { F32 });
            if ![Bf16, F16, E4m3, E5m2, F32, wide].contains(&element) {
                return Err(ProblemError::Element { name: name.into(), element, wide });
            }
            if span > MAX_TENSOR_BYTES {
                return Err(ProblemError::Span(name.into()));
            }
        }
        let sides = self.elements();
        for Product { operands: pair, norm } in &self.expression.products {
            if norm.is_some() && self.inputs[pair[0]].element.bytes() == 1 {
                let name = &self.expression.operands()[pair[0]].name;
                return Err(ProblemError::NarrowNorm(name.clone()));
            }
            for (side, element) in pair.map(|at| self.inputs[at].element).into_iter().enumerate() {
                let other = if element.bytes() == 1 && sides[0].bytes() == 1 {
                    sides[side]
                } else {
                    sides[0]
                };
                if element != other {
                    return Err(ProblemError::Mixed(other, element));
                }
            }
        }
        let mut results = self.results().zip(self.shapes().skip(inputs));
        match results.any(|(result, [rows, columns])| result.overlaps([rows, columns, self.batch]))
        {
            true => Err(ProblemError::Overlap),
            false => Ok(()),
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
        let right = |product: &Product| self.shape(product.operands[1]).map(|size| size as f64);
        let each_row: f64 = self.expression.products.iter().map(right).map(|[k, n]| k * n).sum();
        2.0 * each_row * self.size[0] as f64 * self.batch as f64
    }

    pub(crate) fn size_and_batch(&self) -> [u64; 4] {
        let [m, n, k] = self.size;
        [m, n, k, self.batch]
    }

    /// The types of the products' left and right operands.
    pub(crate) fn elements(&self) -> [DataType; 2] {
        self.expression.products[0].operands.map(|at| self.inputs[at].element)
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

    /// The rows and columns of one of the [`tensors`](Self::tensors).
    pub(crate) fn shape(&self, position: usize) -> [u64; 2] {
        self.expression.axes()[position].map(|axis| axis.map_or(1, |axis| self.extent(axis)))
    }

    /// Those of each.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = [u64; 2]> {
        (0..self.expression.axes().len()).map(|position| self.shape(position))
    }

    /// The bytes of each. They saturate, so that an overflow is past the limit.
    pub(crate) fn spans(&self) -> impl Iterator<Item = u64> {
        let reach = |sum: u64, (size, stride): (u64, u64)| {
            Some(sum.saturating_add(size.checked_sub(1)?.saturating_mul(stride)))
        };
        self.tensors().zip(self.shapes()).map(move |((_, _, tensor), [rows, columns])| {
            let mut axes = [rows, columns, self.batch].into_iter().zip(tensor.all_strides());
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
