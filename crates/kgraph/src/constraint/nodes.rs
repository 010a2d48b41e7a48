//! What each operation asks of its operands and of the target.

use core_types::DataType;

use super::{
    budgets::{self, MOST_REGISTERS, NAME},
    outcome::{Outcome, require},
    types::{Typed, one_of},
};
use crate::{
    Access, ControlEdge, ControlTag, ExprId, Feature, KernelGraph, MatrixShape, Op,
    Type::{self, Bool, F32, I32, I64},
    expr::{Range, Vars},
    op::{Address, Fence, MatrixOperand, Queue, ScaledFragment, SharedMatrix, Tile},
    signature::{BufferId, Memory, Swizzle, TensorMapId, Usage},
    violation::{ConstraintStatus, Violation},
};

const WORD: &[Type] = &[I32, F32];

/// Every id exists; every operand has the type, count and address space that its operation needs;
/// the signature is known at launch; the target has each feature that is used, within its limits;
/// and no register budget can hang.
pub fn well_formed(graph: &KernelGraph) -> ConstraintStatus {
    if !graph.target.is_plausible() {
        let cause = "the target's wave, workgroup or matrix sizes are 0 or absurdly large";
        return [Violation::new(NAME, [], cause)].into_iter().collect();
    }
    let typed = Typed::new(graph);
    let declarations = typed.declarations().map(|cause| (None, cause));
    let nodes = graph.control.nodes();
    let nodes = nodes.filter_map(|(tag, op)| Some((Some(tag), typed.node(tag, op).err()?)));
    let mut status: ConstraintStatus =
        declarations.chain(nodes).map(|(tag, cause)| Violation::new(NAME, tag, cause)).collect();
    if status.satisfied
        && graph.control.nodes().any(|(_, op)| feature(op) == Some(Feature::RegisterBudget))
        && let Ok(schedule) = graph.control.schedule()
    {
        status.extend(budgets::raises(graph, &schedule).err());
    }
    status
}

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Global,
    /// The workgroup's own shared memory.
    Own,
    /// The shared memory of any workgroup of the cluster.
    Shared,
    Any,
}

/// Of one [`Op::StoreAsync`]: all of a thread's registers.
const MOST_ASYNC_VECTORS: usize = 64;

fn feature(op: &Op) -> Option<Feature> {
    Some(match op {
        Op::Role { registers: Some(_), .. } => Feature::RegisterBudget,
        Op::Matrix { .. } if op.is_async_product() => Feature::AsyncMatrix,
        Op::Fence(Fence::Matrix)
        | Op::Commit(Queue::Matrix)
        | Op::Wait { queue: Queue::Matrix, .. } => Feature::AsyncMatrix,
        Op::TensorLoad { multicast: Some(_), .. }
        | Op::StoreAsync { .. }
        | Op::ClusterArrive { .. }
        | Op::ClusterWait
        | Op::Fence(Fence::PhaseInit) => Feature::Cluster,
        Op::TensorLoad { .. }
        | Op::TensorStore { .. }
        | Op::PrefetchTile(_)
        | Op::PrefetchMap(_)
        | Op::Fence(Fence::AsyncProxy)
        | Op::Commit(Queue::TensorStore)
        | Op::Wait { queue: Queue::TensorStore, .. } => Feature::TensorCopy,
        Op::PhaseInit { .. } | Op::PhaseArrive { .. } | Op::PhaseWait { .. } => {
            Feature::PhaseBarrier
        }
        Op::StoreMatrix { .. } => Feature::StoreMatrix,
        Op::AwaitLaunches | Op::ReleaseLaunches => Feature::EarlyLaunch,
        _ => return None,
    })
}

impl Typed<'_> {
    fn node(&self, tag: ControlTag, op: &Op) -> Outcome {
        let control = &self.graph.control;
        let is_root = control.incoming(tag).next().is_none();
        require!(is_root == (*op == Op::Kernel), "the root, and no other node, must be a Kernel");
        for (edge, _) in control.outgoing(tag) {
            if let ControlEdge::Contains(region) = edge {
                require!(op.regions().contains(&region), "this node has no {region:?} region");
            }
        }
        feature(op).map_or(Ok(()), |feature| self.feature(feature))?;
        if matches!(op, Op::LoadMatrix { .. } | Op::StoreMatrix { .. }) {
            let (name, lanes) = (self.graph.target.name, self.graph.target.lanes);
            require!(lanes == 32, "8x8 matrices need waves of 32 lanes, and {name} has {lanes}");
        }
        self.operands(op)?;
        let mut outcome = Ok(());
        op.for_each_address(|at, access| {
            if access != Access::Read && outcome.is_ok() {
                outcome = self.writable(at.buffer);
            }
        });
        outcome
    }

    fn operands(&self, op: &Op) -> Outcome {
        let KernelGraph { target, signature, .. } = self.graph;
        let all_waves = self.graph.waves();
        match *op {
            Op::ForLoop { condition }
            | Op::DoWhile { condition }
            | Op::Conditional { condition }
            | Op::Assert { condition } => self.expr("the condition", condition, &[Bool]),
            Op::SetCoordinate { coordinate, value } => {
                let exists = self.graph.coordinates.dimension(coordinate).is_some();
                require!(exists, "coordinate {coordinate} is no dimension");
                self.expr("the value", value, &[I32, I64])
            }
            Op::Role { ref waves, registers } => {
                require!(
                    !waves.is_empty() && waves.end <= all_waves,
                    "waves {waves:?} are not some of the workgroup's {all_waves}"
                );
                registers.map_or(Ok(()), |registers| self.budget(waves, registers))
            }
            Op::Assign { dest, value } => {
                let ty = self.vars("the destination", dest.into(), 1, &[Bool, I32, I64, F32])?;
                self.expr("the value", value, &[ty])
            }
            Op::Shuffle { dest, value, lane } => {
                self.expr(
                    "the value",
                    value,
                    &[self.vars("the destination", dest.into(), 1, WORD)?],
                )?;
                self.index("the lane", lane, target.lanes)
            }
            Op::Matrix { shape, acc, a, b, accumulate } => {
                self.product(shape, acc, a, b)?;
                self.expr("accumulate", accumulate, &[Bool])
            }
            Op::Load { dest, from, bytes, guard, acquire } => {
                self.vars("the destination", dest, words(bytes)?, WORD)?;
                require!(!acquire || bytes >= 4, "an acquiring load needs at least 4 bytes");
                self.address(from, if acquire { Space::Global } else { Space::Any }, bytes)?;
                self.expr("the guard", guard, &[Bool])
            }
            Op::Store { to, ref values, bytes, guard } => {
                let needed = words(bytes)? as usize;
                require!(values.len() == needed, "{bytes} bytes need {needed} values");
                values.iter().try_for_each(|&value| self.expr("a value", value, WORD))?;
                self.address(to, Space::Any, bytes)?;
                self.expr("the guard", guard, &[Bool])
            }
            Op::AtomicAdd { dest, at, value } | Op::AtomicMax { dest, at, value } => {
                let ty = self.vars("the destination", dest.into(), 1, WORD)?;
                self.address(at, Space::Global, 4)?;
                self.expr("the value", value, &[ty])
            }
            Op::LoadMatrix { dest, from, .. } => {
                self.vars("the destination", dest, matrices(dest.len as usize)?, &[I32])?;
                self.address(from, Space::Own, 16)
            }
            Op::StoreMatrix { to, ref values, .. } => {
                matrices(values.len())?;
                values.iter().try_for_each(|&value| self.expr("a value", value, &[I32]))?;
                self.address(to, Space::Own, 16)
            }
            Op::CopyAsync { to, from, source_bytes } => {
                self.address(to, Space::Own, 16)?;
                self.address(from, Space::Global, 16)?;
                self.index("the byte count", source_bytes, 17)
            }
            Op::StoreAsync { to, ref values, stride, barrier } => {
                let (count, vectors) = (values.len(), 1..=MOST_ASYNC_VECTORS);
                require!(
                    count.is_multiple_of(4) && vectors.contains(&(count / 4)),
                    "{count} values are not 1 to {MOST_ASYNC_VECTORS} vectors of 4"
                );
                require!(
                    (16..1 << 20).contains(&stride) && stride.is_multiple_of(16),
                    "vectors of 16 bytes cannot lie {stride} bytes apart"
                );
                require!(
                    signature.cluster > 1 && to.rank.is_some() && to.rank == barrier.rank,
                    "the vectors and their barrier must name one rank, of a cluster of several"
                );
                values.iter().try_for_each(|&value| self.expr("a value", value, WORD))?;
                self.address(to, Space::Shared, 16)?;
                self.address(barrier, Space::Shared, 8)
            }
            Op::TensorLoad { to, ref from, barrier, multicast } => {
                self.address(to, Space::Own, 128)?;
                self.address(barrier, Space::Own, 8)?;
                let masks = 1u32.checked_shl(signature.cluster).unwrap_or(u32::MAX);
                multicast.map_or(Ok(()), |mask| self.index("the multicast mask", mask, masks))?;
                self.tile(from).map(drop)
            }
            Op::TensorStore { ref to, from } => {
                self.address(from, Space::Own, 128)?;
                self.writable(self.tile(to)?)
            }
            Op::PrefetchTile(ref tile) => self.tile(tile).map(drop),
            Op::Prefetch(at) => self.address(at, Space::Global, 1).map(drop),
            Op::PrefetchMap(map) => self.map(map).map(drop),
            Op::Barrier { id, waves } => {
                require!((1..=all_waves).contains(&waves), "{waves} of {all_waves} waves meet");
                require!(
                    waves == all_waves || target.barriers > 1,
                    "{} has no barrier for only {waves} of the {all_waves} waves",
                    target.name
                );
                self.index("the barrier's id", id, target.barriers)
            }
            Op::PhaseInit { barrier, arrivals } => {
                require!((1..1 << 20).contains(&arrivals), "a phase cannot count {arrivals}");
                self.address(barrier, Space::Own, 8)
            }
            Op::PhaseArrive { barrier, expect_bytes: None, .. } => {
                self.address(barrier, Space::Shared, 8)
            }
            Op::PhaseArrive { barrier, expect_bytes: Some(bytes), .. } => {
                self.address(barrier, Space::Own, 8)?;
                self.index("the byte count", bytes, 1 << 20)
            }
            Op::PhaseWait { barrier, parity, .. } => {
                self.address(barrier, Space::Own, 8)?;
                self.index("the parity", parity, 2)
            }
            _ => Ok(()),
        }
    }

    /// `id` is an `I32` that can be from 0 to below `count`.
    fn index(&self, what: &str, id: ExprId, count: u32) -> Outcome {
        self.expr(what, id, &[I32])?;
        let Range { min, max } = self.graph.exprs.range(id);
        require!(max >= 0 && min < count.into(), "{what} is never from 0 to below {count}");
        Ok(())
    }

    /// `vars` are `len` registers that share one of `types`, which is returned.
    fn vars(&self, what: &str, vars: Vars, len: u32, types: &[Type]) -> Outcome<Type> {
        require!(vars.len == len, "{what} has {} registers, but needs {len}", vars.len);
        let ty = |var| self.graph.vars.get(var).map(|var| var.ty);
        let first = ty(vars.first).filter(|&first| vars.iter().all(|var| ty(var) == Some(first)));
        let first = first.ok_or_else(|| format!("{what} needs declared registers of one type"))?;
        one_of(what, first, types).map(|()| first)
    }

    fn address(&self, at: Address, space: Space, align: u32) -> Outcome {
        let KernelGraph { signature, exprs, .. } = self.graph;
        let buffer = signature.buffers.get(at.buffer).ok_or("a buffer is not declared")?;
        let name = &buffer.name;
        at.room.map_or(Ok(()), |room| self.expr("the room", room, &[I64]))?;
        let start = match buffer.memory {
            Memory::Global { .. } => {
                require!(matches!(space, Space::Global | Space::Any), "{name:?} is not shared");
                require!(at.rank.is_none(), "{name:?} is global, so it has no rank");
                self.expr("a global offset", at.offset, &[I32, I64])?;
                None
            }
            Memory::Shared { offset, .. } => {
                require!(space != Space::Global, "{name:?} is not global");
                if let Some(rank) = at.rank {
                    require!(space != Space::Own, "{name:?} must be the workgroup's own");
                    self.feature(Feature::Cluster)?;
                    self.index("the rank", rank, signature.cluster)?;
                }
                self.expr("a shared offset", at.offset, &[I32])?;
                Some(i64::from(offset))
            }
        };
        if let Some((start, offset)) = start.zip(exprs.as_int(at.offset)) {
            let aligned = (start + offset) % i64::from(align) == 0;
            require!(aligned, "byte {offset} of {name:?} is not aligned to {align}");
        }
        Ok(())
    }

    fn writable(&self, buffer: BufferId) -> Outcome {
        if let Some(buffer) = self.graph.signature.buffers.get(buffer) {
            let is_input = matches!(buffer.memory, Memory::Global { usage: Usage::Input, .. });
            require!(!is_input, "{:?} is an input, so it must not be written", buffer.name);
        }
        Ok(())
    }

    /// The map's buffer and its number of dimensions.
    fn map(&self, map: TensorMapId) -> Outcome<(BufferId, usize)> {
        let map = self.graph.signature.tensor_maps.get(map).ok_or("a map is not declared")?;
        Ok((map.buffer, map.sizes.len()))
    }

    fn tile(&self, tile: &Tile) -> Outcome<BufferId> {
        let (buffer, rank) = self.map(tile.map)?;
        require!(tile.origin.len() == rank, "the tile's origin needs {rank} coordinates");
        tile.origin.iter().try_for_each(|&at| self.expr("the tile's origin", at, &[I32]))?;
        Ok(buffer)
    }

    fn product(
        &self,
        shape: MatrixShape,
        acc: Vars,
        a: MatrixOperand,
        b: MatrixOperand,
    ) -> Outcome {
        let (target, MatrixShape { m, n, k }) = (&self.graph.target, shape);
        let ty = self.vars("the accumulator", acc, acc.len, WORD)?;
        let found = target.matrix_instructions.iter().find(|row| row.accepts(shape, ty, [a, b]));
        let instruction = found.ok_or_else(|| {
            let [a, b] = [a, b].map(|it| {
                let scaled = it.scales().map_or("", |_| "scaled ");
                format!("{scaled}{} in {:?}", it.element(), it.storage())
            });
            format!("{} has no such {m}x{n}x{k} product of {a} and {b} into {ty:?}", target.name)
        })?;
        let threads = instruction.waves * target.lanes;
        let words = |count: u32, element: DataType| count * element.bits() / 32 / threads;
        self.vars("the accumulator", acc, words(m * n, instruction.accumulator), &[ty])?;
        [("fragment A", a, m), ("fragment B", b, n)].into_iter().try_for_each(
            |(what, operand, rows)| match operand {
                MatrixOperand::Shared(matrix) => self.shared_matrix(&matrix, instruction.mn_major),
                MatrixOperand::Registers(vars, element) => {
                    self.vars(what, vars, words(rows * k, element), &[I32]).map(drop)
                }
                MatrixOperand::Scaled(ScaledFragment { vars, element, scales, byte }) => {
                    require!(byte < 4, "the scales of {what} have no byte {byte}");
                    self.vars("the scales", scales.into(), 1, &[I32])?;
                    self.vars(what, vars, words(rows * k, element), &[I32]).map(drop)
                }
            },
        )
    }

    fn shared_matrix(&self, matrix: &SharedMatrix, may_be_mn_major: bool) -> Outcome {
        let SharedMatrix { at, element, swizzle, group_stride, panel_stride } = *matrix;
        require!(swizzle != Swizzle::None, "a shared operand must be swizzled");
        require!(panel_stride.is_none() || may_be_mn_major, "{element} needs contiguous k");
        let fits = |stride: u32| stride.is_multiple_of(16) && stride < 1 << 18;
        require!(
            fits(group_stride) && panel_stride.is_none_or(fits),
            "an operand's strides must be multiples of 16 below 256 KiB"
        );
        self.address(at, Space::Own, 16)
    }

    fn budget(&self, waves: &std::ops::Range<u32>, registers: u32) -> Outcome {
        let target = &self.graph.target;
        let whole = |wave: u32| wave.is_multiple_of(target.warpgroup_waves);
        require!(whole(waves.start) && whole(waves.end), "a register budget needs whole groups");
        require!(
            (24..=MOST_REGISTERS).contains(&registers) && registers.is_multiple_of(8),
            "a budget of {registers} registers is no multiple of 8 from 24 to 256"
        );
        let all = u64::from(registers) * waves.len() as u64 * u64::from(target.lanes);
        require!(all <= target.registers.into(), "the role's {all} registers do not fit");
        Ok(())
    }
}

/// How many registers an access of `bytes` fills.
fn words(bytes: u32) -> Outcome<u32> {
    require!(bytes.is_power_of_two() && bytes <= 16, "an access cannot have {bytes} bytes");
    Ok(bytes.div_ceil(4))
}

fn matrices(count: usize) -> Outcome<u32> {
    require!(matches!(count, 1 | 2 | 4), "{count} matrices cannot be moved at once");
    Ok(count as u32)
}
