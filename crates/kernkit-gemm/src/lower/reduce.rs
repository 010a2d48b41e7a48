//! Completes a reduction from the partial results that a product's waves stored, in a fixed order.

use kgraph::{Feature, Op, Type};
use ktile::{Alignment, Distribution, Global, IntoTile, Workgroup};

use super::{Argument, Declarations, ReduceSpec, Slot, formula};

const WAVES: u32 = 8;
/// The loads that a lane has in flight.
const IN_FLIGHT: u32 = 16;

pub(super) const WORKGROUP: Workgroup = Workgroup { occupancy: 2, ..Workgroup::new(WAVES) };

/// The partial results are dense, with axes (matrix, partial, element). A lane takes one element, and
/// the waves share its partials; or all threads share those of a whole matrix.
pub(super) fn lower(declared: &Declarations<'_>, spec: &ReduceSpec) {
    let (k, lanes, slot) = (declared.k, declared.k.target().lanes, Slot::Output(0));
    let (length, count) = (declared.size(slot, 1), declared.argument(Argument::Count));
    let across = length.div_ceil(lanes);
    k.set_workgroups(across * declared.size(slot, 2));
    let (matrix, first) = (k.workgroup() / across, k.workgroup() % across * lanes);
    let (element, sharer, sharers) = match spec.is_whole {
        true => (k.value(0), k.thread(), WAVES * lanes),
        false => (first + k.lane(), k.wave(), WAVES),
    };
    if k.target().has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        k.push(Op::AwaitLaunches);
    }

    let (total, reduce) =
        (k.var("total", spec.op.identity()), |a, b| formula::reduce(spec.op, a, b));
    k.for_range(0, count, sharers * IN_FLIGHT, |start| {
        let load = |ahead: u32| {
            let partial = start + sharer + ahead * sharers;
            let index = (matrix.wide() * count + partial) * length + element;
            let exists = partial.lt(count) & element.lt(length);
            let from = declared.buffer(Slot::Unpacked(0)) + index * 4;
            exists.select(from.load_if(exists, Type::F32, 4).first, spec.op.identity())
        };
        let loaded: Vec<_> = (0..IN_FLIGHT).map(load).collect();
        k.set(total, loaded.into_iter().fold(k.value(total), reduce));
    });
    let tile = Distribution::rows(k, [WAVES, lanes], 1);
    let mut own = tile.combine(&[k.value(total).into_tile(&tile)], |values| values[0]);
    if spec.is_whole {
        own = own.reduce_lanes(reduce);
    }
    let start = declared.stride(slot, 2) * matrix + declared.argument(Argument::Misalignment(slot));
    let to = Global {
        k,
        place: declared.buffer(slot) + start,
        element: spec.element,
        shape: [length],
        strides: [declared.stride(slot, 1)],
        alignment: Alignment { rows: false, vector: 1 },
        prefetches_maps: false,
    };
    own.reduce_columns(reduce).store(&to.at([first]));
}
