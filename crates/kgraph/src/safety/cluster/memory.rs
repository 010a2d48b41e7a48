//! Accesses to shared memory: their bounds, their races and their fences.

use std::{collections::BTreeMap, ops::Range};

use super::{Cluster, Explorer, Site};
use crate::{
    Id, Op,
    op::{Address, Queue},
    safety::{
        Rule,
        areas::{Area, AreaId, Holder, Shape},
        clock::{Agent, Moment, Ticks},
        lanes::{Mask, Source},
        walker::Trust,
    },
    signature::{self, BufferId},
};

/// The tick of an access that has not finished.
const IN_FLIGHT: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Load,
    Store,
    Copy,
    TensorLoad,
    TensorStore,
    Product,
}

impl Kind {
    fn writes(self) -> bool {
        matches!(self, Self::Store | Self::Copy | Self::TensorLoad)
    }

    fn is_proxied(self) -> bool {
        matches!(self, Self::TensorLoad | Self::TensorStore | Self::Product)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Load => "a read",
            Self::Store => "a write",
            Self::Copy => "an asynchronous copy",
            Self::TensorLoad => "a tensor load",
            Self::TensorStore => "a tensor store",
            Self::Product => "a matrix product",
        }
    }
}

/// Shared bytes that a wave reaches.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) kind: Kind,
    pub(super) buffer: BufferId,
    pub(super) rank: usize,
    /// Where the shape starts in the buffer.
    pub(super) offset: i64,
    pub(super) shape: Shape,
    /// When it is finished, unless a queue decides that.
    pub(super) done: Option<Moment>,
    pub(super) trust: Trust,
}

/// A wave's latest access of one kind to an area. What follows it follows the earlier ones too.
#[derive(Clone, Copy)]
struct Record {
    site: Site,
    kind: Kind,
    trust: Trust,
    done: Moment,
    serial: u32,
}

/// Finds the record of an unfinished access, unless a later one has replaced it.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    list: usize,
    index: usize,
    serial: u32,
}

#[derive(Default)]
pub(super) struct Memory {
    /// By area and then by rank.
    records: Vec<Vec<Record>>,
    serial: u32,
    /// By rank, the last tick and line at which each outside agent reached its memory.
    visits: BTreeMap<(usize, Agent), (u32, usize)>,
    /// By line, reads of which no byte had been written.
    blank_reads: BTreeMap<usize, (Site, BufferId)>,
    has_unknown_writes: bool,
}

impl Memory {
    pub(super) fn finish(&mut self, receipt: Receipt, done: Moment) {
        let record = &mut self.records[receipt.list][receipt.index];
        if record.serial == receipt.serial {
            record.done = done;
        }
    }
}

impl Cluster<'_, '_, '_> {
    /// An operation in which each lane has an address.
    pub(super) fn lane_access(&mut self, site: Site, op: &Op) {
        let rows = |matrices: usize| (1 << (8 * matrices)) - 1;
        let holder = |transpose| if transpose { Holder::Column } else { Holder::Row };
        let (mut lanes, mut trust) = (self.lanes(site), self.waves[site.wave].walker.trust);
        if let Op::Load { guard, .. } | Op::Store { guard, .. } = *op {
            let guard = self.get(site, guard);
            trust = trust.max(Trust::of(guard, lanes));
            lanes &= self.explorer.evaluator.patterns.truth(guard);
        }
        let (kind, address, bytes, holder, mut lanes) = match *op {
            Op::Load { ref from, bytes, .. } => (Kind::Load, from, bytes, Holder::Lane, lanes),
            Op::Store { ref to, bytes, .. } => (Kind::Store, to, bytes, Holder::Lane, lanes),
            Op::LoadMatrix { ref from, dest, transpose } => {
                (Kind::Load, from, 16, holder(transpose), lanes & rows(dest.len as usize))
            }
            Op::StoreMatrix { ref to, ref values, transpose } => {
                (Kind::Store, to, 16, holder(transpose), lanes & rows(values.len()))
            }
            Op::CopyAsync { ref to, .. } => (Kind::Copy, to, 16, Holder::Lane, lanes),
            Op::TensorStore { ref to, ref from } => {
                let map = &self.explorer.evaluator.graph.signature.tensor_maps[to.map];
                (Kind::TensorStore, from, map.tile_bytes(), Holder::Lane, lanes)
            }
            _ => return,
        };
        let queue = match kind {
            Kind::Copy => Some(Queue::Copy),
            Kind::TensorStore => Some(Queue::TensorStore),
            _ => None,
        };
        let (offset, repeats) =
            (self.get(site, address.offset), self.explorer.program.lines[site.line].repeats);
        let ranks = self.waves[site.wave].walker.rank(address, self.explorer.evaluator);
        if offset.source.max(ranks.source) != Source::Exact {
            trust = Trust::Unsure;
        }
        while lanes != 0 {
            let patterns = &self.explorer.evaluator.patterns;
            let (rank, part) = patterns.leader(ranks, lanes);
            lanes &= !part;
            let access = Access {
                kind,
                buffer: address.buffer,
                rank: rank as usize,
                offset: patterns.int(offset, part.trailing_zeros() as usize),
                shape: Shape::Lanes {
                    pattern: offset.pattern,
                    lanes: part,
                    bytes,
                    holder,
                    repeats,
                },
                done: queue.is_none().then(|| self.waves[site.wave].clock.now(part)),
                trust,
            };
            let receipt = self.access(site, access);
            if let Some(queue) = queue {
                self.waves[site.wave].queues.start(queue, site.line, part, receipt, 0);
            }
        }
    }

    /// Checks an access against all that came before, and records it.
    pub(super) fn access(&mut self, site: Site, access: Access) -> Option<Receipt> {
        let Access { kind, buffer, rank, trust, .. } = access;
        if trust == Trust::Unsure {
            self.memory.has_unknown_writes |= kind.writes();
            return None;
        }
        let start = self.extent(buffer).start;
        let Explorer { areas, evaluator, program, .. } = self.explorer;
        let area = areas.intern(
            access.shape,
            start + access.offset,
            kind.writes(),
            &evaluator.patterns,
            &program.offsets,
            &mut evaluator.work,
        );
        let Area { ref hull, collides, .. } = areas.areas[area];
        let bytes = hull.start - start..hull.end - start;
        let lists = areas.areas.len() * self.ranks();
        if !self.in_bounds(site, buffer, rank, bytes) {
            return None;
        }
        if collides && kind.writes() && matches!(access.shape, Shape::Lanes { repeats: 1.., .. }) {
            // Whether two of the merged writes race shows only when they are apart.
            self.explorer.doubts.insert(self.explorer.program.lines[site.line].node);
        }
        if rank != self.rank(site) || kind == Kind::TensorLoad {
            self.visit(site, rank, access.done?);
        }
        if self.memory.records.len() < lists {
            self.memory.records.resize(lists, Vec::new());
        }
        for (rule, earlier) in self.hazards(site, area, &access) {
            self.report_hazard(rule, site, &access, earlier);
        }

        self.memory.serial += 1;
        let done = access.done.unwrap_or(Moment { agent: Agent::lane(site.wave), tick: IN_FLIGHT });
        let record = Record { site, kind, trust, done, serial: self.memory.serial };
        let list = area.index() * self.ranks() + rank;
        let records = &mut self.memory.records[list];
        let index = records.iter().position(|old| old.site.wave == site.wave && old.kind == kind);
        let index = index.unwrap_or(records.len());
        match records.get_mut(index) {
            Some(old) => *old = record,
            None => records.push(record),
        }
        Some(Receipt { list, index, serial: record.serial })
    }

    /// The earlier accesses that this one does not safely follow.
    fn hazards(&mut self, site: Site, area: AreaId, access: &Access) -> Vec<(Rule, Record)> {
        let (clock, ranks) = (&self.waves[site.wave].clock, self.ranks());
        let (mut hazards, mut work, mut is_blank) = (Vec::new(), 8, !access.kind.writes());
        for &(other, crosses) in &self.explorer.areas.areas[area].conflicts {
            let records = &self.memory.records[other.index() * ranks + access.rank];
            work += 1 + records.len() as u64;
            is_blank &= records.is_empty();
            for &record in records {
                let own = record.site.wave == site.wave;
                let ordered = match record.kind {
                    Kind::TensorLoad | Kind::Product => clock.known.ran.covers(record.done),
                    _ if own && crosses => clock.has_met_since(record.done.tick),
                    _ if own => record.done.tick != IN_FLIGHT,
                    Kind::Store | Kind::Copy => clock.known.written.covers(record.done),
                    Kind::Load | Kind::TensorStore => clock.known.ran.covers(record.done),
                };
                if !ordered {
                    let exclusive = !own && record.trust.min(access.trust) == Trust::Ticket;
                    hazards.extend((!exclusive).then_some((Rule::NoRaces, record)));
                } else if access.kind.is_proxied()
                    && matches!(record.kind, Kind::Store | Kind::Copy)
                    && !clock.known.fenced.covers(record.done)
                {
                    hazards.push((Rule::ProxyFence, record));
                }
            }
        }
        if is_blank && access.trust == Trust::Sure {
            self.memory.blank_reads.entry(site.line).or_insert((site, access.buffer));
        }
        self.explorer.evaluator.work += work / 4;
        hazards
    }

    fn report_hazard(&mut self, rule: Rule, site: Site, access: &Access, earlier: Record) {
        self.report(rule, Some(access.buffer), &[site.line, earlier.site.line], |names| {
            let (this, that) = (access.kind.name(), earlier.kind.name());
            let (wave, buffer) = (names.wave(site.wave), names.buffer(access.buffer));
            let other = match earlier.site.wave {
                other if other != site.wave => names.wave(other),
                _ if rule == Rule::NoRaces
                    && earlier.done.tick != IN_FLIGHT
                    && !matches!(earlier.kind, Kind::TensorLoad) =>
                {
                    "another of its lanes".into()
                }
                _ => "the same wave".into(),
            };
            let relation = match rule {
                Rule::ProxyFence => "has no proxy fence after",
                _ if earlier.done.tick == IN_FLIGHT => "comes before the wait for",
                _ => "has no barrier between it and",
            };
            format!("in {buffer}, {this} by {wave} {relation} {that} by {other}")
        });
    }

    /// Reports reads of what nothing wrote, unless a race or a stray write may be the cause.
    pub(super) fn check_blank_reads(&mut self) {
        if self.memory.has_unknown_writes || !self.explorer.findings.violations.is_empty() {
            return;
        }
        for (site, buffer) in std::mem::take(&mut self.memory.blank_reads).into_values() {
            self.report(Rule::WrittenBeforeRead, Some(buffer), &[site.line], |names| {
                format!(
                    "{} reads bytes of {} that nothing has written",
                    names.wave(site.wave),
                    names.buffer(buffer)
                )
            });
        }
    }

    /// Where a shared buffer lies in its workgroup's memory.
    pub(super) fn extent(&self, buffer: BufferId) -> Range<i64> {
        match self.explorer.evaluator.graph.signature.buffers[buffer].memory {
            signature::Memory::Shared { offset, bytes } => {
                offset.into()..i64::from(offset) + i64::from(bytes)
            }
            signature::Memory::Global { .. } => 0..0,
        }
    }

    pub(super) fn in_bounds(
        &mut self,
        site: Site,
        buffer: BufferId,
        rank: usize,
        bytes: Range<i64>,
    ) -> bool {
        let (extent, ranks) = (self.extent(buffer), self.ranks());
        let size = extent.end - extent.start;
        let inside = rank < ranks && bytes.start >= 0 && bytes.end <= size;
        if !inside {
            self.report(Rule::SharedBounds, Some(buffer), &[site.line], |names| {
                let (wave, buffer) = (names.wave(site.wave), names.buffer(buffer));
                match rank < ranks {
                    true => format!("{wave} reaches bytes {bytes:?} of {buffer}, which has {size}"),
                    false => format!(
                        "{wave} reaches {buffer} of rank {} in a cluster of {ranks}",
                        rank as i64
                    ),
                }
            });
        }
        inside
    }

    /// Notes that a workgroup's memory must exist from now until `done`.
    pub(super) fn visit(&mut self, site: Site, rank: usize, done: Moment) {
        let known = &self.waves[site.wave].clock.known.ran;
        if !self.waves_of(rank).any(|wave| known.get(Agent::lane(wave)) > 0) {
            self.report(Rule::PeerLifetime, None, &[site.line], |names| {
                format!(
                    "{} reaches into rank {rank}, which may not have started",
                    names.wave(site.wave)
                )
            });
        }
        self.memory.visits.insert((rank, done.agent), (done.tick, site.line));
    }

    /// `known` is what the waves of `rank` know between them as they end.
    pub(super) fn check_visits_at_exit(&mut self, rank: usize, known: &Ticks) {
        let late = |(&(of, agent), &(tick, line)): (_, _)| {
            (of == rank && known.get(agent) < tick).then_some(line)
        };
        for line in self.memory.visits.iter().filter_map(late).collect::<Vec<_>>() {
            let node = self.explorer.program.lines[line].node;
            if let Op::TensorLoad { .. } = self.explorer.evaluator.graph.control[node] {
                self.report(Rule::FinishedAtExit, None, &[line], |_| {
                    "a workgroup may end before this tensor load has landed in it".into()
                });
            } else {
                self.report(Rule::PeerLifetime, None, &[line], |_| {
                    format!("rank {rank} may end before this has reached its shared memory")
                });
            }
        }
    }

    /// The shared byte that the first of some lanes addresses, and the lanes that address it too.
    pub(super) fn place(
        &mut self,
        site: Site,
        address: &Address,
        lanes: Mask,
    ) -> super::Flow<(usize, i64, Mask)> {
        let offset = self.exact(site, address.offset)?;
        let rank = address.rank.map(|rank| self.exact(site, rank)).transpose()?;
        let (patterns, own) = (&self.explorer.evaluator.patterns, (self.rank(site) as i64, lanes));
        let (rank, lanes) = rank.map_or(own, |rank| patterns.leader(rank, lanes));
        let (offset, lanes) = patterns.leader(offset, lanes);
        Ok((rank as usize, offset, lanes))
    }
}
