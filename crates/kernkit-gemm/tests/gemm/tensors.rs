//! Expressions over safetensors files, against values written out in the tests.

use kernkit_gemm::{Hardware, Selector, Simulator, tensors};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

fn file() -> Vec<u8> {
    let tensors: [(&str, &[usize], &[f32]); 7] = [
        ("x", &[2, 3], &[1., 2., 3., 4., 5., 6.]),
        ("xs", &[2, 1, 3], &[1., 2., 3., 4., 5., 6.]),
        ("layers.0.w", &[2, 3], &[1., 0., -1., 0., 2., 0.]),
        ("ys", &[3, 3, 1], &[0.; 9]),
        ("bias", &[2], &[10., 20.]),
        ("c", &[2, 2], &[1., 2., 3., 4.]),
        ("alpha", &[], &[0.5]),
    ];
    let view = |(name, shape, values): (_, &[usize], &'static [f32])| {
        (name, TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice(values)).unwrap())
    };
    safetensors::serialize(tensors.map(view), None).unwrap()
}

fn run(expression: &str, file: &[u8]) -> Result<(Vec<usize>, Vec<f32>), String> {
    let simulator = Simulator::new(Selector::new(Hardware::H100));
    let result = tensors::run(&simulator, &expression.parse().unwrap(), file, None)
        .map_err(|error| error.to_string())?;
    let d = SafeTensors::deserialize(&result).unwrap().tensor("d").unwrap();
    Ok((d.shape().into(), bytemuck::pod_collect_to_vec(d.data())))
}

#[test]
fn names_shapes_and_transposes_come_from_the_file() {
    for (expression, shape, values) in [
        ("x@layers.0.w.T + bias[n]", vec![2, 2], vec![8., 24., 8., 30.]),
        ("relu(x@layers.0.w.T) * alpha + bias[m] - c[n,m]", vec![2, 2], vec![9., 9., 18., 21.]),
        ("x@x.T", vec![2, 2], vec![14., 32., 32., 77.]),
        ("-xs@layers.0.w.T", vec![2, 1, 2], vec![2., -4., 2., -10.]),
        ("x.T@c", vec![3, 2], vec![13., 18., 17., 24., 21., 30.]),
    ] {
        assert_eq!(run(expression, &file()), Ok((shape, values)), "{expression}");
    }
}

#[test]
fn every_result_is_written_under_its_name() {
    let expression = "x@x.T, h = x@layers.0.w.T, rows = sum_n(h), max(h)".parse().unwrap();
    let simulator = Simulator::new(Selector::new(Hardware::H100));
    let written = tensors::run(&simulator, &expression, &file(), None).unwrap();
    let written = SafeTensors::deserialize(&written).unwrap();
    for (name, shape, values) in [
        ("d", &[2, 2][..], &[14., 32., 32., 77.][..]),
        ("h", &[2, 2], &[-2., 4., -2., 10.]),
        ("rows", &[2], &[2., 8.]),
        ("d4", &[], &[10.]),
    ] {
        let tensor = written.tensor(name).unwrap();
        let found: Vec<f32> = bytemuck::pod_collect_to_vec(tensor.data());
        assert_eq!((tensor.shape(), &found[..]), (shape, values), "{name}");
    }
}

#[test]
fn misfits_name_the_tensor() {
    let messages = [
        "x@w",
        "x@layers.0.w",
        "x@x.T + bias",
        "x.T@x + bias[n]",
        "x@x.T + x[m,n]",
        "xs@x.T + c[m,n] + bias[m]",
        "xs@ys",
    ]
    .map(|expression| run(expression, &file()).unwrap_err());
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..200 {
        let mut damaged = file();
        let at = random.usize(..damaged.len());
        damaged[at] = *random.choice(b"0129,]\"\xff").unwrap();
        refused += usize::from(run("x@x.T + bias[n]", &damaged).is_err());
    }
    assert!(refused > 50);
}

/// Tensors of these shapes, whose elements count up from 1.
fn counting(shapes: &[(&str, &[usize])]) -> Vec<u8> {
    let values: Vec<_> = (1..=1000u16).map(f32::from).collect();
    let view = |&(name, shape): &(_, &[usize])| {
        let bytes = bytemuck::cast_slice(&values[..shape.iter().product()]);
        (String::from(name), TensorView::new(Dtype::F32, shape.into(), bytes).unwrap())
    };
    safetensors::serialize(shapes.iter().map(view), None).unwrap()
}

#[test]
fn batch_axes_broadcast_as_in_numpy() {
    let file = counting(&[
        ("q", &[2, 1, 4, 2, 3]),
        ("w", &[3, 1, 5, 3]),
        ("v", &[2, 3, 1, 1, 5]),
        ("s", &[4, 1, 1]),
    ]);
    let mut expected = Vec::new();
    for (x, y, z, row, col) in ndarray::indices([2, 3, 4, 2, 5]) {
        let (q, w) = (((x * 4 + z) * 2 + row) * 3, (y * 5 + col) * 3);
        let product: usize = (1..=3).map(|k| (q + k) * (w + k)).sum();
        expected.push((product * (z + 1) + (x * 3 + y) * 5 + col + 1) as f32);
    }
    assert_eq!(run("q@w.T * s + v[n]", &file), Ok((vec![2, 3, 4, 2, 5], expected)));
    let empty = counting(&[("q", &[0, 1, 2, 3]), ("w", &[4, 3, 5])]);
    assert_eq!(run("q@w", &empty), Ok((vec![0, 4, 2, 5], vec![])));
}

#[test]
fn tf32_happens_only_when_asked_for() {
    let view = |values: &'static [f32]| {
        TensorView::new(Dtype::F32, vec![2], bytemuck::cast_slice(values)).unwrap()
    };
    let file =
        safetensors::serialize([("a", view(&[1000.2, 1000.])), ("b", view(&[1., -1.]))], None)
            .unwrap();
    assert_eq!(run("a@b", &file), Ok((vec![1, 1], vec![1000.2 - 1000.])));
    let (simulator, types) = (
        Simulator::new(Selector::new(Hardware::H100)),
        tensors::Types { tf32: true, output: None },
    );
    let result = tensors::run_with(&simulator, &"a@b".parse().unwrap(), &file, types).unwrap();
    assert_eq!(SafeTensors::deserialize(&result).unwrap().tensor("d").unwrap().data(), [0; 4]);
}

#[test]
fn a_layer_takes_ids_of_64_bits_and_names_what_does_not_fit() {
    let floats = |shape: &[usize], values: &'static [f32]| {
        TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice(values)).unwrap()
    };
    let tensors = [
        ("x", floats(&[1, 1], &[2.])),
        ("layers.0.w", floats(&[2, 2, 1], &[0., 0., 50., 3.])),
        ("v", floats(&[2, 1, 1], &[0., 0.25])),
        ("p", floats(&[1, 2], &[0.5, 9.])),
        (
            "ids",
            TensorView::new(Dtype::I64, vec![1, 2], bytemuck::cast_slice(&[1, 1 + (1_i64 << 32)]))
                .unwrap(),
        ),
    ];
    let (file, simulator) = (
        safetensors::serialize(tensors, None).unwrap(),
        Simulator::new(Selector::new(Hardware::H100)),
    );
    let run = |text: &str| tensors::run_layer(&simulator, &text.parse()?, &file);
    let written = run("moe(x, layers.0.w, v, ids, p)").unwrap();
    assert_eq!(
        SafeTensors::deserialize(&written).unwrap().tensor("d").unwrap().data(),
        75f32.to_le_bytes()
    );
    for (text, cause) in [
        ("moe(x, v, v, ids, p)", "`v` has the shape [2, 1, 1], but must have [experts, 2n, 1]"),
        ("moe(x, layers.0.w, p, ids, p)", "`p` has the shape [1, 2], but must have 3 axes"),
        ("moe(x, layers.0.w, layers.0.w, ids, p)", "`layers.0.w` has the shape [2, 2, 1]"),
        ("moe(x, layers.0.w, v, p, p)", "`p` is f32, but must be i32 or i64"),
        ("moe(x, layers.0.w, v, ids)", "expected `moe(x, gate_up"),
        ("quantize(x, 12)", "a power of two"),
        ("quantize(sum(x@p))", "one matrix"),
    ] {
        let error = run(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
