//! Quantised weights against 16-bit activations, prepacked and as they are stored, against plain loops.

use fastrand::Rng;
use kernkit_gemm::{
    DataType::{self, *},
    Executor, Hardware, Selector, Simulator, Target,
    call::{Array, Call, Options, Prepack, PrepackError},
};
use kgraph::number::{decode, encode};
use rayon::prelude::*;

/// An array, with its name and its bytes.
#[derive(Clone)]
struct Named(String, Array, Vec<u8>);

/// Its text, its arrays, and its values by matrix, row and column.
struct Weight {
    text: &'static str,
    arrays: Vec<Named>,
    values: Vec<f32>,
    /// Its matrices, k and n.
    shape: [usize; 3],
}

fn named(name: &str, element: DataType, shape: &[usize], bits: impl Iterator<Item = u32>) -> Named {
    let bytes = bits.flat_map(|it| it.to_le_bytes().into_iter().take(element.bytes() as usize));
    Named(name.into(), Array::dense(element, shape.iter().map(|&it| it as u64)), bytes.collect())
}

fn word(nibbles: impl DoubleEndedIterator<Item = u32>) -> u32 {
    nibbles.rev().fold(0, |word, nibble| word << 4 | nibble)
}

/// `gptq` or `awq`, packed from whole numbers. Each row of each matrix has its group in `groups`.
fn int4(text: &'static str, shape @ [matrices, k, n]: [usize; 3], groups: &[usize]) -> Weight {
    let (mut random, count) = (Rng::with_seed(1), groups.iter().max().unwrap() + 1);
    let mut draw = |rows: usize| Vec::from_iter((0..matrices * rows * n).map(|_| random.u32(..16)));
    let (codes, zeros, scales) = (draw(k), draw(count), draw(count));
    let scale = |at: usize| (scales[at] as f32 - 7.0) / 8.0;
    let is_gptq = text.starts_with("gptq");
    let columns = if is_gptq { [0, 1, 2, 3, 4, 5, 6, 7] } else { [0, 2, 4, 6, 1, 3, 5, 7] };
    let across = |all: &[u32]| {
        Vec::from_iter(all.chunks(8).map(|own| word(columns.iter().map(|&it| own[it]))))
    };
    let down = |at: usize| word((0..8).map(|row| codes[(at / n * 8 + row) * n + at % n]));
    let mut arrays = vec![
        match is_gptq {
            true => named("q", I32, &[matrices, k / 8, n], (0..codes.len() / 8).map(down)),
            false => named("q", I32, &[matrices, k, n / 8], across(&codes).into_iter()),
        },
        named("z", I32, &[matrices, count, n / 8], across(&zeros).into_iter()),
        named("s", F16, &[matrices, count, n], (0..scales.len()).map(|at| encode(F16, scale(at)))),
    ];
    if text.ends_with(", g)") {
        arrays.push(named("g", I32, &[matrices, k], groups.iter().map(|&it| it as u32)));
    }
    let value = |at: usize| {
        let group = (at / n / k * count + groups[at / n]) * n + at % n;
        (codes[at] as f32 - (zeros[group] + u32::from(is_gptq)) as f32) * scale(group)
    };
    Weight { text, arrays, values: (0..codes.len()).map(value).collect(), shape }
}

fn random_mxfp4(shape @ [matrices, k, n]: [usize; 3]) -> Weight {
    let mut random = Rng::with_seed(2);
    let codes = Vec::from_iter((0..matrices * n * k).map(|_| random.u32(..16)));
    mxfp4(shape, &codes, &Vec::from_iter((0..codes.len() / 32).map(|_| random.u32(118..138))))
}

/// Each code under each exponent, alone in its column. The zeros beside it have other exponents.
fn every_mxfp4() -> Weight {
    let row = |column: u32| column * 37 % 128;
    let code = |at: u32| if at % 128 == row(at / 128) { at / 128 % 16 } else { 0 };
    let exponent = |at: u32| if at % 4 == row(at / 4) / 32 { at / 64 } else { 255 - at / 64 };
    let codes = Vec::from_iter((0..4096 * 128).map(code));
    mxfp4([1, 128, 4096], &codes, &Vec::from_iter((0..4096 * 4).map(exponent)))
}

fn mxfp4(shape @ [matrices, k, n]: [usize; 3], codes: &[u32], exponents: &[u32]) -> Weight {
    const SIZES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let value = |at: usize| {
        let stored = (at / n / k * n + at % n) * k + at / n % k;
        let size =
            SIZES[codes[stored] as usize % 8] * 2f64.powi(exponents[stored / 32] as i32 - 127);
        (if codes[stored] < 8 { size } else { -size }) as f32
    };
    let arrays = vec![
        named("q", U8, &[matrices, n, k / 32, 16], codes.chunks(2).map(|it| it[0] | it[1] << 4)),
        named("s", U8, &[matrices, n, k / 32], exponents.iter().copied()),
    ];
    Weight { text: "mxfp4(q, s).T", arrays, values: (0..codes.len()).map(value).collect(), shape }
}

/// Column c has the byte c in each of its two rows, and any scale is a half.
fn bytes(text: &'static str, element: DataType) -> Weight {
    let mut arrays = vec![named("q", element, &[256, 2], (0..512).map(|at| at / 2))];
    arrays.extend(
        (text != "q.T").then(|| named("s", F32, &[256, 1], [0.5f32.to_bits(); 256].into_iter())),
    );
    let values = (0..512).map(|at| decode(element, at % 256) / arrays.len() as f32).collect();
    Weight { text, arrays, values, shape: [1, 2, 256] }
}

fn prepack(weight: &Weight) -> Result<Prepack, PrepackError> {
    Prepack::new(weight.text, &Vec::from_iter(weight.arrays.iter().map(|it| (&*it.0, &it.1))))
}

fn prepacked(executor: &dyn Executor, prepack: &Prepack, weight: &Weight) -> Vec<Named> {
    let result = |(array, part): (&Array, _)| {
        Named(format!("w_{part}"), array.clone(), vec![0; array.span() as usize])
    };
    let mut results: Vec<_> = prepack.results().iter().zip(Prepack::PARTS).map(result).collect();
    let operands = Vec::from_iter(weight.arrays.iter().map(|it| &it.2[..]));
    let mut slices = Vec::from_iter(results.iter_mut().map(|it| &mut it.2[..]));
    prepack.run(executor, &operands, &mut slices).unwrap();
    results
}

fn group_index(weight: &Weight) -> Vec<i32> {
    weight.arrays.get(3).map_or(Vec::new(), |it| bytemuck::pod_collect_to_vec(&it.2))
}

/// Small whole activations, so that every product and sum is exact.
fn multiplies(
    executor: &dyn Executor,
    element: DataType,
    weight: &Weight,
    side: &str,
    arrays: &[Named],
) {
    let ([matrices, k, n], m) = (weight.shape, 3);
    let x = |at: usize| if k == 2 { 1.0 } else { (at * 7 % 5) as f32 - 2.0 };
    let left = named("x", element, &[m, k], (0..m * k).map(|at| encode(element, x(at))));
    let all = || arrays.iter().chain([&left]);
    let (expression, options) = (
        format!("x @ {side}").parse().unwrap(),
        Options { output: Some(F32), ..Options::default() },
    );
    let call =
        Call::new(&expression, &Vec::from_iter(all().map(|it| (&*it.0, &it.1))), options).unwrap();
    let name = executor.selector().plan(&call.problem(), &[]).unwrap().name();
    let is_stored = side == weight.text;
    assert!(!name.contains("decode") && (is_stored || !name.contains("prepack")), "{name}");
    let mut found = vec![0f32; matrices * m * n];
    let operands = Vec::from_iter(all().map(|it| &it.2[..]));
    call.run(executor, &operands, &mut [bytemuck::cast_slice_mut(&mut found)]).unwrap();
    for (at, found) in found.into_iter().enumerate() {
        let term = |row| {
            let value = weight.values[(at / n / m * k + row) * n + at % n];
            f64::from(x(at / n % m * k + row) * decode(element, encode(element, value)))
        };
        let (sum, size) =
            (0..k).map(term).fold((0.0, 0.0), |(sum, size), it| (sum + it, it.abs() + size));
        let is_near = f64::from(found) == sum
            || (f64::from(found) - sum).abs() <= size * 1e-6 && sum.is_finite();
        assert!(
            is_near || found.is_nan() && sum.is_nan(),
            "{name} of {side}: {found} at {at}, not {sum}"
        );
    }
}

/// Each format, as stored and prepacked.
pub(crate) fn check_formats(executor: &dyn Executor) {
    let even = |matrices: usize, k: usize, group: usize| {
        Vec::from_iter((0..matrices * k).map(|at| at % k / group))
    };
    let (mut random, mut shuffled) = (Rng::with_seed(3), even(1, 256, 64));
    random.shuffle(&mut shuffled);
    let uneven = Vec::from_iter((0..2 * 136).map(|_| [0, 0, 0, 2, 3][random.usize(..5)]));
    let mut weights = vec![
        int4("gptq(q, z, s)", [1, 200, 72], &even(1, 200, 128)),
        int4("gptq(q, z, s)", [2, 96, 8], &even(2, 96, 32)),
        int4("gptq(q, z, s, g)", [1, 256, 24], &shuffled),
        int4("gptq(q, z, s, g)", [2, 136, 16], &uneven),
        int4("gptq(q, z, s, g)", [1, 160, 16], &even(1, 160, 64)),
        int4("awq(q, z, s)", [1, 192, 40], &even(1, 192, 64)),
        int4("awq(q, z, s)", [1, 300, 16], &even(1, 300, 300)),
        random_mxfp4([2, 160, 19]),
        every_mxfp4(),
    ];
    weights.extend(
        [I8, E4m3, E5m2]
            .into_iter()
            .flat_map(|it| ["q.T", "scaled(q, s).T"].map(|text| bytes(text, it))),
    );
    weights.par_iter().enumerate().for_each(|(at, weight)| {
        let blind = prepack(weight).unwrap();
        let informed = blind.clone().with_group_index(&group_index(weight)).unwrap();
        let (mut element, other) = if at % 2 == 0 { (F16, Bf16) } else { (Bf16, F16) };
        multiplies(executor, other, weight, weight.text, &weight.arrays);
        for prepack in [informed, blind] {
            multiplies(
                executor,
                element,
                weight,
                &prepack.form("w"),
                &prepacked(executor, &prepack, weight),
            );
            element = other;
        }
    });
}

#[test]
fn every_format_agrees_with_plain_loops() {
    for target in [Target::SM_90A, Target::SM_80] {
        check_formats(&Simulator::new(Selector::new(Hardware::of(target))));
    }
}

#[test]
fn a_group_index_costs_only_the_padding_that_it_needs() {
    let shapes = |groups: &[usize]| {
        let weight = int4("gptq(q, z, s, g)", [1, 256, 16], groups);
        let prepack = prepack(&weight).unwrap().with_group_index(&group_index(&weight)).unwrap();
        Vec::from_iter(prepack.results().iter().map(|it| it.shape()[1..].to_vec()))
    };
    let header = || vec![1, 1, 256, 0];
    let of = |group: fn(usize) -> usize| shapes(&Vec::from_iter((0..256).map(group)));
    assert_eq!(of(|row| row / 128), [vec![2, 256], vec![2, 16], header()]);
    assert_eq!(of(|row| row % 2), [vec![2, 256], vec![2, 16], header(), vec![256]]);
    assert_eq!(of(|row| usize::from(row > 0)), [vec![3, 256], vec![5, 16], header(), vec![320]]);
}

#[test]
fn what_cannot_be_prepacked_is_refused_with_its_cause() {
    let refusal = |weight: Weight| prepack(&weight).unwrap_err().to_string();
    let gptq = |text, group: usize| {
        int4(text, [1, 64, 16], &Vec::from_iter((0..64).map(|row| row / group)))
    };
    assert!(refusal(gptq("gptq(q, z, s) + 1", 32)).contains("is not a weight to prepack"));
    assert!(refusal(gptq("gptq(q, z, s)", 16)).contains("groups of a multiple of 32 along k"));
    assert!(refusal(gptq("gptq(q, z, s).T", 32)).contains("must be k x n"));
    assert!(refusal(bytes("q.T", F16)).contains("cannot be prepacked"));
    let mut weight = gptq("gptq(q, z, s)", 32);
    weight.arrays[1] = named("z", I32, &[2, 3], [0; 6].into_iter());
    assert!(refusal(weight).starts_with("`z` has the shape [2, 3], but its use needs [2, 2]"));
    let outside = prepack(&gptq("gptq(q, z, s, g)", 32)).unwrap().with_group_index(&[2; 64]);
    assert_eq!(outside.unwrap_err().to_string(), "`g` has the group 2, but there are 2");
}

#[test]
fn a_prepacked_weight_refuses_another_k_version_or_form() {
    let weight =
        int4("gptq(q, z, s, g)", [1, 200, 16], &Vec::from_iter((0..200).map(|it| it / 128)));
    let blind = prepack(&weight).unwrap();
    for prepack in [blind.clone().with_group_index(&group_index(&weight)).unwrap(), blind] {
        let refusal = |k: u64, header: &[u64]| {
            let (x, mut arrays) = (Array::dense(F16, [3, k]), prepack.results().to_vec());
            arrays[2] = Array::dense(I32, header.iter().copied());
            let names = Prepack::PARTS.map(|part| format!("w_{part}"));
            let operands = names.iter().map(|it| &**it).zip(&arrays).chain([("x", &x)]);
            let expression = format!("x @ {}", prepack.form("w")).parse().unwrap();
            let call = Call::new(&expression, &Vec::from_iter(operands), Options::default());
            call.err().map(|it| it.to_string()).unwrap_or_default()
        };
        let own = prepack.results()[2].shape();
        assert_eq!((own, &*refusal(200, own)), (&[1, 1, 1, 200, 0][..], ""));
        for k in [0, 192, 199, 201, 256, 4096] {
            let needs = "but its use needs [3, 200] to match `w_header`";
            assert_eq!(refusal(k, own), format!("`x` has the shape [3, {k}], {needs}"));
        }
        assert!(
            refusal(200, &[2, 1, 200, 0]).contains("version 2, but this release reads version 1")
        );
        assert!(
            refusal(200, &[1, 2, 200, 0])
                .contains("of prepacked_mxfp4, but stands in prepacked_int4")
        );
        assert!(refusal(200, &[200]).contains("[version, code, k, 0]"));
    }
}

#[cfg(feature = "safetensors")]
#[test]
fn a_file_keeps_its_other_tensors_beside_the_prepacked_weight() {
    use kernkit_gemm::tensors;
    use safetensors::{Dtype, SafeTensors, tensor::TensorView};
    let (simulator, ones) = (Simulator::new(Selector::new(Hardware::H100)), [0x80, 0x3f].repeat(4));
    let q = TensorView::new(Dtype::I8, vec![1, 4], &[1, 2, 3, 4]).unwrap();
    let x = TensorView::new(Dtype::BF16, vec![1, 4], &ones).unwrap();
    let file = safetensors::serialize([("q", q), ("x", x)], None).unwrap();
    let (form, file) = tensors::prepack(&simulator, "q.T", &file, "w").unwrap();
    assert_eq!(SafeTensors::deserialize(&file).unwrap().len(), 4);
    let file =
        tensors::run(&simulator, &format!("x@{form}").parse().unwrap(), &file, Some(F32)).unwrap();
    assert_eq!(
        SafeTensors::deserialize(&file).unwrap().tensor("d").unwrap().data(),
        10f32.to_le_bytes()
    );
}
