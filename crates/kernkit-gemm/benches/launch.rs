//! The host's time for a launch. It measures nothing without a GPU.
#![expect(unsafe_code, reason = "launches on buffers of its own")]

use std::time::{Duration, Instant};

use criterion::Criterion;
use kernkit_gemm::{DataType, Error, Gpu, Problem, cuda::Device};

/// Few enough that the stream's queue never fills.
const BURST: u32 = 100;

fn main() {
    let Ok(device) = Device::open(0) else { return };
    let (gpu, stream) = (Gpu::new(device.clone()), device.stream().unwrap());
    let buffers = [(); 4].map(|()| device.allocate(1 << 28).unwrap());
    let [a, b, d, workspace] = buffers.each_ref().map(|buffer| buffer.address());
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut bench = |name: String, launch: &dyn Fn(u64) -> Result<(), Error>| {
        let time_one = |_| {
            stream.synchronize().unwrap();
            let start = Instant::now();
            // A caller that has device pointers has the context current too.
            device.with_context(|| (0..BURST.into()).try_for_each(launch)).unwrap();
            start.elapsed() / BURST
        };
        criterion.bench_function(&name, |bencher| {
            bencher.iter_custom(|count| (0..count).map(time_one).sum::<Duration>());
        });
    };
    for size in [[16, 4096, 4096], [2048; 3], [8, 256, 100_000], [8, 256, 100_001]] {
        let problem = Problem::builder(size, DataType::Bf16).build().unwrap();
        let prepared = gpu.prepare(&problem, &[]).unwrap();
        // SAFETY: each buffer is larger than any of these tensors, or their workspace.
        unsafe {
            bench(format!("launch {size:?}"), &|_| gpu.launch(&problem, &[a, b], d, stream.get()));
            for (name, step) in [("same", 0), ("new", 256)] {
                bench(format!("prepared, {name} addresses {size:?}"), &|turn| {
                    prepared.launch(&[a, b, d].map(|it| it + turn * step), workspace, stream.get())
                });
            }
        }
    }
}
