//! Each use of an array in an expression, as a batch of matrices.

use std::borrow::Cow;

use super::{Array, CallError, Prepack, check_span};
use crate::{
    Axis, Expression, Format, Operand, Role,
    expression::{MX_BLOCK, Unit},
};

/// The last axis of an `mxfp4`'s blocks.
pub(super) const MX_BLOCK_BYTES: u64 = MX_BLOCK / 2;

/// One use of an array in the expression.
#[derive(Clone)]
pub(super) struct Use<'c> {
    pub(super) operand: &'c Operand,
    pub(super) format: Format,
    /// The role of the codes, if it is part of a form, and else its own.
    pub(super) side: Role,
    pub(super) axes: [Option<Axis>; 2],
    pub(super) units: [Unit; 2],
    /// The array's position among those that were given.
    pub(super) position: usize,
    pub(super) given: &'c Array,
    /// That array with at most two axes after its batch.
    pub(super) array: Cow<'c, Array>,
}

pub(super) fn uses<'c>(
    expression: &'c Expression,
    operands: &[(&str, &'c Array)],
) -> Result<Vec<Use<'c>>, CallError> {
    let mut uses = Vec::with_capacity(expression.operands().len());
    for (at, (operand, &axes)) in expression.operands().iter().zip(expression.axes()).enumerate() {
        let position = operands.iter().position(|(name, _)| *name == operand.name);
        let position = position.ok_or_else(|| CallError::Missing(operand.name.clone()))?;
        let (given, form) = (operands[position].1, expression.form_of(at).map(|(_, form)| form));
        let mut it = Use {
            operand,
            format: expression.format(at),
            side: form.map_or(operand.role, |form| expression.operands()[form.codes].role),
            axes,
            units: expression.units[at],
            position,
            given,
            array: Cow::Borrowed(given),
        };
        let has_rows_of_experts = expression.ends.is_some()
            && operand.role == Role::PerColumn
            && matches!(given.shape(), [(2..), (2..)]);
        if it.is_mx_blocks() {
            it.drop_block_axis()?;
        } else if operand.role == Role::Header {
            it.drop_header_axes()?;
        } else if has_rows_of_experts || matches!(operand.role, Role::GroupIndex | Role::Ends) {
            let mut axes: Vec<_> = given.axes().collect();
            axes.insert(axes.len().saturating_sub(1), (1, 0));
            it.array = Cow::Owned(Array::strided(given.element(), axes));
        }
        uses.push(it);
    }
    for (position, (name, array)) in operands.iter().enumerate() {
        if uses.iter().all(|it| it.position != position) {
            return Err(CallError::Unused((*name).into()));
        }
        check_span(name, array)?;
    }
    Ok(uses)
}

impl Use<'_> {
    pub(super) fn is_mx_blocks(&self) -> bool {
        self.format == Format::Mxfp4 && self.operand.role.is_product_operand()
    }

    /// Whether it is a form's codes, or has 8 bits.
    pub(super) fn is_quantised(&self) -> bool {
        self.format != Format::Plain || self.given.element().bytes() == 1
    }

    /// Leaves an element for each block, whose stride is that of the bytes.
    fn drop_block_axis(&mut self) -> Result<(), CallError> {
        let mut axes: Vec<_> = self.given.axes().collect();
        let refusal = |needed| CallError::Layout {
            name: self.operand.name.clone(),
            found: self.given.shape().into(),
            needed,
        };
        let (Some((MX_BLOCK_BYTES, step)), [.., _, (blocks, stride)]) = (axes.pop(), &mut axes[..])
        else {
            return Err(refusal("the shape [n, k/32, 16]"));
        };
        if *blocks > 1 && Some(*stride) != step.checked_mul(MX_BLOCK_BYTES) && self.given.span() > 0
        {
            return Err(refusal("each row's blocks to follow each other without gaps"));
        }
        *stride = step;
        self.array = Cow::Owned(Array::strided(self.given.element(), axes));
        self.units =
            self.units.map(|it| if it == Unit::Fixed(1) { it } else { Unit::Fixed(MX_BLOCK) });
        Ok(())
    }

    /// Checks the version and the code, and leaves k x 0.
    fn drop_header_axes(&mut self) -> Result<(), CallError> {
        let (name, shape) = (self.operand.name.clone(), self.given.shape());
        let (&[ref batch @ .., version, code, k, 0], false) = (shape, self.operand.transposed)
        else {
            let needed = "that of a prepacked weight's header, [version, code, k, 0]";
            return Err(CallError::Layout { name, found: shape.into(), needed });
        };
        if version != Prepack::VERSION {
            return Err(CallError::Version { name, found: version });
        }
        let format = Format::of_code_number(code);
        if format != Some(self.format) {
            let found = format.map_or("an unknown form", Format::name);
            return Err(CallError::Header { name, found, needed: self.format.name() });
        }
        let kept = batch.iter().copied().chain([k, 0]);
        self.array = Cow::Owned(Array::dense(self.given.element(), kept));
        Ok(())
    }

    pub(super) fn is_matrix(&self) -> bool {
        self.axes.iter().all(Option::is_some)
    }

    /// The array's axes that are the rows and the columns. A vector is a row left of `@` and a
    /// column right of it, and one that is broadcast may lie either way.
    pub(super) fn array_axes(&self) -> [Option<usize>; 2] {
        let (shape, rank) = (self.array.shape(), self.array.shape().len());
        let stored @ [before, last] = [rank.checked_sub(2), rank.checked_sub(1)];
        let along = if last.is_some_and(|last| shape[last] != 1) { stored } else { [last, before] };
        match self.axes {
            [Some(_), None] if rank > 1 => [along[1], along[0]],
            [None, Some(_)] if rank > 1 => along,
            [Some(_), None] => [last, None],
            _ if rank == 1 && self.side == Role::Right => [last, None],
            _ if rank > 1 && self.operand.transposed => [last, before],
            _ => stored,
        }
    }

    pub(super) fn shape(&self) -> [u64; 2] {
        self.array_axes().map(|axis| axis.map_or(1, |axis| self.array.shape()[axis]))
    }

    pub(super) fn strides(&self) -> [u64; 2] {
        self.array_axes().map(|axis| axis.map_or(1, |axis| self.array.strides()[axis]))
    }
}
