use core_types::{BinaryOp, EvalError, Expr};

use crate::ScratchPolicy;

/// Why symbolic scratch memory has no size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AllocError {
    /// An alignment was below 1.
    #[error("the alignment {0} is not positive")]
    Alignment(i64),
    /// A size was below 0.
    #[error("the size {0} is negative")]
    NegativeSize(i64),
    /// A size or a total overflowed, or a symbol had no value.
    #[error(transparent)]
    Eval(#[from] EvalError),
}

/// Hands out offsets for sizes that are known only at launch: one running total for each policy.
///
/// What is constant is checked when it is allocated, and the rest by [`Allocator::bytes`].
///
/// ```
/// use scratch::{Allocator, Expr, ScratchPolicy};
///
/// let mut allocator = Allocator::new();
/// allocator.allocate(ScratchPolicy::None, Expr::symbol("groups") * 4)?;
/// let tiles = allocator.allocate_aligned(ScratchPolicy::None, 1000, 256)?;
/// assert_eq!(tiles.eval(|_| Some(132))?, 768);
/// assert_eq!(allocator.bytes(ScratchPolicy::None, |_| Some(132))?, 1768);
/// # Ok::<(), scratch::AllocError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Allocator {
    arenas: [Arena; ScratchPolicy::ALL.len()],
}

#[derive(Clone, Debug)]
struct Arena {
    total: Expr,
    smallest_size: Expr,
}

impl Default for Arena {
    fn default() -> Self {
        Self { total: 0.into(), smallest_size: 0.into() }
    }
}

impl Allocator {
    /// An allocator whose totals are all zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `size` bytes to the policy's total and returns their offset, the total before.
    pub fn allocate(
        &mut self,
        policy: ScratchPolicy,
        size: impl Into<Expr>,
    ) -> Result<Expr, AllocError> {
        self.allocate_aligned(policy, size, 1)
    }

    /// Like [`allocate`](Self::allocate), at an offset that is a multiple of `alignment`.
    ///
    /// An error leaves the allocator as it was.
    pub fn allocate_aligned(
        &mut self,
        policy: ScratchPolicy,
        size: impl Into<Expr>,
        alignment: i64,
    ) -> Result<Expr, AllocError> {
        let (arena, size) = (&mut self.arenas[policy as usize], size.into());
        if alignment < 1 {
            return Err(AllocError::Alignment(alignment));
        }
        if let Some(negative @ ..0) = size.as_constant() {
            return Err(AllocError::NegativeSize(negative));
        }
        let offset = checked(BinaryOp::Mul, arena.total.clone().div_ceil(alignment), alignment)?;
        arena.total = checked(BinaryOp::Add, offset.clone(), size.clone())?;
        arena.smallest_size = Expr::binary(BinaryOp::Min, arena.smallest_size.clone(), size);
        Ok(offset)
    }

    /// The bytes allocated under `policy` so far.
    pub fn total(&self, policy: ScratchPolicy) -> &Expr {
        &self.arenas[policy as usize].total
    }

    /// The value of [`total`](Self::total) for one launch, if no size is negative or overflows.
    pub fn bytes(
        &self,
        policy: ScratchPolicy,
        mut lookup: impl FnMut(&str) -> Option<i64>,
    ) -> Result<u64, AllocError> {
        let arena = &self.arenas[policy as usize];
        match arena.smallest_size.eval(&mut lookup)? {
            negative @ ..0 => Err(AllocError::NegativeSize(negative)),
            _ => Ok(arena.total.eval(lookup)?.unsigned_abs()),
        }
    }
}

/// `op(a, b)`, failing now instead of at launch when both are constant.
fn checked(op: BinaryOp, a: Expr, b: impl Into<Expr>) -> Result<Expr, EvalError> {
    let b = b.into();
    match (a.as_constant(), b.as_constant()) {
        (Some(a), Some(b)) => op.apply(a, b).map(Expr::from),
        _ => Ok(Expr::binary(op, a, b)),
    }
}
