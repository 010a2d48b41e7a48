//! Constraints on the shape of the graphs, which hold or fail whatever the nodes compute.

use rustc_hash::FxHashMap;

use crate::{
    ControlTag, KernelGraph, Op, Schedule, ScheduleError,
    expr::Time,
    violation::{ConstraintStatus, Violation},
};

/// Exactly one control node has no incoming edge.
pub fn single_control_root(graph: &KernelGraph) -> ConstraintStatus {
    let roots: Vec<_> = graph.control.roots().collect();
    let fault = (roots.len() != 1).then_some(ScheduleError::Roots(roots));
    fault.iter().map(|fault| violation("Single Control Root", fault)).collect()
}

/// Each node but a root is in exactly one region, Sequence edges stay within a region, and there is
/// no cycle: so a walk runs every node once.
pub fn walkable_control_graph(graph: &KernelGraph) -> ConstraintStatus {
    let faults = graph.control.walk().faults;
    faults.iter().map(|fault| violation("Walkable Control Graph", fault)).collect()
}

fn violation(constraint: &'static str, fault: &ScheduleError) -> Violation {
    Violation::new(constraint, fault.nodes(), fault.to_string())
}

/// Both ends of every mapping exist.
pub fn no_dangling_mappings(graph: &KernelGraph) -> ConstraintStatus {
    let mut status = ConstraintStatus::default();
    for (control, _, coordinate) in graph.mapper.iter() {
        let node = graph.control.contains(control).then_some(control);
        let mut dangles = |cause| status.extend([Violation::new("Dangling Mapping", node, cause)]);
        if node.is_none() {
            dangles(format!("Control node {control} does not exist."));
        }
        if graph.coordinates.get(coordinate).is_none() {
            dangles(format!("A mapping leads to coordinate node {coordinate}, which is absent."));
        }
    }
    status
}

/// No [`Op::SetCoordinate`] gives a coordinate the value that it already has there. A graph that
/// cannot be walked is left to [`walkable_control_graph`].
pub fn no_redundant_set_coordinates(graph: &KernelGraph) -> ConstraintStatus {
    let schedule = graph.control.schedule();
    schedule.iter().flat_map(|schedule| redundant_set_coordinates(graph, schedule)).collect()
}

pub(super) fn redundant_set_coordinates(
    graph: &KernelGraph,
    schedule: &Schedule,
) -> Vec<Violation> {
    let mut open: FxHashMap<_, Vec<(ControlTag, _)>> = FxHashMap::default();
    let mut violations = Vec::new();
    for (position, &tag) in schedule.nodes().iter().enumerate() {
        let Op::SetCoordinate { coordinate, value } = graph.control[tag] else { continue };
        let around = open.entry(coordinate).or_default();
        while around.pop_if(|(outer, _)| schedule.span(*outer).end <= position).is_some() {}
        // A register may have changed since the outer node read it, unless nothing ran between.
        if let Some(&(outer, _)) = around.last().filter(|&&(_, bound)| bound == value)
            && (schedule.span(outer).start + 1 == position
                || graph.exprs.contains(value) && graph.exprs.time(value) < Time::Run)
        {
            let cause = format!("coordinate {coordinate} already has this value");
            violations.push(Violation::new("Redundant SetCoordinate", [tag, outer], cause));
        }
        around.push((tag, value));
    }
    violations
}
