//! A pipeline of stages in shared memory, which a producer fills.

use std::ops::Range;

use kgraph::{
    Op, Operand, Place, Source, Value,
    expr::VarId,
    op::{Fence, MemoryScope, Queue},
    signature::SHARED_ALIGN,
};

use crate::{
    Footprint, GlobalTile, Kernel, Lifetime, Multicast, Shared, SharedLayout, Words,
    memory::BARRIER_BYTES,
};

/// The most stages that a producer fills before it waits for its own copies into an earlier one.
const MOST_LAG: u32 = 3;

/// Stages of `N` tiles each. A stage has an mbarrier that says "full" and one that says "empty".
#[derive(Clone, Copy)]
pub struct Pipeline<'k, const N: usize> {
    k: &'k Kernel,
    data: Place<'k>,
    barriers: Place<'k>,
    shape: PipelineShape,
    /// Each with its offset in a stage.
    tiles: [(SharedLayout, u32); N],
}

/// The size of a [`Pipeline`], and who uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PipelineShape {
    /// From 1 to 64.
    pub stages: u32,
    /// A multiple of 1,024.
    pub stage_bytes: u32,
    /// The waves of a workgroup that read each stage.
    pub readers: u32,
    /// The workgroups of the cluster whose producers write into each stage, by [`Multicast`].
    pub writers: u32,
}

/// One stage of a [`Pipeline`].
#[derive(Clone, Copy)]
pub struct Stage<'k> {
    pipeline: Pipeline<'k, 0>,
    index: Value<'k>,
}

/// A wave's position in a pipeline.
#[derive(Clone, Copy)]
struct Position<'k> {
    pipeline: Pipeline<'k, 0>,
    stage: VarId,
    phase: VarId,
}

/// The producer's end of a [`Pipeline`].
pub struct Writer<'k, const N: usize> {
    pipeline: Pipeline<'k, N>,
    next: Position<'k>,
}

/// A consumer's end of a [`Pipeline`].
pub struct Reader<'k, const N: usize> {
    pipeline: Pipeline<'k, N>,
    next: Position<'k>,
    oldest: Position<'k>,
}

impl Kernel {
    /// Declares a pipeline of 1 to 64 stages of these tiles, which every consumer reads.
    #[track_caller]
    pub fn pipeline<const N: usize>(
        &self,
        name: &str,
        stages: u32,
        layouts: [SharedLayout; N],
    ) -> Pipeline<'_, N> {
        let (mut tiles, mut stage_bytes) = (layouts.map(|layout| (layout, 0)), 0_u32);
        for tile in &mut tiles {
            *tile = (tile.0.checked(self), stage_bytes);
            stage_bytes = stage_bytes.saturating_add(tile.0.bytes().next_multiple_of(SHARED_ALIGN));
        }
        let shape =
            PipelineShape { stages, stage_bytes, readers: self.workgroup.consumers, writers: 1 };
        self.byte_pipeline(name, shape).of(tiles)
    }

    /// Declares a pipeline whose stages hold whatever each [`Writer::fill`] puts there.
    #[track_caller]
    pub fn byte_pipeline(&self, name: &str, mut shape: PipelineShape) -> Pipeline<'_, 0> {
        if !self.require((1..=64).contains(&shape.stages), || {
            format!("a pipeline cannot have {} stages", shape.stages)
        }) {
            shape.stages = 1;
        }
        let arrivals = [1, shape.readers.saturating_mul(shape.writers)]
            .map(|count| vec![count; shape.stages as usize]);
        let barriers = self.phase_barriers(&format!("{name} barriers"), &arrivals.concat());
        let data = self.allocate(
            name,
            shape.stage_bytes.saturating_mul(shape.stages),
            SHARED_ALIGN,
            Lifetime::MainLoop,
        );
        Pipeline { k: self, data, barriers, shape, tiles: [] }
    }
}

impl Footprint<'_> {
    /// With a [pipeline](Kernel::byte_pipeline) and its mbarriers.
    #[inline]
    pub fn pipeline(self, stages: u32, stage_bytes: u32) -> Self {
        self.barriers(stages.saturating_mul(2))
            .allocate(stage_bytes.saturating_mul(stages), Lifetime::MainLoop)
    }
}

impl<'k, const N: usize> Pipeline<'k, N> {
    /// Call it once, at the start of the producer.
    pub fn writer(self) -> Writer<'k, N> {
        Writer { pipeline: self, next: self.start() }
    }

    /// Call it once, at the start of the consumers.
    pub fn reader(self) -> Reader<'k, N> {
        Reader { pipeline: self, next: self.start(), oldest: self.start() }
    }

    /// The stage of this [index](Stage::index).
    pub fn stage(self, index: impl Operand<'k>) -> Stage<'k> {
        Stage {
            pipeline: self.of([]),
            index: if self.shape.stages == 1 { self.k.value(0) } else { self.k.value(index) },
        }
    }

    fn of<const M: usize>(self, tiles: [(SharedLayout, u32); M]) -> Pipeline<'k, M> {
        Pipeline { k: self.k, data: self.data, barriers: self.barriers, shape: self.shape, tiles }
    }

    fn start(self) -> Position<'k> {
        Position {
            pipeline: self.of([]),
            stage: self.k.var("stage", 0),
            phase: self.k.var("phase", 0),
        }
    }

    fn tiles(self, stage: Stage<'k>) -> [Shared<'k>; N] {
        self.tiles.map(|(layout, offset)| Shared::new(self.k, stage.place() + offset, layout))
    }
}

impl<'k> Stage<'k> {
    /// Its number, which a register can keep.
    pub fn index(self) -> Value<'k> {
        self.index
    }

    /// Its first byte.
    pub fn place(self) -> Place<'k> {
        self.pipeline.data + self.index * self.pipeline.shape.stage_bytes
    }

    /// Inside [`Writer::fill`], starts loading one of its tiles by TMA.
    #[track_caller]
    pub fn load(self, to: Shared<'k>, from: &GlobalTile<'k>, multicast: Multicast<'k>) {
        for op in to.tma_loads(from, multicast, self.full()) {
            self.pipeline.k.push(op);
        }
    }

    /// As [`load`](Self::load), for a tile of words that only this workgroup gets.
    #[track_caller]
    pub fn load_words(self, to: Words<'k>, from: &GlobalTile<'k>) {
        let (from, to, barrier) = (to.source(from), to.place.address(), self.full().address());
        self.pipeline.k.push(Op::TensorLoad { to, from, barrier, multicast: None });
    }

    /// Tells each producer that this wave has read it, where `condition` holds. If its lanes read it
    /// themselves, put an [`Op::WaveBarrier`] before this.
    #[track_caller]
    pub fn release_if(self, condition: impl Operand<'k>) {
        let (k, writers) = (self.pipeline.k, self.pipeline.shape.writers);
        let barrier = if writers > 1 { self.empty().of_rank(k.lane()) } else { self.empty() };
        arrive(k, barrier, k.value(condition) & k.lane().lt(writers));
    }

    /// Arrives at its "full" mbarrier, which must also wait for so many bytes.
    fn expect(self, bytes: u32, at: Source) {
        let (k, barrier) = (self.pipeline.k, self.full().address());
        let expect_bytes = (bytes > 0).then(|| k.value(bytes).id());
        k.push_at(Op::PhaseArrive { barrier, expect_bytes, scope: MemoryScope::Workgroup }, at);
    }

    fn full(self) -> Place<'k> {
        self.pipeline.barriers + self.index * BARRIER_BYTES
    }

    fn empty(self) -> Place<'k> {
        self.pipeline.barriers + (self.index + self.pipeline.shape.stages) * BARRIER_BYTES
    }
}

impl<'k> Position<'k> {
    fn stage(self) -> Stage<'k> {
        self.pipeline.stage(self.stage)
    }

    fn advance(self) {
        let (k, index) = (self.pipeline.k, self.stage().index);
        let wraps = index.equals(self.pipeline.shape.stages - 1);
        k.set(self.phase, k.value(self.phase) ^ wraps.select(1, 0));
        k.set(self.stage, wraps.select(0, index + 1));
    }

    fn skip(self, count: Value<'k>) {
        let (k, stages, ahead) =
            (self.pipeline.k, self.pipeline.shape.stages, self.stage().index + count);
        k.set(self.phase, k.value(self.phase) ^ ((ahead / stages) & 1));
        k.set(self.stage, ahead % stages);
    }

    /// In the first phase every stage is empty.
    #[track_caller]
    fn await_empty(self) {
        wait(self.stage().empty(), self.pipeline.k.value(self.phase) ^ 1);
    }
}

impl<'k, const N: usize> Writer<'k, N> {
    /// Waits until the next stage is empty, and loads these tiles into it. TMA takes those that it can,
    /// and does not hold the producer up. The producer copies the others itself, as [`Shared::copy`] does.
    #[track_caller]
    pub fn load(&self, from: [GlobalTile<'k>; N]) {
        let (Self { pipeline, next }, at) = (self, Source::caller());
        let tiles = pipeline.tiles(next.stage()).into_iter().zip(from);
        let (by_tma, by_wave): (Vec<_>, Vec<_>) = tiles.partition(|(_, from)| from.suits_tma());
        let (mut bytes, mut ops) = (0_u32, Vec::new());
        for (to, from) in &by_tma {
            bytes = bytes.saturating_add(to.layout.bytes());
            ops.extend(to.tma_loads(from, Multicast::None, next.stage().full()));
        }
        next.await_empty();
        for (to, from) in &by_wave {
            to.copy_by_wave(from);
        }
        if !by_wave.is_empty() {
            pipeline.k.has_producer_copies.set(true);
            // One lane's arrival then stands for all.
            pipeline.k.finish_own_copies();
            pipeline.k.push(Op::WaveBarrier);
        }
        self.complete(bytes, |_| ops.into_iter().for_each(|op| pipeline.k.push_at(op, at.clone())));
    }

    /// Waits until the next stage is empty, and runs `loads` in one lane. The stage is full once
    /// so many bytes have come, from all its writers together.
    #[track_caller]
    pub fn fill(&self, bytes: u32, loads: impl FnOnce(Stage<'k>)) {
        self.next.await_empty();
        self.complete(bytes, loads);
    }

    /// As [`fill`](Self::fill) for each of these steps, where the threads also start `copies` of their
    /// own, such as [gathered rows](crate::GatheredRows::copy). All the workgroup's producer waves then
    /// run the producer, which may fill in no other way.
    #[track_caller]
    pub fn fill_with_copies(
        &self,
        steps: Range<Value<'k>>,
        bytes: u32,
        loads: impl FnOnce(Stage<'k>, Value<'k>),
        copies: impl FnOnce(Stage<'k>, Value<'k>),
    ) {
        let (pipeline @ Pipeline { k, shape, .. }, at) = (self.pipeline, Source::caller());
        k.require(shape.writers == 1, || "a producer that copies has no multicast".into());
        let waves = k.workgroup.producers;
        k.producing_waves.set(waves);
        let is_leader = k.wave().equals(k.workgroup.consumers);
        // A stage is published while later ones are in flight. Consumers may hold one while they await it.
        let lag = (shape.stages / 2).min(MOST_LAG).min(shape.stages.saturating_sub(2));
        let unpublished = k.var("unpublished", self.next.stage().index);
        let await_copies = |pending| {
            k.push(Op::Wait { queue: Queue::Copy, pending });
            k.push(Op::Fence(Fence::AsyncProxy));
            k.push(Op::Barrier { id: k.value(k.target().barriers - 1).id(), waves });
        };
        // Bytes may land before they are expected, since the phase still lacks its arrival.
        let publish = || {
            let stage = pipeline.stage(unpublished);
            k.when(is_leader, || k.when(k.elected(), || stage.expect(bytes, at.clone())));
            k.set(unpublished, stage.index.equals(shape.stages - 1).select(0, stage.index + 1));
        };
        k.for_range(steps.start, steps.end, 1, |step| {
            let stage = self.next.stage();
            self.next.await_empty();
            k.when(is_leader, || k.when(k.elected(), || loads(stage, step)));
            copies(stage, step);
            k.push(Op::Commit(Queue::Copy));
            self.next.advance();
            await_copies(lag);
            k.when((steps.start + lag).le(step), publish);
        });
        if lag > 0 {
            await_copies(0);
            k.while_loop(k.value(unpublished).differs(self.next.stage().index), publish);
        }
    }

    /// One lane arrives at the stage's "full" mbarrier, and starts the TMA loads of so many bytes.
    #[track_caller]
    fn complete(&self, bytes: u32, loads: impl FnOnce(Stage<'k>)) {
        let (k, stage, at) = (self.pipeline.k, self.next.stage(), Source::caller());
        k.when(k.elected(), || {
            stage.expect(bytes, at);
            loads(stage);
        });
        // No lane may still be at the wait when the stage comes round again.
        k.push(Op::WaveBarrier);
        self.next.advance();
    }

    /// Ends the producer of a pipeline with several writers. Other workgroups' consumers arrive on
    /// its mbarriers, which must outlive that.
    pub fn drain(self) {
        let k = self.pipeline.k;
        // The next launch need not wait for this.
        k.push(Op::ReleaseLaunches);
        k.for_range(0, self.pipeline.shape.stages, 1, |_| {
            self.next.await_empty();
            self.next.advance();
        });
    }
}

impl<'k, const N: usize> Reader<'k, N> {
    /// Waits until the next stage is full, and gives its tiles.
    #[track_caller]
    pub fn wait(&self) -> [Shared<'k>; N] {
        self.pipeline.tiles(self.take())
    }

    /// Gives back the oldest stage that this wave holds. Its products on that stage have finished.
    #[track_caller]
    pub fn release(&self) {
        if self.pipeline.k.has_lane_reads.get() {
            // One lane arrives for all.
            self.pipeline.k.push(Op::WaveBarrier);
        }
        self.oldest.stage().release_if(true);
        self.oldest.advance();
    }

    /// Waits until the next stage is full, and leaves it the next.
    #[track_caller]
    pub fn peek(&self) -> Stage<'k> {
        wait(self.next.stage().full(), self.pipeline.k.value(self.next.phase));
        self.next.stage()
    }

    /// Waits until the next stage is full, and moves on.
    #[track_caller]
    pub fn take(&self) -> Stage<'k> {
        let stage = self.pipeline.stage(self.pipeline.k.keep("held", self.peek().index));
        self.next.advance();
        stage
    }

    /// Passes over so many stages, which are another consumer's.
    pub fn skip(&self, count: Value<'k>) {
        self.next.skip(count);
        self.oldest.skip(count);
    }
}

#[track_caller]
pub(crate) fn wait<'k>(barrier: Place<'k>, parity: Value<'k>) {
    let (barrier, scope) = (barrier.address(), MemoryScope::Workgroup);
    parity.builder().push(Op::PhaseWait { barrier, parity: parity.id(), scope });
}

/// A peer needs to know only that it may load a stage again, for which the cheap scope is enough.
#[track_caller]
pub(crate) fn arrive(k: &Kernel, barrier: Place<'_>, lanes: Value<'_>) {
    let (barrier, scope, at) = (barrier.address(), MemoryScope::Workgroup, Source::caller());
    k.when(lanes, || k.push_at(Op::PhaseArrive { barrier, expect_bytes: None, scope }, at));
}
