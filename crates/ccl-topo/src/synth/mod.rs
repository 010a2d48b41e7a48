//! Schedules made to measure for a network. The same input gives the same schedule.
//!
//! ```
//! use ccl_topo::{Collective, Shape, network::*, synth, topology::Topology, verify};
//!
//! let speed = Speed { gbytes_per_s: 50.0, latency_us: 0.5 };
//! let torus = Network::from_topology(&Topology::Torus(vec![4, 4]), 16, speed)?;
//! let found = synth::synthesize(&torus, Shape::new(Collective::AllGather, 16, 1)?, 1 << 20)?;
//! let time_us = verify::timeline(&found.timeline, &torus)?;
//! assert!((time_us - found.lower_bound_us).abs() < 1e-6);
//! # Ok::<(), ccl_topo::Error>(())
//! ```

mod exchange;
mod flood;
mod hops;
mod steps;

pub use crate::schedule::Stepped;
pub use steps::in_steps;

use self::{
    flood::Flood,
    hops::{Hops, Way},
};
use crate::{
    Collective, Error, Schedule, Shape, Timeline, cost, limits, network::Network,
    schedule::Transfer,
};

/// How many times, over all floods, a hop may be looked at before the best so far will do.
const EFFORT: usize = 1 << 17;
const MOST_FLOODS: usize = 256;
/// Further above the bound than this, every choice of hops is flooded whatever the effort.
const NEAR_ENOUGH: f64 = 1.1;

/// A synthesised schedule, and the best that there might be.
#[derive(Clone, Debug)]
pub struct Synthesis {
    /// One chunk a transfer, each between two ranks with nothing but switches between them.
    pub timeline: Timeline,
    /// See [`cost::whole_chunk_bound_us`].
    pub lower_bound_us: f64,
}

/// Any collective on any network that connects its ranks.
///
/// All-gather and broadcast flood the network, keeping every link busy. Reductions are floods run
/// backwards. An all-reduce is both, with its chunks dealt out evenly among the ranks, so it does
/// best with a multiple of their number. An all-to-all spreads its load over the shortest paths.
///
/// In a flood, each free link takes a rare chunk that its receiver lacks, and the links into a rank
/// trade chunks so that none stays idle. Other seeds are tried until the lower bound is met or a
/// fixed effort is spent.
pub fn synthesize(network: &Network, shape: Shape, chunk_bytes: u64) -> Result<Synthesis, Error> {
    network.check_carries(shape)?;
    limits::MOVES.check(u64::from(shape.buffer_chunks()) * u64::from(shape.ranks() - 1))?;
    let routes = network.hops()?;
    let bound = || cost::whole_chunk_bound_us(network, shape, chunk_bytes).unwrap_or(0.0);
    if shape.collective() == Collective::AllToAll {
        let hops = Hops::new(network, &routes, chunk_bytes, Way::Forward);
        let timeline = exchange::all_to_all(network, &hops, shape, chunk_bytes)?;
        return Ok(Synthesis { timeline, lower_bound_us: bound() });
    }

    let choices = hops::worth_flooding(routes, network, chunk_bytes);
    let flood = |way, quick_bound_us, bound: &dyn Fn() -> f64| {
        let hops = |routes: &Vec<_>| Hops::new(network, routes, chunk_bytes, way);
        best_flood(&choices.iter().map(hops).collect::<Vec<_>>(), shape, quick_bound_us, bound)
    };
    let reversed = |flood: Flood| flood.transfers.into_iter().rev().map(Transfer::reversed);
    let port_bound = |shape| cost::port_bound_us(network, shape, chunk_bytes);
    let (transfers, lower_bound_us) = if shape.collective() == Collective::AllReduce {
        let half = |way, collective| {
            let even = Shape::new(collective, shape.ranks(), shape.share() / shape.ranks());
            let goal = even.map_or(0.0, port_bound);
            flood(way, goal, &|| goal).0
        };
        let up = reversed(half(Way::Backward, Collective::ReduceScatter));
        (up.chain(half(Way::Forward, Collective::AllGather).transfers).collect(), bound())
    } else if shape.collective().reduces() {
        let (flood, lower_bound_us) = flood(Way::Backward, port_bound(shape), &bound);
        (reversed(flood).collect(), lower_bound_us)
    } else {
        let (flood, lower_bound_us) = flood(Way::Forward, port_bound(shape), &bound);
        let timeline =
            Timeline::new(Schedule::new(shape, flood.transfers)?, flood.starts_us, chunk_bytes)?;
        return Ok(Synthesis { timeline, lower_bound_us });
    };
    let timeline = Timeline::earliest(Schedule::new(shape, transfers)?, network, chunk_bytes)?;
    Ok(Synthesis { timeline, lower_bound_us })
}

/// Floods over each choice of hops in turn, until one meets the bound or the effort is spent.
///
/// Returns the best, and the bound, which is worked out only if the first misses the quick one.
fn best_flood(
    choices: &[Hops],
    shape: Shape,
    quick_bound_us: f64,
    bound_us: impl Fn() -> f64,
) -> (Flood, f64) {
    let origins: Vec<_> = (0..shape.chunk_ids()).map(|chunk| flood::origin(shape, chunk)).collect();
    let meets = |flood: &Flood, bound_us: f64| flood.finish_us <= bound_us * (1.0 + 1e-6);
    let mut best = flood::run(&choices[0], &origins, 0);
    if meets(&best, quick_bound_us) {
        return (best, quick_bound_us);
    }
    let bound_us = bound_us();
    let fewest = if best.finish_us <= bound_us * NEAR_ENOUGH { 1 } else { choices.len() };
    for attempt in 1..(EFFORT / best.effort.max(1)).clamp(fewest, MOST_FLOODS) {
        if meets(&best, bound_us) {
            break;
        }
        let (hops, seed) = (&choices[attempt % choices.len()], attempt / choices.len());
        let flood = flood::run(hops, &origins, seed as u64);
        if flood.finish_us < best.finish_us {
            best = flood;
        }
    }
    (best, bound_us)
}
