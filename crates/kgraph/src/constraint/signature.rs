//! The limits on a kernel's grid, parameters, buffers, tensor maps and coordinates.

use super::{
    outcome::{Outcome, require},
    types::Typed,
};
use crate::{
    ExprId, Feature, KernelGraph, Type,
    coordinates::Element,
    expr::{Range, Time},
    signature::{Memory, Param, Swizzle, TensorMap},
};

const INTEGER: &[Type] = &[Type::I32, Type::I64];

impl Typed<'_> {
    /// The causes of all that is wrong outside the control graph.
    pub(super) fn declarations(&self) -> impl Iterator<Item = String> {
        let signature = &self.graph.signature;
        let params = signature.params.values().iter().map(param);
        let buffers = signature.buffers.values().iter().map(|buffer| {
            if let Memory::Global { align, .. } = buffer.memory {
                require!(align.is_power_of_two(), "{:?} is aligned to {align}", buffer.name);
            }
            Ok(())
        });
        let maps = signature.tensor_maps.values().iter().enumerate().map(|(index, map)| {
            self.tensor_map(map).map_err(|cause| format!("tensor map {index}: {cause}"))
        });
        let coordinates = self.graph.coordinates.elements().map(|(tag, element)| {
            self.coordinate(element).map_err(|cause| format!("coordinate {tag}: {cause}"))
        });
        let all = [self.grid()].into_iter().chain(params).chain(buffers).chain(maps);
        all.chain(coordinates).filter_map(Result::err)
    }

    fn grid(&self) -> Outcome {
        let KernelGraph { target, signature, .. } = self.graph;
        let (threads, cluster) = (signature.threads, signature.cluster);
        require!(
            (1..=target.max_threads).contains(&threads) && threads.is_multiple_of(target.lanes),
            "a workgroup has {threads} threads, but needs whole waves of {} and at most {}",
            target.lanes,
            target.max_threads
        );
        require!(
            (1..=target.max_cluster).contains(&cluster),
            "a cluster has {cluster} workgroups, but {} allows 1 to {}",
            target.name,
            target.max_cluster
        );
        require!(signature.occupancy > 0, "the occupancy is 0");
        self.at_launch("the number of workgroups", signature.workgroups, 0, cluster)
    }

    /// `id` is an integer that is known at launch; if a literal, a multiple of `step` from `least`.
    fn at_launch(&self, what: &str, id: ExprId, least: i64, step: u32) -> Outcome {
        self.expr(what, id, INTEGER)?;
        require!(self.graph.exprs.time(id) <= Time::Launch, "{what} is not known at launch");
        if let Some(value) = self.graph.exprs.as_int(id) {
            require!(value >= least, "{what} is {value}, but must be at least {least}");
            require!(value % i64::from(step) == 0, "{what} is {value}: no multiple of {step}");
        }
        Ok(())
    }

    fn tensor_map(&self, map: &TensorMap) -> Outcome {
        self.feature(Feature::TensorCopy)?;
        let memory = self.graph.signature.buffers.get(map.buffer).map(|buffer| buffer.memory);
        require!(
            matches!(memory, Some(Memory::Global { align: 16.., .. })),
            "it needs a global buffer that is aligned to 16 bytes"
        );
        require!(map.element.bits() >= 8, "its elements are smaller than a byte");
        let rank = map.sizes.len();
        require!(
            (1..=5).contains(&rank) && map.tile.len() == rank && map.strides.len() + 1 == rank,
            "it needs 1 to 5 sizes, as many tile sizes, and one stride fewer"
        );
        map.sizes.iter().try_for_each(|&size| self.at_launch("a size", size, 1, 1))?;
        map.strides.iter().try_for_each(|&stride| self.at_launch("a stride", stride, 0, 16))?;
        if let Some(id) = map.evict_first {
            self.expr("`evict_first`", id, &[Type::Bool])?;
            require!(
                self.graph.exprs.time(id) <= Time::Launch,
                "`evict_first` is not known at launch"
            );
        }
        require!(map.tile.iter().all(|size| (1..=256).contains(size)), "tile sizes are 1 to 256");
        let row = map.tile[0] * map.element.bytes();
        require!(
            row.is_multiple_of(16) && (map.swizzle == Swizzle::None || row == map.swizzle.width()),
            "a tile's rows of {row} bytes do not suit the swizzle {:?}",
            map.swizzle
        );
        Ok(())
    }

    fn coordinate(&self, element: &Element) -> Outcome {
        let Element::Dimension(dimension) = element else { return Ok(()) };
        dimension.size.iter().try_for_each(|&size| self.expr("its size", size, INTEGER))?;
        dimension.stride.iter().try_for_each(|&stride| self.expr("its stride", stride, INTEGER))
    }
}

fn param(param: &Param) -> Outcome {
    let Param { name, ty, range } = param;
    require!(
        *ty == Type::F32 || range.min <= range.max && Range::of(*ty).covers(*range),
        "parameter {name:?} has an empty range, or one too wide for {ty:?}"
    );
    Ok(())
}
