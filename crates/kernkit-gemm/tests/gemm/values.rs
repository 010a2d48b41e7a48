//! The values of kernels, and what the check says of them.

use kernkit_gemm::{
    Cluster, Config, DataType, Error, Executor, Hardware, Kernel, Layout, Problem, Selector,
    Simulator, Target,
    verify::{Mismatch, Operands},
};
use rayon::prelude::*;

use crate::{
    arithmetic::{self, problem},
    check, small,
};

/// One for each way to multiply `f32`: split on the matrix units, which batch invariance always
/// does, and plain multiply-adds on either target.
fn simulators() -> [Simulator; 3] {
    let splitting = Selector { batch_invariant: true, ..small(Target::SM_90A) };
    [splitting, small(Target::SM_90A), small(Target::SM_80)].map(Simulator::new)
}

#[test]
fn division_is_right_over_the_whole_range() {
    arithmetic::division(&Simulator::new(small(Target::SM_90A)));
}

#[test]
fn the_exponential_reaches_both_ends_of_the_range() {
    arithmetic::exponential(&Simulator::new(small(Target::SM_90A)));
}

#[test]
fn a_scalar_of_zero_silences_its_whole_term() {
    arithmetic::zero_scalars(&Simulator::new(small(Target::SM_90A)));
}

#[test]
fn an_empty_sum_is_no_literal_zero() {
    for simulator in simulators() {
        arithmetic::empty_sums(&simulator);
        for expression in ["a@b * sa[m] * sb[n]", "alpha * a@b", "a@b * c[m,n] + a@b2 * v[n]"] {
            check(&simulator, &problem([70, 40, 0], DataType::F32, expression));
        }
    }
}

#[test]
fn f32_products_of_extreme_values_are_ieee() {
    simulators().iter().for_each(|simulator| arithmetic::extreme_products(simulator));
}

#[test]
fn f32_sums_are_as_good_as_a_plain_loop() {
    simulators().iter().for_each(|simulator| arithmetic::long_sums(simulator));
}

#[test]
fn only_large_f32_problems_are_split() {
    let steps = |size| {
        Selector::new(Hardware::H100)
            .plan(&problem(size, DataType::F32, "a@b"), &[])
            .unwrap()
            .steps
            .len()
    };
    assert_eq!([[2048; 3], [1, 4096, 4096], [64; 3]].map(steps), [2, 1, 1]);
}

#[test]
fn the_check_tells_tf32_from_f32() {
    let simulator = Simulator::new(small(Target::SM_90A));
    let [rounded, full] =
        [DataType::Tf32, DataType::F32].map(|element| problem([16, 16, 8192], element, "a@b"));
    let plan = simulator.selector().plan(&rounded, &[]).unwrap();
    assert!(simulator.check_plan(&plan, &Operands::random(&full, &[], 0).unwrap()).is_err());
}

#[test]
fn overflow_and_nan_are_judged() {
    let simulator = Simulator::new(small(Target::SM_90A));
    let of = |expression| problem([64, 64, 256], DataType::Bf16, expression);
    let right = of("exp(100*a@b)/(1+exp(100*a@b))");
    let checked = check(&simulator, &right);
    assert!(checked.rel_error < 3e-3 && checked.judged[0] > 4090, "{checked:?}");

    // Each pair differs only near or past the ends of the range of `f32`.
    for (right, wrong) in [
        ("exp(100*a@b)/(1+exp(100*a@b))", "sigmoid(100*a@b)"),
        ("sigmoid(100*a@b)", "exp(100*a@b)/(1+exp(100*a@b))"),
        ("exp(100*a@b)", "min(exp(100*a@b), 2e38)"),
        ("1/(a@b*1e30*1e30)", "1+1/(a@b*1e30*1e30)"),
        ("a@b*1e-36", "a@b*2e-36"),
    ] {
        let operands = Operands::random(&of(right), &[], 0).unwrap();
        let plan = simulator.selector().plan(&of(right), &[]).unwrap();
        let other =
            simulator.selector().plan_with(&of(wrong), &[], plan.config().unwrap()).unwrap();
        let outcome =
            simulator.check_kernels(&plan, &[&Kernel::new(&other.steps[0]).unwrap()], &operands);
        assert!(
            matches!(outcome, Err(Error::Wrong(Mismatch::Value { .. }))),
            "{right}: {outcome:?}"
        );
    }
}

#[test]
fn what_cannot_be_judged_does_not_pass() {
    let simulator = Simulator::new(small(Target::SM_90A));
    let problem = problem([32, 32, 64], DataType::Bf16, "1 / (a@b - a@b)");
    let (plan, operands) = (
        simulator.selector().plan(&problem, &[]).unwrap(),
        Operands::random(&problem, &[], 0).unwrap(),
    );
    let undecided = Mismatch::Undecided { judged: 0, compared: 1024 };
    assert!(
        matches!(simulator.check_plan(&plan, &operands), Err(Error::Wrong(it)) if it == undecided)
    );
    assert!(simulator.check_kernels(&plan, &[], &operands).is_err());
}

#[test]
fn every_schedule_can_be_sampled() {
    let simulator = Simulator::new(small(Target::SM_90A));
    let plain = Config { tile: [64, 32], ..Config::PLAIN };
    let configs = [
        (DataType::Bf16, Config { ping_pong_consumers: 2, cluster: Cluster::Across, ..plain }),
        (DataType::Bf16, Config { cluster: Cluster::Split(3), ..plain }),
        (DataType::Bf16, Config { interleave: true, ..plain }),
        (DataType::Bf16, Config { stream: true, cluster: Cluster::Down, ..plain }),
        (DataType::F32, Config { stream: true, ..plain }),
    ];
    configs.into_par_iter().for_each(|(element, config)| {
        let problem = problem([6001, 5003, 333], element, "a@b");
        let plan = simulator.selector().plan_with(&problem, &[], config).unwrap();
        let checked = simulator.check_plan(&plan, &Operands::random(&problem, &[], 0).unwrap());
        assert!(
            checked.as_ref().is_ok_and(|checked| checked.sampled.is_some()),
            "{config}: {checked:?}"
        );
    });
}

#[test]
fn the_largest_expressions_compile() {
    let epilogue =
        |axes: &str| (0..16).map(|index| format!(" + v{index}[{axes}]")).collect::<String>();
    let mut cases = Vec::new();
    for target in Target::ALL {
        for &element in target
            .matrix_elements(DataType::F32)
            .iter()
            .chain([&DataType::F32])
            .filter(|it| **it != DataType::F16 && **it != DataType::E5m2)
        {
            for (products, axes, size) in [
                ("a@b + c@d + e@f + g@h", "m", [65, 63, 412]),
                ("a@b + c@d + e@f + g@h", "n", [4097, 4095, 4099]),
                ("a@b + c@b + e@f + g@f", "m", [4096; 3]),
                ("a@b + a@d + e@f + e@h", "m,n", [4096; 3]),
            ] {
                let expression = format!("{products}{}", epilogue(axes)).parse().unwrap();
                let builder = Problem::builder(size, element).layouts([
                    Layout::Col,
                    Layout::Row,
                    Layout::Row,
                ]);
                cases.push((target, builder.expression(expression).build().unwrap()));
            }
        }
    }
    cases.into_par_iter().for_each(|(target, problem)| {
        let simulator = Simulator::new(Selector::new(Hardware::of(target)));
        for step in simulator.selector().plan(&problem, &[]).unwrap().steps {
            Kernel::new(&step).and_then(|kernel| kernel.ptx()).unwrap();
        }
        if problem.size[0] == 65 {
            check(&simulator, &problem);
        }
    });
}

#[test]
fn f32_bits_do_not_depend_on_the_tile() {
    let [splitting, _, portable] = simulators();
    for selector in [
        splitting.selector().clone(),
        Selector { batch_invariant: true, ..portable.selector().clone() },
    ] {
        let (simulator, of) =
            (Simulator::new(selector), |m| problem([m, 96, 300], DataType::F32, "a@b"));
        let operands = Operands::random(&of(700), &[], 1).unwrap();
        let rows = [1, 20, 130, 700].map(|m| {
            let mut d = vec![0; m as usize * 384];
            simulator.run(&of(m), &operands.inputs(), &mut d).unwrap();
            d[..384].to_vec()
        });
        assert!(rows.iter().all(|row| *row == rows[0]));
    }
}

#[test]
fn few_rows_get_unrounded_weights_unless_bits_must_not_depend_on_m() {
    for target in [Target::SM_90A, Target::SM_80] {
        let of = |m| {
            let builder = Problem::builder([m, 64, 512], DataType::Bf16).output(DataType::F32);
            builder.expression("a @ prepacked_int4(q, s, h)".parse().unwrap()).build().unwrap()
        };
        let invariant = Simulator::new(Selector { batch_invariant: true, ..small(target) });
        let operands = Operands::random(&of(400), &[], 1).unwrap();
        let rows = [1, 20, 400].map(|m| {
            let mut d = vec![0; m as usize * 256];
            invariant.run(&of(m), &operands.inputs(), &mut d).unwrap();
            d[..256].to_vec()
        });
        assert!(rows.iter().all(|row| *row == rows[0]));
        assert!(check(&invariant, &of(16)).rel_error > 1e-4);
        assert!(check(&Simulator::new(small(target)), &of(16)).rel_error < 1e-5);
    }
}

#[test]
fn f32_bits_do_not_depend_on_which_operand_is_left() {
    let [simulator, ..] = simulators();
    let [by_rows, by_columns] = [Layout::Row, Layout::Col].map(|layout| {
        let builder = Problem::builder([128, 128, 256], DataType::F32);
        let problem = builder.layouts([Layout::Row, Layout::Col, layout]).build().unwrap();
        let (operands, mut d) =
            (Operands::random(&problem, &[], 1).unwrap(), vec![0u32; 128 * 128]);
        simulator.run(&problem, &operands.inputs(), bytemuck::cast_slice_mut(&mut d)).unwrap();
        d
    });
    assert!((0..128 * 128).all(|at| by_rows[at] == by_columns[at % 128 * 128 + at / 128]));
}
