//! The warp-specialised kernel: one wave feeds a ring of stages, and teams of matrix groups drain it.

mod consumer;
mod factors;
mod interleave;
mod producer;
mod ring;

use kgraph::{Op, op::Fence};

use self::{factors::Factors, ring::Ring};
use super::Context;
use crate::Cluster;

pub(super) fn lower(context: &Context<'_>) {
    let Context { k, spec, config, geometry, .. } = context;
    let (ring, factors) = (Ring::new(context), Factors::new(context));
    let (consumers, waves) = (geometry.consumers, geometry.threads / spec.target.lanes);
    let producer = consumers..consumers + 1;

    k.role(producer.clone(), None, || {
        k.when(k.elected(), || {
            factors.prefetch_maps();
            ring.initialize();
            k.push(Op::Fence(Fence::PhaseInit));
        });
    });
    if config.cluster.size() > 1 {
        k.push(Op::ClusterArrive { release: false });
        k.push(Op::ClusterWait);
    } else {
        k.barrier();
    }

    let [consumer_registers, producer_registers] =
        geometry.budgets.map_or([None; 2], |budgets| budgets.map(Some));
    k.role(consumers..waves, producer_registers, || {
        k.role(producer, None, || {
            k.scope("producer", || producer::lower(context, &ring, &factors))
        });
        if let Cluster::Split(_) = config.cluster {
            // The consumers' meeting counts every wave of the cluster.
            k.push(Op::ClusterArrive { release: false });
            k.push(Op::ClusterWait);
        }
    });
    k.role(0..consumers, consumer_registers, || {
        k.scope("consumer", || consumer::lower(context, &ring, &factors))
    });
}
