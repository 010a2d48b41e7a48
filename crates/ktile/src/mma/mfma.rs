//! Products by AMD's MFMAs, for which each lane reads its own part of the operands.
//!
//! A sum may be taken in any order, so a lane reads 16 bytes at once even if they serve several
//! instructions. Only A and B must agree on which k each lane has.

use std::ops::Range;

use kgraph::{
    DataType, MatrixInstruction, Op, Target, Type, Value,
    expr::{Unary, VarId, Vars},
    op::{Address, MatrixOperand, ScaledFragment},
};

use super::{Left, Product};
use crate::{Kernel, MxScales, Shared, transfer::VECTOR_BYTES};

/// The E8M0 scale that changes nothing.
const UNIT_SCALE: i32 = 127;

/// The target's 16 x 16 instruction for microscaled operands of this type.
fn scaled_instruction(target: &Target, element: DataType) -> Option<&'static MatrixInstruction> {
    target.matrix_instructions.iter().find(|it| {
        it.scale_block.is_some()
            && it.elements.contains(&element)
            && [it.shape.m, it.shape.n] == target.wave_tile()
    })
}

impl Kernel {
    /// Adds products of MXFP4 operands to their sums, on a target that has such an instruction. A and B
    /// are K-major tiles of `U8` that hold pairs of E2M1, the first lowest, and each has its scales.
    #[track_caller]
    pub fn multiply_mxfp4<'k>(&'k self, products: &[(Product<'_, 'k>, [&MxScales<'k>; 2])]) {
        let (target, Some((first, _))) = (self.target(), products.first()) else { return };
        let (instruction, bytes) =
            (scaled_instruction(&target, DataType::E2m1), first.b.shape()[0]);
        let fits = |(Product { sums, a, b }, scales): &(Product<'_, 'k>, [&MxScales<'k>; 2])| {
            let Left::Shared(a) = *a else { return false };
            let mut sides = [a, b.t()].into_iter().zip(scales).zip(sums.distribution.shape());
            sums.distribution.0.blocks.is_some()
                && (sums.varies, sums.ty()) == ([true; 2], Type::F32)
                && sides.all(|((tile, scales), outer)| {
                    (tile.layout.element, tile.is_transposed) == (DataType::U8, false)
                        && tile.shape() == [outer, bytes]
                        && scales.shape() == [outer, bytes / VECTOR_BYTES]
                })
        };
        let is_sound = self.require(instruction.is_some(), || format!("{} has no product of MXFP4", target.name))
            && self.require(products.iter().all(fits), || "a product of MXFP4 needs K-major tiles of bytes that fit its sums, and a scale for each 16 bytes".into());
        if let (Some(instruction), true) = (instruction, is_sound) {
            let products: Vec<_> =
                products.iter().map(|&(it, scales)| (it, Some(scales))).collect();
            run(self, &products, instruction, 0..bytes);
        }
    }
}

/// For products that fit each other, and `instruction`.
#[track_caller]
pub(super) fn multiply<'k>(
    k: &'k Kernel,
    products: &[Product<'_, 'k>],
    instruction: &MatrixInstruction,
    along: Range<u32>,
) {
    // Where 8-bit floats have a scaled instruction, it is four times as deep and twice as fast.
    let deepest = scaled_instruction(&k.target(), products[0].b.layout.element)
        .filter(|it| (along.start | along.end).is_multiple_of(it.shape.k));
    let products: Vec<_> = products.iter().map(|&product| (product, None)).collect();
    run(k, &products, deepest.unwrap_or(instruction), along);
}

/// `along` counts the tiles' elements.
#[track_caller]
fn run<'k>(
    k: &'k Kernel,
    products: &[(Product<'_, 'k>, Option<[&MxScales<'k>; 2]>)],
    instruction: &MatrixInstruction,
    along: Range<u32>,
) {
    let (shape, (first, scales)) = (instruction.shape, products[0]);
    let (stored, groups) = (first.b.layout.element, k.target().lanes / shape.m);
    let element_of = |stored| match stored {
        _ if scales.is_some() => DataType::E2m1,
        DataType::Tf32 => instruction.elements[0],
        _ => stored,
    };
    let operand_bytes = shape.k * element_of(stored).bits() / 8 / groups;
    let whole_bytes = (along.start | along.end | first.b.shape()[0]) * stored.bytes();
    // Sums that became an operand have their k in the order of their own fragments.
    let run_bytes = match products.iter().any(|(it, _)| matches!(it.a, Left::Registers(_))) {
        true => first.sums.distribution.neighbours() * stored.bytes(),
        false => VECTOR_BYTES.min((1 << whole_bytes.trailing_zeros()) / groups),
    };
    let (pass_bytes, words) = (run_bytes.max(operand_bytes), operand_bytes / 4);
    let depth = groups * pass_bytes / stored.bytes();
    let unit = (instruction.scale_block.is_some() && scales.is_none())
        .then(|| k.var("unit_scale", UNIT_SCALE));
    let mut reader = Reader { k, rows: shape.m, run_bytes, pass_bytes, read: Vec::new() };
    for from in along.step_by(depth as usize) {
        let mut operands = Vec::new();
        for &(Product { sums, a, b }, scales) in products {
            let (spread, mut sides) = (&sums.distribution, [Vec::new(), Vec::new()]);
            let columns = (0..spread.wave_columns()).step_by(shape.n as usize);
            let rows = spread.block_rows().map(|row| (0, row));
            for (side, offset) in columns.map(|column| (1, column)).chain(rows) {
                let outer = spread.0.wave[side] + offset;
                let vars = match [a, b.t().into()][side] {
                    Left::Shared(tile) => reader.elements(tile, outer, from),
                    Left::Registers(a) => a.operand(sides[0].len() as u32, [from, depth]),
                };
                sides[side].push((vars, scales.map(|it| reader.scales(it[side], outer)).or(unit)));
            }
            operands.push(sides);
        }
        // No instruction then follows one whose sums it needs.
        for step in 0..pass_bytes / operand_bytes {
            let operand = |(vars, scales): (Vars, Option<VarId>), stored| -> MatrixOperand {
                let (vars, element) = (vars.slice(step * words, words), element_of(stored));
                let byte = if unit.is_some() { 0 } else { from / depth };
                scales.map_or((vars, element).into(), |scales| {
                    ScaledFragment { vars, element, scales, byte }.into()
                })
            };
            for ((product, _), [lefts, rights]) in products.iter().zip(&operands) {
                let len = product.sums.vars.len / (lefts.len() * rights.len()) as u32;
                for (block, &a) in (0..).zip(lefts) {
                    for (index, &b) in (0..).zip(rights) {
                        let sums = product.block(block).slice(index * len, len);
                        let (a, b) =
                            (operand(a, product.a.element()), operand(b, product.b.layout.element));
                        // Exchanged, they give each lane neighbouring columns.
                        k.mma(shape, sums, b, a, true);
                    }
                }
            }
        }
    }
}

/// Reads each fragment once, however many products use it.
struct Reader<'k> {
    k: &'k Kernel,
    /// Of a fragment. Each group of so many lanes has its own run along k.
    rows: u32,
    /// What a lane reads at once, and what it holds of a fragment.
    run_bytes: u32,
    pass_bytes: u32,
    read: Vec<((Address, bool), Vars)>,
}

impl<'k> Reader<'k> {
    /// From row `outer` and column `first` of a tile whose columns are k.
    #[track_caller]
    fn elements(&mut self, tile: Shared<'k>, outer: Value<'k>, first: u32) -> Vars {
        let (k, bytes, run_bytes) = (self.k, tile.layout.element.bytes(), self.run_bytes);
        let (row, run) = (k.lane() % self.rows, run_bytes / bytes);
        let (own, stride) = (k.lane() / self.rows * run, k.target().lanes / self.rows * run);
        let place = |index: u32| {
            let (start, within) = (k.value(first + index / run * stride), own + index % run);
            match tile.is_transposed {
                false => tile.place_of([outer, start], [row, within]),
                true => tile.place_of([k.value(0), outer + row], [start + within, k.value(0)]),
            }
        };
        let key = (place(0).address(), tile.is_transposed);
        if let Some(known) = self.known(key) {
            return known;
        }
        let vars = k.vars("fragment", Type::I32, self.pass_bytes / 4);
        if tile.is_transposed {
            for (word, var) in (0..).zip(vars.iter()) {
                let mut bits = k.value(0);
                for index in 0..4 / bytes {
                    let loaded = place(word * 4 / bytes + index).load_if(true, Type::I32, bytes);
                    bits = bits | k.value(loaded.first) << (8 * bytes * index);
                }
                k.set(var, bits);
            }
        } else {
            for byte in (0..self.pass_bytes).step_by(run_bytes as usize) {
                let (dest, from) =
                    (vars.slice(byte / 4, run_bytes / 4), place(byte / bytes).address());
                let guard = k.value(true).id();
                k.push(Op::Load { dest, from, bytes: run_bytes, guard, acquire: false });
            }
        }
        if tile.layout.element == DataType::Tf32 {
            for var in vars.iter() {
                k.set(var, k.value(var).unary(Unary::Bitcast).unary(Unary::RoundTf32));
            }
        }
        self.read.push((key, vars));
        vars
    }

    /// Those of the fragments from row `outer`: a byte for each instruction along k.
    #[track_caller]
    fn scales(&mut self, scales: &MxScales<'k>, outer: Value<'k>) -> VarId {
        let lane = self.k.lane();
        let (place, bytes) = scales.of_lane(outer + lane % self.rows, lane / self.rows);
        let key = (place.address(), false);
        if let Some(known) = self.known(key) {
            return known.first;
        }
        let vars = place.load_if(true, Type::I32, bytes);
        self.read.push((key, vars));
        vars.first
    }

    fn known(&self, key: (Address, bool)) -> Option<Vars> {
        self.read.iter().find(|(other, _)| *other == key).map(|&(_, vars)| vars)
    }
}
