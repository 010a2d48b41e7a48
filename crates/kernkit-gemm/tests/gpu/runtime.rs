//! What the simulator cannot show: plans, streams, failures and other work on the card.

use kernkit_gemm::{
    DataType, Error, Executor, Gpu, Problem,
    bench::{Bench, Effort},
    verify::Operands,
};
use kgraph::{Builder, number};

use crate::{
    card,
    job::{EVEN, Job, ODD, Waiter, bf16, streaming_gpu},
};

#[test]
#[ignore = "needs a GPU"]
fn a_plan_runs_only_on_its_own_problem() {
    let (_turn, device) = card();
    let (gpu, small) = (Gpu::new(device), bf16([64, 64, 64]));
    let plan = gpu.selector().plan(&bf16([16384, 16384, 64]), &[]).unwrap();
    let is_refused = |error: Option<Error>| {
        assert!(matches!(error, Some(Error::ForeignPlan)), "{error:?}");
    };
    is_refused(
        Bench::new(&gpu, &small).unwrap().time(std::slice::from_ref(&plan), Effort::QUICK).err(),
    );
    is_refused(gpu.check_plan(&plan, &Operands::random(&small, &[], 0).unwrap()).err());
}

#[test]
#[ignore = "needs a GPU"]
fn an_edited_plan_does_not_run() {
    let (_turn, device) = card();
    let (gpu, problem) = (Gpu::new(device), bf16([8, 256, 300_000]));
    let mut plan = gpu.selector().plan(&problem, &[]).unwrap();
    plan.steps[0].grid.workers *= 32;
    let outcome = gpu.check_plan(&plan, &Operands::random(&problem, &[], 0).unwrap());
    assert!(matches!(outcome, Err(Error::EditedPlan)), "{outcome:?}");
}

/// The other kernel ends only once ours has, so ours must not need all its workgroups at once.
#[test]
#[ignore = "needs a GPU"]
fn a_few_multiprocessors_are_enough() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let (job, stream) = (Job::streamed(gpu, ODD, 1), device.stream().unwrap());
    Waiter::new(&device, device.properties().multiprocessors - 8).beside(|| {
        (0..10).for_each(|_| job.launch(gpu, &stream));
        stream.synchronize().unwrap();
    });
    job.verify();
}

#[test]
#[ignore = "needs a GPU"]
fn growing_scratch_waits_for_no_other_kernel() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let jobs = [ODD, 4 * ODD + 1, 32 * ODD + 1].map(|k| Job::streamed(gpu, k, 1));
    let stream = device.stream().unwrap();
    Waiter::new(&device, 1).beside(|| {
        jobs.iter().for_each(|job| job.launch(gpu, &stream));
        stream.synchronize().unwrap();
    });
    jobs.iter().for_each(Job::verify);
}

#[test]
#[ignore = "needs a GPU"]
fn many_streams_wait_for_no_other_kernel() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let job = Job::streamed(gpu, ODD, 1);
    // Streams share a few queues in the hardware, so these are not run until the other kernel ends.
    let streams: Vec<_> = (0..100).map(|_| device.stream().unwrap()).collect();
    Waiter::new(&device, 1).beside(|| streams.iter().for_each(|stream| job.launch(gpu, stream)));
    job.verify();
}

#[test]
#[ignore = "needs a GPU"]
fn a_failed_launch_spoils_none_that_still_runs() {
    let (_turn, device) = card();
    let gpu = &streaming_gpu(&device);
    let (job, stream) = (Job::streamed(gpu, EVEN, 1), device.stream().unwrap());
    let (inputs, bytes) = ([0, 1].map(|at| job.inputs[at].address()), job.problem.output_bytes());
    let results = device.allocate(2000 * bytes).unwrap();
    results.fill(0xff).unwrap();
    for turn in 0..2000 {
        let d = results.address() + turn * bytes;
        // SAFETY: each launch has a result of its own; no tensor map takes the second's address.
        unsafe {
            gpu.launch(&job.problem, &inputs, d, stream.get()).unwrap();
            // By then the card is far behind the host.
            if turn > 500 {
                gpu.launch(&job.problem, &[1 << 62; 2], d, stream.get()).unwrap_err();
            }
        }
    }
    let results = results.download().unwrap();
    let wrong = results.chunks(bytes as usize).filter(|result| *result != job.expected).count();
    assert_eq!(wrong, 0);
}

/// Each launch reads what the one before wrote, and overwrites what that one read.
#[test]
#[ignore = "needs a GPU"]
fn early_launches_give_the_same_bits() {
    let (_turn, device) = card();
    let (gpu, stream) = (Gpu::new(device.clone()), device.stream().unwrap());
    for size in [[16, 2048, 2048], [1001, 1001, 1001], [2048, 2048, 2048]] {
        let expression = "tanh(9 * a@b)".parse().unwrap();
        let problem =
            Problem::builder(size, DataType::Bf16).expression(expression).build().unwrap();
        let operands = Operands::random(&problem, &[], 5).unwrap();
        let run = |is_stepwise: bool| {
            let [a, other, b] = [0, 0, 1].map(|at| device.upload(operands.inputs()[at]).unwrap());
            for turn in 0..40 {
                let [from, to] = [turn, turn + 1].map(|turn| [&a, &other][turn % 2].address());
                // SAFETY: n equals k, so either buffer holds `a` or `d`.
                unsafe { gpu.launch(&problem, &[from, b.address()], to, stream.get()).unwrap() };
                if is_stepwise {
                    stream.synchronize().unwrap();
                }
            }
            a.download().unwrap()
        };
        assert!(run(true) == run(false), "{size:?} differs when launches overlap");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn once_loading_has_stopped_a_new_size_waits_for_no_other_kernel() {
    let (_turn, device) = card();
    let (gpu, stream) = (&Gpu::new(device.clone()), device.stream().unwrap());
    let [aligned, unaligned] =
        [[16, 512, 512], [16, 512, 511]].map(|size| Job::new(&Gpu::new(device.clone()), size, 1));
    gpu.compile(&gpu.selector().plan(&bf16([2048; 3]), &[]).unwrap()).unwrap();
    gpu.stop_loading();
    Waiter::new(&device, 1).beside(|| {
        aligned.launch(gpu, &stream);
        stream.synchronize().unwrap();
        assert!(matches!(unaligned.try_launch(gpu, stream.get()), Err(Error::NotLoaded(_))));
    });
    // Another kernel adds in another order.
    let [found, expected] = [&aligned.d.download().unwrap(), &aligned.expected]
        .map(|bytes| bytemuck::pod_collect_to_vec::<u8, u16>(bytes));
    for pair in found.into_iter().zip(expected) {
        let [x, y] = [pair.0, pair.1].map(|bits| number::decode(DataType::Bf16, bits.into()));
        assert!((x - y).abs() < 0.04, "{x} for {y}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn refused_ptx_comes_with_the_compilers_words() {
    let (_turn, device) = card();
    let graph = Builder::new("idle", device.target(), 32).finish();
    let mut ptx = kgraph_ptx::print(&graph).unwrap();
    ptx.text += "nonsense;";
    let error = device.load(&graph, &ptx).unwrap_err().to_string();
    assert!(error.contains("nonsense"), "{error}");
}
