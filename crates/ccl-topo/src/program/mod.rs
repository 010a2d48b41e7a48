//! Programs as MSCCL runtimes run them: on each rank, thread blocks of steps.
//!
//! ```
//! use ccl_topo::{Collective, generate::Algorithm, program::{Lowering, Runtime}};
//!
//! let schedule = Algorithm::Ring.generate(Collective::AllReduce, 8, 1)?;
//! let program = Lowering::default().lower(&schedule)?;
//! assert_eq!(program.ranks()[0].blocks[0].steps.len(), 15);
//! Runtime::Rccl.check(&program)?;
//! # Ok::<(), ccl_topo::Error>(())
//! ```

mod blocks;
mod loader;
mod lower;
mod sizes;
#[cfg(feature = "xml")]
mod syntax;
#[cfg(feature = "xml")]
mod xml;

use std::{fmt, str::FromStr};

use crate::{Collective, Error, Rank, Shape, error::by_name, limits, runtime::MAX_FUSED};

pub use lower::Lowering;

pub use crate::{
    runtime::{Refusal, Runtime},
    step::{Buffer, Op, Place, Site, Step, Wait},
};

/// How messages are framed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// Full bandwidth, with a fence for each message.
    #[default]
    Simple,
    /// Low latency: half of each word is a flag.
    Ll,
    /// One flag word in a cache line. It needs hardware that stores lines whole.
    Ll128,
}

impl Protocol {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Simple, Self::Ll, Self::Ll128];

    /// How many messages fit in one connection's queue.
    pub const fn queue_messages(self, collective: Collective) -> u32 {
        match (self, collective.root()) {
            (Self::Simple, None) => 2,
            _ => 8,
        }
    }

    /// The most data that RCCL's default buffers take in one message.
    pub const fn message_bytes(self, collective: Collective) -> u64 {
        match self {
            Self::Simple => (4 << 20) / self.queue_messages(collective) as u64,
            Self::Ll => 16 << 10,
            Self::Ll128 => 49 << 10,
        }
    }
}

/// Whether input and output are the same memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// They are, or the smaller is the rank's own share of the larger.
    InPlace,
    /// They are apart.
    #[default]
    OutOfPlace,
}

/// What a program says of itself, and by which a runtime picks it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// Free text.
    pub name: String,
    /// The collective and its chunks.
    pub shape: Shape,
    /// How messages are framed.
    pub protocol: Protocol,
    /// How many channels the runtime connects.
    pub channels: u32,
    /// The placements in which it claims to be right.
    pub placements: Vec<Placement>,
    /// The smallest size of the larger buffer that it serves.
    pub min_bytes: u64,
    /// The limit of those sizes, if there is one: see [`Runtime::sizes`].
    pub max_bytes: Option<u64>,
    /// The only runtime that can read it, if its file was in a dialect that the other cannot.
    pub only_for: Option<Runtime>,
}

/// One rank's part of a program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankProgram {
    /// The declared chunks of the input, the output and the scratch buffer.
    pub buffer_chunks: [u32; 3],
    /// They run at the same time.
    pub blocks: Vec<Block>,
}

/// A thread block: steps that run in order, with at most one peer in each direction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Whom it sends to.
    pub send: Option<Rank>,
    /// Whom it receives from.
    pub recv: Option<Rank>,
    /// Each sender, receiver and channel make one queue.
    pub channel: u32,
    /// What it does.
    pub steps: Vec<Step>,
}

impl Block {
    /// The runs of `re` steps that the runtimes fuse into one, as the indices of their steps.
    pub(crate) fn fused_reductions(&self) -> Vec<Vec<usize>> {
        let (mut runs, mut reductions) = (Vec::<Vec<usize>>::new(), 0);
        let mut open = None;
        for (index, step) in self.steps.iter().enumerate().filter(|(_, step)| step.op != Op::Nop) {
            let operands = (step.op == Op::Reduce).then_some((step.src.buffer, step.dst));
            match runs.last_mut() {
                _ if operands.is_none() => {}
                Some(run) if open == operands && step.wait.is_none() => run.push(index),
                _ => runs.push(vec![index]),
            }
            reductions += usize::from(operands.is_some());
            // The loaders count the block's reductions, not the run's.
            open = operands.filter(|_| !step.publishes && reductions != MAX_FUSED);
        }
        runs.retain(|run| run.len() > 1);
        runs
    }

    /// The first `re` step that is fused with a later one of another `cnt`, which then replaces its own.
    pub(crate) fn misfused_reduction(&self) -> Option<usize> {
        self.fused_reductions().into_iter().find_map(|run| {
            let kept = self.steps[*run.last()?].count;
            run.into_iter().find(|&index| self.steps[index].count != kept || kept == 0)
        })
    }
}

/// A whole MSCCL algorithm.
#[derive(Clone, Debug, Eq)]
pub struct Program {
    header: Header,
    ranks: Vec<RankProgram>,
    /// What the runtimes would refuse or misread in the text that it was read from.
    text_refusals: Vec<Refusal>,
}

/// How a file was spelled does not count.
impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        (&self.header, &self.ranks) == (&other.header, &other.ranks)
    }
}

impl Program {
    /// Checks sizes, and that peers exist. Whether it works is for [`crate::verify`].
    pub fn new(header: Header, ranks: Vec<RankProgram>) -> Result<Self, Error> {
        let world = header.shape.ranks();
        if ranks.len() != world as usize {
            return Err(Error::Unsupported("a program needs one part for each rank"));
        }
        let blocks = || ranks.iter().flat_map(|rank| &rank.blocks);
        let mut peers = blocks().flat_map(|block| [block.send, block.recv]).flatten();
        if let Some(rank) = peers.find(|peer| peer.0 >= world) {
            return Err(Error::RankOutside { rank, ranks: world });
        }
        let steps = blocks().flat_map(|block| &block.steps);
        let moves = steps.map(|step| u64::from(step.moves().max(1))).sum::<u64>();
        limits::MOVES.check(moves)?;
        let scratch =
            ranks.iter().map(|rank| u64::from(rank.buffer_chunks[Buffer::Scratch as usize]));
        let chunks = scratch.sum::<u64>() + u64::from(world * header.shape.buffer_chunks());
        // A proof takes memory for each chunk, which a tiny file must not be able to demand.
        let most = limits::CHUNKS.most.min(limits::UNUSED_CHUNKS.most + 2 * moves);
        limits::Limit { what: "chunks of buffers for these steps", most }.check(chunks)?;
        Ok(Self { header, ranks, text_refusals: Vec::new() })
    }

    /// What it says of itself.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Each rank's part.
    pub fn ranks(&self) -> &[RankProgram] {
        &self.ranks
    }

    /// Takes it apart, to edit it and make a [`Program::new`].
    pub fn into_parts(self) -> (Header, Vec<RankProgram>) {
        (self.header, self.ranks)
    }

    /// Where a rank's input, output and scratch lie in one run of chunks.
    pub(crate) fn memory(&self, rank: Rank, placement: Placement) -> Memory {
        let scratch = self.ranks[rank.index()].buffer_chunks[Buffer::Scratch as usize];
        Memory::new(self.header.shape, rank, placement, scratch)
    }
}

/// The chunks that a rank's three buffers cover. In place, two of them overlap.
pub(crate) struct Memory([std::ops::Range<usize>; 3]);

impl Memory {
    pub(crate) fn new(shape: Shape, rank: Rank, placement: Placement, scratch: u32) -> Self {
        let (input, output) = (shape.input_chunks() as usize, shape.output_chunks() as usize);
        let own_share = rank.index() * shape.share() as usize;
        let (input_start, output_start, end) = match (placement, shape.collective()) {
            (Placement::OutOfPlace, _) => (0, input, input + output),
            (_, Collective::AllGather) => (own_share, 0, output),
            (_, Collective::ReduceScatter) => (0, own_share, input),
            _ => (0, 0, input),
        };
        Self([
            input_start..input_start + input,
            output_start..output_start + output,
            end..end + scratch as usize,
        ])
    }

    pub(crate) fn chunks(&self) -> usize {
        self.0[Buffer::Scratch as usize].end
    }

    pub(crate) fn buffer(&self, buffer: Buffer) -> std::ops::Range<usize> {
        self.0[buffer as usize].clone()
    }

    /// The chunk at a place, unless that is outside its buffer.
    pub(crate) fn locate(&self, place: Place) -> Option<usize> {
        self.buffer(place.buffer).nth(usize::try_from(place.offset).ok()?)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["Simple", "LL", "LL128"][*self as usize])
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        by_name("protocol", name, &Self::ALL)
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["inplace", "outofplace"][*self as usize])
    }
}

impl FromStr for Placement {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        by_name("placement", name, &[Self::InPlace, Self::OutOfPlace])
    }
}
