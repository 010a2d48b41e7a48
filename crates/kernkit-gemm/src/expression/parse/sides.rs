//! The sides of `@`.

use winnow::{ascii::multispace0, combinator::opt};

use super::{Parsed, Reader, position_or_push};
use crate::expression::{Definition, Form, Node, NodeId, Operand, Product, RmsNorm, Role};

pub(super) const SIDES: &str = "both sides of `@` must be tensors' names or `scaled`, `gptq`, `awq` or `mxfp4` of them, or on the left `rmsnorm` or `grouped`; anything else there is unsupported";
const GROUPED: &str = "`grouped` stands left of `@`, as in `grouped(x, ends) @ w.T` or `grouped(scaled(x, s), ends) @ w.T`";

impl<'t> Reader<'t> {
    /// Reads what follows `name(`, if a product starts so.
    pub(super) fn product_of_call(&mut self, name: &str) -> Option<Parsed<NodeId>> {
        Some(match name {
            "rmsnorm" => self.normalised_product(),
            "grouped" => self.grouped_product(),
            _ => {
                let definition = Definition::named(name)?;
                self.form(definition, Role::Left).and_then(|left| match self.eat("@") {
                    true => self.product(left, None, None),
                    false => Err(format!("`{name}` is supported only as a side of `@`")),
                })
            }
        })
    }

    /// Reads what follows the `@`.
    pub(super) fn product(
        &mut self,
        left: usize,
        norm: Option<RmsNorm>,
        ends: Option<usize>,
    ) -> Parsed<NodeId> {
        if !self.products.is_empty() && self.ends != ends {
            return Err("products that are not all `grouped` by the same ends are unsupported; make two calls".into());
        }
        self.ends = ends;
        let operands = [left, self.side(Role::Right)?];
        let index = position_or_push(&mut self.products, Product { operands, norm });
        Ok(self.formula.push(Node::Product(index)))
    }

    /// A tensor or a form, as the position of its values or its codes.
    fn side(&mut self, role: Role) -> Parsed<usize> {
        let (name, transposed) = self.name().map_err(|_| SIDES)?;
        if !self.eat("(") {
            return self.tensor(name, role, transposed);
        }
        let refusal = if name.eq_ignore_ascii_case("grouped") { GROUPED } else { SIDES };
        self.form(Definition::named(name).ok_or(refusal)?, role)
    }

    /// Reads what follows a form's `(`.
    fn form(&mut self, definition: &Definition, role: Role) -> Parsed<usize> {
        let usage = || format!("expected {}, with tensors' names", definition.usage);
        let mut names = vec![self.name().map_err(|_| usage())?];
        while self.eat(",") {
            names.push(self.name().map_err(|_| usage())?);
        }
        let (parts, needed) = definition.parts;
        if !(needed..=parts.len()).contains(&(names.len() - 1)) || !self.eat(")") {
            return Err(usage());
        }
        let (format, is_transposed) = (definition.format, self.eat(".T"));
        if format.is_prepacked() && (is_transposed || role != Role::Right) {
            return Err(usage());
        }
        let roles = || [role].into_iter().chain(parts.iter().copied());
        let operand = |(&(name, transposed), role): (&(&str, bool), Role)| {
            let transposed = role != Role::GroupIndex && transposed != is_transposed;
            self.check_tensor(name).map(|()| Operand { name: name.into(), role, transposed })
        };
        let operands: Vec<_> = names.iter().zip(roles()).map(operand).collect::<Parsed<_>>()?;

        let is_same = |it: &&Form| {
            (it.format, it.is_transposed) == (format, is_transposed)
                && self.operands[it.codes..][..it.operands().count()] == operands
        };
        let codes = self.forms.iter().find(is_same).map_or(self.operands.len(), |it| it.codes);
        if codes == self.operands.len() {
            let part = |role| operands.iter().position(|it| it.role == role).map(|at| codes + at);
            let [zeros, header, group_index] =
                [Role::Zeros, Role::Header, Role::GroupIndex].map(part);
            let scales = part(Role::Scales).ok_or_else(usage)?;
            self.forms.push(Form {
                format,
                is_transposed,
                codes,
                scales,
                zeros,
                header,
                group_index,
            });
            self.operands.extend(operands);
        }
        if role.has_n() {
            position_or_push(&mut self.with_n, codes);
        }
        Ok(codes)
    }

    /// Reads what follows `grouped(`.
    fn grouped_product(&mut self) -> Parsed<NodeId> {
        let left = self.side(Role::Left)?;
        let ends = self.eat(",").then(|| self.name().ok()).flatten();
        let (ends, _) = ends.filter(|_| self.eat(")") && self.eat("@")).ok_or(GROUPED)?;
        let ends = self.tensor(ends, Role::Ends, false)?;
        self.product(left, None, Some(ends))
    }

    /// Reads what follows `rmsnorm(`.
    fn normalised_product(&mut self) -> Parsed<NodeId> {
        const FORM: &str = "`rmsnorm` is supported only of a tensor in front of a product, as `rmsnorm(x, weight, 1e-6)@w` or `rmsnorm(x, 1e-6)@w`, and its epsilon is a number";
        let (name, transposed) = self.name().ok().filter(|_| self.eat(",")).ok_or(FORM)?;
        let left = self.tensor(name, Role::Left, transposed)?;
        let (start, mut weight) = (self.rest, None);
        match self.name() {
            Ok((name, _)) if self.token((opt("[k]"), multispace0, ",")).is_some() => {
                weight = Some(self.tensor(name, Role::NormWeight, false)?);
            }
            _ => self.rest = start,
        }
        let epsilon = match self.literal() {
            Some(literal) => literal?,
            None => self.name().ok().and_then(|(name, _)| (self.number)(name)).ok_or(FORM)?,
        };
        if !(self.eat(")") && self.eat("@")) {
            return Err(FORM.into());
        }
        self.product(left, Some(RmsNorm { weight, epsilon: epsilon.to_bits() }), None)
    }
}
