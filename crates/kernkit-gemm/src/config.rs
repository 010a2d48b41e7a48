//! The choices that make one kernel of a problem.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a kernel tiles, schedules and stores. Sizes are not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The result's contiguous axis is the tile's rows, so that a short other axis can be its columns.
    pub swap: bool,
    /// A tile takes every eighth row, so that a misaligned A is read without a copy.
    pub interleave: bool,
    /// The rows and columns that one consumer computes at a time. A consumer is one or more warpgroups.
    pub tile: [u32; 2],
    /// A consumer's waves (warps), down and across its tile.
    pub waves: [u32; 2],
    /// The consumers. Two are ping-pong consumers: one stores its tile while the other multiplies.
    #[serde(rename = "teams")]
    pub ping_pong_consumers: u32,
    /// The k-blocks, of 128 bytes each, in one stage of the pipeline.
    #[serde(rename = "lines")]
    pub k_blocks: u32,
    /// The most stages; fewer where shared memory is short.
    pub stages: u32,
    /// Workgroups that fit one multiprocessor.
    pub occupancy: u32,
    /// What neighbouring workgroups do together.
    pub cluster: Cluster,
    /// Stream-K: the last tiles' k-blocks are shared out evenly, and partial sums are reduced
    /// through scratch memory.
    pub stream: bool,
    /// How the result leaves.
    pub store: Store,
    /// A kernel for thin and tiny problems, which reads A and B as they lie. A tile is then one
    /// wave's; or, with fewer than 8 columns, one workgroup's of a matrix times a few vectors. With
    /// `stream` all workgroups share k, and a second kernel adds up their parts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub thin: bool,
}

/// What the workgroups of a cluster do together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cluster {
    /// There are no clusters.
    Single,
    /// Two tiles, one below the other, share each TMA load of B.
    Down,
    /// Two tiles side by side share each TMA load of A.
    Across,
    /// As `Across`, with four tiles.
    FourAcross,
    /// Split-K: so many share one tile's k, and reduce through each other's shared memory.
    Split(u32),
}

/// How a tile of the result reaches global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    /// Each thread stores its own elements: any strides, and the least delay.
    Direct,
    /// Through shared memory, shifted to each row's alignment, and then 16 bytes at a time.
    Shifted,
    /// Through so many shared buffers a wave, by TMA. A swapped tile is transposed in them.
    Bulk(u32),
    /// Each workgroup takes a part of k and stores its sums, as `Shifted` does. A second kernel adds
    /// them up and runs the epilogue.
    Partials,
}

impl Cluster {
    /// Its workgroups.
    pub fn size(self) -> u32 {
        match self {
            Self::Single => 1,
            Self::Down | Self::Across => 2,
            Self::FourAcross => 4,
            Self::Split(parts) => parts,
        }
    }

    /// Its tiles, down and across.
    pub(crate) fn tiles(self) -> [u32; 2] {
        match self {
            Self::Single | Self::Split(_) => [1, 1],
            Self::Down => [2, 1],
            Self::Across | Self::FourAcross => [1, self.size()],
        }
    }
}

impl Config {
    /// The smallest kernel of one warpgroup, with nothing optional.
    pub const PLAIN: Self = Self {
        swap: false,
        interleave: false,
        tile: [64, 16],
        waves: [4, 1],
        ping_pong_consumers: 1,
        k_blocks: 1,
        stages: 4,
        occupancy: 1,
        cluster: Cluster::Single,
        stream: false,
        store: Store::Direct,
        thin: false,
    };

    /// Whether the warp-specialised kernel, or else the portable one, can be lowered with it.
    pub(crate) fn is_well_formed(&self, is_asynchronous: bool) -> bool {
        let Self {
            tile: [rows, cols],
            waves: [down, across],
            ping_pong_consumers,
            cluster,
            store,
            ..
        } = *self;
        let limits = [
            (rows, 256),
            (cols, 256),
            (down, 12),
            (across, 4),
            (ping_pong_consumers, 2),
            (self.k_blocks, 4),
            (self.stages, 32),
            (self.occupancy, 2),
        ];
        if !limits.into_iter().all(|(value, most)| (1..=most).contains(&value))
            || rows % (16 * down) != 0
        {
            return false;
        }
        let store_suits = match store {
            Store::Direct => true,
            Store::Shifted => !self.swap,
            Store::Partials => {
                is_asynchronous
                    && !(self.swap || self.interleave || self.stream)
                    && cluster == Cluster::Single
                    && ping_pong_consumers == 1
            }
            Store::Bulk(buffers) => {
                is_asynchronous
                    && !self.interleave
                    && (self.swap || cols % 16 == 0)
                    && (1..=8).contains(&buffers)
            }
        };
        let schedule_suits = match cluster {
            _ if !is_asynchronous => {
                cluster == Cluster::Single
                    && ping_pong_consumers == 1
                    && self.k_blocks == 1
                    && cols % (16 * across) == 0
                    && down * across <= 8
            }
            _ if down % 4 != 0
                || across > 1
                || cols % 8 != 0
                || (ping_pong_consumers > 1 && (down > 4 || self.stream)) =>
            {
                false
            }
            Cluster::Single | Cluster::Across | Cluster::FourAcross => true,
            Cluster::Down => cols % 16 == 0,
            Cluster::Split(parts) => {
                (2..=8).contains(&parts) && ping_pong_consumers == 1 && !self.stream
            }
        };
        store_suits && schedule_suits
    }

    /// Whether its B operands may be MN-major. Narrower panels than 64 bytes
    /// waste most of each TMA load.
    pub(crate) fn takes_contiguous_columns(&self) -> bool {
        self.tile[1] == 16 || self.tile[1].is_multiple_of(32)
    }

    /// The rows and columns of a cluster's tiles together.
    pub(crate) fn cluster_tile(&self) -> [u32; 2] {
        let [down, across] = self.cluster.tiles();
        [self.tile[0] * down, self.tile[1] * across]
    }

    /// Clusters' tiles down and across a result of these rows, columns and matrices.
    #[inline]
    pub(crate) fn tile_counts(&self, sizes: [u64; 3]) -> [u64; 2] {
        let [rows, columns] = self.cluster_tile();
        [sizes[0].div_ceil(rows.into()), sizes[1].div_ceil(columns.into())]
    }

    pub(crate) fn tiles(&self, sizes: [u64; 3]) -> u64 {
        self.tile_counts(sizes).into_iter().fold(sizes[2], u64::saturating_mul)
    }

    /// Whether it is the thin kernel for a matrix times a few vectors.
    pub(crate) fn is_vector(&self) -> bool {
        self.thin && self.tile[1] < 8
    }

    /// The most of a tile that one workgroup stores. A cluster that splits k deals out whole waves.
    pub(crate) fn stored_share(&self) -> f64 {
        let (waves, parts) = match self.cluster {
            Cluster::Split(parts) => (self.tile_waves(), parts),
            _ => return 1.0,
        };
        f64::from(waves.div_ceil(parts)) / f64::from(waves)
    }

    pub(crate) fn tile_waves(&self) -> u32 {
        self.waves[0] * self.waves[1]
    }
}

/// Such as `128x256_w8_down_bulk2`; what is at its plainest is left out.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile: [rows, cols], waves: [down, across], .. } = self;
        write!(
            f,
            "{}{rows}x{cols}{}{}_w{down}",
            if self.thin { "thin_" } else { "" },
            if self.swap { "t" } else { "" },
            if self.interleave { "i" } else { "" }
        )?;
        let counts = [
            ("x", *across),
            ("_teams", self.ping_pong_consumers),
            ("_lines", self.k_blocks),
            ("_s", self.stages),
            ("_occ", self.occupancy),
        ];
        counts
            .into_iter()
            .filter(|&(_, count)| count > 1)
            .try_for_each(|(label, count)| write!(f, "{label}{count}"))?;
        match self.cluster {
            Cluster::Single => Ok(()),
            Cluster::Down => f.write_str("_down"),
            Cluster::Across => f.write_str("_across"),
            Cluster::FourAcross => f.write_str("_across4"),
            Cluster::Split(parts) => write!(f, "_split{parts}"),
        }?;
        f.write_str(if self.stream { "_stream" } else { "" })?;
        match self.store {
            Store::Direct => f.write_str("_direct"),
            Store::Shifted => f.write_str("_shifted"),
            Store::Partials => f.write_str("_partials"),
            Store::Bulk(buffers) => write!(f, "_bulk{buffers}"),
        }
    }
}
