//! Split-K's reduction: a cluster adds up through distributed shared memory, in a fixed order.
//!
//! Each workgroup finishes a run of the tile's waves. Their counterparts in the other workgroups send
//! it their sums, which count on an mbarrier for each of those waves.

use kgraph::{Op, Place, Target, Value, op::MemoryScope, signature::SHARED_ALIGN};

use crate::{Footprint, Kernel, Lifetime, Registers, Workgroup, memory::BARRIER_BYTES};

/// The sums that a lane sends at a time.
const VECTOR_SUMS: u32 = 4;

/// The shared memory in which a cluster's partial sums arrive.
pub struct SplitK<'k> {
    k: &'k Kernel,
    partials: Place<'k>,
    barriers: Place<'k>,
    sums: u32,
    lifetime: Lifetime,
}

impl Kernel {
    /// Declares it for so many sums in each thread, before [`specialize`](Self::specialize). The consumers
    /// use it once. With [`Lifetime::Epilogue`] it takes no memory from the pipeline, but the whole
    /// cluster first waits for its main loops to end.
    #[track_caller]
    pub fn split_k(&self, sums: u32, lifetime: Lifetime) -> SplitK<'_> {
        let (target, each) = (self.target(), SplitK::own_waves(self.workgroup));
        self.meets_after_main_loop.set(lifetime != Lifetime::Kernel);
        self.parts_warpgroups.set(!each.is_multiple_of(target.warpgroup_waves));
        let bytes = SplitK::bytes(&target, self.workgroup, sums);
        SplitK {
            k: self,
            partials: self.allocate("partial sums", bytes, SHARED_ALIGN, lifetime),
            barriers: self.phase_barriers("partial sums barriers", &vec![1; each as usize]),
            sums,
            lifetime,
        }
    }

    /// A barrier of all the cluster's waves, which publishes no writes.
    #[track_caller]
    pub(crate) fn sync_cluster(&self) {
        self.push(Op::ClusterArrive { release: false });
        self.push(Op::ClusterWait);
    }
}

impl Footprint<'_> {
    /// With the buffers of [`Kernel::split_k`].
    pub fn split_k(self, sums: u32, lifetime: Lifetime) -> Self {
        self.allocate(SplitK::bytes(self.target, self.workgroup, sums), lifetime)
            .barriers(SplitK::own_waves(self.workgroup))
    }
}

impl<'k> SplitK<'k> {
    /// The most bytes that one workgroup receives, where each thread has so many sums.
    pub fn bytes(target: &Target, workgroup: Workgroup, sums: u32) -> u32 {
        let factors =
            [Self::own_waves(workgroup), workgroup.cluster.saturating_sub(1), target.lanes, 4];
        let bytes = factors.into_iter().fold(sums, u32::saturating_mul);
        bytes.checked_next_multiple_of(SHARED_ALIGN).unwrap_or(u32::MAX)
    }

    /// The waves that a workgroup finishes, unless none are left for it.
    fn own_waves(workgroup: Workgroup) -> u32 {
        workgroup.consumers.div_ceil(workgroup.cluster.max(1)).max(1)
    }

    /// Adds up `sums` over the cluster. Returns whether this wave now holds its share of the finished
    /// tile, and so must store it.
    #[track_caller]
    pub fn reduce(&self, sums: &[Registers<'k>]) -> Value<'k> {
        let (k, parts) = (self.k, self.k.workgroup.cluster);
        let own: Vec<_> = sums.iter().flat_map(|sums| sums.vars.iter()).collect();
        let fits = own.len() == self.sums as usize
            && sums.iter().all(|sums| sums.vars.len.is_multiple_of(VECTOR_SUMS));
        let cause =
            || format!("split-K needs a cluster, and a product's sums: {} in all", self.sums);
        if !k.require(fits && parts > 1, cause) {
            return k.value(true);
        }
        let (each, stride) = (Self::own_waves(k.workgroup), 4 * VECTOR_SUMS * k.target().lanes);
        let (owner, slot) = (k.wave() / each, k.wave() % each);
        let (barrier, copy_bytes) =
            (self.barriers + slot * BARRIER_BYTES, self.sums / VECTOR_SUMS * stride);
        let copy = |sender: Value<'k>| {
            self.partials + ((slot * (parts - 1) + sender) * copy_bytes + k.lane() * 16)
        };
        let send = || {
            let to = copy((k.rank() + (parts - 1) - owner) % parts).of_rank(owner).address();
            let values = own.iter().map(|&var| k.value(var).id()).collect();
            k.push(Op::StoreAsync {
                to,
                values,
                stride,
                barrier: barrier.of_rank(owner).address(),
            });
        };
        let receive = || {
            let (barrier, bytes) = (barrier.address(), k.value((parts - 1) * copy_bytes).id());
            k.when(k.elected(), || {
                let scope = MemoryScope::Workgroup;
                k.push(Op::PhaseArrive { barrier, expect_bytes: Some(bytes), scope });
            });
            k.push(Op::PhaseWait { barrier, parity: k.value(0).id(), scope: MemoryScope::Cluster });
            for (offset, totals) in
                (0..).step_by(stride as usize).zip(own.chunks(VECTOR_SUMS as usize))
            {
                for sender in 0..parts - 1 {
                    let from = copy(k.value(sender)) + offset;
                    let partials = from.load_if(true, k.value(totals[0]).ty(), 16);
                    for (&total, partial) in totals.iter().zip(partials.iter()) {
                        k.set(total, k.value(total) + partial);
                    }
                }
            }
        };
        if self.lifetime != Lifetime::Kernel {
            k.sync_cluster();
        }
        let is_owner = owner.equals(k.rank());
        k.branch(is_owner, receive, send);
        is_owner
    }
}
