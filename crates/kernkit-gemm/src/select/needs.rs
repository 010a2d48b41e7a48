//! What a configuration needs of a problem.

use std::{borrow::Cow, fmt};

use predicate_lib::{Guarded, Predicate, Property};

use crate::{
    Cluster, Config, Hardware, Problem, Store,
    command::{Major, VECTOR_BYTES},
    lower::{GemmSpec, Geometry},
    plan::Staged,
};

/// The most tiles, and the most streamed steps, that a kernel's 32-bit indices count.
const MOST_INDICES: u64 = 1 << 27;

/// A configuration behind its needs.
pub(super) type Solution = Guarded<Config, Need>;

/// A problem as selection sees it.
pub(super) struct Request {
    pub(super) staged: Staged,
    pub(super) hardware: Hardware,
    batch_invariant: bool,
    /// As it is and swapped.
    specs: [GemmSpec; 2],
    /// What a tuned choice must share with it, beside the size.
    pub(super) class: String,
    pub(super) size: [u64; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Need {
    WellFormed(Config),
    FreeSumOrder,
    ContiguousResult,
    AlignedResult,
    /// The right factors, of the swapped command or not, are contiguous along k.
    DeepColumns(bool),
    Resources(Config),
}

/// What a tuned library is keyed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Class,
    Size(usize),
}

impl Request {
    pub(super) fn new(
        problem: &Problem,
        staged: Staged,
        hardware: Hardware,
        batch_invariant: bool,
    ) -> Self {
        let specs = [false, true].map(|swap| GemmSpec::new(hardware.target, staged.command(swap)));
        let tensors = problem.tensors().map(|(_, _, tensor)| {
            format!("{}:{}", tensor.element, if tensor.strides[1] == 1 { "row" } else { "col" })
        });
        let expression = problem.expression.to_string().replace(char::is_whitespace, "");
        let class = [hardware.target.name.into(), expression]
            .into_iter()
            .chain(tensors)
            .collect::<Vec<_>>()
            .join(" ");
        let [m, n, k] = problem.size;
        Self { staged, hardware, batch_invariant, specs, class, size: [m, n, k, problem.batch] }
    }

    pub(super) fn spec(&self, swap: bool) -> &GemmSpec {
        &self.specs[usize::from(swap)]
    }

    pub(super) fn is_asynchronous(&self) -> bool {
        self.specs[0].is_asynchronous()
    }
}

pub(super) fn guard(config: Config) -> Solution {
    let splits = config.stream || matches!(config.cluster, Cluster::Split(_));
    let needs = [
        Some(Need::WellFormed(config)),
        splits.then_some(Need::FreeSumOrder),
        (config.store == Store::Shifted).then_some(Need::ContiguousResult),
        matches!(config.store, Store::Bulk(_)).then_some(Need::AlignedResult),
        // Narrower panels than 64 bytes waste most of each bulk copy.
        (config.tile[1] != 16 && !config.tile[1].is_multiple_of(32))
            .then_some(Need::DeepColumns(config.swap)),
        Some(Need::Resources(config)),
    ];
    Guarded::new(config, needs.into_iter().flatten())
}

impl Predicate for Need {
    type Problem = Request;
    type Property = Key;

    fn holds(&self, request: &Request) -> bool {
        let plain = request.spec(false);
        match *self {
            Self::WellFormed(config) => config.is_well_formed(request.is_asynchronous()),
            Self::FreeSumOrder => !request.batch_invariant && !plain.products.is_empty(),
            Self::ContiguousResult => plain.output.is_contiguous,
            Self::AlignedResult => {
                let output = &request.staged.command(false).output;
                let ends_aligned =
                    (output.sizes[1] * output.element_bytes()).is_multiple_of(VECTOR_BYTES);
                plain.output.is_aligned && ends_aligned && output.element_bytes() > 1
            }
            Self::DeepColumns(swap) => {
                request.spec(swap).factors[1].iter().all(|&(_, major)| major == Major::Depth)
            }
            Self::Resources(config) => {
                let (geometry, command) = (
                    Geometry::new(request.spec(config.swap), &config),
                    request.staged.command(config.swap),
                );
                let streamed =
                    u64::from(request.hardware.multiprocessors) * 2 * geometry.steps(command.depth);
                let is_countable = config.tiles(command.output.sizes) <= MOST_INDICES
                    && (!config.stream || streamed <= MOST_INDICES);
                geometry.fits_registers && geometry.fits_shared && is_countable
            }
        }
    }
}

impl Property<Request> for Key {
    fn size(&self, request: &Request) -> u64 {
        match *self {
            Self::Class => 0,
            Self::Size(axis) => request.size[axis],
        }
    }

    fn label<'p>(&self, request: &'p Request) -> Cow<'p, str> {
        request.class.as_str().into()
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WellFormed(_) => "a shape and schedule that this target's kernel has",
            Self::FreeSumOrder => "a sum along k that may be split",
            Self::ContiguousResult => "a result with contiguous lines",
            Self::AlignedResult => {
                "a result of 16 or 32 bits whose lines start and end at multiples of 16 bytes"
            }
            Self::DeepColumns(_) => "operands along the tile's columns that are contiguous in k",
            Self::Resources(_) => "more registers, shared memory or tile indices than there are",
        })
    }
}
