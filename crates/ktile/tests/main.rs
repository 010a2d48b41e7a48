//! Kernels that are written on tiles, against the same arithmetic on the host.

mod bounds;
mod groups;
mod integers;
mod memory;
mod scales;
mod schedules;
mod strides;
mod tutorial;

use kgraph::{number, signature::Usage};
use ktile::{
    DataType::{self, *},
    Distribution, Error, Kernel, Program, Scalar, SharedLayout, Target, View,
    sim::Global,
};

/// Small multiples of a half, which every type holds exactly.
fn values(count: u64, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.i32(-4..=4) as f32 / 2.0).collect()
}

fn encode(element: DataType, values: &[f32]) -> Vec<u8> {
    let bytes = |&value| {
        number::encode(element, value).to_le_bytes().into_iter().take(element.bytes() as usize)
    };
    values.iter().flat_map(bytes).collect()
}

/// Runs a program whose last tensor is its only result.
fn run(
    program: &Program,
    inputs: &[(DataType, View, &[f32])],
    (element, view): (DataType, View),
    scalars: &[Scalar],
) -> Result<Vec<f32>, Error> {
    let bytes: Vec<_> =
        inputs.iter().map(|&(element, _, values)| encode(element, values)).collect();
    let size = element.bytes() as usize;
    let mut result = vec![0; view.span().unwrap() as usize * size];
    let views: Vec<_> = inputs.iter().map(|input| input.1.clone()).chain([view]).collect();
    let mut memories: Vec<_> = bytes
        .iter()
        .map(|bytes| Global::ReadOnly(bytes))
        .chain([Global::Writable(&mut result)])
        .collect();
    program.simulate(&views, scalars, &mut memories)?;
    let decode = |bytes: &[u8]| {
        number::decode(element, bytes.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte)))
    };
    Ok(result.chunks(size).map(decode).collect())
}

fn rounded(element: DataType, value: f32) -> f32 {
    number::decode(element, number::encode(element, value))
}

/// Of `a`, m x k, and `b`, n x k, each of which is stored transposed or not.
fn product(a: &[f32], b: &[f32], [m, n, k]: [usize; 3], transposed: [bool; 2]) -> Vec<f32> {
    let at = |values: &[f32], outer, count, depth, transposed| {
        values[if transposed { depth * count + outer } else { outer * k + depth }]
    };
    let sum = |index: usize| {
        (0..k)
            .map(|depth| {
                at(a, index / n, m, depth, transposed[0])
                    * at(b, index % n, n, depth, transposed[1])
            })
            .sum()
    };
    (0..m * n).map(sum).collect()
}

#[test]
fn rms_norm_is_that_of_the_host() {
    for (target, width, rows, columns) in [
        (Target::SM_80, 512, 7, 512),
        (Target::SM_90A, 512, 1, 8),
        (Target::SM_90A, 512, 9, 264),
        (Target::GFX942, 256, 5, 200),
        (Target::GFX950, 1024, 9, 776),
    ] {
        let (x, weight, view) =
            (values(rows * columns, 1), values(columns, 2), View::dense([rows, columns]));
        let inputs = [(Bf16, view.clone(), &x[..]), (Bf16, View::dense([columns]), &weight)];
        let y =
            run(&tutorial::rms_norm(target, width).unwrap(), &inputs, (Bf16, view), &[1e-3.into()])
                .unwrap();
        for (x, y) in x.chunks(columns as usize).zip(y.chunks(columns as usize)) {
            let size = (x.iter().map(|x| x * x).sum::<f32>() / columns as f32 + 1e-3).sqrt();
            assert!(
                x.iter()
                    .zip(&weight)
                    .zip(y)
                    .all(|((x, weight), y)| (x / size * weight - y).abs() <= y.abs() / 128.0)
            );
        }
    }
}

#[test]
fn the_pipelined_gemm_is_that_of_the_host() {
    let program = tutorial::gemm(1).unwrap();
    for [m, n, k] in [[1, 8, 8], [300, 520, 328], [2200, 8, 64]] {
        let (a, b) = (values(m * k, 1), values(n * k, 2));
        let inputs = [(Bf16, View::dense([m, k]), &a[..]), (Bf16, View::dense([n, k]), &b)];
        let expected = product(&a, &b, [m, n, k].map(|size| size as usize), [false; 2]);
        let expected: Vec<_> = expected.into_iter().map(|sum| rounded(Bf16, sum)).collect();
        assert_eq!(run(&program, &inputs, (Bf16, View::dense([m, n])), &[]).unwrap(), expected);
    }
}

#[test]
fn a_stage_that_is_freed_too_soon_is_found_at_its_lines() {
    let Err(Error::Check(status)) = tutorial::gemm(2) else { panic!("the race passes") };
    let (race, source) = (&status.violations[0], include_str!("tutorial.rs"));
    let lines: Vec<_> = race
        .sources
        .iter()
        .map(|at| source.lines().nth(at.line as usize - 1).unwrap().trim())
        .collect();
    assert!(lines[0].starts_with("writer.load(") && lines[1].starts_with("sums.mma("), "{status}");
    assert!(include_str!("../../../docs/ktile.md").contains(&race.cause), "{status}");
}

#[test]
fn the_manual_shows_these_kernels() {
    let (manual, source) = (include_str!("../../../docs/ktile.md"), include_str!("tutorial.rs"));
    for function in source.split("\n\n/// ").skip(1) {
        assert!(manual.contains(function.replace("pub(crate) ", "").trim_end()), "{function}");
    }
    assert!(source[source.find("fn gemm").unwrap()..].lines().count() <= 40);
}

/// One tile of `a @ b.T`, or of `(a @ b.T) @ b`, from operands that all waves copy.
fn one_tile(
    target: Target,
    element: DataType,
    [m, n, depth]: [u32; 3],
    transposed: [bool; 2],
    twice: bool,
) -> Result<Program, Error> {
    let k = Kernel::new("tile", target, 4);
    let [a, b] =
        [("a", m, transposed[0]), ("b", n, transposed[1])].map(|(name, outer, transposed)| {
            let shape = if transposed { [depth, outer] } else { [outer, depth] };
            let tile = k.shared_tile(name, SharedLayout { element, shape });
            tile.copy(&k.input(name, element, shape.map(|size| k.value(size))).at([k.value(0); 2]));
            if transposed { tile.t() } else { tile }
        });
    k.finish_copies();
    let spread = Distribution::accumulator(&k, [m, n]);
    let mut sums = spread.registers("sums");
    sums.mma(a, b.t(), false);
    k.wait_products(0);
    if twice {
        let left = spread.fragments("left", element);
        left.set(&sums);
        sums = Distribution::accumulator(&k, [m, depth]).registers("second");
        sums.mma(&left, b, false);
        k.wait_products(0);
    }
    let shape = [m, if twice { depth } else { n }].map(|size| k.value(size));
    sums.store(&k.output("d", F32, shape).at([k.value(0); 2]));
    k.finish()
}

#[test]
fn products_take_every_type_layout_and_place_of_operands() {
    let cases = [
        (Bf16, [64, 24, 16]),
        (F16, [128, 48, 96]),
        (Bf16, [128, 128, 128]),
        (Tf32, [64, 16, 40]),
        (E4m3, [64, 40, 64]),
    ];
    let for_mfma = [
        (Bf16, [64, 32, 32]),
        (F16, [128, 64, 96]),
        (Tf32, [64, 16, 40]),
        (F32, [64, 48, 24]),
        (E4m3, [64, 48, 96]),
        (E5m2, [64, 16, 256]),
        (E4m3Fnuz, [128, 16, 64]),
    ];
    let nvidia = Target::ALL.into_iter().flat_map(|target| cases.map(|case| (target, case)));
    let amd = Target::AMD.into_iter().flat_map(|target| for_mfma.map(|case| (target, case)));
    for (target, (element, size)) in nvidia.chain(amd) {
        let ([m, n, k], is_wide) =
            (size.map(|size| size as usize), element.bytes() == 2 && size[1] % 16 == 0);
        let variants = (0..if is_wide { 8 } else { 1 })
            .filter(|_| target.matrix_elements(DataType::F32).contains(&element));
        for (transposed, twice) in
            variants.map(|bits| ([bits & 1 == 1, bits & 2 == 2], bits & 4 == 4))
        {
            let (a, b) = (values((m * k) as u64, 1), values((n * k) as u64, 2));
            let view = |outer, transposed| {
                View::dense(
                    if transposed { [k, outer] } else { [outer, k] }.map(|size| size as u64),
                )
            };
            let mut expected = product(&a, &b, [m, n, k], transposed);
            if twice {
                let left: Vec<_> = expected.into_iter().map(|sum| rounded(element, sum)).collect();
                expected = product(&left, &b, [m, k, n], [false, !transposed[1]]);
            }
            let (program, result) = (
                one_tile(target, element, size, transposed, twice).unwrap(),
                [m, expected.len() / m],
            );
            let inputs =
                [(element, view(m, transposed[0]), &a[..]), (element, view(n, transposed[1]), &b)];
            let sums =
                run(&program, &inputs, (F32, View::dense(result.map(|size| size as u64))), &[])
                    .unwrap();
            assert!(sums == expected, "{} {element} {size:?} {transposed:?} {twice}", target.name);
        }
    }
}

#[test]
fn rows_are_masked_and_reduced_in_either_distribution_at_any_strides() {
    for (is_accumulator, element) in [(false, F32), (true, F16), (false, E5m2), (true, Bf16)] {
        let k = Kernel::new("triangle", Target::SM_90A, 4);
        let shape = [k.size("rows"), k.size("columns")];
        let [x, y] = [("x", Usage::Input), ("y", Usage::Output)]
            .map(|(name, usage)| k.tensor(name, element, shape, usage, false).at([k.value(0); 2]));
        let spread = if is_accumulator {
            Distribution::accumulator(&k, [64, 64])
        } else {
            Distribution::rows(&k, [64, 64], 2)
        };
        let tile = spread.load(&x);
        let lower =
            spread.columns_below((spread.row_indices() + 1).min(shape[1])).select(&tile, -9.0);
        (lower.row_max() - tile).store(&y);

        let (program, x) = (k.finish().unwrap(), values(50 * 37, 3));
        let input = (element, View { shape: vec![50, 37], strides: vec![1, 50] }, &x[..]);
        let peak =
            |row: usize| (0..=row.min(36)).map(|column| x[row + 50 * column]).fold(-9.0, f32::max);
        let expected: Vec<_> = (0..50 * 37)
            .map(|at| rounded(element, peak(at / 37) - x[at / 37 + 50 * (at % 37)]))
            .collect();
        assert_eq!(
            run(&program, &[input], (element, View::dense([50, 37])), &[]).unwrap(),
            expected
        );
    }
}

#[test]
fn tiles_that_do_not_fit_are_refused_at_their_line() {
    let refusal = |write: fn(&Kernel)| {
        let k = Kernel::new("wrong", Target::SM_90A, 4);
        write(&k);
        let error = k.finish().unwrap_err().to_string();
        assert!(error.contains(file!()), "{error}");
        error
    };
    assert!(
        refusal(|k| _ = Distribution::accumulator(k, [48, 8])).contains("a multiple of [64, 8]")
    );
    assert!(
        refusal(|k| _ = Distribution::rows(k, [u32::MAX - 3, 1 << 31], 0))
            .contains("cannot be spread")
    );
    assert!(
        refusal(|k| _ = k.shared_tile("a", SharedLayout::new(F16, 12, u32::MAX)))
            .contains("12 rows")
    );
    assert!(
        refusal(|k| _ = k.pipeline("a", 0, [SharedLayout::new(F16, 8, 16)])).contains("0 stages")
    );
    assert!(refusal(|k| k.specialize(|| (), || ())).contains("only a specialized kernel"));
    let unlike = refusal(|k| {
        _ = Distribution::rows(k, [64, 64], 2)
            .registers("a")
            .max(&Distribution::accumulator(k, [64, 64]).registers("b"))
    });
    assert!(unlike.contains("not spread over the threads alike"), "{unlike}");
    let mismatch = refusal(|k| {
        let a = k.shared_tile("a", SharedLayout::new(F16, 64, 32));
        Distribution::accumulator(k, [64, 64]).registers("sums").mma(a, a, false);
    });
    assert!(
        mismatch.contains("[64, 32] of f16 times [64, 32] of f16 does not make [64, 64]"),
        "{mismatch}"
    );
}

#[test]
fn a_launch_names_the_tensor_that_does_not_fit() {
    let program = tutorial::gemm(1).unwrap();
    let refusal = |a: View, d: View| {
        program.arguments(&[a, View::dense([8, 16]), d], &[], 1).unwrap_err().to_string()
    };
    let (a, d) = (View::dense([4, 16]), View::dense([4, 8]));
    assert_eq!(
        refusal(a.clone(), View::dense([5, 8])),
        "`d` has the shape [5, 8], but must have [4, 8]"
    );
    assert!(
        refusal(View::dense([0, 16]), d.clone())
            .starts_with("`a` has the shape [0, 16], but sizes go from 1")
    );
    assert!(
        refusal(View { strides: vec![17, 1], ..a.clone() }, d.clone()).contains("16-byte vectors")
    );
    assert!(
        refusal(View { strides: vec![u64::MAX, 1], ..a.clone() }, d.clone()).contains("too large")
    );
    assert!(refusal(View::dense([64]), d).contains("2 axes"));
    assert_eq!(
        program.arguments(&[a], &[], 1).unwrap_err().to_string(),
        "the kernel takes 3 tensors, not 1"
    );
}

#[test]
fn columns_are_reduced_over_all_waves() {
    for (is_accumulator, is_sum) in [(true, true), (true, false), (false, true), (false, false)] {
        let k = Kernel::new("columns", Target::SM_80, 4);
        let shape = [k.size("rows"), k.size("columns")];
        let (x, y) = (k.input("x", F32, shape), k.output("y", F32, [shape[1]]));
        let spread = match is_accumulator {
            true => Distribution::accumulator_on(&k, [64, 64], [2, 2], ktile::MatrixScope::Wave),
            false => Distribution::rows(&k, [64, 64], 2),
        };
        let tile = spread.load(&x.at([k.value(0); 2]));
        if is_sum { tile.column_sum() } else { tile.column_max() }.store(&y.at([k.value(0)]));
        let x: Vec<_> =
            values(64 * 60, 5).iter().zip(values(64 * 60, 6)).map(|(a, b)| a * 8.0 + b).collect();
        let reduce = if is_sum { std::ops::Add::add } else { f32::max };
        let expected: Vec<_> = (0..60)
            .map(|column| x[column..].iter().copied().step_by(60).reduce(reduce).unwrap())
            .collect();
        let inputs = [(F32, View::dense([64, 60]), &x[..])];
        assert_eq!(
            run(&k.finish().unwrap(), &inputs, (F32, View::dense([60])), &[]).unwrap(),
            expected
        );
    }
}

#[test]
fn shared_tiles_are_copied_from_any_strides() {
    for (target, element) in [(Target::SM_80, Bf16), (Target::SM_90A, E4m3), (Target::SM_90A, Tf32)]
    {
        let k = Kernel::new("strided", target, 4);
        let [m, n, depth] = ["m", "n", "k"].map(|name| k.size(name));
        let [a, b] = [("a", m, 64), ("b", n, 16)].map(|(name, outer, rows)| {
            let tile = k.shared_tile(name, SharedLayout::new(element, rows, 64));
            tile.copy(
                &k.tensor(name, element, [outer, depth], Usage::Input, false).at([k.value(0); 2]),
            );
            tile
        });
        k.finish_copies();
        let sums = Distribution::accumulator(&k, [64, 16]).registers("sums");
        sums.mma(a, b.t(), false);
        k.wait_products(0);
        sums.store(&k.tensor("d", F32, [m, n], Usage::Output, false).at([k.value(0); 2]));
        let (a, b) = (values(61 * 37, 1), values(13 * 37, 2));
        let by_columns = View { shape: vec![61, 37], strides: vec![1, 61] };
        let inputs = [(element, by_columns, &a[..]), (element, View::dense([13, 37]), &b)];
        let d = run(&k.finish().unwrap(), &inputs, (F32, View::dense([61, 13])), &[]).unwrap();
        assert_eq!(d, product(&a, &b, [61, 13, 37], [true, false]));
    }
}
