//! AMD's matrix instructions, on operands that are laid out as AMD says.

use kgraph::{
    Builder, DataType, KernelGraph, MatrixInstruction, MatrixShape, Op, Storage, Target, Type,
    number,
    op::{MatrixOperand, ScaledFragment},
    signature::Usage,
};
use kgraph_sim::{FaultKind, Global, Options, simulate};

use crate::fails;

/// The `[row, column]` of A, B or D for each element of each lane: lanes fastest.
fn positions(shape: MatrixShape, element: DataType, matrix: usize) -> Vec<[usize; 2]> {
    let rows = include_str!("mfma.txt").lines();
    let name = format!("{}x{}x{} ", shape.m, shape.n, shape.k);
    // A type that is not listed lies like the shape's first.
    let mut rows = rows.filter(|row| row.starts_with(&name));
    let row = rows.clone().find(|row| row.contains(&format!(" {element} "))).or(rows.next());
    let bases = row.unwrap().split('|').nth(1 + matrix).unwrap().split_whitespace();
    bases.filter_map(|basis| basis.split_once(',')).fold(vec![[0, 0]], |low, (row, column)| {
        let [row, column] = [row, column].map(|it| it.parse::<usize>().unwrap());
        let high = low.iter().map(|[r, c]| [r + row, c + column]);
        low.iter().copied().chain(high).collect()
    })
}

/// Multiplies twice. Each operand's buffer has its registers in order, and then one of scales.
fn kernel(target: Target, row: &MatrixInstruction, elements: [DataType; 2]) -> KernelGraph {
    let b = Builder::new("mfma", target, 64);
    let MatrixShape { m, k, .. } = row.shape;
    let out = b.global("d", Usage::Output, 4) + b.lane() * 4;
    let [left, right] = [0, 1].map(|side| {
        let (element, from) = (elements[side], b.global("operand", Usage::Input, 4) + b.lane() * 4);
        let words = m * k * element.bits() / 32 / 64;
        let all = b.vars("fragment", Type::I32, words + 1);
        (0..=words).for_each(|word| b.set(all.at(word), (from + word * 256).load(Type::I32)));
        let (vars, scales) = (all.slice(0, words), all.at(words));
        match row.scale_block {
            Some(_) => ScaledFragment { vars, element, scales, byte: 1 + side as u32 }.into(),
            None => MatrixOperand::Registers(vars, element),
        }
    });
    let acc = b.vars("acc", row.register_type(), m * m / 64);
    b.mma(row.shape, acc, left, right, false);
    b.mma(row.shape, acc, left, right, true);
    (0..acc.len).for_each(|index| (out + index * 256).store(acc.at(index)));
    b.finish()
}

#[test]
fn every_instruction_multiplies_operands_in_amds_layouts() {
    let mut random = fastrand::Rng::with_seed(19);
    for target in Target::AMD {
        for row in target.matrix_instructions {
            let pairs =
                row.elements.iter().flat_map(|&a| row.elements.iter().map(move |&b| [a, b]));
            for elements in pairs {
                let (side, k) = (row.shape.m as usize, row.shape.k as usize);
                let mut values = [(); 2].map(|()| vec![vec![0f32; k]; side]);
                let [a, b] = [0, 1].map(|operand| {
                    let (element, bits) = (elements[operand], elements[operand].bits() as usize);
                    let positions = positions(row.shape, element, operand);
                    let scales = positions.len() * bits / 32;
                    let mut words = vec![0u32; scales + 64];
                    let exponents: Vec<_> = (0..64).map(|_| random.u8(126..=129)).collect();
                    for (word, &exponent) in words[scales..].iter_mut().zip(&exponents) {
                        *word = u32::from(exponent) << (8 + 8 * operand);
                    }
                    for (index, position) in positions.into_iter().enumerate() {
                        let (lane, bit) = (index % 64, index / 64 * bits);
                        let (outer, at) = (position[operand], position[1 - operand]);
                        let value = f32::from(random.i8(-4..=4));
                        words[bit / 32 * 64 + lane] |= number::encode(element, value) << (bit % 32);
                        let power = |_| i32::from(exponents[at / 32 * side + outer]) - 127;
                        values[operand][outer][at] =
                            value * 2f32.powi(row.scale_block.map_or(0, power));
                    }
                    words.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>()
                });
                let graph = kernel(target, row, elements);
                assert_eq!(graph.check().explanation, "");
                let mut d = vec![0; side * side * 4];
                let mut globals =
                    [Global::Writable(&mut d), Global::ReadOnly(&a), Global::ReadOnly(&b)];
                simulate(&graph, &[], &mut globals, &Options::default()).unwrap();
                for (word, [i, j]) in
                    d.as_chunks().0.iter().zip(positions(row.shape, elements[0], 2))
                {
                    let sum: f32 = values[0][i].iter().zip(&values[1][j]).map(|(a, b)| a * b).sum();
                    let found = number::decode(row.accumulator, u32::from_le_bytes(*word));
                    assert_eq!(found, 2.0 * sum, "{:?} of {elements:?} at {i}, {j}", row.shape);
                }
            }
        }
    }
}

#[test]
fn what_a_card_lacks_is_refused() {
    let refusal = |graph: KernelGraph| {
        let cause = fails(&graph, &[FaultKind::Malformed]).cause;
        assert!(graph.check().explanation.contains(cause.rsplit(": ").next().unwrap()), "{cause}");
        cause
    };
    let scaled = Target::GFX950.matrix_instruction(DataType::E2m1, Storage::Registers).unwrap();
    let cause = refusal(kernel(Target::GFX942, scaled, [DataType::E2m1; 2]));
    assert!(cause.contains("gfx942 has no such 16x16x128 product of scaled e2m1"), "{cause}");

    let b = Builder::new("half", Target::GFX942, 128);
    b.push(Op::Barrier { id: b.value(0).id(), waves: 1 });
    assert!(refusal(b.finish()).contains("no barrier for only 1 of the 2 waves"));
}

#[test]
fn scales_must_be_set_and_are_saved() {
    let scaled = Target::GFX950.matrix_instruction(DataType::E2m1, Storage::Registers).unwrap();
    let text = kernel(Target::GFX950, scaled, [DataType::E2m1; 2]).to_string();
    assert_eq!(text.parse::<KernelGraph>().unwrap().to_string(), text);
    let unset = text.replacen("Assign dest=fragment.4,", "Assign dest=fragment.3,", 1);
    let fault = fails(&unset.parse().unwrap(), &[FaultKind::Uninitialised]);
    assert_eq!(crate::ops(&fault), ["Matrix"]);
}

#[test]
fn the_small_floats_round_to_the_nearest_of_their_values() {
    use DataType::{E2m1, E4m3Fnuz, E5m2Fnuz};
    for (element, least, most) in
        [(E4m3Fnuz, 2f32.powi(-10), 240.0), (E5m2Fnuz, 2f32.powi(-17), 57344.0), (E2m1, 0.5, 6.0)]
    {
        let (sign, value) = (1 << (element.bits() - 1), |code| number::decode(element, code));
        assert_eq!([0, 1, sign - 1, sign + 1].map(value), [0.0, least, most, -least]);
        for code in 0..sign - 1 {
            let tie = value(code).midpoint(value(code + 1));
            let rounded = [tie.next_down(), tie, tie.next_up()].map(|x| number::encode(element, x));
            assert_eq!(rounded, [code, code.next_multiple_of(2), code + 1]);
        }
        assert_eq!(number::encode(element, f32::NEG_INFINITY), 2 * sign - 1);
    }
    assert_eq!([-0.0, f32::NAN].map(|x| number::encode(E4m3Fnuz, x)), [0, 0x80]);
    assert!(number::decode(E5m2Fnuz, 0x80).is_nan());
}
