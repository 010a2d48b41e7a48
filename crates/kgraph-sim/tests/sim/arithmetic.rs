//! Arithmetic on whole waves, against each operation's definition on scalars.

use kgraph::{
    Builder, DataType, Type, Value,
    expr::{Binary, Scalar, Ternary, Unary},
    signature::Usage,
};
use kgraph_sim::{FaultKind, Global, Options, simulate};

use crate::{kernel, needs, output, passes};

const TYPES: [Type; 4] = [Type::Bool, Type::I32, Type::I64, Type::F32];

fn bits(value: Scalar) -> i64 {
    let canonical = |float: f32| if float.is_nan() { -1 } else { float.to_bits() as i32 }.into();
    value.as_float().map_or_else(|| value.as_int().unwrap(), canonical)
}

fn scalar(ty: Type, bits: i64) -> Scalar {
    match ty {
        Type::F32 => Scalar::F32(bits as u32),
        Type::Bool => Scalar::Bool(bits as i32 != 0),
        _ => Scalar::from_int(ty, bits),
    }
}

/// Each lane's `index`th operand.
fn load<'b>(input: kgraph::Place<'b>, b: &'b Builder, index: u32, ty: Type) -> Value<'b> {
    let words = (input + index * 256 + b.lane() * 8).load_if(true, Type::I32, 8);
    let [low, high] = [0, 1].map(|word| b.value(words.at(word)));
    match ty {
        Type::Bool => low.differs(0),
        Type::I32 => low,
        Type::I64 => high.wide() << 32 | low.wide() & 0xffff_ffff_u32,
        Type::F32 => low.unary(Unary::Bitcast),
    }
}

/// Applies an operation in the lanes where it is defined; a `uniform` last operand is a register
/// that was set to a literal.
fn compare(
    types: &[Type],
    uniform: bool,
    random: &mut fastrand::Rng,
    apply: impl Fn(&[Scalar]) -> Option<Scalar>,
    build: impl for<'b> Fn(&[Value<'b>]) -> Value<'b>,
) {
    let natural = random.bool();
    let mut draw = |ty| match (ty, random.u8(..4)) {
        (Type::F32, 0..3) => i64::from(((random.f32() - 0.5) * 9.0).to_bits()),
        (_, 0) => 1 << random.u32(..6),
        (_, 1) => random.i64(0..40),
        _ if natural => random.i64(0..1 << 31),
        _ => random.i64(..),
    };
    let mut operands: Vec<Vec<_>> =
        types.iter().map(|&ty| (0..32).map(|_| draw(ty)).collect()).collect();
    let last = types.len() - 1;
    if uniform {
        operands[last] = vec![operands[last][0]; 32];
    }
    let of_lane = |lane: usize| -> Vec<_> {
        types.iter().zip(&operands).map(|(&ty, values)| scalar(ty, values[lane])).collect()
    };
    let expected: Vec<_> = (0..32).map(|lane| apply(&of_lane(lane))).collect();
    let Some(ty) = expected.iter().flatten().next().map(|value| value.ty()) else { return };
    let defined = (0..32).fold(0, |mask, lane| mask | i32::from(expected[lane].is_some()) << lane);
    let graph = kernel(1, 1, |b| {
        let (out, input) = (output(b), b.global("in", Usage::Input, 8));
        let mut values: Vec<_> = (0..).zip(types).map(|(i, &ty)| load(input, b, i, ty)).collect();
        if uniform {
            values[last] =
                b.keep("uniform", b.edit(|graph| graph.exprs.constant(of_lane(0)[last])));
        }
        b.when((b.value(defined) >> b.lane() & 1).differs(0), || {
            let result = b.keep("result", build(&values));
            let wide = if ty == Type::F32 { result.unary(Unary::Bitcast) } else { result }.wide();
            let words = [wide, wide >> 32].map(|word| word.cast(Type::I32));
            (out + b.lane() * 8).store_if(true, &words, 8);
        });
    });
    if !kgraph::constraint::well_formed(&graph).satisfied {
        assert!(types.contains(&Type::Bool), "only truth values have fewer operations in a graph");
        return;
    }
    let input: Vec<_> = operands.iter().flatten().flat_map(|value| value.to_le_bytes()).collect();
    let mut out = [0; 256];
    let globals = &mut [Global::Writable(&mut out), Global::ReadOnly(&input)];
    simulate(&graph, &[], globals, &Options::default()).unwrap();
    for (lane, expected) in expected.iter().enumerate() {
        let got = scalar(ty, i64::from_le_bytes(out.as_chunks().0[lane]));
        assert!(expected.is_none_or(|value| bits(value) == bits(got)), "{:?}", of_lane(lane));
    }
}

#[test]
fn every_operation_agrees_with_its_definition() {
    use {Binary::*, DataType::*, Unary::*};
    let random = &mut fastrand::Rng::with_seed(1);
    let mut unary =
        vec![Neg, Abs, Not, Round, Bitcast, CeilLog2, Exp2, Log2, Recip, Rsqrt, RoundTf32];
    let mut binary =
        vec![Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr, MulHigh, Lt, Le, Eq, Ne];
    unary.extend(TYPES.map(Cast).into_iter().chain([Bf16, F16, E4m3, E5m2].map(Unpack)));
    binary.extend([Bf16, F16, E4m3, E5m2].map(Pack));
    for round in 0..24 {
        let uniform = round % 2 == 1;
        for ty in TYPES {
            for &op in &unary {
                compare(&[ty], uniform, random, |x| op.apply(x[0]), |x| x[0].unary(op));
            }
            for &op in &binary {
                let apply = |x: &[Scalar]| op.apply(x[0], x[1]);
                compare(&[ty; 2], uniform, random, apply, |x| x[0].binary(op, x[1]));
            }
            use Ternary::*;
            let on_pairs = [DataType::F16, DataType::Bf16].map(PairFma);
            for op in
                [Select, Fma, FunnelShift, BitSelect, PermuteBytes].into_iter().chain(on_pairs)
            {
                let types = [if op == Ternary::Select { Type::Bool } else { ty }, ty, ty];
                let apply = |x: &[Scalar]| op.apply(x[0], x[1], x[2]);
                compare(&types, uniform, random, apply, |x| x[0].ternary(op, x[1], x[2]));
            }
        }
    }
}

#[test]
fn only_active_lanes_must_keep_to_the_domain() {
    for op in [Binary::Div, Binary::Rem, Binary::Shl, Binary::Shr] {
        let fault = needs(&[FaultKind::Domain], 1, 1, |b, right| {
            let operand = b.lane() - 1;
            let guard = b.lane().differs(0) & b.lane().differs(1) | !right;
            b.when(guard, || _ = b.var("result", b.value(100).binary(op, operand)));
        });
        assert_eq!(*fault.cause, format!("lane 0 takes {op:?} of [100, -1]"));
    }
}

#[test]
fn a_register_is_defined_only_in_the_lanes_that_set_it() {
    let fault = needs(&[FaultKind::Uninitialised], 1, 1, |b, right| {
        let var = b.vars("half", Type::I64, 1).first;
        b.when(b.lane().lt(16), || b.set(var, 1));
        let value = (b.value(var) + 1).cast(Type::I32);
        (output(b) + b.lane() * 4).store_if(b.lane().lt(if right { 16 } else { 17 }), &[value], 4);
    });
    assert_eq!(&*fault.cause, "lane 16 reads register 0 `half`, which it has not set");
}

#[test]
fn a_shuffle_needs_values_only_in_the_lanes_that_are_asked() {
    let broadcast = |b: &Builder, from: i32| {
        let var = b.vars("first", Type::I32, 1).first;
        b.when(b.lane().equals(0), || b.set(var, 7));
        (output(b) + b.lane() * 4).store(b.shuffle(var, b.keep("from", from)));
    };
    assert_eq!(passes(&kernel(1, 1, |b| broadcast(b, 0)))[..32], [7; 32]);
    needs(&[FaultKind::Uninitialised], 1, 1, |b, right| broadcast(b, (!right).into()));
    needs(&[FaultKind::OutOfBounds], 1, 1, |b, right| broadcast(b, if right { 0 } else { 32 }));
}

#[test]
fn a_float_becomes_an_integer_by_truncating_and_saturating() {
    for (float, narrow, wide, rounded) in [
        (2.5, 2, 2, 2),
        (-3.5, -3, -3, -4),
        (3e9, i32::MAX, 3_000_000_000, i32::MAX),
        (f32::NEG_INFINITY, i32::MIN, i64::MIN, i32::MIN),
        (f32::NAN, 0, 0, 0),
    ] {
        let words = passes(&kernel(1, 1, |b| {
            let x = b.keep("x", b.lane().equals(0).select(float, 0.0));
            let parts = [x, x.wide(), x.wide() >> 32, x.unary(Unary::Round)];
            output(b).store_if(b.lane().equals(0), &parts.map(|part| part.cast(Type::I32)), 16);
        }));
        assert_eq!(words[..4], [narrow, wide as i32, (wide >> 32) as i32, rounded]);
    }
    needs(&[FaultKind::Malformed], 1, 1, |b, right| {
        let half = b.value(0.5);
        b.set(b.var("whole", 0), if right { half.cast(Type::I32) } else { half });
    });
}

#[test]
fn pairs_are_rounded_once() {
    let fma = |words| kgraph::number::pair_fma(DataType::Bf16, words);
    // 1.0625 squared is a tie, which the least addend of either sign breaks.
    assert_eq!(fma([0x3f88_3f88, 0x3f88_3f88, 0x8001_0001]), 0x3f90_3f91);
    // A subnormal times 2^126, beside an infinity times zero.
    assert_eq!(fma([0x7f80_0040, 0x0000_7e80, 0x8000_8000]), 0x7fff_3f00);
}
