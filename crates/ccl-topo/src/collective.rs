//! The collectives, and how their data is cut into chunks.

use std::{fmt, str::FromStr};

use crate::{Error, Rank, limits};

/// What the ranks compute together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// Every rank ends with the reduction of all inputs.
    AllReduce,
    /// Every rank ends with all inputs, in rank order.
    AllGather,
    /// Rank r ends with share r of the reduction.
    ReduceScatter,
    /// Every rank ends with the input of this root.
    Broadcast(Rank),
    /// This root ends with the reduction.
    Reduce(Rank),
    /// Share s of rank r's input becomes share r of rank s's output.
    AllToAll,
}

impl Collective {
    /// All six, with this root for the two that have one.
    pub const fn all(root: Rank) -> [Self; 6] {
        use Collective::*;
        [AllReduce, AllGather, ReduceScatter, Broadcast(root), Reduce(root), AllToAll]
    }

    /// The root of a broadcast or a reduce.
    pub const fn root(self) -> Option<Rank> {
        match self {
            Self::Broadcast(root) | Self::Reduce(root) => Some(root),
            _ => None,
        }
    }

    /// The same collective from or to another root, if it has one.
    pub const fn with_root(self, root: Rank) -> Self {
        match self {
            Self::Broadcast(_) => Self::Broadcast(root),
            Self::Reduce(_) => Self::Reduce(root),
            other => other,
        }
    }

    /// Whether inputs are combined.
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce(_))
    }

    /// How many shares the larger buffer holds: one for each rank, or a single one.
    pub const fn shares(self, ranks: u32) -> u32 {
        match self {
            Self::AllGather | Self::ReduceScatter | Self::AllToAll => ranks,
            _ => 1,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AllReduce => "allreduce",
            Self::AllGather => "allgather",
            Self::ReduceScatter => "reducescatter",
            Self::Broadcast(_) => "broadcast",
            Self::Reduce(_) => "reduce",
            Self::AllToAll => "alltoall",
        })
    }
}

/// A root is rank 0.
impl FromStr for Collective {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        crate::error::by_name("collective", name, &Self::all(Rank(0)))
    }
}

/// A collective over so many ranks, cut into equal chunks.
///
/// Chunks have ids. For most collectives the id is the position in the larger buffer. In an
/// all-to-all, the inputs of all ranks are numbered one after another.
///
/// ```
/// use ccl_topo::{Collective, Rank, Shape};
///
/// let shape = Shape::new(Collective::AllGather, 4, 2)?;
/// assert_eq!((shape.input_chunks(), shape.output_chunks()), (2, 8));
/// assert_eq!(shape.input_chunk(Rank(3), 1), 7);
/// # Ok::<(), ccl_topo::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    collective: Collective,
    ranks: u32,
    share: u32,
}

impl Shape {
    /// `share` counts the chunks of one rank's share of an all-gather, reduce-scatter or
    /// all-to-all, and of the whole buffer otherwise.
    pub fn new(collective: Collective, ranks: u32, share: u32) -> Result<Self, Error> {
        if ranks == 0 || share == 0 {
            return Err(Error::Empty);
        }
        limits::RANKS.check(ranks)?;
        let buffer = u64::from(collective.shares(ranks)) * u64::from(share);
        limits::CHUNKS.check(buffer * u64::from(ranks))?;
        match collective.root() {
            Some(rank) if rank.0 >= ranks => Err(Error::RankOutside { rank, ranks }),
            _ => Ok(Self { collective, ranks, share }),
        }
    }

    /// Like [`Shape::new`], but an all-reduce has `chunks` chunks for each rank to finish.
    pub fn per_rank(collective: Collective, ranks: u32, chunks: u32) -> Result<Self, Error> {
        let parts = if collective == Collective::AllReduce { ranks } else { 1 };
        Self::new(collective, ranks, chunks)?.split(parts)
    }

    /// The same with each chunk cut into `parts`.
    pub fn split(self, parts: u32) -> Result<Self, Error> {
        Self::new(self.collective, self.ranks, self.share.saturating_mul(parts))
    }

    /// What is computed.
    pub const fn collective(self) -> Collective {
        self.collective
    }

    /// How many ranks take part.
    pub const fn ranks(self) -> u32 {
        self.ranks
    }

    /// Chunks in a share.
    pub const fn share(self) -> u32 {
        self.share
    }

    /// Chunks in the larger buffer: MSCCL's `nchunksperloop`.
    pub const fn buffer_chunks(self) -> u32 {
        self.collective.shares(self.ranks) * self.share
    }

    /// Chunks in a rank's input.
    pub const fn input_chunks(self) -> u32 {
        match self.collective {
            Collective::AllGather => self.share,
            _ => self.buffer_chunks(),
        }
    }

    /// Chunks in a rank's output.
    pub const fn output_chunks(self) -> u32 {
        match self.collective {
            Collective::ReduceScatter => self.share,
            _ => self.buffer_chunks(),
        }
    }

    /// How many chunk ids there are.
    pub const fn chunk_ids(self) -> u32 {
        match self.collective {
            Collective::AllToAll => self.ranks * self.buffer_chunks(),
            _ => self.buffer_chunks(),
        }
    }

    /// The id of the chunk at this position of a rank's input.
    pub const fn input_chunk(self, rank: Rank, position: u32) -> u32 {
        match self.collective {
            Collective::AllGather | Collective::AllToAll => rank.0 * self.input_chunks() + position,
            _ => position,
        }
    }

    /// The id of the chunk at this position of a rank's output.
    pub const fn output_chunk(self, rank: Rank, position: u32) -> u32 {
        let own_share = rank.0 * self.share;
        match self.collective {
            Collective::ReduceScatter => own_share + position,
            Collective::AllToAll => {
                self.input_chunk(Rank(position / self.share), own_share + position % self.share)
            }
            _ => position,
        }
    }

    /// Where the chunk starts in the rank's input, if it does.
    pub fn input_position(self, rank: Rank, chunk: u32) -> Option<u32> {
        if matches!(self.collective, Collective::Broadcast(root) if root != rank) {
            return None;
        }
        chunk.checked_sub(self.input_chunk(rank, 0)).filter(|&at| at < self.input_chunks())
    }

    /// Where the chunk must end in the rank's output, if it must.
    pub fn output_position(self, rank: Rank, chunk: u32) -> Option<u32> {
        let (share, part) = (chunk / self.share, chunk % self.share);
        match self.collective {
            Collective::ReduceScatter => (share == rank.0).then_some(part),
            Collective::Reduce(root) => (root == rank).then_some(chunk),
            Collective::AllToAll => {
                (share % self.ranks == rank.0).then_some(share / self.ranks * self.share + part)
            }
            _ => Some(chunk),
        }
    }
}
