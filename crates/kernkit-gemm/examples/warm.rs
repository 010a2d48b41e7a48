//! Times `Gpu::warm` for a layer with up to M rows, and then `Gpu::prepare` of each m: `warm M N K`.
//! A second run finds the driver's cache filled.

use std::{
    env,
    error::Error,
    time::{Duration, Instant},
};

use kernkit_gemm::{DataType, Gpu, Problem, cuda::Device};

fn main() -> Result<(), Box<dyn Error>> {
    let sizes = env::args().skip(1).map(|size| size.parse()).collect::<Result<Vec<u64>, _>>()?;
    let [most_rows, n, k] = sizes[..] else { return Err("usage: warm M N K".into()) };
    let layer = |m| Problem::builder([m, n, k], DataType::Bf16).build();
    let mut problems = (1..=most_rows).map(layer).collect::<Result<Vec<_>, _>>()?;
    let gpu = Gpu::new(Device::open(0)?);
    let start = Instant::now();
    let kernels = gpu.warm(&problems, &[])?;
    let all = start.elapsed();
    println!("{kernels} kernels in {all:.0?}, {:.1?} each", all / kernels.max(1) as u32);

    fastrand::Rng::with_seed(0).shuffle(&mut problems);
    let mut times = Vec::new();
    for problem in &problems {
        let start = Instant::now();
        gpu.prepare(problem, &[])?;
        times.push(start.elapsed());
    }
    times.sort();
    if let Some(worst) = times.last() {
        let mean = times.iter().sum::<Duration>() / times.len() as u32;
        let [median, high] = [50, 99].map(|percent| times[times.len() * percent / 100]);
        println!(
            "a new m: mean {mean:.1?}, median {median:.1?}, 99% {high:.1?}, worst {worst:.1?}"
        );
    }
    Ok(())
}
