//! Tiles of integers, against plain loops.

use kgraph::signature::Usage;
use ktile::{
    Axis,
    DataType::{self, *},
    Distribution, Kernel, Program, SharedLayout, Target, Tile, Type, View,
    sim::Global,
};

fn random_bytes(count: usize, seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u8(..)).collect()
}

fn number(element: DataType, byte: u8) -> i32 {
    if element == I8 { byte.cast_signed().into() } else { byte.into() }
}

fn words(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word)).collect()
}

/// The bytes of the last of these dense tensors.
fn run(
    program: &Program,
    inputs: &[(&[u64], &[u8])],
    shape: [u64; 2],
    element: DataType,
) -> Vec<u8> {
    let mut result = vec![0; (shape[0] * shape[1]) as usize * element.bytes() as usize];
    let shapes = inputs.iter().map(|input| input.0).chain([&shape[..]]);
    let inputs = inputs.iter().map(|input| Global::ReadOnly(input.1));
    let mut memories: Vec<_> = inputs.chain([Global::Writable(&mut result)]).collect();
    program.simulate(&shapes.map(View::dense).collect::<Vec<_>>(), &[], &mut memories).unwrap();
    result
}

/// Of `a`, m x k, and `b`, n x k.
fn product(a: &[i32], b: &[i32], depth: usize) -> Vec<i32> {
    let dot = |a: &[i32], b: &[i32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    a.chunks(depth).flat_map(|a| b.chunks(depth).map(move |b| dot(a, b))).collect()
}

fn numbers(element: DataType, bytes: &[u8]) -> Vec<i32> {
    bytes.iter().map(|&byte| number(element, byte)).collect()
}

/// A function of 5 x 37 elements.
fn elementwise(
    [from, to]: [DataType; 2],
    input: &[u8],
    function: impl Fn(Tile<'_>) -> Tile<'_>,
) -> Vec<u8> {
    let k = Kernel::new("elementwise", Target::SM_80, 4);
    let shape = [k.size("rows"), k.size("columns")];
    let [x, y] =
        [("x", from, Usage::Input), ("y", to, Usage::Output)].map(|(name, element, usage)| {
            k.tensor(name, element, shape, usage, false).at([k.value(0); 2])
        });
    function(Distribution::rows(&k, [8, 64], 2).load(&x)).store(&y);
    run(&k.finish().unwrap(), &[(&[5, 37], input)], [5, 37], to)
}

#[test]
fn products_of_bytes_are_exact_with_any_signs() {
    for target in Target::ALL {
        for [left, right] in [[I8, I8], [U8, I8], [I8, U8], [U8, U8]] {
            let k = Kernel::new("product", target, 4);
            let ([m, n, depth], origin) =
                (["m", "n", "k"].map(|name| k.size(name)), [k.value(0); 2]);
            let [a, b] =
                [("a", left, m, 64), ("b", right, n, 48)].map(|(name, element, outer, rows)| {
                    let tile = k.shared_tile(name, SharedLayout::new(element, rows, 160));
                    tile.copy(&k.input(name, element, [outer, depth]).at(origin));
                    tile
                });
            let bias = k.shared_vectors([64, 48], &[Axis::Columns], 4, ktile::Lifetime::Kernel);
            bias.fetch(&[k.input("bias", I32, [n]).at([origin[0]])]).publish();
            k.finish_copies();
            let spread = Distribution::accumulator(&k, [64, 48]);
            let sums = spread.integer_registers("sums");
            sums.mma(a, b.t(), false);
            k.wait_products(0);
            (&sums + bias.read(0, &spread)).store(&k.output("d", I32, [m, n]).at(origin));

            // The bias has more bits than a float.
            let (a, b, bias) =
                (random_bytes(50 * 144, 1), random_bytes(44 * 144, 2), (1 << 30) + 1);
            let biases = i32::to_le_bytes(bias).repeat(44);
            let inputs = [(&[50, 144][..], &a[..]), (&[44, 144], &b), (&[44], &biases)];
            let d = run(&k.finish().unwrap(), &inputs, [50, 44], I32);
            let expected = product(&numbers(left, &a), &numbers(right, &b), 144);
            assert_eq!(words(&d), expected.iter().map(|sum| sum + bias).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_pipeline_of_bytes_is_requantised_and_stored_by_tma() {
    let k = Kernel::specialized("int8", Target::SM_90A, 1);
    let ([m, n, depth], zero) = (["m", "n", "k"].map(|name| k.size(name)), k.value(0));
    let (a, b) = (k.input("a", I8, [m, depth]), k.input("b", I8, [n, depth]));
    let d = k.output("d", I8, [m, n]);
    let (pipeline, staging) =
        (k.pipeline("operands", 2, [SharedLayout::new(I8, 64, 128); 2]), k.staging());
    let producer = || {
        let writer = pipeline.writer();
        k.for_range(0, depth, 128, |at| writer.load([a.at([zero, at]), b.at([zero, at])]));
    };
    k.specialize(producer, || {
        let reader = pipeline.reader();
        let sums = Distribution::accumulator(&k, [64, 64]).integer_registers("sums");
        sums.set(0);
        k.for_range(0, depth, 128, |_| {
            let [a, b] = reader.wait();
            sums.mma(a, b.t(), true);
            k.wait_products(0);
            reader.release();
        });
        staging.store(&(&sums * (1.0 / 1024.0)), &d.at([zero; 2]));
    });
    let (a, b) = (random_bytes(61 * 400, 1), random_bytes(48 * 400, 2));
    let d = run(&k.finish().unwrap(), &[(&[61, 400], &a), (&[48, 400], &b)], [61, 48], I8);
    let sums = product(&numbers(I8, &a), &numbers(I8, &b), 400);
    let expected = sums.iter().map(|&sum| (sum as f32 / 1024.0).round_ties_even() as i8 as u8);
    assert_eq!(d, expected.collect::<Vec<_>>());
}

/// Byte `j` of a row of weights has elements `j` and `j + 64`, in its low and high half.
#[test]
fn four_bit_weights_are_unpacked_through_shared_memory() {
    for target in Target::ALL {
        let k = Kernel::new("int4", target, 4);
        let tile = |name, element, rows, columns| {
            let shared = k.shared_tile(name, SharedLayout::new(element, rows, columns));
            (shared, [rows, columns].map(|size| k.value(size)))
        };
        let copied = |name, element, rows, columns, width: u32| {
            let (shared, shape) = tile(name, element, rows, columns);
            (shared, k.input(name, element, [shape[0], k.value(width)]))
        };
        let zero = k.value(0);
        let ((low, a), (high, _)) = (copied("a", I8, 64, 64, 128), tile("high", I8, 64, 64));
        let (packed, b) = copied("b", U8, 64, 64, 64);
        for (to, from, column) in [(low, a, 0), (high, a, 64), (packed, b, 0)] {
            to.copy(&from.at([zero, k.value(column)]));
        }
        k.finish_copies();
        let spread = Distribution::accumulator(&k, [64, 64]);
        // Either distribution reads and writes shared tiles.
        let halves = [(&spread, 0..4), (&Distribution::rows(&k, [64, 64], 2), 4..8)].map(
            |(spread, bits)| {
                let (half, _) = tile("half", I8, 64, 64);
                half.store(&packed.load(spread).signed_bits(bits));
                half
            },
        );
        k.finish_copies();
        let sums = spread.integer_registers("sums");
        sums.mma(low, halves[0].t(), false);
        sums.mma(high, halves[1].t(), true);
        k.wait_products(0);
        sums.store(&k.output("d", I32, [k.value(64); 2]).at([zero; 2]));

        let (a, b) = (random_bytes(64 * 128, 1), random_bytes(64 * 64, 2));
        let d = run(&k.finish().unwrap(), &[(&[64, 128], &a), (&[64, 64], &b)], [64, 64], I32);
        let unpacked = b.chunks(64).flat_map(|row| {
            [4, 0]
                .into_iter()
                .flat_map(|up| row.iter().map(move |byte| number(I8, byte << up) >> 4))
        });
        assert_eq!(words(&d), product(&numbers(I8, &a), &unpacked.collect::<Vec<_>>(), 128));
    }
}

#[test]
fn stores_round_to_the_nearest_and_saturate_but_casts_truncate() {
    let special = [f32::NAN, f32::INFINITY, -3e9, 127.5, -128.5, 255.5, 0.5, 1.5, -2.5];
    let floats: Vec<_> =
        special.into_iter().chain((0..176).map(|at| at as f32 * 3.25 - 280.0)).collect();
    let input: Vec<_> = floats.iter().flat_map(|value| value.to_le_bytes()).collect();
    let host = |function: fn(f32) -> i32| floats.iter().copied().map(function).collect::<Vec<_>>();
    let stored = |to| elementwise([F32, to], &input, |x| x);
    assert_eq!(numbers(I8, &stored(I8)), host(|x| (x.round_ties_even() as i8).into()));
    assert_eq!(numbers(U8, &stored(U8)), host(|x| (x.round_ties_even() as u8).into()));
    assert_eq!(words(&stored(I32)), host(|x| x.round_ties_even() as i32));
    assert_eq!(words(&elementwise([F32, I32], &input, |x| x.cast(Type::I32))), host(|x| x as i32));
    assert_eq!(elementwise([F32, I32], &input, |x| x.bitcast()), input);

    let bytes = random_bytes(185, 3);
    for from in [I8, U8] {
        let floats = numbers(from, &bytes).into_iter().flat_map(|x| (x as f32).to_le_bytes());
        assert_eq!(elementwise([from, F32], &bytes, |x| x), floats.collect::<Vec<_>>());
    }
    let clamped: Vec<_> = bytes.iter().map(|&byte| byte.min(127)).collect();
    assert_eq!(elementwise([U8, I8], &bytes, |x| x), clamped);
}

#[test]
fn bit_operations_are_those_of_the_host() {
    let input = random_bytes(4 * 185, 4);
    let check = |kernel: fn(Tile<'_>) -> Tile<'_>, host: fn(i32) -> i32| {
        let expected: Vec<_> = words(&input).into_iter().map(host).collect();
        assert_eq!(words(&elementwise([I32; 2], &input, kernel)), expected);
    };
    check(|x| !(&x << 3) ^ (&x >> 5) | (x & 9), |x| !(x << 3) ^ (x as u32 >> 5) as i32 | (x & 9));
    check(|x| x.bits(12..16) % 5, |x| (x >> 12 & 15) % 5);
    check(|x| x.signed_bits(28..32), |x| x >> 28);
    check(|x| x.signed_bits(1..32), |x| x >> 1);
    check(|x| x.signed_bits(0..32), |x| x);
    check(|x| x.signed_bits(3..10).abs(), |x| (x << 22 >> 25).abs());
}

#[test]
fn integers_and_floats_are_not_confused() {
    let refusal = |write: fn(&Kernel, Distribution<'_>)| {
        let k = Kernel::new("wrong", Target::SM_90A, 4);
        write(&k, Distribution::accumulator(&k, [64, 64]));
        k.finish().unwrap_err().to_string()
    };
    assert!(refusal(|_, spread| spread.integer_registers("a").set(1.5)).contains("after a `cast`"));
    assert!(refusal(|_, spread| _ = spread.registers("a").bits(0..4)).contains("F32 has no bits"));
    assert!(refusal(|_, spread| _ = spread.row_indices().bits(30..34)).contains("no bits 30..34"));
    let float_sums = refusal(|k, _| {
        let a = k.shared_tile("a", SharedLayout::new(I8, 64, 32));
        Distribution::accumulator(k, [64, 64]).registers("sums").mma(a, a.t(), false);
    });
    assert!(float_sums.contains("i8 needs I32 registers"), "{float_sums}");
}
