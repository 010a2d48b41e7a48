//! Running plans on AMD's cards. These kernels have never run on one, so every result is verified.
#![expect(unsafe_code, reason = "launches on buffers of its own")]

pub use kgraph_hip::{Device, Error as DeviceError, Properties};
use kgraph_hip::{DeviceBuffer, Launch};

use crate::{
    Error, Executor, Hardware, Kernel, Plan, Problem, Selector, Step,
    card::{Launches, Memory},
    kernel::Memo,
    lower::Spec,
    verify::{Checked, Mismatch, Operands},
};

/// An AMD GPU with its compiled kernels. It gives no result that it has not compared with the
/// reference, and so takes no device pointers.
///
/// ```no_run
/// use kernkit_gemm::{DataType, Executor, Problem, hip::{Device, Gpu}};
///
/// let gpu = Gpu::new(Device::open(0)?);
/// let problem = Problem::builder([2, 1, 3], DataType::F32).build()?;
/// let (a, b, mut d) = ([1f32, 2., 3., 4., 5., 6.], [1f32, 10., 100.], [0f32; 2]);
/// let inputs = [bytemuck::cast_slice(&a), bytemuck::cast_slice(&b)];
/// gpu.run(&problem, &inputs, bytemuck::cast_slice_mut(&mut d))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Gpu {
    device: Device,
    selector: Selector,
    kernels: Memo<Spec, (Kernel, kgraph_hip::Kernel)>,
}

/// A plan's launches, with scratch memory of their own.
pub(crate) struct Bound {
    launches: Launches<Launch>,
    scratch: [DeviceBuffer; 2],
}

impl From<&Device> for Hardware {
    fn from(device: &Device) -> Self {
        Self { multiprocessors: device.properties().multiprocessors, ..Self::of(device.target()) }
    }
}

impl Gpu {
    /// With default selection.
    pub fn new(device: Device) -> Self {
        Self::with_selector(Selector::new(Hardware::from(&device)), device)
    }

    /// With a tuned library or batch invariance.
    pub fn with_selector(selector: Selector, device: Device) -> Self {
        Self { device, selector, kernels: Memo::default() }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn bind(&self, plan: &Plan) -> Result<Bound, Error> {
        let launches = Launches::new(plan, |step| {
            let (kernel, loaded) = &*self.kernels.get(&step.spec, || self.load(step))?;
            Ok((loaded.bind(&step.arguments(kernel))?, step.sources(kernel)))
        })?;
        let [plain, zeroed] = launches.scratch_bytes;
        Ok(Bound {
            launches,
            scratch: [self.device.allocate(plain)?, self.device.filled(zeroed, 0)?],
        })
    }

    fn load(&self, step: &Step) -> Result<(Kernel, kgraph_hip::Kernel), Error> {
        let kernel = Kernel::new(step)?;
        let loaded = self.device.load(&kernel.graph, &kernel.llvm_ir()?)?;
        Ok((kernel, loaded))
    }

    pub(crate) fn upload(&self, operands: &Operands) -> Result<Vec<DeviceBuffer>, Error> {
        operands.buffers().iter().map(|bytes| Ok(self.device.upload(bytes)?)).collect()
    }

    fn run_poisoned(&self, plan: &Plan, operands: &Operands) -> Result<Vec<Vec<u8>>, Error> {
        plan.check_made_for(operands)?;
        let (bound, inputs) = (self.bind(plan)?, self.upload(operands)?);
        // SAFETY: the buffers have the plan's sizes, and the downloads wait for the launches.
        self.device.run_poisoned(operands, &inputs, |tensors| unsafe { bound.enqueue(tensors) })
    }
}

impl Bound {
    /// # Safety
    /// The tensors, which are the inputs and then the results, are as the plan has them.
    pub(crate) unsafe fn enqueue(&self, tensors: &[u64]) -> Result<(), Error> {
        let scratch = self.scratch.each_ref().map(DeviceBuffer::address);
        self.launches.each(tensors, scratch, |launch, buffers| {
            // SAFETY: the caller vouches for the tensors, and the plan sized the scratch memory.
            Ok(unsafe { launch.launch(buffers) }?)
        })
    }
}

impl Executor for Gpu {
    fn selector(&self) -> &Selector {
        &self.selector
    }

    fn run_all(
        &self,
        problem: &Problem,
        inputs: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        problem.check_slices(inputs, results)?;
        let (plan, operands) =
            (self.selector.plan(problem, &[])?, Operands::given(problem, inputs));
        let found = self.run_poisoned(&plan, &operands)?;
        match operands.judge_poisoned(&found) {
            // Nothing is wrong, but these operands show too little of the kernel.
            Err(mismatch) if is_undecided(&mismatch) => {
                self.check_plan(&plan, &Operands::random(problem, &[], 0)?)?
            }
            checked => checked?,
        };
        operands.copy_results(&found, results);
        Ok(())
    }

    fn check_plan(&self, plan: &Plan, operands: &Operands) -> Result<Checked, Error> {
        Ok(operands.judge_poisoned(&self.run_poisoned(plan, operands)?)?)
    }
}

fn is_undecided(mismatch: &Mismatch) -> bool {
    match mismatch {
        Mismatch::Of(_, cause) => is_undecided(cause),
        _ => matches!(mismatch, Mismatch::Undecided { .. }),
    }
}
