//! Addresses, loads, stores and copies.

use std::fmt::{self, Display};

use kgraph::{
    ExprId, Id, Type,
    expr::{VarId, Vars},
    op::{Address, Tile},
    signature::{BufferId, Memory, TensorMapId, Usage},
};

use crate::{
    expr::signed,
    printer::{Derived, List, Operand, Printer},
};

const ATOMIC: &str = "atom.acq_rel.gpu.global";

/// A register plus an immediate offset.
pub(crate) struct Location(Operand, i32);

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}+{}]", self.0, self.1)
    }
}

impl Printer<'_> {
    pub(crate) fn memory(&self, address: Address) -> Memory {
        self.graph.signature.buffers[address.buffer].memory
    }

    pub(crate) fn space(&self, address: Address) -> &'static str {
        match self.memory(address) {
            Memory::Global { .. } => "global",
            Memory::Shared { .. } if address.rank.is_some() => "shared::cluster",
            Memory::Shared { .. } => "shared::cta",
        }
    }

    pub(crate) fn address(&mut self, address: Address) -> Location {
        let exprs = &self.graph.exprs;
        let (varying, constant) = exprs.split_constant(address.offset);
        let Memory::Shared { offset, .. } = self.memory(address) else {
            // A narrow offset is widened as a whole, since a part of it may have wrapped.
            let splits = varying.is_none() || exprs.ty(address.offset) == Type::I64;
            return match i32::try_from(constant) {
                Ok(constant) if splits => {
                    Location(self.global_base(address.buffer, varying), constant)
                }
                _ => Location(self.global_base(address.buffer, Some(address.offset)), 0),
            };
        };
        let (pool, constant) =
            (Operand::Named("%pool"), (constant as i32).wrapping_add(offset as i32));
        let base = varying.map_or(pool, |id| {
            self.derive(Derived::SharedAddress, id, |this, offset| {
                this.compute(Type::I32, "add.s32", &[pool, offset])
            })
        });
        let Some(rank) = address.rank else { return Location(base, constant) };
        let (own, rank) =
            (self.compute(Type::I32, "add.s32", &[base, constant.into()]), self.value(rank));
        Location(self.compute(Type::I32, "mapa.shared::cluster.u32", &[own, rank]), 0)
    }

    /// What `compute` makes of an expression's value, computed once while that value stands.
    pub(crate) fn derive(
        &mut self,
        what: Derived,
        id: ExprId,
        compute: impl FnOnce(&mut Self, Operand) -> Operand,
    ) -> Operand {
        self.held(what, id).unwrap_or_else(|| {
            let value = self.value(id);
            let derived = compute(self, value);
            self.hold(what, id, derived);
            derived
        })
    }

    fn global_base(&mut self, buffer: BufferId, offset: Option<ExprId>) -> Operand {
        let pointer = |this: &mut Self| {
            let pointer = this.register(Type::I64);
            emit!(this, "ld.param.u64 {pointer}, [buffer{}]", buffer.index());
            this.compute(Type::I64, "cvta.to.global.u64", &[pointer])
        };
        let Some(id) = offset else { return pointer(self) };
        self.derive(Derived::GlobalAddress(buffer), id, |this, mut offset| {
            if this.graph.exprs.ty(id) == Type::I32 {
                offset = this.compute(Type::I64, "cvt.s64.s32", &[offset]);
            }
            let pointer = pointer(this);
            this.compute(Type::I64, "add.s64", &[pointer, offset])
        })
    }

    /// The prefix that makes an instruction conditional.
    fn guard(&mut self, guard: ExprId) -> String {
        match self.graph.exprs.as_int(guard) {
            Some(1) => String::new(),
            _ => format!("@{} ", self.in_register(guard)),
        }
    }

    pub(crate) fn load(
        &mut self,
        dest: Vars,
        from: Address,
        bytes: u32,
        guard: ExprId,
        acquire: bool,
    ) {
        // Other workgroups write scratch memory, so it must not come from this unit's own cache.
        let order = match self.memory(from) {
            Memory::Global { .. } if acquire => ".acquire.gpu",
            Memory::Global { usage: Usage::Scratch | Usage::ZeroedScratch, .. } => ".relaxed.gpu",
            _ => "",
        };
        let (space, from, guard) = (self.space(from), self.address(from), self.guard(guard));
        // The address or the guard may be held in `dest`, so the data arrives elsewhere.
        let zeroed = |this: &mut Self| this.compute(Type::I32, "mov.b32", &[0.into()]);
        let data: Vec<_> = dest
            .iter()
            .map(|_| if guard.is_empty() { self.register(Type::I32) } else { zeroed(self) })
            .collect();
        emit!(self, "{guard}ld{order}.{space}.{} {{{}}}, {from}", access(bytes), List(data.iter()));
        for (var, word) in dest.iter().zip(data) {
            let register = self.overwrite(var);
            emit!(self, "mov.b32 {register}, {word}");
        }
    }

    pub(crate) fn store(&mut self, to: Address, values: &[ExprId], bytes: u32, guard: ExprId) {
        let values: Vec<_> = values.iter().map(|&value| self.in_register(value)).collect();
        let (space, to, guard) = (self.space(to), self.address(to), self.guard(guard));
        emit!(self, "{guard}st.{space}.{} {to}, {{{}}}", access(bytes), List(values.iter()));
    }

    pub(crate) fn atomic_add(&mut self, dest: VarId, at: Address, value: ExprId) {
        let (ty, at, value) = (self.graph.vars[dest].ty, self.address(at), self.value(value));
        let dest = self.overwrite(dest);
        emit!(self, "{ATOMIC}.add.{} {dest}, {at}, {value}", signed(ty));
    }

    pub(crate) fn atomic_max(&mut self, dest: VarId, at: Address, value: ExprId) {
        let (at, value) = (self.address(at), self.in_register(value));
        let mut bits = self.compute(Type::I32, "mov.b32", &[value]);
        let before = self.register(Type::I32);
        if self.graph.vars[dest].ty == Type::F32 {
            // PTX has no such maximum. The bits of floats rise with positive values, and fall with
            // negative ones.
            let is_nan = self.compute(Type::Bool, "setp.nan.f32", &[value, value]);
            bits = self.compute(Type::I32, "selp.b32", &[i32::MAX.into(), bits, is_nan]);
            let is_negative = self.compute(Type::Bool, "setp.lt.s32", &[bits, 0.into()]);
            emit!(self, "@{is_negative} {ATOMIC}.min.u32 {before}, {at}, {bits}");
            emit!(self, "@!{is_negative} {ATOMIC}.max.s32 {before}, {at}, {bits}");
        } else {
            emit!(self, "{ATOMIC}.max.s32 {before}, {at}, {bits}");
        }
        let dest = self.overwrite(dest);
        emit!(self, "mov.b32 {dest}, {before}");
    }

    pub(crate) fn copy_async(&mut self, to: Address, from: Address, source_bytes: ExprId) {
        let (to, from, source_bytes) =
            (self.address(to), self.address(from), self.value(source_bytes));
        emit!(self, "cp.async.cg.shared.global {to}, {from}, 16, {source_bytes}");
    }

    pub(crate) fn store_async(
        &mut self,
        to: Address,
        values: &[ExprId],
        stride: u32,
        barrier: Address,
    ) {
        const STORE: &str = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32";
        let (Location(base, first), barrier) = (self.address(to), self.address(barrier));
        for (vector, values) in (0..).zip(values.chunks(4)) {
            let values: Vec<_> = values.iter().map(|&value| self.in_register(value)).collect();
            let to = Location(base, first.wrapping_add((stride as i32).wrapping_mul(vector)));
            emit!(self, "{STORE} {to}, {{{}}}, {barrier}", List(values.iter()));
        }
    }

    pub(crate) fn tensor_load(
        &mut self,
        to: Address,
        from: &Tile,
        barrier: Address,
        multicast: Option<ExprId>,
    ) {
        let evict_first = self.graph.signature.tensor_maps[from.map].evict_first;
        let (to, (rank, from), barrier) =
            (self.address(to), self.tile(from), self.address(barrier));
        let (hint, policy) = match evict_first {
            Some(id) => (".L2::cache_hint", format!(", {}", self.cache_policy(id))),
            None => ("", String::new()),
        };
        let copy = format!(
            "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        );
        match multicast.map(|ranks| self.value(ranks)) {
            Some(ranks) => {
                self.release_far_loads();
                emit!(self, "cvt.u16.u32 %low, {ranks}");
                emit!(
                    self,
                    "{copy}.multicast::cluster{hint} {to}, {from}, {barrier}, %low{policy}"
                );
            }
            None => emit!(self, "{copy}{hint} {to}, {from}, {barrier}{policy}"),
        }
    }

    /// The values are those of CUTLASS's `CacheHintSm90`. `createpolicy` would work them out anew at
    /// each load.
    fn cache_policy(&mut self, evict_first: ExprId) -> Operand {
        let (condition, policy) = (self.in_register(evict_first), self.register(Type::I64));
        emit!(self, "selp.b64 {policy}, 0x12F0000000000000, 0x1000000000000000, {condition}");
        policy
    }

    pub(crate) fn tensor_store(&mut self, to: &Tile, from: Address) {
        let ((rank, to), from) = (self.tile(to), self.address(from));
        emit!(self, "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group {to}, {from}");
    }

    pub(crate) fn prefetch(&mut self, at: Address) {
        let at = self.address(at);
        emit!(self, "prefetch.global.L2 {at}");
    }

    pub(crate) fn prefetch_tile(&mut self, tile: &Tile) {
        let (rank, tile) = self.tile(tile);
        emit!(self, "cp.async.bulk.prefetch.tensor.{rank}d.L2.global {tile}");
    }

    pub(crate) fn prefetch_map(&mut self, map: TensorMapId) {
        let map = self.map(map);
        emit!(self, "prefetch.tensormap [{map}]");
    }

    fn tile(&mut self, tile: &Tile) -> (usize, String) {
        let origin: Vec<_> = tile.origin.iter().map(|&id| self.in_register(id)).collect();
        (origin.len(), format!("[{}, {{{}}}]", self.map(tile.map), List(origin.iter())))
    }

    fn map(&mut self, map: TensorMapId) -> Operand {
        let param = self.register(Type::I64);
        emit!(self, "mov.b64 {param}, map{}", map.index());
        self.compute(Type::I64, "cvta.param.u64", &[param])
    }
}

fn access(bytes: u32) -> &'static str {
    match bytes {
        1 => "u8",
        2 => "u16",
        4 => "b32",
        8 => "v2.b32",
        _ => "v4.b32",
    }
}
