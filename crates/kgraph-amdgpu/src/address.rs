//! Addresses: as pointers, or as a buffer resource with each lane's offset.

use kgraph::{
    ExprId, Type,
    expr::{Binary, Expr, Unary},
    op::Address,
    signature::{Memory, Usage},
};

use crate::{
    ir::{Ty, Value},
    module::POOL,
    printer::Printer,
};

/// The size that resources are given. A lane that asks for this offset gets zeros, and reads nothing.
pub(crate) const RESOURCE_BYTES: i32 = 0xc000_0000u32.cast_signed();

/// A resource's last word: a format of 32 bits, without which it counts as unbound.
const RESOURCE_FORMAT: i32 = 0x0002_7000;

/// The literal offsets that fit an instruction.
const IMMEDIATES: std::ops::Range<i64> = 0..4096;

/// The most parts of a sum that are looked at.
const MOST_TERMS: usize = 64;

/// A global offset as a sum of expressions, each times a literal.
#[derive(Default)]
pub(crate) struct Split {
    uniform: Vec<(ExprId, i64)>,
    /// Their sum is a 32-bit integer that is not negative.
    varying: Vec<(ExprId, i64)>,
    literal: i64,
}

impl Printer<'_> {
    fn memory(&self, address: Address) -> Memory {
        self.graph.signature.buffers[address.buffer].memory
    }

    pub(crate) fn pointer(&mut self, address: Address) -> Value {
        let exprs = &self.graph.exprs;
        let (varying, literal) = exprs.split_constant(address.offset);
        let (start, varying, literal) = match self.memory(address) {
            Memory::Shared { offset, .. } => {
                (POOL, varying, (literal as i32).wrapping_add_unsigned(offset).into())
            }
            Memory::Global { .. } if exprs.ty(address.offset) == Type::I64 => {
                (self.buffer_argument(address.buffer), varying, Ty::I64.int(literal))
            }
            // A narrow offset is widened as a whole, since a part of it may have wrapped.
            Memory::Global { .. } => {
                (self.buffer_argument(address.buffer), Some(address.offset), 0.into())
            }
        };
        let base = varying.map_or(start, |id| {
            let mut offset = self.value(id);
            if start.ty == Ty::GLOBAL {
                // No access is before its buffer, and instructions take a 32-bit offset as unsigned.
                offset = self.ir.cast("zext", offset, Ty::I64);
            }
            self.ir.offset(start, offset)
        });
        self.ir.offset(base, literal)
    }

    /// The parts of a global address, if a buffer load can read it and is the better way to.
    pub(crate) fn split(&self, address: Address, is_guarded: bool) -> Option<Split> {
        let (exprs, mut split) = (&self.graph.exprs, Split::default());
        let Memory::Global { usage, .. } = self.memory(address) else { return None };
        let (mut pending, mut terms) = (vec![(address.offset, 1i64)], 0);
        while let Some((id, factor)) = pending.pop() {
            terms += 1;
            let opens = exprs.ty(id) == Type::I64 && terms < MOST_TERMS;
            let is_uniform = self.uniformity.is_uniform(id);
            match exprs[id] {
                _ if let Some(value) = exprs.as_int(id) => {
                    split.literal = split.literal.wrapping_add(value.wrapping_mul(factor));
                }
                Expr::Binary(Binary::Add, a, b)
                    if opens && (!is_uniform || exprs.as_int(b).is_some()) =>
                {
                    pending.extend([(a, factor), (b, factor)]);
                }
                _ if is_uniform => split.uniform.push((id, factor)),
                Expr::Binary(Binary::Mul, a, b) if opens && let Some(by) = exprs.as_int(b) => {
                    pending.push((a, factor.wrapping_mul(by)));
                }
                Expr::Unary(Unary::Cast(_), a) if exprs.ty(a) == Type::I32 => {
                    split.varying.push((a, factor))
                }
                _ => split.varying.push((id, factor)),
            }
        }
        let most = split.varying.iter().try_fold(0i64, |sum, &(id, factor)| {
            let range = exprs.range(id);
            sum.checked_add(
                range.max.checked_mul(factor).filter(|_| range.min >= 0 && factor >= 0)?,
            )
        });
        // No access is before its buffer, so an offset that is one 32-bit term is not negative.
        let is_narrow = split.uniform.is_empty()
            && split.literal == 0
            && matches!(split.varying[..], [(id, 1)] if exprs.ty(id) == Type::I32);
        // The scalar cache is not kept coherent, so only an input may come through it.
        let is_scalar = split.varying.is_empty() && usage == Usage::Input && !is_guarded;
        (!is_scalar && (is_narrow || most.is_some_and(|most| most <= i32::MAX.into())))
            .then_some(split)
    }

    /// The resource, each lane's offset in it, and a literal to add to that.
    pub(crate) fn resource(&mut self, address: Address, split: &Split) -> [Value; 3] {
        let immediate = if IMMEDIATES.contains(&split.literal) { split.literal } else { 0 };
        let pointer = self.buffer_argument(address.buffer);
        let start = self.ir.cast("ptrtoint", pointer, Ty::I64);
        let base = self.sum(start, &split.uniform);
        let base = self.ir.binary("add", base, Ty::I64.int(split.literal - immediate));
        let words = self.ir.bitcast(base, Ty::I32.times(2));
        let [low, high] = [0, 1].map(|index| {
            let word = self.ir.extract(words, index);
            self.in_scalar_register(word)
        });
        // The bits above an address are the stride, which must be 0.
        let high = self.ir.binary("and", high, 0xffff);
        let resource = self.ir.vector(&[low, high, RESOURCE_BYTES.into(), RESOURCE_FORMAT.into()]);
        [resource, self.sum(0.into(), &split.varying), (immediate as i32).into()]
    }

    /// In the type of `first`.
    fn sum(&mut self, first: Value, terms: &[(ExprId, i64)]) -> Value {
        terms.iter().fold(first, |sum, &(id, factor)| {
            let (value, ty) = (self.value(id), first.ty);
            let mut term = self.ir.cast(if ty == Ty::I64 { "sext" } else { "trunc" }, value, ty);
            if factor != 1 {
                term = self.ir.binary("mul", term, ty.int(factor));
            }
            if sum == 0.into() { term } else { self.ir.binary("add", sum, term) }
        })
    }
}
