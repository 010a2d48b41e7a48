//! A plan at one size, with every operation reduced to a few kinds of action.

use smallvec::SmallVec;

use crate::{
    Rank,
    program::{Buffer, Place},
    step::Site,
    verify::{Fault, Stall},
};

/// Where an operand starts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Span {
    pub(crate) rank: Rank,
    pub(super) buffer: Buffer,
    /// Whether the data lies between flags, which tell a reader that it has come.
    pub(crate) packets: bool,
    /// In bytes of data.
    pub(super) offset: u64,
}

/// Who moves data.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mover {
    /// All threads of the block, 16 bytes each in turn.
    Threads,
    /// All threads, a packet each in turn. They wait for the packets that they read.
    PacketThreads,
    /// The proxy, some time after a thread has asked it.
    Port(Lane),
}

/// Stores the sum of the sources in each target.
#[derive(Clone)]
pub(crate) struct Move {
    pub(crate) sources: SmallVec<[Span; 2]>,
    pub(crate) targets: SmallVec<[Span; 1]>,
    pub(super) bytes: u64,
    pub(super) mover: Mover,
}

/// One thread's use of a semaphore. The other threads of its block do not wait for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Lane {
    pub(super) thread: u32,
    /// A port is known by the semaphore that it signals.
    pub(super) semaphore: u32,
}

pub(super) enum Action {
    /// All threads of the block meet.
    Sync,
    /// All threads of so many blocks meet.
    Barrier {
        id: u32,
        blocks: u32,
    },
    /// A relaxed signal or wait orders events, but does not make stores visible.
    Signal {
        lane: Lane,
        by_port: bool,
        relaxed: bool,
    },
    Wait {
        lane: Lane,
        relaxed: bool,
    },
    /// Waits until a port has done all that it was asked. A `flush` of its own `is_separate`.
    Flush {
        lane: Lane,
        is_separate: bool,
    },
    Move(Move),
}

pub(super) struct Semaphore {
    pub(super) initial: i64,
    /// What a block that is stuck on it waits for.
    pub(super) stall: Stall,
}

pub(crate) struct Block {
    pub(crate) rank: Rank,
    pub(crate) id: u32,
    /// Each with the index of its operation.
    pub(super) actions: Vec<(u32, Action)>,
}

/// The blocks of all ranks. Memory is cut into cells, of which each operand is a whole number.
pub(crate) struct Unrolled {
    pub(crate) blocks: Vec<Block>,
    pub(super) semaphores: Vec<Semaphore>,
    pub(super) chunk_bytes: u64,
    pub(super) cell_bytes: u64,
    /// For each rank, the first chunks of its input, output, scratch and packets, among all ranks'.
    pub(super) starts: Vec<[u64; 4]>,
    pub(super) chunks: u64,
    /// The first operand outside its buffer. Its move is left out.
    pub(super) stray: Option<Fault>,
}

impl Unrolled {
    pub(crate) fn chunk_cells(&self) -> u32 {
        (self.chunk_bytes / self.cell_bytes) as u32
    }

    pub(super) fn cells(&self) -> usize {
        self.chunks as usize * self.chunk_cells() as usize
    }

    pub(super) fn length(&self, step: &Move) -> u32 {
        (step.bytes / self.cell_bytes) as u32
    }

    pub(super) fn first_cell(&self, span: &Span) -> usize {
        let region = if span.packets { 3 } else { span.buffer as usize };
        let start = self.starts[span.rank.index()][region] * u64::from(self.chunk_cells());
        (start + span.offset / self.cell_bytes) as usize
    }

    pub(super) fn buffer_start(&self, rank: Rank, buffer: Buffer) -> usize {
        self.first_cell(&Span { rank, buffer, packets: false, offset: 0 })
    }

    /// The chunk that holds a cell of an operand.
    pub(super) fn place(&self, span: &Span, cell: u32) -> Place {
        let chunk = (span.offset + u64::from(cell) * self.cell_bytes) / self.chunk_bytes;
        Place { buffer: span.buffer, offset: chunk as i32 }
    }

    pub(super) fn moves(&self) -> impl Iterator<Item = &Move> {
        let actions = self.blocks.iter().flat_map(|block| &block.actions);
        actions.filter_map(
            |(_, action)| if let Action::Move(step) = action { Some(step) } else { None },
        )
    }
}

impl Move {
    pub(super) fn spans(&self) -> impl Iterator<Item = &Span> {
        self.sources.iter().chain(&self.targets)
    }
}

impl Block {
    pub(super) fn site(&self, action: usize) -> Site {
        let step = self.actions.get(action).map_or(0, |(step, _)| *step);
        Site { rank: self.rank, block: self.id, step }
    }
}
