// The kernels of `docs/ktile.md`.

use ktile::{
    DataType::Bf16, Distribution, Error, Kernel, Program, SharedLayout, Target, rasterize,
};

/// `y = x / sqrt(mean(x^2) + epsilon) * weight`, for rows of up to `width` elements.
pub(crate) fn rms_norm(target: Target, width: u32) -> Result<Program, Error> {
    let k = Kernel::new("rms_norm", target, 4);
    let [rows, columns] = ["rows", "columns"].map(|name| k.size(name));
    let (x, weight) = (k.input("x", Bf16, [rows, columns]), k.input("weight", Bf16, [columns]));
    let (y, epsilon) = (k.output("y", Bf16, [rows, columns]), k.scalar("epsilon"));
    k.set_workgroups(rows.div_ceil(4));
    k.assert(columns.le(width));

    let (tile, origin) = (Distribution::rows(&k, [4, width], 8), [k.workgroup() * 4, k.value(0)]);
    let values = tile.load(&x.at(origin));
    let mean = (&values * &values).row_sum() / columns;
    let scaled = values * (mean + epsilon).rsqrt() * tile.load(&weight.at([origin[1]]));
    scaled.store(&y.at(origin));
    k.finish()
}

/// `d = a @ b.T`, for `a` of m x k and `b` of n x k. `running` products are left when a stage is freed.
pub(crate) fn gemm(running: u32) -> Result<Program, Error> {
    let k = Kernel::specialized("gemm", Target::SM_90A, 2);
    let [m, n, depth] = ["m", "n", "k"].map(|name| k.size(name));
    let (a, b) = (k.input("a", Bf16, [m, depth]), k.input("b", Bf16, [n, depth]));
    let d = k.output("d", Bf16, [m, n]);
    let stage = [128, 256].map(|rows| SharedLayout::new(Bf16, rows, 64));
    let (pipeline, staging) = (k.pipeline("operands", 4, stage), k.staging());
    let counts = [m.div_ceil(128), n.div_ceil(256)];
    let schedule = k.persistent(counts[0] * counts[1]);
    let producer = || {
        let writer = pipeline.writer();
        schedule.for_each(|tile| {
            let [row, column] = rasterize(tile, counts, 16);
            k.for_range(0, depth, 64, |at| {
                writer.load([a.at([row * 128, at]), b.at([column * 256, at])])
            });
        });
    };
    let consumer = || {
        let reader = pipeline.reader();
        let sums = Distribution::accumulator(&k, [128, 256]).registers("sums");
        schedule.for_each(|tile| {
            sums.set(0.0);
            k.for_range(0, depth, 64, |at| {
                let [a, b] = reader.wait();
                sums.mma(a, b.t(), true);
                k.wait_products(running);
                k.when(at.differs(0), || reader.release());
            });
            k.wait_products(0);
            reader.release();
            let [row, column] = rasterize(tile, counts, 16);
            staging.store(&sums, &d.at([row * 128, column * 256]));
        });
    };
    k.specialize(producer, consumer);
    k.finish()
}
