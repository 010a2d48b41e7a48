//! Checks each node's operands, and lists what it reads and writes.

use kgraph::{
    DataType, ExprId, Id, KernelGraph, MatrixShape, Op, Type,
    expr::{VarId, Vars},
    op::{Address, Fence, Queue, SharedMatrix, Swizzle, Tile},
    signature::TensorMapId,
};
use smallvec::SmallVec;

use super::{Action, Instruction, Place, Space};
use crate::{Fault, lanes::LANES, product::DEPTH_BYTES};

const WORD: &[Type] = &[Type::I32, Type::F32];
const INT: &[Type] = &[Type::I32];
const BOOL: &[Type] = &[Type::Bool];

/// The operands of one instruction, without the accumulators of a `MatrixAsync`.
#[derive(Default)]
pub(super) struct Uses {
    pub exprs: SmallVec<[ExprId; 6]>,
    /// Registers that it reads other than through expressions.
    pub reads: SmallVec<[Vars; 2]>,
    pub writes: Option<Vars>,
    pub whole_wave: bool,
}

/// `Err` holds the rule that is broken.
type Checked = Result<(), &'static str>;

pub(super) fn uses(
    graph: &KernelGraph,
    places: &[Place<'_>],
    code: &[Instruction<'_>],
) -> Result<Vec<Uses>, Fault> {
    let uses = |instruction: &Instruction<'_>| {
        let mut node = Node { graph, places, uses: Uses::default() };
        if let Action::Run | Action::Role(_) | Action::If(_) | Action::Test(_) = instruction.action
        {
            let checked = node.check(instruction.op);
            checked.map_err(|rule| instruction.malformed(format!("it needs {rule}")))?;
        }
        Ok(node.uses)
    };
    code.iter().map(uses).collect()
}

fn need(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

struct Node<'a> {
    graph: &'a KernelGraph,
    places: &'a [Place<'a>],
    uses: Uses,
}

impl Node<'_> {
    fn check(&mut self, op: &Op) -> Checked {
        self.uses.whole_wave = needs_whole_wave(op);
        match op {
            Op::ForLoop { condition }
            | Op::DoWhile { condition }
            | Op::Conditional { condition }
            | Op::Assert { condition } => self.expr(*condition, BOOL),
            Op::Role { waves, registers } => {
                let all = self.graph.signature.threads / LANES as u32;
                need(waves.start <= waves.end && waves.end <= all, "waves that the workgroup has")?;
                let whole = (waves.start | waves.end) % self.graph.target.matrix_group_waves == 0;
                need(registers.is_none() || whole, "whole matrix groups to trade registers")
            }
            Op::Assign { dest, value } => self.assignment(*dest, *value),
            Op::Exchange { dest, value, lane } => {
                self.assignment(*dest, *value)?;
                self.vars(Vars { first: *dest, len: 1 }, 1, WORD)?;
                self.expr(*lane, INT)
            }
            Op::Matrix { shape, element, acc, a, b } => {
                self.shape(*shape, *element)?;
                need((shape.m, shape.n) == (16, 8), "a shape of 16 x 8")?;
                self.vars(*a, 4, INT).and(self.vars(*b, 2, INT))?;
                self.uses.reads.extend([*a, *b]);
                self.dest(*acc, 4, &[Type::F32])
            }
            Op::MatrixAsync { shape, acc, a, b, accumulate } => {
                let fits = shape.m == 64 && shape.n % 8 == 0 && (8..=256).contains(&shape.n);
                need(fits, "a shape of 64 x a multiple of 8 up to 256")?;
                need(self.graph.signature.threads >= 4 * LANES as u32, "a whole matrix group")?;
                let both_fp8 = a.element.bytes() == 1 && b.element.bytes() == 1;
                need(a.element == b.element || both_fp8, "operands of one type")?;
                self.matrix(a, *shape).and(self.matrix(b, *shape))?;
                self.vars(*acc, shape.n / 2, &[Type::F32])?;
                self.expr(*accumulate, BOOL)
            }
            Op::Load { dest, from, bytes, guard, acquire } => {
                self.dest(*dest, words(*bytes)?, WORD)?;
                if *acquire { self.global(from) } else { self.address(from).map(drop) }?;
                self.expr(*guard, BOOL)
            }
            Op::Store { to, values, bytes, guard } => {
                need(values.len() == words(*bytes)? as usize, "one value for each four bytes")?;
                self.exprs(values, WORD)?;
                self.address(to)?;
                self.expr(*guard, BOOL)
            }
            Op::AtomicAdd { dest, at, value } => {
                self.dest(Vars { first: *dest, len: 1 }, 1, INT)?;
                self.global(at).and(self.expr(*value, INT))
            }
            Op::LoadMatrix { dest, from, .. } => {
                need(matches!(dest.len, 1 | 2 | 4), "1, 2 or 4 matrices")?;
                self.dest(*dest, dest.len, INT).and(self.own_shared(from))
            }
            Op::StoreMatrix { to, values, .. } => {
                need(matches!(values.len(), 1 | 2 | 4), "1, 2 or 4 matrices")?;
                self.exprs(values, INT).and(self.own_shared(to))
            }
            Op::CopyAsync { to, from, source_bytes } => {
                self.own_shared(to).and(self.global(from)).and(self.expr(*source_bytes, INT))
            }
            Op::TensorLoad { to, from, barrier, multicast } => {
                self.own_shared(to).and(self.tile(from)).and(self.own_shared(barrier))?;
                self.exprs(multicast.as_slice(), INT)
            }
            Op::TensorStore { to, from } => self.tile(to).and(self.own_shared(from)),
            Op::PrefetchTile(tile) => self.tile(tile),
            Op::PrefetchMap(map) => self.dimensions(*map).map(drop),
            Op::Barrier { id, waves } => {
                let all = self.graph.signature.threads / LANES as u32;
                need((1..=all).contains(waves), "from one to all of the workgroup's waves")?;
                self.expr(*id, INT)
            }
            Op::PhaseInit { barrier, arrivals } => {
                need((1..1 << 20).contains(arrivals), "from 1 to below 2^20 arrivals")?;
                self.own_shared(barrier)
            }
            Op::PhaseArrive { barrier, expect_bytes: Some(bytes) } => {
                self.own_shared(barrier).and(self.expr(*bytes, INT))
            }
            Op::PhaseArrive { barrier, expect_bytes: None } => self.shared(barrier),
            Op::PhaseWait { barrier, parity } => {
                self.own_shared(barrier).and(self.expr(*parity, INT))
            }
            _ => Ok(()),
        }
    }

    fn expr(&mut self, id: ExprId, types: &[Type]) -> Checked {
        need(id.index() < self.graph.exprs.ids().len(), "expressions that the graph has")?;
        self.uses.exprs.push(id);
        need(types.contains(&self.graph.exprs.ty(id)), "operands of the right types")
    }

    fn exprs(&mut self, ids: &[ExprId], types: &[Type]) -> Checked {
        ids.iter().try_for_each(|&id| self.expr(id, types))
    }

    fn vars(&self, vars: Vars, len: u32, types: &[Type]) -> Checked {
        need(vars.len == len, "the right number of registers")?;
        let fits = |id| self.graph.vars.get(id).is_some_and(|var| types.contains(&var.ty));
        need(vars.iter().all(fits), "declared registers of the right types")
    }

    fn dest(&mut self, vars: Vars, len: u32, types: &[Type]) -> Checked {
        self.uses.writes = Some(vars);
        self.vars(vars, len, types)
    }

    fn assignment(&mut self, dest: VarId, value: ExprId) -> Checked {
        let ty = self.graph.vars.get(dest).ok_or("a declared register")?.ty;
        self.uses.writes = Some(Vars { first: dest, len: 1 });
        self.expr(value, &[ty])
    }

    /// Returns whether the address is a shared one.
    fn address(&mut self, address: &Address) -> Result<bool, &'static str> {
        let place = self.places.get(address.buffer.index()).ok_or("a declared buffer")?;
        let shared = matches!(place.space, Space::Shared { .. });
        need(shared || address.rank.is_none(), "a shared buffer to go with a rank")?;
        self.expr(address.offset, if shared { INT } else { &[Type::I32, Type::I64] })?;
        self.exprs(address.rank.as_slice(), INT)?;
        Ok(shared)
    }

    fn global(&mut self, address: &Address) -> Checked {
        need(!self.address(address)?, "a global buffer")
    }

    fn shared(&mut self, address: &Address) -> Checked {
        need(self.address(address)?, "a shared buffer")
    }

    fn own_shared(&mut self, address: &Address) -> Checked {
        self.shared(address).and(need(address.rank.is_none(), "the workgroup's own shared memory"))
    }

    fn dimensions(&self, map: TensorMapId) -> Result<usize, &'static str> {
        Ok(self.graph.signature.tensor_maps.get(map).ok_or("a declared tensor map")?.sizes.len())
    }

    fn tile(&mut self, tile: &Tile) -> Checked {
        need(tile.origin.len() == self.dimensions(tile.map)?, "a coordinate for each dimension")?;
        self.exprs(&tile.origin, INT)
    }

    fn shape(&self, shape: MatrixShape, element: DataType) -> Checked {
        use DataType::*;
        let known = matches!(element, Bf16 | F16 | Tf32 | E4m3 | E5m2);
        let supported = known && self.graph.target.matrix_elements.contains(&element);
        need(supported, "an element type that the target multiplies")?;
        need(shape.k == DEPTH_BYTES / element.bytes(), "a k that spans 32 bytes")
    }

    fn matrix(&mut self, matrix: &SharedMatrix, shape: MatrixShape) -> Checked {
        self.shape(shape, matrix.element)?;
        need(matrix.swizzle != Swizzle::None, "swizzled operands")?;
        let strides = matrix.group_stride | matrix.panel_stride.unwrap_or(0);
        need(
            strides % 16 == 0 && strides < 1 << 18,
            "strides that are multiples of 16 below 2^18",
        )?;
        let transposable = matrix.panel_stride.is_none() || matrix.element.bytes() == 2;
        need(transposable, "16-bit elements where k is not contiguous")?;
        self.own_shared(&matrix.at)
    }
}

fn words(bytes: u32) -> Result<u32, &'static str> {
    need(matches!(bytes, 1 | 2 | 4 | 8 | 16), "1, 2, 4, 8 or 16 bytes").map(|()| bytes.div_ceil(4))
}

fn needs_whole_wave(op: &Op) -> bool {
    matches!(
        op,
        Op::Role { registers: Some(_), .. }
            | Op::Exchange { .. }
            | Op::Matrix { .. }
            | Op::MatrixAsync { .. }
            | Op::LoadMatrix { .. }
            | Op::StoreMatrix { .. }
            | Op::Commit(Queue::Matrix)
            | Op::Wait { queue: Queue::Matrix, .. }
            | Op::Fence(Fence::Matrix)
            | Op::Barrier { .. }
            | Op::WaveBarrier
            | Op::ClusterArrive { .. }
            | Op::ClusterWait
    )
}
