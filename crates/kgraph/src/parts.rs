//! What an operation refers to: expressions, addresses, tiles and registers.

use rustc_hash::FxHashSet;

use crate::{
    ExprId, Exprs, Op, Region,
    expr::{VarId, Vars},
    op::{Address, Fence, MatrixOperand, Queue, SharedMatrix, Tile},
    signature::{BufferId, Signature},
};

/// What an operation does at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Reads it.
    Read,
    /// Writes it.
    Write,
    /// Reads and writes it in one step.
    Atomic,
    /// Uses it as a phase barrier.
    Phase,
}

/// Lists an operation's expressions and addresses once, for shared and for mutable references.
macro_rules! visit {
    ($op:expr, $expr:ident, $address:ident) => {
        match $op {
            Op::ForLoop { condition: value }
            | Op::DoWhile { condition: value }
            | Op::Conditional { condition: value }
            | Op::Assert { condition: value }
            | Op::SetCoordinate { value, .. }
            | Op::Assign { value, .. }
            | Op::Barrier { id: value, .. } => $expr(value),
            Op::Shuffle { value, lane, .. } => [value, lane].into_iter().for_each($expr),
            Op::Matrix { a, b, accumulate, .. } => {
                for operand in [a, b] {
                    if let MatrixOperand::Shared(SharedMatrix { at, .. }) = operand {
                        $address(at, Access::Read);
                    }
                }
                $expr(accumulate);
            }
            Op::Load { from, guard, .. } => {
                $address(from, Access::Read);
                $expr(guard);
            }
            Op::Store { to, values, guard, .. } => {
                $address(to, Access::Write);
                values.into_iter().chain([guard]).for_each($expr);
            }
            Op::AtomicAdd { at, value, .. } | Op::AtomicMax { at, value, .. } => {
                $address(at, Access::Atomic);
                $expr(value);
            }
            Op::LoadMatrix { from, .. } => $address(from, Access::Read),
            Op::StoreMatrix { to, values, .. } => {
                $address(to, Access::Write);
                values.into_iter().for_each($expr);
            }
            Op::CopyAsync { to, from, source_bytes } => {
                $address(to, Access::Write);
                $address(from, Access::Read);
                $expr(source_bytes);
            }
            Op::StoreAsync { to, values, barrier, .. } => {
                $address(to, Access::Write);
                $address(barrier, Access::Phase);
                values.into_iter().for_each($expr);
            }
            Op::TensorLoad { to, from: Tile { origin, .. }, barrier, multicast } => {
                $address(to, Access::Write);
                $address(barrier, Access::Phase);
                origin.into_iter().chain(multicast).for_each($expr);
            }
            Op::TensorStore { to: Tile { origin, .. }, from } => {
                $address(from, Access::Read);
                origin.into_iter().for_each($expr);
            }
            Op::PrefetchTile(Tile { origin, .. }) => origin.into_iter().for_each($expr),
            Op::Prefetch(Address { offset, room, .. }) => {
                room.into_iter().chain([offset]).for_each($expr)
            }
            Op::PhaseInit { barrier, .. } => $address(barrier, Access::Phase),
            Op::PhaseArrive { barrier, expect_bytes, .. } => {
                $address(barrier, Access::Phase);
                expect_bytes.into_iter().for_each($expr);
            }
            Op::PhaseWait { barrier, parity, .. } => {
                $address(barrier, Access::Phase);
                $expr(parity);
            }
            Op::Kernel
            | Op::Scope(_)
            | Op::Nop
            | Op::Role { .. }
            | Op::PrefetchMap(_)
            | Op::Commit(_)
            | Op::Wait { .. }
            | Op::Fence(_)
            | Op::WaveBarrier
            | Op::ClusterArrive { .. }
            | Op::ClusterWait
            | Op::AwaitLaunches
            | Op::ReleaseLaunches => {}
        }
    };
}

impl Op {
    /// Visits every expression that it evaluates, those of its addresses and tiles included.
    pub fn for_each_expr(&self, mut visit: impl FnMut(ExprId)) {
        self.for_each_address(|at, _| {
            [at.rank, Some(at.offset), at.room].into_iter().flatten().for_each(&mut visit)
        });
        let (mut expr, address) = (|id: &ExprId| visit(*id), |_, _| ());
        visit!(self, expr, address);
    }

    /// Replaces every expression that [`for_each_expr`](Self::for_each_expr) visits.
    pub fn map_exprs(&mut self, mut map: impl FnMut(ExprId) -> ExprId) {
        self.for_each_address_mut(|at, _| {
            (at.rank, at.offset) = (at.rank.map(&mut map), map(at.offset));
            at.room = at.room.map(&mut map);
        });
        let (mut expr, address) = (|id: &mut ExprId| *id = map(*id), |_, _| ());
        visit!(self, expr, address);
    }

    /// Visits every address. The global side of a tensor copy is a [`Tile`], and is not visited.
    pub fn for_each_address(&self, mut visit: impl FnMut(&Address, Access)) {
        let expr = |_| ();
        visit!(self, expr, visit);
    }

    /// Visits every address, to change it.
    pub fn for_each_address_mut(&mut self, mut visit: impl FnMut(&mut Address, Access)) {
        let expr = |_| ();
        visit!(self, expr, visit);
    }

    /// Visits every buffer that it accesses, at an address or through a tile.
    pub(crate) fn for_each_buffer(
        &self,
        signature: &Signature,
        mut visit: impl FnMut(BufferId, Access),
    ) {
        self.for_each_address(|at, access| visit(at.buffer, access));
        if let Some((tile, access)) = self.tile()
            && let Some(map) = signature.tensor_maps.get(tile.map)
        {
            visit(map.buffer, access);
        }
    }

    /// The tile that it reads or writes.
    pub(crate) fn tile(&self) -> Option<(&Tile, Access)> {
        match self {
            Self::TensorLoad { from, .. } => Some((from, Access::Read)),
            Self::TensorStore { to, .. } => Some((to, Access::Write)),
            _ => None,
        }
    }

    /// The registers that it sets.
    pub fn written(&self) -> Option<Vars> {
        match *self {
            Self::Assign { dest, .. }
            | Self::Shuffle { dest, .. }
            | Self::AtomicAdd { dest, .. }
            | Self::AtomicMax { dest, .. } => Some(dest.into()),
            Self::Load { dest, .. } | Self::LoadMatrix { dest, .. } => Some(dest),
            Self::Matrix { acc, .. } => Some(acc),
            _ => None,
        }
    }

    /// The registers that it reads other than through expressions.
    pub fn fragments(&self) -> impl Iterator<Item = Vars> + use<> {
        let fragments = match *self {
            Self::Matrix { acc, a, b, .. } => {
                [Some(acc), a.registers(), b.registers(), a.scales(), b.scales()]
            }
            _ => [None; 5],
        };
        fragments.into_iter().flatten()
    }

    /// Visits the registers that it reads, but for those of the subexpressions in `seen`, to which it
    /// adds its own.
    pub(crate) fn for_each_read(
        &self,
        exprs: &Exprs,
        seen: &mut FxHashSet<ExprId>,
        mut visit: impl FnMut(VarId),
    ) {
        self.for_each_expr(|id| exprs.for_each_var(id, seen, &mut visit));
        self.fragments().flat_map(Vars::iter).for_each(visit);
    }

    /// Whether it is a [`Matrix`](Self::Matrix) with an operand in shared memory.
    pub fn is_async_product(&self) -> bool {
        matches!(self, Self::Matrix { a, b, .. } if a.registers().and(b.registers()).is_none())
    }

    /// The queue on which it starts work.
    pub(crate) fn queue(&self) -> Option<Queue> {
        match self {
            Self::Matrix { .. } if self.is_async_product() => Some(Queue::Matrix),
            Self::CopyAsync { .. } => Some(Queue::Copy),
            Self::TensorStore { .. } => Some(Queue::TensorStore),
            _ => None,
        }
    }

    /// Whether it takes part in ordering threads, launches or asynchronous work.
    pub fn synchronises(&self) -> bool {
        matches!(
            self,
            Self::Role { registers: Some(_), .. }
                | Self::Load { acquire: true, .. }
                | Self::AtomicAdd { .. }
                | Self::AtomicMax { .. }
                | Self::StoreAsync { .. }
                | Self::TensorLoad { .. }
                | Self::Commit(_)
                | Self::Wait { .. }
                | Self::Fence(_)
                | Self::Barrier { .. }
                | Self::WaveBarrier
                | Self::ClusterArrive { .. }
                | Self::ClusterWait
                | Self::PhaseInit { .. }
                | Self::PhaseArrive { .. }
                | Self::PhaseWait { .. }
                | Self::AwaitLaunches
                | Self::ReleaseLaunches
        )
    }

    /// Whether all lanes of a wave must run it together.
    pub fn needs_whole_wave(&self) -> bool {
        matches!(
            self,
            Self::Role { registers: Some(_), .. }
                | Self::Shuffle { .. }
                | Self::Matrix { .. }
                | Self::LoadMatrix { .. }
                | Self::StoreMatrix { .. }
                | Self::Commit(Queue::Matrix)
                | Self::Wait { queue: Queue::Matrix, .. }
                | Self::Fence(Fence::Matrix)
                | Self::Barrier { .. }
                | Self::WaveBarrier
                | Self::ClusterArrive { .. }
                | Self::ClusterWait
        )
    }

    /// The regions that it may have.
    pub fn regions(&self) -> &'static [Region] {
        match self {
            Self::Kernel
            | Self::Scope(_)
            | Self::SetCoordinate { .. }
            | Self::DoWhile { .. }
            | Self::Role { .. } => &[Region::Body],
            Self::ForLoop { .. } => &[Region::Initialize, Region::Body, Region::ForLoopIncrement],
            Self::Conditional { .. } => &[Region::Body, Region::Else],
            _ => &[],
        }
    }
}
