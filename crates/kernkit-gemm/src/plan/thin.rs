//! The steps of a thin kernel.

use scratch::{Allocator, ScratchPolicy};

use super::{Blocks, Grid, Step};
use crate::{
    Config, Error,
    command::{Command, View, allocate},
    lower::{Argument, Slot, Spec, SumShape, ThinShape, ThinSpec},
};

/// What all workgroups together ask the cache for while the previous launch drains. It would lose
/// much more before it is read.
const PREFETCH_BYTES: u64 = 8 << 20;

impl Step {
    /// This launch as a thin kernel's; and then the `later` steps, or the sum of its parts of k.
    pub(super) fn thin(
        mut self,
        command: &Command,
        config: Config,
        mut later: Vec<Self>,
        allocator: &mut Allocator,
    ) -> Result<Vec<Self>, Error> {
        let hardware = &command.hardware;
        let shape = ThinShape::new(command, &config);
        let (shape, blocks) = shape
            .and_then(|shape| Some((shape, Blocks::new(command, &config, &shape)?)))
            .ok_or(Error::NoKernel(hardware.target.name))?;
        let mut gemm = command.spec().clone();
        if config.stream {
            let (sum, partials) = self.sum(command, blocks.splits, allocator)?;
            later.push(sum);
            self.views.retain(|(slot, _)| matches!(slot, Slot::Operand(..)));
            self.views.push((Slot::Output(0), partials));
            gemm = gemm.storing_sums(&partials);
        }
        self.arguments.extend([
            (Argument::BlockK, blocks.depth),
            (Argument::Slices, blocks.slices),
            (Argument::Splits, blocks.splits),
            (Argument::RightStart, blocks.copies[0].bytes),
        ]);
        self.arguments.extend([0, 1, 2].map(|axis| (Argument::Block(axis), blocks.sizes[axis])));
        for (side, copied) in blocks.copies.iter().enumerate() {
            self.arguments
                .extend([0, 1].map(|axis| (Argument::Pitch(side, axis), copied.pitches[axis])));
        }
        let prefetching = PREFETCH_BYTES / blocks.trip_bytes;
        let resident = u64::from(hardware.multiprocessors * config.occupancy);
        let workers = blocks.workgroups.min(resident).min(prefetching).max(1) as u32;
        let grid = Grid { workers, ..Grid::default() };
        later.insert(0, Self { spec: Spec::Thin(ThinSpec { gemm, shape }, config), grid, ..self });
        Ok(later)
    }

    /// What ends this launch if its k is in so many parts, and the sums that it must then store.
    pub(super) fn sum(
        &self,
        command: &Command,
        count: u64,
        allocator: &mut Allocator,
    ) -> Result<(Self, View), Error> {
        let start = allocate(allocator, ScratchPolicy::None, command.partial_bytes(count) as i64)?;
        let partials = command.partial_sums(start, count);
        let shape = SumShape::new(&command.hardware, command.sizes.into_iter().product(), count);
        let mut sum = Self { spec: Spec::Sum(command.spec().clone(), shape), ..self.clone() };
        sum.views.push((Slot::Unpacked(0), partials));
        sum.arguments.push((Argument::Count, count));
        Ok((sum, partials))
    }
}
