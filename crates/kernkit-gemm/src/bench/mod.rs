//! Timing kernels on a GPU; with the feature `cublaslt`, beside cuBLASLt.
//!
//! A time is the median over replays of one CUDA graph whose launches cycle through enough copies of
//! the operands to overflow the L2 cache, with a pause before each replay.
#![expect(unsafe_code, reason = "launches on buffers of its own, and calls cuBLASLt")]

#[cfg(feature = "cublaslt")]
mod compare;
#[cfg(feature = "cublaslt")]
mod cublas;
mod hip;
mod layer;
mod measure;
#[cfg(feature = "cublaslt")]
mod separator;
mod tune;

use std::time::Duration;

#[cfg(feature = "cublaslt")]
pub use compare::{compare, compare_on};
#[cfg(feature = "cublaslt")]
pub use cublas::has_cublas;
pub use hip::measure_on_hip;
use kgraph_cuda::{DeviceBuffer, OwnedStream, Recording};
pub use layer::time_layer;
pub use measure::measure;
pub use tune::{Tuned, tune, tune_on};

use crate::{
    Error, Executor, Gpu, Plan, Problem, Selector,
    verify::{Checked, Operands},
};

/// The bytes that a graph cycles through: four times the L2 cache of an H100.
const FOOTPRINT: u64 = 200_000_000;
const MOST_LAUNCHES: usize = 200;

/// How long a measurement takes.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// What a graph's launches would take at the hardware's limit, in microseconds.
    pub graph_us: f64,
    /// Replays that are not counted.
    pub warm_ups: usize,
    /// Replays that are.
    pub replays: usize,
    /// The pause before each.
    pub pause: Duration,
}

impl Effort {
    /// For figures that are reported.
    pub const FULL: Self =
        Self { graph_us: 3000.0, warm_ups: 2, replays: 7, pause: Duration::from_millis(10) };
    /// For sifting candidates.
    pub const QUICK: Self =
        Self { graph_us: 300.0, warm_ups: 1, replays: 3, pause: Duration::from_micros(500) };

    /// How many launches one replay has.
    fn launches(self, selector: &Selector, problem: &Problem) -> usize {
        self.launches_of(selector.hardware.floor_us(problem), copies(problem.bytes()))
    }

    /// The same for work of this floor, on so many copies of its tensors.
    fn launches_of(self, floor_us: f64, copies: usize) -> usize {
        ((self.graph_us / floor_us) as usize).min(MOST_LAUNCHES).max(copies)
    }

    /// The microseconds of one launch of each subject, from replays in turn.
    fn medians<T>(
        self,
        subjects: &[T],
        launches: usize,
        replay: impl Fn(&T) -> Result<Duration, Error>,
    ) -> Result<Vec<f64>, Error> {
        let mut times = vec![Vec::new(); subjects.len()];
        for _ in 0..self.warm_ups + self.replays.max(1) {
            for (subject, times) in subjects.iter().zip(&mut times) {
                std::thread::sleep(self.pause);
                times.push(replay(subject)?);
            }
        }
        let median = |mut times: Vec<Duration>| {
            let counted = &mut times[self.warm_ups..];
            counted.select_nth_unstable(counted.len() / 2).1.as_secs_f64() * 1e6 / launches as f64
        };
        Ok(times.into_iter().map(median).collect())
    }
}

/// Our kernel beside cuBLASLt's on one problem.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The kernels' names.
    pub kernel: String,
    /// Of our result.
    pub checked: Checked,
    /// One launch of ours.
    pub time_us: f64,
    /// cuBLASLt's first choice for the products alone, if it is installed and takes them.
    pub cublas_us: Option<f64>,
    /// Ours and cuBLASLt's again, with a small ordinary kernel after each launch, which is counted in.
    /// Our launches then no longer overlap each other.
    pub apart_us: [Option<f64>; 2],
    /// Selection, lowering, checks and the driver's compilation, of kernels that were not cached.
    pub compile_ms: f64,
}

/// How many copies launches cycle through, of tensors that have so many bytes together.
fn copies(bytes: u64) -> usize {
    (1 + FOOTPRINT / bytes.max(1)).min(MOST_LAUNCHES as u64) as usize
}

/// So many sets of buffers: this one, and its duplicates.
fn duplicated(first: Vec<DeviceBuffer>, count: usize) -> Result<Vec<Vec<DeviceBuffer>>, Error> {
    let mut sets = vec![first];
    for _ in 1..count {
        sets.push(sets[0].iter().map(DeviceBuffer::duplicate).collect::<Result<_, _>>()?);
    }
    Ok(sets)
}

/// One problem's operands on a GPU, in several copies.
pub struct Bench<'g> {
    gpu: &'g Gpu,
    operands: Operands,
    /// Each has the inputs and then the results.
    sets: Vec<Vec<DeviceBuffer>>,
    stream: OwnedStream,
}

impl<'g> Bench<'g> {
    /// Makes random operands and uploads them.
    pub fn new(gpu: &'g Gpu, problem: &Problem) -> Result<Self, Error> {
        Self::of(gpu, Operands::random(problem, &[], 0)?)
    }

    /// Uploads these, which are aligned.
    pub fn of(gpu: &'g Gpu, operands: Operands) -> Result<Self, Error> {
        if operands.misalignments().iter().any(|&bytes| bytes > 0) {
            return Err(Error::ForeignPlan);
        }
        let problem = operands.problem();
        let mut first = gpu.upload(operands.buffers())?;
        for bytes in problem.result_bytes() {
            first.push(gpu.device().allocate(bytes)?);
        }
        let sets = duplicated(first, copies(problem.bytes()))?;
        Ok(Self { gpu, operands, sets, stream: gpu.device().stream()? })
    }

    /// Runs a plan for the problem once, and compares its result with the reference.
    pub fn check(&self, plan: &Plan) -> Result<Checked, Error> {
        self.gpu.check_uploaded(
            plan,
            &self.operands,
            &self.sets[0][..self.operands.buffers().len()],
        )
    }

    /// The microseconds of one launch of each plan for the problem, timed alternately.
    pub fn time(&self, plans: &[Plan], effort: Effort) -> Result<Vec<f64>, Error> {
        let recordings: Vec<_> = plans
            .iter()
            .map(|plan| self.record(effort, self.enqueuing(plan)?))
            .collect::<Result<_, _>>()?;
        self.replay(&recordings, effort)
    }

    /// What enqueues a plan on one of the sets.
    fn enqueuing(&self, plan: &Plan) -> Result<impl Fn(&[u64]) -> Result<(), Error>, Error> {
        plan.check_made_for(&self.operands)?;
        let ready = self.gpu.bind(plan)?;
        // SAFETY: each set has the plan's sizes, and outlives the recordings.
        Ok(move |tensors: &[u64]| unsafe { self.gpu.enqueue(&ready, tensors, self.stream.get()) })
    }

    fn record(
        &self,
        effort: Effort,
        enqueue: impl Fn(&[u64]) -> Result<(), Error>,
    ) -> Result<Recording<'_>, Error> {
        self.stream.record(|| {
            (0..self.launches(effort))
                .try_for_each(|launch| self.on_set(launch % self.sets.len(), &enqueue))
        })
    }

    fn on_set(
        &self,
        set: usize,
        enqueue: impl Fn(&[u64]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        enqueue(&self.sets[set].iter().map(DeviceBuffer::address).collect::<Vec<_>>())
    }

    fn launches(&self, effort: Effort) -> usize {
        effort.launches(self.gpu.selector(), self.operands.problem())
    }

    fn replay(&self, recordings: &[Recording<'_>], effort: Effort) -> Result<Vec<f64>, Error> {
        // SAFETY: the recordings use this bench's sets.
        effort.medians(recordings, self.launches(effort), |it| Ok(unsafe { it.replay() }?))
    }
}
