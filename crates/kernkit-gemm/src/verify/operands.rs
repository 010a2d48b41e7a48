//! Random operands, with NaN in every byte that a kernel must not use.

use std::ops::Range;

use core_types::DataType;
use kgraph::number;
use rayon::prelude::*;

use crate::{
    Error, Problem, Role, Tensor,
    expression::{Node, Product},
};

/// A byte that makes a NaN in every type, and that no kernel's NaN has throughout.
pub(crate) const POISON: u8 = 0xff;
/// The bytes on each side of a result that must stay untouched.
pub(crate) const GUARD_BYTES: u64 = 256;
/// The most bytes of inputs that a check makes.
const MOST_INPUT_BYTES: u64 = 12 << 30;
/// Elements are drawn from a table of this many, which is faster than rounding each.
const TABLE: usize = 1 << 12;

/// A problem with values for its inputs.
pub struct Operands {
    problem: Problem,
    /// Each starts with its misalignment.
    buffers: Vec<Vec<u8>>,
    misalignments: Vec<u8>,
}

impl Operands {
    /// Normal values, scaled so that products are near 1. `misalignments` are the addresses
    /// modulo 16 of the inputs and then the results; those left out are 0.
    pub fn random(problem: &Problem, misalignments: &[u8], seed: u64) -> Result<Self, Error> {
        problem.validate()?;
        let total = problem.input_bytes().sum();
        if total > MOST_INPUT_BYTES {
            return Err(Error::HostMemory(total));
        }
        let mut misalignments = misalignments.to_vec();
        misalignments.resize(problem.tensors().count(), 0);
        let mut random = fastrand::Rng::with_seed(seed);
        let buffers = problem.tensors().zip(problem.input_bytes()).enumerate().map(
            |(position, ((_, role, tensor), bytes))| {
                let mut buffer = zeroed(bytes + u64::from(misalignments[position]))?;
                let (misalignment, contents) = buffer.split_at_mut(misalignments[position].into());
                misalignment.fill(POISON);
                if is_read(problem, position) {
                    // 8-bit types have too few small values to be scaled.
                    let is_scaled = role.is_product_operand() && tensor.element.bytes() > 1;
                    let k = problem.shape(position)[usize::from(role == Role::Left)];
                    let scale = if is_scaled { (k as f32).powf(-0.25) } else { 1.0 };
                    fill(contents, tensor.element, scale, &mut random);
                    poison_gaps(contents, runs(problem, position, tensor));
                } else {
                    contents.fill(POISON);
                }
                Ok(buffer)
            },
        );
        Ok(Self {
            problem: problem.clone(),
            buffers: buffers.collect::<Result<_, Error>>()?,
            misalignments,
        })
    }

    /// The problem.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The addresses modulo 16 of the inputs and then the results.
    pub fn misalignments(&self) -> &[u8] {
        &self.misalignments
    }

    /// The bytes of each input, from its first element.
    pub fn inputs(&self) -> Vec<&[u8]> {
        self.buffers
            .iter()
            .zip(&self.misalignments)
            .map(|(buffer, &misalignment)| &buffer[misalignment.into()..])
            .collect()
    }

    pub(crate) fn buffers(&self) -> &[Vec<u8>] {
        &self.buffers
    }

    /// Where a result starts in its buffer.
    pub(super) fn result_start(&self, index: usize) -> usize {
        self.misalignments[self.buffers.len() + index].into()
    }

    pub(crate) fn result_buffer_bytes(&self) -> impl Iterator<Item = u64> {
        let each = self.problem.result_bytes().enumerate();
        each.map(|(index, bytes)| self.result_start(index) as u64 + bytes)
    }
}

/// Whether an input is used, and not only behind a literal 0.
fn is_read(problem: &Problem, input: usize) -> bool {
    let mut nodes = problem.expression.results().iter().flat_map(|it| it.formula.nodes());
    nodes.any(|node| match *node {
        Node::Product(index) => {
            let Product { operands, norm } = problem.expression.products[index];
            operands.contains(&input) || norm.is_some_and(|norm| norm.weight == Some(input))
        }
        Node::EpilogueOperand(position) => position == input,
        _ => false,
    })
}

/// Zeros that take no memory until they are touched.
pub(crate) fn zeroed(bytes: u64) -> Result<Vec<u8>, Error> {
    usize::try_from(bytes)
        .ok()
        .and_then(|bytes| bytemuck::try_zeroed_vec(bytes).ok())
        .ok_or(Error::HostMemory(bytes))
}

/// The tensor's stretches of consecutive elements, in bytes; they rise unless its elements overlap.
pub(super) fn runs(
    problem: &Problem,
    position: usize,
    tensor: &Tensor,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let ([rows, cols], bytes) = (problem.shape(position), u64::from(tensor.element.bytes()));
    let sizes = [rows, cols, problem.batch];
    let is_empty = sizes.contains(&0);
    let mut axes: Vec<_> = tensor
        .all_strides()
        .into_iter()
        .zip(sizes)
        .filter(|&(stride, size)| stride > 0 && size > 1 && !is_empty)
        .collect();
    axes.sort_unstable();
    let mut length = 1;
    axes.retain(|&(stride, size)| {
        let joins = stride <= length;
        length += if joins { stride * (size - 1) } else { 0 };
        !joins
    });
    let count = if is_empty { 0 } else { axes.iter().map(|&(_, size)| size).product() };
    (0..count).map(move |index: u64| {
        let (_, start) = axes.iter().fold((index, 0), |(rest, start), &(stride, size)| {
            (rest / size, start + rest % size * stride)
        });
        (start * bytes) as usize..((start + length) * bytes) as usize
    })
}

fn poison_gaps(contents: &mut [u8], runs: impl Iterator<Item = Range<usize>>) {
    let mut runs: Vec<_> = runs.collect();
    runs.sort_unstable_by_key(|run| run.start);
    for pair in runs.windows(2) {
        contents[pair[0].end.min(pair[1].start)..pair[1].start].fill(POISON);
    }
}

fn fill(contents: &mut [u8], element: DataType, scale: f32, random: &mut fastrand::Rng) {
    let table: [u32; TABLE] = std::array::from_fn(|_| {
        let (radius, angle) =
            ((-2.0 * (1.0 - random.f32()).ln()).sqrt(), std::f32::consts::TAU * random.f32());
        number::encode(element, scale * radius * angle.cos())
    });
    let (seed, draw) =
        (random.u64(..), [draw::<1>, draw::<2>, draw::<4>][element.bytes().ilog2() as usize]);
    let blocks = contents.par_chunks_mut(1 << 20).enumerate();
    blocks.for_each(|(index, block)| {
        draw(block, &table, fastrand::Rng::with_seed(seed ^ index as u64).fork())
    });
}

fn draw<const BYTES: usize>(block: &mut [u8], table: &[u32; TABLE], mut random: fastrand::Rng) {
    for elements in block.as_chunks_mut::<BYTES>().0.chunks_mut(4) {
        let bits = random.u64(..);
        for (index, element) in elements.iter_mut().enumerate() {
            element.copy_from_slice(
                &table[(bits >> (16 * index)) as usize % TABLE].to_le_bytes()[..BYTES],
            );
        }
    }
}
