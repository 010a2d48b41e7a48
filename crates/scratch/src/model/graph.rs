//! What the formats have in common: tensors with lifetimes, and operations that can share bytes.

use std::ops::Range;

use super::error::ModelError;
use crate::{Buffer, MAX_BYTES, View, header::UniqueNames};

/// Every tensor starts at a multiple of this, as TFLite Micro's do.
pub const ALIGNMENT: u64 = 16;
/// The most subgraphs within each other.
pub const MAX_NESTING: usize = 24;

/// Which tensors may share bytes while both are live. It depends on the kernels that run the plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    /// None do.
    None,
    /// A reshape lies in its input, and so may the parts of a split, a slice or a concatenation.
    Views,
    /// Besides, an elementwise or row-wise operation may overwrite an input that nothing else needs.
    #[default]
    InPlace,
}

#[derive(Clone, Debug)]
pub(super) struct Tensor {
    pub(super) name: String,
    pub(super) shape: Vec<u64>,
    pub(super) bytes: u64,
    /// Empty until it is first used.
    pub(super) lifetime: Range<i64>,
    pub(super) uses: u64,
}

/// How an operation's output can share bytes with its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It has the bytes of the first input, unchanged.
    Reshape,
    /// Each element, or each row, is written after all that it needs of the first `inputs` is read.
    InPlace {
        inputs: usize,
    },
    Concat,
    /// The outputs are the parts of this input.
    Split {
        input: usize,
    },
    /// It is a run of the first input's bytes.
    #[cfg(feature = "onnx")]
    Slice {
        offset: u64,
    },
}

/// An operation. Weights and absent inputs are `None`.
#[derive(Clone, Debug)]
pub(super) struct Operation {
    pub(super) kind: Kind,
    pub(super) inputs: Vec<Option<usize>>,
    pub(super) outputs: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Graph {
    pub(super) tensors: Vec<Tensor>,
    pub(super) operations: Vec<Operation>,
    /// The present instant, while the graph is built.
    pub(super) now: i64,
    /// Whether a buffer's size is rounded up to the alignment.
    pub(super) pads_sizes: bool,
}

impl Graph {
    /// Adds a tensor with elements of `bits` each, and returns its position.
    pub(super) fn add(
        &mut self,
        name: &str,
        shape: Vec<u64>,
        bits: u64,
    ) -> Result<usize, ModelError> {
        let bits = shape.iter().try_fold(bits, |bits, &extent| bits.checked_mul(extent));
        let bytes = bits.map(|bits| bits.div_ceil(8)).filter(|&bytes| bytes <= MAX_BYTES);
        let too_large = || ModelError::Tensor { name: name.into(), cause: "is too large".into() };
        let (name, bytes) = (name.into(), bytes.ok_or_else(too_large)?);
        self.tensors.push(Tensor { name, shape, bytes, lifetime: 0..0, uses: 0 });
        Ok(self.tensors.len() - 1)
    }

    /// Makes a tensor live up to the present instant.
    pub(super) fn keep(&mut self, tensor: usize) {
        let lifetime = &mut self.tensors[tensor].lifetime;
        *lifetime = if lifetime.is_empty() { self.now } else { lifetime.start }..self.now + 1;
    }

    /// The same, for a tensor that is read or written.
    pub(super) fn access(&mut self, tensor: usize) {
        self.keep(tensor);
        self.tensors[tensor].uses += 1;
    }

    /// Makes the names fit to be ids.
    pub(super) fn with_ids(mut self) -> Self {
        let mut names = UniqueNames::default();
        for (index, Tensor { name, .. }) in self.tensors.iter_mut().enumerate() {
            let plain = name.replace(|c: char| c.is_whitespace() || c.is_control(), "_");
            let plain = plain.trim_start_matches('\'');
            *name =
                names.claim(if plain.is_empty() { format!("tensor{index}") } else { plain.into() });
        }
        self
    }

    /// A buffer for each tensor. With `parts`, some are views of a part of another.
    pub(super) fn buffers(&self, sharing: Sharing, parts: bool) -> Vec<Buffer> {
        let buffer = |Tensor { lifetime, bytes, .. }: &Tensor| {
            let size = bytes.next_multiple_of(if self.pads_sizes { ALIGNMENT } else { 1 });
            Buffer::new(lifetime.clone(), size).aligned(ALIGNMENT)
        };
        let mut sharer = Sharer {
            tensors: &self.tensors,
            buffers: self.tensors.iter().map(buffer).collect(),
            wholes: (0..self.tensors.len()).collect(),
        };
        for Operation { kind, inputs, outputs } in
            self.operations.iter().filter(|_| sharing > Sharing::None)
        {
            match (*kind, &inputs[..], &outputs[..]) {
                (Kind::Reshape, &[Some(input), ..], &[output])
                    if self.tensors[input].bytes == self.tensors[output].bytes =>
                {
                    sharer.view(output, input, 0);
                    sharer.wholes[output] = sharer.wholes[input];
                }
                (Kind::InPlace { inputs: count }, _, &[output]) if sharing == Sharing::InPlace => {
                    inputs
                        .iter()
                        .take(count)
                        .flatten()
                        .for_each(|&input| sharer.reuse(output, input));
                }
                (Kind::Concat, _, &[output]) if parts => sharer.concat(inputs, output),
                (Kind::Split { input }, ..) if parts => {
                    inputs
                        .get(input)
                        .into_iter()
                        .flatten()
                        .for_each(|&input| sharer.split(input, outputs));
                }
                #[cfg(feature = "onnx")]
                (Kind::Slice { offset }, &[Some(input), ..], &[output]) if parts => {
                    sharer.view(output, input, offset)
                }
                _ => {}
            }
        }
        sharer.buffers
    }
}

struct Sharer<'a> {
    tensors: &'a [Tensor],
    buffers: Vec<Buffer>,
    /// For each tensor, the first that it is a reshape of, or itself.
    wholes: Vec<usize>,
}

impl Sharer<'_> {
    /// Makes `part` a view, unless it is one or that breaks its alignment.
    fn view(&mut self, part: usize, base: usize, offset: u64) {
        let fits = offset.saturating_add(self.buffers[part].size) <= self.buffers[base].size;
        if fits && offset.is_multiple_of(ALIGNMENT) && self.buffers[part].view.is_none() {
            self.buffers[part].view = Some(View { base, offset });
        }
    }

    fn reuse(&mut self, output: usize, input: usize) {
        let [new, old] = [output, input].map(|tensor| &self.tensors[tensor]);
        let elements = |tensor: &Tensor| tensor.shape.iter().copied().fold(1, u64::saturating_mul);
        if (new.bytes, elements(new)) == (old.bytes, elements(old))
            && old.lifetime.end == new.lifetime.start + 1
            && !self.buffers[output].in_place_of.contains(&input)
        {
            self.buffers[output].in_place_of.push(input);
        }
    }

    fn concat(&mut self, inputs: &[Option<usize>], output: usize) {
        let Some(inputs) = inputs.iter().copied().collect::<Option<Vec<_>>>() else { return };
        for (&input, offset) in inputs.iter().zip(self.runs(output, &inputs)) {
            self.view(self.wholes[input], output, offset);
        }
    }

    fn split(&mut self, input: usize, outputs: &[usize]) {
        for (&output, offset) in outputs.iter().zip(self.runs(input, outputs)) {
            self.view(output, input, offset);
        }
    }

    /// Where each of `parts` starts in `whole`, if each is one run of its bytes; else nothing.
    fn runs(&self, whole: usize, parts: &[usize]) -> Vec<u64> {
        let whole = &self.tensors[whole];
        let is_run = |part: &Tensor| {
            let same = whole.shape.iter().zip(&part.shape).take_while(|(a, b)| a == b).count();
            part.bytes == whole.bytes
                || (part.shape.len() == whole.shape.len()
                    && whole.shape[..same].iter().all(|&n| n == 1))
        };
        let (mut offsets, mut total) = (Vec::new(), 0u64);
        for part in parts.iter().map(|&part| &self.tensors[part]) {
            if !is_run(part) {
                return Vec::new();
            }
            offsets.push(total);
            total = total.saturating_add(part.bytes);
        }
        if total == whole.bytes { offsets } else { Vec::new() }
    }
}
