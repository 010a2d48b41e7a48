//! Scalar and vector addends: loaded early, and read back from shared memory as `f32`.

use kgraph::{Place, Type, Value};

use super::{Spot, math};
use crate::lower::{Argument, Context, Slot, accumulators::Pair, work::Segment};

pub(super) struct Addends<'b>(Vec<Fetched<'b>>);

enum Fetched<'b> {
    /// A matrix, which is read where it is used.
    Later,
    Scalar(Value<'b>),
    Vector {
        axis: usize,
        /// The crew's copy of the tile's part.
        copy: Place<'b>,
        /// The elements that this thread loaded, each with its index.
        own: Vec<(Value<'b>, Value<'b>)>,
    },
}

impl<'b> Addends<'b> {
    pub(super) fn fetch(context: &Context<'b>, segment: Segment<'b>) -> Self {
        let Context { k, spec, config, geometry, declared, .. } = context;
        let threads = geometry.crew * spec.target.lanes;
        let mut copy =
            context.shared.vectors + k.wave() / geometry.crew * geometry.crew_vector_bytes;
        let fetched = spec.addends.iter().enumerate().map(|(index, access)| {
            let slot = Slot::Addend(index);
            let load = |offset: Value<'b>, exists: Value<'b>| {
                let start = declared.stride(slot, 2) * segment.batch
                    + declared.argument(Argument::Skew(slot));
                let bits = (declared.buffer(slot) + start + offset).load_if(
                    exists,
                    Type::I32,
                    access.element.bytes(),
                );
                math::unpack(access.element, k.value(bits.first))
            };
            let axis = match access.varies {
                [true, true] => return Fetched::Later,
                [false, false] => return Fetched::Scalar(load(k.value(0), k.value(true))),
                [_, along_cols] => usize::from(along_cols),
            };
            let length = config.tile[axis];
            let element = |first: u32| {
                let index = k.thread() % threads + first;
                let at = segment.origin[axis] + index;
                (
                    index,
                    load(
                        declared.stride(slot, axis) * at,
                        index.lt(length) & at.lt(segment.extent[axis]),
                    ),
                )
            };
            let own = (0..length).step_by(threads as usize).map(element).collect();
            let next = copy + 4 * length;
            Fetched::Vector { axis, copy: std::mem::replace(&mut copy, next), own }
        });
        Self(fetched.collect())
    }

    /// Replaces the previous tile's vectors by this one's.
    pub(super) fn publish(&self, context: &Context<'b>) {
        let Context { config, geometry, .. } = context;
        if geometry.crew_vector_bytes == 0 {
            return;
        }
        context.meet_crew();
        for fetched in &self.0 {
            if let Fetched::Vector { axis, copy, own } = fetched {
                own.iter().for_each(|&(index, value)| {
                    (*copy + index * 4).store_if(index.lt(config.tile[*axis]), &[value], 4)
                });
            }
        }
        context.meet_crew();
    }

    pub(super) fn pair(&self, context: &Context<'b>, addend: usize, spot: Spot<'b>) -> Pair<'b> {
        match self.0[addend] {
            Fetched::Vector { axis, copy, .. } => {
                let count = axis as u32 + 1;
                let loaded = (copy + (spot.base[axis] + spot.offset[axis]) * 4).load_if(
                    true,
                    Type::F32,
                    4 * count,
                );
                [0, count - 1].map(|index| context.k.value(loaded.at(index)))
            }
            Fetched::Scalar(value) => [value; 2],
            Fetched::Later => [context.k.value(0.0); 2],
        }
    }
}
