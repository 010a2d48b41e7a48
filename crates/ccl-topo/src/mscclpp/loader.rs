//! What MSCCL++'s loader refuses, and what its executor does otherwise than a plan says.

use std::fmt;

use super::{
    Plan,
    format::{ChannelType, Gpu, Op, OpName, Operand},
    scope::{RankScope, Scope},
};
use crate::{Collective, Error, program::Buffer};

/// Operations in a block, those in pipelines included.
pub(super) const MAX_OPS: usize = 64;
/// Channels of one type that a block lists, and remote buffers too.
pub(super) const MAX_LISTED: usize = 16;
/// Channels in an operation.
pub(super) const MAX_OP_CHANNELS: usize = 8;
/// Sources of an operation, and destinations too.
pub(super) const MAX_OPERANDS: usize = 10;
/// Barriers on a rank, and semaphores in an operation.
pub(super) const MAX_BARRIERS: usize = 16;

impl Plan {
    /// Finds the first limit or rule of MSCCL++ that the plan breaks.
    ///
    /// The limits are 64 operations and 16 channels or remote buffers of a type in a block, 8
    /// channels and 10 operands in an operation, and 16 barriers. The rules are where the executor
    /// does otherwise than a plan says; that on `flush` needs [`prove`](Self::prove).
    ///
    /// | The plan has | The executor |
    /// |---|---|
    /// | 0 input or output chunks | divides by zero |
    /// | a `get` between different offsets | swaps them |
    /// | a `flush` that it depends on | does nothing |
    /// | one `put` from several buffers | reads the first one's |
    /// | a double scratch buffer, reached from afar without packets | misses the current half |
    /// | an in-place all-gather's input or reduce-scatter's output, reached from afar | takes the wrong offset |
    pub fn check(&self) -> Result<(), Error> {
        let (file, at) = (&self.file, format_args!("the plan"));
        within("threads in a block", 1024, file.num_threads_per_block as usize, at)?;
        require(file.num_threads_per_block >= 32, at, "a block needs at least a warp")?;
        require(
            file.buffer_alignment.is_multiple_of(16),
            at,
            "its reductions need an alignment of 16",
        )?;
        require(file.min_message_size <= i32::MAX as u64, at, "`min_message_size` has 31 bits")?;
        let step = u64::from(file.buffer_alignment) * u64::from(self.buffer_chunks());
        let first = file.min_message_size.max(1).checked_next_multiple_of(step);
        let serves_a_size = first.is_some_and(|first| first <= file.max_message_size);
        require(serves_a_size, at, "no size in its range divides into aligned chunks")?;
        file.gpus.iter().try_for_each(|gpu| self.check_gpu(gpu))
    }

    fn check_gpu(&self, gpu: &Gpu) -> Result<(), Error> {
        let at = format_args!("rank {}", gpu.id);
        let cause =
            "its size check divides by `input_chunks` and `output_chunks`, so neither may be 0";
        require(gpu.input_chunks > 0 && gpu.output_chunks > 0, at, cause)?;
        require(!gpu.threadblocks.is_empty(), at, "it cannot launch a kernel without blocks")?;
        let mut switches =
            gpu.channels.iter().filter(|list| list.channel_type == ChannelType::Switch);
        let cause = "a switch channel needs `buffer_type`, which was `buff` once";
        require(switches.all(|list| list.buffer_type.is_some()), at, cause)?;
        let connected = gpu.channels.iter().flat_map(|list| &list.connected_to);
        let mut peers = connected.chain(gpu.remote_buffers.iter().map(|remote| &remote.rank));
        require(peers.all(|&peer| peer < self.ranks()), at, "a peer is outside the world")?;
        let rank = RankScope::new(gpu);
        for block in &gpu.threadblocks {
            let (at, scope) = (format_args!("{at} block {}", block.id), rank.block(block));
            within("operations in a block", MAX_OPS, block.flat_ops().count(), at)?;
            within(
                "channels or remote buffers of a type in a block",
                MAX_LISTED,
                scope.longest_list(),
                at,
            )?;
            require(scope.is_complete(), at, "it lists a channel or a buffer that its rank lacks")?;
            for (step, op) in block.flat_ops().enumerate() {
                self.check_op(op, &scope, format_args!("{at} step {step}"))?;
            }
        }
        Ok(())
    }

    fn check_op(&self, op: &Op, scope: &Scope, at: fmt::Arguments) -> Result<(), Error> {
        require(!matches!(op.name, OpName::Unknown(_)), at, "it has no such operation")?;
        within("channels in an operation", MAX_OP_CHANNELS, op.channel_ids.len(), at)?;
        within("operands", MAX_OPERANDS, op.src_buff.len().max(op.dst_buff.len()), at)?;
        within("semaphores in an operation", MAX_BARRIERS, op.semaphore_ids.len(), at)?;
        within("barriers", MAX_BARRIERS, op.barrier_id.map_or(0, |id| id as usize + 1), at)?;

        let kind = op.channel_type.unwrap_or(ChannelType::None);
        let pairs = || op.src_buff.iter().zip(&op.dst_buff);
        let cause = "its `get` swaps the offsets of source and destination, so they must be equal";
        require(op.name != OpName::Get || pairs().all(|(a, b)| a.index == b.index), at, cause)?;
        let puts =
            matches!(op.name, OpName::Put | OpName::PutPackets) && kind == ChannelType::Memory;
        let is_alike = op.src_buff.windows(2).all(|pair| pair[0].buffer == pair[1].buffer);
        require(!puts || is_alike, at, "its `put` takes all sources from the first one's buffer")?;

        // A port names even local buffers without the pointers that the kernel was given.
        let unpointed = |operand: &Operand| match (operand.buffer_id, operand.switch_channel_id) {
            (Some(id), _) => scope.remote(kind, id).map(|(_, buffer)| buffer),
            (_, Some(id)) => scope.group(id).map(|(buffer, _)| buffer),
            _ => operand.buffer.filter(|_| kind == ChannelType::Port),
        };
        let reaches =
            |buffer| op.src_buff.iter().chain(&op.dst_buff).any(|o| unpointed(o) == Some(buffer));
        let misses_half = self.file.use_double_scratch_buffer && !op.name.handles_packets();
        let cause = "only packets find the current half of a double scratch buffer from afar";
        require(!(misses_half && reaches(Buffer::Scratch)), at, cause)?;
        let own_share =
            match self.shape.filter(|_| self.file.inplace).map(|shape| shape.collective()) {
                Some(Collective::AllGather) => Some(Buffer::Input),
                Some(Collective::ReduceScatter) => Some(Buffer::Output),
                _ => None,
            };
        let cause = "in place, it misplaces the smaller buffer from afar; name the larger one";
        require(!own_share.is_some_and(reaches), at, cause)
    }
}

pub(super) fn within(
    what: &str,
    most: usize,
    found: usize,
    at: fmt::Arguments,
) -> Result<(), Error> {
    if found <= most {
        return Ok(());
    }
    Err(Error::PlanRefused(format!("allows {most} {what}, but {at} needs {found}")))
}

pub(super) fn require(holds: bool, at: fmt::Arguments, cause: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::PlanRefused(format!("cannot run {at}: {cause}"))) }
}
