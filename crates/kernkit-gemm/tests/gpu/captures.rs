//! Launches that are captured into graphs, and work beside a capture.

use std::{ptr, thread};

use cudarc::driver::sys::{self, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL};
use kernkit_gemm::{
    Gpu,
    cuda::{Device, Error, GraphScratch, Stream},
};

use crate::{
    card,
    job::{EVEN, Job, ODD, Waiter, record, replay, streaming_gpu},
};

/// Captures as another library would: on a blocking stream, and in the mode that forbids most.
/// Then runs the graph, or what `change` makes of it.
pub(crate) fn capture_and_run(
    device: &Device,
    enqueue: impl FnOnce(Stream<'_>),
    change: impl FnOnce(sys::CUgraph) -> sys::CUgraph,
) {
    let (mut stream, mut graph, mut instance) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: each handle is used between its making and its destruction.
    let run = || unsafe {
        sys::cuStreamCreate(&mut stream, 0).result().unwrap();
        sys::cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL).result().unwrap();
        enqueue(Stream::from_raw(stream.cast()));
        sys::cuStreamEndCapture(stream, &mut graph).result().unwrap();
        let graph = change(graph);
        sys::cuGraphInstantiateWithFlags(&mut instance, graph, 0).result().unwrap();
        (0..3).for_each(|_| sys::cuGraphLaunch(instance, stream).result().unwrap());
        sys::cuStreamSynchronize(stream).result().unwrap();
        sys::cuGraphExecDestroy(instance).result().unwrap();
        sys::cuGraphDestroy(graph).result().unwrap();
        sys::cuStreamDestroy_v2(stream).result().unwrap();
        Ok::<_, Error>(())
    };
    device.with_context(run).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn another_threads_capture_survives() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let job = Job::streamed(gpu, ODD, 1);
    let meanwhile = || {
        let device = Device::open(0).unwrap();
        let copy = device.upload(&[7; 100]).unwrap().duplicate().unwrap();
        assert_eq!(copy.download().unwrap(), [7; 100]);
        Job::streamed(&Gpu::new(device), 4 * ODD + 1, 2);
    };
    let enqueue = |stream: Stream<'_>| {
        job.try_launch(gpu, stream).unwrap();
        thread::scope(|scope| _ = scope.spawn(meanwhile));
        job.try_launch(gpu, stream)
    };
    let stream = device.stream().unwrap();
    replay(&stream.record(|| enqueue(stream.get())).unwrap());
    job.verify();
    capture_and_run(&device, |stream| enqueue(stream).unwrap(), |graph| graph);
    job.verify();
}

#[test]
#[ignore = "needs a GPU"]
fn scratch_grows_within_a_graph() {
    let (_turn, device) = card();
    for source in [GraphScratch::Shared, GraphScratch::Owned] {
        let gpu = &streaming_gpu(&device).with_graph_scratch(source);
        let jobs = [EVEN, EVEN + 1, ODD, 4 * ODD + 1, EVEN].map(|k| Job::streamed(gpu, k, k));
        let stream = device.stream().unwrap();
        let recording = record(gpu, &stream, &jobs.each_ref());
        for _ in 0..3 {
            replay(&recording);
            jobs.iter().for_each(Job::verify);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_that_owns_its_scratch_can_be_cloned_and_passes_it_on() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone()).with_graph_scratch(GraphScratch::Owned);
    let (job, mut clone) = (Job::streamed(gpu, ODD, 1), ptr::null_mut());
    let free = device.memory().unwrap().0;
    for _ in 0..50 {
        // SAFETY: the graph is alive, and only its clone is used afterwards.
        let replace = |graph| unsafe {
            sys::cuGraphClone(&mut clone, graph).result().unwrap();
            sys::cuGraphDestroy(graph).result().unwrap();
            clone
        };
        capture_and_run(&device, |stream| job.try_launch(gpu, stream).unwrap(), replace);
        job.verify();
    }
    let needed: u64 = job.inputs.iter().map(|input| input.bytes()).sum();
    assert!(free.saturating_sub(device.memory().unwrap().0) < 10 * needed);
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_that_is_over_keeps_nothing() {
    let (_turn, device) = card();
    let (stream, mut capture) = (device.stream().unwrap(), None);
    stream.record(|| stream.get().capture().map(|found| capture = found)).unwrap();
    let kept = device.with_context(|| capture.unwrap().keep_alive(std::sync::Arc::new(())));
    assert_eq!(kept, Err(Error::CaptureOver));
}

#[test]
#[ignore = "needs a GPU"]
fn streams_and_graphs_run_at_once() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let jobs = [1, 2, 3, 4].map(|seed| Job::streamed(gpu, ODD, seed));
    thread::scope(|scope| {
        for (index, job) in jobs.iter().enumerate() {
            let stream = device.stream().unwrap();
            scope.spawn(move || {
                let recording = (index % 2 == 0).then(|| record(gpu, &stream, &[job; 10]));
                for _ in 0..30 {
                    match &recording {
                        Some(recording) => replay(recording),
                        None => (0..10).for_each(|_| job.launch(gpu, &stream)),
                    }
                    job.verify();
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_destroyed_graph_waits_for_no_other_kernel() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let (job, stream) = (Job::streamed(gpu, ODD, 1), device.stream().unwrap());
    let waiter = Waiter::new(&device, 1);
    // This graph is the last owner of its scratch.
    let orphan = {
        let owner = Gpu::new(device.clone()).with_graph_scratch(GraphScratch::Owned);
        job.launch(&owner, &stream);
        record(&owner, &stream, &[&job])
    };
    waiter.beside(|| {
        drop(orphan);
        for _ in 0..5 {
            replay(&record(gpu, &stream, &[&job]));
            job.launch(gpu, &stream);
        }
    });
    job.verify();
}

#[test]
#[ignore = "needs a GPU"]
fn hundreds_of_graphs_share_their_scratch() {
    let (_turn, device) = card();
    let gpu = &Gpu::new(device.clone());
    let (job, stream) = (Job::new(gpu, [8192; 3], 1), device.stream().unwrap());
    let free = device.memory().unwrap().0;
    let recordings: Vec<_> = (0..200).map(|_| record(gpu, &stream, &[&job])).collect();
    recordings.iter().for_each(replay);
    let taken = free.saturating_sub(device.memory().unwrap().0) >> 20;
    println!("200 graphs take {taken} MiB");
    job.verify();
    assert!(taken < 640, "{taken} MiB");
}
