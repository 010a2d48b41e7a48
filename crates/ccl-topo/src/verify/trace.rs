//! Runs a program without data, to find a deadlock or one order in which it finishes.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Fault, Stall};
use crate::{
    Rank,
    program::{Block, Program, Step},
    step::Site,
};

/// One chunk of one step, or a step that handles none.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    /// Counted over all ranks.
    pub(crate) block: u32,
    pub(crate) step: u32,
    /// Which of the step's chunks.
    pub(crate) part: u32,
    /// The event that sent what it receives.
    pub(crate) sender: Option<u32>,
    /// The event that ended its wait.
    pub(crate) publisher: Option<u32>,
}

/// A complete run: each event comes after all that it waits for.
pub(crate) struct Trace<'p> {
    pub(crate) wiring: Wiring<'p>,
    pub(crate) events: Vec<Event>,
}

/// A queue holds `messages` messages of at most `chunks` chunks.
#[derive(Clone, Copy)]
pub(super) struct Queues {
    pub(super) messages: u32,
    pub(super) chunks: u32,
}

/// A block with the blocks at the other ends of its queues.
pub(crate) struct Wired<'p> {
    pub(crate) rank: Rank,
    /// Its id on its rank.
    pub(crate) id: u32,
    pub(crate) block: &'p Block,
    /// How many blocks its rank has.
    siblings: u32,
    receiver: Option<u32>,
    sender: Option<u32>,
}

/// The blocks of all ranks.
pub(crate) struct Wiring<'p>(pub(crate) Vec<Wired<'p>>);

impl<'p> Wiring<'p> {
    pub(super) fn new(program: &'p Program) -> Result<Self, Fault> {
        let mut blocks = Vec::<Wired>::new();
        let mut queue_ends = FxHashMap::<(Rank, Rank, u32), [Option<u32>; 2]>::default();
        for (rank, part) in (0..).map(Rank).zip(program.ranks()) {
            for (id, block) in (0..).zip(&part.blocks) {
                let sends = block.steps.iter().any(|step| step.op.sends());
                let receives = block.steps.iter().any(|step| step.op.receives());
                let peers = [block.send.filter(|_| sends), block.recv.filter(|_| receives)];
                for (end, peer) in peers.into_iter().enumerate() {
                    let Some(peer) = peer else { continue };
                    let (src, dst) = if end == 0 { (rank, peer) } else { (peer, rank) };
                    let ends = queue_ends.entry((src, dst, block.channel)).or_default();
                    if let Some(other) = ends[end].replace(blocks.len() as u32) {
                        let blocks = [blocks[other as usize].id, id];
                        return Err(Fault::SharedQueue { rank, blocks, peer });
                    }
                }
                let siblings = part.blocks.len() as u32;
                blocks.push(Wired { rank, id, block, siblings, receiver: None, sender: None });
            }
        }
        for ends in queue_ends.into_values() {
            if let [Some(sender), Some(receiver)] = ends {
                blocks[sender as usize].receiver = Some(receiver);
                blocks[receiver as usize].sender = Some(sender);
            }
        }
        Ok(Self(blocks))
    }

    pub(super) fn trace(self) -> Result<Trace<'p>, Fault> {
        let mut events = Vec::new();
        Run::new(&self, Queues { messages: u32::MAX, chunks: 1 })
            .finish(|event| events.push(event))?;
        Ok(Trace { wiring: self, events })
    }

    pub(super) fn run(&self, queues: Queues) -> Result<(), Fault> {
        Run::new(self, queues).finish(|_| {})
    }

    fn site(&self, block: u32, step: u32) -> Site {
        let wired = &self.0[block as usize];
        Site { rank: wired.rank, block: wired.id, step }
    }
}

impl<'p> Trace<'p> {
    pub(crate) fn block(&self, event: &Event) -> &Wired<'p> {
        &self.wiring.0[event.block as usize]
    }

    pub(crate) fn step(&self, event: &Event) -> &'p Step {
        &self.block(event).block.steps[event.step as usize]
    }

    pub(super) fn site(&self, event: &Event) -> Site {
        self.wiring.site(event.block, event.step)
    }
}

/// How far a block has come.
#[derive(Default)]
struct Progress {
    step: u32,
    part: u32,
    /// Its chunks that are not yet received, each with whether it ends a message.
    queue: VecDeque<(u32, bool)>,
    queued_messages: u32,
    /// The steps that it has published, with their last events.
    published: Vec<(u32, u32)>,
    /// What stops it, and the block that could change that.
    stall: Option<(Stall, Option<u32>)>,
    waiters: Vec<u32>,
}

struct Run<'w, 'p> {
    wiring: &'w Wiring<'p>,
    queues: Queues,
    blocks: Vec<Progress>,
    events: u32,
}

impl<'w, 'p> Run<'w, 'p> {
    fn new(wiring: &'w Wiring<'p>, queues: Queues) -> Self {
        let blocks = wiring.0.iter().map(|_| Progress::default()).collect();
        Self { wiring, queues, blocks, events: 0 }
    }

    fn finish(mut self, mut record: impl FnMut(Event)) -> Result<(), Fault> {
        let mut runnable: VecDeque<u32> = (0..self.blocks.len() as u32).collect();
        while let Some(block) = runnable.pop_front() {
            let events_before = self.events;
            let stall = self.advance(block, &mut record).err();
            if self.events > events_before {
                runnable.extend(self.blocks[block as usize].waiters.drain(..));
            }
            self.blocks[block as usize].stall = stall;
            if let Some((_, Some(awaited))) = stall {
                self.blocks[awaited as usize].waiters.push(block);
            }
        }
        let stuck = self.blocks.iter().position(|block| block.stall.is_some());
        stuck.map_or(Ok(()), |block| Err(self.deadlock(block as u32)))
    }

    /// Runs a block to its end, or until it stalls.
    fn advance(
        &mut self,
        block: u32,
        record: &mut impl FnMut(Event),
    ) -> Result<(), (Stall, Option<u32>)> {
        let (wired, own) = (&self.wiring.0[block as usize], block as usize);
        while let Some(step) = wired.block.steps.get(self.blocks[own].step as usize) {
            let Progress { step: index, part, .. } = self.blocks[own];
            let mut event = Event { block, step: index, part, sender: None, publisher: None };
            if let Some(wait) = step.wait.filter(|_| part == 0) {
                let other = (wait.block < wired.siblings).then(|| block - wired.id + wait.block);
                let published = other.map_or(&[][..], |b| &self.blocks[b as usize].published);
                let first = published.get(published.partition_point(|&(at, _)| at < wait.step));
                event.publisher = Some(first.ok_or((Stall::Step(wait), other))?.1);
            }
            let (moves, is_last) = (step.moves() > 0, part + 1 >= step.moves());
            let (receives, sends) = (moves && step.op.receives(), moves && step.op.sends());
            let source = wired.sender.filter(|&b| !self.blocks[b as usize].queue.is_empty());
            if receives && source.is_none() {
                return Err((Stall::Message(wired.block.recv), wired.sender));
            }
            // A step that forwards needs room for its result before it lets go of its operand.
            if let Some(peer) = wired.block.send.filter(|_| sends && part % self.queues.chunks == 0)
            {
                if self.blocks[own].queued_messages == self.queues.messages {
                    return Err((Stall::Room(peer, self.queues.messages), wired.receiver));
                }
                self.blocks[own].queued_messages += 1;
            }
            if let Some(source) = source.filter(|_| receives).map(|b| &mut self.blocks[b as usize])
                && let Some((sender, ends_message)) = source.queue.pop_front()
            {
                source.queued_messages -= u32::from(ends_message);
                event.sender = Some(sender);
            }
            let progress = &mut self.blocks[own];
            if sends {
                progress
                    .queue
                    .push_back((self.events, is_last || (part + 1) % self.queues.chunks == 0));
            }
            if is_last && step.is_seen() {
                progress.published.push((index, self.events));
            }
            (progress.step, progress.part) =
                if is_last { (index + 1, 0) } else { (index, part + 1) };
            self.events += 1;
            record(event);
        }
        Ok(())
    }

    fn deadlock(&self, start: u32) -> Fault {
        super::deadlock(start, |block| {
            let Progress { step, stall, .. } = self.blocks[block as usize];
            stall.map(|(stall, awaited)| (self.wiring.site(block, step), stall, awaited))
        })
    }
}
