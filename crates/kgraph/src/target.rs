//! What a GPU can do, as data.

use core_types::DataType;

use crate::{MatrixInstruction, Storage, matrix};

/// The limits and instructions of one kind of GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The vendor's name for the instruction set.
    pub name: &'static str,
    /// Threads that run in step as one wave (warp).
    #[doc(alias = "warpSize")]
    pub lanes: u32,
    /// The most threads in a workgroup.
    pub max_threads: u32,
    /// The most workgroups in a cluster.
    pub max_cluster: u32,
    /// The most shared memory that a workgroup may have, in bytes.
    pub shared_bytes: u32,
    /// Four-byte banks of shared memory.
    pub banks: u32,
    /// How many ids [`Op::Barrier`](crate::Op::Barrier) has. If only one, all waves meet at it.
    pub barriers: u32,
    /// Registers in a compute unit.
    pub registers: u32,
    /// The waves of a warpgroup, which trade registers together.
    pub warpgroup_waves: u32,
    /// What [`Op::Matrix`](crate::Op::Matrix) may do.
    pub matrix_instructions: &'static [MatrixInstruction],
    /// The optional operations that it has.
    pub features: &'static [Feature],
}

/// A family of operations that not every [`Target`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    /// `wgmma`: asynchronous matrix products on shared memory, with their fence and queue.
    #[doc(alias = "wgmma")]
    AsyncMatrix,
    /// TMA: bulk copies through tensor maps, and the proxy fence.
    #[doc(alias = "TMA")]
    TensorCopy,
    /// `mbarrier`s: barriers in shared memory that count arrivals and bytes.
    #[doc(alias = "mbarrier")]
    PhaseBarrier,
    /// Clusters, their barrier and their shared memory.
    Cluster,
    /// Storing 8x8 matrices from fragments.
    StoreMatrix,
    /// Roles that trade registers.
    RegisterBudget,
    /// PDL: starting before the previous launch has ended.
    #[doc(alias = "PDL")]
    EarlyLaunch,
    /// Conversions from and to OCP's 8-bit floats.
    Float8,
    /// Conversions from and to AMD's `fnuz` 8-bit floats.
    Float8Fnuz,
}

impl Target {
    /// NVIDIA Hopper.
    pub const SM_90A: Self = Self {
        name: "sm_90a",
        max_cluster: 8,
        shared_bytes: 227 << 10,
        matrix_instructions: matrix::HOPPER,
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
        warpgroup_waves: 4,
        matrix_instructions: matrix::AMPERE,
        features: &[],
    };

    /// AMD CDNA 3: the MI300 and MI325.
    pub const GFX942: Self = Self {
        name: "gfx942",
        lanes: 64,
        max_threads: 1024,
        max_cluster: 1,
        shared_bytes: 64 << 10,
        banks: 32,
        barriers: 1,
        registers: 128 << 10,
        warpgroup_waves: 4,
        matrix_instructions: matrix::CDNA3,
        features: &[Feature::Float8Fnuz],
    };

    /// AMD CDNA 4: the MI350 and MI355.
    pub const GFX950: Self = Self {
        name: "gfx950",
        shared_bytes: 160 << 10,
        banks: 64,
        matrix_instructions: matrix::CDNA4,
        features: &[Feature::Float8],
        ..Self::GFX942
    };

    /// All of NVIDIA's targets.
    pub const ALL: [Self; 2] = [Self::SM_90A, Self::SM_80];

    /// AMD's targets.
    pub const AMD: [Self; 2] = [Self::GFX942, Self::GFX950];

    /// The targets of both vendors.
    pub const BUILT_IN: [Self; 4] = [Self::SM_90A, Self::SM_80, Self::GFX942, Self::GFX950];

    /// The built-in target of this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::BUILT_IN.into_iter().find(|target| target.name.eq_ignore_ascii_case(name))
    }

    /// Whether its sizes are such that products of a few of them cannot overflow.
    pub(crate) fn is_plausible(&self) -> bool {
        let small = [self.lanes, self.max_cluster, self.warpgroup_waves];
        small.iter().all(|size| (1..=128).contains(size))
            && self.max_threads <= 4096
            && self.matrix_instructions.iter().all(MatrixInstruction::is_plausible)
    }

    /// The types that its matrix instructions multiply into sums of `accumulator`.
    pub fn matrix_elements(&self, accumulator: DataType) -> Vec<DataType> {
        let rows = self.matrix_instructions.iter().filter(|row| row.accumulator == accumulator);
        let elements: indexmap::IndexSet<_> = rows.flat_map(|row| row.elements).collect();
        elements.into_iter().copied().collect()
    }

    /// The first of its matrix instructions that multiplies `element` with B in `storage`.
    ///
    /// ```
    /// use kgraph::{DataType, MatrixShape, Storage, Target};
    ///
    /// let mma = Target::SM_80.matrix_instruction(DataType::I8, Storage::Registers).unwrap();
    /// assert_eq!((mma.shape, mma.accumulator), (MatrixShape { m: 16, n: 8, k: 32 }, DataType::I32));
    /// ```
    pub fn matrix_instruction(
        &self,
        element: DataType,
        storage: Storage,
    ) -> Option<&'static MatrixInstruction> {
        let mut rows = self.matrix_instructions.iter();
        rows.find(|row| row.elements.contains(&element) && row.b.contains(&storage))
    }

    /// The least rows and columns of a result that one wave holds, or zeros without instructions.
    pub fn wave_tile(&self) -> [u32; 2] {
        let rows = self.matrix_instructions.iter();
        rows.map(|row| [row.shape.m / row.waves.max(1), row.shape.n]).min().unwrap_or_default()
    }

    /// Whether it can pack `F32`s into this narrower float, and unpack them.
    pub fn converts(&self, element: DataType) -> bool {
        match element {
            DataType::F16 | DataType::Bf16 => true,
            DataType::E4m3 | DataType::E5m2 => self.has(Feature::Float8),
            DataType::E4m3Fnuz | DataType::E5m2Fnuz => self.has(Feature::Float8Fnuz),
            _ => false,
        }
    }

    /// Whether the target has `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}
