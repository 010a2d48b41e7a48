//! The signature, checked and evaluated for one set of arguments.

use kgraph::{
    ExprId, KernelGraph,
    expr::{LaunchValues, Scalar},
    signature::{Memory, SHARED_ALIGN, TensorMap, Usage},
};

use super::malformed;
use crate::{Fault, FaultKind, order::Actors};

const MAX_CLUSTER_WAVES: u32 = 256;
const MAX_RANKS: u32 = 16;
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
        let in_range = |value| (param.range.min..=param.range.max).contains(&value);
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
        let (waves, ranks, shared) = (graph.waves(), signature.cluster, signature.shared_bytes());
        if ranks > MAX_RANKS || ranks * waves > MAX_CLUSTER_WAVES {
            return Err(malformed("a cluster has over 16 workgroups or 256 waves"));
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
            actors: Actors { waves: (ranks * waves) as u16 },
        })
    }

    pub(crate) fn cluster_waves(&self) -> usize {
        self.ranks * self.waves
    }
}

pub(super) fn places(graph: &KernelGraph) -> Vec<Place<'_>> {
    let mut globals = 0;
    let mut place = |memory| match memory {
        Memory::Global { usage, align } => {
            globals += 1;
            (Space::Global(globals - 1, usage), align)
        }
        Memory::Shared { offset, bytes } => {
            (Space::Shared { start: offset as usize, bytes: bytes as usize }, SHARED_ALIGN)
        }
    };
    let places = graph.signature.buffers.values().iter().map(|buffer| {
        let (space, align) = place(buffer.memory);
        Place { name: &buffer.name, space, align: align as usize }
    });
    places.collect()
}

pub(super) fn maps<'g>(
    graph: &'g KernelGraph,
    values: &LaunchValues,
) -> Result<Vec<Map<'g>>, Fault> {
    let map = |(index, declared): (usize, &'g TensorMap)| {
        let evaluate = |ids: &[ExprId], fits: fn(u64) -> bool, rule| {
            let size = |&id| values.size(id).ok().filter(|&size| fits(size)).map(u64::cast_signed);
            ids.iter().map(size).collect::<Option<Vec<_>>>().ok_or_else(|| {
                Fault::new(FaultKind::TensorMap, format!("tensor map {index} needs {rule}"))
            })
        };
        let is_size = |size| (1..=1 << 32).contains(&size);
        let is_stride = |stride| stride % 16 == 0 && stride < 1 << 40;
        let sizes = evaluate(&declared.sizes, is_size, "sizes from 1 to 2^32")?;
        let mut strides =
            evaluate(&declared.strides, is_stride, "strides of 16n bytes below 2^40")?;
        strides.insert(0, declared.element.bytes().into());
        Ok(Map { declared, sizes, strides })
    };
    graph.signature.tensor_maps.values().iter().enumerate().map(map).collect()
}
