//! The tile schedulers, multicast and the fused epilogue, in one GEMM with a bias.

use kgraph::signature::Usage;
use ktile::{
    Axis,
    DataType::{self, *},
    Distribution, Error, Kernel, Lifetime, Multicast, PipelineShape, Program, SharedLayout, Split,
    StoreMethod, StreamKScratch, Target, View, Workgroup, rasterize,
    sim::Global,
};

use crate::{encode, product, values};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Pairs of tiles side by side share each load of A.
    Multicast,
    /// In clusters of so many, with partial sums of this lifetime.
    SplitK(u32, Lifetime),
    StreamK,
}

/// `relu(a @ b.T + bias)`, in tiles of 64 x 32.
fn gemm(kind: Kind, method: StoreMethod, element: DataType) -> Result<Program, Error> {
    let (cluster, pair) = match kind {
        Kind::Multicast => (2, 2),
        Kind::SplitK(parts, _) => (parts, 1),
        Kind::StreamK => (1, 1),
    };
    let k = Kernel::with_workgroup(
        "gemm",
        Target::SM_90A,
        Workgroup { producers: 1, cluster, ..Workgroup::new(4) },
    );
    let [m, n, depth] = ["m", "n", "k"].map(|name| k.size(name));
    let (a, b) = (k.input("a", element, [m, depth]), k.input("b", element, [n, depth]));
    let (bias, d) = (k.input("bias", Bf16, [n]), k.output("d", F32, [m, n]));
    let scratch = StreamKScratch {
        partials: k.global("partials", Usage::Scratch, 16),
        counters: k.global("counters", Usage::ZeroedScratch, 16),
    };
    let counts = [m.div_ceil(64), n.div_ceil(32 * pair)];
    let split = match kind {
        Kind::Multicast => Split::None,
        Kind::SplitK(..) => Split::Cluster,
        Kind::StreamK => Split::StreamK(k.value(2)),
    };
    let schedule = k.schedule(counts[0] * counts[1], depth.div_ceil(64), k.workers(), split);
    let origin = |tile| {
        let [row, column] = rasterize(tile, counts, 2);
        [row * 64, (column * pair + k.rank() % pair) * 32]
    };
    let layouts = [64, 32].map(|rows| SharedLayout::new(element, rows, 64));
    let stage_bytes = layouts[0].bytes() + layouts[1].bytes();
    let pipeline = k.byte_pipeline(
        "stages",
        PipelineShape { stages: 2, stage_bytes, readers: 4, writers: pair },
    );
    let tiles = |place| {
        [
            k.shared_tile_at(place, layouts[0]),
            k.shared_tile_at(place + layouts[0].bytes(), layouts[1]),
        ]
    };
    let spread = Distribution::accumulator(&k, [64, 32]);
    let (staging, vectors) = (
        k.staging_for(method, 32 * 4, Lifetime::Kernel),
        k.shared_vectors([64, 32], &[Axis::Columns], 4, Lifetime::Kernel),
    );
    let split_k = match kind {
        Kind::SplitK(_, lifetime) => Some(k.split_k(16, lifetime)),
        _ => None,
    };

    let producer = || {
        let writer = pipeline.writer();
        schedule.for_each_work(|work| {
            let [row, column] = origin(work.tile);
            k.for_range(work.first_block, work.end_block, 1, |block| {
                writer.fill(stage_bytes, |stage| {
                    let [of_a, of_b] = tiles(stage.place());
                    stage.load(of_a, &a.at([row, block * 64]), Multicast::Shared(pair));
                    stage.load(of_b, &b.at([column, block * 64]), Multicast::None);
                });
            });
        });
        if pair > 1 {
            writer.drain();
        }
    };
    let consumer = || {
        let declare =
            if element == I8 { Distribution::integer_registers } else { Distribution::registers };
        let (reader, sums) = (pipeline.reader(), declare(&spread, "sums"));
        schedule.for_each_work(|work| {
            let origin = origin(work.tile);
            let fetched = vectors.fetch(&[bias.at([origin[1]])]);
            sums.set(0);
            k.for_range(work.first_block, work.end_block, 1, |_| {
                let stage = reader.take();
                let [a, b] = tiles(stage.place());
                sums.mma(a, b.t(), true);
                k.wait_products(0);
                stage.release_if(true);
            });
            fetched.publish();
            let relu = |part: &_, sums: &_| (vectors.read(0, part) + sums).max(0.0);
            let is_finished = if let Some(split_k) = &split_k {
                split_k.reduce(std::slice::from_ref(&sums))
            } else if kind == Kind::StreamK {
                schedule.reduce(work, std::slice::from_ref(&sums), scratch)
            } else {
                k.value(true)
            };
            k.when(is_finished, || {
                staging
                    .store_fused(&spread, &d.at(origin), &|part: &_| relu(part, &sums.part(part)))
            });
        });
    };
    k.specialize(producer, consumer);
    k.finish()
}

#[test]
fn every_schedule_and_store_gives_the_product_of_the_host() {
    use StoreMethod::*;
    for (kind, method, element) in [
        (Kind::Multicast, Tma(2), Bf16),
        (Kind::SplitK(3, Lifetime::Kernel), Direct, Bf16),
        (Kind::SplitK(2, Lifetime::Epilogue), Tma(2), Bf16),
        (Kind::SplitK(8, Lifetime::Epilogue), Direct, I8),
        (Kind::StreamK, Shifted, Bf16),
        (Kind::StreamK, Direct, Bf16),
        (Kind::StreamK, Direct, I8),
    ] {
        let program = gemm(kind, method, element).unwrap();
        for size @ [m, n, k] in [[1, 8, 16], [150, 72, 336]] {
            let operands = [(m * k, 1), (n * k, 2), (n, 3)].map(|(count, seed)| {
                values(count, seed).into_iter().map(|half| 2.0 * half).collect::<Vec<_>>()
            });
            let sums =
                product(&operands[0], &operands[1], size.map(|size| size as usize), [false; 2]);
            let expected: Vec<_> = sums
                .iter()
                .zip(operands[2].iter().cycle())
                .map(|(sum, bias)| (sum + bias).max(0.0))
                .collect();
            let [a, b, bias] = [(element, 0), (element, 1), (Bf16, 2)]
                .map(|(element, at)| encode(element, &operands[at]));
            let [partials, counters] = StreamKScratch::bytes(&Target::SM_90A, 3 * 4, 16);
            let mut written = [4 * m * n, partials, counters].map(|bytes| vec![0; bytes as usize]);
            let inputs = [&a, &b, &bias].map(|bytes| Global::ReadOnly(bytes));
            let mut memories: Vec<_> = inputs
                .into_iter()
                .chain(written.iter_mut().map(|bytes| Global::Writable(bytes)))
                .collect();
            let views =
                [View::dense([m, k]), View::dense([n, k]), View::dense([n]), View::dense([m, n])];
            program.simulate(&views, &[], &mut memories).unwrap();
            let result: Vec<_> = written[0]
                .chunks(4)
                .map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()))
                .collect();
            assert_eq!(result, expected, "{kind:?}, {method:?}, {element}, {size:?}");
        }
    }
}
