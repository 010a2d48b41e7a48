//! Expressions in the spellings of CuTe C++, its Python DSL and Triton, evaluated as they are read.

mod arguments;
mod atom;
mod basis;
mod chain;
mod coordinates;
mod cursor;
mod functions;
mod layouts;
mod mismatch;
mod parser;
mod pointer;
mod printed;
mod term;
mod value;

use crate::{Arch, Tensor, ThreadValues, eval_error::EvalError, triton::Encoded};
use parser::{Parser, Scope};

pub use functions::function_names;
pub(crate) use term::Term;
pub use value::Value;

/// Evaluates what CuTe, its DSL or Triton print or spell.
///
/// | From | Examples |
/// |---|---|
/// | CuTe's `print` | `gmem_ptr[16b](0x7f00) o (_32,_16):(_16,_1)`, `Sw<3,4,3>_smem_ptr[16b](0x400) o ..`, `LayoutA_TV: ..` |
/// | C++ | `Layout<Shape<_8,_64>,Stride<_64,_1>>{}`, `upcast<8>(..)`, `GMMA::Layout_K_SW128_Atom<half_t>{}`, the types in compiler errors |
/// | The DSL | `cute.make_layout((4,8), stride=(8,1))`, `tensor<ptr<f16, smem> o ..>`, `raw_ptr(..) o ..`, `!cute.layout<"..">`, `!cute.memref<..>` |
/// | TMA's coordinates | `ArithTuple(0,0) o (256,64):(1@1,1@0)`, `make_identity_tensor(..)`, `E<1>` |
/// | Atoms | `SM80_16x8x16_F32F16F16F32_TN.A`, `MMA_Traits<..>::CLayout`, `make_tiled_mma(..).B`, `make_tiled_copy(..)` |
/// | Triton | [its encodings](crate::triton), also as `#triton_gpu` spells them |
/// | Definitions | `auto bM = Int<128>{};`, `using T = half_t;`, `tile = ..`, `#mma = #ttg.nvidia_mma<..>` |
///
/// ```
/// let value = layout::evaluate("size(zipped_divide((8,8):(8,1), <2,4>))")?;
/// assert_eq!(value, layout::Value::Integer(64));
/// let tile = layout::evaluate("using Tile = Layout<Shape<_8,_64>, Stride<_64,_1>>;")?;
/// assert_eq!(tile.to_string(), "(8,64):(64,1)");
/// # Ok::<(), layout::EvalError>(())
/// ```
pub fn evaluate(text: &str) -> Result<Value, EvalError> {
    Evaluator::default().evaluate(text)
}

/// Evaluates one text after another, and remembers the names that they define.
///
/// ```
/// let mut evaluator = layout::Evaluator::default();
/// evaluator.evaluate("auto bM = Int<128>{};")?;
/// let tile = evaluator.evaluate("cute.make_layout((bM, 64), stride=(64, 1))")?;
/// assert_eq!(tile.to_string(), "(128,64):(64,1)");
/// # Ok::<(), layout::EvalError>(())
/// ```
#[derive(Clone, Default)]
pub struct Evaluator {
    scope: Scope,
}

impl Evaluator {
    /// The most names that are remembered.
    pub const MAX_DEFINITIONS: usize = parser::MAX_DEFINITIONS;

    /// An evaluator that reads the names of instructions for this architecture, if one is given.
    pub fn for_arch(arch: Option<Arch>) -> Self {
        Self { scope: Scope { arch, ..Scope::default() } }
    }

    /// Reads the DSL's `S<B,M,S> o layout` as a swizzle of byte addresses, over elements of this width.
    pub fn with_swizzles_on_bytes(self, element_bits: i64) -> Self {
        Self { scope: Scope { swizzled_bytes: Some(element_bits), ..self.scope } }
    }

    /// The value of the last statement of `text`. Those before it must be definitions.
    pub fn evaluate(&mut self, text: &str) -> Result<Value, EvalError> {
        self.term(text)?.into_value()
    }

    /// `text` as a layout in memory. `shape` is that of the tensor, for one of Triton's encodings.
    pub fn tensor(&mut self, text: &str, shape: Option<&[i64]>) -> Result<Tensor, EvalError> {
        match (self.term(text)?, shape) {
            (Term::Encoded(encoded, _), _) if !encoded.encoding.is_shared() => Err(EvalError::new(
                "expected a layout in memory, and found an encoding of registers",
            )),
            (encoded @ Term::Encoded(..), Some(shape)) => encoded.over(shape)?.tensor(),
            (_, Some(_)) => Err(EvalError::new("this layout has its own shape: give none besides")),
            (term, None) => term.tensor(),
        }
    }

    /// `text` as threads and values. `shape` is that of their tile, if the text does not say.
    pub fn thread_values(
        &mut self,
        text: &str,
        shape: Option<&[i64]>,
    ) -> Result<ThreadValues, EvalError> {
        self.term_over(text, shape)?.thread_values()
    }

    /// `text` as one of Triton's encodings. A layout without a tile is taken as one of shared
    /// memory. Warps have `lanes` lanes: by default those of the instruction, or 32.
    pub fn encoded(
        &mut self,
        text: &str,
        shape: Option<&[i64]>,
        lanes: Option<i64>,
    ) -> Result<Encoded, EvalError> {
        self.term_over(text, shape)?.encoded(lanes)
    }

    fn term_over(&mut self, text: &str, shape: Option<&[i64]>) -> Result<Term, EvalError> {
        let term = self.term(text)?;
        if let Some(shape) = shape { term.over(shape) } else { Ok(term) }
    }

    pub(crate) fn term(&mut self, text: &str) -> Result<Term, EvalError> {
        Parser::new(text, &mut self.scope).statements()
    }
}
