//! Block scales, against a plain loop.

use kgraph::signature::Usage;
use ktile::{
    Axis, DataType::F32, Distribution, Kernel, ScaleBlocks, ScaledOperand, Target, View,
    sim::Global,
};

#[test]
fn each_element_gets_the_scales_of_its_blocks() {
    const SHAPE: [u32; 2] = [64, 48];
    const STEPS: std::ops::Range<u32> = 3..45;
    const ORIGIN: [u32; 2] = [64, 96];
    for sides in [[1, 128], [32, 1], [4, 2], [0, 16]] {
        let k = Kernel::new("scales", Target::SM_80, 4);
        let (spread, zero) = (Distribution::accumulator(&k, SHAPE), [k.value(0); 2]);
        let tensor = |name, usage, shape: [u32; 2]| {
            k.tensor(name, F32, shape.map(|it| k.value(it)), usage, false).at(zero)
        };
        let scales = tensor("scales", Usage::Input, [150, 50]);
        let operands = [(Axis::Rows, 1), (Axis::Columns, 2)].map(|(axis, steps)| ScaledOperand {
            scales: scales.clone(),
            blocks: ScaleBlocks { axis, side: sides[axis as usize], steps, alignment: 16 },
            origin: k.value(ORIGIN[axis as usize]),
        });
        let (held, sums) = (
            spread.block_scales(operands, k.value(STEPS.start)..k.value(STEPS.end)),
            spread.registers("sums"),
        );
        sums.set(0.0);
        k.for_range(STEPS.start, STEPS.end, 1, |_| {
            let own = held.take(0, 1);
            sums.set(own[0].fma(&own[1], &sums));
        });
        sums.store(&tensor("sums", Usage::Output, SHAPE));

        let scale = |row: u32, column: u32| ((row * 7 + column * row + column) % 23) as f32;
        let given: Vec<_> =
            (0..150 * 50).flat_map(|at| scale(at / 50, at % 50).to_le_bytes()).collect();
        let mut found = vec![0; 4 * 64 * 48];
        let memories = &mut [Global::ReadOnly(&given), Global::Writable(&mut found)];
        let views = [View::dense([150, 50]), View::dense([64, 48])];
        k.finish().unwrap().simulate(&views, &[], memories).unwrap();
        for (at, &bytes) in (0..).zip(found.as_chunks().0) {
            let block =
                |axis: usize| (ORIGIN[axis] + [at / 48, at % 48][axis]).checked_div(sides[axis]);
            let [row, column] = [0, 1].map(|axis| block(axis).unwrap_or(0));
            let expected: f32 = STEPS.map(|step| scale(row, step) * scale(column, step / 2)).sum();
            assert_eq!(f32::from_le_bytes(bytes), expected, "{sides:?} at {at}");
        }
    }
}
