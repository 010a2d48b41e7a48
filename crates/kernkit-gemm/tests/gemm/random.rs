//! Seeded problems of every kind, each with one of its legal configurations.

use fastrand::Rng;
use kernkit_gemm::{
    Axis, DataType, Error, Executor, Expression, Plan, Problem, Role, Selector, Tensor,
    verify::Operands,
};

const EXPRESSIONS: [&str; 16] = [
    "a@b",
    "a@b",
    "a@b",
    "gelu(a@b + bias[n]) + res[m,n]",
    "silu(a@b) * (a@b2)",
    "a@b * sa[m] * sb[n]",
    "2 * a@b + 0.5 * c[m,n]",
    "alpha * a@b / beta + 0 * c[m,n]",
    "0 * a@b - c[m,n] / 4",
    "relu(a@b + bias[n]) * gate[m,n] + res[m,n]",
    "30 * tanh(a@b / 30)",
    "max(a@b, min(a2@b, u[m])) - sigmoid(c[m,n])",
    "gelu_erf(a@b) + exp(-abs(a2@b2))",
    "a@b + x[m,n] * y[m,n] - z[m,n]",
    "a@b / (1 + abs(a@b2)) + a@b3",
    "tanh(a@b) * v[n]",
];

/// Those with several results or sizes, reductions, norms and the rarer functions.
const WIDE_EXPRESSIONS: [&str; 16] = [
    "q = x@wq + bq[n], k = x@wk, v = relu(x@wv + r[m,n] * s[m])",
    "x@w1, x@w2",
    "h = a@b + bias[n] + c[m,n], gelu(h) * e[m,n]",
    "silu(x@g1) * (x@u1), silu(x@g2) * (x@u2), sum_n(x@g2)",
    "x@w + t@b",
    "relu(x@w + bias[n] + t@b + t2@b2) + res[m,n]",
    "x@w + 0.5 * t@b",
    "x@w + t@b, y@v",
    "h = a@b + res[m,n], sum_n(h**2), max(abs(h))",
    "_h = a@b * v[m], sum_m(_h), min_m(_h), max_n(_h)",
    "sum((a@b)**2), min_n(x@w)",
    "rmsnorm(x, g, 0.01)@w + res[m,n]",
    "rmsnorm(x, 1e-6)@w1, rmsnorm(x, 1e-6)@w2, x@w3",
    "where(a@b > c[m,n], clamp(a@b, -0.5, u[n]), c[m,n] <= 0)",
    "sqrt(abs(a@b)) + rsqrt(1 + (a@b)**2) * log(1 + abs(c[m,n])) + erf(a@b)",
    "(0.5 + abs(a@b)) ** v[n]",
];

/// `x` has 16 bits, `a` is `I8`, and `#` tells two weights apart.
const QUANTISED_SIDES: [(&str, &str); 15] = [
    ("scaled(b, sb)", "scaled(w#, s#).T"),
    ("scaled(b, sb)", "scaled(w#, s#).T"),
    ("scaled(b, sb)", "scaled(w#, s#).T"),
    ("scaled(b, sb)", "w#"),
    ("b", "scaled(w#, s#)"),
    ("a", "w#"),
    ("a", "w#"),
    ("x", "w#"),
    ("x", "scaled(w#, s#).T"),
    ("x", "gptq(q#, z#, s#)"),
    ("x", "gptq(q#, z#, s#, g#)"),
    ("x", "awq(q#, z#, s#)"),
    ("x", "mxfp4(q#, s#).T"),
    ("scaled(b, sb)", "mxfp4(q#, s#).T"),
    ("mxfp4(b, sb)", "mxfp4(q#, s#).T"),
];

/// Of a left side `L`, and the right sides `R` and `S`.
const QUANTISED_EXPRESSIONS: [&str; 8] = [
    "L@R",
    "L@R",
    "L@R * u[m] * v[n]",
    "gelu(L@R / 4 + bias[n]) + res[m,n]",
    "relu(L@R / 1024) * (L@S)",
    "L@R + L@S",
    "L@R, L@S + bias[n]",
    "h = L@R + res[m,n], max_n(abs(h))",
];

/// The right sides that the weight-only main loop takes, and what else it meets.
const WEIGHTS: [&str; 12] = [
    "prepacked_int4(q#, s#, header#)",
    "prepacked_int4(q#, s#, header#)",
    "prepacked_int4(q#, s#, header#)",
    "prepacked_int4(q#, s#, header#, g)",
    "prepacked_mxfp4(q#, s#, header#)",
    "prepacked_int8(q#, s#, header#)",
    "prepacked_e4m3(q#, s#, header#)",
    "prepacked_e5m2(q#, s#, header#)",
    "gptq(q#, z#, s#, g)",
    "awq(q#, z#, s#)",
    "scaled(w#, s#).T",
    "w#",
];
const WEIGHT_EXPRESSIONS: [&str; 4] = [
    "L@R + y@S",
    "rmsnorm(x, 0.01)@R, rmsnorm(x, 0.01)@S",
    "L@R + y@S * c[m,n]",
    "max_m(L@R), L@S",
];

/// Checks one case. The error describes it.
pub(crate) fn check(executor: &dyn Executor, seed: u64, largest: u64) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let (problem, is_tidy) = match seed % 8 {
        2 | 3 | 5 | 7 => {
            let is_grouped = seed % 8 == 2 || seed % 32 == 5;
            encoded_case(&mut random, executor.selector(), largest, [is_grouped, seed % 8 == 5])
        }
        _ => case(&mut random, executor.selector(), largest),
    };
    let (problem, misalignments) = laid_out(&mut random, problem, is_tidy);
    let mut name = String::new();
    let mut run = || {
        let plan = plan(&mut random, executor.selector(), &problem, &misalignments)?;
        name = format!("{} {:?}", plan.name(), plan.steps.last().map(|step| step.grid));
        executor.check_plan(&plan, &Operands::random(&problem, &misalignments, seed)?)
    };
    run().map(drop).map_err(|error: Error| {
        let Problem { size, batch, expression, inputs, d, other_n, other_k, .. } = &problem;
        format!("seed {seed}: {error}\n  {name}\n  {batch} x {size:?} {other_n:?} {other_k:?} {expression} {misalignments:?}\n  {inputs:?}\n  {d:?}")
    })
}

fn length(random: &mut Rng, largest: u64, is_tidy: bool) -> u64 {
    match random.u8(..24) {
        0 => 0,
        1 | 2 => 1,
        3..8 => random.u64(2..40),
        _ if is_tidy && random.bool() => random.u64(1..=largest).next_multiple_of(16),
        _ => random.u64(1..=largest),
    }
}

/// Also whether it is to be aligned.
fn case(random: &mut Rng, selector: &Selector, largest: u64) -> (Problem, bool) {
    use DataType::*;
    let mut elements = selector.hardware.target.matrix_elements(F32);
    elements.retain(|it| it.bits() >= 8);
    let element = match random.u8(..5) {
        0 | 1 => Bf16,
        2 => F32,
        _ => elements[random.usize(..elements.len())],
    };
    let is_tidy = random.bool();
    let length = |random: &mut Rng, largest| length(random, largest, is_tidy);
    let size = [largest, largest, 2 * largest].map(|largest| length(random, largest));
    // Sums of 8-bit products are too rough to judge the wider expressions by.
    let is_wide = element.bytes() > 1 && random.u8(..5) < 2;
    let expression: Expression = random
        .choice(if is_wide { WIDE_EXPRESSIONS } else { EXPRESSIONS })
        .unwrap()
        .parse()
        .unwrap();
    let mut builder = Problem::builder(size, element)
        .expression(expression.clone())
        .batch([1, 1, 1, 2, 3][random.usize(..5)]);
    for &axis in expression.axes().iter().flatten().flatten() {
        if is_wide && matches!(axis, Axis::N(1..) | Axis::K(1..)) {
            builder = builder.extent(axis, length(random, largest));
        }
    }
    if random.u8(..4) == 0 {
        builder = builder.output(if random.bool() {
            F32
        } else {
            elements[random.usize(..elements.len())]
        });
    }
    (builder.build().unwrap(), is_tidy)
}

/// Quantised, or grouped, or both.
fn encoded_case(
    random: &mut Rng,
    selector: &Selector,
    largest: u64,
    [is_grouped, is_weight_only]: [bool; 2],
) -> (Problem, bool) {
    use DataType::*;
    let is_plain = is_grouped && !is_weight_only && random.u8(..3) > 0;
    let (left, right) = match is_weight_only {
        true if selector.hardware.target.lanes == 32 => ("x", random.choice(WEIGHTS).unwrap()),
        true => ("x", random.choice(WEIGHTS).filter(|it| !it.starts_with("pre")).unwrap_or("w#")),
        false if is_plain => ("x", "w#"),
        false => random.choice(QUANTISED_SIDES).unwrap(),
    };
    let target = selector.hardware.target;
    let is_unpacked = right == "w#" && is_weight_only && target.lanes == 32;
    let mut floats = [[E4m3, E5m2], [E4m3Fnuz, E5m2Fnuz]].into_iter();
    let floats = floats.find(|it| is_unpacked || target.converts(it[0]));
    let byte = floats.map_or(I8, |[fine, wide]| random.choice([fine, fine, wide, I8]).unwrap());
    let wide = random.choice([Bf16, F16]).unwrap();
    let element = match left {
        "x" if is_plain && random.u8(..6) == 0 => F32,
        "x" => wide,
        "a" => I8,
        _ => byte,
    };
    let more = &WEIGHT_EXPRESSIONS
        [..if is_weight_only && !is_grouped { WEIGHT_EXPRESSIONS.len() } else { 0 }];
    let text = random.choice([&QUANTISED_EXPRESSIONS, more].concat()).unwrap();
    let text = if is_grouped { text.replace('L', "grouped(L, ends)") } else { text.into() };
    let text = text.replace('L', left).replace('R', &right.replace('#', "1"));
    let expression: Expression = text.replace('S', &right.replace('#', "2")).parse().unwrap();
    let is_tidy = random.u8(..4) > 0;
    let mut size = [largest, largest, 3 * largest].map(|largest| length(random, largest, is_tidy));
    if !right.starts_with(['w', 's', 'p']) {
        size = [size[0], size[1].next_multiple_of(8), size[2].next_multiple_of(32)];
    }
    let mut builder = Problem::builder(size, element)
        .weights(if left == "a" || is_plain { element } else { byte })
        .expression(expression.clone())
        .batch(if is_grouped { 1 } else { [1, 1, 1, 2][random.usize(..4)] });
    if text == "a@w1" && random.bool() {
        builder = builder.output(I32);
    }
    for &axis in expression.further_axes() {
        let sides: &[u64] = match axis {
            Axis::Experts => &[1, 2, 3, 5, 9, 20],
            Axis::Groups(_) if right.starts_with('p') => &[size[2] + 40],
            Axis::Groups(_) => &[1, 3, 7],
            _ if right.starts_with("prepacked_mxfp4") => &[128],
            _ if right.starts_with('p') => &[32, 64],
            Axis::BlockRows(_) if right.starts_with("scaled") => &[1, 1, 4, 32, 64, 128, 128, 1024],
            _ => &[16, 32, 64, 128, 128, 128, 128, 256, 1 << 20],
        };
        // The usual blocks are the builder's.
        if axis == Axis::Experts || random.u8(..3) == 0 {
            builder = builder.extent(axis, *random.choice(sides).unwrap());
        }
    }
    (builder.build().unwrap(), is_tidy)
}

/// With random strides, and the misalignments of its tensors.
fn laid_out(random: &mut Rng, mut problem: Problem, is_tidy: bool) -> (Problem, Vec<u8>) {
    let expression = problem.expression.clone();
    let roles = expression.operands().iter().map(|operand| operand.role);
    let roles = roles.chain(expression.results().iter().map(|result| result.role));
    let shapes = (0..).map(|position| problem.shape(position));
    let uses: Vec<_> = roles.zip(shapes).collect();
    let tensors =
        problem.inputs.iter_mut().chain([&mut problem.d]).chain(&mut problem.other_results);
    let (result_along, mut misalignments) = (random.usize(..2), Vec::new());
    for ((role, shape), tensor) in uses.iter().zip(tensors) {
        let along = if *role == Role::Matrix && random.u8(..8) > 0 {
            result_along
        } else {
            random.usize(..2)
        };
        *tensor = strided(random, tensor.element, *shape, along, is_tidy);
        let bytes = tensor.element.bytes() as u8;
        misalignments.push(if is_tidy || random.bool() {
            0
        } else {
            random.u8(..16 / bytes) * bytes
        });
    }
    problem
        .inputs
        .iter_mut()
        .filter(|_| random.u8(..5) == 0)
        .for_each(|shared| shared.batch_stride = 0);
    (problem, misalignments)
}

fn strided(
    random: &mut Rng,
    element: DataType,
    shape: [u64; 2],
    along: usize,
    is_tidy: bool,
) -> Tensor {
    let pad = |random: &mut Rng, least: u64| match random.u8(..3) {
        _ if is_tidy => least.next_multiple_of(16),
        0 => least + random.u64(1..9),
        _ => least,
    };
    let step = if !is_tidy && random.u8(..10) == 0 { 3 } else { 1 };
    let mut strides = [pad(random, shape[along] * step); 2];
    strides[along] = step;
    Tensor { element, strides, batch_stride: pad(random, strides[1 - along] * shape[1 - along]) }
}

/// Each kind of schedule is as likely as any other, however many tiles it comes in.
fn plan(
    random: &mut Rng,
    selector: &Selector,
    problem: &Problem,
    misalignments: &[u8],
) -> Result<Plan, Error> {
    let mut configs: Vec<_> = selector
        .explain(problem, misalignments)?
        .ranked
        .iter()
        .map(|candidate| candidate.config)
        .collect();
    let traits: [fn(&kernkit_gemm::Config) -> String; 5] = [
        |config| config.thin.to_string(),
        |config| format!("{} {}", config.interleave, config.swap),
        |config| format!("{:?}", std::mem::discriminant(&config.store)),
        |config| format!("{:?}", std::mem::discriminant(&config.cluster)),
        |config| format!("{} {}", config.ping_pong_consumers, config.stream),
    ];
    for kind in traits {
        let kinds = std::collections::BTreeSet::from_iter(configs.iter().map(kind));
        let chosen = random.choice(kinds);
        configs.retain(|config| Some(kind(config)) == chosen);
    }
    match random.choice(configs) {
        Some(config) if random.u8(..8) > 0 => selector.plan_with(problem, misalignments, config),
        _ => selector.plan(problem, misalignments),
    }
}
