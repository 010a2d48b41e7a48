//! What a GPU can do, as data.

use core_types::DataType;

/// The limits and instructions of one kind of GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The vendor's name for the instruction set.
    pub name: &'static str,
    /// Threads that run in step as one wave.
    pub lanes: u32,
    /// The most threads in a workgroup.
    pub max_threads: u32,
    /// The most workgroups in a cluster.
    pub max_cluster: u32,
    /// The most shared memory that a workgroup may have, in bytes.
    pub shared_bytes: u32,
    /// Four-byte banks of shared memory.
    pub banks: u32,
    /// How many ids [`Op::Barrier`](crate::Op::Barrier) has.
    pub barriers: u32,
    /// Registers in a compute unit.
    pub registers: u32,
    /// Rows of the result that one wave holds in a matrix instruction.
    pub matrix_rows: u32,
    /// Columns of the result of an [`Op::Matrix`](crate::Op::Matrix).
    pub matrix_columns: u32,
    /// The most columns of an [`Op::MatrixAsync`](crate::Op::MatrixAsync): a multiple of those.
    pub max_matrix_columns: u32,
    /// The length of each sum of a matrix instruction, in bytes of one operand.
    pub matrix_depth_bytes: u32,
    /// Waves that issue one [`Op::MatrixAsync`](crate::Op::MatrixAsync) together.
    pub matrix_group_waves: u32,
    /// The element types of its matrix instructions.
    pub matrix_elements: &'static [DataType],
    /// The optional operations that it has.
    pub features: &'static [Feature],
}

/// A family of operations that not every [`Target`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    /// Matrix products that run behind the threads' backs, on shared memory.
    AsyncMatrix,
    /// Bulk copies through tensor maps, and the proxy fence.
    TensorCopy,
    /// Barriers in shared memory that count arrivals and bytes.
    PhaseBarrier,
    /// Clusters, their barrier and their shared memory.
    Cluster,
    /// Storing 8x8 matrices from fragments.
    StoreMatrix,
    /// Roles that trade registers.
    RegisterBudget,
    /// Starting before the previous launch has ended.
    EarlyLaunch,
    /// Conversions from and to 8-bit floats.
    Float8,
}

/// The size of one matrix instruction: `m x k` times `k x n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixShape {
    /// Rows of the result.
    pub m: u32,
    /// Columns of the result.
    pub n: u32,
    /// The length of each sum.
    pub k: u32,
}

impl Target {
    /// NVIDIA Hopper.
    pub const SM_90A: Self = Self {
        name: "sm_90a",
        max_cluster: 8,
        shared_bytes: 227 << 10,
        matrix_elements: {
            use DataType::*;
            &[Bf16, F16, Tf32, E4m3, E5m2]
        },
        features: {
            use Feature::*;
            &[
                AsyncMatrix,
                TensorCopy,
                PhaseBarrier,
                Cluster,
                StoreMatrix,
                RegisterBudget,
                EarlyLaunch,
                Float8,
            ]
        },
        ..Self::SM_80
    };

    /// Every NVIDIA card since Ampere, with the least shared memory that any of them has.
    pub const SM_80: Self = Self {
        name: "sm_80",
        lanes: 32,
        max_threads: 1024,
        max_cluster: 1,
        shared_bytes: 99 << 10,
        banks: 32,
        barriers: 16,
        registers: 64 << 10,
        matrix_rows: 16,
        matrix_columns: 8,
        max_matrix_columns: 256,
        matrix_depth_bytes: 32,
        matrix_group_waves: 4,
        matrix_elements: &[DataType::Bf16, DataType::F16, DataType::Tf32],
        features: &[],
    };

    /// The built-in targets.
    pub const ALL: [Self; 2] = [Self::SM_90A, Self::SM_80];

    /// The built-in target of this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|target| target.name.eq_ignore_ascii_case(name))
    }

    /// Whether its sizes are such that products of a few of them cannot overflow.
    pub(crate) fn is_plausible(&self) -> bool {
        let small = [self.lanes, self.max_cluster, self.matrix_group_waves];
        let matrix = [self.matrix_rows, self.matrix_columns, self.matrix_depth_bytes];
        small.iter().chain(&matrix).all(|size| (1..=128).contains(size))
            && [self.max_threads, self.max_matrix_columns].iter().all(|&size| size <= 4096)
    }

    /// Whether the target has `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}
