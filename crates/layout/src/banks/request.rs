//! An access as a person asks about it: by an instruction's name, by a thread-value layout, or both.

use alloc::{boxed::Box, format, vec, vec::Vec};
use core::str::FromStr;

use super::{Access, AccessKind, SharedTile, operation::Operation};
use crate::{
    Arch, EvalError, Evaluator, Operand, ThreadValues, TileLayout, eval_error::quoted,
    expression::Term, thread_values::Joined, triton::Encoded,
};

/// An access that becomes an [`Access`] once its tile is known.
///
/// | Text | Means |
/// |---|---|
/// | `ldmatrix.x4`, `cp.async`, `ld.b64` | the whole tile, row after row |
/// | `mma.m16n8k16.f32.f16 A`, a thread-value layout, an encoding | these threads and values, repeated over the tile, by the widest instruction that can |
/// | `ld.b32 mma.m16n8k16.f32.f16 A` | the same, by this instruction |
/// | `ldmatrix.x4 (16,2):(1,128)` | only these lanes, as in [`Access`] |
///
/// ```
/// use layout::{Arch, banks::SharedTile, layout};
///
/// let tile = SharedTile::new(layout!("(64,64):(64,1)").into(), 2, Arch::Sm(90))?;
/// let read = tile.access(&"mma.m16n8k16.f32.f16 B".parse()?)?;
/// assert_eq!(read.instruction().to_string(), "ldmatrix.x4.trans");
/// assert_eq!((tile.cost(&read)?.wavefronts, tile.cost(&read)?.ideal), (512, 64));
/// # Ok::<(), layout::EvalError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Request {
    operation: Option<Operation>,
    pattern: Pattern,
    /// Whether an instruction that is left open stores.
    stores: bool,
    repeats_lanes: bool,
    arch: Option<Arch>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Rows,
    /// Lanes, or threads and values on the tile's own indices.
    Layout(Box<TileLayout>),
    ThreadValues(Box<ThreadValues>),
    /// An encoding without a shape takes the tile's.
    Encoded(Box<Encoded>),
}

impl Request {
    /// Reads `text`, in which the names that `evaluator` knows may be used.
    pub fn read(text: &str, evaluator: &mut Evaluator) -> Result<Self, EvalError> {
        let (name, rest) = split_name(text.trim());
        let is_amd = name.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("ds_"));
        let (operation, arch) = (Operation::named(name)?, is_amd.then_some(Arch::Cdna(3)));
        let request =
            Self { operation, pattern: Pattern::Rows, stores: false, repeats_lanes: false, arch };
        match operation {
            Some(_) if rest.trim().is_empty() => Ok(request),
            Some(_) => request.with_pattern(evaluator.term(rest)?),
            None => request.with_pattern(evaluator.term(text)?),
        }
    }

    fn with_pattern(mut self, term: Term) -> Result<Self, EvalError> {
        self.pattern = match term {
            Term::Name(name) if self.operation.is_none() => {
                self.operation = Some(operation_named(&name)?);
                Pattern::Rows
            }
            Term::Atom(atom) if let Some(operation) = Operation::named(&atom.name)? => {
                self.operation = self.operation.or(Some(operation));
                Pattern::Rows
            }
            Term::Atom(atom) => {
                let is_copy = atom.instruction.fragment(Operand::C).is_none();
                let operand = atom.operand.unwrap_or(if is_copy { Operand::D } else { Operand::A });
                self.stores = matches!(operand, Operand::C | Operand::D)
                    && !atom.name.starts_with("tcgen05.st");
                self.arch = Some(match atom.instruction.arch() {
                    Arch::Sm(capability) => Arch::Sm(capability.max(90)),
                    other => other,
                });
                let in_tensor_memory = atom.name.starts_with("tcgen05.mma");
                if in_tensor_memory && self.stores {
                    return Err(EvalError::new(
                        "the sums of tcgen05.mma lie in tensor memory: name the tcgen05.ld that reads them",
                    ));
                }
                // These read their inputs from shared memory as matrices of 8 rows of 16 bytes.
                if (in_tensor_memory || atom.name.starts_with("wgmma"))
                    && !self.stores
                    && self.operation.is_none()
                {
                    let kind = AccessKind::Matrices { count: 1, stores: false, transposed: false };
                    self.operation = Some(Operation { kind, bytes: Some(16) });
                    return Ok(self);
                }
                Pattern::ThreadValues(Box::new(atom.pairs_of(operand)?))
            }
            Term::ThreadValues(pairs, copy) => {
                if let (None, Some(copy)) = (self.operation, copy) {
                    self.operation = Some(operation_named(&copy)?);
                }
                Pattern::ThreadValues(pairs)
            }
            Term::Encoded(encoded, _) => {
                let linear = encoded.linear()?;
                if linear.bases("block").count() > 0 {
                    return Err(EvalError::new(
                        "the encoding spans several CTAs: give that of one, without CGALayout",
                    ));
                }
                self.arch =
                    self.arch.or((linear.bases("lane").count() == 6).then_some(Arch::Cdna(3)));
                Pattern::Encoded(encoded)
            }
            other => Pattern::Layout(Box::new(other.plain()?)),
        };
        Ok(self)
    }

    /// Lets lanes that are given one by one repeat over the whole tile, as the other forms do.
    pub fn over_whole_tile(self) -> Self {
        Self { repeats_lanes: true, ..self }
    }

    /// An architecture that the text points to, as `ds_read_b128` does to AMD's.
    pub const fn arch(&self) -> Option<Arch> {
        self.arch
    }
}

impl FromStr for Request {
    type Err = EvalError;

    fn from_str(text: &str) -> Result<Self, EvalError> {
        Self::read(text, &mut Evaluator::default())
    }
}

/// Splits at the first space outside a template's brackets.
fn split_name(text: &str) -> (&str, &str) {
    let mut depth = 0;
    let ends = |letter: char| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        depth == 0 && letter.is_whitespace()
    };
    text.split_once(ends).unwrap_or((text, ""))
}

fn operation_named(name: &str) -> Result<Operation, EvalError> {
    Operation::named(name)?.ok_or_else(|| {
        EvalError::new(format!(
            "{} is none of ld, st, ds_read, ds_write, ldmatrix, stmatrix, cp.async, a matrix instruction, \
             and CuTe's atoms for them",
            quoted(name)
        ))
    })
}

impl SharedTile {
    /// The instruction and the lanes that `request` comes to on this tile.
    pub fn access(&self, request: &Request) -> Result<Access, EvalError> {
        let pairs = match (&request.pattern, request.operation) {
            (Pattern::Rows, _) => None,
            (Pattern::Layout(lanes), Some(Operation { kind, bytes: Some(bytes) })) => {
                // No layout is valid in both readings unless they come to the same: the values
                // of a vector are neighbours, and the starts of vectors are not.
                let as_lanes = Access::new(kind, bytes, **lanes)
                    .and_then(|access| self.addresses(&access).map(|_| access));
                match as_lanes {
                    Ok(access) if request.repeats_lanes => return self.repeated_lanes(&access),
                    Ok(access) => return Ok(access),
                    Err(refusal)
                        if lanes.rank() != 2 || lanes.mode(0)?.size() % self.arch.lanes() != 0 =>
                    {
                        return Err(refusal.into());
                    }
                    Err(refusal) => {
                        let as_pairs = self
                            .repeated(lanes)
                            .and_then(|pairs| self.first_fit(request, Some(&pairs)));
                        return as_pairs.map_err(|other| {
                            other.within(format_args!("as lanes, {refusal}; as threads and values"))
                        });
                    }
                }
            }
            (Pattern::Layout(pairs), _) => Some(self.repeated(pairs)?),
            (Pattern::ThreadValues(pairs), _) => Some(self.tiled(pairs)?),
            (Pattern::Encoded(encoded), _) => {
                let mut shape = self.shape();
                shape.resize(encoded.encoding.tile()?.len(), 1);
                let encoded =
                    Encoded { shape: encoded.shape.clone().or(Some(shape)), ..(**encoded).clone() };
                Some(self.tiled(&encoded.thread_values()?)?)
            }
        };
        self.first_fit(request, pairs.as_ref())
    }

    /// The instruction that was named, or else the first that can move these elements.
    fn first_fit(
        &self,
        request: &Request,
        pairs: Option<&TileLayout>,
    ) -> Result<Access, EvalError> {
        let mut refusal = EvalError::new("no instruction moves elements this wide");
        for (kind, bytes) in self.candidates(request) {
            let lanes = match pairs {
                Some(pairs) => self.lanes_for(kind, bytes, pairs),
                None => self.row_lanes(kind, bytes),
            };
            let access = lanes.and_then(|lanes| Ok(Access::new(kind, bytes, lanes)?));
            match access.and_then(|access| Ok(self.addresses(&access).map(|_| access)?)) {
                Ok(access) => return Ok(access),
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }

    /// From the most bytes for each lane to the fewest.
    fn candidates(&self, request: &Request) -> Vec<(AccessKind, i64)> {
        let open = if request.stores { AccessKind::Store } else { AccessKind::Load };
        let kind = request.operation.map_or(open, |operation| operation.kind);
        if let Some(bytes) = request.operation.and_then(|operation| operation.bytes) {
            return vec![(kind, bytes)];
        }
        let first = if request.stores { 90 } else { 75 };
        let has_matrices = request.operation.is_none()
            && matches!(self.arch, Arch::Sm(capability) if capability >= first);
        let narrowest =
            if kind == AccessKind::AsyncCopy { 4 } else { 1 }.max(self.element_bits / 8);
        let mut candidates = Vec::new();
        for bytes in [16, 8, 4, 2, 1].into_iter().filter(|&bytes| bytes >= narrowest) {
            candidates.push((kind, bytes));
            for transposed in [false, true].into_iter().filter(|_| has_matrices && bytes >= 4) {
                candidates.push((
                    AccessKind::Matrices {
                        count: bytes as u8 / 4,
                        stores: request.stores,
                        transposed,
                    },
                    16,
                ));
            }
        }
        candidates
    }

    /// `(thread, value)` to the tile's index, with further values that repeat `pairs` over the tile.
    fn tiled(&self, pairs: &ThreadValues) -> Result<TileLayout, EvalError> {
        let (mut shape, mut block) = (self.shape(), pairs.shape().to_vec());
        let rank = shape.len().max(block.len());
        shape.resize(rank, 1);
        block.resize(rank, 1);
        if shape.iter().zip(&block).any(|(extent, block)| extent % block != 0) {
            let [shape, block] = [&shape, &block].map(|shape| Joined(shape, "x"));
            return Err(EvalError::new(format!(
                "the threads cover {block} at a time, which does not divide the {shape} tile"
            )));
        }
        let swizzled =
            || EvalError::new("the threads' own layout has a swizzle, which is not covered");
        let blocks = crate::thread_values::compact(&shape)?
            .zipped_divide(&crate::Tiler::of_shape(&block)?)?;
        with_values(
            &blocks.mode(0)?.compose(pairs.layout().as_plain().ok_or_else(swizzled)?)?,
            &blocks.mode(1)?,
        )
    }

    /// As [`tiled`](Self::tiled) for a layout that gives the tile's own indices.
    fn repeated(&self, pairs: &TileLayout) -> Result<TileLayout, EvalError> {
        let (size, held) = (self.layout.layout.size(), pairs.filter_zeros().size());
        if held < size && held == pairs.cosize() {
            return Err(EvalError::new(format!(
                "the layout covers {held} of {size} elements, and does not say in what shape: add `over (ROWS,COLUMNS)`"
            )));
        }
        with_values(pairs, &self.gaps(pairs)?)
    }

    fn repeated_lanes(&self, access: &Access) -> Result<Access, EvalError> {
        let elements = TileLayout::leaf(8 * access.bytes / self.element_bits, 1)?;
        let vector = self.layout.layout.right_inverse().compose(&elements)?;
        let repeats = self.gaps(&TileLayout::tuple(&[vector, access.lanes])?)?;
        let wave =
            if let AccessKind::Matrices { .. } = access.kind { 8 } else { self.arch.lanes() };
        crate::error::require(
            access.lanes.size() % wave == 0,
            "the number of lanes",
            access.lanes.size(),
            "whole waves",
        )?;
        Ok(Access::new(access.kind, access.bytes, TileLayout::tuple(&[access.lanes, repeats])?)?)
    }

    /// The moves of `covered` that together reach each index of the tile once.
    fn gaps(&self, covered: &TileLayout) -> Result<TileLayout, EvalError> {
        let size = self.layout.layout.size();
        let gaps = covered.complement(size).ok();
        let fills = |gaps: &TileLayout| {
            gaps.size().checked_mul(covered.filter_zeros().size()) == Some(size)
        };
        gaps.filter(fills).ok_or_else(|| {
            EvalError::new(format!("copies of {} do not fill the tile", quoted(covered)))
        })
    }
}

fn with_values(pairs: &TileLayout, more: &TileLayout) -> Result<TileLayout, EvalError> {
    let values: Vec<_> = pairs.modes().skip(1).chain([*more]).map(|mode| mode.coalesce()).collect();
    Ok(TileLayout::tuple(&[pairs.mode(0)?.coalesce(), TileLayout::tuple(&values)?.coalesce()])?)
}
