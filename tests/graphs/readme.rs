//! The README's kernel gives the right answer.

use ktile::{DataType::Bf16, Distribution, Kernel, Target, View, sim::Global};

#[test]
fn its_rms_norm_is_that_of_the_host() {
    let k = Kernel::new("rms_norm", Target::SM_90A, 4);
    let [rows, columns] = ["rows", "columns"].map(|name| k.size(name));
    let (x, y) = (k.input("x", Bf16, [rows, columns]), k.output("y", Bf16, [rows, columns]));
    k.set_workgroups(rows.div_ceil(4));
    k.assert(columns.le(4096));
    let origin = [k.workgroup() * 4, k.value(0)];
    let tile = Distribution::rows(&k, [4, 4096], 8).load(&x.at(origin));
    (&tile * ((&tile * &tile).row_sum() / columns + 1e-6).rsqrt()).store(&y.at(origin));
    let program = k.finish().unwrap();

    let words = |text: &str| text.split_whitespace().collect::<String>();
    let shown =
        include_str!("../../README.md").split("```rust").nth(1).unwrap().split("```").next();
    assert!(
        shown.unwrap().lines().all(|line| line.starts_with("use ")
            || words(include_str!("readme.rs")).contains(&words(line)))
    );

    let values: Vec<f32> = (0..5 * 72).map(|index| (index % 37 - 20) as f32).collect();
    let x: Vec<u8> =
        values.iter().flat_map(|it| ((it.to_bits() >> 16) as u16).to_le_bytes()).collect();
    let mut y = vec![0; x.len()];
    let memories = &mut [Global::ReadOnly(&x), Global::Writable(&mut y)];
    program.simulate(&[View::dense([5, 72]), View::dense([5, 72])], &[], memories).unwrap();
    for (row, found) in values.chunks(72).zip(y.chunks(2 * 72)) {
        let root = (row.iter().map(|it| it * it).sum::<f32>() / 72.0).sqrt();
        for (value, found) in row.iter().zip(found.chunks(2)) {
            let found = f32::from_le_bytes([0, 0, found[0], found[1]]);
            assert!((found - value / root).abs() < 0.01, "{found} for {value}");
        }
    }
}
