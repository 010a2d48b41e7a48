use crate::{
    ControlGraph, ControlTag, CoordinateGraph, ExprId, Exprs, IdVec, Mapper, Op, Target, Type,
    expr::{Hardware, Var, VarId},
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

    /// How many waves a workgroup has.
    pub fn waves(&self) -> u32 {
        self.signature.threads.div_ceil(self.target.lanes.max(1))
    }

    /// Whether it may be launched before the previous launch has ended, because it waits for that.
    pub fn may_start_early(&self) -> bool {
        self.control.nodes().any(|(_, op)| *op == Op::AwaitLaunches)
    }

    /// An index of the thread, with the range that this target and signature give it.
    pub fn hardware(&mut self, which: Hardware) -> ExprId {
        self.exprs.hardware(which, self.hardware_count(which))
    }

    pub(crate) fn hardware_count(&self, which: Hardware) -> u32 {
        match which {
            Hardware::Lane => self.target.lanes,
            Hardware::Wave => self.waves(),
            Hardware::Workgroup => i32::MAX as u32,
            Hardware::Rank => self.signature.cluster,
            Hardware::Elected => 2,
        }
    }

    /// [`ControlGraph::remove`], which also forgets the mappings of the removed nodes.
    pub fn remove(&mut self, tag: ControlTag) {
        for removed in self.control.remove(tag) {
            self.mapper.purge(removed);
        }
    }
}
