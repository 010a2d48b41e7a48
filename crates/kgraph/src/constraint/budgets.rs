//! Register budgets. A raise waits until other waves of the workgroup have given the registers up,
//! so it must fit beside the most that they can hold when they in turn have to wait, or end.

use std::ops::Range;

use crate::{ControlTag, KernelGraph, Op, Schedule, violation::Violation};

/// The most registers that a thread has. They are dealt in eights.
pub(super) const MOST_REGISTERS: u32 = 256;

/// The roles whose budget is above the one that their waves had before, in program order. Fails as
/// [`well_formed`](super::well_formed) does if a budget could hang or is undefined.
pub fn register_raises(
    graph: &KernelGraph,
    schedule: &Schedule,
) -> Result<Vec<ControlTag>, Violation> {
    raises(graph, schedule).map_err(|violation| violation.located(graph))
}

pub(super) fn raises(
    graph: &KernelGraph,
    schedule: &Schedule,
) -> Result<Vec<ControlTag>, Violation> {
    let mut pool = Pool::new(graph);
    let kernel = Context { waves: 0..pool.waves.len(), is_in_branch: false, is_in_loop: false };
    let mut open: Vec<(usize, Context)> = Vec::new();
    for (position, &tag) in schedule.nodes().iter().enumerate() {
        while open.pop_if(|(end, _)| *end <= position).is_some() {}
        let op = &graph.control[tag];
        let context = open.last().map_or(&kernel, |(_, context)| context).within(op);
        pool.run(tag, op, &context)?;
        if !op.regions().is_empty() {
            open.push((schedule.span(tag).end, context));
        }
    }
    pool.meet()?;
    Ok(pool.raises)
}

/// Who runs a node, and whether exactly once.
#[derive(Clone)]
struct Context {
    waves: Range<usize>,
    is_in_branch: bool,
    is_in_loop: bool,
}

impl Context {
    fn within(&self, op: &Op) -> Self {
        let mut inner = self.clone();
        match op {
            Op::Role { waves, .. } => {
                let start = (waves.start as usize).clamp(self.waves.start, self.waves.end);
                inner.waves = start..(waves.end as usize).clamp(start, self.waves.end);
            }
            Op::Conditional { .. } => inner.is_in_branch = true,
            Op::ForLoop { .. } | Op::DoWhile { .. } => inner.is_in_loop = true,
            _ => {}
        }
        inner
    }

    fn runs_once(&self) -> bool {
        !self.is_in_branch && !self.is_in_loop
    }
}

#[derive(Clone)]
struct Wave {
    budget: u32,
    /// Its largest budget at any wait since all waves last met.
    held: u32,
    has_waited_since_budget: bool,
}

impl Wave {
    fn wait(&mut self) {
        self.held = self.held.max(self.budget);
    }
}

/// The workgroup's registers, counted for one thread of each wave.
struct Pool {
    /// What each wave starts with.
    share: u32,
    group_waves: usize,
    waves: Vec<Wave>,
    raises: Vec<ControlTag>,
    /// The raises since all waves last met, each with its waves and budget.
    pending: Vec<(ControlTag, Range<usize>, u32)>,
    has_changed_since_meeting: bool,
    has_changed_since_cluster_arrival: bool,
}

impl Pool {
    fn new(graph: &KernelGraph) -> Self {
        let KernelGraph { target, signature, .. } = graph;
        // Each wave of a warpgroup draws on its own part of the register file.
        let group = u64::from(target.warpgroup_waves.max(1));
        let resident = u64::from(graph.waves()) * u64::from(signature.occupancy);
        let threads = resident.next_multiple_of(group).saturating_mul(target.lanes.into());
        let share = (u64::from(target.registers) / threads.max(1)) as u32;
        let share = share.min(MOST_REGISTERS) / 8 * 8;
        let wave = Wave { budget: share, held: 0, has_waited_since_budget: true };
        Self {
            share,
            group_waves: group as usize,
            waves: vec![wave; graph.waves() as usize],
            raises: Vec::new(),
            pending: Vec::new(),
            has_changed_since_meeting: false,
            has_changed_since_cluster_arrival: false,
        }
    }

    fn run(&mut self, tag: ControlTag, op: &Op, context: &Context) -> Result<(), Violation> {
        let is_for_all = context.waves.len() == self.waves.len();
        let is_certain = is_for_all && context.runs_once();
        match *op {
            Op::Role { registers: Some(budget), .. } => self
                .change(tag, budget, context)
                .map_err(|cause| Violation::new(NAME, [tag], cause))?,
            Op::Barrier { waves, .. } if is_certain && waves as usize == self.waves.len() => {
                self.meet()?
            }
            Op::ClusterArrive { .. } if is_certain => {
                self.has_changed_since_cluster_arrival = false
            }
            Op::ClusterWait if is_certain && !self.has_changed_since_cluster_arrival => {
                self.meet()?
            }
            Op::Barrier { .. } | Op::ClusterWait | Op::PhaseWait { .. } => self.wait(context),
            // The loop may poll.
            Op::Load { acquire: true, .. } | Op::AtomicAdd { .. } | Op::AtomicMax { .. }
                if context.is_in_loop =>
            {
                self.wait(context)
            }
            _ => {}
        }
        Ok(())
    }

    fn change(&mut self, tag: ControlTag, budget: u32, context: &Context) -> Result<(), &str> {
        let Range { start, end } = context.waves;
        let own = &mut self.waves[start..end];
        let is_raise = own.iter().any(|wave| wave.budget < budget);
        if !context.runs_once() {
            return Err("a register budget must not be in a loop or a branch");
        }
        if start % self.group_waves != 0 || end % self.group_waves != 0 {
            return Err("the roles around a register budget must keep its groups whole");
        }
        if is_raise && own.iter().any(|wave| wave.budget > budget) {
            return Err("the budget raises some waves' registers and lowers others'");
        }
        if own.iter().any(|wave| !wave.has_waited_since_budget) {
            return Err("a barrier must stand between two register budgets of a wave");
        }
        for wave in own {
            if is_raise {
                wave.wait();
            }
            (wave.budget, wave.has_waited_since_budget) = (budget, false);
        }
        if is_raise {
            self.raises.push(tag);
            self.pending.push((tag, start..end, budget));
        }
        (self.has_changed_since_meeting, self.has_changed_since_cluster_arrival) = (true, true);
        Ok(())
    }

    /// Any wait is taken to depend on the wave that raises, unless that wave has passed it too.
    fn wait(&mut self, context: &Context) {
        if context.waves.len() == self.waves.len() && !self.has_changed_since_meeting {
            return;
        }
        for wave in &mut self.waves[context.waves.clone()] {
            wave.wait();
            wave.has_waited_since_budget = true;
        }
    }

    /// All waves meet or end, which they can only once each raise so far has been granted.
    fn meet(&mut self) -> Result<(), Violation> {
        self.waves.iter_mut().for_each(Wave::wait);
        let available = u64::from(self.share) * self.waves.len() as u64;
        let held = |waves: &[Wave]| waves.iter().map(|wave| u64::from(wave.held)).sum::<u64>();
        for (tag, waves, budget) in self.pending.drain(..) {
            for group in self.waves[waves].chunks(self.group_waves) {
                let others = held(&self.waves) - held(group);
                let left = available.saturating_sub(others) / group.len() as u64;
                if left < budget.into() {
                    let cause = format!(
                        "the role may wait for ever for {budget} registers: each thread starts \
                         with {}, and the other waves may leave only {left} when they wait or end",
                        self.share
                    );
                    return Err(Violation::new(NAME, [tag], cause));
                }
            }
        }
        for wave in &mut self.waves {
            (wave.held, wave.has_waited_since_budget) = (0, true);
        }
        self.has_changed_since_meeting = false;
        Ok(())
    }
}

pub(super) const NAME: &str = "Well Formed";
