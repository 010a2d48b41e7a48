//! The cost model's constants. They are fitted to timings, as `docs/gemm.md` describes, so they rank
//! configurations well but are not the hardware's own figures.

/// Cycles in a microsecond.
pub(super) const CLOCK: f64 = 1_870.0;

/// The exponent of the norm over what overlaps.
pub(super) const OVERLAP: f64 = 2.32;

/// Starting a launch.
pub(super) const START_US: f64 = 1.19;

/// What a launch loses when only some of its workgroups start early: a time, and a share of its
/// memory time.
pub(super) const VACANCY_US: f64 = 1.56;
pub(super) const VACANCY_SHARE: f64 = 0.218;

/// The least cycles of a step, and those from asking for a stage to having it.
pub(super) const STEP_CYCLES: f64 = 165.0;
pub(super) const LOAD_CYCLES: f64 = 1_560.0;

/// The bytes that a multiprocessor receives in a cycle.
pub(super) const RECEIVED_BYTES: f64 = 128.0;

/// The extra share of those when lines straddle cache lines, and for each extra panel in 128 bytes.
pub(super) const STRADDLING: f64 = 0.143;
pub(super) const NARROW_PANELS: f64 = 2.79;

/// The extra share of matrix time for adding up 8-bit products outside the units, at 128 columns.
pub(super) const PROMOTION: f64 = 0.127;

/// Cycles for each tile that is stored.
pub(super) const TILE_CYCLES: f64 = 216.0;

/// Cycles for each element: by its store, for each operation of the formula, and for each matrix
/// addend.
pub(super) const BULK_STORE: f64 = 0.0684;
pub(super) const SHIFTED_STORE: f64 = 0.0664;
pub(super) const DIRECT_STORE: f64 = 0.161;
pub(super) const OPERATION: f64 = 0.0114;
pub(super) const DELIVERED_ADDEND: f64 = 0.074;
pub(super) const LOADED_ADDEND: f64 = 0.168;

/// How much longer a store takes beside the other team's products.
pub(super) const SLOWED_STORE: f64 = 1.71;

/// Partial sums that meet in a cluster, or in scratch memory: a time, and cycles for each sum.
pub(super) const SPLIT_US: f64 = 0.0757;
pub(super) const SPLIT_SUM: f64 = 0.276;
pub(super) const STREAM_US: f64 = 0.824;
pub(super) const PARKED_SUM: f64 = 0.0888;

/// The weights of a byte of device memory, of one of the result, and of one that several clusters
/// read.
pub(super) const MEMORY_SHARE: f64 = 0.752;
pub(super) const RESULT_SHARE: f64 = 0.608;
pub(super) const SHARED_READ: f64 = 0.798;

/// The factors that stay in the cache between uses, and the share that drifting workers miss.
pub(super) const CACHE_BYTES: f64 = 4_640_000.0;
pub(super) const DRIFT: f64 = 0.263;

/// The weight of a stage's round trip to device memory.
pub(super) const ROUND_TRIP_US: f64 = 0.0957;

/// Energy, with a cycle of the matrix units as 1: of a microsecond, and of moving a line in each
/// memory.
pub(super) const POWER: f64 = 41_700.0;
pub(super) const SHARED_ENERGY: f64 = 13.7;
pub(super) const CACHE_ENERGY: f64 = 11.3;
pub(super) const DEVICE_ENERGY: f64 = 64.2;

/// Copying factors first: a time, and the bytes of traffic that each byte costs, shifted or
/// gathered.
pub(super) const COPY_US: f64 = 1.5;
pub(super) const COPY: f64 = 2.5;
pub(super) const GATHER: f64 = 3.0;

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
