//! The cost model's constants. They are fitted to timings, as `docs/gemm.md` describes, so they rank
//! configurations well but are not the hardware's own figures.

/// Cycles in a microsecond.
pub(super) const CLOCK: f64 = 2_220.0;

/// The exponent of the norm over what overlaps.
pub(super) const OVERLAP: f64 = 2.03;

/// Starting a launch, and sharing a multiprocessor within it.
pub(super) const START_US: f64 = 1.3;
pub(super) const CROWDING_US: f64 = 0.104;

/// The share of the busiest worker's lead over the average that nothing overlaps.
pub(super) const TAIL: f64 = 0.498;

/// What a launch loses when only some of its workgroups start early: a time, and a share of its
/// memory time.
pub(super) const VACANCY_US: f64 = 2.33;
pub(super) const VACANCY_SHARE: f64 = 0.261;

/// The least cycles of a step, and those from asking for a stage to having it.
pub(super) const STEP_CYCLES: f64 = 217.0;
pub(super) const LOAD_CYCLES: f64 = 1_990.0;

/// The bytes that a multiprocessor receives in a cycle, and by multicast.
pub(super) const RECEIVED_BYTES: f64 = 115.0;
pub(super) const MULTICAST_BYTES: f64 = 53.8;

/// The extra share of those when rows straddle sectors, for rows past an operand's edge, and for
/// each extra panel in 128 bytes.
pub(super) const STRADDLING: f64 = 1.27;
pub(super) const ZERO_FILL: f64 = 5.0;
pub(super) const NARROW_PANELS: f64 = 2.85;

/// The extra share of matrix time for adding up 8-bit products outside the tensor cores, at 128 columns.
pub(super) const PROMOTION: f64 = 0.155;

/// What a shuffle of a scale costs, in multiply-adds. It is an estimate.
pub(super) const SCALE_SHUFFLE: f64 = 4.0;

/// Cycles of a step of plain `f32` multiply-adds: for each sum, and for each row that a wave loads.
/// These and the next three are read off timings directly.
pub(super) const FMA: f64 = 0.46;
pub(super) const FMA_LOAD: f64 = 5.5;
/// How much slower they are when each scheduler has only one wave.
pub(super) const LONE_FMA: f64 = 1.4;

/// What splitting `f32` operands saves in cycles a multiply-add, and costs in traffic for each byte.
pub(super) const SPLIT_SAVING: f64 = 0.014;
pub(super) const SPLIT_COPY: f64 = 3.0;

/// Cycles for each tile that is stored.
pub(super) const TILE_CYCLES: f64 = 183.0;

/// Cycles for each element: by its store, for each operation of the formula, and for each `[m,n]`
/// epilogue operand.
pub(super) const TMA_STORE: f64 = 0.0713;
pub(super) const SHIFTED_STORE: f64 = 0.0784;
pub(super) const DIRECT_STORE: f64 = 0.267;
pub(super) const OPERATION: f64 = 0.0179;
pub(super) const PIPELINED_EPILOGUE_LOAD: f64 = 0.129;
pub(super) const DIRECT_EPILOGUE_LOAD: f64 = 0.335;

/// How much longer a store takes beside the other ping-pong consumer's products.
pub(super) const SLOWED_STORE: f64 = 2.4;

/// The reduction of split-K, and of Stream-K: a time, and cycles for each sum.
pub(super) const SPLIT_US: f64 = 0.119;
pub(super) const SPLIT_SUM: f64 = 0.252;
pub(super) const STREAM_US: f64 = 1.09;
pub(super) const STREAM_SUM: f64 = 0.123;

/// The weights of a byte of device memory, and of one of the result.
pub(super) const MEMORY_SHARE: f64 = 0.901;
pub(super) const RESULT_SHARE: f64 = 0.683;

/// The bytes that cross between the cache's halves in a microsecond.
pub(super) const CROSSING_BYTES: f64 = 6_670_000.0;

/// The bytes of A and B that stay in the cache between uses, and the share that drifting workers miss.
pub(super) const CACHE_BYTES: f64 = 3_840_000.0;
pub(super) const DRIFT: f64 = 0.317;

/// The weight of a stage's round trip to device memory.
pub(super) const ROUND_TRIP_US: f64 = 0.0448;

/// Energy, with a cycle of the tensor cores as 1: of a microsecond, and of moving 128 bytes in shared
/// memory and from the cache.
pub(super) const POWER: f64 = 5_960.0;
pub(super) const SHARED_ENERGY: f64 = 1.52;
pub(super) const CACHE_ENERGY: f64 = 1.52;

/// Copying A or B first: a time, and the bytes of traffic that each byte costs, shifted or
/// gathered.
pub(super) const COPY_US: f64 = 1.5;
pub(super) const COPY: f64 = 2.3;
pub(super) const GATHER: f64 = 2.6;
