//! What can be wrong with a schedule or a program.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::{
    Rank,
    step::{Place, Site, Wait},
};

/// The kind of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Some block never finishes.
    Deadlock,
    /// The result depends on timing.
    Race,
    /// The result is not the collective's.
    Wrong,
    /// There is no fault.
    Ok,
    /// No fault was found, but the proof does not cover all that it does.
    Undecided,
}

/// Why a proof fails.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages name the fields")]
pub enum Fault {
    /// Each step waits for the block of the next. The last waits for the first if `is_cycle`, and
    /// otherwise for a block that has finished or does not exist.
    #[error("deadlock: {}", chain(.waits, *.is_cycle))]
    Deadlock { waits: Vec<(Site, Stall)>, is_cycle: bool },
    #[error("race: nothing orders {first} and {second}, which both touch {place}, one to write it")]
    Race { first: Site, second: Site, place: Place },
    #[error("race: blocks {} and {} of rank {rank} share a queue with rank {peer}",
        .blocks[0], .blocks[1])]
    SharedQueue { rank: Rank, blocks: [u32; 2], peer: Rank },
    #[error(
        "race: nothing orders {site}, which touches {place} of rank {rank}, and the {edge} of that rank's kernel"
    )]
    OutsideKernel { site: Site, rank: Rank, place: Place, edge: &'static str },
    #[error("race: nothing orders {first} and {second}, which use one port")]
    SharedPort { first: Site, second: Site },
    #[error("undecided: {cause}")]
    Undecided { cause: String },
    #[error("{site} lacks {what}")]
    Incomplete { site: Site, what: &'static str },
    #[error("{site} leaves a semaphore at another count than the next launch needs")]
    Unbalanced { site: Site },
    #[error("{site} touches {place}, outside the buffer")]
    OutsideBuffer { site: Site, place: Place },
    #[error("{site} sends a message that is never received")]
    Unreceived { site: Site },
    #[error("the runtimes fuse {site} with the `re` steps after it, and keep only the last `cnt`")]
    Misfused { site: Site },
    #[error("{sender} sends {sent} chunks but {receiver} receives {received}")]
    CountMismatch { sender: Site, sent: u32, receiver: Site, received: u32 },
    /// `site` is where the output was last written, or where unwritten memory was first read.
    #[error("output chunk {position} of rank {rank} {mismatch}{}", blame(*.site))]
    Result { rank: Rank, position: u32, mismatch: Mismatch, site: Option<Site> },
    #[error("chunk {chunk} leaves rank {src} at {start_us} us, before it has arrived there")]
    Early { chunk: u32, src: Rank, start_us: f64 },
    #[error("chunk {chunk} is changed on rank {dst} at {at_us} us, out of turn")]
    Overtaken { chunk: u32, dst: Rank, at_us: f64 },
    #[error("chunk {chunk} leaves rank {src} for rank {dst} at {start_us} us, but a link is busy")]
    LinkBusy { chunk: u32, src: Rank, dst: Rank, start_us: f64 },
}

/// What a step waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// A message from the block's peer, if it has one.
    Message(Option<Rank>),
    /// Room in the queue to this rank, which holds so many messages.
    Room(Rank, u32),
    /// A step of another block.
    Step(Wait),
    /// In a plan, a signal from this rank.
    Signal(Rank),
    /// In a plan, a release of this semaphore of its rank.
    Semaphore(u32),
    /// In a plan, other blocks to reach this barrier.
    Barrier(u32),
    /// In a plan, the packets of this chunk.
    Packet(Place),
}

/// How a value differs from what the collective defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages name the fields")]
pub enum Mismatch {
    #[error("is never written, or is made from memory that was not")]
    Unwritten,
    #[error("lacks the contribution of rank {0}")]
    Missing(Rank),
    #[error("holds the contribution of rank {0} twice")]
    Twice(Rank),
    #[error("holds input chunk {position} of rank {rank}, which does not belong there")]
    Foreign { rank: Rank, position: u32 },
}

impl Fault {
    /// Its kind.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Deadlock { .. } => Verdict::Deadlock,
            Self::Undecided { .. } => Verdict::Undecided,
            Self::Race { .. }
            | Self::OutsideKernel { .. }
            | Self::SharedPort { .. }
            | Self::SharedQueue { .. }
            | Self::Early { .. }
            | Self::Overtaken { .. }
            | Self::LinkBusy { .. } => Verdict::Race,
            _ => Verdict::Wrong,
        }
    }
}

/// Follows the waits from a stalled block to their cycle, or to their end. `wait_of` tells where
/// a block is stalled and on what, and which block could change that.
pub(crate) fn deadlock(
    start: u32,
    wait_of: impl Fn(u32) -> Option<(Site, Stall, Option<u32>)>,
) -> Fault {
    let mut position = FxHashMap::default();
    let (mut waits, mut next) = (Vec::new(), Some(start));
    while let Some(block) = next
        && let Some((site, stall, awaited)) = wait_of(block)
    {
        if let Some(first) = position.insert(block, waits.len()) {
            return Fault::Deadlock { waits: waits.split_off(first), is_cycle: true };
        }
        waits.push((site, stall));
        next = awaited;
    }
    // The cause lies at the end of the chain.
    Fault::Deadlock { waits: waits.split_off(waits.len().saturating_sub(3)), is_cycle: false }
}

fn chain(waits: &[(Site, Stall)], is_cycle: bool) -> String {
    const MOST_SHOWN: usize = 16;
    let shown =
        waits.iter().take(MOST_SHOWN).map(|(site, stall)| format!("{site} waits for {stall}"));
    let shown = shown.collect::<Vec<_>>().join("; ");
    match waits.len().saturating_sub(MOST_SHOWN) {
        0 if is_cycle => format!("{shown}, which closes the cycle"),
        0 => format!("{shown}, which never comes"),
        more => format!("{shown}; and so on through {more} more blocks"),
    }
}

fn blame(site: Option<Site>) -> String {
    site.map(|site| format!(": see {site}")).unwrap_or_default()
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(Some(peer)) => write!(f, "a message from rank {peer}"),
            Self::Message(None) => write!(f, "a message from no peer"),
            Self::Room(peer, slots) => write!(f, "room in its queue of {slots} to rank {peer}"),
            Self::Step(Wait { block, step }) => write!(f, "block {block} to publish step {step}"),
            Self::Signal(peer) => write!(f, "a signal from rank {peer}"),
            Self::Semaphore(id) => write!(f, "semaphore {id}"),
            Self::Barrier(id) => write!(f, "other blocks at barrier {id}"),
            Self::Packet(place) => write!(f, "the packets of {place}"),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["deadlock", "race", "wrong", "ok", "undecided"][*self as usize])
    }
}
