//! The rules, and their violations gathered so that one fault is one line.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{ControlTag, Violation, signature::BufferId};

/// One of the things that make a kernel safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Accesses to the same shared byte, of which one writes, are ordered.
    NoRaces,
    /// A proxy fence stands between an ordinary write and an asynchronous access.
    ProxyFence,
    /// What a whole wave or warpgroup must run, it runs together and with the same operands.
    Convergence,
    /// Arrivals and bytes add up to what each barrier expects.
    BarrierCounts,
    /// Each wait can see only the phase that it is meant for.
    BarrierPhases,
    /// A phase barrier is set up once and before any use, and its bytes hold nothing else.
    BarrierSetUp,
    /// Every wait ends.
    NoDeadlock,
    /// An accumulator is left alone until its products were awaited.
    AccumulatorWait,
    /// A matrix fence stands between any other use of an accumulator and a product.
    MatrixFence,
    /// Shared accesses stay in their buffer and their cluster.
    SharedBounds,
    /// Some of what a shared read reaches has been written.
    WrittenBeforeRead,
    /// The shared buffers fit the target.
    SharedLimit,
    /// No asynchronous work outlives its wave.
    FinishedAtExit,
    /// Another workgroup's memory is reached only while that workgroup is known to run.
    PeerLifetime,
    /// A kernel that may start early awaits earlier launches before any global access.
    AwaitLaunches,
    /// Zeroed scratch that is changed is also reset.
    ScratchReset,
}

impl Rule {
    /// The [`constraint`](Violation::constraint) of its violations.
    pub const fn name(self) -> &'static str {
        match self {
            Self::NoRaces => "No Shared Races",
            Self::ProxyFence => "Proxy Fence",
            Self::Convergence => "Convergence",
            Self::BarrierCounts => "Barrier Counts",
            Self::BarrierPhases => "Barrier Phases",
            Self::BarrierSetUp => "Barrier Set Up",
            Self::NoDeadlock => "No Deadlock",
            Self::AccumulatorWait => "Accumulator Wait",
            Self::MatrixFence => "Matrix Fence",
            Self::SharedBounds => "Shared Bounds",
            Self::WrittenBeforeRead => "Written Before Read",
            Self::SharedLimit => "Shared Limit",
            Self::FinishedAtExit => "Finished At Exit",
            Self::PeerLifetime => "Peer Lifetime",
            Self::AwaitLaunches => "Await Launches",
            Self::ScratchReset => "Scratch Reset",
        }
    }
}

/// A node, as a fault names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Site {
    pub(super) node: ControlTag,
    /// Counts the runs of lines without control flow or synchronisation.
    pub(super) stretch: u32,
}

/// A fault of one launch; or, in a proof, what could not be ruled out.
#[derive(Clone, Debug)]
pub(super) struct Alarm {
    pub(super) rule: Rule,
    pub(super) buffer: Option<BufferId>,
    /// The first two decide which violation it belongs to.
    pub(super) sites: Vec<Site>,
    pub(super) cause: String,
}

/// Violations of one rule, in one buffer and between the same stretches of code, are one.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) violations: Vec<Violation>,
    groups: FxHashMap<(Rule, Option<BufferId>, [u32; 2]), usize>,
    members: FxHashSet<(usize, ControlTag)>,
}

impl Findings {
    pub(super) fn report(
        &mut self,
        rule: Rule,
        buffer: Option<BufferId>,
        sites: &[Site],
        cause: impl FnOnce() -> String,
    ) {
        let mut stretches =
            [0, 1].map(|index| sites.get(index).map_or(u32::MAX, |site| site.stretch));
        stretches.sort_unstable();
        let index = *self.groups.entry((rule, buffer, stretches)).or_insert_with(|| {
            self.violations.push(Violation::new(rule.name(), [], cause()));
            self.violations.len() - 1
        });
        let nodes = sites.iter().map(|site| site.node);
        self.violations[index]
            .nodes
            .extend(nodes.filter(|&node| self.members.insert((index, node))));
    }
}
