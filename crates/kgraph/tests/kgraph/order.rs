//! The five-way order against its definition, and what is built on it.

use std::collections::{BTreeSet, HashMap};

use kgraph::{
    Builder, ControlEdge,
    ControlEdge::{Contains, Sequence},
    ControlGraph, ControlTag, NodeOrder, Op, Region, Target, Type,
    passes::{CleanUp, Pass},
};
use proptest::prelude::*;

use crate::{inputs::Input, seeded};

/// All that a path from `tag` reaches if its first edge is `first`.
fn reached(graph: &ControlGraph, tag: ControlTag, first: ControlEdge) -> BTreeSet<ControlTag> {
    let starts = graph.outgoing(tag).filter(|(edge, _)| *edge == first);
    let (mut pending, mut reached) = (Vec::from_iter(starts), BTreeSet::new());
    while let Some((_, next)) = pending.pop() {
        if reached.insert(next) {
            pending.extend(graph.outgoing(next));
        }
    }
    reached
}

/// Every ordered pair, by the definition; `None` if it gives a pair two answers.
fn brute_force(graph: &ControlGraph) -> Option<HashMap<[ControlTag; 2], NodeOrder>> {
    use NodeOrder::*;
    let mut pairs = HashMap::new();
    let mut set = |a, b, forward, back| {
        (a != b && *pairs.entry([a, b]).or_insert(forward) == forward)
            .then(|| pairs.insert([b, a], back))
    };
    for (tag, _) in graph.nodes() {
        let mut earlier = Vec::new();
        for edge in Region::ALL.map(Contains).into_iter().chain([Sequence]) {
            let these = reached(graph, tag, edge);
            for &node in &these {
                match edge {
                    Sequence => set(tag, node, LeftFirst, RightFirst)?,
                    Contains(_) => set(tag, node, RightInBodyOfLeft, LeftInBodyOfRight)?,
                };
                for &first in &earlier {
                    set(first, node, LeftFirst, RightFirst)?;
                }
            }
            earlier.extend(these);
        }
    }
    Some(pairs)
}

#[track_caller]
fn assert_order(graph: &ControlGraph, expected: &HashMap<[ControlTag; 2], NodeOrder>) {
    let order = graph.order().unwrap();
    for (a, _) in graph.nodes() {
        for (b, _) in graph.nodes() {
            let answer = expected.get(&[a, b]).copied().unwrap_or(NodeOrder::Undefined);
            assert_eq!(order.compare(a, b), (a != b).then_some(answer), "{a} and {b}");
        }
    }
}

/// Each node is in a region of an earlier one, or follows some earlier nodes of one region.
fn graphs(nodes: usize, nesting: f64) -> impl Strategy<Value = ControlGraph> {
    let node =
        (prop::option::weighted(nesting, 0..4usize), prop::collection::vec(0..1000usize, 1..4));
    prop::collection::vec(node, 1..nodes).prop_map(|nodes| {
        let mut graph = ControlGraph::default();
        let mut homes = vec![(graph.add(Op::Kernel), None)];
        for (region, picks) in nodes {
            let tag = graph.add(Op::WaveBarrier);
            let pick = |back: &usize| homes[homes.len() - 1 - (back * back / 30_000) % homes.len()];
            let (from, home) = pick(&picks[0]);
            let home = if region.is_some() || home.is_none() {
                let region = Region::ALL[region.unwrap_or(1)];
                graph.connect(from, Contains(region), tag);
                Some((from, region))
            } else {
                let siblings = picks.iter().map(pick).filter(|sibling| sibling.1 == home);
                siblings.for_each(|(from, _)| graph.connect(from, Sequence, tag));
                home
            };
            homes.push((tag, home));
        }
        graph
    })
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_order_is_that_of_the_definition(graph in prop_oneof![graphs(60, 0.5), graphs(200, 0.01)]) {
        assert_order(&graph, &brute_force(&graph).unwrap());
    }

    #[test]
    fn unlinking_and_dropping_implied_edges_keep_it(control in graphs(50, 0.15), gone in 2..50u32) {
        let expected = brute_force(&control).unwrap();
        let mut graph = kgraph::KernelGraph { control, ..kgraph::KernelGraph::new("", Target::SM_80) };
        if graph.control.get(ControlTag::new(gone)).is_some() {
            graph.remove(ControlTag::new(gone));
        }
        CleanUp.apply(&mut graph).unwrap();
        assert_order(&graph.control, &expected);
        prop_assert_eq!(graph.control.order().unwrap().compare(ControlTag::new(1), ControlTag::new(gone)), None);
    }

    #[test]
    fn a_walkable_graph_has_one_answer_for_each_pair(
        mut graph in graphs(9, 0.4),
        edges in prop::collection::vec((0..9u32, 0..5usize, 0..9u32), 20),
    ) {
        let tag = |index| ControlTag::new(index % graph.nodes().count() as u32 + 1);
        let edges: Vec<_> = edges.into_iter().map(|(from, kind, to)| (tag(from), kind, tag(to))).collect();
        for (from, kind, to) in edges {
            let mut more = graph.clone();
            more.connect(from, Region::ALL.get(kind).map_or(Sequence, |&region| Contains(region)), to);
            if more.schedule().is_ok() {
                assert_order(&more, &brute_force(&more).unwrap());
                graph = more;
            }
        }
    }
}

#[test]
fn the_measured_inputs_pass_and_are_ordered_by_the_definition() {
    for mut input in [Input::nested(200), Input::chain(200)] {
        assert_eq!(input.graph.check().explanation, "");
        assert_order(&input.graph.control, &brute_force(&input.graph.control).unwrap());
        assert!(input.queries().iter().all(|[a, b]| a != b));
    }
}

/// Two long chains in one region would need too many bits, so the later nodes are searched.
#[test]
fn a_huge_region_and_a_deep_nest_are_answered() {
    let mut graph = ControlGraph::default();
    let root = graph.add(Op::Kernel);
    let mut extend = |first: ControlEdge, rest: ControlEdge| {
        let tags: Vec<_> = (0..50_000).map(|_| graph.add(Op::Nop)).collect();
        graph.connect(root, first, tags[0]);
        tags.windows(2).for_each(|pair| graph.connect(pair[0], rest, pair[1]));
        tags
    };
    let body = Contains(Region::Body);
    let (a, b, nest) =
        (extend(body, Sequence), extend(body, Sequence), extend(Contains(Region::Else), body));
    let order = graph.order().unwrap();
    for (left, right, expected) in [
        (b[49_999], b[49_000], NodeOrder::RightFirst),
        (b[0], b[49_999], NodeOrder::LeftFirst),
        (a[7], b[49_999], NodeOrder::Undefined),
        (nest[49_999], nest[3], NodeOrder::LeftInBodyOfRight),
        (nest[49_999], a[9], NodeOrder::RightFirst),
    ] {
        assert_eq!(order.compare(left, right), Some(expected));
    }
}

#[test]
fn nodes_whose_order_matters_must_have_one() {
    let unordered = |first: fn(&Builder), second: fn(&Builder)| {
        let b = Builder::new("test", Target::SM_80, 32);
        b.var("x", 0);
        b.var("y", 0);
        let scope = b.push(Op::Scope(String::new()));
        [first, second].into_iter().for_each(|fill| b.fill(scope, Region::Body, || fill(&b)));
        b.finish().check_structure().explanation
    };
    fn register(index: usize) -> kgraph::expr::VarId {
        kgraph::Id::from_index(index)
    }
    fn load(b: &Builder) {
        b.shared("other", 4, 4).load(Type::I32);
    }
    assert_eq!(unordered(|b| b.set(register(0), 1), |b| b.set(register(1), 1)), "");
    assert_eq!(unordered(load, load), "");
    let read = unordered(|b| b.set(register(0), 1), |b| b.set(register(1), register(0)));
    assert!(read.contains("sets register 0 (\"x\"), which the other uses (nodes 5, 6)"), "{read}");
    assert!(unordered(load, Builder::barrier).contains("Ambiguous Order"));
}
