//! Two small matrix products, built node by node, that between them use nearly every operation.

use kgraph::{
    Builder, DataType, KernelGraph, MatrixShape, Op, Place, Target, Type, Value,
    expr::Binary,
    number,
    op::{Fence, Queue, SharedMatrix, Swizzle, Tile},
    signature::{TensorMap, TensorMapId, Usage},
};

/// `D = A * B^T` in clusters of two 128 x `n` tiles that share `B`, with `D` in bf16.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pipeline {
    pub element: DataType,
    pub swizzle: Swizzle,
    /// Whether `B` is stored with `n` contiguous.
    pub transposed: bool,
    /// The rows of `A` that exist.
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub stages: u32,
}

impl Default for Pipeline {
    fn default() -> Self {
        let (element, swizzle) = (DataType::Bf16, Swizzle::B128);
        Self { element, swizzle, transposed: false, m: 250, n: 128, k: 312, stages: 2 }
    }
}

pub(crate) fn map(
    b: &Builder,
    buffer: Place<'_>,
    element: DataType,
    sizes: [u32; 2],
    tile: [u32; 2],
    swizzle: Swizzle,
) -> TensorMapId {
    let strides = vec![b.value(sizes[0] * element.bytes()).id()];
    let (buffer, sizes) = (buffer.buffer(), sizes.map(|size| b.value(size).id()).into());
    let map = TensorMap {
        buffer,
        element,
        sizes,
        strides,
        tile: tile.into(),
        swizzle,
        evict_first: None,
    };
    b.edit(|graph| graph.signature.tensor_maps.push(map))
}

pub(crate) fn tile(map: TensorMapId, origin: [Value<'_>; 2]) -> Tile {
    Tile { map, origin: origin.map(Value::id).into() }
}

pub(crate) fn arrive(barrier: Place<'_>, expect_bytes: Option<Value<'_>>) -> Op {
    Op::PhaseArrive {
        barrier: barrier.address(),
        expect_bytes: expect_bytes.map(Value::id),
        scope: Default::default(),
    }
}

pub(crate) fn wait(barrier: Place<'_>, parity: Value<'_>) -> Op {
    Op::PhaseWait { barrier: barrier.address(), parity: parity.id(), scope: Default::default() }
}

pub(crate) fn drain(b: &Builder, queue: Queue, pending: u32) {
    b.push(Op::Commit(queue));
    b.push(Op::Wait { queue, pending });
}

pub(crate) fn cluster_barrier(b: &Builder, release: bool) {
    b.push(Op::ClusterArrive { release });
    b.push(Op::ClusterWait);
}

impl Pipeline {
    pub(crate) fn graph(self) -> KernelGraph {
        let Self { element, swizzle, transposed, m, n, k, stages } = self;
        let b = &Builder::clustered("pipeline", Target::SM_90A, 384, 2);
        b.set_workgroups(2);
        let width = swizzle.width();
        let depth = width / element.bytes();
        let steps = k.div_ceil(depth);
        let [left, right] = ["a", "b"].map(|name| b.global(name, Usage::Input, 16));
        let left = map(b, left, element, [k, m], [depth, 128], swizzle);
        let right = match transposed {
            false => map(b, right, element, [k, n], [depth, n / 2], swizzle),
            true => map(b, right, element, [n, k], [depth, depth], swizzle),
        };
        let out = b.global("d", Usage::Output, 16);
        let out = map(b, out, DataType::Bf16, [n, m], [16, 16], Swizzle::None);
        let left_ring = b.shared("a ring", stages * 128 * width, 1024);
        let right_ring = b.shared("b ring", stages * n * width, 1024);
        let staging = b.shared("staging", 8 * 512, 128);
        let [full, empty] = ["full", "empty"].map(|name| b.shared(name, stages * 8, 8));
        let (lane, rank) = (b.lane(), b.rank());

        b.when(b.thread().equals(0), || {
            b.for_range(0, stages, 1, |stage| {
                b.push(Op::PhaseInit { barrier: (full + stage * 8).address(), arrivals: 1 });
                b.push(Op::PhaseInit { barrier: (empty + stage * 8).address(), arrivals: 16 });
            });
            b.push(Op::Fence(Fence::PhaseInit));
        });
        cluster_barrier(b, false);
        b.push(Op::AwaitLaunches);

        b.role(0..1, None, || {
            b.for_range(0, steps, 1, |step| {
                let (stage, at) = (step % stages, step * depth);
                b.push(wait(empty + stage * 8, (step / stages + 1) & 1));
                b.when(b.elected(), || {
                    let barrier = full + stage * 8;
                    b.push(arrive(barrier, Some(b.value((128 + n) * width))));
                    let load = |to: Place<'_>, from, multicast: Option<i32>| {
                        let (to, barrier) = (to.address(), barrier.address());
                        let multicast = multicast.map(|ranks| b.value(ranks).id());
                        b.push(Op::TensorLoad { to, from, barrier, multicast });
                    };
                    load(left_ring + stage * (128 * width), tile(left, [at, rank * 128]), None);
                    let rows = if transposed { depth } else { n / 2 };
                    b.for_range(rank * rows, n, 2 * rows, |row| {
                        let origin = if transposed { [row, at] } else { [at, row] };
                        load(right_ring + (stage * n + row) * width, tile(right, origin), Some(3));
                    });
                });
            });
        });

        b.role(4..12, None, || {
            let (wave, acc) = (b.wave() - 4, b.vars("acc", Type::F32, n / 2));
            let release = |step: kgraph::ExprId| {
                let barrier = (empty + b.value(step) % stages * 8).of_rank(lane);
                b.when(lane.lt(2), || _ = b.push(arrive(barrier, None)));
            };
            b.push(Op::Fence(Fence::Matrix));
            b.for_range(0, steps, 1, |step| {
                let stage = step % stages;
                b.push(wait(full + stage * 8, (step / stages) & 1));
                for part in 0..width / 32 {
                    let matrix = |at: Place<'_>, panel_stride| {
                        let (at, group_stride) = (at.address(), 8 * width);
                        SharedMatrix { at, element, swizzle, group_stride, panel_stride }
                    };
                    let right = right_ring + stage * (n * width);
                    b.push(Op::Matrix {
                        shape: MatrixShape { m: 64, n, k: 32 / element.bytes() },
                        acc,
                        a: matrix(
                            left_ring + (stage * 2 + wave / 4) * (64 * width) + 32 * part,
                            None,
                        )
                        .into(),
                        b: match transposed {
                            false => matrix(right + 32 * part, None),
                            true => matrix(right + 16 * width * part, Some(depth * width)),
                        }
                        .into(),
                        accumulate: (step + part).differs(0).id(),
                    });
                }
                drain(b, Queue::Matrix, 1);
                b.when(step.differs(0), || release((step - 1).id()));
            });
            b.push(Op::Wait { queue: Queue::Matrix, pending: 0 });

            let mine = staging + wave * 512;
            for column in (0..n).step_by(16) {
                let pair = |index: u32| {
                    let first = column / 2 + 2 * index;
                    b.value(acc.at(first)).binary(Binary::Pack(DataType::Bf16), acc.at(first + 1))
                };
                let to = (mine + lane % 16 * 32 + lane / 16 * 16).address();
                let values = (0..4).map(|index| pair(index).id()).collect();
                b.push(Op::StoreMatrix { to, values, transpose: false });
                b.push(Op::Fence(Fence::AsyncProxy));
                b.push(Op::WaveBarrier);
                b.when(b.elected(), || {
                    let to = tile(out, [b.value(column), rank * 128 + wave * 16]);
                    b.push(Op::TensorStore { to, from: mine.address() });
                    drain(b, Queue::TensorStore, 0);
                });
                b.push(Op::WaveBarrier);
            }
        });
        cluster_barrier(b, false);
        b.edit(|graph| graph.clone())
    }
}

/// `D = A * B^T` in `f32`, for 64 x `k` operands and a wave for each 16 rows, with double buffering.
pub(crate) fn portable(element: DataType, k: u32) -> KernelGraph {
    let b = &Builder::new("portable", Target::SM_80, 128);
    let inputs = ["a", "b"].map(|name| b.global(name, Usage::Input, 16));
    let out = b.global("d", Usage::Output, 8);
    let rings = ["a ring", "b ring"].map(|name| b.shared(name, 2 * 64 * 32, 16));
    let (lane, thread, pitch) = (b.lane(), b.thread(), k * element.bytes());
    let acc = b.vars("acc", Type::F32, 32);
    acc.iter().for_each(|var| b.set(var, 0.0));
    let fetch = |step| {
        let step: Value<'_> = step;
        let byte = step * 32 + thread % 2 * 16;
        let source_bytes = (b.value(pitch) - byte).max(0).min(16).id();
        for (input, ring) in inputs.into_iter().zip(rings) {
            let from = (input + thread / 2 * pitch + byte).address();
            let to = (ring + step % 2 * 2048 + thread * 16).address();
            b.push(Op::CopyAsync { to, from, source_bytes });
        }
    };
    fetch(b.value(0));
    b.push(Op::Commit(Queue::Copy));
    b.for_range(0, pitch.div_ceil(32), 1, |step| {
        fetch(step + 1);
        drain(b, Queue::Copy, 1);
        b.barrier();
        let load = |from: Place<'_>, count| {
            let dest = b.vars("fragment", Type::I32, count);
            b.push(Op::LoadMatrix { dest, from: from.address(), transpose: false });
            dest
        };
        let [left, right] = rings.map(|ring| ring + step % 2 * 2048);
        let a = load(left + (b.wave() * 16 + lane % 16) * 32 + lane / 16 * 16, 4);
        for j in 0..8 {
            let right = load(right + (lane % 8 + 8 * j) * 32 + lane / 8 * 16, 2);
            let shape = MatrixShape { m: 16, n: 8, k: 32 / element.bytes() };
            b.mma(shape, acc.slice(4 * j, 4), (a, element), (right, element), true);
        }
        b.barrier();
    });
    b.push(Op::Wait { queue: Queue::Copy, pending: 0 });
    for pair in 0..16 {
        let (row, column) = (b.wave() * 16 + lane / 4 + pair % 2 * 8, lane % 4 * 2 + pair / 2 * 8);
        let values = [0, 1].map(|index| b.value(acc.at(2 * pair + index)));
        (out + (row * 64 + column) * 4).store_if(true, &values, 8);
    }
    b.edit(|graph| graph.clone())
}

/// Copies `count` pieces of `bytes` bytes, one a thread.
pub(crate) fn copy(count: u32, bytes: u32) -> KernelGraph {
    let b = Builder::new("copy", Target::SM_80, 256);
    b.set_workgroups(count.div_ceil(256));
    let (from, to) = (b.global("from", Usage::Input, 16), b.global("to", Usage::Output, 16));
    let index = b.workgroup().wide() * 256 + b.thread();
    let loaded = (from + index * bytes).load_if(index.lt(count), Type::I32, bytes);
    let values: Vec<_> = loaded.iter().map(|var| b.value(var)).collect();
    (to + index * bytes).store_if(index.lt(count), &values, bytes);
    b.finish()
}

/// Small integers, whose products and sums are exact in every type.
pub(crate) fn numbers(count: u32, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f32::from(random.i8(-4..=4))).collect()
}

pub(crate) fn encode(element: DataType, values: &[f32]) -> Vec<u8> {
    let (size, mut bytes) = (element.bytes() as usize, Vec::new());
    values.iter().for_each(|&x| bytes.extend(&number::encode(element, x).to_le_bytes()[..size]));
    bytes
}
