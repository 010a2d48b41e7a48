//! Happens-before.
//!
//! Data moves when an operation starts, even an asynchronous one. What is asynchronous is the
//! knowledge that it has finished: each access leaves a [`Stamp`] in a [`Shadow`], naming an actor
//! and that actor's time, and a later access is ordered only if its wave's [`Knowledge`] has reached
//! that time. Each wave is one actor for each [`Strand`], and each phase barrier is one more.

mod clock;
mod knowledge;
mod shadow;

pub(crate) use clock::{Clock, Clusters};
pub(crate) use knowledge::Knowledge;
pub(crate) use shadow::{Conflict, PIECE, Shadow};

use crate::lanes::Mask;

/// A component of one cluster's clocks.
pub(crate) type Actor = u16;

/// The kinds of a wave's progress that become known separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Strand {
    /// Ordinary writes.
    Write,
    /// Finished `CopyAsync`s.
    Copy,
    /// Ordinary reads of `Scratch` buffers.
    ScratchRead,
    /// The ordinary writes that a proxy fence has followed.
    FencedWrite,
    /// The `CopyAsync`s that a proxy fence has followed.
    FencedCopy,
    /// All other ordinary reads.
    Read,
    /// The `PhaseInit`s that their fence has followed.
    FencedInit,
    /// How far the wave has run, which any lane can tell.
    Step,
    /// Finished `TensorStore`s.
    Store,
    /// Finished asynchronous products, by their count.
    Matrix,
}

impl Strand {
    const COUNT: usize = Self::Matrix as usize + 1;
}

/// How much a release passes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    All,
    /// All but writes.
    Relaxed,
    /// Nor reads of `Scratch`: what a peer's phase gets without cluster scope.
    Least,
}

impl Release {
    /// It passes on this strand and all later ones.
    fn first(self) -> Strand {
        match self {
            Self::All => Strand::Write,
            Self::Relaxed => Strand::ScratchRead,
            Self::Least => Strand::FencedWrite,
        }
    }
}

/// The numbering of the actors of one cluster.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Actors {
    /// In the cluster.
    pub waves: u16,
}

impl Actors {
    pub(crate) fn of(self, strand: Strand, wave: usize) -> Actor {
        strand as u16 * self.waves + wave as u16
    }

    /// Reaches time 1 when the earlier launches have ended.
    pub(crate) fn launches(self) -> Actor {
        Strand::COUNT as u16 * self.waves
    }

    /// The cluster's `index`th phase barrier, whose time is the number of its finished phases.
    pub(crate) fn barrier(self, index: usize) -> Option<Actor> {
        Actor::try_from(usize::from(self.launches()) + 1 + index).ok()
    }
}

/// What an access does, which decides what it conflicts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Class {
    /// No access.
    #[default]
    None,
    Read,
    Write,
    /// A `StoreAsync`'s write.
    AsyncWrite,
    /// An acquiring load.
    Acquire,
    Atomic,
    /// The set-up of a phase barrier.
    Init,
    /// An arrival at, a wait for or bytes counted on a phase barrier.
    Phase,
    /// A tensor copy's read.
    BulkRead,
    /// A tensor copy's write.
    BulkWrite,
    /// An asynchronous product's read, whose actor is that of the group's first wave.
    Product,
}

impl Class {
    pub(crate) fn overwrites(self) -> bool {
        matches!(self, Self::Write | Self::AsyncWrite | Self::Init | Self::BulkWrite)
    }

    pub(crate) fn uses_async_proxy(self) -> bool {
        matches!(self, Self::BulkRead | Self::BulkWrite | Self::Product)
    }

    const fn bit(self) -> u16 {
        1 << self as u16
    }

    /// The classes, of those that do not overwrite, that this conflicts with.
    fn rivals(self) -> u16 {
        match self {
            Self::Write | Self::AsyncWrite | Self::Init | Self::BulkWrite => u16::MAX,
            Self::Read | Self::BulkRead => Self::Atomic.bit(),
            Self::Atomic => Self::Read.bit() | Self::BulkRead.bit(),
            Self::None | Self::Acquire | Self::Phase | Self::Product => 0,
        }
    }
}

/// One access: who made it, and what must be known for it to be over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub time: u32,
    pub lanes: Mask,
    /// The instruction.
    pub pc: u32,
    /// Its index in the launch.
    pub cluster: u32,
    pub actor: Actor,
    /// Its index in the cluster.
    pub wave: u8,
    pub class: Class,
}
