//! Turns a plan's operations into actions, with the offsets that the executor works out for a size.

use num_integer::Integer;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{
    Plan,
    actions::{Action, Block, Lane, Move, Mover, Semaphore, Span, Unrolled},
    format::{ChannelType, Gpu, Op, OpName, Operand},
    scope::{RankScope, Scope},
};
use crate::{
    Rank, limits,
    program::{Buffer, Memory, Place, Protocol},
    step::Site,
    verify::{Fault, Stall},
};

/// The scratch that plans which reuse resources share. Pipelines go round in their part of it.
const SHARED_SCRATCH_BYTES: u64 = 1 << 26;
/// Far above any real chunk, and low enough that no offset overflows.
pub(super) const MOST_CHUNK_BYTES: u64 = 1 << 40;
const ACTIONS: limits::Limit = limits::Limit { what: "operations over all trips", most: 1 << 23 };

impl Plan {
    pub(super) fn unroll(&self, chunk_bytes: u64) -> Result<Unrolled, Fault> {
        let unrolled = Unrolled {
            blocks: Vec::new(),
            semaphores: Vec::new(),
            chunk_bytes,
            cell_bytes: chunk_bytes,
            starts: Vec::new(),
            chunks: 0,
            stray: None,
        };
        let mut all = Unroller { plan: self, unrolled, ids: FxHashMap::default(), actions: 0 };
        for gpu in &self.file.gpus {
            all.add_memory(gpu)?;
            let rank = RankScope::new(gpu);
            for block in &gpu.threadblocks {
                let site = Site { rank: Rank(gpu.id), block: block.id, step: 0 };
                let scope = rank.block(block);
                let mut one =
                    BlockUnroller { all: &mut all, gpu, scope, site, trip: None, actions: vec![] };
                block.ops.iter().try_for_each(|op| one.add_outer(op))?;
                let actions = one.actions;
                all.unrolled.blocks.push(Block { rank: site.rank, id: site.block, actions });
            }
        }
        let unrolled = all.unrolled;
        let cells = |step: &Move| {
            (step.bytes / unrolled.cell_bytes).saturating_mul(step.spans().count() as u64)
        };
        let touched = unrolled.moves().map(cells).fold(0, u64::saturating_add);
        limits::Limit { what: "pieces of operands", ..limits::CHUNKS }
            .check(touched)
            .map_err(undecided)?;
        // A proof takes memory for each cell, which a tiny file must not be able to demand.
        let most = limits::CHUNKS.most.min(limits::UNUSED_CHUNKS.most + 2 * touched);
        let cells = unrolled.chunks.saturating_mul(chunk_bytes / unrolled.cell_bytes);
        limits::Limit { what: "pieces of buffers", most }.check(cells).map_err(undecided)?;
        Ok(unrolled)
    }

    /// The room for each scratch chunk, if resources are reused.
    pub(super) fn shared_chunk_bytes(&self, gpu: &Gpu) -> Option<u64> {
        let half = SHARED_SCRATCH_BYTES >> u8::from(self.file.use_double_scratch_buffer);
        let room = || {
            half.div_ceil(gpu.scratch_chunks.into())
                .next_multiple_of(self.file.buffer_alignment.into())
        };
        (self.file.reuse_resources && gpu.scratch_chunks > 0).then(room)
    }

    /// The chunks of a rank's input, output and scratch. With packets, scratch is twice the size.
    pub(super) fn buffer_lengths(&self, gpu: &Gpu) -> [u64; 3] {
        let declared = [gpu.input_chunks, gpu.output_chunks];
        let [input, output] =
            self.shape.map_or(declared, |s| [s.input_chunks(), s.output_chunks()]);
        let scratch = u64::from(gpu.scratch_chunks) << u8::from(self.protocol() == Protocol::Ll);
        [input.into(), output.into(), scratch]
    }
}

pub(super) fn undecided(cause: impl ToString) -> Fault {
    Fault::Undecided { cause: cause.to_string() }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SemaphoreKey {
    Channel { src: Rank, dst: Rank, kind: ChannelType, nth: u32 },
    Local(Rank, u32),
}

struct Unroller<'p> {
    plan: &'p Plan,
    unrolled: Unrolled,
    ids: FxHashMap<SemaphoreKey, u32>,
    actions: u64,
}

impl Unroller<'_> {
    fn add_memory(&mut self, gpu: &Gpu) -> Result<(), Fault> {
        let (plan, first) = (self.plan, self.unrolled.chunks);
        let [input, output, scratch] = plan.buffer_lengths(gpu);
        let [input_start, output_start] = match plan.shape {
            Some(shape) => {
                let memory = Memory::new(shape, Rank(gpu.id), plan.placement(), 0);
                [Buffer::Input, Buffer::Output].map(|buffer| memory.buffer(buffer).start as u64)
            }
            None => [0, if plan.file.inplace { 0 } else { input }],
        };
        let end = (input_start + input).max(output_start + output);
        self.unrolled
            .starts
            .push([input_start, output_start, end, end + scratch].map(|at| first + at));
        self.unrolled.chunks += end + scratch + scratch / 2;
        limits::CHUNKS.check(self.unrolled.chunks).map_err(undecided)
    }

    fn semaphore(&mut self, key: SemaphoreKey, initial: i64) -> u32 {
        *self.ids.entry(key).or_insert_with(|| {
            let stall = match key {
                SemaphoreKey::Channel { src, .. } => Stall::Signal(src),
                SemaphoreKey::Local(_, id) => Stall::Semaphore(id),
            };
            self.unrolled.semaphores.push(Semaphore { initial, stall });
            self.unrolled.semaphores.len() as u32 - 1
        })
    }
}

/// How the executor takes an operand, which depends on its position and not on what it says.
#[derive(Clone, Copy)]
enum Role {
    Local,
    LocalPackets,
    Remote,
    RemotePackets,
    Group,
    GroupPackets,
}

struct BlockUnroller<'a, 'p> {
    all: &'a mut Unroller<'p>,
    gpu: &'p Gpu,
    scope: Scope<'a>,
    site: Site,
    /// In a pipeline, the bytes of each operand that earlier trips have done, and those of one trip.
    trip: Option<(u64, u64)>,
    actions: Vec<(u32, Action)>,
}

impl BlockUnroller<'_, '_> {
    fn add_outer(&mut self, op: &Op) -> Result<(), Fault> {
        let first_step = self.site.step;
        match op.iter_context.filter(|_| op.name == OpName::Pipeline) {
            Some(trips) => {
                let bytes = self.all.unrolled.chunk_bytes.saturating_mul(trips.num_chunks.into());
                let unit = trips.unit_size.get();
                for done in (0..bytes).step_by(unit as usize).take_while(|_| !op.ops.is_empty()) {
                    self.trip = Some((done, unit.into()));
                    for (step, inner) in (first_step + 1..).zip(&op.ops) {
                        self.site.step = step;
                        self.add(inner)?;
                    }
                }
                self.trip = None;
            }
            None => self.add(op)?,
        }
        self.site.step = first_step + 1 + op.ops.len() as u32;
        Ok(())
    }

    fn add(&mut self, op: &Op) -> Result<(), Fault> {
        use {OpName::*, Role::*};
        self.all.actions +=
            1 + (op.channel_ids.len() + op.semaphore_ids.len() + op.dst_buff.len()) as u64;
        ACTIONS.check(self.all.actions).map_err(undecided)?;
        if let Some(other) = op.reduce_op.as_ref().filter(|name| *name != "sum") {
            return Err(self.unmodelled(format_args!("the reduction `{other}`")));
        }
        if self.trip.is_some() && op.name.handles_packets() {
            return Err(self.unmodelled("a packet in a pipeline"));
        }
        let by_port = op.channel_type == Some(ChannelType::Port);
        match &op.name {
            Unknown(name) => return Err(self.unmodelled(format_args!("the operation `{name}`"))),
            Pipeline => {
                return Err(self.unmodelled("a pipeline in another, or without `iter_context`,"));
            }
            Sync => self.push(Action::Sync),
            Barrier => self.push(match (op.barrier_id.unwrap_or(0), op.num_threadblocks) {
                (_, Some(1)) => Action::Sync,
                (id, Some(blocks @ 2..)) => Action::Barrier { id, blocks },
                _ => return Err(self.lacks("a number of blocks")),
            }),
            Signal | RelaxedSignal | Wait | RelaxedWait | Flush | Acquire | Release => {
                self.add_signals(op)?;
            }
            Put | PutSignal | PutSignalFlush => self.add_pairs(op, Local, Remote)?,
            PutPackets => {
                self.add_pairs(op, if by_port { LocalPackets } else { Local }, RemotePackets)?
            }
            Get => self.add_pairs(op, Remote, Local)?,
            ReadPutPackets if by_port => {
                self.add_sum(op, (&[LocalPackets], None), (&[], None))?;
                self.push(Action::Sync);
                self.add_pairs(op, LocalPackets, RemotePackets)?;
            }
            ReadPutPackets => {
                self.add_sum(op, (&[LocalPackets], None), (&[], Some(RemotePackets)))?
            }
            Copy => self.add_sum(op, (&[Local], None), (&[Local], None))?,
            CopyPackets => self.add_sum(op, (&[Local], None), (&[LocalPackets], None))?,
            UnpackPackets => self.add_sum(op, (&[LocalPackets], None), (&[Local], None))?,
            Reduce | ReduceSend | ReadReduce | ReadReduceSend => {
                let others = if matches!(op.name, Reduce | ReduceSend) { Local } else { Remote };
                let sent = matches!(op.name, ReduceSend | ReadReduceSend).then_some(Remote);
                self.add_sum(op, (&[Local], Some(others)), (&[Local], sent))?;
            }
            ReducePackets | ReduceSendPackets | ReduceCopyPackets | ReduceCopySendPackets => {
                let copies = matches!(op.name, ReduceCopyPackets | ReduceCopySendPackets);
                let sent = matches!(op.name, ReduceSendPackets | ReduceCopySendPackets)
                    .then_some(RemotePackets);
                let kept = &[Local, LocalPackets][..1 + usize::from(copies)];
                self.add_sum(op, (&[Local], Some(LocalPackets)), (kept, sent))?;
            }
            GroupReduceStore => self.add_sum(op, (&[Group], None), (&[Group], None))?,
            GroupStore => self.add_sum(op, (&[Local], None), (&[Group], None))?,
            GroupStorePackets => {
                self.add_sum(op, (&[LocalPackets], None), (&[GroupPackets], None))?
            }
        }
        Ok(())
    }

    /// Thread i takes the operation's channel or semaphore i.
    fn add_signals(&mut self, op: &Op) -> Result<(), Fault> {
        use OpName::*;
        let by_port = op.channel_type == Some(ChannelType::Port);
        let relaxed = matches!(op.name, RelaxedSignal | RelaxedWait) && !by_port;
        let is_local = matches!(op.name, Acquire | Release);
        for (thread, &id) in (0..).zip(if is_local { &op.semaphore_ids } else { &op.channel_ids }) {
            let lane = if is_local {
                let declared = self
                    .gpu
                    .semaphores
                    .get(id as usize)
                    .ok_or_else(|| self.lacks("its semaphore"))?;
                let key = SemaphoreKey::Local(self.site.rank, id);
                Lane { thread, semaphore: self.all.semaphore(key, declared.init_value.into()) }
            } else {
                self.channel_lane(op, thread)?
            };
            self.push(match op.name {
                Flush => Action::Flush { lane, is_separate: true },
                Wait | RelaxedWait | Acquire => Action::Wait { lane, relaxed },
                _ => Action::Signal { lane, by_port: by_port && !is_local, relaxed },
            });
        }
        Ok(())
    }

    fn channel_lane(&mut self, op: &Op, thread: u32) -> Result<Lane, Fault> {
        let kind = op.channel_type.unwrap_or(ChannelType::None);
        let channel =
            op.channel_ids.get(thread as usize).and_then(|&id| self.scope.channel(kind, id));
        let channel = channel.ok_or_else(|| self.lacks("its channel"))?;
        let (src, dst) = match op.name {
            OpName::Wait | OpName::RelaxedWait => (channel.peer, self.site.rank),
            _ => (self.site.rank, channel.peer),
        };
        let key = SemaphoreKey::Channel { src, dst, kind, nth: channel.nth };
        Ok(Lane { thread, semaphore: self.all.semaphore(key, 0) })
    }

    /// A copy to each destination from the source in the same position.
    fn add_pairs(&mut self, op: &Op, from: Role, to: Role) -> Result<(), Fault> {
        use OpName::*;
        for (thread, dst) in (0..).zip(&op.dst_buff) {
            let src = op.src_buff.get(if op.name == ReadPutPackets { 0 } else { thread as usize });
            let src = src.ok_or_else(|| self.lacks("a source"))?;
            let by_port = op.channel_type == Some(ChannelType::Port);
            let port = by_port.then(|| self.channel_lane(op, thread)).transpose()?;
            let sized = if matches!(op.name, Put | PutSignal | PutSignalFlush) { dst } else { src };
            let (sources, targets) = (self.spans(op, src, from)?, self.spans(op, dst, to)?);
            if port.is_some()
                && self
                    .scope
                    .channel(ChannelType::Port, op.channel_ids[thread as usize])
                    .is_some_and(|channel| targets.iter().any(|target| target.rank != channel.peer))
            {
                return Err(self.lacks("a channel to the rank that it writes to"));
            }
            self.add_move(op, sized, sources, targets, port)?;
            if let Some(lane) = port.filter(|_| matches!(op.name, PutSignal | PutSignalFlush)) {
                self.push(Action::Signal { lane, by_port, relaxed: false });
                if op.name == PutSignalFlush {
                    self.push(Action::Flush { lane, is_separate: false });
                }
            }
        }
        Ok(())
    }

    /// One sum. Each side has the roles of its first operands, and that of any others that count.
    fn add_sum(
        &mut self,
        op: &Op,
        from: (&[Role], Option<Role>),
        to: (&[Role], Option<Role>),
    ) -> Result<(), Fault> {
        let side = |operands: &[Operand], (first, others): (&[Role], Option<Role>)| {
            if operands.len() < first.len() {
                return Err(self.lacks("an operand"));
            }
            let roles = first.iter().copied().chain(others.into_iter().cycle());
            operands.iter().zip(roles).try_fold(SmallVec::new(), |mut spans, (operand, role)| {
                spans.extend(self.spans(op, operand, role)?);
                Ok(spans)
            })
        };
        let (sources, targets) = (side(&op.src_buff, from)?, side(&op.dst_buff, to)?);
        self.add_move(op, &op.src_buff[0], sources, targets, None)
    }

    fn add_move(
        &mut self,
        op: &Op,
        sized: &Operand,
        sources: SmallVec<[Span; 2]>,
        targets: SmallVec<[Span; 2]>,
        port: Option<Lane>,
    ) -> Result<(), Fault> {
        let whole = self.slice(op, sized).1;
        // The executor's subtraction wraps round when a pipeline is longer than its operand.
        let bytes = self.trip.map_or(whole, |(done, unit)| whole.wrapping_sub(done).min(unit));
        let threads = if op.name.handles_packets() { Mover::PacketThreads } else { Mover::Threads };
        let targets = targets.into_iter().collect();
        let step = Move { sources, targets, bytes, mover: port.map_or(threads, Mover::Port) };
        self.all.actions += step.spans().count() as u64 / 4;
        let (plan, unrolled) = (self.all.plan, &mut self.all.unrolled);
        for span in step.spans().filter(|_| bytes > 0) {
            let chunks =
                plan.buffer_lengths(&plan.file.gpus[span.rank.index()])[span.buffer as usize];
            let room = (chunks >> u8::from(span.packets)).saturating_mul(unrolled.chunk_bytes);
            if span.offset.checked_add(bytes).is_none_or(|end| end > room) {
                let offset =
                    (span.offset.max(room) / unrolled.chunk_bytes).try_into().unwrap_or(i32::MAX);
                let place = Place { buffer: span.buffer, offset };
                unrolled.stray.get_or_insert(Fault::OutsideBuffer { site: self.site, place });
                return Ok(());
            }
            unrolled.cell_bytes = unrolled.cell_bytes.gcd(&span.offset).gcd(&bytes);
        }
        if bytes > 0 {
            self.push(Action::Move(step));
        }
        Ok(())
    }

    fn spans(&self, op: &Op, operand: &Operand, role: Role) -> Result<SmallVec<[Span; 2]>, Fault> {
        use Role::*;
        let kind = op.channel_type.unwrap_or(ChannelType::None);
        let found: Option<(Buffer, SmallVec<[u32; 8]>)> = match role {
            Local | LocalPackets => {
                operand.buffer.map(|buffer| (buffer, smallvec![self.site.rank.0]))
            }
            Remote | RemotePackets => {
                let remote = operand.buffer_id.and_then(|id| self.scope.remote(kind, id));
                remote.map(|(rank, buffer)| (buffer, smallvec![rank.0]))
            }
            Group | GroupPackets => {
                let group = operand.switch_channel_id.and_then(|id| self.scope.group(id));
                group.map(|(buffer, ranks)| (buffer, ranks.into()))
            }
        };
        let exist =
            |ranks: &[u32]| !ranks.is_empty() && ranks.iter().all(|&r| r < self.all.plan.ranks());
        let (buffer, ranks) =
            found.filter(|(_, ranks)| exist(ranks)).ok_or_else(|| self.lacks("its buffer"))?;
        let packets = matches!(role, LocalPackets | RemotePackets | GroupPackets);
        if packets && buffer != Buffer::Scratch {
            return Err(self.unmodelled("a packet outside scratch"));
        }
        let shared =
            self.all.plan.shared_chunk_bytes(self.gpu).filter(|_| buffer == Buffer::Scratch);
        let stride = self.all.unrolled.chunk_bytes.min(shared.unwrap_or(u64::MAX));
        let done = self.trip.map_or(0, |(done, _)| done % shared.unwrap_or(u64::MAX));
        let offset = stride.saturating_mul(operand.index.into());
        let offset = offset.saturating_add(self.slice(op, operand).0).saturating_add(done);
        Ok(ranks
            .into_iter()
            .map(|rank| Span { rank: Rank(rank), buffer, packets, offset })
            .collect())
    }

    /// The start and the length of this block's part of an operand. The first parts take the remainder.
    fn slice(&self, op: &Op, operand: &Operand) -> (u64, u64) {
        let bytes = self.all.unrolled.chunk_bytes.saturating_mul(operand.size.into());
        let Some(slice) = op.tbg_info else { return (0, bytes) };
        let alignment = u64::from(self.all.plan.file.buffer_alignment);
        let (each, rest) = (bytes / alignment).div_rem(&slice.tbg_size.get().into());
        let id = u64::from(slice.tb_id);
        let start = id.saturating_mul(each).saturating_add(id.min(rest)).saturating_mul(alignment);
        (start, (each + u64::from(id < rest)) * alignment)
    }

    fn push(&mut self, action: Action) {
        self.actions.push((self.site.step, action));
    }

    fn lacks(&self, what: &'static str) -> Fault {
        Fault::Incomplete { site: self.site, what }
    }

    fn unmodelled(&self, what: impl std::fmt::Display) -> Fault {
        undecided(format_args!("{what} is not modelled: see {}", self.site))
    }
}
