//! Our kernel timed on an AMD card.

use std::time::Instant;

use kgraph_hip::DeviceBuffer;

use super::{Comparison, Effort, copies};
use crate::{Error, Executor, hip::Gpu, verify::Operands};

/// Compiles and checks the kernel of the operands' problem, then times it. There is no peer, and no graph: the time
/// is between two events, round launches that the host makes one by one.
pub fn measure_on_hip(gpu: &Gpu, operands: &Operands) -> Result<Comparison, Error> {
    let (problem, start) = (operands.problem(), Instant::now());
    let plan = gpu.selector().plan(problem, operands.misalignments())?;
    let bound = gpu.bind(&plan)?;
    let compile_ms = start.elapsed().as_secs_f64() * 1e3;

    let checked = gpu.check_plan(&plan, operands)?;
    let set = |_| {
        let results =
            operands.result_buffer_bytes().map(|bytes| Ok(gpu.device().allocate(bytes)?));
        gpu.upload(operands)?.into_iter().map(Ok).chain(results).collect()
    };
    let sets: Vec<Vec<_>> = (0..copies(problem.bytes())).map(set).collect::<Result<_, Error>>()?;
    let addresses: Vec<Vec<_>> =
        sets.iter().map(|set| set.iter().map(DeviceBuffer::address).collect()).collect();
    let launches = Effort::FULL.launches(gpu.selector(), problem);
    let times = Effort::FULL.medians(&[bound], launches, |bound| {
        let mut sets = addresses.iter().cycle().take(launches);
        // SAFETY: each set has the plan's sizes, and the timing waits for the launches.
        gpu.device().time(|| sets.try_for_each(|tensors| unsafe { bound.enqueue(tensors) }))
    })?;
    Ok(Comparison {
        kernel: plan.name(),
        checked,
        time_us: times[0],
        cublas_us: None,
        apart_us: [None; 2],
        compile_ms,
    })
}
