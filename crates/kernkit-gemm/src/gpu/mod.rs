//! Running plans on a GPU.
#![expect(unsafe_code, reason = "launches work on device pointers")]

mod loaded;
mod prepared;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kgraph::Feature;
use kgraph_cuda::{Device, DeviceBuffer, GraphScratch, OwnedStream, Stream, Workspaces};
use ktile::Workgroup;
use predicate_lib::Cache;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::loaded::Loaded;
pub use self::prepared::Prepared;
use crate::{
    Error, Executor, Hardware, Plan, Problem, Selector,
    call::Prepack,
    card::{Launches, Memory},
    command::VECTOR_BYTES,
    expression::position_or_push,
    select::Choice,
    verify::{Checked, Operands},
};

/// How many problems keep their launches ready.
const READY_PROBLEMS: usize = 4096;

type Misalignments = SmallVec<[u8; 24]>;
/// One problem's launches, for each alignment of its pointers.
type Variants = Arc<Mutex<Vec<Arc<Prepared>>>>;

/// A GPU with its compiled kernels and scratch memory. Threads may share it.
///
/// ```no_run
/// use kernkit_gemm::{DataType, Gpu, Problem, cuda::{Device, Stream}};
///
/// # let (a, b, d) = (0, 0, 0);
/// let gpu = Gpu::new(Device::open(0)?);
/// let problem = Problem::builder([4096, 4096, 4096], DataType::Bf16).build()?;
/// // SAFETY: `a`, `b` and `d` are device pointers to 4096 x 4096 elements.
/// unsafe { gpu.launch(&problem, &[a, b], d, Stream::DEFAULT)? };
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Gpu {
    device: Device,
    selector: Selector,
    kernels: Loaded,
    ready: Cache<Problem, Variants>,
    /// For each kind of layer that was loaded, what its products are.
    layers: Mutex<Vec<Vec<Choice>>>,
    workspaces: Arc<Workspaces>,
    /// For the work on host memory. To use the default stream could invalidate a capture.
    stream: OnceLock<OwnedStream>,
}

impl From<&Device> for Hardware {
    fn from(device: &Device) -> Self {
        let properties = device.properties();
        // Copies reach nine tenths of the nominal rate.
        let bandwidth = (properties.bandwidth / 10 * 9).max(1 << 36);
        let (target, multiprocessors) = (device.target(), properties.multiprocessors);
        let mut resident_clusters = Self::of(target).resident_clusters;
        let shared =
            |occupancy| Workgroup { occupancy, ..Workgroup::new(4) }.shared_capacity(&target);
        let asked = [1, 2].map(|occupancy| {
            std::array::from_fn::<_, 8, _>(|at| (at as u32 + 1, shared(occupancy)))
        });
        // A driver that cannot answer will fail the first launch too, with its cause.
        if target.has(Feature::AsyncMatrix)
            && let Ok(counts) = device.resident_clusters(asked.as_flattened())
        {
            resident_clusters.as_flattened_mut().copy_from_slice(&counts);
        }
        Self { target, multiprocessors, bandwidth, resident_clusters, ..Self::of(target) }
    }
}

impl Gpu {
    /// With the device's own target, and default selection.
    pub fn new(device: Device) -> Self {
        Self::with_selector(Selector::new(Hardware::from(&device)), device)
    }

    /// With another target, a tuned library or batch invariance.
    pub fn with_selector(selector: Selector, device: Device) -> Self {
        Self {
            selector,
            kernels: Loaded::default(),
            ready: Cache::new(READY_PROBLEMS),
            layers: Mutex::default(),
            workspaces: Workspaces::new(device.clone()).into(),
            stream: OnceLock::new(),
            device,
        }
    }

    /// With another source of scratch memory for captured graphs.
    pub fn with_graph_scratch(self, source: GraphScratch) -> Self {
        let mut workspaces = Workspaces::new(self.device.clone());
        workspaces.graph_scratch = source;
        Self { workspaces: workspaces.into(), ..self }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Enqueues a problem on the caller's device pointers and stream, which may be being captured.
    /// The first use of each kernel loads it; see [`stop_loading`](Self::stop_loading). Nothing else
    /// in it waits for the device.
    ///
    /// # Safety
    /// Each pointer holds its tensor until the work has finished, and no input overlaps `d` but as
    /// [`Problem::d`] allows. A captured graph must not be run once this `Gpu` is dropped.
    pub unsafe fn launch(
        &self,
        problem: &Problem,
        inputs: &[u64],
        d: u64,
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the same.
        unsafe { self.launch_all(problem, inputs, &[d], stream) }
    }

    /// As [`launch`](Self::launch), with a pointer for each result.
    ///
    /// # Safety
    /// As there. No two results overlap.
    pub unsafe fn launch_all(
        &self,
        problem: &Problem,
        inputs: &[u64],
        results: &[u64],
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        problem.check_counts(inputs.len(), results.len())?;
        let tensors: SmallVec<[_; 24]> = inputs.iter().chain(results).copied().collect();
        let misalignments: Misalignments = tensors.iter().copied().map(misalignment).collect();
        let prepared = self.prepare(problem, &misalignments)?;
        // SAFETY: the plan is for this problem at these alignments.
        unsafe { self.enqueue(&prepared.launches, &tensors, stream) }
    }

    /// Chooses and loads a problem's kernels, for launches with the caller's workspace.
    /// `misalignments` are the addresses modulo 16 of its inputs and then its results; those left out
    /// are 0. The latest 4,096 problems are remembered.
    pub fn prepare(&self, problem: &Problem, misalignments: &[u8]) -> Result<Arc<Prepared>, Error> {
        let mut misalignments = Misalignments::from_slice(misalignments);
        misalignments.resize(problem.tensors().count(), 0);
        let variants = self.ready.get_or_insert_with(problem, Variants::default);
        let mut variants = variants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = variants.iter().find(|it| it.misalignments == misalignments) {
            return Ok(Arc::clone(known));
        }
        let plan = self.kernels.plan(&self.selector, problem, &misalignments)?;
        Ok(Arc::clone(variants.push_mut(self.prepare_plan(&plan, &misalignments)?)))
    }

    /// Loads every kernel that the problems need at these [`misalignments`](Self::prepare), on all
    /// cores, and gives their number. No later launch of one of them loads anything.
    ///
    /// ```no_run
    /// use kernkit_gemm::{DataType, Gpu, Problem, cuda::Device};
    ///
    /// let gpu = Gpu::new(Device::open(0)?);
    /// let layer = |m| Problem::builder([m, 4096, 4096], DataType::Bf16).build();
    /// gpu.warm(&(1..=8192).map(layer).collect::<Result<Vec<_>, _>>()?, &[])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn warm(&self, problems: &[Problem], misalignments: &[u8]) -> Result<usize, Error> {
        let mut steps = FxHashMap::default();
        for problem in problems {
            for step in self.kernels.plan(&self.selector, problem, misalignments)?.steps {
                steps.entry(step.spec.clone()).or_insert(step);
            }
        }
        let load = |(_, step)| self.kernels.get(&self.device, step).map(drop);
        steps.par_iter().try_for_each(load).map(|()| steps.len())
    }

    /// Compiles and loads the plan's kernels, unless that has been done.
    pub fn compile(&self, plan: &Plan) -> Result<(), Error> {
        self.bind(plan).map(drop)
    }

    /// From now on a launch takes the best of the kernels that are loaded, or fails with
    /// [`Error::NotLoaded`].
    ///
    /// The driver loads code only once all running kernels have ended. That hangs if one of them
    /// waits for this host, as a collective may. So warm up, and call this before any such work.
    pub fn stop_loading(&self) {
        self.kernels.close();
    }

    pub(crate) fn remember_layer(&self, choices: Vec<Choice>) {
        position_or_push(&mut self.layers.lock().unwrap_or_else(PoisonError::into_inner), choices);
    }

    pub(crate) fn remembered_layers(&self) -> Vec<Vec<Choice>> {
        self.layers.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn bind(&self, plan: &Plan) -> Result<Launches, Error> {
        Launches::new(plan, |step| {
            let (kernel, loaded) = &*self.kernels.get(&self.device, step)?;
            Ok((loaded.bind(&step.arguments(kernel))?, step.sources(kernel)))
        })
    }

    /// With scratch memory of our own. `tensors` are the inputs and then the results.
    ///
    /// # Safety
    /// As [`launch`](Self::launch), for the problem and alignments of the plan.
    pub(crate) unsafe fn enqueue(
        &self,
        launches: &Launches,
        tensors: &[u64],
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the tensors, and the plan sized the scratch memory.
        let enqueue = |scratch| unsafe { launches.enqueue(tensors, scratch, stream) };
        self.workspaces.lend(stream, launches.scratch_bytes, enqueue)
    }

    /// On copies of host memory.
    ///
    /// # Safety
    /// The slices hold the tensors of the launches, which are for aligned ones.
    unsafe fn run_launches(
        &self,
        launches: &Launches,
        inputs: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        let buffers = [self.upload(inputs)?, self.upload(&*results)?];
        let tensors: Vec<_> = buffers.iter().flatten().map(DeviceBuffer::address).collect();
        // SAFETY: the caller vouches for the sizes, and the downloads wait for the launch.
        unsafe { self.enqueue(launches, &tensors, self.stream()?)? };
        Ok(buffers[1].iter().zip(results).try_for_each(|(buffer, to)| buffer.download_into(to))?)
    }

    /// With a misalignment for each of the plan's tensors.
    pub(crate) fn prepare_plan(
        &self,
        plan: &Plan,
        misalignments: &[u8],
    ) -> Result<Arc<Prepared>, Error> {
        let (launches, workspaces) = (self.bind(plan)?, Arc::clone(&self.workspaces));
        Ok(Prepared { launches, misalignments: misalignments.into(), workspaces }.into())
    }

    pub(crate) fn stream(&self) -> Result<Stream<'_>, Error> {
        Ok(match self.stream.get() {
            Some(stream) => stream.get(),
            None => self.device.stream().map(|stream| self.stream.get_or_init(|| stream).get())?,
        })
    }

    pub(crate) fn upload(
        &self,
        slices: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Vec<DeviceBuffer>, Error> {
        slices.into_iter().map(|slice| Ok(self.device.upload(slice.as_ref())?)).collect()
    }

    /// Like [`Executor::check_plan`], for operands that are on the device already.
    pub(crate) fn check_uploaded(
        &self,
        plan: &Plan,
        operands: &Operands,
        inputs: &[DeviceBuffer],
    ) -> Result<Checked, Error> {
        plan.check_made_for(operands)?;
        let (launches, stream) = (self.bind(plan)?, self.stream()?);
        // SAFETY: the buffers have the plan's sizes, and the downloads wait for the launch.
        let enqueue = |tensors: &[u64]| unsafe { self.enqueue(&launches, tensors, stream) };
        let results = self.device.run_poisoned(operands, inputs, enqueue)?;
        Ok(operands.judge_poisoned(&results)?)
    }
}

fn misalignment(address: u64) -> u8 {
    (address % VECTOR_BYTES) as u8
}

impl Executor for Gpu {
    fn selector(&self) -> &Selector {
        &self.selector
    }

    fn gpu(&self) -> Option<&Gpu> {
        Some(self)
    }

    fn run_all(
        &self,
        problem: &Problem,
        inputs: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        problem.check_slices(inputs, results)?;
        // SAFETY: the slices hold their tensors.
        unsafe { self.run_launches(&self.prepare(problem, &[])?.launches, inputs, results) }
    }

    fn prepack(
        &self,
        prepack: &Prepack,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        prepack.check_slices(operands, results)?;
        // SAFETY: the slices hold their arrays.
        unsafe { self.run_launches(&prepack.prepare(self, &[])?.launches, operands, results) }
    }

    fn check_plan(&self, plan: &Plan, operands: &Operands) -> Result<Checked, Error> {
        self.check_uploaded(plan, operands, &self.upload(operands.buffers())?)
    }
}
