//! The runtimes that load MSCCL XML, and why one would refuse a program.

use std::fmt;

/// A library that loads MSCCL XML, each in its own dialect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Runtime {
    /// AMD's RCCL, from ROCm 5.6 until ROCm 7.13 removed MSCCL.
    #[default]
    Rccl,
    /// microsoft/msccl.
    Msccl,
}

/// Why a runtime would not load a program, or would misread it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages name the fields")]
pub enum Refusal {
    #[error("{runtime} allows {most} {what}, but {at} needs {found}")]
    Limit { runtime: Runtime, what: &'static str, most: u32, found: u64, at: String },
    #[error("{runtime} cannot load {at}: {cause}")]
    Rule { runtime: Runtime, at: String, cause: &'static str },
}

impl Refusal {
    /// Who refuses.
    pub const fn runtime(&self) -> Runtime {
        let (Self::Limit { runtime, .. } | Self::Rule { runtime, .. }) = self;
        *runtime
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["rccl", "msccl"][*self as usize])
    }
}

/// The most chunks in one step.
pub(crate) const MAX_COUNT: u32 = 71;

/// The most blocks that send, or that receive, on one channel.
pub(crate) const MAX_CHANNEL_BLOCKS: u32 = 32;

/// The most `re` steps that fuse.
pub(crate) const MAX_FUSED: usize = 16;
