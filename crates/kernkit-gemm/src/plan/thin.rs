//! The steps of a thin kernel.

use scratch::{Allocator, ScratchPolicy};

use super::{Blocks, Grid, Step};
use crate::{
    Config, DataType, Error,
    command::{Command, Source, View, allocate},
    lower::{Argument, Slot, Spec, ThinShape, ThinSpec, sharers},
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
            let ([rows, columns, matrices], count) = (command.sizes, blocks.splits);
            let (sizes, each) = ([rows, columns, matrices * count], 4 * rows * columns);
            let start = allocate(allocator, ScratchPolicy::None, (each * sizes[2]) as i64)?;
            let (source, strides) = (Source::Scratch(start), [4 * columns, 4, each]);
            let partials = View { source, element: DataType::F32, sizes, strides, misalignment: 0 };
            let mut sum = Self {
                spec: Spec::Sum(gemm.clone(), sharers(hardware, rows * columns * matrices, count)),
                ..self.clone()
            };
            sum.views.push((Slot::Unpacked(0), partials));
            sum.arguments.push((Argument::Count, count));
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
}
