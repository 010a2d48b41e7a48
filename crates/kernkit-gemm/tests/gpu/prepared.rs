//! Launches with the caller's workspace, and warming.

use std::{ptr, thread};

use cudarc::driver::sys::{self, CUgraphNodeType};
use kernkit_gemm::{
    Error, Executor, Gpu,
    cuda::{DeviceBuffer, Stream},
};

use crate::{
    captures::capture_and_run,
    card,
    job::{EVEN, Job, ODD, bf16, replay, streaming_gpu},
};

/// With a workspace that holds rubbish.
fn workspace(gpu: &Gpu, job: &Job) -> DeviceBuffer {
    let bytes = gpu.prepare(&job.problem, &[]).unwrap().workspace_bytes();
    let workspace = gpu.device().allocate(bytes).unwrap();
    workspace.fill(0xa5).unwrap();
    workspace
}

fn launch(gpu: &Gpu, job: &Job, workspace: &DeviceBuffer, stream: Stream<'_>) -> Result<(), Error> {
    let tensors = [&job.inputs[0], &job.inputs[1], &job.d].map(DeviceBuffer::address);
    // SAFETY: the buffers hold the problem's tensors, and dropping them waits for the device.
    unsafe { gpu.prepare(&job.problem, &[])?.launch(&tensors, workspace.address(), stream) }
}

#[test]
#[ignore = "needs a GPU"]
fn threads_and_graphs_share_a_prepared_problem() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let jobs = [1, 2, 3, 4].map(|seed| Job::streamed(gpu, ODD, seed));
    thread::scope(|scope| {
        for (index, job) in jobs.iter().enumerate() {
            let (stream, workspace) = (device.stream().unwrap(), workspace(gpu, job));
            scope.spawn(move || {
                let ten = || (0..10).try_for_each(|_| launch(gpu, job, &workspace, stream.get()));
                let recording = (index % 2 == 0).then(|| stream.record(ten).unwrap());
                for _ in 0..30 {
                    recording.as_ref().map_or_else(|| ten().unwrap(), replay);
                    job.verify();
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_captured_launch_is_only_kernels() {
    let (_turn, device) = card();
    let gpu = &streaming_gpu(&device);
    let job = Job::streamed(gpu, EVEN, 1);
    let workspace = workspace(gpu, &job);
    // SAFETY: the graph is alive, and the calls write locals.
    let inspect = |graph| unsafe {
        let (mut nodes, mut count) = ([ptr::null_mut(); 8], 8);
        sys::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count).result().unwrap();
        assert_eq!(count, 2);
        for node in &nodes[..count] {
            let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
            sys::cuGraphNodeGetType(*node, &mut kind).result().unwrap();
            assert_eq!(kind, CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL);
        }
        graph
    };
    for _ in 0..3 {
        let twice = |stream: Stream<'_>| {
            (0..2).for_each(|_| launch(gpu, &job, &workspace, stream).unwrap());
        };
        capture_and_run(&device, twice, inspect);
        job.verify();
    }
}

#[test]
#[ignore = "needs a GPU"]
fn other_pointers_than_were_prepared_are_refused() {
    let (_turn, device) = card();
    let prepared = Gpu::new(device).prepare(&bf16([8, 256, ODD]), &[0, 2]).unwrap();
    // SAFETY: none of these is launched.
    let refusal = |tensors: &[u64], workspace| unsafe {
        prepared.launch(tensors, workspace, Stream::DEFAULT).unwrap_err()
    };
    assert!(matches!(refusal(&[16, 18], 16), Error::TensorCount { expected: 3, given: 2 }));
    assert!(matches!(refusal(&[16, 16, 16], 16), Error::OtherAlignment { position: 1, .. }));
    for workspace in [0, 8] {
        assert!(matches!(refusal(&[16, 18, 16], workspace), Error::NoWorkspace(_)));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_warmed_range_gets_its_best_kernels_without_loading() {
    let (_turn, device) = card();
    let gpu = Gpu::new(device);
    let problems: Vec<_> = (0..100).map(|m| bf16([m, 512, 512])).collect();
    let kernels = gpu.warm(&problems, &[]).unwrap();
    assert!((2..50).contains(&kernels), "{kernels}");
    gpu.stop_loading();
    for problem in &problems {
        let plan = gpu.selector().plan(problem, &[]).unwrap();
        gpu.compile(&plan).unwrap();
    }
}
