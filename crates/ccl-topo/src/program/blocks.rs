//! Arranges one rank's actions in thread blocks, with the waits between them.
//!
//! No block can deadlock, because all follow one order that a single thread could run with bounded
//! queues: message by message if blocks are separate, and wave by wave if they are paired.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Block, Buffer, Op, Place, RankProgram, Step, Wait};
use crate::{Rank, Shape};

pub(super) fn arrange(actions: Vec<Action>, layout: Layout, shape: Shape) -> RankProgram {
    let mut blocks = open_blocks(&actions, layout);
    let mut owners = FxHashMap::default();
    for (id, block) in (0u32..).zip(&blocks) {
        let ends = [(block.send, true), (block.recv, false)];
        let is_local = (block.send, block.recv) == (None, None);
        for (peer, sends) in ends.into_iter().filter(|(peer, _)| peer.is_some() || is_local) {
            owners.insert((block.channel, peer, sends), id);
        }
    }
    let mut order: Vec<usize> = (0..actions.len()).collect();
    order.sort_by_key(|&id| (actions[id].wave, actions[id].step.op.receives()));

    let mut placed = vec![Wait { block: 0, step: 0 }; actions.len()];
    let mut last_action = vec![None; blocks.len()];
    // For each pair of blocks, the latest step of the second that the first has waited for.
    let mut awaited = FxHashMap::<(u32, u32), u32>::default();
    for id in order {
        let action = &actions[id];
        let own = owners[&(action.channel, action.peer, action.step.op.sends())];
        let previous = last_action[own as usize].replace(id);
        if let Some(previous) = previous
            && let Some(op) = fused(&actions[previous], previous as u32, action)
        {
            placed[id] = placed[previous];
            blocks[own as usize].steps[placed[id].step as usize].op = op;
            continue;
        }
        let mut waits: Vec<Wait> = action.after.iter().map(|&id| placed[id as usize]).collect();
        waits.sort_unstable_by_key(|wait| (wait.block, !wait.step));
        waits.retain(|wait| {
            let key = (own, wait.block);
            let is_news = wait.block != own && awaited.get(&key).is_none_or(|&at| at < wait.step);
            if is_news {
                awaited.insert(key, wait.step);
                blocks[wait.block as usize].steps[wait.step as usize].publishes = true;
            }
            is_news
        });
        let steps = &mut blocks[own as usize].steps;
        let wait = waits.pop();
        steps.extend(waits.into_iter().map(nop));
        placed[id] = Wait { block: own, step: steps.len() as u32 };
        steps.push(Step { wait, ..action.step });
    }
    let buffer_chunks = [shape.input_chunks(), shape.output_chunks(), scratch_used(&blocks)];
    RankProgram { buffer_chunks, blocks }
}

/// A block for each connection or pair of connections, and for each channel's local copies.
fn open_blocks(actions: &[Action], layout: Layout) -> Vec<Block> {
    let ends = |op: fn(Op) -> bool| -> BTreeSet<(u32, Option<Rank>)> {
        let matching = actions.iter().filter(|action| op(action.step.op));
        matching.map(|action| (action.channel, action.peer)).collect()
    };
    let (sends, mut recvs) = (ends(Op::sends), ends(Op::receives));
    let block = |channel, send, recv| Block { send, recv, channel, steps: Vec::new() };
    let mut blocks: Vec<_> = sends.iter().map(|&(channel, to)| block(channel, to, None)).collect();
    if layout == Layout::Paired {
        for block in &mut blocks {
            block.recv = recvs.take(&(block.channel, block.send)).and_then(|(_, peer)| peer);
        }
        for block in blocks.iter_mut().filter(|block| block.recv.is_none()) {
            let spare =
                recvs.range((block.channel, None)..(block.channel + 1, None)).next().copied();
            block.recv = spare.and_then(|end| recvs.take(&end)).and_then(|(_, peer)| peer);
        }
    }
    let rest = recvs.into_iter().chain(ends(|op| op == Op::Copy));
    blocks.extend(rest.map(|(channel, from)| block(channel, None, from)));
    blocks
}

/// The one step that does a receive and then the send of just what it received.
fn fused(recv: &Action, recv_id: u32, send: &Action) -> Option<Op> {
    let forwards = send.step.op == Op::Send
        && (send.step.src, send.step.count) == (recv.step.dst, recv.step.count)
        && send.after[..] == [recv_id]
        && send.wave == recv.wave + 1;
    match recv.step.op {
        Op::Recv if forwards => Some(Op::RecvCopySend),
        Op::RecvReduceCopy if forwards && recv.uses == recv.step.count => Some(Op::RecvReduceSend),
        Op::RecvReduceCopy if forwards => Some(Op::RecvReduceCopySend),
        _ => None,
    }
}

fn nop(wait: Wait) -> Step {
    let unused = Place::UNUSED;
    Step { op: Op::Nop, src: unused, dst: unused, count: 0, wait: Some(wait), publishes: false }
}

fn scratch_used(blocks: &[Block]) -> u32 {
    let steps = blocks.iter().flat_map(|block| &block.steps);
    let writes = steps.filter(|step| step.op.writes() && step.dst.buffer == Buffer::Scratch);
    writes.map(|step| step.dst.offset as u32 + step.count).max().unwrap_or(0)
}

/// Whether a block both sends and receives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// Never, so it cannot hold up a message however long.
    Separate,
    /// Where it can. Then messages go in waves so short that two fit in a queue.
    Paired,
}

/// A step before it has a block.
pub(super) struct Action {
    pub(super) step: Step,
    pub(super) peer: Option<Rank>,
    pub(super) channel: u32,
    /// All sends of a wave may come before its receives.
    pub(super) wave: u32,
    /// Earlier actions of the rank that touch the same chunks.
    pub(super) after: SmallVec<[u32; 2]>,
    /// How many times a chunk that it writes is read, or is a result.
    pub(super) uses: u32,
}
