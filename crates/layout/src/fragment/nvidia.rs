//! Fragments of `mma.sync`, `wgmma`, `ldmatrix` and `stmatrix`.
//!
//! All are made of one brick: 8 rows with a quad of threads on each. Values are numbered as the
//! PTX manual numbers them, so consecutive values fill a register from its low bits.

use super::{
    Digit::{Col, Row},
    Fragment,
};
use crate::{Error, Operand, error::require};

/// An operand of `mma.sync` with the shape `m`, N = 8, `k` and inputs of `input_bits` bits.
///
/// ```
/// use layout::{Operand, fragment::nvidia};
///
/// let a = nvidia::mma(Operand::A, 16, 16, 16)?; // m16n8k16 of f16 or bf16
/// assert_eq!(a.position(5, 2)?, [9, 2]);
/// # Ok::<(), layout::Error>(())
/// ```
pub fn mma(operand: Operand, m: i64, k: i64, input_bits: i64) -> Result<Fragment, Error> {
    let pack = per_register(input_bits)?;
    require(m == 8 || m == 16, "M", m, "8 or 16")?;
    let bricks = k / (4 * pack);
    let most = if m == 8 {
        1
    } else if input_bits == 64 {
        4
    } else {
        2
    };
    let exists = k % (4 * pack) == 0 && matches!(bricks, 1 | 2 | 4) && bricks <= most;
    require(exists, "K", k, "one that mma.sync has for this M and type")?;
    match operand {
        Operand::A => bricks_across([m, k], pack),
        Operand::B => Fragment::new(
            [k, 8],
            &[Row(4, pack), Col(8, 1)],
            &[Row(pack, 1), Row(bricks, 4 * pack)],
        ),
        Operand::C | Operand::D => bricks_across([m, 8], 2),
    }
}

/// The 64 x `n` accumulator of `wgmma` over a warpgroup's 128 threads.
pub fn wgmma_accumulator(n: i64) -> Result<Fragment, Error> {
    require(n % 8 == 0 && (8..=256).contains(&n), "N", n, "a multiple of 8 up to 256")?;
    bricks_across([64, n], 2)
}

/// The A operand of `wgmma` when it comes from registers: 64 rows of 256 bits.
pub fn wgmma_a(input_bits: i64) -> Result<Fragment, Error> {
    let what = "the input width";
    require(matches!(input_bits, 1 | 8 | 16 | 32), what, input_bits, "1, 8, 16 or 32 bits")?;
    bricks_across([64, 256 / input_bits], 32 / input_bits)
}

/// The registers of `ldmatrix` and `stmatrix` for 1, 2 or 4 matrices of 16-bit elements.
///
/// The 8 x 8 matrices are stacked: row `r` is the 16 bytes at the address that thread `r` gives.
/// Values `2i` and `2i + 1` are register `i`.
pub fn ldmatrix(matrices: i64) -> Result<Fragment, Error> {
    Fragment::new(stack(matrices)?, &[Col(4, 2), Row(8, 1)], &[Col(2, 1), Row(matrices, 8)])
}

/// As [`ldmatrix`], with the `.trans` qualifier.
pub fn ldmatrix_trans(matrices: i64) -> Result<Fragment, Error> {
    Fragment::new(stack(matrices)?, &[Row(4, 2), Col(8, 1)], &[Row(2, 1), Row(matrices, 8)])
}

fn stack(matrices: i64) -> Result<[i64; 2], Error> {
    require(matches!(matrices, 1 | 2 | 4), "the number of matrices", matrices, "1, 2 or 4")?;
    Ok([8 * matrices, 8])
}

fn per_register(bits: i64) -> Result<i64, Error> {
    let known = matches!(bits, 1 | 4 | 8 | 16 | 32 | 64);
    require(known, "the input width", bits, "1, 4, 8, 16, 32 or 64 bits")?;
    Ok((32 / bits).max(1))
}

/// Each warp takes up to 16 rows, and each thread runs of `pack` neighbours in a row.
fn bricks_across([rows, cols]: [i64; 2], pack: i64) -> Result<Fragment, Error> {
    let warp_rows = rows.min(16);
    Fragment::new(
        [rows, cols],
        &[Col(4, pack), Row(8, 1), Row(rows / warp_rows, 16)],
        &[Col(pack, 1), Row(warp_rows / 8, 8), Col(cols / (4 * pack), 4 * pack)],
    )
}
