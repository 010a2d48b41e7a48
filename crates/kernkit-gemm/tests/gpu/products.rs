//! The values of whole kernels.

use kernkit_gemm::{
    DataType, Executor, Gpu, Hardware, Problem, Selector, Target, cuda::Stream, verify::Operands,
};
use kgraph::expr::Scalar;
use rayon::prelude::*;

use crate::{arithmetic, card, random, tutorial, weights};

/// `SEEDS` in the environment says how many problems each target gets.
#[test]
#[ignore = "needs a GPU"]
fn random_problems_match_the_reference() {
    let (_turn, device) = card();
    let count = std::env::var("SEEDS").map_or(200, |count| count.parse().unwrap());
    let own = Hardware::from(&device);
    for target in [own.target, Target::SM_80] {
        // With few multiprocessors, small problems give each worker several tiles.
        let gpus = [6, 6, own.multiprocessors].map(|multiprocessors| {
            let selector = Selector::new(Hardware { target, multiprocessors, ..own });
            Gpu::with_selector(selector, device.clone())
        });
        let check = |seed: u64| random::check(&gpus[seed as usize % 3], seed, 400).err();
        let failures: Vec<_> = (0..count).into_par_iter().filter_map(check).collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn f32_arithmetic_is_right_over_the_whole_range() {
    let (_turn, device) = card();
    // With batch invariance, Hopper splits every `f32` product.
    for batch_invariant in [false, true] {
        let selector = Selector { batch_invariant, ..Selector::new(Hardware::from(&device)) };
        let gpu = Gpu::with_selector(selector, device.clone());
        arithmetic::extreme_products(&gpu);
        arithmetic::long_sums(&gpu);
    }
    let gpu = Gpu::new(device);
    arithmetic::division(&gpu);
    arithmetic::exponential(&gpu);
    arithmetic::zero_scalars(&gpu);
    arithmetic::empty_sums(&gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn a_batch_invariant_row_does_not_depend_on_m() {
    let (_turn, device) = card();
    let selector = Selector { batch_invariant: true, ..Selector::new(Hardware::from(&device)) };
    let gpu = Gpu::with_selector(selector, device.clone());
    for &element in device.target().matrix_elements(DataType::F32).iter().chain([&DataType::F32]) {
        let problem =
            |m| Problem::builder([m, 2048, 2048], element).output(DataType::F32).build().unwrap();
        let operands = Operands::random(&problem(4096), &[], 6).unwrap();
        let first_rows = [1, 2, 17, 128, 257, 1024, 4096].map(|m| {
            let mut d = vec![0; m as usize * 2048 * 4];
            gpu.run(&problem(m), &operands.inputs(), &mut d).unwrap();
            d[..2048 * 4].to_vec()
        });
        assert!(first_rows.iter().all(|row| *row == first_rows[0]), "{element}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_tutorials_softmax_is_right() {
    let ((_turn, device), rows, columns) = (card(), 300, 5000);
    let x: Vec<f32> = (0..rows * columns).map(|index| (index as f32).sin() * 8.0).collect();
    let input = device.upload(bytemuck::cast_slice(&x)).unwrap();
    let output = device.allocate(4 * x.len() as u64).unwrap();
    let graph = tutorial::softmax(device.target()).unwrap();
    let kernel = device.load(&graph, &kgraph_ptx::print(&graph).unwrap()).unwrap();
    let launch = kernel.bind(&[rows, columns].map(|size| Scalar::I32(size as i32))).unwrap();
    // SAFETY: both buffers hold rows x columns floats.
    unsafe { launch.launch(&[input.address(), output.address()], Stream::DEFAULT).unwrap() };
    let y = bytemuck::pod_collect_to_vec::<u8, f32>(&output.download().unwrap());
    for (x, y) in x.chunks(columns).zip(y.chunks(columns)) {
        let sum: f64 = x.iter().map(|&x| f64::from(x).exp()).sum();
        for (&x, &y) in x.iter().zip(y) {
            assert!((f64::from(y) * sum / f64::from(x).exp() - 1.0).abs() < 1e-5, "{y} for {x}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn quantised_weights_agree_with_plain_loops() {
    let (_turn, device) = card();
    for target in [device.target(), Target::SM_80] {
        let selector = Selector::new(Hardware { target, ..Hardware::from(&device) });
        weights::check_formats(&Gpu::with_selector(selector, device.clone()));
    }
}
