//! Fragments of `mma.sync`, `wgmma`, `ldmatrix` and `stmatrix`.
//!
//! They are made of one brick: 8 rows with a quad of threads on each. Values are numbered as the
//! PTX manual numbers them, so consecutive values fill a register from its low bits.

use super::{
    Digit::{Block, Col, Row},
    Fragment, Packing,
};
use crate::{Error, Operand, error::require};

/// An operand of `mma.sync` with the shape `m`, N = 8, `k` and inputs of `input_bits` bits.
///
/// C and D have 32 bits, or 64 with such inputs; [`Instruction`](super::Instruction) has them all.
///
/// ```
/// use layout::{Operand, fragment::nvidia};
///
/// let a = nvidia::mma(Operand::A, 16, 16, 16)?; // m16n8k16 of f16 or bf16
/// assert_eq!(a.position(5, 2)?, [9, 2]);
/// # Ok::<(), layout::Error>(())
/// ```
pub fn mma(operand: Operand, m: i64, k: i64, input_bits: i64) -> Result<Fragment, Error> {
    let known = matches!(input_bits, 1 | 4 | 8 | 16 | 32 | 64);
    require(known, "the input width", input_bits, "1, 4, 8, 16, 32 or 64 bits")?;
    require(m == 8 || m == 16, "M", m, "8 or 16")?;
    let pack = (32 / input_bits).max(1);
    let bricks = k / (4 * pack);
    let exists =
        matches!((m, input_bits, bricks), (8, 1 | 4 | 8 | 64, 1) | (16, _, 1 | 2) | (16, 64, 4));
    require(exists && k % (4 * pack) == 0, "K", k, "one that mma.sync has for this M and type")?;
    match operand {
        Operand::A => bricks_across([m, k], pack, input_bits),
        Operand::B => {
            let (thread, value) =
                ([Col(4, pack), Row(8, 1)], [Col(pack, 1), Col(bricks, 4 * pack)]);
            Fragment::input(operand, [8, k], input_bits, thread, value)
        }
        Operand::C | Operand::D => bricks_across([m, 8], 2, input_bits.max(32)),
    }
}

/// The 64 x `n` accumulator of `wgmma` over a warpgroup's 128 threads.
pub fn wgmma_accumulator(n: i64) -> Result<Fragment, Error> {
    require(n % 8 == 0 && (8..=256).contains(&n), "N", n, "a multiple of 8 up to 256")?;
    bricks_across([64, n], 2, 32)
}

/// The A operand of `wgmma` when it comes from registers: 64 rows of 256 bits.
pub fn wgmma_a(input_bits: i64) -> Result<Fragment, Error> {
    let what = "the input width";
    require(matches!(input_bits, 1 | 8 | 16 | 32), what, input_bits, "1, 8, 16 or 32 bits")?;
    bricks_across([64, 256 / input_bits], 32 / input_bits, input_bits)
}

/// The registers of `ldmatrix` and `stmatrix` for 1, 2 or 4 matrices of 16-bit elements.
///
/// The 8 x 8 matrices are stacked: row `r` is the 16 bytes at the address that thread `r` gives.
/// Values `2i` and `2i + 1` are register `i`.
pub fn ldmatrix(matrices: i64) -> Result<Fragment, Error> {
    let (thread, value) = ([Col(4, 2), Row(8, 1)], [Col(2, 1), Row(matrices, 8)]);
    Fragment::new(stack(matrices)?, Packing::dense(16), thread, value)
}

/// As [`ldmatrix`], with the `.trans` qualifier.
pub fn ldmatrix_trans(matrices: i64) -> Result<Fragment, Error> {
    let (thread, value) = ([Row(4, 2), Col(8, 1)], [Row(2, 1), Row(matrices, 8)]);
    Fragment::new(stack(matrices)?, Packing::dense(16), thread, value)
}

fn stack(matrices: i64) -> Result<[i64; 2], Error> {
    require(matches!(matrices, 1 | 2 | 4), "the number of matrices", matrices, "1, 2 or 4")?;
    Ok([8 * matrices, 8])
}

/// Each warp takes up to 16 rows, and each thread runs of `pack` neighbours in a row.
fn bricks_across([rows, cols]: [i64; 2], pack: i64, bits: i64) -> Result<Fragment, Error> {
    let warp_rows = rows.min(16);
    Fragment::new(
        [rows, cols],
        Packing::dense(bits),
        [Col(4, pack), Row(8, 1), Row(rows / warp_rows, 16)],
        [Col(pack, 1), Row(warp_rows / 8, 8), Col(cols / (4 * pack), 4 * pack)],
    )
}

/// An input of `mma.m8n8k4` on f16, in which each of four pairs of quads has a product of its own.
pub(super) fn quad_pair_input(operand: Operand, along_k: bool) -> Result<Fragment, Error> {
    let (lane, value) = if along_k { (Row(4, 1), Col(4, 1)) } else { (Col(4, 1), Row(4, 1)) };
    Fragment::input(operand, [8, 4], 16, [lane, Block(4, 1), Row(2, 4)], [value])
}

/// The accumulator that goes with [`quad_pair_input`].
pub(super) fn quad_pair_accumulator(bits: i64) -> Result<Fragment, Error> {
    let (lane, value) = if bits == 16 { (Row(2, 2), Col(2, 2)) } else { (Col(2, 2), Row(2, 2)) };
    let thread = [Row(2, 1), lane, Block(4, 1), Row(2, 4)];
    Fragment::new([8, 8], Packing::dense(bits), thread, [Col(2, 1), value, Col(2, 4)])
}
