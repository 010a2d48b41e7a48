//! What a walk records: the states of a cluster, and the events that lead from each to the next.

use std::ops::Range;

use petgraph::graph::{DiGraph, NodeIndex};

use super::{
    areas::{Area, Shapes},
    demands::Demands,
    findings::{Alarm, Site},
    interner::Interner,
    term::Mask,
};
use crate::{
    id::define_id,
    op::{Fence, MemoryScope, Queue},
    signature::BufferId,
};

define_id! {
    /// Names some [`Lanes`].
    #[expect(unreachable_pub)]
    LanesId
}
define_id! {
    /// Names an [`Access`].
    #[expect(unreachable_pub)]
    AccessId
}
define_id! {
    /// Names a phase barrier of the cluster.
    #[expect(unreachable_pub)]
    BarrierId
}
define_id! {
    /// Names some waves that meet.
    #[expect(unreachable_pub)]
    MeetingId
}

/// A wave's index in the cluster.
pub(super) type WaveId = u32;
/// The index of a line of the program.
pub(super) type LineId = u32;

/// Some lanes of one wave.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lanes {
    pub(super) wave: WaveId,
    pub(super) mask: Mask,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum AccessKind {
    Load,
    Store,
    Copy,
    StoreAsync,
    TensorLoad,
    TensorStore,
    Product,
}

impl AccessKind {
    pub(super) fn writes(self) -> bool {
        self.is_ordinary_write() || self == Self::TensorLoad
    }

    /// Whether it is over when the phase that it counts on is.
    pub(super) fn counts_on_phase(self) -> bool {
        matches!(self, Self::StoreAsync | Self::TensorLoad)
    }

    pub(super) fn is_proxied(self) -> bool {
        matches!(self, Self::TensorLoad | Self::TensorStore | Self::Product)
    }

    pub(super) fn is_ordinary_write(self) -> bool {
        matches!(self, Self::Store | Self::Copy | Self::StoreAsync)
    }

    pub(super) fn queue(self) -> Option<Queue> {
        match self {
            Self::Copy => Some(Queue::Copy),
            Self::TensorStore => Some(Queue::TensorStore),
            Self::Product => Some(Queue::Matrix),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Load => "a read",
            Self::Store => "a write",
            Self::Copy => "an asynchronous copy",
            Self::StoreAsync => "an asynchronous store",
            Self::TensorLoad => "a tensor load",
            Self::TensorStore => "a tensor store",
            Self::Product => "a matrix product",
        }
    }
}

/// Shared bytes that some lanes reach, once or again and again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub(super) lanes: LanesId,
    pub(super) kind: AccessKind,
    pub(super) rank: u32,
    pub(super) buffer: BufferId,
    pub(super) area: Area,
    /// Given when each node's accesses are kept apart, so that they can be blamed.
    pub(super) node: Option<Site>,
}

/// Where a phase barrier is, as its first use named it.
#[derive(Clone, Copy)]
pub(super) struct BarrierPlace {
    pub(super) buffer: BufferId,
    pub(super) offset: i64,
}

/// A use of a phase barrier.
#[derive(Clone, Copy)]
pub(super) struct PhaseUse {
    pub(super) lanes: LanesId,
    pub(super) barrier: BarrierId,
    /// Those that set it up.
    pub(super) set_up: LanesId,
    /// That of its present phase.
    pub(super) parity: bool,
    pub(super) scope: MemoryScope,
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    Access(AccessId),
    /// The access's bytes count on the phase.
    Land(AccessId, PhaseUse),
    /// Lanes reach into a rank, which must be running: to arrive at this barrier, or else for data.
    Visit(LanesId, u32, Option<BarrierId>),
    SetUp(LanesId),
    Arrive(PhaseUse),
    /// A wait for the phase before the present one ends.
    Pass(PhaseUse),
    /// The phase of this parity ends.
    EndPhase(BarrierId, bool),
    /// The waves, or the lanes of one, order all their memory: at a barrier, with its id.
    Meet(MeetingId, Option<u32>),
    /// The wave arrives at the cluster's barrier, releasing its writes or not.
    ClusterArrive(WaveId, bool),
    ClusterOpen,
    ClusterPass(WaveId),
    Commit(LanesId, Queue),
    Wait(LanesId, Queue, u32),
    Fence(LanesId, Fence),
    AwaitLaunches(LanesId),
    Demand(LanesId, Demands),
    /// Products start on these accumulators.
    Products(WaveId, Demands),
    /// The events up to the matching `Close` concern this wave alone, and may not happen.
    Open(WaveId),
    /// As `Open`, right after a `Close`, for events that happen only if those before it did not.
    Otherwise(WaveId),
    /// If it is `true`, they may also happen any number of times.
    Close(bool),
    Exit(WaveId),
    /// All waves have ended.
    End,
    /// An index of the trace's alarms.
    Alarm(u32),
}

#[derive(Default)]
pub(super) struct Trace {
    /// The first node is the kernel's start, and the second its end. An edge has its events.
    pub(super) graph: DiGraph<(), Range<usize>>,
    pub(super) events: Vec<(Event, LineId)>,
    pub(super) lanes: Interner<LanesId, Lanes>,
    /// Each with the first node that makes it.
    pub(super) accesses: Interner<AccessId, Access, Site>,
    /// By rank and address.
    pub(super) barriers: Interner<BarrierId, (u32, i64), BarrierPlace>,
    pub(super) meetings: Interner<MeetingId, Vec<WaveId>>,
    pub(super) alarms: Vec<Alarm>,
    pub(super) shapes: Shapes,
    /// Whether a write was left out, because a launch did not settle its address.
    pub(super) lacks_writes: bool,
}

impl Trace {
    pub(super) fn start() -> NodeIndex {
        NodeIndex::new(0)
    }

    pub(super) fn end() -> NodeIndex {
        NodeIndex::new(1)
    }
}
