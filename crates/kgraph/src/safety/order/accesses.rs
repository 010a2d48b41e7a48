//! Checks accesses to shared memory: their races, their fences, and what they find there.

use super::{
    Checker, Flow,
    knowledge::{Column, Knowledge, Row, WRITTEN},
    layout::Record,
};
use crate::safety::{
    Rule,
    term::bits,
    trace::{AccessId, AccessKind},
};

impl Checker<'_> {
    /// Checks an access against all that came before. At first, only `row` knows of it.
    pub(super) fn access(&mut self, id: AccessId, row: Row, known: &mut Knowledge) -> Flow {
        let (layout, access, conflicts) =
            (self.layout, &self.trace.accesses[id], &self.overlaps.conflicts[id]);
        let (lanes, column) = (&layout.lanes[access.lanes], layout.accesses[id]);
        let own = [layout.waves[lanes.wave as usize].own];
        for (columns, own) in [(&conflicts.of_others, &own[..0]), (&conflicts.of_same_lanes, &own)]
        {
            self.work += columns.0.len() as u64 / 2;
            for &(word, earlier) in &columns.0 {
                let missing =
                    |word| earlier & !(known.known(word, &lanes.each) | known.known(word, own));
                let (mut unordered, mut unfenced) = (missing(word), 0);
                if access.kind.is_proxied() && layout.writes.contains(&word) {
                    unfenced = missing(word + layout.writes.len());
                    // A fenced write has been performed, so a copy may replace it without acquiring it.
                    unordered &=
                        if access.kind == AccessKind::TensorLoad { unfenced } else { u64::MAX };
                }
                for bit in bits(unordered | unfenced) {
                    let rule =
                        if unordered >> bit & 1 == 1 { Rule::NoRaces } else { Rule::ProxyFence };
                    self.report_hazard(rule, id, Column(64 * word + bit), known)?;
                }
                if access.kind.writes() {
                    known.learn(word, WRITTEN, earlier);
                }
            }
        }
        if !access.kind.writes()
            && !known.knows(column, &[WRITTEN])
            && self.blank_reads.len() < super::MOST_VIOLATIONS
        {
            self.blank_reads.push(id);
        }
        known.renew(column, [row]);
        layout.fenced(column).into_iter().for_each(|fenced| known.renew(fenced, []));
        Ok(())
    }

    fn report_hazard(
        &mut self,
        rule: Rule,
        id: AccessId,
        column: Column,
        known: &Knowledge,
    ) -> Flow {
        let Some(Record::Access(earlier)) = self.layout.records[column.0] else { return Ok(()) };
        let sites = [id, earlier].map(|id| *self.trace.accesses.derived(id));
        let [access, earlier] = [id, earlier].map(|id| self.trace.accesses[id]);
        let [wave, other] = [access, earlier].map(|access| self.trace.lanes[access.lanes].wave);
        let rows = &self.layout.waves[other as usize];
        let in_flight =
            earlier.kind.queue().is_some() && !known.knows(column, &[rows.rows.start, rows.own]);
        self.report(rule, Some(access.buffer), &sites, |names| {
            let other = match other {
                _ if other != wave => names.wave(other),
                _ if rule == Rule::NoRaces && !in_flight && !earlier.kind.counts_on_phase() => {
                    "another of its lanes".into()
                }
                _ => "the same wave".into(),
            };
            let relation = match rule {
                Rule::ProxyFence => "has no proxy fence after",
                _ if in_flight => "comes before the wait for",
                _ => "has no barrier between it and",
            };
            let (this, that) = (access.kind.name(), earlier.kind.name());
            format!(
                "in {}, {this} by {} {relation} {that} by {other}",
                names.buffer(access.buffer),
                names.wave(wave)
            )
        })
    }

    /// Reports accesses to a barrier's bytes, and reads of what nothing wrote, unless a race or a
    /// stray write may be the cause.
    pub(super) fn check_placement(&mut self) -> Flow {
        let (trace, overlaps) = (self.trace, self.overlaps);
        for &(id, barrier) in &overlaps.on_barriers {
            let (access, place) = (trace.accesses[id], *trace.barriers.derived(barrier));
            self.report(
                Rule::BarrierSetUp,
                Some(access.buffer),
                &[*trace.accesses.derived(id)],
                |names| {
                    format!(
                        "{} of {} reaches the bytes of {}",
                        access.kind.name(),
                        names.buffer(access.buffer),
                        names.barrier(place)
                    )
                },
            )?;
        }
        if trace.lacks_writes || !self.findings.violations.is_empty() {
            return Ok(());
        }
        for &id in std::mem::take(&mut self.blank_reads).iter().chain(&overlaps.unwritten) {
            let access = trace.accesses[id];
            self.report(
                Rule::WrittenBeforeRead,
                Some(access.buffer),
                &[*trace.accesses.derived(id)],
                |names| {
                    let wave = names.wave(trace.lanes[access.lanes].wave);
                    format!(
                        "{wave} reads bytes of {} that nothing has written",
                        names.buffer(access.buffer)
                    )
                },
            )?;
        }
        Ok(())
    }
}
