//! The fragments and the arithmetic of AMD's matrix instructions, whose results are square.
//!
//! With `s` the result's side, the lanes form `g = 64 / s` groups. Lane `l` has row `l % s` of A and
//! of B. A row is cut along k into runs of equal length, at least `g` of them and at most 16 bytes
//! each, which the groups take in turn. The lane of group `i` gives the scale of the row's block `i`.
//! Register `r` of the accumulator holds column `l % s` of row `4 (r / 4 * g + l / s) + r % 4`.

use kgraph::{DataType, MatrixShape, expr::VarId, number, op::MatrixOperand};
use multiversion::multiversion;

use crate::{lanes::Row, product::values};

/// The lanes that AMD's fragments are spread over.
pub(crate) const LANES: usize = 64;

/// The elements of 16 neighbouring rows at one `k`.
type Strip = [f32; 16];

/// One side of a product, decoded.
#[derive(Default)]
pub(crate) struct Operand {
    side: usize,
    is_integer: bool,
    /// All rows' elements at each `k`.
    elements: Vec<f32>,
    /// All rows' scales for each block, if it has any.
    scales: Option<[f32; LANES]>,
}

/// The operands of one product, in buffers that are used again and again.
#[derive(Default)]
pub(crate) struct Product {
    pub sides: [Operand; 2],
}

impl Operand {
    pub(crate) fn decode(
        &mut self,
        shape: MatrixShape,
        operand: MatrixOperand,
        register: impl Fn(VarId) -> Row<LANES>,
    ) {
        let (element, side) = (operand.element(), shape.m as usize);
        let (bits, table) = (element.bits() as usize, values(element));
        (self.side, self.is_integer) = (side, element.is_integer());
        self.elements.resize(side * shape.k as usize, 0.0);
        let (groups, in_word) = (LANES / side, 32 / bits);
        let run = (shape.k as usize / groups).min(128 / bits);
        // Matrix units ignore the low bits of a `Tf32`.
        let kept = if element == DataType::Tf32 { !0x1fff } else { u32::MAX >> (32 - bits) };
        for (index, var) in operand.registers().into_iter().flat_map(|it| it.iter()).enumerate() {
            let first = index * in_word;
            for (group, words) in register(var).chunks_exact(side).enumerate() {
                let k = (first / run * groups + group) * run + first % run;
                let parts = self.elements[k * side..].chunks_exact_mut(side).take(in_word);
                for (part, rows) in parts.enumerate() {
                    for (value, word) in rows.iter_mut().zip(words) {
                        let code = word >> (part * bits) & kept;
                        *value = table.get(code as usize).map_or(f32::from_bits(code), |it| *it);
                    }
                }
            }
        }
        self.scales = match operand {
            MatrixOperand::Scaled(fragment) => {
                let scale = |word: u32| number::block_scale((word >> (8 * fragment.byte)) as u8);
                Some(register(fragment.scales).map(scale))
            }
            _ => None,
        };
    }
}

/// Adds the product to, or with `keep` false writes it over, the accumulators. As in NVIDIA's, each
/// output sums its products in the order of `k`, from zero; a block's sum is scaled as a whole.
#[multiversion(targets("x86_64+avx2+fma"))]
pub(crate) fn multiply(product: &Product, acc: &mut [Row<LANES>], keep: bool) {
    let [left, right] = &product.sides;
    let (side, scales) = (left.side, left.scales.as_ref().zip(right.scales.as_ref()));
    let (groups, kept) = (LANES / side, if keep { u32::MAX } else { 0 });
    let block = left.elements.len() / scales.map_or(1, |_| groups);
    for (quad, registers) in acc.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        for lane in (0..LANES).step_by(16) {
            let (row, column) = (4 * (quad * groups + lane / side), lane % side);
            let mut sums: [Strip; 4] = [[0.0; 16]; 4];
            let blocks = left.elements.chunks(block).zip(right.elements.chunks(block));
            for (index, (a, b)) in blocks.enumerate() {
                let mut parts: [Strip; 4] = [[0.0; 16]; 4];
                for (a, b) in a.chunks_exact(side).zip(b.chunks_exact(side)) {
                    let (a, b) = (&a[row..][..4], &b[column..][..16]);
                    for r in 0..4 {
                        for c in 0..16 {
                            parts[r][c] = a[r].mul_add(b[c], parts[r][c]);
                        }
                    }
                }
                let Some((a, b)) = scales else {
                    sums = parts;
                    break;
                };
                let (a, b) = (&a[index * side + row..][..4], &b[index * side + column..][..16]);
                for r in 0..4 {
                    for c in 0..16 {
                        // The two scales may cancel where each alone would overflow.
                        let scale = f64::from(a[r]) * f64::from(b[c]);
                        sums[r][c] += (f64::from(parts[r][c]) * scale) as f32;
                    }
                }
            }
            for (register, sums) in registers.iter_mut().zip(sums) {
                let outputs = register[lane..][..16].iter_mut().zip(sums);
                if left.is_integer {
                    // A sum of 64 products of 8-bit integers is below 2^24, and so exact in `f32`.
                    outputs.for_each(|(old, sum)| {
                        *old = (*old & kept).wrapping_add_signed(sum as i32)
                    });
                } else {
                    outputs.for_each(|(old, sum)| {
                        *old = (f32::from_bits(*old & kept) + sum).to_bits()
                    });
                }
            }
        }
    }
}
