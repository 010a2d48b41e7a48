//! From a schedule to a program: gives chunks their places and finds what waits for what.

use std::{borrow::Cow, num::NonZeroU32};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    Buffer, Header, Op, Place, Placement, Program, Protocol, Runtime, Step,
    blocks::{self, Action, Layout},
};
use crate::{
    Collective, Error, Rank, Schedule, Shape,
    runtime::{MAX_CHANNEL_BLOCKS, MAX_COUNT},
    schedule::{Combine, Slots, Transfer},
};

/// How to turn a schedule into a program.
///
/// Each connection gets a thread block, with waits between blocks. On a ring, receiving and
/// forwarding fuse into one step. If the result is too large for the runtime, it pairs connections
/// and spreads steps over more channels before it refuses. An input that is apart from the output
/// is never written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lowering {
    /// How messages are framed.
    pub protocol: Protocol,
    /// The placement that it must serve. Reductions come out right in both.
    pub placement: Placement,
    /// How many copies run side by side, each on its own channel and its part of the data.
    pub instances: NonZeroU32,
    /// Whose limits it must fit, if anyone's.
    pub runtime: Option<Runtime>,
}

impl Default for Lowering {
    fn default() -> Self {
        Self {
            protocol: Protocol::Simple,
            placement: Placement::OutOfPlace,
            instances: NonZeroU32::MIN,
            runtime: Some(Runtime::Rccl),
        }
    }
}

impl Lowering {
    /// The program. Blocks that would be too long for the runtime are spread over more channels.
    pub fn lower(self, schedule: &Schedule) -> Result<Program, Error> {
        let shape = schedule.shape();
        if (shape.collective(), self.placement) == (Collective::AllToAll, Placement::InPlace) {
            return Err(Error::Unsupported("an all-to-all is lowered out of place only"));
        }
        let mut lanes = self.instances.get();
        if let Some(runtime) = self.runtime {
            // Some rank has at least the average, even if every forwarding is fused.
            let fewest_steps = schedule.transfers().len() / shape.ranks() as usize;
            runtime.check_size(shape.ranks(), Rank(0), fewest_steps * lanes as usize)?;
        }
        let schedule =
            if lanes == 1 { Cow::Borrowed(schedule) } else { Cow::Owned(schedule.split(lanes)?) };
        let degree = most_peers(&schedule);
        // On a ring or a chain, a paired block forwards a chunk in one step.
        let layouts = match degree {
            1 => [Layout::Paired, Layout::Separate],
            _ => [Layout::Separate, Layout::Paired],
        };
        // The paired layout is the more compact, so its refusal shows how far off the program is.
        let mut nearest_miss = None;
        for layout in layouts {
            loop {
                let program = self.build(&schedule, layout, lanes, degree)?;
                let Some(runtime) = self.runtime else { return Ok(program) };
                let Err(refusal) = runtime.check(&program) else { return Ok(program) };
                if layout == Layout::Paired {
                    nearest_miss = Some(refusal);
                }
                let blocks = program.ranks().iter().flat_map(|rank| &rank.blocks);
                let longest = blocks.map(|block| block.steps.len() as u32).max().unwrap_or(0);
                lanes = (lanes + 1).max((lanes * longest).div_ceil(runtime.max_steps()));
                let fewest_blocks = lanes * degree * if layout == Layout::Paired { 1 } else { 2 };
                if longest <= runtime.max_steps() || fewest_blocks.max(lanes) > runtime.max_blocks()
                {
                    break;
                }
            }
            lanes = self.instances.get();
        }
        Err(nearest_miss.map_or(Error::Empty, Error::from))
    }

    fn build(
        self,
        schedule: &Schedule,
        layout: Layout,
        lanes: u32,
        degree: u32,
    ) -> Result<Program, Error> {
        let shape = schedule.shape();
        let collective = shape.collective();
        let groups = degree.div_ceil(MAX_CHANNEL_BLOCKS).max(1);
        let mut actions = Actions {
            shape,
            placement: self.placement,
            wave_chunks: (layout == Layout::Paired)
                .then(|| self.protocol.queue_messages(collective) / 2),
            slots: Slots::new(schedule),
            ranks: Rank::all(shape.ranks()).map(|_| Vec::new()).collect(),
            scratch: vec![0; shape.ranks() as usize],
            waves: FxHashMap::default(),
        };
        let mut sent = FxHashMap::<(Rank, Rank), u32>::default();
        for (index, &transfer) in schedule.transfers().iter().enumerate() {
            let turn = match layout {
                // A chunk keeps its lane, so that receiving and forwarding meet in one block.
                Layout::Paired if degree == 1 => transfer.chunk / transfer.count,
                _ => *sent.entry((transfer.src, transfer.dst)).and_modify(|n| *n += 1).or_default(),
            };
            let channel = turn % lanes * groups + (transfer.src.0 + transfer.dst.0) % groups;
            actions.add(transfer, channel).ok_or(Error::BadTransfer {
                index,
                cause: "it reads a chunk that the rank does not have",
            })?;
        }
        let keeps_chunks = actions.finish(lanes, groups);
        let serves_both = collective.reduces() && !keeps_chunks;
        let header = Header {
            name: collective.to_string(),
            shape,
            protocol: self.protocol,
            channels: lanes * groups,
            placements: match serves_both {
                true => vec![Placement::InPlace, Placement::OutOfPlace],
                false => vec![self.placement],
            },
            min_bytes: 0,
            max_bytes: None,
            only_for: None,
        };
        let ranks = actions.ranks.into_iter().map(|own| blocks::arrange(own, layout, shape));
        Program::new(header, ranks.collect())
    }
}

/// The most ranks that any one sends to, or receives from.
fn most_peers(schedule: &Schedule) -> u32 {
    let pairs: rustc_hash::FxHashSet<_> =
        schedule.transfers().iter().map(|t| (t.src, t.dst)).collect();
    let mut peers = vec![[0; 2]; schedule.shape().ranks() as usize];
    for (src, dst) in pairs {
        peers[src.index()][0] += 1;
        peers[dst.index()][1] += 1;
    }
    peers.into_iter().flatten().max().unwrap_or(0)
}

/// One chunk on one rank.
#[derive(Clone, Default)]
struct Slot {
    /// Where it is kept once written, and the action that last wrote it.
    written: Option<(Place, u32)>,
    readers: SmallVec<[u32; 2]>,
}

struct Actions {
    shape: Shape,
    placement: Placement,
    /// The most chunks that a connection carries in a wave.
    wave_chunks: Option<u32>,
    slots: Slots<Slot>,
    ranks: Vec<Vec<Action>>,
    scratch: Vec<i32>,
    /// Each connection's latest wave, and the chunks in it.
    waves: FxHashMap<(Rank, Rank, u32), (u32, u32)>,
}

impl Actions {
    /// Adds a send and a receive for each run of chunks that lie side by side in all buffers.
    fn add(&mut self, transfer: Transfer, channel: u32) -> Option<()> {
        let mut rest = transfer.chunks();
        while !rest.is_empty() {
            let places = self.places(transfer, rest.start)?;
            let most = self.wave_chunks.unwrap_or(MAX_COUNT).min(rest.len() as u32);
            let mut count = 1;
            while count < most {
                let next = places.map(|place| place.map(|place| place.after(count)));
                let scratch = self.scratch[transfer.dst.index()];
                if self.places(transfer, rest.start + count)? != next {
                    self.scratch[transfer.dst.index()] = scratch;
                    break;
                }
                count += 1;
            }
            self.add_message(Transfer { chunk: rest.start, count, ..transfer }, places, channel);
            rest.start += count;
        }
        Some(())
    }

    /// Where a chunk is sent from, what it is reduced with, and where it is stored.
    fn places(&mut self, transfer: Transfer, chunk: u32) -> Option<[Option<Place>; 3]> {
        let Transfer { src, dst, combine, .. } = transfer;
        let operand = match combine {
            Combine::Copy => None,
            Combine::Reduce => Some(self.current(dst, chunk)?),
        };
        let home = self.slots.at(dst, chunk).written.map(|(place, _)| place);
        let home = home.or(self.output(dst, chunk)).unwrap_or_else(|| {
            self.scratch[dst.index()] += 1;
            Place { buffer: Buffer::Scratch, offset: self.scratch[dst.index()] - 1 }
        });
        Some([Some(self.current(src, chunk)?), operand, Some(home)])
    }

    fn current(&mut self, rank: Rank, chunk: u32) -> Option<Place> {
        if let Some((place, _)) = self.slots.at(rank, chunk).written {
            return Some(place);
        }
        let offset = self.shape.input_position(rank, chunk)? as i32;
        match (self.placement, self.shape.collective()) {
            // Under this name the rank's own share lies next to the others.
            (Placement::InPlace, Collective::AllGather) => self.output(rank, chunk),
            _ => Some(Place { buffer: Buffer::Input, offset }),
        }
    }

    fn output(&self, rank: Rank, chunk: u32) -> Option<Place> {
        let offset = self.shape.output_position(rank, chunk)? as i32;
        Some(Place { buffer: Buffer::Output, offset })
    }

    fn add_message(&mut self, message: Transfer, places: [Option<Place>; 3], channel: u32) {
        let Transfer { src, dst, count, combine, .. } = message;
        let [from, operand, home] = places.map(|place| place.unwrap_or(Place::UNUSED));
        let op = if combine == Combine::Reduce { Op::RecvReduceCopy } else { Op::Recv };
        let mut send = Action::new(Op::Send, from, Place::UNUSED, count, Some(dst), channel);
        let mut recv = Action::new(op, operand, home, count, Some(src), channel);
        let [send_id, recv_id] = [src, dst].map(|rank| self.ranks[rank.index()].len() as u32);
        for (offset, chunk) in (0..).zip(message.chunks()) {
            let slot = self.slots.at(src, chunk);
            slot.readers.push(send_id);
            if let Some((_, writer)) = slot.written {
                self.ranks[src.index()][writer as usize].uses += 1;
                send.follow([writer]);
            }
            let slot = self.slots.at(dst, chunk);
            if let Some((_, writer)) = slot.written.replace((home.after(offset), recv_id)) {
                self.ranks[dst.index()][writer as usize].uses += u32::from(op.reads());
                // Whoever read the chunk has already waited for its writer.
                recv.follow(slot.readers.is_empty().then_some(writer));
            }
            recv.follow(slot.readers.drain(..));
        }
        let wave_of = |rank: Rank, id: u32| self.ranks[rank.index()][id as usize].wave;
        let sendable = send.after.iter().map(|&id| wave_of(src, id) + 1);
        let earliest = sendable.chain(recv.after.iter().map(|&id| wave_of(dst, id))).max();
        let (wave, filled) = self.waves.entry((src, dst, channel)).or_default();
        let is_full = self.wave_chunks.is_some_and(|most| *filled + count > most);
        let next = earliest.unwrap_or(0).max(*wave + u32::from(is_full));
        (*filled, *wave) = (if next == *wave { *filled + count } else { count }, next);
        self.ranks[src.index()].push(Action { wave: next, ..send });
        self.ranks[dst.index()].push(Action { wave: next, ..recv });
    }

    /// Marks the results as used, and copies those that never left the input. Tells if any did not.
    fn finish(&mut self, lanes: u32, groups: u32) -> bool {
        let mut keeps_chunks = false;
        let lane_chunks = self.shape.share().div_ceil(lanes).min(MAX_COUNT);
        for rank in Rank::all(self.shape.ranks()) {
            let mut copies: Vec<Action> = Vec::new();
            for position in 0..self.shape.output_chunks() {
                let chunk = self.shape.output_chunk(rank, position);
                let Some(dst) = self.output(rank, chunk) else { continue };
                if let Some((_, writer)) = self.slots.at(rank, chunk).written {
                    self.ranks[rank.index()][writer as usize].uses += 1;
                    continue;
                }
                let Some(src) = self.current(rank, chunk) else { continue };
                keeps_chunks = true;
                let channel = copies.len() as u32 % lanes * groups;
                match copies.last_mut().map(|copy| &mut copy.step) {
                    Some(last) if last.count < lane_chunks && last.dst.after(last.count) == dst => {
                        last.count += 1;
                    }
                    _ => copies.push(Action::new(Op::Copy, src, dst, 1, None, channel)),
                }
            }
            if self.placement == Placement::OutOfPlace {
                self.ranks[rank.index()].append(&mut copies);
            }
        }
        keeps_chunks
    }
}

impl Action {
    fn new(op: Op, src: Place, dst: Place, count: u32, peer: Option<Rank>, channel: u32) -> Self {
        let step = Step { op, src, dst, count, wait: None, publishes: false };
        Self { step, peer, channel, wave: 0, after: SmallVec::new(), uses: 0 }
    }

    fn follow(&mut self, earlier: impl IntoIterator<Item = u32>) {
        for id in earlier {
            if self.after.last() != Some(&id) {
                self.after.push(id);
            }
        }
    }
}
