//! Why a request or a file is refused.

use std::fmt::Display;

use crate::{Rank, fault::Fault, limits::Limit, runtime::Refusal, topology::TopologyError};

/// Why a request or a file is refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum Error {
    #[error("unknown {what} `{name}`; use {known}")]
    UnknownName { what: &'static str, name: String, known: String },
    #[error("there must be at least one rank and one chunk")]
    Empty,
    #[error("{found} {} are more than the limit of {}", .limit.what, .limit.most)]
    TooLarge { limit: Limit, found: u64 },
    #[error("rank {rank} is outside a world of {ranks}")]
    RankOutside { rank: Rank, ranks: u32 },
    #[error("the collective has {collective} ranks but the network or the MPI job has {network}")]
    RankMismatch { collective: u32, network: u32 },
    #[error(
        "no path leads from rank {src} to rank {dst} (ranks count from 0, and a link goes one way)"
    )]
    Unreachable { src: Rank, dst: Rank },
    #[error("link {src} to {dst}: {cause}")]
    BadLink { src: u32, dst: u32, cause: &'static str },
    #[error("transfer {index}: {cause}")]
    BadTransfer { index: usize, cause: &'static str },
    #[error("no schedule of {steps} steps and {rounds} rounds: {cause}")]
    NoSteps { steps: u32, rounds: u32, cause: &'static str },
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("rank {rank} brings {found} elements, but {needs}")]
    BufferSize { rank: Rank, found: usize, needs: String },
    #[error(
        "this is a cloud template: it describes {cpus} CPUs and {devices} PCI devices but no GPU \
         with a rank, which the library fills in on the live machine. Run a job there with \
         NCCL_TOPO_DUMP_FILE=topo.xml and use that file"
    )]
    Template { cpus: usize, devices: usize },
    #[error("GPU {0} has no path to a network card, so it cannot reach another host")]
    NoPort(Rank),
    #[error("the file lacks {0}")]
    Incomplete(String),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[cfg(feature = "csv")]
    #[error(transparent)]
    Table(#[from] core_types::table::TableError),
    #[error(transparent)]
    Topology(#[from] TopologyError),
    /// A runtime would not load the program.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// MSCCL++ would not load the plan, or not do what it says.
    #[error("mscclpp {0}")]
    PlanRefused(String),
    /// The program or schedule fails its proof.
    #[error(transparent)]
    Fault(#[from] Fault),
}

#[cfg(feature = "json")]
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        Self::Line {
            line: error.line() as u64,
            cause: format!("column {}: {cause}", error.column()),
        }
    }
}

/// The choice that prints as `name`, whatever its case, hyphens and underscores.
pub(crate) fn by_name<T: Copy + Display>(
    what: &'static str,
    name: &str,
    choices: &[T],
) -> Result<T, Error> {
    let plain = |name: &str| name.trim().replace(['-', '_'], "").to_ascii_lowercase();
    let found = choices.iter().find(|choice| plain(&choice.to_string()) == plain(name));
    found.copied().ok_or_else(|| {
        let known = choices.iter().map(T::to_string).collect::<Vec<_>>().join(", ");
        Error::UnknownName { what, name: name.into(), known }
    })
}

impl Limit {
    pub(crate) fn check(self, found: impl TryInto<u64>) -> Result<(), Error> {
        let found = found.try_into().unwrap_or(u64::MAX);
        if found > self.most { Err(Error::TooLarge { limit: self, found }) } else { Ok(()) }
    }
}
