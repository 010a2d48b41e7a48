//! Writes one rank's waves as the operations of its blocks.
//!
//! A team of blocks shares each copy and sum, and its first block signals and waits for all. When
//! the blocks of a team are full, a semaphore hands over to the next team.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
};

use smallvec::SmallVec;

use super::{
    format::{
        Block, ChannelIds, ChannelType, Channels, Gpu, Op, OpName, Operand, RemoteBuffer,
        RemoteBufferIds, Semaphore, Slice,
    },
    loader::{MAX_LISTED, MAX_OP_CHANNELS, MAX_OPERANDS, MAX_OPS},
};
use crate::{
    Rank,
    program::{Buffer, Place},
};

const KINDS: [ChannelType; 2] = [ChannelType::Memory, ChannelType::Port];

pub(super) fn arrange(
    rank: Rank,
    waves: &[Wave],
    instances: NonZeroU32,
    host_ranks: Option<NonZeroU32>,
) -> Gpu {
    let mut all = Teams {
        rank,
        instances,
        host_ranks,
        peers: Default::default(),
        buffers: Vec::new(),
        full: Vec::new(),
        team: Team::default(),
    };
    // Nobody may write to a rank that is still busy with what came before the launch.
    let receivers = |wave: &Wave| wave.puts.iter().map(|put| put.peer).collect::<BTreeSet<_>>();
    let senders: BTreeSet<_> = waves.iter().flat_map(|wave| wave.senders.iter().copied()).collect();
    all.on_channels([OpName::RelaxedSignal, OpName::Signal], &senders);
    all.on_channels(
        [OpName::RelaxedWait, OpName::Wait],
        &waves.iter().flat_map(receivers).collect(),
    );
    for wave in waves {
        all.sync();
        let (near, far): (Vec<Put>, Vec<Put>) =
            wave.puts.iter().partition(|put| all.kind(put.peer) == 0);
        let last_to: BTreeMap<_, _> =
            far.iter().enumerate().map(|(at, put)| (put.peer, at)).collect();
        let earlier = far.iter().enumerate().filter(|(at, put)| last_to[&put.peer] != *at);
        all.put(OpName::Put, near.clone());
        all.put(OpName::Put, earlier.map(|(_, put)| *put).collect());
        all.sync();
        all.on_channels(
            [OpName::Signal, OpName::Signal],
            &near.iter().map(|put| put.peer).collect(),
        );
        all.put(OpName::PutSignalFlush, last_to.values().map(|&at| far[at]).collect());
        all.on_channels([OpName::Wait, OpName::Wait], &wave.senders);
        all.sync();
        wave.sums.iter().for_each(|sum| all.add_up(sum));
    }
    all.finish()
}

/// The operations of a team's first block, and its lists of the rank's channels and remote buffers.
#[derive(Default)]
struct Team {
    ops: Vec<Op>,
    channels: [Vec<u32>; 2],
    buffers: [Vec<u32>; 2],
}

struct Teams {
    rank: Rank,
    instances: NonZeroU32,
    host_ranks: Option<NonZeroU32>,
    /// For each kind of channel, whom the rank has one to.
    peers: [Vec<Rank>; 2],
    buffers: Vec<(Rank, Buffer)>,
    full: Vec<Team>,
    team: Team,
}

impl Teams {
    /// The position in [`KINDS`] of the channel to a peer.
    fn kind(&self, peer: Rank) -> usize {
        self.host_ranks.is_some_and(|ranks| peer.0 / ranks != self.rank.0 / ranks).into()
    }

    /// Signals or waits, under the name for each kind of channel.
    fn on_channels(&mut self, names: [OpName; 2], peers: &BTreeSet<Rank>) {
        for (kind, name) in names.into_iter().enumerate() {
            let peers: Vec<_> =
                peers.iter().copied().filter(|&peer| self.kind(peer) == kind).collect();
            for peers in peers.chunks(MAX_OP_CHANNELS) {
                let channels: Vec<_> =
                    peers.iter().map(|&peer| listed(&mut self.peers[kind], peer)).collect();
                let (channel_ids, _) = self.make_room(kind, &channels, &[]);
                self.team.ops.push(Op {
                    name: name.clone(),
                    channel_ids,
                    channel_type: Some(KINDS[kind]),
                    ..Op::default()
                });
            }
        }
    }

    /// Puts over one kind of channel.
    fn put(&mut self, name: OpName, mut puts: Vec<Put>) {
        puts.sort_by_key(|put| put.from.buffer as u8);
        let same_source = puts.chunk_by(|a, b| a.from.buffer == b.from.buffer);
        for puts in same_source.flat_map(|puts| puts.chunks(MAX_OP_CHANNELS)) {
            let kind = self.kind(puts[0].peer);
            let ports = puts.iter().filter(|_| KINDS[kind] == ChannelType::Port);
            let channels: Vec<_> =
                ports.map(|put| listed(&mut self.peers[kind], put.peer)).collect();
            let buffers: Vec<_> = puts
                .iter()
                .map(|put| listed(&mut self.buffers, (put.peer, put.to.buffer)))
                .collect();
            let (channel_ids, buffer_ids) = self.make_room(kind, &channels, &buffers);
            let remote = |(put, id): (&Put, u32)| Operand {
                buffer: None,
                buffer_id: Some(id),
                ..local(put.to, put.count)
            };
            self.team.ops.push(Op {
                name: name.clone(),
                src_buff: puts.iter().map(|put| local(put.from, put.count)).collect(),
                dst_buff: puts.iter().zip(buffer_ids).map(remote).collect(),
                channel_ids,
                channel_type: Some(KINDS[kind]),
                ..Op::default()
            });
        }
    }

    /// A sum of many terms takes several operations, in which each thread keeps its own elements.
    fn add_up(&mut self, sum: &Sum) {
        let mut terms: Vec<_> =
            sum.terms.iter().rev().map(|&term| local(term, sum.count)).collect();
        let to = local(sum.to, sum.count);
        loop {
            let src_buff: Vec<_> =
                terms.drain(terms.len().saturating_sub(MAX_OPERANDS)..).rev().collect();
            let (name, reduce_op) = match src_buff.len() {
                1 => (OpName::Copy, None),
                _ => (OpName::Reduce, Some("sum".into())),
            };
            self.make_room(0, &[], &[]);
            self.team.ops.push(Op {
                name,
                src_buff,
                dst_buff: vec![to],
                reduce_op,
                ..Op::default()
            });
            if terms.is_empty() {
                return;
            }
            terms.push(to);
        }
    }

    /// There is always room for this.
    fn sync(&mut self) {
        if self.team.ops.last().is_some_and(|op| op.name != OpName::Sync) {
            self.team.ops.push(Op::default());
        }
    }

    /// Hands over unless the team can take one more operation, and gives the team's ids for it.
    fn make_room(
        &mut self,
        kind: usize,
        channels: &[u32],
        buffers: &[u32],
    ) -> (Vec<u32>, Vec<u32>) {
        const HANDOVER_OPS: usize = 2;
        let fits = |list: &[u32], wanted: &[u32]| {
            list.len() + wanted.iter().filter(|id| !list.contains(id)).count() <= MAX_LISTED
        };
        let team = &self.team;
        if team.ops.len() + HANDOVER_OPS >= MAX_OPS
            || !fits(&team.channels[kind], channels)
            || !fits(&team.buffers[kind], buffers)
        {
            let semaphore_ids = vec![self.full.len() as u32];
            let on_semaphore =
                |name| Op { name, semaphore_ids: semaphore_ids.clone(), ..Op::default() };
            self.sync();
            self.team.ops.push(on_semaphore(OpName::Release));
            self.full.push(std::mem::take(&mut self.team));
            self.team.ops.extend([on_semaphore(OpName::Acquire), Op::default()]);
        }
        let ids = |list: &mut Vec<u32>, wanted: &[u32]| {
            wanted.iter().map(|&id| listed(list, id)).collect()
        };
        (ids(&mut self.team.channels[kind], channels), ids(&mut self.team.buffers[kind], buffers))
    }

    fn finish(mut self) -> Gpu {
        self.team.ops.pop_if(|op| op.name == OpName::Sync);
        let size = self.instances;
        let teams = (0..).zip(self.full.iter().chain([&self.team]));
        let members = teams.flat_map(|(barrier, team)| {
            (0..size.get()).map(move |tb_id| team.block(barrier, Slice { tb_id, tbg_size: size }))
        });
        let lists = KINDS.into_iter().zip(&self.peers).filter(|(_, peers)| !peers.is_empty());
        let channels = lists.map(|(channel_type, peers)| Channels {
            channel_type,
            connected_to: peers.iter().map(|peer| peer.0).collect(),
            buffer_type: None,
            buff: None,
            rank_groups: Vec::new(),
        });
        let remote = |&(peer, buffer): &(Rank, Buffer)| RemoteBuffer {
            rank: peer.0,
            buffer,
            access_channel_types: vec![KINDS[self.kind(peer)]],
        };
        Gpu {
            id: self.rank.0,
            threadblocks: members.collect(),
            channels: channels.collect(),
            remote_buffers: self.buffers.iter().map(remote).collect(),
            semaphores: vec![Semaphore { init_value: 0 }; self.full.len()],
            ..Gpu::default()
        }
    }
}

impl Team {
    /// One member of the team, which is the rank's `number`-th.
    fn block(&self, number: u32, slice: Slice) -> Block {
        let size = slice.tbg_size.get();
        let own = |op: &Op| match op.name {
            _ if size == 1 => Some(op.clone()),
            OpName::Sync => Some(Op {
                name: OpName::Barrier,
                barrier_id: Some(number),
                num_threadblocks: Some(size),
                ..Op::default()
            }),
            OpName::Put if op.channel_type == Some(ChannelType::Memory) => {
                // Members start at different peers, so that all links are busy at once.
                let (mut op, turn) = (op.clone(), slice.tb_id as usize % op.dst_buff.len());
                op.src_buff.rotate_left(turn);
                op.dst_buff.rotate_left(turn);
                Some(Op { tbg_info: Some(slice), ..op })
            }
            OpName::Copy | OpName::Reduce => Some(Op { tbg_info: Some(slice), ..op.clone() }),
            _ => (slice.tb_id == 0).then(|| op.clone()),
        };
        let lists = |lists: &[Vec<u32>; 2]| {
            KINDS.into_iter().zip(lists.clone()).filter(|(_, ids)| !ids.is_empty())
        };
        let channels = lists(&self.channels).filter(|_| slice.tb_id == 0);
        Block {
            id: number * size + slice.tb_id,
            ops: self.ops.iter().filter_map(own).collect(),
            channels: channels
                .map(|(channel_type, channel_ids)| ChannelIds { channel_type, channel_ids })
                .collect(),
            remote_buffer_refs: lists(&self.buffers)
                .map(|(access_channel_type, remote_buffer_ids)| RemoteBufferIds {
                    access_channel_type,
                    remote_buffer_ids,
                })
                .collect(),
        }
    }
}

fn local(place: Place, size: u32) -> Operand {
    Operand { buffer: Some(place.buffer), index: place.offset as u32, size, ..Operand::default() }
}

/// The item's position in the list, to which it is added if need be.
fn listed<T: PartialEq>(list: &mut Vec<T>, item: T) -> u32 {
    let position = list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    });
    position as u32
}

/// Consecutive chunks that are written into a peer's memory.
#[derive(Clone, Copy)]
pub(super) struct Put {
    pub(super) peer: Rank,
    pub(super) from: Place,
    pub(super) to: Place,
    pub(super) count: u32,
}

/// Consecutive local chunks that become the sum of the terms, of which there may be just one.
#[derive(Clone)]
pub(super) struct Sum {
    pub(super) terms: SmallVec<[Place; 2]>,
    pub(super) to: Place,
    pub(super) count: u32,
}

#[derive(Clone, Default)]
pub(super) struct Wave {
    pub(super) puts: Vec<Put>,
    pub(super) senders: BTreeSet<Rank>,
    pub(super) sums: Vec<Sum>,
}
