//! The rows of a target's table of matrix instructions.

use core_types::DataType::{self, *};

use crate::Type;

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

/// Where a matrix instruction finds an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Storage {
    /// Spread over the registers of the lanes that issue it.
    Registers,
    /// In shared memory, which makes the instruction asynchronous.
    Shared,
}

/// A family of matrix instructions that [`Op::Matrix`](crate::Op::Matrix) may use.
///
/// | Instruction | Targets | m x n | A | B | Elements |
/// |---|---|---|---|---|---|
/// | `mma.sync`, by a wave | `sm_80`, `sm_90a` | 16 x 8 | Registers | Registers | `bf16`, `f16`, `tf32`, `i8`, `u8`; on `sm_90a` also `e4m3`, `e5m2` |
/// | `wgmma`, by a warpgroup | `sm_90a` | 64 x 8 to 256, in steps of 8; integers past 32 in steps of 16 | Registers or shared | Shared | The same |
/// | MFMA, by a wave of 64 | `gfx942`, `gfx950` | 16 x 16, 32 x 32 | Registers | Registers | `bf16`, `f16`, `i8`, `f32`; on `gfx942` also `tf32`, `e4m3fnuz`, `e5m2fnuz`; on `gfx950` also `e4m3`, `e5m2` |
/// | Scaled MFMA | `gfx950` | 16 x 16, 32 x 32 | A `ScaledFragment` | The same | `e2m1`, `e4m3` and `e5m2` in any mix, with a power of two for each 32 along k |
///
/// On NVIDIA's targets k spans 256 bits. In a 16 x 16 MFMA it spans 256 bits too, but 128 for
/// `f32`, 128 elements if scaled, and on `gfx950` also 512 bits for `bf16`, `f16` and `i8`; 32 x 32
/// has half of that. Floats sum into `F32` registers, and integers into `I32`, which wrap. A and B
/// have one type, except that the two 8-bit floats mix, as do `i8` and `u8`. Only 16-bit operands
/// may be MN-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixInstruction {
    /// The waves that issue it together. Each holds an equal share of the result's rows.
    pub waves: u32,
    /// Its smallest shape.
    pub shape: MatrixShape,
    /// The other shapes have more columns, in steps of this many.
    pub n_step: u32,
    /// The most columns.
    pub max_n: u32,
    /// A and B may each have any of these types.
    pub elements: &'static [DataType],
    /// The type of the sums.
    pub accumulator: DataType,
    /// Where A may be.
    pub a: &'static [Storage],
    /// Where B may be.
    pub b: &'static [Storage],
    /// Where the sums are.
    pub acc: Storage,
    /// Whether shared operands may be MN-major as well as K-major.
    pub mn_major: bool,
    /// If given, A and B are [scaled](crate::op::MatrixOperand::Scaled), with a scale for so many along k.
    pub scale_block: Option<u32>,
}

impl MatrixInstruction {
    /// The type of the registers that hold its sums.
    pub fn register_type(&self) -> Type {
        if self.accumulator == F32 { Type::F32 } else { Type::I32 }
    }

    pub(crate) fn is_plausible(&self) -> bool {
        let MatrixShape { m, n, k } = self.shape;
        [self.waves, m, n, k, self.n_step, self.max_n].iter().all(|size| (1..=4096).contains(size))
    }

    /// NVIDIA's `mma.sync`, which reads 256 bits along k.
    pub(crate) const fn mma(elements: &'static [DataType]) -> Self {
        Self {
            waves: 1,
            shape: MatrixShape { m: 16, n: 8, k: 256 / elements[0].bits() },
            n_step: 8,
            max_n: 8,
            elements,
            accumulator: if elements[0].is_integer() { I32 } else { F32 },
            a: &[Storage::Registers],
            b: &[Storage::Registers],
            acc: Storage::Registers,
            mn_major: false,
            scale_block: None,
        }
    }

    /// AMD's MFMA, with a result of `side` x `side`.
    const fn mfma(elements: &'static [DataType], side: u32, k: u32) -> Self {
        let shape = MatrixShape { m: side, n: side, k };
        Self { shape, n_step: side, max_n: side, ..Self::mma(elements) }
    }

    /// AMD's MFMA of microscaled operands.
    const fn scaled_mfma(side: u32, k: u32) -> Self {
        Self { scale_block: Some(32), ..Self::mfma(&[E2m1, E4m3, E5m2], side, k) }
    }

    /// NVIDIA's `wgmma`, for n from `least` to `max_n` in steps of `n_step`.
    pub(crate) const fn wgmma(elements: &'static [DataType], columns: [u32; 3]) -> Self {
        let ([least, max_n, n_step], mma) = (columns, Self::mma(elements));
        Self {
            waves: 4,
            shape: MatrixShape { m: 64, n: least, ..mma.shape },
            n_step,
            max_n,
            a: &[Storage::Shared, Storage::Registers],
            b: &[Storage::Shared],
            mn_major: elements[0].bits() == 16,
            ..mma
        }
    }
}

pub(crate) const AMPERE: &[MatrixInstruction] = HOPPER.split_at(4).0;

pub(crate) const HOPPER: &[MatrixInstruction] = &[
    MatrixInstruction::mma(&[Bf16]),
    MatrixInstruction::mma(&[F16]),
    MatrixInstruction::mma(&[Tf32]),
    MatrixInstruction::mma(&[I8, U8]),
    MatrixInstruction::mma(&[E4m3, E5m2]),
    MatrixInstruction::wgmma(&[Bf16], [8, 256, 8]),
    MatrixInstruction::wgmma(&[F16], [8, 256, 8]),
    MatrixInstruction::wgmma(&[Tf32], [8, 256, 8]),
    MatrixInstruction::wgmma(&[E4m3, E5m2], [8, 256, 8]),
    MatrixInstruction::wgmma(&[I8, U8], [8, 24, 8]),
    MatrixInstruction::wgmma(&[I8, U8], [32, 256, 16]),
];

pub(crate) const CDNA3: &[MatrixInstruction] = &[
    MatrixInstruction::mfma(&[Bf16], 16, 16),
    MatrixInstruction::mfma(&[F16], 16, 16),
    MatrixInstruction::mfma(&[E4m3Fnuz, E5m2Fnuz], 16, 32),
    MatrixInstruction::mfma(&[I8], 16, 32),
    MatrixInstruction::mfma(&[F32], 16, 4),
    MatrixInstruction::mfma(&[Tf32], 16, 8),
    MatrixInstruction::mfma(&[Bf16], 32, 8),
    MatrixInstruction::mfma(&[F16], 32, 8),
    MatrixInstruction::mfma(&[E4m3Fnuz, E5m2Fnuz], 32, 16),
    MatrixInstruction::mfma(&[I8], 32, 16),
    MatrixInstruction::mfma(&[F32], 32, 2),
    MatrixInstruction::mfma(&[Tf32], 32, 4),
];

pub(crate) const CDNA4: &[MatrixInstruction] = &[
    MatrixInstruction::mfma(&[Bf16], 16, 32),
    MatrixInstruction::mfma(&[F16], 16, 32),
    MatrixInstruction::mfma(&[E4m3, E5m2], 16, 32),
    MatrixInstruction::mfma(&[I8], 16, 64),
    MatrixInstruction::mfma(&[F32], 16, 4),
    MatrixInstruction::mfma(&[Bf16], 16, 16),
    MatrixInstruction::mfma(&[F16], 16, 16),
    MatrixInstruction::mfma(&[I8], 16, 32),
    MatrixInstruction::mfma(&[Bf16], 32, 16),
    MatrixInstruction::mfma(&[F16], 32, 16),
    MatrixInstruction::mfma(&[E4m3, E5m2], 32, 16),
    MatrixInstruction::mfma(&[I8], 32, 32),
    MatrixInstruction::mfma(&[F32], 32, 2),
    MatrixInstruction::mfma(&[Bf16], 32, 8),
    MatrixInstruction::mfma(&[F16], 32, 8),
    MatrixInstruction::mfma(&[I8], 32, 16),
    MatrixInstruction::scaled_mfma(16, 128),
    MatrixInstruction::scaled_mfma(32, 64),
];
