//! From a kernel's specification to its graph.

mod accumulators;
mod epilogue;
mod fixup;
mod geometry;
mod hopper;
mod interface;
mod pack;
mod portable;
mod shared;
mod spec;
mod work;

pub(crate) use geometry::{Geometry, LINE_BYTES};
pub(crate) use interface::{Argument, Interface, Slot};
use kgraph::{Builder, KernelGraph};
pub(crate) use spec::{GemmSpec, Pack, Spec};

use self::{epilogue::Epilogue, interface::Declarations, shared::Shared, work::Work};
use crate::Config;

/// What all parts of a GEMM's lowering share.
struct Context<'b> {
    k: &'b Builder,
    spec: &'b GemmSpec,
    config: &'b Config,
    geometry: &'b Geometry,
    declared: &'b Declarations<'b>,
    shared: Shared<'b>,
    work: Work<'b>,
}

/// The kernel's graph, and what its parameters and global buffers stand for.
pub(crate) fn lower(spec: &Spec) -> Result<(KernelGraph, Interface), scratch::PlanError> {
    let (name, (spec, config)) = (
        spec.name(),
        match spec {
            Spec::Pack(target, packs) => return Ok(pack::lower(&spec.name(), *target, packs)),
            Spec::Gemm(spec, config) => (spec, config),
        },
    );
    let geometry = Geometry::new(spec, config);
    let k = Builder::clustered(&name, spec.target, geometry.threads, config.cluster.size());
    k.edit(|graph| graph.signature.occupancy = config.occupancy);
    let declared = Declarations::new(&k);
    let (shared, work) =
        (Shared::plan(&k, &geometry)?, Work::new(spec, *config, &geometry, &declared));
    let context =
        Context { k: &k, spec, config, geometry: &geometry, declared: &declared, shared, work };
    if spec.is_asynchronous() {
        hopper::lower(&context);
    } else {
        portable::lower(&context);
    }
    let interface = declared.interface();
    Ok((k.finish(), interface))
}
