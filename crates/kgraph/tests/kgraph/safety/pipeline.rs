//! A persistent, warp-specialised product with a ring of stages, and one fault at a time.

use kgraph::{
    Builder, DataType, KernelGraph, MatrixShape, Op, Place, Type, Value,
    expr::VarId,
    op::{Fence, Queue, SharedMatrix, Swizzle, Tile},
    safety::Rule,
    signature::{TensorMap, Usage},
};

use super::{breaks, kernel, passes};

const TILE: u32 = 64 * 128;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    NoStartBarrier,
    NoEmptyWait,
    NoFullWait,
    NoRelease,
    EarlyRelease,
    LongRing,
    SameParity,
    Bytes(u32),
    Arrivals(u32),
    AllLanesLoad,
    NoMatrixFence,
    NoLastWait,
    NoProxyFence,
    NoStoreBarrier,
    NoStoreWait,
    NoLastStoreWait,
    NoExitBarrier,
    /// Odd steps load a tile as quarters, to these places of the four. In order, it is no fault.
    Quarters(&'static [u32]),
}

/// A position in the ring.
struct Cursor<'b> {
    b: &'b Builder,
    stage: VarId,
    parity: VarId,
}

impl<'b> Cursor<'b> {
    fn new(b: &'b Builder, parity: i32) -> Self {
        Self { b, stage: b.var("stage", 0), parity: b.var("parity", parity) }
    }

    fn at(&self, start: Place<'b>, bytes: u32) -> Place<'b> {
        start + self.b.value(self.stage) * bytes
    }

    fn wait(&self, barriers: Place<'b>) {
        let (barrier, parity) = (self.at(barriers, 8).address(), self.b.value(self.parity).id());
        self.b.push(Op::PhaseWait { barrier, parity, scope: Default::default() });
    }

    fn advance(&self, stages: u32, flip: bool) {
        let (b, next) = (self.b, self.b.value(self.stage) + 1);
        b.set(self.parity, b.value(self.parity) ^ next.equals(stages).select(i32::from(flip), 0));
        b.set(self.stage, next.equals(stages).select(0, next));
    }
}

fn product(stages: u32, cluster: u32, fault: Fault) -> KernelGraph {
    kernel(256, cluster, |b| {
        let unless = |left_out: Fault, op: Op| _ = (fault != left_out).then(|| b.push(op));
        let [tiles, k] = ["tiles", "k"].map(|name| b.param(name, Type::I32, 1..=1 << 30));
        let clusters = b.param("clusters", Type::I32, 1..=66);
        b.set_workgroups(clusters * cluster);
        let map = |name, usage, rows| {
            let (buffer, sizes) = (b.global(name, usage, 16).buffer(), vec![k.id(), tiles.id()]);
            let (strides, tile) = (vec![b.value(128).id()], vec![64, rows]);
            let map = TensorMap {
                buffer,
                element: DataType::F16,
                sizes,
                strides,
                tile,
                swizzle: Swizzle::B128,
                evict_first: None,
            };
            let map = b.edit(|graph| graph.signature.tensor_maps.push(map));
            Tile { map, origin: vec![b.value(0).id(); 2] }
        };
        let (input, output) =
            (map("in", Usage::Input, 64 / cluster), map("out", Usage::Output, 16));
        let quarter = map("quarter", Usage::Input, 16 / cluster);
        let (ring, staging) =
            (b.shared("ring", stages * TILE, 1024), b.shared("staging", TILE, 1024));
        let (full, empty) = (b.shared("full", stages * 8, 8), b.shared("empty", stages * 8, 8));
        let each_tile =
            |body: &dyn Fn()| _ = b.for_range(b.workgroup() / cluster, tiles, clusters, |_| body());
        let each_step = |body: &dyn Fn(Value<'_>)| _ = b.for_range(0, k.div_ceil(64), 1, body);
        let meet = |left_out| {
            unless(left_out, Op::ClusterArrive { release: false });
            unless(left_out, Op::ClusterWait);
        };

        b.when(b.thread().lt(stages), || {
            let releases = if let Fault::Arrivals(count) = fault { count } else { 4 * cluster };
            for (barriers, arrivals) in [(full, 1), (empty, releases)] {
                b.push(Op::PhaseInit { barrier: (barriers + b.thread() * 8).address(), arrivals });
            }
            b.push(Op::Fence(Fence::PhaseInit));
        });
        meet(Fault::NoStartBarrier);

        b.role(0..1, None, || {
            let cursor = Cursor::new(b, 1);
            each_tile(&|| {
                each_step(&|step| {
                    (fault != Fault::NoEmptyWait).then(|| cursor.wait(empty));
                    b.when(b.elected() | (fault == Fault::AllLanesLoad), || {
                        let barrier = cursor.at(full, 8).address();
                        let bytes =
                            b.value(if let Fault::Bytes(bytes) = fault { bytes } else { TILE });
                        b.push(Op::PhaseArrive {
                            barrier,
                            expect_bytes: Some(bytes.id()),
                            scope: Default::default(),
                        });
                        let to = cursor.at(ring, TILE) + b.rank() * (TILE / cluster);
                        let multicast = (cluster > 1).then(|| b.value((1 << cluster) - 1).id());
                        let load = |from: &Tile, place: u32| {
                            let to = (to + place * (TILE / cluster / 4)).address();
                            b.push(Op::TensorLoad { to, from: from.clone(), barrier, multicast });
                        };
                        let Fault::Quarters(places) = fault else { return load(&input, 0) };
                        let in_quarters = || places.iter().for_each(|&at| load(&quarter, at));
                        b.branch((step % 2).equals(0), || load(&input, 0), in_quarters);
                    });
                    cursor.advance(stages + u32::from(fault == Fault::LongRing), true);
                })
            });
        });

        b.role(4..8, None, || {
            let (cursor, previous) = (Cursor::new(b, 0), b.var("previous", 0));
            let acc = b.vars("acc", Type::F32, 32);
            let release = || {
                let barrier = (empty + b.value(previous) * 8).of_rank(b.lane()).address();
                let arrival =
                    Op::PhaseArrive { barrier, expect_bytes: None, scope: Default::default() };
                b.when(b.lane().lt(cluster), || unless(Fault::NoRelease, arrival));
            };
            each_tile(&|| {
                each_step(&|step| {
                    (fault != Fault::NoFullWait).then(|| cursor.wait(full));
                    unless(Fault::NoMatrixFence, Op::Fence(Fence::Matrix));
                    for slice in 0..4 {
                        let at = (cursor.at(ring, TILE) + slice * 32).address();
                        let a = SharedMatrix {
                            at,
                            element: DataType::F16,
                            swizzle: Swizzle::B128,
                            group_stride: 1024,
                            panel_stride: None,
                        };
                        let (shape, accumulate) =
                            (MatrixShape { m: 64, n: 64, k: 16 }, (step + slice).differs(0).id());
                        b.mma(shape, acc, a, a, accumulate);
                    }
                    b.push(Op::Commit(Queue::Matrix));
                    unless(Fault::EarlyRelease, Op::Wait { queue: Queue::Matrix, pending: 1 });
                    b.when(b.value(step.id()).differs(0), release);
                    b.set(previous, cursor.stage);
                    cursor.advance(stages, fault != Fault::SameParity);
                });
                unless(Fault::NoLastWait, Op::Wait { queue: Queue::Matrix, pending: 0 });
                let bits = acc
                    .slice(0, 4)
                    .iter()
                    .map(|var| b.value(var).unary(kgraph::expr::Unary::Bitcast));
                let values: Vec<_> = bits.map(|bits| b.keep("bits", bits).id()).collect();
                release();

                let rows = staging + (b.wave() - 4) * 2048;
                unless(Fault::NoStoreWait, Op::Wait { queue: Queue::TensorStore, pending: 0 });
                b.push(Op::WaveBarrier);
                for piece in 0..4 {
                    let (row, column) = (b.lane() % 16, b.lane() / 16 + 2 * piece);
                    let to = (rows + row * 128 + (column ^ (row % 8)) * 16).address();
                    b.push(Op::StoreMatrix { to, values: values.clone(), transpose: false });
                }
                unless(Fault::NoProxyFence, Op::Fence(Fence::AsyncProxy));
                unless(Fault::NoStoreBarrier, Op::WaveBarrier);
                b.when(b.elected(), || {
                    b.push(Op::TensorStore { to: output.clone(), from: rows.address() });
                    b.push(Op::Commit(Queue::TensorStore));
                });
            });
            unless(Fault::NoLastStoreWait, Op::Wait { queue: Queue::TensorStore, pending: 0 });
        });
        meet(Fault::NoExitBarrier);
    })
}

#[test]
fn the_pipeline_passes_at_any_depth_and_cluster_size() {
    for (stages, cluster) in [(2, 1), (3, 2), (5, 4), (16, 2)] {
        passes(&product(stages, cluster, Fault::None));
    }
}

/// tile-ai/tilelang#2613, whose example had a single K step and so never went round.
#[test]
fn a_producer_that_does_not_wait_on_the_way_back_is_found() {
    for stages in [2, 16] {
        breaks(
            &product(stages, 1, Fault::NoEmptyWait),
            Rule::BarrierCounts,
            "the barrier at `full` + 0",
        );
        breaks(
            &product(stages, 2, Fault::EarlyRelease),
            Rule::NoRaces,
            "before the wait for a matrix product",
        );
    }
}

/// tile-ai/TileOPs#1574 and tile-ai/tilelang#2634, which thousands of runs did not expose.
#[test]
fn a_tensor_store_needs_its_fence_and_its_barrier() {
    breaks(&product(4, 1, Fault::NoProxyFence), Rule::ProxyFence, "a tensor store by wave");
    breaks(&product(4, 1, Fault::NoStoreBarrier), Rule::NoRaces, "a write by another of its lanes");
    breaks(&product(4, 1, Fault::NoStoreWait), Rule::NoRaces, "before the wait for a tensor store");
    breaks(&product(4, 1, Fault::NoLastStoreWait), Rule::FinishedAtExit, "tensor store");
}

#[test]
fn counts_that_do_not_add_up_are_found() {
    let ring = |fault| product(4, 1, fault);
    breaks(&ring(Fault::Bytes(TILE + 16)), Rule::BarrierCounts, "expects 8208 bytes and gets 8192");
    breaks(&ring(Fault::Bytes(TILE / 2)), Rule::BarrierCounts, "expects 4096 bytes and gets 8192");
    breaks(&ring(Fault::Arrivals(5)), Rule::BarrierCounts, "gets 4 of its 5 arrivals");
    breaks(&ring(Fault::AllLanesLoad), Rule::BarrierCounts, "32 arrivals in a phase that takes 1");
    breaks(&ring(Fault::NoRelease), Rule::NoDeadlock, "nothing arrives");
    breaks(&ring(Fault::NoStartBarrier), Rule::BarrierSetUp, "no barrier after its set-up");
    assert!(!ring(Fault::Arrivals(3)).check().satisfied);
}

#[test]
fn a_ring_out_of_step_is_found() {
    assert!(
        product(4, 1, Fault::NoFullWait).check().explanation.contains("a tensor load by wave 0")
    );
    breaks(&product(12, 1, Fault::LongRing), Rule::SharedBounds, "bytes 96..104 of `empty`");
    assert!(!product(12, 1, Fault::SameParity).check().satisfied);
    breaks(&product(4, 2, Fault::NoExitBarrier), Rule::PeerLifetime, "may end before");
}

#[test]
fn accumulators_need_their_fence_and_their_wait() {
    breaks(&product(4, 1, Fault::NoMatrixFence), Rule::MatrixFence, "no matrix fence");
    breaks(&product(4, 1, Fault::NoLastWait), Rule::AccumulatorWait, "before the wait");
}

#[test]
fn a_tile_that_is_loaded_whole_or_in_pieces_needs_each_piece_once() {
    let ring = |cluster, places| product(4, cluster, Fault::Quarters(places));
    passes(&ring(1, &[0, 1, 2, 3]));
    passes(&ring(2, &[0, 1, 2, 3]));
    for places in [&[0, 1, 2][..], &[0, 1, 2, 3, 3], &[0, 1, 2, 4], &[0, 1, 1, 3], &[]] {
        assert!(!ring(1, places).check().satisfied, "{places:?}");
    }
}
