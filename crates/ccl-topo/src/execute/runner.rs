//! One rank's blocks at work on its memory.

use std::ops::Range;

use crate::{
    Error, Rank,
    program::{Block, Buffer, Memory, Op, Place, Placement, Program, Step},
};

/// Carries messages in order for each sender, receiver and channel. Neither call blocks.
pub(super) trait Transport<T> {
    /// Sends the message, and leaves anything in its place.
    fn send(&mut self, src: Rank, dst: Rank, channel: u32, message: &mut Vec<T>);
    /// Replaces `message` by the next one, and tells whether there was one.
    fn receive(&mut self, src: Rank, dst: Rank, channel: u32, message: &mut Vec<T>) -> bool;
}

pub(super) struct Runner<'p, T> {
    rank: Rank,
    blocks: &'p [Block],
    layout: Memory,
    /// Elements in a chunk.
    chunk: usize,
    memory: Vec<T>,
    next_step: Vec<usize>,
    published: Vec<Option<u32>>,
    /// The result of the current step.
    message: Vec<T>,
}

impl<'p, T: Copy + Default> Runner<'p, T> {
    pub(super) fn new(
        program: &'p Program,
        placement: Placement,
        rank: Rank,
        input: &[T],
    ) -> Result<Self, Error> {
        let chunks = program.header().shape.input_chunks() as usize;
        if !input.len().is_multiple_of(chunks) {
            let needs = format!("they must divide into {chunks} chunks");
            return Err(Error::BufferSize { rank, found: input.len(), needs });
        }
        let (layout, chunk) = (program.memory(rank, placement), input.len() / chunks);
        let mut memory = vec![T::default(); layout.chunks() * chunk];
        memory[layout.buffer(Buffer::Input).start * chunk..][..input.len()].copy_from_slice(input);
        let blocks = &program.ranks()[rank.index()].blocks;
        let (next_step, published) = (vec![0; blocks.len()], vec![None; blocks.len()]);
        Ok(Self { rank, blocks, layout, chunk, memory, next_step, published, message: Vec::new() })
    }

    /// Runs every step that needs no message still to come.
    pub(super) fn advance(
        &mut self,
        transport: &mut impl Transport<T>,
        reduce: &impl Fn(T, T) -> T,
    ) {
        let mut has_published = true;
        while std::mem::take(&mut has_published) {
            for (id, block) in self.blocks.iter().enumerate() {
                while let Some(step) = block.steps.get(self.next_step[id])
                    && step
                        .wait
                        .is_none_or(|wait| self.published[wait.block as usize] >= Some(wait.step))
                    && (step.moves() == 0 || self.try_step(block, step, transport, reduce))
                {
                    if step.is_seen() {
                        (self.published[id], has_published) =
                            (Some(self.next_step[id] as u32), true);
                    }
                    self.next_step[id] += 1;
                }
            }
        }
    }

    #[cfg(feature = "mpi")]
    pub(super) fn is_done(&self) -> bool {
        self.blocks.iter().zip(&self.next_step).all(|(block, &next)| next == block.steps.len())
    }

    /// The elements that it has allocated.
    pub(super) fn capacity(&self) -> usize {
        self.memory.capacity() + self.message.capacity()
    }

    pub(super) fn into_output(mut self) -> Vec<T> {
        let Range { start, end } = self.layout.buffer(Buffer::Output);
        self.memory.truncate(end * self.chunk);
        self.memory.drain(..start * self.chunk);
        self.memory
    }

    /// Does the step, unless its message has not come.
    fn try_step(
        &mut self,
        block: &Block,
        step: &Step,
        transport: &mut impl Transport<T>,
        reduce: &impl Fn(T, T) -> T,
    ) -> bool {
        let [src, dst] = [step.src, step.dst].map(|place| self.elements(place, step.count));
        let Self { rank, message, memory, .. } = self;
        let operand = match block.recv.filter(|_| step.op.receives()) {
            Some(peer) if !transport.receive(peer, *rank, block.channel, message) => return false,
            Some(_) => step.op.reads().then_some(src),
            None if step.op == Op::Copy => {
                memory.copy_within(src, dst.start);
                return true;
            }
            None => {
                message.clear();
                message.reserve_exact(src.len());
                message.extend_from_slice(&memory[src]);
                (step.op == Op::Reduce).then(|| dst.clone())
            }
        };
        if let Some(operand) = operand {
            message
                .iter_mut()
                .zip(&memory[operand])
                .for_each(|(sum, &own)| *sum = reduce(*sum, own));
        }
        if step.op.writes() {
            memory[dst].copy_from_slice(message);
        }
        if let Some(peer) = block.send.filter(|_| step.op.sends()) {
            transport.send(*rank, peer, block.channel, message);
        }
        true
    }

    /// The proof has shown that every operand in use lies inside its buffer.
    fn elements(&self, place: Place, chunks: u32) -> Range<usize> {
        let first = self.layout.locate(place).unwrap_or(0);
        first * self.chunk..(first + chunks as usize) * self.chunk
    }
}
