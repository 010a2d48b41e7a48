//! The sizes that the operands give to the axes.

use std::cmp::Reverse;

use super::{CallError, Origin, Prepack, Use, blocks, uses::MX_BLOCK_BYTES};
use crate::{Axis, Format, Role, expression::Unit};

/// What an operand says of the size of an axis.
#[derive(Clone, Copy)]
pub(super) struct Claim<'c> {
    pub(super) axis: Axis,
    pub(super) size: u64,
    name: &'c str,
    /// A prepacked weight's other arrays follow from its header, so no vote can overrule that.
    is_of_header: bool,
    /// `None` for the axis that a vector lacks.
    pub(super) origin: Option<Origin>,
}

pub(super) struct Sizes<'c>(Vec<Claim<'c>>);

impl<'c> Sizes<'c> {
    /// The sizes that most operands have, so that the odd one out is blamed.
    pub(super) fn agreed(uses: &[Use<'c>]) -> Result<Self, CallError> {
        let of_products =
            |wanted| uses.iter().filter(move |it| it.operand.role.is_product_operand() == wanted);
        let claims: Vec<_> =
            of_products(true).chain(of_products(false)).flat_map(Use::claims).collect();
        let fills_elements = |claim: &&Claim<'_>| {
            let mut rivals = claims.iter().filter(|it| it.axis == claim.axis);
            rivals.all(|it| claim.size.is_multiple_of(it.origin.map_or(1, |it| it.factor)))
        };
        let mut winners = Vec::<Claim<'_>>::new();
        for &Claim { axis, .. } in &claims {
            if winners.iter().all(|winner| winner.axis != axis) {
                let rivals = || claims.iter().filter(|claim| claim.axis == axis);
                let votes = |size| rivals().filter(|claim| claim.size == size).count();
                winners.extend(rivals().min_by_key(|it| {
                    (
                        !it.is_of_header,
                        !fills_elements(it),
                        Reverse(votes(it.size)),
                        it.origin.is_none(),
                    )
                }));
            }
        }
        let mut sizes = Self(winners);
        uses.iter()
            .filter(|it| it.operand.role == Role::Scales)
            .try_for_each(|it| sizes.add_blocks(it))?;
        uses.iter().try_for_each(|it| it.check(&sizes)).map(|()| sizes)
    }

    /// The sides of the blocks that some scales have.
    fn add_blocks(&mut self, scales: &Use<'c>) -> Result<(), CallError> {
        let (sizes, mut needed, mut sides) = (self.of(scales.axes), scales.shape(), [1; 2]);
        for (at, unit) in scales.units.into_iter().enumerate() {
            let Unit::Block(axis) = unit else { continue };
            match blocks::side(scales.format, sizes[at], needed[at]) {
                Ok(side) => sides[at] = side,
                Err(count) => needed[at] = count,
            }
            self.0.push(Claim {
                axis,
                size: sides[at],
                name: &scales.operand.name,
                is_of_header: false,
                origin: None,
            });
        }
        blocks::check_unambiguous(scales, sizes, sides)?;
        if needed == scales.shape() {
            return Ok(());
        }
        let hint = ", or the count of blocks of another power of two";
        Err(scales.misfit(needed, self, hint))
    }

    fn of(&self, axes: [Option<Axis>; 2]) -> [u64; 2] {
        axes.map(|axis| self.claim(axis).map_or(1, |claim| claim.size))
    }

    /// The rows and columns that one element of an array stands for.
    pub(super) fn units(&self, of: &Use<'_>) -> [u64; 2] {
        of.units.map(|unit| match unit {
            Unit::Fixed(size) | Unit::Padded { values: size, .. } => size,
            Unit::Block(axis) => self.claim(Some(axis)).map_or(1, |claim| claim.size),
        })
    }

    pub(super) fn all(&self) -> &[Claim<'c>] {
        &self.0
    }

    pub(super) fn claim(&self, axis: Option<Axis>) -> Option<&Claim<'c>> {
        self.0.iter().find(|claim| Some(claim.axis) == axis)
    }
}

impl<'c> Use<'c> {
    pub(super) fn claims(&self) -> impl Iterator<Item = Claim<'c>> + use<'c> {
        let (name, operand) = (self.operand.name.as_str(), self.position);
        let is_of_header = self.operand.role == Role::Header;
        let last = self.given.shape().len().saturating_sub(1);
        let parts = self.axes.into_iter().zip(self.units).zip(self.shape()).zip(self.array_axes());
        parts.filter_map(move |(((axis, unit), size), own)| {
            let Unit::Fixed(factor) = unit else { return None };
            let origin = own.map(|axis| Origin { operand, axis: axis.min(last), factor });
            Some(Claim {
                axis: axis?,
                size: size.saturating_mul(factor),
                name,
                is_of_header,
                origin,
            })
        })
    }

    fn check(&self, sizes: &Sizes<'_>) -> Result<(), CallError> {
        let (extents, units, found) = (sizes.of(self.axes), sizes.units(self), self.shape());
        let needed @ [rows, _] = [0, 1].map(|axis| match self.units[axis] {
            // One scale for all of an axis also serves an empty one.
            Unit::Block(_) if extents[axis] == 0 => found[axis].min(1),
            unit => unit.count(extents[axis], units[axis]),
        });
        if found == needed {
            return Ok(());
        }
        let hint = match self.operand.role {
            Role::Scalar => "; write `[m]`, `[n]` or `[m,n]` after its name",
            _ if self.is_matrix() && found[1] == rows && found[0] != rows => match self.format {
                Format::Plain => "; `.T` after its name transposes it",
                _ => "; `.T` after a form transposes it",
            },
            _ => "",
        };
        Err(self.misfit(needed, sizes, hint))
    }

    /// The shape that it would be given with, if it had these rows and columns and no batch.
    pub(super) fn stored_shape(&self, [rows, columns]: [u64; 2]) -> Vec<u64> {
        if let (Role::Header, Format::Prepacked(code)) = (self.operand.role, self.format) {
            return Prepack::header_shape(code, rows).into();
        }
        let shape = match (self.is_matrix(), self.operand.transposed) {
            (false, _) => vec![rows * columns],
            (true, true) => vec![columns, rows],
            (true, false) => vec![rows, columns],
        };
        shape.into_iter().chain(self.is_mx_blocks().then_some(MX_BLOCK_BYTES)).collect()
    }

    fn misfit(&self, needed: [u64; 2], sizes: &Sizes<'_>, hint: &'static str) -> CallError {
        let claims = self.axes.map(|axis| sizes.claim(axis));
        let other = match self.is_matrix() {
            true => claims[usize::from(self.shape()[0] == needed[0])],
            false => claims[0].or(claims[1]),
        };
        CallError::Shape {
            name: self.operand.name.clone(),
            found: self.given.shape().into(),
            needed: self.stored_shape(needed),
            other: other.map(|it| it.name.to_owned()).filter(|name| *name != self.operand.name),
            hint,
        }
    }
}
