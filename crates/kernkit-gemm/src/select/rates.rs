//! The cost model's constants: properties of a card, which [`Rates::fit`] finds from timings.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

const FORMAT: &str = "kernkit-gemm-rates";
const VERSION: u32 = 1;

macro_rules! rates {
    ($($(#[$doc:meta])+ $name:ident = $value:literal,)*) => {
        /// What the cost model takes a card to do. Cycles are at 1.8 GHz.
        ///
        /// It prints as, and parses from, its JSON file.
        ///
        /// ```
        /// use kernkit_gemm::Rates;
        ///
        /// assert_eq!(Rates::HOPPER.to_string().parse::<Rates>()?, Rates::HOPPER);
        /// # Ok::<(), kernkit_gemm::RatesError>(())
        /// ```
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Rates {
            $($(#[$doc])+ pub $name: f64,)*
        }

        impl Rates {
            /// Fitted to the timings in this crate's `timings` folder.
            pub const HOPPER: Self = Self { $($name: $value,)* };

            /// Each with its name.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }

            pub(super) fn values_mut(&mut self) -> Vec<&mut f64> {
                vec![$(&mut self.$name),*]
            }
        }
    };
}

rates! {
    /// From the end of one launch until the next has its first stage.
    launch_us = 1.03,
    /// And more where its workgroups must wait for the places of the last.
    handover_us = 0.326,
    /// And more for each share of the places that only a part of the next launch can take early.
    vacancy_us = 3.01,
    /// The least cycles of a stage.
    stage_cycles = 323.0,
    /// The cycles from asking for a stage to having it.
    latency_cycles = 1940.0,
    /// The stages that a lone warpgroup holds back, by releasing each a trip late.
    held_stages = 0.296,
    /// The bytes that a multiprocessor receives in a cycle.
    received_bytes = 104.0,
    /// And those that it receives from device memory.
    streamed_bytes = 52.8,
    /// And while its first stage arrives.
    first_stage_bytes = 78.4,
    /// The cycles of shared memory that 128 received bytes take from the tensor cores' reads.
    shared_write_cycles = 0.437,
    /// TMA's cycles for a row outside the tensor, where one inside takes 1.
    zero_row_cycles = 3.6,
    /// For each of the small boxes of a tile that hangs far over an edge.
    box_cycles = 16.7,
    /// The share of device memory's time that is lost to those boxes, which all read the same rows.
    box_share = 0.0823,
    /// And for a row that starts inside a sector of 32 bytes.
    straddling_cycles = 5.76,
    /// The bytes of a multicast tile that it receives in a cycle.
    multicast_bytes = 53.7,
    /// The cycles of each stage for which the workgroups that share it wait for each other.
    multicast_cycles = 37.3,
    /// The chance that a neighbour's read of the same bytes is served with a workgroup's own.
    neighbour_coalescing = 0.936,
    /// That chance for neighbouring clusters.
    cluster_coalescing = 0.0351,
    /// How much those chances fall with each further round, as workers drift apart.
    round_drift = 0.555,
    /// The bytes of A and B that the cache keeps between their uses.
    cache_bytes = 16e6,
    /// The share of device memory's time that bytes take again when both halves of the cache need them.
    crossing_share = 1.12,
    /// The share of device memory's time for a written byte that the launch waits for.
    write_share = 0.109,
    /// The share of reads that miss the cache when workers are at different k.
    drift_share = 0.325,
    /// The cycles of a multiprocessor's tensor cores that the power limit allows in a microsecond.
    power_cycles = 4790.0,
    /// The energy of 128 bytes that a workgroup asks the cache for, in such cycles.
    load_energy = 2.44,
    /// The cycles from the end of a warpgroup's products to its next, if it adds up outside the tensor cores.
    promotion_cycles = 91.8,
    /// And for each sum of a thread.
    promoted_sum_cycles = 0.56,
    /// The cycles of shared memory, and of a wave, for each scale that a thread needs.
    scale_cycles = 14.1,
    /// The cycles between one tile's store and the next tile's products.
    tile_cycles = 343.0,
    /// Cycles for each element that is stored through shared memory.
    staged_store_cycles = 0.0882,
    /// And more if the waves then store it themselves.
    shifted_store_cycles = 0.0169,
    /// For each that is stored directly.
    direct_store_cycles = 0.304,
    /// For each operation on an element.
    operation_cycles = 0.00901,
    /// For an element of an `[m,n]` operand that comes through the pipeline.
    pipelined_load_cycles = 0.092,
    /// For one that is loaded where it is used.
    direct_load_cycles = 0.416,
    /// How much longer a store takes beside the other ping-pong consumer's products.
    slowed_store = 3.71,
    /// The barrier of a cluster that splits k.
    split_us = 0.0547,
    /// And for each of its workgroups.
    split_part_us = 0.0361,
    /// Its cycles for each partial sum.
    split_sum_cycles = 0.261,
    /// Stream-K's round trips to its counter.
    stream_us = 0.826,
    /// And to each contributor's sums.
    stream_part_us = 0.098,
    /// Its cycles for each partial sum.
    stream_sum_cycles = 0.152,

    /// A grouped product has those that start alike. The share of a step's waits that it has.
    group_waiting_share = 0.85,
    /// How much longer a store takes beside the other ping-pong consumer's products.
    group_slowed_store = 2.08,
    /// The share of an expert's weights that its second tile, and its third, read from device memory again.
    group_reread_share = 0.373,
    /// The share of device memory's time for a written byte that the launch waits for.
    group_write_share = 0.5,
    /// The share of the time that its bytes would take at the card's rate for copies.
    group_memory_share = 0.911,
    /// What any loaded byte costs on top, beside one from device memory.
    group_load_share = 0.0155,
    /// The bytes that the L2 cache delivers in a cycle.
    group_cache_rate = 8520.0,
    /// The cycles of a multiprocessor's tensor cores that the power limit allows in a microsecond.
    group_power_cycles = 5400.0,
    /// The tiles that the slowest worker takes beyond the mean.
    group_spare_tiles = 0.482,

    /// The weight-only main loop has the rest. From the end of one launch until the next has its first bytes.
    weight_launch_us = 0.805,
    /// And more where its workgroups must wait for the places of the last.
    weight_handover_us = 0.634,
    /// The share of device memory's time for all first stages in which nothing is multiplied.
    weight_filling_share = 0.0615,
    /// The time of its reads over that of a copy of as many bytes.
    weight_memory_share = 0.961,
    /// The cycles of a multiprocessor's tensor cores that the power limit allows in a microsecond.
    weight_power_cycles = 2230.0,
    /// The energy of a scheduler's cycle of unpacking, in such cycles.
    weight_issue_energy = 0.189,
    /// That of 128 bytes which it receives.
    weight_load_energy = 0.657,
    /// How much more it all takes when workers are at different k.
    weight_drift_share = 0.212,
    /// The bytes that a multiprocessor receives in a cycle.
    weight_received_bytes = 175.0,
    /// The cycles from asking for a stage to its first bytes.
    weight_latency_cycles = 1600.0,
    /// How many steps a stage is held for.
    weight_holding_share = 1.5,
    /// The share of the tensor cores' time in which no unpacking is issued.
    weight_exclusive_share = 0.604,
    /// A scheduler's cycles for each instruction that unpacks.
    weight_instruction_cycles = 1.54,
    /// For starting a product.
    weight_product_cycles = 7.05,
    /// For scaling a fragment.
    weight_scale_cycles = 4.39,
    /// For scaling a sum.
    weight_sum_cycles = 0.644,
    /// For a stage, in the producer and in each consumer.
    weight_stage_cycles = 28.5,
    /// How much longer a wave's unpacking takes if no other fills its gaps.
    weight_lone_share = 0.107,
    /// And its cycles for a stage.
    weight_lone_stage_cycles = 86.5,
    /// The share of its products' time that it waits for their end.
    weight_drain_share = 0.0819,
    /// The workgroups of its own launch beside one that leaves room for the next, in clusters of more than two.
    weight_cluster_crowding = 0.19,
    /// Cycles for each element that is stored through shared memory.
    weight_staged_store_cycles = 0.143,
    /// For each that is stored directly.
    weight_direct_store_cycles = 0.337,
    /// The barrier of a cluster that splits k.
    weight_split_us = 0.493,
    /// Its cycles for each partial sum.
    weight_split_sum_cycles = 0.206,
    /// Stream-K's round trips to its counter.
    weight_stream_us = 2.19,
    /// And more where a worker has parts of two tiles.
    weight_uneven_us = 2.68,
    /// Its cycles for each partial sum.
    weight_stream_sum_cycles = 0.102,
}

/// Why a text holds no rates.
#[derive(Debug, thiserror::Error)]
pub enum RatesError {
    /// It is not the JSON of them.
    #[error("not a file of rates: {0}")]
    Syntax(#[from] serde_json::Error),
    /// It is another format, or from a later release.
    #[error("the format is `{0}` version {1}; this release reads `{FORMAT}` version {VERSION}")]
    Version(String, u32),
    /// One is zero, negative or huge.
    #[error("`{0}` must lie between 1e-9 and 1e12")]
    Range(&'static str),
}

#[derive(Serialize, Deserialize)]
struct File<R> {
    format: String,
    version: u32,
    rates: R,
}

impl FromStr for Rates {
    type Err = RatesError;

    fn from_str(text: &str) -> Result<Self, RatesError> {
        let header: File<serde::de::IgnoredAny> = serde_json::from_str(text)?;
        if header.format != FORMAT || header.version != VERSION {
            return Err(RatesError::Version(header.format, header.version));
        }
        let rates = serde_json::from_str::<File<Self>>(text)?.rates;
        let stray = rates.named().find(|(_, value)| !(1e-9..=1e12).contains(value));
        stray.map_or(Ok(rates), |(name, _)| Err(RatesError::Range(name)))
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = File { format: FORMAT.into(), version: VERSION, rates: self };
        writeln!(f, "{}", serde_json::to_string_pretty(&file).map_err(|_| fmt::Error)?)
    }
}

impl PartialEq for Rates {
    fn eq(&self, other: &Self) -> bool {
        self.named().zip(other.named()).all(|(own, other)| own.1.to_bits() == other.1.to_bits())
    }
}

impl Eq for Rates {}

/// A process seldom has two, and selection hashes them for every new problem.
impl Hash for Rates {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.launch_us.to_bits().hash(state);
    }
}
