//! The cost model's constants. They are fitted to timings, as `docs/gemm.md` describes, so they rank
//! configurations well but are not the hardware's own figures.

/// Cycles in a microsecond.
pub(super) const CLOCK: f64 = 2_100.0;

/// The exponent of the norm over what overlaps.
pub(super) const OVERLAP: f64 = 2.07;

/// Starting a launch, and sharing a multiprocessor within it.
pub(super) const START_US: f64 = 1.18;
pub(super) const CROWDING_US: f64 = 0.0737;

/// The share of the busiest worker's lead over the average that nothing overlaps.
pub(super) const TAIL: f64 = 0.538;

/// What a launch loses when only some of its workgroups start early: a time, and a share of its
/// memory time.
pub(super) const VACANCY_US: f64 = 1.72;
pub(super) const VACANCY_SHARE: f64 = 1.5;

/// The least cycles of a step, and those from asking for a stage to having it.
pub(super) const STEP_CYCLES: f64 = 187.0;
pub(super) const LOAD_CYCLES: f64 = 1_900.0;

/// The bytes that a multiprocessor receives in a cycle, and by multicast.
pub(super) const RECEIVED_BYTES: f64 = 105.0;
pub(super) const MULTICAST_BYTES: f64 = 52.5;

/// The extra share of those when lines straddle cache lines or sectors, and for each extra panel in
/// 128 bytes.
pub(super) const STRADDLED_LINES: f64 = 0.162;
pub(super) const STRADDLED_SECTORS: f64 = 1.97;
pub(super) const NARROW_PANELS: f64 = 2.93;

/// The extra share of matrix time for adding up 8-bit products outside the units, at 128 columns.
pub(super) const PROMOTION: f64 = 0.248;

/// Cycles for each tile that is stored.
pub(super) const TILE_CYCLES: f64 = 199.0;

/// Cycles for each element: by its store, for each operation of the formula, and for each matrix
/// addend.
pub(super) const BULK_STORE: f64 = 0.0691;
pub(super) const SHIFTED_STORE: f64 = 0.076;
pub(super) const DIRECT_STORE: f64 = 0.227;
pub(super) const OPERATION: f64 = 0.0174;
pub(super) const DELIVERED_ADDEND: f64 = 0.14;
pub(super) const LOADED_ADDEND: f64 = 0.367;

/// How much longer a store takes beside the other team's products.
pub(super) const SLOWED_STORE: f64 = 2.39;

/// Partial sums that meet in a cluster, or in scratch memory: a time, and cycles for each sum.
pub(super) const SPLIT_US: f64 = 0.0612;
pub(super) const SPLIT_SUM: f64 = 0.262;
pub(super) const STREAM_US: f64 = 1.19;
pub(super) const PARKED_SUM: f64 = 0.109;

/// The weights of a byte of device memory, of one of the result, and of one that several clusters
/// read.
pub(super) const MEMORY_SHARE: f64 = 0.406;
pub(super) const RESULT_SHARE: f64 = 0.509;
pub(super) const SHARED_READ: f64 = 0.945;

/// The factors that stay in the cache between uses, and the share that drifting workers miss.
pub(super) const CACHE_BYTES: f64 = 2_930_000.0;
pub(super) const DRIFT: f64 = 0.316;

/// The weight of a stage's round trip to device memory.
pub(super) const ROUND_TRIP_US: f64 = 0.0445;

/// Energy, with a cycle of the matrix units as 1: of a microsecond, and of moving a line in each
/// memory.
pub(super) const POWER: f64 = 6_480.0;
pub(super) const SHARED_ENERGY: f64 = 1.08;
pub(super) const CACHE_ENERGY: f64 = 1.33;
pub(super) const DEVICE_ENERGY: f64 = 15.9;

/// Copying factors first: a time, and the bytes of traffic that each byte costs, shifted or
/// gathered.
pub(super) const COPY_US: f64 = 1.5;
pub(super) const COPY: f64 = 2.3;
pub(super) const GATHER: f64 = 2.6;

/// The share of multiprocessors that clusters of a size can use, since each lies within one group of
/// 10 to 18. These are what the driver reports for an H200.
pub(super) fn usable_share(cluster: u32) -> f64 {
    match cluster {
        1 | 2 => 1.0,
        3 => 0.89,
        4 | 8 => 0.91,
        _ => 0.78,
    }
}
