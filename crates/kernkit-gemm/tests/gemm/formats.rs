//! Quantised operands, packed here from known values and multiplied by plain loops.

use fastrand::Rng;
use kernkit_gemm::{
    DataType::{self, Bf16, E4m3, F16, F32, I8, I32, U8},
    Simulator, Target,
    call::{self, Array, Call, Options},
};
use kgraph::number;

use crate::small;

/// A row-major tensor.
struct Stored(Array, Vec<u8>);

type Matrix = Vec<Vec<f64>>;

fn matrix([rows, columns]: [usize; 2], mut value: impl FnMut(usize, usize) -> f64) -> Matrix {
    (0..rows).map(|row| (0..columns).map(|column| value(row, column)).collect()).collect()
}

fn shape(of: &Matrix) -> [usize; 2] {
    [of.len(), of[0].len()]
}

fn transposed(of: &Matrix) -> Matrix {
    matrix([of[0].len(), of.len()], |row, column| of[column][row])
}

fn product(a: &Matrix, b: &Matrix) -> Matrix {
    matrix([a.len(), b[0].len()], |i, j| a[i].iter().zip(b).map(|(a, b)| a * b[j]).sum())
}

/// Every type holds these, and `f32` their products' sums.
fn integers(random: &mut Rng, shape: [usize; 2], range: std::ops::Range<i32>) -> Matrix {
    matrix(shape, |_, _| random.i32(range.clone()).into())
}

fn scales(random: &mut Rng, shape: [usize; 2]) -> Matrix {
    matrix(shape, |_, _| [0.25, 0.5, 0.75, 1.0, -1.5][random.usize(..5)])
}

fn store(element: DataType, of: &Matrix) -> Stored {
    let bytes = of.iter().flatten().flat_map(|&value| {
        let bits = if element == I32 {
            value as i64 as u32
        } else {
            number::encode(element, value as f32)
        };
        bits.to_le_bytes().into_iter().take(element.bytes() as usize)
    });
    Stored(Array::dense(element, shape(of).map(|it| it as u64)), bytes.collect())
}

/// Each eight columns in a word, from the lowest nibble in this order.
fn words(of: &Matrix, order: [usize; 8]) -> Matrix {
    matrix([of.len(), of[0].len() / 8], |row, word| {
        order.iter().rev().fold(0.0, |sum, column| 16.0 * sum + of[row][8 * word + column])
    })
}

const IN_ORDER: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

fn run(target: Target, text: &str, output: DataType, operands: &[(&str, &Stored)]) -> Vec<f64> {
    let arrays: Vec<_> = operands.iter().map(|&(name, it)| (name, &it.0)).collect();
    let options = Options { output: Some(output), ..Options::default() };
    let call = Call::new(&text.parse().unwrap(), &arrays, options).unwrap();
    let mut d = vec![0; call.results()[0].span() as usize];
    let inputs: Vec<_> = operands.iter().map(|(_, it)| &it.1[..]).collect();
    call.run(&Simulator::new(small(target)), &inputs, &mut [&mut d]).unwrap();
    let value = |&bytes: &[u8; 4]| match output {
        I32 => i32::from_le_bytes(bytes).into(),
        _ => f64::from(f32::from_le_bytes(bytes)),
    };
    d.as_chunks().0.iter().map(value).collect()
}

#[track_caller]
fn assert_gives(text: &str, operands: &[(&str, &Stored)], expected: &Matrix) {
    let has_float8 = operands.iter().any(|(_, it)| it.0.element().is_float8());
    for target in [Target::SM_90A, Target::SM_80].into_iter().take(2 - usize::from(has_float8)) {
        assert!(run(target, text, F32, operands) == expected.concat(), "{text} on {}", target.name);
    }
}

#[test]
fn scaled_operands_have_a_scale_for_each_block() {
    let (random, [m, n, k]) = (&mut Rng::with_seed(0), [21, 150, 300]);
    let blocks =
        [([1, 128], [128, 128]), ([1, 32], [1, 64]), ([8, 512], [4, 256]), ([32, 4], [1, 1])];
    for (element, (left, right)) in
        [E4m3, I8].into_iter().flat_map(|it| blocks.map(|own| (it, own)))
    {
        let [(a, sa, x), (b, sb, w)] =
            [(m, left), (n, right)].map(|(rows, block): (usize, [usize; 2])| {
                let codes = integers(random, [rows, k], -3..4);
                let scales = scales(random, [rows.div_ceil(block[0]), k.div_ceil(block[1])]);
                let values =
                    matrix([rows, k], |i, j| codes[i][j] * scales[i / block[0]][j / block[1]]);
                (store(element, &codes), store(F32, &scales), values)
            });
        let (expected, wide) = (product(&x, &transposed(&w)), store(Bf16, &x));
        let operands = [("a", &a), ("sa", &sa), ("b", &b), ("sb", &sb)];
        assert_gives("scaled(a, sa) @ scaled(b, sb).T", &operands, &expected);
        if right == [128; 2] {
            assert_gives(
                "x @ scaled(b.T, sb.T)",
                &[("x", &wide), ("b", &b), ("sb", &sb)],
                &expected,
            );
        }
    }
}

#[test]
fn gptq_and_awq_have_zero_points_and_groups() {
    let (random, [m, n, k]) = (&mut Rng::with_seed(1), [5, 40, 160]);
    let x = integers(random, [m, k], -3..4);
    let (a, codes) = (store(F16, &x), integers(random, [k, n], 0..16));
    let q = store(I32, &transposed(&words(&transposed(&codes), IN_ORDER)));
    for group in [32, 64, k] {
        let groups = [k.div_ceil(group), n];
        let (zeros, scales) = (integers(random, groups, 0..16), scales(random, groups));
        let weight = |more: f64, group_of: &dyn Fn(usize) -> usize| {
            matrix([k, n], |i, j| {
                (codes[i][j] - zeros[group_of(i)][j] - more) * scales[group_of(i)][j]
            })
        };
        let (z, s) = (store(I32, &words(&zeros, IN_ORDER)), store(F16, &scales));
        let (operands, w) =
            ([("a", &a), ("q", &q), ("z", &z), ("s", &s)], weight(1.0, &|i| i / group));
        assert_gives("a @ gptq(q, z, s)", &operands, &product(&x, &w));
        assert_gives("gptq(q, z, s).T @ a.T", &operands, &transposed(&product(&x, &w)));

        let indices = integers(random, [1, k], 0..groups[0] as i32);
        let g = Stored(Array::dense(I32, [k as u64]), store(I32, &indices).1);
        let expected = product(&x, &weight(1.0, &|i| indices[0][i] as usize));
        assert_gives("a @ gptq(q, z, s, g)", &[&operands[..], &[("g", &g)]].concat(), &expected);

        if k % group == 0 {
            let [q, z] =
                [&codes, &zeros].map(|it| store(I32, &words(it, [0, 2, 4, 6, 1, 3, 5, 7])));
            let expected = product(&x, &weight(0.0, &|i| i / group));
            assert_gives(
                "a @ awq(q, z, s)",
                &[("a", &a), ("q", &q), ("z", &z), ("s", &s)],
                &expected,
            );
        }
    }
}

#[test]
fn mxfp4_has_pairs_of_floats_and_exponents() {
    const VALUES: [f64; 16] =
        [0., 0.5, 1., 1.5, 2., 3., 4., 6., -0., -0.5, -1., -1.5, -2., -3., -4., -6.];
    let (random, [m, n, k]) = (&mut Rng::with_seed(2), [9, 21, 96]);
    let (x, codes) = (integers(random, [m, k], -3..4), integers(random, [n, k], 0..16));
    let exponents = integers(random, [n, k / 32], 124..130);
    let w =
        matrix([k, n], |j, i| VALUES[codes[i][j] as usize] * (exponents[i][j / 32] - 127.0).exp2());
    let pairs = store(U8, &matrix([n, k / 2], |i, j| codes[i][2 * j] + 16.0 * codes[i][2 * j + 1]));
    let b = Stored(Array::dense(U8, [n, k / 32, 16].map(|it| it as u64)), pairs.1);
    let operands = [("a", &store(Bf16, &x)), ("b", &b), ("s", &store(U8, &exponents))];
    assert_gives("a @ mxfp4(b, s).T", &operands, &product(&x, &w));
    assert_gives("mxfp4(b, s) @ mxfp4(b, s).T", &operands[1..], &product(&transposed(&w), &w));
}

#[test]
fn plain_bytes_meet_16_bits() {
    let random = &mut Rng::with_seed(3);
    let (x, w) = (integers(random, [7, 50], -3..4), integers(random, [50, 33], -8..9));
    for [left, right] in [[Bf16, I8], [F16, E4m3], [I8, F16]] {
        assert_gives("a@b", &[("a", &store(left, &x)), ("b", &store(right, &w))], &product(&x, &w));
    }
}

#[test]
fn int8_sums_are_exact() {
    let random = &mut Rng::with_seed(4);
    // The sums pass 2^24, from where `f32` has only even numbers.
    let (x, w) = (integers(random, [20, 1500], 100..128), integers(random, [1500, 70], -128..-100));
    let (a, b, sums) = (store(I8, &x), store(I8, &w), product(&x, &w));
    let (by_row, by_column) = (scales(random, [20, 1]), scales(random, [1, 70]));
    let scaled = matrix([20, 70], |i, j| {
        (sums[i][j] as f32 * by_row[i][0] as f32 * by_column[0][j] as f32).into()
    });
    let operands =
        [("a", &a), ("b", &b), ("u", &store(F32, &by_row)), ("v", &store(F32, &by_column))];
    for text in ["a@b * u[m] * v[n]", "scaled(a, u) @ scaled(b, v)"] {
        assert_gives(text, &operands, &scaled);
    }
    for target in [Target::SM_90A, Target::SM_80] {
        assert!(run(target, "a@b", I32, &operands[..2]) == sums.concat());
    }
}

#[test]
fn the_longest_int8_sum_fits() {
    let a = store(I8, &matrix([1, kernkit_gemm::MAX_INT8_K as usize], |_, _| -128.0));
    assert_eq!(run(Target::SM_90A, "a @ a.T", I32, &[("a", &a)]), [f64::from(i32::MAX) - 16383.0]);
}

#[test]
fn scales_follow_their_rows_into_other_calls() {
    let expression = "scaled(a, sa) @ scaled(b, sb).T".parse().unwrap();
    let (a, b, sb) =
        (Array::dense(E4m3, [2, 5, 256]), Array::dense(E4m3, [8, 256]), Array::dense(F32, []));
    for (sa, rows_of_scales) in
        [(Array::dense(F32, [2, 5, 2]), [0, 1, 300]), (sb.clone(), [0, 1, 1])]
    {
        let operands = [("a", &a), ("sa", &sa), ("b", &b), ("sb", &sb)];
        let calls =
            call::for_rows(&expression, &operands, &[0, 1, 300], Options::default()).unwrap();
        let found: Vec<_> = calls.iter().map(|call| call.problem().shape(1)[0]).collect();
        assert_eq!(found, rows_of_scales);
    }
}

#[test]
fn misfits_name_the_tensor_and_its_shape() {
    type Given<'g> = &'g [(&'g str, DataType, &'g [u64])];
    let (a, q): (_, (_, _, &[u64])) = (("a", F16, &[4, 256][..]), ("q", I32, &[32, 64]));
    let (z, s) = (("z", I32, &[2, 8][..]), ("s", F16, &[2, 64][..]));
    let (x, w, ends) =
        (("x", E4m3, &[4, 256][..]), ("w", F16, &[3, 8, 256][..]), ("e", I32, &[3][..]));
    let cases: &[(&str, Given<'_>)] = &[
        ("scaled(x, s) @ a.T", &[x, ("s", F32, &[3, 2]), a]),
        ("scaled(x, s) @ a.T", &[x, ("s", F32, &[4]), a]),
        ("scaled(x, s) @ a.T", &[x, ("s", I32, &[4, 2]), a]),
        ("scaled(a, s) @ a.T", &[("s", F32, &[4, 2]), a]),
        ("a @ gptq(q, z, s)", &[a, ("q", I32, &[64, 64]), z, s]),
        ("a @ gptq(q, z, s)", &[("a", F16, &[4, 250]), q, z, s]),
        ("a @ gptq(q, z, s)", &[a, q, ("z", I32, &[2, 64]), s]),
        ("a @ gptq(q, z, s)", &[a, q, ("z", I32, &[4, 8]), s]),
        ("a @ gptq(q, z, s)", &[a, q, z, ("s", F16, &[3, 64])]),
        ("a @ gptq(q, z, s)", &[("a", F16, &[4, 192]), ("q", I32, &[24, 64]), z, s]),
        ("a @ gptq(q, z, s)", &[("a", F32, &[4, 256]), q, z, s]),
        ("a @ gptq(q, z, s, g)", &[a, q, z, s, ("g", I32, &[128])]),
        ("a @ awq(q, z, s)", &[a, q, z, s]),
        ("a @ mxfp4(b, s).T", &[a, ("b", U8, &[64, 128]), ("s", U8, &[64, 8])]),
        ("a @ mxfp4(b, s).T", &[a, ("b", U8, &[64, 4, 16]), ("s", U8, &[64, 8])]),
        ("a @ mxfp4(b, s)", &[a, ("b", U8, &[64, 8, 16]), ("s", U8, &[64, 8])]),
        ("grouped(a, e) @ w.T", &[a, ("e", I32, &[4]), w]),
        ("grouped(a, e) @ w.T", &[a, ends, ("w", F16, &[8, 256])]),
        ("grouped(a, e) @ w.T", &[("a", F16, &[3, 4, 256]), ends, w]),
        ("grouped(a, e) @ w.T", &[a, ("e", F32, &[3]), w]),
        ("grouped(a, e) @ w.T + a @ w.T", &[]),
        ("a @ grouped(w, e)", &[]),
        ("a @ gptq(q, z)", &[]),
        ("scaled(x, s) + a@b", &[]),
        ("a @ a.T", &[("a", I8, &[1, 1 << 17])]),
    ];
    let refusal = |&(text, given): &(&str, Given<'_>)| {
        let arrays: Vec<_> =
            given.iter().map(|it| Array::dense(it.1, it.2.iter().copied())).collect();
        let named: Vec<_> = given.iter().map(|it| it.0).zip(&arrays).collect();
        let cause = match text.parse() {
            Ok(expression) => {
                Call::new(&expression, &named, Options::default()).unwrap_err().to_string()
            }
            Err(kernkit_gemm::ParseError { cause, .. }) => cause,
        };
        format!("{text}: {cause}")
    };
    insta::assert_snapshot!(cases.iter().map(refusal).collect::<Vec<_>>().join("\n"));
}
