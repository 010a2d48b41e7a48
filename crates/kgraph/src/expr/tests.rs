//! Simplified expressions and their ranges, against plain evaluation.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{Binary, Expr, Hardware, Range, Scalar, Substitution, Ternary, Time, Unary, VarId};
use crate::{
    Builder, ExprId, Exprs, Id, IdVec, Target, Type, Value,
    coordinates::DimensionKind::{Adhoc, Workgroup},
    signature::ParamId,
};

/// An integer expression over a lane, a wave, two parameters and a register.
#[derive(Clone, Debug)]
enum Tree {
    Leaf(usize),
    Literal(i64),
    Unary(Unary, Box<Self>),
    Binary(Binary, Box<Self>, Box<Self>),
    /// Which of the two is chosen depends on how they compare.
    Select(Binary, Box<Self>, Box<Self>),
}

const LEAVES: [Range; 5] = [
    Range::new(0, 31),
    Range::new(0, 7),
    Range::new(1, 1000),
    Range::new(-9, 1 << 30),
    Range::of(Type::I32),
];

fn trees() -> impl Strategy<Value = Tree> {
    use Binary::*;
    let extremes = [0, 1, -1, 3, 7, 31, 1 << 30, i32::MAX.into(), i32::MIN.into()];
    let literal = prop_oneof![4 => (0..8).prop_map(|log| 1i64 << log), 2 => select(extremes.to_vec()), 1 => -9..99i64];
    let literal = literal.prop_map(Tree::Literal).boxed();
    let leaf = prop_oneof![6 => select(vec![0, 0, 1, 1, 2, 3, 4]).prop_map(Tree::Leaf), 1 => literal.clone()];
    leaf.prop_recursive(6, 40, 2, move |inner| {
        let unary = [Unary::Neg, Unary::Abs, Unary::Not, Unary::Cast(Type::I64), Unary::Cast(Type::I32)];
        let any = || select(vec![Add, Add, Add, Sub, Mul, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr]);
        let right = || prop_oneof![inner.clone(), literal.clone()];
        let node = |op, a: Tree, b: Tree| Tree::Binary(op, a.into(), b.into());
        let undo = (select(vec![Div, Rem, Shr, And]), literal.clone());
        let flattened = (inner.clone(), literal.clone(), right(), undo);
        prop_oneof![
            3 => flattened.prop_map(move |(outer, size, index, (op, by))| {
                node(op, node(Add, node(Mul, outer, size), index), by)
            }),
            1 => (select(unary.to_vec()), inner.clone()).prop_map(|(op, a)| Tree::Unary(op, a.into())),
            10 => (any(), inner.clone(), right()).prop_map(|(op, a, b)| Tree::Binary(op, a.into(), b.into())),
            1 => (select(vec![Lt, Le, Eq, Ne]), inner.clone(), right())
                .prop_map(|(op, a, b)| Tree::Select(op, a.into(), b.into())),
        ]
    })
}

fn leaf_values() -> impl Strategy<Value = [i64; 5]> {
    LEAVES.map(|Range { min, max }| {
        prop_oneof![Just(min), Just(max), min.max(0)..=max.min(99), min..=max]
    })
}

/// The value by the operations' definitions alone; `None` where one is undefined.
fn plain(tree: &Tree, leaves: [i64; 5]) -> Option<Scalar> {
    let widened = |a: &Tree, b: &Tree| {
        let (a, b) = (plain(a, leaves)?, plain(b, leaves)?);
        let cast = Unary::Cast(a.ty().max(b.ty()));
        cast.apply(a).zip(cast.apply(b))
    };
    match tree {
        Tree::Leaf(index) => Some(Scalar::I32(leaves[*index] as i32)),
        Tree::Literal(value) => Some(Scalar::I32(*value as i32)),
        Tree::Unary(op, a) => op.apply(plain(a, leaves)?),
        Tree::Binary(op, a, b) => widened(a, b).and_then(|(a, b)| op.apply(a, b)),
        Tree::Select(op, a, b) => {
            widened(a, b).and_then(|(a, b)| Ternary::Select.apply(op.apply(a, b)?, a, b))
        }
    }
}

fn build(tree: &Tree, exprs: &mut Exprs) -> ExprId {
    match tree {
        Tree::Leaf(0) => exprs.hardware(Hardware::Lane, 32),
        Tree::Leaf(1) => exprs.hardware(Hardware::Wave, 8),
        Tree::Leaf(4) => exprs.var(VarId::from_index(0), Type::I32),
        Tree::Leaf(index) => exprs.param(ParamId::from_index(*index), Type::I32, LEAVES[*index]),
        Tree::Literal(value) => exprs.int(Type::I32, *value),
        Tree::Unary(op, a) => {
            let a = build(a, exprs);
            exprs.unary(*op, a)
        }
        Tree::Binary(op, a, b) | Tree::Select(op, a, b) => {
            let (a, b) = (build(a, exprs), build(b, exprs));
            let (result, [a, b]) = (exprs.arithmetic(*op, a, b), exprs.widened(a, b));
            if matches!(tree, Tree::Select(..)) {
                exprs.ternary(Ternary::Select, result, a, b)
            } else {
                result
            }
        }
    }
}

fn evaluate(exprs: &Exprs, id: ExprId, leaves: [i64; 5]) -> Option<Scalar> {
    let mut values = IdVec::<ExprId, _>::default();
    for id in exprs.ids() {
        let leaf = |index: usize| Some(Scalar::I32(leaves[index] as i32));
        values.push(match exprs[id] {
            Expr::Hardware(which) => leaf(usize::from(which == Hardware::Wave)),
            Expr::Param(param) => leaf(param.index()),
            Expr::Var(_) => leaf(4),
            expr => expr.apply(|id| values[id]),
        });
    }
    values[id]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn simplifying_keeps_the_value_within_its_range(
        tree in trees(),
        points in prop::collection::vec(leaf_values(), 6),
    ) {
        let mut exprs = Exprs::default();
        let id = build(&tree, &mut exprs);
        for leaves in points {
            let Some(expected) = plain(&tree, leaves) else { continue };
            prop_assert_eq!(evaluate(&exprs, id, leaves), Some(expected));
            prop_assert!(exprs.range(id).covers(Range::point(expected.as_int().unwrap())));
            let register = (VarId::from_index(0), exprs.int(Type::I32, leaves[4]));
            let bound = Substitution::new([register]).apply(&mut exprs, id);
            prop_assert!(exprs.time(bound) < Time::Run);
            prop_assert_eq!(evaluate(&exprs, bound, leaves), Some(expected));
        }
    }

    #[test]
    fn division_by_a_launch_time_value_is_exact(raw in 1..=i32::MAX, shift in 0..31, near in -1..=1, x in 0..=i32::MAX) {
        let mut exprs = Exprs::default();
        let dividend = exprs.var(VarId::from_index(0), Type::I32);
        let divisor = exprs.param(ParamId::from_index(2), Type::I32, Range::new(0, i32::MAX.into()));
        let results = [Binary::Div, Binary::Rem].map(|op| exprs.arithmetic(op, dividend, divisor));
        let divides = |id| matches!(exprs[id], Expr::Binary(Binary::Div | Binary::Rem, ..));
        prop_assert!(exprs.ids().filter(|&id| divides(id)).all(|id| exprs.time(id) == Time::Launch));
        for d in [raw >> shift, (1 << shift) + near, i32::MAX].map(|d| d.max(1)) {
            let top = i32::MAX / d * d;
            for x in [0, d - 1, d, x, x / d * d, top - 1, top, i32::MAX] {
                let found = results.map(|id| evaluate(&exprs, id, [0, 0, d.into(), 0, x.into()]));
                prop_assert_eq!(found, [x / d, x % d].map(|value| Some(Scalar::I32(value))));
            }
        }
    }
}

#[test]
fn index_arithmetic_comes_apart() {
    let b = Builder::new("test", Target::SM_80, 256);
    let [m, n] = ["m", "n"].map(|name| b.param(name, Type::I32, 1..=1000));
    let (thread, lane, wave, group) = (b.thread(), b.lane(), b.wave(), b.workgroup());
    for (index, (found, expected)) in [
        (thread / 32, wave),
        (thread & 31, lane),
        (thread >> 7, wave / 4),
        (thread % 8, lane % 8),
        ((thread + 512) / 8, wave * 4 + lane / 8 + 64),
        (group / 4 / 8, group / 32),
        (group / 7 * 7 + group % 7, group),
        (group / n * n + group % n, group),
        (lane * m * n, lane * (m * n)),
        (lane * m * 4, lane * (m * 4)),
        (lane + m + 3 + n, lane + (m + n) + 3),
        ((lane + 5).lt(9), lane.lt(4)),
        (lane.lt(32), b.value(true)),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(found.id(), expected.id(), "case {index}");
    }
}

#[test]
fn deep_expressions_need_no_stack() {
    let b = Builder::new("test", Target::SM_80, 32);
    let x = b.vars("x", Type::I32, 1).first;
    let sum = (1..50_000).fold(b.lane(), |sum, i| sum + (b.value(x) ^ i & 1).max(0).min(1) * 8);
    let quotient = (sum / 8).id();
    let mut exprs = b.finish().exprs;
    let seven = exprs.int(Type::I32, 7);
    let bound = Substitution::new([(x, seven)]).apply(&mut exprs, quotient);
    assert_eq!(evaluate(&exprs, bound, [9, 0, 0, 0, 0]), Some(Scalar::I32(50_000)));
}

#[test]
fn tile_sizes_may_be_known_only_at_launch() {
    let b = Builder::new("test", Target::SM_80, 32);
    let sizes = ["b", "m", "n"].map(|name| (Adhoc, b.param(name, Type::I32, 1..=1000)));
    let index = b.vars("index", Type::I32, 1).first;
    let parts = b.unflatten(Workgroup, index, sizes).map(Value::id);
    let mut exprs = b.finish().exprs;
    for x in [0, 1, 76, 77, 999_999, i32::MAX] {
        let mut bound = Substitution::new([(index, exprs.int(Type::I32, x.into()))]);
        let parts = parts.map(|part| bound.apply(&mut exprs, part));
        let values = exprs.at_launch(&[2, 7, 11].map(Scalar::I32)).unwrap();
        let expected = [x / 77, x / 11 % 7, x % 11].map(Scalar::I32);
        assert_eq!(parts.map(|part| values.get(part).unwrap()), expected);
    }
}
