//! The sizes that the operands give to m, n and k.

use std::cmp::Reverse;

use super::{Array, CallError, Origin};
use crate::{Axis, Operand, Role};

/// One use of an array in the expression.
#[derive(Clone, Copy)]
pub(super) struct Use<'c> {
    pub(super) operand: &'c Operand,
    pub(super) axes: [Option<Axis>; 2],
    /// The array's position among those that were given.
    pub(super) position: usize,
    pub(super) array: &'c Array,
}

/// What an operand says of the size of an axis.
#[derive(Clone, Copy)]
pub(super) struct Claim<'c> {
    pub(super) axis: Axis,
    pub(super) size: u64,
    name: &'c str,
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
        let mut winners = Vec::<Claim<'_>>::new();
        for &Claim { axis, .. } in &claims {
            if winners.iter().all(|winner| winner.axis != axis) {
                let rivals = || claims.iter().filter(|claim| claim.axis == axis);
                let votes = |size| rivals().filter(|claim| claim.size == size).count();
                winners.extend(
                    rivals().min_by_key(|it| (Reverse(votes(it.size)), it.origin.is_none())),
                );
            }
        }
        let sizes = Self(winners);
        uses.iter().try_for_each(|it| it.check(&sizes)).map(|()| sizes)
    }

    pub(super) fn all(&self) -> &[Claim<'c>] {
        &self.0
    }

    pub(super) fn claim(&self, axis: Option<Axis>) -> Option<&Claim<'c>> {
        self.0.iter().find(|claim| Some(claim.axis) == axis)
    }
}

impl<'c> Use<'c> {
    fn is_matrix(&self) -> bool {
        self.axes.iter().all(Option::is_some)
    }

    /// The array's axes that are the rows and the columns. A vector is a row left of `@` and a
    /// column right of it, and one that is broadcast may lie either way.
    fn array_axes(&self) -> [Option<usize>; 2] {
        let (shape, rank) = (self.array.shape(), self.array.shape().len());
        let stored @ [before, last] = [rank.checked_sub(2), rank.checked_sub(1)];
        let along = if last.is_some_and(|last| shape[last] != 1) { stored } else { [last, before] };
        match self.axes {
            [Some(_), None] if rank > 1 => [along[1], along[0]],
            [None, Some(_)] if rank > 1 => along,
            [Some(_), None] => [last, None],
            _ if rank == 1 && self.operand.role == Role::Right => [last, None],
            _ if rank > 1 && self.operand.transposed => [last, before],
            _ => stored,
        }
    }

    fn shape(&self) -> [u64; 2] {
        self.array_axes().map(|axis| axis.map_or(1, |axis| self.array.shape()[axis]))
    }

    pub(super) fn strides(&self) -> [u64; 2] {
        self.array_axes().map(|axis| axis.map_or(1, |axis| self.array.strides()[axis]))
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = Claim<'c>> + use<'c> {
        let (name, operand) = (self.operand.name.as_str(), self.position);
        let origins = self.array_axes().map(|axis| axis.map(|axis| Origin { operand, axis }));
        let parts = self.axes.into_iter().zip(self.shape()).zip(origins);
        parts.filter_map(move |((axis, size), origin)| {
            Some(Claim { axis: axis?, size, name, origin })
        })
    }

    fn check(&self, sizes: &Sizes<'_>) -> Result<(), CallError> {
        let claims = self.axes.map(|axis| sizes.claim(axis));
        let (needed @ [rows, cols], found) =
            (claims.map(|claim| claim.map_or(1, |claim| claim.size)), self.shape());
        if found == needed {
            return Ok(());
        }
        let hint = match self.operand.role {
            Role::Scalar => "; write `[m]`, `[n]` or `[m,n]` after its name",
            _ if self.is_matrix() && found[1] == rows && found[0] != rows => {
                "; `.T` after its name transposes it"
            }
            _ => "",
        };
        let (needed, other) = match (self.is_matrix(), self.operand.transposed) {
            (false, _) => (vec![rows * cols], claims[0].or(claims[1])),
            (true, true) => (vec![cols, rows], claims[usize::from(found[0] == rows)]),
            (true, false) => (needed.into(), claims[usize::from(found[0] == rows)]),
        };
        Err(CallError::Shape {
            name: self.operand.name.clone(),
            found: self.array.shape().into(),
            needed,
            other: other.map(|it| it.name.to_owned()).filter(|name| *name != self.operand.name),
            hint,
        })
    }
}
