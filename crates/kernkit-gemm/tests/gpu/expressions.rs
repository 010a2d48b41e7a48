//! Each operator on each type: on registers, and with a literal on either side.

use kgraph::{
    Builder, DataType, Place, Target, Type, Value,
    expr::{Binary, Scalar, Ternary, Unary},
    number,
    signature::Usage,
};

use crate::case::{Case, agree};

const TYPES: [Type; 4] = [Type::Bool, Type::I32, Type::I64, Type::F32];
const NARROW: [DataType; 4] = [DataType::Bf16, DataType::F16, DataType::E4m3, DataType::E5m2];
const THREADS: usize = 256;

#[test]
#[ignore = "needs a GPU"]
fn agree_with_the_simulator() {
    agree(cases);
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Unary(Unary),
    Binary(Binary),
    Ternary(Ternary),
}

pub(crate) fn cases(target: Target) -> Vec<Case> {
    use {Binary::*, Ternary::*, Unary::*};
    let unary = [Neg, Abs, Not, Round, Bitcast, CeilLog2, Exp2, Log2, Recip, Rsqrt, RoundTf32];
    let binary =
        [Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr, MulHigh, Lt, Le, Eq, Ne];
    let unary = unary.into_iter().chain(TYPES.map(Cast)).chain(NARROW.map(Unpack));
    let operators = (unary.map(Operator::Unary))
        .chain(binary.into_iter().chain(NARROW.map(Pack)).map(Operator::Binary))
        .chain([Select, Fma, FunnelShift, BitSelect, PermuteBytes].map(Operator::Ternary))
        .chain([DataType::F16, DataType::Bf16].map(PairFma).map(Operator::Ternary));
    operators.flat_map(|operator| TYPES.map(|ty| case(target, operator, ty))).flatten().collect()
}

/// `None` if the target has no such operator for the type.
fn case(target: Target, operator: Operator, ty: Type) -> Option<Case> {
    let types = operator.operands(ty);
    let ones: Vec<_> = types.iter().map(|&ty| Scalar::from_int(ty, 1)).collect();
    let result = operator.apply(&ones)?.ty();
    let rows = operator.rows(&types);
    // A form has a literal in the place of one operand, or none.
    let literals = (0..types.len()).filter(|_| types.len() > 1).flat_map(|position| {
        literals(types[position]).into_iter().map(move |literal| Some((position, literal)))
    });
    let forms: Vec<_> = [None].into_iter().chain(literals).collect();

    let k = &Builder::new(&format!("{operator:?} of {ty:?}"), target, THREADS as u32);
    k.set_workgroups((rows.len() / THREADS) as u32);
    let row = k.workgroup() * THREADS as u32 + k.thread();
    let out = k.global("out", Usage::Output, 8) + row * (8 * forms.len() as u32);
    let input = k.global("operands", Usage::Input, 8) + row * (8 * types.len() as u32);
    let defined = k.global("defined", Usage::Input, 1) + row * forms.len() as u32;
    let registers: Vec<_> = (0..).zip(&types).map(|(at, &ty)| load(input + 8 * at, ty)).collect();
    for (index, form) in (0..).zip(&forms) {
        let constant = |literal| k.value(k.edit(|graph| graph.exprs.constant(literal)));
        let operands = substituted(&registers, form.map(|(at, literal)| (at, constant(literal))));
        let is_defined = k.value((defined + index).load_if(true, Type::I32, 1).first).differs(0);
        k.when(is_defined, || store(out + 8 * index, k.keep("result", operator.build(&operands))));
    }

    let all: Vec<_> =
        rows.iter().flat_map(|row| forms.iter().map(|&form| substituted(row, form))).collect();
    let defined: Vec<u8> = all.iter().map(|it| operator.apply(it).is_some().into()).collect();
    let operands: Vec<_> = rows.iter().flatten().flat_map(|&it| bits(it).to_le_bytes()).collect();
    let case = Case::new(k, 8 * all.len() as u32, &[&operands, &defined]);
    let differences = Box::new(move |simulated: &[u8], real: &[u8]| {
        let [simulated, real] = [simulated, real].map(bytemuck::pod_collect_to_vec::<u8, i64>);
        let results = all.iter().zip(simulated.into_iter().zip(real));
        let wrong = results.filter(|&(_, (x, y))| x != y && !operator.allows(result, x, y));
        wrong.map(|(of, (x, y))| format!("{of:x?}: {x:#x} simulated, {y:#x}")).collect()
    });
    kgraph::constraint::well_formed(&case.graph).satisfied.then_some(Case { differences, ..case })
}

impl Operator {
    fn operands(self, ty: Type) -> Vec<Type> {
        match self {
            Self::Unary(_) => vec![ty],
            Self::Binary(_) => vec![ty; 2],
            Self::Ternary(Ternary::Select) => vec![Type::Bool, ty, ty],
            Self::Ternary(_) => vec![ty; 3],
        }
    }

    fn apply(self, x: &[Scalar]) -> Option<Scalar> {
        match self {
            Self::Unary(op) => op.apply(x[0]),
            Self::Binary(op) => op.apply(x[0], x[1]),
            Self::Ternary(op) => op.apply(x[0], x[1], x[2]),
        }
    }

    fn build<'b>(self, x: &[Value<'b>]) -> Value<'b> {
        match self {
            Self::Unary(op) => x[0].unary(op),
            Self::Binary(op) => x[0].binary(op, x[1]),
            Self::Ternary(op) => x[0].ternary(op, x[1], x[2]),
        }
    }

    /// Every pair of special values, what is hard for this operator, and random values.
    fn rows(self, types: &[Type]) -> Vec<Vec<Scalar>> {
        let random = &mut fastrand::Rng::with_seed(1);
        let mut rows = vec![Vec::new()];
        for (position, specials) in types.iter().map(|&ty| specials(ty)).enumerate() {
            let mut extend = |row: &Vec<Scalar>| -> Vec<_> {
                let one = [specials[random.usize(..specials.len())]];
                let next = if position < 2 { &specials[..] } else { &one };
                next.iter().map(|&value| [&row[..], &[value]].concat()).collect()
            };
            rows = rows.iter().flat_map(&mut extend).collect();
        }
        match self {
            Self::Unary(Unary::Unpack(_)) => {
                rows.extend((0..1 << 16).map(|low| vec![Scalar::I32(low | random.i32(..) << 16)]));
            }
            Self::Unary(_) if types == [Type::F32] => {
                rows.extend(near_ties(DataType::Tf32).into_iter().map(|x| vec![Scalar::F32(x)]));
            }
            Self::Binary(Binary::Pack(element)) => {
                let pair = |x: u32| vec![Scalar::F32(x), Scalar::F32(x ^ 1 << 31)];
                rows.extend(near_ties(element).into_iter().map(pair));
            }
            _ => {}
        }
        let count = (rows.len() + 512).next_multiple_of(THREADS);
        rows.resize_with(count, || types.iter().map(|&ty| draw(ty, random)).collect());
        rows
    }

    /// Whether two results that differ both meet its definition. A NaN may have any bits.
    fn allows(self, result: Type, x: i64, y: i64) -> bool {
        let [x, y] = [x, y].map(|bits| bits as u32);
        let are_nan = |element, shift: u32| {
            [x, y].iter().all(|bits| number::decode(element, bits >> shift).is_nan())
        };
        match self {
            Self::Binary(Binary::Pack(element)) => {
                let width = 8 * element.bytes();
                let is_same = |shift: u32| (x ^ y) >> shift & ((1 << width) - 1) == 0;
                [0, width].into_iter().all(|shift| is_same(shift) || are_nan(element, shift))
            }
            // The simulator's own rounding adds one unit to each bound.
            Self::Unary(Unary::Log2)
                if let [x, y] = [x, y].map(|bits| f32::from_bits(bits as _))
                    && (x - y).abs() <= x.abs().max(1.0) / (1 << 21) as f32 =>
            {
                true
            }
            Self::Unary(Unary::Exp2 | Unary::Rsqrt) if x.abs_diff(y) <= 3 => true,
            Self::Unary(Unary::Recip) if x.abs_diff(y) <= 1 => true,
            _ => result == Type::F32 && are_nan(DataType::F32, 0),
        }
    }
}

fn substituted<T: Copy>(operands: &[T], literal: Option<(usize, T)>) -> Vec<T> {
    let mut operands = operands.to_vec();
    if let Some((position, literal)) = literal {
        operands[position] = literal;
    }
    operands
}

fn specials(ty: Type) -> Vec<Scalar> {
    let small = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 1000, (1 << 24) + 1, i32::MAX.into()];
    let large = [1 << 31, (1 << 32) - 1, 1 << 32, (1 << 53) + (1 << 29) + 1, i64::MAX];
    let ints = |values: &[i64]| -> Vec<_> {
        values.iter().flat_map(|&x| [x, !x]).map(|x| Scalar::from_int(ty, x)).collect()
    };
    match ty {
        Type::Bool => [false, true].map(Scalar::Bool).into(),
        Type::I32 => ints(&small),
        Type::I64 => ints(&[&small[..], &large].concat()),
        Type::F32 => {
            let ordinary = [0.0, 0.5, 1.0, 3.0, 126.0, 127.5, 128.0, 149.0, 1e-20, 1e20, 1e38];
            let limits = [2.5, 2f32.powi(31), 2f32.powi(63)];
            let extreme = [f32::EPSILON / 2.0, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY];
            let subnormal_and_nan = [1, 0x40_0000, 0x7f_ffff, 0x7f80_0001, 0x7fc0_0000, !0 >> 1];
            let all = ordinary.into_iter().chain(limits).chain(extreme).map(f32::to_bits);
            all.chain(subnormal_and_nan).flat_map(|x| [x, x | 1 << 31]).map(Scalar::F32).collect()
        }
    }
}

/// Those that the printer treats apart, such as the powers of two among divisors.
fn literals(ty: Type) -> Vec<Scalar> {
    let ints = |values: &[i64]| values.iter().map(|&x| Scalar::from_int(ty, x)).collect();
    match ty {
        Type::Bool => specials(ty),
        Type::I32 => ints(&[0, 1, -1, 3, 7, 16, 31, 641, (1 << 30) + 1, (1 << 31) - 1, 1 << 31]),
        Type::I64 => ints(&[0, 1, -1, 7, 16, 63, 1 << 31, (1 << 32) - 1, 1 << 40, i64::MIN]),
        Type::F32 => [0.0, -0.0, 1.0, 3.0, 1e-40, f32::INFINITY, f32::NAN].map(Scalar::from).into(),
    }
}

/// The bits of floats at, just below and just above the midpoints between an element's values.
pub(crate) fn near_ties(element: DataType) -> Vec<u32> {
    let ties: Vec<u32> = match element {
        DataType::Tf32 => {
            let tops = (0..512).flat_map(|top| [0, 1, 2, 0x3fe, 0x3ff].map(|low| top << 10 | low));
            tops.map(|top| top << 13 | 0x1000).collect()
        }
        _ => {
            let value = |bits| f64::from(number::decode(element, bits));
            // Past the largest value, the spacing below it goes on.
            let tie = |bits| value(bits) + (value(bits) - value(bits - 1)) / 2.0;
            let between = |bits| value(bits - 1).midpoint(value(bits));
            let step = if element.is_float8() { 1 } else { 31 };
            let positive = (1..1 << (8 * element.bytes() - 1)).filter(|&x| value(x).is_finite());
            let chosen = positive.clone().rev().step_by(step).chain(positive.take(4));
            chosen.flat_map(|x| [tie(x), between(x)]).map(|x| (x as f32).to_bits()).collect()
        }
    };
    ties.into_iter().flat_map(|tie| [tie - 1, tie, tie + 1]).collect()
}

fn draw(ty: Type, random: &mut fastrand::Rng) -> Scalar {
    match ty {
        Type::Bool => Scalar::Bool(random.bool()),
        Type::F32 if random.bool() => Scalar::F32(random.u32(..)),
        Type::F32 => ((random.f32() - 0.5) * 40.0).into(),
        _ => Scalar::from_int(ty, random.i64(..) >> random.u32(..64)),
    }
}

fn bits(value: Scalar) -> i64 {
    value.as_float().map_or_else(|| value.as_int().unwrap(), |float| float.to_bits().into())
}

fn load(from: Place<'_>, ty: Type) -> Value<'_> {
    let words = from.builder().values(from.load_if(true, Type::I32, 8));
    let value = match ty {
        Type::Bool => words[0].differs(0),
        Type::I32 => words[0],
        Type::I64 => words[1].wide() << 32 | words[0].wide() & u32::MAX,
        Type::F32 => words[0].unary(Unary::Bitcast),
    };
    from.builder().keep("operand", value)
}

fn store<'b>(to: Place<'b>, value: Value<'b>) {
    let wide = if value.ty() == Type::F32 { value.unary(Unary::Bitcast) } else { value }.wide();
    to.store_if(true, &[wide, wide >> 32].map(|word| word.cast(Type::I32)), 8);
}
