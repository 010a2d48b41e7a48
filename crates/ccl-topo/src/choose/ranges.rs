//! The files that give a runtime the winners, each for its range of sizes.

use std::{num::NonZeroU32, sync::Arc};

use super::{Choice, Target, contest};
use crate::{
    Collective, Error,
    network::Network,
    program::{Header, Lowering, Placement, Program, Runtime},
    verify,
};

/// A proved program whose header gives its range of sizes.
#[derive(Clone, Debug)]
pub struct Planned {
    /// It fits the runtime's limits.
    pub program: Program,
    /// Why it was chosen, at the largest size that was tried in its range.
    pub choice: Choice,
}

/// Proved programs that between them serve every size that is safe, in place and out of place.
///
/// An all-to-all is served out of place only. A collective with a root is refused, because a runtime
/// picks a file without looking at the root.
///
/// Every candidate that the runtime can load is timed with the LL and Simple protocols, at each
/// power of two from 1 KiB to 4 GiB. The winners get up to 16 instances, one for each 20 GB/s of
/// their fastest route. microsoft/msccl allocates scratch for the largest size at the start, so its
/// programs end at 4 GiB, or at 1 GiB of scratch. None is offered where it
/// [hangs](Program::hangs_above).
pub fn plan(
    network: &Network,
    collective: Collective,
    runtime: Runtime,
) -> Result<Vec<Planned>, Error> {
    let ranges = runtime.max_files() / placements(collective).len();
    let winners = winners(network, collective, Target::Xml(runtime), 32, ranges)?;
    let mut planned = Vec::<Planned>::new();
    for &placement in placements(collective) {
        let mut min_bytes = 0;
        for (index, choice) in winners.iter().enumerate() {
            let protocol = choice.protocol.unwrap_or_default();
            let program = widest(choice, network, |instances| {
                Lowering { protocol, placement, instances, runtime: Some(runtime) }
                    .lower(&choice.schedule)
            })?;
            let wanted = (index + 1 < winners.len()).then_some(choice.bytes);
            let last = wanted.into_iter().chain(runtime.largest_safe_bytes(&program)).min();
            let (mut header, ranks) = program.into_parts();
            if runtime == Runtime::Msccl {
                header.placements = vec![placement];
            }
            let max_bytes = last.map(|last| runtime.limit_after(last));
            let header = Header {
                name: format!("{collective} {}", choice.method),
                min_bytes,
                max_bytes,
                ..header
            };
            let program = Program::new(header, ranks)?;
            // A range can be too short to hold a size that divides into the chunks.
            if runtime.check(&program).is_err() {
                continue;
            }
            min_bytes = last.map_or(u64::MAX, |last| last + 1);
            if !planned.iter().any(|other| other.program.header() == program.header()) {
                verify::all_placements(&program)?;
                planned.push(Planned { program, choice: choice.clone() });
            }
        }
    }
    planned.sort_by_key(|planned| planned.program.header().min_bytes);
    Ok(planned)
}

/// The same for MSCCL++, whose plans end below 4 GiB.
#[cfg(feature = "json")]
pub fn mscclpp_plans(
    network: &Network,
    collective: Collective,
) -> Result<Vec<(crate::mscclpp::Plan, Choice)>, Error> {
    let winners = winners(network, collective, Target::Mscclpp, 31, usize::MAX)?;
    let mut plans = Vec::new();
    for &placement in placements(collective) {
        let mut min_bytes = 0;
        for (index, choice) in winners.iter().enumerate() {
            let plan = widest(choice, network, |instances| {
                let host_ranks = network.host_ranks();
                crate::mscclpp::Lowering { placement, instances, host_ranks, ignores_limits: false }
                    .lower(&choice.schedule)
            })?;
            let name = format!("{}-from{min_bytes}", plan.name());
            let last = if index + 1 < winners.len() { choice.bytes } else { u64::MAX };
            let plan = plan.within(min_bytes..=last).with_name(name);
            if plan.check().is_ok() {
                plan.prove().into_result()?;
                min_bytes = plan.sizes().end() + 1;
                plans.push((plan, choice.clone()));
            }
        }
    }
    plans.sort_by_key(|(plan, _)| *plan.sizes().start());
    Ok(plans)
}

fn placements(collective: Collective) -> &'static [Placement] {
    &[Placement::InPlace, Placement::OutOfPlace][usize::from(collective == Collective::AllToAll)..]
}

/// At most so many winners for the powers of two from 1 KiB on, each at the last size of its range.
fn winners(
    network: &Network,
    collective: Collective,
    target: Target,
    last_log: u32,
    most: usize,
) -> Result<Vec<Choice>, Error> {
    if collective.root().is_some() {
        let cause =
            "a runtime would use a broadcast or reduce file for every root, so none is planned";
        return Err(Error::Unsupported(cause));
    }
    let sizes: Vec<u64> = (10..=last_log).map(|log| 1 << log).collect();
    let choices = contest(network, collective, &sizes, target)?;
    let is_same =
        |a: &Choice, b: &Choice| Arc::ptr_eq(&a.schedule, &b.schedule) && a.protocol == b.protocol;
    let winners: Vec<_> = choices.chunk_by(is_same).filter_map(<[Choice]>::last).cloned().collect();
    if winners.len() <= most {
        return Ok(winners);
    }
    // Each winner at every size. Then those go, one by one, whose loss costs least.
    let at_every_size = |winner: &Choice| {
        let work = target.workload(&winner.schedule, winner.protocol, network)?;
        let timed = |at: &Choice| Choice {
            bytes: at.bytes,
            time_us: work.time_us(at.bytes),
            lower_bound_us: at.lower_bound_us,
            ..winner.clone()
        };
        Ok(choices.iter().map(timed).collect::<Vec<_>>())
    };
    let mut kept = winners.iter().map(at_every_size).collect::<Result<Vec<_>, Error>>()?;
    // Winners keep their order, so that each has one range.
    let leaders = |kept: &[Vec<Choice>], without: Option<usize>| {
        let mut rest = (0..kept.len()).filter(|&at| Some(at) != without).collect::<Vec<_>>();
        let leader = |size: usize| {
            let fastest = (0..rest.len()).min_by(|&a, &b| {
                kept[rest[a]][size].time_us.total_cmp(&kept[rest[b]][size].time_us)
            });
            rest.drain(..fastest?);
            Some(kept[rest[0]][size].clone())
        };
        (0..sizes.len()).filter_map(leader).collect::<Vec<_>>()
    };
    while kept.len() > most {
        let loss =
            |without| leaders(&kept, Some(without)).iter().map(|c| c.time_us.ln()).sum::<f64>();
        let cheapest = (0..kept.len()).min_by(|&a, &b| loss(a).total_cmp(&loss(b)));
        kept.remove(cheapest.unwrap_or(0));
    }
    Ok(leaders(&kept, None).chunk_by(is_same).filter_map(<[Choice]>::last).cloned().collect())
}

/// What `lower` makes with as many instances as the links can use and the runtime allows.
fn widest<T>(
    choice: &Choice,
    network: &Network,
    lower: impl Fn(NonZeroU32) -> Result<T, Error>,
) -> Result<T, Error> {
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
    let several = (1..=most.ilog2()).rev().filter_map(|log| NonZeroU32::new(1 << log));
    several.map(&lower).find(Result::is_ok).unwrap_or_else(|| lower(NonZeroU32::MIN))
}
