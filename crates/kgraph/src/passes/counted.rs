//! Loops whose trips can be counted before they start.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::PassError;
use crate::{
    ControlTag, ExprId, Exprs, KernelGraph, Op, Region, Schedule,
    expr::{Binary, Expr, Substitution, VarId, Vars},
};

/// `for (counter = start; counter < end; counter += step)`, as [`Builder::for_range`] writes it.
///
/// [`Builder::for_range`]: crate::Builder::for_range
#[derive(Clone, Copy)]
pub(super) struct Counted {
    pub(super) tag: ControlTag,
    pub(super) counter: VarId,
    /// The counter as an expression.
    pub(super) index: ExprId,
    pub(super) start: ExprId,
    pub(super) end: ExprId,
    pub(super) step: ExprId,
}

impl Counted {
    /// The loop at `tag`, whose body must leave its counter, end and step alone.
    pub(super) fn at(
        graph: &mut KernelGraph,
        schedule: &Schedule,
        tag: ControlTag,
    ) -> Result<Self, PassError> {
        let counted = Self::header(graph, schedule, tag);
        counted.filter(|counted| counted.is_steady(graph, schedule)).ok_or_else(|| {
            PassError::at(tag, "is no loop that counts up by a fixed step to a fixed end")
        })
    }

    /// The loop at `tag`, whatever its body does.
    pub(super) fn header(
        graph: &mut KernelGraph,
        schedule: &Schedule,
        tag: ControlTag,
    ) -> Option<Self> {
        let KernelGraph { control, exprs, .. } = graph;
        let &Op::ForLoop { condition } = control.get(tag)? else { return None };
        let Expr::Binary(Binary::Lt, index, end) = exprs[condition] else { return None };
        let Expr::Var(counter) = exprs[index] else { return None };
        let assigned = |region| match *schedule.region(tag, region) {
            [only]
                if let Op::Assign { dest, value } = control[only]
                    && dest == counter =>
            {
                Some(value)
            }
            _ => None,
        };
        let (start, next) = (assigned(Region::Initialize)?, assigned(Region::ForLoopIncrement)?);
        let zero = exprs.int(exprs.ty(index), 0);
        let step = Substitution::new([(counter, zero)]).apply(exprs, next);
        let counts_up = exprs.ty(index) != crate::Type::F32 && exprs.range(step).max > 0;
        (counts_up && exprs.binary(Binary::Add, index, step) == next).then_some(Self {
            tag,
            counter,
            index,
            start,
            end,
            step,
        })
    }

    pub(super) fn is_steady(&self, graph: &KernelGraph, schedule: &Schedule) -> bool {
        let written = written(graph, self.body(schedule));
        let (mut steady, mut seen) = (!written.contains(&self.counter), FxHashSet::default());
        for id in [self.end, self.step] {
            let fixed = |var| var != self.counter && !written.contains(&var);
            graph.exprs.for_each_var(id, &mut seen, |var| steady &= fixed(var));
        }
        steady
    }

    /// All that is in the body, in program order.
    pub(super) fn body<'s>(&self, schedule: &'s Schedule) -> &'s [ControlTag] {
        schedule.contents(self.tag, Region::Body)
    }

    /// How many trips there are, if that is known now.
    pub(super) fn trips(&self, exprs: &Exprs) -> Option<u64> {
        let span = exprs.as_int(self.end)?.checked_sub(exprs.as_int(self.start)?)?;
        Some((span.max(0) as u64).div_ceil(exprs.as_int(self.step)? as u64))
    }

    /// `from + trips * step`.
    pub(super) fn advanced(&self, exprs: &mut Exprs, from: ExprId, trips: i64) -> ExprId {
        let trips = exprs.int(exprs.ty(self.step), trips);
        let distance = exprs.binary(Binary::Mul, self.step, trips);
        exprs.binary(Binary::Add, from, distance)
    }

    /// Whether the loop still runs `trips` after the counter was `from`. The end is lowered, since
    /// raising the counter could overflow.
    pub(super) fn reaches(&self, exprs: &mut Exprs, from: ExprId, trips: i64) -> ExprId {
        let end = self.advanced(exprs, self.end, -trips);
        exprs.binary(Binary::Lt, from, end)
    }
}

/// The registers that these nodes set.
pub(super) fn written(graph: &KernelGraph, nodes: &[ControlTag]) -> BTreeSet<VarId> {
    let runs: FxHashSet<_> = nodes.iter().filter_map(|&tag| graph.control[tag].written()).collect();
    runs.into_iter().flat_map(Vars::iter).collect()
}
