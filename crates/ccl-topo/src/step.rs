//! The instructions of a thread block.

use std::fmt;

use crate::Rank;

/// What a step does with each of its chunks. `in` is the next message from the block's peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// `s`: send `src`.
    Send,
    /// `r`: `dst = in`.
    Recv,
    /// `rcs`: `dst = in`, and send it.
    RecvCopySend,
    /// `rrs`: send `in + src`.
    RecvReduceSend,
    /// `rrc`: `dst = in + src`.
    RecvReduceCopy,
    /// `rrcs`: `dst = in + src`, and send it.
    RecvReduceCopySend,
    /// `cpy`: `dst = src`.
    Copy,
    /// `re`: `dst = dst + src`.
    Reduce,
    /// `nop`: only wait.
    Nop,
}

impl Op {
    /// Every operation.
    pub const ALL: [Self; 9] = {
        use Op::*;
        [
            Send,
            Recv,
            RecvCopySend,
            RecvReduceSend,
            RecvReduceCopy,
            RecvReduceCopySend,
            Copy,
            Reduce,
            Nop,
        ]
    };

    /// Its `type` in MSCCL XML.
    pub const fn name(self) -> &'static str {
        ["s", "r", "rcs", "rrs", "rrc", "rrcs", "cpy", "re", "nop"][self as usize]
    }

    /// Whether it takes a message.
    pub const fn receives(self) -> bool {
        !matches!(self, Self::Send | Self::Copy | Self::Reduce | Self::Nop)
    }

    /// Whether it sends its result.
    pub const fn sends(self) -> bool {
        use Op::*;
        matches!(self, Send | RecvCopySend | RecvReduceSend | RecvReduceCopySend)
    }

    /// Whether it reads `src`.
    pub const fn reads(self) -> bool {
        !matches!(self, Self::Recv | Self::RecvCopySend | Self::Nop)
    }

    /// Whether it stores its result in `dst`.
    pub const fn writes(self) -> bool {
        !matches!(self, Self::Send | Self::RecvReduceSend | Self::Nop)
    }
}

/// One of a rank's three buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub enum Buffer {
    /// `i`
    #[cfg_attr(feature = "json", serde(rename = "i"))]
    Input,
    /// `o`
    #[cfg_attr(feature = "json", serde(rename = "o"))]
    Output,
    /// `s`
    #[cfg_attr(feature = "json", serde(rename = "s"))]
    Scratch,
}

impl Buffer {
    /// Its name in MSCCL XML.
    pub const fn name(self) -> &'static str {
        ["i", "o", "s"][self as usize]
    }
}

/// A chunk of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Which buffer.
    pub buffer: Buffer,
    /// In chunks. An operand that the step does not use may hold anything.
    pub offset: i32,
}

impl Place {
    /// Stands for an operand that a step does not use.
    pub const UNUSED: Self = Self { buffer: Buffer::Input, offset: -1 };

    /// The place so many chunks further on.
    pub const fn after(self, chunks: u32) -> Self {
        Self { offset: self.offset.saturating_add_unsigned(chunks), ..self }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.buffer.name(), self.offset)
    }
}

/// A wait until another block of the rank has published this step or a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// `depid`
    pub block: u32,
    /// `deps`
    pub step: u32,
}

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// What it does.
    pub op: Op,
    /// The first chunk read.
    pub src: Place,
    /// The first chunk written.
    pub dst: Place,
    /// How many consecutive chunks.
    pub count: u32,
    /// What must be done first.
    pub wait: Option<Wait>,
    /// `hasdep`: whether other blocks see that it is done. They never see a `nop`.
    pub publishes: bool,
}

impl Step {
    /// How many chunks it handles.
    pub const fn moves(&self) -> u32 {
        if matches!(self.op, Op::Nop) { 0 } else { self.count }
    }

    /// Whether it ends the waits for it and for the steps before it.
    pub const fn is_seen(&self) -> bool {
        self.publishes && !matches!(self.op, Op::Nop)
    }
}

/// A step of a block of a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The `gpu` id.
    pub rank: Rank,
    /// The `tb` id.
    pub block: u32,
    /// The step's index.
    pub step: u32,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} block {} step {}", self.rank, self.block, self.step)
    }
}
