//! Loop unrolling.

use super::{
    Pass, PassError,
    copy::{copy, replace, take, wrap},
    counted::Counted,
};
use crate::{
    ControlTag, ExprId, KernelGraph, Op, Region, Schedule, Type,
    coordinates::{Dimension, DimensionKind},
    expr::Substitution,
};

/// The most nodes that one unrolling may make.
const MAX_NODES: u64 = 1 << 22;

/// Repeats the body of a counted loop, each copy under an [`Op::SetCoordinate`] of a new `Unroll`
/// dimension. The copies have new tags, so treat inner loops first.
#[derive(Clone, Copy, Debug)]
pub struct Unroll {
    tag: ControlTag,
    factor: Option<u32>,
}

impl Unroll {
    /// Replaces a loop with literal bounds by a copy of its body for each trip.
    pub fn fully(for_loop: ControlTag) -> Self {
        Self { tag: for_loop, factor: None }
    }

    /// Makes each trip do the work of `factor`. A second loop does the rest, if there can be any.
    pub fn by(for_loop: ControlTag, factor: u32) -> Self {
        Self { tag: for_loop, factor: Some(factor) }
    }
}

impl Pass for Unroll {
    fn name(&self) -> &str {
        "Unroll"
    }

    fn apply(&self, graph: &mut KernelGraph) -> Result<(), PassError> {
        let (tag, schedule) = (self.tag, graph.control.schedule()?);
        let counted = Counted::at(graph, &schedule, tag)?;
        let trips = counted.trips(&graph.exprs);
        let count = self.factor.map(u64::from).or(trips);
        let count = count.ok_or_else(|| PassError::at(tag, "has no literal number of trips"))?;
        let size = count.saturating_mul(schedule.span(tag).len() as u64);
        if self.factor == Some(0) || size > MAX_NODES {
            return Err(PassError::at(tag, format!("cannot be unrolled {count} times")));
        }
        let from = if self.factor.is_some() { counted.index } else { counted.start };
        let mut copies = copies(graph, &schedule, &counted, from, count as i64);
        let value = counted.advanced(&mut graph.exprs, from, count as i64);
        let advance = Op::Assign { dest: counted.counter, value };
        if self.factor.is_none() {
            copies.push(graph.control.add(advance));
            replace(graph, tag, &copies);
            return Ok(());
        }

        let body = take(&mut graph.control, &schedule, tag, Region::Body);
        graph.control.link_region(tag, Region::Body, &copies);
        let increment = schedule.region(tag, Region::ForLoopIncrement)[0];
        let one_step = std::mem::replace(&mut graph.control[increment], advance);
        if count == 1 || trips.is_some_and(|trips| trips % count == 0) {
            body.into_iter().for_each(|old| graph.remove(old));
        } else {
            let condition = counted.reaches(&mut graph.exprs, counted.index, count as i64 - 1);
            let original = std::mem::replace(&mut graph.control[tag], Op::ForLoop { condition });
            let (rest, one_step) =
                (wrap(&mut graph.control, original, &body), graph.control.add(one_step));
            graph.control.link_region(rest, Region::ForLoopIncrement, &[one_step]);
            graph.control.link_after(tag, rest);
        }
        Ok(())
    }
}

/// The bodies of `count` trips, the first with the counter at `from`.
fn copies(
    graph: &mut KernelGraph,
    schedule: &Schedule,
    counted: &Counted,
    from: ExprId,
    count: i64,
) -> Vec<ControlTag> {
    let size = Some(graph.exprs.int(Type::I32, count));
    let coordinate = graph.coordinates.add(Dimension { size, ..DimensionKind::Unroll.into() });
    let trip = |trip| {
        let index = counted.advanced(&mut graph.exprs, from, trip);
        let mut counter = Substitution::new([(counted.counter, index)]);
        let body = copy(graph, schedule, counted.body(schedule), |op, exprs| {
            op.map_exprs(|id| counter.apply(exprs, id));
        });
        let value = graph.exprs.int(Type::I32, trip);
        wrap(&mut graph.control, Op::SetCoordinate { coordinate, value }, &body)
    };
    (0..count).map(trip).collect()
}
