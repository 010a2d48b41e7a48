//! One GEMM of a log or a table, with the defaults filled in.

use std::str::FromStr;

use super::{ElementType, keys::Api};

/// How an operand is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Transpose {
    /// As stored.
    #[default]
    N,
    /// Transposed.
    T,
    /// Transposed and conjugated.
    C,
}

/// How an operand is stored: column-major, as in BLAS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    /// The type of its elements.
    pub element: ElementType,
    /// Elements from one column to the next. Packed if the log does not say.
    pub ld: u64,
    /// Elements from one matrix of a batch to the next. Packed if the log does not say; a logged
    /// 0 repeats one matrix.
    pub stride: u64,
}

/// D = activation(alpha · op(A) · op(B) + beta · C + bias), column-major, `batch` times.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Where the log has it, counted from 1.
    pub line: u64,
    /// How often it was made.
    pub count: u64,
    /// Who logged it.
    pub api: Api,
    /// The rows of D.
    pub m: u64,
    /// The columns of D.
    pub n: u64,
    /// The length of the sum.
    pub k: u64,
    /// The number of matrices.
    pub batch: u64,
    /// With `N`, A is stored M by K; otherwise K by M.
    pub trans_a: Transpose,
    /// With `N`, B is stored K by N; otherwise N by K.
    pub trans_b: Transpose,
    /// The left operand.
    pub a: Matrix,
    /// The right operand.
    pub b: Matrix,
    /// The addend.
    pub c: Matrix,
    /// The result.
    pub d: Matrix,
    /// The type that sums are kept in.
    pub compute: ElementType,
    /// The narrower type that the inputs may be rounded to, such as `Xf32`.
    pub fast_input: Option<ElementType>,
    /// The real part of alpha; 1 where a log leaves it out, as cuBLASLt and TunableOp do.
    pub alpha: f64,
    /// The real part of beta; NaN where a log says only that it is not 0.
    pub beta: f64,
    /// Whether alpha and beta have an imaginary part.
    pub imaginary: [bool; 2],
    /// The type of the bias, which has one element for each of the M rows, if there is one.
    pub bias: Option<ElementType>,
    /// The matrix whose sums a bias gradient holds: `a`, `b` or `d`.
    pub bias_source: char,
    /// The activation in lower case, such as `relu` or `gelu`, if there is one.
    pub activation: Option<String>,
    /// Whether the function has no D of its own and overwrites C.
    pub in_place: bool,
    /// Whether a batch lies at fixed strides, and not behind an array of pointers.
    pub strided: bool,
    /// Whether it is a member of a grouped GEMM.
    pub grouped: bool,
    /// Whether the caller forbade atomics.
    pub deterministic: bool,
    /// The bits of `rocblas_gemm_flags`.
    pub flags: u32,
    /// The scaling of A, B, C and D: 0 for none, 1 for a scalar, 2 for a vector, 3 for the
    /// blocks of MXFP4. For [`Purpose::Select`](super::Purpose), 3 to 8 are
    /// `hipblaslt-bench`'s kinds of block scales.
    pub scales: [u8; 4],
    /// Whether alpha is scaled by a vector.
    pub scale_alpha_vector: bool,
    /// Whether the epilogue is a backward pass.
    pub gradient: bool,
    /// Whether the epilogue reads or writes the auxiliary matrix E.
    pub auxiliary: bool,
    /// Whether the largest magnitude in D is wanted.
    pub amax_d: bool,
    /// Which of A and B is 2:4 sparse: 0 for neither, 1 for A, 2 for B.
    pub sparse: u8,
    /// Whether C and D are row-major instead. The bias and alpha's vector then have N elements.
    pub row_major: bool,
    /// A table's name for it.
    pub name: Option<String>,
    /// A table's `group`.
    pub group: Option<String>,
    /// A table's `expr`: what is computed, in place of the formula above.
    pub expression: Option<String>,
    /// What a table says of quantised or grouped operands, if anything.
    pub quantisation: Option<Box<super::Quantisation>>,
    /// What only the choice of a kernel depends on.
    pub selection: Selection,
}

/// What a line says of the device and of the kernels that may run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The device's architecture.
    pub arch: Option<String>,
    /// Its compute units.
    pub cu_count: Option<u32>,
    /// Whether it shares its memory with the CPU.
    pub is_apu: Option<bool>,
    /// The bytes of scratch memory on offer.
    pub workspace: Option<u64>,
    /// What to be fast at.
    pub metric: Option<String>,
    /// Whether sums are kept in a wider type than the inputs.
    pub high_precision_accumulate: Option<bool>,
    /// Whether A and B were rearranged for the matrix instruction beforehand.
    pub swizzled: [bool; 2],
}

impl Call {
    /// The same memory with a column-major D: of a row-major one, Dᵀ = op(B)ᵀ · op(A)ᵀ.
    #[must_use]
    pub fn into_column_major(mut self) -> Self {
        if self.row_major {
            let other = |it| if it == Transpose::N { Transpose::T } else { Transpose::N };
            (self.trans_a, self.trans_b) = (other(self.trans_b), other(self.trans_a));
            (self.m, self.n, self.a, self.b) = (self.n, self.m, self.b, self.a);
            self.scales.swap(0, 1);
            self.selection.swizzled.swap(0, 1);
            self.sparse = [0, 2, 1][usize::from(self.sparse.min(2))];
            self.row_major = false;
        }
        self
    }
}

impl Transpose {
    /// The rows and columns in memory of an operand that is read as `rows` by `columns`.
    pub const fn stored(self, rows: u64, columns: u64) -> (u64, u64) {
        match self {
            Self::N => (rows, columns),
            Self::T | Self::C => (columns, rows),
        }
    }
}

impl FromStr for Transpose {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("OP_").unwrap_or(text) {
            "N" | "n" => Ok(Self::N),
            "T" | "t" => Ok(Self::T),
            "C" | "c" => Ok(Self::C),
            other => match super::fields::switch(other) {
                Some(is_transposed) => Ok(if is_transposed { Self::T } else { Self::N }),
                None => Err("expected N, T or C"),
            },
        }
    }
}
