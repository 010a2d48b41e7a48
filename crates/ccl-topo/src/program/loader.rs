//! What the two runtimes' loaders accept.

use std::{fmt, str::FromStr};

use rustc_hash::FxHashMap;

use super::{Block, Op, Program, RankProgram};
use crate::{
    Error, Rank,
    runtime::{MAX_CHANNEL_BLOCKS, MAX_COUNT, MAX_FUSED, Refusal, Runtime},
};

/// Offsets are kept in 16 bits, and the ids of awaited blocks in 8, each with a sign.
const MAX_OFFSET: u32 = i16::MAX as u32;
const MAX_AWAITED_BLOCK: u32 = i8::MAX as u32;
/// The most XML elements that a rank keeps. The loader needs one more for closing tags.
const MAX_ELEMENTS: u32 = 4095;
/// The most children of one XML element.
const MAX_RANKS: u32 = 1024;

impl Runtime {
    /// Both runtimes.
    pub const ALL: [Self; 2] = [Self::Rccl, Self::Msccl];

    /// The most steps in a block, `nop`s included.
    pub const fn max_steps(self) -> u32 {
        [64, 256][self as usize]
    }

    /// The most blocks on a rank.
    pub const fn max_blocks(self) -> u32 {
        [64, 216][self as usize]
    }

    /// The most channels.
    pub const fn max_channels(self) -> u32 {
        [128, 32][self as usize]
    }

    /// Finds the first limit or rule of the loader that the program breaks.
    ///
    /// The range of sizes must hold one that divides into the chunks. And:
    ///
    /// | At most | rccl | msccl |
    /// |---|---|---|
    /// | steps in a block | 64 | 256 |
    /// | blocks on a rank | 64 | 216 |
    /// | channels | 128 | 32 |
    /// | sending or receiving blocks on a channel | 32 | 32 |
    /// | chunks in a step | 71 | 71 |
    /// | offset; `depid` | 32,767; 127 | 32,767; 127 |
    /// | fused `re` steps | | 16 |
    /// | scratch at `maxBytes` | | 16 GiB |
    /// | ranks; XML elements for a rank | 1,024; 4,095 | 1,024; 4,095 |
    ///
    /// Their parser also takes less than XML: no tabs, declaration, byte order mark, single quotes,
    /// text, or line break inside a tag, and it reads `010` as 8.
    pub fn check(self, program: &Program) -> Result<(), Refusal> {
        let header = program.header();
        let whole = format_args!("the program");
        let cause = "an attribute is missing, or spelled as the other runtime does";
        self.require(header.only_for.is_none_or(|only| only == self), whole, cause)?;
        if let Some(refusal) = program.text_refusals.iter().find(|found| found.runtime() == self) {
            return Err(refusal.clone());
        }
        if let Some(cause) = header.max_bytes.and_then(|limit| self.range_flaw(program, limit)) {
            self.require(false, whole, cause)?;
        }
        self.within("channels", self.max_channels(), header.channels as usize, whole)?;
        self.check_size(header.shape.ranks(), Rank(0), 0)?;
        for (rank, part) in (0..).map(Rank).zip(program.ranks()) {
            self.check_rank(rank, part, program)?;
        }
        Ok(())
    }

    /// Checks the size of the XML tree that a rank with so many blocks and steps keeps.
    pub(super) fn check_size(self, ranks: u32, rank: Rank, own: usize) -> Result<(), Refusal> {
        self.within("ranks", MAX_RANKS, ranks as usize, format_args!("the program"))?;
        let elements = 1 + ranks as usize + own;
        self.within("XML elements for a rank", MAX_ELEMENTS, elements, format_args!("rank {rank}"))
    }

    fn check_rank(self, rank: Rank, part: &RankProgram, program: &Program) -> Result<(), Refusal> {
        let header = program.header();
        let at = format_args!("rank {rank}");
        self.within("blocks on a rank", self.max_blocks(), part.blocks.len(), at)?;
        let needed = [header.shape.input_chunks(), header.shape.output_chunks()];
        let agrees = part.buffer_chunks.iter().zip(needed).all(|(&n, all)| n == 0 || n == all);
        let cause = "`i_chunks` and `o_chunks` must be 0 or agree with `nchunksperloop`";
        self.require(agrees || self == Self::Rccl, at, cause)?;
        let mut users = FxHashMap::<u32, [usize; 2]>::default();
        for (id, block) in part.blocks.iter().enumerate() {
            let at = format_args!("rank {rank} block {id}");
            self.within("steps in a block", self.max_steps(), block.steps.len(), at)?;
            let peers = [block.send, block.recv];
            self.require(!peers.contains(&Some(rank)), at, "its peer is its own rank")?;
            let is_connected = block.channel < header.channels || peers == [None; 2];
            self.require(is_connected, at, "its channel is not below `nchannels`")?;
            self.within("channels", self.max_channels(), block.channel as usize + 1, at)?;
            for (users, peer) in users.entry(block.channel).or_default().iter_mut().zip(peers) {
                *users += usize::from(peer.is_some());
                self.within(
                    "sending or receiving blocks on a channel",
                    MAX_CHANNEL_BLOCKS,
                    *users,
                    at,
                )?;
            }
            self.check_steps(block, part, at)?;
            let cause = "it fuses consecutive `re` steps into one chunk and keeps the last `cnt`";
            self.require(block.misfused_reduction().is_none(), at, cause)?;
            if self == Self::Msccl {
                let longest = block.fused_reductions().iter().map(Vec::len).max().unwrap_or(0);
                self.within("fused `re` steps", MAX_FUSED as u32, longest, at)?;
            }
        }
        let own = part.blocks.iter().map(|block| 1 + block.steps.len()).sum();
        self.check_size(header.shape.ranks(), rank, own)
    }

    fn check_steps(
        self,
        block: &Block,
        part: &RankProgram,
        at: fmt::Arguments,
    ) -> Result<(), Refusal> {
        let mut follows_nop = false;
        for (index, step) in block.steps.iter().enumerate() {
            let (at, op) = (format_args!("{at} step {index}"), step.op);
            self.within("chunks in a step", MAX_COUNT, step.moves() as usize, at)?;
            self.require(!op.sends() || block.send.is_some(), at, "it sends to no peer")?;
            self.require(!op.receives() || block.recv.is_some(), at, "it receives from no peer")?;
            for (place, used) in [(step.src, op.reads()), (step.dst, op.writes())] {
                let declared = i64::from(part.buffer_chunks[place.buffer as usize]);
                let passes =
                    !used || op == Op::RecvReduceCopy || i64::from(place.offset) < declared;
                self.require(passes, at, "an offset lies past the buffer's declared size")?;
                let offset = if used { place.offset.max(0) } else { 0 };
                self.within("as an offset (16 bits)", MAX_OFFSET, offset as usize, at)?;
            }
            let awaited = step.wait.map_or(0, |wait| wait.block as usize);
            self.within("as a `depid` (8 bits)", MAX_AWAITED_BLOCK, awaited, at)?;
            // The kernel counts waits, not `nop`s, so an idle one shifts the index it publishes.
            let shifts = op == Op::Nop && block.steps[index..].iter().any(|step| step.is_seen());
            let cause = "a `nop` without a wait would shift the steps published after it";
            self.require(step.wait.is_some() || !shifts, at, cause)?;
            let cause = "the step after a `nop` must have a wait too";
            self.require(step.wait.is_some() || op == Op::Nop || !follows_nop, at, cause)?;
            follows_nop = op == Op::Nop && (follows_nop || step.wait.is_some());
        }
        Ok(())
    }

    fn within(
        self,
        what: &'static str,
        most: u32,
        found: usize,
        at: fmt::Arguments,
    ) -> Result<(), Refusal> {
        if found <= most as usize {
            return Ok(());
        }
        Err(Refusal::Limit { runtime: self, what, most, found: found as u64, at: at.to_string() })
    }

    fn require(self, holds: bool, at: fmt::Arguments, cause: &'static str) -> Result<(), Refusal> {
        if holds { Ok(()) } else { Err(Refusal::Rule { runtime: self, at: at.to_string(), cause }) }
    }
}

impl FromStr for Runtime {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        crate::error::by_name("runtime", name, &Self::ALL)
    }
}
