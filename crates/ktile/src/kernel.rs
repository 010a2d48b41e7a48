//! A kernel under construction: its arguments and its shared memory.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    ops::Deref,
};

use kgraph::{
    Builder, DataType, KernelGraph, Place, Source, Target, Type, Value,
    op::Address,
    signature::{TensorMapId, Usage},
};

use crate::{
    Alignment, Error, Global, Lifetime, Program, TileError, Workgroup,
    memory::{self, Allocation, BARRIER_BYTES},
    program::{Argument, Declared, MAX_SIZE, MAX_STRIDE},
};

/// A kernel under construction. It is also a [`Builder`], for all that tiles do not cover.
///
/// Tiles that do not fit each other are reported by [`finish`](Self::finish), with their line.
pub struct Kernel {
    builder: Builder,
    pub(crate) workgroup: Workgroup,
    /// By parameter.
    arguments: RefCell<Vec<Argument>>,
    tensors: RefCell<Vec<Declared>>,
    pub(crate) allocations: RefCell<Vec<Allocation>>,
    /// The tensor maps that are not prefetched yet.
    pub(crate) maps: RefCell<BTreeSet<TensorMapId>>,
    /// The phase barriers that are not set up yet, with their arrivals.
    pub(crate) barriers: RefCell<Vec<(Address, u32)>>,
    pub(crate) has_tma_stores: Cell<bool>,
    /// Whether the consumers' main loop ends in a barrier of the cluster.
    pub(crate) meets_after_main_loop: Cell<bool>,
    /// Whether a warpgroup's waves may finish a tile in different workgroups.
    pub(crate) parts_warpgroups: Cell<bool>,
    pub(crate) has_ping_pong: Cell<bool>,
    /// Whether the producer copies tiles itself.
    pub(crate) has_producer_copies: Cell<bool>,
    /// The waves that run the producer.
    pub(crate) producing_waves: Cell<u32>,
    /// Whether lanes have read a shared tile themselves, and not through an asynchronous product.
    pub(crate) has_lane_reads: Cell<bool>,
    error: RefCell<Option<TileError>>,
}

impl Deref for Kernel {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl Kernel {
    /// An empty kernel whose workgroups have so many waves (warps).
    pub fn new(name: &str, target: Target, waves: u32) -> Self {
        Self::with_workgroup(name, target, Workgroup::new(waves))
    }

    /// An empty kernel for [`specialize`](Self::specialize): so many consumer warpgroups, and a producer.
    pub fn specialized(name: &str, target: Target, warpgroups: u32) -> Self {
        Self::with_workgroup(name, target, Workgroup::specialized(&target, warpgroups))
    }

    /// An empty kernel of any workgroup.
    pub fn with_workgroup(name: &str, target: Target, workgroup: Workgroup) -> Self {
        let threads =
            workgroup.consumers.saturating_add(workgroup.producers).saturating_mul(target.lanes);
        let builder = Builder::clustered(name, target, threads, workgroup.cluster);
        builder.edit(|graph| graph.signature.occupancy = workgroup.occupancy);
        Self {
            builder,
            // The checks refuse what is past these.
            workgroup: Workgroup {
                consumers: workgroup.consumers.clamp(1, 64),
                cluster: workgroup.cluster.clamp(1, 64),
                ..workgroup
            },
            arguments: RefCell::default(),
            tensors: RefCell::default(),
            allocations: RefCell::default(),
            barriers: RefCell::default(),
            maps: RefCell::default(),
            has_tma_stores: Cell::new(false),
            meets_after_main_loop: Cell::new(false),
            parts_warpgroups: Cell::new(false),
            has_ping_pong: Cell::new(false),
            has_producer_copies: Cell::new(false),
            producing_waves: Cell::new(1),
            has_lane_reads: Cell::new(false),
            error: RefCell::default(),
        }
    }

    /// The GPU that it is for.
    pub fn target(&self) -> Target {
        self.edit(|graph| graph.target)
    }

    /// A size that each launch takes from the shapes of its tensors: from 1 to `2^31 - 4096`.
    pub fn size(&self, name: &str) -> Value<'_> {
        self.argument(Argument::Size, name, Type::I32, 1..=MAX_SIZE)
    }

    /// An `f32` that each launch gives. Launches also give each [`Builder::param`], all in order.
    pub fn scalar(&self, name: &str) -> Value<'_> {
        self.param(name, Type::F32, 0..=0)
    }

    /// Aborts the launch unless a condition holds. The checks rely on it.
    #[track_caller]
    pub fn assert(&self, condition: Value<'_>) {
        self.push(kgraph::Op::Assert { condition: condition.id() });
    }

    /// How many clusters, or lone workgroups, the GPU runs at once.
    pub fn workers(&self) -> Value<'_> {
        self.argument(Argument::Workers, "workers", Type::I32, 1..=1 << 16)
    }

    fn argument(
        &self,
        argument: Argument,
        name: &str,
        ty: Type,
        range: std::ops::RangeInclusive<i64>,
    ) -> Value<'_> {
        let mut arguments = self.arguments.borrow_mut();
        arguments.resize(self.edit(|graph| graph.signature.params.len()), Argument::Given);
        arguments.push(argument);
        self.param(name, ty, range)
    }

    /// Declares the next tensor, which is only read. Its last axis is contiguous, and its rows are
    /// whole vectors of 16 bytes; each launch gives the other strides.
    pub fn input<'k, const N: usize>(
        &'k self,
        name: &str,
        element: DataType,
        shape: [Value<'k>; N],
    ) -> Global<'k, N> {
        self.tensor(name, element, shape, Usage::Input, true)
    }

    /// As [`input`](Self::input), for a tensor that is only written.
    pub fn output<'k, const N: usize>(
        &'k self,
        name: &str,
        element: DataType,
        shape: [Value<'k>; N],
    ) -> Global<'k, N> {
        self.tensor(name, element, shape, Usage::Output, true)
    }

    /// Declares the next tensor. Unless it `is_aligned`, it may have any strides, and is read and
    /// written an element at a time, and never by TMA.
    pub fn tensor<'k, const N: usize>(
        &'k self,
        name: &str,
        element: DataType,
        shape: [Value<'k>; N],
        usage: Usage,
        is_aligned: bool,
    ) -> Global<'k, N> {
        let tensor = self.tensors.borrow().len();
        let strides = std::array::from_fn(|axis| match is_aligned && axis == N - 1 {
            true => self.value(element.bytes()).wide(),
            false => {
                let name = format!("{name}_stride{axis}");
                self.argument(Argument::Stride { tensor, axis }, &name, Type::I64, 0..=MAX_STRIDE)
            }
        });
        let place = self.global(name, usage, if is_aligned { 16 } else { element.bytes() });
        let (buffer, sizes) = (place.buffer(), shape.map(Value::id).into());
        self.tensors.borrow_mut().push(Declared { buffer, element, sizes, is_aligned });
        let alignment = Alignment {
            rows: is_aligned,
            vector: if is_aligned { 16 / element.bytes() } else { 1 },
        };
        Global { k: self, place, element, shape, strides, alignment, prefetches_maps: true }
    }

    /// Phase barriers that [`specialize`](Self::specialize) sets up, one for each count of arrivals.
    pub(crate) fn phase_barriers(&self, name: &str, arrivals: &[u32]) -> Place<'_> {
        let place = self.allocate(
            name,
            BARRIER_BYTES * arrivals.len() as u32,
            BARRIER_BYTES,
            Lifetime::Kernel,
        );
        let each = (0_u32..)
            .zip(arrivals)
            .map(|(index, &count)| ((place + BARRIER_BYTES * index).address(), count));
        self.barriers.borrow_mut().extend(each);
        place
    }

    /// Whether something holds. If not, the kernel cannot be finished.
    #[track_caller]
    pub(crate) fn require(&self, holds: bool, cause: impl FnOnce() -> String) -> bool {
        if !holds {
            self.error
                .borrow_mut()
                .get_or_insert(TileError { cause: cause(), at: Source::caller() });
        }
        holds
    }

    /// Lays out the shared memory, and runs every check.
    pub fn finish(self) -> Result<Program, Error> {
        let (mut arguments, tensors) = (self.arguments.take(), self.tensors.take());
        let graph = self.into_graph()?;
        graph.check().into_result()?;
        arguments.resize(graph.signature.params.len(), Argument::Given);
        Ok(Program { graph, arguments, tensors })
    }

    /// Lays out the shared memory, and leaves passes, checks and launching to the caller.
    pub fn into_graph(self) -> Result<KernelGraph, TileError> {
        self.error.into_inner().map_or(Ok(()), Err)?;
        let mut graph = self.builder.finish();
        memory::place(&mut graph.signature, self.allocations.into_inner());
        Ok(graph)
    }
}
