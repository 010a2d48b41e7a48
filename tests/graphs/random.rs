//! Random kernels: the passes must give what a barrier after every statement gives.

use std::cell::RefCell;

use kgraph::{
    Builder, ControlTag, KernelGraph, Place, Target, Type, Value,
    expr::VarId,
    passes::{CleanUp, FuseLoops, Pipeline, PlaceBarriers, Unroll},
    signature::Usage,
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::run;

#[derive(Clone, Debug)]
enum Statement {
    /// Each thread writes a register to its own word of a buffer.
    Write(usize, usize),
    /// Each thread mixes into a register the word that is so many threads on.
    Read(usize, usize, i32),
    /// The same, in a few threads only.
    ReadInSome(usize, usize),
    Mix(usize),
    /// A literal number of trips or the argument, the unrolling factor, and the body.
    Loop(Option<i32>, u32, Vec<Self>),
    Branch(Vec<Self>, Vec<Self>),
}

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    let leaf = prop_oneof![
        (0..2usize, 0..3usize).prop_map(|(to, var)| Statement::Write(to, var)),
        (0..2usize, 0..3usize, 1..64).prop_map(|(from, var, on)| Statement::Read(from, var, on)),
        (0..2usize, 0..3usize).prop_map(|(from, var)| Statement::ReadInSome(from, var)),
        (0..3usize).prop_map(Statement::Mix),
    ];
    let nested = leaf.prop_recursive(3, 16, 3, |inner| {
        let block = || prop::collection::vec(inner.clone(), 0..4);
        let counted = (prop::option::weighted(0.4, 0..4), 0..4u32, block());
        prop_oneof![
            3 => counted.prop_map(|(trips, factor, body)| Statement::Loop(trips, factor, body)),
            1 => (block(), block()).prop_map(|(then, otherwise)| Statement::Branch(then, otherwise)),
        ]
    });
    prop::collection::vec(nested, 1..6)
}

struct Writer<'b> {
    b: &'b Builder,
    n: Value<'b>,
    buffers: [Place<'b>; 2],
    vars: [VarId; 3],
    with_barriers: bool,
    /// Inner loops first.
    loops: RefCell<Vec<(ControlTag, Option<i32>, u32)>>,
}

impl<'b> Writer<'b> {
    fn block(&self, statements: &[Statement], i: Value<'b>) {
        let b = self.b;
        let word = |buffer: usize, on: i32| self.buffers[buffer] + (b.thread() + on) % 64 * 4;
        let mix = |var: usize, value| b.set(self.vars[var], b.value(self.vars[var]) * 5 + value);
        for statement in statements {
            match *statement {
                Statement::Write(to, var) => word(to, 0).store(self.vars[var]),
                Statement::Read(from, var, on) => mix(var, word(from, on).load(Type::I32)),
                Statement::ReadInSome(from, var) => {
                    b.when(b.lane().lt(3), || mix(var, word(from, 33).load(Type::I32)));
                }
                Statement::Mix(var) => mix(var, i),
                Statement::Loop(trips, factor, ref body) => {
                    let end = trips.map_or(self.n, |trips| b.value(trips));
                    let tag = b.for_range(0, end, 1, |inner| self.block(body, inner + i));
                    self.loops.borrow_mut().push((tag, trips, factor));
                }
                Statement::Branch(ref then, ref otherwise) => b.branch(
                    ((i + self.n) & 1).equals(0),
                    || self.block(then, i),
                    || self.block(otherwise, i),
                ),
            }
            if self.with_barriers {
                b.barrier();
            }
        }
    }
}

fn build(statements: &[Statement], with_barriers: bool) -> (KernelGraph, Vec<Unroll>) {
    let b = Builder::new("random", Target::SM_80, 64);
    let (_, y) = (b.global("x", Usage::Input, 4), b.global("y", Usage::Output, 4));
    let n = b.param("n", Type::I32, 0..=9);
    let buffers = ["p", "q"].map(|name| b.shared(name, 256, 4));
    let vars = [1, 2, 3].map(|scale| b.var("v", b.thread() * scale));
    let writer = Writer { b: &b, n, buffers, vars, with_barriers, loops: RefCell::default() };
    writer.block(&[Statement::Write(0, 0), Statement::Write(1, 1)], b.value(0));
    writer.block(statements, b.value(0));
    (y + b.thread() * 4).store(b.value(vars[0]) ^ vars[1] ^ vars[2]);
    let unroll = |(tag, trips, factor): (_, Option<_>, _)| match factor {
        0 => None,
        1 if trips.is_some() => Some(Unroll::fully(tag)),
        _ => Some(Unroll::by(tag, factor)),
    };
    let unrollings = writer.loops.take().into_iter().filter_map(unroll).collect();
    (b.finish(), unrollings)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn passes_and_the_text_form_keep_the_result(statements in statements(), unroll: bool) {
        let (reference, _) = build(&statements, true);
        let (mut graph, unrollings) = build(&statements, false);
        let unrollings = unrollings.into_iter().filter(|_| unroll);
        let pipeline = unrollings.fold(Pipeline::new(), Pipeline::then);
        let outcome = pipeline.then(FuseLoops).then(CleanUp).then(PlaceBarriers).run(&mut graph);
        prop_assert!(outcome.is_ok(), "{}\n{graph}", outcome.unwrap_err());
        let graph: KernelGraph = graph.to_string().parse().unwrap();
        for n in [0, 1, 4] {
            prop_assert_eq!(run(&graph, &[n], &[], 64), run(&reference, &[n], &[], 64));
        }
    }
}
