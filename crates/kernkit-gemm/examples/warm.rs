//! Times `Gpu::warm` for one layer: `warm M N K`. A second run finds the driver's cache filled.

use std::{env, error::Error, time::Instant};

use kernkit_gemm::{DataType, Gpu, Problem, cuda::Device};

fn main() -> Result<(), Box<dyn Error>> {
    let sizes = env::args().skip(1).map(|size| size.parse()).collect::<Result<Vec<u64>, _>>()?;
    let [most_rows, n, k] = sizes[..] else { return Err("usage: warm M N K".into()) };
    let layer = |m| Problem::builder([m, n, k], DataType::Bf16).build();
    let problems = (1..=most_rows).map(layer).collect::<Result<Vec<_>, _>>()?;
    let gpu = Gpu::new(Device::open(0)?);
    let timed = || {
        let start = Instant::now();
        gpu.warm(&problems, &[]).map(|kernels| (kernels, start.elapsed().as_secs_f64() * 1e3))
    };
    let ((kernels, first_ms), (_, again_ms)) = (timed()?, timed()?);
    let each_ms = first_ms / kernels as f64;
    println!(
        "{kernels} kernels in {first_ms:.0} ms, {each_ms:.1} each; {again_ms:.0} ms once loaded"
    );
    Ok(())
}
