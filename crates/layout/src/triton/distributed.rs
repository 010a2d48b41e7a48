//! The encodings of tensors in registers.

use alloc::vec::Vec;

use super::{
    Bases, Encoding,
    bases::{
        Input::{Lane, Register, Warp},
        Placement, order_of, permutation, shape_per_cta,
    },
};
use crate::{Error, error::require};

const NO_PARENT: Error = Error::Unsupported(
    "the parent of a dot operand is a blocked, nvidia_mma or amd_mfma encoding of rank 2 or 3",
);

pub(super) fn tile(encoding: &Encoding) -> Result<Vec<i64>, Error> {
    Ok(cover(encoding, None)?.covered)
}

pub(super) fn place(encoding: &Encoding, shape: &[i64]) -> Result<Placement, Error> {
    cover(encoding, Some(shape))
}

/// The pattern on `shape`, which has the encoding's rank, or else on its own tile.
fn cover(encoding: &Encoding, shape: Option<&[i64]>) -> Result<Placement, Error> {
    let cga = match encoding {
        Encoding::Slice { dim, parent } => return slice(*dim, parent, shape),
        Encoding::Linear { register, lane, warp, block } => {
            let mut placement = Placement::of([register, lane, warp, block])?;
            if let Some(shape) = shape {
                for axis in order_of(register.iter(), shape.len()) {
                    placement.fill(axis, shape[axis])?;
                }
                placement.clip(shape);
                placement.drop_copies();
            }
            return Ok(placement);
        }
        Encoding::DotOperand { operand, parent, .. } => {
            let k = Axes::of_operand(*operand, tile(parent)?.len())?.k;
            let mut cga = cga_of(parent)?.clone();
            // Triton lets CTAs split K only for MFMA.
            if !matches!(**parent, Encoding::Mfma { .. }) {
                cga.iter_mut().for_each(|basis| basis[k] = 0);
            }
            cga
        }
        other => cga_of(other)?.clone(),
    };
    let per_cta = shape.map(|shape| shape_per_cta(shape, &cga)).transpose()?;
    let extent = |axis: usize| per_cta.as_ref().map_or(1, |shape| shape[axis]);
    let (mut placement, order) = one_cta(encoding, &extent)?;
    for axis in order {
        placement.fill(axis, extent(axis))?;
    }
    if let Some(per_cta) = &per_cta {
        placement.clip(per_cta);
    }
    placement.spread(&cga)?;
    if let Some(shape) = shape {
        placement.clip(shape);
    }
    placement.drop_copies();
    Ok(placement)
}

fn cga_of(encoding: &Encoding) -> Result<&Bases, Error> {
    match encoding {
        Encoding::Blocked { cga, .. }
        | Encoding::NvidiaMma { cga, .. }
        | Encoding::Mfma { cga, .. } => Ok(cga),
        _ => Err(NO_PARENT),
    }
}

fn slice(dim: i64, parent: &Encoding, shape: Option<&[i64]>) -> Result<Placement, Error> {
    if parent.is_shared() {
        return Err(Error::Unsupported("the parent of a slice is an encoding of registers"));
    }
    let mut placement = cover(parent, None)?;
    let rank = placement.covered.len() as i64;
    require(rank > 1 && (0..rank).contains(&dim), "dim", dim, "one of the parent's two or more")?;
    if let Some(shape) = shape {
        let mut whole = shape.to_vec();
        whole.insert(dim as usize, 1);
        placement = cover(parent, Some(&whole))?;
    }
    placement.remove_axis(dim as usize);
    placement.drop_copies();
    Ok(placement)
}

/// The pattern of one CTA, and the order of the axes along which further registers repeat it.
fn one_cta(
    encoding: &Encoding,
    extent: &dyn Fn(usize) -> i64,
) -> Result<(Placement, Vec<usize>), Error> {
    match encoding {
        Encoding::Blocked { size_per_thread, threads_per_warp, warps_per_cta, order, .. } => {
            blocked([size_per_thread, threads_per_warp, warps_per_cta], order)
        }
        Encoding::NvidiaMma { version, warps_per_cta, instr_shape, .. } => {
            let mma = Mma::new(*version, warps_per_cta, instr_shape)?;
            let Axes { outer, k: n, order } = Axes::of_operand(0, warps_per_cta.len())?;
            let mut placement = mma.bricks([outer, n], [mma.m, mma.n], 2)?;
            placement.repeat_all(Warp, &mma.warp_order, warps_per_cta)?;
            Ok((placement, order))
        }
        Encoding::Mfma { .. } => mfma_accumulator(encoding, extent),
        Encoding::DotOperand { operand, parent, k_width } => {
            dot_operand(*operand, parent, *k_width, extent)
        }
        _ => Err(NO_PARENT),
    }
}

fn blocked(counts: [&[i64]; 3], order: &[i64]) -> Result<(Placement, Vec<usize>), Error> {
    let (mut placement, order) = (Placement::new(order.len())?, permutation(order)?);
    for (input, counts) in [Register, Lane, Warp].into_iter().zip(counts) {
        placement.repeat_all(input, &order, counts)?;
    }
    Ok((placement, order))
}

/// The axes of an operand: M or N, K, and the order K, M or N, batch.
struct Axes {
    outer: usize,
    k: usize,
    order: Vec<usize>,
}

impl Axes {
    fn of_operand(operand: i64, rank: usize) -> Result<Self, Error> {
        require(matches!(operand, 0 | 1), "opIdx", operand, "0 or 1")?;
        require(matches!(rank, 2 | 3), "the rank of a product", rank as i64, "2 or 3")?;
        let (outer, k) = if operand == 0 { (rank - 2, rank - 1) } else { (rank - 1, rank - 2) };
        Ok(Self { outer, k, order: [k, outer, 0][..rank].into() })
    }
}

/// One warp's `mma` or quarter of a `wgmma`.
struct Mma {
    m: i64,
    n: i64,
    warp_order: Vec<usize>,
}

impl Mma {
    fn new(version: i64, warps_per_cta: &[i64], instr_shape: &[i64]) -> Result<Self, Error> {
        let rank = warps_per_cta.len();
        let (m, n, warp_order) = match (version, instr_shape) {
            (2, &[m, n] | &[_, m, n]) => (m, n, (0..rank).rev().collect()),
            (3, &[m, n, _]) => (m, n, (0..rank).collect()),
            (2 | 3, _) => {
                return Err(Error::Unsupported("instrShape is [M, N], or [M, N, K] in version 3"));
            }
            _ => {
                return Err(Error::Parameter {
                    what: "versionMajor",
                    value: version,
                    allowed: "2 or 3",
                });
            }
        };
        require(matches!(m, 8 | 16), "M of instrShape", m, "8 or 16")?;
        require(n >= 8 && n.count_ones() == 1, "N of instrShape", n, "a power of two from 8")?;
        Ok(Self { m, n, warp_order })
    }

    /// Bricks of 8 rows with a quad of lanes on each, and `run` neighbours in each lane.
    fn bricks(
        &self,
        [down, across]: [usize; 2],
        [rows, cols]: [i64; 2],
        run: i64,
    ) -> Result<Placement, Error> {
        let mut placement = Placement::new(self.warp_order.len())?;
        placement.repeat(Register, across, run)?;
        placement.repeat(Lane, across, 4)?;
        placement.repeat(Lane, down, 8)?;
        placement.fill(down, rows)?;
        placement.fill(across, cols)?;
        Ok(placement)
    }
}

fn mfma_extents(instr_shape: &[i64]) -> Result<[i64; 2], Error> {
    match *instr_shape {
        [m, n] | [m, n, _] if matches!((m, n), (32, 32) | (16, 16) | (4, 64) | (64, 4)) => {
            Ok([m, n])
        }
        _ => Err(Error::Unsupported("instrShape starts with 32, 32 or 16, 16 or 4, 64 or 64, 4")),
    }
}

fn mfma_accumulator(
    encoding: &Encoding,
    extent: &dyn Fn(usize) -> i64,
) -> Result<(Placement, Vec<usize>), Error> {
    let Encoding::Mfma {
        warps_per_cta: warps,
        instr_shape,
        transposed,
        tiles_per_warp,
        element_bits,
        ..
    } = encoding
    else {
        return Err(NO_PARENT);
    };
    let rank = warps.len();
    let ([m, n], Axes { outer: rows, k: cols, order }) =
        (mfma_extents(instr_shape)?, Axes::of_operand(0, rank)?);
    if tiles_per_warp.len() != rank {
        return Err(Error::Rank { given: tiles_per_warp.len(), rank });
    }
    let ([down, across], [height, width]) =
        if *transposed { ([cols, rows], [n, m]) } else { ([rows, cols], [m, n]) };
    if height > width {
        return Err(Error::Unsupported(
            "a 64 x 4 MFMA must be transposed, and a 4 x 64 one must not",
        ));
    }
    let mut placement = Placement::new(rank)?;
    placement.repeat(Register, down, if *element_bits == 64 { 1 } else { 4 })?;
    placement.repeat(Lane, across, width)?;
    placement.repeat(Lane, down, 64 / width)?;
    placement.fill(down, height)?;
    for axis in order.iter().copied() {
        placement.repeat(Register, axis, tiles_per_warp[axis])?;
        placement.repeat(Warp, axis, warps[axis])?;
        placement.fill(axis, extent(axis))?;
    }
    Ok((placement, order))
}

fn dot_operand(
    operand: i64,
    parent: &Encoding,
    k_width: i64,
    extent: &dyn Fn(usize) -> i64,
) -> Result<(Placement, Vec<usize>), Error> {
    let rank = tile(parent)?.len();
    let Axes { outer, k, order } = Axes::of_operand(operand, rank)?;
    // Threads that split the other operand hold copies of this one.
    let share = |placement: &mut Placement, input, order: &[usize], counts: &[i64]| {
        order.iter().try_for_each(|&axis| {
            if axis == k {
                placement.copy(input, counts[axis])
            } else {
                placement.repeat(input, axis, counts[axis])
            }
        })
    };
    let has_width = k_width > 0 || matches!(parent, Encoding::Blocked { .. });
    require(has_width, "kWidth", k_width, "given for an operand of a matrix instruction")?;
    match parent {
        Encoding::Blocked { size_per_thread, threads_per_warp, warps_per_cta, order, .. } => {
            let (mut placement, order) = (Placement::new(rank)?, permutation(order)?);
            let mut values = size_per_thread.clone();
            values[k] = extent(k);
            placement.repeat_all(Register, &order, &values)?;
            share(&mut placement, Lane, &order, threads_per_warp)?;
            share(&mut placement, Warp, &order, warps_per_cta)?;
            Ok((placement, order))
        }
        Encoding::NvidiaMma { version, warps_per_cta, instr_shape, .. } => {
            let mma = Mma::new(*version, warps_per_cta, instr_shape)?;
            let rows = if operand == 0 { mma.m } else { 8 };
            let steps = if mma.m == 8 { 4 } else { 8 };
            let mut placement =
                mma.bricks([outer, k], [rows, k_width.saturating_mul(steps)], k_width)?;
            share(&mut placement, Warp, &mma.warp_order, warps_per_cta)?;
            Ok((placement, order))
        }
        Encoding::Mfma { warps_per_cta, instr_shape, tiles_per_warp, .. } => {
            let side = mfma_extents(instr_shape)?[operand as usize];
            let mut placement = Placement::new(rank)?;
            placement.repeat(Register, k, k_width)?;
            placement.repeat(Lane, outer, side)?;
            placement.repeat(Lane, k, 64 / side)?;
            if side == 64 {
                placement.repeat(Register, k, 16)?;
            }
            placement.fill(k, extent(k))?;
            placement.repeat(Register, outer, tiles_per_warp[outer])?;
            let warp_order = [rank - 1, rank - 2, 0];
            share(&mut placement, Warp, &warp_order[..rank], warps_per_cta)?;
            Ok((placement, order))
        }
        _ => Err(NO_PARENT),
    }
}
