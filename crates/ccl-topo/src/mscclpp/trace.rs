//! Runs a plan without data, to find a deadlock or a graph of what happens before what.
//!
//! An edge means that each byte of the one event's cells is done before the same byte of the
//! other's. Where threads meet, that is so for all bytes. A packet passes on just its own.

use std::{collections::VecDeque, ops::Range};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::actions::{Action, Lane, Move, Mover, Unrolled};
use crate::{
    Rank,
    step::Site,
    verify::{self, Fault, Stall},
};

#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub(crate) from: u32,
    /// It does not make stores visible.
    pub(super) relaxed: bool,
}

pub(crate) struct Event {
    /// The block among all ranks' and its action, but for the start or the end of a kernel.
    pub(super) origin: Option<(u32, u32)>,
    /// The cells of its move's operands that it handles, if any.
    pub(crate) cells: Range<u32>,
    /// Whether it is a signal on its way to another rank.
    pub(crate) travels: bool,
    pub(crate) after: SmallVec<[Edge; 2]>,
}

/// A signal or a wait.
#[derive(Clone, Copy)]
pub(super) struct Use {
    /// The block and the thread.
    pub(super) by: (u32, u32),
    /// The thread's own event.
    pub(super) issued: u32,
    /// From the event by which it has taken effect.
    pub(super) done: Edge,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) signals: Vec<Use>,
    pub(super) waits: Vec<Use>,
    /// For each signal, from an event that follows it and all before it.
    counts: Vec<Edge>,
    /// For a port, what it has been asked since its last signal, that included.
    requests: Vec<Use>,
}

/// A complete run. Event r is the start of rank r's kernel, and the last events are their ends.
pub(crate) struct Trace<'u> {
    pub(crate) plan: &'u Unrolled,
    pub(crate) events: Vec<Event>,
    pub(super) semaphores: Vec<History>,
    /// Requests to a port by different threads, which this run took to come in order.
    pub(super) assumed: Vec<(u32, u32)>,
}

/// How to run.
#[derive(Clone, Copy, Default)]
pub(super) struct Policy {
    /// Blocks take turns at random, and not each as far as it gets.
    pub(super) seed: Option<u64>,
    pub(super) ignores_flushes: bool,
}

impl<'u> Trace<'u> {
    pub(super) fn new(plan: &'u Unrolled, policy: Policy) -> Result<Self, Fault> {
        let semaphores = plan.semaphores.iter().map(|_| History::default()).collect();
        let mut run = Run {
            trace: Self { plan, events: Vec::new(), semaphores, assumed: Vec::new() },
            policy,
            blocks: plan
                .blocks
                .iter()
                .map(|b| Progress { synced: b.rank.0, ..Progress::default() })
                .collect(),
            packets: FxHashMap::default(),
            waiters: FxHashMap::default(),
            runnable: (0..plan.blocks.len() as u32).collect(),
        };
        plan.starts.iter().for_each(|_| _ = run.add(None, []));
        run.finish()?;
        let mut last = vec![Vec::new(); plan.starts.len()];
        for (block, progress) in plan.blocks.iter().zip(&mut run.blocks) {
            last[block.rank.index()].extend(progress.gather());
        }
        for (start, last) in (0..).zip(last) {
            run.add(None, last.into_iter().chain([start]));
        }
        Ok(run.trace)
    }

    /// Some run, in which each block goes as far as it gets.
    pub(crate) fn any(plan: &'u Unrolled) -> Result<Self, Fault> {
        Self::new(plan, Policy::default())
    }

    pub(super) fn end_of(&self, rank: Rank) -> u32 {
        (self.events.len() - self.plan.starts.len()) as u32 + rank.0
    }

    pub(super) fn rank_of(&self, event: u32) -> Rank {
        match self.events[event as usize].origin {
            Some((block, _)) => self.plan.blocks[block as usize].rank,
            None => Rank(event.checked_sub(self.end_of(Rank(0))).unwrap_or(event)),
        }
    }

    /// The move that an event is a part of, and its block.
    pub(crate) fn work(&self, event: &Event) -> Option<(&'u Move, u32)> {
        let (block, action) = event.origin.filter(|_| !event.cells.is_empty())?;
        match &self.plan.blocks[block as usize].actions[action as usize].1 {
            Action::Move(step) => Some((step, block)),
            _ => None,
        }
    }

    pub(super) fn site(&self, event: u32) -> Option<Site> {
        let (block, action) = self.events[event as usize].origin?;
        Some(self.plan.blocks[block as usize].site(action as usize))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Awaited {
    Semaphore(u32),
    Packet(usize),
    Barrier(Rank, u32),
}

#[derive(Default)]
struct Progress {
    action: usize,
    /// The next cell of a move of packets.
    cell: u32,
    /// The event at which its threads last met, and the events since.
    synced: u32,
    since: Vec<u32>,
    /// Since then, each thread's last event of its own, and the last move of packets by cell.
    lanes: FxHashMap<u32, u32>,
    packet_moves: Vec<u32>,
    stall: Option<(Awaited, Stall)>,
}

impl Progress {
    /// All that its threads have done, for an event at which they meet.
    fn gather(&mut self) -> impl Iterator<Item = u32> + use<> {
        self.lanes.clear();
        self.packet_moves.clear();
        std::mem::take(&mut self.since).into_iter().chain([self.synced])
    }
}

struct Run<'u> {
    trace: Trace<'u>,
    policy: Policy,
    blocks: Vec<Progress>,
    /// The event that first wrote each cell of packets. A reader cannot tell a later one from it.
    packets: FxHashMap<usize, u32>,
    waiters: FxHashMap<Awaited, Vec<u32>>,
    runnable: VecDeque<u32>,
}

impl Run<'_> {
    fn finish(&mut self) -> Result<(), Fault> {
        let (plan, mut random) = (self.trace.plan, self.policy.seed.map(fastrand::Rng::with_seed));
        while !self.runnable.is_empty() {
            let turn = random.as_mut().map_or(0, |random| random.usize(..self.runnable.len()));
            let Some(block) = self.runnable.swap_remove_front(turn) else { break };
            let (own, actions) = (block as usize, &plan.blocks[block as usize].actions);
            while let Some((_, action)) = actions.get(self.blocks[own].action) {
                self.blocks[own].stall = self.act(block, action).err();
                if let Some((awaited, _)) = self.blocks[own].stall {
                    self.waiters.entry(awaited).or_default().push(block);
                    break;
                }
                self.blocks[own].action += 1;
                if random.as_mut().is_some_and(|random| random.u8(..8) == 0) {
                    self.runnable.push_back(block);
                    break;
                }
            }
        }
        match self.blocks.iter().position(|block| block.stall.is_some()) {
            Some(stuck) => Err(verify::deadlock(stuck as u32, |block| self.wait_of(block))),
            None => Ok(()),
        }
    }

    fn act(&mut self, block: u32, action: &Action) -> Result<(), (Awaited, Stall)> {
        match *action {
            Action::Sync => self.meet(block, &[]),
            Action::Barrier { id, blocks } => {
                let barrier = Awaited::Barrier(self.trace.plan.blocks[block as usize].rank, id);
                if self.waiters.get(&barrier).map_or(0, Vec::len) + 1 < blocks as usize {
                    return Err((barrier, Stall::Barrier(id)));
                }
                let others = self.waiters.remove(&barrier).unwrap_or_default();
                self.meet(block, &others);
            }
            Action::Signal { lane, by_port, relaxed } => self.signal(block, lane, by_port, relaxed),
            Action::Wait { lane, relaxed } => self.wait(block, lane, relaxed)?,
            Action::Flush { is_separate: true, .. } if self.policy.ignores_flushes => {}
            Action::Flush { lane, .. } => {
                let issued = self.issue(block, lane).issued;
                let flushed = self.after_requests(block, lane, issued);
                let again = self.issue(block, lane).issued;
                self.trace.events[again as usize].after.push(strong(flushed));
            }
            Action::Move(ref step) => self.move_data(block, step)?,
        }
        Ok(())
    }

    /// The threads of a block meet, with those of the blocks that were waiting for it.
    fn meet(&mut self, block: u32, waiting: &[u32]) {
        let all = || waiting.iter().chain([&block]).map(|&block| block as usize);
        let done: Vec<_> = all().flat_map(|block| self.blocks[block].gather()).collect();
        let event = self.add(Some(block), done);
        all().for_each(|block| self.blocks[block].synced = event);
        for &other in waiting {
            self.blocks[other as usize].action += 1;
            self.blocks[other as usize].stall = None;
            self.runnable.push_back(other);
        }
    }

    fn signal(&mut self, block: u32, lane: Lane, by_port: bool, relaxed: bool) {
        let (mut signal, id) = (self.issue(block, lane), lane.semaphore as usize);
        let from = match by_port {
            true => self.after_requests(block, lane, signal.issued),
            false => self.add(Some(block), [signal.issued]),
        };
        signal.done = Edge { from, relaxed };
        self.trace.events[from as usize].travels =
            matches!(self.trace.plan.semaphores[id].stall, Stall::Signal(_));
        let counted = self.add(Some(block), []);
        let history = &mut self.trace.semaphores[id];
        self.trace.events[counted as usize]
            .after
            .extend(history.counts.last().copied().into_iter().chain([signal.done]));
        history.counts.push(strong(counted));
        history.signals.push(signal);
        self.wake(Awaited::Semaphore(lane.semaphore));
    }

    fn wait(&mut self, block: u32, lane: Lane, relaxed: bool) -> Result<(), (Awaited, Stall)> {
        let id = lane.semaphore as usize;
        let (semaphore, history) = (&self.trace.plan.semaphores[id], &self.trace.semaphores[id]);
        let needed = usize::try_from(history.waits.len() as i64 - semaphore.initial).ok();
        let count = needed.map(|last| history.counts.get(last).copied().ok_or(()));
        let count = count
            .transpose()
            .map_err(|()| (Awaited::Semaphore(lane.semaphore), semaphore.stall))?;
        // Its own event, so that the signals that end the wait can be told from the thread's past.
        let ended = self.add(Some(block), count.map(|edge| edge.from));
        let wait = Use { done: Edge { from: ended, relaxed }, ..self.issue(block, lane) };
        let passed = self.issue(block, lane).issued;
        self.trace.events[passed as usize].after.push(wait.done);
        self.trace.semaphores[id].waits.push(wait);
        Ok(())
    }

    fn move_data(&mut self, block: u32, step: &Move) -> Result<(), (Awaited, Stall)> {
        let (plan, own) = (self.trace.plan, block as usize);
        let length = plan.length(step);
        match step.mover {
            Mover::Threads => {
                let event = self.add(Some(block), [self.blocks[own].synced]);
                self.blocks[own].since.push(event);
                self.handle(event, step, 0..length);
            }
            Mover::Port(lane) => {
                let request = self.issue(block, lane);
                let event = self.add(Some(block), [request.issued]);
                self.trace.semaphores[lane.semaphore as usize]
                    .requests
                    .push(Use { done: strong(event), ..request });
                self.handle(event, step, 0..length);
            }
            Mover::PacketThreads => {
                for cell in self.blocks[own].cell..length {
                    self.blocks[own].cell = cell;
                    let previous = self.blocks[own].packet_moves.get(cell as usize).copied();
                    let mut after = SmallVec::<[u32; 4]>::from_elem(
                        previous.unwrap_or(self.blocks[own].synced),
                        1,
                    );
                    for span in step.sources.iter().filter(|span| span.packets) {
                        let at = plan.first_cell(span) + cell as usize;
                        let missing =
                            || (Awaited::Packet(at), Stall::Packet(plan.place(span, cell)));
                        after.push(*self.packets.get(&at).ok_or_else(missing)?);
                    }
                    let event = self.add(Some(block), after);
                    let Progress { since, packet_moves, .. } = &mut self.blocks[own];
                    since.push(event);
                    packet_moves.resize(packet_moves.len().max(cell as usize + 1), event);
                    packet_moves[cell as usize] = event;
                    self.handle(event, step, cell..cell + 1);
                }
                self.blocks[own].cell = 0;
            }
        }
        Ok(())
    }

    /// Gives an event its cells, and lands the packets that it writes.
    fn handle(&mut self, event: u32, step: &Move, cells: Range<u32>) {
        for span in step.targets.iter().filter(|span| span.packets) {
            for cell in cells.clone() {
                let at = self.trace.plan.first_cell(span) + cell as usize;
                self.packets.entry(at).or_insert(event);
                self.wake(Awaited::Packet(at));
            }
        }
        self.trace.events[event as usize].cells = cells;
    }

    /// The next event of one thread.
    fn issue(&mut self, block: u32, lane: Lane) -> Use {
        let progress = &self.blocks[block as usize];
        let issued =
            self.add(Some(block), [*progress.lanes.get(&lane.thread).unwrap_or(&progress.synced)]);
        self.blocks[block as usize].lanes.insert(lane.thread, issued);
        self.blocks[block as usize].since.push(issued);
        Use { by: (block, lane.thread), issued, done: strong(issued) }
    }

    /// An event of the proxy, once a port has done what it was asked before `issued`.
    fn after_requests(&mut self, block: u32, lane: Lane, issued: u32) -> u32 {
        let (id, by) = (lane.semaphore as usize, (block, lane.thread));
        let requests = std::mem::take(&mut self.trace.semaphores[id].requests);
        let others = requests.iter().filter(|request| request.by != by);
        self.trace.assumed.extend(others.map(|request| (request.issued, issued)));
        let event = self.add(Some(block), requests.iter().map(|r| r.done.from).chain([issued]));
        self.trace.semaphores[id].requests.push(Use { by, issued, done: strong(event) });
        event
    }

    fn add(&mut self, block: Option<u32>, after: impl IntoIterator<Item = u32>) -> u32 {
        let origin = block.map(|block| (block, self.blocks[block as usize].action as u32));
        let after = after.into_iter().map(strong).collect();
        self.trace.events.push(Event { origin, cells: 0..0, travels: false, after });
        self.trace.events.len() as u32 - 1
    }

    fn wake(&mut self, awaited: Awaited) {
        self.runnable.extend(self.waiters.remove(&awaited).into_iter().flatten());
    }

    /// Where a block is stuck and on what, and a block that has that still to do.
    fn wait_of(&self, block: u32) -> Option<(Site, Stall, Option<u32>)> {
        let (plan, progress) = (self.trace.plan, &self.blocks[block as usize]);
        let (awaited, stall) = progress.stall?;
        let provides = |rank, action: &Action| match (action, awaited) {
            (Action::Signal { lane, .. }, Awaited::Semaphore(id)) => lane.semaphore == id,
            (&Action::Barrier { id, .. }, _) => awaited == Awaited::Barrier(rank, id),
            (Action::Move(step), Awaited::Packet(at)) => step.targets.iter().any(|span| {
                at.checked_sub(plan.first_cell(span))
                    .is_some_and(|cell| cell < plan.length(step) as usize)
            }),
            _ => false,
        };
        let provider = plan.blocks.iter().zip(&self.blocks).position(
            |(other, Progress { action, stall, .. })| {
                let has_arrived =
                    matches!(stall, Some((at @ Awaited::Barrier(..), _)) if *at == awaited);
                !has_arrived
                    && other.actions[*action..]
                        .iter()
                        .any(|(_, action)| provides(other.rank, action))
            },
        );
        Some((
            plan.blocks[block as usize].site(progress.action),
            stall,
            provider.map(|at| at as u32),
        ))
    }
}

const fn strong(from: u32) -> Edge {
    Edge { from, relaxed: false }
}
