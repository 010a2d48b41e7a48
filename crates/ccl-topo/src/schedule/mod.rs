//! Schedules: which chunks go from whom to whom, in what order, and when.

#[cfg(feature = "csv")]
mod csv;
mod slots;

use std::ops::Range;

pub(crate) use slots::Slots;

use crate::{Error, Rank, Shape, limits};

/// What the receiver does with a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Combine {
    /// It replaces its own.
    Copy,
    /// It reduces it into its own.
    Reduce,
}

/// One message of consecutive chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The sender.
    pub src: Rank,
    /// The receiver.
    pub dst: Rank,
    /// The id of the first chunk.
    pub chunk: u32,
    /// How many chunks.
    pub count: u32,
    /// What the receiver does.
    pub combine: Combine,
}

impl Transfer {
    /// A copy of one chunk.
    pub const fn copy(chunk: u32, src: Rank, dst: Rank) -> Self {
        Self { src, dst, chunk, count: 1, combine: Combine::Copy }
    }

    /// The ids of its chunks.
    pub const fn chunks(self) -> Range<u32> {
        self.chunk..self.chunk.saturating_add(self.count)
    }

    /// The reduction that runs this copy backwards.
    pub(crate) const fn reversed(self) -> Self {
        Self { src: self.dst, dst: self.src, combine: Combine::Reduce, ..self }
    }
}

/// Any collective as a list of transfers.
///
/// Each rank has one slot for each chunk id. The schedule means what its transfers do to those
/// slots one after another; transfers that do not depend on each other may run at once.
///
/// ```
/// use ccl_topo::{Collective, Rank, Schedule, Shape, schedule::Transfer, verify};
///
/// let shape = Shape::new(Collective::Broadcast(Rank(0)), 3, 1)?;
/// let chain = vec![Transfer::copy(0, Rank(0), Rank(1)), Transfer::copy(0, Rank(1), Rank(2))];
/// verify::schedule(&Schedule::new(shape, chain)?)?;
/// # Ok::<(), ccl_topo::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    shape: Shape,
    transfers: Vec<Transfer>,
    moves: usize,
}

impl Schedule {
    /// Checks that ranks and chunks exist. Whether the result is right is for [`crate::verify`].
    pub fn new(shape: Shape, transfers: Vec<Transfer>) -> Result<Self, Error> {
        let mut moves = 0;
        for (index, transfer) in transfers.iter().enumerate() {
            check(shape, transfer).map_err(|cause| Error::BadTransfer { index, cause })?;
            moves += u64::from(transfer.count);
        }
        limits::MOVES.check(moves)?;
        Ok(Self { shape, transfers, moves: moves as usize })
    }

    /// The collective and its chunks.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The transfers, in order.
    pub fn transfers(&self) -> &[Transfer] {
        &self.transfers
    }

    /// How many chunks all transfers carry.
    pub fn moves(&self) -> usize {
        self.moves
    }

    /// The same schedule over chunks `parts` times smaller, each message becoming `parts` messages.
    pub fn split(&self, parts: u32) -> Result<Self, Error> {
        let shape = self.shape.split(parts)?;
        limits::MOVES.check(self.moves as u64 * u64::from(parts))?;
        let split = self.transfers.iter().flat_map(|whole| {
            (0..parts)
                .map(move |i| Transfer { chunk: whole.chunk * parts + i * whole.count, ..*whole })
        });
        Self::new(shape, split.collect())
    }

    /// The same schedule with one chunk in each message.
    pub fn chunk_by_chunk(&self) -> Self {
        let singles = self.transfers.iter().flat_map(|whole| {
            whole.chunks().map(move |chunk| Transfer { chunk, count: 1, ..*whole })
        });
        Self { transfers: singles.collect(), ..*self }
    }
}

fn check(shape: Shape, transfer: &Transfer) -> Result<(), &'static str> {
    if transfer.src.max(transfer.dst).0 >= shape.ranks() {
        Err("a rank is outside the world")
    } else if transfer.src == transfer.dst {
        Err("the sender is the receiver")
    } else if transfer.count == 0 || transfer.chunks().end > shape.chunk_ids() {
        Err("there is no such chunk")
    } else {
        Ok(())
    }
}

/// A schedule with a start time for each transfer, in order of time.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    schedule: Schedule,
    starts: Starts,
    chunk_bytes: u64,
}

/// Start times in order, each with how many transfers have started by then. Most share their time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Starts(Vec<(f64, usize)>);

impl Starts {
    pub(crate) fn push(&mut self, start_us: f64) {
        match self.0.last_mut() {
            Some((latest, started)) if *latest == start_us => *started += 1,
            last => {
                let started = last.map_or(0, |(_, started)| *started);
                self.0.push((start_us, started + 1));
            }
        }
    }
}

impl Timeline {
    /// Puts the transfers in order of their start times, of which there must be one for each.
    pub fn new(
        mut schedule: Schedule,
        mut starts_us: Vec<f64>,
        chunk_bytes: u64,
    ) -> Result<Self, Error> {
        let is_time =
            |index| starts_us.get(index).is_some_and(|t| (0.0..f64::INFINITY).contains(t));
        if let Some(index) = (0..schedule.transfers.len()).find(|&index| !is_time(index)) {
            return Err(Error::BadTransfer { index, cause: "it needs a start time of 0 or more" });
        }
        starts_us.truncate(schedule.transfers.len());
        if !starts_us.is_sorted() {
            let mut timed: Vec<_> = starts_us.into_iter().zip(schedule.transfers).collect();
            timed.sort_by(|a, b| a.0.total_cmp(&b.0));
            (starts_us, schedule.transfers) = timed.into_iter().unzip();
        }
        let mut starts = Starts::default();
        starts_us.into_iter().for_each(|start_us| starts.push(start_us));
        Ok(Self::from_starts(schedule, starts, chunk_bytes))
    }

    /// The transfers must be in order of time already, with a start for each.
    pub(crate) fn from_starts(schedule: Schedule, starts: Starts, chunk_bytes: u64) -> Self {
        Self { schedule, starts, chunk_bytes }
    }

    /// The transfers without their times.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Drops the times.
    pub fn into_schedule(self) -> Schedule {
        self.schedule
    }

    /// The size of a chunk.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_bytes
    }

    /// Each transfer with its start in microseconds.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Transfer, f64)> {
        let mut run = 0;
        self.schedule.transfers.iter().enumerate().map(move |(index, &transfer)| {
            run += usize::from(index == self.starts.0[run].1);
            (transfer, self.starts.0[run].0)
        })
    }
}

/// A schedule in steps.
#[derive(Clone, Debug)]
pub struct Stepped {
    /// The transfers of all steps.
    pub schedule: Schedule,
    /// For each step, how many transfers it has and how many rounds it lasts.
    pub steps: Vec<(usize, u32)>,
}
