//! Attention on a GPU.
#![expect(unsafe_code, reason = "launches take device addresses")]

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex, PoisonError},
};

use ktile::{
    DataType, Loaded, Target,
    cuda::{Device, DeviceBuffer, GraphScratch, Launch, OwnedStream, Stream, Workspaces},
};

use quick_cache::sync::Cache;

use crate::{
    Error, Problem,
    plan::{Key, Plan, Step},
};

/// How many problems keep their launches ready.
const READY_PROBLEMS: usize = 4096;

/// A Hopper GPU, with its compiled kernels and scratch memory. All lengths, strides and counts of
/// heads share the same kernels. Threads may share it.
///
/// ```no_run
/// use kernkit_attention::{DataType, Gpu, Problem, cuda::Device};
///
/// let device = Device::open(0)?;
/// let problem = Problem::new(DataType::Bf16, [1, 32, 1024, 128], [1, 8, 1024, 128]);
/// let (q, kv) = (device.upload(&vec![0; 8 << 20])?, device.upload(&vec![0; 2 << 20])?);
/// let mut out = device.allocate(8 << 20)?;
/// Gpu::new(device)?.run(&Problem { is_causal: true, ..problem }, [&q, &kv, &kv], &mut out, None)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Gpu {
    device: Device,
    kernels: Mutex<HashMap<Key, Loaded>>,
    ready: Cache<Request, Arc<Prepared>>,
    workspaces: Workspaces,
    /// For [`run`](Self::run). Each stream has scratch memory of its own, so this one is kept.
    stream: OwnedStream,
}

/// A problem and its alignments, in a form that can be hashed.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Request {
    element: DataType,
    is_causal: bool,
    scale_bits: Option<u32>,
    /// Each tensor's shape and strides, behind their lengths.
    views: Vec<u64>,
    misalignments: [u8; 5],
}

/// A problem whose kernels are loaded and whose arguments are worked out. Threads may share it.
#[derive(Debug)]
pub struct Prepared {
    /// Each with its memories' positions among the tensors, which the dense copies follow.
    launches: Vec<(Launch, Vec<usize>)>,
    /// One for each tensor.
    misalignments: Vec<u8>,
    copy_bytes: Vec<u64>,
}

impl Gpu {
    /// Refuses any other architecture.
    pub fn new(device: Device) -> Result<Self, Error> {
        if device.target().name != Target::SM_90A.name {
            return Err(Error::Problem(format!(
                "attention needs a Hopper GPU, not an {}",
                device.properties().name
            )));
        }
        Ok(Self {
            kernels: Mutex::default(),
            ready: Cache::new(READY_PROBLEMS),
            workspaces: Workspaces::new(device.clone()),
            stream: device.stream()?,
            device,
        })
    }

    /// With another source of scratch memory for captured graphs.
    pub fn with_graph_scratch(mut self, source: GraphScratch) -> Self {
        self.workspaces.graph_scratch = source;
        self
    }

    /// Solves a problem, and waits for it. `inputs` are q, k and v.
    pub fn run(
        &self,
        problem: &Problem,
        inputs: [&DeviceBuffer; 3],
        out: &mut DeviceBuffer,
        log_sum_exp: Option<&mut DeviceBuffer>,
    ) -> Result<(), Error> {
        let buffers: Vec<_> =
            inputs.into_iter().chain([&*out]).chain(log_sum_exp.as_deref()).collect();
        problem.check_memories(&buffers.iter().map(|buffer| buffer.bytes()).collect::<Vec<_>>())?;
        let addresses: Vec<_> = buffers.iter().map(|buffer| buffer.address()).collect();
        // SAFETY: each buffer spans its view, and is borrowed until the stream has finished.
        let launched = unsafe { self.launch(problem, &addresses, self.stream.get()) };
        launched.and(self.stream.synchronize().map_err(Error::from))
    }

    /// Enqueues a problem on a stream, which may be being captured. `addresses` are those of q, k, v,
    /// the result and perhaps the log-sum-exp. The first launch of each kernel compiles it, and
    /// waits for the device.
    ///
    /// # Safety
    /// Each address has the memory that its view spans until the launch has finished, and no result
    /// overlaps another tensor. A captured graph must not be run once this `Gpu` is dropped.
    pub unsafe fn launch(
        &self,
        problem: &Problem,
        addresses: &[u64],
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        let misalignments: Vec<_> =
            addresses.iter().map(|it| (it % ktile::View::ALIGNMENT) as u8).collect();
        let prepared = self.prepare(problem, &misalignments)?;
        // SAFETY: the caller vouches for the tensors, and the workspace has its size.
        let enqueue =
            |[scratch, _]: [u64; 2]| unsafe { prepared.launch(addresses, scratch, stream) };
        self.workspaces.lend(stream, [prepared.workspace_bytes(), 0], enqueue)
    }

    /// Loads a problem's kernels, for launches with the caller's workspace. `misalignments` are the
    /// addresses modulo 16 of q, k, v, the result and perhaps the log-sum-exp; those left out are 0.
    /// The latest 4,096 problems are remembered.
    pub fn prepare(&self, problem: &Problem, misalignments: &[u8]) -> Result<Arc<Prepared>, Error> {
        let request = Request::new(problem, misalignments);
        self.ready.get_or_insert_with(&request, || {
            let given = request.misalignments.iter().map(|&it| it.into());
            let misalignments: Vec<_> = given.take(problem.tensors().count()).collect();
            let Plan { steps, copy_bytes } = Plan::new(problem, &misalignments)?;
            problem.check_addresses(&misalignments)?;
            let launches = steps.into_iter().map(|step| Ok((self.bind(&step)?, step.memories)));
            let launches = launches.collect::<Result<_, Error>>()?;
            let misalignments = request.misalignments[..misalignments.len()].to_vec();
            Ok(Prepared { launches, misalignments, copy_bytes }.into())
        })
    }

    fn bind(&self, step: &Step) -> Result<Launch, ktile::Error> {
        match self.kernels.lock().unwrap_or_else(PoisonError::into_inner).entry(step.kernel) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(step.kernel.build()?.load(&self.device)?),
        }
        .bind(&step.views, &step.scalars)
    }
}

impl Request {
    fn new(problem: &Problem, misalignments: &[u8]) -> Self {
        let mut views = Vec::with_capacity(48);
        for list in problem.tensors().flat_map(|(_, view, _)| [&view.shape, &view.strides]) {
            views.push(list.len() as u64);
            views.extend(list);
        }
        Self {
            element: problem.element,
            is_causal: problem.is_causal,
            scale_bits: problem.scale.map(f32::to_bits),
            views,
            misalignments: std::array::from_fn(|at| misalignments.get(at).copied().unwrap_or(0)),
        }
    }
}

impl Prepared {
    /// The size of the workspace that a launch needs. It is 0 unless a tensor must be copied.
    pub fn workspace_bytes(&self) -> u64 {
        self.copy_bytes.iter().sum()
    }

    /// Enqueues the problem on a stream, which may be being captured. It waits for no kernel.
    /// `tensors` are q, k, v, the result and perhaps the log-sum-exp, aligned as they were prepared.
    /// The workspace is at a multiple of 16 bytes, or better of 256, and may hold anything.
    ///
    /// # Safety
    /// Each address has the memory that its view spans, and `workspace`
    /// [so many](Self::workspace_bytes) bytes that nothing else uses, until the launch has finished. No
    /// result overlaps another tensor. A captured graph must not be run once both this and its `Gpu`
    /// are dropped.
    pub unsafe fn launch(
        &self,
        tensors: &[u64],
        workspace: u64,
        stream: Stream<'_>,
    ) -> Result<(), Error> {
        ktile::cuda::check_addresses(
            tensors,
            &self.misalignments,
            workspace,
            self.workspace_bytes(),
        )?;
        let address = |&at: &usize| match at.checked_sub(tensors.len()) {
            None => tensors[at],
            Some(copy) => workspace + self.copy_bytes[..copy].iter().sum::<u64>(),
        };
        self.launches.iter().try_for_each(|(launch, memories)| {
            let buffers: Vec<_> = memories.iter().map(address).collect();
            // SAFETY: every access is masked by its tensor's shape, and the plan sized the copies.
            Ok(unsafe { launch.launch(&buffers, stream) }?)
        })
    }
}
