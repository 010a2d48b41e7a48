//! A graph compiled for one set of arguments: flat instructions, each with the steps that compute
//! its operands. The machine relies on [`well_formed`] for the ids, types and counts of operands.

mod flatten;
mod launch;
mod loops;
mod slots;

use std::ops::Range;

use kgraph::{
    ControlTag, ExprId, KernelGraph, Op, Target, Violation,
    constraint::well_formed,
    expr::Scalar,
    signature::{Memory, Usage},
};
pub(crate) use launch::{Grid, Map, Place, Space};
pub(crate) use slots::Slots;

use crate::{Fault, FaultKind, Site, WaveId, fault::MAX_SITES, order::Stamp, registers::Slot};

pub(crate) struct Program<'g> {
    pub graph: &'g KernelGraph,
    pub grid: Grid,
    /// For each buffer.
    pub places: Vec<Place<'g>>,
    pub maps: Vec<Map<'g>>,
    pub code: Vec<Instruction<'g>>,
    pub slots: Slots,
    /// Whether the kernel may start before the previous launch has ended.
    pub starts_early: bool,
    pub has_cluster_barrier: bool,
}

pub(crate) struct Instruction<'g> {
    pub node: ControlTag,
    pub op: &'g Op,
    pub action: Action,
    /// In [`Slots::steps`].
    pub steps: Range<usize>,
    /// In [`Slots::touched`].
    pub touched: Range<usize>,
    pub whole_wave: bool,
}

/// What an instruction does. Control flow keeps a stack of lane masks; targets are instructions.
pub(crate) enum Action {
    /// The node's own operation.
    Run,
    /// Jumps in the waves that have not this role.
    Role(usize),
    /// Saves the active lanes, and keeps those where the condition holds; jumps if there are none.
    If(usize),
    /// Turns to the other lanes; jumps if there are none.
    Else(usize),
    /// Saves the active lanes.
    Loop,
    /// Keeps the lanes where the condition holds; jumps if there are none.
    Test(usize),
    /// Jumps back.
    Repeat(usize, Trip),
    /// Restores the saved lanes.
    Join,
    /// Ends the wave.
    End,
}

/// What one trip of a loop can change.
pub(crate) enum Trip {
    Anything,
    /// Nothing that its condition reads.
    Futile,
    /// Only these registers and atomics, and it reads what others may write at any time.
    Polling(Vec<Slot>),
}

impl<'g> Program<'g> {
    pub(crate) fn new(graph: &'g KernelGraph, arguments: &[Scalar]) -> Result<Self, Fault> {
        if let Some(Violation { nodes, cause, .. }) = well_formed(graph).violations.first() {
            return Err(malformed_at(graph, nodes, cause));
        }
        let schedule = (graph.control.schedule())
            .map_err(|error| malformed_at(graph, &error.nodes(), &error.to_string()))?;
        if let Some((node, _)) = graph.control.nodes().find(|(_, op)| !knows_fragments(graph, op)) {
            let cause = "the simulator knows only the matrix instructions of the built-in targets";
            return Err(malformed_at(graph, &[node], cause));
        }
        let values = launch::values(graph, arguments)?;
        let (grid, places) = (Grid::new(graph, &values)?, launch::places(graph));
        let maps = launch::maps(graph, &values)?;
        let mut code = flatten::flatten(graph, &schedule);
        let slots = Slots::new(graph, &values, &mut code)?;
        let has = |op: Op| code.iter().any(|instruction| *instruction.op == op);
        let (starts_early, has_cluster_barrier) = (has(Op::AwaitLaunches), has(Op::ClusterWait));
        Ok(Self { graph, grid, places, maps, code, slots, starts_early, has_cluster_barrier })
    }

    /// The name and usage of each global buffer.
    pub(crate) fn globals(&self) -> impl Iterator<Item = (&'g str, Usage)> {
        self.graph.signature.buffers.values().iter().filter_map(|buffer| match buffer.memory {
            Memory::Global { usage, .. } => Some((buffer.name.as_str(), usage)),
            Memory::Shared { .. } => None,
        })
    }

    /// An instruction as the `wave`th wave of a cluster runs it.
    pub(crate) fn site(&self, pc: usize, cluster: u32, wave: usize) -> Site {
        let wave = WaveId {
            workgroup: cluster * self.grid.ranks as u32 + (wave / self.grid.waves) as u32,
            wave: (wave % self.grid.waves) as u32,
        };
        Site::new(self.graph, self.code[pc].node, Some(wave))
    }

    pub(crate) fn site_of(&self, stamp: &Stamp) -> Site {
        self.site(stamp.pc as usize, stamp.cluster, stamp.wave.into())
    }
}

impl Instruction<'_> {
    /// Whether it is the one of its node's instructions that reads the operands.
    fn evaluates(&self) -> bool {
        matches!(self.action, Action::Run | Action::If(_) | Action::Test(_))
    }

    fn for_each_expr(&self, visit: impl FnMut(ExprId)) {
        if self.evaluates() {
            self.op.for_each_expr(visit);
        }
    }
}

/// Whether the simulator knows which lane holds which element, if `op` has fragments.
fn knows_fragments(graph: &KernelGraph, op: &Op) -> bool {
    let Op::Matrix { shape, acc, a, b, .. } = *op else { return true };
    let instruction = |target: &Target| {
        let mut rows = target.matrix_instructions.iter();
        let row = rows.find(|row| row.accepts(shape, graph.vars[acc.first].ty, [a, b]))?;
        Some((target.lanes, row.waves, row.accumulator, row.mn_major, row.scale_block))
    };
    Target::BUILT_IN.iter().any(|known| instruction(known) == instruction(&graph.target))
}

fn malformed_at(graph: &KernelGraph, nodes: &[ControlTag], cause: &str) -> Fault {
    let sites = nodes.iter().take(MAX_SITES).map(|&n| Site::new(graph, n, None));
    sites.fold(malformed(cause), Fault::at)
}

fn malformed(cause: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Malformed, cause)
}
