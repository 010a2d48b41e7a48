//! Forward attention for NVIDIA Hopper, written on `ktile`. The manual is `docs/attention.md`.
//!
//! ```
//! use kernkit_attention::{DataType, Problem, simulate};
//!
//! // With one key, every query gets its value.
//! let problem = Problem::new(DataType::Bf16, [1, 2, 3, 64], [1, 1, 1, 64]);
//! let (q, k, v, mut out) = ([0; 768], [0; 128], [0x3f; 128], [0; 768]);
//! simulate(&problem, [&q, &k, &v], &mut out, None)?;
//! assert_eq!(out, [0x3f; 768]);
//! # Ok::<(), kernkit_attention::Error>(())
//! ```

mod copy;
mod gpu;
mod kernel;
mod plan;
mod problem;

use std::sync::{Arc, LazyLock};

pub use gpu::{Gpu, Prepared};
pub use ktile::{DataType, View, cuda};
use ktile::{Program, sim::Global};
use plan::{Key, Plan};
pub use problem::{Error, Problem};
use quick_cache::sync::Cache;

/// The kernels that were simulated lately. Building and proving one takes longer than a small problem.
static PROGRAMS: LazyLock<Cache<Key, Arc<Program>>> = LazyLock::new(|| Cache::new(64));

/// Solves a problem on the simulator, which checks every access. `inputs` are q, k and v.
pub fn simulate(
    problem: &Problem,
    inputs: [&[u8]; 3],
    out: &mut [u8],
    log_sum_exp: Option<&mut [u8]>,
) -> Result<(), Error> {
    let plan = Plan::new(problem, &[])?;
    let results = [Some(out), log_sum_exp].into_iter().flatten().map(Global::Writable);
    let tensors: Vec<_> = inputs.into_iter().map(Global::ReadOnly).chain(results).collect();
    problem.check_memories(
        &tensors.iter().map(|memory| memory.bytes().len() as u64).collect::<Vec<_>>(),
    )?;
    // Every launch's arguments are checked before anything is written.
    let mut programs = Vec::new();
    for step in &plan.steps {
        let program =
            PROGRAMS.get_or_insert_with(&step.kernel, || step.kernel.build().map(Arc::new))?;
        programs.push_mut(program).arguments(&step.views, &step.scalars, 1)?;
    }
    let mut copies = plan.copy_bytes.iter().copied().map(zeros).collect::<Result<Vec<_>, _>>()?;
    let copies = copies.iter_mut().map(|copy| Global::Writable(copy));
    let mut memories: Vec<_> = tensors.into_iter().chain(copies).collect();
    for (step, program) in plan.steps.iter().zip(programs) {
        let take = |&at: &usize| std::mem::replace(&mut memories[at], Global::ReadOnly(&[]));
        let mut taken: Vec<_> = step.memories.iter().map(take).collect();
        program.simulate(&step.views, &step.scalars, &mut taken)?;
        step.memories.iter().zip(taken).for_each(|(&at, memory)| memories[at] = memory);
    }
    Ok(())
}

fn zeros(bytes: u64) -> Result<Vec<u8>, Error> {
    let zeros = usize::try_from(bytes).ok().and_then(|bytes| bytemuck::try_zeroed_vec(bytes).ok());
    zeros.ok_or(Error::HostMemory(bytes))
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/attention.md")]
struct Manual;
