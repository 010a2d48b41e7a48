//! Checks on a GPU what the simulator cannot: streams, captures, contention and the host's time.
#![expect(unsafe_code, reason = "launches on buffers of its own")]

#[path = "../../../tests/tutorial/kernel.rs"]
mod tutorial;

use std::time::Instant;

use kernkit_gemm::{
    DataType, Executor, Gpu, Hardware, Problem, Selector,
    cuda::{Device, DeviceBuffer, Stream},
    verify::Operands,
};
use kgraph::{Builder, Type, expr::Scalar, signature::Usage};

type Outcome<T = String> = Result<T, Box<dyn std::error::Error>>;
type Check = fn(&Gpu) -> Outcome;

fn main() -> Outcome<()> {
    let gpu = Gpu::new(Device::open(0)?);
    let checks: [(&str, Check); 6] = [
        ("streams and graphs at once", concurrency),
        ("beside a kernel that holds most multiprocessors", contention),
        ("a chain of early launches", chain),
        ("batch invariance", batch_invariance),
        ("host time", host_time),
        ("the tutorial's softmax", softmax),
    ];
    for (name, check) in checks {
        println!("{name}: {}", check(&gpu).map_err(|error| format!("{name}: {error}"))?);
    }
    Ok(())
}

/// A problem on the device, with the bits that it gives when it runs alone.
struct Job<'g> {
    gpu: &'g Gpu,
    problem: Problem,
    inputs: Vec<DeviceBuffer>,
    d: DeviceBuffer,
    expected: Vec<u8>,
}

impl<'g> Job<'g> {
    fn new(gpu: &'g Gpu, size: [u64; 3], seed: u64) -> Outcome<Self> {
        let problem = Problem::builder(size, DataType::Bf16).build()?;
        let operands = Operands::random(&problem, &[], seed)?;
        let mut expected = vec![0; problem.output_bytes() as usize];
        gpu.run(&problem, &operands.inputs(), &mut expected)?;
        let inputs = operands
            .inputs()
            .into_iter()
            .map(|input| gpu.device().upload(input))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            gpu,
            inputs,
            d: gpu.device().allocate(problem.output_bytes())?,
            problem,
            expected,
        })
    }

    /// One that copies an operand and meets in scratch memory.
    fn with_scratch(gpu: &'g Gpu, seed: u64) -> Outcome<Self> {
        let job = Self::new(gpu, [8, 256, 300_001], seed)?;
        let plan = gpu.selector().plan(&job.problem, &[])?;
        let is_streamed = plan.config().is_some_and(|config| config.stream);
        if is_streamed { Ok(job) } else { Err(format!("{} has no counters", plan.name()).into()) }
    }

    fn launch(&self, stream: Stream) -> Result<(), kernkit_gemm::Error> {
        let inputs = [0, 1].map(|input| self.inputs[input].address());
        // SAFETY: the buffers hold the problem's tensors, and dropping them waits for the device.
        unsafe { self.gpu.launch(&self.problem, &inputs, self.d.address(), stream) }
    }

    fn verify(&self) -> Outcome<()> {
        if self.d.download()? != self.expected {
            return Err("the bits differ from those of a lone run".into());
        }
        Ok(self.d.fill(0xff)?)
    }
}

fn concurrency(gpu: &Gpu) -> Outcome {
    let jobs = [Job::with_scratch(gpu, 1)?, Job::with_scratch(gpu, 2)?, Job::with_scratch(gpu, 3)?];
    let streams = [gpu.device().stream()?, gpu.device().stream()?, gpu.device().stream()?];
    let recording =
        streams[2].record(|| (0..10).try_for_each(|_| jobs[2].launch(streams[2].get())))?;
    for _ in 0..30 {
        (0..20).try_for_each(|turn| jobs[turn % 2].launch(streams[turn % 2].get()))?;
        // SAFETY: the job outlives the recording.
        unsafe { recording.replay()? };
        jobs.iter().try_for_each(Job::verify)?;
    }
    Ok("900 launches on two streams and in a graph gave the same bits".into())
}

/// The other kernel ends only once ours has, so ours must not need all its workgroups at once.
fn contention(gpu: &Gpu) -> Outcome {
    let (device, job) = (gpu.device(), Job::with_scratch(gpu, 4)?);
    let (target, held) = (device.target(), device.properties().multiprocessors - 8);
    let k = Builder::new("hog", target, target.lanes);
    k.shared("all", target.shared_bytes, 16);
    k.set_workgroups(held);
    let (flag, seen) = (k.global("flag", Usage::Input, 4), k.vars("seen", Type::I32, 1));
    k.set(seen.first, 0);
    k.while_loop(k.value(seen.first).equals(0), || {
        k.push(kgraph::Op::Load {
            dest: seen,
            from: flag.address(),
            bytes: 4,
            guard: k.value(true).id(),
            acquire: true,
        });
    });
    let graph = k.finish();
    let (hog, flag) =
        (device.load(&graph, &kgraph_ptx::print(&graph)?)?.bind(&[])?, device.upload(&[0; 4])?);
    let (theirs, ours) = (device.stream()?, device.stream()?);
    job.launch(ours.get())?;
    job.verify()?;
    // SAFETY: the kernel reads four bytes.
    unsafe { hog.launch(&[flag.address()], theirs.get())? };
    let finished =
        (0..10).try_for_each(|_| job.launch(ours.get())).and_then(|()| Ok(ours.synchronize()?));
    flag.fill(1)?;
    finished?;
    job.verify()?;
    Ok(format!("the same bits with {held} held"))
}

/// Each launch reads what the one before wrote, and overwrites what that one read.
fn chain(gpu: &Gpu) -> Outcome {
    let (device, stream) = (gpu.device(), gpu.device().stream()?);
    for size in [[16, 2048, 2048], [1001, 1001, 1001], [2048, 2048, 2048]] {
        let problem =
            Problem::builder(size, DataType::Bf16).expression("tanh(9 * a@b)".parse()?).build()?;
        let operands = Operands::random(&problem, &[], 5)?;
        let run = |is_stepwise: bool| -> Outcome<_> {
            let [a, b, other] = [0, 1, 0].map(|input| device.upload(operands.inputs()[input]));
            let (b, buffers) = (b?, [a?, other?]);
            for turn in 0..40 {
                let [from, to] = [turn, turn + 1].map(|turn| buffers[turn % 2].address());
                // SAFETY: n equals k, so either buffer holds `a` or `d`.
                unsafe { gpu.launch(&problem, &[from, b.address()], to, stream.get())? };
                if is_stepwise {
                    stream.synchronize()?;
                }
            }
            Ok(buffers[0].download()?)
        };
        if run(true)? != run(false)? {
            return Err(format!("{size:?} differs when launches overlap").into());
        }
    }
    Ok("the same bits as with a wait after each".into())
}

fn batch_invariance(gpu: &Gpu) -> Outcome {
    let selector =
        Selector { batch_invariant: true, ..Selector::new(Hardware::from(gpu.device())) };
    let gpu = Gpu::with_selector(selector, gpu.device().clone());
    for element in gpu.device().target().matrix_elements {
        let problem = |m| Problem::builder([m, 2048, 2048], *element).output(DataType::F32).build();
        let (operands, mut first_rows) = (Operands::random(&problem(4096)?, &[], 6)?, Vec::new());
        for m in [1, 2, 17, 128, 257, 1024, 4096] {
            let mut d = vec![0; m as usize * 2048 * 4];
            gpu.run(&problem(m)?, &operands.inputs(), &mut d)?;
            first_rows.push(d[..2048 * 4].to_vec());
        }
        if first_rows.iter().any(|row| *row != first_rows[0]) {
            return Err(format!("the first row of {element} depends on m").into());
        }
    }
    Ok("the first row has the same bits at seven values of m, in each type".into())
}

fn host_time(gpu: &Gpu) -> Outcome {
    const LAUNCHES: u32 = 200;
    let (stream, mut times) = (gpu.device().stream()?, Vec::new());
    for job in [
        Job::new(gpu, [16, 4096, 4096], 7)?,
        Job::new(gpu, [2048, 2048, 2048], 8)?,
        Job::with_scratch(gpu, 9)?,
    ] {
        let mut rounds = Vec::new();
        for _ in 0..9 {
            let start = Instant::now();
            // A caller that has device pointers has the context current too.
            gpu.device()
                .with_context(|| (0..LAUNCHES).try_for_each(|_| job.launch(stream.get())))?;
            rounds.push(start.elapsed() / LAUNCHES);
            stream.synchronize()?;
        }
        rounds.sort_unstable();
        let kernels = gpu.selector().plan(&job.problem, &[])?.steps.len();
        times.push(format!("{:?} for {:?} ({kernels} kernels)", rounds[4], job.problem.size));
    }
    Ok(times.join(", "))
}

fn softmax(gpu: &Gpu) -> Outcome {
    let (device, rows, columns) = (gpu.device(), 300, 5000);
    let x: Vec<f32> = (0..rows * columns).map(|index| (index as f32).sin() * 8.0).collect();
    let (input, output) =
        (device.upload(bytemuck::cast_slice(&x))?, device.allocate(4 * x.len() as u64)?);
    let graph = tutorial::softmax(device.target())?;
    let launch = device
        .load(&graph, &kgraph_ptx::print(&graph)?)?
        .bind(&[rows, columns].map(|size| Scalar::I32(size as i32)))?;
    // SAFETY: both buffers hold rows x columns floats.
    unsafe { launch.launch(&[input.address(), output.address()], Stream::DEFAULT)? };
    let (y, mut worst) = (bytemuck::pod_collect_to_vec::<u8, f32>(&output.download()?), 0f64);
    for (x, y) in x.chunks(columns).zip(y.chunks(columns)) {
        let sum: f64 = x.iter().map(|&x| f64::from(x).exp()).sum();
        let errors =
            x.iter().zip(y).map(|(&x, &y)| (f64::from(y) * sum / f64::from(x).exp() - 1.0).abs());
        worst = errors.chain([worst]).max_by(f64::total_cmp).unwrap_or_default();
    }
    if worst < 1e-5 {
        Ok(format!("the worst relative error is {worst:.1e}"))
    } else {
        Err(format!("off by {worst}").into())
    }
}
