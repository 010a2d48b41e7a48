//! Warp specialisation: one producer wave, and consumer warpgroups that may take turns.

use kgraph::{
    Op, Place, Region,
    expr::VarId,
    op::{Fence, Queue},
};

use crate::{
    Footprint, Kernel, Workgroup,
    memory::BARRIER_BYTES,
    pipeline::{arrive, wait},
};

/// What a producer needs to copy tiles itself without spilling.
const COPYING_REGISTERS: u32 = 56;

impl Kernel {
    /// Sets up the pipelines of a [`specialized`](Self::specialized) kernel, and runs `producer` in one
    /// wave and `consumer` in the consumers, which get the producer's registers. A producer that
    /// [copies](crate::Writer::load) tiles itself keeps at least 56.
    ///
    /// The kernel may start before the one before it has ended (PDL); both roles wait for that.
    #[track_caller]
    pub fn specialize(&self, producer: impl FnOnce(), consumer: impl FnOnce()) {
        let between_launches = || {
            self.push(Op::AwaitLaunches);
            producer();
            // Any sooner, and the next launch would take memory and places from this one.
            self.push(Op::ReleaseLaunches);
        };
        self.specialize_after(|| {}, between_launches, consumer);
    }

    /// As [`specialize`](Self::specialize), for a producer that pushes [`Op::AwaitLaunches`] and any
    /// [`Op::ReleaseLaunches`] itself. It runs `prologue` while the pipelines are set up and the previous
    /// launch may still be running, so that may only [prefetch](crate::GlobalTile::prefetch).
    #[track_caller]
    pub fn specialize_after(
        &self,
        prologue: impl FnOnce(),
        producer: impl FnOnce(),
        consumer: impl FnOnce(),
    ) {
        let Workgroup { consumers, producers, mut registers, cluster, .. } = self.workgroup;
        if !self.require(producers > 0, || "only a specialized kernel has a producer".into()) {
            return;
        }
        // A role's tensor maps are known only once it is built. Each would miss the cache at its first use.
        let prefetch_maps =
            || self.maps.take().into_iter().for_each(|map| _ = self.push(Op::PrefetchMap(map)));
        let in_one_lane = || self.push(Op::Conditional { condition: self.elected().id() });
        let (first, mut set_up, mut for_loads) = (consumers..consumers + 1, None, None);
        // Two waves share the start, which a short launch waits for.
        self.role(0..1, None, || set_up = Some(in_one_lane()));
        self.role(first.clone(), None, || {
            for_loads = Some(in_one_lane());
            self.scope("prologue", prologue);
        });
        if cluster > 1 {
            self.sync_cluster();
        } else {
            self.barrier();
        }

        let waves = consumers..consumers.saturating_add(producers);
        let producer_role = self.push(Op::Role { waves: waves.clone(), registers: None });
        self.fill(producer_role, Region::Body, || {
            let producing = self.push(Op::Role { waves: first, registers: None });
            self.fill(producing, Region::Body, || self.scope("producer", producer));
            let waves = consumers..consumers + self.producing_waves.get();
            self.edit(|graph| graph.control[producing] = Op::Role { waves, registers: None });
            if self.meets_after_main_loop.get() {
                // Its barrier counts every wave of the cluster.
                self.sync_cluster();
            }
        });
        if self.has_producer_copies.get()
            && registers.is_some_and(|[_, kept]| kept < COPYING_REGISTERS)
        {
            registers = self.workgroup.with_trade(&self.target(), COPYING_REGISTERS).registers;
        }
        let kept = registers.map(|[_, producer]| producer);
        self.edit(|graph| graph.control[producer_role] = Op::Role { waves, registers: kept });
        if let Some((set_up, for_loads)) = set_up.zip(for_loads) {
            self.fill(for_loads, Region::Body, prefetch_maps);
            self.fill(set_up, Region::Body, || {
                for (barrier, arrivals) in self.barriers.take() {
                    self.push(Op::PhaseInit { barrier, arrivals });
                }
                self.push(Op::Fence(Fence::PhaseInit));
            });
        }
        self.role(0..consumers, registers.map(|[consumer, _]| consumer), || {
            let for_stores = self
                .has_tma_stores
                .get()
                .then(|| self.push(Op::Conditional { condition: self.thread().equals(0).id() }));
            self.push(Op::AwaitLaunches);
            self.scope("consumer", consumer);
            if let Some(node) = for_stores {
                self.fill(node, Region::Body, prefetch_maps);
            }
            if self.has_tma_stores.get() {
                self.when(self.elected(), || {
                    _ = self.push(Op::Wait { queue: Queue::TensorStore, pending: 0 })
                });
            }
        });
    }

    /// Declares turns for the consumer warpgroups, so that one multiplies while the others do the rest.
    pub fn ping_pong(&self) -> PingPong<'_> {
        let group = self.target().warpgroup_waves;
        let groups = self.workgroup.warpgroups(&self.target());
        self.has_ping_pong.set(true);
        PingPong {
            k: self,
            barriers: self.phase_barriers("turns", &vec![group; groups as usize]),
            groups,
        }
    }
}

impl Footprint<'_> {
    /// With the mbarriers of [`Kernel::ping_pong`].
    pub fn ping_pong(self) -> Self {
        self.barriers(self.workgroup.warpgroups(self.target))
    }
}

/// The order in which consumer warpgroups use the tensor cores.
#[derive(Clone, Copy)]
pub struct PingPong<'k> {
    k: &'k Kernel,
    barriers: Place<'k>,
    groups: u32,
}

/// A warpgroup's place in a [`PingPong`].
#[derive(Clone, Copy)]
pub struct Turn<'k> {
    k: &'k Kernel,
    own: Place<'k>,
    next: Place<'k>,
    phase: VarId,
}

impl<'k> PingPong<'k> {
    /// Call it once, at the start of the consumers. The first warpgroup has the first turn.
    pub fn join(self) -> Turn<'k> {
        let (k, group) = (self.k, self.k.wave() / self.k.target().warpgroup_waves);
        let [own, next] =
            [group, (group + 1) % self.groups].map(|group| self.barriers + group * BARRIER_BYTES);
        Turn { k, own, next, phase: k.var("turn", group.equals(0).select(1, 0)) }
    }
}

impl Turn<'_> {
    /// Waits for this warpgroup's turn, runs `body`, and passes the turn on.
    #[track_caller]
    pub fn take<T>(self, body: impl FnOnce() -> T) -> T {
        self.wait();
        let result = body();
        self.pass();
        result
    }

    /// Waits for this warpgroup's turn.
    #[track_caller]
    pub fn wait(self) {
        wait(self.own, self.k.value(self.phase));
        self.k.set(self.phase, self.k.value(self.phase) ^ 1);
    }

    /// Passes the turn on.
    #[track_caller]
    pub fn pass(self) {
        arrive(self.k, self.next, self.k.lane().equals(0));
    }
}
