//! Several results, reductions, norms and the rarer functions, against plain loops.

use kernkit_gemm::{
    Axis,
    DataType::{self, Bf16},
    Executor, Expression, Hardware, Problem, Selector, Simulator, Target,
};
use kgraph::number::{decode, encode};

use crate::small;

/// Small whole numbers, whose products are exact in every type.
fn numbers(count: u64, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.i8(-3..=3).into()).collect()
}

/// Runs a problem whose results are `f32`, on inputs that are rounded to their types.
fn run(selector: Selector, problem: &Problem, inputs: &[&[f32]]) -> Vec<Vec<f32>> {
    let stored = |(values, tensor): (&&[f32], &kernkit_gemm::Tensor)| -> Vec<u8> {
        let bytes = |&value: &f32| encode(tensor.element, value).to_le_bytes();
        values
            .iter()
            .flat_map(|it| bytes(it).into_iter().take(tensor.element.bytes() as usize))
            .collect()
    };
    let inputs: Vec<_> = inputs.iter().zip(&problem.inputs).map(stored).collect();
    let mut results: Vec<_> =
        problem.result_bytes().map(|it| vec![f32::NAN; it as usize / 4]).collect();
    let mut slices: Vec<_> = results.iter_mut().map(|it| bytemuck::cast_slice_mut(it)).collect();
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    Simulator::new(selector).run_all(problem, &inputs, &mut slices).unwrap();
    results
}

fn problem(size: [u64; 3], extents: &[(Axis, u64)], expression: &str) -> Problem {
    let builder = Problem::builder(size, Bf16).output(DataType::F32);
    let builder = extents.iter().fold(builder, |it, &(axis, size)| it.extent(axis, size));
    builder.expression(expression.parse().unwrap()).build().unwrap()
}

/// Of rows of `a` and rows of `b`.
fn product(a: &[f32], b: &[f32], k: usize) -> Vec<f32> {
    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum();
    a.chunks(k).flat_map(|x| b.chunks(k).map(move |y| dot(x, y))).collect()
}

fn launches(problem: &Problem) -> usize {
    Selector::new(Hardware::H100).plan(problem, &[]).unwrap().steps.len()
}

const TARGETS: [Target; 2] = [Target::SM_90A, Target::SM_80];

#[test]
fn projections_of_one_input_are_one_launch() {
    let qkv = problem([70, 200, 96], &[(Axis::N(1), 24), (Axis::N(2), 72)], "x@q, 2 * x@k, x@v");
    let [x, q, k, v] = [70, 200, 24, 72].map(|rows| numbers(rows * 96, rows));
    let twice: Vec<_> = product(&x, &k, 96).iter().map(|it| 2.0 * it).collect();
    for target in TARGETS {
        let expected = [product(&x, &q, 96), twice.clone(), product(&x, &v, 96)];
        assert_eq!(run(small(target), &qkv, &[&x, &q, &k, &v]), expected);
    }
    assert_eq!(launches(&qkv), 1);
}

#[test]
fn a_sum_of_products_of_different_k_is_one_launch() {
    let lora = |text| problem([33, 40, 200], &[(Axis::K(1), 8)], text);
    let [x, w, t, b] = [33 * 200, 40 * 200, 33 * 8, 40 * 8].map(|count| numbers(count, count));
    for (text, scale, count) in [("x@w + t@b", 1.0, 1), ("x@w - 3 * t@b", -3.0, 2)] {
        let terms = product(&x, &w, 200).into_iter().zip(product(&t, &b, 8));
        let expected: Vec<_> = terms.map(|(long, short)| long + scale * short).collect();
        for target in TARGETS {
            assert_eq!(run(small(target), &lora(text), &[&x, &w, &t, &b])[0], expected, "{text}");
        }
        assert_eq!(launches(&lora(text)), count, "{text}");
    }
}

#[test]
fn reductions_leave_out_what_lies_past_the_edge() {
    let text = "_h = a@b - 1000, sum_n(_h), sum_m(_h), max(_h), min_n(-_h)";
    let (a, b) = (numbers(75 * 16, 1), numbers(43 * 16, 2));
    let h: Vec<_> = product(&a, &b, 16).iter().map(|it| it - 1000.0).collect();
    let most = |values: &[f32]| values.iter().copied().fold(f32::MIN, f32::max);
    let expected: [Vec<f32>; 4] = [
        h.chunks(43).map(|row| row.iter().sum()).collect(),
        (0..43).map(|column| h[column..].iter().step_by(43).sum()).collect(),
        vec![most(&h)],
        h.chunks(43).map(|row| -most(row)).collect(),
    ];
    for (target, batch_invariant) in [(TARGETS[0], false), (TARGETS[0], true), (TARGETS[1], false)]
    {
        let selector = Selector { batch_invariant, ..small(target) };
        assert_eq!(run(selector, &problem([75, 43, 16], &[], text), &[&a, &b]), expected);
    }
}

#[test]
fn a_reduction_of_nothing_is_its_identity() {
    let empty = problem([0, 3, 8], &[], "sum_m(a@b), max(a@b), sum_n(a@b)");
    let results = run(small(Target::SM_90A), &empty, &[&[], &numbers(24, 0)]);
    assert_eq!(results, [vec![0.0; 3], vec![f32::NEG_INFINITY], vec![]]);
}

#[test]
fn a_norm_scales_each_row_and_rounds_once() {
    for k in [40, 5000] {
        let [x, weight] = [3 * k, k].map(|count| numbers(count, count));
        let picks: Vec<_> = (0..2 * k).map(|at| f32::from(at == 1 || at == 2 * k - 1)).collect();
        let normed = problem([3, 2, k], &[], "rmsnorm(x, weight, 0.25)@w");
        let expected = x.chunks(k as usize).flat_map(|row| {
            let scale =
                (row.iter().map(|it| it * it).sum::<f32>() / k as f32 + 0.25).sqrt().recip();
            [1, row.len() - 1].map(|at| decode(Bf16, encode(Bf16, row[at] * scale * weight[at])))
        });
        let expected: Vec<_> = expected.collect();
        assert_eq!(run(small(Target::SM_90A), &normed, &[&x, &weight, &picks])[0], expected);
    }
}

#[test]
fn functions_agree_with_the_standard_library_over_all_of_f32() {
    let mut values =
        vec![0.0, 1e-44, 1e-39, 1e-20, 0.2, 0.31, 0.5, 0.72, 0.999, 1.0, 1.0001, 1.4, 2.0];
    values.extend([2.5, 3.0, 9.0, 40.0, 1e20, f32::MAX, f32::INFINITY, f32::NAN]);
    values.extend(values.clone().iter().map(|it| -it));
    type Exact = fn(f64, f64) -> f64;
    let cases: [(&str, Exact, f64); 10] = [
        ("sqrt(x[m])", |x, _| x.sqrt(), 2e-7),
        ("rsqrt(x[m])", |x, _| x.sqrt().recip(), 4e-7),
        ("log(x[m])", |x, _| x.ln(), 1e-6),
        ("erf(x[m])", |x, _| libm::erf(x), 2e-6),
        ("x[m] ** y[n]", f64::powf, 5e-5),
        ("-x[m] ** 3", |x, _| -x.powi(3), 3e-7),
        ("x[m] >= y[n]", |x, y| f64::from(x >= y), 0.0),
        ("x[m] != y[n]", |x, y| f64::from(x != y), 0.0),
        ("where(x[m], y[n], 7)", |x, y| if x == 0.0 { 7.0 } else { y }, 0.0),
        ("clamp(x[m], -1, 2.25)", |x, _| x.clamp(-1.0, 2.25), 0.0),
    ];
    let count = values.len() as u64;
    for (text, function, error) in cases {
        let problem = problem([count, count, 0], &[], &format!("where(a@b, 0, {text})"));
        let inputs: [&[f32]; 4] = [&[], &[], &values, &values];
        let found = &run(small(Target::SM_90A), &problem, &inputs[..problem.inputs.len()])[0];
        let pairs = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y)));
        for ((x, y), &found) in pairs.zip(found) {
            let expected = function(x.into(), y.into()) as f32;
            let is_near =
                f64::from(found - expected).abs() <= error * f64::from(expected).abs() + 3e-45;
            let is_same = found == expected || (found.is_nan() && expected.is_nan());
            assert!(
                is_same || is_near && expected.is_finite(),
                "{text} of {x}, {y} is {found}, not {expected}"
            );
        }
    }
}

#[test]
fn numbers_are_arguments_of_one_kernel() {
    let scaled = |alpha| {
        let expression =
            Expression::with_numbers("alpha * c[m,n] + a@b", |it| (it == "alpha").then_some(alpha));
        let builder = Problem::builder([1, 1, 1], DataType::F32).expression(expression.unwrap());
        builder.build().unwrap()
    };
    let selector = small(Target::SM_90A);
    assert_eq!(run(selector.clone(), &scaled(0.5), &[&[8.0], &[2.0], &[3.0]]), [[10.0]]);
    assert_eq!(run(selector.clone(), &scaled(0.0), &[&[f32::NAN], &[2.0], &[3.0]]), [[6.0]]);
    let [half, zero] = [0.5, 0.0].map(|alpha| selector.plan(&scaled(alpha), &[]).unwrap().name());
    assert_eq!(half, zero);
}

#[test]
fn refusals_say_what_is_unsupported() {
    let texts = [
        "relu(x)@w",
        "x@relu(w)",
        "x@w@v",
        "h = x@w, h@v",
        "rsqrt(sum_n(a@b))",
        "sum_n(a@b) / 8",
        "s = sum_n(a@b), a@b * s",
        "sum(a@b, 1)",
        "rmsnorm(a@b, g, 1e-6)",
        "rmsnorm(x, g)@w",
        "softmax(a@b)",
        "amax(a@b)",
        "(a@b, a@c)",
        "a@b ^ 2",
        "0 < a@b < 1",
        "a@b, relu(c[m,n])",
        "d2 = a@b, a@c",
        "_h = a@b",
        "clamp(a@b, 0)",
    ];
    let refusal = |text: &str| format!("{text}: {}", text.parse::<Expression>().unwrap_err().cause);
    insta::assert_snapshot!(texts.map(refusal).join("\n"));
}
