//! The best algorithm for each message size, and the files that give it to a runtime.
//!
//! ```
//! use ccl_topo::{Collective, choose, network::*, program::Runtime, topology::Topology};
//!
//! let speed = Speed { gbytes_per_s: 48.0, latency_us: 0.0 };
//! let network = Network::from_topology(&Topology::FullyConnected, 4, speed)?;
//! let programs = choose::plan(&network, Collective::AllReduce, Runtime::Rccl)?;
//! assert_eq!(programs[0].program.header().min_bytes, 0);
//! assert_eq!(programs[programs.len() - 1].program.header().max_bytes, None);
//! # Ok::<(), ccl_topo::Error>(())
//! ```

use std::{fmt, num::NonZeroU32, sync::Arc};

use crate::{
    Collective, Error, Schedule, Shape,
    cost::{Bound, Workload},
    generate::Algorithm,
    network::Network,
    program::{Header, Lowering, Placement, Program, Protocol, Runtime},
    synth, verify,
};

/// A later candidate must take less than this share of the time, which keeps the ranges few.
const WORTH_SWITCHING: f64 = 0.98;
/// Data is cut finer only while a schedule stays within so many chunk moves.
const MOST_MOVES: usize = 1 << 15;

/// Where a schedule comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// A classic algorithm.
    Generated(Algorithm),
    /// The synthesiser.
    Synthesized,
}

/// The winner at one size.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The size of the larger buffer.
    pub bytes: u64,
    /// Where it comes from.
    pub method: Method,
    /// The schedule, shared among the sizes that it wins.
    pub schedule: Arc<Schedule>,
    /// Its protocol, if a runtime was given.
    pub protocol: Option<Protocol>,
    /// Its time in the cost model.
    pub time_us: f64,
    /// The time that nothing can beat.
    pub lower_bound_us: f64,
}

/// A proved program whose header gives its range of sizes.
#[derive(Clone, Debug)]
pub struct Planned {
    /// It fits the runtime's limits.
    pub program: Program,
    /// Why it was chosen, at the largest size that was tried in its range.
    pub choice: Choice,
}

/// For each size, the fastest of the classic and the synthesised schedules.
///
/// With a runtime, only programs that it can load compete, each with the LL and the Simple
/// protocol. If there is none, the error names the limit that the first candidate broke.
pub fn best(
    network: &Network,
    collective: Collective,
    sizes: &[u64],
    runtime: Option<Runtime>,
) -> Result<Vec<Choice>, Error> {
    let bound = Bound::new(network, collective)?;
    let mut contest = Contest {
        network,
        runtime,
        bound: if runtime.is_some() { bound.for_programs() } else { bound },
        leaders: sizes.iter().map(|&bytes| (bytes, None)).collect(),
    };
    let ranks = network.ranks();
    let hosts = [2, 4, 8, 16]
        .into_iter()
        .filter(|&devices| devices < ranks && ranks.is_multiple_of(devices));
    let flat = [
        Algorithm::AllPairs,
        Algorithm::Ring,
        Algorithm::HalvingDoubling,
        Algorithm::Tree,
        Algorithm::DoubleTree,
    ];
    let classic =
        flat.into_iter().chain(hosts.filter_map(NonZeroU32::new).map(Algorithm::Hierarchical));
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let make = |method, chunks| match method {
        Method::Generated(algorithm) => algorithm.generate(collective, ranks, chunks),
        Method::Synthesized => {
            let shape = Shape::per_rank(collective, ranks, chunks)?;
            let chunk_bytes = largest / u64::from(shape.buffer_chunks());
            Ok(synth::synthesize(network, shape, chunk_bytes)?.timeline.into_schedule())
        }
    };

    let mut first_error = None;
    // The synthesiser goes first, as its time spares most others their simulation.
    for method in [Method::Synthesized].into_iter().chain(classic.map(Method::Generated)) {
        // Powers of two, because a runtime skips a file whose chunks do not divide the data.
        for chunks in [1, 2, 4, 8, 16, 32, 64] {
            match make(method, chunks).and_then(|schedule| contest.enter(method, schedule)) {
                Ok(moves)
                    if 2 * moves <= MOST_MOVES && gains_from_chunks(method, collective, chunks) => {
                }
                Ok(_) => break,
                Err(error) => {
                    first_error.get_or_insert(error);
                    break;
                }
            }
        }
    }
    let winners = contest.leaders.into_iter().map(|(_, leader)| leader).collect::<Option<_>>();
    winners.ok_or(first_error.unwrap_or(Error::Empty))
}

/// Whether cutting the data finer than `chunks` could pay.
fn gains_from_chunks(method: Method, collective: Collective, chunks: u32) -> bool {
    match method {
        _ if collective.root().is_some() => true,
        Method::Generated(Algorithm::Tree | Algorithm::DoubleTree) => {
            collective == Collective::AllReduce
        }
        Method::Generated(_) => false,
        Method::Synthesized => chunks < 16,
    }
}

struct Contest<'n> {
    network: &'n Network,
    runtime: Option<Runtime>,
    bound: Bound,
    leaders: Vec<(u64, Option<Choice>)>,
}

impl Contest<'_> {
    /// Returns the schedule's moves.
    fn enter(&mut self, method: Method, schedule: Schedule) -> Result<usize, Error> {
        let schedule = Arc::new(schedule);
        if self.runtime.is_none() {
            self.race(method, &schedule, None, &Workload::of_schedule(&schedule, self.network)?);
            return Ok(schedule.moves());
        }
        let mut outcome = Ok(schedule.moves());
        for protocol in [Protocol::Ll, Protocol::Simple] {
            let lowering = Lowering { protocol, runtime: self.runtime, ..Lowering::default() };
            match lowering.lower(&schedule) {
                Ok(program) => {
                    self.race(
                        method,
                        &schedule,
                        Some(protocol),
                        &Workload::of_program(&program, self.network)?,
                    );
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn race(
        &mut self,
        method: Method,
        schedule: &Arc<Schedule>,
        protocol: Option<Protocol>,
        work: &Workload,
    ) {
        let busiest_link_us = work.busiest_link_us();
        for &mut (bytes, ref mut leader) in &mut self.leaders {
            let to_beat = leader.as_ref().map_or(f64::INFINITY, |leader| match leader.method {
                // A classic that is as fast is the simpler program.
                Method::Synthesized if method != leader.method => leader.time_us * 1.001,
                _ => leader.time_us * WORTH_SWITCHING,
            });
            let lower_bound_us = self.bound.time_us(bytes);
            if lower_bound_us.max(busiest_link_us(bytes)) >= to_beat {
                continue;
            }
            let time_us = work.time_us(bytes);
            if time_us < to_beat {
                let schedule = Arc::clone(schedule);
                *leader =
                    Some(Choice { bytes, method, schedule, protocol, time_us, lower_bound_us });
            }
        }
    }
}

/// Proved programs that between them serve every size, in place and out of place.
///
/// An all-to-all is served out of place only. A collective with a root is refused, because a runtime
/// picks a file without looking at the root.
pub fn plan(
    network: &Network,
    collective: Collective,
    runtime: Runtime,
) -> Result<Vec<Planned>, Error> {
    if collective.root().is_some() {
        let cause =
            "a runtime would use a broadcast or reduce file for every root, so none is planned";
        return Err(Error::Unsupported(cause));
    }
    let sizes: Vec<u64> = (10..=32).map(|log| 1 << log).collect();
    let choices = best(network, collective, &sizes, Some(runtime))?;
    let is_same =
        |a: &Choice, b: &Choice| Arc::ptr_eq(&a.schedule, &b.schedule) && a.protocol == b.protocol;
    let (mut planned, mut min_bytes) = (Vec::new(), 0);
    for choice in choices.chunk_by(is_same).filter_map(<[Choice]>::last) {
        let max_bytes = Some(choice.bytes).filter(|bytes| Some(bytes) != sizes.last());
        let mut unserved = vec![Placement::OutOfPlace];
        unserved.extend((collective != Collective::AllToAll).then_some(Placement::InPlace));
        while let Some(placement) = unserved.pop() {
            let (mut header, ranks) = widest(choice, network, runtime, placement)?.into_parts();
            if runtime == Runtime::Msccl {
                header.placements = vec![placement];
            }
            unserved.retain(|placement| !header.placements.contains(placement));
            let name = format!("{collective} {}", choice.method);
            let program = Program::new(Header { name, min_bytes, max_bytes, ..header }, ranks)?;
            verify::all_placements(&program)?;
            planned.push(Planned { program, choice: choice.clone() });
        }
        min_bytes = choice.bytes + 1;
    }
    Ok(planned)
}

/// The program with as many instances as the links can use and the runtime allows.
fn widest(
    choice: &Choice,
    network: &Network,
    runtime: Runtime,
    placement: Placement,
) -> Result<Program, Error> {
    /// A cautious guess at what one thread block moves. The cost model does not use it.
    const BLOCK_GBYTES_PER_S: f64 = 20.0;
    const SMALLEST_CHUNK_BYTES: u64 = 4 << 10;
    const MOST_INSTANCES: u32 = 16;
    let mut fastest = 0.0f64;
    for transfer in choice.schedule.transfers() {
        fastest =
            fastest.max(network.speed(&network.route(transfer.src, transfer.dst)?).gbytes_per_s);
    }
    let chunk_bytes = choice.bytes / u64::from(choice.schedule.shape().buffer_chunks());
    let useful =
        ((fastest / BLOCK_GBYTES_PER_S).ceil() as u64).min(chunk_bytes / SMALLEST_CHUNK_BYTES);
    let most = (useful.min(MOST_INSTANCES.into()) as u32).next_power_of_two();
    let protocol = choice.protocol.unwrap_or_default();
    let lower = |instances| {
        Lowering { protocol, placement, instances, runtime: Some(runtime) }.lower(&choice.schedule)
    };
    let several = (1..=most.ilog2()).rev().filter_map(|log| NonZeroU32::new(1 << log));
    several.map(lower).find(Result::is_ok).unwrap_or_else(|| lower(NonZeroU32::MIN))
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Generated(algorithm) => algorithm.fmt(f),
            Self::Synthesized => f.write_str("synthesized"),
        }
    }
}
