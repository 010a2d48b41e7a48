//! What a configuration needs of a problem.

use std::{borrow::Cow, fmt};

use predicate_lib::{Guarded, Predicate, Property};

use super::{thin, weight_only};
use crate::{
    Cluster, Config, Store,
    command::{Command, Fusion, Major, VECTOR_BYTES, View},
    lower::{K_BLOCK_BYTES, Resources},
};

/// The most tiles, and the most streamed steps, that a kernel's 32-bit indices count.
const MOST_INDICES: u64 = 1 << 27;

/// A configuration behind its needs.
pub(super) type Solution = Guarded<Config, Need>;

/// One thing that a configuration needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Need(Kind, Config);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Orientation,
    WellFormed,
    Fusion,
    InPlace,
    FreeSumOrder,
    ManyParts,
    ContiguousResult,
    GroupedCluster,
    WholeVectors,
    AlignedResult,
    KMajorColumns,
    Resources,
    Countable,
}

/// What a tuned library is keyed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Class,
    Size(usize),
}

pub(super) fn guard(config: Config) -> Solution {
    Guarded::new(config, needs(config))
}

pub(super) fn all_hold(config: Config, command: &Command) -> bool {
    needs(config).all(|need| need.holds(command))
}

fn needs(config: Config) -> impl Iterator<Item = Need> {
    let kinds = [
        (Kind::Orientation, true),
        (Kind::WellFormed, true),
        (Kind::Fusion, true),
        (Kind::InPlace, config.thin),
        (Kind::FreeSumOrder, config.stream || matches!(config.cluster, Cluster::Split(_))),
        (Kind::ManyParts, config.store == Store::Partials),
        (Kind::GroupedCluster, config.cluster.tiles()[1] > 1),
        (Kind::ContiguousResult, config.store == Store::Shifted),
        (Kind::WholeVectors, config.store == Store::Shifted),
        (Kind::AlignedResult, matches!(config.store, Store::Bulk(_))),
        (Kind::KMajorColumns, !config.thin && !config.takes_contiguous_columns()),
        (Kind::Resources, true),
        (Kind::Countable, !config.thin),
    ];
    kinds.into_iter().filter(|&(_, applies)| applies).map(move |(kind, _)| Need(kind, config))
}

impl Need {
    /// Whether it reads only a command's orientation and specification, and so no size.
    pub(super) fn is_of_kernel(self) -> bool {
        use Kind::*;
        matches!(
            self.0,
            Orientation
                | WellFormed
                | Fusion
                | GroupedCluster
                | ContiguousResult
                | KMajorColumns
                | Resources
        )
    }
}

impl Predicate for Need {
    type Problem = Command;
    type Property = Key;

    fn holds(&self, command: &Command) -> bool {
        let Self(kind, config) = self;
        let spec = command.spec();
        match kind {
            Kind::Orientation => command.is_oriented_for(config),
            Kind::WellFormed if config.thin => thin::is_well_formed(config),
            Kind::Fusion => spec.fusion.suits(spec, config),
            Kind::InPlace => thin::takes(command),
            Kind::Resources if config.thin => thin::fits(command, config),
            Kind::WellFormed if let Some(side) = command.weight_side() => {
                side == 0 && weight_only::is_well_formed(config, spec.is_asynchronous())
            }
            Kind::WellFormed => {
                let skips_widths = spec.is_asynchronous()
                    && spec.operands.iter().flatten().all(|it| it.0.is_integer());
                config.is_well_formed(spec.is_asynchronous())
                    && (!skips_widths || spec.has_matrix_columns(config.tile[1]))
            }
            Kind::FreeSumOrder => {
                command.may_split_k && command.ends.is_none() && !command.products.is_empty()
            }
            Kind::ManyParts => {
                command.may_split_k
                    && command.fusion == Fusion::NONE
                    && command.parts(config).is_some()
            }
            // Along a group, most of a cluster would lie past its end. Fours leave multiprocessors idle.
            Kind::GroupedCluster => {
                spec.grouped_axis.is_none_or(|axis| axis == 0 && config.cluster.size() == 2)
            }
            Kind::ContiguousResult => spec.output.is_contiguous,
            Kind::WholeVectors => command.matrices().all(|output| {
                (u64::from(config.tile[1]) * output.element_bytes()).is_multiple_of(VECTOR_BYTES)
            }),
            Kind::AlignedResult => {
                let along = usize::from(!config.swap);
                let ends_aligned =
                    |it: &View| (it.sizes[along] * it.element_bytes()).is_multiple_of(VECTOR_BYTES);
                [spec.output.is_aligned_transposed, spec.output.is_aligned][along]
                    && command.matrices().all(|it| ends_aligned(it) && it.element_bytes() > 1)
            }
            Kind::KMajorColumns => spec.operands[1].iter().all(|&(_, major)| major == Major::K),
            Kind::Resources => {
                let resources = Resources::new(spec, config);
                resources.fits_registers && resources.fits_shared()
            }
            Kind::Countable => {
                let (sizes, k) = command.extents(config);
                let streamed = || {
                    let step = u64::from(config.k_blocks * K_BLOCK_BYTES / spec.element().bytes());
                    // An interleaved tile may take one step more.
                    u64::from(command.hardware.multiprocessors) * 2 * (k.div_ceil(step) + 1)
                };
                command.most_tiles(config).unwrap_or(config.tiles(sizes)) <= MOST_INDICES
                    && (!config.stream || streamed() <= MOST_INDICES)
            }
        }
    }
}

impl Property<Command> for Key {
    fn size(&self, command: &Command) -> u64 {
        match *self {
            Self::Class => 0,
            Self::Size(axis) => command.problem.size_and_batch()[axis],
        }
    }

    fn label<'p>(&self, command: &'p Command) -> Cow<'p, str> {
        command.problem.class(command.hardware.target).into()
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            // Only an interleaved command can be missing.
            Kind::Orientation => "one unaligned 16-bit operand along the tile's rows, and no batch",
            Kind::WellFormed => "a shape and schedule that this target's kernel has",
            Kind::Fusion => "a tile and a store that can take over the layer's other work",
            Kind::InPlace => "one product of operands with a contiguous axis, summed in any order",
            Kind::FreeSumOrder => "a sum along k that may be split",
            Kind::ManyParts => "one product of floats with few tiles, and a long k that may be split",
            Kind::GroupedCluster => "no groups, or a pair of tiles that share their group's rows",
            Kind::ContiguousResult => "a result with a contiguous axis",
            Kind::WholeVectors => "a result whose tile is a multiple of 16 bytes wide",
            Kind::AlignedResult => {
                "a result of 16 bits, or unswapped of 32, whose rows or columns start and end at multiples of 16 bytes"
            }
            Kind::KMajorColumns => "operands along the tile's columns that are contiguous in k",
            Kind::Resources | Kind::Countable => "more registers, shared memory or tile indices than there are",
        })
    }
}
