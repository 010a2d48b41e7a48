//! The walk over the control graph, which joins the registers' values with phis.

use kgraph::{ControlTag, ExprId, Op, Region, Schedule, expr::Vars};
use rustc_hash::FxHashMap;

use crate::{ir::Value, printer::Printer};

/// How deeply the regions nest.
pub(crate) fn depth(schedule: &Schedule) -> usize {
    let mut depths = FxHashMap::default();
    for &node in schedule.nodes() {
        let depth = schedule.parent(node).map_or(0, |(parent, _)| depths[&parent] + 1);
        depths.insert(node, depth);
    }
    depths.into_values().max().unwrap_or(0)
}

impl Printer<'_> {
    pub(crate) fn node(&mut self, node: ControlTag) {
        match self.graph.control[node] {
            Op::ForLoop { condition } => {
                self.region(node, Region::Initialize);
                let (written, is_entered) = (self.written(node), self.value(condition));
                self.when(is_entered, &written, |this| this.repeat(node, &written, condition));
            }
            Op::DoWhile { condition } => self.repeat(node, &self.written(node), condition),
            Op::Conditional { condition } => {
                let condition = self.value(condition);
                self.branch(condition, &self.written(node), |this, holds| {
                    this.region(node, if holds { Region::Body } else { Region::Else })
                });
            }
            Op::Role { ref waves, .. } => {
                let wave = self.wave();
                let index = self.ir.binary("sub", wave, waves.start as i32);
                let is_inside = self.ir.compare("icmp ult", index, waves.len() as i32);
                self.when(is_inside, &self.written(node), |this| this.region(node, Region::Body));
            }
            ref op => {
                self.leaf(op);
                self.region(node, Region::Body);
            }
        }
    }

    fn region(&mut self, owner: ControlTag, region: Region) {
        self.schedule.region(owner, region).iter().for_each(|&node| self.node(node));
    }

    /// The vectors of registers that anything in `node` writes.
    fn written(&self, node: ControlTag) -> Vec<Vars> {
        let ops = self.schedule.subtree(node).iter().map(|&node| &self.graph.control[node]);
        let vars = ops.filter_map(Op::written).flat_map(Vars::iter);
        let mut vectors: Vec<_> = vars.map(|var| self.vectors[var]).collect();
        vectors.sort_by_key(|vars| vars.first);
        vectors.dedup();
        vectors
    }

    pub(crate) fn when(
        &mut self,
        condition: Value,
        written: &[Vars],
        mut body: impl FnMut(&mut Self),
    ) {
        self.branch(condition, written, |this, holds| {
            if holds {
                body(this);
            }
        });
    }

    /// `arm` prints what happens if the condition holds, and then what happens if not.
    pub(crate) fn branch(
        &mut self,
        condition: Value,
        written: &[Vars],
        mut arm: impl FnMut(&mut Self, bool),
    ) {
        let [then, otherwise, end] = [(); 3].map(|()| self.ir.new_block());
        self.ir.jump_if(condition, [then, otherwise]);
        let before = written.iter().flat_map(|vars| vars.iter()).map(|var| (var, self.vars[var]));
        let (before, had_open_stores) = (before.collect::<Vec<_>>(), self.has_open_stores);
        let mut has_open_stores = false;
        let [first, second] = [(then, true), (otherwise, false)].map(|(block, holds)| {
            self.ir.start(block);
            let values = self.apart(|this| {
                arm(this, holds);
                this.read_each(written)
            });
            before.iter().for_each(|&(var, element)| self.set(var, element));
            has_open_stores |= std::mem::replace(&mut self.has_open_stores, had_open_stores);
            (values, self.ir.jump(end))
        });
        self.has_open_stores = has_open_stores;
        self.ir.start(end);
        for ((&vars, a), b) in written.iter().zip(first.0).zip(second.0) {
            let phi = self.ir.phi(a, first.1);
            self.ir.add_incoming(phi, b, second.1);
            self.set_all(vars, phi);
        }
    }

    /// The trips of a loop, of which there is at least one.
    fn repeat(&mut self, node: ControlTag, written: &[Vars], condition: ExprId) {
        let ops = self.schedule.subtree(node).iter().map(|&node| &self.graph.control[node]);
        let has_barrier = ops.clone().any(|op| matches!(op, Op::Barrier { .. }));
        let loops = ops.filter(|op| matches!(op, Op::ForLoop { .. } | Op::DoWhile { .. }));
        let was_in_outer_loop = std::mem::replace(&mut self.is_in_outer_loop, loops.count() > 1);
        // So a barrier in the loop waits only for the stores of its own trip.
        let before_trip = |this: &mut Self| {
            if has_barrier {
                this.await_stores();
            }
        };
        before_trip(self);
        self.do_while(written, |this| {
            this.region(node, Region::Body);
            this.region(node, Region::ForLoopIncrement);
            before_trip(this);
            this.value(condition)
        });
        self.is_in_outer_loop = was_in_outer_loop;
    }

    /// `trip` prints the body, and returns whether to run it again.
    pub(crate) fn do_while(&mut self, written: &[Vars], trip: impl FnOnce(&mut Self) -> Value) {
        let [head, end] = [(); 2].map(|()| self.ir.new_block());
        let (initial, entry) = (self.read_each(written), self.ir.jump(head));
        self.ir.start(head);
        let phis: Vec<_> = initial.into_iter().map(|value| self.ir.phi(value, entry)).collect();
        written.iter().zip(&phis).for_each(|(&vars, &phi)| self.set_all(vars, phi));
        let (again, next) = self.apart(|this| (trip(this), this.read_each(written)));
        let latch = self.ir.jump_if(again, [head, end]);
        phis.into_iter().zip(next).for_each(|(phi, next)| self.ir.add_incoming(phi, next, latch));
        self.ir.start(end);
    }

    fn read_each(&mut self, vectors: &[Vars]) -> Vec<Value> {
        vectors.iter().map(|&vars| self.read_all(vars)).collect()
    }

    // Its many temporaries stay out of the frames that nest.
    #[inline(never)]
    fn leaf(&mut self, op: &Op) {
        match *op {
            Op::Assert { condition } => {
                let holds = self.value(condition);
                let fails = self.ir.binary("xor", holds, holds.ty.int(1));
                self.when(fails, &[], |this| this.ir.run_intrinsic("trap", &[]));
            }
            Op::Assign { dest, value } => {
                let element = self.element(value);
                self.set(dest, element);
            }
            Op::Shuffle { dest, value, lane } => self.shuffle(dest, value, lane),
            Op::Matrix { shape, acc, a, b, accumulate } => {
                self.matrix(shape, acc, [a, b], accumulate)
            }
            Op::Load { dest, from, bytes, guard, acquire } => {
                self.load(dest, from, bytes, guard, acquire)
            }
            Op::Store { to, ref values, bytes, guard } => self.store(to, values, bytes, guard),
            Op::CopyAsync { to, from, source_bytes } => self.copy(to, from, source_bytes),
            Op::AtomicAdd { dest, at, value } => self.atomic_add(dest, at, value),
            Op::AtomicMax { dest, at, value } => self.atomic_max(dest, at, value),
            Op::Barrier { .. } => self.barrier(),
            Op::WaveBarrier => self.wave_barrier(),
            // Copies end as they start, and these cards cannot prefetch.
            Op::Commit(_) | Op::Wait { .. } | Op::Prefetch(_) => {}
            Op::Kernel
            | Op::Scope(_)
            | Op::SetCoordinate { .. }
            | Op::Nop
            | Op::ForLoop { .. }
            | Op::DoWhile { .. }
            | Op::Conditional { .. }
            | Op::Role { .. } => {}
            Op::LoadMatrix { .. }
            | Op::StoreMatrix { .. }
            | Op::StoreAsync { .. }
            | Op::TensorLoad { .. }
            | Op::TensorStore { .. }
            | Op::PrefetchTile(_)
            | Op::PrefetchMap(_)
            | Op::Fence(_)
            | Op::ClusterArrive { .. }
            | Op::ClusterWait
            | Op::PhaseInit { .. }
            | Op::PhaseArrive { .. }
            | Op::PhaseWait { .. }
            | Op::AwaitLaunches
            | Op::ReleaseLaunches => unreachable!("`print` refuses what the target lacks"),
        }
    }
}
