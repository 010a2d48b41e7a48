use kgraph::{Feature, Target};

use crate::{DataType, Problem, Rates};

/// The GPU that kernels are chosen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hardware {
    /// Its instructions and shared memory.
    pub target: Target,
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The bytes a second that a large copy moves.
    pub bandwidth: u64,
    /// How many clusters of 1 to 8 workgroups run at once, where one workgroup fits a
    /// multiprocessor and where two do. The multiprocessors limit them too.
    pub resident_clusters: [[u32; 8]; 2],
    /// What the cost model takes it to do.
    pub rates: Rates,
}

impl Hardware {
    /// The H100 SXM: what `sm_90a` means where there is no GPU.
    pub const H100: Self = Self {
        target: Target::SM_90A,
        multiprocessors: 132,
        bandwidth: 3_000_000_000_000,
        rates: Rates::HOPPER,
        resident_clusters: [
            [u32::MAX, u32::MAX, 39, 30, 22, 17, 15, 15],
            [u32::MAX, u32::MAX, 79, 62, 47, 39, 32, 30],
        ],
    };
    /// An A100 with the shared memory of the smallest `sm_80` card: what `sm_80` means where there is no GPU.
    pub const AMPERE: Self = Self {
        target: Target::SM_80,
        multiprocessors: 108,
        bandwidth: 1_800_000_000_000,
        rates: Rates::HOPPER,
        resident_clusters: [[u32::MAX; 8]; 2],
    };

    /// AMD's MI300X: what `gfx942` means where there is no GPU. The bandwidth is 80% of its data sheet's.
    pub const MI300X: Self = Self {
        target: Target::GFX942,
        multiprocessors: 304,
        bandwidth: 4_240_000_000_000,
        ..Self::AMPERE
    };
    /// AMD's MI355X: the same for `gfx950`.
    pub const MI355X: Self = Self {
        target: Target::GFX950,
        multiprocessors: 256,
        bandwidth: 6_400_000_000_000,
        ..Self::AMPERE
    };

    /// How many clusters of a size run at once, if so many workgroups fit a multiprocessor.
    pub(crate) fn slots(&self, cluster: u32, occupancy: u32) -> u32 {
        let known =
            self.resident_clusters[usize::from(occupancy > 1)][cluster.clamp(1, 8) as usize - 1];
        (self.multiprocessors.saturating_mul(occupancy) / cluster.max(1)).min(known).max(1)
    }

    /// The usual card of a target.
    pub fn of(target: Target) -> Self {
        let amd = [Self::MI300X, Self::MI355X].into_iter().find(|it| it.target.name == target.name);
        let nvidia = if target.has(Feature::AsyncMatrix) { Self::H100 } else { Self::AMPERE };
        Self { target, ..amd.unwrap_or(nvidia) }
    }

    /// The least time that the problem can take on a Hopper card with this memory, in microseconds:
    /// the largest of 2 for a launch, its arithmetic at 800 TFLOP/s for 16 bits, and its bytes.
    /// An `f32` product counts as six of 16 bits.
    pub fn floor_us(&self, problem: &Problem) -> f64 {
        self.floor_of(problem.element(), problem.flops(), problem.bytes())
    }

    pub(crate) fn floor_of(&self, element: DataType, flops: f64, bytes: u64) -> f64 {
        let rate = match element {
            DataType::F32 => 800e12 / 6.0,
            DataType::I32 | DataType::U8 => 800e12,
            element => 1600e12 / f64::from(element.bytes()),
        };
        (1e6 * flops / rate).max(1e6 * bytes as f64 / self.bandwidth as f64).max(2.0)
    }
}
