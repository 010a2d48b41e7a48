//! Grouped products and expert layers.

use cudarc::driver::sys;
use kernkit_gemm::{
    DataType::{Bf16, F32, I32},
    Gpu, Hardware, Selector, Target,
    call::{Array, Call, Options},
    cuda::{DeviceBuffer, Error},
};

use crate::{card, experts, job::replay};

#[test]
#[ignore = "needs a GPU"]
fn experts_match_the_reference() {
    let (_turn, device) = card();
    for target in [device.target(), Target::SM_80] {
        let selector = Selector::new(Hardware { target, ..Hardware::from(&device) });
        let gpu = Gpu::with_selector(selector, device.clone());
        experts::any_ends_are_safe(&gpu);
        experts::layers_match_the_reference(&gpu);
    }
    let gpu_of = |it| Box::new(Gpu::with_selector(it, device.clone())) as _;
    experts::any_tile_can_be_fused(&gpu_of, Hardware::from(&device), 8);
    experts::quantising_rounds_to_the_nearest_code(&Gpu::new(device));
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_replays_with_new_ends() {
    let ((_turn, device), [m, n, k]) = (card(), [500, 64, 16]);
    let x = experts::Stored::new(Bf16, &[m, k], |_| 1.0);
    let w = experts::Stored::new(Bf16, &[3, n, k], |at| (at / (n * k) + 1) as f64);
    let operands = [("x", &x.array), ("w", &w.array), ("ends", &Array::dense(I32, [3]))];
    let options = Options { output: Some(F32), ..Options::default() };
    let call = Call::new(&"grouped(x, ends) @ w.T".parse().unwrap(), &operands, options).unwrap();
    let (gpu, stream) = (Gpu::new(device.clone()), device.stream().unwrap());
    let prepared = call.prepare(&gpu, &[0; 4]).unwrap();
    let [x, w, ends, d] = [&x.bytes, &w.bytes, &vec![0; 12], &vec![0; 4 * m * n]]
        .map(|it| device.upload(it).unwrap());
    let (addresses, workspace) = (
        [&x, &w, &ends, &d].map(DeviceBuffer::address),
        device.allocate(prepared.workspace_bytes()).unwrap(),
    );
    // SAFETY: the buffers hold the arrays, and outlive the recording.
    let launch = || unsafe { prepared.launch(&addresses, workspace.address(), stream.get()) };
    let recording = stream.record(launch).unwrap();
    for own in [[100, 200, 500], [0, 499, 499], [7, 7, 8_i32]] {
        // SAFETY: the buffer has these 12 bytes.
        let write = || unsafe { sys::cuMemcpyHtoD_v2(ends.address(), own.as_ptr().cast(), 12) };
        // SAFETY: it takes nothing.
        let finish = || unsafe { sys::cuCtxSynchronize() };
        device
            .with_context(|| Ok::<_, Error>([write(), finish()].map(|it| it.result().unwrap())))
            .unwrap();
        replay(&recording);
        let found: Vec<f32> = bytemuck::pod_collect_to_vec(&d.download().unwrap());
        for (row, values) in (0..).zip(found.chunks(n)) {
            let expert = own.iter().position(|&end| row < end);
            assert_eq!(values, vec![expert.map_or(0, |it| k * (it + 1)) as f32; n], "{own:?}");
        }
    }
}
