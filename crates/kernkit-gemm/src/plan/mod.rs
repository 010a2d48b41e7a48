//! A problem and a configuration as launches: their kernels, arguments and scratch memory.

mod blocks;
mod grid;
mod layer;
mod origin;
mod steps;
mod thin;

pub(crate) use blocks::{Blocks, MOST_IN_BLOCK};
pub use grid::Grid;
use kgraph::expr::Scalar;
pub(crate) use layer::Table;
use scratch::ScratchPolicy;

use crate::{
    Config, Error, Kernel, Target,
    command::{Command, Source, Split, View},
    lower::{Argument, Slot, Spec},
};

/// What computes one problem. The simulator runs an edited plan, but a GPU refuses it.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In order: any norms and decodings; then a copy of any A or B that the tensor cores cannot read where they
    /// lie, the products, and the ends of their reductions. A problem without a result has none.
    pub steps: Vec<Step>,
    /// By policy.
    scratch_bytes: [u64; 2],
    /// How many of its tensors are inputs.
    inputs: usize,
    origin: Option<origin::Origin>,
}

/// One launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub(crate) spec: Spec,
    /// How a product's tiles are scheduled.
    pub grid: Grid,
    /// Those that neither the grid nor a view gives.
    arguments: Vec<(Argument, u64)>,
    views: Vec<(Slot, View)>,
}

impl Plan {
    /// For a configuration that suits each of a problem's commands.
    pub(crate) fn new(
        target: Target,
        split: &Split,
        chosen: &[(Command, Config)],
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        plan.steps.extend(split.norms.iter().map(|norm| Step::norm(target, norm)));
        plan.steps.extend(split.decodes.iter().map(|decode| Step::decode(target, decode)));
        plan.steps.extend(split.orders.iter().flat_map(|order| Step::order(target, order)));
        plan.steps.extend(split.prepackings.iter().map(|it| Step::prepack(target, it)));
        plan.steps.extend(split.gathers.iter().map(|gather| Step::gather(target, gather)));
        for &(op, to) in &split.empty_reductions {
            plan.steps.push(Step::reduce(
                target,
                op,
                View { source: Source::Scratch(0), ..to },
                0,
                to,
            ));
        }
        for &(ref command, config) in chosen {
            // Each launch waits for the one before, so they can use the same memory.
            let mut allocator = command.allocator.clone();
            plan.steps.extend(Step::pack(command));
            plan.steps.extend(Step::product(command, config, &mut allocator)?);
            for (most, policy) in plan.scratch_bytes.iter_mut().zip(ScratchPolicy::ALL) {
                *most = allocator.bytes(policy, |_| None)?.max(*most);
            }
        }
        Ok(plan)
    }

    /// The configuration of its last launch of products, which has the most work.
    pub fn config(&self) -> Option<Config> {
        self.steps.iter().rev().find_map(|step| step.spec.config())
    }

    /// Its kernels' names, joined by `+`.
    pub fn name(&self) -> String {
        let names: Vec<_> = self.steps.iter().map(Step::name).collect();
        if names.is_empty() { "none".into() } else { names.join("+") }
    }

    /// The scratch memory that its launches share.
    pub fn scratch_bytes(&self, policy: ScratchPolicy) -> u64 {
        self.scratch_bytes[policy as usize]
    }
}

impl Step {
    /// Its kernel's name.
    pub fn name(&self) -> String {
        self.spec.name()
    }

    /// The scalar arguments of its kernel's graph.
    pub fn arguments(&self, kernel: &Kernel) -> Vec<Scalar> {
        let value = |argument| match argument {
            Argument::Size(slot, axis) => self.view(slot).sizes[axis],
            Argument::Stride(slot, axis) => self.view(slot).strides[axis],
            Argument::Misalignment(slot) => self.view(slot).misalignment,
            Argument::Workers => self.grid.workers.into(),
            Argument::RasterGroup => self.grid.raster_group.into(),
            Argument::StreamedTiles => self.grid.streamed_tiles.into(),
            Argument::ReadOnce(side) => self.grid.is_read_once[side].into(),
            Argument::ReleasesEarly => self.grid.releases_early.into(),
            Argument::PrefetchSteps => self.grid.prefetch_steps.into(),
            _ => self.argument(argument),
        };
        let params = kernel.graph.signature.params.values().iter().zip(&kernel.interface.arguments);
        let scalars = params.map(|(param, &argument)| match argument {
            Argument::Parameter(_) => Scalar::F32(value(argument) as u32),
            _ => Scalar::from_int(param.ty, value(argument) as i64),
        });
        scalars.collect()
    }

    /// The rows, columns and matrices that a product's tiles cover, and its k.
    pub(crate) fn extents(&self) -> ([u64; 3], u64) {
        ([0, 1, 2].map(|axis| self.argument(Argument::Extent(axis))), self.argument(Argument::K))
    }

    fn argument(&self, argument: Argument) -> u64 {
        let found = self.arguments.iter().find(|(known, _)| *known == argument);
        found.expect("a kernel uses only the arguments of its specification").1
    }

    /// The memory behind each global buffer of its kernel's graph.
    pub(crate) fn sources(&self, kernel: &Kernel) -> Vec<Source> {
        kernel.interface.slots.iter().map(|&slot| self.view(slot).source).collect()
    }

    /// From where to where a pack kernel copies.
    pub(crate) fn copies(&self) -> impl Iterator<Item = (&View, &View)> {
        self.views.iter().filter_map(|(slot, from)| match *slot {
            Slot::Unpacked(index) => Some((from, self.view(Slot::Packed(index)))),
            _ => None,
        })
    }

    pub(crate) fn view(&self, slot: Slot) -> &View {
        let found = self.views.iter().find(|(known, _)| *known == slot);
        &found.expect("a kernel uses only the slots of its specification").1
    }
}
