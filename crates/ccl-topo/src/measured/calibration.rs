//! Fits the cost model's constants to measured times.

use super::Sweep;
use crate::{
    Collective, Error,
    cost::{Bound, Overheads},
    network::Network,
    program::Protocol,
};

/// How much a constant's distance from NCCL's own proportions counts, beside the mean error. It
/// settles only those constants that the measurements leave open.
const PRIOR_WEIGHT: f64 = 0.004;
/// More samples than this are thinned out.
const MOST_SAMPLES: usize = 2000;

/// The cost model's constants on one machine.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub struct Calibration {
    /// What any call takes.
    pub launch_us: f64,
    /// Simple.
    pub simple: ProtocolCost,
    /// LL.
    pub ll: ProtocolCost,
    /// LL128.
    pub ll128: ProtocolCost,
}

/// The constants of one protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub struct ProtocolCost {
    /// What each step takes beyond its data.
    pub signal_us: f64,
    /// What the benchmarks' bus bandwidth tends to.
    pub bus_gbytes_per_s: f64,
}

/// A call as the model sees it.
#[derive(Clone, Copy)]
struct Call {
    steps: f64,
    bus_bytes: f64,
    protocol: Option<Protocol>,
}

impl Call {
    /// The library's ring, or its tree for an all-reduce across hosts.
    fn new(sweep: &Sweep, bytes: u64, protocol: Option<Protocol>) -> Self {
        let (ranks, hosts) = (f64::from(sweep.ranks), f64::from(sweep.hosts));
        let others = (ranks - 1.0) / ranks;
        let (steps, share) = match sweep.collective {
            Collective::AllReduce => {
                (2.0 * (ranks / hosts - 1.0 + hosts.log2().ceil()), 2.0 * others)
            }
            Collective::Broadcast(_) | Collective::Reduce(_) => (ranks - 1.0, 1.0),
            _ => (ranks - 1.0, others),
        };
        Self { steps, bus_bytes: share * bytes as f64, protocol }
    }
}

impl Calibration {
    /// The constants with the least mean error, as a ratio, over the sweeps of one machine.
    pub fn fit(sweeps: &[Sweep]) -> Result<Self, Error> {
        let all = sweeps.iter().flat_map(|sweep| {
            sweep
                .samples
                .iter()
                .map(move |s| (Call::new(sweep, s.bytes, s.setting.protocol), s.time_us))
        });
        // Every nth sample of repeated runs could have the same size.
        let samples = fastrand::Rng::with_seed(0).choose_multiple(all, MOST_SAMPLES);
        let sizes = || samples.iter().map(|(call, _)| call.bus_bytes);
        if sizes().fold(0.0, f64::max) < 16.0 * sizes().fold(f64::MAX, f64::min) {
            let cause = "a fit needs right results at sizes that are 16 times apart or more";
            return Err(Error::Unsupported(cause));
        }
        let quickest = samples.iter().map(|&(_, time_us)| time_us).fold(f64::MAX, f64::min);
        let widest = samples
            .iter()
            .map(|(call, time_us)| call.bus_bytes / time_us / 1e3)
            .fold(0.0, f64::max);
        let Overheads { signal_us: [a, b, c], payload, .. } = Overheads::NOMINAL;
        let [x, y, z] = payload.map(|share| share * widest);
        let nominal = [quickest / 2.0, a, b, c, x, y, z].map(f64::ln);
        let loss = |logs: &[f64; 7]| {
            let model = Self::from_logarithms(logs);
            let errors =
                samples.iter().map(|&(call, time_us)| (model.call_us(call) / time_us).ln().abs());
            let drift =
                logs.iter().zip(nominal).skip(1).map(|(log, nominal)| (log - nominal).powi(2));
            errors.sum::<f64>() / samples.len() as f64 + PRIOR_WEIGHT * drift.sum::<f64>()
        };
        let fitted = Self::from_logarithms(&minimise(nominal, loss));
        if samples.iter().any(|(call, _)| call.protocol.is_some()) {
            return Ok(fitted);
        }
        // Nothing said which line is which protocol, but their bandwidths have an order.
        let mut costs = fitted.costs();
        costs.sort_by(|a, b| a.bus_gbytes_per_s.total_cmp(&b.bus_gbytes_per_s));
        let [ll, ll128, simple] = costs;
        Ok(Self { simple, ll, ll128, ..fitted })
    }

    /// The time of a call like the sweep's: with this protocol, or else with the fastest.
    pub fn time_us(&self, sweep: &Sweep, bytes: u64, protocol: Option<Protocol>) -> f64 {
        self.call_us(Call::new(sweep, bytes, protocol))
    }

    /// For each sample, how far off the model is, as a share of the measured time.
    pub fn errors(&self, sweep: &Sweep) -> impl Iterator<Item = f64> {
        sweep
            .samples
            .iter()
            .map(|s| (self.time_us(sweep, s.bytes, s.setting.protocol) / s.time_us - 1.0).abs())
    }

    /// The network, taken to be the measured machine, on which programs now pay these constants.
    pub fn apply(&self, network: Network) -> Result<Network, Error> {
        let ranks = f64::from(network.ranks());
        let us_per_bus_byte =
            Bound::new(&network, Collective::AllGather)?.us_per_byte * ranks / (ranks - 1.0);
        let share = |cost: ProtocolCost| {
            if ranks > 1.0 { cost.bus_gbytes_per_s * 1e3 * us_per_bus_byte } else { 1.0 }
        };
        let (signal_us, payload) =
            (self.costs().map(|cost| cost.signal_us), self.costs().map(share));
        Ok(network.with_overheads(Overheads { launch_us: self.launch_us, signal_us, payload }))
    }

    fn costs(&self) -> [ProtocolCost; 3] {
        [self.simple, self.ll, self.ll128]
    }

    fn call_us(&self, call: Call) -> f64 {
        let times = self.costs().map(|cost| {
            call.steps * cost.signal_us + call.bus_bytes / (cost.bus_gbytes_per_s * 1e3)
        });
        let fastest = times.into_iter().fold(f64::MAX, f64::min);
        self.launch_us + call.protocol.map_or(fastest, |protocol| times[protocol as usize])
    }

    fn from_logarithms(logs: &[f64; 7]) -> Self {
        let cost = |at: usize| ProtocolCost {
            signal_us: logs[1 + at].exp(),
            bus_gbytes_per_s: logs[4 + at].exp(),
        };
        Self { launch_us: logs[0].exp(), simple: cost(0), ll: cost(1), ll128: cost(2) }
    }
}

/// A seeded random search with shrinking steps. The loss has kinks, so gradients would not do.
fn minimise<const N: usize>(start: [f64; N], loss: impl Fn(&[f64; N]) -> f64) -> [f64; N] {
    const TRIALS: u32 = 6000;
    let (mut random, mut best) = (fastrand::Rng::with_seed(0), (loss(&start), start));
    for trial in 0..TRIALS {
        let reach = 2.0 * 0.002f64.powf(f64::from(trial) / f64::from(TRIALS));
        let mut nudge = |value: f64| {
            if random.bool() { value + reach * (2.0 * random.f64() - 1.0) } else { value }
        };
        let moved = best.1.map(&mut nudge);
        let found = loss(&moved);
        if found < best.0 {
            best = (found, moved);
        }
    }
    best.1
}

#[cfg(feature = "json")]
#[derive(serde::Serialize, serde::Deserialize)]
struct Stored {
    format: String,
    version: u32,
    #[serde(flatten)]
    calibration: Calibration,
}

#[cfg(feature = "json")]
impl Calibration {
    const FORMAT: &str = "kernkit-ccl-calibration";

    /// Writes it as JSON, with the name and the version of the format.
    pub fn write_json(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        let stored = Stored { format: Self::FORMAT.into(), version: 1, calibration: *self };
        serde_json::to_writer_pretty(&mut *out, &stored)?;
        writeln!(out)
    }

    /// Reads what [`Calibration::write_json`] writes.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let Stored { format, version, calibration } = serde_json::from_str(text)?;
        if (&*format, version) != (Self::FORMAT, 1) {
            return Err(Error::Unsupported(
                "the format must be kernkit-ccl-calibration, version 1",
            ));
        }
        let is_sane = |cost: &ProtocolCost| {
            [cost.signal_us, calibration.launch_us].iter().all(|time| (0.0..=1e9).contains(time))
                && (1e-9..=1e9).contains(&cost.bus_gbytes_per_s)
        };
        let cause = "times must lie between 0 and 1e9 us, and bandwidths between 1e-9 and 1e9 GB/s";
        calibration
            .costs()
            .iter()
            .all(is_sane)
            .then_some(calibration)
            .ok_or(Error::Unsupported(cause))
    }
}
