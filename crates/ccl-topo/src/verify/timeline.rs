//! Proofs for schedules, with or without times.

use super::{
    Fault,
    values::{Value, Values},
};
use crate::{
    Collective, Error, Rank, Schedule, Timeline,
    network::Network,
    schedule::{Combine, Slots, Stepped, Transfer},
};

/// How many transfers' slots are loaded together.
const BATCH: usize = 512;

/// Proves that every rank ends with exactly the right contributions.
pub fn schedule(schedule: &Schedule) -> Result<(), Fault> {
    with_least_memory(schedule, |mut replay| {
        schedule.transfers().iter().try_for_each(|&transfer| replay.apply(transfer, 0.0, 0.0))?;
        replay.check_outputs()
    })
}

/// In an all-to-all of copies, all copies of a chunk are equal, so forgetting one can only fail a
/// proof. Most pass with just the latest, which takes far less memory than all.
fn with_least_memory<T, E>(
    schedule: &Schedule,
    prove: impl Fn(Replay) -> Result<T, E>,
) -> Result<T, E> {
    let may_forget = schedule.shape().collective() == Collective::AllToAll
        && schedule.transfers().iter().all(|transfer| transfer.combine == Combine::Copy);
    let quick = may_forget.then(|| prove(Replay::new(schedule, Slots::forgetful)));
    quick.filter(Result::is_ok).unwrap_or_else(|| prove(Replay::new(schedule, Slots::new)))
}

/// Proves the result, that no chunk leaves before it has arrived, and that no link carries two
/// messages at once. Returns the time of the last arrival in microseconds.
pub fn timeline(timeline: &Timeline, network: &Network) -> Result<f64, Error> {
    network.check_ranks(timeline.schedule().shape())?;
    with_least_memory(timeline.schedule(), |replay| replay_timeline(replay, timeline, network))
}

fn replay_timeline(
    mut replay: Replay,
    timeline: &Timeline,
    network: &Network,
) -> Result<f64, Error> {
    let mut free_at = vec![0.0; network.links().len()];
    let mut finish_us = 0.0f64;
    let mut batches = timeline.schedule().transfers().chunks(BATCH);
    for (index, (transfer, start_us)) in timeline.iter().enumerate() {
        if index % BATCH == 0 {
            replay.slots.warm(batches.next().unwrap_or_default());
        }
        let Transfer { src, dst, chunk, count, .. } = transfer;
        let bytes = timeline.chunk_bytes() as f64 * f64::from(count);
        let route = network.route(src, dst)?;
        let duration = network.speed(&route).time_us(bytes);
        // Times may have been printed to a nanosecond, but the slack must stay small beside a hop.
        let slack = duration.min(1.0) * 1e-3 + start_us * 1e-12;
        for &link in &route {
            if start_us < free_at[link.index()] {
                return Err(Fault::LinkBusy { chunk, src, dst, start_us }.into());
            }
            free_at[link.index()] = start_us + network.link(link).speed.time_us(bytes) - slack;
        }
        replay.apply(transfer, start_us, start_us + duration - slack)?;
        finish_us = finish_us.max(start_us + duration);
    }
    replay.check_outputs()?;
    Ok(finish_us)
}

/// Proves the result, that a chunk is forwarded only in a later step than it came, and that no
/// link carries more in a step than its rounds allow. In a fault, a step counts as a microsecond.
pub fn stepped(stepped: &Stepped, network: &Network) -> Result<(), Error> {
    network.check_ranks(stepped.schedule.shape())?;
    let round = network.links().iter().map(|link| link.speed.gbytes_per_s).fold(f64::MAX, f64::min);
    let mut replay = Replay::new(&stepped.schedule, Slots::new);
    let mut transfers = stepped.schedule.transfers().iter();
    for (step, &(count, rounds)) in (0u32..).map(f64::from).zip(&stepped.steps) {
        let mut loads = vec![0.0; network.links().len()];
        for &transfer @ Transfer { src, dst, chunk, count, .. } in transfers.by_ref().take(count) {
            for link in network.route(src, dst)? {
                let width = (network.link(link).speed.gbytes_per_s / round + 1e-6).floor();
                loads[link.index()] += f64::from(count);
                if loads[link.index()] > width * f64::from(rounds) {
                    return Err(Fault::LinkBusy { chunk, src, dst, start_us: step }.into());
                }
            }
            replay.apply(transfer, step, step + 1.0)?;
        }
    }
    Ok(replay.check_outputs()?)
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// Unwritten while the rank still has only its input, if that.
    value: Value,
    ready_us: f64,
}

/// Transfers applied in order of their starts.
struct Replay<'a> {
    schedule: &'a Schedule,
    values: Values,
    slots: Slots<Slot>,
}

impl<'a> Replay<'a> {
    fn new(schedule: &'a Schedule, slots: fn(&Schedule) -> Slots<Slot>) -> Self {
        Self { schedule, values: Values::new(schedule.shape()), slots: slots(schedule) }
    }

    fn read(&self, rank: Rank, chunk: u32) -> Slot {
        let mut slot = self.slots.get(rank, chunk);
        if slot.value == Value::UNWRITTEN
            && let Some(position) = self.schedule.shape().input_position(rank, chunk)
        {
            slot.value = self.values.input(rank, position);
        }
        slot
    }

    fn apply(&mut self, transfer: Transfer, start_us: f64, end_us: f64) -> Result<(), Fault> {
        let Transfer { src, dst, combine, .. } = transfer;
        for chunk in transfer.chunks() {
            let (sent, held) = (self.read(src, chunk), self.read(dst, chunk));
            if sent.value == Value::UNWRITTEN || start_us < sent.ready_us {
                return Err(Fault::Early { chunk, src, start_us });
            }
            let (value, ready_us) = match combine {
                Combine::Reduce => {
                    (self.values.sum(held.value, sent.value), end_us.max(held.ready_us))
                }
                Combine::Copy if sent.value == held.value => {
                    (held.value, end_us.min(held.ready_us))
                }
                Combine::Copy if end_us < held.ready_us => {
                    return Err(Fault::Overtaken { chunk, dst, at_us: end_us });
                }
                Combine::Copy => (sent.value, end_us),
            };
            *self.slots.at(dst, chunk) = Slot { value, ready_us };
        }
        Ok(())
    }

    fn check_outputs(mut self) -> Result<(), Fault> {
        let shape = self.schedule.shape();
        for rank in Rank::all(shape.ranks()) {
            for position in 0..shape.output_chunks() {
                let value = self.read(rank, shape.output_chunk(rank, position)).value;
                let wrong = |mismatch| Fault::Result { rank, position, mismatch, site: None };
                self.values.check(value, rank, position).map_err(wrong)?;
            }
        }
        Ok(())
    }
}
