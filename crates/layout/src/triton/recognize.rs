//! Naming a linear layout: each candidate is built, and taken if it is the same map.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    Bases, Encoded, Encoding,
    bases::{INPUTS, bases_of, order_of},
};
use crate::{Error, LinearLayout};

impl Encoded {
    /// The same map as `#ttg.linear` or `#ttg.shared_linear`, or as a padded one.
    pub fn written_out(&self) -> Result<Self, Error> {
        let linear = self.linear()?;
        let [register, lane, warp, block] = INPUTS.map(|input| bases_of(&linear, input));
        let encoding = match &self.encoding {
            padded @ Encoding::PaddedShared { .. } => padded.clone(),
            shared if shared.is_shared() => {
                Encoding::SharedLinear { offset: bases_of(&linear, "offset"), block }
            }
            _ => Encoding::Linear { register, lane, warp, block },
        };
        Ok(Self { encoding, shape: Some(self.shape()?), ..*self })
    }

    /// The same map under the name that Triton has for it, if it is written out and there is one.
    /// A swizzle is named `nvmma_shared` only if the width of the elements is known.
    pub fn named(&self) -> Result<Self, Error> {
        let (linear, shape) = (self.linear()?, self.shape()?);
        let candidates = match self.encoding {
            Encoding::Linear { .. } => {
                let [sums, operands] = products(&linear);
                [sums, blocked(&linear, &shape), operands].concat()
            }
            Encoding::SharedLinear { .. } => swizzles(&linear, self.element_bits),
            _ => Vec::new(),
        };
        let mut candidates = candidates.into_iter();
        let found = candidates.find(|named| named.linear(&shape).is_ok_and(|map| map == linear));
        Ok(Self { encoding: found.unwrap_or(self.encoding.clone()), shape: Some(shape), ..*self })
    }
}

fn numbers(order: &[usize]) -> Vec<i64> {
    order.iter().map(|&axis| axis as i64).collect()
}

fn powers_of_two(up_to: i64) -> impl Iterator<Item = i64> + Clone {
    (0..=up_to.ilog2()).map(|bit| 1 << bit)
}

fn blocked(linear: &LinearLayout, shape: &[i64]) -> Vec<Encoding> {
    let [register, lane, warp, _] = INPUTS.map(|input| bases_of(linear, input));
    let rank = shape.len();
    // Threads that hold copies may lie along any axis.
    let counts = |bases: &Bases, copies_along: usize| -> Vec<i64> {
        let axis_of =
            |basis: &Vec<i64>| basis.iter().position(|&step| step != 0).unwrap_or(copies_along);
        (0..rank)
            .map(|axis| 1 << bases.iter().filter(|basis| axis_of(basis) == axis).count())
            .collect()
    };
    let first_step = |axis: usize| {
        let steps = lane.iter().chain(&warp).map(|basis| basis[axis]);
        steps.filter(|&step| step != 0).min()
    };
    let orders = [
        order_of(lane.iter().chain(&warp), rank),
        order_of(register.iter(), rank),
        (0..rank).rev().collect(),
        (0..rank).collect(),
    ];
    let mut candidates = Vec::new();
    for (order, copies_along) in
        orders.iter().flat_map(|order| (0..rank).map(move |axis| (order, axis)))
    {
        for unshared in [1, i64::MAX] {
            let size = |axis: usize| first_step(axis).unwrap_or(shape[axis].min(unshared));
            candidates.push(Encoding::Blocked {
                size_per_thread: (0..rank).map(size).collect(),
                threads_per_warp: counts(&lane, copies_along),
                warps_per_cta: counts(&warp, copies_along),
                order: numbers(order),
                cga: Bases::new(),
            });
        }
    }
    candidates
}

/// The accumulators of matrix instructions, and their operands.
fn products(linear: &LinearLayout) -> [Vec<Encoding>; 2] {
    let [_, lanes, warps, _] = INPUTS.map(|input| 1 << linear.bases(input).count());
    let mut sums = Vec::new();
    for down in powers_of_two(warps) {
        let warps_per_cta = vec![down, warps / down];
        let mma = |version, instr_shape| Encoding::NvidiaMma {
            version,
            warps_per_cta: warps_per_cta.clone(),
            instr_shape,
            cga: Bases::new(),
        };
        let mfma = |(side, transposed)| Encoding::Mfma {
            version: 3,
            warps_per_cta: warps_per_cta.clone(),
            instr_shape: vec![side, side, 256 / side],
            transposed,
            tiles_per_warp: vec![1, 1],
            element_bits: 32,
            cga: Bases::new(),
        };
        if lanes == 64 {
            sums.extend([(32, false), (32, true), (16, false), (16, true)].map(mfma));
            continue;
        }
        sums.push(mma(2, vec![16, 8]));
        if down % 4 == 0 {
            sums.extend(powers_of_two(32).map(|bricks| mma(3, vec![16, 8 * bricks, 16])));
        }
    }
    let mut operands = Vec::new();
    for parent in &sums {
        for (operand, k_width) in powers_of_two(32).flat_map(|width| [(0, width), (1, width)]) {
            operands.push(Encoding::DotOperand {
                operand,
                parent: Box::new(parent.clone()),
                k_width,
            });
        }
    }
    [sums, operands]
}

fn swizzles(linear: &LinearLayout, element_bits: Option<i64>) -> Vec<Encoding> {
    let (offset, rank) = (bases_of(linear, "offset"), linear.outputs().len());
    let mut candidates = Vec::new();
    for (swizzle_bytes, transposed) in
        [128, 64, 32].into_iter().flat_map(|bytes| [(bytes, false), (bytes, true)])
    {
        candidates.extend(element_bits.map(|element_bits| Encoding::NvmmaShared {
            swizzle_bytes,
            element_bits,
            transposed,
            fp4_padded: false,
            rank: rank as i64,
            cga: Bases::new(),
        }));
    }
    // The first basis that moves along two axes gives the swizzle's first row and its XOR.
    let is_mixed = |basis: &&Vec<i64>| basis.iter().filter(|&&step| step != 0).count() > 1;
    let order = order_of(offset.iter().filter(|basis| !is_mixed(basis)), rank);
    let mixed: Vec<_> = offset.iter().filter(is_mixed).collect();
    let (vec, per_phase) = mixed.first().map_or((1, 1), |first| (first[order[0]], first[order[1]]));
    let (max_phase, order, cga) = (1 << mixed.len(), numbers(&order), Bases::new());
    candidates.push(Encoding::SwizzledShared { vec, per_phase, max_phase, order, cga });
    candidates
}
