//! The nodes of the control graph: what the hardware does, and how it is ordered.
//!
//! Every thread walks the graph with its own registers. A thread's own loads and stores take effect
//! in order. Two threads, even of one wave, are ordered only by the barriers, phases and atomics
//! below, and an asynchronous operation only by its wait. An operation that a *whole wave* runs
//! needs all its lanes active and agreed on every operand that is not said to be a lane's own.

use std::ops::Range;

use core_types::DataType;

pub use crate::signature::Swizzle;
use crate::{
    CoordinateTag, ExprId, MatrixInstruction, MatrixShape, Storage, Type,
    expr::{VarId, Vars},
    signature::{BufferId, TensorMapId},
};

/// One node of the control graph.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The root: every thread runs its body.
    Kernel,
    /// Runs its body. The label is for readers.
    Scope(String),
    /// Runs its body, in which a coordinate has this value. Indices are derived as the graph is
    /// built, so back ends treat it like a [`Scope`](Self::Scope).
    SetCoordinate {
        /// The coordinate.
        coordinate: CoordinateTag,
        /// Its value.
        value: ExprId,
    },
    /// Does nothing.
    Nop,
    /// Runs Initialize, then Body and ForLoopIncrement for as long as the condition holds.
    ForLoop {
        /// Tested before each trip.
        condition: ExprId,
    },
    /// Runs its body, and again for as long as the condition holds.
    DoWhile {
        /// Tested after each trip.
        condition: ExprId,
    },
    /// Runs Body or Else.
    Conditional {
        /// True for Body.
        condition: ExprId,
    },
    /// Aborts the launch unless the condition holds.
    Assert {
        /// What must hold.
        condition: ExprId,
    },
    /// Warp specialisation, with `setmaxnreg`.
    ///
    /// Only some waves of the workgroup run its body.
    ///
    /// Threads start with equal shares of the registers. A larger budget waits until other waves have
    /// given enough up, which they must do before any wait of their own. A budget stands in no loop or
    /// branch, and a barrier separates two of one wave.
    #[doc(alias("setmaxnreg", "warp specialization"))]
    Role {
        /// Which.
        waves: Range<u32>,
        /// The registers that each of their threads has from here on. Needs whole warpgroups.
        registers: Option<u32>,
    },

    /// Sets a register.
    Assign {
        /// The register.
        dest: VarId,
        /// Its new value.
        value: ExprId,
    },
    /// Whole wave: each lane takes the 32-bit `value` of another. It orders no memory.
    #[doc(alias("shfl", "exchange"))]
    Shuffle {
        /// The register.
        dest: VarId,
        /// What each lane offers.
        value: ExprId,
        /// The lane that each lane takes from.
        lane: ExprId,
    },
    /// `acc = a * b (+ acc)`, by a [`MatrixInstruction`] of the target:
    /// NVIDIA's `mma.sync` or `wgmma`, or AMD's MFMA. All waves of that instruction run it, whole.
    /// Integer sums wrap.
    ///
    /// With an operand in shared memory it is asynchronous: it reads that through the asynchronous
    /// proxy, and owns its registers until a [`Wait`](Self::Wait) on [`Queue::Matrix`] covers it.
    /// Products on the same `acc` may follow each other without a wait. A [`Fence::Matrix`] must
    /// stand between any other access to its registers, or the kernel's start, and this.
    #[doc(alias("mma", "wgmma", "mfma"))]
    Matrix {
        /// One of the instruction's shapes.
        shape: MatrixShape,
        /// `F32` registers, or `I32` for a product of integers.
        acc: Vars,
        /// `m x k`.
        a: MatrixOperand,
        /// `n x k`.
        b: MatrixOperand,
        /// If false, `acc` is not read.
        accumulate: ExprId,
    },

    /// Reads 1, 2, 4, 8 or 16 aligned bytes into 32-bit registers, zero-extended.
    Load {
        /// One register for each four bytes.
        dest: Vars,
        /// Where.
        from: Address,
        /// How many bytes.
        bytes: u32,
        /// A lane where this is false reads nothing and gets zeros.
        guard: ExprId,
        /// For 4 or more bytes of a global buffer: the read also acquires what was released there.
        acquire: bool,
    },
    /// Writes the low 1, 2, 4, 8 or 16 aligned bytes of 32-bit values.
    Store {
        /// Where.
        to: Address,
        /// One value for each four bytes.
        values: Vec<ExprId>,
        /// How many bytes.
        bytes: u32,
        /// A lane where this is false writes nothing.
        guard: ExprId,
    },
    /// Adds to a global `I32` or `F32` in one step, releasing and acquiring across the device.
    /// Subnormal floats, given or resulting, count as zero, and rounding depends on the
    /// order of the threads.
    #[doc(alias = "atomicAdd")]
    AtomicAdd {
        /// Gets the value before.
        dest: VarId,
        /// Where.
        at: Address,
        /// What is added.
        value: ExprId,
    },
    /// Raises a global `I32` or `F32` to `value`, ordered as an [`AtomicAdd`](Self::AtomicAdd) is.
    /// Floats compare as in [`f32::total_cmp`], but any NaN that is given becomes the greatest one.
    #[doc(alias = "atomicMax")]
    AtomicMax {
        /// Gets the value before.
        dest: VarId,
        /// Where.
        at: Address,
        /// The least that it holds afterwards.
        value: ExprId,
    },
    /// NVIDIA's `ldmatrix`.
    ///
    /// Whole wave of 32: reads 1, 2 or 4 shared 8x8 matrices of 16-bit elements. Lane `8i + r` addresses
    /// the 16 bytes of row `r` of matrix `i`; lane `l` gets elements `2(l % 4)` and the next of row
    /// `l / 4` in register `i`.
    #[doc(alias = "ldmatrix")]
    LoadMatrix {
        /// One `I32` register for each matrix.
        dest: Vars,
        /// Each lane's own.
        from: Address,
        /// Each matrix is transposed on the way.
        transpose: bool,
    },
    /// NVIDIA's `stmatrix`.
    ///
    /// Whole wave: the inverse of [`LoadMatrix`](Self::LoadMatrix).
    #[doc(alias = "stmatrix")]
    StoreMatrix {
        /// Each lane's own.
        to: Address,
        /// One `I32` for each matrix.
        values: Vec<ExprId>,
        /// Each matrix is transposed on the way.
        transpose: bool,
    },
    /// NVIDIA's `cp.async`.
    ///
    /// Starts a copy of 16 aligned bytes from global to shared memory, on [`Queue::Copy`].
    #[doc(alias = "cp.async")]
    CopyAsync {
        /// Shared.
        to: Address,
        /// Global.
        from: Address,
        /// How many of the 16 are read; the rest are written as zeros.
        source_bytes: ExprId,
    },
    /// NVIDIA's `st.async`.
    ///
    /// Starts writing vectors of 16 aligned bytes to the shared memory of a workgroup of the cluster.
    /// When they have landed, their bytes count on `barrier`, and a wait at [`MemoryScope::Cluster`]
    /// acquires them. It releases nothing else, and so needs no fence.
    #[doc(alias = "st.async")]
    StoreAsync {
        /// The first vector's place, with a rank.
        to: Address,
        /// Four 32-bit values for each vector.
        values: Vec<ExprId>,
        /// The bytes from each vector to the next.
        stride: u32,
        /// A phase barrier, with the same rank.
        barrier: Address,
    },
    /// A TMA load.
    ///
    /// Starts a copy of a tile to shared memory, through the asynchronous proxy. When it has landed,
    /// the tile's bytes count on `barrier`.
    #[doc(alias("TMA", "cp.async.bulk.tensor"))]
    TensorLoad {
        /// Shared, aligned to 128 bytes.
        to: Address,
        /// The tile.
        from: Tile,
        /// A phase barrier of this workgroup.
        barrier: Address,
        /// A bit for each rank of the cluster that gets the tile, and the count, at these addresses.
        multicast: Option<ExprId>,
    },
    /// A TMA store.
    ///
    /// Starts a copy of a tile from shared memory, through the asynchronous proxy, on
    /// [`Queue::TensorStore`].
    #[doc(alias = "TMA")]
    TensorStore {
        /// The tile.
        to: Tile,
        /// Shared, aligned to 128 bytes.
        from: Address,
    },
    /// Asks the cache for a tile. It is no access, so it may precede [`AwaitLaunches`](Self::AwaitLaunches).
    PrefetchTile(Tile),
    /// Asks the cache for the line of a global byte. It is no access either.
    Prefetch(Address),
    /// Asks the cache for a tensor map itself.
    PrefetchMap(TensorMapId),

    /// Closes a group of what this thread has started on the queue; the group may be empty.
    Commit(Queue),
    /// Waits until this thread has at most `pending` unfinished groups on the queue.
    Wait {
        /// Which queue.
        queue: Queue,
        /// How many of the newest groups may still run.
        pending: u32,
    },
    /// Orders this thread's accesses.
    Fence(Fence),
    /// A named barrier: `bar.sync`.
    ///
    /// Whole wave: waits for `waves` waves to reach a barrier of this id, and orders their memory.
    #[doc(alias("__syncthreads", "bar.sync"))]
    Barrier {
        /// Which barrier.
        id: ExprId,
        /// How many waves meet.
        waves: u32,
    },
    /// CUDA's `__syncwarp`.
    ///
    /// Whole wave: orders memory among its lanes.
    #[doc(alias = "__syncwarp")]
    WaveBarrier,
    /// Whole wave: arrives at the cluster's barrier.
    ClusterArrive {
        /// Whether earlier writes are released. Earlier reads, and barriers set
        /// up before a [`Fence::PhaseInit`], always are.
        release: bool,
    },
    /// Whole wave: waits until every wave of the cluster has arrived or ended. A workgroup's shared
    /// memory may be reached by others only after it is known to have started, and until it ends.
    ClusterWait,
    /// `mbarrier.init`.
    ///
    /// Sets up a phase barrier in 8 aligned shared bytes, in phase 0. They are the barrier's until the
    /// workgroup ends: they must not be set up again, nor read or written as data.
    #[doc(alias = "mbarrier")]
    PhaseInit {
        /// Where.
        barrier: Address,
        /// A phase ends when so many threads have arrived and all expected bytes have landed.
        arrivals: u32,
    },
    /// `mbarrier.arrive`.
    ///
    /// Each active thread arrives once, releasing its earlier accesses. Its writes, and its reads of
    /// [`Scratch`](crate::signature::Usage::Scratch) buffers, reach another workgroup only if both this
    /// and the wait have [`MemoryScope::Cluster`]. At any scope it releases its other reads, and lets
    /// tensor loads replace the writes that a [`Fence::AsyncProxy`] has followed.
    #[doc(alias("mbarrier", "expect_tx"))]
    PhaseArrive {
        /// It may be another workgroup's.
        barrier: Address,
        /// Bytes that this phase must also wait for; only on the workgroup's own barrier.
        expect_bytes: Option<ExprId>,
        /// How far it releases writes.
        scope: MemoryScope,
    },
    /// `mbarrier.try_wait`, until it succeeds.
    ///
    /// Waits until the current phase's lowest bit differs from `parity`, and acquires what the phase
    /// before it released. On a new barrier, parity 1 passes at once.
    #[doc(alias("mbarrier", "try_wait"))]
    PhaseWait {
        /// This workgroup's own.
        barrier: Address,
        /// `I32`, 0 or 1.
        parity: ExprId,
        /// From how far it acquires writes. The tiles that count on the phase are always acquired.
        scope: MemoryScope,
    },
    /// Programmatic dependent launch (PDL): `griddepcontrol.wait`.
    ///
    /// Waits for earlier launches of the stream to end. A kernel that has this node may be started
    /// early, and must order each of its global accesses after it.
    #[doc(alias("PDL", "griddepcontrol"))]
    AwaitLaunches,
    /// PDL's `griddepcontrol.launch_dependents`.
    ///
    /// Lets the next launch start early, once each workgroup has run this or ended.
    #[doc(alias("PDL", "launch_dependents"))]
    ReleaseLaunches,
}

/// The threads between which a release and an acquire order writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MemoryScope {
    /// Those of one workgroup.
    #[default]
    Workgroup,
    /// Those of one cluster, which is slower.
    Cluster,
}

/// A byte of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The buffer.
    pub buffer: BufferId,
    /// Bytes from its start: `I32`, or `I64` for a global buffer.
    pub offset: ExprId,
    /// For a shared buffer: the copy of the workgroup with this rank in the cluster.
    pub rank: Option<ExprId>,
    /// For an element of a [`Tensor`](crate::Tensor), an `I64`: the most bytes that an access may
    /// have, or `-1 - axis` if the index along that axis is outside it. Only the simulator reads it.
    pub room: Option<ExprId>,
}

/// One tile of a tensor map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The map.
    pub map: TensorMapId,
    /// Its first element, one `I32` a dimension. The first is a multiple of 16 bytes.
    pub origin: Vec<ExprId>,
}

/// A or B of an [`Op::Matrix`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixOperand {
    /// In shared memory.
    Shared(SharedMatrix),
    /// A fragment: elements of this type, packed into each lane's `I32` registers.
    Registers(Vars, DataType),
    /// A fragment whose blocks along k each have a scale.
    Scaled(ScaledFragment),
}

/// A microscaled (MX) operand of [`Op::Matrix`]. Each lane gives the scale of one block of its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaledFragment {
    /// The `I32` registers of its elements.
    pub vars: Vars,
    /// The element type.
    pub element: DataType,
    /// An `I32` register of four [scales](crate::number::block_scale).
    pub scales: VarId,
    /// Which of the four is used, counted from the lowest.
    pub byte: u32,
}

impl MatrixInstruction {
    /// Whether one of the family has this shape and takes these operands, into registers of `acc`.
    pub fn accepts(&self, shape: MatrixShape, acc: Type, [a, b]: [MatrixOperand; 2]) -> bool {
        let takes = |places: &[Storage], operand: MatrixOperand| {
            places.contains(&operand.storage())
                && self.elements.contains(&operand.element())
                && matches!(operand, MatrixOperand::Scaled(_)) == self.scale_block.is_some()
        };
        (shape.m, shape.k) == (self.shape.m, self.shape.k)
            && (self.shape.n..=self.max_n).contains(&shape.n)
            && (shape.n - self.shape.n).is_multiple_of(self.n_step)
            && (self.acc, acc) == (Storage::Registers, self.register_type())
            && takes(self.a, a)
            && takes(self.b, b)
    }
}

impl MatrixOperand {
    /// The type of its elements.
    pub fn element(self) -> DataType {
        match self {
            Self::Shared(SharedMatrix { element, .. })
            | Self::Registers(_, element)
            | Self::Scaled(ScaledFragment { element, .. }) => element,
        }
    }

    pub(crate) fn storage(self) -> Storage {
        match self {
            Self::Shared(_) => Storage::Shared,
            Self::Registers(..) | Self::Scaled(_) => Storage::Registers,
        }
    }

    /// The registers of its elements, if it is a fragment.
    pub fn registers(self) -> Option<Vars> {
        match self {
            Self::Shared(_) => None,
            Self::Registers(vars, _) | Self::Scaled(ScaledFragment { vars, .. }) => Some(vars),
        }
    }

    pub(crate) fn scales(self) -> Option<Vars> {
        match self {
            Self::Scaled(fragment) => Some(fragment.scales.into()),
            _ => None,
        }
    }
}

impl From<ScaledFragment> for MatrixOperand {
    fn from(fragment: ScaledFragment) -> Self {
        Self::Scaled(fragment)
    }
}

impl From<(Vars, DataType)> for MatrixOperand {
    fn from((vars, element): (Vars, DataType)) -> Self {
        Self::Registers(vars, element)
    }
}

impl From<SharedMatrix> for MatrixOperand {
    fn from(matrix: SharedMatrix) -> Self {
        Self::Shared(matrix)
    }
}

/// A shared operand of [`Op::Matrix`]: rows as wide as the swizzle, in groups of 8.
///
/// With `w` that width and `s` the element's size, element `(i, k)` is, before the swizzle, at
/// `at + i / 8 * group_stride + i % 8 * w + k * s` if it is K-major, and if it is MN-major at
/// `at + k / 8 * group_stride + k % 8 * w + i * s / w * panel_stride + i * s % w`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedMatrix {
    /// Aligned to 16 bytes, in the first row of a group that is aligned to `8 * w`.
    pub at: Address,
    /// The element type.
    pub element: DataType,
    /// Any but [`Swizzle::None`].
    pub swizzle: Swizzle,
    /// Bytes from one group of 8 rows to the next.
    pub group_stride: u32,
    /// Given if it is MN-major, which needs 16-bit elements.
    pub panel_stride: Option<u32>,
}

/// A thread's queue of asynchronous work, which finishes a group at a time, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Asynchronous [`Op::Matrix`]; committed and awaited by whole waves. A wave's wait covers its own share
    /// of the product, so shared operands are free only when every wave of the group has waited.
    Matrix,
    /// [`Op::CopyAsync`].
    Copy,
    /// [`Op::TensorStore`], finished once it has read shared memory. The global bytes are defined
    /// only after the launch.
    TensorStore,
}

/// What an [`Op::Fence`] orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fence {
    /// Earlier ordinary writes to shared memory, before later accesses through the asynchronous proxy.
    AsyncProxy,
    /// Whole wave: earlier accesses to registers, before a later asynchronous [`Op::Matrix`].
    Matrix,
    /// Earlier [`Op::PhaseInit`], before the cluster's other workgroups use those barriers.
    PhaseInit,
}
