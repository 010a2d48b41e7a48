//! How a violation's cause names waves, buffers and barriers.

use super::trace::{BarrierPlace, WaveId};
use crate::{KernelGraph, signature::BufferId};

#[derive(Clone, Copy)]
pub(super) struct Names<'g>(pub(super) &'g KernelGraph);

impl Names<'_> {
    pub(super) fn wave(self, wave: WaveId) -> String {
        match (self.0.signature.cluster, self.0.waves()) {
            (1, _) => format!("wave {wave}"),
            (_, waves) => format!("wave {} of rank {}", wave % waves, wave / waves),
        }
    }

    pub(super) fn buffer(self, buffer: BufferId) -> String {
        format!("`{}`", self.0.signature.buffers[buffer].name.escape_debug())
    }

    pub(super) fn barrier(self, place: BarrierPlace) -> String {
        format!("the barrier at {} + {}", self.buffer(place.buffer), place.offset)
    }
}
