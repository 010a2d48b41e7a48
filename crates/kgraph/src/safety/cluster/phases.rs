//! Phase barriers, and the tensor loads that count on them.

use rustc_hash::FxHashMap;

use super::{
    Cluster, Flow, Names, Site, Stop,
    memory::{Access, Kind},
};
use crate::{
    ExprId,
    op::{Address, Tile},
    safety::{
        Rule,
        areas::{Holder, Shape},
        clock::{Agent, Clock, Moment},
        lanes::{Mask, bits},
        walker::Trust,
    },
    signature::BufferId,
};

/// The most that a cluster is followed with, since each has a place in the others' clocks.
const MOST_BARRIERS: usize = 4096;

struct Phase {
    place: (BufferId, i64),
    agent: Agent,
    /// When and at which line it was set up, and when a fence followed.
    set_up: (Moment, usize),
    fenced: Option<Moment>,
    arrivals: u32,
    /// The phases that have ended: in all, and before it was last set up.
    ended: u32,
    origin: u32,
    /// What the present phase has had, and the line that last added to it.
    arrived: u32,
    expected_bytes: i64,
    landed_bytes: i64,
    last_line: usize,
    /// What all arrivals so far have released, and those of the ended phases.
    gathered: Clock,
    released: Clock,
    waiting: Vec<Site>,
    /// The waits that the end of the present phase would make block, if it came first.
    passed: Vec<(Site, Moment)>,
}

impl Phase {
    fn name(&self) -> impl Fn(Names<'_>) -> String + use<> {
        let (buffer, offset) = self.place;
        move |names| format!("the barrier at {} + {offset}", names.buffer(buffer))
    }
}

#[derive(Default)]
pub(super) struct Phases {
    all: Vec<Phase>,
    /// By rank and address.
    indices: FxHashMap<(usize, i64), usize>,
    /// Those that no fence has followed yet.
    unfenced: Vec<usize>,
}

impl Cluster<'_, '_, '_> {
    pub(super) fn set_up(&mut self, site: Site, barrier: &Address, arrivals: u32) -> Flow {
        let set_up = (self.waves[site.wave].clock.now(self.lanes(site)), site.line);
        self.for_each_place(site, barrier, |cluster, rank, offset, _| {
            let key = cluster.key(site, barrier.buffer, rank, offset)?;
            let phases = &mut cluster.phases;
            let index = *phases.indices.entry(key).or_insert(phases.all.len());
            if index >= MOST_BARRIERS {
                return Err(Stop::Undecided);
            }
            let old = phases.all.get_mut(index);
            let (ended, waiting) =
                old.map_or((0, Vec::new()), |old| (old.ended, std::mem::take(&mut old.waiting)));
            let phase = Phase {
                place: (barrier.buffer, offset),
                agent: Agent::barrier(cluster.waves.len(), index),
                set_up,
                fenced: None,
                arrivals,
                ended,
                origin: ended,
                arrived: 0,
                expected_bytes: 0,
                landed_bytes: 0,
                last_line: site.line,
                gathered: Clock::default(),
                released: Clock::default(),
                waiting,
                passed: Vec::new(),
            };
            phases.all.splice(index..phases.all.len().min(index + 1), [phase]);
            phases.unfenced.push(index);
            Ok(())
        })
    }

    pub(super) fn fence_set_ups(&mut self, site: Site) {
        let (clock, Phases { all, unfenced, .. }) =
            (&mut self.waves[site.wave].clock, &mut self.phases);
        self.explorer.evaluator.work += unfenced.len() as u64 / 4;
        unfenced.retain(|&index| {
            let (at, _) = all[index].set_up;
            let known = at.agent == Agent::wave(site.wave) || clock.known.written.covers(at);
            all[index].fenced = known.then(|| clock.now(1));
            !known
        });
    }

    pub(super) fn arrive(&mut self, site: Site, barrier: &Address, bytes: Option<ExprId>) -> Flow {
        self.derailed |= self.waves[site.wave].walker.trust != Trust::Sure;
        let bytes = bytes.map(|bytes| self.exact(site, bytes)).transpose()?;
        self.for_each_place(site, barrier, |cluster, rank, offset, lanes| {
            let index = cluster.find(site, barrier.buffer, rank, offset)?;
            cluster.check_present(site, index, "an arrival")?;
            if rank != cluster.rank(site) {
                cluster.visit(site, rank, cluster.waves[site.wave].clock.now(1));
            }
            let (phase, patterns) =
                (&mut cluster.phases.all[index], &cluster.explorer.evaluator.patterns);
            phase.arrived += lanes.count_ones();
            if let Some(bytes) = bytes {
                phase.expected_bytes +=
                    bits(lanes).map(|lane| patterns.int(bytes, lane)).sum::<i64>();
            }
            if phase.arrived > phase.arrivals {
                let (name, arrived, arrivals) = (phase.name(), phase.arrived, phase.arrivals);
                let lines = [site.line, phase.set_up.1];
                return cluster.fault(Rule::BarrierCounts, &lines, |names| {
                    format!(
                        "{} gets {arrived} arrivals in a phase that takes {arrivals}",
                        name(names)
                    )
                });
            }
            cluster.add(site, index, lanes)
        })
    }

    pub(super) fn tensor_load(
        &mut self,
        site: Site,
        to: &Address,
        tile: &Tile,
        barrier: &Address,
        multicast: Option<ExprId>,
    ) -> Flow {
        let trust = self.waves[site.wave].walker.trust;
        self.derailed |= trust != Trust::Sure;
        let bytes = self.explorer.evaluator.graph.signature.tensor_maps[tile.map].tile_bytes();
        let (offset, barrier_offset) =
            (self.exact(site, to.offset)?, self.exact(site, barrier.offset)?);
        let multicast = multicast.map(|ranks| self.exact(site, ranks)).transpose()?;
        for lane in bits(self.lanes(site)) {
            let int = |value| self.explorer.evaluator.patterns.int(value, lane);
            let ranks = multicast.map_or(1 << self.rank(site), |ranks| int(ranks) as u32 as Mask);
            let shape = Shape::Lanes {
                pattern: offset.pattern,
                lanes: 1 << lane,
                bytes,
                holder: Holder::Lane,
                repeats: 0,
            };
            let (offset, barrier_offset) = (int(offset), int(barrier_offset));
            for rank in bits(ranks) {
                let index = self.find(site, barrier.buffer, rank, barrier_offset)?;
                let phase = &mut self.phases.all[index];
                phase.landed_bytes += i64::from(bytes);
                let done = Some(Moment { agent: phase.agent, tick: phase.ended + 1 });
                self.access(
                    site,
                    Access {
                        kind: Kind::TensorLoad,
                        buffer: to.buffer,
                        rank,
                        offset,
                        shape,
                        done,
                        trust,
                    },
                );
                self.check_present(site, index, "a tensor load's bytes")?;
                self.add(site, index, 1)?;
            }
        }
        Ok(())
    }

    pub(super) fn phase_wait(&mut self, site: Site, barrier: &Address, parity: ExprId) -> Flow {
        let parity = self.exact(site, parity)?;
        let (rank, offset, lanes) = self.place(site, barrier, self.lanes(site))?;
        let (parity, lanes) = self.explorer.evaluator.patterns.leader(parity, lanes);
        if lanes != self.lanes(site) {
            return Err(Stop::Undecided);
        }
        let index = self.find(site, barrier.buffer, rank, offset)?;
        let phase = &mut self.phases.all[index];
        let blocks = i64::from(phase.ended - phase.origin) & 1 == parity & 1;
        let awaited = phase.ended + u32::from(blocks);
        if awaited >= phase.origin + 2
            && self.waves[site.wave].clock.known.ran.get(phase.agent) < awaited - 1
        {
            let (name, lines) = (phase.name(), [site.line, phase.last_line]);
            return self.fault(Rule::BarrierPhases, &lines, |names| {
                format!("{} may take one phase of {} for another, as nothing orders its wait after the phase before", names.wave(site.wave), name(names))
            });
        }
        if blocks {
            phase.waiting.push(site);
            self.waves[site.wave].blocked = Some(site.line);
        } else {
            self.pass(site, index);
        }
        Ok(())
    }

    /// A barrier at which waves wait, with what it lacks: the one nearest to the cause.
    pub(super) fn stuck_phase(&self) -> Option<(Rule, Site, String)> {
        let stuck = self.phases.all.iter().filter(|phase| !phase.waiting.is_empty()).rev();
        let phase =
            stuck.max_by_key(|phase| (phase.arrived == phase.arrivals, phase.arrived > 0))?;
        let Phase { arrived, arrivals, expected_bytes, landed_bytes, .. } = *phase;
        let (rule, lack) = match arrived {
            0 if self.stuck_barrier().is_some() => return None,
            0 => (Rule::NoDeadlock, "at which nothing arrives".into()),
            _ if arrived < arrivals => {
                (Rule::BarrierCounts, format!("which gets {arrived} of its {arrivals} arrivals"))
            }
            _ => (
                Rule::BarrierCounts,
                format!("which expects {expected_bytes} bytes and gets {landed_bytes}"),
            ),
        };
        let names =
            Names { graph: self.explorer.evaluator.graph, waves_per_rank: self.waves_per_rank };
        Some((rule, phase.waiting[0], format!("{}, {lack}", phase.name()(names))))
    }

    fn for_each_place(
        &mut self,
        site: Site,
        barrier: &Address,
        mut visit: impl FnMut(&mut Self, usize, i64, Mask) -> Flow,
    ) -> Flow {
        let mut rest = self.lanes(site);
        while rest != 0 {
            let (rank, offset, lanes) = self.place(site, barrier, rest)?;
            visit(self, rank, offset, lanes)?;
            rest &= !lanes;
        }
        Ok(())
    }

    fn key(
        &mut self,
        site: Site,
        buffer: BufferId,
        rank: usize,
        offset: i64,
    ) -> Flow<(usize, i64)> {
        let inside = self.in_bounds(site, buffer, rank, offset..offset + 8);
        inside.then(|| (rank, self.extent(buffer).start + offset)).ok_or(Stop::Fault)
    }

    /// The barrier at an address, which the wave must know to be set up.
    fn find(&mut self, site: Site, buffer: BufferId, rank: usize, offset: i64) -> Flow<usize> {
        let key = self.key(site, buffer, rank, offset)?;
        let Some(&index) = self.phases.indices.get(&key) else {
            return self.fault(Rule::BarrierSetUp, &[site.line], |names| {
                format!(
                    "{} uses the barrier at {} + {offset} before it is set up",
                    names.wave(site.wave),
                    names.buffer(buffer)
                )
            });
        };
        let (phase, known) = (&self.phases.all[index], &self.waves[site.wave].clock.known);
        let (at, line) = phase.set_up;
        if !known.written.covers(at) && !phase.fenced.is_some_and(|at| known.ran.covers(at)) {
            let (name, lack) =
                (phase.name(), if known.ran.covers(at) { "fence" } else { "barrier" });
            return self.fault(Rule::BarrierSetUp, &[site.line, line], |names| {
                format!(
                    "{} uses {} with no {lack} after its set-up",
                    names.wave(site.wave),
                    name(names)
                )
            });
        }
        Ok(index)
    }

    /// What counts in the present phase must not be able to count in the one before.
    fn check_present(&mut self, site: Site, index: usize, what: &str) -> Flow {
        let phase = &self.phases.all[index];
        if phase.ended == phase.origin
            || self.waves[site.wave].clock.known.ran.get(phase.agent) >= phase.ended
        {
            return Ok(());
        }
        let (name, lines) = (phase.name(), [site.line, phase.last_line]);
        self.fault(Rule::BarrierCounts, &lines, |names| {
            format!(
                "{what} from {} may count on a phase of {} that has all that it expects",
                names.wave(site.wave),
                name(names)
            )
        })
    }

    /// Releases into the present phase, and ends it if it is now complete.
    fn add(&mut self, site: Site, index: usize, lanes: Mask) -> Flow {
        let phase = &mut self.phases.all[index];
        self.waves[site.wave].clock.release(lanes, &mut phase.gathered);
        self.explorer.evaluator.work += 2 + phase.gathered.work();
        phase.last_line = site.line;
        if phase.arrived < phase.arrivals || phase.landed_bytes != phase.expected_bytes {
            return Ok(());
        }
        if let Some(&(slow, _)) =
            phase.passed.iter().find(|&&(_, at)| !phase.gathered.ran.covers(at))
        {
            let name = phase.name();
            return self.fault(Rule::BarrierPhases, &[slow.line, site.line], |names| {
                format!(
                    "{} may miss its phase of {}, as the next can end before it looks",
                    names.wave(slow.wave),
                    name(names)
                )
            });
        }
        phase.ended += 1;
        (phase.arrived, phase.expected_bytes, phase.landed_bytes) = (0, 0, 0);
        phase.gathered.ran.set(phase.agent, phase.ended);
        phase.released.join(&phase.gathered);
        phase.passed.clear();
        for waiter in std::mem::take(&mut phase.waiting) {
            self.pass(waiter, index);
            self.wake(waiter.wave, site.wave);
        }
        Ok(())
    }

    fn pass(&mut self, site: Site, index: usize) {
        let (phase, clock) = (&mut self.phases.all[index], &mut self.waves[site.wave].clock);
        self.explorer.evaluator.work += 2 + phase.released.work();
        clock.known.join(&phase.released);
        phase.passed.push((site, clock.now(1)));
    }
}
