//! Grouped products and expert layers.

use cudarc::driver::sys;
use kernkit_gemm::{
    DataType::{Bf16, F32, I32},
    Gpu, Hardware, Selector, Target,
    call::{Array, Call, Options},
    cuda::{Device, DeviceBuffer, Error},
    layer::{Fusing, Layer},
    verify::{LayerOperands, LayerShape},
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
    experts::any_tile_can_be_fused(&gpu_of, Hardware::from(&device), 3);
    let gpu = Gpu::new(device);
    experts::quantising_rounds_to_the_nearest_code(&gpu);
    experts::any_product_can_quantise(&gpu);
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
        overwrite(&device, &ends, &own);
        replay(&recording);
        let found: Vec<f32> = bytemuck::pod_collect_to_vec(&d.download().unwrap());
        for (row, values) in (0..).zip(found.chunks(n)) {
            let expert = own.iter().position(|&end| row < end);
            assert_eq!(values, vec![expert.map_or(0, |it| k * (it + 1)) as f32; n], "{own:?}");
        }
    }
}

/// The counters that routing and the fused sum count in must be zero again for the next replay.
#[test]
#[ignore = "needs a GPU"]
fn a_layer_replays_with_new_ids() {
    let ((_turn, device), [tokens, topk, e, n, k]) = (card(), [700, 4, 20, 128, 512]);
    let random = &mut fastrand::Rng::with_seed(0);
    let floats = [&[tokens, k][..], &[e, 2 * n, k], &[e, k, n], &[tokens, topk]]
        .map(|shape| experts::Stored::random(random, Bf16, shape, 0.5));
    let ids_array = Array::dense(I32, [tokens as u64, topk as u64]);
    let named = ["x", "w", "v", "p"].into_iter().zip(floats.iter().map(|it| &it.array));
    let named: Vec<_> = named.chain([("ids", &ids_array)]).collect();
    let layer = Layer::new(&"moe(x, w, v, ids, p)".parse().unwrap(), &named).unwrap();
    let [apart, fused] = [Some(false), Some(true)]
        .map(|it| layer.clone().fusing(Fusing { gather: it, combine: it, quantize: None }));

    let (gpu, stream) = (Gpu::new(device.clone()), device.stream().unwrap());
    let prepared = fused.prepare(&gpu, &[0; 6]).unwrap();
    let given = floats.each_ref().map(|it| device.upload(&it.bytes).unwrap());
    let [ids, d, workspace] =
        [ids_array.span(), floats[0].array.span(), prepared.workspace_bytes()]
            .map(|bytes| device.allocate(bytes).unwrap());
    let addresses: Vec<_> = given.iter().chain([&ids, &d]).map(DeviceBuffer::address).collect();
    // SAFETY: the buffers hold the arrays, and outlive the recording.
    let launch = || unsafe { prepared.launch(&addresses, workspace.address(), stream.get()) };
    let recording = stream.record(launch).unwrap();
    for range in [0..20, -40..20, 7..8, -9..0, 0..20] {
        let own: Vec<_> = (0..tokens * topk).map(|_| random.i32(range.clone())).collect();
        let inputs = floats.iter().map(|it| &it.bytes[..]).chain([bytemuck::cast_slice(&own)]);
        let mut expected = vec![0; 2 * tokens * k];
        apart.run(&gpu, &Vec::from_iter(inputs), &mut [&mut expected]).unwrap();
        overwrite(&device, &ids, &own);
        for _ in 0..20 {
            replay(&recording);
            assert!(d.download().unwrap() == expected, "{range:?}");
        }
    }
}

fn overwrite(device: &Device, buffer: &DeviceBuffer, words: &[i32]) {
    let bytes = size_of_val(words).min(buffer.bytes() as usize);
    // SAFETY: both have so many bytes.
    let write = || unsafe { sys::cuMemcpyHtoD_v2(buffer.address(), words.as_ptr().cast(), bytes) };
    // SAFETY: it takes nothing.
    let finish = || unsafe { sys::cuCtxSynchronize() };
    device
        .with_context(|| Ok::<_, Error>([write(), finish()].map(|it| it.result().unwrap())))
        .unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_layer_of_other_sizes_takes_the_kernels_that_are_loaded() {
    let ((_turn, device), element) = (card(), Bf16);
    let check = |gpu: &Gpu, tokens| {
        let shape = LayerShape { size: [tokens, 256, 512], experts: 8, topk: 2, element };
        LayerOperands::random(shape).unwrap().check(gpu)
    };
    let gpu = Gpu::new(device);
    check(&gpu, 4).unwrap();
    gpu.stop_loading();
    check(&gpu, 3000).unwrap();
}
