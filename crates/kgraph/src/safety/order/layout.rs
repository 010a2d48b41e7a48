//! Gives a row to each holder of knowledge in a trace, and a column to each thing that happens.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::knowledge::{Column, Row, WRITTEN};
use crate::{
    Id, IdVec, KernelGraph,
    op::{MemoryScope, Queue},
    safety::{
        term::Mask,
        trace::{AccessId, AccessKind, BarrierId, Event, Lanes, LanesId, Trace, WaveId},
    },
};

/// Two words whose bits are a wave's own accumulators: finished, and fenced since their last use.
pub(super) const FINISHED: usize = 0;
pub(super) const MATRIX_FENCED: usize = 1;
/// A wait that leaves more groups than this is taken to finish none.
const MOST_PENDING: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Record {
    Access(AccessId),
    SetUp(LanesId),
    /// The end of a phase of this parity.
    Ended(BarrierId, bool),
    Passed(BarrierId, WaveId),
    /// A rank's barrier of this id has let its waves go.
    Opened(u32, u32),
    Visit(LanesId, u32, Option<BarrierId>),
    /// The rank runs.
    Started(u32),
    LaunchesEnded,
}

/// Some columns, by word.
#[derive(Clone, Default)]
pub(super) struct Columns(pub(super) SmallVec<[(usize, u64); 2]>);

impl Columns {
    pub(super) fn insert(&mut self, column: Column) {
        match self.0.iter_mut().rfind(|(word, _)| *word == column.word()) {
            Some((_, bits)) => *bits |= column.bit(),
            None => self.0.push((column.word(), column.bit())),
        }
    }
}

pub(super) struct WaveRows {
    /// All of them. The first is what every lane knows.
    pub(super) rows: Range<Row>,
    /// Its own accesses of which each lane has finished its part.
    pub(super) own: Row,
    /// Its asynchronous work: started, after one commit, after two and so on.
    pub(super) queue: Range<Row>,
    pub(super) whole: LanesId,
}

pub(super) struct LanesRows {
    pub(super) wave: WaveId,
    /// What they learn goes here, if they ever learn.
    pub(super) learner: Row,
    /// What each of them knows; what some of them know; and what only they know.
    pub(super) each: SmallVec<[Row; 2]>,
    pub(super) some: SmallVec<[Row; 2]>,
    pub(super) only: SmallVec<[Row; 2]>,
    /// By word, what was done by none but them.
    pub(super) done: Vec<u64>,
    /// Those that are on each queue.
    pub(super) queued: [Columns; 3],
}

pub(super) struct BarrierRows {
    /// What arrivals have released, and those of ended phases; then the same for cluster scope.
    pub(super) rows: Range<Row>,
    pub(super) ended: [Column; 2],
    pub(super) passed: Columns,
}

pub(super) struct Layout {
    pub(super) words: usize,
    pub(super) rows: usize,
    /// The words of ordinary writes and set-ups, which only some releases pass on.
    pub(super) writes: Range<usize>,
    /// The words after those say that a fence has followed them, if the trace needs that.
    pub(super) has_fences: bool,
    /// By word of `writes`.
    pub(super) set_ups: Vec<u64>,
    pub(super) waves: Vec<WaveRows>,
    pub(super) lanes: IdVec<LanesId, LanesRows>,
    pub(super) barriers: IdVec<BarrierId, BarrierRows>,
    /// What the cluster's barrier has gathered; the next row is what it has released.
    pub(super) cluster: Row,
    pub(super) accesses: IdVec<AccessId, Column>,
    pub(super) columns: FxHashMap<Record, Column>,
    pub(super) records: Vec<Option<Record>>,
    /// By rank, what must be over before it ends.
    pub(super) visits: Vec<Columns>,
}

/// What a trace's events call for.
#[derive(Default)]
struct Needs {
    records: FxHashSet<Record>,
    /// Each with its rank, in the order of first use.
    ordered: Vec<(u32, Record)>,
    learners: FxHashSet<LanesId>,
    pending: FxHashMap<WaveId, u32>,
    has_cluster_scope: bool,
}

impl Needs {
    fn new(graph: &KernelGraph, trace: &Trace) -> Self {
        let mut needs = Self::default();
        let wave = |lanes: LanesId| trace.lanes[lanes].wave;
        let rank = |wave: WaveId| wave / graph.waves();
        needs.record(0, Record::LaunchesEnded);
        (0..graph.signature.cluster).for_each(|rank| needs.record(0, Record::Started(rank)));
        for (id, access) in trace.accesses.iter() {
            needs.record(access.rank, Record::Access(id));
            needs.has_cluster_scope |= access.kind == AccessKind::StoreAsync;
            if access.kind.queue().is_some() {
                needs.pending.entry(wave(access.lanes)).or_default();
            }
        }
        for (id, &(rank, _)) in trace.barriers.iter() {
            [false, true]
                .into_iter()
                .for_each(|parity| needs.record(rank, Record::Ended(id, parity)));
        }
        for &(event, _) in &trace.events {
            match event {
                Event::SetUp(lanes) => needs.record(rank(wave(lanes)), Record::SetUp(lanes)),
                Event::Visit(lanes, to, at) => needs.record(to, Record::Visit(lanes, to, at)),
                Event::Meet(meeting, Some(id)) => {
                    let rank = rank(trace.meetings[meeting][0]);
                    needs.record(rank, Record::Opened(rank, id));
                }
                Event::Pass(usage) => {
                    needs.record(
                        rank(wave(usage.lanes)),
                        Record::Passed(usage.barrier, wave(usage.lanes)),
                    );
                    needs.learners.insert(usage.lanes);
                    needs.has_cluster_scope |= usage.scope == MemoryScope::Cluster;
                }
                Event::AwaitLaunches(lanes) | Event::Fence(lanes, _) => {
                    _ = needs.learners.insert(lanes)
                }
                Event::Products(wave, _) => _ = needs.pending.entry(wave).or_default(),
                Event::Wait(lanes, _, pending @ ..=MOST_PENDING) => {
                    let most = needs.pending.entry(wave(lanes)).or_default();
                    *most = pending.max(*most);
                }
                _ => {}
            }
        }
        // Ranks that run apart then change few of the same words.
        needs.ordered.sort_by_key(|&(rank, _)| rank);
        needs
    }

    fn record(&mut self, rank: u32, record: Record) {
        if self.records.insert(record) {
            self.ordered.push((rank, record));
        }
    }
}

impl Layout {
    pub(super) fn new(graph: &KernelGraph, trace: &mut Trace) -> Self {
        let all = Mask::MAX >> (Mask::BITS - graph.target.lanes);
        let waves = 0..graph.waves() * graph.signature.cluster;
        let whole: Vec<_> =
            waves.map(|wave| trace.lanes.intern(Lanes { wave, mask: all })).collect();
        let needs = Needs::new(graph, trace);
        let mut layout = Self::with_columns(trace, &needs);
        layout.visits = vec![Columns::default(); graph.signature.cluster as usize];

        let mut parts = vec![Vec::new(); whole.len()];
        for (id, lanes) in trace
            .lanes
            .iter()
            .filter(|(id, lanes)| lanes.mask != all && needs.learners.contains(id))
        {
            parts[lanes.wave as usize].push((trace.lanes[id].mask, 0));
        }
        for (wave, (whole, parts)) in (0..).zip(whole.into_iter().zip(&mut parts)) {
            parts.insert(0, (all, 0));
            let first = layout.rows;
            parts.iter_mut().for_each(|part| part.1 = layout.add_rows(1).start);
            let own = layout.add_rows(1).start;
            let queue =
                layout.add_rows(needs.pending.get(&wave).map_or(0, |&most| most as usize + 2));
            layout.waves.push(WaveRows { rows: first..layout.rows, own, queue, whole });
        }
        for (_, &Lanes { wave, mask }) in trace.lanes.iter() {
            let rows = |wanted: &dyn Fn(Mask) -> bool| {
                parts[wave as usize]
                    .iter()
                    .filter(|part| wanted(part.0))
                    .map(|part| part.1)
                    .collect::<SmallVec<_>>()
            };
            layout.lanes.push(LanesRows {
                wave,
                learner: rows(&|part| part == mask)
                    .first()
                    .copied()
                    .unwrap_or(layout.waves[wave as usize].own),
                each: rows(&|part| mask & !part == 0),
                some: rows(&|part| mask & part != 0),
                only: rows(&|part| part & !mask == 0),
                done: vec![0; layout.words],
                queued: Default::default(),
            });
        }
        layout.cluster = layout.add_rows(2).start;
        for (id, _) in trace.barriers.iter() {
            let rows = layout.add_rows(if needs.has_cluster_scope { 4 } else { 2 });
            let ended = [false, true].map(|parity| layout.columns[&Record::Ended(id, parity)]);
            layout.barriers.push(BarrierRows { rows, ended, passed: Columns::default() });
        }
        layout.sort_columns(trace);
        layout
    }

    fn with_columns(trace: &Trace, needs: &Needs) -> Self {
        let is_write = |record: &Record| match *record {
            Record::Access(id) => trace.accesses[id].kind.is_ordinary_write(),
            _ => matches!(record, Record::SetUp(_)),
        };
        let (written, others): (Vec<_>, Vec<_>) =
            needs.ordered.iter().map(|&(_, record)| record).partition(is_write);
        let writes = MATRIX_FENCED + 1..MATRIX_FENCED + 1 + written.len().div_ceil(64);
        let has_fences = trace.barriers.len() > 0
            || trace.accesses.iter().any(|(_, access)| access.kind.is_proxied());
        let mut records = vec![None; 64 * writes.start];
        records.extend(written.into_iter().map(Some));
        records.resize(64 * (writes.end + if has_fences { writes.len() } else { 0 }), None);
        records.extend(others.into_iter().map(Some));
        let columns = records
            .iter()
            .enumerate()
            .filter_map(|(index, record)| Some(((*record)?, Column(index))));
        let columns: FxHashMap<_, _> = columns.collect();
        Self {
            words: records.len().div_ceil(64),
            rows: WRITTEN + 1,
            set_ups: vec![0; writes.len()],
            writes,
            has_fences,
            waves: Vec::new(),
            lanes: IdVec::default(),
            barriers: IdVec::default(),
            cluster: 0,
            accesses: trace.accesses.iter().map(|(id, _)| columns[&Record::Access(id)]).collect(),
            columns,
            records,
            visits: Vec::new(),
        }
    }

    /// Adds each column to the sets that it belongs to.
    fn sort_columns(&mut self, trace: &Trace) {
        let mut of_wave = vec![Vec::new(); self.waves.len()];
        trace.lanes.iter().for_each(|(id, lanes)| of_wave[lanes.wave as usize].push(id));
        for index in 0..self.records.len() {
            let (Some(record), column) = (self.records[index], Column(index)) else { continue };
            let (lanes, queue) = match record {
                Record::Access(id)
                    if let access = trace.accesses[id]
                        && access.kind.counts_on_phase() =>
                {
                    self.visits[access.rank as usize].insert(column);
                    continue;
                }
                Record::Access(id) => (trace.accesses[id].lanes, trace.accesses[id].kind.queue()),
                Record::SetUp(lanes) => {
                    self.set_ups[column.word() - self.writes.start] |= column.bit();
                    (lanes, None)
                }
                Record::Visit(lanes, rank, _) => {
                    self.visits[rank as usize].insert(column);
                    (lanes, None)
                }
                Record::Passed(barrier, _) => {
                    self.barriers[barrier].passed.insert(column);
                    continue;
                }
                _ => continue,
            };
            let (Lanes { wave, mask }, fenced) = (trace.lanes[lanes], self.fenced(column));
            for &id in
                of_wave[wave as usize].iter().filter(|&&id| mask & !trace.lanes[id].mask == 0)
            {
                let rows = &mut self.lanes[id];
                [column]
                    .into_iter()
                    .chain(fenced)
                    .for_each(|column| rows.done[column.word()] |= column.bit());
                queue.into_iter().for_each(|queue| rows.queued[queue as usize].insert(column));
            }
        }
        for index in 0..self.lanes.len() {
            self.lanes[LanesId::from_index(index)].queued[Queue::Matrix as usize]
                .0
                .push((FINISHED, u64::MAX));
        }
    }

    fn add_rows(&mut self, count: usize) -> Range<Row> {
        self.rows += count;
        self.rows - count..self.rows
    }

    /// The column that says that a fence has followed a write.
    pub(super) fn fenced(&self, column: Column) -> Option<Column> {
        (self.has_fences && self.writes.contains(&column.word()))
            .then(|| Column(column.0 + 64 * self.writes.len()))
    }

    /// The words that a release passes on.
    pub(super) fn released(&self, writes: bool) -> Range<usize> {
        (if writes { self.writes.start } else { self.writes.end })..self.words
    }
}
