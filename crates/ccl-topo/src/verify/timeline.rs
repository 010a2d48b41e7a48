//! Proofs for schedules, with or without times.

use super::{
    Fault,
    values::{Value, Values},
};
use crate::{
    Error, Rank, Schedule, Timeline,
    network::Network,
    schedule::{Combine, Slots, Transfer},
    synth::Stepped,
};

/// Proves that every rank ends with exactly the right contributions.
pub fn schedule(schedule: &Schedule) -> Result<(), Fault> {
    let mut replay = Replay::new(schedule);
    schedule.transfers().iter().try_for_each(|&transfer| replay.apply(transfer, 0.0, 0.0))?;
    replay.check_outputs()
}

/// Proves the result, that no chunk leaves before it has arrived, and that no link carries two
/// messages at once. Returns the time of the last arrival in microseconds.
pub fn timeline(timeline: &Timeline, network: &Network) -> Result<f64, Error> {
    network.check_ranks(timeline.schedule().shape())?;
    let mut replay = Replay::new(timeline.schedule());
    let mut free_at = vec![0.0; network.links().len()];
    let mut finish_us = 0.0f64;
    for (transfer, start_us) in timeline.iter() {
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
    let mut replay = Replay::new(&stepped.schedule);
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
    fn new(schedule: &'a Schedule) -> Self {
        Self { schedule, values: Values::new(schedule.shape()), slots: Slots::new(schedule) }
    }

    fn read(&mut self, rank: Rank, chunk: u32) -> Slot {
        let mut slot = *self.slots.at(rank, chunk);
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
