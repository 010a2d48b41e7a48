//! The constraint framework, and the constraints on a graph's shape.

use kgraph::{
    Builder, ConstraintStatus,
    ControlEdge::{self, Contains, Sequence},
    ControlTag, CoordinateTag, KernelGraph, Op, Region, Target,
    constraint::{
        no_dangling_mappings, no_redundant_set_coordinates, single_control_root,
        walkable_control_graph,
    },
    coordinates::{Argument, Connection, DimensionKind},
};

const BODY: ControlEdge = Contains(Region::Body);

fn empty() -> KernelGraph {
    KernelGraph::new("test", Target::SM_80)
}

#[track_caller]
fn assert_passes(status: ConstraintStatus) {
    assert_eq!((status.satisfied, status.explanation.as_str()), (true, ""));
}

#[track_caller]
fn assert_fails(status: ConstraintStatus, present: &[&str], absent: &[&str]) {
    assert!(!status.satisfied);
    assert!(present.iter().all(|text| status.explanation.contains(text)), "{status}");
    assert!(!absent.iter().any(|text| status.explanation.contains(text)), "{status}");
}

#[test]
fn statuses_combine() {
    let mut status = ConstraintStatus::default();
    assert_passes(status.clone());
    status.combine(true, "one");
    assert_eq!((status.satisfied, status.explanation.as_str()), (true, "one"));
    status.combine(false, "two");
    status.combine(true, "");
    assert_eq!((status.satisfied, status.explanation.as_str()), (false, "one\ntwo"));
    let mut other = ConstraintStatus::default();
    other.merge(status.clone());
    assert_eq!(other, status);
    assert_passes(empty().check_constraints(&[]));
}

#[test]
fn there_is_one_root() {
    let check = |graph: &KernelGraph| graph.check_constraints(&[&single_control_root]);
    let message = ["Single Control Root", "one root node"];
    let mut graph = empty();
    assert_fails(check(&graph), &message, &[]);
    let kernel = graph.control.add(Op::Kernel);
    assert_passes(check(&graph));
    let second = graph.control.add(Op::Nop);
    assert_fails(check(&graph), &message, &[]);
    assert_fails(graph.check(), &message, &[]);
    graph.control.connect(kernel, BODY, second);
    assert_passes(check(&graph));
}

#[test]
fn each_end_of_a_mapping_is_named_only_if_missing() {
    let [name, control, coordinate] =
        ["Dangling Mapping", "Control node 1 does not exist.", "coordinate node 1"];
    let mut graph = empty();
    assert_passes(no_dangling_mappings(&graph));
    let tags = (ControlTag::new(1), CoordinateTag::new(1));
    graph.mapper.connect(tags.0, tags.1, Connection::Argument(Argument::Dest));
    assert_fails(no_dangling_mappings(&graph), &[name, control, coordinate], &[]);

    let mut other = graph.clone();
    assert_eq!(other.coordinates.add(DimensionKind::User.into()), tags.1);
    assert_fails(no_dangling_mappings(&other), &[name, control], &[coordinate]);

    assert_eq!(graph.control.add(Op::Kernel), tags.0);
    assert_fails(no_dangling_mappings(&graph), &[name, coordinate], &[control]);
    graph.coordinates.add(DimensionKind::User.into());
    assert_passes(no_dangling_mappings(&graph));
}

#[test]
fn only_a_tree_of_regions_is_walkable() {
    let mut graph = empty();
    let condition = graph.exprs.int(kgraph::Type::Bool, 1);
    let [kernel, branch] =
        [Op::Kernel, Op::Conditional { condition }].map(|op| graph.control.add(op));
    let [first, free, then, otherwise, after] = [(); 5].map(|()| graph.control.add(Op::Nop));
    for node in [first, free, branch, after] {
        graph.control.connect(kernel, BODY, node);
    }
    graph.control.connect(first, Sequence, branch);
    graph.control.connect(branch, Sequence, after);
    graph.control.connect(branch, BODY, then);
    graph.control.connect(branch, Contains(Region::Else), otherwise);
    assert_passes(graph.check());

    let outside = graph.control.add(Op::Nop);
    for (from, edge, to, cause) in [
        (then, Sequence, after, "two regions"),
        (after, Sequence, first, "cycle of length 3"),
        (after, Sequence, after, "cycle of length 1"),
        (first, Sequence, then, "two regions"),
        (then, Sequence, otherwise, "two regions"),
        (then, Sequence, free, "two regions"),
        (free, BODY, then, "two regions"),
        (then, BODY, branch, "cycle of length 2"),
        (kernel, Sequence, outside, "follows the root"),
        (kernel, Sequence, after, "follows the root"),
        (outside, Sequence, outside, "cycle of length 1"),
    ] {
        let mut broken = graph.clone();
        broken.control.connect(from, edge, to);
        let status = walkable_control_graph(&broken);
        assert!(status.violations[0].nodes.contains(&to), "{status}");
        assert_fails(status, &["Walkable Control Graph", cause], &[]);
        assert_fails(broken.check(), &[cause], &[]);
    }
}

#[test]
fn a_coordinate_is_not_set_to_the_value_that_it_has() {
    let nested = |values: &[(usize, i32)]| {
        let builder = Builder::new("test", Target::SM_80, 32);
        let coordinates = [(); 2]
            .map(|()| builder.edit(|graph| graph.coordinates.add(DimensionKind::Unroll.into())));
        let ops = values.iter().map(|&(which, value)| Op::SetCoordinate {
            coordinate: coordinates[which],
            value: builder.value(value).id(),
        });
        let ops: Vec<_> = ops.collect();
        let mut graph = builder.finish();
        let mut owner = ControlTag::new(1);
        for op in ops {
            let inner = graph.control.add(op);
            graph.control.connect(std::mem::replace(&mut owner, inner), BODY, inner);
        }
        assert_eq!(graph.check(), no_redundant_set_coordinates(&graph));
        graph.check()
    };
    assert_passes(nested(&[(0, 1), (1, 1), (0, 2), (0, 1)]));
    assert_fails(nested(&[(0, 1), (0, 1)]), &["Redundant SetCoordinate", "nodes 3, 2"], &[]);
    assert_fails(nested(&[(0, 1), (1, 5), (0, 1)]), &["nodes 4, 2"], &[]);
}

#[test]
fn edits_keep_the_order_and_never_reuse_a_tag() {
    let builder = Builder::new("test", Target::SM_80, 32);
    let first = builder.push(Op::Nop);
    let scope = builder.push(Op::Scope("middle".into()));
    let inner = builder.fill(scope, Region::Body, || builder.push(Op::Nop));
    let last = builder.push(Op::Nop);
    let mut graph = builder.finish();
    let coordinate = graph.coordinates.add(DimensionKind::Adhoc.into());
    graph.mapper.connect(inner, coordinate, Connection::Plain);
    assert_eq!(
        graph.mapper.connections(inner).collect::<Vec<_>>(),
        [(Connection::Plain, coordinate)]
    );

    graph.remove(scope);
    let before = graph.control.insert_before(first, Op::Nop);
    let after = graph.control.insert_after(first, Op::Nop);
    graph.remove(first);
    assert!(before > last && graph.control.get(inner).is_none());
    assert_eq!(graph.mapper.connections(inner).count(), 0);
    assert_passes(graph.check());
    assert_eq!(graph.control.schedule().unwrap().nodes()[1..], [before, after, last]);
}
