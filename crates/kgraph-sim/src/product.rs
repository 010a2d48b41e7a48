//! The arithmetic of NVIDIA's matrix instructions, done in the layout of their accumulators.
//!
//! Register `4j + 2h + c` of lane `l` holds row `8h + l / 4` and column `8j + 2(l % 4) + c` of a
//! wave's 16 rows. Each output sums its products in the order of `k`, from zero, and is then added
//! to its accumulator, so its value depends on nothing but its two vectors.

use std::{array::from_fn, sync::OnceLock};

use kgraph::{DataType, number};
use multiversion::multiversion;

/// The lanes that NVIDIA's fragments are spread over.
pub(crate) const WARP: usize = 32;

/// Every instruction reads this many bytes along `k`.
pub(crate) const K_BYTES: u32 = 32;

/// The elements that 8 neighbouring rows, or columns, have at one `k`.
type Octet = [f32; 8];

/// One side of a product, decoded: for each 8 rows or columns, an octet for each `k`.
pub(crate) struct Operand {
    element: DataType,
    /// The length of each sum.
    k_size: usize,
    /// The value of every element, for the types that are not just the top of an `f32`.
    table: &'static [f32],
    octets: Vec<Octet>,
}

impl Default for Operand {
    fn default() -> Self {
        Self { element: DataType::Bf16, k_size: 16, table: &[], octets: Vec::new() }
    }
}

impl Operand {
    /// Makes room for `blocks` times 8 rows.
    #[inline(always)]
    pub(crate) fn start(&mut self, element: DataType, blocks: usize) {
        if element != self.element {
            (self.element, self.k_size) = (element, (8 * K_BYTES / element.bits()) as usize);
            self.table = values(element);
        }
        self.octets.resize(blocks * self.k_size, [0.0; 8]);
    }

    /// Sets 8 rows; `words[w][r]` is the `w`th 32 bits of row `r`.
    #[inline(always)]
    pub(crate) fn set_rows(&mut self, block: usize, words: &[[u32; 8]; 8]) {
        let parts = self.k_size / 8;
        for part in 0..parts {
            let shift = part * 32 / parts;
            for (index, words) in words.iter().enumerate() {
                self.set_octet(block, index * parts + part, from_fn(|row| words[row] >> shift));
            }
        }
    }

    /// Sets the elements, in the low bits, that 8 rows have at one `k`.
    #[inline(always)]
    pub(crate) fn set_octet(&mut self, block: usize, k: usize, bits: [u32; 8]) {
        let table = self.table;
        self.octets[block * self.k_size + k] = match self.element {
            DataType::Bf16 => from_fn(|row| f32::from_bits(bits[row] << 16)),
            // Matrix units ignore the low bits.
            DataType::Tf32 => from_fn(|row| f32::from_bits(bits[row] & !0x1fff)),
            _ => from_fn(|row| table[bits[row] as usize & (table.len() - 1)]),
        };
    }
}

/// The value of each code of a type of up to 16 bits, and none of a wider one.
pub(crate) fn values(element: DataType) -> &'static [f32] {
    static TABLES: [OnceLock<Vec<f32>>; DataType::ALL.len()] = [const { OnceLock::new() }; _];
    let codes = if element.bits() <= 16 { 1 << element.bits() } else { 0 };
    let table = || (0..codes).map(|bits| number::decode(element, bits)).collect();
    TABLES[element as usize].get_or_init(table)
}

/// The operands of one product, in buffers that are used again and again.
#[derive(Default)]
pub(crate) struct Product {
    pub sides: [Operand; 2],
    /// The left side, with each element in the four lanes that need it.
    spread: Vec<[f32; WARP]>,
}

/// Adds the product to, or with `keep` false writes it over, the accumulators that start at one of
/// `starts` for each 16 rows.
#[multiversion(targets("x86_64+avx2+fma"))]
pub(crate) fn multiply(product: &mut Product, words: &mut [u32], starts: &[usize], keep: bool) {
    if product.sides[0].element.is_integer() {
        // A sum of 32 products of 8-bit integers is below 2^24, and so exact in `f32`.
        accumulate(product, words, starts, keep, |old, sum| old.wrapping_add_signed(sum as i32));
    } else {
        accumulate(product, words, starts, keep, |old, sum| (f32::from_bits(old) + sum).to_bits());
    }
}

/// A branch on the type inside these loops would keep them from being vectorised.
#[inline(always)]
fn accumulate(
    product: &mut Product,
    words: &mut [u32],
    starts: &[usize],
    keep: bool,
    add: impl Fn(u32, f32) -> u32,
) {
    let [Operand { k_size, octets: left, .. }, Operand { octets: right, .. }] = &product.sides;
    let (k_size, rows) = (*k_size, words.as_chunks_mut::<WARP>().0);
    product.spread.resize(left.len(), [0.0; WARP]);
    for (spread, octet) in product.spread.iter_mut().zip(left) {
        for (lanes, &element) in spread.as_chunks_mut::<4>().0.iter_mut().zip(octet) {
            *lanes = [element; 4];
        }
    }
    let mut columns = [[[0.0; 8]; 2]; K_BYTES as usize];
    for (j, right) in right.chunks_exact(k_size).enumerate() {
        for (pair, o) in columns.iter_mut().zip(right) {
            pair[0] = [o[0], o[2], o[4], o[6], o[0], o[2], o[4], o[6]];
            pair[1] = [o[1], o[3], o[5], o[7], o[1], o[3], o[5], o[7]];
        }
        for (half, left) in product.spread.chunks_exact(k_size).enumerate() {
            let mut sums = [[0f32; WARP]; 2];
            for (left, pair) in left.iter().zip(&columns) {
                for c in 0..2 {
                    for lane in 0..WARP {
                        sums[c][lane] = left[lane].mul_add(pair[c][lane % 8], sums[c][lane]);
                    }
                }
            }
            let outputs = &mut rows[starts[half / 2] + 4 * j + 2 * (half % 2)..][..2];
            let kept = if keep { u32::MAX } else { 0 };
            for c in 0..2 {
                for lane in 0..WARP {
                    outputs[c][lane] = add(outputs[c][lane] & kept, sums[c][lane]);
                }
            }
        }
    }
}
