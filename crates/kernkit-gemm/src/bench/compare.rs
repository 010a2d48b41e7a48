//! Our kernel timed beside cuBLASLt's.

use std::time::Instant;

use super::{Bench, Comparison, Effort, cublas::CublasLt, separator::Separator};
use crate::{Error, Executor, Gpu, Problem, verify::Operands};

/// Compiles and checks the problem's kernel, then times it and cuBLASLt alternately.
pub fn compare(gpu: &Gpu, problem: &Problem) -> Result<Comparison, Error> {
    compare_on(gpu, Operands::random(problem, &[], 0)?)
}

/// As [`compare`], on these operands.
pub fn compare_on(gpu: &Gpu, operands: Operands) -> Result<Comparison, Error> {
    let problem = &operands.problem().clone();
    let start = Instant::now();
    let plan = gpu.selector().plan(problem, &[])?;
    gpu.compile(&plan)?;
    let compile_ms = start.elapsed().as_secs_f64() * 1e3;

    let bench = Bench::of(gpu, operands)?;
    let checked = bench.check(&plan)?;
    let peer = CublasLt::new(gpu, problem)?;
    let (own, stream, separator) =
        (bench.enqueuing(&plan)?, bench.stream.get(), Separator::new(gpu.device())?);
    // SAFETY: each set holds the problem's tensors, and outlives the recordings.
    let theirs =
        peer.as_ref().map(|peer| move |tensors: &[u64]| unsafe { peer.enqueue(tensors, stream) });
    let mut subjects: Vec<&dyn Fn(&[u64]) -> _> = vec![&own];
    if let Some(theirs) = &theirs {
        // Its first call loads kernels, which a capture forbids.
        bench.on_set(0, theirs)?;
        bench.stream.synchronize()?;
        subjects.push(theirs);
    }
    let mut recordings = Vec::new();
    for enqueue in subjects {
        // SAFETY: the separator outlives the recordings.
        let apart =
            |tensors: &[u64]| enqueue(tensors).and_then(|()| unsafe { separator.enqueue(stream) });
        recordings
            .extend([bench.record(Effort::FULL, enqueue)?, bench.record(Effort::FULL, apart)?]);
    }
    let times = bench.replay(&recordings, Effort::FULL)?;
    Ok(Comparison {
        kernel: plan.name(),
        checked,
        time_us: times[0],
        cublas_us: times.get(2).copied(),
        apart_us: [1, 3].map(|at| times.get(at).copied()),
        compile_ms,
    })
}
