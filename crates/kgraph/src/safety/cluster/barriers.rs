//! The barriers that count waves: a workgroup's, by id, and the cluster's.

use std::collections::BTreeMap;

use super::{Cluster, Flow, Site};
use crate::{
    ExprId,
    safety::{
        Rule,
        clock::{Clock, Moment},
        lanes::Mask,
    },
};

#[derive(Default)]
struct Barrier {
    waiting: Vec<Site>,
    /// How many waves those that wait have asked for.
    expected: u32,
    gathered: Clock,
    /// The arrival that last opened it, and its line.
    opened: Option<(Moment, usize)>,
}

pub(super) struct Barriers {
    /// By rank and id.
    named: BTreeMap<(usize, i64), Barrier>,
    /// For each wave, how often it has arrived at the cluster's barrier (endlessly once it has
    /// ended), and how often it has begun to wait there.
    rounds: Vec<(u32, u32)>,
    waiting: Vec<Site>,
    /// How often the cluster's barrier has opened, what it then passed on, and what it has now.
    opened: u32,
    released: Clock,
    gathered: Clock,
}

impl Barriers {
    pub(super) fn new(waves: usize) -> Self {
        let (released, gathered) = Default::default();
        Self {
            named: BTreeMap::new(),
            rounds: vec![(0, 0); waves],
            waiting: Vec::new(),
            opened: 0,
            released,
            gathered,
        }
    }
}

impl Cluster<'_, '_, '_> {
    pub(super) fn barrier(&mut self, site: Site, id: ExprId, waves: u32) -> Flow {
        let id = self.exact(site, id)?;
        let id = self.agreed(site, id, "a barrier's id");
        let ids = self.explorer.evaluator.graph.target.barriers;
        if !(0..ids.into()).contains(&id) {
            return self.fault(Rule::BarrierCounts, &[site.line], |names| {
                format!("{} uses barrier {id}, but there are {ids}", names.wave(site.wave))
            });
        }
        let key = (self.rank(site), id);
        let barrier = self.barriers.named.entry(key).or_default();
        let clock = &mut self.waves[site.wave].clock;
        if let Some(&other) = barrier.waiting.first().filter(|_| barrier.expected != waves) {
            let expected = barrier.expected;
            return self.fault(Rule::BarrierCounts, &[site.line, other.line], |_| {
                format!("barrier {id} is to gather {waves} waves here, but {expected} there")
            });
        }
        if let Some((_, line)) = barrier.opened.filter(|&(at, _)| !clock.known.ran.covers(at)) {
            return self.fault(Rule::BarrierCounts, &[site.line, line], |names| {
                format!(
                    "{} may reach barrier {id} while it still gathers other waves",
                    names.wave(site.wave)
                )
            });
        }
        self.explorer.evaluator.work += 2 * clock.known.work();
        let arrival = clock.now(Mask::MAX);
        if barrier.waiting.is_empty() {
            (barrier.gathered, barrier.expected) = (Clock::default(), waves);
        }
        clock.release(Mask::MAX, &mut barrier.gathered);
        barrier.waiting.push(site);
        self.waves[site.wave].blocked = Some(site.line);
        if barrier.waiting.len() >= waves as usize {
            barrier.opened = Some((arrival, site.line));
            let (waiting, gathered) =
                (std::mem::take(&mut barrier.waiting), std::mem::take(&mut barrier.gathered));
            for waiter in waiting {
                self.waves[waiter.wave].clock.known.join(&gathered);
                self.wake(waiter.wave, site.wave);
            }
        }
        Ok(())
    }

    pub(super) fn cluster_arrive(&mut self, site: Site, release: bool) -> Flow {
        let (arrivals, waits) = &mut self.barriers.rounds[site.wave];
        if arrivals != waits {
            return self.fault(Rule::BarrierCounts, &[site.line], |names| {
                format!(
                    "{} arrives at the cluster's barrier twice without a wait",
                    names.wave(site.wave)
                )
            });
        }
        *arrivals += 1;
        let (clock, gathered) = (&mut self.waves[site.wave].clock, &mut self.barriers.gathered);
        if release {
            clock.release(Mask::MAX, gathered)
        } else {
            clock.release_reads(gathered)
        }
        self.open_cluster(site.wave);
        Ok(())
    }

    pub(super) fn cluster_wait(&mut self, site: Site) -> Flow {
        let (arrivals, waits) = &mut self.barriers.rounds[site.wave];
        if arrivals == waits {
            return self.fault(Rule::NoDeadlock, &[site.line], |names| {
                format!(
                    "{} waits at the cluster's barrier without having arrived",
                    names.wave(site.wave)
                )
            });
        }
        *waits += 1;
        let wave = &mut self.waves[site.wave];
        if *waits <= self.barriers.opened {
            wave.clock.known.join(&self.barriers.released);
        } else {
            wave.blocked = Some(site.line);
            self.barriers.waiting.push(site);
        }
        Ok(())
    }

    /// An ended wave counts as arrived from now on.
    pub(super) fn leave_cluster(&mut self, wave: usize) {
        self.barriers.rounds[wave].0 = u32::MAX;
        self.waves[wave].clock.release(Mask::MAX, &mut self.barriers.gathered);
        self.open_cluster(wave);
    }

    fn open_cluster(&mut self, running: usize) {
        let barriers = &mut self.barriers;
        self.explorer.evaluator.work += 3 * barriers.gathered.work();
        if barriers.rounds.iter().all(|&(arrivals, _)| arrivals > barriers.opened) {
            barriers.opened += 1;
            barriers.released.clone_from(&barriers.gathered);
            for waiter in std::mem::take(&mut barriers.waiting) {
                self.waves[waiter.wave].clock.known.join(&self.barriers.released);
                self.wake(waiter.wave, running);
            }
        }
    }

    /// A workgroup's barrier at which waves wait, with what it lacks.
    pub(super) fn stuck_barrier(&self) -> Option<(Rule, Site, String)> {
        self.barriers.named.iter().find_map(|(&(_, id), Barrier { waiting, expected, .. })| {
            let what =
                format!("barrier {id}, which only {} of its {expected} waves reach", waiting.len());
            Some((Rule::NoDeadlock, *waiting.first()?, what))
        })
    }
}
