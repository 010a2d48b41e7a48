//! The work that the tests of the runtime launch.

use kernkit_gemm::{
    Config, DataType, Error, Executor, Gpu, Hardware, Problem, Selector, TunedLibrary,
    cuda::{Device, DeviceBuffer, Launch, OwnedStream, Recording, Stream},
    verify::Operands,
};
use kgraph::{Builder, Op, Type, signature::Usage};

/// A k whose rows are not aligned, so that an operand is copied.
pub(crate) const ODD: u64 = 300_001;

/// One for which the usual choice is in parts. [`streaming_gpu`] takes Stream-K, which has counters.
pub(crate) const EVEN: u64 = 100_000;

pub(crate) fn streaming_gpu(device: &Device) -> Gpu {
    let selector = Selector::new(Hardware::from(device));
    let (problem, config) =
        (bf16([8, 256, EVEN]), Config { swap: true, stream: true, ..Config::PLAIN });
    let library = TunedLibrary::of(&selector, &problem, config, 1.0).unwrap();
    Gpu::with_selector(Selector { library, ..selector }, device.clone())
}

/// A problem on the device, with the bits that it gives when it runs alone.
pub(crate) struct Job {
    pub problem: Problem,
    pub inputs: Vec<DeviceBuffer>,
    pub d: DeviceBuffer,
    pub expected: Vec<u8>,
}

impl Job {
    pub(crate) fn new(gpu: &Gpu, size: [u64; 3], seed: u64) -> Self {
        let (device, problem) = (gpu.device(), bf16(size));
        let operands = Operands::random(&problem, &[], seed).unwrap();
        let mut expected = vec![0; problem.output_bytes() as usize];
        gpu.run(&problem, &operands.inputs(), &mut expected).unwrap();
        let inputs = operands.inputs().iter().map(|input| device.upload(input).unwrap()).collect();
        Self { inputs, d: device.allocate(problem.output_bytes()).unwrap(), problem, expected }
    }

    /// One that copies an operand if `k` is odd, and whose workers reduce through scratch memory.
    pub(crate) fn streamed(gpu: &Gpu, k: u64, seed: u64) -> Self {
        let job = Self::new(gpu, [8, 256, k], seed);
        let plan = gpu.selector().plan(&job.problem, &[]).unwrap();
        assert!(matches!(plan.config(), Some(Config { stream: true, .. })), "{}", plan.name());
        job
    }

    pub(crate) fn try_launch(&self, gpu: &Gpu, stream: Stream<'_>) -> Result<(), Error> {
        let inputs = [0, 1].map(|input| self.inputs[input].address());
        // SAFETY: the buffers hold the problem's tensors, and dropping them waits for the device.
        unsafe { gpu.launch(&self.problem, &inputs, self.d.address(), stream) }
    }

    pub(crate) fn launch(&self, gpu: &Gpu, stream: &OwnedStream) {
        self.try_launch(gpu, stream.get()).unwrap();
    }

    /// Checks the result, and spoils it for the next check.
    #[track_caller]
    pub(crate) fn verify(&self) {
        assert!(self.d.download().unwrap() == self.expected, "the bits differ from a lone run's");
        self.d.fill(0xff).unwrap();
    }
}

pub(crate) fn record<'s>(gpu: &Gpu, stream: &'s OwnedStream, jobs: &[&Job]) -> Recording<'s> {
    stream.record(|| jobs.iter().try_for_each(|job| job.try_launch(gpu, stream.get()))).unwrap()
}

pub(crate) fn replay(recording: &Recording<'_>) {
    // SAFETY: each test's jobs outlive its recordings.
    unsafe { recording.replay().unwrap() };
}

pub(crate) fn bf16(size: [u64; 3]) -> Problem {
    Problem::builder(size, DataType::Bf16).build().unwrap()
}

/// A kernel that waits for the host, as a collective waits for its peers. It gives up after some
/// seconds, so that what would hang fails instead.
pub(crate) struct Waiter {
    launch: Launch,
    flag: DeviceBuffer,
    trips_left: DeviceBuffer,
    stream: OwnedStream,
}

impl Waiter {
    /// One that has so many multiprocessors to itself.
    pub(crate) fn new(device: &Device, multiprocessors: u32) -> Self {
        let target = device.target();
        let k = Builder::new("waiter", target, target.lanes);
        k.shared("all", target.shared_bytes, 16);
        k.set_workgroups(multiprocessors);
        let (flag, out) = (k.global("flag", Usage::Input, 4), k.global("left", Usage::Output, 4));
        let (seen, left) = (k.vars("seen", Type::I32, 1), k.var("left", 1 << 24));
        k.set(seen.first, 0);
        k.while_loop(k.value(seen.first).equals(0) & k.value(0).lt(left), || {
            let (from, guard) = (flag.address(), k.value(true).id());
            k.push(Op::Load { dest: seen, from, bytes: 4, guard, acquire: true });
            k.set(left, k.value(left) - 1);
        });
        out.store_if((k.workgroup() + k.thread()).equals(0), &[k.value(left)], 4);
        let graph = k.finish();
        let kernel = device.load(&graph, &kgraph_ptx::print(&graph).unwrap()).unwrap();
        let [flag, trips_left] = [(); 2].map(|()| device.allocate(4).unwrap());
        Self {
            launch: kernel.bind(&[]).unwrap(),
            flag,
            trips_left,
            stream: device.stream().unwrap(),
        }
    }

    /// Fails unless `work` returns while the kernel waits.
    #[track_caller]
    pub(crate) fn beside(&self, work: impl FnOnce()) {
        self.flag.fill(0).unwrap();
        let buffers = [self.flag.address(), self.trips_left.address()];
        // SAFETY: the kernel reaches four bytes of each.
        unsafe { self.launch.launch(&buffers, self.stream.get()).unwrap() };
        work();
        self.flag.fill(1).unwrap();
        assert!(self.trips_left.download().unwrap() != [0; 4], "it waited for the other kernel");
    }
}
