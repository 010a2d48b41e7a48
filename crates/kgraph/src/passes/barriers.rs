//! Barrier placement.
//!
//! Each node is summarised from the inside out, by the accesses that reach its start and its end
//! without passing a barrier. A barrier goes before a node whose start clashes with what precedes it.

use std::{collections::BTreeSet, ops::BitOr};

use rustc_hash::FxHashSet;

use super::{Pass, PassError, copy::take, dependencies::Dependencies};
use crate::{
    Access, ControlTag, IdVec, KernelGraph, Op, Region, Schedule, Type,
    op::{Fence, Queue},
    signature::BufferId,
};

/// Adds workgroup barriers between the writes and the reads of each shared buffer, in both
/// directions and round loops, and between the uses of buffers that overlap.
///
/// An asynchronous access counts from its start against earlier accesses, and from its queue's wait
/// against later ones. A read through the asynchronous proxy also gets its fence. No barrier goes
/// where threads may diverge. Writes to one buffer with no read between are taken to hit different
/// bytes, and buffers that tensor loads fill are left to their phase barriers. The check that ends
/// a [`Pipeline`](super::Pipeline) reports any race that remains.
#[derive(Clone, Copy, Debug)]
pub struct PlaceBarriers;

/// Sets of shared buffers. Past 64, buffers share bits, which costs only extra barriers.
#[derive(Clone, Copy, Default)]
struct Uses {
    read: u64,
    written: u64,
    /// Written by copies that have been awaited.
    landed: u64,
}

/// What a node or a sequence looks like from outside.
#[derive(Clone, Copy, Default)]
struct Summary {
    /// Earlier uses that need a barrier before it.
    forbids: Uses,
    /// Whether some of that is for a read through the asynchronous proxy.
    needs_fence: bool,
    /// Its uses that no barrier of its own follows.
    leaves: Uses,
    /// Whether every path through it has a barrier.
    separates: bool,
}

impl BitOr for Uses {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        let (read, written) = (self.read | other.read, self.written | other.written);
        Self { read, written, landed: self.landed | other.landed }
    }
}

impl Uses {
    fn meets(self, other: Self) -> bool {
        self.read & other.read | self.written & other.written | self.landed & other.landed != 0
    }
}

impl Summary {
    const BARRIER: Self = {
        let none = Uses { read: 0, written: 0, landed: 0 };
        Self { forbids: none, needs_fence: false, leaves: none, separates: true }
    };

    fn or(self, other: Self) -> Self {
        Self {
            forbids: self.forbids | other.forbids,
            needs_fence: self.needs_fence || other.needs_fence,
            leaves: self.leaves | other.leaves,
            separates: self.separates && other.separates,
        }
    }

    fn then(self, next: Self) -> Self {
        let both = self.or(next);
        Self {
            leaves: if next.separates { next.leaves } else { both.leaves },
            separates: self.separates || next.separates,
            ..if self.separates { self } else { both }
        }
    }
}

struct Placer<'g> {
    graph: &'g KernelGraph,
    schedule: &'g Schedule,
    /// For each buffer: its own bit, and those of all that it overlaps. Both are 0 if it is left alone.
    bits: IdVec<BufferId, (u64, u64)>,
    /// What a wait on each queue may finish.
    queued: Vec<(Queue, Uses)>,
    summaries: IdVec<ControlTag, Summary>,
    barrier_before: IdVec<ControlTag, bool>,
}

impl Pass for PlaceBarriers {
    fn name(&self) -> &str {
        "PlaceBarriers"
    }

    fn apply(&self, graph: &mut KernelGraph) -> Result<(), PassError> {
        let schedule = graph.control.schedule()?;
        let divergent = Dependencies::new(graph, &schedule).divergent();
        let mut placer = Placer::new(graph, &schedule);
        for &tag in schedule.nodes().iter().rev() {
            placer.summaries[tag] = placer.summarise(tag, !divergent[tag]);
        }
        let Placer { summaries, barrier_before, .. } = placer;
        let barrier = Op::Barrier { id: graph.exprs.int(Type::I32, 0), waves: graph.waves() };
        let marked = schedule.nodes().iter().filter(|&&tag| barrier_before[tag]);
        let regions: BTreeSet<_> = marked.filter_map(|&tag| schedule.parent(tag)).collect();
        // Each becomes a chain, since a barrier separates only nodes that are ordered against it.
        for (owner, region) in regions {
            let mut chain = Vec::new();
            for tag in take(&mut graph.control, &schedule, owner, region) {
                if barrier_before[tag] {
                    let fence = summaries[tag].needs_fence.then_some(Op::Fence(Fence::AsyncProxy));
                    chain.extend(
                        fence.into_iter().chain([barrier.clone()]).map(|op| graph.control.add(op)),
                    );
                }
                chain.push(tag);
            }
            graph.control.link_region(owner, region, &chain);
        }
        Ok(())
    }
}

impl<'g> Placer<'g> {
    fn new(graph: &'g KernelGraph, schedule: &'g Schedule) -> Self {
        let (signature, tags) = (&graph.signature, graph.control.tag_count());
        let phased = graph.control.nodes().filter_map(|(_, op)| match op {
            Op::TensorLoad { to, .. } | Op::StoreAsync { to, .. } => Some(to.buffer),
            _ => None,
        });
        let phased: FxHashSet<_> = phased.collect();
        let shared = signature
            .buffers
            .iter()
            .filter(|(id, buffer)| buffer.shared().is_some() && !phased.contains(id));
        let shared: Vec<_> =
            shared.zip(0..).map(|((id, _), bit)| (id, 1u64.rotate_left(bit))).collect();
        let mut bits = IdVec::filled(signature.buffers.len(), (0, 0));
        for &(id, own) in &shared {
            let overlapping = shared.iter().filter(|(other, _)| signature.overlap(id, *other));
            bits[id] = (own, overlapping.fold(0, |all, (_, bit)| all | bit));
        }
        let (summaries, barrier_before) =
            (IdVec::filled(tags, Summary::default()), IdVec::filled(tags, false));
        let mut placer =
            Self { graph, schedule, bits, queued: Vec::new(), summaries, barrier_before };
        for queue in [Queue::Copy, Queue::Matrix, Queue::TensorStore] {
            let started = graph.control.nodes().filter(|(_, op)| op.queue() == Some(queue));
            let Uses { read, written, .. } =
                started.fold(Uses::default(), |all, (_, op)| all | placer.accesses(op).leaves);
            placer.queued.push((queue, Uses { read, written: 0, landed: written }));
        }
        placer
    }

    /// The summary of a node whose contents have theirs. Barriers may go inside if it is `uniform`.
    fn summarise(&mut self, tag: ControlTag, uniform: bool) -> Summary {
        let (op, schedule) = (&self.graph.control[tag], self.schedule);
        let region = |region| schedule.region(tag, region);
        let mut sequence = |nodes: &[_], before| self.sequence(nodes, before, uniform);
        let nothing = Summary::default();
        match *op {
            Op::Conditional { .. } => {
                sequence(region(Region::Body), nothing).or(sequence(region(Region::Else), nothing))
            }
            Op::ForLoop { .. } | Op::DoWhile { .. } => {
                let trip = [region(Region::Body), region(Region::ForLoopIncrement)].concat();
                let start = sequence(region(Region::Initialize), nothing);
                let first = sequence(&trip, start);
                sequence(&trip, first);
                let trip = sequence(&trip, nothing);
                start.then(if matches!(op, Op::DoWhile { .. }) { trip } else { trip.or(nothing) })
            }
            _ if !op.regions().is_empty() => sequence(region(Region::Body), nothing),
            Op::Barrier { waves, .. } if waves == self.graph.waves() => Summary::BARRIER,
            Op::Wait { queue, .. } => {
                let finished = self.queued.iter().find(|(known, _)| *known == queue);
                Summary { leaves: finished.map_or(nothing.leaves, |&(_, uses)| uses), ..nothing }
            }
            _ if op.queue().is_some() => Summary { leaves: nothing.leaves, ..self.accesses(op) },
            _ => self.accesses(op),
        }
    }

    /// The summary of `before` and then `nodes`, with barriers where they clash if `may_place`.
    fn sequence(&mut self, nodes: &[ControlTag], before: Summary, may_place: bool) -> Summary {
        nodes.iter().fold(before, |so_far, &tag| {
            let next = self.summaries[tag];
            self.barrier_before[tag] |= may_place && so_far.leaves.meets(next.forbids);
            if self.barrier_before[tag] { so_far.then(Summary::BARRIER) } else { so_far }.then(next)
        })
    }

    /// The summary of a node's own accesses, as if they were instant.
    fn accesses(&self, op: &Op) -> Summary {
        let mut summary = Summary::default();
        op.for_each_address(|at, access| {
            let ((own, all), Summary { forbids, leaves, .. }) =
                (self.bits[at.buffer], &mut summary);
            match access {
                Access::Read => {
                    leaves.read |= own;
                    *forbids = *forbids | Uses { read: 0, written: all, landed: all };
                    summary.needs_fence |= own != 0 && op.queue().is_some();
                }
                Access::Write | Access::Atomic => {
                    leaves.written |= own;
                    *forbids = *forbids | Uses { read: all, written: all & !own, landed: all };
                }
                Access::Phase => {}
            }
        });
        summary
    }
}
