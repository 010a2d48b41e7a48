//! The waves of a workgroup, and its share of a multiprocessor's registers and shared memory.

use kgraph::Target;

/// Registers are given out in eights.
const REGISTER_UNIT: u32 = 8;
/// The most registers that a thread can name, and the most that it can be handed.
const MOST_REGISTERS: u32 = 255;
const MOST_TRADED_REGISTERS: u32 = 240;
/// Shared memory that CUDA takes for each workgroup.
const RESERVED_BYTES: u32 = 1024;
/// Shared memory is given out in such pieces.
const SHARED_UNIT: u32 = 128;

/// The waves of a workgroup (CTA), and its place on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workgroup {
    /// The waves that compute.
    pub consumers: u32,
    /// The waves after them, of which the first is the producer. To hand registers over, a whole warpgroup.
    pub producers: u32,
    /// The registers of each consumer and producer thread (`setmaxnreg`), if they trade.
    pub registers: Option<[u32; 2]>,
    /// The workgroups of a cluster.
    pub cluster: u32,
    /// The workgroups that must fit one multiprocessor.
    pub occupancy: u32,
}

impl Workgroup {
    /// The fewest registers that a producer can keep.
    pub const LEAST_PRODUCER_REGISTERS: u32 = 24;

    /// So many consumers, alone.
    pub const fn new(consumers: u32) -> Self {
        Self { consumers, producers: 0, registers: None, cluster: 1, occupancy: 1 }
    }

    /// So many consumer warpgroups, which get the registers that a producer's does not need.
    pub fn specialized(target: &Target, warpgroups: u32) -> Self {
        Self::new(warpgroups.clamp(1, 1 << 16).saturating_mul(target.warpgroup_waves))
            .with_trade(target, Self::LEAST_PRODUCER_REGISTERS)
    }

    /// With a warpgroup of producers, which keep at least `kept` registers a thread and hand the
    /// others over, if the consumers gain by that.
    ///
    /// ```
    /// use ktile::{Target, Workgroup};
    ///
    /// assert_eq!(Workgroup::new(8).with_trade(&Target::SM_90A, 40).registers, Some([232, 40]));
    /// ```
    pub fn with_trade(self, target: &Target, kept: u32) -> Self {
        let (consumers, producers) = (self.consumers.max(1), target.warpgroup_waves);
        let at_launch = Self { producers, ..self }.launch_registers(target);
        let all = at_launch.saturating_mul(consumers.saturating_add(producers));
        let share = all.saturating_sub(kept.saturating_mul(producers)) / consumers;
        let share = whole_units(share.min(MOST_TRADED_REGISTERS));
        let registers = (share > at_launch)
            .then(|| [share, whole_units((all - share * consumers) / producers.max(1))]);
        Self { producers, registers, ..self }
    }

    /// The registers that each thread starts with. No single instruction may need more.
    pub fn launch_registers(&self, target: &Target) -> u32 {
        // A quarter of the register file serves every fourth wave.
        let group = target.warpgroup_waves.max(1);
        let waves = self.consumers.saturating_add(self.producers).saturating_mul(self.occupancy);
        let threads = waves.div_ceil(group).saturating_mul(group).saturating_mul(target.lanes);
        whole_units((target.registers / threads.max(1)).min(MOST_REGISTERS))
    }

    /// The registers of each consumer thread, after any trade.
    pub fn consumer_registers(&self, target: &Target) -> u32 {
        self.registers.map_or_else(|| self.launch_registers(target), |[consumer, _]| consumer)
    }

    /// The most shared memory that it can have at its occupancy, in bytes.
    #[inline]
    pub fn shared_capacity(&self, target: &Target) -> u32 {
        let reserved =
            if Target::AMD.iter().any(|it| it.lanes == target.lanes) { 0 } else { RESERVED_BYTES };
        let share = target.shared_bytes.saturating_add(reserved) / self.occupancy.max(1);
        (share / SHARED_UNIT * SHARED_UNIT).saturating_sub(reserved)
    }

    pub(crate) fn warpgroups(&self, target: &Target) -> u32 {
        self.consumers.div_ceil(target.warpgroup_waves.max(1))
    }
}

fn whole_units(registers: u32) -> u32 {
    registers / REGISTER_UNIT * REGISTER_UNIT
}
