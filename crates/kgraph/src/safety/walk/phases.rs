//! Phase barriers, and the tensor loads and stores that count on them.

use super::{
    Flow, Stop, Walk,
    state::{Phase, Status},
};
use crate::{
    ExprId, Id, Op,
    op::{Address, MemoryScope, Tile},
    safety::{
        Rule,
        areas::{Footprint, Holder, Owners, Spread},
        names::Names,
        term::{Bounds, Mask, Pattern, Term, bits},
        trace::{
            AccessId, AccessKind, BarrierId, BarrierPlace, Event, Lanes, LanesId, LineId, PhaseUse,
            WaveId,
        },
    },
    signature::BufferId,
};

pub(in crate::safety) const BARRIER_BYTES: i64 = 8;

impl Walk<'_> {
    pub(super) fn set_up(&mut self, address: &Address, arrivals: u32, set_up: LanesId) -> Flow {
        self.for_each_barrier(address, |walk, barrier, _| {
            let phases = &mut walk.state.phases;
            phases.resize(phases.len().max(barrier.index() + 1), None);
            let new = Phase {
                set_up,
                arrivals,
                parity: false,
                arrived: 0,
                expected_bytes: 0,
                landed_bytes: 0,
            };
            if phases[barrier.index()].replace(new).is_none() {
                return Ok(());
            }
            let place = walk.place(barrier);
            walk.fault(Rule::BarrierSetUp, &[walk.site()], |names| {
                format!("{} is set up twice", names.barrier(place))
            })
        })?;
        self.emit(Event::SetUp(set_up));
        Ok(())
    }

    pub(super) fn arrive(
        &mut self,
        address: &Address,
        bytes: Option<ExprId>,
        scope: MemoryScope,
    ) -> Flow {
        let bytes = bytes.map(|bytes| self.operand(bytes)).transpose()?;
        self.for_each_barrier(address, |walk, barrier, lanes| {
            let (usage, rank) =
                (walk.usage(barrier, lanes, scope)?, walk.trace.barriers[barrier].0);
            if rank != walk.rank() {
                walk.emit(Event::Visit(usage.lanes, rank, Some(barrier)));
            }
            walk.emit(Event::Arrive(usage));
            let expected = bytes.map_or(0, |bytes| {
                bits(lanes).map(|lane| walk.leader([bytes], 1 << lane).0[0]).sum()
            });
            let phase = walk.phase(barrier);
            phase.arrived += lanes.count_ones();
            phase.expected_bytes += expected;
            let (Phase { arrived, arrivals, .. }, place) = (*phase, walk.place(barrier));
            if arrived > arrivals {
                return walk.fault(Rule::BarrierCounts, &[walk.site()], |names| {
                    format!(
                        "{} gets {arrived} arrivals in a phase that takes {arrivals}",
                        names.barrier(place)
                    )
                });
            }
            walk.end_phase_if_full(barrier);
            Ok(())
        })
    }

    pub(super) fn tensor_load(
        &mut self,
        to: &Address,
        tile: &Tile,
        barrier: &Address,
        multicast: Option<ExprId>,
    ) -> Flow {
        let bytes = self.program.graph.signature.tensor_maps[tile.map].tile_bytes();
        let ranks = multicast.map_or(Ok(Term::ZERO), |ranks| self.operand(ranks))?;
        let operands = [self.operand(to.offset)?, self.operand(barrier.offset)?, ranks];
        for lane in bits(self.active()) {
            let ([offset, barrier_offset, ranks], lanes) = self.leader(operands, 1 << lane);
            let ranks = multicast.map_or(1 << self.rank(), |_| Mask::from(ranks as u32));
            let (pattern, holder, spread) = (Pattern::UNIFORM, Holder::Lane, Spread::NONE);
            let member = (
                self.extent(to.buffer).start + offset,
                Footprint::Lanes { pattern, lanes, bytes, holder, spread },
            );
            for rank in bits(ranks).map(|rank| rank as u32) {
                let id = self.barrier_at(barrier.buffer, rank.into(), barrier_offset)?;
                let usage = self.usage(id, lanes, MemoryScope::Workgroup)?;
                let reach = Bounds::new(0, i128::from(bytes) - 1) + offset;
                if !self.in_bounds(self.site(), to.buffer, rank.into(), reach)? {
                    return Err(Stop::Alarm);
                }
                let area = self.trace.shapes.area(&mut self.prover.terms, &[member], Owners::Lanes);
                let access =
                    self.access(self.site(), AccessKind::TensorLoad, lanes, rank, to.buffer, area);
                self.land(access, usage, bytes.into());
            }
        }
        Ok(())
    }

    pub(super) fn store_async(
        &mut self,
        to: &Address,
        vectors: i64,
        stride: i64,
        barrier: &Address,
    ) -> Flow {
        let offset = self.operand(to.offset)?;
        let pattern = self.prover.terms.pattern(offset);
        self.for_each_barrier(barrier, |walk, barrier, lanes| {
            let (usage, rank) =
                (walk.usage(barrier, lanes, MemoryScope::Cluster)?, walk.trace.barriers[barrier].0);
            let own = walk.prover.terms.patterns.bounds(pattern, lanes) + offset.constant;
            let reach = own + Bounds::new(0, ((vectors - 1) * stride + 15).into());
            if !walk.in_bounds(walk.site(), to.buffer, rank.into(), reach)? {
                return Err(Stop::Alarm);
            }
            let (start, holder, spread) =
                (walk.extent(to.buffer).start + offset.constant, Holder::Lane, Spread::NONE);
            let footprint = Footprint::Lanes { pattern, lanes, bytes: 16, holder, spread };
            let members: Vec<_> = (0..vectors).map(|at| (start + at * stride, footprint)).collect();
            let area = walk.trace.shapes.area(&mut walk.prover.terms, &members, Owners::Lanes);
            let access =
                walk.access(walk.site(), AccessKind::StoreAsync, lanes, rank, to.buffer, area);
            walk.land(access, usage, 16 * vectors * i64::from(lanes.count_ones()));
            Ok(())
        })
    }

    fn land(&mut self, access: AccessId, usage: PhaseUse, bytes: i64) {
        self.emit(Event::Land(access, usage));
        self.forget_words(access);
        self.phase(usage.barrier).landed_bytes += bytes;
        self.end_phase_if_full(usage.barrier);
    }

    pub(super) fn phase_wait(&mut self, address: &Address, parity: ExprId) -> Flow {
        let operands = [self.operand(address.offset)?, self.operand(parity)?];
        let ([offset, parity], lanes) = self.leader(operands, self.active());
        if lanes != self.active() {
            return Err(Stop::Unknown(
                self.site(),
                "the lanes of a wave wait for different phases",
            ));
        }
        let barrier = self.barrier_at(address.buffer, self.rank().into(), offset)?;
        if self.usage(barrier, lanes, MemoryScope::Workgroup)?.parity == (parity & 1 == 1) {
            self.me().status = Status::AtPhase(barrier);
        } else {
            self.pass(self.wave, barrier);
        }
        Ok(())
    }

    /// Ends the wait that a wave has last run.
    fn pass(&mut self, wave: WaveId, barrier: BarrierId) {
        let (state, node) = (&self.state.waves[wave as usize], self.blocked_site(wave).node);
        let (line, lanes) =
            (state.next - 1, self.trace.lanes.intern(Lanes { wave, mask: state.lanes }));
        let Op::PhaseWait { scope, .. } = self.program.graph.control[node] else { return };
        let Phase { set_up, parity, .. } = *self.phase(barrier);
        self.trace.events.push((
            Event::Pass(PhaseUse { lanes, barrier, set_up, parity, scope }),
            line as LineId,
        ));
    }

    fn end_phase_if_full(&mut self, barrier: BarrierId) {
        let phase = self.phase(barrier);
        if phase.arrived < phase.arrivals || phase.landed_bytes != phase.expected_bytes {
            return;
        }
        let parity = phase.parity;
        *phase =
            Phase { parity: !parity, arrived: 0, expected_bytes: 0, landed_bytes: 0, ..*phase };
        self.emit(Event::EndPhase(barrier, parity));
        for wave in self.waves_of(self.trace.barriers[barrier].0) {
            if self.state.waves[wave as usize].status == Status::AtPhase(barrier) {
                self.pass(wave, barrier);
                self.wake(wave);
            }
        }
    }

    /// A barrier at which waves wait, with what it lacks: the one nearest to the cause.
    pub(super) fn stuck_phase(&self, blocked: &[WaveId]) -> Option<(Rule, WaveId, String)> {
        let stuck =
            blocked.iter().rev().filter_map(|&wave| match self.state.waves[wave as usize].status {
                Status::AtPhase(barrier) => {
                    Some((wave, barrier, self.state.phases[barrier.index()]?))
                }
                _ => None,
            });
        let (wave, barrier, phase) =
            stuck.max_by_key(|(.., phase)| (phase.arrived == phase.arrivals, phase.arrived > 0))?;
        let Phase { arrived, arrivals, expected_bytes, landed_bytes, .. } = phase;
        let (rule, lack) = match arrived {
            0 if self.stuck_barrier(blocked).is_some() => return None,
            0 => (Rule::NoDeadlock, "at which nothing arrives".into()),
            _ if arrived < arrivals => {
                (Rule::BarrierCounts, format!("which gets {arrived} of its {arrivals} arrivals"))
            }
            _ => (
                Rule::BarrierCounts,
                format!("which expects {expected_bytes} bytes and gets {landed_bytes}"),
            ),
        };
        Some((
            rule,
            wave,
            format!("{}, {lack}", Names(self.program.graph).barrier(self.place(barrier))),
        ))
    }

    /// Visits each barrier that the active lanes address, with its lanes.
    fn for_each_barrier(
        &mut self,
        address: &Address,
        mut visit: impl FnMut(&mut Self, BarrierId, Mask) -> Flow,
    ) -> Flow {
        let rank = self.rank_of(address);
        let (operands, mut rest) =
            ([self.settle(rank)?, self.operand(address.offset)?], self.active());
        while rest != 0 {
            let ([rank, offset], lanes) = self.leader(operands, rest);
            let barrier = self.barrier_at(address.buffer, rank, offset)?;
            visit(self, barrier, lanes)?;
            rest &= !lanes;
        }
        Ok(())
    }

    fn barrier_at(&mut self, buffer: BufferId, rank: i64, offset: i64) -> Flow<BarrierId> {
        if !self.in_bounds(
            self.site(),
            buffer,
            rank,
            Bounds::new(0, (BARRIER_BYTES - 1).into()) + offset,
        )? {
            return Err(Stop::Alarm);
        }
        let (key, barriers) =
            ((rank as u32, self.extent(buffer).start + offset), &mut self.trace.barriers);
        Ok(barriers
            .find(&key)
            .unwrap_or_else(|| barriers.insert(key, BarrierPlace { buffer, offset })))
    }

    /// The use of a barrier that must have been set up.
    fn usage(&mut self, barrier: BarrierId, lanes: Mask, scope: MemoryScope) -> Flow<PhaseUse> {
        let Some(&Some(Phase { set_up, parity, .. })) = self.state.phases.get(barrier.index())
        else {
            let (wave, place) = (self.wave, self.place(barrier));
            return self.fault(Rule::BarrierSetUp, &[self.site()], |names| {
                format!("{} uses {} before it is set up", names.wave(wave), names.barrier(place))
            });
        };
        Ok(PhaseUse { lanes: self.lanes_id(lanes), barrier, set_up, parity, scope })
    }

    fn place(&self, barrier: BarrierId) -> BarrierPlace {
        *self.trace.barriers.derived(barrier)
    }

    fn phase(&mut self, barrier: BarrierId) -> &mut Phase {
        self.state.phases[barrier.index()].as_mut().expect("a barrier in use is set up")
    }
}
