//! The compiler, on the simulator.

mod amd;
mod arithmetic;
mod calls;
mod experts;
mod formats;
mod fusion;
mod random;
mod reading;
mod reports;
mod selection;
#[cfg(feature = "safetensors")]
mod tensors;
mod thin;
mod values;
mod weights;

use kernkit_gemm::{
    DataType, Executor, Hardware, Problem, Selector, Simulator, Target, verify::Operands,
};
use rayon::prelude::*;

/// With few multiprocessors, small problems give each worker several tiles.
fn small(target: Target) -> Selector {
    Selector::new(Hardware { multiprocessors: 6, ..Hardware::of(target) })
}

fn check(simulator: &Simulator, problem: &Problem) -> kernkit_gemm::verify::Checked {
    let plan = simulator.selector().plan(problem, &[]).unwrap();
    simulator.check_plan(&plan, &Operands::random(problem, &[], 0).unwrap()).unwrap()
}

#[test]
fn every_tile_width_stores_bytes() {
    let simulator = Simulator::new(small(Target::SM_90A));
    let problem =
        Problem::builder([70, 288, 16], DataType::Bf16).output(DataType::E4m3).build().unwrap();
    let (selector, misalignments) = (simulator.selector(), [0; 3]);
    let operands = Operands::random(&problem, &misalignments, 1).unwrap();
    let mut seen = std::collections::BTreeSet::new();
    for config in
        selector.explain(&problem, &misalignments).unwrap().ranked.iter().map(|it| it.config)
    {
        if seen.insert((config.tile[1], config.store)) {
            let plan = selector.plan_with(&problem, &misalignments, config).unwrap();
            simulator.check_plan(&plan, &operands).unwrap();
        }
    }
    assert!(seen.iter().any(|(cols, _)| cols % 16 == 8));
}

#[test]
fn random_problems_match_the_reference() {
    check_random([(Target::SM_90A, 320), (Target::SM_80, 80)]);
}

#[test]
fn random_problems_match_the_reference_on_amd() {
    check_random([(Target::GFX942, 40), (Target::GFX950, 40)]);
}

fn check_random(counts: [(Target, u64); 2]) {
    for (target, count) in counts {
        let mut simulator = Simulator::new(small(target));
        simulator.interleavings = 2;
        let failures: Vec<_> = (0..count)
            .into_par_iter()
            .filter_map(|seed| random::check(&simulator, seed, 280).err())
            .collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

#[test]
fn grouped_products_take_any_ends() {
    for target in [Target::SM_90A, Target::SM_80] {
        experts::any_ends_are_safe(&Simulator::new(small(target)));
    }
}

#[test]
fn grouped_layers_match_the_reference() {
    for target in [Target::SM_90A, Target::SM_80, Target::GFX950] {
        experts::layers_match_the_reference(&Simulator::new(small(target)));
    }
}

#[test]
fn quantising_rounds_to_the_nearest_code() {
    experts::quantising_rounds_to_the_nearest_code(&Simulator::new(small(Target::SM_90A)));
}

#[test]
fn quantising_is_fused_into_any_product() {
    experts::any_product_can_quantise(&Simulator::new(small(Target::SM_90A)));
}

#[test]
fn grouped_rows_of_a_list_are_checked() {
    let list = "kind,m,n,k,experts,topk\nmoe,9,24,40,3,2\ngrouped,4000,1024,2048,5,\n";
    let items = kernkit_gemm::problems::read_items(list.as_bytes()).unwrap();
    let simulator = Simulator::new(small(Target::SM_90A));
    let operands = kernkit_gemm::verify::LayerOperands::random(items[0].layer.unwrap()).unwrap();
    assert!((1e-3..6e-3).contains(&operands.check(&simulator).unwrap().rel_error));
    assert!(check(&simulator, items[1].problem.as_ref().unwrap()).sampled.is_some());
}

#[test]
fn grouped_layers_fuse_any_tile() {
    experts::any_tile_can_be_fused(
        &|it| Box::new(Simulator::new(it)),
        small(Target::SM_90A).hardware,
        2,
    );
}
