//! What makes a problem valid.

use core_types::DataType::{self, Bf16, F16, F32, I8, I32, Tf32};

use super::{MAX_INT8_K, MAX_SIZE, MAX_TENSOR_BYTES, Problem, ProblemError};
use crate::{
    Axis, Code, Format, Role,
    command::GROUPS,
    expression::{Node, Product, Unit},
};

impl Problem {
    /// Checks the sizes, strides and types.
    pub fn validate(&self) -> Result<(), ProblemError> {
        self.check_counts_and_sizes()?;
        for (position, ((name, role, tensor), span)) in self.tensors().zip(self.spans()).enumerate()
        {
            self.check_element(position, name, role, tensor.element)?;
            self.check_units(position, name)?;
            if span > MAX_TENSOR_BYTES {
                return Err(ProblemError::Span(name.into()));
            }
        }
        self.expression.products.iter().try_for_each(|product| self.check_product(product))?;
        let mut results = self.results().zip(self.shapes().skip(self.inputs.len()));
        match results.any(|(result, [rows, columns])| result.overlaps([rows, columns, self.batch]))
        {
            true => Err(ProblemError::Overlap),
            false => Ok(()),
        }
    }

    fn check_counts_and_sizes(&self) -> Result<(), ProblemError> {
        let mut sizes =
            self.size.iter().chain(&self.other_n).chain(&self.other_k).chain([&self.batch]);
        if let Some(&size) = sizes.find(|&&size| size > MAX_SIZE) {
            return Err(ProblemError::Size(size));
        }
        let (operands, inputs) = (self.expression.operands().len(), self.inputs.len());
        if operands != inputs {
            return Err(ProblemError::Inputs { operands, inputs });
        }
        let ([n_count, k_count], further) =
            (self.expression.axis_counts(), self.expression.further_axes().len());
        let ks = if further == 0 { "different k" } else { "different k and further axes" };
        for (what, expected, given) in [
            ("results", self.expression.results().len(), self.other_results.len() + 1),
            ("different n", n_count, self.other_n.len() + 1),
            (ks, k_count + further, self.other_k.len() + 1),
        ] {
            if expected != given {
                return Err(ProblemError::Count { what, expected, given });
            }
        }
        match self.expression.ends {
            Some(_) if self.batch > 1 || self.extent(Axis::Experts) == 0 => {
                Err(ProblemError::Grouped)
            }
            _ => Ok(()),
        }
    }

    fn check_element(
        &self,
        position: usize,
        name: &str,
        role: Role,
        element: DataType,
    ) -> Result<(), ProblemError> {
        let (form, allowed) = match self.expression.form_of(position).map(|it| it.1.definition()) {
            Some(form) if role == Role::Scales => (form.name, form.scales),
            Some(form) if role.is_product_operand() => (form.name, form.codes),
            Some(form) => (form.name, &[I32][..]),
            None if role == Role::Ends => ("grouped", &[I32][..]),
            None if element == I32 && position >= self.inputs.len() => {
                let result = &self.expression.results()[position - self.inputs.len()];
                let is_sum = matches!(result.formula.nodes(), &[Node::Product(at)]
                    if result.reduction.is_none() && self.is_exact(&self.expression.products[at]));
                return is_sum
                    .then_some(())
                    .ok_or_else(|| ProblemError::IntegerResult(name.into()));
            }
            None => {
                let [wide, narrow] = if role.is_product_operand() { [Tf32, I8] } else { [F32; 2] };
                let is_allowed =
                    element.is_float8() || [Bf16, F16, F32, wide, narrow].contains(&element);
                let refusal = || ProblemError::Element { name: name.into(), element, wide };
                return is_allowed.then_some(()).ok_or_else(refusal);
            }
        };
        let refusal = || ProblemError::FormElement { name: name.into(), element, form, allowed };
        allowed.contains(&element).then_some(()).ok_or_else(refusal)
    }

    fn check_units(&self, position: usize, name: &str) -> Result<(), ProblemError> {
        let Some((_, form)) = self.expression.form_of(position) else { return Ok(()) };
        let axes = self.expression.axes()[position].into_iter();
        for (axis, unit) in axes.zip(self.expression.units[position]) {
            let Some(axis) = axis else { continue };
            let size = self.extent(axis);
            let (axis, rule) = match (axis, unit) {
                (_, Unit::Fixed(unit)) if !size.is_multiple_of(unit) => {
                    return Err(ProblemError::Packing { name: name.into(), axis, size, unit });
                }
                (Axis::Groups(_), _)
                    if form.format.is_prepacked() && size < self.k_of(form.codes) =>
                {
                    return Err(ProblemError::Rows {
                        name: name.into(),
                        rows: size,
                        k: self.k_of(form.codes),
                    });
                }
                (Axis::Groups(_), _) if size == 0 && !self.extents(form.codes).contains(&0) => {
                    (axis, "at least 1")
                }
                (_, Unit::Block(side)) if !form.format.takes_block(self.extent(side), size) => {
                    match form.format {
                        Format::Scaled => (side, "a power of two, or the whole axis"),
                        Format::Prepacked(_) => (side, "32, 64 or 128, and for mxfp4 128"),
                        _ => (side, "a power of two, a multiple of 32, or the whole axis"),
                    }
                }
                _ => continue,
            };
            let (name, size) = (name.into(), self.extent(axis));
            return Err(ProblemError::Block { name, axis, size, rule });
        }
        Ok(())
    }

    fn check_product(&self, product: &Product) -> Result<(), ProblemError> {
        let ([left, _], wide) = (product.operands, self.element());
        if product.norm.is_some() && self.is_quantised(left) {
            return Err(ProblemError::NarrowNorm(self.expression.operands()[left].name.clone()));
        }
        for at in product.operands {
            let element = self.inputs[at].element;
            let is_mixed =
                if self.is_quantised(at) { [F32, Tf32].contains(&wide) } else { element != wide };
            if is_mixed {
                return Err(ProblemError::Mixed(wide, element));
            }
        }
        match self.extents(left)[1] {
            k if k > MAX_INT8_K && self.is_exact(product) => Err(ProblemError::Overflow(k)),
            _ => Ok(()),
        }
    }
}

impl Format {
    /// Whether its blocks may have this side along an axis of this size.
    pub(crate) fn takes_block(self, side: u64, size: u64) -> bool {
        if let Self::Prepacked(code) = self {
            return GROUPS[..if code == Code::Mxfp4 { 1 } else { GROUPS.len() }].contains(&side);
        }
        let is_group = self != Self::Scaled && side.is_multiple_of(32);
        side > 0 && (side.is_power_of_two() || side >= size || is_group)
    }
}
