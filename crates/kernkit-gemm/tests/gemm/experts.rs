//! Grouped products, expert layers and quantising, against plain loops in `f64`. The GPU's tests run
//! these too.

use fastrand::Rng;
use kernkit_gemm::{
    Cluster, Config,
    DataType::{self, Bf16, E4m3, F16, F32, I32, U8},
    Executor, Hardware, Selector, Simulator, Store, Target, TunedLibrary,
    call::{Array, Call, Options, Prepack},
    layer::{Fusing, Layer, LayerExpression},
};
use kgraph::{Feature, number};

/// A row-major tensor, with the values of its elements.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) array: Array,
    pub(crate) bytes: Vec<u8>,
    values: Vec<f64>,
}

type Named = Vec<(String, Stored)>;

impl Stored {
    pub(crate) fn new(element: DataType, shape: &[usize], value: impl FnMut(usize) -> f64) -> Self {
        let encode = |value: f64| match element {
            I32 => value as i64 as u32,
            _ => number::encode(element, value as f32),
        };
        let words = (0..shape.iter().product()).map(value).map(encode);
        let bytes =
            words.flat_map(|it| it.to_le_bytes().into_iter().take(element.bytes() as usize));
        Self::of_bytes(Array::dense(element, shape.iter().map(|&it| it as u64)), bytes.collect())
    }

    fn of_bytes(array: Array, bytes: Vec<u8>) -> Self {
        let decode = |bytes: &[u8]| {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte));
            match array.element() {
                I32 => f64::from(bits as i32),
                element => number::decode(element, bits).into(),
            }
        };
        let values = bytes.chunks(array.element().bytes() as usize).map(decode).collect();
        Self { array, bytes, values }
    }

    /// With twice the stride along its first axis.
    fn spaced(self) -> Self {
        let (array, row) = (&self.array, self.bytes.len() / self.array.shape()[0] as usize);
        let strides = (0..).zip(array.strides()).map(|(axis, it)| it << u32::from(axis == 0));
        let array = Array::strided(array.element(), array.shape().iter().copied().zip(strides));
        Self { array, bytes: self.bytes.chunks(row).flat_map(|it| it.repeat(2)).collect(), ..self }
    }

    /// Evenly between `-size` and `size`.
    pub(crate) fn random(random: &mut Rng, element: DataType, shape: &[usize], size: f64) -> Self {
        Self::new(element, shape, |_| size * (2.0 * random.f64() - 1.0))
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn layer(text: &str, operands: &Named, is_fused: bool) -> Layer {
    let arrays: Vec<_> = operands.iter().map(|(name, it)| (name.as_str(), &it.array)).collect();
    let [gather, quantize, combine] = [Some(is_fused); 3];
    let layer = Layer::new(&text.parse::<LayerExpression>().unwrap(), &arrays).unwrap();
    layer.fusing(Fusing { gather, quantize, combine })
}

/// Those that are left once weights are prepacked.
fn launches(executor: &dyn Executor, layer: &Layer) -> usize {
    let steps = layer.steps(executor.selector()).unwrap();
    steps.iter().filter(|step| !step.name().starts_with("prepack")).count()
}

fn run_layer(executor: &dyn Executor, layer: &Layer, operands: &Named) -> Vec<Stored> {
    let mut results: Vec<_> = layer.results().map(|it| vec![0xff; it.span() as usize]).collect();
    let inputs: Vec<_> = operands.iter().map(|(_, it)| &it.bytes[..]).collect();
    layer
        .run(executor, &inputs, &mut Vec::from_iter(results.iter_mut().map(|it| &mut it[..])))
        .unwrap();
    layer
        .results()
        .cloned()
        .zip(results)
        .map(|(array, bytes)| Stored::of_bytes(array, bytes))
        .collect()
}

/// Rows that no expert has hold NaNs, which must not reach the result.
pub(crate) fn any_ends_are_safe(executor: &dyn Executor) {
    let (random, [m, n, k]) = (&mut Rng::with_seed(0), [150, 40, 32]);
    let many: Vec<_> = (0..600).map(|expert| expert / 70 * 17).collect();
    for ends in [&[0, 0, 0][..], &[70, 3, 75, -1, 75], &[i32::MIN, 9, i32::MAX, 20], &[151], &many]
    {
        let expert_of = |row: usize| ends.iter().position(|&end| (row as i32) < end);
        let mut small = |_| f64::from(random.i32(-2..3));
        let w = Stored::new(Bf16, &[ends.len(), n, k], &mut small);
        let bias = Stored::new(Bf16, &[ends.len(), 1, n], &mut small);
        let x = Stored::new(Bf16, &[m, k], |at| expert_of(at / k).map_or(f64::NAN, &mut small));
        let stored_ends = Stored::new(I32, &[ends.len()], |at| ends[at].into());
        let expected = Stored::new(Bf16, &[m, n], |at| {
            let (row, column, expert) = (at / n, at % n, expert_of(at / n));
            let sum = |it| dot(&x.values[row * k..][..k], &w.values[(it * n + column) * k..]);
            expert.map_or(0.0, sum) + bias.values[expert.unwrap_or(ends.len() - 1) * n + column]
        });
        let operands = [("x", &x), ("ends", &stored_ends), ("w", &w), ("bias", &bias)];
        let expression = "grouped(x, ends) @ w.T + bias[n]".parse().unwrap();
        let arrays = operands.map(|(name, it)| (name, &it.array));
        let (call, mut d) =
            (Call::new(&expression, &arrays, Options::default()).unwrap(), vec![0xff; 2 * m * n]);
        call.run(executor, &operands.map(|(_, it)| &it.bytes[..]), &mut [&mut d]).unwrap();
        assert!(Stored::of_bytes(expected.array, d).values == expected.values, "{ends:?}");
    }
}

/// A stack of n x k matrices in a format: its text, its tensors and its values.
fn experts(
    random: &mut Rng,
    name: &str,
    (format, element): (&str, DataType),
    shape @ [e, n, k]: [usize; 3],
) -> (String, Named, Vec<f64>) {
    let (size, indices) =
        ((k as f64).powf(-0.5), (0..e * n * k).map(|at| (at / k / n, at / k % n, at % k)));
    let (tensors, values): (Vec<_>, Vec<_>) = match format {
        "scaled" => {
            let (blocks, codes) =
                ([e, n.div_ceil(128), k.div_ceil(128)], Stored::random(random, E4m3, &shape, 8.0));
            let scales = Stored::random(random, F32, &blocks, size / 2.0);
            let scale = |(e, i, j): (usize, usize, usize)| {
                scales.values[(e * blocks[1] + i / 128) * blocks[2] + j / 128]
            };
            let values = indices.zip(&codes.values).map(|(at, code)| code * scale(at)).collect();
            (vec![codes, scales], values)
        }
        "prepacked" => return prepacked(name, experts(random, name, ("gptq", element), shape)),
        "gptq" | "awq" | "reordered" => {
            let is_awq = format == "awq";
            let mut words = |shape: [usize; 3]| Stored::new(I32, &shape, |_| random.i32(..).into());
            let codes = words(if is_awq { [e, k, n / 8] } else { [e, k / 8, n] });
            let zeros = words([e, k / 32, n / 8]);
            let scales = Stored::random(random, element, &[e, k / 32, n], size / 3.0);
            let groups = Stored::new(I32, &[e, k], |at| match format {
                "reordered" => random.usize(..k / 32),
                _ => at % k / 32,
            } as f64);
            let nibble = |of: &Stored, word: usize, at: usize| {
                let at = if is_awq { [0, 4, 1, 5, 2, 6, 3, 7][at % 8] } else { at % 8 };
                f64::from((of.values[word] as i32 >> (at * 4)) & 15)
            };
            let values = indices.map(|(e, i, j)| {
                let group = (e * k / 32 + groups.values[e * k + j] as usize) * n + i;
                let code = match is_awq {
                    true => nibble(&codes, ((e * k + j) * n + i) / 8, i),
                    false => nibble(&codes, (e * k + j) / 8 * n + i, j) - 1.0,
                };
                (code - nibble(&zeros, group / 8, i)) * scales.values[group]
            });
            let values = values.collect();
            let groups = (format == "reordered").then_some(groups);
            ([codes, zeros, scales].into_iter().chain(groups).collect(), values)
        }
        "mxfp4" => {
            let codes = Stored::new(U8, &[e, n, k / 32, 16], |_| random.u8(..).into());
            let scales = Stored::new(U8, &[e, n, k / 32], |_| random.u8(121..124).into());
            let values = (0..e * n * k).map(|at| {
                let code = usize::from(codes.bytes[at / 2] >> (at % 2 * 4));
                let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8];
                magnitude * [1.0, -1.0][code / 8 % 2] * (scales.values[at / 32] - 127.0).exp2()
            });
            let values = values.collect();
            (vec![codes, scales], values)
        }
        _ => {
            let plain = Stored::random(random, element, &shape, 2.0 * size);
            (vec![plain.clone()], plain.values)
        }
    };
    let format = format.replace("reordered", "gptq");
    let names: Vec<_> = (0..tensors.len()).map(|at| format!("{name}{at}")).collect();
    let text =
        if format.is_empty() { names.concat() } else { format!("{format}({})", names.join(", ")) };
    (text, names.into_iter().zip(tensors).collect(), values)
}

fn prepacked(
    name: &str,
    (text, stored, values): (String, Named, Vec<f64>),
) -> (String, Named, Vec<f64>) {
    let arrays: Vec<_> = stored.iter().map(|(name, it)| (name.as_str(), &it.array)).collect();
    let prepack = Prepack::new(&text, &arrays).unwrap();
    let mut bytes: Vec<_> =
        prepack.results().iter().map(|it| vec![0; it.span() as usize]).collect();
    let inputs: Vec<_> = stored.iter().map(|(_, it)| &it.bytes[..]).collect();
    let results = &mut Vec::from_iter(bytes.iter_mut().map(Vec::as_mut_slice));
    prepack.run(&Simulator::new(Selector::new(Hardware::H100)), &inputs, results).unwrap();
    let names = ["codes", "scales", "header"].map(|part| format!("{name}_{part}"));
    let tensors = prepack
        .results()
        .iter()
        .cloned()
        .zip(bytes)
        .map(|(array, bytes)| Stored::of_bytes(array, bytes));
    (prepack.form(name), names.into_iter().zip(tensors).collect(), values)
}

/// A layer on random operands, and what it must give.
struct Case {
    text: String,
    operands: Named,
    expected: Vec<f64>,
}

impl Case {
    fn new(
        seed: u64,
        format @ (_, element): (&str, DataType),
        [tokens, topk, e, n, k]: [usize; 5],
    ) -> Self {
        let random = &mut Rng::with_seed(seed);
        let x = Stored::random(random, element, &[tokens, k], 2.0);
        let spaced = |it: Stored| if seed % 3 == 2 { it.spaced() } else { it };
        let ids = Vec::from_iter((0..tokens * topk).map(|at| match at % 11 {
            3 => random.choice([-1, e as i64, i32::MIN.into(), i32::MAX.into()]).unwrap(),
            7 if seed.is_multiple_of(2) => 1 << 32,
            _ if at / topk % 13 == 5 => -1,
            _ => random.i64(0..e as i64),
        }));
        // Even seeds have ids of 64 bits.
        let stored_ids = match seed % 2 {
            0 => Stored::new(I32, &[tokens, topk, 2], |at| {
                f64::from((ids[at / 2] >> (at % 2 * 32)) as i32)
            }),
            _ => Stored::new(I32, &[tokens, topk], |at| ids[at] as f64),
        };
        let known = |at: usize| usize::try_from(ids[at]).ok().filter(|&id| id < e);
        let weights = Stored::new(element, &[tokens, topk], |at| {
            known(at).map_or(f64::NAN, |_| random.f64())
        });
        let (first, mut operands, gate_up) = experts(random, "w", format, [e, 2 * n, k]);
        let (second, more, down) = experts(random, "v", format, [e, k, n]);

        let mut expected = vec![0.0; tokens * k];
        for (at, id) in (0..ids.len()).filter_map(|at| Some((at, known(at)?))) {
            let sum = |row: usize| {
                dot(&x.values[at / topk * k..][..k], &gate_up[(id * 2 * n + row) * k..])
            };
            let hidden = Vec::from_iter(
                (0..n).map(|row| sum(row) / (1.0 + (-sum(row)).exp()) * sum(n + row)),
            );
            for (row, to) in expected[at / topk * k..][..k].iter_mut().enumerate() {
                *to += weights.values[at] * dot(&hidden, &down[(id * k + row) * n..]);
            }
        }
        operands.extend(more);
        operands.extend(
            [("x", x), ("ids", stored_ids), ("p", weights)]
                .map(|(name, it)| (name.into(), spaced(it))),
        );
        Self { text: format!("moe(x, {first}, {second}, ids, p)"), operands, expected }
    }

    /// Gives the result's bytes.
    fn check(&self, executor: &dyn Executor, layer: &Layer, allowed: f64) -> Vec<u8> {
        let (Self { text, expected, .. }, found) =
            (self, run_layer(executor, layer, &self.operands).remove(0));
        let errors = Vec::from_iter(found.values.iter().zip(expected).map(|(a, b)| a - b));
        let error = (dot(&errors, &errors) / dot(expected, expected)).sqrt();
        assert!(error < allowed, "{text} by {}: {error}", layer.name(executor.selector()).unwrap());
        found.bytes
    }
}

/// Each pair of a format and a type of the tokens has its own sizes and its own error, and where all
/// can be fused, its count of launches.
pub(crate) fn layers_match_the_reference(executor: &dyn Executor) {
    let cases = [
        (("", Bf16), [37, 3, 6, 72, 264], 6e-3, Some(3)),
        (("", F16), [1, 9, 40, 13, 21], 1e-3, None),
        (("", F32), [1100, 1, 2, 8, 8], 1e-5, None),
        (("scaled", Bf16), [20, 2, 3, 256, 256], 6e-2, Some(4)),
        (("scaled", F16), [9, 2, 3, 96, 128], 6e-2, None),
        (("gptq", F16), [20, 2, 3, 64, 128], 2e-3, Some(3)),
        (("mxfp4", Bf16), [20, 2, 3, 64, 96], 8e-3, Some(3)),
        (("awq", Bf16), [7, 4, 5, 96, 64], 1e-2, Some(3)),
        (("prepacked", F16), [20, 2, 3, 96, 128], 2e-3, Some(3)),
        (("reordered", F16), [20, 2, 3, 64, 128], 2e-3, None),
    ];
    let target = executor.selector().hardware.target;
    for (seed, (format, sizes, allowed, fewest)) in (0..).zip(cases) {
        let is_amd = Target::AMD.contains(&target);
        if format.0 == "scaled" && !target.has(Feature::Float8) || format.0 == "prepacked" && is_amd
        {
            continue;
        }
        let case = Case::new(seed, format, sizes);
        let [apart, fused] = [false, true].map(|it| layer(&case.text, &case.operands, it));
        let bytes = case.check(executor, &fused, allowed);
        assert!(seed > 0 || case.check(executor, &fused, allowed) == bytes);
        if target.has(Feature::AsyncMatrix) {
            case.check(executor, &apart, allowed);
            assert!(fewest.is_none_or(|it| launches(executor, &fused) == it), "{}", case.text);
        }
    }
}

/// So many random configurations of both products, for each format. All give the bits that they give
/// with the gather and the sum as launches of their own.
pub(crate) fn any_tile_can_be_fused(
    executor_of: &dyn Fn(Selector) -> Box<dyn Executor>,
    hardware: Hardware,
    count: usize,
) {
    let cases = [
        (("", Bf16), [150, 3, 3, 136, 328], 6e-3),
        (("scaled", Bf16), [90, 2, 2, 256, 384], 6e-2),
        (("gptq", F16), [90, 2, 2, 128, 384], 2e-3),
    ];
    let (random, plain) = (&mut Rng::with_seed(0), Selector::new(hardware));
    for (seed, (format, sizes, allowed)) in (0..).zip(cases) {
        let case = Case::new(seed, format, sizes);
        let fused = layer(&case.text, &case.operands, true);
        let apart = fused.clone().fusing(Fusing {
            gather: Some(false),
            quantize: Some(true),
            combine: Some(false),
        });
        for _ in 0..count {
            let tuned = fused.problems().enumerate().map(|(at, problem)| {
                let ranked =
                    plain.explain(&problem, &[]).unwrap().ranked.into_iter().map(|it| it.config);
                let suits = |it: &Config| {
                    it.cluster == Cluster::Single
                        && (at == 0 || !matches!(it.store, Store::Bulk(_)))
                };
                let config = random.choice(Vec::from_iter(ranked.filter(suits))).unwrap();
                TunedLibrary::of(&plain, &problem, config, 1.0).unwrap()
            });
            let executor =
                executor_of(Selector { library: TunedLibrary::merge(tuned), ..plain.clone() });
            let [fused, apart] = [&fused, &apart].map(|it| case.check(&*executor, it, allowed));
            assert!(fused == apart, "{}", case.text);
        }
    }
}

pub(crate) fn quantising_rounds_to_the_nearest_code(executor: &dyn Executor) {
    let random = &mut Rng::with_seed(1);
    let cases = [
        (Bf16, [19, 640], 128),
        (F16, [3, 203], 8),
        (Bf16, [70, 200], 128),
        (F16, [130, 264], 32),
        (F32, [2, 1400], 512),
        (Bf16, [9, 1040], 1 << 30),
    ];
    for (element, shape @ [_, n], block) in cases {
        let x =
            Stored::new(element, &shape, |at| (random.f64() - 0.5) * (at / 150 % 4 * 50) as f64);
        let identity = Stored::new(element, &[n, n], |at| f64::from(at / n == at % n));
        let mut operands = vec![("x".to_owned(), x.clone())];
        let results = run_layer(
            executor,
            &layer(&format!("quantize(x, {block})"), &operands, false),
            &operands,
        );
        let blocks = |of: &Stored| {
            Vec::from_iter(of.values.chunks(n).flat_map(|row| row.chunks(block)).map(Vec::from))
        };
        assert_eq!(results[1].values.len(), blocks(&x).len());
        for ((values, codes), scale) in
            blocks(&x).iter().zip(blocks(&results[0])).zip(&results[1].values)
        {
            let largest = values.iter().fold(1e-30, |most, it| it.abs().max(most));
            assert!((scale * 448.0 / largest - 1.0).abs() < 3e-7, "{scale} for {largest}");
            for (value, code) in values.iter().zip(codes) {
                let nearest = |by: f64| {
                    f64::from(number::decode(
                        E4m3,
                        number::encode(E4m3, (value / scale * by) as f32),
                    ))
                };
                assert!(
                    [nearest(1.0 - 1e-6), nearest(1.0 + 1e-6)].contains(&code),
                    "{value} is {code} x {scale}"
                );
            }
        }
        if block > 128 {
            continue;
        }
        operands.push(("w".into(), identity.clone()));
        for is_fused in [false, true] {
            let layer = layer(&format!("quantize(x@w, {block})"), &operands, is_fused);
            let of_product = run_layer(executor, &layer, &operands);
            assert!(
                of_product.iter().zip(&results).all(|(a, b)| a.values == b.values),
                "{shape:?}"
            );
            let is_one = is_fused && executor.selector().hardware.target.has(Feature::AsyncMatrix);
            assert_eq!(layer.name(executor.selector()).unwrap().contains("convert"), !is_one);
        }

        // The rows after the only expert's come from the epilogue alone.
        let w = Stored { array: Array::dense(element, [1, n as u64, n as u64]), ..identity };
        operands[1].1 = w;
        operands.push(("ends".into(), Stored::new(I32, &[1], |_| (shape[0] / 2) as f64)));
        let text = format!("quantize(max(grouped(x, ends)@w, x[m,n]), {block})");
        let [apart, fused] =
            [false, true].map(|it| run_layer(executor, &layer(&text, &operands, it), &operands));
        assert!(apart.iter().zip(&fused).all(|(a, b)| a.values == b.values), "{shape:?}");
        assert_eq!(launches(executor, &layer(&text, &operands, true)) > 2, n % 8 > 0);
    }
}

/// A product of each kind of weight, with few rows and with many, against its `f32` result quantised.
pub(crate) fn any_product_can_quantise(executor: &dyn Executor) {
    let formats = [("", Bf16), ("", F32), ("scaled", Bf16), ("gptq", F16), ("mxfp4", Bf16)];
    let (random, [n, k]) = (&mut Rng::with_seed(2), [328, 256]);
    for (format, (m, block)) in formats.into_iter().flat_map(|it| [(it, (5, 128)), (it, (150, 64))])
    {
        let (form, mut operands, _) = experts(random, "w", format, [1, n, k]);
        operands.push(("x".into(), Stored::random(random, format.1, &[m, k], 1.0)));
        operands.push(("bias".into(), Stored::random(random, F32, &[n], 1.0)));
        let turn = if format.0 == "gptq" { "" } else { ".T" };
        let text = format!("quantize(gelu(x @ {form}{turn} + bias[n]), {block})");
        let layers = [false, true].map(|it| layer(&text, &operands, it));
        let is_fused = !layers[1].name(executor.selector()).unwrap().contains("convert");
        assert!(is_fused || format.1 == F32, "{text}");
        let [apart, fused] = layers.map(|it| run_layer(executor, &it, &operands));
        for (apart, fused, allowed) in [(&apart[0], &fused[0], 2e-2), (&apart[1], &fused[1], 3e-3)]
        {
            let errors = Vec::from_iter(apart.values.iter().zip(&fused.values).map(|(a, b)| a - b));
            let error = (dot(&errors, &errors) / dot(&apart.values, &apart.values)).sqrt();
            assert!(error < allowed, "{text} of {m} rows: {error}");
        }
    }
}
