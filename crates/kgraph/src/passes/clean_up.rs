//! Removes what has no effect.

use super::{
    Pass, PassError,
    copy::{replace, take},
    counted::Counted,
    dependencies::Dependencies,
};
use crate::{
    Access, ControlEdge, ControlGraph, ControlTag, KernelGraph, NodeOrder, Op, Region, Schedule,
};

/// Resolves literal conditions, opens loops of no or one trip, and removes nodes whose results are
/// never used and edges that others imply. A loop without effects is taken to end.
#[derive(Clone, Copy, Debug)]
pub struct CleanUp;

impl Pass for CleanUp {
    fn name(&self) -> &str {
        "CleanUp"
    }

    fn apply(&self, graph: &mut KernelGraph) -> Result<(), PassError> {
        let schedule = graph.control.schedule()?;
        for &tag in schedule.nodes() {
            if let Some(regions) = run_once(graph, &schedule, tag) {
                let kept =
                    regions.iter().flat_map(|&r| take(&mut graph.control, &schedule, tag, r));
                let kept: Vec<_> = kept.collect();
                replace(graph, tag, &kept);
            }
        }
        remove_unused(graph)?;
        remove_implied_edges(&mut graph.control)
    }
}

/// The regions that run exactly once, if the node is known to run no others.
fn run_once(
    graph: &mut KernelGraph,
    schedule: &Schedule,
    tag: ControlTag,
) -> Option<&'static [Region]> {
    use Region::*;
    let literal = |condition| graph.exprs.as_int(condition).map(|value| value != 0);
    match *graph.control.get(tag)? {
        Op::Conditional { condition } => Some(if literal(condition)? { &[Body] } else { &[Else] }),
        Op::Assert { condition } if literal(condition)? => Some(&[]),
        Op::DoWhile { condition } if !literal(condition)? => Some(&[Body]),
        Op::ForLoop { condition } if literal(condition) == Some(false) => Some(&[Initialize]),
        Op::ForLoop { .. } => {
            let counted = Counted::header(graph, schedule, tag)?;
            match counted.trips(&graph.exprs)? {
                0 => Some(&[Initialize]),
                1 if counted.is_steady(graph, schedule) => {
                    Some(&[Initialize, Body, ForLoopIncrement])
                }
                _ => None,
            }
        }
        _ => None,
    }
}

fn remove_unused(graph: &mut KernelGraph) -> Result<(), PassError> {
    let schedule = graph.control.schedule()?;
    let roots = graph.control.nodes().filter(|(_, op)| has_effect(op)).map(|(tag, _)| tag);
    let needed = Dependencies::new(graph, &schedule).needed(roots, |_| true);
    for &tag in schedule.nodes() {
        if !needed[tag] && graph.control.contains(tag) {
            graph.remove(tag);
        }
    }
    Ok(())
}

/// Whether it does more than set registers and run its regions.
fn has_effect(op: &Op) -> bool {
    let mut writes = false;
    op.for_each_address(|_, access| writes |= access != Access::Read);
    let other = matches!(
        op,
        Op::Kernel | Op::Assert { .. } | Op::PrefetchTile(_) | Op::Prefetch(_) | Op::PrefetchMap(_)
    );
    writes || other || op.synchronises() || op.queue().is_some()
}

fn remove_implied_edges(control: &mut ControlGraph) -> Result<(), PassError> {
    let joins =
        control.nodes().map(|(tag, _)| tag).filter(|&tag| control.incoming(tag).nth(1).is_some());
    let joins: Vec<_> = joins.collect();
    if joins.is_empty() {
        return Ok(());
    }
    let order = control.order()?;
    let mut implied = Vec::new();
    for tag in joins {
        for (edge, from) in control.incoming(tag) {
            let implies = |(other_edge, other)| {
                other_edge == ControlEdge::Sequence
                    && (edge != ControlEdge::Sequence
                        || order.compare(from, other) == Some(NodeOrder::LeftFirst))
            };
            // Trying only the newest edges keeps a wide join from taking quadratic time.
            implied
                .extend(control.incoming(tag).take(64).any(implies).then_some((from, edge, tag)));
        }
    }
    implied.into_iter().for_each(|(from, edge, to)| control.disconnect(from, edge, to));
    Ok(())
}
