//! What each event passes on, and what it needs to be known.

use std::fmt::Display;

use super::{
    Checker, Flow,
    knowledge::{Column, Knowledge, Row},
    layout::{Columns, FINISHED, MATRIX_FENCED, Record},
};
use crate::{
    op::{Fence, MemoryScope, Queue},
    safety::{
        Rule,
        demands::{ACCUMULATORS, Demands, LAUNCHES_ENDED},
        findings::Alarm,
        term::bits,
        trace::{Access, AccessKind, BarrierId, Event, LanesId, MeetingId, PhaseUse, WaveId},
    },
};

/// The first of some columns that none of these rows knows.
fn unknown(columns: &Columns, rows: &[Row], known: &Knowledge) -> Option<Column> {
    let first = |&(word, wanted): &(usize, u64)| {
        Some(Column(64 * word + bits(wanted & !known.known(word, rows)).next()?))
    };
    columns.0.iter().find_map(first)
}

impl Checker<'_> {
    pub(super) fn apply(&mut self, event: Event, known: &mut Knowledge) -> Flow {
        let (layout, trace) = (self.layout, self.trace);
        let wave_of = |lanes: LanesId| &layout.waves[layout.lanes[lanes].wave as usize];
        match event {
            Event::Access(id) => {
                let (access, rows) = (&trace.accesses[id], wave_of(trace.accesses[id].lanes));
                self.access(id, access.kind.queue().map_or(rows.own, |_| rows.queue.start), known)?;
            }
            Event::Land(id, usage) => {
                let Access { kind, rank, .. } = trace.accesses[id];
                let (gathered, is_tile) =
                    (layout.barriers[usage.barrier].rows.start, kind == AccessKind::TensorLoad);
                self.check_set_up(usage, known)?;
                self.check_started(usage.lanes, rank, known)?;
                // The third row has what only a wait at cluster scope acquires.
                self.access(id, if is_tile { gathered } else { gathered + 2 }, known)?;
                self.check_present(usage, &format_args!("{}'s bytes", kind.name()), known)?;
                if is_tile {
                    self.release(usage.lanes, false, gathered, known);
                }
            }
            Event::Visit(lanes, rank, barrier) => {
                self.check_started(lanes, rank, known)?;
                let row =
                    if barrier.is_some() { wave_of(lanes).rows.start } else { wave_of(lanes).own };
                self.renew(known, layout.columns[&Record::Visit(lanes, rank, barrier)], row);
            }
            Event::SetUp(lanes) => {
                let column = layout.columns[&Record::SetUp(lanes)];
                self.renew(known, column, wave_of(lanes).own);
                layout.fenced(column).into_iter().for_each(|fenced| known.renew(fenced, []));
            }
            Event::Arrive(usage) => self.arrive(usage, known)?,
            Event::Pass(usage) => self.pass(usage, known)?,
            Event::EndPhase(barrier, parity) => self.end_phase(barrier, parity, known)?,
            Event::Meet(meeting, id) => self.meet(meeting, id, known)?,
            Event::ClusterArrive(wave, writes) => {
                self.release(layout.waves[wave as usize].whole, writes, layout.cluster, known)
            }
            Event::ClusterOpen => {
                known.pass_on(layout.released(true), layout.cluster, layout.cluster + 1)
            }
            Event::ClusterPass(wave) => known.pass_on(
                layout.released(true),
                layout.cluster + 1,
                layout.waves[wave as usize].rows.start,
            ),
            Event::Commit(lanes, queue) => {
                for &(word, queued) in &layout.lanes[lanes].queued[queue as usize].0 {
                    for row in wave_of(lanes).queue.clone().skip(1).rev() {
                        known.learn(word, row, known.known(word, &[row - 1]) & queued);
                    }
                }
            }
            Event::Wait(lanes, queue, pending) => {
                let rows = wave_of(lanes);
                // Each lane knows that the whole wave's share of a product is done.
                let learner = if queue == Queue::Matrix { rows.rows.start } else { rows.own };
                if let Some(row) = rows.queue.clone().skip(1).nth(pending as usize) {
                    for &(word, queued) in &layout.lanes[lanes].queued[queue as usize].0 {
                        known.learn(word, learner, known.known(word, &[row]) & queued);
                    }
                }
            }
            Event::Fence(lanes, Fence::Matrix) => {
                known.learn(MATRIX_FENCED, wave_of(lanes).rows.start, u64::MAX)
            }
            Event::Fence(lanes, fence) => self.fence(lanes, fence, known),
            Event::AwaitLaunches(lanes) => {
                let column = layout.columns[&Record::LaunchesEnded];
                known.learn(column.word(), layout.lanes[lanes].learner, column.bit());
            }
            Event::Demand(lanes, demands) => self.demand(lanes, demands, known)?,
            Event::Products(wave, accumulators) => {
                let rows = &layout.waves[wave as usize];
                if accumulators & !known.known(MATRIX_FENCED, &[rows.rows.start]) != 0 {
                    self.report(Rule::MatrixFence, None, &[self.site()], |_| {
                        "no matrix fence stands between this product and the last other use of its accumulator".into()
                    })?;
                }
                rows.queue
                    .clone()
                    .skip(1)
                    .chain([rows.rows.start])
                    .for_each(|row| known.forget(FINISHED, row, accumulators));
                bits(accumulators).for_each(|bit| self.last_lines[64 * FINISHED + bit] = self.line);
            }
            Event::Exit(wave) => self.exit(wave, known)?,
            Event::End => self.end(known)?,
            Event::Alarm(index) => {
                let Alarm { rule, buffer, ref sites, ref cause } = trace.alarms[index as usize];
                self.report(rule, buffer, sites, |_| cause.clone())?;
            }
            Event::Open(_) | Event::Otherwise(_) | Event::Close(_) => {}
        }
        Ok(())
    }

    /// Passes on what some lanes know and did.
    fn release(&self, lanes: LanesId, writes: bool, into: Row, known: &mut Knowledge) {
        let lanes = &self.layout.lanes[lanes];
        let own = self.layout.waves[lanes.wave as usize].own;
        for &row in &lanes.some {
            known.release(self.layout.released(writes), [row, own], &lanes.done, into);
        }
    }

    fn meet(&mut self, meeting: MeetingId, id: Option<u32>, known: &mut Knowledge) -> Flow {
        let (layout, waves) = (self.layout, &self.trace.meetings[meeting]);
        let rows = || waves.iter().map(|&wave| &layout.waves[wave as usize]);
        let first = layout.waves[waves[0] as usize].rows.start;
        self.work += waves.len() as u64;
        if let Some(id) = id {
            let opened = layout.columns[&Record::Opened(waves[0] / self.program.graph.waves(), id)];
            if let Some((&early, _)) =
                waves.iter().zip(rows()).find(|(_, wave)| !known.knows(opened, &[wave.rows.start]))
            {
                return self.fault(
                    Rule::BarrierCounts,
                    &[self.site(), self.last_site(opened)],
                    |names| {
                        format!(
                            "{} may reach barrier {id} while it still gathers other waves",
                            names.wave(early)
                        )
                    },
                );
            }
            self.renew(known, opened, first);
        }
        rows().for_each(|wave| self.release(wave.whole, true, first, known));
        rows()
            .skip(1)
            .for_each(|wave| known.pass_on(layout.released(true), first, wave.rows.start));
        Ok(())
    }

    /// A fence follows each write of its kind that its lanes know of or did.
    fn fence(&self, lanes: LanesId, fence: Fence, known: &mut Knowledge) {
        let (layout, lanes) = (self.layout, &self.layout.lanes[lanes]);
        let own = layout.waves[lanes.wave as usize].own;
        for (word, &set_ups) in
            layout.writes.clone().zip(&layout.set_ups).filter(|_| layout.has_fences)
        {
            let (covered, fenced) = (
                if fence == Fence::PhaseInit { set_ups } else { !set_ups },
                word + layout.writes.len(),
            );
            known.learn(fenced, lanes.learner, known.known(word, &lanes.each) & covered);
            known.learn(fenced, own, known.known(word, &[own]) & lanes.done[word] & covered);
            lanes
                .only
                .iter()
                .for_each(|&row| known.learn(fenced, row, known.known(word, &[row]) & covered));
        }
    }

    fn demand(&mut self, lanes: LanesId, demands: Demands, known: &mut Knowledge) -> Flow {
        let (layout, lanes) = (self.layout, &self.layout.lanes[lanes]);
        let all = layout.waves[lanes.wave as usize].rows.start;
        if demands & LAUNCHES_ENDED != 0
            && !known.knows(layout.columns[&Record::LaunchesEnded], &lanes.each)
        {
            self.report(Rule::AwaitLaunches, None, &[self.site()], |names| {
                format!(
                    "{} reaches global memory while earlier launches may still run",
                    names.wave(lanes.wave)
                )
            })?;
        }
        known.forget(MATRIX_FENCED, all, demands & ACCUMULATORS);
        let Some(owned) = bits(demands & ACCUMULATORS & !known.known(FINISHED, &[all])).next()
        else {
            return Ok(());
        };
        let sites = [self.site(), self.last_site(Column(64 * FINISHED + owned))];
        self.report(Rule::AccumulatorWait, None, &sites, |_| {
            "an accumulator is used before the wait for its product".into()
        })
    }

    fn arrive(&mut self, usage: PhaseUse, known: &mut Knowledge) -> Flow {
        self.check_set_up(usage, known)?;
        self.check_present(usage, &"an arrival", known)?;
        let (rows, rank) =
            (&self.layout.barriers[usage.barrier].rows, self.trace.barriers[usage.barrier].0);
        let is_own = self.layout.lanes[usage.lanes].wave / self.program.graph.waves() == rank;
        self.release(usage.lanes, is_own, rows.start, known);
        if let Some(from_peers) =
            rows.clone().nth(2).filter(|_| !is_own && usage.scope == MemoryScope::Cluster)
        {
            self.release(usage.lanes, true, from_peers, known);
        }
        Ok(())
    }

    fn end_phase(&mut self, barrier: BarrierId, parity: bool, known: &mut Knowledge) -> Flow {
        let (layout, rows) = (self.layout, &self.layout.barriers[barrier]);
        if let Some(column) = unknown(&rows.passed, &[rows.rows.start], known)
            && let Some(Record::Passed(_, slow)) = layout.records[column.0]
        {
            let place = *self.trace.barriers.derived(barrier);
            return self.fault(
                Rule::BarrierPhases,
                &[self.last_site(column), self.site()],
                |names| {
                    format!(
                        "{} may miss its phase of {}, as the next can end before it looks",
                        names.wave(slow),
                        names.barrier(place)
                    )
                },
            );
        }
        self.renew(known, rows.ended[usize::from(parity)], rows.rows.start);
        rows.rows
            .clone()
            .step_by(2)
            .for_each(|row| known.pass_on(layout.released(true), row, row + 1));
        Ok(())
    }

    fn pass(&mut self, usage: PhaseUse, known: &mut Knowledge) -> Flow {
        self.check_set_up(usage, known)?;
        let (layout, rows, lanes) =
            (self.layout, &self.layout.barriers[usage.barrier], &self.layout.lanes[usage.lanes]);
        // The phase before the awaited one has the parity of the present one.
        let before = rows.ended[usize::from(usage.parity)];
        if !known.knows(before, &lanes.each) {
            let place = *self.trace.barriers.derived(usage.barrier);
            return self.fault(Rule::BarrierPhases, &[self.site(), self.last_site(before)], |names| {
                format!("{} may take one phase of {} for another, as nothing orders its wait after the phase before", names.wave(lanes.wave), names.barrier(place))
            });
        }
        let scopes = if usage.scope == MemoryScope::Cluster { 2 } else { 1 };
        for row in rows.rows.clone().step_by(2).take(scopes) {
            known.pass_on(layout.released(true), row + 1, lanes.learner);
        }
        let passed = layout.columns[&Record::Passed(usage.barrier, lanes.wave)];
        self.renew(known, passed, layout.waves[lanes.wave as usize].rows.start);
        Ok(())
    }

    fn check_set_up(&mut self, usage: PhaseUse, known: &Knowledge) -> Flow {
        let (layout, lanes) = (self.layout, &self.layout.lanes[usage.lanes]);
        let column = layout.columns[&Record::SetUp(usage.set_up)];
        let is_own =
            usage.lanes == usage.set_up && self.trace.lanes[usage.lanes].mask.is_power_of_two();
        if is_own
            || [column]
                .into_iter()
                .chain(layout.fenced(column))
                .any(|column| known.knows(column, &lanes.each))
        {
            return Ok(());
        }
        let (place, rank) = (
            *self.trace.barriers.derived(usage.barrier),
            layout.lanes[usage.set_up].wave / self.program.graph.waves(),
        );
        let has_met = lanes.wave / self.program.graph.waves() != rank
            && known.knows(layout.columns[&Record::Started(rank)], &lanes.each);
        let lack = if has_met { "fence" } else { "barrier" };
        self.fault(Rule::BarrierSetUp, &[self.site(), self.last_site(column)], |names| {
            format!(
                "{} uses {} with no {lack} after its set-up",
                names.wave(lanes.wave),
                names.barrier(place)
            )
        })
    }

    /// What counts in the present phase must not be able to count in the one before.
    fn check_present(&mut self, usage: PhaseUse, what: &dyn Display, known: &Knowledge) -> Flow {
        let (before, lanes) = (
            self.layout.barriers[usage.barrier].ended[usize::from(!usage.parity)],
            &self.layout.lanes[usage.lanes],
        );
        if known.knows(before, &lanes.each) {
            return Ok(());
        }
        let place = *self.trace.barriers.derived(usage.barrier);
        self.fault(Rule::BarrierCounts, &[self.site(), self.last_site(before)], |names| {
            format!(
                "{what} from {} may count on a phase of {} that has all that it expects",
                names.wave(lanes.wave),
                names.barrier(place)
            )
        })
    }

    fn check_started(&mut self, lanes: LanesId, rank: u32, known: &Knowledge) -> Flow {
        let lanes = &self.layout.lanes[lanes];
        if known.knows(self.layout.columns[&Record::Started(rank)], &lanes.each) {
            return Ok(());
        }
        self.report(Rule::PeerLifetime, None, &[self.site()], |names| {
            format!(
                "{} reaches into rank {rank}, which may not have started",
                names.wave(lanes.wave)
            )
        })
    }

    fn exit(&mut self, wave: WaveId, known: &Knowledge) -> Flow {
        let rows = &self.layout.waves[wave as usize];
        for (queue, what) in [
            (Queue::Matrix, "matrix product"),
            (Queue::Copy, "asynchronous copy"),
            (Queue::TensorStore, "tensor store"),
        ] {
            if let Some(column) = unknown(
                &self.layout.lanes[rows.whole].queued[queue as usize],
                &[rows.rows.start, rows.own],
                known,
            ) {
                self.report(Rule::FinishedAtExit, None, &[self.last_site(column)], |names| {
                    format!("{} ends without a commit and a wait for this {what}", names.wave(wave))
                })?;
            }
        }
        Ok(())
    }

    /// The waves of each workgroup know between them that nothing still reaches its memory.
    fn end(&mut self, known: &Knowledge) -> Flow {
        let layout = self.layout;
        for (rank, waves) in layout.waves.chunks(self.program.graph.waves() as usize).enumerate() {
            let rows: Vec<_> =
                waves.iter().flat_map(|wave| layout.lanes[wave.whole].some.clone()).collect();
            let Some(column) = unknown(&layout.visits[rank], &rows, known) else { continue };
            let (rule, cause) = match layout.records[column.0] {
                Some(Record::Access(id)) => {
                    let what = match self.trace.accesses[id].kind {
                        AccessKind::TensorLoad => "tensor load",
                        _ => "store",
                    };
                    let cause = format!("a workgroup may end before this {what} has landed in it");
                    (Rule::FinishedAtExit, cause)
                }
                _ => (
                    Rule::PeerLifetime,
                    format!("rank {rank} may end before this has reached its shared memory"),
                ),
            };
            self.report(rule, None, &[self.last_site(column)], |_| cause)?;
        }
        Ok(())
    }
}
