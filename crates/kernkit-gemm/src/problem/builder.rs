//! Problems from layouts and leading dimensions.

use core_types::DataType;
use layout::Layout;

use super::{Problem, ProblemError, Tensor, result_element};
use crate::{Axis, Expression, Format, Operand, Output, Role, expression::Form};

/// The side of DeepSeek's blocks, and the usual group of 4-bit checkpoints.
const USUAL_BLOCK: u64 = 128;

/// Makes a [`Problem`] from layouts and leading dimensions.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProblemBuilder {
    size: [u64; 3],
    element: DataType,
    batch: u64,
    output: Option<DataType>,
    weights: Option<DataType>,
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

    /// The size of one of the expression's axes. Every other n and k is the first one's. Blocks
    /// are 1 x 128 on the left and 128 x 128 on the right, groups have 128 rows, and there is one expert.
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

    /// The type of the right operands, if it is not that of the left ones. The codes of `scaled` are
    /// `E4m3` unless their side's type has 8 bits, and those of other forms have one type.
    pub fn weights(self, element: DataType) -> Self {
        Self { weights: Some(element), ..self }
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
        // The count of groups follows from k, and any that was given stays.
        problem.set_blocks(|_, _| None);
        self.extents.iter().for_each(|&(axis, size)| problem.set_extent(axis, size));
        let input = |(at, Operand { name, role, .. }): (usize, &Operand)| {
            if let Some(tensor) = problem.checkpoint_tensor(at, self.element) {
                return Ok(tensor);
            }
            let factor = |element| self.expression.format(at).code_element(element);
            let element = match role {
                Role::Left => factor(self.element),
                Role::Right => factor(self.weights.unwrap_or(self.element)),
                Role::Matrix => epilogue,
                _ => return Ok(Tensor::shared_vector(epilogue)),
            };
            self.matrix(name, *role, problem.shape(at), element)
        };
        let result = |(Output { name, role, .. }, shape): (&Output, _)| match role {
            Role::Matrix => self.matrix(name, *role, shape, output),
            _ => Ok(Tensor::reduction(shape)),
        };
        let (operands, results) = (self.expression.operands(), self.expression.results());
        let inputs = operands.iter().enumerate().map(input);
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

impl Problem {
    /// `a@b` of size `[m, n, k]`, with packed Row, Col and Row layouts.
    pub fn builder(size: [u64; 3], element: DataType) -> ProblemBuilder {
        let (layouts, leading) = ([Layout::Auto; 3], [None; 3]);
        ProblemBuilder {
            size,
            element,
            batch: 1,
            output: None,
            weights: None,
            expression: Expression::default(),
            layouts,
            leading,
            extents: Vec::new(),
        }
    }

    /// Gives each form its blocks. `given` may say, by a format and a side, how many rows of a left side
    /// or columns of a right one they have, and how many elements along k.
    pub(crate) fn set_blocks(&mut self, given: impl Fn(Format, usize) -> Option<[u64; 2]>) {
        for (number, form) in self.expression.forms.clone().into_iter().enumerate() {
            let side = usize::from(self.expression.operands()[form.codes].role == Role::Right);
            let [outer, along_k] =
                given(form.format, side).unwrap_or([[1, USUAL_BLOCK][side], USUAL_BLOCK]);
            let sides = match form.format {
                Format::Scaled => form.turned([[outer, along_k], [along_k, outer]][side]),
                _ => [along_k, 1],
            };
            let groups = match form.format {
                Format::Prepacked(_) => self.k_of(form.codes),
                _ => form.turned(self.extents(form.codes))[0].div_ceil(sides[0].max(1)),
            };
            let sizes = [
                (Axis::BlockRows(number), sides[0]),
                (Axis::BlockColumns(number), sides[1]),
                (Axis::Groups(number), groups),
            ];
            for (axis, size) in sizes {
                if self.expression.further_axes().contains(&axis) {
                    self.set_extent(axis, size);
                }
            }
        }
    }

    /// One of a form's tensors, or the ends of `grouped`, row-major as a checkpoint stores it. `None`
    /// for others, and for the codes of `scaled`, which lie as plain operands do.
    pub(crate) fn checkpoint_tensor(&self, position: usize, wide: DataType) -> Option<Tensor> {
        let Operand { role, transposed, .. } = self.expression.operands()[position];
        let form = self.expression.form_of(position).map(|(_, form)| form);
        let element = match (role, form.map(Form::definition)) {
            (Role::Zeros | Role::Header | Role::GroupIndex | Role::Ends, _) => DataType::I32,
            (Role::Scales, Some(it))
                if it.format != Format::Scaled && it.scales.contains(&wide) =>
            {
                wide
            }
            (Role::Scales, Some(it)) => it.scales[0],
            (_, Some(it)) if it.format != Format::Scaled => it.codes[0],
            _ => return None,
        };
        let [rows, columns] = self.shape(position);
        let strides = if transposed { [1, rows] } else { [columns, 1] };
        Some(Tensor { element, strides, batch_stride: rows.saturating_mul(columns) })
    }
}

impl Format {
    /// The type of a plain or `scaled` operand on a side that has this one.
    pub(crate) fn code_element(self, side: DataType) -> DataType {
        if self == Self::Scaled && side.bytes() > 1 { DataType::E4m3 } else { side }
    }
}
