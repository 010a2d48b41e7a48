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
    launch_us = 1.0,
    /// And more where its workgroups must wait for the places of the last.
    handover_us = 0.233,
    /// And more for each share of the places that only a part of the next launch can take early.
    vacancy_us = 1.75,
    /// The same where an operand is read once, of which more is prefetched.
    streaming_vacancy_us = 4.14,
    /// In place of those, where the next launch starts only after this one.
    late_start_us = 1.3,
    /// The least cycles of a stage.
    stage_cycles = 335.0,
    /// The cycles from asking for a stage to having it.
    latency_cycles = 2260.0,
    /// The bytes that a multiprocessor receives in a cycle.
    received_bytes = 103.0,
    /// And those that it receives from device memory.
    streamed_bytes = 54.3,
    /// And while its first stage arrives.
    first_stage_bytes = 65.4,
    /// The cycles of shared memory that 128 received bytes take from the tensor cores' reads.
    shared_write_cycles = 0.349,
    /// TMA's cycles for a row outside the tensor, where one inside takes 1.
    zero_row_cycles = 4.62,
    /// For each of the small boxes of a tile that hangs far over an edge.
    box_cycles = 25.3,
    /// The share of device memory's time that is lost to those boxes, which all read the same rows.
    box_share = 0.0879,
    /// And for a row that starts inside a sector of 32 bytes.
    straddling_cycles = 3.88,
    /// The bytes of a multicast tile that it receives in a cycle.
    multicast_bytes = 42.7,
    /// The bytes that a group of multiprocessors (a GPC) gets from the cache in a cycle.
    port_bytes = 640.0,
    /// The share of a launch that lies in its GPCs in order, although it started early.
    early_order = 0.898,
    /// The chance that two workgroups of a GPC have their reads of the same bytes served once.
    coalescing = 0.615,
    /// That chance for two clusters.
    cluster_coalescing = 0.499,
    /// How much those chances fall with each further round, as workers drift apart.
    round_drift = 0.104,
    /// And under ping-pong, where no worker pauses between its tiles.
    ping_pong_drift = 0.121,
    /// The bytes of A and B that the cache keeps between their uses.
    cache_bytes = 10.4e6,
    /// What the cache's serving a byte to one more GPC costs, beside reading it from device memory.
    repeat_share = 0.858,
    /// The time of a launch's reads over that of a copy of as many bytes.
    memory_share = 0.762,
    /// And more where a stage has only one k-block of each row.
    short_run_share = 0.0979,
    /// The share of that time for a written byte which the launch waits for.
    write_share = 0.0888,
    /// The share of reads that miss the cache when workers are at different k.
    drift_share = 0.863,
    /// The cycles of a multiprocessor's tensor cores that the power limit allows in a microsecond.
    power_cycles = 4220.0,
    /// The energy of 128 bytes from the cache, in such cycles.
    load_energy = 2.36,
    /// The cycles from the end of a warpgroup's products to its next, if it adds up outside the tensor cores.
    promotion_cycles = 130.0,
    /// And for each sum of a thread.
    promoted_sum_cycles = 0.498,
    /// The cycles of a k-block for which the tensor cores then pause, for each of the tile's columns.
    promoted_column_cycles = 1.34,
    /// The cycles between a warpgroup's products, if it reads its A into registers first.
    fragment_cycles = 305.0,
    /// The pause for each of the tile's rows then.
    fragment_row_cycles = 0.438,
    /// The cycles of shared memory, and of a wave, for each scale that a thread needs.
    scale_cycles = 11.5,
    /// The cycles between one tile's store and the next tile's products.
    tile_cycles = 1530.0,
    /// Cycles for each element that is stored through shared memory.
    staged_store_cycles = 0.0788,
    /// And more if the waves then store it themselves.
    shifted_store_cycles = 0.039,
    /// For each that is stored directly.
    direct_store_cycles = 0.282,
    /// For each operation on an element.
    operation_cycles = 0.00729,
    /// For an element of an `[m,n]` operand that comes through the pipeline.
    pipelined_load_cycles = 0.112,
    /// For one that is loaded where it is used.
    direct_load_cycles = 1.47,
    /// How much longer a store takes beside the other ping-pong consumer's products.
    slowed_store = 4.07,
    /// The way of the partial sums in a cluster that splits k.
    split_us = 0.0801,
    /// And for its barrier, if they take the stages' place.
    split_barrier_us = 0.233,
    /// The bytes of them that a workgroup receives in a cycle.
    split_bytes = 13.4,
    /// The launch that adds up the sums of parts of k.
    sum_launch_us = 1.23,
    /// The bytes of them that it reads in a cycle.
    sum_bytes = 1140.0,
    /// Stream-K's round trips to its counter.
    stream_us = 0.514,
    /// And to each contributor's sums.
    stream_part_us = 0.154,
    /// Its cycles for each partial sum.
    stream_sum_cycles = 0.192,

    /// A grouped product has those that start alike. The share of a step's waits that it has.
    group_waiting_share = 0.794,
    /// How much longer a store takes beside the other ping-pong consumer's products.
    group_slowed_store = 2.04,
    /// The share of an expert's weights that its second tile, and its third, read from device memory again.
    group_reread_share = 0.5,
    /// The share of device memory's time for a written byte that the launch waits for.
    group_write_share = 0.498,
    /// The share of the time that its bytes would take at the card's rate for copies.
    group_memory_share = 0.885,
    /// What any loaded byte costs on top, beside one from device memory.
    group_load_share = 0.0163,
    /// The bytes that the L2 cache delivers in a cycle.
    group_cache_rate = 6840.0,
    /// The cycles of a multiprocessor's tensor cores that the power limit allows in a microsecond.
    group_power_cycles = 5670.0,
    /// The energy of 128 bytes that a workgroup asks the cache for, in such cycles.
    group_load_energy = 2.39,
    /// The tiles that the slowest worker takes beyond the mean.
    group_spare_tiles = 0.734,

    /// The weight-only main loop has the rest. From the end of one launch until the next has its first bytes.
    weight_launch_us = 0.69,
    /// And more where its workgroups must wait for the places of the last.
    weight_handover_us = 0.568,
    /// The share of device memory's time for all first stages in which nothing is multiplied.
    weight_filling_share = 0.0578,
    /// The time of its reads over that of a copy of as many bytes.
    weight_memory_share = 0.714,
    /// The cycles of a multiprocessor's tensor cores that the power limit allows in a microsecond.
    weight_power_cycles = 2150.0,
    /// The energy of a scheduler's cycle of unpacking, in such cycles.
    weight_issue_energy = 0.206,
    /// That of 128 bytes which it receives.
    weight_load_energy = 0.741,
    /// How much more it all takes when workers are at different k.
    weight_drift_share = 0.232,
    /// The bytes that a multiprocessor receives in a cycle.
    weight_received_bytes = 184.0,
    /// The cycles from asking for a stage to its first bytes.
    weight_latency_cycles = 1650.0,
    /// How many steps a stage is held for.
    weight_holding_share = 1.29,
    /// The share of the tensor cores' time in which no unpacking is issued.
    weight_exclusive_share = 0.616,
    /// A scheduler's cycles for each instruction that unpacks.
    weight_instruction_cycles = 1.27,
    /// For starting a product.
    weight_product_cycles = 6.88,
    /// For scaling a fragment.
    weight_scale_cycles = 4.75,
    /// For scaling a sum.
    weight_sum_cycles = 0.792,
    /// For a stage, in the producer and in each consumer.
    weight_stage_cycles = 41.8,
    /// How much longer a wave's unpacking takes if no other fills its gaps.
    weight_lone_share = 0.128,
    /// And its cycles for a stage.
    weight_lone_stage_cycles = 86.2,
    /// The share of its products' time that it waits for their end.
    weight_drain_share = 0.101,
    /// The workgroups of its own launch beside one that leaves room for the next, in clusters of more than two.
    weight_cluster_crowding = 0.228,
    /// Cycles for each element that is stored through shared memory.
    weight_staged_store_cycles = 0.137,
    /// For each that is stored directly.
    weight_direct_store_cycles = 0.375,
    /// The way of the partial sums in a cluster that splits k.
    weight_split_us = 0.336,
    /// The bytes of them that a workgroup receives in a cycle.
    weight_split_bytes = 13.4,
    /// Stream-K's round trips to its counter.
    weight_stream_us = 2.02,
    /// And more where a worker has parts of two tiles.
    weight_uneven_us = 2.4,
    /// Its cycles for each partial sum.
    weight_stream_sum_cycles = 0.099,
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
