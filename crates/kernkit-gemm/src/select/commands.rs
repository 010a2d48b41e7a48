//! The commands of a problem, among which selection chooses.

use kgraph::Feature;

use super::cost;
use crate::{
    Code, Config, DataType, Error, Problem, Role, Selector,
    command::{Command, Split, VECTOR_BYTES},
};

/// The parts of any more A and B operands leave no room for two stages in shared memory.
const MOST_SPLIT_OPERANDS: usize = 6;

impl Selector {
    /// The problem's launches, if the target can run it.
    pub(crate) fn split(&self, problem: &Problem, misalignments: &[u8]) -> Result<Split, Error> {
        let target = self.hardware.target;
        problem.validate()?;
        for (position, (name, role, tensor)) in problem.tensors().enumerate() {
            let (element, misalignment) = (
                tensor.element,
                misalignments.get(position).map_or(0, |&misalignment| u64::from(misalignment)),
            );
            // The weight-only main loop takes 8-bit floats apart itself.
            let is_weight = role == Role::Right
                && problem.element().bytes() == 2
                && Code::of_bytes(element).is_some();
            if element.is_float8() && !target.converts(element) && !is_weight {
                return Err(Error::Unsupported { target: target.name, element });
            }
            if misalignment >= VECTOR_BYTES || !misalignment.is_multiple_of(element.bytes().into())
            {
                return Err(Error::Misaligned(name.into()));
            }
        }
        Split::new(self, problem, misalignments)
    }

    /// A launch's command for each way to swap and interleave that it allows, the plain one first.
    pub(super) fn orientations(&self, command: &Command) -> Result<Vec<Command>, Error> {
        let ways = [(false, false), (false, true), (true, false), (true, true)].into_iter();
        ways.filter_map(|(swap, interleave)| {
            self.orientation(command, swap, interleave).transpose()
        })
        .collect()
    }

    /// One of those, with its copies. An interleaved one can be missing, and so can one whose weights are not its A.
    pub(super) fn orientation(
        &self,
        command: &Command,
        swap: bool,
        interleave: bool,
    ) -> Result<Option<Command>, Error> {
        let turned = || if swap { command.clone().swapped() } else { command.clone() };
        if command.weight_side().is_some_and(|side| interleave || swap != (side == 1)) {
            return Ok(None);
        }
        if interleave {
            // Where a row's sum starts in its instructions depends on the row's alignment.
            return Ok(turned().interleaved_and_packed().filter(|_| !self.batch_invariant));
        }
        // The two ways to multiply `f32` round differently, so invariance keeps to one.
        let is_split = self.hardware.target.has(Feature::AsyncMatrix)
            && command.operands[0].first().is_some_and(|view| view.element == DataType::F32)
            && command.operands.iter().flatten().count() <= MOST_SPLIT_OPERANDS
            && (self.batch_invariant || cost::splitting_pays(&self.hardware, command));
        match is_split.then(|| turned().split()) {
            Some(split) if self.batch_invariant || split.is_ok() => split,
            _ => turned().packed(),
        }
        .map(Some)
    }
}

/// The command that a configuration would run, or else the first, which its needs rule out.
pub(super) fn command_for<'c>(commands: &'c [Command], config: &Config) -> Option<&'c Command> {
    commands.iter().find(|command| command.is_oriented_for(config)).or(commands.first())
}
