//! Triton's layout encodings: their linear layouts, their CuTe notation, and what it costs to
//! convert between two of them.
//!
//! ```
//! use layout::{Evaluator, triton::Movement};
//!
//! let mut text = Evaluator::default();
//! text.evaluate("#mma = #ttg.nvidia_mma<{versionMajor = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]}>")?;
//! let sums = text.encoded("tensor<64x64xf16, #mma>", None, None)?;
//! let a = text.encoded("#ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>", None, None)?;
//! assert_eq!(sums.conversion(&a)?.least, Movement::Nothing);
//! # Ok::<(), layout::EvalError>(())
//! ```

mod bases;
mod conversion;
mod cute;
mod distributed;
mod encoding;
mod print;
mod recognize;
mod shared;

use alloc::vec::Vec;

pub(crate) use bases::permutation;
pub use conversion::{Conversion, Movement};
pub use encoding::{Bases, Encoded, Encoding};
pub(crate) use shared::in_order;

use self::bases::check_rank;
use crate::{Error, LinearLayout, error::exact_log2};

impl Encoding {
    /// The smallest shape that shows the whole pattern once.
    pub fn tile(&self) -> Result<Vec<i64>, Error> {
        if self.is_shared() { shared::tile(self) } else { distributed::tile(self) }
    }

    /// The map from `register`, `lane`, `warp` and `block`, or from `offset` and `block`, to `dim0`,
    /// `dim1`... of a tensor of this shape. Offsets are those before any padding, and registers
    /// that would hold a thread's own elements again are left out.
    pub fn linear(&self, shape: &[i64]) -> Result<LinearLayout, Error> {
        check_rank(shape.len())?;
        let rank = self.tile()?.len();
        if rank != shape.len() {
            return Err(Error::Rank { given: shape.len(), rank });
        }
        for &extent in shape {
            exact_log2("an extent of a tensor in Triton", extent)?;
        }
        let placed = if self.is_shared() {
            shared::place(self, shape)
        } else {
            distributed::place(self, shape)
        };
        let linear = placed?.into_linear(self.is_shared(), shape)?;
        if !linear.is_surjective() {
            return Err(Error::Unsupported("the encoding leaves elements of the tensor out"));
        }
        Ok(linear)
    }
}

impl Encoded {
    /// The tensor's shape, or else the encoding's own tile.
    pub fn shape(&self) -> Result<Vec<i64>, Error> {
        self.shape.clone().map_or_else(|| self.encoding.tile(), Ok)
    }

    /// As [`Encoding::linear`].
    pub fn linear(&self) -> Result<LinearLayout, Error> {
        self.encoding.linear(&self.shape()?)
    }
}
