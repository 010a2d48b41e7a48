//! From a kernel's specification to its graph, on `ktile`.

pub(crate) mod combine;
mod decode;
mod epilogue;
mod formula;
mod gather;
pub(crate) mod groups;
mod hopper;
mod interface;
mod interleave;
mod mfma;
mod norm;
mod operands;
mod pack;
mod parts;
mod portable;
mod prepack;
mod quantize;
mod reduce;
mod reorder;
mod resources;
pub(crate) mod route;
pub(crate) mod rows;
mod scales;
mod schedule;
mod spec;
mod thin;
mod tiles;
mod weight_only;
mod weight_stage;
mod weights;

pub(crate) use interface::{Argument, Interface, MOST_STREAMED_TILES, Slot};
use kgraph::passes::Pipeline as Passes;
use ktile::Workgroup;
pub(crate) use mfma::{chiplets, has_mfma};
pub(crate) use norm::MOST_FOR_ONE_WAVE;
pub(crate) use parts::{PART_SCALE, PARTS};
pub(crate) use prepack::PrepackSpec;
pub(crate) use reorder::ReorderSpec;
pub(crate) use resources::{K_BLOCK_BYTES, MOST_MASKED_ROWS, Resources};
pub(crate) use schedule::{RECORD_WORDS, lower_schedule};
pub(crate) use spec::{DecodeSpec, EncodingSpec, GemmSpec, NormSpec, Pack, ReduceSpec, Spec};
pub(crate) use thin::{Raw, STEP_BYTES, ThinShape, ThinSpec, sum::SumShape, vector::Walk};
pub(crate) use weight_stage::StageLayout;
pub(crate) use weights::{BLOCK_COLUMNS, BLOCK_DEPTH, LEAST_GROUP, Weight};

use self::interface::Declarations;
use crate::{Error, Kernel, Target};

/// The checked kernel.
pub(crate) fn lower(spec: &Spec) -> Result<Kernel, Error> {
    let plain = |target, workgroup, body: &dyn Fn(&Declarations<'_>)| {
        build(&spec.name(), target, workgroup, |declared| {
            body(declared);
            Passes::new()
        })
    };
    match spec {
        Spec::Pack(target, packs) => {
            build(&spec.name(), *target, pack::workgroup(target, packs), |declared| {
                pack::lower(declared, packs);
                Passes::new()
            })
        }
        Spec::Norm(target, norm) => build(&spec.name(), *target, norm::WORKGROUP, |declared| {
            norm::lower(declared, norm);
            Passes::new()
        }),
        Spec::Decode(target, decode) => {
            build(&spec.name(), *target, decode::WORKGROUP, |declared| {
                decode::lower(declared, decode);
                Passes::new()
            })
        }
        Spec::Prepack(target, _) if has_mfma(target) => Err(Error::Prepacked(target.name)),
        Spec::Prepack(target, prepack) => {
            build(&spec.name(), *target, prepack::WORKGROUP, |declared| {
                prepack::lower(declared, prepack);
                Passes::new()
            })
        }
        Spec::Reorder(target, reorder) => {
            build(&spec.name(), *target, reorder::WORKGROUP, |declared| {
                reorder::lower(declared, *reorder);
                Passes::new()
            })
        }
        Spec::Reduce(target, reduce) => {
            build(&spec.name(), *target, reduce::WORKGROUP, |declared| {
                reduce::lower(declared, reduce);
                Passes::new()
            })
        }
        Spec::Groups(gemm, tile, unit) => {
            plain(gemm.target, groups::WORKGROUP, &|it| groups::lower(it, gemm, *tile, *unit))
        }
        Spec::Route(target, own) => {
            plain(*target, route::workgroup(target), &|it| route::lower(it, own))
        }
        Spec::Convert(target, own) => plain(*target, rows::WORKGROUP, &|it| rows::convert(it, own)),
        Spec::Combine(target, own) => plain(*target, rows::WORKGROUP, &|it| rows::combine(it, own)),
        Spec::Thin(own, config) => {
            let lower = if config.is_vector() { thin::vector::lower } else { thin::lower };
            plain(own.gemm.target, thin::workgroup(config), &|it| lower(it, own, config))
        }
        Spec::Sum(gemm, shape) => {
            plain(gemm.target, thin::sum::WORKGROUP, &|it| thin::sum::lower(it, gemm, *shape))
        }
        Spec::Gemm(gemm, config) => {
            let resources = Resources::new(gemm, config);
            build(&spec.name(), gemm.target, resources.workgroup, |declared| {
                if has_mfma(&gemm.target) {
                    return mfma::lower(declared, gemm, config, &resources);
                }
                if gemm.is_weight_only() {
                    return weight_only::lower(declared, gemm, config, &resources);
                }
                if !gemm.is_asynchronous() {
                    return portable::lower(declared, gemm, config, &resources);
                }
                hopper::lower(declared, gemm, config, &resources);
                Passes::new()
            })
        }
    }
}

/// `body` writes the kernel, and returns the passes that complete it.
fn build(
    name: &str,
    target: Target,
    workgroup: Workgroup,
    body: impl FnOnce(&Declarations<'_>) -> Passes<'static>,
) -> Result<Kernel, Error> {
    let k = ktile::Kernel::with_workgroup(name, target, workgroup);
    let declared = Declarations::new(&k);
    let (passes, interface) = (body(&declared), declared.interface());
    let mut graph = k.into_graph()?;
    passes.run(&mut graph)?;
    Ok(Kernel { graph, interface })
}
