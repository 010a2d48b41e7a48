use crate::{
    ControlGraph, ControlTag, CoordinateGraph, Exprs, IdVec, Mapper, Target, Type,
    expr::{Var, VarId},
    signature::Signature,
};

/// The one description of a kernel, which is checked, simulated and printed.
#[derive(Clone, Debug)]
pub struct KernelGraph {
    /// The GPU that it is for.
    pub target: Target,
    /// What it is launched with.
    pub signature: Signature,
    /// Each thread's registers, undefined at first.
    pub vars: IdVec<VarId, Var>,
    /// Every expression that the rest refers to.
    pub exprs: Exprs,
    /// What each thread does, and in which order.
    pub control: ControlGraph,
    /// The index spaces, and how each follows from others.
    pub coordinates: CoordinateGraph,
    /// Which coordinates each control node is about.
    pub mapper: Mapper,
}

impl KernelGraph {
    /// A graph without nodes, for one workgroup of one wave.
    pub fn new(name: &str, target: Target) -> Self {
        let mut exprs = Exprs::default();
        let signature = Signature {
            name: name.into(),
            threads: target.lanes,
            cluster: 1,
            occupancy: 1,
            workgroups: exprs.int(Type::I32, 1),
            params: IdVec::default(),
            buffers: IdVec::default(),
            tensor_maps: IdVec::default(),
        };
        Self {
            target,
            signature,
            vars: IdVec::default(),
            exprs,
            control: ControlGraph::default(),
            coordinates: CoordinateGraph::default(),
            mapper: Mapper::default(),
        }
    }

    /// [`ControlGraph::remove`], which also forgets the mappings of the removed nodes.
    pub fn remove(&mut self, tag: ControlTag) {
        for removed in self.control.remove(tag) {
            self.mapper.purge(removed);
        }
    }
}
