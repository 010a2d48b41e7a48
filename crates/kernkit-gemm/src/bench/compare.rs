//! Our kernel timed beside cuBLASLt's.

use std::time::Instant;

use kgraph_cuda::Recording;

use super::{Bench, Comparison, Effort, cublas::CublasLt};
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
    let mut recordings = vec![bench.record_plan(&plan, Effort::FULL)?];
    recordings.extend(peer.as_ref().map(|peer| bench.record_peer(peer, Effort::FULL)).transpose()?);
    let times = bench.replay(&recordings, Effort::FULL)?;
    Ok(Comparison {
        kernel: plan.name(),
        checked,
        time_us: times[0],
        cublas_us: times.get(1).copied(),
        compile_ms,
    })
}

impl Bench<'_> {
    fn record_peer(&self, peer: &CublasLt, effort: Effort) -> Result<Recording<'_>, Error> {
        // SAFETY: each set holds the problem's tensors, and outlives the recording.
        let enqueue = |tensors: &[u64]| unsafe { peer.enqueue(tensors, self.stream.get()) };
        // Its first call loads kernels, which a capture forbids.
        self.on_set(0, enqueue)?;
        self.stream.synchronize()?;
        self.record(effort, enqueue)
    }
}
