//! A command whose factors the matrix units can all read, after any copies.

use scratch::{AllocError, Allocator, ScratchPolicy};

use crate::{
    Error, Hardware, Problem,
    command::{Command, Source, View},
};

/// A shorter factor is copied with k contiguous, which leaves tiles of any width open to it.
const LEAST_OUTER_RUN: u64 = 256;
/// The most vectors of 16 bytes that the copy of one factor can count.
const MOST_VECTORS: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub(crate) struct Staged {
    /// As it is, and swapped.
    commands: [Command; 2],
    /// From where to where, with axes (line, element, batch).
    pub(crate) copies: Vec<(View, View)>,
    pub(super) allocator: Allocator,
}

impl Staged {
    /// `None` for a problem without a result. `skews` are the addresses modulo 16 of the inputs and
    /// then the result; those left out are 0.
    pub(crate) fn new(
        problem: &Problem,
        skews: &[u8],
        hardware: &Hardware,
    ) -> Result<Option<Self>, Error> {
        problem.validate()?;
        for (position, (name, _, tensor)) in problem.tensors().enumerate() {
            let (element, target) = (tensor.element, &hardware.target);
            if element.bytes() == 1 && !target.has(kgraph::Feature::Float8) {
                return Err(Error::Unsupported { target: target.name, element });
            }
            if skews
                .get(position)
                .is_some_and(|&skew| skew >= 16 || u32::from(skew) % element.bytes() != 0)
            {
                return Err(Error::Misaligned(name.into()));
            }
        }
        if problem.output_bytes() == 0 {
            return Ok(None);
        }
        let (mut command, mut copies, mut allocator) =
            (Command::new(problem, skews), Vec::new(), Allocator::new());
        for factor in command.factors.iter_mut().flatten().filter(|factor| factor.major().is_none())
        {
            let stays_outer = factor.element_bytes() == 2
                && factor.is_contiguous(0)
                && factor.sizes[0] >= LEAST_OUTER_RUN;
            let orient = |view: View| if stays_outer { view.transposed() } else { view };
            let from = orient(*factor);
            let [lines, length, batch] = from.sizes;
            // Long lines start on cache lines; short ones on sectors.
            let line_bytes = length * from.element_bytes();
            let pitch = line_bytes.next_multiple_of(if line_bytes >= 512 { 128 } else { 32 });
            let bytes = pitch.saturating_mul(lines).saturating_mul(batch);
            if bytes / 16 > MOST_VECTORS {
                return Err(Error::CopyTooLarge(bytes));
            }
            let source =
                Source::Scratch(allocate(&mut allocator, ScratchPolicy::None, bytes as i64)?);
            let to = View {
                source,
                strides: [pitch, from.element_bytes(), if batch > 1 { pitch * lines } else { 0 }],
                skew: 0,
                ..from
            };
            copies.push((from, to));
            *factor = orient(to);
        }
        Ok(Some(Self { commands: [command.clone(), command.transposed()], copies, allocator }))
    }

    pub(crate) fn command(&self, swap: bool) -> &Command {
        &self.commands[usize::from(swap)]
    }
}

pub(super) fn allocate(
    allocator: &mut Allocator,
    policy: ScratchPolicy,
    bytes: i64,
) -> Result<u64, AllocError> {
    Ok(allocator.allocate_aligned(policy, bytes, 256)?.eval(|_| None)?.unsigned_abs())
}
