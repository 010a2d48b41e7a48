//! Times each thin kernel beside the best general one: `thin LIST`. The rule in `select/thin.rs` is
//! read off these rows. Each problem's first is the default choice.

use kernkit_gemm::{
    Executor, Gpu,
    bench::{Bench, Effort},
    cuda::Device,
    problems,
};
use rayon::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: thin LIST")?;
    let gpu = Gpu::new(Device::open(0)?);
    println!("name,config,floor_us,estimate_us,time_us");
    for problems::Listed { name, problem, .. } in problems::read(&std::fs::read_to_string(path)?)? {
        let (selector, mut has_general) = (gpu.selector(), false);
        let mut ranked = selector.explain(&problem, &[])?.ranked;
        ranked.retain(|it| it.config.thin || !std::mem::replace(&mut has_general, true));
        let plans = ranked.iter().map(|it| selector.plan_with(&problem, &[], it.config));
        let plans: Vec<_> = plans.collect::<Result<_, _>>()?;
        plans.par_iter().try_for_each(|plan| gpu.compile(plan))?;
        let times = Bench::new(&gpu, &problem)?.time(&plans, Effort::QUICK)?;
        for (it, time) in ranked.iter().zip(times) {
            let (floor, estimate) = (selector.hardware.floor_us(&problem), it.estimate.total_us);
            println!("{name},{},{floor:.2},{estimate:.2},{time:.2}", it.config);
        }
    }
    Ok(())
}
