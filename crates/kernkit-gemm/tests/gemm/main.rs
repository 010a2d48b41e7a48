//! The compiler, on the simulator.

mod random;
mod reading;
mod reports;
mod selection;
mod tensors;

use kernkit_gemm::{Executor, Hardware, Problem, Selector, Simulator, Target, verify::Operands};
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
fn random_problems_match_the_reference() {
    for (target, count) in [(Target::SM_90A, 240), (Target::SM_80, 60)] {
        let mut simulator = Simulator::new(small(target));
        simulator.interleavings = 2;
        let failures: Vec<_> = (0..count)
            .into_par_iter()
            .filter_map(|seed| random::check(&simulator, seed, 280).err())
            .collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}
