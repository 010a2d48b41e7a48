//! The signature, checked and evaluated for one set of arguments.

use kgraph::{
    ExprId, Id, KernelGraph,
    expr::{LaunchValues, Range, Scalar},
    op::Swizzle,
    signature::{Memory, SHARED_ALIGN, TensorMap, Usage},
};

use super::malformed;
use crate::{Fault, FaultKind, lanes::LANES, order::Actors};

const MAX_CLUSTER_WAVES: u64 = 256;
const MAX_RANKS: u32 = 32;
const MAX_SHARED_BYTES: u32 = 16 << 20;

/// The sizes of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub clusters: u32,
    /// Workgroups in a cluster.
    pub ranks: usize,
    /// Waves in a workgroup.
    pub waves: usize,
    /// A cluster's shared memories lie this far apart in one array.
    pub shared_stride: usize,
    pub actors: Actors,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    /// With its position among the global buffers.
    Global(usize, Usage),
    Shared {
        start: usize,
        bytes: usize,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Place<'g> {
    pub name: &'g str,
    pub space: Space,
    /// The largest power of two that its address is known to be a multiple of.
    pub align: usize,
}

/// A valid tensor map.
pub(crate) struct Map<'g> {
    pub declared: &'g TensorMap,
    pub sizes: Vec<i64>,
    /// In bytes, with that of the first dimension.
    pub strides: Vec<i64>,
}

pub(super) fn values(graph: &KernelGraph, arguments: &[Scalar]) -> Result<LaunchValues, Fault> {
    let refuse = |cause| Fault::new(FaultKind::Launch, cause);
    let params = graph.signature.params.values();
    if params.len() != arguments.len() {
        let (declared, given) = (params.len(), arguments.len());
        return Err(refuse(format!("the kernel has {declared} parameters, but got {given}")));
    }
    for (param, argument) in params.iter().zip(arguments) {
        let in_range = |value| param.range.covers(Range::point(value));
        if argument.ty() != param.ty || !argument.as_int().is_none_or(in_range) {
            let name = &param.name;
            return Err(refuse(format!("{argument:?} is outside the type or range of `{name}`")));
        }
    }
    graph.exprs.at_launch(arguments).map_err(|error| refuse(error.to_string()))
}

impl Grid {
    pub(super) fn new(graph: &KernelGraph, values: &LaunchValues) -> Result<Self, Fault> {
        let (signature, target) = (&graph.signature, &graph.target);
        let (threads, ranks, shared) =
            (signature.threads, signature.cluster, signature.shared_bytes());
        let waves = threads / LANES as u32;
        if target.lanes != LANES as u32 || target.matrix_group_waves != 4 {
            return Err(malformed("only waves of 32 lanes, 4 to a matrix group, can be simulated"));
        }
        if waves == 0 || threads % target.lanes != 0 || threads > target.max_threads {
            return Err(malformed(format!("no workgroup has {threads} threads")));
        }
        if !(1..=target.max_cluster.min(MAX_RANKS)).contains(&ranks)
            || u64::from(ranks) * u64::from(waves) > MAX_CLUSTER_WAVES
        {
            return Err(malformed(format!("no cluster has {ranks} workgroups of {waves} waves")));
        }
        if shared > target.shared_bytes.min(MAX_SHARED_BYTES) {
            return Err(malformed(format!("{shared} bytes of shared memory are too many")));
        }
        let workgroups = values.size(signature.workgroups).ok();
        let workgroups = (workgroups.and_then(|count| i32::try_from(count).ok()))
            .map(i32::cast_unsigned)
            .filter(|count| count % ranks == 0)
            .ok_or_else(|| {
                let cause = format!("the grid is no multiple of {ranks} workgroups below 2^31");
                Fault::new(FaultKind::Launch, cause)
            })?;
        Ok(Self {
            clusters: workgroups / ranks,
            ranks: ranks as usize,
            waves: waves as usize,
            shared_stride: shared.max(1).next_multiple_of(SHARED_ALIGN) as usize,
            actors: Actors { waves: (ranks * waves) as u16, group: 4 },
        })
    }

    pub(crate) fn cluster_waves(&self) -> usize {
        self.ranks * self.waves
    }
}

pub(super) fn places(graph: &KernelGraph) -> Result<Vec<Place<'_>>, Fault> {
    let (mut places, mut globals) = (Vec::new(), 0);
    for buffer in graph.signature.buffers.values() {
        let name = buffer.name.as_str();
        let (space, align) = match buffer.memory {
            Memory::Global { align: 0, .. } => {
                return Err(malformed(format!("`{name}` has an alignment of 0")));
            }
            Memory::Global { usage, align } => {
                globals += 1;
                (Space::Global(globals - 1, usage), 1 << align.trailing_zeros())
            }
            Memory::Shared { offset, bytes } => {
                (Space::Shared { start: offset as usize, bytes: bytes as usize }, SHARED_ALIGN)
            }
        };
        places.push(Place { name, space, align: align as usize });
    }
    Ok(places)
}

pub(super) fn maps<'g>(
    graph: &'g KernelGraph,
    places: &[Place<'_>],
    values: &LaunchValues,
) -> Result<Vec<Map<'g>>, Fault> {
    let map = |(index, map)| {
        Map::new(map, places, values).map_err(|rule| {
            Fault::new(FaultKind::TensorMap, format!("tensor map {index} needs {rule}"))
        })
    };
    graph.signature.tensor_maps.values().iter().enumerate().map(map).collect()
}

impl<'g> Map<'g> {
    /// The map, or the rule that it breaks.
    fn new(
        declared: &'g TensorMap,
        places: &[Place<'_>],
        values: &LaunchValues,
    ) -> Result<Self, &'static str> {
        let need = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        let evaluate = |ids: &[ExprId], fits: fn(u64) -> bool| -> Option<Vec<i64>> {
            let size = |&id| values.size(id).ok().filter(|&size| fits(size));
            ids.iter().map(|id| size(id).map(u64::cast_signed)).collect()
        };
        let TensorMap { buffer, element, sizes, strides, tile, swizzle } = declared;
        let fits =
            |place: &Place<'_>| matches!(place.space, Space::Global(..)) && place.align >= 16;
        need(places.get(buffer.index()).is_some_and(fits), "a global buffer aligned to 16 bytes")?;
        need((1..=5).contains(&sizes.len()), "1 to 5 dimensions")?;
        need(
            tile.len() == sizes.len() && strides.len() + 1 == sizes.len(),
            "a tile size for each dimension, and a stride for each but the first",
        )?;
        need(tile.iter().all(|size| (1..=256).contains(size)), "tile sizes from 1 to 256")?;
        let line = tile[0] * element.bytes();
        need(line % 16 == 0, "a tile whose first dimension is a multiple of 16 bytes")?;
        need(
            *swizzle == Swizzle::None || line == swizzle.width(),
            "a tile as wide as its swizzle",
        )?;
        let sizes = evaluate(sizes, |size| (1..=1 << 32).contains(&size));
        let sizes = sizes.ok_or("sizes from 1 to 2^32")?;
        let mut strides = evaluate(strides, |stride| stride % 16 == 0 && stride < 1 << 40)
            .ok_or("strides that are multiples of 16 bytes, from 0 to below 2^40")?;
        strides.insert(0, element.bytes().into());
        Ok(Self { declared, sizes, strides })
    }
}
