//! From a schedule to a plan: puts transfers in waves, and gives chunks their places.
//!
//! In a wave a rank writes into its peers' memory, signals them, waits for theirs, and then adds up
//! what has come. A copy goes straight to its place, and a term of a sum to fresh scratch.

use std::{collections::BTreeMap, num::NonZeroU32};

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::{
    Plan,
    blocks::{self, Put, Sum, Wave},
    format, loader,
};
use crate::{
    Collective, Error, Rank, Schedule, Shape,
    program::{Buffer, Place, Placement},
    schedule::{Combine, Slots, Transfer},
};

/// Blocks wait for each other, so all must run at once. An A100 has room for so many.
const MAX_BLOCKS: usize = 108;
/// Each wave costs a round of signals, so a connection's messages are not spread over more.
const PIPELINE_DEPTH: u64 = 16;

/// How to turn a schedule into a plan.
///
/// In each wave a rank writes into its peers' memory, signals, waits, and adds up what came. Ranks
/// first tell each other that they have started, so launches can follow back to back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lowering {
    /// The placement that it serves.
    pub placement: Placement,
    /// How many blocks share each copy and each sum.
    pub instances: NonZeroU32,
    /// How many consecutive ranks reach each other's memory, if not all. Others are behind ports.
    pub host_ranks: Option<NonZeroU32>,
    /// Whether to make a plan with more blocks than a GPU can run at once.
    pub ignores_limits: bool,
}

impl Default for Lowering {
    fn default() -> Self {
        Self {
            placement: Placement::OutOfPlace,
            instances: NonZeroU32::MIN,
            host_ranks: None,
            ignores_limits: false,
        }
    }
}

impl Lowering {
    /// The plan, which is yet to be proved. It is for sizes whose offsets fit the executor's 32 bits.
    pub fn lower(self, schedule: &Schedule) -> Result<Plan, Error> {
        let shape = schedule.shape();
        if (shape.collective(), self.placement) == (Collective::AllToAll, Placement::InPlace) {
            return Err(Error::Unsupported("an all-to-all is lowered out of place only"));
        }
        loader::within(
            "blocks on a rank",
            MAX_BLOCKS,
            self.instances.get() as usize,
            format_args!("each"),
        )?;
        // Few messages a wave keep the schedule's pipelining. More make a long schedule fit.
        let mut messages = FxHashMap::<_, u64>::default();
        schedule.transfers().iter().for_each(|t| *messages.entry((t.src, t.dst)).or_default() += 1);
        let most = messages.into_values().fold(1, u64::max);
        let (mut per_wave, mut shortest) = (most.div_ceil(PIPELINE_DEPTH), usize::MAX);
        loop {
            let gpus = self.gpus(schedule, per_wave)?;
            let blocks = gpus.iter().map(|gpu| gpu.threadblocks.len()).max().unwrap_or(0);
            let plan = Plan::new(self.file(shape, gpus))?;
            let fits =
                loader::within("blocks on a rank", MAX_BLOCKS, blocks, format_args!("the plan"));
            match fits.and_then(|()| plan.check()) {
                Err(_) if blocks < shortest && !self.ignores_limits => {
                    (per_wave, shortest) = (per_wave * 8, blocks)
                }
                Err(refusal) if !self.ignores_limits => return Err(refusal),
                _ => return Ok(plan),
            }
        }
    }

    fn gpus(self, schedule: &Schedule, per_wave: u64) -> Result<Vec<format::Gpu>, Error> {
        let shape = schedule.shape();
        let mut waves = Waves {
            shape,
            placement: self.placement,
            per_wave,
            slots: Slots::new(schedule),
            ranks: vec![BTreeMap::new(); shape.ranks() as usize],
            scratch: vec![0; shape.ranks() as usize],
            connections: FxHashMap::default(),
        };
        for (index, &transfer) in schedule.transfers().iter().enumerate() {
            let cause = "it reads a chunk that the rank does not have";
            waves.add(transfer).ok_or(Error::BadTransfer { index, cause })?;
        }
        let gpu = |rank: Rank| format::Gpu {
            input_chunks: shape.input_chunks(),
            output_chunks: shape.output_chunks(),
            scratch_chunks: waves.scratch[rank.index()] as u32,
            ..blocks::arrange(rank, &waves.finish(rank), self.instances, self.host_ranks)
        };
        Ok(Rank::all(shape.ranks()).map(gpu).collect())
    }

    fn file(self, shape: Shape, gpus: Vec<format::Gpu>) -> format::File {
        let longest =
            gpus.iter().map(|gpu| gpu.scratch_chunks).fold(shape.buffer_chunks(), u32::max);
        format::File {
            name: format!("{}-{}ranks-{}", shape.collective(), shape.ranks(), self.placement),
            collective: shape.collective().to_string(),
            root: shape.collective().root().map(|root| root.0),
            protocol: "Simple".into(),
            inplace: self.placement == Placement::InPlace,
            reuse_resources: false,
            num_threads_per_block: format::default_threads(),
            use_double_scratch_buffer: false,
            buffer_alignment: format::default_alignment(),
            min_message_size: 0,
            max_message_size: u64::from(u32::MAX / longest) * u64::from(shape.buffer_chunks()),
            gpus,
        }
    }
}

/// One chunk on one rank.
#[derive(Clone, Copy, Default)]
struct Slot {
    /// Where it is kept once written.
    home: Option<Place>,
    /// The first wave that may send it, and the last that has.
    ready: u32,
    sent: u32,
    /// Its sum in the wave before `ready`, if that is how it was written.
    sum: Option<u32>,
    is_copy: bool,
}

struct Waves {
    shape: Shape,
    placement: Placement,
    per_wave: u64,
    slots: Slots<Slot>,
    ranks: Vec<BTreeMap<u32, Wave>>,
    scratch: Vec<i32>,
    /// Each connection's latest wave, and the transfers in it.
    connections: FxHashMap<(Rank, Rank), (u32, u64)>,
}

impl Waves {
    fn add(&mut self, transfer: Transfer) -> Option<()> {
        let Transfer { src, dst, combine, .. } = transfer;
        let earliest = |chunk| {
            let held = self.slots.get(dst, chunk);
            self.slots.get(src, chunk).ready.max(held.sent).max(held.ready.saturating_sub(1))
        };
        let earliest = transfer.chunks().map(earliest).max()?;
        let (latest, filled) = self.connections.entry((src, dst)).or_default();
        let wave = earliest.max(*latest + u32::from(*filled == self.per_wave));
        (*filled, *latest) = (if wave == *latest { *filled + 1 } else { 1 }, wave);

        for chunk in transfer.chunks() {
            let from = self.current(src, chunk)?;
            let sent = &mut self.slots.at(src, chunk).sent;
            *sent = wave.max(*sent);
            let to = match combine {
                Combine::Copy => self.land_copy(dst, chunk, wave),
                Combine::Reduce => self.land_term(dst, chunk, wave)?,
            };
            let puts = &mut self.ranks[src.index()].entry(wave).or_default().puts;
            match puts.last_mut() {
                Some(last)
                    if (last.peer, last.from.after(last.count), last.to.after(last.count))
                        == (dst, from, to) =>
                {
                    last.count += 1
                }
                _ => puts.push(Put { peer: dst, from, to, count: 1 }),
            }
        }
        self.ranks[dst.index()].entry(wave).or_default().senders.insert(src);
        Some(())
    }

    /// A sender does not ask whether the place is free. It is if the rank never had the chunk, or
    /// had only a term of the total that now comes, which cannot exist before that term has left.
    fn land_copy(&mut self, rank: Rank, chunk: u32, wave: u32) -> Place {
        let held = self.slots.get(rank, chunk);
        let is_free = self.current(rank, chunk).is_none()
            || (self.shape.collective().reduces() && !held.is_copy);
        let home = self.output(rank, chunk).filter(|_| is_free).unwrap_or_else(|| self.fresh(rank));
        *self.slots.at(rank, chunk) =
            Slot { home: Some(home), ready: wave + 1, sum: None, is_copy: true, ..held };
        home
    }

    fn land_term(&mut self, rank: Rank, chunk: u32, wave: u32) -> Option<Place> {
        let (held, own, term) =
            (self.slots.get(rank, chunk), self.current(rank, chunk)?, self.fresh(rank));
        // A sum that is no output stays where its first term landed.
        let to = held.home.or(self.output(rank, chunk)).unwrap_or(term);
        let sums = &mut self.ranks[rank.index()].entry(wave).or_default().sums;
        let sum = held.sum.filter(|_| held.ready == wave + 1).unwrap_or_else(|| {
            sums.push(Sum { terms: smallvec![own], to, count: 1 });
            sums.len() as u32 - 1
        });
        sums[sum as usize].terms.push(term);
        *self.slots.at(rank, chunk) =
            Slot { home: Some(to), ready: wave + 1, sum: Some(sum), ..held };
        Some(term)
    }

    fn fresh(&mut self, rank: Rank) -> Place {
        self.scratch[rank.index()] += 1;
        Place { buffer: Buffer::Scratch, offset: self.scratch[rank.index()] - 1 }
    }

    fn current(&self, rank: Rank, chunk: u32) -> Option<Place> {
        self.slots.get(rank, chunk).home.or_else(|| {
            let input = Place {
                buffer: Buffer::Input,
                offset: self.shape.input_position(rank, chunk)? as i32,
            };
            let is_output = self.placement == Placement::InPlace
                && self.shape.collective() != Collective::ReduceScatter;
            self.output(rank, chunk).filter(|_| is_output).or(Some(input))
        })
    }

    fn output(&self, rank: Rank, chunk: u32) -> Option<Place> {
        Some(Place {
            buffer: Buffer::Output,
            offset: self.shape.output_position(rank, chunk)? as i32,
        })
    }

    /// A rank's waves, and a last one that copies the results which lie elsewhere to the output.
    fn finish(&mut self, rank: Rank) -> Vec<Wave> {
        let copy = |position| {
            let chunk = self.shape.output_chunk(rank, position);
            let (from, to) = (self.current(rank, chunk)?, self.output(rank, chunk)?);
            (from != to).then(|| Sum { terms: smallvec![from], to, count: 1 })
        };
        let last = Wave {
            sums: (0..self.shape.output_chunks()).filter_map(copy).collect(),
            ..Wave::default()
        };
        let mut waves: Vec<_> =
            std::mem::take(&mut self.ranks[rank.index()]).into_values().chain([last]).collect();
        for wave in &mut waves {
            wave.sums.dedup_by(|next, kept| {
                let follows = |(a, b): (&Place, &Place)| a.after(kept.count) == *b;
                let joins = kept.terms.len() == next.terms.len()
                    && kept
                        .terms
                        .iter()
                        .zip(&next.terms)
                        .chain([(&kept.to, &next.to)])
                        .all(follows);
                kept.count += u32::from(joins);
                joins
            });
        }
        waves
    }
}
