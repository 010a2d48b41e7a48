//! Random operands, with NaN in every byte that a kernel must not use.

use std::ops::Range;

use core_types::DataType;
use kgraph::number;
use rayon::prelude::*;

use crate::{
    Code, Error, Format, Problem, ProblemError, Role, Tensor,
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
    /// modulo 16 of the inputs and then the results; those left out are 0. The groups of `grouped` are
    /// uneven, and with an odd seed they leave some rows out.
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
            |(position, ((_, _, tensor), bytes))| {
                let mut buffer = zeroed(bytes + u64::from(misalignments[position]))?;
                let (misalignment, contents) = buffer.split_at_mut(misalignments[position].into());
                misalignment.fill(POISON);
                if is_read(problem, position) {
                    fill(contents, tensor.element, &values(problem, position), &mut random);
                    poison_gaps(contents, runs(problem, position, tensor));
                } else {
                    contents.fill(POISON);
                }
                Ok(buffer)
            },
        );
        let buffers = buffers.collect::<Result<_, Error>>()?;
        let mut operands = Self { problem: problem.clone(), buffers, misalignments };
        if let Some(at) = problem.expression.ends.filter(|_| problem.batch > 0) {
            operands.set_ends(&random_ends(problem.size[0], problem.shape(at)[1], seed))?;
        }
        Ok(operands)
    }

    /// A copy of the caller's inputs, each of which holds its tensor.
    pub(crate) fn given(problem: &Problem, inputs: &[&[u8]]) -> Self {
        let buffers = inputs
            .iter()
            .zip(problem.input_bytes())
            .map(|(input, bytes)| input[..bytes as usize].to_vec());
        let misalignments = vec![0; problem.tensors().count()];
        Self { problem: problem.clone(), buffers: buffers.collect(), misalignments }
    }

    /// Copies the results' elements, and nothing between them, out of buffers with guards.
    pub(crate) fn copy_results(&self, buffers: &[Vec<u8>], results: &mut [&mut [u8]]) {
        for (index, (tensor, to)) in self.problem.results().zip(results).enumerate() {
            let from = &buffers[index][GUARD_BYTES as usize + self.result_start(index)..];
            for run in runs(&self.problem, self.buffers.len() + index, tensor) {
                to[run.clone()].copy_from_slice(&from[run]);
            }
        }
    }

    /// Gives `grouped` these ends in place of random ones: one for each expert.
    pub fn set_ends(&mut self, ends: &[i32]) -> Result<(), Error> {
        let at = self.problem.expression.ends.filter(|_| self.problem.batch > 0);
        let (expected, given) = (at.map_or(0, |at| self.problem.shape(at)[1] as usize), ends.len());
        if expected != given {
            return Err(ProblemError::Count { what: "experts", expected, given }.into());
        }
        for (at, (expert, end)) in at.into_iter().cycle().zip((0..).zip(ends)) {
            let start = self.problem.inputs[at].offset([0, expert, 0]);
            let contents = &mut self.buffers[at][self.misalignments[at].into()..];
            contents[start..][..4].copy_from_slice(&end.to_le_bytes());
        }
        Ok(())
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
            let codes = problem.expression.form_of(input).map_or(input, |(_, form)| form.codes);
            operands.contains(&codes) || norm.is_some_and(|norm| norm.weight == Some(input))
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
    let sizes = [rows, cols, problem.matrices(position)];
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

/// How an input's elements are distributed.
enum Values {
    /// With this deviation.
    Normal(f32),
    Between(f32, f32),
    /// Integers from the first up to the second, or their low bits.
    Integers(i64, i64),
    /// Words that have the first one's bits, and any of the second's.
    Bits(u32, u32),
}

/// As [`values`]. An 8-bit float is below 2, and a scale is from a power of two to twice that,
/// with the digits of `Bf16`.
fn prepacked_values(code: Code, role: Role, k: u64, size: f32) -> Values {
    let power = |deviation: f32| (size / deviation).to_bits() & 0xff << 23;
    match (role, code) {
        (Role::GroupIndex, _) => Values::Integers(-1, k as i64 + 1),
        (Role::Scales, Code::Mxfp4) => {
            Values::Bits((power(3.0) >> 24 << 1) * 0x0101_0101, 0x0101_0101)
        }
        (Role::Scales, Code::Int4) => Values::Bits(power(6.5), 0x007f_000f),
        (Role::Scales, _) => {
            Values::Bits(power(if code == Code::Int8 { 74.0 } else { 0.5 }), 0x007f_0000)
        }
        (_, Code::E4m3 | Code::E5m2) => Values::Bits(0, 0xbfbf_bfbf),
        _ => Values::Bits(0, u32::MAX),
    }
}

/// Each side of a product is about `k^-1/4` in size, but for plain 8-bit types, which have too few
/// small values.
fn values(problem: &Problem, position: usize) -> Values {
    const INT8_DEVIATION: f32 = 50.0;
    let (role, element) =
        (problem.expression.operands()[position].role, problem.inputs[position].element);
    let form = problem.expression.form_of(position).map(|(_, form)| form);
    let codes = form.map_or(position, |form| form.codes);
    let k = problem.extents(codes)
        [usize::from(problem.expression.operands()[codes].role == Role::Left)];
    let size = (k.max(1) as f32).powf(-0.25);
    match (role, form) {
        (_, Some(form)) if let Format::Prepacked(code) = form.format => {
            prepacked_values(code, role, problem.k_of(codes), size)
        }
        (Role::Scales, Some(form)) if form.format == Format::Mxfp4 => {
            let exponent = 127 + (size / 3.0).log2().round() as i64;
            Values::Integers(exponent - 1, exponent + 2)
        }
        (Role::Scales, _) => {
            let scale = match problem.inputs[codes].element {
                DataType::I8 => size / INT8_DEVIATION,
                DataType::I32 => size / 6.5,
                _ => size,
            };
            Values::Between(0.4 * scale, 1.6 * scale)
        }
        (Role::GroupIndex, Some(form)) => {
            Values::Integers(0, form.turned(problem.shape(form.scales))[0].max(1) as i64)
        }
        _ if element == DataType::I8 => Values::Normal(INT8_DEVIATION),
        _ if element.is_integer() => Values::Integers(0, 1 << 32),
        _ if role.is_product_operand() && element.bytes() > 1 => Values::Normal(size),
        _ => Values::Normal(1.0),
    }
}

/// About one group in eight is empty.
fn random_ends(rows: u64, experts: u64, seed: u64) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let used = rows - rows * (seed % 2) / 5;
    let shares: Vec<_> = (0..experts).map(|_| (random.f64() - 0.125).max(1e-9)).collect();
    let total: f64 = shares.iter().sum();
    let ends = shares.iter().scan(0.0, |sum, share| {
        *sum += share;
        Some((*sum / total * used as f64).round() as i32)
    });
    ends.collect()
}

fn fill(contents: &mut [u8], element: DataType, values: &Values, random: &mut fastrand::Rng) {
    let table: [u32; TABLE] = std::array::from_fn(|_| match *values {
        Values::Normal(deviation) => {
            let (radius, angle) =
                ((-2.0 * (1.0 - random.f32()).ln()).sqrt(), std::f32::consts::TAU * random.f32());
            number::encode(element, deviation * radius * angle.cos())
        }
        Values::Between(low, high) => number::encode(element, low + (high - low) * random.f32()),
        Values::Integers(low, high) => random.i64(low..high) as u32,
        Values::Bits(set, free) => set | random.u32(..) & free,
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
